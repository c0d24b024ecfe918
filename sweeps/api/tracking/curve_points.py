"""The learning curves of cells and trials, as points of MLflow metrics."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.analysis.learning_curves import read_cell_quartiles, read_trial_quartiles
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.api.tracking.child_runs import ChildRun
from sweeps.api.tracking.run_store import MetricPoint, sanitize_key
from sweeps.core.cells import Cell, deduplicate_cells

CURVE_PREFIX = "curve/"

_MAX_CELL_STEPS, _MAX_TRIAL_STEPS = 200, 50

type _Curve = tuple[str, str, Integers, Floats]
"""A cell's key, and the name, steps and values of one of its curves."""


def read_curve_points(
    analysis: StudyAnalysis, runs: list[ChildRun]
) -> dict[str, list[MetricPoint]]:
    """Return the finite points of the curves of `runs` in `analysis`, by the key of the run."""
    cells = deduplicate_cells([run.source for run in runs if isinstance(run.source, Cell)])
    cell_points = _collect_points(_read_cell_curves(analysis, cells))
    trials = [run for run in runs if not isinstance(run.source, Cell) and len(run.cell_keys) == 1]
    trial_points = _collect_points(_read_trial_curves(analysis, trials))
    return {
        run.key: (cell_points if isinstance(run.source, Cell) else trial_points)[run.cell_keys[0]]
        for run in runs
    }


def _collect_points(curves: Iterator[_Curve]) -> dict[str, list[MetricPoint]]:
    points: dict[str, list[MetricPoint]] = defaultdict(list)
    for cell_key, name, steps, values in curves:
        key, mask = sanitize_key(CURVE_PREFIX + name), np.isfinite(values)
        pairs = zip(values[mask].tolist(), steps[mask].tolist(), strict=True)
        points[cell_key] += [(key, value, step) for value, step in pairs]
    return points


def _read_cell_curves(analysis: StudyAnalysis, cells: list[Cell]) -> Iterator[_Curve]:
    black_boxes = [cell for cell in cells if cell.is_black_box]
    for cell, quartiles in read_cell_quartiles(analysis.store, black_boxes, _MAX_CELL_STEPS):
        for name, (steps, rows) in quartiles.items():
            for suffix, values in zip(("q1", "median", "q3"), rows, strict=True):
                yield cell.key, f"{name}_{suffix}", steps, values
    if trainers := [cell for cell in cells if not cell.is_black_box]:
        yield from _read_trainer_curves(analysis, trainers)


def _read_trainer_curves(analysis: StudyAnalysis, cells: list[Cell]) -> Iterator[_Curve]:
    table = analysis.build_curves(cells)
    costs, names = table["cost"].to_numpy(), table.column_names
    columns = {n: table[n].to_numpy().astype(float) for n in names[names.index("cost") + 1 :]}
    if "error_median" in columns:
        with np.errstate(divide="ignore", invalid="ignore"):
            columns["log10_error_median"] = np.log10(columns["error_median"])
    stop = 0
    for key, rows in groupby(table["cell"].to_pylist()):
        start, stop = stop, stop + len(list(rows))
        for name, column in columns.items():
            values = column[start:stop]
            # MLflow's axis is linear, so a constant tail up to the budget would compress the curve.
            length = np.flatnonzero(values != values[-1]).max(initial=-1) + 2
            yield key, name, costs[start:stop][:length], values[:length]


def _read_trial_curves(analysis: StudyAnalysis, trials: list[ChildRun]) -> Iterator[_Curve]:
    """Yield the medians of what the `trials` of a function or a command reported."""
    if all(cell.is_black_box for cell in analysis.study.cells):
        counts = {trial.cell_keys[0]: trial.replica_count for trial in trials}
        for key, quartiles in read_trial_quartiles(analysis.store, counts, _MAX_TRIAL_STEPS):
            for name, (steps, rows) in quartiles.items():
                yield key, f"{name}_median", steps, rows[1]
