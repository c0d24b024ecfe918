"""Which spellings are one category, and which are several."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lrtrain import InputError
from sweeps.experiments.network.data.dataset import UNSEEN
from tests.sweeps.experiments.network.data.helpers import (
    CASES,
    load_clean_frame,
    read_data,
    read_new_inputs,
)


def build_labelled_frame(labels):
    return load_clean_frame().assign(run=np.resize(labels, 80))


@pytest.mark.parametrize(
    "labels", [["AA", "Aa", "aa"], ["CO", "Co"], ["AABB", "aabb"], ["MW", "mW"], ["COCl", "CoCl"]]
)
def test_case_that_may_carry_meaning_is_rejected_until_declared(labels):
    frame = build_labelled_frame(labels)
    with pytest.raises(InputError, match=r"column 'run'.* letter case .* categories"):
        read_data(frame)
    for data in (
        read_data(frame, categories=["run"]),
        read_data(frame.astype({"run": "category"})),
    ):
        assert data.description.inputs[0].levels == labels
        np.testing.assert_array_equal(read_new_inputs(frame, data), data.x)


@pytest.mark.parametrize("labels", [["Yes", "YES", "yes", "no"], ["Male", "male", "FEMALE"]])
def test_case_of_words_is_ignored(labels):
    assert len(read_data(build_labelled_frame(labels)).description.inputs[0].levels) == 2


@pytest.mark.parametrize("labels", [["01", "1"], ["1.1", "1.10"], ["?", "a", "a."], ["-", "None"]])
def test_declared_categories_are_read_literally(labels):
    data = read_data(build_labelled_frame(labels), categories=["run"])
    assert data.description.inputs[0].levels == labels
    np.testing.assert_array_equal(data.x[:, 0], np.resize(range(len(labels)), 80))


def test_spelling_that_matches_several_levels_is_unseen():
    data = read_data(build_labelled_frame(["AA", "Aa"]), categories=["run"])
    assert read_new_inputs(build_labelled_frame(["aa"]), data)[0, 0] == UNSEEN


def test_class_named_na_requires_declaration():
    frame = pd.read_csv(CASES / "class-named-NA.csv", keep_default_na=False)
    frame.astype({"region": "category"}).to_parquet("runs.parquet")
    for data in (
        read_data("class-named-NA.csv", "region", categories=["region"]),
        read_data(frame.astype({"region": "category"}), "region"),
        read_data(Path("runs.parquet"), "region"),
    ):
        assert (data.description.classes, len(data.y)) == (["EU", "NA", "SA"], 90)
    with pytest.raises(InputError, match="'NA' may be a class or a missing value"):
        read_data(frame, "region")
    assert read_data(frame, "region", missing_values=["NA"]).description.classes == ["EU", "SA"]


FLAGS = [[True, False], [1, 0], [1.0, 0.0], ["TRUE", "FALSE"], ["1", "0"], [True, 0]]


@pytest.mark.parametrize("trained", FLAGS)
def test_equal_values_are_read_alike_whatever_their_type(trained):
    data = read_data(pd.DataFrame({"flag": trained * 2, "y": [1.5, 2, 3, 5]}), "y")
    for flags in FLAGS:
        np.testing.assert_array_equal(
            read_new_inputs(pd.DataFrame({"flag": flags}), data), data.x[:2]
        )
