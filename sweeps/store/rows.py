"""Encoding cells and finished chunks as rows of the store's tables."""

from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lrtrain.core.runs import NUMERICS_VERSION
from sweeps.core.cells import Cell, encode_canonical_json
from sweeps.core.chunks import FinishedChunk
from sweeps.core.experiment import COMPLETED, OUTCOMES, ReplicaBatch
from sweeps.store.reader import FIXED_COLUMNS
from sweeps.store.schemas import SCHEMAS


def encode_cells(cells: list[Cell]) -> pa.Table:
    """Return `cells` as rows of the `cells` table."""
    rows = [
        vars(cell)
        | {"cell": cell.key, "settings": encode_canonical_json(cell.settings)}
        | {"numerics": NUMERICS_VERSION}
        for cell in cells
    ]
    return pa.Table.from_pylist(rows, SCHEMAS["cells"])


def encode_replicas(results: list[FinishedChunk]) -> pa.Table:
    """Return the replicas of `results` as rows of the `replicas` table."""
    batches = [result.batch for result in results]
    outcomes = np.concatenate([batch.outcomes for batch in batches])
    columns = _encode_identities(results, list(map(len, batches)))
    keeps_nan = outcomes == COMPLETED  # a metric that is NaN was returned, unlike a missing one
    columns |= {name: _encode_column(batches, name, keeps_nan) for name in FIXED_COLUMNS}
    columns["outcome"] = pa.array(OUTCOMES).take(outcomes)
    columns["metrics"] = _encode_metrics(batches, keeps_nan)
    return pa.table(columns, SCHEMAS["replicas"])


def encode_curves(results: list[FinishedChunk]) -> pa.Table:
    """Return the series of `results` as rows of the `curves` table."""
    reported = [
        (result.chunk.cell.key, *curve)
        for result in results
        for curve in result.batch.reported_curves
    ]
    schema = SCHEMAS["curves"]
    rows = [dict(zip(schema.names, row, strict=True)) for row in reported]
    table = pa.Table.from_pylist(rows, schema)
    if results := [result for result in results if result.batch.series]:
        return pa.concat_tables([_encode_series(results), table])
    return table


def _encode_series(results: list[FinishedChunk]) -> pa.Table:
    series = [(result, *item) for result in results for item in result.batch.series.items()]
    owners, names, matrices = zip(*series, strict=True)
    row_counts = list(map(len, matrices))
    steps = np.repeat([owner.batch.steps for owner in owners], row_counts, axis=0)
    offsets = np.arange(len(steps) + 1, dtype=np.int32) * steps.shape[1]
    columns = _encode_identities(list(owners), row_counts) | {
        "series": pa.array(names).take(np.repeat(np.arange(len(names)), row_counts)),
        "cost": pa.ListArray.from_arrays(offsets, steps.ravel()),
        "value": pa.ListArray.from_arrays(offsets, np.concatenate(matrices).ravel()),
    }
    return pa.table(columns, SCHEMAS["curves"])


def _encode_identities(results: list[FinishedChunk], row_counts: list[int]) -> dict[str, Any]:
    """Return the cell key and the index of the first `row_counts` replicas of each result."""
    result_indices = np.repeat(np.arange(len(results)), row_counts)
    first_rows = np.cumsum(row_counts) - row_counts
    offsets = np.array([result.chunk.indices.start for result in results]) - first_rows
    return {
        "cell": pa.array([result.chunk.cell.key for result in results]).take(result_indices),
        "replica": np.arange(len(result_indices)) + offsets[result_indices],
    }


def _encode_column(
    batches: list[ReplicaBatch], name: str, keeps_nan: NDArray[np.bool_]
) -> pa.Array:
    """The column is null for a batch that lacks it, and for NaN outside `keeps_nan`."""
    field_type = SCHEMAS["replicas"].field(name).type
    if not (columns := [batch.columns[name] for batch in batches if name in batch.columns]):
        return pa.nulls(len(keeps_nan), field_type)
    is_present = np.repeat([name in b.columns for b in batches], list(map(len, batches)))
    present_values = np.concatenate(columns)
    values = np.zeros(len(is_present), present_values.dtype)
    values[is_present] = present_values
    return pa.array(values, mask=~is_present | (np.isnan(values) & ~keeps_nan)).cast(field_type)


def _encode_metrics(batches: list[ReplicaBatch], keeps_nan: NDArray[np.bool_]) -> pa.MapArray:
    """A replica's map omits the metrics that are NaN for it, unless it is in `keeps_nan`."""
    entries = [
        (first_row, name, column)
        for first_row, batch in zip(accumulate(map(len, batches), initial=0), batches, strict=False)
        for name, column in batch.columns.items()
        if name not in FIXED_COLUMNS
    ]
    first_rows, names, columns = zip(*entries, strict=True) if entries else ((), (), ())
    lengths = np.array(list(map(len, columns)), np.int64)
    values = np.concatenate([np.empty(0), *columns])
    entry_indices = np.repeat(np.arange(len(entries)), lengths)
    offsets = np.array(first_rows, np.int64) - (lengths.cumsum() - lengths)
    rows = np.arange(len(values)) + offsets[entry_indices]
    order = np.argsort(rows, kind="stable")
    order = order[(keeps_nan[rows] | ~np.isnan(values))[order]]
    return pa.MapArray.from_arrays(
        np.searchsorted(rows[order], np.arange(len(keeps_nan) + 1)).astype(np.int32),
        pa.array(names, pa.string()).take(entry_indices[order]),
        values[order],
    )
