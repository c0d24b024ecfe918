"""What the runs of user code that an earlier process stored have returned, and which failed."""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sweeps.core.cells import Cell
from sweeps.core.objective import StudyObjective, find_failed_runs
from sweeps.store.parts import Span, read_part
from sweeps.store.reader import FIXED_COLUMNS, RESULT_COLUMNS, decode_columns


class StoredRuns:
    """The runs in `spans`, by cell key, as `objective` judges them."""

    def __init__(self, spans: Mapping[str, list[Span]], objective: StudyObjective | None) -> None:
        self._spans, self._objective = spans, objective
        self._read_part = lru_cache(4)(partial(read_part, columns=RESULT_COLUMNS))
        self._get_failure_mask = cache(self._compute_failure_mask)

    def find_failed_indices(self, cell: Cell) -> set[int]:
        """Return the indices of the stored runs of `cell` that failed."""
        return {
            span.replicas[offset]
            for span in self._spans.get(cell.key, [])
            for offset in self._get_failure_mask(span.part)[span.rows].nonzero()[0].tolist()
        }

    def list_returned_columns(self, cell: Cell) -> Iterator[set[str]]:
        """Yield the columns that each stored run of `cell` returned, if it ran to its end."""
        for span in self._spans.get(cell.key, []):
            for row in self._read_part(span.part)[span.rows].to_pylist():
                if row["outcome"] not in ("failed", "pruned"):
                    yield {*dict(row["metrics"]), *(n for n in FIXED_COLUMNS if row[n] is not None)}

    def _compute_failure_mask(self, part: Path) -> NDArray[np.bool_]:
        metrics = self._objective.required_metrics if self._objective else []
        names = {metric.numerator for metric in metrics}
        columns = decode_columns(self._read_part(part), names.__contains__)
        return find_failed_runs(columns, self._objective)
