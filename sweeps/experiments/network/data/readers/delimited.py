"""Read text tables that a delimiter or runs of white space separate into columns."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from lrtrain.core.errors import InputError
from sweeps.core.decoding import DEFAULT_ENCODING, decode_text
from sweeps.core.messages import format_count
from sweeps.experiments.network.data.number_syntax import is_number
from sweeps.experiments.network.data.readers import headers
from sweeps.experiments.network.data.table import Table, check_size, fold_case

_BLOCK_BYTES = 2**24
"""Arrow needs each row to fit in a block."""
_ENCODING_FIX = (
    "save it as UTF-8 ('CSV UTF-8' in Excel), or name its encoding, as in "
    "--set encoding=windows-1252 (to predict, --encoding windows-1252)"
)
_SEPARATORS = "\t;,|"
"""In order of preference: beside tabs or semicolons, a comma is a decimal mark."""
_FIELD = re.compile(r'(?:"[^"\n]*")+|[^ \t\n]+')
_COMMENT_MARKS = ("#", "%")


def read_delimited(
    path: Path, origin: str, encoding: str | None, expected_names: Collection[str]
) -> Table:
    """Read the text table at `path`, in `encoding`, or raise InputError naming `origin`.

    A row with all `expected_names` is the header.
    """
    content, separator = _read_normalized(path, origin, encoding, expected_names)
    first_lines = _get_first_lines(content)
    reader = csv.reader(first_lines, delimiter=separator, skipinitialspace=True)
    head, line_ends = [], [0]
    for row in reader:
        head.append(row)
        line_ends.append(reader.line_num)
    header = headers.find_header(origin, head, expected_names)
    body = [row for row in head[header.end :] if "".join(row).strip()]
    if not body:
        raise InputError(f"{origin}: it has no rows below its header; export the data again")
    widths = [len(row) for row in body]
    width = len(header.names) if len(header.names) in widths else mode(widths)
    if header.names and len(header.names) != width:
        has_extra_cells = any("".join(row[len(header.names) :]).strip() for row in body)
        is_quoted = first_lines[header.end].startswith('"')
        if has_extra_cells and width == len(header.names) + 1 and is_quoted:
            header = replace(header, names=["", *header.names])  # R's write.table, with row names
        elif has_extra_cells or any(header.names[width:]):
            width = len(header.names)
    check_size(origin, content.count(b"\n") - header.end, width)
    columns, numbers = _parse_body(content, origin, separator, width, line_ends[header.end])
    return replace(headers.build_table_below(origin, header, columns, numbers), separator=separator)


def _read_normalized(
    path: Path, origin: str, encoding: str | None, expected_names: Collection[str]
) -> tuple[bytes, str]:
    """Return the file as UTF-8 in a dialect that Arrow parses, and its separator."""
    text = decode_text(path.read_bytes(), origin, _ENCODING_FIX, encoding or DEFAULT_ENCODING)
    content = f"{text}\n".encode(errors="replace")
    lines = _get_first_lines(content)
    if "\0" in lines[0]:
        raise InputError(f"{origin}, line 1: it holds null bytes, as UTF-16 does; {_ENCODING_FIX}")
    separator = _infer_separator(lines)
    is_one_column = not set(map(fold_case, expected_names)).isdisjoint(map(fold_case, lines))
    if not is_one_column and _is_whitespace_separated(lines, separator):
        return f"{_convert_to_tabs(text, lines)}\n".encode(errors="replace"), "\t"
    return _normalize_quotes_and_blank_lines(content, separator), separator


def _normalize_quotes_and_blank_lines(content: bytes, separator: str) -> bytes:
    """Remove spaces before a quoted cell, which Arrow would read as text.

    Put a space on each blank line, which Arrow would read as a row of empty cells.
    """
    quoted_cell = rf'(?<![^\r\n{separator}]) *+("[^"]*+(?:""[^"]*+)*+")'.encode()
    if b' "' in content or re.search(rb"\n\r?\n[^\r\n]", content):
        return re.sub(quoted_cell + rb"|(?<=\n)(?=\r?\n)", lambda m: m[1] or b" ", content)
    return content


def _get_first_lines(content: bytes) -> list[str]:
    return list(islice(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8"), headers.HEAD_ROWS))


def _infer_separator(lines: list[str]) -> str:
    """Let each two adjacent lines vote for the first separator that they hold equally often.

    `csv.Sniffer` requires nearly all lines to agree, which titles prevent.
    """
    unquoted = re.sub(r'"[^"]*"', "x", "".join(lines))
    votes = [
        next((mark for mark in _SEPARATORS if 0 < first.count(mark) == second.count(mark)), None)
        for first, second in pairwise(line for line in unquoted.split("\n") if line.strip())
    ]
    return max(_SEPARATORS, key=votes.count) if any(votes) else ","


def _parse_body(
    content: bytes, origin: str, separator: str, width: int, skip_count: int
) -> tuple[list[Any], Any]:
    """Return the columns below the first `skip_count` lines as text, and each row's number."""
    blank_rows, ragged_rows = [], []

    def handle_invalid_row(row: Any) -> str:
        if row.text.replace(separator, "").strip():
            ragged_rows.append(row)
            return "error"
        blank_rows.append(row.number)
        return "skip"

    names = [str(index) for index in range(width)]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=skip_count,
                block_size=_BLOCK_BYTES,
                use_threads=False,  # With threads, Arrow does not count rows.
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged_rows:
            raise
        row = ragged_rows[0]
        fix = f"put quotes around any cell that contains {separator!r}"
        if row.actual_columns < width:
            fix = "the file may be cut short or a quote left open; complete or delete the row"
        raise InputError(
            f"{origin}, row {row.number}: it has {format_count(row.actual_columns, 'cell')} "
            f"and the table has {format_count(width, 'column')}; {fix}"
        ) from None
    numbers = skip_count + 1 + np.arange(len(cells) + len(blank_rows))
    rows = numbers[~np.isin(numbers, blank_rows)]
    # An open quote in the last column consumes the rest of the file, up to the added line end.
    if cells.columns[-1][-1].as_py().endswith("\n") and not content.rstrip().endswith(b'"'):
        raise InputError(f"{origin}, row {rows[-1]}: a quote is never closed; close or delete it")
    return [column.combine_chunks() for column in cells.columns], rows


def _is_whitespace_separated(lines: Sequence[str], separator: str) -> bool:
    """Return whether white space splits `lines` into columns that `separator` leaves joined."""
    lines = [line for line in lines if line.strip() and not _is_comment(line)]
    if not lines:
        return False
    fields = [_FIELD.findall(line) for line in lines]
    width = mode(map(len, reversed(fields)))
    rows = list(csv.reader(lines, delimiter=separator))
    if sum(len(row) == 1 for row in rows) > len(rows) / 2:
        # One column of `5 kg` or `New York` has a header of another width, or no plain number.
        number_counts = [sum(map(is_number, row)) for row in fields if len(row) == width]
        return width > 1 and (len(fields[0]) == width or mode(number_counts) > 1)
    joined_count = sum(any(map(_has_several_numbers, row)) for row in rows)
    return joined_count > len(rows) / 2 and len(fields[0]) == width


def _convert_to_tabs(text: str, lines: Sequence[str]) -> str:
    """Return the white-space-separated `text`, whose first lines are `lines`, separated by tabs.

    A title becomes one cell. A comment directly above the data is its header if it has one word
    for each column, as `numpy.savetxt` writes it.
    """
    width = mode(len(_FIELD.findall(line)) for line in reversed(lines) if line.strip())
    title_count = next((i for i, line in enumerate(lines) if not _is_title(line, width)), 0)
    titles = [" ".join(_FIELD.findall(line)).replace('"', "") for line in lines[:title_count]]
    starts_with_numbers = any(map(is_number, _FIELD.findall(lines[title_count])))
    if titles and _is_comment(titles[-1]) and starts_with_numbers:
        names = _FIELD.findall(lines[title_count - 1].lstrip().lstrip("".join(_COMMENT_MARKS)))
        titles[-1] = "\t".join(names) if len(names) == width else titles[-1]
    body = islice(io.StringIO(text, newline=None), title_count, None)
    return "\n".join([*titles, *("\t".join(_FIELD.findall(line)) for line in body)])


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(_COMMENT_MARKS)


def _is_title(line: str, width: int) -> bool:
    fields = _FIELD.findall(line)
    if not fields or _is_comment(line):
        return True
    is_r_header = len(fields) == width - 1 and line.startswith('"')
    return len(fields) != width and not is_r_header and not is_number(fields[0])


def _has_several_numbers(cell: str) -> bool:
    parts = cell.split()
    return len(parts) > 1 and sum(map(is_number, parts)) > 1 and not is_number(cell.strip())
