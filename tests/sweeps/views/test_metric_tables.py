"""Tables, comparisons and findings of functions, in their own metrics."""

import json
import math
import random
import re
from contextlib import suppress

import numpy as np
import pytest
from scipy import stats

import sweeps
from sweeps import InputError
from sweeps.core.faults import Fault
from tests.sweeps.helpers import run_test_study

FORMATS = ("text", "markdown", "latex", "html", "csv", "json")
MEANS = {"good": 0.91, "poor": 0.11, "flaky": 0.99, "slow": 0.95, "<b>$x_1$|": 0.91}


def score_model(model="poor", epochs=1, weights=None, test=0, seed=0, problem=None):
    noise = random.Random(f"{seed} {model}").gauss(0, 0.01)
    accuracy = math.nan if model == "flaky" and seed % 2 else MEANS[model] + noise
    scale = problem["scale"] if problem else 1
    extras = {f"metric_{index}": index * 1e200 for index in range(12)}
    return {"acc": scale * accuracy, "latency": 1 + 9 * (model == "slow"), "epochs": 7} | extras


def run_function(out, **study):
    with suppress(Fault):  # failed runs are stored before a grid raises
        run_test_study({"function": score_model, "replicas": 5} | study, out)
    return sweeps.load(out)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    parameters = {"model": list(MEANS), "epochs": 3, "weights": "balanced"}
    study = {"parameters": parameters, "maximize": "acc", "constraints": ["latency <= 5"]}
    return run_function(tmp_path_factory.mktemp("grid") / "out", **study)


def get_rows(table):
    return {row["model"]: row for row in table.to_pylist()}


def test_summary_has_t_intervals_over_the_runs_that_did_not_fail(grid):
    frame = grid.replicas().to_pandas()
    for model, row in get_rows(grid.summary()).items():
        runs = frame[frame.model == model]
        values = runs.acc[~runs.failed]
        assert row["failed"] == runs.failed.sum() == runs.acc.isna().sum()
        assert (row["acc_mean"], row["acc_median"]) == pytest.approx(
            (values.mean(), values.median())
        )
        if len(values) > 1:
            interval = stats.ttest_1samp(values, 0).confidence_interval()
            assert (row["acc_low"], row["acc_high"]) == pytest.approx(interval)
        assert row["metric_2_mean"] == 2e200
    assert set(frame.epochs) == {7}
    assert set(frame["parameters.epochs"]) == {3}


def test_failed_and_infeasible_cells_cannot_win(grid):
    rows = get_rows(grid.summary())
    assert rows["flaky"]["failed"]
    assert (rows["flaky"]["rank"], rows["slow"]["rank"], rows["slow"]["feasible"]) == (
        None,
        None,
        False,
    )
    assert MEANS[grid.best_params["model"]] == 0.91
    assert "the lead is not significant" in grid.finding()
    assert "No cell can win: each has a failed run" in grid.where(model="flaky").finding()
    assert "failed" in grid.pivot("model").table()
    with pytest.raises(InputError, match="violates a constraint"):
        grid.where(model="slow").best_params  # noqa: B018


def test_a_large_difference_is_significant_on_five_seeds(grid):
    selection = grid.where(model=["good", "poor"], weights="balanced")
    _, row = json.loads(selection.compare().table("json"))
    assert row["difference_low"] < row["difference"] == pytest.approx(-0.8, abs=0.03)
    assert (row["verdict"], "ratio" in row) == ("worse", False)
    assert re.search(r"model=good wins, with acc 0\.9\d+ \(95% interval", selection.finding())


@pytest.mark.parametrize("format", FORMATS)
def test_outputs_have_no_network_vocabulary(grid, format):
    comparison = grid.compare()
    for table in grid, comparison, grid.pivot("model", "acc"), comparison.pivot("model"):
        text = table.table(format, intervals=True, mark_best=True)
        assert not re.search("standalone|network|start|goal|success|evals|expected", text)
        assert format in ("text", "csv", "json") or "<b>$x_1$|" not in text


@pytest.mark.parametrize("width", [40, 80, 120])
def test_text_fits_the_terminal(grid, width):
    for table in grid, grid.pivot("model"), grid.compare():
        text = table.table(width=width, intervals=True)
        assert max(map(len, text.splitlines())) <= width
        assert "acc" in text


def test_best_and_tied_cells_are_marked(grid):
    assert len(re.findall(r"0\.9\d+ [*=]", grid.table())) == 2
    assert re.search(r"\\textbf\{0\.9\d+", grid.pivot("model").table("latex", mark_best=True))
    assert "*" not in grid.pivot("model").table()


def test_instances_of_different_scales_are_ranked_and_not_pooled(tmp_path):
    problem = [{"name": "task", "scale": [1, 1000, -1e6]}]
    study = {"problem": problem, "parameters": {"model": ["good", "poor"]}}
    results = run_function(tmp_path / "out", maximize="acc", **study)
    assert "model=good does best overall, with the best acc on 2 of the 3" in results.finding()
    assert "significantly worse on 2 and better on 1" in results.finding()
    with pytest.raises(InputError, match=r"where\(problem="):
        results.best_params  # noqa: B018
    assert results.where(scale=-1e6).best_params == {"model": "poor"}
    assert results.find_optimum("model")["best"].to_pylist() == ["good", "good", "poor"]

    unranked = run_function(tmp_path / "out", **study)
    assert "acc" in unranked.table()
    assert "no objective" in unranked.compare().table()
    for get_winner in unranked.get_pareto_front, lambda: unranked.best_params:
        with pytest.raises(InputError, match="add maximize or minimize"):
            get_winner()


def test_replay_and_export_refuse_a_function(grid):
    for command in grid.replay, lambda: sweeps.export(grid.folder):
        with pytest.raises(InputError, match="a function or a command"):
            command()


def test_range_study_states_each_trainers_optimum():
    trainers, ranges = ["rprop", "quickprop"], [0.1, 0.5, 1, 20, 50]
    study = {"problem": "node", "trainers": trainers, "init_range": ranges, "replicas": 200}
    results = run_test_study(study)
    summary = results.summary().to_pandas().set_index(["trainer", "init_range"])
    for row in results.find_optimum("init_range").to_pylist():
        assert row["best"] == summary.expected_cost[row["trainer"]].idxmin()
        assert row["tied_low"] <= row["best"] <= row["tied_high"] < 50
        assert f"{row['trainer']} does best at {row['best']:g}" in results.finding()
    assert "Success falls off for rprop from" in results.finding()
    latex = results.table("latex", intervals=True, mark_best=True)
    assert (latex.count(r"95\% CI"), latex.count(r"\textbf")) == (2, len(ranges))
    assert "95% CI" in results.pivot("init_range").table(intervals=True, mark_best=True)
    with pytest.raises(InputError, match="name one of init_range"):
        results.find_optimum("goal")


def test_a_network_is_ranked_by_the_objective():
    study = {"problem": "node", "trainers": ["rprop", "secant"], "init_range": [1], "replicas": 50}
    results = run_test_study(study | {"minimize": "epochs"})
    means = results.replicas().to_pandas().groupby("trainer").epochs.mean()
    assert np.allclose(results.summary()["epochs_mean"], means[study["trainers"]])
    assert f"{means.idxmin()} " in results.finding().partition("with epochs")[0]
    assert results.best_params == {"init_range": 1}
    for objective in {"minimize": "expected_cost"}, {"maximize": "success_rate"}:
        results = run_test_study(study | objective)
        assert "95% interval" in results.finding()
        assert "verdict" in results.compare().table()
        assert "95% CI" in results.pivot("trainer").table(intervals=True, mark_best=True)
