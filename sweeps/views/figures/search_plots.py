"""Figures of a search: its history, its importances and its slices."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.analysis.selection import is_search_result
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import format_value
from sweeps.core.metric import Metric
from sweeps.core.objective import StudyObjective
from sweeps.core.search_records import STUDY_OBJECTIVE, SearchRecord
from sweeps.views.figures.canvas import Plot, StudyFigure, mask_infinite, show_message, wrap_label
from sweeps.views.figures.gain_plots import get_gain_key, get_search_metrics
from sweeps.views.figures.metric_axes import (
    FAILED,
    INFEASIBLE,
    PRUNED_STYLE,
    STATUS_STYLES,
    MetricAxis,
)
from sweeps.views.figures.styles import COLORS, Palette
from sweeps.views.figures.ticks import set_linear_scale, set_log_scale, set_percent_scale
from sweeps.views.tables.search_summaries import describe_progress

_MAX_SLICES, _MAX_CHOICE_LABELS = 6, 12
_OUTLIER_FACTOR = 5
"""A trial is off a linear scale if it is this many times further from the best than the median."""
_STOPPED_STYLE: dict[str, Any] = {"color": "#b8b8b8", "marker": ".", "linestyle": ""}
_HOLLOW_STYLE: dict[str, Any] = {"color": "black", "markerfacecolor": "white", "linestyle": ""}


def plot_searches(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield a plot of the trials of each search of `analysis` that has any, for each objective."""
    study = analysis.study
    for search in (search for search in study.searches if search.trials and search.is_reported):
        cells = (c for c in study.cells if is_search_result(search, c, analysis.get_experiment))
        style = next(map(Palette(analysis).get_style, cells), {"color": COLORS[0], "marker": "o"})
        objective = study.objective if search.objective == STUDY_OBJECTIVE else None
        setting, runs = ("parameter", "runs") if objective else ("setting", "starts")
        caption = (
            f"The trials in order, each {setting}'s importance, and the trials against each "
            f"{setting}. These {runs} chose the winner, so they flatter it, and a trial that "
            "stopped early saw only a few of them. The worst trials may lie off the scale."
        )
        state = ""
        if search.is_unfinished:
            state, caption = ", unfinished", f"{describe_progress(search)} {caption}"
        elif search.is_objective_constant:
            state = ": the objective never varied"
        elif search.is_baseline_best:
            state = ": no gain found"
        metrics = get_search_metrics(analysis, search.objective)
        for metric in metrics:
            title = search.title + f": {metric.name}" * bool(objective) + state
            draw = partial(_draw_search, TrialPoints(search, metric, objective, style))
            sort_key = get_gain_key(search.gain.value) if search.gain else 0
            yield Plot(title, caption, draw, sort_key=sort_key)


class TrialPoints:
    """The trials of `search` in one `metric` of its study's `objective`, drawn in this `style`."""

    def __init__(
        self,
        search: SearchRecord,
        metric: Metric,
        objective: StudyObjective | None,
        style: dict[str, Any],
    ) -> None:
        self.search, self.metric, self.objective, self.style = search, metric, objective, style
        trials = search.trials
        self.is_failed = np.array([trial.failure_count > 0 for trial in trials])
        self.is_pruned = np.array([trial.is_pruned for trial in trials])
        self.is_infeasible = ~self.is_failed & [not trial.is_feasible for trial in trials]
        self.y = mask_infinite([trial.measures.get(metric.name) for trial in trials])
        self.y[self.is_failed] = np.nan
        counts = np.array([trial.replicas for trial in trials]) * ~(self.is_failed | self.is_pruned)
        self.is_complete = ~self.is_infeasible & (counts == max(1, counts.max()))
        self.legend: dict[str, Artist] = {}

    def compute_best_so_far(self) -> Floats:
        """Return the value of the best trial up to each trial, or NaN while there is none."""
        scores = np.array([trial.score for trial in self.search.trials])
        if self.objective:  # a trial that stopped early may have seen only easy seeds
            scores = np.where(self.is_complete, self.metric.sign * self.y, np.nan)
        is_record = scores < np.fmin.accumulate(np.r_[np.inf, scores])[:-1]
        indices: Integers = np.maximum.accumulate(np.where(is_record, np.arange(len(scores)), -1))
        return np.asarray(np.r_[self.y, np.nan][indices])

    def draw_best_so_far(self, axes: Axes) -> None:
        """Draw in `axes` the value of the best trial up to each trial."""
        best = self.compute_best_so_far()
        lines = axes.step(range(len(best)), best, where="post", color=self.style["color"])
        self.legend["best so far"] = lines[0]

    def draw_points(self, axes: Axes, x: Floats) -> None:
        """Draw the trials in `axes` against `x`, which is NaN for those to omit."""
        search, numbers = self.search, np.arange(len(x))
        is_stopped = ~(self.is_complete | self.is_failed | self.is_infeasible | self.is_pruned)
        has_winner = not (search.is_objective_constant or search.is_baseline_best)
        winners = [search.winner] if has_winner and search.winner is not None else []
        layers = {
            "stopped early": (is_stopped, _STOPPED_STYLE),
            "pruned (last report)": (self.is_pruned, PRUNED_STYLE),
            INFEASIBLE: (self.is_infeasible, STATUS_STYLES[INFEASIBLE] | {"markersize": 3.5}),
            "ran in full": (self.is_complete, self.style | {"linestyle": "", "markersize": 3.5}),
            "defaults": (
                search.has_baseline & (numbers == 0),
                _HOLLOW_STYLE | {"marker": "s", "markersize": 6},
            ),
            "confirmed front" if search.front else "winner": (
                np.isin(numbers, search.front or winners),
                _HOLLOW_STYLE | {"marker": "*", "markersize": 8 if search.front else 11},
            ),
        }
        for label, (mask, style) in layers.items():
            if mask.any():
                (self.legend[label],) = axes.plot(x[mask], self.y[mask], **style)
        axes.update_datalim(np.column_stack([x, x]), updatey=False)
        if self.objective:
            self._format_metric_axis(axes)
        else:
            self._format_builtin_axis(axes)
        self._mark_worse_edge(axes, x)

    def _format_metric_axis(self, axes: Axes) -> None:
        sign, y = self.metric.sign, self.y
        MetricAxis(self.metric.name, self.objective).format_axis(axes.yaxis, y, 5, width=20)
        if np.isnan(y).all():
            show_message(axes, "no trial has a value")
            axes.set_yticks([])
        elif axes.get_yscale() == "linear":
            best, median = np.nanquantile(sign * y, [0, 0.5])
            kept = [0] * self.search.has_baseline + [self.search.winner or 0]
            limit = np.nanmax([best + _OUTLIER_FACTOR * (median - best), *sign * y[kept]])
            if best < limit and best + 2 * (limit - best) < np.nanmax(sign * y):
                margin = (limit - best) / 12
                axes.set_ylim(*sorted([sign * (best - margin), sign * (limit + margin)]))

    def _mark_worse_edge(self, axes: Axes, x: Floats) -> None:
        """Mark the failed trials and those off the scale, at the worse end of the y axis."""
        sign, y, (low, high) = self.metric.sign, self.y, axes.get_ylim()
        off_scale_style = _STOPPED_STYLE | {"marker": "^" if sign > 0 else "v", "markersize": 3.5}
        for label, mask, style in (
            ("off the scale", (y < low) | (y > high), off_scale_style),
            (FAILED, self.is_failed, STATUS_STYLES[FAILED] | {"markersize": 4}),
        ):
            if len(shown := x[mask & ~np.isnan(x)]):
                edge = np.full(len(shown), float(sign > 0))
                transform = axes.get_xaxis_transform()
                lines = axes.plot(shown, edge, transform=transform, clip_on=False, **style)
                lines[0].set(in_layout=False, zorder=3)
                self.legend[label] = lines[0]

    def _format_builtin_axis(self, axes: Axes) -> None:
        y, is_rate = self.y, self.search.objective == "success"
        axes.set_ylabel("success (%)" if is_rate else self.metric.title)
        if np.isnan(y).all():
            show_message(axes, "no trial succeeded")
        elif is_rate:
            set_percent_scale(axes.yaxis)
        else:
            low, high = np.nanmin(y), np.fmax(3 * np.nanquantile(y, 0.75), 1.2 * y[0])
            if is_clipped := 0 < low < high < np.nanmax(y):
                axes.yaxis.set_data_interval(low, high, ignore=True)
            set_log_scale(axes.yaxis, max_ticks=5)
            if is_clipped:
                axes.set_ylim(low * (low / high) ** 0.12, high)


def _draw_search(points: TrialPoints, figure: StudyFigure) -> None:
    search = points.search
    names = sorted(search.ranges, key=lambda name: -search.importances.get(name, 0))[:_MAX_SLICES]
    row_count = 1 + math.ceil(len(names) / 2)
    figure.add_height(1.85 * row_count)
    grid = figure.add_gridspec(row_count, 2)
    is_first = not points.objective or points.metric == points.objective.metrics[0]
    has_importances = is_first and len(search.importances) > 1
    history = figure.add_subplot(grid[0, 0] if has_importances else grid[0, :])
    points.draw_best_so_far(history)
    points.draw_points(history, np.arange(len(search.trials), dtype=float))
    history.set_xlabel("trial")
    history.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    if has_importances:
        axes = figure.add_subplot(grid[0, 1])
        fractions = [search.importances.get(name, 0) for name in names]
        axes.barh(range(len(names)), fractions, 0.6, color=points.style["color"])
        axes.set_yticks(range(len(names)), [wrap_label(name, 14, 1) for name in names])
        axes.set(xlabel="importance (%)", ylim=(len(names) - 0.4, -0.6))
        axes.set_ylabel("parameter" if points.objective else "setting")
        set_percent_scale(axes.xaxis)
    for index, name in enumerate(names):
        location = grid[1, :] if len(names) == 1 else grid[1 + index // 2, index % 2]
        _draw_slice(points, name, figure.add_subplot(location), figure)
    figure.add_legend((handle, label) for label, handle in points.legend.items())


def _draw_slice(points: TrialPoints, name: str, axes: Axes, figure: StudyFigure) -> None:
    """Draw the trials in which the parameter `name` is active against its value."""
    trials, domain = points.search.trials, points.search.ranges[name]
    values = [trial.values[name] for trial in trials if name in trial.values]
    is_active = np.array([name in trial.values for trial in trials])
    x = np.full(len(trials), np.nan)
    if domain.choices is None:
        x[is_active] = mask_infinite([None if isinstance(v, str) else v for v in values])
        points.draw_points(axes, x)
        set_linear_scale(axes.xaxis, max_ticks=5, is_whole=domain.is_whole)
        if domain.log:
            set_log_scale(axes.xaxis, max_ticks=4)
    else:
        choices = list(dict.fromkeys([*domain.choices, *values]))
        x[is_active] = list(map(choices.index, values))
        points.draw_points(axes, x)
        step = math.ceil(len(choices) / _MAX_CHOICE_LABELS)
        labels = [wrap_label(format_value(choice), 12, 1) for choice in choices[::step]]
        width = max(map(len, labels))
        is_vertical = len(labels) * (width + 1) > 26
        axes.set_xticks(range(0, len(choices), step), labels, rotation=90 * is_vertical)
        axes.set_xlim(-0.5, len(choices) - 0.5)
        figure.add_height(0.04 * width * is_vertical)
    activity = f"\n(active in {len(values):,} of {len(trials):,} trials)" * (not is_active.all())
    axes.set_xlabel(wrap_label(name, 26, max_lines=2) + activity)
