"""Failed runs of user code: retries, stored rows, required metrics and resumption."""

import json
import random
import time
from pathlib import Path

import pytest

import sweeps
from tests.sweeps.execution.functions import count_calls, define_study, read_log, run_failing_study
from tests.sweeps.helpers import (
    COMMAND,
    read_result_tables,
    read_stored_pairs,
    run_cli,
    run_test_study,
    start_process,
    wait_until,
)


def test_next_run_repeats_only_the_failed_runs_and_supersedes_them(monkeypatch, capsys):
    body = """
        if os.environ["BROKEN"] and x == 1: raise KeyError("no such thing")
        return float("nan") if os.environ["BROKEN"] and x == 2 else x
    """
    study = define_study(body, parameters={"x": [0, 1, 2]}, maximize="value", replicas=3, retries=1)
    monkeypatch.setenv("BROKEN", "yes")
    results = run_failing_study(study, workers=1)
    assert capsys.readouterr().err.count("failed:") == 1
    assert results.summary()["failed"].to_pylist() == [0, 3, 3]
    assert "KeyError: 'no such thing'" in read_log(results, 1, 2)
    assert read_log(results, 2) == "It returned NaN for value.\n"
    assert count_calls() == 3 + 2 * 6

    monkeypatch.setenv("BROKEN", "")
    results = run_test_study(study, quiet=False)
    assert "3 reused, 6 to compute" in capsys.readouterr().err
    assert results.summary()["value_mean"].to_pylist() == [0, 1, 2]
    assert not Path("out/outputs").exists()
    run_test_study(study)
    assert count_calls() == 3 + 3 * 6


def test_retry_that_succeeds_leaves_no_failure():
    body = """
        if not os.system("mkdir attempted"): os._exit(1)
        return 1
    """
    results = run_test_study(define_study(body, retries=2))
    assert results.replicas()["outcome"].to_pylist() == ["completed"]
    assert (count_calls(), len(read_stored_pairs("out"))) == (2, 1)


def test_metric_that_is_never_returned_stops_the_study_and_keeps_the_run():
    study = define_study("time.sleep(0.1); return {'loss': 1}", replicas=50, retries=3)
    message = "f does not return the metric 'acc'; its metrics are loss, seconds"
    for _ in range(2):
        with pytest.raises(sweeps.InputError, match=message):
            run_test_study(study | {"maximize": "acc"}, workers=1)
        assert count_calls() <= 2
        assert read_stored_pairs("out")
    assert run_test_study(study | {"minimize": "loss", "replicas": 1}).summary()["loss_mean"]


@pytest.mark.parametrize("name", ["error", "loss"])
def test_stored_nan_is_a_failure_and_not_a_missing_metric(name):
    study = define_study(f"return {{{name!r}: float('nan')}}", minimize=name)
    for _ in range(2):
        run_failing_study(study)


def test_command_prints_the_table_and_exits_with_1():
    study = define_study("return 1 / x", parameters={"x": [0, 4]}, maximize="value")
    Path("s.yaml").write_text(json.dumps(study))
    process = run_cli("run", "s.yaml", "--no-track")
    assert (process.returncode, "0.25" in process.stdout) == (1, True)
    assert "ZeroDivisionError" in process.stderr
    assert "1 run of 1 cell failed" in process.stderr


SEARCH = {
    "parameters": {"x": {"low": -1.0, "high": 1.0}},
    "minimize": "value",
    "replicas": 4,
    "search": {"trials": 24, "replicas": 3},
}
FLAKY_QUADRATIC = """
    time.sleep({seconds})
    assert x < 0.6 and seed % 7
    return (x - 0.2) ** 2 + seed % 100 / 1000
"""


def test_search_goes_on_after_failures_and_never_repeats_them():
    study = define_study(FLAKY_QUADRATIC.format(seconds=0), **SEARCH)
    trials, call_count = run_test_study(study).study.searches[0].trials, count_calls()
    assert any(trial.failure_count for trial in trials)
    assert run_test_study(study).study.searches[0].trials == trials
    assert count_calls() == call_count


def test_expensive_run_is_stored_while_the_next_one_runs():
    study = define_study("time.sleep(x); return x", parameters={"x": [0.3, 600]})
    Path("s.yaml").write_text(json.dumps(study))
    with start_process(*COMMAND, "run", "s.yaml", "--no-track", "--workers", "1"):
        wait_until(lambda: any(Path("results/s/replicas").glob("part-*")))


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--ray"]], ids=["local", "ray"])
def test_search_that_is_killed_at_random_moments_ends_like_an_unbroken_one(options):
    study = define_study(FLAKY_QUADRATIC.format(seconds=0.21), **SEARCH)
    Path("s.yaml").write_text(json.dumps(study))
    expected, generator = run_test_study("s.yaml", out="unbroken", workers=8), random.Random(0)
    command = "run", "s.yaml", "--out", "out", "--no-track", "--workers", "2", *options
    for part_count in (0, 2, 6):
        with start_process(*COMMAND, *command) as driver:
            wait_until(lambda n=part_count: len(list(Path("out/replicas").glob("part-*"))) >= n)
            time.sleep(generator.uniform(0, 1))
            driver.kill()
    stored_count = len(read_stored_pairs("out"))
    Path("calls").write_text("")
    assert run_cli(*command).returncode == 0
    pairs, results = read_stored_pairs("out"), sweeps.load("out")
    assert sorted(pairs) == sorted(read_stored_pairs("unbroken"))
    assert 0 < stored_count == len(pairs) - count_calls()
    trials = [
        [(t.values, t.score) for t in r.study.searches[0].trials] for r in (results, expected)
    ]
    assert trials[0] == trials[1]
    assert read_result_tables(results)[0] == read_result_tables(expected)[0]
