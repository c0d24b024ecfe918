"""Figures of the best fit to a data set."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse

import numpy as np
from matplotlib.ticker import MaxNLocator

from sweeps.analysis.design import group_by
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell, Targets, group_by_task
from sweeps.experiments.replay import (
    compute_predictions,
    is_built_in,
    read_stored_row,
    replay_replica,
)
from sweeps.views.figures.canvas import Plot, StudyFigure, mask_infinite, wrap_label
from sweeps.views.figures.styles import Palette, Series, Trace
from sweeps.views.figures.ticks import set_log_scale

_MAX_REPLAY_SECONDS = 0.5
_MAX_POINTS = 2000
_MAX_TARGETS = 4
_MAX_ANNOTATED_CLASSES = 12
_EVIDENCE_TITLES = {"alpha": "alpha", "beta": "beta", "gamma": "effective\nparameters"}


def plot_confusion(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield the confusion matrix of the best cell of each classification task of `analysis`."""

    def draw_matrix(cell: Cell, classes: list[str], split: str, figure: StudyFigure) -> None:
        counts, indices = (
            analysis.compute_confusion_matrix(cell.key, split),
            np.arange(len(classes)),
        )
        (axes,) = figure.add_panels(min(4.4, 1.9 + 0.22 * len(classes)))
        mesh = axes.pcolormesh(indices, indices, counts, cmap="Blues", vmin=0)
        figure.colorbar(mesh, label=f"{split} rows")
        step = math.ceil(len(classes) / 20)
        labels = [wrap_label(name, 14, max_lines=1) for name in classes[::step]]
        is_vertical = len(labels) * (max(map(len, labels)) + 1) > 44
        axes.set_xticks(indices[::step], labels, rotation=90 * is_vertical)
        axes.set_yticks(indices[::step], labels)
        axes.set(xlabel="predicted", ylabel="actual", ylim=(len(classes) - 0.5, -0.5))
        axes.grid(False)
        for row, column in np.argwhere(counts) if len(classes) <= _MAX_ANNOTATED_CLASSES else ():
            count = counts[row, column]
            color = "white" if count > counts.max() / 2 else "black"
            text = f"{count:.{int(count < 100)}f}".removesuffix(".0")
            axes.text(column, row, text, ha="center", va="center", color=color, size=7)

    caption = "The best cell's confusion matrix, as a mean over its replicas."
    for title, cell, targets in _find_best_fits(analysis):
        split = "train" if analysis.get_row(cell).get("test_score") is None else "test"
        if targets.classes and analysis.get_row(cell).get(f"{split}_score") is not None:
            yield Plot(title, caption, partial(draw_matrix, cell, targets.classes, split))


def plot_predictions(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield predicted against actual values for the best cell of each regression of `analysis`."""

    def draw_predictions(cell: Cell, names: list[str], figure: StudyFigure) -> None:
        shape = (1, 1) if len(names) == 1 else (math.ceil(len(names) / 2), 2)
        panels = figure.add_panels(3.2 if len(names) == 1 else 2.4 * shape[0], *shape)
        test_style = Palette(analysis).get_style(cell)
        styles, handles = {"train": {"color": "#b8b8b8", "marker": "."}, "test": test_style}, {}
        for split, (actual, predicted) in compute_predictions(analysis, cell, 0).items():
            step = math.ceil(len(actual) / _MAX_POINTS)
            for target, axes in enumerate(panels[: len(names)]):
                points = actual[::step, target], mask_infinite(predicted[::step, target])
                (handles[split],) = axes.plot(*points, ls="", ms=3, **styles[split])
        for axes, name in zip(panels, names, strict=False):
            center = sum(axes.get_xlim()) / 2
            axes.axline((center, center), slope=1, color="black", linewidth=0.8)
            axes.set_xlabel(wrap_label(f"actual {name}", 30))
            axes.set_ylabel(wrap_label(f"predicted {name}", 30))
        for axes in panels[len(names) :]:
            axes.remove()
        figure.add_legend((handle, f"{split} rows") for split, handle in handles.items())

    caption = "Predicted against actual, for the best cell's first replica."
    for title, cell, targets in _find_best_fits(analysis):
        if not targets.classes and is_built_in(analysis, cell):
            draw = partial(draw_predictions, cell, targets.names[:_MAX_TARGETS])
            yield Plot(title, caption, draw, _is_slow(analysis, cell))


def plot_evidence(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield, for each task of `analysis`, the best fast-replaying cell of each Bayesian update."""

    def draw_evidence(cells: list[Cell], figure: StudyFigure) -> None:
        series = []
        for cell in cells:
            path = replay_replica(analysis, cell, 0).path
            traces = [Trace(path["epoch"], path[name]) for name in _EVIDENCE_TITLES]
            series.append(Series(cell, analysis.design.format_name(cell), traces))
        panels = figure.add_panels(4.0, len(_EVIDENCE_TITLES), sharex=True)
        Palette(analysis).draw_lines(figure, series)
        for axes, title in zip(panels, _EVIDENCE_TITLES.values(), strict=True):
            axes.set_ylabel(title)
        for axes in panels[:2]:
            set_log_scale(axes.yaxis, max_ticks=5)
        panels[-1].set_xlabel("epoch")
        panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.align_ylabels()

    caption = (
        "The first replica's weight precision alpha, noise precision beta and effective "
        "number of parameters."
    )
    is_slow = partial(_is_slow, analysis)
    for ranked in _rank_task_cells(analysis):
        bayesian = (
            cell for cell in ranked if analysis.get_row(cell).get("final_gamma") is not None
        )
        built_in = (cell for cell in bayesian if is_built_in(analysis, cell))
        variants = group_by(built_in, lambda cell: (cell.tuned, cell.settings["update"])).values()
        if cells := [next(filterfalse(is_slow, variant), variant[0]) for variant in variants]:
            title = analysis.design.format_title(cells[0])
            yield Plot(title, caption, partial(draw_evidence, cells), any(map(is_slow, cells)))


def _rank_task_cells(analysis: StudyAnalysis) -> Iterator[list[Cell]]:
    """Yield the cells of each task that has a finite result, best first."""
    for cells in group_by_task(list(filter(analysis.store.count_replicas, analysis.study.cells))):
        cells.sort(key=analysis.ranker.get_sort_key)
        errors = analysis.ranker.get_errors(cells[0])
        if math.isfinite((errors or analysis.ranker.get_sample(cells[0])).value):
            yield cells


def _find_best_fits(analysis: StudyAnalysis) -> Iterator[tuple[str, Cell, Targets]]:
    """Yield the title, the best cell and the targets of each task on a data set."""
    for best, *_ in _rank_task_cells(analysis):
        if targets := analysis.study.targets.get(best.data):
            yield (
                f"{analysis.design.format_name(best)} on {analysis.design.format_title(best)}",
                best,
                targets,
            )


def _is_slow(analysis: StudyAnalysis, cell: Cell) -> bool:
    return bool(read_stored_row(analysis, cell, 0)["seconds"] > _MAX_REPLAY_SECONDS)
