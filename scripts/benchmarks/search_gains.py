"""The true loss of the winners of network searches, under the default sampler and under 0.3.0's.

`sampler: tpe` repeats the trials of 0.3.0. A true loss is the expected cost (on data, the test
error) on a seed that no search used; across problems, their geometric mean.
"""

import argparse
import tempfile
import time

import numpy as np
from timing import print_table

import lrtrain
import sweeps

FRESH_SEED, FRESH_REPLICAS = 987_654, 2000
PARITY = {
    "problem": "parity",
    "trainers": ["rprop"],
    "init_range": {"low": 0.03, "high": 10, "log": True},
    "replicas": 2000,
}


def run_search(study, overrides):
    """Return the results of `study` with `overrides`, and the CPU seconds that it took."""
    start_seconds = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        options = {"out": directory, "workers": 1, "track": False, "quiet": True}
        results = sweeps.run(study, overrides=overrides, **options)
        return results.study, results.summary().to_pylist(), time.process_time() - start_seconds


def compute_cost(problem, trainer, replicas=FRESH_REPLICAS, **values):
    runs = lrtrain.train(
        problem, trainer, replicas=replicas, seed=FRESH_SEED, keep_weights=False, **values
    )
    return runs.cost.sum() / runs.success.sum(), runs.success.mean()


def measure_parity(seed_count):
    """Print the confirmed cost of each seed over the best cost of a fine grid."""
    grid = np.geomspace(0.03, 10, 41)
    costs = [compute_cost("parity", "rprop", init_range=value)[0] for value in grid]
    rows = []
    for seed in range(seed_count):
        study, summary, seconds = run_search(PARITY, {"seed": seed})
        (search,) = study.searches
        value, cost = (
            search.trials[search.winner].values["init_range"],
            summary[-1]["expected_cost"],
        )
        rows.append([str(seed), f"{value:g}", f"{cost:.0f}", f"{cost / min(costs):.2f}"])
        rows[-1].append(f"{seconds:.1f}")
    title = f"Rprop on parity; the grid's best cost is {min(costs):.0f}"
    print_table(title, ["seed", "init_range", "cost", "over the best", "CPU s"], rows)


def measure_winners(name, sampler, seed):
    """Return the true loss and the lowest success rate of each winner, and the CPU seconds."""
    overrides = {"seed": seed, "search.sampler": sampler, "search.repeats": 1, "replicas": 20}
    study, summary, seconds = run_search(name, overrides)
    results = []
    for search in study.searches:
        cells = [cell for cell in study.cells if cell.tuned and cell.key in search.gains]
        if not cells:
            results.append((np.nan, np.nan))
        elif search.objective == "error":
            results += [(row["test_score"], np.nan) for row in summary if row["tuned"]]
        else:
            values = search.trials[search.winner].values
            costs, rates = np.transpose(
                [compute_cost(c.problem, c.trainer, **values) for c in cells]
            )
            results.append((np.exp(np.log(costs).mean()), rates.min()))
    return [search.title for search in study.searches], results, seconds


def measure_bundled(name, seed_count, samplers):
    header, columns, times = ["search"], [], []
    for sampler in samplers:
        titles, results, seconds = zip(
            *(measure_winners(name, sampler, seed) for seed in range(seed_count)), strict=True
        )
        losses, rates = np.transpose(results)
        header += [f"{sampler} loss", "lowest success"]
        columns.append([f"{loss:.4g}" for loss in np.exp(np.log(losses).mean(axis=1))])
        columns.append([f"{rate:.3f}" for rate in rates.min(axis=1)])
        times.append(f"{sampler} {np.mean(seconds):.1f}")
    title = f"{name}, geometric mean of {seed_count} seeds; CPU s: {', '.join(times)}"
    print_table(title, header, list(map(list, zip(titles[0], *columns, strict=True))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default_names = ["parity", "tune-quickprop", "tune-silva-almeida", "tune-bayes", "tune-all"]
    parser.add_argument("names", nargs="*", default=default_names, help="parity, or a study")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--samplers", nargs="+", default=["tpe", "auto"])
    arguments = parser.parse_args()
    for name in arguments.names:
        if name == "parity":
            measure_parity(arguments.seeds)
        else:
            measure_bundled(name, arguments.seeds, arguments.samplers)
