"""Seconds from the start of a command to its table, and the gain from a second thread."""

import os
import subprocess
import tempfile
import time
from collections import defaultdict
from functools import partial

import numpy as np
from sklearn.datasets import make_friedman1
from timing import measure_best_seconds, print_table

import lrtrain

LARGE_RUN = ("run", "font", "--set", "replicas=3000", "--no-track")
READ_COMMAND_REPEATS = {
    "table font": 3,
    "compare font": 2,
    "report font": 1,
    "fit t.csv --target y --model m.npz --no-track": 1,
    "predict m.npz t.csv": 3,
}


def time_command(*arguments, cache=None, directory=None):
    """Return the seconds to the first output and to the exit of `sweeps ARGUMENTS`."""
    environment = os.environ | ({"LRTRAIN_CACHE_DIR": cache} if cache else {})
    with tempfile.TemporaryDirectory() as empty_directory:
        start_time = time.perf_counter()
        with subprocess.Popen(
            ["sweeps", *arguments],
            cwd=directory or empty_directory,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as process:
            process.stdout.readline()
            output_seconds = time.perf_counter() - start_time
            process.stdout.read()
        assert process.returncode == 0, arguments
        return output_seconds, time.perf_counter() - start_time


def time_read_commands():
    """Yield the time of each command that reads results or data, at 1x and 10x size."""
    lrtrain.MLPRegressor().fit(*make_friedman1(50))  # so that nothing is left to compile
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            x, y = make_friedman1(500 * scale, 5, noise=0.5, random_state=0)
            table = np.column_stack([x, y])
            np.savetxt(f"{directory}/t.csv", table, "%.6g", ",", header="a,b,c,d,e,y", comments="")
            study = f"run font --set replicas={100 * scale} --out font --no-track"
            time_command(*study.split(), directory=directory)
            for command, repeats in READ_COMMAND_REPEATS.items():
                timings = (
                    time_command(*command.split(), directory=directory) for _ in range(repeats)
                )
                yield command, min(timings)[1]


def main():
    rows = []
    for arguments in (
        ("--help",),
        ("run", "font"),
        ("run", "font", "--ray"),
        LARGE_RUN,
        (*LARGE_RUN, "--ray"),
    ):
        times = min(time_command(*arguments) for _ in range(3))
        rows.append([f"`sweeps {' '.join(arguments)}`", *(f"{t:.2f}" for t in times)])
    with tempfile.TemporaryDirectory() as cache:
        times = time_command("run", "font", cache=cache)
    rows.append(["`sweeps run font`, nothing compiled yet", *(f"{t:.2f}" for t in times)])
    print_table(__doc__, ["command", "to its output", "to its exit"], rows)

    times = defaultdict(list)
    for command, seconds in time_read_commands():
        times[f"`sweeps {command.partition(' --')[0]}`"].append(f"{seconds:.2f}")
    title = "Seconds to the exit, on `font` at 100 replicas a cell or on 500 rows of five inputs."
    print_table(title, ["command", "usual", "ten times"], [[k, *v] for k, v in times.items()])

    rows = []
    for problem in ("font", "sincos", "parity", "texture"):
        train = partial(lrtrain.train, problem, "global-quickprop", replicas=10_000)
        serial, parallel = measure_best_seconds(
            {n: partial(train, threads=n) for n in (1, 2)}
        ).values()
        rows.append([problem, f"{serial:.3f}", f"{parallel:.3f}", f"{serial / parallel:.2f}x"])
    title = "Seconds for 10,000 replicas of global-quickprop through lrtrain.train."
    print_table(title, ["problem", "one thread", "two threads", "gain"], rows)


if __name__ == "__main__":
    main()
