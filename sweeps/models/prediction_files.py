"""Writing predictions as CSV or Parquet."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from lrtrain.core.errors import InputError
from sweeps.core.files import write_atomically
from sweeps.views.tables.records import format_csv_lines

_BATCH_ROWS = 50_000


def is_parquet(path: Path) -> bool:
    """Return whether `path` has a Parquet suffix."""
    return path.suffix.lower() in (".parquet", ".pq")


def check_output_path(path: Path, data_path: Path) -> None:
    """Raise InputError unless predictions for `data_path` can be written to `path`."""
    if not is_parquet(path) and path.suffix.lower() != ".csv":
        raise InputError(f"--out {path}: the name must end in .csv or .parquet")
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"--out {path}: name a file in a directory that exists")
    if path.resolve() == data_path.resolve():
        raise InputError(f"--out {path} would replace the data; choose another name")


def write_predictions(predictions: pa.Table, path: Path | None) -> None:
    """Write `predictions` to `path` in the format of its suffix, or to stdout as CSV if None."""
    if path is None:
        sys.stdout.writelines(_format_csv(predictions))
        sys.stdout.flush()
    elif is_parquet(path):
        from pyarrow.parquet import write_table

        buffer = pa.BufferOutputStream()
        write_table(predictions, buffer)
        write_atomically(path, buffer.getvalue().to_pybytes())
    else:
        write_atomically(path, "".join(_format_csv(predictions)).encode())


def _format_csv(predictions: pa.Table) -> Iterator[str]:
    yield format_csv_lines([predictions.column_names])
    for batch in predictions.to_batches(_BATCH_ROWS):
        yield format_csv_lines(zip(*(column.to_pylist() for column in batch), strict=True))
