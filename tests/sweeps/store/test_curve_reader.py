"""Learning curves whose runs each report at their own steps."""

import math
import random

import numpy as np
import pytest

from sweeps.analysis.learning_curves import read_cell_quartiles
from tests.sweeps.helpers import run_test_study


def draw_reports(seed):
    """Return the values of a run by metric and step. No two runs have the same steps."""
    rng = random.Random(seed)
    return {
        name: {step: rng.gauss(0, 1) for step in sorted(rng.sample(range(40), rng.randint(1, 9)))}
        for name in ("loss", "val/acc")
    }


def test_curve_table_matches_quartiles_of_each_runs_latest_report():
    def train(step, seed, report):
        points = [(s, n, v) for n, run in draw_reports(seed).items() for s, v in run.items()]
        for index, name, value in sorted(points):
            report(index, **{name: value})
        return {"seed_used": seed}

    results = run_test_study({"function": train, "parameters": {"step": 0.5}, "replicas": 9})
    curves = results.curves().to_pydict()
    runs = [draw_reports(int(seed)) for seed in results.replicas()["seed_used"].to_pylist()]
    assert curves["step"] == sorted({step for run in runs for s in run.values() for step in s})
    assert set(curves["parameters.step"]) == {0.5}
    assert not {"cost", "solved"} & curves.keys()
    for name in "loss", "val/acc":
        for row, step in enumerate(curves["step"]):
            histories = ([v for s, v in run[name].items() if s <= step] for run in runs)
            latest = [history[-1] for history in histories if history]
            expected = [None] * 3
            if any(step in run[name] for run in runs):
                expected = pytest.approx(list(np.quantile(latest, [0.25, 0.5, 0.75])))
            assert [curves[f"{name}_{q}"][row] for q in ("q1", "median", "q3")] == expected


def test_long_curves_are_thinned_and_keep_their_ends():
    def train(length, report):
        for step in range(length):
            report(step, loss=step if step < length - 1 else math.inf)
        return 0

    results = run_test_study(
        {"function": train, "parameters": {"length": [1, 2, 50, 51, 99, 1000]}, "replicas": 2}
    )
    cells = {
        cell.settings["length"]: series["loss"]
        for cell, series in read_cell_quartiles(results.analysis.store, results.study.cells, 50)
    }
    assert len(cells) == 6
    for length, (steps, quartiles) in cells.items():
        assert min(length, 25) <= len(steps) <= 50
        assert (steps[0], steps[-1]) == (0, length - 1)
        assert quartiles.tolist() == [[*steps[:-1], math.inf]] * 3


def test_function_without_reports_has_an_empty_curve_table():
    curves = run_test_study({"function": lambda: 1.0, "replicas": 2}).curves()
    assert (len(curves), curves.column_names[-1]) == (0, "step")
