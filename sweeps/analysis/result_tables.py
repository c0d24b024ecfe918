"""Arrow tables of a study's cells, replicas and trials."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from sweeps.analysis.design import is_number
from sweeps.analysis.scoring import is_internal
from sweeps.core.cells import NO_PROBLEM, Cell, Study, deduplicate_cells, format_value
from sweeps.core.objective import FAILED_COLUMN, REPORTED_PREFIX, find_failed_runs
from sweeps.core.search_records import STUDY_OBJECTIVE, SearchRecord, Trial
from sweeps.store.reader import Store, decode_columns, decode_metrics
from sweeps.store.schemas import SCHEMAS

UNFINISHED_COLUMN = "search_unfinished"
_CELL_COLUMNS = ("cell", "problem", "problem_label", "trainer", "label", "tuned")
_STATUS_COLUMNS = ("feasible", "pareto", "gain")
"""Only some summaries have these, so a parameter of that name could be mistaken for one."""
_RUN_COLUMNS = ("replica", "outcome", "seconds")


def build_replica_table(store: Store, study: Study) -> pa.Table:
    """Return one row for each replica in `store` of the cells of `study`."""
    cells, schema = study.cells, SCHEMAS["replicas"]
    columns = [name for name in schema.names if name != "cell"]
    by_key = {
        cell.key: rows for cell, rows in store.read_replicas(deduplicate_cells(cells), columns)
    }
    tables = [by_key[cell.key] for cell in cells]
    rows = pa.concat_tables(tables or [schema.empty_table().select(columns)]).combine_chunks()
    table = {name: rows[name] for name in columns if name != "metrics"}
    is_black_box = all(cell.is_black_box for cell in cells)
    if is_black_box:
        kept = [*_RUN_COLUMNS, *["error"] * (rows["error"].null_count < len(rows))]
        table = {name: table[name] for name in kept}
    if is_black_box or study.objective:
        table[FAILED_COLUMN] = find_failed_runs(decode_columns(rows), study.objective)
    reserved = {*_CELL_COLUMNS, "seed", *table}
    metrics = study.objective.required_metrics if study.objective else []
    names = {metric.numerator: metric.name for metric in metrics if metric.is_mean}
    for column, values in decode_metrics(
        rows, lambda n: is_black_box or not is_internal(n)
    ).items():
        name = column.removeprefix(REPORTED_PREFIX) if is_black_box else names.get(column, column)
        table[_qualify_name("metrics", name, reserved)] = pa.array(values, from_pandas=True)
    return prepend_settings(cells, pa.table(table), list(map(len, tables)))


def build_trial_table(searches: list[SearchRecord]) -> pa.Table:
    """Return one row for each trial of `searches`."""
    has_pruning = any(trial.pruning_rule for search in searches for trial in search.trials)
    has_repeats = any(search.repeat for search in searches)
    return tabulate_rows(
        [
            _build_trial_row(s, trial, has_repeats, has_pruning)
            for s in searches
            for trial in s.trials
        ]
    )


def prepend_settings(cells: list[Cell], rows: pa.Table, row_counts: list[int] | int) -> pa.Table:
    """Return `rows` behind the names and settings of `cells`, which have `row_counts` rows.

    A setting with the name of a column of `rows` becomes `parameters.NAME`.
    """
    has_training = not all(cell.is_black_box for cell in cells)
    reserved = {*_CELL_COLUMNS, *_STATUS_COLUMNS, *rows.column_names, *["weights"] * has_training}
    types = dict.fromkeys(_CELL_COLUMNS[:-1], pa.string()) if not cells else {}
    settings = tabulate_rows([_describe_cell(cell, reserved) for cell in cells], types)
    if has_training:
        settings = settings.append_column("weights", pa.array([cell.weights for cell in cells]))
    settings = settings.append_column("tuned", pa.array([c.tuned for c in cells], pa.bool_()))
    settings = settings.take(np.repeat(np.arange(len(cells)), row_counts))
    return pa.table(settings.columns + rows.columns, settings.column_names + rows.column_names)


def tabulate_rows(rows: list[dict[str, Any]], types: dict[str, Any] | None = None) -> pa.Table:
    """Return a table of `rows`, with the columns in `types` first and then any others."""
    types, columns = types or {}, {}
    for name in dict.fromkeys([*types, *(name for row in rows for name in row)]):
        columns[name] = _create_array([row.get(name) for row in rows], types.get(name))
    return pa.table(columns)


def _create_array(values: list[Any], data_type: pa.DataType | None) -> pa.Array:
    """Values with no common type, such as 6 and "8x4", or integers beyond 64 bits, become text."""
    if len({float if is_number(v) else type(v) for v in values if v is not None}) <= 1:
        try:
            return pa.array(values, data_type)
        except (OverflowError, pa.ArrowInvalid):
            pass
    return pa.array([None if value is None else format_value(value) for value in values])


def _describe_cell(cell: Cell, reserved: Collection[str]) -> dict[str, Any]:
    row = {"cell": cell.key} | {name: getattr(cell, name) for name in _CELL_COLUMNS[1:-1]}
    if cell.is_black_box and cell.problem == NO_PROBLEM:
        row["problem"] = None
    return row | {_qualify_name("parameters", n, reserved): v for n, v in cell.settings.items()}


def _build_trial_row(
    search: SearchRecord, trial: Trial, has_repeats: bool, has_pruning: bool
) -> dict[str, Any]:
    names: dict[str, Any] = {"search": search.shared_title, "trial": trial.number}
    names["winner"] = trial.number == search.winner
    results: dict[str, Any] = {"repeat": search.repeat} if has_repeats else {}
    results["replicas"] = trial.replicas
    if search.objective == STUDY_OBJECTIVE:
        results |= {"failed": trial.failure_count, "feasible": trial.is_feasible}
        if has_pruning:
            results |= {"pruned": trial.is_pruned, "pruned_step": trial.pruned_step}
            results |= {"feasible": None} if trial.is_pruned else {}
        results |= {"pareto": trial.number in search.front} if search.front else {}
    else:
        results["score"] = trial.score
    reserved = {*names, *results}
    results |= {_qualify_name("metrics", n, reserved): v for n, v in trial.measures.items()}
    results |= {UNFINISHED_COLUMN: True} if search.is_unfinished else {}
    return (
        names
        | {_qualify_name("parameters", n, results): v for n, v in trial.values.items()}
        | results
    )


def _qualify_name(namespace: str, name: str, reserved: Collection[str]) -> str:
    return f"{namespace}.{name}" if name in reserved else name
