import gc
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

import sweeps
from sweeps.execution import dispatcher
from sweeps.execution.ray_directory import create_ray_directory
from tests.plugins import isolate_registries, run_notebook_cell, write_module  # noqa: F401
from tests.sweeps.cluster import start_cluster
from tests.sweeps.helpers import (
    COMMAND,
    STUDY,
    read_result_tables,
    run_cli,
    run_test_study,
    start_process,
    wait_until,
)


def test_private_ray_gives_the_threads_rows_while_an_earlier_one_stops(monkeypatch):
    import ray

    shutdown, reference_counts = ray.shutdown, []

    def shut_down_slowly():
        os.environ["SET_MEANWHILE"] = "kept"
        reference_counts.append(sum(type(value) is ray.ObjectRef for value in gc.get_objects()))
        time.sleep(1)
        shutdown()

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    expected = read_result_tables(run_test_study())
    monkeypatch.setenv("SET_MEANWHILE", "earlier")
    environment = os.environ | {"SET_MEANWHILE": "kept"}
    monkeypatch.setattr(ray, "shutdown", shut_down_slowly)
    monkeypatch.setattr(dispatcher, "_STOP_SECONDS", 0)
    with monkeypatch.context() as first_run:
        first_run.setattr("sweeps.store.writer.Writer.add_result", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_test_study(out="first", ray=True, workers=2)
    assert read_result_tables(run_test_study(out="second", ray=True, workers=2)) == expected
    assert not ray.is_initialized()
    assert reference_counts == [0, 0]
    assert os.environ == environment


def test_signal_while_ray_starts_leaves_no_directory():
    def find_ray_directories():
        with suppress(psutil.Error):
            lines = [" ".join(child.cmdline()) for child in psutil.Process(driver.pid).children()]
            return re.findall(r"(/tmp/ray-\w+)/session", " ".join(lines))

    with start_process(*COMMAND, "run", "weight-range-large", "--ray", "--no-track") as driver:
        wait_until(find_ray_directories)
        directory = Path(find_ray_directories()[0])
        driver.terminate()
        assert driver.wait() == 130
    wait_until(lambda: not directory.exists(), 20)


def test_temp_directory_cleanup_kills_only_its_ray_processes():
    idle = [sys.executable, "-c", "import time; print(flush=True); time.sleep(600)"]
    with ExitStack() as processes:
        with create_ray_directory() as directory:
            agent, reader, other_ray = (
                processes.enter_context(start_process(*idle, argument))
                for argument in (
                    f"--temp-dir={directory}",
                    f"{directory}/logs",
                    f"--temp-dir={directory}2",
                )
            )
            for process in (agent, reader, other_ray):
                process.stdout.readline()
        assert not Path(directory).exists()
        assert agent.wait() == -signal.SIGKILL
        assert reader.poll() is None
        assert other_ray.poll() is None


def test_a_cluster_gives_the_threads_rows():
    Path("s.yaml").write_text(json.dumps(STUDY))
    with start_cluster(1, 1) as nodes:
        process = run_cli("run", "s.yaml", "--ray", nodes.address, "--no-track")
    assert process.returncode == 0, process.stderr
    assert read_result_tables(sweeps.load("results/s")) == read_result_tables(run_test_study())
    assert process.stdout == run_cli("table", "out").stdout


def test_a_wrong_address_is_named_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        process = run_cli("run", "node", "--ray", f"127.0.0.1:{unused.getsockname()[1]}")
    assert process.returncode == 1
    assert "cannot join the Ray cluster at 127.0.0.1" in process.stderr


def test_caller_connection_gets_our_source_and_keeps_its_own_modules():
    import ray

    Path("shipped").mkdir()
    Path("shipped/callers_module.py").write_text("VALUE = 7")
    environment = {"py_modules": [str(Path("shipped/callers_module.py").absolute())]}
    run_notebook_cell("""
        import importlib
        @plugin.trainer
        def locate_source(seed):
            files = (importlib.import_module(name).__file__ for name in ("lrtrain", "sweeps"))
            is_shipped = all("py_modules_files" in file for file in files)
            return {"success": is_shipped, "value": importlib.import_module("callers_module").VALUE}
    """)
    with start_cluster(2) as nodes, ray.init(nodes.address, runtime_env=environment):
        assert read_result_tables(run_test_study(ray=True)) == read_result_tables(
            run_test_study(out="threads")
        )
        replicas = run_test_study(
            {"trainers": "locate-source", "replicas": 1}, out="source", ray=True
        ).replicas()
        assert ray.is_initialized()
    assert replicas["outcome"].to_pylist() == ["success"]
    assert replicas["final_value"].to_pylist() == [7]


def test_task_larger_than_every_node_is_reported():
    write_module(
        "wide.py",
        """
        @plugin.trainer(cpus=2)
        def wide(seed):
            return {"success": True}
    """,
    )
    Path("s.yaml").write_text("{trainers: 'wide.py:wide', replicas: 1}")
    with (
        start_cluster(1, 1) as nodes,
        start_process(*COMMAND, "run", "s.yaml", "--ray", nodes.address, "--no-track") as driver,
    ):
        message = "A task needs 2 CPUs, and no Ray node has over 1; waiting for a node to join."
        assert any(message in line for line in driver.stderr)
        nodes.add_node(num_cpus=2)
        driver.communicate()
        assert driver.returncode == 0


def test_out_of_memory_kill_is_a_fault(monkeypatch):
    # Any use of memory is over this threshold, so Ray's memory monitor kills every task.
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")
    monkeypatch.setenv("RAY_memory_monitor_refresh_ms", "100")
    endless = {"problem": "font", "trainers": "secant", "max_evals": 10**9, "goal": 0}
    Path("s.yaml").write_text(json.dumps(endless | {"replicas": 1}))
    process = run_cli("run", "s.yaml", "--ray", "--workers", "1", "--no-track", timeout=300)
    assert process.returncode == 1
    assert "ran out of memory in 4 attempts" in process.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="makes a network namespace")
@pytest.mark.slow
def test_ray_job_submit_runs_a_study():
    Path("project").mkdir()
    Path("project/study.yaml").write_text(json.dumps(STUDY))
    script = Path(__file__).with_name("submit_job.py")
    private_network = ["unshare", "--net", "bash", "-c", 'ip link set lo up && exec "$@"', "-"]
    command = [*private_network, sys.executable, script, "project", Path("job").absolute()]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert read_result_tables(sweeps.load("job")) == read_result_tables(run_test_study())
