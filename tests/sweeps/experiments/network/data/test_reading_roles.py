"""The inferred role of each column, in training and in prediction."""

from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from lrtrain import InputError
from sweeps.experiments.network.data import labels
from sweeps.experiments.network.data.dataset import UNSEEN, Description, Input
from sweeps.experiments.network.data.new_rows import read_new_rows
from sweeps.experiments.network.data.reading import read_dataset

RUNS = {
    "sampleID": [11, 12, 13, 14, 15],
    "name": ["a", "b", "c", "d", "e"],
    "made": ["2024-01-31", "2024-02-01", "2024-02-02", "2024-02-03", "2024-02-04"],
    "step": [1, 2, 3, 4, 5],
    "metal": ["Pt", " pt", "Pd", "Pt", None],
    "unused": [None] * 5,
    "y": [0.5, 1.5, 2.5, None, 4.5],
}


def read_columns(columns=RUNS, **settings):
    return read_dataset(pa.table(columns), **{"target": ["y"], **settings})


def read_with_target(values, **settings):
    return read_columns({"x": range(len(values)), "y": values}, **settings)


def test_roles_are_inferred_and_reported_in_notes():
    data = read_columns()
    assert data.description.inputs == [Input("step"), Input("metal", ["Pd", "Pt"])]
    np.testing.assert_array_equal(data.x, [[1, 1], [2, 1], [3, 0], [5, np.nan]])
    assert data.notes == [
        "Task: regression of y",
        "Rows: 4, after leaving out 1 with a missing target",
        "Numbers: step",
        "Categories: metal (Pd, Pt)",
        "Left out as ids (name them in use to keep them): sampleID, name",
        "Left out as dates (name them in use to keep them): made",
        "Left out as empty: unused",
        "Missing: 1 cell, in metal (1)",
    ]


def test_settings_override_inferred_roles():
    data = read_columns(use=["sampleid", "made"], categories=["step"], ignore=["metal"])
    assert data.description.inputs[2] == Input("step", ["1", "2", "3", "5"])
    assert data.x[0].tolist() == [11, 45322, 0]


def test_group_column_defines_groups():
    data = read_columns(RUNS | {"rat": ["b", "a", "B ", "c", "a"]}, group="rat")
    assert data.groups.tolist() == [1, 0, 1, 0]
    assert data.x.shape == (4, 2)
    with pytest.raises(InputError, match="row 5, column 'metal': the empty cell names no group"):
        read_columns(group="metal")


def test_constant_and_equal_columns_remain_inputs():
    data = read_columns({"a": [1, 1, 1], "b": [1, 1, 1], "c": ["k"] * 3, "y": [1, 2, 4]})
    assert data.x.tolist() == [[1, 1, 0]] * 3


@pytest.mark.parametrize(
    "cells",
    [["1", "2", "1", "low"], ["1", "2", "low", "low", "low"], ["<5", "<6"], ["5", "6", "7%"]],
)
def test_numbers_become_categories_only_if_declared(cells):
    columns = {"x": cells, "y": np.arange(len(cells)) / 2}
    with pytest.raises(InputError, match=r"row \d, column 'x': .* is not a plain number"):
        read_columns(columns)
    assert read_columns(columns, categories=["x"]).description.inputs[0].levels == sorted(
        set(cells)
    )


@pytest.mark.parametrize(
    "cells",
    [
        [date(2024, 1, 31), date(2024, 2, 1)],
        ["2024-01-31T01:00:00+01:00", "2024-02-01T00:00:00Z"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24"],
        ["31.01.2024 00:00", "01.02.2024 00:00"],
        ["2024/01/31", "2024/02/01"],
        ["31 Jan 2024", "1 Feb 2024"],
        [45322, 45323],
    ],
)
def test_dates_are_omitted_or_read_as_days(cells):
    columns = {"date": cells, "x": [1, 2], "y": [0.5, 1.5]}
    assert read_columns(columns).x.tolist() == [[1], [2]]
    assert read_columns(columns, use=["date"]).x[:, 0].tolist() == [45322, 45323]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "row 1.*the day or the month first"),
        (["2024-01-31", "soon"], "row 2.*cannot be read as a date"),
    ],
)
def test_ambiguous_or_invalid_dates_are_rejected(cells, message):
    with pytest.raises(InputError, match=message):
        read_columns({"made": cells, "y": [0.5, 1.5]}, use=["made"])


@pytest.mark.parametrize(
    ("values", "settings", "classes", "first_target"),
    [
        (["b", "A", "B", "b"], {}, ["A", "b"], 1),
        ([True, False, True], {}, ["false", "true"], 1),
        ([10.0, 2.0, 10.0], {}, ["2", "10"], 1),
        ([10.0, 2.0, 10.0], {"positive": "2"}, ["10", "2"], 0),
        ([3, 1, 2] * 5, {}, ["1", "2", "3"], 2),
        ([3, 1, 2] * 4, {}, [], 3),
        ([3, 4, 5] * 5, {}, [], 3),
        ([3, 4, 5] * 5, {"task": "classification"}, ["3", "4", "5"], 0),
        ([3, 4, 5] * 5, {"categories": ["y"]}, ["3", "4", "5"], 0),
        ([10, 2, 10], {"task": "regression"}, [], 10),
    ],
)
def test_task_is_inferred_from_target_values(values, settings, classes, first_target):
    data = read_with_target(values, **settings)
    assert (data.description.classes, data.y[0, 0]) == (classes, first_target)


def test_multiple_targets_are_read_as_columns():
    data = read_columns(target=["y", "step"])
    assert data.y.tolist() == [[0.5, 1], [1.5, 2], [2.5, 3], [4.5, 5]]


@pytest.mark.parametrize(
    ("settings", "setting", "message"),
    [
        ({"target": None}, "target", "sampleID, name, made"),
        ({"target": ["y", "metal"]}, "target", "'metal' holds classes"),
        ({"target": ["name"]}, "target", "5 different values in 5 rows"),
        ({"target": ["unused"]}, "target", "has no values"),
        ({"ignore": ["metl"]}, "ignore", "did you mean 'metal'"),
        ({"ignore": ["y"]}, "ignore", "in both target and ignore"),
        ({"ignore": ["step", "metal"]}, None, "no column is left"),
        ({"task": "regresion"}, "task", "did you mean 'regression'"),
        ({"positive": "1"}, "positive", "the task is regression"),
        ({"target": ["metal"], "positive": "Au"}, "positive", "the classes are Pd, Pt"),
        ({"sheet": "Runs"}, "sheet", "only an Excel file"),
        ({"size": "8"}, "size", "does not apply to a table"),
    ],
)
def test_invalid_setting_is_named_in_error(settings, setting, message):
    with pytest.raises(InputError, match=message) as error_info:
        read_columns(**settings)
    assert error_info.value.setting == setting


def test_trailing_full_stop_creates_no_category_or_class():
    data = read_columns(
        {
            "metal": ["Pt", "Pt.", "Pt", "Pd.", "Pd.", "B1", "B1."],
            "y": ["yes", "Yes.", "yes", "no", "no.", "no", "no"],
        }
    )
    assert data.description.inputs == [Input("metal", ["B1", "Pd.", "Pt"])]
    assert data.description.classes == ["no", "yes"]
    np.testing.assert_array_equal(data.x[:, 0], [2, 2, 2, 1, 1, 0, 0])


def test_stored_model_keeps_levels_that_differ_in_a_full_stop():
    cells = pa.array(["pt", "PT.", "Pd", "Ni."])
    np.testing.assert_array_equal(
        labels.encode_labels(cells, ["Ni", "Pd.", "Pt", "Pt."]), [2, 3, 1, 0]
    )


def test_one_class_and_too_many_categories_are_rejected():
    with pytest.raises(InputError, match="only the class a"):
        read_with_target(["a", "a"])
    with pytest.raises(InputError, match="1,001 categories"):
        read_columns({"x": [f"c{n}" for n in range(1001)] * 2, "y": range(2002)})


def test_no_control_characters_reach_the_terminal():
    columns = {"\x1b[2Jx": ["\x1b[31m", "\x1b[31m", "a\rb"], "y": ["\x07", "\x07", "\x9b"]}
    assert all(note.isprintable() for note in read_columns(columns).notes)
    with pytest.raises(InputError) as error_info:
        read_columns(columns, target=["other"])
    assert str(error_info.value).isprintable()


MODEL = Description([Input("temp"), Input("code", ["1", "2.5", "Pt"])], ["y"], [])


def read_new_csv(text):
    Path("new.csv").write_text(text)
    return read_new_rows(Path("new.csv"), MODEL)


def test_new_rows_are_matched_by_name():
    rows = read_new_csv("id,CODE ,Y,temp\n007,1.0,3,20\n008,pt,,NA\nNA,Au,,1e1\n,,,5\n")
    np.testing.assert_array_equal(rows.x, [[20, 0], [np.nan, 2], [10, UNSEEN], [5, np.nan]])
    assert pa.table(rows.passthrough_columns).to_pydict() == {"id": ["007", "008", "NA", ""]}


@pytest.mark.parametrize(
    ("text", "row"), [("temp;code\n1,5;2,5\n", [1.5, 1]), ("temp,code\n,1\n", [np.nan, 0])]
)
def test_single_new_row_is_read(text, row):
    np.testing.assert_array_equal(read_new_csv(text).x, [row])


def test_new_rows_with_absent_columns_or_invalid_cells_are_rejected():
    with pytest.raises(InputError, match="needs the columns temp, code; it has a, b"):
        read_new_csv("a,b\n1,2\n")
    with pytest.raises(InputError, match="row 2, column 'temp': 'hot' is not a plain number"):
        read_new_csv("temp,code\nhot,1\n")


def test_training_rows_as_new_rows_give_the_same_inputs():
    columns = RUNS | {"y": [0.5, 1.5, 2.5, 3.5, 4.5]}
    data = read_columns(columns, use=["made", "name"], categories=["step"])
    rows = read_new_rows(pa.table(columns), data.description, data.notation)
    np.testing.assert_array_equal(rows.x, data.x)
