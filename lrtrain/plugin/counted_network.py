"""The error and gradient functions of a Python trainer, which count evaluations like the engine."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lrtrain.core.concurrency import Cancellation
from lrtrain.core.problem import Floats, Problem
from lrtrain.core.runs import Outcome, compute_cost, get_budget


class Stop(BaseException):
    """The goal is met or the budget is exhausted. `except Exception` does not catch it."""


def get_stopping_outcome(problem: Problem, is_solved: bool) -> Outcome:
    """Return the outcome of a trainer that stopped by itself on `problem`, given `is_solved`."""
    if problem.goal is None:
        return Outcome.CONVERGED
    return Outcome.SUCCESS if is_solved else Outcome.STALLED


class Network:
    """The objective function of one replica. It counts evaluations, and raises `Stop` to end it.

    The error at `start` is free. A gradient requires the error at the same point: unless that was
    the last point evaluated, the error is counted too, and the next request for it is free.

    Args:
        problem: The data, architecture, goal and budget.
        start: The initial flat weights, which are the same for every trainer in this replica.
        cancellation: Once it is cancelled, the next evaluation raises `Stop`.
        max_path_rows: The number of improvements to record in `path`.
    """

    def __init__(
        self,
        problem: Problem,
        start: Floats,
        cancellation: Cancellation | None = None,
        max_path_rows: int = 0,
    ) -> None:
        from lrtrain.engine.network.error_surface import ErrorSurface

        self.problem = problem
        self.start, self.best_weights = start.copy(), start.copy()
        self.grad_evals = self.error_evals = 0
        self.outcome: Outcome | None = None
        """None until the goal is met or the budget is exhausted."""
        self.progress: list[tuple[int, float]] = []
        """The cost and the summed squared error at each improvement."""
        self.path: list[Floats] = []
        """The epoch, cost, error and weights at the first `max_path_rows` improvements."""
        self._surface, self._max_path_rows = ErrorSurface(problem), max_path_rows
        self._cancellation = cancellation or Cancellation()
        self._max_epochs, self._max_evals = get_budget(problem)
        self._last_point, self._is_error_cached = b"", False
        self._objective = self._min_objective = math.inf
        self._evaluate_point(start)

    def error(self, weights: ArrayLike) -> float:
        """Return the summed squared error plus `problem.decay` times the summed squared weights.

        Args:
            weights: Flat weights, of the same shape as `start`.

        Raises:
            Stop: The goal is met, the budget is exhausted, or training was cancelled.
            ValueError: `weights` has the wrong shape.
        """
        point = self._validate_request(weights)
        if not (self._is_error_cached and point.tobytes() == self._last_point):
            self._count_evaluation(point)
        self._is_error_cached = False
        return self._objective

    def gradient(self, weights: ArrayLike) -> Floats:
        """Return the gradient of `error` at `weights`. It raises the same exceptions."""
        point = self._validate_request(weights)
        if point.tobytes() != self._last_point:
            self._count_evaluation(point)
        if self.grad_evals >= self._max_epochs or self.error_evals >= self._max_evals:
            self.outcome = Outcome.BUDGET
            raise Stop
        self.grad_evals += 1
        gradient = self._surface.compute_gradient()
        return gradient + 2 * self.problem.decay * point if self.problem.decay else gradient

    def error_and_gradient(self, weights: ArrayLike) -> tuple[float, Floats]:
        """Return `error(weights), gradient(weights)`."""
        return self.error(weights), self.gradient(weights)

    @property
    def is_used(self) -> bool:
        return bool(self.grad_evals or self.error_evals) or self.outcome is not None

    def evaluate_result(self, returned_weights: Any) -> tuple[Floats, Outcome, float, float]:
        """Return the final weights, outcome, error and goal metric. Trainers must not call this.

        The best weights replace the trainer's `returned_weights` if that is None, or after `Stop`.
        """
        uses_best = returned_weights is None or self.outcome is not None
        weights = self.best_weights if uses_best else self._validate_weights(returned_weights)
        error, metric = self._surface.evaluate_weights(weights)
        outcome = get_stopping_outcome(self.problem, metric <= (self.problem.goal or 0))
        has_diverged = uses_best and not math.isfinite(self._objective)
        if (has_diverged and outcome != Outcome.SUCCESS) or not math.isfinite(error):
            return weights, Outcome.DIVERGED, math.inf, math.nan
        return weights, outcome if self.outcome is None else self.outcome, error, metric

    def _validate_request(self, weights: ArrayLike) -> Floats:
        if self.outcome is not None or self._cancellation.flag[0]:
            raise Stop
        return self._validate_weights(weights)

    def _validate_weights(self, weights: ArrayLike) -> Floats:
        point, shape = np.asarray(weights, float), self.best_weights.shape
        if point.shape != shape:
            raise ValueError(f"weights must be flat, of shape {shape}; found {point.shape}")
        return point

    def _count_evaluation(self, point: Floats) -> None:
        if self.error_evals >= self._max_evals:
            self.outcome = Outcome.BUDGET
            raise Stop
        self.error_evals += 1
        self._evaluate_point(point)
        if self.outcome is not None:
            raise Stop

    def _evaluate_point(self, point: Floats) -> None:
        error, metric = self._surface.evaluate_weights(point)
        self._last_point, self._is_error_cached = point.tobytes(), True
        goal, decay = self.problem.goal, self.problem.decay
        self._objective = error + decay * float(point @ point) if decay else error
        if goal is not None and metric <= goal and math.isfinite(error):
            self.outcome = Outcome.SUCCESS
        if self._objective < self._min_objective or self.outcome is not None:
            self._min_objective, self.best_weights = self._objective, point.copy()
            self.progress.append((compute_cost(self.grad_evals, self.error_evals), error))
            if len(self.path) < self._max_path_rows:
                self.path.append(np.hstack([self.grad_evals, *self.progress[-1], point]))
