"""The number of replicas that estimates a success rate to a requested precision."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from sweeps.analysis.statistics import compute_wilson_interval
from sweeps.core.cells import Cell
from sweeps.store.reader import Store

_INITIAL_REPLICAS = 100


@dataclass(frozen=True)
class Precision:
    """The requested half-width of a success rate's interval, and the maximum replica count."""

    half_width: float
    max_replicas: int

    def iterate_counts(self) -> Iterator[int]:
        """Yield the replica counts at which the precision is checked, doubling to the maximum."""
        count = _INITIAL_REPLICAS
        while count < self.max_replicas:
            yield count
            count *= 2
        yield self.max_replicas

    def get_required_replicas(self, success: NDArray[Any]) -> int:
        """Return the first count that is precise enough, or that exceeds the `success` flags."""
        return next(
            count
            for count in self.iterate_counts()
            if count > len(success) or self._is_sufficient(int(success[:count].sum()), count)
        )

    def estimate_replicas(self, rate: float) -> int:
        """Return the replica count that the success `rate` would require."""
        return next(n for n in self.iterate_counts() if self._is_sufficient(round(rate * n), n))

    def _is_sufficient(self, successes: int, count: int) -> bool:
        low, high = compute_wilson_interval(successes, count)
        return count == self.max_replicas or high - low <= 2 * self.half_width


def apply_precisions(
    cells: list[Cell], precisions: dict[str, Precision], directory: Path
) -> list[Cell]:
    """Return `cells` with the replicas that `precisions` require, given those in `directory`."""
    adaptive = [
        replace(c, replicas=precisions[c.key].max_replicas) for c in cells if c.key in precisions
    ]
    required = {
        cell.key: precisions[cell.key].get_required_replicas(rows["success"].to_numpy())
        for cell, rows in Store(directory, adaptive).read_replicas(adaptive, ["success"])
    }
    return [replace(cell, replicas=required.get(cell.key, cell.replicas)) for cell in cells]
