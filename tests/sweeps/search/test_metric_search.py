import json
import random
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sweeps
from sweeps.core.faults import Fault
from tests.sweeps.helpers import (
    COMMAND,
    read_stored_pairs,
    run_test_study,
    start_process,
    wait_until,
)

FUNCTIONS = """
import os, random, time

def noisy(seed, x=0.9, scale=1.0, delay=0.0):
    time.sleep(delay)
    loss = (x - 0.3) ** 2 + random.Random(f"{seed} {x}").gauss(0, 0.01)
    return {"loss": scale * loss, "size": 1 - x}

def exact(x, y=0, kind=None, momentum=None):
    return {"loss": (x - 0.3) ** 2 + y, "size": 1 - x, "has_momentum": momentum is not None}

def fragile(seed, x=0.9, limit=0.5):
    if x < limit or os.environ.get("BROKEN"):
        raise ValueError("x is too small")
    return x + random.Random(seed).random() / 100
"""
UNIT = {"low": 0.0, "high": 1.0}


@pytest.fixture(autouse=True)
def write_functions():
    Path("model.py").write_text(FUNCTIONS)


def build_study(function="noisy", parameters=None, keys=None, **search):
    objective = {"minimize": "loss" if function in ("noisy", "exact") else "value"}
    study = {"function": f"model.py:{function}", "parameters": parameters or {"x": UNIT}}
    return study | objective | {"search": search} | (keys or {})


def run_search(study, out="out", **options):
    (search,) = run_test_study(study, out, **{"workers": 1} | options).study.searches
    return search


def count_search_runs(directory="out"):
    cells = pq.read_table(f"{directory}/cells").to_pydict()
    streams = dict(zip(cells["cell"], cells["stream"], strict=True))
    return sum(streams[key] > 0 for key, _ in read_stored_pairs(directory))


def test_scale_and_sign_of_the_metric_change_no_trial():
    searches = []
    for scale, direction in (2.0**-30, "minimize"), (-(2.0**30), "maximize"):
        study = build_study(parameters={"x": UNIT, "scale": scale}, trials=24)
        del study["minimize"]
        searches.append(run_search(study | {direction: "loss"}, direction))
        assert searches[-1].gain.value == pytest.approx(0.36 * abs(scale), rel=0.1)
        assert searches[-1].gain.is_significant
    small, large = ([(t.values, t.replicas) for t in search.trials] for search in searches)
    assert small == large
    assert searches[0].winner == searches[1].winner


def test_gain_has_the_interval_of_compare_and_a_rerun_computes_nothing():
    results = run_test_study(study := build_study(trials=16), workers=2)
    (search,) = results.study.searches
    assert search.trials[0].values == {"x": 0.9}
    record = results.compare().get_records()[1]
    expected = [record[f"difference{suffix}"] for suffix in ("", "_low", "_high")]
    assert [search.gain.value, search.gain.low, search.gain.high] == pytest.approx(expected)
    stored = read_stored_pairs("out")
    assert run_search(study) == search == run_search(study, "one_worker")
    assert read_stored_pairs("out") == stored


def test_deterministic_function_runs_about_once_a_trial_and_has_no_baseline():
    search = run_search(build_study("exact", trials=40))
    assert count_search_runs() <= 41
    assert (search.has_baseline, search.gain) == (False, None)
    assert search.winner == min(search.trials, key=lambda trial: trial.measures["loss"]).number


def test_first_initial_trial_is_the_baseline_and_partial_ones_are_completed():
    initial_trials = [{"x": 0.8, "y": 1}, {"y": 2}]
    parameters = {"x": UNIT, "y": {"low": 0, "high": 3}}
    search = run_search(build_study("exact", parameters, trials=9, initial_trials=initial_trials))
    assert (search.trials[0].values, search.trials[1].values["y"]) == (initial_trials[0], 2)
    assert search.gain.value == pytest.approx(1.25 - search.trials[search.winner].measures["loss"])


@pytest.mark.parametrize("sampler", ["gp", "tpe", "cmaes"])
def test_winner_meets_the_constraint(sampler):
    study = build_study(keys={"constraints": ["size <= 0.4"]}, trials=40, sampler=sampler)
    search = run_search(study)
    assert 0.6 <= search.trials[search.winner].values["x"] < 0.7
    assert all(trial.is_feasible == (trial.values["x"] >= 0.6) for trial in search.trials)


def test_search_with_no_feasible_trial_has_no_winner():
    search = run_search(build_study("exact", keys={"constraints": ["size < 0"]}, trials=4))
    assert search.winner is None
    assert "size < 0" in search.warnings[0]


def test_pareto_front_is_confirmed_and_bounded():
    study = build_study("exact", keys={"minimize": ["loss", "size"], "replicas": 2}, trials=48)
    results = run_test_study(study, workers=1)
    (search,) = results.study.searches
    values = [search.trials[number].values["x"] for number in search.front]
    assert len(values) == len(results.study.cells) == 20
    assert values == sorted(values)
    assert (search.winner, values[-1]) == (
        search.front[0],
        max(t.values["x"] for t in search.trials),
    )


@pytest.mark.parametrize("sampler", ["auto", "gp", "tpe", "cmaes", "quasi-random"])
def test_conditional_space_is_exhausted_without_forbidden_combinations(sampler):
    parameters = {
        "x": {"low": 0.1, "high": 0.3, "step": 0.1},
        "kind": {"choices": [1, 1.0, True]},
        "momentum": {"low": 2, "high": 4, "step": 2, "when": {"kind": True}},
    }
    keys = {"forbidden": [{"x": 0.3, "momentum": 4}], "replicas": 1}
    search = run_search(build_study("exact", parameters, keys, trials=50, sampler=sampler))
    assert len({frozenset(trial.values.items()) for trial in search.trials}) == 11
    assert len(search.trials) <= (16 if sampler == "gp" else 11)  # a model checks for noise
    assert {trial.values["x"] for trial in search.trials} == {0.1, 0.2, 0.3}
    assert all(t.measures["has_momentum"] == ("momentum" in t.values) for t in search.trials)


@pytest.mark.parametrize(("max_runs", "sampler"), [(1, "gp"), (7, "gp"), (30, "gp"), (60, "tpe")])
def test_max_runs_bounds_trials_and_finalists(max_runs, sampler):
    search = run_search(build_study(max_runs=max_runs, sampler=sampler))
    assert 0.8 * max_runs <= count_search_runs() <= max_runs
    assert search.winner is not None


def test_failed_trials_rank_last_and_are_not_run_again():
    search = run_search(study := build_study("fragile", trials=32))
    failed = [trial for trial in search.trials if trial.values["x"] < 0.5]
    assert {(trial.failure_count, trial.replicas) for trial in failed} == {(1, 1)}
    assert sorted(search.trials, key=lambda trial: trial.sort_key)[-len(failed) :] == failed
    assert 0.5 <= search.trials[search.winner].values["x"] < 0.6
    stored = read_stored_pairs("out")
    assert (run_search(study), read_stored_pairs("out")) == (search, stored)


def test_failing_baseline_gives_a_winner_without_a_gain():
    parameters = {"x": {"low": 0.9, "high": 1.0}, "limit": 0.95}
    search = run_search(build_study("fragile", parameters, trials=8))
    assert (bool(search.winner), search.gain.value) == (True, None)
    assert "baseline had 10 failed runs" in " ".join(search.warnings)


def test_consecutive_failures_abort_and_the_next_run_repeats_them(monkeypatch):
    study = build_study("fragile", {"x": UNIT, "limit": 0}, trials=30)
    with monkeypatch.context() as patch:
        patch.setenv("BROKEN", "1")
        with pytest.raises(Fault, match=r"20 consecutive trials failed.*output\.log"):
            run_search(study)
    assert len(sweeps.load("out").study.searches[0].trials) == 20
    search = run_search(study)
    assert (len(search.trials), sum(trial.failure_count for trial in search.trials)) == (30, 0)


def test_raising_trainer_does_not_end_a_search_without_an_objective():
    Path("idea.py").write_text(
        "from lrtrain import plugin\n"
        "@plugin.trainer\n"
        "def idea(seed, x=plugin.parameter(0.9, search=(0.1, 1))):\n"
        "    assert x > 0.5\n"
        "    return {'success': True, 'error_evals': int(100 * x)}\n"
    )
    study = {"trainers": "idea.py:idea", "tune": True, "replicas": 4}
    search = run_search(study | {"search": {"trials": 12, "replicas": 4}})
    assert any(trial.failure_count for trial in search.trials)
    assert 0.5 < search.trials[search.winner].values["x"] < 0.9


def test_network_is_searched_for_a_metric():
    study = {"problem": "parity", "trainers": "rprop", "tune": True, "max_epochs": 20}
    study |= {"minimize": "error", "replicas": 20, "search": {"trials": 12, "replicas": 8}}
    search = run_search(study)
    assert search.gain.value >= 0
    assert all(trial.measures["error"] > 0 for trial in search.trials)


def test_changed_study_keeps_its_trials():
    narrow = run_search(build_study(parameters={"x": {"low": 0.5, "high": 1.0}}, trials=13))
    stored = set(read_stored_pairs("out"))
    wide = run_search(study := build_study(trials=32))
    assert wide.trials[:12] == narrow.trials[:12]  # then its recommendation
    assert (len(wide.trials), wide.inherited_count) == (32, 12)
    assert wide.trials[wide.winner].values["x"] < 0.5
    assert stored < set(read_stored_pairs("out"))
    assert run_search(study) == wide
    longer = run_search(build_study(trials=40))
    assert longer.trials[:31] == wide.trials[:31]
    Path("model.py").write_text(FUNCTIONS.replace("0.3", "0.4"))
    assert run_search(study) == run_search(study, "fresh")


def test_timeout_ends_the_search_and_a_rerun_at_the_same_trial():
    study = build_study(parameters={"x": UNIT, "delay": 0.005}, timeout=0.2)
    search = run_search(study)
    assert search.winner is not None
    assert "timeout" in search.warnings[-1]
    assert run_search(study) == search
    study["search"]["timeout"] = search.elapsed_seconds + 0.01
    assert len(run_search(study).trials) > len(search.trials)


@pytest.mark.slow
def test_killed_search_with_inherited_trials_equals_an_uninterrupted_one():
    parameters = {"x": {"low": 0.5, "high": 1.0}, "delay": 0.02}
    for out in "out", "uninterrupted":
        run_search(build_study(parameters=parameters, trials=13), out)
    study = build_study(parameters=parameters | {"x": UNIT}, max_runs=400)
    Path("s.yaml").write_text(json.dumps(study))
    rng = random.Random(0)
    for _ in range(5):
        written = Path("out/study.json").stat().st_mtime_ns
        arguments = "run", "s.yaml", "--out", "out", "--no-track", "--workers", "1"
        with start_process(*COMMAND, *arguments) as process:
            wait_until(lambda: Path("out/study.json").stat().st_mtime_ns != written)  # noqa: B023
            time.sleep(rng.uniform(0, 4))
            process.kill()
    assert run_search(study) == run_search(study, "uninterrupted")
    pairs = read_stored_pairs("out")
    assert len(pairs) == len(set(pairs))


@pytest.mark.parametrize(
    ("search", "keys", "message"),
    [
        ({"objective": "cost"}, {}, "does not combine with maximize"),
        ({"sampler": "cmaes"}, {"minimize": ["loss", "size"]}, "cmaes optimises one metric"),
        ({"initial_trials": {"x": 1}}, {}, "a list of mappings"),
        ({"initial_trials": [{"x": 0.5}]}, {"forbidden": [{"x": 0.5}]}, "forbidden"),
        ({"timeout": "soon"}, {}, "timeout must be"),
    ],
)
def test_invalid_options_are_rejected_before_any_work(search, keys, message):
    with pytest.raises(sweeps.InputError, match=message):
        run_search(build_study(keys=keys, **search))
    assert not Path("out").exists()
