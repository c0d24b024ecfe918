"""The metrics that an objective may name in a study of networks or of `@plugin.trainer`s."""

from dataclasses import replace
from functools import partial
from itertools import product

from lrtrain.core.errors import InputError, format_unknown_name
from sweeps.analysis.metrics import CV_LOSS, CV_RMSE, EXPECTED_COST, EXPECTED_SECONDS, SUCCESS_RATE
from sweeps.core.cells import Cell, Targets
from sweeps.core.experiment import ExperimentInputs
from sweeps.core.metric import Metric
from sweeps.core.objective import REPORTED_PREFIX, StudyObjective, create_mean_metric
from sweeps.study.document import Item
from sweeps.study.network_grids import NetworkGrid
from sweeps.study.objective_parsing import OBJECTIVE_KEYS, Direction, parse_objective

_COUNT_COLUMNS = ("epochs", "grad_evals", "error_evals")
_DECIDING_SETTINGS = ("goal", "goal_metric", "folds")
"""The settings that decide which metrics a cell has."""
_REQUIREMENTS = {
    **dict.fromkeys((SUCCESS_RATE.name, EXPECTED_COST.name, EXPECTED_SECONDS.name), "a goal"),
    **dict.fromkeys(("cv_score", CV_RMSE.name, CV_LOSS.name), "data with folds"),
    "misclassified": "goal_metric: misclassified",
}
_SYNONYMS = {"success": SUCCESS_RATE.name, "cost": EXPECTED_COST.name}


def parse_network_objective(
    grids: list[NetworkGrid], items: dict[str, Item]
) -> StudyObjective | None:
    """Return the objective in the study's `items`. Raise InputError unless all `grids` have it."""
    settings = {name for grid in grids for name in grid.items}  # a plug-in's may be `maximize`
    if not (items := {k: v for k, v in items.items() if k in OBJECTIVE_KEYS and k not in settings}):
        return None
    inputs, samples = ExperimentInputs(), []
    for grid in grids:
        axes = [v if key in _DECIDING_SETTINGS else v[:1] for key, v in grid.axes.items()]
        for values in product(*axes):
            cell = grid.create_cell(dict(zip(grid.axes, values, strict=True)), inputs)
            samples.append((grid, cell, getattr(inputs.data.get(cell.data), "targets", None)))
    return parse_objective(items, partial(_find_common_metric, samples))


def _find_common_metric(
    samples: list[tuple[NetworkGrid, Cell, Targets | None]], name: str, direction: Direction
) -> Metric:
    cells_by_metric = {
        _find_metric(grid, cell, targets, name, direction): cell for grid, cell, targets in samples
    }
    if len(cells_by_metric) > 1:
        first, second, *_ = (
            f"{cell.trainer_title} on {cell.problem_title}" for cell in cells_by_metric.values()
        )
        fix = "use expected_seconds" if name == EXPECTED_COST.name else "split the study"
        raise InputError(f"{name} has different units for {first} and for {second}; {fix}")
    return replace(next(iter(cells_by_metric)), direction=direction)


def _find_metric(
    grid: NetworkGrid, cell: Cell, targets: Targets | None, name: str, direction: Direction
) -> Metric:
    metrics = _list_metrics(grid, cell, targets)
    if name == "cv_score" and name in metrics and metrics[name].direction != direction:
        score = "an accuracy" if metrics[name].direction == "maximize" else "an RMSE"
        raise InputError(f"cv_score is {score} on {cell.problem_title}; minimize cv_error instead")
    if metric := metrics.get(_SYNONYMS.get(name, name)):
        return metric
    if targets and name.removeprefix("linear_").startswith("test_"):
        raise InputError(
            f"{name} is measured on the test rows, so selecting by it would bias it; "
            "minimize cv_error, which uses only the training rows"
        )
    is_python = bool(cell.plugin and cell.plugin.is_python)
    if name in _REQUIREMENTS and (cell.has_network or not is_python):
        raise InputError(
            f"{name} needs {_REQUIREMENTS[name]}, which {cell.problem_title} lacks; "
            f"choose from {', '.join(metrics)}"
        )
    if is_python:
        return create_mean_metric(name, direction)
    raise InputError(f"for {cell.trainer_title}, {format_unknown_name('metric', name, metrics)}")


def _list_metrics(grid: NetworkGrid, cell: Cell, targets: Targets | None) -> dict[str, Metric]:
    metrics: dict[str, Metric] = {}
    for metric in grid.experiment.get_metrics(cell, targets):
        metrics.setdefault(metric.name, metric)
    if not cell.has_network:  # its error is any number, which may have no geometric mean
        metrics["error"] = create_mean_metric("error", "minimize")
    metrics["seconds"] = create_mean_metric("seconds", "minimize")
    columns = {name: name for name in _COUNT_COLUMNS}
    if cell.settings.get("goal_metric") == "misclassified":
        columns["misclassified"] = "misclassified"
    for name in grid.trainer.subject.tracked:
        columns |= dict.fromkeys((REPORTED_PREFIX + name, name), REPORTED_PREFIX + name)
    metrics |= {n: Metric(n, n, column, comparison="difference") for n, column in columns.items()}
    if targets and CV_RMSE.name in metrics:
        direction: Direction = "maximize" if targets.classes else "minimize"
        metrics["cv_score"] = replace(
            create_mean_metric("cv_score", direction), numerator="cv_score"
        )
    return metrics
