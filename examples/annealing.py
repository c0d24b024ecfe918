"""A stochastic algorithm that needs no network. Run `sweeps run examples/annealing.yaml`."""

import math
import random

from lrtrain import plugin


@plugin.trainer
def queens(
    seed,
    board=plugin.parameter(8, low=4),
    temperature=plugin.parameter(0.3, low=0.001, search=(0.03, 3)),
):
    """Swap queens' columns by the Metropolis rule until no two queens share a diagonal."""
    rng = random.Random(seed)
    columns = rng.sample(range(board), board)
    curve = [(0, conflicts := count_conflicts(columns))]
    for step in range(1, 1001):
        trial, (i, j) = columns.copy(), rng.sample(range(board), 2)
        trial[i], trial[j] = trial[j], trial[i]
        if count_conflicts(trial) - conflicts <= temperature * -math.log(1 - rng.random()):
            columns, conflicts = trial, count_conflicts(trial)
            curve.append((step, conflicts))
        if conflicts == 0:
            break
    move_count = len(curve) - 1
    return {"success": conflicts == 0, "error_evals": step, "curve": curve, "moves": move_count}


def count_conflicts(columns):
    """Return the number of surplus queens on all diagonals, given each row's column."""
    diagonals = {(side, row + side * c) for row, c in enumerate(columns) for side in (-1, 1)}
    return 2 * len(columns) - len(diagonals)
