"""Supervised worker processes: crashes, time limits, resources and cleanup."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sweeps
from sweeps.core.experiment import Resources
from sweeps.execution.isolation import output_capture
from sweeps.execution.process_executor import assign_slots, list_local_gpus
from tests.sweeps.execution.functions import (
    DETACHED_SLEEP,
    count_calls,
    define_study,
    is_running,
    read_log,
    read_process_ids,
    run_failing_study,
)
from tests.sweeps.helpers import COMMAND, run_test_study, start_process, wait_until

LOCAL_AND_RAY = pytest.mark.parametrize("ray", [False, pytest.param(True, marks=pytest.mark.slow)])


@LOCAL_AND_RAY
def test_crash_or_timeout_fails_only_its_run(ray):
    body = f"""
        print("started", x, end="")
        if x == "exit": os._exit(3)
        if x == "kill": os.kill(os.getpid(), signal.SIGKILL)
        if x == "segfault": ctypes.string_at(0)
        if x == "interrupt": raise KeyboardInterrupt
        if x == "hang": {DETACHED_SLEEP}
        while x == "hang":
            try: ctypes.PyDLL(None).sleep(600)
            except BaseException: pass
        return 1
    """
    reasons = {
        "exit": "exit status 3",
        "kill": "because memory ran out",
        "segfault": "Segmentation fault",
        "interrupt": "KeyboardInterrupt",
        "hang": "more than its time_limit of 2 s",
    }
    values = ["a", "b", "exit", "c", "kill", "segfault", "d", "interrupt", "hang", "e"]
    study = define_study(body, parameters={"x": values}, time_limit=2)
    results = run_failing_study(study, ray=ray)
    outcomes = {row["x"]: row["outcome"] for row in results.replicas().to_pylist()}
    assert outcomes == {x: "failed" if x in reasons else "completed" for x in values}
    assert count_calls() == len(values)
    for x, reason in reasons.items():
        assert read_log(results, x).startswith(f"started {x}")
        assert reason in read_log(results, x).splitlines()[-1]
    assert 'f.py", line' in read_log(results, "hang")
    assert list(map(is_running, read_process_ids())) == [False]


def test_process_that_a_run_orphans_ends_with_that_run():
    body = f"""
        if not x: {DETACHED_SLEEP}
        return float(x and os.system("kill -0 $(cat pids)") != 0)
    """
    results = run_test_study(define_study(body, parameters={"x": [0, 1]}), workers=1)
    assert results.summary()["value_mean"].to_pylist() == [0, 1]


@LOCAL_AND_RAY
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_driver(number, ray):
    body = f"""
        {DETACHED_SLEEP}
        os.system(f"echo {{os.getpid()}} {{os.getppid()}} >> pids")
        time.sleep(600)
    """
    Path("s.yaml").write_text(json.dumps(define_study(body)))
    with start_process(*COMMAND, "run", "s.yaml", "--no-track", *["--ray"] * ray) as driver:
        wait_until(lambda: len(read_process_ids()) == 3)
        driver.send_signal(number)
        wait_until(lambda: not any(map(is_running, read_process_ids())))
    assert not list(Path("results/s/replicas").iterdir())


def test_unguarded_script_runs_once_without_ray():
    Path("script.py").write_text(
        "import sys, sweeps\n"
        "def f(): return len({'ray', 'pyarrow', 'numba', 'scipy'} & set(sys.modules))\n"
        "results = sweeps.run({'function': f, 'replicas': 3}, track=False)\n"
        "print(results.summary()['value_mean'][0], 'ray' in sys.modules)\n"
    )
    with start_process(sys.executable, "script.py") as process:
        assert process.communicate()[0] == "0.0 False\n"


def test_worker_gets_its_threads_and_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    body = "return {n: int(os.environ[n]) for n in ('OMP_NUM_THREADS', 'CUDA_VISIBLE_DEVICES')}"
    study = define_study(body, cpus=3, gpus=0.5)
    (row,) = run_test_study(study, workers=3).summary().to_pylist()
    assert (row["OMP_NUM_THREADS_mean"], row["CUDA_VISIBLE_DEVICES_mean"]) == (3, 5)
    search = {"parameters": {"x": {"low": 0, "high": 1}}, "maximize": "value"}
    with pytest.raises(sweeps.InputError, match="f asks for 2 GPUs, and this run has 1"):
        run_test_study(define_study(body, "x", gpus=2, **search), out="refused")
    assert not Path("refused").exists()


@pytest.mark.parametrize(
    ("cpus", "gpus", "expected"),
    [
        (2, 0, [None, None]),
        (0.1, 0, [None] * 50),
        (1, 1, ["4", "7", "9"]),
        (1, 0.5, ["4", "7", "9", "4", "7"]),
        (1, 2, ["4,7"]),
        (4, 1, ["4"]),
    ],
)
def test_slots_fit_the_cpus_and_gpus(cpus, gpus, expected):
    assert assign_slots(Resources(cpus, gpus), 5, ["4", "7", "9"]) == expected


@pytest.mark.parametrize(("visible", "count"), [("", 0), ("-1", 0), ("1, GPU-a", 2), ("0,-1,2", 1)])
def test_gpus_follow_cuda_visible_devices(visible, count, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert len(list_local_gpus()) == count


@given(st.lists(st.binary(max_size=300), min_size=1, max_size=5), st.integers(1, 90))
def test_capture_keeps_both_ends_of_each_log_however_it_is_read(logs, read_size):
    read_fd, write_fd = os.pipe()
    os.write(write_fd, output_capture.END_OF_RUN.join(logs))  # the last run was killed
    os.close(write_fd)
    with pytest.MonkeyPatch.context() as patch, open(read_fd):  # noqa: PTH123
        patch.setattr(output_capture, "MAX_LOG_BYTES", 40)
        patch.setattr(output_capture, "_READ_BYTES", read_size)
        capture = output_capture.OutputCapture(read_fd)
        for log in logs:
            note = f"\n[{len(log) - 40} bytes of output omitted]\n".encode()
            assert capture.take_log() == (log if len(log) <= 40 else log[:20] + note + log[-20:])
