"""Throughput, the driver's cost, and large stores, on two cores."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import print_table

import lrtrain

LONG_STUDY = {"problem": "font", "trainers": "global-silva-almeida", "replicas": 550_000}
CHEAP_STUDY = {"problem": "node", "trainers": "global-rprop", "max_evals": 10}
GRID_STUDY = {"problem": "parity", "trainers": "global-rprop", "replicas": 10}
GRID_STUDY["init_range"] = {"from": 0.5, "to": 1.5, "count": 10_000}
# It writes the driver's CPU time per task, over the second half: the first includes imports.
INSTRUMENTED_MAIN = """
import atexit, time
from sweeps.cli.main import main
from sweeps.execution.ray_executor import RayExecutor

cpu_times, submit = [], RayExecutor.submit
RayExecutor.submit = lambda *a, **k: (cpu_times.append(time.process_time()), submit(*a, **k))


@atexit.register
def write_task_time():
    half = cpu_times[len(cpu_times) // 2 :]
    open("per_task", "w").write(str((half[-1] - half[0]) / len(half)))


main()
"""


def measure_command(*command):
    """Return the seconds to the first line of output, and the peak memory in MB."""
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline(), command
        seconds = time.perf_counter() - start_time
        process.stdout.read()
        return seconds, os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def measure_study(study, output_directory, *options, command=("sweeps",)):
    Path("study.yaml").write_text(json.dumps(study))
    return measure_command(
        *command, "run", "study.yaml", "--out", output_directory, "--no-track", *options
    )


def measure_stores():
    small, large = (measure_study(CHEAP_STUDY | {"replicas": n}, str(n))[1] for n in (10**6, 10**7))
    rerun_seconds = measure_study(CHEAP_STUDY | {"replicas": 10**7}, str(10**7))[0]
    return [
        ["Peak MB at 1,000,000 and 10,000,000 replicas of one cell", f"{small:.0f}, {large:.0f}"],
        [
            "`sweeps table` on 10,000,000 rows",
            f"{measure_command('sweeps', 'table', str(10**7))[0]:.1f} s",
        ],
        ["Running that study again", f"{rerun_seconds:.1f} s"],
        [
            "10,000 cells of 10 replicas, to the table",
            f"{measure_study(GRID_STUDY, 'grid')[0]:.1f} s",
        ],
    ]


def time_executors(repeat):
    start_time = time.perf_counter()
    options = {"replicas": LONG_STUDY["replicas"], "threads": 2, "keep_weights": False}
    lrtrain.train("font", LONG_STUDY["trainers"], **options)
    return (
        time.perf_counter() - start_time,
        measure_study(LONG_STUDY, f"threads{repeat}")[0],
        measure_study(
            LONG_STUDY, f"ray{repeat}", "--ray", command=(sys.executable, "-c", INSTRUMENTED_MAIN)
        )[0],
    )


def measure_throughput():
    direct, threads, ray = np.min([time_executors(repeat) for repeat in range(2)], axis=0)
    return [
        [
            "550,000 replicas: `lrtrain.train`, threads, Ray",
            f"{direct:.1f}, {threads:.1f}, {ray:.1f} s",
        ],
        ["Throughput of threads against `lrtrain.train`", f"{direct / threads:.1%}"],
        ["Throughput of Ray against threads, its start and end included", f"{threads / ray:.1%}"],
        ["The driver's CPU time a Ray task", f"{1e3 * float(Path('per_task').read_text()):.1f} ms"],
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        measure_study(CHEAP_STUDY | {"trainers": ["global-rprop", "silva-almeida"]}, "compiled")
        print_table(__doc__, ["measure", "result"], measure_stores() + measure_throughput())
