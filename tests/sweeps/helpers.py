import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import sweeps

COMMAND = [sys.executable, "-m", "sweeps"]
STUDY = {
    "problem": ["parity", {"name": "texture", "max_evals": 30}],
    "trainers": ["quickprop", "global-rprop"],
    "replicas": 300,
}


def run_test_study(study=STUDY, out="out", **options):
    """Run `study` into `out`, by default quietly and without MLflow."""
    return sweeps.run(study, out=out, **{"track": False, "quiet": True} | options)


def read_result_tables(results):
    """Return the tables of `results` that must not depend on how the study was executed."""
    tables = results.replicas().drop_columns("seconds"), results.summary(), results.curves()
    return [table.to_pydict() for table in tables]


def read_stored_pairs(directory):
    """Return every (cell, replica) stored in `directory`, read with plain pyarrow."""
    import pyarrow.parquet as pq

    table = pq.read_table(Path(directory) / "replicas", columns=["cell", "replica"])
    return list(zip(*table.to_pydict().values(), strict=True))


def run_cli(*arguments, **options):
    """Run `sweeps` with `arguments` in a subprocess, and capture its output."""
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


@contextmanager
def start_process(*command, **options):
    """Yield a process that runs `command`, and terminate it on exit."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes | options) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it holds. `timeout_seconds` only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
