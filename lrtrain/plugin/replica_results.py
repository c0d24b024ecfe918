"""Turning what a Python trainer returns into a replica's result."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from reprlib import repr as abbreviate
from typing import Any

import numpy as np

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import Count, Parameter
from lrtrain.core.problem import Floats, Problem
from lrtrain.core.runs import Integers, Outcome, compute_cost, get_budget
from lrtrain.plugin.counted_network import Network, get_stopping_outcome
from lrtrain.trainers.jobs import Columns, Job

COUNT_NAMES = ("epochs", "grad_evals", "error_evals")
_COUNT_PARAMETERS = [Parameter(name, 0, Count(0, 2**53), "") for name in COUNT_NAMES]


@dataclass(frozen=True)
class ReplicaResult:
    outcome: Outcome
    counts: dict[str, int]
    error: float
    metrics: dict[str, float]
    weights: Floats
    """NaN where they are unknown."""
    curve: Floats
    """Pairs of a cost and an error."""

    def sample_curve(self, costs: Integers) -> Floats:
        """Return the error once each of `costs` was spent, and NaN before the first."""
        indices = np.searchsorted(self.curve[:, 0], costs, side="right")
        return np.append(math.nan, self.curve[:, 1])[indices]

    def build_path(self, job: Job | None, network: Network | None) -> Columns:
        """Return the improvements of the `network` of `job`, or else what the trainer reported."""
        total_cost = compute_cost(self.counts["grad_evals"], self.counts["error_evals"])
        has_only_weights = not (len(self.curve) or np.isnan(self.weights).all())
        if not (job and network and (network.is_used or has_only_weights)):
            costs, errors = self.curve.T if len(self.curve) else ([total_cost], [self.error])
            return {"cost": np.ceil(costs).astype(np.int64), "error": np.array(errors)}
        rows = list(network.path)
        job.check_path_size(len(network.progress))
        if not (rows and np.array_equal(self.weights, network.best_weights)):
            rows.append(np.hstack([self.counts["epochs"], total_cost, self.error, self.weights]))
        return job.split_path_columns(np.array(rows))


def parse_result(
    trainer: str, returned: object, problem: Problem | None, network: Network | None
) -> ReplicaResult:
    """Return the result of `trainer`, which `returned` this on `problem`, or raise InputError.

    What its `network` has measured takes precedence over what it reports.
    """
    if not isinstance(returned, Mapping | None):
        raise InputError(
            f"{trainer} must return a dict, such as {{'success': True}}; "
            f"found {abbreviate(returned)}"
        )
    report = dict(returned or {})
    counts: dict[str, Any] = {
        p.name: p.validate_value(_unwrap_scalar(report.pop(p.name, 0))) for p in _COUNT_PARAMETERS
    }
    counts = {name: max(count, getattr(network, name, 0)) for name, count in counts.items()}
    counts["epochs"] = counts["epochs"] or counts["grad_evals"]
    success, weights = report.pop("success", None), report.pop("weights", None)
    progress = network.progress if network and network.is_used else None
    curve = _parse_curve(report.pop("curve", progress))
    error = parse_metric("error", report.pop("error", curve[-1, 1] if len(curve) else None))
    metrics = {f"final_{name}": parse_metric(name, value) for name, value in report.items()}
    if network and (network.is_used or weights is not None):
        weights, outcome, error, metric = network.evaluate_result(weights)
        if network.problem.goal_metric != "sse":
            metrics[network.problem.goal_metric] = metric
    else:
        outcome = _get_reported_outcome(trainer, success, error, problem, network is not None)
        weights = np.full(problem.weight_count if problem else 0, math.nan)
    if network and outcome != Outcome.DIVERGED:
        excess = max(
            np.subtract((counts["epochs"], counts["error_evals"]), get_budget(network.problem))
        )
        if excess > 0 or (excess == 0 and outcome != Outcome.SUCCESS):
            outcome = Outcome.BUDGET
    return ReplicaResult(outcome, counts, error, metrics, np.array(weights, float), curve)


def parse_metric(name: object, value: Any) -> float:
    """Return the `value` of the metric `name`, such as a tensor, as a float or raise InputError."""
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"name a metric with letters, digits and underscores; found {name!r}")
    if not isinstance(scalar := _unwrap_scalar(value), Real | None):
        raise InputError(f"the metric {name} must be one number; found {abbreviate(value)}")
    return math.nan if scalar is None else float(scalar)


def _unwrap_scalar(value: Any) -> Any:
    """Return the only element of an array or a tensor, and any other `value` as it is."""
    with suppress(AttributeError, ValueError, TypeError, RuntimeError):
        return value.item()
    return value


def _get_reported_outcome(
    trainer: str, success: Any, error: float, problem: Problem | None, has_network: bool
) -> Outcome:
    if success is None and (problem is None or problem.goal is not None):
        if not (problem and has_network) or math.isnan(error) or problem.goal_metric != "sse":
            raise InputError(f"{trainer} did not say how it did; return a dict with 'success'")
        success = error <= (problem.goal or 0)
    if success is not None and (np.ndim(success) or success not in (True, False)):
        raise InputError(f"success must be True or False; found {abbreviate(success)}")
    if error == math.inf:
        return Outcome.DIVERGED
    if problem:
        return get_stopping_outcome(problem, bool(success))
    return Outcome.SUCCESS if success else Outcome.STALLED


def _parse_curve(curve: Any) -> Floats:
    if curve is None:
        return np.empty((0, 2))
    with suppress(ValueError, TypeError):
        pairs = np.array(curve, float).reshape(len(curve), 2)
        if (np.diff(pairs[:, 0]) >= 0).all():
            return pairs
    raise InputError(
        f"a curve is a list of (cost, error) pairs in order of cost; found {abbreviate(curve)}"
    )
