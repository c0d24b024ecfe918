"""Figures of the trade-off between the objectives of a study."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from lrtrain.core.problem import Floats
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.metric import Metric
from sweeps.core.search_records import SearchRecord, Trial
from sweeps.views.figures.canvas import Plot, StudyFigure, join_title, mask_infinite
from sweeps.views.figures.metric_axes import (
    FAILED,
    INFEASIBLE,
    STATUS_STYLES,
    MetricAxis,
    get_status,
    mark_statuses,
)
from sweeps.views.figures.plot_quantities import build_metric_quantity, list_cell_groups
from sweeps.views.figures.styles import COLORS, Palette

_MAX_OBJECTIVES = 4
_TRIAL_STYLE: dict[str, Any] = {"color": "#b0b0b0", "marker": ".", "linestyle": ""}
_OTHER_CELL_STYLE: dict[str, Any] = {"color": "#606060", "marker": "s", "markerfacecolor": "white"}
type _Legend = dict[str, Artist]


def plot_fronts(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield the Pareto front of each task of `analysis`, if it has several objectives.

    A search has a plot of its own if it has no front yet, or its trials average several problems.
    """
    study = analysis.study
    if not study.objective or len(metrics := study.objective.metrics) < 2:
        return
    front = {cell.identity for cell in analysis.find_best_cells()}
    remaining = [search for search in study.searches if search.trials]
    pairs = " A panel shows two objectives, in which a member of the front may look dominated."
    pairs *= len(metrics) > 2
    pairs += f" These are the first {_MAX_OBJECTIVES}." * (len(metrics) > _MAX_OBJECTIVES)
    for group in list_cell_groups(analysis):
        keys = {cell.key for cell in group.cells if cell.tuned}
        searches = [s for s in remaining if keys & s.gains.keys() and len(s.trials[0].cells) == 1]
        remaining = [search for search in remaining if search not in searches]
        members = [cell for cell in group.cells if cell.identity in front]
        caption = "The cells that no other beats in every objective, with 95% intervals."
        if searches:
            caption += " They ran on fresh seeds; the trials' values are optimistic."
        draw = partial(_draw_front, analysis, searches, group.cells, members)
        yield Plot(join_title(group.title, "Pareto front"), caption + pairs, draw)
    for search in remaining:
        caption = "Each trial's mean over its runs and problems. These values are optimistic."
        draw = partial(_draw_front, analysis, [search], [], [])
        yield Plot(f"trials of {search.title}", caption + pairs, draw)


def _draw_front(
    analysis: StudyAnalysis,
    searches: list[SearchRecord],
    cells: list[Cell],
    members: list[Cell],
    figure: StudyFigure,
) -> None:
    objective = analysis.study.objective
    assert objective
    pairs = list(combinations(objective.metrics[:_MAX_OBJECTIVES], 2))
    is_single, row_count = len(pairs) == 1, math.ceil(len(pairs) / 2)
    panels = figure.add_panels(3.5 if is_single else 2.3 * row_count, row_count, 2 - is_single)
    legend: _Legend = {}
    for axes, pair in zip(panels, pairs, strict=False):
        points = [_draw_trials(axes, pair, searches, bool(cells), legend)]
        if cells:
            points.append(_draw_cells(analysis, axes, pair, cells, members, legend))
        for axis, metric, values in zip(
            (axes.xaxis, axes.yaxis), pair, np.hstack(points), strict=True
        ):
            max_ticks, width = (7, 44) if is_single else (4, 24)
            MetricAxis(metric.name, objective).format_axis(axis, values, max_ticks, width)
    for axes in panels[len(pairs) :]:
        axes.remove()
    figure.add_legend((handle, label) for label, handle in legend.items())


def _draw_trials(
    axes: Axes,
    pair: tuple[Metric, Metric],
    searches: list[SearchRecord],
    has_cells: bool,
    legend: _Legend,
) -> Floats:
    """Draw the trials of `searches` that did not fail, and return their points (2 x trials)."""

    def get_points(trials: list[Trial]) -> Floats:
        return mask_infinite([[t.measures.get(metric.name) for t in trials] for metric in pair])

    trials = [trial for search in searches for trial in search.trials if not trial.failure_count]
    layers = {
        "trial": ([trial for trial in trials if trial.is_feasible], _TRIAL_STYLE),
        "infeasible trial": (
            [trial for trial in trials if not trial.is_feasible],
            STATUS_STYLES[INFEASIBLE] | {"markersize": 3, "markeredgewidth": 0.6},
        ),
        "trial on the confirmed front": (
            [s.trials[number] for s in searches for number in s.front if not has_cells],
            {"color": COLORS[0], "marker": "o", "linestyle": ""},
        ),
    }
    for label, (layer, style) in layers.items():
        if layer:
            (legend[label],) = axes.plot(*get_points(layer), **style)
    if failed_count := sum(len(search.trials) for search in searches) - len(trials):
        (legend[f"{failed_count:,} failed, not shown"],) = axes.plot([], **STATUS_STYLES[FAILED])
    return get_points(trials)


def _draw_cells(
    analysis: StudyAnalysis,
    axes: Axes,
    pair: tuple[Metric, Metric],
    cells: list[Cell],
    members: list[Cell],
    legend: _Legend,
) -> Floats:
    """Draw `cells`, with the `members` of the front in colour; return their points (2 x cells)."""
    (x, left, right), (y, bottom, top) = (
        build_metric_quantity(analysis, metric.name).get_estimates(cells) for metric in pair
    )
    palette, member_keys = Palette(analysis), {cell.key for cell in members}
    has_several_trainers = len({cell.trainer for cell in cells}) > 1
    layers: dict[str, tuple[dict[str, Any], list[int]]] = {}
    for index, cell in enumerate(cells):
        label, style = "dominated", _OTHER_CELL_STYLE
        if cell.key in member_keys:
            label = "confirmed front" if analysis.study.searches else "Pareto front"
            label += f": {cell.trainer}" * has_several_trainers
            style = palette.get_style(cell) | {"zorder": 3}
        elif analysis.design.format_trainer(cell) != cell.trainer_title and not cell.tuned:
            label = "defaults"
            style = _OTHER_CELL_STYLE | {"color": "black", "marker": "D"}
        elif get_status(analysis, cell):
            continue
        layers.setdefault(label, (style, []))[1].append(index)
    for label, (style, indices) in layers.items():
        axes.hlines(y[indices], left[indices], right[indices], colors=style["color"], lw=0.8)
        axes.vlines(x[indices], bottom[indices], top[indices], colors=style["color"], lw=0.8)
        (legend[label],) = axes.plot(x[indices], y[indices], linestyle="", **style)
    statuses = [get_status(analysis, cell) for cell in cells]
    legend |= {label: handle for handle, label in mark_statuses(axes, statuses, x, y)}
    if analysis.study.objective and len(analysis.study.objective.metrics) == 2:
        order = [i for i in np.argsort(pair[0].sign * x) if cells[i].key in member_keys]
        axes.step(x[order], y[order], where="post", color="#404040", lw=0.7, zorder=1)
    return np.array([x, y])
