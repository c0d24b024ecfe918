"""Figures against the settings that a study sweeps."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize

from lrtrain.core.parameters import Value
from sweeps.analysis.design import (
    ComparisonGroup,
    Pivot,
    format_assignments,
    group_by,
    is_number,
    sort_unique,
)
from sweeps.analysis.optimum import Optimum, find_optima, find_range_setting
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import NO_PROBLEM, Cell, format_value
from sweeps.core.number_formats import format_number
from sweeps.views.figures.canvas import (
    Plot,
    StudyFigure,
    join_title,
    mask_infinite,
    show_message,
    wrap_label,
)
from sweeps.views.figures.metric_axes import get_status, mark_statuses
from sweeps.views.figures.plot_quantities import (
    NO_VALUE_MESSAGE,
    Panels,
    PlotQuantity,
    has_named_metrics,
    list_panels,
)
from sweeps.views.figures.styles import MAX_LABELED_SERIES, Palette, Series, Trace
from sweeps.views.figures.ticks import format_tick, has_log_range, set_log_scale

_MAX_LABELS = 12  # the most numbers that fit along an axis
_STRIP_ROW_INCHES = 0.13
_OPTIMA_NOTE = " The last panel marks each best value, on a bar over the values that tie with it."


def plot_sweeps(analysis: StudyAnalysis, by: str | None = None) -> Iterator[Plot]:
    """Yield plots of `analysis` against the setting `by`, or by default against each swept one."""
    design, stored = (
        analysis.design,
        list(filter(analysis.store.count_replicas, analysis.study.cells)),
    )
    range_setting = find_range_setting(analysis)

    @cache
    def get_optima() -> dict[Hashable, Optimum]:
        optima = find_optima(analysis, range_setting) if range_setting else []
        return {cell.identity: optimum for optimum in optima for cell in optimum.cells.values()}

    for name in [by] if by else _find_swept_settings(analysis, stored):
        is_setting = name not in ("problem", "trainer")
        for group in (
            design.build_comparison_groups(stored, name)
            if is_setting
            else [ComparisonGroup("", stored, ())]
        ):
            for pivot in design.build_pivots(group.cells, name, group.fixed_settings):
                rows = {label: row for label, row in pivot.rows.items() if by or len(row) > 1}
                columns = [c for c in pivot.columns if any(c in row for row in rows.values())]
                # The ranking already shows two goals, or two values of one trainer's own setting.
                is_shared = len(rows) == len(pivot.rows) and name != "goal"
                if by or is_shared or len(columns) > 2:
                    cells = [cell for row in rows.values() for cell in row.values()]
                    shown = Pivot(name, columns, rows)
                    has_optima = name == range_setting
                    for panels in list_panels(analysis, cells):
                        yield Plot(
                            f"{join_title(pivot.title, panels.title)}, by {name}".lstrip(", "),
                            f"Against {name}, with {panels.intervals}." + _OPTIMA_NOTE * has_optima,
                            partial(
                                _draw_sweep,
                                analysis,
                                shown,
                                panels,
                                get_optima if has_optima else dict,
                            ),
                            group=f"{name} {design.format_task(cells[0], [name])} {panels.title}",
                            sort_key=group.distance_from_center,
                        )


def _draw_sweep(
    analysis: StudyAnalysis,
    pivot: Pivot,
    panels: Panels,
    get_optima: Callable[[], dict[Hashable, Optimum]],
    figure: StudyFigure,
) -> None:
    quantities, optima = panels.quantities, get_optima()
    is_numeric = _has_numeric_axis(pivot)
    x: list[Any] = pivot.columns if is_numeric else list(range(len(pivot.columns)))
    positions = dict(zip(pivot.columns, x, strict=True))
    series = []
    for name, row in sorted(pivot.rows.items(), key=lambda item: _get_row_key(analysis, item[1])):
        row_cells = [row[column] for column in pivot.columns if column in row]
        row_x = [positions[column] for column in pivot.columns if column in row]
        traces = [Trace(row_x, *quantity.get_estimates(row_cells)) for quantity in quantities]
        series.append(Series(row_cells[0], name, traces))
    cells = [cell for row in pivot.rows.values() for cell in row.values()]
    cell_x = [positions[column] for row in pivot.rows.values() for column in row]
    statuses = [get_status(analysis, cell) for cell in cells]
    heights = [1.8] * len(quantities)
    heights += [0.25 + _STRIP_ROW_INCHES * min(len(series), MAX_LABELED_SERIES + 4)] * bool(optima)
    column_axes = figure.add_panels(
        0.7 + sum(heights), len(heights), sharex=True, height_ratios=heights
    )
    for axes, quantity in zip(column_axes, quantities, strict=False):
        marks = mark_statuses(axes, statuses, cell_x, quantity.get_values(cells))
    styles = Palette(analysis).draw_lines(figure, series, marks)
    for axes, quantity in zip(column_axes, quantities, strict=False):
        quantity.format_axis(axes.yaxis, cells, max_ticks=6, width=22 if panels.title else 30)
    axes = column_axes[-1]
    if optima:
        by_name = {item.name: optima[item.cell.identity] for item in series}
        _draw_optima(
            axes, {name: (by_name[name], style) for name, style in styles.items()}, positions
        )
    axes.set_xlabel(wrap_label(pivot.title, 40))
    if not is_numeric:
        _set_category_ticks(figure, axes.xaxis, pivot.columns)
    elif _is_geometric(x):
        set_log_scale(column_axes[0].xaxis)  # it is shared, and has all values
    elif len(x) <= _MAX_LABELS and (np.diff(x) > np.ptp(x) / 20).all():
        axes.set_xticks(x, [format_tick(float(f"{value:.3g}")) for value in x])
    figure.align_ylabels(column_axes[: len(quantities)])


def _draw_optima(
    axes: Axes, rows: dict[str, tuple[Optimum, dict[str, Any]]], positions: dict[Value, Any]
) -> None:
    """Draw each optimum of `rows` in its style: a marker at the best, on a bar over those tied."""
    spans = [[positions.get(o.tied_low), positions.get(o.tied_high)] for o, _ in rows.values()]
    colors = [style["color"] for _, style in rows.values()]
    low, high = mask_infinite(spans).T
    axes.hlines(range(len(rows)), low, high, colors=colors, lw=5, alpha=0.4)
    for row, (optimum, style) in enumerate(rows.values()):
        axes.plot(positions.get(optimum.best, np.nan), row, **style)
    axes.set_yticks(range(len(rows)), [wrap_label(name, 28, max_lines=1) for name in rows], size=7)
    axes.set(ylim=(len(rows) - 0.4, -0.6), ylabel="best")


def _has_numeric_axis(pivot: Pivot) -> bool:
    """Zero before a geometric sequence, as of a weight decay, fits on neither scale."""
    values: list[Any] = pivot.columns
    if pivot.title.endswith("seed") or not all(map(is_number, values)):
        return False
    return not (values[0] == 0 and len(values) > 2 and _is_geometric(values[1:]))


def _is_geometric(values: list[float]) -> bool:
    return bool(0 < values[0] < values[-1] / 20 and np.median(values) < 0.3 * values[-1])


def _get_row_key(analysis: StudyAnalysis, row: dict[Value, Cell]) -> float:
    """Sort the best `row` first, so that it is among those with a legend entry."""
    cells = list(row.values())
    if has_named_metrics(analysis, cells[0]):
        return _get_best_value(analysis, cells)
    values = [analysis.ranker.get_sample(cell).value for cell in cells]
    return float(np.log(np.clip(values, 1e-300, 1e300)).mean())


def _get_best_value(analysis: StudyAnalysis, cells: list[Cell]) -> float:
    """Return the best value of `cells`, signed so that lower is better; 0 if they are unranked."""
    if cells[0].is_black_box and not analysis.study.objective:
        return 0
    return min(s.metric.sign * s.value for s in map(analysis.ranker.get_sample, cells))


def plot_heatmaps(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield heat maps of each trainer of `analysis` over its two settings with the most values."""
    design, stored = analysis.design, filter(analysis.store.count_replicas, analysis.study.cells)
    for cells in group_by(
        stored, lambda cell: (design.format_task(cell), design.format_trainer(cell))
    ).values():
        swept = _find_swept_settings(analysis, cells)
        names = [
            name for name in swept if all(name in design.get_swept_settings(cell) for cell in cells)
        ][:2]
        for grid_cells in group_by(cells, partial(design.format_name, omit=names)).values():
            if len(names) < 2 or len(_find_swept_settings(analysis, grid_cells)) < 2:
                continue
            cell, (x, y) = grid_cells[0], names
            fixed = format_assignments(design.get_swept_settings(cell), names)
            title = " ".join([design.format_trainer(cell), *fixed])
            title += f" on {design.format_title(cell)}" * (cell.problem != NO_PROBLEM)
            is_ranked = analysis.study.objective or not cell.is_black_box
            scale = f"Brighter is {'better' if is_ranked else 'higher'}; white has no value."
            for panels in list_panels(analysis, grid_cells):
                yield Plot(
                    join_title(title, panels.title),
                    f"Against {x} and {y}. {scale}",
                    partial(_draw_heatmaps, analysis, grid_cells, panels.quantities, x, y),
                    group=f"{design.format_task(cell)} {panels.title}",
                    sort_key=_get_best_value(analysis, grid_cells),
                )


def _draw_heatmaps(
    analysis: StudyAnalysis,
    cells: list[Cell],
    quantities: list[PlotQuantity],
    x: str,
    y: str,
    figure: StudyFigure,
) -> None:
    columns, rows = (sort_unique(cell.settings[name] for cell in cells) for name in (x, y))
    indices = [(rows.index(cell.settings[y]), columns.index(cell.settings[x])) for cell in cells]
    statuses = [get_status(analysis, cell) for cell in cells]
    corner_y, corner_x = np.transpose(indices) + 0.3  # clear of the number at the centre
    height = min(2.3, max(1.7, 0.6 + 0.2 * len(rows)))
    panels = figure.add_panels(0.4 + height * len(quantities), len(quantities), sharex=True)
    for axes, quantity in zip(panels, quantities, strict=True):
        grid = np.full((len(rows), len(columns)), np.nan)
        grid[*np.transpose(indices)] = quantity.get_values(cells)
        _draw_grid(axes, 100 * grid if quantity.is_fraction else grid, quantity)
        legend = mark_statuses(axes, statuses, corner_x, corner_y)
        axes.set_ylabel(wrap_label(y, 20, max_lines=2))
        _set_category_ticks(figure, axes.yaxis, rows)
    panels[-1].set_xlabel(wrap_label(x, 44))
    _set_category_ticks(figure, panels[-1].xaxis, columns)
    figure.add_legend(legend)


def _draw_grid(axes: Axes, grid: Any, quantity: PlotQuantity) -> None:
    low, high = np.fmin.reduce(grid, axis=None), np.fmax.reduce(grid, axis=None)
    is_log = not quantity.is_fraction and 0 < low < high / 7
    label = quantity.title.removesuffix(" (evaluations)")
    if quantity.metric_axis:
        is_log, label = has_log_range(grid), quantity.metric_axis.format_title(20)
    norm = LogNorm(low, high) if is_log else Normalize()
    if quantity.is_fraction and low == high:
        norm = Normalize(0, 100)
    colormap = "viridis" if quantity.is_maximized else "viridis_r"
    mesh = axes.pcolormesh(*map(np.arange, grid.shape[::-1]), grid, cmap=colormap, norm=norm)
    axes.grid(False)
    bar = axes.figure.colorbar(mesh, label=label, aspect=12)
    if np.isnan(low):
        bar.set_ticks([])
        show_message(axes, NO_VALUE_MESSAGE)
    if isinstance(norm, LogNorm):
        ticks = [float(f"{value:.2g}") for value in np.geomspace(low, high, 9)[1::2]]
        bar.set_ticks(ticks, labels=list(map(format_tick, ticks)))
        bar.minorticks_off()
    if grid.shape[0] <= _MAX_LABELS and grid.shape[1] <= 8:
        for row, column in np.argwhere(~np.isnan(grid)):
            text = format_number(grid[row, column])
            color = (
                "black" if (norm(grid[row, column]) > 0.55) == quantity.is_maximized else "white"
            )
            axes.text(column, row, text, ha="center", va="center", color=color, size=7)


def _set_category_ticks(figure: StudyFigure, axis: Axis, values: list[Value]) -> None:
    """Label `axis` with as many of `values` as fit."""
    texts = [
        f"{value:.3g}" if isinstance(value, float) else format_value(value) for value in values
    ]
    labels = [wrap_label(text, 14, max_lines=2) for text in texts]
    label_width = 2 + max(len(line) for label in labels for line in label.split("\n"))
    is_x = axis is axis.axes.xaxis
    capacity = 60 // label_width if is_x else _MAX_LABELS
    if is_x and not all(map(is_number, values)) and len(labels) > capacity:
        labels, capacity = [wrap_label(text, 30, max_lines=1) for text in texts], 26
        figure.add_height(0.06 * max(map(len, labels)))
        axis.set_tick_params(labelrotation=90)
    step = math.ceil(len(labels) / capacity)
    axis.set_ticks(range(0, len(labels), step), labels[::step])


def _find_swept_settings(analysis: StudyAnalysis, cells: list[Cell]) -> list[str]:
    """Return the settings that vary among `cells`, those with the most values first."""
    values: dict[str, set[Value]] = {}
    searched = {key: search.ranges for search in analysis.study.searches for key in search.gains}
    for cell in cells:
        swept = analysis.design.get_swept_settings(cell) | analysis.design.get_task_settings(cell)
        # The members of a Pareto front differ in their searched values, which form no grid.
        omitted = searched.get(cell.key, {}) if cell.tuned else {}
        for name in (name for name in swept if name in cell.settings and name not in omitted):
            values.setdefault(name, set()).add(swept[name])
    return sorted((n for n in values if len(values[n]) > 1), key=lambda n: -len(values[n]))
