"""The states, times and metrics in MLflow, while a study runs and after it has ended."""

import shutil
import signal
from pathlib import Path

import pytest

import sweeps
from sweeps.api.tracking.run_store import sanitize_key
from tests.sweeps.api.tracking.helpers import (
    STUDY,
    create_client,
    fetch_runs,
    fetch_statuses,
    write_function_study,
)
from tests.sweeps.helpers import COMMAND, run_cli, run_test_study, start_process, wait_until


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
)
def test_study_is_running_then_killed_then_finished(signal_number):
    command = *COMMAND, "run", write_function_study([1, 100]), "--workers", "2"
    with start_process(*command) as process:
        wait_until(lambda: fetch_statuses() == {"toy": "RUNNING", "fit x=1": "FINISHED"})
        run_id = fetch_runs()["fit x=1"].info.run_id
        assert fetch_runs()["toy"].data.tags["sweeps.progress"] == "1 of 2 cells"
        process.send_signal(signal_number)
        wait_until(lambda: fetch_statuses()["toy"] == "KILLED")
        Path("resume").touch()
    assert run_cli(*command[len(COMMAND) :]).returncode == 0
    assert fetch_statuses() == dict.fromkeys(["toy", "fit x=1", "fit x=100"], "FINISHED")
    assert fetch_runs()["fit x=1"].info.run_id == run_id


def test_grid_with_failed_runs_prints_its_table_and_is_tracked_in_its_metrics():
    process = run_cli("run", write_function_study([-1, 1, 2, 5], minimize="size (MB)"))
    assert process.returncode == 1
    assert "accuracy" in process.stdout
    runs = fetch_runs()
    assert [(name, run.info.status) for name, run in runs.items()] == [
        ("toy", "FAILED"),
        ("fit x=2 (front)", "FINISHED"),
        ("fit x=1 (front)", "FINISHED"),
        ("fit x=5", "FINISHED"),
        ("fit x=-1", "FAILED"),
    ]
    best = runs["fit x=2 (front)"]
    assert best.data.params["x"] == "2"
    assert "problem" not in best.data.params
    assert best.data.metrics["accuracy_mean"] == 9
    assert best.data.metrics[sanitize_key("size (MB)_mean")] == 2
    milliseconds = 2 * 1000 * best.data.metrics["seconds_mean"]
    assert best.info.end_time - best.info.start_time == pytest.approx(milliseconds, abs=1)
    history = create_client().get_metric_history(best.info.run_id, "curve/accuracy_median")
    assert [(point.step, point.value) for point in history] == [(0, 0), (1, 2), (2, 4)]


def test_winner_is_the_first_trial_and_failed_trials_are_last():
    search = {"trials": 8, "initial_trials": [{"x": -0.5}]}
    study = write_function_study({"low": -1.0, "high": 4.0}, search=search)
    results = run_test_study(study, track=True)
    trials = [run for name, run in fetch_runs().items() if name.startswith("trial")]
    assert len(trials) == 8
    assert "(winner)" in trials[0].info.run_name
    assert float(trials[0].data.params["x"]) == results.best_params["x"]
    assert trials[0].data.metrics.keys() >= {"trial/accuracy", "curve/accuracy_median"}
    assert trials[-1].info.status == "FAILED"
    assert fetch_statuses()["toy"] == "FINISHED"


def test_copy_that_has_not_run_is_a_second_study():
    run_test_study(STUDY, track=True)
    shutil.copytree("out", "copy")
    sweeps.sync("copy")
    client = create_client()
    runs = client.search_runs([client.get_experiment_by_name("toy").experiment_id])
    directories = {run.data.tags.get("sweeps.folder") for run in runs} - {None}
    assert (len(runs), {Path(path).name for path in directories}) == (8, {"out", "copy"})


def test_study_that_cannot_start_is_not_tracked():
    with pytest.raises(sweeps.InputError):
        sweeps.run(STUDY, workers=0)
    assert not Path("results").exists()
