"""Failures during a study. Each must end with the rows of an uninterrupted run, stored once."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import sweeps
from tests.sweeps.cluster import start_cluster
from tests.sweeps.helpers import (
    COMMAND,
    read_result_tables,
    read_stored_pairs,
    run_cli,
    run_test_study,
    start_process,
    wait_until,
)

STUDY = {"problem": "sincos", "trainers": ["rprop", "secant"], "goal": 0.1, "replicas": 2500}
RUN = ("run", "s.yaml", "--out", "out", "--no-track")


@pytest.fixture(scope="module")
def expected_rows(tmp_path_factory):
    return read_result_tables(run_test_study(STUDY, out=tmp_path_factory.mktemp("expected")))


@pytest.fixture(autouse=True)
def _study_file(_in_an_empty_folder):
    Path("s.yaml").write_text(json.dumps(STUDY))


def assert_complete(expected_rows):
    assert read_result_tables(sweeps.load("out")) == expected_rows
    assert len(read_stored_pairs("out")) == 5000


def wait_for_first_rows():
    wait_until(lambda: any(Path("out/replicas").glob("part-*")))


def find_busy_workers(pid):
    descendants = psutil.Process(pid).children(recursive=True)
    return [p for p in descendants if "_run_remotely" in " ".join(p.cmdline())]


@pytest.mark.slow
def test_a_worker_is_killed(expected_rows):
    with start_process(*COMMAND, *RUN, "--ray") as driver:
        wait_for_first_rows()
        wait_until(lambda: find_busy_workers(driver.pid))
        os.kill(find_busy_workers(driver.pid)[0].pid, signal.SIGKILL)
        assert driver.wait() == 0
    assert_complete(expected_rows)


@pytest.mark.slow
def test_the_only_node_is_killed_and_another_joins(expected_rows):
    with start_cluster(1) as nodes, start_process(*COMMAND, *RUN, "--ray", nodes.address) as driver:
        wait_for_first_rows()
        nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
        assert any("no CPUs; waiting" in line for line in driver.stderr)
        assert "Unfinished" in run_cli("table", "out").stdout
        nodes.add_node(num_cpus=2)
        driver.communicate()
        assert driver.returncode == 0
    assert_complete(expected_rows)


@pytest.mark.slow
def test_a_node_with_other_versions_is_refused(monkeypatch):
    record = Path("site/numba-0.1.dist-info").absolute()
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: numba\nVersion: 0.1\n")
    with start_cluster() as nodes:
        with monkeypatch.context() as node_patch:
            node_patch.setenv("PYTHONPATH", str(record.parent))
            nodes.add_node(num_cpus=1)
        process = run_cli(*RUN, "--ray", nodes.address)
    assert process.returncode == 1
    assert "has numba 0.1, but the driver has" in process.stderr
    assert not list(Path("out/replicas").iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small disk")
@pytest.mark.slow
def test_the_disk_fills(expected_rows):
    command = shlex.join([*COMMAND, *RUN])
    script = f"""
    mkdir out && mount -t tmpfs -o size=100k small out || exit 77
    {command} 2>stderr; echo $? >status
    mount -o remount,size=50m out && {command} && cp -r out copy
    """
    process = subprocess.run(["unshare", "--mount", "bash", "-c", script], capture_output=True)
    if process.returncode == 77:
        pytest.skip("cannot mount here")
    assert Path("status").read_text() == "1\n"
    stderr = Path("stderr").read_text()
    assert "No space left on device: 'out/" in stderr
    assert "Traceback" not in stderr
    Path("copy").replace("out")
    assert_complete(expected_rows)


@pytest.mark.skipif(os.geteuid() != 0, reason="makes network namespaces")
@pytest.mark.slow
def test_three_nodes_in_networks_of_their_own_give_the_threads_rows():
    from tests.sweeps.experiments.network.data.test_studies import build_reactor_frame

    Path("private").mkdir()
    build_reactor_frame().to_csv("private/runs.csv", index=False)
    problems = ["font", {"data": "private/runs.csv", "target": "yield", "replicas": 10}]
    study = {"problem": problems, "trainers": ["global-rprop", "lm"], "max_epochs": 40}
    Path("s.yaml").write_text(json.dumps(study | {"replicas": 1500}))
    script = Path(__file__).with_name("three_nodes.sh")
    private = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    process = subprocess.run(
        [*private, "bash", script, sys.executable], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert read_result_tables(sweeps.load("out")) == read_result_tables(
        run_test_study("s.yaml", out="threads")
    )
    assert process.stdout.split("\n")[-2] == "3 nodes computed"
