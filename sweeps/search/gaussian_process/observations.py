"""What a finished trial tells the model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lrtrain.core.problem import Floats


@dataclass(frozen=True)
class Observation:
    """A trial's summary. Each array has an entry per problem."""

    seed_group: int
    run_count: int
    """The number of replicas on each problem."""
    success_rates: Floats
    success_means: Floats
    """The mean value of the runs that succeeded, where lower is better, or NaN."""
    failure_means: Floats
    """The mean value of those that did not, or NaN."""
    violations: dict[str, float]
    """By constraint, a noisy value whose mean must be at most 0."""

    @classmethod
    @np.errstate(all="ignore")
    def from_runs(
        cls, seed_group: int, values: ArrayLike, successes: ArrayLike, violations: dict[str, float]
    ) -> Self:
        """Summarise `values` and `successes`, which have a row per problem and a column per run."""
        values = np.asarray(values, float)
        has_value, is_success = ~np.isnan(values), np.asarray(successes, bool)
        masks = np.array([has_value & is_success, has_value & ~is_success])
        success_means, failure_means = np.where(masks, values, 0).sum(axis=2) / masks.sum(axis=2)
        rates = masks[0].mean(axis=1)
        return cls(seed_group, values.shape[1], rates, success_means, failure_means, violations)
