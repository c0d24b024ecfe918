"""Finding the failed runs of any stored cell, including those of a search's trials."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sweeps.core.objective import find_failed_runs
from sweeps.store.parts import Span, read_part
from sweeps.store.reader import FIXED_COLUMNS, Store, decode_columns


def group_spans_by_part(
    store: Store, replica_counts: Mapping[str, int]
) -> dict[Path, list[tuple[str, Span]]]:
    """Return each part of `store` in order, with its spans of the first `replica_counts` by key."""
    by_part = defaultdict(list)
    for key, count in replica_counts.items():
        for span in store.get_spans(key, count):
            by_part[span.part].append((key, span))
    return dict(sorted(by_part.items()))


def find_failed_replicas(store: Store, replica_counts: Mapping[str, int]) -> dict[str, set[int]]:
    """Return by key which of the first `replica_counts` in `store` failed, under its objective."""
    objective = store.manifest.study.objective
    names = ["outcome", *([*FIXED_COLUMNS, "metrics"] if objective else [])]
    failed: dict[str, set[int]] = {key: set() for key in replica_counts}
    for path, spans in group_spans_by_part(store, replica_counts).items():
        is_failed = find_failed_runs(decode_columns(read_part(path, names)), objective)
        for key, span in spans:
            offsets = np.flatnonzero(is_failed[span.row : span.row + len(span.replicas)])
            failed[key].update((span.replicas.start + offsets).tolist())
    return failed
