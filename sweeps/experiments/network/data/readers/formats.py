"""Select the reader for a file, a data frame or an array."""

import csv
import zlib
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import pyarrow as pa

from lrtrain.core.errors import InputError
from sweeps.core.messages import escape_unprintable, join_sentences
from sweeps.experiments.network.data.readers import columnar
from sweeps.experiments.network.data.readers.delimited import read_delimited
from sweeps.experiments.network.data.readers.workbooks import read_workbook
from sweeps.experiments.network.data.table import Table, truncate_text

MAX_BYTES = 2**30

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls")
_ZIP_SUFFIXES = (*_WORKBOOK_SUFFIXES, ".npy", ".npz")
_DAMAGE_ERRORS = OSError, ValueError, EOFError, BadZipFile, zlib.error, csv.Error, pa.ArrowException

type _Reader = Callable[[Path, str], Table]


def read_table(
    source: object,
    sheet: str | None = None,
    encoding: str | None = None,
    expected_names: Collection[str] = (),
) -> Table:
    """Read `source`, keeping its empty rows, or raise InputError if it is not a valid table.

    `sheet` and `encoding` describe a file. A row with all `expected_names` is the header.
    """
    suffix = source.suffix.lower() if isinstance(source, Path) else None
    if sheet is not None and suffix not in _WORKBOOK_SUFFIXES:
        raise InputError(f"only an Excel file has sheets; remove sheet={sheet}", "sheet")
    if encoding is not None and suffix not in _TEXT_SUFFIXES:
        raise InputError(f"only text files are encoded; remove encoding={encoding}", "encoding")
    if isinstance(source, Path):
        text_reader = partial(read_delimited, encoding=encoding, expected_names=expected_names)
        workbook_reader = partial(read_workbook, sheet_name=sheet, expected_names=expected_names)
        readers: dict[str, _Reader] = {
            **dict.fromkeys(_TEXT_SUFFIXES, text_reader),
            **dict.fromkeys(_WORKBOOK_SUFFIXES, workbook_reader),
            **dict.fromkeys((".parquet", ".pq"), columnar.read_parquet),
            **dict.fromkeys((".npy", ".npz"), columnar.read_numpy),
            ".mat": columnar.read_matlab,
        }
        table = _read_file(source, readers)
    elif isinstance(source, np.ndarray):
        table = columnar.convert_arrays("the array", {"x": source})
    else:
        table = columnar.convert_frame(source)
    if not len(table) or not table.columns:
        table.raise_error(join_sentences("it has no rows of data", *table.notes))
    return table


def _read_file(path: Path, readers: dict[str, _Reader]) -> Table:
    origin, suffix = escape_unprintable(str(path)), path.suffix.lower()
    try:
        size = path.stat().st_size
        if not path.is_file() or suffix not in readers:
            raise InputError(f"{origin}: a table is a file that ends in {', '.join(readers)}")
        if size <= MAX_BYTES and suffix in _ZIP_SUFFIXES and is_zipfile(path):
            with ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_BYTES:
            reason = f"it holds {size:,} bytes and the limit is {MAX_BYTES:,}"
            raise InputError(f"{origin}: {reason}; use a part of it")
        return readers[suffix](path, origin)
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{origin}: cannot read the data: {error.strerror}") from None
    except _DAMAGE_ERRORS as error:
        raise InputError(
            f"{origin}: it is cut short, damaged or not a {path.suffix} file "
            f"({escape_unprintable(truncate_text(str(error), 150))}); save or copy it again"
        ) from None
