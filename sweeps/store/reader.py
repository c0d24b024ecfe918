"""Reading a store's replicas cell by cell, with one part in memory at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from lrtrain.core.runs import compute_cost
from sweeps.core.cells import Cell, deduplicate_cells
from sweeps.core.metric import Columns
from sweeps.core.objective import FAILED_COLUMN, PRUNED_COLUMN
from sweeps.store.manifest import Manifest
from sweeps.store.parts import Span, index_spans, read_part
from sweeps.store.schemas import SCHEMAS

FIXED_COLUMNS = ("success", "epochs", "grad_evals", "error_evals", "error", "seconds")
"""The numeric columns that every replica has. Any other is an entry of its `metrics` map."""
RESULT_COLUMNS = [*FIXED_COLUMNS, "outcome", "metrics"]
"""The stored columns that `decode_columns` reads."""
COST_COLUMN = "weighted_evals"
"""A replica's cost, which is derived from its evaluation counts rather than stored."""


class Store:
    """A snapshot of the latest study in a results directory.

    A cell has replicas 0 to n - 1, whatever else is stored. In an unfinished cell, n is the first
    missing replica: fast successes are stored first, so later replicas would bias the statistics.
    """

    def __init__(self, directory: Path, cells: list[Cell] | None = None) -> None:
        """Open `directory`, for `cells` or by default for those of its study."""
        self.directory = directory
        self.manifest = Manifest.read(directory).relocate_plugins(directory)
        self._stored_spans = index_spans(directory)
        study = self.manifest.study
        cells = cells or [*study.cells, *chain.from_iterable(study.find_repeat_winners().values())]
        self._spans = {c.key: self.get_spans(c.key, c.replicas) for c in deduplicate_cells(cells)}

    def get_spans(self, key: str, limit: int) -> list[Span]:
        """Return where the first `limit` replicas of `key` are, which may be a trial's cell."""
        return _trim_spans(self._stored_spans.get(key, []), limit)

    def count_replicas(self, cell: Cell) -> int:
        """Return the number of consecutive stored replicas of `cell`."""
        spans = self._spans[cell.key]
        return spans[-1].replicas.stop if spans else 0

    def read_pieces(
        self, cells: list[Cell], columns: list[str]
    ) -> Iterator[tuple[Cell, range, pa.Table]]:
        """Yield replica ranges of `cells` with their stored `columns`, reading each part once."""
        for part, pieces in self._read_parts(cells, columns):
            for cell, span in pieces:
                yield cell, span.replicas, part.slice(span.row, len(span.replicas))

    def read_columns(
        self, cells: list[Cell], names: set[str] | None = None
    ) -> Iterator[tuple[Cell, range, Columns]]:
        """Yield replica ranges of `cells` with arrays for `names`; NaN where none was reported.

        By default, these are all the columns that any cell in the range's part has.
        """
        stored = RESULT_COLUMNS if names is None else _list_stored_columns(names)
        for part, pieces in self._read_parts(cells, stored):
            columns = decode_columns(part, bool if names is None else names.__contains__)
            columns |= {n: np.full(len(part), np.nan) for n in (names or set()) - columns.keys()}
            for cell, span in pieces:
                # Copies, because a view would keep its entire part in memory.
                yield cell, span.replicas, {n: v[span.rows].copy() for n, v in columns.items()}

    def read_replicas(
        self, cells: list[Cell], columns: list[str]
    ) -> Iterator[tuple[Cell, pa.Table]]:
        """Yield each of `cells`, in any order, with its stored `columns` in replica order."""
        empty_table = SCHEMAS["replicas"].empty_table().select(columns)
        yield from ((cell, empty_table) for cell in cells if not self._spans[cell.key])
        pending: dict[str, dict[int, pa.Table]] = defaultdict(dict)
        for cell, replicas, rows in self.read_pieces(cells, columns):
            pending[cell.key][replicas.start] = rows
            if len(pending[cell.key]) == len(self._spans[cell.key]):
                pieces = pending.pop(cell.key)
                yield cell, pa.concat_tables(pieces[start] for start in sorted(pieces))

    def _read_parts(
        self, cells: list[Cell], columns: list[str]
    ) -> Iterator[tuple[pa.Table, list[tuple[Cell, Span]]]]:
        by_part = defaultdict(list)
        for cell in cells:
            for span in self._spans[cell.key]:
                by_part[span.part].append((cell, span))
        return ((read_part(path, columns), by_part[path]) for path in sorted(by_part))


def _list_stored_columns(names: set[str]) -> list[str]:
    stored = [name for name in FIXED_COLUMNS if name in names]
    stored += {"grad_evals", "error_evals"} - names if COST_COLUMN in names else ()
    stored += ["outcome"] if FAILED_COLUMN in names else []
    return stored + ["metrics"] * bool(names - {*FIXED_COLUMNS, COST_COLUMN, FAILED_COLUMN})


def decode_columns(rows: pa.Table, is_selected: Callable[[str], bool] = bool) -> Columns:
    """Return stored `rows` as arrays: fixed columns, cost, and the metrics that `is_selected`."""
    columns = decode_metrics(rows, is_selected) if "metrics" in rows.column_names else {}
    for name in set(rows.column_names).intersection(FIXED_COLUMNS):
        column = rows[name].fill_null(False) if name == "success" else rows[name]  # null: no goal
        columns[name] = column.to_numpy()
    if "outcome" in rows.column_names:
        outcomes = rows["outcome"].to_numpy()
        columns[FAILED_COLUMN] = outcomes == "failed"
        if (is_pruned := outcomes == "pruned").any():
            columns[PRUNED_COLUMN] = is_pruned
    return add_cost_column(columns)


def add_cost_column(columns: Columns) -> Columns:
    """Return `columns` with the cost of their evaluation counts."""
    if "grad_evals" not in columns:
        return columns
    return columns | {COST_COLUMN: compute_cost(columns["grad_evals"], columns["error_evals"])}


def decode_metrics(rows: pa.Table, is_selected: Callable[[str], bool] = bool) -> Columns:
    """Return an array for each metric of `rows` that `is_selected`, with NaN for missing values."""
    columns: Columns = defaultdict(lambda: np.full(len(rows), np.nan))
    first_row = 0
    for maps in rows["metrics"].chunks:
        start, stop = maps.offsets[0].as_py(), maps.offsets[-1].as_py()
        if start < stop:
            entry_rows = first_row + np.repeat(np.arange(len(maps)), np.diff(maps.offsets))
            names, values = maps.keys[start:stop].dictionary_encode(), maps.items[start:stop]
            order = np.argsort(names.indices, kind="stable")
            groups = np.split(order, np.bincount(names.indices).cumsum()[:-1])
            for name, entries in zip(names.dictionary.to_pylist(), groups, strict=True):
                if is_selected(name):
                    columns[name][entry_rows[entries]] = values.to_numpy()[entries]
        first_row += len(maps)
    return dict(sorted(columns.items()))


def _trim_spans(spans: list[Span], limit: int) -> list[Span]:
    """Return the sorted `spans` up to replica `limit`, or to the first missing one."""
    trimmed, stop = [], 0
    for span in spans:
        if span.replicas.start > stop or stop >= limit:
            break
        stop = span.replicas.stop
        trimmed.append(span if stop <= limit else span.select_replicas(0, limit))
    return trimmed
