"""Verdicts where the metric that ranks the cells is infinite or equal."""

import json

import numpy as np
import pytest

import sweeps
from tests.sweeps.helpers import run_test_study

DIVERGING_STUDY = {"trainers": "silva-almeida", "rate": [1e200, 1e250], "replicas": 5}
UNSOLVED_STUDY = {
    "problem": "font",
    "trainers": ["quickprop", "rprop"],
    "max_evals": 6,
    "replicas": 40,
}


@pytest.mark.parametrize(
    "task",
    [
        {"problem": "sincos"},
        {"problem": "sincos", "goal": [None]},
        {"problem": "sincos", "goal": [None, 0.1]},
        {"problem": "friedman"},
        {"problem": "wine", "output": "linear"},
    ],
    ids=["goal", "no goal", "two tasks", "regression", "classes"],
)
def test_grid_has_no_leader_if_every_replica_diverges(task):
    results = run_test_study(DIVERGING_STUDY | task)
    summary = results.summary().to_pydict()
    assert summary["ended_diverged"] == summary["replicas"]
    assert "rank" not in summary
    assert "there is no leader: every replica diverged" in results.finding()
    assert "silva-almeida" not in results.finding()
    assert {row["baseline"] for row in results.compare().get_records()} == {None}
    for comparison in results.compare(), results.compare("silva-almeida"):
        for row in comparison.get_records():
            assert row["rank"] is row["value"] is row["ratio"] is row["error_ratio"] is None
        assert "1.00" not in comparison.table() + comparison.pivot("problem").table()
    assert "no leader" in results.plot("ranking")[0].caption
    if results.study.targets:
        with pytest.raises(sweeps.InputError, match="diverged in every cell"):
            sweeps.export("out")


def test_ratio_of_divergent_to_finite_cell_is_infinite():
    results = run_test_study(
        DIVERGING_STUDY | {"problem": "sincos", "goal": [None], "rate": [1e200, 0.01]}
    )
    assert "only silva-almeida rate=0.01 has a finite geometric mean error" in results.finding()
    _, diverged = results.compare().get_records()
    assert (diverged["value"], diverged["ratio"]) == (None, np.inf)


def test_search_has_no_winner_if_every_classifier_diverges():
    study = DIVERGING_STUDY | {"problem": "wine", "output": "linear"}
    study |= {"rate": {"low": 1e200, "high": 1e250}, "search": {"trials": 3, "replicas": 2}}
    assert run_test_study(study).study.searches[0].winner is None


def test_trainers_without_success_are_compared_by_error():
    results = run_test_study(UNSOLVED_STUDY)
    frame = results.replicas().to_pandas()
    assert not frame.success.any()
    errors = np.exp(np.log(frame.error).groupby(frame.trainer).mean()).sort_values()
    best, runner_up = json.loads(results.compare().table("json"))
    assert [best["name"], runner_up["name"]] == list(errors.index)
    assert [best["error"], runner_up["error"]] == pytest.approx(list(errors))
    assert (
        runner_up["ratio"]
        is runner_up["ratio_low"]
        is runner_up["ratio_high"]
        is runner_up["ratio_p"]
        is None
    )
    assert runner_up["error_ratio"] == pytest.approx(errors.iloc[1] / errors.iloc[0])
    assert (
        1 < runner_up["error_ratio_low"] < runner_up["error_ratio"] < runner_up["error_ratio_high"]
    )
    assert runner_up["verdict"] == "higher error"
    assert results.compare(runner_up["name"]).get_records()[0]["verdict"] == "lower error"
    assert f"has {runner_up['error_ratio']:#.3g} times that error" in results.finding()
    (section,) = results.compare().get_sections()
    assert [c.group for c in section.columns if c.title == "ratio"] == ["geometric mean error"]
    assert [row["font ratio"] for row in results.compare().pivot("problem").get_records()] == [
        None
    ] * 2


def test_trainers_without_success_have_no_cost_ratio_even_if_a_third_succeeds():
    trainers = [*UNSOLVED_STUDY["trainers"], {"name": "global-rprop", "max_evals": 2000}]
    solved, *unsolved = (
        run_test_study(UNSOLVED_STUDY | {"trainers": trainers}).compare("rprop").get_records()
    )
    assert (solved["ratio"], solved["error_ratio"]) == (0, None)
    (row,) = (row for row in unsolved if row["name"] == "quickprop")
    assert row["ratio"] is None
    assert row["error_ratio"] > 0


@pytest.mark.parametrize("problem", ["node", ["node", "xor"]])
def test_cells_with_equal_results_tie(problem):
    trainers = [{"name": "rprop", "label": f"{n}", "max_epochs": n} for n in (50, 60)]
    study = {"problem": problem, "trainers": trainers, "goal": 100, "replicas": 3}
    assert " tie" in run_test_study(study).finding()
