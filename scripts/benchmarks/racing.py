"""Racing against 100 replicas a trial: 200 trials of global-silva-almeida over u, d and rate.

Medians over ten seeds. Costs are on 1,000 fresh starts; evaluations include the finalists'.
"""

import tempfile

import numpy as np
import pyarrow.parquet as pq
from timing import print_table

import sweeps

TRAINER = {
    "name": "global-silva-almeida",
    "u": {"low": 1, "high": 3},
    "d": {"low": 0.1, "high": 0.95},
    "rate": {"low": 1e-4, "high": 2, "log": True},
}


def run_search(problem, seed, race):
    study = {"problem": problem, "trainers": TRAINER, "replicas": 1000, "seed": seed}
    study["search"] = {"trials": 200, "replicas": 100, "race": race, "sampler": "tpe"}
    with tempfile.TemporaryDirectory() as directory:
        summary = sweeps.run(study, out=directory, track=False, quiet=True).summary().to_pydict()
        search_cells = [("cell", "not in", summary["cell"])]
        replicas = pq.read_table(
            f"{directory}/replicas", columns=["error_evals"], filters=search_cells
        )
    metrics = (summary[name][-1] for name in ("expected_cost", "success_rate", "gain"))
    return *metrics, replicas["error_evals"].to_numpy().sum()


if __name__ == "__main__":
    rows = []
    for problem in ("font", "sincos", "parity"):
        raced, full = (
            np.median([run_search(problem, seed, race) for seed in range(10)], axis=0)
            for race in (True, False)
        )
        costs = [f"{raced[0]:.1f}", f"{full[0]:.1f}", f"{raced[3] / full[3]:.1%}"]
        rows.append([problem, *costs, f"{raced[2]:.1f}x", f"{raced[1]:.1%}"])
    header = ["problem", "cost, raced", "cost, in full", "evaluations", "gain, raced", "success"]
    print_table(__doc__.splitlines()[0], header, rows)
