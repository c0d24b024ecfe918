"""Factors, counters, subjects, time orders and notations that resemble each other."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lrtrain import InputError
from tests.sweeps.experiments.network.data.helpers import (
    get_input_names,
    load_clean_frame,
    read_data,
    read_new_inputs,
    write_csv,
)

ROWS = np.arange(80)
SUBJECTS = ROWS // 4
IRREGULAR = 1000 + np.cumsum(np.random.default_rng(0).integers(1, 5, 80))


def read_with_column(name, values, **settings):
    return read_data(load_clean_frame().assign(**{name: values}), **settings)


def get_time_names(dataset):
    return [column.name for column in dataset.time_columns]


def build_class_frame(classes, **columns):
    noise = np.random.default_rng(1).normal(size=(3, 80))
    return pd.DataFrame({**columns, "a": noise[0], "b": noise[1], "c": noise[2], "y": classes})


@pytest.mark.parametrize("step", [1, 5])
@pytest.mark.parametrize(
    "name", ["dose", "temperature", "rpm", "zinc_mg", "Oven_C", "age (years)", "time (days)"]
)
def test_named_quantity_in_even_steps_is_an_input(name, step):
    assert name in get_input_names(read_with_column(name, 100 + step * ROWS))


def test_even_steps_under_an_unknown_name_are_rejected():
    with pytest.raises(InputError, match=r"'q'.* row counter; name it in use.* ignore"):
        read_with_column("q", 5 * ROWS)
    assert "q" in get_input_names(read_with_column("q", 5 * ROWS, use=["q"]))
    assert "q" not in get_input_names(read_with_column("q", 5 * ROWS, ignore=["q"]))


@pytest.mark.parametrize(
    ("name", "values"),
    [("q", ROWS), ("q", np.where(ROWS == 30, 29, ROWS)), ("accession", IRREGULAR)],
)
def test_counter_with_duplicates_or_skipped_numbers_is_an_id(name, values):
    assert name not in get_input_names(read_with_column(name, values))


def test_irregular_sorted_column_is_rejected_only_if_the_classes_are_sorted():
    with pytest.raises(InputError, match="row counter"):
        read_data(build_class_frame(ROWS // 40, q=IRREGULAR), "y")
    assert "q" in get_input_names(read_data(build_class_frame(ROWS % 2, q=IRREGULAR), "y"))


def test_text_labels_with_one_class_each_are_groups():
    names = np.array([first + last for first in "abcd" for last in "vwxyz"])
    data = read_data(build_class_frame(SUBJECTS % 2, cow=names[SUBJECTS]), "y")
    assert "cow" not in get_input_names(data)
    assert np.bincount(data.groups).tolist() == [4] * 20


@pytest.mark.parametrize("seed", range(5))
def test_one_subject_attribute_is_sufficient_for_numeric_groups(seed):
    generator = np.random.default_rng(seed)
    tags, weights = generator.choice(9000, 20, replace=False), generator.normal(size=20)
    frame = build_class_frame(SUBJECTS % 2, tag=tags[SUBJECTS], weight=weights[SUBJECTS])
    assert np.bincount(read_data(frame, "y").groups).tolist() == [4] * 20


@pytest.mark.parametrize("name", ["age", "q"])
def test_measurement_that_determines_the_class_is_an_input(name):
    frame = build_class_frame(SUBJECTS > 9, **{name: 20 + SUBJECTS}, square=SUBJECTS**2 / 7)
    data = read_data(frame, "y")
    assert name in get_input_names(data)
    assert data.groups is None


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", 2000 + SUBJECTS),
        ("year", 2000 + ROWS % 10),
        ("day", ROWS),
        ("time", 1_600_000_000 + IRREGULAR * 3600),
        ("when", 1_600_000_000 + IRREGULAR * 3600),
    ],
)
def test_period_is_an_input_and_a_time_order(name, values):
    data = read_with_column(name, values)
    assert name in get_input_names(data)
    assert get_time_names(data) == [name]


@pytest.mark.parametrize("values", [10 * (ROWS % 4), np.random.default_rng(0).uniform(1, 9, 80)])
def test_cyclic_or_measured_time_is_not_a_time_order(values):
    assert get_time_names(read_with_column("time", values)) == []


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h"])
def test_pandas_periods_are_a_time_order(frequency):
    periods = pd.period_range("2001-01-01", periods=80, freq=frequency)[::-1]
    frame = load_clean_frame().assign(when=periods)
    frame.to_parquet("runs.parquet")
    for source in (frame, Path("runs.parquet")):
        (column,) = read_data(source).time_columns
        assert (np.diff(column.times) < 0).all()


def test_periods_without_a_registered_extension_type_are_a_time_order():
    metadata = {
        "ARROW:extension:name": "pandas.period",
        "ARROW:extension:metadata": '{"freq": "M"}',
    }
    table = pa.Table.from_pandas(load_clean_frame())
    table = table.append_column(pa.field("when", pa.int64(), metadata=metadata), [600 + ROWS])
    assert get_time_names(read_data(table)) == ["when"]


@pytest.mark.parametrize("date_format", ["%Y-%m", "%YQ%q", "%Y%m%d"])
def test_period_labels_are_a_time_order(date_format):
    periods = pd.period_range("2001-01", periods=80, freq="M")[::-1]
    (column,) = read_with_column("when", periods.strftime(date_format)).time_columns
    assert (np.diff(column.times) <= 0).all()


@pytest.mark.parametrize("unit", ["sq ft", "man hours", "km per h"])
def test_unit_of_several_words_is_removed(unit):
    data = read_with_column("q", [f"{value} {unit}" for value in IRREGULAR])
    assert data.x[:, -1].tolist() == IRREGULAR.tolist()


@pytest.mark.parametrize("pattern", ["{} ± 2", "{} +/- 2", "{} 1/2", "{}½", "{} lb 3 oz"])
def test_cell_of_several_numbers_is_rejected(pattern):
    with pytest.raises(InputError, match=r"column 'q'.* is not a plain number"):
        read_with_column("q", list(map(pattern.format, 20 + ROWS % 30)))


def test_prediction_accepts_only_the_unit_in_the_header():
    new_rows = pd.DataFrame({"temp": [50], "bar": 2})
    with pytest.raises(InputError, match="is in 'g', but the model was fitted on plain numbers"):
        read_new_inputs(new_rows.assign(mass="500 g"), read_with_column("mass", ROWS / 8))
    for name in ("mass (g)", "mass_g"):
        data = read_with_column(name, ROWS / 8)
        assert read_new_inputs(new_rows.assign(**{name: "5 g"}), data)[0, -1] == 5
        with pytest.raises(InputError, match="is in 'kg'"):
            read_new_inputs(new_rows.assign(**{name: "5 kg"}), data)


@pytest.mark.parametrize(
    ("date_format", "expected", "invalid"),
    [("%d/%m/%Y", "2024-04-03", "02/13/2024"), ("%m/%d/%Y", "2024-03-04", "13/02/2024")],
)
def test_prediction_reads_dates_in_the_training_order(date_format, expected, invalid):
    dates = pd.date_range("2023-01-01", periods=80).strftime(date_format)
    data = read_with_column("made", dates, use=["made"])

    def read_day(cell):
        return read_new_inputs(pd.DataFrame({"temp": [50], "bar": 2, "made": cell}), data)[0, -1]

    assert read_day("03/04/2024") == read_day(expected) == read_day(pd.Timestamp(expected))
    with pytest.raises(InputError, match="first, as in the training data"):
        read_day(invalid)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("up_to_date", ROWS % 2),
        ("has_end_date", np.resize(["yes", "no"], 80)),
        ("days_to_due_date", 100 * (ROWS % 30)),
    ],
)
def test_flags_and_intervals_are_not_dates(name, values):
    data = read_with_column(name, values)
    assert (get_input_names(data)[-1], data.time_columns) == (name, [])


@pytest.mark.parametrize(
    ("levels", "message"),
    [(["10-10-10", "15-15-15", "20-10-10"], "may hold codes"), (["AS", "EU", "NA"], "missing")],
)
def test_ambiguous_categories_are_rejected_until_declared(levels, message):
    with pytest.raises(InputError, match=f"column 'q'.*{message}.* categories"):
        read_with_column("q", np.resize(levels, 80))
    data = read_with_column("q", np.resize(levels, 80), categories=["q"])
    assert data.description.inputs[-1].levels == levels


def test_classes_that_differ_in_trailing_zeros_are_not_merged():
    path = write_csv(build_class_frame(np.resize(["1.1", "1.10", "1.2"], 80)))
    with pytest.raises(InputError, match="trailing zeros"):
        read_data(path, "y", task="classification")
    assert read_data(path, "y", categories=["y"]).description.classes == ["1.1", "1.10", "1.2"]
