"""Lines and points drawn in each trainer's colour and marker."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.views.figures.canvas import StudyFigure, mask_infinite

COLORS = (  # noqa: SIM905
    "#0072b2 #e69f00 #009e73 #d55e00 #56b4e9 #cc79a7 #000000 #772200 #003355 #885566 "
    "#ccbb88 #666644 #8877ff #bb2288 #bb3300 #552233 #eeaacc #002299 #bb9955 #aa6688 "
    "#ff6688 #778844 #77aa99 #664466 #005533 #88ccaa #ff77dd #446688"
).split()
"""Okabe and Ito's palette without its yellow. Each further colour is the farthest from all before
it (CIEDE2000), in normal vision and in Machado's models of the three dichromacies."""
_MARKERS = "os^DvPX<>p*hd"
_DASHES: list[Any] = ["-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2, 3)), (0, (8, 2))]
MAX_LABELED_SERIES = 10
_MAX_MARKED_POINTS = 16
_GRAY_LINE, _GRAY_POINT = "#d0d0d0", "#a8a8a8"


@dataclass(frozen=True)
class Trace:
    """A line, with an optional band from `low` to `high`."""

    x: Any
    y: Any
    low: Any = None
    high: Any = None


@dataclass(frozen=True)
class Series:
    """A legend entry, with one trace for each panel."""

    cell: Cell
    name: str
    traces: list[Trace]


class Palette:
    """Styles assigned in the order of the whole study, so that no selection changes them."""

    def __init__(self, analysis: StudyAnalysis) -> None:
        self._cells = analysis.store.manifest.study.cells
        self._trainers = list(dict.fromkeys(cell.trainer for cell in self._cells))

    def get_style(self, cell: Cell) -> dict[str, Any]:
        """Return the colour and the marker of the trainer of `cell`."""
        return _get_indexed_style(self._trainers.index(cell.trainer))

    def draw_points(self, axes: Axes, cells: list[Cell], values: Any, low: Any, high: Any) -> None:
        """Draw a row in `axes` for each of `cells`: its `values` entry, from `low` to `high`."""
        colors = [self.get_style(cell)["color"] for cell in cells]
        axes.hlines(range(len(cells)), mask_infinite(low), mask_infinite(high), colors=colors)
        for row, (cell, value) in enumerate(zip(cells, mask_infinite(values), strict=True)):
            axes.plot(value, row, **self.get_style(cell))

    def draw_lines(
        self,
        figure: StudyFigure,
        series: list[Series],
        marks: Sequence[tuple[Artist, str]] = (),
        **options: Any,
    ) -> dict[str, dict[str, Any]]:
        """Draw `series` in the first panels of `figure`, with these `Line2D` `options`.

        Add a legend that ends with `marks`, and return the style of each series in it, by name.
        Only the first series get a style and a legend entry. More would be illegible, so are grey.
        """
        panels = figure.axes[: len(series[0].traces)]
        # The configurations of a single function have no trainers to tell apart by colour.
        is_uniform = series[0].cell.is_black_box and len(self._trainers) == 1
        max_variants = MAX_LABELED_SERIES if is_uniform else len(_DASHES)
        counts, labeled, gray = Counter[str](), list[Series](), list[Series]()
        max_labeled = MAX_LABELED_SERIES if len(series) > MAX_LABELED_SERIES + 4 else len(series)
        for item in series:
            counts[item.cell.trainer] += 1
            is_labeled = len(labeled) < max_labeled and counts[item.cell.trainer] <= max_variants
            (labeled if is_labeled else gray).append(item)
        # If its trainer has few variants, a cell keeps its dashes whichever of them are labeled.
        dashed = labeled + [item for item in gray if counts[item.cell.trainer] <= len(_DASHES)]
        dashed_cells = sorted((item.cell for item in dashed), key=self._cells.index)
        band_alpha = min(0.18, 0.9 / len(labeled))  # overlapping bands accumulate
        legend: list[tuple[Artist, str]] = []
        styles = {}
        for index, item in enumerate(sorted(labeled, key=lambda s: dashed_cells.index(s.cell))):
            variant = [c for c in dashed_cells if c.trainer == item.cell.trainer].index(item.cell)
            if is_uniform:
                style = _get_indexed_style(variant)
            else:
                style = self.get_style(item.cell) | {"linestyle": _DASHES[variant]}
                style["markerfacecolor"] = "white" if variant % 2 else style["color"]
            styles[item.name] = dict(style)
            for axes, trace in zip(panels, item.traces, strict=True):
                y = mask_infinite(trace.y)
                style["markevery"] = _choose_markers(y, phase=index / len(labeled))
                (line,) = axes.plot(trace.x, y, **style | options)
                if trace.low is not None:
                    band = mask_infinite([trace.low, trace.high])
                    step: Any = "post" if "drawstyle" in options else None
                    axes.fill_between(
                        trace.x,
                        band[0],
                        band[1],
                        step=step,
                        color=style["color"],
                        alpha=band_alpha,
                        lw=0,
                    )
                    if len(isolated := _find_isolated(y)):  # where the band has no width
                        x = np.take(trace.x, isolated)
                        axes.vlines(x, *band[:, isolated], color=style["color"], alpha=0.4, lw=1)
            legend.append((line, item.name))
        if gray:
            for axes, *traces in zip(panels, *(item.traces for item in gray), strict=True):
                paths = [_to_vertices(trace, "drawstyle" in options) for trace in traces]
                axes.add_collection(LineCollection(paths, colors=_GRAY_LINE, lw=0.6, zorder=1))
                if len(points := np.vstack([path[_find_isolated(path[:, 1])] for path in paths])):
                    axes.plot(*points.T, ".", color=_GRAY_POINT, zorder=1)
            legend.append((Line2D([], [], color=_GRAY_LINE), f"{len(gray)} more"))
        figure.add_legend([*legend, *marks])
        return styles


def _get_indexed_style(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "marker": _MARKERS[index % len(_MARKERS)]}


def _choose_markers(y: Floats, phase: float) -> list[int] | None:
    """Return a few indices where a long `y` changes, offset by `phase` to clear other lines'."""
    if len(y) <= _MAX_MARKED_POINTS:
        return None
    changes = np.flatnonzero(np.nan_to_num(np.diff(y))) + 1
    indices = changes if len(changes) else np.arange(len(y))
    selected = (indices[int((marker + phase) * len(indices) / 4)] for marker in range(4))
    return sorted(map(int, {*selected, *_find_isolated(y)}))


def _find_isolated(y: Floats) -> Integers:
    """Return the indices of the points of `y` with no neighbour, which a line does not show."""
    is_known = np.pad(~np.isnan(y), 1)
    return np.flatnonzero(is_known[1:-1] & ~is_known[:-2] & ~is_known[2:])


def _to_vertices(trace: Trace, is_stepped: bool) -> Floats:
    x, y = np.asarray(trace.x, float), mask_infinite(trace.y)
    return np.column_stack([x.repeat(2)[1:], y.repeat(2)[:-1]] if is_stepped else [x, y])
