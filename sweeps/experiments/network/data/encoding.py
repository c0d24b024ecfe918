"""Encode categories and missing cells as numbers, using only the training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.experiments.network.data.dataset import Input

_MAX_VALUES = 200_000_000
_VALUE, _IS_MISSING = -2.0, -3.0


@dataclass(frozen=True)
class Encoding:
    """The encoded columns. Each field has one entry per column.

    A number is copied, with the training median for a missing cell. A category becomes one
    indicator for each level in the training rows. An input with missing cells in those rows also
    gets an indicator of them, so that a missing cell is never mistaken for a typical value.
    """

    source: Integers
    """The index of the column's input."""
    level: Floats
    """The level that it indicates; -2 for the number itself, -3 for "is missing"."""
    median: Floats

    @classmethod
    def fit(cls, x: Floats, inputs: list[Input]) -> Self:
        """Fit the rows `x` of `inputs`. Raise InputError if their encoding is too large."""
        columns: list[tuple[int, float, float]] = []
        has_missing = np.array(np.isnan(x).any(axis=0))
        medians = np.median(x, axis=0)
        for index, column in enumerate(inputs):
            filled = x[~np.isnan(x[:, index]), index] if has_missing[index] else x[:, index]
            if column.levels is not None:
                columns += [(index, level, 0.0) for level in np.unique(filled)]
            elif len(filled):
                median = np.median(filled) if has_missing[index] else medians[index]
                columns.append((index, _VALUE, float(median)))
            if has_missing[index]:
                columns.append((index, _IS_MISSING, 0.0))
        if len(columns) * len(x) > _MAX_VALUES:
            raise InputError(
                f"{len(x):,} rows of {len(columns):,} encoded inputs exceed the limit of "
                f"{_MAX_VALUES:,} values; name columns with many categories in ignore"
            )
        source, level, median = np.array(columns).T
        return cls(source.astype(np.int64), level, median)

    def encode_rows(self, x: Floats) -> Floats:
        """Return the encoded columns of the rows `x`."""
        values = x[:, self.source]
        is_missing = np.isnan(values)
        np.copyto(values, values == self.level, where=self.level >= 0)
        np.copyto(values, self.median, where=is_missing)
        np.copyto(values, is_missing, where=self.level == _IS_MISSING)
        return values

    def find_unseen_cells(self, x: Floats, low: Floats, high: Floats) -> NDArray[np.bool_]:
        """Return the cells of `x` outside `low` to `high`, or missing unlike in training."""
        had_missing = np.isin(np.arange(x.shape[1]), self.source[self.level == _IS_MISSING])
        return np.where(np.isnan(x), ~had_missing, ~((x >= low) & (x <= high)))
