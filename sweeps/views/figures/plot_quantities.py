"""The quantities that figures show for a cell, each with its interval."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axis import Axis

from lrtrain.core.problem import Floats
from sweeps.analysis.design import ComparisonGroup
from sweeps.analysis.metrics import FINAL_ERROR
from sweeps.analysis.paired_tests import compute_interval
from sweeps.analysis.repeats import RepeatedSample
from sweeps.analysis.samples import Sample
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.views.figures.canvas import mask_infinite, show_message, wrap_label
from sweeps.views.figures.metric_axes import MetricAxis
from sweeps.views.figures.ticks import set_log_scale, set_percent_scale

NO_VALUE_MESSAGE = "no finite value"
_MAX_PANELS = 3


@dataclass(frozen=True)
class PlotQuantity:
    """A titled function of a cell, with its interval."""

    title: str
    get_value: Callable[[Cell], float | None]
    get_interval: Callable[[Cell], tuple[float, float]] = lambda _: (np.nan, np.nan)
    is_fraction: bool = False
    metric_axis: MetricAxis | None = None
    """None for a built-in quantity of a network."""

    @property
    def is_maximized(self) -> bool:
        """Whether higher values are better, or at least not known to be worse."""
        return self.metric_axis.direction != "minimize" if self.metric_axis else self.is_fraction

    def get_values(self, cells: list[Cell]) -> Floats:
        """Return the value of each of `cells`, or NaN where it is not finite."""
        return mask_infinite(list(map(self.get_value, cells)))

    def get_estimates(self, cells: list[Cell]) -> tuple[Floats, Floats, Floats]:
        """Return the values of `cells`, and the lower and upper bounds of their intervals."""
        low, high = mask_infinite(list(map(self.get_interval, cells))).T
        return self.get_values(cells), low, high

    def format_axis(self, axis: Axis, cells: list[Cell], max_ticks: int, width: int) -> None:
        """Give `axis` about `max_ticks` ticks for `cells`, and a title wrapped at `width`."""
        axis.set_label_text(wrap_label(self.title, width))
        if self.metric_axis:
            self.metric_axis.format_axis(axis, self.get_values(cells), max_ticks, width)
        elif self.is_fraction:
            set_percent_scale(axis)
        else:
            set_log_scale(axis, max_ticks)
        if np.isnan(self.get_values(cells)).all():
            show_message(axis.axes, NO_VALUE_MESSAGE)
            axis.set_ticks([])


@dataclass(frozen=True)
class Panels:
    """The `quantities` of one figure, and the words that describe their `intervals`."""

    quantities: list[PlotQuantity]
    intervals: str
    title: str = ""
    """What distinguishes the figure among several of the same cells."""


def has_named_metrics(analysis: StudyAnalysis, cell: Cell) -> bool:
    """Return whether `cell` of `analysis` is shown in the user's metrics, not success and cost."""
    return cell.is_black_box or analysis.study.objective is not None


def list_cell_groups(analysis: StudyAnalysis) -> list[ComparisonGroup]:
    """Return the groups of the stored cells of `analysis`, each best first if it is ranked."""
    ranks = {
        candidate.cell.identity: rank
        for ranking in analysis.ranker.rankings
        for rank, candidate in enumerate(ranking.candidates)
    }
    return [
        replace(group, cells=sorted(stored, key=lambda cell: ranks.get(cell.identity, len(ranks))))
        for group in analysis.design.build_comparison_groups(analysis.study.cells)
        if (stored := list(filter(analysis.store.count_replicas, group.cells)))
    ]


def list_panels(analysis: StudyAnalysis, cells: list[Cell]) -> list[Panels]:
    """Return the panels of each figure of the stored `cells` of `analysis`.

    The metrics of an objective share figures. Without one, each reported metric has its own.
    """
    if not any(has_named_metrics(analysis, cell) for cell in cells):
        return [Panels(*_choose_builtin_quantities(analysis, cells))]
    if objective := analysis.study.objective:
        names = list(dict.fromkeys(metric.name for metric in objective.required_metrics))
        chunks = [names[i : i + _MAX_PANELS] for i in range(0, len(names), _MAX_PANELS)]
    else:
        rows = list(map(analysis.get_row, cells))
        chunks = [
            [name]
            for name in analysis.metric_names
            if any(row.get(f"{name}_mean") is not None for row in rows)
        ]
    return [
        Panels(
            [build_metric_quantity(analysis, name) for name in chunk],
            "95% intervals",
            ", ".join(chunk),
        )
        for chunk in chunks
    ]


def build_metric_quantity(analysis: StudyAnalysis, name: str) -> PlotQuantity:
    """Return the metric `name` of the summary of `analysis`."""

    def get_statistic(cell: Cell, statistic: str) -> Any:
        return analysis.get_verdict_row(cell).get(f"{name}_{statistic}")

    return PlotQuantity(
        name,
        lambda cell: get_statistic(cell, "mean"),
        lambda cell: (get_statistic(cell, "low"), get_statistic(cell, "high")),
        metric_axis=MetricAxis(name, analysis.study.objective),
    )


def _choose_builtin_quantities(
    analysis: StudyAnalysis, cells: list[Cell]
) -> tuple[list[PlotQuantity], str]:
    rankings, get_row = analysis.ranker, analysis.get_row
    metric = rankings.get_metric(cells[0])
    title = metric.title + f" ({metric.unit})" * metric.is_per_success
    ranked = _build_bootstrapped(title, rankings.get_verdict_sample)
    if len({(m.name, m.unit) for m in map(rankings.get_metric, cells)}) > 1:  # no common axis
        ranked = PlotQuantity("median error", lambda cell: get_row(cell)["error_median"])
        if not all(rankings.get_metric(cell).is_per_success for cell in cells):
            return [ranked], "no intervals"
    if metric.is_per_success:
        success = PlotQuantity(
            "success (%)",
            lambda cell: get_row(cell)["success_rate"],
            lambda cell: (get_row(cell)["success_low"], get_row(cell)["success_high"]),
            is_fraction=True,
        )
        errors = {cell.key: sample for cell in cells if (sample := rankings.get_errors(cell))}
        if all(cell.key in errors for cell in cells):
            ranked = _build_bootstrapped(FINAL_ERROR.title, lambda cell: errors[cell.key])
            if np.isnan(ranked.get_values(cells)).all():
                return [success], "95% Wilson intervals"
        return [success, ranked], "95% Wilson and bootstrap intervals"
    if metric is FINAL_ERROR or any(get_row(cell).get("test_score") is None for cell in cells):
        return [ranked], "95% bootstrap intervals"

    def compute_quartiles(cell: Cell) -> tuple[float, float]:
        scores = analysis.read_reported_values(cell)["test_score"]
        return tuple(np.quantile(scores, [0.25, 0.75], method="nearest"))

    has_classes = bool(analysis.study.targets[cells[0].data].classes)
    title = "test accuracy (%)" if has_classes else "test RMSE"
    test = PlotQuantity(title, lambda c: get_row(c)["test_score"], compute_quartiles, has_classes)
    return [ranked, test], "a 95% bootstrap interval for validation, and quartiles for the test"


def _build_bootstrapped(title: str, get_sample: Callable[[Cell], Sample]) -> PlotQuantity:
    def get_interval(cell: Cell) -> tuple[float, float]:
        if isinstance(sample := get_sample(cell), RepeatedSample):
            return sample.interval
        return compute_interval(sample.resample_values())

    return PlotQuantity(title, lambda cell: get_sample(cell).value, get_interval)
