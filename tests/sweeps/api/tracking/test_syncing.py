import html
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import sweeps
from sweeps.api.tracking.location import LOCAL_DATABASE, format_sqlite_uri, redact_credentials
from tests.sweeps.api.tracking.helpers import STUDY, create_client, fetch_runs
from tests.sweeps.helpers import run_cli, run_test_study, wait_until


def dump_database():
    with closing(sqlite3.connect(LOCAL_DATABASE)) as database:
        return list(database.iterdump())


def test_study_is_a_parent_run_and_cells_are_child_runs():
    results = run_test_study(STUDY, track=True)
    runs = fetch_runs()
    assert runs.keys() == {"toy", "rprop", "secant growth=1.5", "secant growth=2"}
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    child, summary = runs["secant growth=2"], results.summary().to_pylist()[2]
    assert child.data.tags["mlflow.parentRunId"] == runs["toy"].info.run_id
    assert child.data.params.items() >= {"trainer": "secant", "growth": "2", "goal": "0.25"}.items()
    for name in ("success_rate", "success_low", "grad_evals_mean", "expected_cost"):
        assert child.data.metrics[name] == summary[name]
    curves = results.curves().slice(128).to_pydict()
    for name in ("error_q1", "error_median", "error_q3", "solved"):
        history = create_client().get_metric_history(child.info.run_id, f"curve/{name}")
        expected = list(zip(curves["cost"], curves[name], strict=True))
        assert [(point.step, point.value) for point in history] == expected[: len(history)]
        assert set(curves[name][len(history) - 1 :]) == {history[-1].value}

    sweeps.sync("out")  # waits for the report
    before = dump_database()
    sweeps.sync("out")
    assert dump_database() == before


def test_store_with_an_older_schema_is_migrated_and_keeps_notes():
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    sweeps.sync(run_test_study(STUDY).folder)
    parent_id = fetch_runs()["toy"].info.run_id
    create_client().set_tag(parent_id, "mlflow.note.content", "my note")
    current = dump_database()
    command.downgrade(_get_alembic_config(format_sqlite_uri(LOCAL_DATABASE)), "-1")
    assert dump_database() != current

    sweeps.sync("out")
    version = [line for line in current if line.startswith('INSERT INTO "alembic_version"')]
    assert version[0] in dump_database()
    assert fetch_runs()["toy"].info.run_id == parent_id
    assert fetch_runs()["toy"].data.tags["mlflow.note.content"] == "my note"


@pytest.mark.parametrize("database", ["mlflow.db", "chosen.db"])
def test_set_experiment_receives_the_runs(database):
    uri = format_sqlite_uri(Path(database).absolute())
    script = f"""
import mlflow, sweeps
if {database != "mlflow.db"}:
    mlflow.set_tracking_uri({uri!r})
mlflow.set_experiment("mine")
sweeps.run({STUDY!r}, out="out", track=False)
sweeps.sync("out")
print(len(mlflow.search_runs()), len(mlflow.search_experiments()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "4 2\n"
    assert not LOCAL_DATABASE.exists()


def test_parent_run_keeps_finding_and_report_after_a_move(monkeypatch):
    Path("original").mkdir()
    monkeypatch.chdir("original")
    results = run_test_study(STUDY, out=None, track=True)
    wait_until(lambda: "mlflow.note.content" in fetch_runs()["toy"].data.tags)
    parent = fetch_runs()["toy"]
    assert html.unescape(parent.data.tags["mlflow.note.content"]) == results.finding()
    create_client().set_tag(parent.info.run_id, "mlflow.note.content", "my note")

    monkeypatch.chdir("..")
    Path("original/results").rename("results")
    extended = run_test_study(STUDY | {"replicas": 120}, out=None)
    sweeps.sync(extended.folder)
    assert not Path("original/results").exists()
    assert fetch_runs()["toy"].data.tags["mlflow.note.content"] == "my note"
    directory = Path(create_client().download_artifacts(parent.info.run_id, ""))
    assert (directory / "table.txt").read_text() == extended.table()
    assert "360 replicas" in (directory / "report.html").read_text()


def test_sync_updates_extended_removed_and_restored_cells():
    run_test_study(STUDY, track=True)
    create_client().set_tag(fetch_runs()["rprop"].info.run_id, "mlflow.note.content", "my note")
    extended = run_test_study(STUDY | {"replicas": 150, "growth": [1.5, 3]}, track=True)
    runs = fetch_runs()
    assert runs["(dropped) secant growth=2"].data.tags["sweeps.dropped"] == "true"
    assert len(runs) == 5
    assert runs["rprop"].data.metrics["replicas"] == 150
    assert runs["rprop"].data.tags["mlflow.note.content"] == "my note"
    history = create_client().get_metric_history(runs["rprop"].info.run_id, "curve/solved")
    assert [p.value for p in history] == extended.curves()["solved"][: len(history)].to_pylist()

    run_test_study(STUDY, track=True)
    assert fetch_runs()["secant growth=2"].data.tags["sweeps.dropped"] == "false"


def test_sync_repairs_interrupted_run_and_deleted_experiment():
    run_test_study(STUDY | {"rate": 1e308}, track=True)
    interrupted = fetch_runs()["rprop"].info
    create_client().update_run(interrupted.run_id, status="RUNNING")
    create_client().delete_experiment(interrupted.experiment_id)
    Path("out").rename("moved")
    sweeps.sync("moved")
    runs = fetch_runs()
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 4
    assert max(max(run.data.metrics.values(), default=0) for run in runs.values()) < 1e300


def test_copied_directory_does_not_modify_original_runs():
    run_test_study(STUDY, track=True)
    shutil.copytree("out", "copy")
    run_test_study(
        STUDY | {"name": "copy", "trainers": "secant", "growth": 3}, out="copy", track=True
    )
    assert fetch_runs().keys() == {
        "toy",
        "rprop",
        "secant growth=1.5",
        "secant growth=2",
        "copy",
        "secant",
    }


def test_trials_and_bayesian_curves_are_tracked():
    trainer = {"name": "lm-bayes", "hidden": {"low": 1, "high": 3}, "warmup": 2, "max_epochs": 9}
    study = {"name": "toy", "problem": "friedman", "trainers": trainer, "search": {"trials": 3}}
    results = run_test_study(study, track=True)
    runs = fetch_runs()
    winner = results.study.searches[0].winner
    trials = {f"trial {n}{' (winner)' * (n == winner)} of lm-bayes on friedman" for n in range(3)}
    assert runs.keys() == {"toy", "lm-bayes default", "lm-bayes tuned"} | trials
    assert {runs[name].data.tags["mlflow.parentRunId"] for name in trials} == {
        runs["toy"].info.run_id
    }
    assert not any(
        metric.startswith("curve") for name in trials for metric in runs[name].data.metrics
    )
    tuned = runs["lm-bayes tuned"].data.metrics
    assert tuned.keys() >= {"curve/alpha_median", "curve/beta_median", "curve/gamma_median"}
    assert tuned["test_score"] == results.summary()["test_score"][1].as_py()


@pytest.mark.parametrize("hangs", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_unresponsive_server_loses_no_result_and_leaks_no_password(hangs):
    Path("toy.yaml").write_text(json.dumps(STUDY))
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hangs:
            server.listen()
        uri = f"http://me:s3cret@127.0.0.1:{server.getsockname()[1]}"
        process = run_cli("run", "toy.yaml", env=os.environ | {"MLFLOW_TRACKING_URI": uri})
    assert process.returncode == 0
    assert process.stdout.startswith("node, goal")
    assert process.stderr.count("Warning") == 1
    assert "4 of 4 runs" in process.stderr
    assert f"sweeps sync {Path('results/toy').absolute()}" in process.stderr
    assert "s3cret" not in process.stderr
    assert run_cli("sync", "results/toy").returncode == 0
    assert len(fetch_runs()) == 4


@pytest.mark.parametrize("secret", ["me:p%40ss@", "me:p@ss@", "me:p/ss@", "token@"])
def test_credentials_are_redacted(secret):
    assert redact_credentials(f"at https://{secret}host:80/a now") == "at https://host:80/a now"
