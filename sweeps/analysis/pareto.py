"""The Pareto front of points with several objectives."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def find_nondominated(losses: ArrayLike) -> NDArray[np.bool_]:
    """Return a mask of the rows of `losses` (points x objectives) that no other row dominates.

    Lower is better. Equal rows do not dominate each other, and a row with a NaN is excluded.
    """
    losses = np.asarray(losses, float)
    mask = np.zeros(len(losses), bool)
    remaining = np.lexsort(losses.T) if len(losses) else np.empty(0, int)
    while len(remaining):  # in lexicographic order, no later row dominates the first
        first, rows = losses[remaining[0]], losses[remaining]
        mask[remaining[(rows == first).all(axis=1)]] = True
        remaining = remaining[1:][~(rows[1:] >= first).all(axis=1)]
    return mask
