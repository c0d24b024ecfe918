"""Figures of replayed replicas."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.ticker import MaxNLocator

from lrtrain.fitting.validation import compute_outputs
from sweeps.analysis.design import group_by
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.experiments.replay import Replay
from sweeps.views.figures.canvas import Plot, StudyFigure, mask_infinite
from sweeps.views.figures.ranking_plots import COST_TITLE, get_error_title
from sweeps.views.figures.styles import Palette, Series, Trace
from sweeps.views.figures.ticks import set_log_scale

_NON_CURVE_COLUMNS = ("epoch", "cost", "weights")
_TITLES = {"cost": COST_TITLE, "gamma": "effective\nparameters"}
_GRID_POINTS = 120
_MAX_RADIUS_FACTOR = 3  # the contours' largest extent, as a multiple of the initial weights'


def plot_paths(analysis: StudyAnalysis, replays: list[Replay]) -> Iterator[tuple[str, Plot]]:
    """Yield the kind and the plot of each figure of `replays`, by the tasks of `analysis`."""
    palette = Palette(analysis)
    with_errors = (replay for replay in replays if not np.isnan(replay.path["error"]).all())
    for task, group in group_by(
        with_errors, lambda r: analysis.design.format_title(r.cell)
    ).items():
        title = f"{task}, start {group[0].replica}"
        caption = "Every step of each trainer from one start."
        yield "curves", Plot(title, caption, partial(_draw_curves, palette, group))
        if planar := [r for r in group if np.shape(r.path.get("weights", ()))[1:] == (2,)]:
            caption = "The paths from one start, over the contours of the error."
            yield "contours", Plot(title, caption, partial(_draw_contours, palette, planar))


def _draw_curves(palette: Palette, replays: list[Replay], figure: StudyFigure) -> None:
    tracked = (n for r in replays for n, v in r.path.items() if np.isfinite(v).sum() > 1)
    lengths = ("step_length" for replay in replays if "step_length" in replay.path)
    names = [n for n in dict.fromkeys(["error", *lengths, *tracked]) if n not in _NON_CURVE_COLUMNS]
    x_column = "epoch" if all(replay.has_epochs for replay in replays) else "cost"
    series = []
    for replay in replays:
        x = replay.path[x_column]
        columns = {name: mask_infinite(replay.path.get(name, x * np.nan)) for name in names}
        if (steps := columns.get("step_length")) is not None:
            steps[steps == 0] = np.nan  # as in the initial row
        series.append(_build_series(replay, [Trace(x, y) for y in columns.values()]))
    heights = [2.0] + [1.15] * (len(names) - 1)
    panels = figure.add_panels(0.5 + sum(heights), len(names), sharex=True, height_ratios=heights)
    palette.draw_lines(figure, series)
    titles = _TITLES | {"error": get_error_title(replays[0].cell)}
    for axes, name in zip(panels, names, strict=True):
        axes.set_ylabel(titles.get(name, name.replace("_", " ")))
        set_log_scale(axes.yaxis, max_ticks=5)
    ends = [max(replay.path[x_column][-1], 1) for replay in replays]
    if max(ends) > 20 * min(ends):  # a linear axis would hide a fast success beside a long failure
        panels[-1].set_xscale("symlog", linthresh=1, linscale=0.3)
        panels[-1].xaxis.set_major_formatter("{x:,.0f}")
        panels[-1].set_xlim(0, 1.2 * max(ends))
    else:
        panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[-1].set_xlabel(titles.get(x_column, x_column))
    figure.align_ylabels()


def _draw_contours(palette: Palette, replays: list[Replay], figure: StudyFigure) -> None:
    problem = replays[0].problem
    assert problem
    visited = np.concatenate([replay.path["weights"] for replay in replays])
    radius = max(problem.init_range, np.abs(visited[0]).max())
    visible = visited[(np.abs(visited) <= _MAX_RADIUS_FACTOR * radius).all(axis=1)]
    low, high = np.minimum(visible.min(0), -radius), np.maximum(visible.max(0), radius)
    x, y = np.linspace(low - 0.08 * (high - low), high + 0.08 * (high - low), _GRID_POINTS).T
    grid_weights = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    squared_errors = ((compute_outputs(problem, grid_weights) - problem.y) ** 2).sum(axis=2)
    errors = (squared_errors @ problem.pattern_weights).reshape(len(y), len(x))

    (axes,) = figure.add_panels(3.9)
    contours = axes.contourf(x, y, errors, 16, cmap="Greys", alpha=0.45)
    axes.contour(contours, colors="#909090", linewidths=0.3)
    figure.colorbar(contours, label=get_error_title(replays[0].cell))
    series = [_build_series(r, [Trace(*mask_infinite(r.path["weights"]).T)]) for r in replays]
    palette.draw_lines(figure, series, markevery=1, markersize=3)
    axes.plot(*visited[0], marker="*", color="black", mfc="white", markersize=12)
    axes.annotate("start", visited[0], (8, 6), textcoords="offset points")
    axes.set(xlabel="first weight", ylabel="second weight", xlim=x[[0, -1]], ylim=y[[0, -1]])
    axes.grid(False)


def _build_series(replay: Replay, traces: list[Trace]) -> Series:
    return Series(replay.cell, f"{replay.name}: {replay.outcome}", traces)
