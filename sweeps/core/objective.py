"""What a study maximises or minimises, as `study.json` stores it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sweeps.core.metric import Columns, Metric

FAILED_COLUMN = "failed"
"""The boolean replica column that is derived from the outcome `failed`."""
PRUNED_COLUMN = "pruned"
"""Is 1 for a run with the outcome `pruned`. It may be absent where there is none."""
REPORTED_PREFIX = "final_"
"""Precedes the name of a metric that user code reports, in the store's `metrics` map."""


@dataclass(frozen=True)
class Constraint:
    """A bound on the value of `metric`: an upper one if its direction is "minimize"."""

    metric: Metric
    bound: float
    is_strict: bool = False

    def __str__(self) -> str:
        relation = "<" if self.metric.direction == "minimize" else ">"
        return f"{self.metric.name} {relation}{'' if self.is_strict else '='} {self.bound:.12g}"

    def is_met_by(self, value: float) -> bool:
        """Return whether `value` of the metric is within the bound. NaN is not."""
        loss, max_loss = self.metric.sign * value, self.metric.sign * self.bound
        return loss < max_loss if self.is_strict else loss <= max_loss


@dataclass(frozen=True)
class StudyObjective:
    """The `maximize`, `minimize` and `constraints` keys of a study."""

    metrics: list[Metric]
    """Several give a Pareto front."""
    constraints: list[Constraint] = field(default_factory=list)

    @property
    def required_metrics(self) -> list[Metric]:
        """A run without a value for one of these has failed."""
        return [*self.metrics, *(constraint.metric for constraint in self.constraints)]


def get_metric_column(name: str) -> str:
    """Return the replica column of the metric that user code reports as `name`."""
    return name if name in ("error", "seconds") else f"{REPORTED_PREFIX}{name}"


def create_mean_metric(name: str, direction: Literal["minimize", "maximize"]) -> Metric:
    """Return the mean of the reported metric `name`, which is better in this `direction`."""
    unit = "seconds" * (name == "seconds")
    column = get_metric_column(name)
    return Metric(name, name, column, direction=direction, comparison="difference", unit=unit)


def find_failed_runs(columns: Columns, objective: StudyObjective | None) -> NDArray[np.bool_]:
    """Return which runs in `columns` failed, or completed without what `objective` requires."""
    run_count = len(next(iter(columns.values()), ()))
    is_failed = np.zeros(run_count, bool) | (columns.get(FAILED_COLUMN, 0) == 1)
    for metric in objective.required_metrics if objective else ():
        if metric.numerator:
            is_failed |= np.isnan(columns.get(metric.numerator, np.nan))
    return is_failed & (columns.get(PRUNED_COLUMN, 0) != 1)
