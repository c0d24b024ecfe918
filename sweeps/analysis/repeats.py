"""Estimates over the winners of repeated searches, whose intervals include the luck of tuning.

All winners run on the same seeds. So a mean over them has two independent errors: which winners the
searches found, and which seeds were drawn. Welch's approximation combines those. The noise that is
specific to one winner counts in both, which is conservative. A ratio is analysed as its logarithm.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from lrtrain.core.problem import Floats
from sweeps.analysis.means import ALPHA, compute_mean, get_t_quantile
from sweeps.analysis.paired_tests import compute_score_test_p
from sweeps.analysis.samples import Sample, compute_interval
from sweeps.core.metric import Metric
from sweeps.core.search_records import Gain


class Effect(NamedTuple):
    """A ratio or a difference, its 95% interval and the two-sided p-value for no effect."""

    value: float
    low: float
    high: float
    p: float


class _Variance(NamedTuple):
    value: float
    degrees_of_freedom: int


@dataclass(frozen=True)
class RepeatedSample(Sample):
    """The median winner's sample, with a `value` and an `interval` that are over all `winners`."""

    winners: tuple[Sample, ...] = ()

    @classmethod
    def from_winners(cls, median: Sample, winners: Sequence[Sample]) -> Self:
        """Return the sample of `winners`, one of which is `median`."""
        columns = median.numerators, median.denominators
        return cls(median.metric, *columns, median.failure_cost, tuple(winners))

    @property
    def median(self) -> Sample:
        """The median winner's own sample."""
        return Sample(self.metric, self.numerators, self.denominators, self.failure_cost)

    @cached_property
    def value(self) -> float:
        """The winners' mean, geometric for a ratio; the median winner's if one is not finite."""
        values = _to_additive(self.metric, [winner.value for winner in self.winners])
        if not np.isfinite(values).all() or not np.ptp(values):
            return self.median.value
        return _from_additive(self.metric, compute_mean(values))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `value`, or the union of the winners' if one is not finite."""
        if effect := _estimate_over_winners(self.winners, ()):
            return effect.low, effect.high
        lows, highs = zip(*(winner.interval for winner in self.winners), strict=True)
        return min(lows), max(highs)

    def take_first(self, count: int) -> Self:
        winners = tuple(winner.take_first(count) for winner in self.winners)
        return replace(super().take_first(count), winners=winners)


def list_winners(sample: Sample) -> Sequence[Sample]:
    """Return the winners of `sample`, or itself if it is not over repeated searches."""
    return sample.winners if isinstance(sample, RepeatedSample) else [sample]


def compare_winners(first: Sample, second: Sample) -> Effect:
    """Return `first` over or minus `second`, which have one length, over their winners.

    Where a value is not finite, every winner of one must beat every winner of the other.
    """
    metric, winners = first.metric, (list_winners(first), list_winners(second))
    value = float(metric.compare_values(first.value, second.value))
    if effect := _estimate_over_winners(*winners):
        return effect._replace(value=value)
    if metric.is_mean or len(first) == 1:
        return Effect(value, _from_additive(metric, -math.inf), math.inf, 1.0)
    pairs = list(product(*winners))
    ratios = (metric.compare_values(a.resample_values(), b.resample_values()) for a, b in pairs)
    bounds = np.array(list(map(compute_interval, ratios)))
    low, high = float(bounds.min()), float(bounds.max())
    p = 1.0 if low <= metric.neutral <= high else max(compute_score_test_p(*pair) for pair in pairs)
    return Effect(value, low, high, p)


def combine_gains(metric: Metric, median: Gain, gains: list[Gain], replica_count: int) -> Gain:
    """Return the mean of the winners' `gains` in `metric`, each measured on `replica_count` seeds.

    It is not significant if the `median` one is provisional. If a gain is unbounded or undefined,
    the interval is the union of theirs.
    """
    values, lows, highs = numbers = np.array([(g.value, g.low, g.high) for g in gains], float).T
    if not np.isfinite(additive := _to_additive(metric, numbers)).all():
        low, high = (None if np.isnan(x) else float(x) for x in (lows.min(), highs.max()))
        return Gain(median.value, low, high, all(gain.is_significant for gain in gains))
    values, lows, highs = additive
    degrees = max(replica_count - 1, 1)
    seed_error = compute_mean(highs - lows) / 2 / get_t_quantile(degrees)
    variances = [_compute_tuning_variance(values), _Variance(seed_error * seed_error, degrees)]
    value, low, high, _ = _apply_welch(metric, compute_mean(values), variances)
    is_provisional = (median.low or 0) > metric.neutral and not median.is_significant
    finite = [number if math.isfinite(number) else None for number in (value, low, high)]
    return Gain(finite[0], finite[1], finite[2], low > metric.neutral and not is_provisional)


@np.errstate(all="ignore")
def _estimate_over_winners(first: Sequence[Sample], second: Sequence[Sample]) -> Effect | None:
    """Return the mean of `first` minus that of any `second`, or None if a term is not finite."""
    metric, count = first[0].metric, len(first[0])
    effects, variances = np.zeros(()), []
    for sign, winners in ((1, first), (-1, second)):
        if winners:
            rows = _to_additive(metric, [np.r_[w.value, w.resample_values()] for w in winners])
            variances.append(_compute_tuning_variance(rows[:, 0]))
            effects = effects + sign * (rows[0] + (rows - rows[0]).mean(axis=0))  # ties stay exact
    if count == 1 or not np.isfinite(effects).all():
        return None
    variances.append(_Variance(float(effects[1:].var()) * count / (count - 1), count - 1))
    return _apply_welch(metric, float(effects[0]), variances)


@np.errstate(all="ignore")
def _compute_tuning_variance(values: Floats) -> _Variance:
    """Return the variance of the mean of the winners' `values`. It is 0 for one fixed cell."""
    degrees = max(len(values) - 1, 1)
    return _Variance(float((values - values[0]).var()) / degrees, degrees)


def _apply_welch(metric: Metric, mean: float, variances: list[_Variance]) -> Effect:
    from scipy.special import stdtr, stdtrit

    margin, p = 0.0, float(mean == 0)
    if not math.isfinite(total := sum(variance.value for variance in variances)):
        margin, p = math.inf, 1.0
    elif total:
        degrees = 1 / sum((v.value / total) ** 2 / v.degrees_of_freedom for v in variances)
        margin = float(stdtrit(degrees, 1 - ALPHA / 2)) * math.sqrt(total)
        p = 2 * float(stdtr(degrees, -abs(mean) / math.sqrt(total)))
    low, high = (_from_additive(metric, mean + side * margin) for side in (-1, 1))
    return Effect(_from_additive(metric, mean), low, high, p)


@np.errstate(all="ignore")
def _to_additive(metric: Metric, values: ArrayLike) -> Floats:
    return np.asarray(np.log(values) if metric.comparison == "ratio" else values, float)


@np.errstate(all="ignore")
def _from_additive(metric: Metric, value: float) -> float:
    return float(np.exp(value)) if metric.comparison == "ratio" else value
