"""Each variant of a file gives the clean file's result, or a message that names the cause."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from lrtrain import InputError
from sweeps.experiments.network.data import table
from sweeps.experiments.network.data.readers import formats
from sweeps.experiments.network.data.reading import read_dataset

CLEAN = """\
temp,pressure,catalyst,yield
20.5,1013.25,Pt,0.1
-3.125,998,Café,2.5
,1200.75,Pt,0.30000000000000004
22,1500,Café,4
"""
HEADER, *ROWS = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
BENCHMARK = Path(__file__).parents[6] / "shared/data/nnbenchmark"


def read_content(content, name="runs.csv", **settings):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(Path(name), **{"target": ["yield"], **settings})


def join_lines(*rows):
    return "\n".join(rows) + "\n"


def parse_clean_frame():
    return pd.read_csv(io.StringIO(CLEAN))


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def test_clean_file_gives_expected_values():
    data = read_content(CLEAN)
    np.testing.assert_array_equal(
        data.x, [[20.5, 1013.25, 1], [-3.125, 998, 0], [np.nan, 1200.75, 1], [22, 1500, 0]]
    )
    assert data.y.tolist() == [[0.1], [2.5], [0.1 + 0.2], [4]]


EQUIVALENT_FILES = {
    "decimal commas": GERMAN,
    "decimal commas below a title": "Runs, May\n\n" + GERMAN,
    "thousands points": GERMAN.replace("1013", "1.013").replace("1500", "1.500"),
    "thousands commas": CLEAN.replace("1013.25", '"1,013.25"').replace("1500", '"1,500"'),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted cells": parse_clean_frame().to_csv(sep="\t", index=False, quoting=csv.QUOTE_ALL),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "title": "Runs of May,,,\nExported,2024-05-31,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": join_lines("", HEADER, "", ROWS[0], ",,,", "  ", *ROWS[1:], ",,", ""),
    "empty columns": join_lines(*(f",{row},," for row in (HEADER, *ROWS))),
    "separator after each row": join_lines(HEADER, *(f"{row}," for row in ROWS)),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "spaces": CLEAN.replace(",", " , "),
    "separate accents": CLEAN.replace("é", "e\u0301", 1),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "pandas index": parse_clean_frame().to_csv(),
    "R write.csv": join_lines(f'"",{HEADER}', *(f'"{n}",{row}' for n, row in enumerate(ROWS))),
    "R write.table": join_lines(HEADER, *(f'"{n}",{row}' for n, row in enumerate(ROWS))),
    "copied column": join_lines(*(f"{row},{row.split(',')[1]}" for row in (HEADER, *ROWS))),
    **{word: CLEAN.replace("\n,", f"\n{word},") for word in ("NA", "N/A", "#N/A", "?", "-", "NAN")},
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_data(content):
    assert read_content(content).data_digest == read_content(CLEAN).data_digest


INVALID_FILES = {
    "line 3: this is not UTF-8; save it as UTF-8": CLEAN.encode("cp1252"),
    "row 5: it has 2 cells and the table has 4 columns; the file may be cut": CLEAN[:-9],
    "row 4: it has 3 cells": GERMAN.replace("1200,75;", ""),
    "row 3: it has 5 cells": CLEAN.replace("998", "998,5"),
    "row 3: a quote is never closed": CLEAN.replace("2.5", '"2.5'),
    "row 5, column 'pressure': 'high' is not a plain number": "\n\n" + CLEAN.replace("998", "high"),
    "row 3, column 'pressure': '-Inf' is infinite": CLEAN.replace("998", "-Inf"),
    "'99,8' differs from other rows": CLEAN.replace("998", '"99,8"'),
    "row 2, column 'x': '1,234' may have a decimal mark": 'x,yield\n"1,234",1\n5,2\n',
    "row 2, column 'x': '1.234' may have a decimal mark": "x;yield\n1.234;1\n5;2\n",
    "row 6: this looks like a row of totals": CLEAN + "Total,4712,,6.9\n",
    "row 6: this looks like a row of totals or": CLEAN + "39.375,4712,,6.9\n",
    "two different columns are named 'temp'": CLEAN.replace("pressure", "temp"),
    "separate columns with commas, semicolons, tabs or spaces": "x:yield\n1:2\n3:4\n",
    "no rows below its header": HEADER,
    "it is empty": "",
}


@pytest.mark.parametrize(("message", "content"), INVALID_FILES.items(), ids=list(INVALID_FILES))
def test_invalid_or_ambiguous_files_are_rejected(message, content):
    with pytest.raises(InputError, match=rf"^runs\.csv.*{re.escape(message)}"):
        read_content(content)


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("x,yield\n1.234,1\n5,2\n", 1.234),
        ("x;yield\n1.234;1.5\n5;2\n", 1.234),
        ("x;yield\n1.234;1,5\n5;2\n", 1234),
        ("x;yield\n1,234;1,5\n5;2\n", 1.234),
    ],
)
def test_other_columns_determine_the_decimal_mark(content, value):
    assert read_content(content).x[0, 0] == value


@pytest.mark.parametrize("content", ["1.5,2.5,7.5\n3.5,4.5,8.5\n", "1,5;2,5;7,5\n3,5;4,5;8,5\n"])
def test_file_without_a_header_loses_no_row(content):
    data = read_content(content, target=["column3"])
    assert data.x.tolist() == [[1.5, 2.5], [3.5, 4.5]]
    assert data.y.tolist() == [[7.5], [8.5]]


def test_numbers_can_be_names():
    data = read_content("400,402,yield\n1,2,3\n4,5,7\n")
    assert [column.name for column in data.description.inputs] == ["400", "402"]


def test_file_name_is_not_a_glob_pattern():
    Path("runs1.csv").write_text("other,yield\n1,2\n")
    assert read_content(CLEAN, "run's*[1].CSV").data_digest == read_content(CLEAN).data_digest


def test_every_format_gives_the_same_data():
    runs = parse_clean_frame().assign(fresh=[True, False, False, True])
    runs.loc[2, "yield"] = 0.3  # openpyxl writes 16 digits.
    runs.to_excel("runs.xlsx", index=False, startrow=2, startcol=1)
    runs.set_axis([5, 3, 9, 1]).astype({"catalyst": "category"}).to_parquet("runs.parquet")
    records = runs.to_records(index=False, column_dtypes={"catalyst": "U4", "temp": ">f8"})
    np.save("runs.npy", records)
    files = map(Path, ("runs.xlsx", "runs.parquet", "runs.npy"))
    mixed = runs.assign(temp=[20.5, "-3.125", "NA", 22])
    expected = read_content(runs.to_csv(index=False)).data_digest
    for source in (*files, runs, mixed, pa.table(runs), records):
        assert read_dataset(source, target=["yield"]).data_digest == expected


def test_numpy_arrays_are_read_and_validated():
    x = np.arange(8.0).reshape(4, 2)
    np.savez("runs.npz", X=x, y=x[:, 0] / 3)
    data = read_dataset(Path("runs.npz"))
    assert (data.x.tolist(), data.description.targets) == (x.tolist(), ["y"])
    assert read_dataset(x, target=["column1"]).x.tolist() == [[1], [3], [5], [7]]
    np.savez("runs.npz", x=x, y=np.zeros(3))
    with pytest.raises(InputError, match="x has 4, y has 3"):
        read_dataset(Path("runs.npz"))
    np.save("runs.npy", x.astype(object))
    with pytest.raises(InputError, match="Python objects"):
        read_dataset(Path("runs.npy"))


def test_sheet_is_selected_and_merged_cells_are_filled():
    rows = [["kind", "yield"], ["a", 1.5], [None, 2.5], ["b", 3.5], ["b", 4.5]]
    book = build_workbook(About=[["Runs of May"]], Runs=rows)
    book["Runs"].merge_cells("A2:A3")
    book.save("runs.xlsx")
    data = read_dataset(Path("runs.xlsx"), target=["yield"], sheet="Runs")
    assert data.x.tolist() == [[0], [0], [1], [1]]
    with pytest.raises(InputError, match="set sheet to read Runs"):
        read_dataset(Path("runs.xlsx"), target=["yield"])
    with pytest.raises(InputError, match="did you mean 'Runs'") as error_info:
        read_dataset(Path("runs.xlsx"), target=["yield"], sheet="Run")
    assert error_info.value.setting == "sheet"


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npy", "npz"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.5, 0.99])
def test_truncated_file_is_rejected(suffix, fraction):
    path = Path(f"runs.{suffix}")
    writers = {
        "xlsx": parse_clean_frame().to_excel,
        "parquet": parse_clean_frame().to_parquet,
        "npy": lambda path: np.save(path, np.eye(9)),
        "npz": lambda path: np.savez(path, x=np.eye(9)),
    }
    writers[suffix](path)
    content = path.read_bytes()
    with pytest.raises(InputError, match=rf"runs\.{suffix}: it is cut short"):
        read_content(content[: int(fraction * len(content))], path.name)


def test_missing_file_and_unknown_suffix_are_rejected():
    with pytest.raises(InputError, match=r"gone\.csv: cannot read the data: No such file"):
        read_dataset(Path("gone.csv"))
    with pytest.raises(InputError, match=r"ends in \.csv"):
        read_content(CLEAN, "runs.pdf")


@pytest.mark.parametrize(
    ("module", "limit"),
    [(formats, "MAX_BYTES"), (table, "MAX_ROWS"), (table, "MAX_COLUMNS"), (table, "MAX_CELLS")],
)
def test_size_limits_are_enforced(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(InputError, match="the limit is 3"):
        read_content(CLEAN)


@pytest.mark.skipif(not BENCHMARK.is_dir(), reason="needs ../shared/data")
def test_real_files_agree_with_numpy():
    for path in BENCHMARK.glob("*.csv"):
        data = read_dataset(path, target=["y"])
        expected = np.loadtxt(path, delimiter=",", skiprows=1)
        np.testing.assert_array_equal(np.hstack([data.x, data.y]), expected)
