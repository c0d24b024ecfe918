"""The replicas that a run's searches read, whether newly computed or already stored."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from sweeps.core.cells import Cell
from sweeps.core.chunks import FinishedChunk
from sweeps.core.experiment import PRUNED, ReportedCurve
from sweeps.core.metric import Columns
from sweeps.core.objective import FAILED_COLUMN, PRUNED_COLUMN
from sweeps.store.curve_reader import iterate_curves
from sweeps.store.parts import Span, read_part
from sweeps.store.reader import FIXED_COLUMNS, RESULT_COLUMNS, add_cost_column, decode_columns

_FAILED_RUN = add_cost_column(
    {name: np.full(1, np.nan) for name in FIXED_COLUMNS}
    | {"success": np.zeros(1), FAILED_COLUMN: np.ones(1)}
)


class ReplicaCache:
    """Replica columns by cell key. A cell's stored spans are read on first use."""

    def __init__(self, stored_spans: Mapping[str, list[Span]]) -> None:
        self._stored_spans = stored_spans
        self._pieces: dict[str, list[tuple[range, Columns]]] = {}
        """Oldest first."""
        self._read_part = lru_cache(4)(lambda path: decode_columns(read_part(path, RESULT_COLUMNS)))
        self.curve_names: set[str] = set()
        """The metrics whose curves are kept. Add to it before any result or read."""
        self._new_curves: dict[tuple[str, str, int], ReportedCurve] = {}
        """By cell key, metric and replica."""
        self._get_stored_curves = cache(self._read_curves)

    def add_result(self, result: FinishedChunk) -> None:
        """Add the rows of `result`, which supersede any stored ones."""
        columns = add_cost_column(result.batch.columns)
        if result.failure:  # as it is decoded from the store
            columns = _FAILED_RUN | columns
        elif result.batch.outcomes[0] == PRUNED:
            columns = columns | {PRUNED_COLUMN: np.ones(1)}
        self._load_pieces(key := result.chunk.cell.key).append((result.chunk.indices, columns))
        for curve in result.batch.reported_curves:
            if curve.name in self.curve_names:
                self._new_curves[key, curve.name, curve.replica] = curve

    def get_curves(self, cell: Cell, name: str) -> list[ReportedCurve]:
        """Return the curve of the metric `name` of each replica of `cell` that reported it."""
        spans, curves = self._stored_spans.get(cell.key, []), []
        for replica in range(cell.replicas):
            key = cell.key, name, replica
            stored = (
                self._get_stored_curves(s.part).get(key) for s in spans if replica in s.replicas
            )
            if curve := self._new_curves.get(key) or next(stored, None):
                curves.append(curve)
        return curves

    def get_columns(self, cell: Cell) -> Columns:
        """Return the first `cell.replicas` replicas of `cell` as floats; NaN if unreported.

        `failed` is boolean. A black box has only the metrics for which some run has a value.
        """
        columns: Columns = defaultdict(lambda: np.full(cell.replicas, np.nan))
        for indices, piece in self._load_pieces(cell.key):
            if (count := cell.replicas - indices.start) > 0:
                rows = slice(indices.start, indices.stop)
                for name in columns.keys() - piece.keys():
                    columns[name][rows] = np.nan
                for name, values in piece.items():
                    columns[name][rows] = values[:count]
        is_failed = columns[FAILED_COLUMN] == 1
        if cell.is_black_box:
            names = sorted(columns.keys() - {"success"})
            columns = {name: columns[name] for name in names if not np.isnan(columns[name]).all()}
        return {**columns, FAILED_COLUMN: is_failed}

    def _load_pieces(self, cell_key: str) -> list[tuple[range, Columns]]:
        if cell_key not in self._pieces:
            spans = self._stored_spans.get(cell_key, [])
            self._pieces[cell_key] = [(span.replicas, self._read_span(span)) for span in spans]
        return self._pieces[cell_key]

    def _read_curves(self, part: Path) -> dict[tuple[str, str, int], ReportedCurve]:
        return {
            (key, name, replica): ReportedCurve(replica, name, steps.copy(), values.copy())
            for key, (replica, name, steps, values) in iterate_curves(part)
            if name in self.curve_names
        }

    def _read_span(self, span: Span) -> Columns:
        """Return copies, because a view would keep its entire part in memory."""
        return {
            name: values[span.rows].copy()
            for name, values in self._read_part(span.part).items()
            if name in _FAILED_RUN or not np.isnan(values[span.rows]).all()
        }
