"""Classify duplicate rows as repeated observations (discrete data) or copies (continuous data)."""

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers

_MIN_DISTINCT_ROWS = 20
_MIN_CONFLICT_FRACTION = 0.05


def merge_duplicates(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the distinct rows of `x` and `y`, sorted, and their `weights` as counts."""
    order = np.argsort(weights)[np.count_nonzero(weights == 0) :]  # sorted, for reproducible sums
    rows = np.hstack([x, y])[order]
    first_indices, inverse = _find_unique_rows(rows)
    x, y = np.hsplit(rows[first_indices], [x.shape[1]])
    totals = np.bincount(inverse, weights[order])
    counts = totals / min(1.0, totals.sum() / len(order))
    return x, y, counts if are_observations(x, counts) else totals / totals.mean()


def find_copies(x: Floats, y: Floats, weights: Floats) -> Integers | None:
    """Return each row's first occurrence in `x` and `y` with `weights`; None if none is a copy."""
    first_indices, inverse = _find_unique_rows(np.hstack([x, y]))
    counts = np.bincount(inverse, weights).astype(float)
    if len(first_indices) == len(x) or are_observations(x[first_indices], counts):
        return None
    return first_indices[inverse]


def are_observations(x: Floats, counts: Floats) -> bool:
    """Return whether distinct rows with the inputs `x` could occur `counts` times by chance."""
    if counts.max() < 2:
        return False
    _, inverse = _find_unique_rows(x)
    has_conflict = np.bincount(inverse)[inverse] > 1  # equal inputs with different targets
    if len(x) < _MIN_DISTINCT_ROWS or counts @ has_conflict > _MIN_CONFLICT_FRACTION * counts.sum():
        return True
    frequencies = [np.unique(column, return_counts=True)[1] / len(x) for column in x.T]
    # With independent columns, two rows are equal with probability exp(-collision_entropy).
    collision_entropy = -sum(np.log(column @ column) for column in frequencies)
    return 2 * max(map(len, frequencies)) < len(x) and bool(collision_entropy < 2 * np.log(len(x)))


def _find_unique_rows(rows: Floats) -> tuple[Integers, Integers]:
    """Return the index and the inverse of `np.unique`, comparing `rows` by their bytes."""
    row_bytes = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}")[:, 0]
    return np.unique(row_bytes, return_index=True, return_inverse=True)[1:]
