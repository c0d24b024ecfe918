"""Reading learning curves cell by cell, and aligning the runs of a cell on common steps."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.core.experiment import ReportedCurve
from sweeps.store.failed_runs import find_failed_replicas, group_spans_by_part
from sweeps.store.parts import read_curves, read_footer
from sweeps.store.reader import Store
from sweeps.store.schemas import CURVE_REPLICAS

MAX_STEPS = 10_000
"""The most steps of one series that are read, which bounds it to 20 MB for a cell."""


class StepValues(NamedTuple):
    """The `values` of one series, whose last axis follows the ascending `steps`."""

    steps: Integers
    values: Floats


def read_aligned_curves(
    store: Store, replica_counts: Mapping[str, int], max_steps: int = MAX_STEPS
) -> Iterator[tuple[str, dict[str, StepValues]]]:
    """Yield each key of `replica_counts` that has curves in `store`, with its series by name.

    A series has a row for each of the first `CURVE_REPLICAS` runs that reported it and did not
    fail, and at most `max_steps` steps. A run keeps its latest value until its next report, and is
    NaN before its first. Only one part is in memory, with the cells that continue in a later one.
    """
    counts = {key: min(count, CURVE_REPLICAS) for key, count in replica_counts.items()}
    failed = find_failed_replicas(store, counts)
    spans_by_part = group_spans_by_part(store, counts)
    unread_spans = Counter(key for spans in spans_by_part.values() for key, _ in spans)
    pending: dict[str, dict[str, list[StepValues]]] = defaultdict(lambda: defaultdict(list))
    for path, spans in spans_by_part.items():
        runs = {(key, i) for key, span in spans for i in span.replicas if i not in failed[key]}
        for key, run in iterate_curves(path):
            if (key, run.replica) in runs:
                indices = _choose_indices(len(run.steps), max_steps)
                pending[key][run.name].append(StepValues(run.steps[indices], run.values[indices]))
        unread_spans.subtract(key for key, _ in spans)
        for key in [key for key in pending if not unread_spans[key]]:
            yield key, {n: _align_runs(r, max_steps) for n, r in pending.pop(key).items()}


def iterate_curves(path: Path) -> Iterator[tuple[str, ReportedCurve]]:
    """Yield each curve of the replicas part at `path`, with the key of its cell."""
    if not read_footer(path)["curves"]:
        return
    part = read_curves(path)
    lists = [part[column].combine_chunks() for column in ("cost", "value")]
    steps, values = (column.values.to_numpy(zero_copy_only=False) for column in lists)
    offsets = lists[0].offsets.to_pylist()
    identities = (part[column].to_pylist() for column in ("cell", "replica", "series"))
    for row, (key, replica, name) in enumerate(zip(*identities, strict=True)):
        window = slice(offsets[row], offsets[row + 1])
        if window.start < window.stop:
            yield key, ReportedCurve(replica, name, steps[window], values[window])


def _choose_indices(count: int, max_count: int) -> Integers:
    """Return at most `max_count` of `count` indices, including the first and the last.

    The stride is a power of two, so that runs of different lengths keep common steps.
    """
    stride = 1 << max(0, (count - 2) // (max_count - 1)).bit_length()
    return np.minimum(np.arange(0, count - 1 + stride, stride), count - 1)


def _align_runs(runs: list[StepValues], max_steps: int) -> StepValues:
    steps = runs[0].steps
    if (np.diff(steps) > 0).all() and len({run.steps.tobytes() for run in runs}) == 1:
        return StepValues(steps, np.array([run.values for run in runs]))
    steps = np.unique(np.concatenate([run.steps for run in runs]))
    steps = steps[_choose_indices(len(steps), max_steps)]
    rows = []
    for run in runs:
        order = np.argsort(run.steps)
        report_counts = np.searchsorted(run.steps[order], steps, side="right")
        rows.append(np.r_[np.nan, run.values[order]][report_counts])
    return StepValues(steps, np.array(rows))
