"""Helpers for the tests that run a user's function."""

from pathlib import Path
from textwrap import dedent, indent

import psutil
import pytest

import sweeps
from sweeps.store.run_outputs import get_log_path
from tests.sweeps.helpers import run_test_study

DETACHED_SLEEP = """os.system("setsid sh -c 'echo $$ >> pids; exec sleep 600' & sleep 0.1")"""


def define_study(body, arguments="x=0, seed=0", **keys):
    """Write a function with this `body`, which logs its calls, and return a study of it."""
    header = (
        "import ctypes, os, signal, sys, time\nfrom pathlib import Path\n"
        f"def f({arguments}):\n"
        "    with open('calls', 'a') as calls: print(x, file=calls)\n"
    )
    Path("f.py").write_text(header + indent(dedent(body), "    "))
    return {"function": "f.py:f", "replicas": 1} | keys


def run_failing_study(study, **options):
    """Return the results of `study`, some of whose runs fail."""
    with pytest.raises(sweeps.Fault, match=r"runs? of \d+ cells? failed") as caught:
        run_test_study(study, **options)
    return caught.value.results


def count_calls():
    return len(Path("calls").read_text().splitlines())


def get_cell(results, x):
    return next(cell for cell in results.study.cells if cell.settings["x"] == x)


def read_log(results, x, index=0):
    return get_log_path(results.folder, get_cell(results, x).key, index).read_text()


def read_process_ids():
    return list(map(int, Path("pids").read_text().split())) if Path("pids").exists() else []


def is_running(process_id):
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
