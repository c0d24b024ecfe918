"""The interface between the solvers and a network: its loss, its gradient and its goal metric.

First-order solvers reach the network only through the three `evaluate_` kernels. Weights and
gradients cross the interface as padded rows of doubles, and `network` is opaque to the callers.

Another loss or precision supplies other routines and memory in `create_loss_fields`.

Levenberg-Marquardt also needs the Jacobian, so it reads `NetworkMemory` and assumes squared error.
"""

from typing import Any

from lrtrain.core.problem import Problem
from lrtrain.engine.compiler.compilation import call_routine, kernel
from lrtrain.engine.compiler.memory import Doubles, Struct
from lrtrain.engine.network import network_kernels, parallel_network
from lrtrain.engine.network.memory_layout import NetworkMemory, create_network


class NetworkLoss(Struct):
    """A network's working memory, and the addresses of the routines that evaluate it."""

    network: NetworkMemory
    error_routine: int
    gradient_routine: int
    metric_routine: int
    """Zero if the goal metric is the error itself."""


def create_loss_fields(problem: Problem, team_size: int) -> dict[str, Any]:
    """Return the fields of a `NetworkLoss` that evaluates `problem` on `team_size` threads."""
    network = create_network(problem)
    routines = parallel_network if team_size > 1 else network_kernels
    if team_size > 1:
        network = parallel_network.divide_network(problem, network, team_size)
    has_metric = problem.goal_metric != "sse"
    return {
        "network": network,
        "error_routine": routines.compute_error.address,
        "gradient_routine": routines.compute_gradient.address,
        "metric_routine": network_kernels.compute_misclassified.address if has_metric else 0,
    }


@kernel
def evaluate_error(loss: NetworkLoss, weights: Doubles) -> float:
    """Return the value of `loss` at `weights`, without decay. The network retains its outputs."""
    return call_routine(loss.error_routine, loss.network, weights)


@kernel
def evaluate_gradient(loss: NetworkLoss, weights: Doubles, gradient: Doubles) -> float:
    """Fill `gradient` for `loss` at the last evaluated `weights`, and return its squared norm."""
    return call_routine(loss.gradient_routine, loss.network, weights, gradient)


@kernel
def evaluate_metric(loss: NetworkLoss) -> float:
    """Return the goal metric of `loss` at the last evaluated weights. It needs `metric_routine`."""
    return call_routine(loss.metric_routine, loss.network)
