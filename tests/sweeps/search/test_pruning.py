import os
import sys
from pathlib import Path

import optuna
import pyarrow.parquet as pq
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import sweeps
from sweeps.api.tracking.child_runs import build_trial_runs
from tests.sweeps.helpers import (
    COMMAND,
    read_stored_pairs,
    run_test_study,
    start_process,
    wait_until,
)

STEP_COUNT = 20
FUNCTIONS = f"""
import random, sys, time

def train(seed, report, x=0.9, sign=1, offset=0.0, delay=0.0):
    assert "optuna" not in sys.modules
    time.sleep(delay)
    noise = random.Random(f"{{seed}} {{x}}").gauss(0, 0.002)
    for step in range(1, {STEP_COUNT} + 1):
        report(step, loss=sign * ((x - 0.3) ** 2 + offset**2 + 1 / step + noise))
    return {{"size": 1 - x}}

def swallow(seed, report, x=0.9):
    def report_safely(*arguments, **metrics):
        try:
            report(*arguments, **metrics)
        except BaseException:
            pass
    train(seed, report_safely, x)

def silent(x=0.9):
    return {{"loss": x}}
"""
PROGRAM = f"""
sleep 600 > /dev/null 2>&1 &
echo $! >> "$2"
awk -v x="$1" 'BEGIN {{ for (s = 1; s <= {STEP_COUNT}; s++) print "loss:", x + 1 / s }}'
[ "$1" = 0.9 ] && wait
exit 0
"""


@pytest.fixture(autouse=True)
def write_functions():
    Path("model.py").write_text(FUNCTIONS)


def build_study(function="train", keys=None, fixed=None, **search):
    study = {"function": f"model.py:{function}", "minimize": "loss", "replicas": 3}
    study["parameters"] = {"x": {"low": 0.0, "high": 1.0}} | (fixed or {})
    return study | {"search": {"trials": 30, "prune": True} | search} | (keys or {})


def run_search(study, out="out", **options):
    (search,) = run_test_study(study, out, **{"workers": 1} | options).study.searches
    return search


def list_decisions(search):
    return [(trial.values, trial.pruned_step) for trial in search.trials]


def read_outcomes(directory="out"):
    rows = pq.read_table(f"{directory}/replicas").to_pylist()
    return {(row["cell"], row["replica"]): row["outcome"] for row in rows}


def test_only_first_runs_of_poor_trials_are_pruned_and_each_view_shows_them():
    results = run_test_study(build_study(sampler="random"), workers=1)
    (search,) = results.study.searches
    pruned = [trial for trial in search.trials if trial.is_pruned]
    assert len(pruned) > 5
    assert not search.trials[0].pruning_rule
    assert not any(trial.failure_count for trial in search.trials)
    assert not search.trials[search.winner].is_pruned
    assert results.best_params["x"] == pytest.approx(0.3, abs=0.1)
    outcomes = read_outcomes()
    assert {run for run, outcome in outcomes.items() if outcome != "completed"} == {
        (trial.cells[0], 0) for trial in pruned
    }
    curves = pq.read_table("out/curves").to_pylist()
    last_steps = {(row["cell"], row["replica"]): row["cost"][-1] for row in curves}
    for trial in pruned:
        assert last_steps.pop((trial.cells[0], 0)) == trial.pruned_step >= 2
        assert trial.replicas == 1
        assert trial.score > min(other.score for other in search.trials if not other.is_pruned)
    assert set(last_steps.values()) == {STEP_COUNT}
    assert f"30 trials ({len(pruned)} pruned)" in results.finding()
    assert results.trials()["pruned_step"].to_pylist() == [t.pruned_step for t in search.trials]
    statuses = [run.status for run in build_trial_runs(results.analysis)]
    assert statuses == ["KILLED" if trial.is_pruned else "FINISHED" for trial in search.trials]
    storage = JournalStorage(JournalFileBackend("out/optuna.log"))
    states = [t.state.name for t in optuna.load_study(study_name=None, storage=storage).trials]
    assert states == ["PRUNED" if trial.is_pruned else "COMPLETE" for trial in search.trials]


def test_workers_direction_and_swallowed_exceptions_change_no_decision():
    expected = list_decisions(run_search(build_study(sampler="random")))
    assert list_decisions(run_search(build_study("swallow", sampler="random"), "a")) == expected
    study = build_study(keys={"maximize": "loss"}, fixed={"sign": -1}, sampler="random")
    del study["minimize"]
    assert list_decisions(run_search(study, "b", workers=2)) == expected


def test_pruned_runs_are_reused_only_while_the_options_allow_them():
    first = run_search(build_study(sampler="random"))
    stored = read_stored_pairs("out")
    assert run_search(build_study(sampler="random")) == first
    assert read_stored_pairs("out") == stored
    later = run_search(build_study(sampler="random", grace_steps=9))
    assert min(trial.pruned_step for trial in later.trials if trial.is_pruned) == 9
    unpruned, outcomes = run_search(build_study(sampler="random", prune=False)), read_outcomes()
    assert [trial.values for trial in unpruned.trials] == [trial.values for trial in first.trials]
    for before, after in zip(first.trials, unpruned.trials, strict=True):
        assert outcomes[after.cells[0], 0] == "completed"
        assert (before.cells != after.cells) == before.is_pruned


def test_killed_search_resumes_to_the_same_trials():
    Path("study.yaml").write_text(
        str(study := build_study(fixed={"delay": 0.03}, sampler="tpe", trials=40))
    )
    with start_process(*COMMAND, "run", "study.yaml", "--out", "out", "--no-track") as process:
        wait_until(lambda: any(Path("out/replicas").glob("*.parquet")))
        wait_until(lambda: "pruned" in read_outcomes().values())
        process.kill()
    assert run_search(study).trials == run_search(study, "whole", workers=2).trials
    assert len(read_stored_pairs("out")) == len(read_outcomes())


def test_infeasible_trials_set_no_threshold():
    study = build_study(keys={"constraints": ["size <= 0.4"]}, sampler="random", trials=50)
    search = run_search(study)
    pruned = [trial for trial in search.trials if trial.is_pruned]
    assert pruned
    assert not any(trial.failure_count or "size" in trial.measures for trial in pruned)
    best_x = min(x for trial in search.trials if (x := trial.values["x"]) >= 0.6)
    assert not any(trial.values["x"] == best_x for trial in pruned)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has subreapers")
def test_pruned_command_ends_with_its_descendants():
    Path("train.sh").write_text(PROGRAM)
    trials = [{"x": x} for x in (0.1, 0.2, 0.3, 0.4, 0.9)]
    study = {
        "command": ["sh", "train.sh", "{x}", "{output_directory}/pid"],
        "metrics": {"loss": r"loss: (\S+)"},
        "parameters": {"x": {"choices": [trial["x"] for trial in trials]}},
        "minimize": "loss",
        "keep_outputs": "all",
        "search": {"prune": True, "concurrency": 1, "initial_trials": trials},
    }
    (trial,) = (trial for trial in run_search(study).trials if trial.is_pruned)
    assert (trial.values, trial.pruned_step) == ({"x": 0.9}, 1)
    directory = Path("out/outputs", trial.cells[0], "0")
    assert "Pruned at step 1" in (directory / "output.log").read_text()
    with pytest.raises(ProcessLookupError):
        os.kill(int((directory / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("function", "options", "warning"),
    [
        ("silent", {}, "no run reported loss at several steps"),
        ("train", {"grace_steps": 19}, "lower grace_steps"),
        ("train", {"trials": 3}, "first needs 4 complete"),
    ],
)
def test_search_warns_if_it_cannot_prune(function, options, warning):
    search = run_search(build_study(function, **{"trials": 8} | options))
    assert any(warning in text for text in search.warnings)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (build_study(keys={"maximize": "size"}), "prune needs one objective"),
        (build_study() | {"search": {"grace_steps": 3}}, "only with prune: true"),
        (
            {"problem": "parity", "trainers": ["rprop"], "tune": True, "search": {"prune": True}},
            "only a function or a command reports steps",
        ),
        (
            {
                "command": "echo {x} {problem}",
                "problem": ["a", "b"],
                "parameters": {"x": {"low": 0, "high": 9}},
                "minimize": "value",
                "search": {"prune": True, "across": "problem"},
            },
            "does not combine with across",
        ),
    ],
)
def test_unsupported_study_is_refused_before_any_work(study, message):
    with pytest.raises(sweeps.InputError, match=message):
        run_test_study(study)
    assert not Path("out").exists()


def test_default_sampler_learns_from_pruned_trials_and_replays_them():
    parameters = {name: {"low": -2.0, "high": 2.0} for name in ("x", "offset")}
    study = build_study(keys={"parameters": parameters, "constraints": ["size <= 2"]})
    search = run_search(study)
    assert any(trial.is_pruned for trial in search.trials)
    assert search.trials[search.winner].values["x"] == pytest.approx(0.3, abs=0.3)
    assert run_search(study) == search
