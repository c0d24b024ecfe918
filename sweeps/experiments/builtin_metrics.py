"""The metrics of a network's training and of a Python trainer."""

from dataclasses import replace

from lrtrain.trainers.levenberg_marquardt import LevenbergMarquardt
from lrtrain.trainers.trainer_registry import TRAINERS
from sweeps.analysis import metrics
from sweeps.core.cells import Cell, Targets
from sweeps.core.metric import Metric

_JACOBIAN_COST = replace(metrics.EXPECTED_COST, basis="Jacobians")


def get_network_metrics(cell: Cell, targets: Targets | None) -> list[Metric]:
    """Return the metrics of a compiled trainer's `cell` with `targets`, preferred ones first."""
    uses_jacobians = isinstance(TRAINERS.get(cell.trainer), LevenbergMarquardt)
    cost = _JACOBIAN_COST if uses_jacobians else metrics.EXPECTED_COST
    return _list_metrics(cell, targets, [cost, metrics.EXPECTED_SECONDS])


def get_function_metrics(cell: Cell, targets: Targets | None) -> list[Metric]:
    """Return the metrics of a Python trainer's `cell` with `targets`, preferred ones first."""
    return _list_metrics(
        cell, targets, [metrics.EXPECTED_COST, metrics.EXPECTED_SECONDS, metrics.EXPECTED_TRIES]
    )


def _list_metrics(cell: Cell, targets: Targets | None, costs: list[Metric]) -> list[Metric]:
    available = [*costs, metrics.SUCCESS_RATE] if metrics.has_goal(cell) else []
    if targets and cell.settings.get("folds"):
        available += [
            metrics.CV_ERROR_RATE if targets.classes else metrics.CV_RMSE,
            metrics.CV_LOSS,
        ]
    return [*available, metrics.FINAL_ERROR]
