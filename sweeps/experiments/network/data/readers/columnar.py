"""Read typed columns as a table: data frames, Parquet files, NumPy arrays and MAT-files."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lrtrain.core.errors import InputError
from lrtrain.fitting.orientation import TRANSPOSE_ADVICE, is_transposed
from sweeps.core.messages import escape_unprintable
from sweeps.experiments.network.data.table import (
    Cells,
    Table,
    as_text,
    check_size,
    format_names,
    normalize_name,
)

_PERIOD_EXTENSION = "pandas.period"
_PERIOD_UNITS = {
    **{unit: (unit, 1) for unit in ("Y", "M", "D", "h", "s", "ms", "us", "ns")},
    "A": ("Y", 1),
    "Q": ("M", 3),
    "W": ("D", 7),
    "min": ("m", 1),
}
"""For each pandas frequency, a NumPy time unit and the number of those units in a period."""
_INPUT_KEYS, _TARGET_KEYS = ("x", "X"), ("y", "Y")


def read_parquet(path: Path, origin: str) -> Table:
    """Read the Parquet file `path`. Raise InputError for `origin` if it is too large."""
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as file:
        parquet = ParquetFile(file)
        check_size(origin, parquet.metadata.num_rows, parquet.metadata.num_columns)
        return _convert_arrow_table(origin, parquet.read())


def convert_frame(source: Any) -> Table:
    """Return the data frame `source` as a table. Raise InputError for any other type."""
    origin = "the data frame"
    if hasattr(source, "iloc") and source.ndim == 2:
        # Arrow rejects an entire pandas frame for one column of mixed types, or one repeated name.
        is_time_index = source.index.dtype.kind == "M" or hasattr(source.index, "to_timestamp")
        has_index = any(source.index.names) or is_time_index
        frame = source.reset_index(allow_duplicates=True) if has_index else source
        return _build_table(origin, list(map(str, frame)), [cells for _, cells in frame.items()])
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "iloc"):
        return _convert_arrow_table(origin, pa.table(source))
    raise InputError(
        f"data must be a path, a data frame or a NumPy array; found {type(source).__name__}", "data"
    )


def _convert_arrow_table(origin: str, frame: pa.Table) -> Table:
    """Convert `frame`, with its pandas periods and named RangeIndex, which are in metadata."""
    names, columns = frame.column_names, frame.columns
    for column_index, field in enumerate(frame.schema):
        metadata = field.metadata or {}  # It holds the extension type until pandas registers it.
        if metadata.get(b"ARROW:extension:name") == _PERIOD_EXTENSION.encode():
            frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
            dates = _convert_periods(columns[column_index].combine_chunks(), frequency)
            columns[column_index] = pa.chunked_array([dates])
    for index in (frame.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] and str(index["name"]) not in names:
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == len(frame):  # The metadata of a sliced table is stale.
                names, columns = [str(index["name"]), *names], [np.asarray(values), *columns]
    return _build_table(origin, names, columns)


def _build_table(origin: str, names: Sequence[str], columns: Sequence[Any]) -> Table:
    """Return a table of `columns`, which are Arrow, NumPy or pandas arrays of equal length."""
    row_count = len(columns[0]) if columns else 0
    check_size(origin, row_count, len(columns))
    arrays, categorical = [], set()
    for name, column in zip(names, columns, strict=True):
        if getattr(getattr(column, "dtype", None), "kind", "") == "c":
            raise InputError(
                f"{origin}: the column {name!r} holds complex numbers; "
                "store their real and imaginary parts as two columns"
            )
        cells, is_categorical = _convert_column(column)
        arrays.append(cells)
        if is_categorical:
            categorical.add(normalize_name(name))
    table = Table.from_columns(origin, names, arrays, np.arange(row_count) + 1)
    return replace(table, categorical=frozenset(categorical))


def _convert_periods(ordinals: Cells, frequency: str) -> Cells:
    """Return a timestamp for each pandas period, or `ordinals` if `frequency` is unknown."""
    base = frequency.partition("-")[0].lstrip("0123456789").removesuffix("E")
    if base not in _PERIOD_UNITS:
        return ordinals
    unit, length = _PERIOD_UNITS[base]
    # The week with ordinal 1 contains 1970-01-01.
    ticks = (np.asarray(ordinals.fill_null(0)) - (base == "W")) * length
    timestamps = ticks.astype(f"M8[{unit}]").astype("M8[us]")
    return pa.array(timestamps, mask=np.asarray(ordinals.is_null()))


def _convert_column(column: Any) -> tuple[Cells, bool]:
    """Return one Arrow array of numbers, times or text, and whether it was categorical text."""
    if isinstance(column, np.ndarray):
        column = column.astype(column.dtype.newbyteorder("="), copy=False)
        if column.dtype.kind in "mM" and np.datetime_data(column.dtype)[0] in ("W", "D", "h", "m"):
            column = column.astype(f"{column.dtype.kind}8[s]")  # Arrow has no coarser unit.
    is_arrow = isinstance(column, pa.ChunkedArray)
    try:
        cells = column if is_arrow else pa.array(column, from_pandas=True)
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        if getattr(cells.type, "extension_name", None) == _PERIOD_EXTENSION:
            cells = _convert_periods(cells.storage, cells.type.freq)
        if is_categorical := pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_floating(cells.type):
            return pc.cast(cells, pa.float64()), False
        is_time = pa.types.is_temporal(cells.type) and not pa.types.is_interval(cells.type)
        if is_time or pa.types.is_integer(cells.type):
            return cells, False
        return as_text(cells), is_categorical
    except (pa.ArrowException, OverflowError):  # Mixed or nested values are read as text.
        values = column.to_pylist() if is_arrow else column
        text = [None if value is None else str(value) for value in values]
        return pa.array(text, pa.string()), False


def read_numpy(path: Path, origin: str) -> Table:
    """Read the `.npy` or `.npz` file `path`. Raise InputError for `origin` if it is pickled."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InputError(
            f"{origin}: it is not a NumPy file, or holds Python objects, which are unsafe to "
            "load; save arrays of numbers or strings"
        ) from None
    return convert_arrays(origin, arrays)


def read_matlab(path: Path, origin: str) -> Table:
    """Read the vectors and matrices in the MAT-file `path` and its structs, but not its scalars.

    Raise InputError for `origin` if it holds objects or has an unsupported version.
    """
    from scipy.io import matlab

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            for _, shape, _ in matlab.whosmat(file):
                check_size(origin, max(shape, default=1), math.prod(sorted(shape)[:-1]))
            variables = matlab.loadmat(file, squeeze_me=True)
    except NotImplementedError:
        raise InputError(f"{origin}: it is a version 7.3 MAT-file; save it with -v7") from None
    except (matlab.MatReadError, TypeError, LookupError, ArithmeticError) as error:
        raise ValueError(error) from None
    arrays = dict(_flatten_variables(origin, variables))
    scalars = [name for name, array in arrays.items() if not array.ndim]
    if len(scalars) == len(arrays):  # A single row.
        return convert_arrays(origin, {name: array[None] for name, array in arrays.items()})
    table = convert_arrays(origin, {name: a for name, a in arrays.items() if a.ndim})
    notes = [f"Left out as scalars: {format_names(scalars)}"] if scalars else []
    return replace(table, notes=notes)


def _flatten_variables(
    origin: str, variables: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, NDArray[Any]]]:
    from scipy.io.matlab import MatlabOpaque
    from scipy.sparse import issparse

    for name, value in variables.items():
        if name.startswith("__"):
            continue
        if isinstance(value, MatlabOpaque):
            raise InputError(
                f"{origin}: it holds a MATLAB object, such as a table, string or datetime; "
                "save numeric arrays, or export it with writetable"
            )
        array = np.asarray(value.toarray() if issparse(value) else value)
        if array.dtype.names and not array.ndim:
            fields = {field: array[field].item() for field in array.dtype.names}
            yield from _flatten_variables(origin, fields, f"{prefix}{name}.")
        elif array.size:
            yield prefix + name, array


def convert_arrays(origin: str, arrays: dict[str, NDArray[Any]]) -> Table:
    """Return the columns of `arrays`, or raise InputError for `origin` if their rows differ."""
    names: list[str] = []
    columns: list[NDArray[Any]] = []
    targets: list[str] = []
    _check_shapes(origin, arrays)
    for key, array in arrays.items():
        if array.dtype.names:
            names += array.dtype.names
            columns += [array[name] for name in array.dtype.names]
            continue
        matrix = array if array.ndim == 2 else array[:, None]
        check_size(origin, *matrix.shape)
        # The columns of x are named as those of a bare array, so either can be predicted.
        stem = "column" if key in _INPUT_KEYS else key
        array_names = [f"{stem}{number}" for number in range(1, matrix.shape[1] + 1)]
        array_names = [key] if len(array_names) == 1 and stem == key else array_names
        names += array_names
        columns += list(matrix.T)
        if key in _TARGET_KEYS:
            targets = array_names
    return replace(_build_table(origin, names, columns), default_targets=targets)


def _check_shapes(origin: str, arrays: dict[str, NDArray[Any]]) -> None:
    for key, array in arrays.items():
        if np.ndim(array) not in (1, 2) or (array.ndim == 2 and array.dtype.names):
            raise InputError(
                f"{origin}: the array {key!r} has the shape {np.shape(array)}; "
                "reshape it to one row per sample"
            )
    if is_transposed([array.shape for array in arrays.values()]):
        shapes = (f"{key} is {' x '.join(map(str, array.shape))}" for key, array in arrays.items())
        raise InputError(
            escape_unprintable(f"{origin}: {format_names(shapes)}, so {TRANSPOSE_ADVICE}")
        )
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = format_names(f"{key} has {len(array):,}" for key, array in arrays.items())
        raise InputError(f"{origin}: its arrays must have the same number of rows, but {lengths}")
