"""How busy a search keeps its workers if one trial in ten is 10 times slower.

The function sleeps, so the machine needs no core for each worker. Utilisation is the time in the
function over workers times an interval:
- steady: from the start of the first run to the start of the last trial's first run;
- trials: from the start of the first run to the end of all trials' runs, so with the final drain;
- command: all of `sweeps run`, with start-up, finalists and confirmation, and their runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from timing import print_table

from sweeps.core.objective import get_metric_column
from sweeps.core.search_records import FINAL_STREAM
from sweeps.store.reader import decode_columns

FUNCTION = """
import random, time

def evaluate(seed, x, y, fast_seconds, noise):
    start_time = time.time()
    is_slow = random.Random(f"{x} {y}").random() < 0.1
    time.sleep(fast_seconds * (10 if is_slow else 1))
    loss = (x - 1) ** 2 + (y + 2) ** 2 + random.Random(f"{seed} {x} {y}").gauss(0, noise)
    return {"loss": loss, "start_time": start_time, "end_time": time.time()}
"""
MODES = {
    "default": {},
    "concurrency-16": {"concurrency": 16},
    "concurrency-32": {"concurrency": 32},
    "asynchronous": {"asynchronous": True},
}


def measure_utilization(search, options, directory):
    """Run a study with `search` and `options` in `directory`, and return its row of the table."""
    parameters = {name: {"low": -5.0, "high": 5.0} for name in "xy"}
    study = {
        "function": "model.py:evaluate",
        "parameters": parameters | {"fast_seconds": options.seconds, "noise": options.noise},
        "minimize": "loss",
        "seed": options.seed,
        "search": {"trials": options.trials} | search,
    }
    (directory / "model.py").write_text(FUNCTION)
    (directory / "study.yaml").write_text(json.dumps(study))
    command = [sys.executable, "-m", "sweeps", "run", "study.yaml", "--out", "out", "--quiet"]
    command += ["--no-track", "--workers", str(options.workers), *["--ray"] * options.ray]
    start_time = time.monotonic()
    subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    command_seconds = time.monotonic() - start_time
    runs = pq.read_table(directory / "out/replicas")
    columns = decode_columns(runs)
    starts, ends = (columns[get_metric_column(name)] for name in ("start_time", "end_time"))
    (record,) = json.loads((directory / "out/study.json").read_text())["study"]["searches"]
    trials = [trial for trial in record["trials"] if trial.get("stream") != FINAL_STREAM]
    keys = {key for trial in trials for key in trial["cells"]}
    is_trial = np.array([key in keys for key in runs["cell"].to_pylist()])
    last_start = starts[is_trial & (runs["replica"].to_numpy() == 0)].max()
    last_end = ends[is_trial].max()
    intervals = [
        (np.clip(np.minimum(ends, last_start) - starts, 0, None), last_start - starts.min()),
        (np.clip(np.minimum(ends, last_end) - starts, 0, None), last_end - starts.min()),
        (ends - starts, command_seconds),
    ]
    return [
        f"{busy.sum() / options.workers / span:.1%} of {span:.1f} s" for busy, span in intervals
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", choices=list(MODES))
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=0.3, help="of a fast run")
    parser.add_argument("--noise", type=float, default=0.0, help="the loss's standard deviation")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ray", action="store_true")
    arguments, rows = parser.parse_args(), []
    for mode in arguments.modes or MODES:
        with tempfile.TemporaryDirectory() as name:
            rows.append([mode, *measure_utilization(MODES[mode], arguments, Path(name))])
    header = ["mode", "steady", "trials", "command"]
    print_table(f"Utilisation of {arguments.workers} workers", header, rows)
