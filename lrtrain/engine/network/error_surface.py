"""Evaluate a network's error and gradient from Python."""

from lrtrain.core.problem import Floats, Problem
from lrtrain.engine.network.memory_layout import allocate_weights, create_network
from lrtrain.engine.network.network_kernels import (
    compute_error,
    compute_gradient,
    compute_misclassified,
)


class ErrorSurface:
    def __init__(self, problem: Problem) -> None:
        network, count = create_network(problem), problem.weight_count
        weights, gradient = allocate_weights(problem), allocate_weights(problem)
        self._weights, self._gradient = weights[:count], gradient[:count]
        self._compute_error = compute_error.bind_arguments(network, weights)
        self._fill_gradient = compute_gradient.bind_arguments(network, weights, gradient)
        self._compute_metric = None
        if problem.goal_metric != "sse":
            self._compute_metric = compute_misclassified.bind_arguments(network)

    def evaluate_weights(self, weights: Floats) -> tuple[float, float]:
        """Return the summed squared error and the goal metric at `weights`."""
        self._weights[:] = weights
        error = self._compute_error()
        return error, self._compute_metric() if self._compute_metric else error

    def compute_gradient(self) -> Floats:
        """Return the gradient of the error at the most recently evaluated weights."""
        self._fill_gradient()
        return self._gradient.copy()
