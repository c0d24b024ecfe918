"""Figures of the curves that user code reports, for cells and for the trials of a search."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from lrtrain.core.problem import Floats
from sweeps.analysis.learning_curves import Quartiles, read_cell_quartiles, read_trial_quartiles
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.search_records import STUDY_OBJECTIVE, SearchRecord, Trial
from sweeps.store.curve_reader import StepValues
from sweeps.store.schemas import CURVE_REPLICAS
from sweeps.views.figures.canvas import Plot, StudyFigure, join_title, mask_infinite
from sweeps.views.figures.metric_axes import PRUNED_STYLE, MetricAxis
from sweeps.views.figures.plot_quantities import list_cell_groups
from sweeps.views.figures.styles import COLORS, Palette, Series, Trace
from sweeps.views.figures.ticks import limit_outliers, set_linear_scale

_MAX_STEPS = 300
_MAX_CELLS, _MAX_TRIALS = 30, 100
_TRIAL_COLOR = "#c4c4c4"


def plot_reported_curves(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield a plot of each metric that `analysis` has curves of: by task, and then by search."""
    yield from _plot_cell_curves(analysis)
    for search in analysis.study.searches:
        if search.objective == STUDY_OBJECTIVE and search.trials and search.is_reported:
            yield from _plot_trial_curves(analysis, search)


def _plot_cell_curves(analysis: StudyAnalysis) -> Iterator[Plot]:
    def draw_cells(series: list[Series], axis: MetricAxis, figure: StudyFigure) -> None:
        figure.add_panels(2.7)
        Palette(analysis).draw_lines(figure, series)
        _format_axes(figure, axis, [item.traces[0].y for item in series])

    groups = [group for group in list_cell_groups(analysis) if group.cells[0].is_black_box]
    cells = [cell for group in groups for cell in group.cells[:_MAX_CELLS]]
    curves = {cell.key: q for cell, q in read_cell_quartiles(analysis.store, cells, _MAX_STEPS)}
    for group in groups:
        shown = [cell for cell in group.cells[:_MAX_CELLS] if cell.key in curves]
        for index, axis in enumerate(_list_axes(analysis, [curves[cell.key] for cell in shown])):
            series = [
                Series(cell, analysis.design.format_name(cell, group.fixed_settings), [trace])
                for cell in shown
                if (trace := _build_trace(curves[cell.key].get(axis.name)))
            ]
            caption = (
                f"The median of {axis.name} and its quartiles, over up to {CURVE_REPLICAS} runs "
                "that did not fail. A run keeps its latest report."
            )
            if len(group.cells) > _MAX_CELLS:
                order = "best" if analysis.study.objective else "first"
                caption += f" These are the {order} {_MAX_CELLS} of {len(group.cells):,} cells."
            task = analysis.design.format_task(shown[0])
            yield Plot(
                join_title(group.title, axis.name),
                caption,
                partial(draw_cells, series, axis),
                group=f"{task} {index}",
                sort_key=group.distance_from_center,
            )


def _plot_trial_curves(analysis: StudyAnalysis, search: SearchRecord) -> Iterator[Plot]:
    labels = {0: "defaults"} if search.has_baseline else {}
    if search.winner is not None:
        labels[search.winner] = "defaults, no gain found" if search.is_baseline_best else "winner"
    indices = np.linspace(0, len(search.trials) - 1, _MAX_TRIALS).round().astype(int)
    trials = [search.trials[index] for index in sorted({*indices, *labels})]
    counts = {trial.cells[0]: trial.replicas for trial in trials if trial.cells}
    curves = dict(read_trial_quartiles(analysis.store, counts, _MAX_STEPS))
    shown = [trial for trial in trials if trial.cells and trial.cells[0] in curves]

    def draw_trials(
        traces: list[tuple[Trial, Trace]], axis: MetricAxis, figure: StudyFigure
    ) -> None:
        (axes,) = figure.add_panels(2.7)
        paths = [np.column_stack([trace.x, mask_infinite(trace.y)]) for _, trace in traces]
        axes.add_collection(LineCollection(paths, colors=_TRIAL_COLOR, lw=0.6, zorder=1))
        legend: list[tuple[Artist, str]] = [(Line2D([], [], color=_TRIAL_COLOR), "trials")]
        if ends := [(trace.x[-1], trace.y[-1]) for trial, trace in traces if trial.is_pruned]:
            legend.append((axes.plot(*mask_infinite(ends).T, **PRUNED_STYLE)[0], "pruned"))
        for trial, trace in (pair for pair in traces if pair[0].number in labels):
            color, dashes = (COLORS[0], "-") if trial.number == search.winner else ("black", "--")
            (line,) = axes.plot(trace.x, mask_infinite(trace.y), color=color, linestyle=dashes)
            band = mask_infinite([trace.low, trace.high])
            axes.fill_between(trace.x, *band, color=color, alpha=0.18, lw=0)
            legend.append((line, f"{labels[trial.number]} (trial {trial.number})"))
        _format_axes(figure, axis, [trace.y for _, trace in traces])
        figure.add_legend(legend)

    for axis in _list_axes(analysis, list(curves.values())):
        traces = [(t, c) for t in shown if (c := _build_trace(curves[t.cells[0]].get(axis.name)))]
        caption = f"The median of {axis.name} in {len(traces):,} of {len(search.trials):,} trials"
        caption += ", on the first problem." if len(shown[0].cells) > 1 else "."
        title = join_title(f"trials of {search.title}", axis.name)
        yield Plot(title, caption, partial(draw_trials, traces, axis), group=title)


def _list_axes(analysis: StudyAnalysis, curves: list[Quartiles]) -> list[MetricAxis]:
    """Return the metrics of `curves` with several steps, those of the objective first."""
    names = dict.fromkeys(n for series in curves for n in series if len(series[n].steps) > 1)
    axes = [MetricAxis(name, analysis.study.objective) for name in names]
    return sorted(axes, key=lambda axis: axis.direction is None)


def _build_trace(series: StepValues | None) -> Trace | None:
    if series is None:
        return None
    low, median, high = series.values
    return Trace(series.steps, median, low, high)


def _format_axes(figure: StudyFigure, axis: MetricAxis, medians: list[Floats]) -> None:
    axes = figure.axes[0]
    axes.set_xlabel("step")
    set_linear_scale(axes.xaxis, max_ticks=7, is_whole=True)
    values = [mask_infinite(median) for median in medians]
    axis.format_axis(axes.yaxis, np.concatenate(values), max_ticks=7, width=36)
    limit_outliers(axes, values)
