"""The thresholds at which a worker ends a trial's first run, and the exception that ends it."""

import math
from bisect import bisect_right
from dataclasses import dataclass

_DAMPING = 0.75
"""The fraction of the gain of its latest doubling of steps that a run may repeat in later ones."""

type Points = list[tuple[int, float]]
"""The steps and values of a run's reports of one metric."""


class Pruned(BaseException):
    """Raised by `report` to end a run that a search with `prune: true` has abandoned.

    Like `KeyboardInterrupt`, it passes through `except Exception`. Code may catch it to clean up:
    the run then stays pruned, whatever it reports, returns or raises.
    """


@dataclass(frozen=True)
class PruningRule:
    """Plain data, so that a worker needs neither Optuna nor a connection to the search.

    These field names are serialized in the manifest.
    """

    metric: str
    sign: int
    """The factor that turns `metric` into a loss, where lower is better."""
    steps: list[int]
    """The ascending checkpoints. A run is judged at its first report at or after each."""
    max_losses: list[float]
    """At each of `steps`, the threshold for a run's lowest loss so far."""
    start_step: int
    """The step at which a run has done no work."""
    final_step: int
    final_loss: float
    """That of the reference trials at `final_step`, which a run must be able to reach."""

    def count_checkpoints(self, step: int) -> int:
        """Return how many checkpoints a run has reached at `step`."""
        return bisect_right(self.steps, step)

    def describe_pruning(self, points: Points) -> str | None:
        """Return why a run is pruned at the last of its `points`, a checkpoint; None if it is not.

        It must both miss the threshold and improve too slowly to reach `final_loss`, because the
        best settings are often not the fastest starters.
        """
        step, loss = points[-1][0], self._find_lowest_loss(points)
        max_loss = self._get_max_loss(step)
        if loss <= max_loss or self._extrapolate_loss(points) <= self.final_loss:
            return None
        return (
            f"Pruned at step {step}: its best {self.metric} is {self.sign * loss:.6g} where the "
            f"threshold is {self.sign * max_loss:.6g}, and it improves too slowly to reach "
            f"{self.sign * self.final_loss:.6g}."
        )

    def impute_final_loss(self, points: Points) -> float:
        """Return `final_loss` plus the gap between a pruned run's `points` and the threshold."""
        return self.final_loss + self._find_lowest_loss(points) - self._get_max_loss(points[-1][0])

    def _get_max_loss(self, step: int) -> float:
        return self.max_losses[self.count_checkpoints(step) - 1]

    def _extrapolate_loss(self, points: Points) -> float:
        """Return an optimistic loss at `final_step`, linear in the logarithm of the steps."""
        work = max(points[-1][0] - self.start_step, 1)
        first_half = [point for point in points if point[0] <= self.start_step + work / 2]
        loss = self._find_lowest_loss(points)
        gain = self._find_lowest_loss(first_half or points[:1]) - loss
        doubling_count = max(math.log2((self.final_step - self.start_step) / work), 0)
        return loss - _DAMPING * doubling_count * gain if math.isfinite(gain) else loss

    def _find_lowest_loss(self, points: Points) -> float:
        losses = (self.sign * value for _, value in points if not math.isnan(value))
        return float(min(losses, default=math.inf))
