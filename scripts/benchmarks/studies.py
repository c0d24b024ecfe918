"""Seconds for complete bundled studies on one core, beside JAX with the same stopping rule.

Ours is `sweeps.run` up to its table, the store included. JAX stores nothing, its compilation is
not timed, and it is timed on a sample of each cell, as map and as vmap, and scaled by evaluations.
Arguments: the replicas a cell (10,000), then the studies.
"""

import os
import sys
import tempfile
import time
from functools import cache

import jax
import jax_to_goal
import numpy as np
from timing import print_table

import lrtrain
import sweeps
from lrtrain.core.problem import SETTINGS

SAMPLE_SECONDS = 0.1
"""The lrtrain time of a cell's sample, which has at least `VMAP_REPLICAS` replicas."""
VMAP_REPLICAS = 64


@cache
def compile_peer(compile_function, name, trainer, values):
    return compile_function(lrtrain.get_problem(name), trainer, dict(values))


def measure_peer_seconds(cell, replicas):
    """Yield JAX's map and vmap times for `cell`, scaled to the cost of our `replicas`."""
    problem = lrtrain.get_problem(cell.problem, **{name: cell.settings[name] for name in SETTINGS})
    values = {name: cell.settings[name] for name in lrtrain.TRAINERS[cell.trainer].parameters}
    batches = int(np.clip(SAMPLE_SECONDS / replicas["seconds"].mean() / VMAP_REPLICAS, 1, 16))
    shape = batches, VMAP_REPLICAS, problem.weight_count
    starts = np.random.default_rng(0).uniform(-1, 1, shape) * problem.init_range
    runs = lrtrain.train(problem, cell.trainer, start=np.concatenate(starts), **values)
    for compile_function in (jax_to_goal.compile_map, jax_to_goal.compile_vmap):
        train = compile_peer(compile_function, cell.problem, cell.trainer, tuple(values.items()))
        jax.block_until_ready(train(starts[0], np.inf))
        start_time = time.process_time()
        success, *counts = np.concatenate([train(batch, problem.goal) for batch in starts], axis=1)
        seconds = time.process_time() - start_time
        assert abs(success.mean() - runs.success.mean()) < 0.2, (
            f"JAX gave different results on {cell}"
        )
        yield seconds * replicas["cost"].sum() / lrtrain.core.runs.compute_cost(*counts).sum()


def measure_study(name, replicas):
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.process_time()
        overrides = {"replicas": replicas}
        results = sweeps.run(
            name, overrides=overrides, out=directory, workers=1, track=False, quiet=True
        )
        results.table()
        seconds = time.process_time() - start_time
        rows = results.replicas().to_pandas()
    rows["cost"] = lrtrain.core.runs.compute_cost(rows.grad_evals, rows.error_evals)
    cells = results.study.cells
    peers = np.array(
        [list(measure_peer_seconds(cell, rows[rows.cell == cell.key])) for cell in cells]
    )
    times = seconds, *peers.sum(axis=0), peers.min(axis=1).sum()
    return [
        f"`{name}`",
        str(len(cells)),
        *(f"{t:,.0f}" for t in times),
        f"{times[-1] / seconds:.1f}x",
    ]


def main():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    replicas, *names = sys.argv[1:] or ["10000"]
    rows = [
        measure_study(name, int(replicas)) for name in names or ("font", "weight-range", "sincos")
    ]
    header = ["study", "cells", "lrtrain", "JAX map", "JAX vmap", "the better in each cell", "lead"]
    print_table(__doc__, header, rows)


if __name__ == "__main__":
    main()
