"""The axes of metrics that a study names, and the marks of cells that cannot win."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.objective import StudyObjective
from sweeps.views.figures.canvas import mask_infinite, wrap_label
from sweeps.views.figures.ticks import set_metric_scale

FAILED, INFEASIBLE = "failed", "infeasible"
PRUNED_STYLE: dict[str, Any] = {"color": "#8c8c8c", "marker": "|", "markersize": 4, "linestyle": ""}
STATUS_STYLES: dict[str, dict[str, Any]] = {
    FAILED: {"marker": "x", "color": "#c00000", "markeredgewidth": 1.2, "linestyle": ""},
    INFEASIBLE: {"marker": "o", "color": "#b07000", "markerfacecolor": "white", "linestyle": ""},
}
_HALO = withStroke(linewidth=2.2, foreground="white")  # for the dark cells of a heat map
_STATUS_LABELS = {FAILED: "has failed runs", INFEASIBLE: "violates a constraint"}


@dataclass(frozen=True)
class MetricAxis:
    """The axis of the metric `name`, in a study with this `objective`."""

    name: str
    objective: StudyObjective | None

    @property
    def direction(self) -> str | None:
        """`minimize` or `maximize`, or None if the metric is neither optimised nor constrained."""
        metrics = self.objective.required_metrics if self.objective else []
        return next((metric.direction for metric in metrics if metric.name == self.name), None)

    def format_title(self, width: int) -> str:
        """Return the name, wrapped at `width`, above its direction or its bounds."""
        notes = [
            f"{'<' if c.metric.sign > 0 else '>'}{'=' * (not c.is_strict)} {c.bound:g}"
            for c in (self.objective.constraints if self.objective else [])
            if c.metric.name == self.name
        ]
        if self.objective and any(metric.name == self.name for metric in self.objective.metrics):
            notes = [f"{'higher' if self.direction == 'maximize' else 'lower'} is better"]
        title = wrap_label(self.name, width, max_lines=2)
        return f"{title}\n({', '.join(notes)})" if notes else title

    def format_axis(self, axis: Axis, values: Any, max_ticks: int, width: int) -> None:
        """Scale `axis` for `values` with about `max_ticks`, title it at `width`, draw bounds."""
        axis.set_label_text(self.format_title(width))
        draw_line = axis.axes.axvline if axis is axis.axes.xaxis else axis.axes.axhline
        bounds = [
            constraint.bound
            for constraint in (self.objective.constraints if self.objective else [])
            if constraint.metric.name == self.name
        ]
        for bound in bounds:
            draw_line(bound, color=STATUS_STYLES[INFEASIBLE]["color"], linestyle="--", lw=0.9)
        set_metric_scale(axis, mask_infinite([*values, *bounds]), max_ticks)


def get_status(analysis: StudyAnalysis, cell: Cell) -> str | None:
    """Return FAILED or INFEASIBLE if that keeps `cell` of `analysis` from winning, else None."""
    row = analysis.get_row(cell)
    if row.get("failed"):
        return FAILED
    return INFEASIBLE if row.get("feasible") is False else None


def mark_statuses(
    axes: Axes, statuses: list[str | None], x: Any, y: Any
) -> list[tuple[Artist, str]]:
    """Mark the points `x`, `y` of `axes` that have one of `statuses`; return legend entries."""
    entries: list[tuple[Artist, str]] = []
    for status, style in STATUS_STYLES.items():
        if (mask := np.array([s == status for s in statuses], bool)).any():
            axes.plot(
                np.asarray(x)[mask],
                np.asarray(y)[mask],
                markersize=6,
                zorder=3,
                path_effects=[_HALO],
                **style,
            )
            entries.append((Line2D([], [], **style), _STATUS_LABELS[status]))
    return entries
