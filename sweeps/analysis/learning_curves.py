"""The quartiles of learning curves over the replicas of a cell, and their table."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.analysis.result_tables import prepend_settings
from sweeps.analysis.statistics import COUNT_COLUMNS, compute_quartiles
from sweeps.core.cells import Cell, deduplicate_cells
from sweeps.core.metric import Columns
from sweeps.store.curve_reader import MAX_STEPS, StepValues, read_aligned_curves
from sweeps.store.reader import COST_COLUMN, Store, decode_columns

type Quartiles = dict[str, StepValues]
"""By series name, three rows of values: the first quartile, the median and the third quartile."""


def read_cell_quartiles(
    store: Store, cells: list[Cell], max_steps: int = MAX_STEPS
) -> Iterator[tuple[Cell, Quartiles]]:
    """Yield, in any order, those `cells` with curves in `store`, each with up to `max_steps`."""
    by_key = {cell.key: cell for cell in deduplicate_cells(cells)}
    counts = {key: cell.replicas for key, cell in by_key.items()}
    for key, series in read_aligned_curves(store, counts, max_steps):
        # For a trainer, NaN means no error to show, and sorts last. For a run, no report so far.
        summarise = _compute_reported_quartiles if by_key[key].is_black_box else compute_quartiles
        yield by_key[key], {n: StepValues(s, summarise(v)) for n, (s, v) in series.items()}


def read_trial_quartiles(
    store: Store, replica_counts: Mapping[str, int], max_steps: int
) -> Iterator[tuple[str, Quartiles]]:
    """Yield the keys of `replica_counts` with curves in `store`, each with up to `max_steps`."""
    for key, series in read_aligned_curves(store, replica_counts, max_steps):
        yield (
            key,
            {n: StepValues(s, _compute_reported_quartiles(v)) for n, (s, v) in series.items()},
        )


def build_curve_table(store: Store, cells: list[Cell]) -> pa.Table:
    """Return one row for each of `cells` and each step or cost at which `store` has its curves."""
    no_steps = np.empty(0, np.int64)
    columns: dict[str, Columns] = {cell.key: {_get_axis_name(cell): no_steps} for cell in cells}
    for cell, quartiles in read_cell_quartiles(store, cells):
        columns[cell.key] = _join_series(_get_axis_name(cell), quartiles)
    trained = deduplicate_cells([cell for cell in cells if not cell.is_black_box])
    for cell, rows in store.read_replicas(trained, ["success", *COUNT_COLUMNS]):
        costs = columns[cell.key]["cost"]
        solved = _compute_solved_fractions(rows, costs)
        columns[cell.key] = {"cost": costs, "solved": solved} | columns[cell.key]
    tables = [
        pa.table({name: pa.array(v, from_pandas=True) for name, v in columns[cell.key].items()})
        for cell in cells
    ]
    curves = pa.concat_tables(tables or [pa.table({"step": no_steps})], promote_options="default")
    table = prepend_settings(cells, curves, list(map(len, tables)))
    settings = table.column_names[: -curves.num_columns]
    names = [f"parameters.{name}" if name in curves.column_names else name for name in settings]
    return table.rename_columns(names + curves.column_names)


def _get_axis_name(cell: Cell) -> str:
    return "step" if cell.is_black_box else "cost"


def _join_series(axis_name: str, quartiles: Quartiles) -> Columns:
    """Return columns over the steps of all series, with NaN at a step that a series lacks."""
    steps = np.unique(np.concatenate([series.steps for series in quartiles.values()]))
    columns: Columns = {axis_name: steps}
    for name, series in quartiles.items():
        values = np.full((3, len(steps)), np.nan)
        values[:, np.searchsorted(steps, series.steps)] = series.values
        columns |= zip((f"{name}_{q}" for q in ("q1", "median", "q3")), values, strict=True)
    return columns


def _compute_reported_quartiles(curves: Floats) -> Floats:
    """Return the quartiles of each column of `curves`, over its values that are not NaN."""
    ordered, counts = np.sort(curves, axis=0), (~np.isnan(curves)).sum(axis=0)
    quartiles = np.full((3, len(counts)), np.nan)
    for count in np.unique(counts[counts > 0]):
        quartiles[:, counts == count] = compute_quartiles(ordered[:count, counts == count])
    return quartiles


def _compute_solved_fractions(rows: pa.Table, cost_limits: Integers) -> Floats:
    """Return the fraction of `rows` that succeeded within each limit; NaN if there is no goal."""
    if rows["success"].null_count or not len(rows):
        return np.full(len(cost_limits), np.nan)
    columns = decode_columns(rows)
    costs = np.sort(columns[COST_COLUMN][columns["success"]])
    return np.searchsorted(costs, cost_limits, side="right") / len(rows)
