"""The table that every reader returns, and operations on its cells and names."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lrtrain.core.errors import InputError, format_unknown_name
from lrtrain.core.runs import Integers
from sweeps.core.messages import escape_unprintable, join_sentences

type Cells = Any
"""An Arrow array of text, numbers, timestamps or durations."""
type Mask = NDArray[np.bool_]

MAX_ROWS = 20_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 200_000_000

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MAX_LISTED_ROWS = 8


@dataclass(frozen=True)
class Table:
    origin: str
    """The name of the source, for error messages."""
    columns: dict[str, Cells]
    row_numbers: Integers
    """Each row's number in the source, counted from 1."""
    separator: str | None = None
    """None unless the source is a text file."""
    notes: list[str] = field(default_factory=list)
    default_targets: Sequence[str] = ()
    categorical: frozenset[str] = frozenset()
    """The columns declared as categories, whose labels are taken as written."""

    @classmethod
    def from_columns(
        cls, origin: str, names: Iterable[str], columns: Iterable[Cells], row_numbers: Integers
    ) -> Self:
        """Return the table `origin` of `columns`, which have `names` and `row_numbers`.

        Drop exact copies and unnamed empty columns. Raise InputError for an ambiguous name.
        """
        pairs = zip(map(normalize_name, names), columns, strict=True)
        retained = [(name, cells) for name, cells in pairs if name or not is_blank(cells).all()]
        has_header = any(name for name, _ in retained)
        table = cls(origin, {}, row_numbers)
        for number, (name, cells) in enumerate(retained, 1):
            # pandas and R write their row labels first, under no name.
            name = name or ("index" if has_header and number == 1 else f"column{number}")
            if name in table.columns and not as_text(table.columns[name]).equals(as_text(cells)):
                table.raise_error(f"two different columns are named {name!r}; rename or delete one")
            table.columns[name] = cells
        return table

    def __len__(self) -> int:
        return len(self.row_numbers)

    def raise_error(self, reason: str, setting: str | None = None) -> NoReturn:
        """Raise InputError with `reason`, for this table and the `setting` at fault."""
        raise InputError(escape_unprintable(f"{self.origin}: {reason}"), setting) from None

    def check_cells(self, name: str, is_invalid: Mask | Cells, reason: str) -> None:
        """Raise InputError if any cell of column `name` `is_invalid`: its value, then `reason`."""
        indices = np.flatnonzero(as_mask(is_invalid))
        if not len(indices):
            return
        value = as_text(self.columns[name].slice(indices[0], 1))[0].as_py()
        location = f"{self.origin}, {self.format_rows(indices[:1])}, column {name!r}"
        subject = truncate_text(repr(value)) if value else "the empty cell"
        suffix = f" (likewise {self.format_rows(indices[1:])})" if len(indices) > 1 else ""
        raise InputError(escape_unprintable(f"{location}: {subject} {reason}{suffix}")) from None

    def format_rows(self, indices: NDArray[np.intp]) -> str:
        """Return the source's numbers of the rows at `indices`, as in `rows 82, 83`."""
        numbers = format_names(map(str, self.row_numbers[indices]), _MAX_LISTED_ROWS)
        return f"rows {numbers}" if len(indices) > 1 else f"row {numbers}"

    def find_empty_rows(self) -> Mask:
        """Return the mask of the rows whose cells are all blank."""
        is_empty = np.ones(len(self), dtype=bool)
        for cells in self.columns.values():
            if is_empty.any():
                is_empty &= is_blank(cells)
        return is_empty

    def find_column(self, name: str) -> str | None:
        """Return the column `name`, else the only one that differs in case or outer spaces."""
        if name in self.columns:
            return name
        candidates = [column for column in self.columns if fold_case(column) == fold_case(name)]
        return candidates[0] if len(candidates) == 1 else None

    def resolve_column(self, name: str, setting: str) -> str:
        """Return the column that `name` refers to, or raise InputError for `setting`."""
        if (column := self.find_column(str(name))) is None:
            reason = truncate_text(format_unknown_name("column", name, self.columns), 500)
            self.raise_error(join_sentences(reason, *self.notes), setting)
        return column

    def filter_rows(self, mask: Mask) -> Self:
        """Return the table of the rows that `mask` selects."""
        if mask.all():
            return self
        columns = {name: cells.filter(mask) for name, cells in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[mask])


def check_size(origin: str, height: int, width: int, fix: str = "use a part of it") -> None:
    """Raise InputError, naming `origin` and `fix`, if `height` x `width` cells exceed a limit."""
    for count, limit, noun in (
        (height, MAX_ROWS, "rows"),
        (width, MAX_COLUMNS, "columns"),
        (height * width, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"{origin}: it has {count:,} {noun} and the limit is {limit:,}; {fix}")


def normalize_name(name: str) -> str:
    """Return the column `name` without outer spaces, in Unicode's composed form."""
    return unicodedata.normalize("NFC", name.strip())


def as_text(cells: Cells) -> Cells:
    """Return `cells` as strings. A duration is written in seconds."""
    if pa.types.is_duration(cells.type):  # Arrow would print it in its storage unit.
        return pc.binary_join_element_wise(pc.cast(to_seconds(cells), pa.string()), "s", "")
    return pc.cast(cells, pa.string())


def to_seconds(cells: Cells) -> Cells:
    """Return `cells`, which are durations or times of day, as seconds."""
    ticks = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    return pc.divide(pc.cast(ticks, pa.float64(), safe=False), _TICKS_PER_SECOND[cells.type.unit])


def is_blank(cells: Cells) -> Mask:
    """Return the mask of the `cells` that are null, NaN or only white space."""
    if not pa.types.is_string(cells.type):
        return as_mask(cells.is_null(nan_is_null=True))
    return as_mask(pc.equal(pc.utf8_trim_whitespace(cells).fill_null(""), ""))


def match_cells(text: Cells, pattern: str) -> Mask:
    """Return the mask of the cells of `text` that `pattern` matches fully, ignoring case."""
    return as_mask(pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True))


def as_mask(flags: Cells) -> Mask:
    """Return the booleans `flags` as a NumPy mask, with False for null."""
    return np.asarray(pa.array(flags).fill_null(False), dtype=bool)


def fold_case(text: str) -> str:
    """Return `text` in a form that ignores letter case, outer spaces and Unicode variants."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def truncate_text(text: str, limit: int = 60) -> str:
    """Return `text` in at most `limit` characters."""
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def format_names(names: Iterable[str], limit: int = 30) -> str:
    """Return the first `limit` of `names` as a printable list, with the count of the rest."""
    names = list(names)
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return escape_unprintable(
        ", ".join(truncate_text(name, 100) for name in names[:limit]) + suffix
    )
