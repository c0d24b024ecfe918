"""Read a column as numbers, dates or durations, in any of their common notations."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats
from sweeps.experiments.network.data import dates, number_syntax
from sweeps.experiments.network.data.number_syntax import AMBIGUOUS, NUMBER, NUMBER_BY_MARK
from sweeps.experiments.network.data.table import Cells, Mask, Table, as_mask, as_text, match_cells

type ColumnKind = Literal["empty", "number", "date", "duration", "text"]

MISSING_MARKERS = [
    *("", "?", "NA", "N/A", "n/a", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NaT", "NULL", "null"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
]
_MISSING_NUMBER_MARKERS = [
    *MISSING_MARKERS,
    "-",
    "--",
    "\N{EN DASH}",
    "\N{EM DASH}",
    ".",
    "na",
    "None",
]
"""In a column of text, the additional markers may be categories."""

_PROBE_SIZE = 1000
"""This many leading cells select a fast path, which then validates every cell."""
_KIND_SAMPLE_SIZE = 20_000
_MAX_AMBIGUOUS_LEVELS = 10
"""Up to this many distinct values such as `1:20` or `3x` are categories, and more are numbers."""

_NUMBER_LIKE = (
    rf"{NUMBER}|[-+]?inf|{number_syntax.MEASUREMENT}"
    rf"|[-(<>~≤≥≈$€£ ]*\p{{Nd}}[\p{{Nd}}.,\x{{ff0e}}{number_syntax.DIGIT_SEPARATORS}]*"
    r"(?:[-)%$€£ ]*| [^\d ]{1,5})"
)
"""Includes numbers with a currency, a unit or a bound, which must not become categories or ids."""
_PATTERN_BY_KIND: dict[ColumnKind, str] = {
    "date": dates.DATE,
    "duration": dates.DURATION,
    "number": _NUMBER_LIKE,
}


class Quantities(NamedTuple):
    values: Floats
    """NaN for a missing cell. A date is in days, and a duration in seconds."""
    unit: str
    """Empty for plain numbers."""


def trim_cells(cells: Cells, markers: Sequence[str] = MISSING_MARKERS) -> Cells:
    """Return `cells` as text without outer spaces, with null for the missing-value `markers`."""
    text = pc.utf8_trim_whitespace(as_text(cells))
    return pc.if_else(pc.is_in(text, pa.array(markers, pa.string())), None, text)


def trim_quantities(cells: Cells) -> Cells:
    """Return `cells` as `trim_cells` does, with null also for markers such as `-`."""
    return trim_cells(cells, _MISSING_NUMBER_MARKERS)


def infer_kind(cells: Cells) -> ColumnKind:
    """Return what `cells` are meant to hold. A few words do not make numbers or dates text."""
    if not pa.types.is_string(cells.type):
        if as_mask(cells.is_null(nan_is_null=True)).all():
            return "empty"
        if pa.types.is_duration(cells.type) or pa.types.is_time(cells.type):
            return "duration"
        return "date" if pa.types.is_temporal(cells.type) else "number"
    text = trim_quantities(cells).drop_null()
    if not len(text):
        return "empty"
    if _cast_to_floats(pc.replace_substring(text, ",", ".")) is not None:
        return "number"
    distinct = pc.unique(text)
    samples = [column[:: 1 + len(column) // _KIND_SAMPLE_SIZE] for column in (distinct, text)]
    # The full patterns are slow to compile, and each needs a digit.
    if not match_cells(pa.concat_arrays(samples), r"(?s:.*\p{Nd}.*)|[-+]?inf").any():
        return "text"

    def is_majority(pattern: str) -> bool:
        """Return whether `pattern` matches most distinct values, or half of the cells."""
        is_match = np.split(match_cells(pa.concat_arrays(samples), pattern), [len(samples[0])])
        return bool(is_match[0].mean() > 0.5 or is_match[1].mean() >= 0.5)

    for kind, pattern in _PATTERN_BY_KIND.items():
        if is_majority(pattern):
            return kind
    if len(distinct) > _MAX_AMBIGUOUS_LEVELS:
        if is_majority(f"{dates.TWO_FIELDS}|{dates.DURATION}"):
            return "duration"
        if number_syntax.has_common_suffix(distinct[:_PROBE_SIZE]):
            return "number"
    return "text"


def get_column_kind(table: Table, name: str) -> ColumnKind:
    """Return the kind of column `name` of `table`. A declared category such as `5mg` is text."""
    cells = table.columns[name]
    kind = infer_kind(cells)
    if name not in table.categorical or kind == "date" or not pa.types.is_string(cells.type):
        return kind
    return kind if match_cells(trim_cells(cells).drop_null(), NUMBER).all() else "text"


def read_quantities(table: Table, name: str, kind: ColumnKind, hint: str = "") -> Quantities:
    """Read column `name` of `table` as `kind`, or raise InputError naming the invalid cell.

    `hint` ends the message about a cell that is not a number.
    """
    cells, unit = table.columns[name], ""
    if kind == "date":
        values, unit = dates.read_dates(table, name, trim_quantities(cells)), dates.DATE_UNIT
    elif kind == "duration":
        values, unit = dates.read_durations(table, name, trim_quantities(cells))
    elif pa.types.is_string(cells.type):
        values, unit = _read_numbers(table, name, hint)
    elif kind == "empty":
        values = np.full(len(cells), np.nan)
    else:
        values = np.asarray(pc.cast(cells, pa.float64(), safe=False))
    table.check_cells(name, np.isinf(values), "is infinite; correct it, or leave the cell empty")
    # One bit pattern for NaN and one for zero, so that equal data have equal digests.
    return Quantities(np.where(np.isnan(values), np.nan, values + 0.0), unit)


def read_numbers_leniently(table: Table, name: str) -> Floats | None:
    """Return the numbers in column `name` of `table`, whatever their units, and NaN elsewhere.

    Return None if it is not a column of numbers, or if its decimal mark is ambiguous.
    """
    cells = table.columns[name]
    if pa.types.is_string(cells.type):
        text = trim_quantities(cells)
        if (values := _read_plain_numbers(table, text)) is not None:
            return values
    if infer_kind(cells) != "number":
        return None
    if pa.types.is_string(cells.type):
        table = replace(table, columns=table.columns | {name: number_syntax.split_unit(text)[0]})
    with suppress(InputError):  # It is reported later, if the column is used.
        return read_quantities(table, name, "number").values
    return None


def _cast_to_floats(text: Cells) -> Floats | None:
    try:
        pc.cast(text[:_PROBE_SIZE], pa.float64())  # Arrow is slow to fail: it tries every cell.
        return np.asarray(pc.cast(text, pa.float64()))
    except pa.ArrowInvalid:
        return None


def _read_plain_numbers(table: Table, text: Cells) -> Floats | None:
    """Parse the common case: an evident decimal mark, and no thousands separator or unit."""
    marks = (
        {"."} if table.separator in (None, ",") else set(_find_decimal_marks(text[:_PROBE_SIZE]))
    )
    for mark, other_mark in (".,", ",."):
        if not _contains_mark(text, other_mark) and (
            marks == {mark} or not _contains_mark(text, mark)
        ):
            values = _cast_to_floats(text if mark == "." else pc.replace_substring(text, ",", "."))
            if values is not None:
                return values
    return None


def _read_numbers(table: Table, name: str, hint: str) -> Quantities:
    text, unit = trim_quantities(table.columns[name]), ""
    if (values := _read_plain_numbers(table, text)) is not None:
        return Quantities(values, unit)
    is_filled = as_mask(text.is_valid())
    if (is_filled & ~match_cells(text, NUMBER)).any():
        if (match_cells(text, r"true|false|[01](?:\.0)?") == is_filled).all():
            return Quantities(np.where(is_filled, match_cells(text, r"true|1.*"), np.nan), unit)
        text, unit = number_syntax.strip_common_unit(table, name, text, hint)
        _check_plain_numbers(table, name, text, hint)
    thousands = number_syntax.THOUSANDS_BY_MARK[_infer_decimal_mark(table, name, text)]
    for pattern, replacement in ((thousands, ""), (",", "."), (number_syntax.MINUS, "-")):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return Quantities(np.asarray(pc.cast(text, pa.float64())), unit)


def _check_plain_numbers(table: Table, name: str, text: Cells, hint: str) -> None:
    is_invalid = as_mask(text.is_valid()) & ~match_cells(text, NUMBER)
    if len(text) > 1 and is_invalid[0] and not is_invalid[1:].any():
        first_row = pa.concat_arrays([trim_cells(cells[:1]) for cells in table.columns.values()])
        if not match_cells(first_row, NUMBER).any():
            reason = "is not a plain number, and this looks like a row of units; delete the row"
            table.check_cells(name, is_invalid, reason)
    table.check_cells(
        name,
        is_invalid,
        "is not a plain number; correct it, leave the cell empty, list it in missing_values, "
        f"or delete the row if it holds units or remarks{hint}",
    )


def _contains_mark(text: Cells, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(text, mark)).as_py())


def _find_decimal_marks(text: Cells) -> dict[str, Mask]:
    """Return each decimal mark that is the only valid one for some cells, and their mask."""
    point, comma = (match_cells(text, NUMBER_BY_MARK[mark]) for mark in ".,")
    masks = {".": point & ~comma, ",": comma & ~point}
    return {mark: mask for mark, mask in masks.items() if mask.any()}


def _infer_decimal_mark(table: Table, name: str, text: Cells) -> str:
    masks = _find_decimal_marks(text)
    if len(masks) == 2:
        reason = "differs from other rows in its decimal mark; use only points or only commas"
        table.check_cells(name, min(masks.values(), key=np.count_nonzero), reason)
    marks, is_ambiguous = set(masks), match_cells(text, AMBIGUOUS)
    if marks or not is_ambiguous.any():
        return marks.pop() if marks else "."
    # The column's numbers are like 1,234 or 1.234. One program wrote all of a text file's columns.
    if table.separator:
        columns = (cells for cells in table.columns.values() if infer_kind(cells) == "number")
        marks = {mark for cells in columns for mark in _find_decimal_marks(trim_cells(cells))}
    if not marks and table.separator != ";" and _cast_to_floats(text) is not None:
        return "."
    if len(marks) != 1:
        fix = "write the column without thousands separators, or with a fourth decimal"
        reason = f"may have a decimal mark or a thousands separator; {fix}"
        table.check_cells(name, is_ambiguous, reason)
    return marks.pop()
