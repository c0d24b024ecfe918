"""The time and size of a report on a million replicas, in few cells and in many."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_table

import sweeps

TRAINERS = ["quickprop", "global-quickprop", "rprop", "global-rprop"]
STUDIES = {
    "4 cells": {"problem": "node", "max_evals": 50, "replicas": 250_000},
    "1,000 cells": {
        "problem": ["node", "parity"],
        "max_evals": 150,
        "init_range": {"from": 0.2, "to": 5, "count": 25},
        "decay": [0, 1e-14, 1e-13, 1e-12, 1e-11],
        "replicas": 1000,
    },
}


def measure_report(name, study):
    with tempfile.TemporaryDirectory() as directory:
        sweeps.run(study | {"trainers": TRAINERS}, out=directory, track=False, quiet=True)
        before, start_time = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.check_output([sys.executable, "-m", "sweeps", "report", directory])
        seconds, after = (
            time.perf_counter() - start_time,
            resource.getrusage(resource.RUSAGE_CHILDREN),
        )
        figures = list(Path(directory, "figures").glob("*.p*"))
        return [
            name,
            f"{seconds:.1f}",
            f"{sum(after[:2]) - sum(before[:2]):.1f}",
            str(len(figures) // 2),
            f"{Path(directory, 'report.html').stat().st_size / 1e6:.1f}",
            f"{sum(path.stat().st_size for path in figures) / 1e6:.1f}",
        ]


if __name__ == "__main__":
    print_table(
        "`sweeps report` on 1,000,000 replicas",
        ["Study", "Seconds", "CPU seconds", "Figures", "Page, MB", "Figure files, MB"],
        [measure_report(name, study) for name, study in STUDIES.items()],
    )
