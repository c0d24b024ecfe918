"""Tests and intervals for two cells whose replicas are paired by their initial weights."""

import math

import numpy as np

from sweeps.analysis.means import ALPHA
from sweeps.analysis.samples import Sample
from sweeps.analysis.samples import compute_interval as compute_interval


def compute_score_test_p(first: Sample, second: Sample) -> float:
    """Return the two-sided p-value for equal values of the metric in `first` and `second`.

    The differences below sum to zero exactly where the values are equal, and swapping a pair only
    flips the sign of its difference. So under the null their sum is a sum of random signs, whose
    tails are no heavier than a normal's however skewed the costs are. A bootstrap's p-value is too
    small for few replicas, and can never be small enough to survive a large correction.
    """
    numerator_sum = first.numerators.sum() + second.numerators.sum()
    denominator_sum = first.denominators.sum() + second.denominators.sum()
    differences = (first.numerators - second.numerators) * denominator_sum
    differences -= (first.denominators.astype(float) - second.denominators) * numerator_sum
    if not (unequal_count := int(np.count_nonzero(differences))):
        return 1.0
    z = abs(differences.sum()) / math.sqrt(np.square(differences).sum())
    return max(math.erfc(z / math.sqrt(2)), 2.0 ** (1 - unequal_count))  # no sign pattern is rarer


def compute_failure_margin(better: Sample, worse: Sample, factor: float) -> float:
    """Return the failures that cancel a `factor` between `better` and `worse`, over those unseen.

    A test estimates its variance from the observed failures, and is overconfident if they are few.
    Their upper Poisson limit bounds the unseen ones: it is 3 where none were observed.
    """
    from scipy.special import gammaincinv

    if not better.failure_cost:
        return math.inf
    observed = (
        better.numerators[worse.denominators > better.denominators].sum() / better.failure_cost
    )
    unseen = float(gammaincinv(observed + 1, 1 - ALPHA) - observed)
    return better.count_failures_to_reach(factor * better.value) / unseen


def adjust_holm(p_values: list[float], family_size: int) -> list[float]:
    """Return `p_values` adjusted for `family_size` tests. The rest count as 1, conservatively."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    steps = np.take(p_values, order) * (family_size - np.arange(len(order)))
    adjusted[order] = np.minimum(np.maximum.accumulate(steps), 1)
    return list(map(float, adjusted))
