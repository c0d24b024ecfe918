import math
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import lrtrain
import sweeps
from sweeps.analysis.statistics import (
    COUNT_COLUMNS,
    SummaryAccumulator,
    compute_quartiles,
    compute_wilson_interval,
)
from sweeps.store.schemas import SCHEMAS
from tests.sweeps.helpers import run_test_study


@given(st.integers(1, 10**6), st.floats(0, 1))
def test_wilson_interval_matches_scipy(total, fraction):
    successes = round(fraction * total)
    expected = binomtest(successes, total).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes, total) == pytest.approx(tuple(expected), abs=1e-12)


def test_quartiles_accept_infinite_values():
    curves = np.array([[1, 1], [2, math.inf], [3, math.inf], [4, math.inf], [math.inf] * 2])
    assert compute_quartiles(curves).tolist() == [[2, math.inf], [3, math.inf], [4, math.inf]]


@given(st.lists(st.floats(0, 1e300) | st.sampled_from([math.nan, math.inf]), min_size=1))
def test_median_error_ignores_missing_values(errors):
    constants = {"success": False, "outcome": "budget"} | dict.fromkeys(
        ["epochs", *COUNT_COLUMNS], 1
    )
    accumulator = SummaryAccumulator(len(errors))
    rows = [constants | {"error": error} for error in errors]
    accumulator.add_rows(range(len(errors)), pa.Table.from_pylist(rows, SCHEMAS["replicas"]))
    reported = [error for error in errors if not math.isnan(error)]
    assert accumulator.build_row().get("error_median") == (
        np.median(reported) if reported else None
    )


@pytest.mark.slow
def test_summary_and_finding_allocate_about_one_float_per_replica():
    replicas = 3_000_000
    run_test_study(
        {"problem": "node", "trainers": "global-rprop", "max_evals": 10, "replicas": replicas}
    )
    tracemalloc.start()
    try:
        assert "3,000,000 starts" in sweeps.load("out").finding()
        assert tracemalloc.get_traced_memory()[1] < 14 * replicas
    finally:
        tracemalloc.stop()


def test_tables_match_the_result_of_train():
    results = run_test_study(
        {"problem": "parity", "trainers": "secant", "replicas": 400, "seed": 3}
    )
    runs = lrtrain.train("parity", "secant", replicas=400, seed=3, curves=256)
    solved = runs.success
    assert 0 < solved.mean() < 1

    replicas = results.replicas().to_pydict()
    assert replicas["replica"] == list(range(400))
    for name in ("outcome", "success", "epochs", "grad_evals", "error_evals", "error"):
        assert replicas[name] == getattr(runs, name).tolist()
    assert {*replicas["trainer"], *replicas["growth"]} == {"secant", 1.75}

    (summary,) = results.summary().to_pylist()
    expected = {
        "tuned": False,
        "replicas": 400,
        "successes": solved.sum(),
        "success_rate": solved.mean(),
        "grad_evals_mean": runs.grad_evals[solved].mean(),
        "grad_evals_std": runs.grad_evals[solved].std(ddof=1),
        "error_evals_min": runs.error_evals[solved].min(),
        "error_evals_max": runs.error_evals[solved].max(),
        "expected_cost": (3 * runs.grad_evals + runs.error_evals).sum() / solved.sum(),
        "error_median": np.median(runs.error),
        "epochs_median": np.median(runs.epochs),
        "ended_budget": (runs.outcome == "budget").sum(),
        "ended_stalled": (runs.outcome == "stalled").sum(),
    }
    assert {name: summary[name] for name in expected} == pytest.approx(expected)

    curves = results.curves().to_pydict()
    assert curves["cost"] == sorted(set(runs.curve_costs))
    assert curves["solved"] == [(solved & (runs.cost <= cost)).mean() for cost in curves["cost"]]
    assert curves["solved"][-1] == summary["success_rate"]
    for name, fraction in (("error_q1", 0.25), ("error_median", 0.5), ("error_q3", 0.75)):
        assert curves[name] == pytest.approx(np.quantile(runs.curves["error"], fraction, axis=0))


def test_divergent_replicas_count_as_failures():
    results = run_test_study(
        {"problem": "sincos", "trainers": "silva-almeida", "rate": 1e100, "replicas": 9}
    )
    (summary,) = results.summary().to_pylist()
    assert (summary["success_rate"], summary["ended_diverged"]) == (0, 9)
    assert summary["expected_cost"] is summary["grad_evals_mean"] is None


def test_no_goal_means_no_success_rate():
    results = run_test_study({"problem": "node", "trainers": "rprop", "goal": [None, 0.25]})
    without, with_goal = results.summary()["success_rate"].to_pylist()
    assert without is None
    assert with_goal > 0
    assert results.replicas()["success"].null_count == 100
    assert results.curves()["solved"].null_count == 64
    assert "no goal" in results.table()


def test_columns_are_the_union_over_cells():
    problems = [{"name": "parity", "hidden": [2, "3x2"]}, "texture"]
    replicas = (
        run_test_study({"problem": problems, "trainers": "rprop", "replicas": 1})
        .replicas()
        .to_pydict()
    )
    assert replicas["hidden"] == ["2", "3x2", "40"]
    assert replicas["bits"] == [3, 3, None]
    fraction = lrtrain.train("texture", "rprop", replicas=1).metrics["misclassified"][0]
    assert replicas["misclassified"] == [None, None, fraction]


def test_results_open_after_a_move(tmp_path):
    summary = run_test_study().summary()
    (tmp_path / "out").rename("moved")
    assert sweeps.load("moved").summary() == summary


@pytest.mark.parametrize("path", ["s", "s.yaml", "results"])
def test_load_suggests_the_results_directory_for_a_similar_path(path):
    run_test_study({"problem": "xor", "trainers": "rprop", "replicas": 1}, out="results/s")
    with pytest.raises(sweeps.InputError, match="did you mean results/s"):
        sweeps.load(path)


def test_confusion_matrix_requires_a_split_that_the_cell_has():
    results = run_test_study({"problem": "wine", "trainers": "rprop", "test": 0, "replicas": 1})
    key = results.study.cells[0].key
    assert results.confusion(key, "train").sum() == 178
    for rows in ("tset", "test"):
        with pytest.raises(sweeps.InputError, match=f"no '{rows}' rows; it has train, cv"):
            results.confusion(key, rows)
