"""Rows that summarise others are rejected in any position and language. Data rows are not."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lrtrain import InputError
from tests.sweeps.experiments.network.data.helpers import (
    CASES,
    load_clean_frame,
    read_data,
    read_new_inputs,
    write_csv,
)

NUMBERS = ["temp", "bar", "yield"]


def insert_row(frame, index, values):
    return pd.concat([frame[:index], pd.DataFrame([values]), frame[index:]], ignore_index=True)[
        frame.columns
    ]


@pytest.mark.parametrize(
    ("name", "rows"),
    [("total-then-footnote", "row 82"), ("mean-and-sd", "rows 82, 83"), ("subtotal", "row 42")],
)
def test_summary_rows_are_named(name, rows):
    with pytest.raises(InputError, match=f"{rows}: .* totals or averages; delete"):
        read_data(f"{name}.csv")
    with pytest.raises(InputError, match="totals"):
        read_data(pd.read_csv(CASES / f"{name}.csv"))
    with pytest.raises(InputError, match="totals"):
        read_new_inputs(CASES / f"{name}.csv", read_data("clean.csv"))


@pytest.mark.parametrize("label", ["Jumla", None])
@pytest.mark.parametrize(
    ("statistic", "index", "block"),
    [
        *product(["sum", "mean", "std"], [0, 80], [slice(None)]),
        ("sum", 30, slice(30)),
        ("sum", 30, slice(30, None)),
        ("sum", 30, slice(None)),
        ("mean", 30, slice(30)),
    ],
)
def test_summary_row_is_detected_by_values_alone(label, statistic, index, block):
    frame = load_clean_frame()
    values = dict(frame[NUMBERS][block].agg(statistic).round(2), run=label)
    with pytest.raises(InputError, match=f"row {index + 2}: this looks like a row of totals"):
        read_data(write_csv(insert_row(frame, index, values)))


@pytest.mark.parametrize(
    "label", ["Summe", "TOTAL:", "合計", "Итого", "Moyenne", "Median", "Max", "CV%", "95% CI", "n"]
)
@pytest.mark.parametrize("index", [40, 80])
def test_summary_row_is_detected_by_label_among_ids(label, index):
    values = {"run": label, "temp": 51.0, "bar": 5.0, "yield": 50.0}
    with pytest.raises(InputError, match=f"row {index + 1}: "):
        read_data(insert_row(load_clean_frame(), index, values))


def test_every_subtotal_is_named():
    frame = load_clean_frame()
    blocks = [frame[start : start + 20] for start in range(0, 80, 20)]
    blocks = [insert_row(b, 20, dict(b[NUMBERS].sum(), run="Blok")) for b in blocks]
    with pytest.raises(InputError, match="rows 21, 42, 63, 84: "):
        read_data(pd.concat(blocks, ignore_index=True))


def test_subtotals_of_one_column_are_named():
    frame = load_clean_frame()
    blocks = [frame[start : start + 5] for start in range(0, 20, 5)]
    subtotals = [dict(b[["yield"]].sum(), run="Alla") for b in blocks]
    frame = pd.concat(map(insert_row, blocks, [5] * 4, subtotals), ignore_index=True)
    with pytest.raises(InputError, match="rows 6, 12, 18, 24: "):
        read_data(frame)


def test_last_row_labelled_as_a_mean_is_rejected_among_categories():
    frame = load_clean_frame().assign(run=["good", "poor"] * 40)
    with pytest.raises(InputError, match="row 81: "):
        read_data(insert_row(frame, 80, dict(frame[NUMBERS].median(), run="Average")))


def test_average_scenario_is_predicted():
    scenarios = {"run": ["low", "high", "average"], "temp": [30, 70, 50], "bar": [2, 8, 5]}
    assert len(read_new_inputs(pd.DataFrame(scenarios), read_data("clean.csv"))) == 3


def test_unlabelled_total_of_one_column_is_rejected():
    total = load_clean_frame()["yield"].sum()
    Path("runs.csv").write_text((CASES / "clean.csv").read_text() + f",,,{total:.2f}\n")
    with pytest.raises(InputError, match="row 82"):
        read_data(Path("runs.csv"))


@pytest.mark.parametrize(
    "labels",
    [
        ["Good", "Poor", "Fair", "Good", "Average"] * 16,
        ["Shell", "Total", "BP", "Esso"] * 20,
        ["ND", "MN", "IA"] * 26 + ["ND", "SD"],
        ["1", "2", "3", "max"] * 20,
        ["A1", "B1"] * 20 + ["ST"] + ["A2"] * 39,
        ["AFG", "ALB", "DZA"] * 26 + ["SLE", "SOM"],
        ["good", "poor"] * 39 + ["good", "average"],
        [f"Film {n}" for n in range(78)] + ["Total Recall", "Mean Girls"],
    ],
)
def test_categories_that_resemble_summary_labels_are_data(labels):
    assert len(read_data(load_clean_frame().assign(run=labels), categories=["run"]).y) == 80


@pytest.mark.parametrize("seed", range(10))
def test_small_counts_are_not_detected_as_sums(seed):
    counts = np.random.default_rng(seed).poisson(1 + seed, (10 * (1 + seed), 2 + seed % 3))
    assert len(read_data(counts, "column1", task="regression").y) == len(counts)


def test_designed_experiments_are_not_detected_as_summaries():
    line = np.linspace(0, 0.997, 101)
    corners = np.array([*product([20.5, 61.3], [1.25, 7.75], [0.1, 0.9]), [40.9, 4.5, 0.5]])
    for x in (
        np.c_[line, line],
        np.c_[line, line**2],
        line[:4, None],
        2.0 ** np.arange(20)[:, None],
        corners,
    ):
        assert len(read_data(np.c_[x @ np.full(x.shape[1], 1.7), x], "column1").y) == len(x)
