"""Student's t interval and paired t-test, for means of any magnitude over few replicas."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lrtrain.core.problem import Floats

ALPHA = 0.05
_ROUNDING_ERROR = 8 * np.finfo(float).eps
"""Relative to the larger of two values, a smaller difference between them counts as zero."""


class MeanEstimate(NamedTuple):
    """A mean, the sample standard deviation and the mean's 95% interval. NaN is undefined."""

    mean: float
    std: float
    low: float
    high: float


class MeanDifference(NamedTuple):
    """The mean of paired differences, its 95% interval and the two-sided p-value for zero."""

    difference: float
    low: float
    high: float
    p: float


def compute_mean(values: Floats) -> float:
    """Return the mean of `values`, exactly if they are constant. It is NaN if there are none."""
    if not len(values):
        return math.nan
    low, high = float(values.min()), float(values.max())
    if low == high:
        return low
    if not math.isfinite(low) or not math.isfinite(high):
        return low + high
    scale = _get_scale(max(-low, high))
    return float((values / scale).sum()) / len(values) * scale


def compute_median(values: Floats) -> float:
    """Return the median of `values`, without overflow. It is NaN if there are none."""
    return compute_mean(np.sort(values)[(len(values) - 1) // 2 : len(values) // 2 + 1])


def estimate_mean(values: ArrayLike) -> MeanEstimate:
    """Return the mean of `values` with its t interval.

    The interval of one value is unbounded. That of constant values, as a deterministic function
    returns, or of an infinite mean is a single point.
    """
    values = np.asarray(values, float)
    mean, count = compute_mean(values), len(values)
    if not math.isfinite(mean):
        return MeanEstimate(mean, math.nan, mean, mean)
    if count == 1:
        return MeanEstimate(mean, math.nan, -math.inf, math.inf)
    scale = _get_scale(float(abs(values).max()))
    std = math.sqrt(np.square(values / scale - mean / scale).sum() / (count - 1))
    margin = std and get_t_quantile(count - 1) * std / math.sqrt(count) * scale
    return MeanEstimate(mean, std * scale, mean - margin, mean + margin)


def compare_means(first: ArrayLike, second: ArrayLike) -> MeanDifference:
    """Return the paired t-test of `first` minus `second`, which have one length and no NaN.

    A constant difference has p = 0, unless it is zero. Infinite differences get the sign test.
    """
    from scipy.special import stdtr

    first, second = np.asarray(first, float), np.asarray(second, float)
    # Halves cannot overflow. Equal infinities tie.
    halves = np.subtract(first / 2, second / 2, out=np.zeros(len(first)), where=first != second)
    is_negligible = abs(halves) < _ROUNDING_ERROR / 2 * np.fmax(abs(first), abs(second))
    halves[is_negligible] = 0
    mean, std, low, high = estimate_mean(halves)
    if len(halves) < 2 or _is_coincidence(first, halves):
        return MeanDifference(2 * mean, -math.inf, math.inf, 1.0)
    if (halves == mean).all():
        return MeanDifference(2 * mean, 2 * mean, 2 * mean, float(mean == 0))
    if not math.isfinite(mean):
        p = compute_sign_test_p(int((halves > 0).sum()), int((halves < 0).sum()))
        return MeanDifference(2 * mean, -math.inf, math.inf, p)
    t = abs(mean) / std * math.sqrt(len(halves))
    return MeanDifference(2 * mean, 2 * low, 2 * high, 2 * float(stdtr(len(halves) - 1, -t)))


def compute_sign_test_p(wins: int, losses: int) -> float:
    """Return the exact two-sided p-value of `wins` against `losses`, as in McNemar's test."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))


def _is_coincidence(first: Floats, differences: Floats) -> bool:
    """Two pairs of a discrete metric, such as an accuracy, often differ equally by chance."""
    return len(first) == 2 and first[0] != first[1] and math.isclose(*differences)


def get_t_quantile(degrees_of_freedom: int) -> float:
    """Return the standard errors that half of a 95% interval spans, at `degrees_of_freedom`."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 1 - ALPHA / 2))


def _get_scale(magnitude: float) -> float:
    """Return a power of two near `magnitude`. Dividing by it is exact, and keeps squares finite."""
    return math.ldexp(0.5, math.frexp(magnitude)[1])
