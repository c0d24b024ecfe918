"""Row counters are left out, and ids that repeat become groups."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lrtrain import InputError
from tests.sweeps.experiments.network.data.helpers import (
    CASES,
    get_input_names,
    load_clean_frame,
    read_data,
)

ROWS = np.arange(80)
COUNTERS = {
    "from 1001": ROWS + 1001,
    "in tens": 10 * ROWS,
    "downwards": 80 - ROWS,
    "with deleted rows": np.delete(np.arange(85), [3, 20, 21, 50, 70]),
    "shuffled": np.random.default_rng(0).permutation(80),
}


@pytest.mark.parametrize("values", COUNTERS.values(), ids=COUNTERS)
def test_counter_is_omitted_unless_used_or_only_input(values):
    frame = load_clean_frame().assign(run=values)
    data = read_data(frame)
    assert get_input_names(data) == ["temp", "bar"]
    assert data.omissions == ["Left out as ids (name them in use to keep them): run"]
    assert get_input_names(read_data(frame, use=["run"]))[0] == "run"
    assert get_input_names(read_data(frame[["run", "yield"]])) == ["run"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", ROWS / 8),
        ("depth (cm)", 5 * ROWS),
        ("area", np.cumsum(np.random.default_rng(0).integers(1, 30, 80))),
        ("level", ROWS % 20),
        ("ID [mm]", ROWS % 7 + 20),
        ("pipe_id", ROWS % 7 + 20.5),
        ("subject", np.resize(["maths", "art", "music"], 80)),
        ("patient", ROWS % 2),
        ("machine", [f"M{n % 12}" for n in ROWS]),
    ],
)
def test_measurements_and_categories_are_not_ids(name, values):
    data = read_data(load_clean_frame().assign(**{name: values}))
    assert (get_input_names(data)[-1], data.groups) == (name, None)


@pytest.mark.parametrize(
    "pattern", ["run {} of May", "{}.png", "{:03}A", "{}b", "Lot {}.1", "SKU {}", "{}@example.org"]
)
def test_ids_that_contain_numbers_are_omitted(pattern):
    frame = load_clean_frame().assign(run=list(map(pattern.format, ROWS)))
    assert get_input_names(read_data(frame)) == ["temp", "bar"]


def load_patients():
    frame = pd.read_csv(CASES / "repeated-ids.csv")
    return frame, frame.pop("patient_id").str[1:].astype(int)


@pytest.mark.parametrize("name", ["patient_id", "Subject", "mouse no", "kod"])
@pytest.mark.parametrize("pattern", ["P{}", "{}", "{:x}z{:x}q"])
def test_repeating_id_defines_groups(name, pattern):
    frame, numbers = load_patients()
    frame[name] = [pattern.format(number, number) for number in numbers]
    data = read_data(frame.sample(frac=1, random_state=0).reset_index(drop=True), "ill")
    assert get_input_names(data) == [*"abcdef"]
    assert np.bincount(data.groups).tolist() == [6] * 30


def test_names_of_patients_and_ids_that_rarely_repeat_are_groups():
    names = np.resize([first + last for first in "abcd" for last in "wxyz"], 80)
    assert read_data(load_clean_frame().assign(patient=names)).groups.max() + 1 == 16
    frame = load_clean_frame().assign(run=[f"r{row % 75}" for row in ROWS])
    assert read_data(frame).groups.max() + 1 == 75


def test_too_few_groups_are_rejected():
    frame, numbers = load_patients()
    frame["site_id"] = numbers % 3
    with pytest.raises(InputError, match="site_id repeat and form only 3 groups"):
        read_data(frame, "ill")
    assert read_data(frame, "ill", categories=["site_id"]).groups is None


def test_row_without_id_forms_singleton_group():
    frame, numbers = load_patients()
    frame["patient_id"] = numbers.where(numbers > 0)
    assert read_data(frame, "ill").groups.max() + 1 == 29 + 6


def test_repeated_row_labels_and_constant_ids_make_no_groups():
    assert read_data(load_clean_frame().assign(index=ROWS % 40, study_id=7)).groups is None


def test_named_range_index_survives_parquet():
    frame = load_clean_frame().set_axis(pd.RangeIndex(10, 170, 2, name="step"))
    frame.to_parquet("runs.parquet")
    assert read_data(Path("runs.parquet"), use=["step"]) == read_data(frame, use=["step"])
