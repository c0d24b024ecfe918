"""The results of training, and the cost model that counts evaluations."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.problem import Floats, Problem

Integers = NDArray[np.int64]

NUMERICS_VERSION = 1
"""Incremented when any result changes, even by one bit, so that stored results are never mixed."""
GRADIENT_COST = 3
"""The cost of one gradient evaluation, in error evaluations."""
MAX_LINE_SEARCH_TRIALS = 60
"""The number of trial points after which a line search fails."""
CURVE_POINTS = 64
PATH_LEADING_COLUMNS = ("epoch", "cost", "error")


class Outcome(IntEnum):
    """The reason for which a replica terminated."""

    SUCCESS = 0
    BUDGET = 1
    STALLED = 2
    DIVERGED = 3
    CONVERGED = 4
    """The problem has no goal, and the trainer met its own convergence criterion."""


OUTCOME_NAMES = np.array([outcome.name.lower() for outcome in Outcome])


@dataclass(frozen=True, repr=False)
class Runs:
    """The results of `train`. Each array has one entry per replica; `len` is the replica count."""

    outcome_code: NDArray[np.int8]
    epochs: Integers
    grad_evals: Integers
    error_evals: Integers
    error: Floats
    """The summed squared error at the final weights; infinite after divergence."""
    seconds: Floats
    metrics: dict[str, Floats]
    """Additional final values by name, such as the fraction `misclassified`."""
    weights: Floats
    """The final flat weights. The array has no rows if `keep_weights=False`."""
    curves: dict[str, Floats]
    """The `error` and the trainer's tracked values at `curve_costs`, for the first replicas."""
    curve_costs: Integers
    path: dict[str, NDArray[Any]] = field(default_factory=dict)
    """With `path=True`, one row for the start and one per step: `epoch`, `cost`, `error`,
    `step_length`, `weights` and the trainer's tracked values. A Python trainer that does not use
    its `network` may provide only `cost` and `error`."""

    @property
    def outcome(self) -> NDArray[np.str_]:
        """`success`, `budget`, `stalled`, `diverged` or `converged`."""
        return np.take(OUTCOME_NAMES, self.outcome_code)

    @property
    def success(self) -> NDArray[np.bool_]:
        return np.asarray(self.outcome_code == Outcome.SUCCESS)

    @property
    def cost(self) -> Integers:
        return compute_cost(self.grad_evals, self.error_evals)

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Return the concatenation of `parts`, which must have the same trainer and budget."""

        def concatenate_values(values: list[Any]) -> Any:
            if isinstance(values[0], dict):
                return {key: concatenate_values([v[key] for v in values]) for key in values[0]}
            return np.concatenate(values)

        fields = concatenate_values([vars(part) for part in parts])
        return cls(**fields | {"curve_costs": parts[0].curve_costs})

    def __len__(self) -> int:
        return len(self.error)

    def __repr__(self) -> str:
        return f"<Runs: {self.success.sum()} of {len(self)} replicas succeeded>"


def compute_cost[T: (int, Integers)](grad_evals: T, error_evals: T) -> T:
    """Return the total cost of `grad_evals` and `error_evals`, in error evaluations."""
    return GRADIENT_COST * grad_evals + error_evals


def get_budget(problem: Problem) -> tuple[int, int]:
    """Return the maximum numbers of epochs and of error evaluations in a replica of `problem`."""
    epochs = min(limit for limit in (problem.max_epochs, problem.max_evals) if limit)
    return epochs, problem.max_evals or MAX_LINE_SEARCH_TRIALS * epochs


def compute_curve_costs(problem: Problem) -> Integers:
    """Return the costs at which curves are recorded, up to the total budget of `problem`."""
    return space_costs(compute_cost(*get_budget(problem)))


def space_costs(max_cost: int) -> Integers:
    """Return strictly increasing costs, log-spaced from 1 to `max_cost`."""
    indices = np.arange(CURVE_POINTS)
    return np.array(np.maximum(np.rint(max_cost ** (indices / indices[-1])), indices + 1), np.int64)
