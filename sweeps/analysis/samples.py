"""One metric's values over a cell's replicas, and their bootstrap."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.problem import Floats
from lrtrain.core.runs import GRADIENT_COST
from sweeps.analysis.means import ALPHA, compute_mean, estimate_mean
from sweeps.core.cells import Cell, deduplicate_cells
from sweeps.core.metric import Columns, Metric
from sweeps.core.number_formats import INFINITE
from sweeps.core.objective import FAILED_COLUMN
from sweeps.store.reader import COST_COLUMN, Store

_MIN_POSITIVE, MAX_TERM = 1e-100, 1e100
"""A ratio's terms are clipped to these, so that no zero, infinity or NaN invalidates a sum."""
_RESAMPLE_COUNT = 2000
_MAX_BLOCKS = 500
"""Replicas are independent, so resampling block sums is as accurate and takes constant time."""


@dataclass(frozen=True)
class Sample:
    """Each replica's transformed numerator, such as a cost, and denominator, such as a success."""

    metric: Metric
    numerators: Floats
    denominators: NDArray[np.bool_]
    failure_cost: float = 0
    """The numerator of a replica that exhausts its budget, if the metric is per success."""

    @classmethod
    def from_columns(cls, metric: Metric, columns: Columns) -> Self:
        """Return the sample of `metric` for the replicas in `columns`. A failed run adds zeros."""
        terms, denominators = metric.select_columns(columns)
        is_counted = np.ones(len(terms), bool) & np.logical_not(columns.get(FAILED_COLUMN, False))
        if metric.is_mean:
            is_counted &= ~np.isnan(terms)
        else:
            minimum = _MIN_POSITIVE if metric.transform == "log" else -MAX_TERM
            terms = metric.transform_numerators(np.fmax(np.fmin(terms, MAX_TERM), minimum))
            terms = np.fmin(terms, MAX_TERM)
        return cls(metric, np.where(is_counted, terms, 0.0), denominators & is_counted)

    def __len__(self) -> int:
        return len(self.numerators)

    @property
    def values(self) -> Floats:
        """For a mean, the values of the runs that did not fail."""
        return self.numerators[self.denominators]

    @cached_property
    def value(self) -> float:
        """The metric over all replicas. Where it is undefined, it is the worst infinity."""
        if self.metric.is_mean:
            mean = compute_mean(self.values)
            return self.metric.sign * np.inf if np.isnan(mean) else mean
        sums = np.array([self.numerators.sum(), self.denominators.sum()], float)
        return float(self._compute_values(sums))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `value`: Student's for a mean, and otherwise the bootstrap's."""
        if self.metric.is_mean:
            return estimate_mean(self.values)[2:]
        return compute_interval(self.resample_values()) if len(self) > 1 else (0.0, np.inf)

    def take_first(self, count: int) -> Self:
        """Return the sample of the first `count` replicas."""
        return replace(
            self, numerators=self.numerators[:count], denominators=self.denominators[:count]
        )

    def mark_diverged(self) -> Self:
        """Return the sample with an infinite value, for a cell whose replicas all diverged."""
        return (
            self if np.isinf(self.value) else replace(self, numerators=np.full(len(self), MAX_TERM))
        )

    def add_failure_cost(self, cell: Cell, total_cost: float) -> Self:
        """Return the sample with a `failure_cost`, for a `cell` whose replicas cost `total_cost`.

        That is one gradient and one error per epoch of the budget, or the maximum observed.
        """
        limits: list[Any] = [cell.settings.get(name) for name in ("max_epochs", "max_evals")]
        budget = (GRADIENT_COST + 1) * min(filter(None, limits), default=0)
        estimate = budget * self.numerators.sum() / (total_cost or np.inf)
        return replace(self, failure_cost=float(max(self.numerators.max(initial=0), estimate)))

    def count_failures_to_reach(self, value: float) -> float:
        """Return how many more replicas must exhaust their budget to raise it to `value`."""
        successes = self.denominators.sum()
        if np.isinf(value):
            return float(successes)
        return float((value * successes - self.numerators.sum()) / (self.failure_cost + value))

    def resample_values(self, seed: int = 0) -> Floats:
        """Return the metric in each resample. Samples of one length and `seed` stay paired."""
        return self._compute_values(
            resample_sums(np.array([self.numerators, self.denominators]), seed)
        )

    def _compute_values(self, sums: Floats) -> Floats:
        values = self.metric.compute_value(sums[0], sums[1])
        return np.where(abs(values) < INFINITE, values, self.metric.sign * np.inf)


def load_samples(store: Store, metric: Metric, cells: list[Cell]) -> dict[str, Sample]:
    """Return the sample of `metric` by cell key, for those `cells` with replicas in `store`."""
    cells = list(filter(store.count_replicas, deduplicate_cells(cells)))
    samples = {
        cell.key: Sample(
            metric, np.empty(store.count_replicas(cell)), np.empty(store.count_replicas(cell), bool)
        )
        for cell in cells
    }
    total_costs = dict.fromkeys(samples, 0.0)
    names = [metric.numerator, metric.denominator, COST_COLUMN if metric.is_per_success else None]
    for cell, replicas, columns in store.read_columns(cells, {FAILED_COLUMN, *filter(None, names)}):
        sample, piece = samples[cell.key], Sample.from_columns(metric, columns)
        window = slice(replicas.start, replicas.stop)
        sample.numerators[window], sample.denominators[window] = (
            piece.numerators,
            piece.denominators,
        )
        total_costs[cell.key] += np.nansum(columns.get(COST_COLUMN, 0))
    if not metric.is_per_success:
        return samples
    return {c.key: samples[c.key].add_failure_cost(c, total_costs[c.key]) for c in cells}


def compute_interval(resampled: Floats) -> tuple[float, float]:
    """Return the 95% percentile interval of the `resampled` values."""
    low, high = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2], method="inverted_cdf")
    return float(low), float(high)


def resample_sums(values: Floats, seed: int) -> Floats:
    """Return the row sums of `values` (rows x replicas) in each resample that `seed` draws."""
    block_count = min(values.shape[1], _MAX_BLOCKS)
    sums = np.add.reduceat(values, np.arange(block_count) * values.shape[1] // block_count, axis=1)
    return np.asarray(np.einsum("sb,br->sr", sums, draw_counts(block_count, seed)))  # avoids BLAS


@lru_cache(maxsize=4)
def draw_counts(size: int, seed: int) -> Floats:
    """Return how often `seed` draws each of `size` units in each resample (units x resamples)."""
    counts = np.random.default_rng(seed).multinomial(size, [1 / size] * size, _RESAMPLE_COUNT)
    return np.ascontiguousarray(counts.T, float)
