"""Detect arrays with one column per sample, the layout of MATLAB's networks."""

from collections.abc import Sequence

TRANSPOSE_ADVICE = "the samples appear to be in columns; transpose the data to one row per sample"

_MAX_TRANSPOSED_ROWS = 20
_MIN_ASPECT_RATIO = 3


def is_transposed(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Return whether several arrays with these `shapes` have their samples in columns.

    If their row counts match too, they must have few rows and several times as many columns.
    """
    row_counts, column_counts = ({shape[axis] for shape in shapes} for axis in (0, -1))
    if len(shapes) < 2 or len(column_counts) > 1:
        return False
    rows, columns = max(row_counts), max(column_counts)
    if len(row_counts) > 1:
        return columns >= rows
    return 0 < rows <= _MAX_TRANSPOSED_ROWS <= columns and columns >= _MIN_ASPECT_RATIO * rows
