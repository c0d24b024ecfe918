"""What a search needs of its objective, and the order of evaluated trials."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import le
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.core.metric import Metric
from sweeps.core.search_records import Gain
from sweeps.search.trial_samples import TrialSamples, count_replicas, has_common_seeds

NO_GAIN = Gain(None, None, None, is_significant=False)
_RACE_RESAMPLES = 200


@dataclass(frozen=True)
class Evaluation:
    """The result of a trial, as the sampler receives it."""

    losses: tuple[float, ...]
    """One for each metric of the objective. Lower is better, and a failed trial's are infinite."""
    violations: tuple[float, ...] = ()
    """One for each constraint: 0 if it is met, and otherwise positive."""
    failure_count: int = 0
    is_pruned: bool = False
    """If so, its loss is imputed, and its violations are 0 because they are unknown."""

    @property
    def is_feasible(self) -> bool:
        return not any(self.violations)

    @cached_property
    def sort_key(self) -> tuple[float, ...]:
        """Feasible trials come first, by loss; then infeasible ones, by violation; then failed."""
        return bool(self.failure_count), sum(self.violations), *self.losses

    def dominates(self, other: Self) -> bool:
        """Return whether it is better than `other` or equal to it, in every loss."""
        if self.sort_key[:2] != other.sort_key[:2]:
            return self.sort_key < other.sort_key
        return all(map(le, self.losses, other.losses))


@dataclass(frozen=True)
class ModelData:
    """A trial as a model of the objective reads it."""

    values: Floats
    """A row per problem, or one for all, and a column per replica. NaN marks a failed run."""
    successes: ArrayLike = True
    excesses: tuple[float, ...] = ()
    """How far each constraint's bound is exceeded: negative if it is met. Empty if unknown."""


class SearchObjective(Protocol):
    """Evaluates and compares trials. A comparison takes only trials without a failed run."""

    def evaluate_trial(self, trial: TrialSamples) -> Evaluation:
        """Return the evaluation of `trial` over all of its replicas."""

    def evaluate_eliminated(self, trial: TrialSamples, incumbent: TrialSamples) -> Evaluation:
        """Return the evaluation of a `trial` that lost to `incumbent` on the first replicas.

        Those may be easy or hard ones, so it is corrected by the incumbent's result on them,
        if the two have common seeds.
        """

    def create_model_data(self, trial: TrialSamples, evaluation: Evaluation) -> ModelData:
        """Return what a model learns from `trial`, which has this `evaluation` and may have failed.

        For a metric per success, the values are the costs of the runs.
        """

    def may_beat(self, challenger: TrialSamples, best: TrialSamples, probability: float) -> bool:
        """Return whether `challenger` beats `best` in resamples with this `probability`."""

    def is_tie(self, first: TrialSamples, second: TrialSamples) -> bool:
        """Return whether only a tie-break separates `first` and `second` on common replicas."""

    def has_noise(self, trial: TrialSamples) -> bool:
        """Return whether the replicas of `trial` differ, or must be assumed to."""

    def compute_recorded_values(self, trial: TrialSamples) -> dict[str, float]:
        """Return the finite `Trial.measures` of `trial`, averaged over its problems."""

    def describe_rejection(self, evaluation: Evaluation) -> str | None:
        """Return why no finalist wins if the best has this `evaluation`, or None if it wins."""

    def measure_gains(
        self, baseline: TrialSamples, tuned: TrialSamples
    ) -> tuple[Gain, list[Gain], list[str]]:
        """Return the gain of `tuned` over `baseline`, that on each problem, and any warnings."""

    def describe_violations(self, tuned: TrialSamples) -> list[str]:
        """Return a warning for each constraint that the confirmation runs `tuned` violate."""


def find_front[T](items: Iterable[T], get_evaluation: Callable[[T], Evaluation]) -> list[T]:
    """Return the `items` that no other dominates by `get_evaluation`, best first loss first.

    Of equal items it keeps the first. With one loss, that leaves one item.
    """
    front: list[T] = []
    for item in sorted(items, key=lambda item: get_evaluation(item).sort_key):
        evaluation = get_evaluation(item)
        if not any(get_evaluation(member).dominates(evaluation) for member in reversed(front)):
            front.append(item)
    return front


def create_gain(metric: Metric, value: float, low: float, high: float) -> Gain:
    """Return the gain `value` in `metric`, whose 95% interval is from `low` to `high`."""
    numbers = [float(x) if np.isfinite(x) else None for x in (value, low, high)]
    return Gain(numbers[0], numbers[1], numbers[2], is_significant=bool(low > metric.neutral))


def draw_comparison(first: TrialSamples, second: TrialSamples) -> tuple[Integers, Integers]:
    """Return resamples of `first` and of `second`: paired if they have common seeds."""
    counts = count_replicas(first), count_replicas(second)
    if has_common_seeds(first, second):
        counts = min(counts), min(counts)
    return draw_resamples(counts[0]), draw_resamples(counts[1])


@lru_cache(maxsize=8)
def draw_resamples(replica_count: int) -> Integers:
    """Return rows of `replica_count` replica indices. Stored searches replay only with these."""
    shape = _RACE_RESAMPLES, replica_count
    return np.random.default_rng(replica_count).integers(replica_count, size=shape)
