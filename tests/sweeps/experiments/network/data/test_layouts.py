"""Separators, encodings, MAT-files and the position of rows."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

from lrtrain import InputError
from sweeps.experiments.network.data.new_rows import read_new_rows
from sweeps.experiments.network.data.reading import read_dataset
from tests.sweeps.experiments.network.data.helpers import (
    CASES,
    get_input_names,
    read_data,
    read_new_inputs,
)


def write_text(text, encoding="utf-8"):
    Path("runs.txt").write_bytes(text.encode(encoding))
    return Path("runs.txt")


@pytest.mark.parametrize(
    "name", ["unit-in-cells.csv", "space-before-quote.csv", "spaces.dat", "variables.mat"]
)
def test_case_files_give_the_clean_data(name):
    assert read_data(name).data_digest == read_data("clean.csv").data_digest


def test_row_of_units_is_named_in_error():
    with pytest.raises(InputError, match=r"row 2, .* a row of units"):
        read_data("units-row.csv")


@pytest.mark.parametrize(
    "text",
    [
        "a  b y\n1.5 2   3\n  4 5.5 7\n6 ? 9\n",
        "Run of 3 May, rig 2\r\n\r\na b y\r\n1.5 2 3\r\n4 5.5 7\r\n\r\n6 NA 9\r\n",
        "% made by hand\n% a b y\n1.5 2 3\n4 5.5 7\n6 NaN 9",
        "a b y\n1,5 2 3\n4 5,5 7\n6 - 9\n",
        'a\tb\ty\tname\n1.5  2  3\t"p q"\n4  5.5  7\t"r, s"\n6  ?  9\t"t"\n',
        '"a" "b" "y"\n"1" 1.5 2 3\n"2" 4 5.5 7\n"3" 6 NA 9\n',
    ],
)
def test_white_space_separates_columns(text):
    data = read_data(write_text(text), "y")
    np.testing.assert_array_equal(np.c_[data.x, data.y], [[1.5, 2, 3], [4, 5.5, 7], [6, np.nan, 9]])


def test_short_white_space_row_is_rejected():
    with pytest.raises(InputError, match="row 3: it has 2 cells"):
        read_data(write_text("a b y\n1 2 3\n4   7\n5 6 8\n"), "y")


def test_spaces_within_cells_are_not_separators():
    data = read_data(write_text("dose given\ty\n1 200 mg\t1.5\n5 mg\t2\n7 mg\t4\n"), "y")
    assert data.x[:, 0].tolist() == [1200, 5, 7]
    assert read_new_inputs(write_text("dose given\n5 mg\n6 mg\n"), data).tolist() == [[5], [6]]


@pytest.mark.parametrize("encoding", ["windows-1252", "cp850", "utf-16-le"])
def test_encoding_setting_decodes_file(encoding):
    path = write_text(
        "ab,café,y\n1,1,1.5\n3,2,2.5\n".replace("é", "e" if "16" in encoding else "é"), encoding
    )
    with pytest.raises(InputError, match=r"line 1: .* encoding=windows-1252"):
        read_data(path, "y")
    data = read_data(path, "y", encoding=encoding)
    assert get_input_names(data)[1] == ("cafe" if "16" in encoding else "café")
    assert len(read_new_rows(path, data.description, encoding=encoding).x) == 2


@pytest.mark.parametrize("encoding", ["klingon", "zlib", "rot13"])
def test_unknown_encoding_is_rejected(encoding):
    with pytest.raises(InputError, match="unknown encoding"):
        read_data("clean.csv", encoding=encoding)


def test_mat_file_structs_are_flattened_and_scalars_omitted():
    kinds = np.array(["a", "b", "a"], dtype=object)
    savemat("runs.mat", {"s": {"x": [[1.5, 2, 4]], "kind": kinds}, "y": [[1], [2], [5]], "n": 3})
    data = read_dataset(Path("runs.mat"))
    assert (get_input_names(data), data.x[:, 0].tolist()) == (["s.x", "s.kind"], [1.5, 2, 4])
    assert data.omissions == ["Left out as scalars: n"]


@pytest.mark.parametrize("size", [0, 20, 130, 300])
def test_truncated_mat_file_is_rejected(size):
    Path("runs.mat").write_bytes((CASES / "variables.mat").read_bytes()[:size])
    with pytest.raises(InputError, match="cut short"):
        read_data(Path("runs.mat"))


def test_samples_in_columns_are_rejected():
    x = np.random.default_rng(0).normal(size=(3, 60))
    np.savez("runs.npz", x=x, y=x[0])
    savemat("runs.mat", {"x": x, "t": x[:1]})
    for source in (CASES / "samples-in-columns.npz", Path("runs.npz"), Path("runs.mat"), x):
        with pytest.raises(InputError, match="transpose"):
            read_dataset(source)
    np.savez("runs.npz", x=x.T, y=x[0])
    with pytest.raises(InputError, match="transpose"):
        read_new_inputs(x, read_dataset(Path("runs.npz")))


def test_numeric_header_is_a_header_when_it_names_the_inputs():
    data = read_data("spectra.csv", "fat")
    expected = pd.read_csv(CASES / "spectra-new.csv")
    expected.rename(columns=int).to_excel("new.xlsx", index=False)
    for path in (CASES / "spectra-new.csv", Path("new.xlsx")):
        np.testing.assert_array_equal(read_new_inputs(path, data), expected)


def test_empty_rows_keep_their_position():
    data = read_data("clean.csv")
    pd.read_csv(CASES / "new-with-empty-row.csv").to_excel("new.xlsx", index=False)
    for path in (CASES / "new-with-empty-row.csv", Path("new.xlsx")):
        assert read_new_rows(path, data.description).is_empty.tolist() == [False, True, False]
    assert len(read_new_inputs(write_text("temp,bar\n30,2\n\n80,8\n,\n"), data)) == 2
    one_input = read_data("clean.csv", ignore=["bar"])
    assert len(read_new_inputs(write_text("temp\n30\n\n80\n"), one_input)) == 3


def test_distant_cell_error_names_the_limit():
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1048576"] = "temp", "stray"
    workbook.save("runs.xlsx")
    with pytest.raises(InputError, match=r"limit is 100,000,000; delete any cell far outside"):
        read_data(Path("runs.xlsx"))
