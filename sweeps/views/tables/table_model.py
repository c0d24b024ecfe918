"""The format-independent model of a table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest
from typing import Any

Row = dict[str, Any]

BEST_MARK, TIE_MARK = "*", "="
MARK_LEGEND = (
    f"{BEST_MARK} marks the best of a task, and {TIE_MARK} those that are not significantly worse."
)


@dataclass(frozen=True)
class TableStyle:
    """What a table adds where it would not by default."""

    intervals: bool = False
    mark_best: bool = False


PLAIN = TableStyle()


class Hint(str):
    """A note for the user of the commands, which LaTeX output turns into a comment."""


@dataclass(frozen=True)
class Column:
    """Formatted `entries` under a `title`. Adjacent columns of one `group` share a header."""

    group: str
    title: str
    entries: list[str]
    is_text: bool = False
    detail: int = 0
    """A narrow terminal omits the columns with the highest level of detail first."""
    marks: tuple[str, ...] = ()
    """If any, for each entry `BEST_MARK`, `TIE_MARK` or an empty string."""

    @property
    def marked_entries(self) -> list[str]:
        """The entries followed by their marks, and padded so that their digits stay aligned."""
        if not any(self.marks):
            return self.entries
        return [f"{entry} {mark:1}" for entry, mark in zip(self.entries, self.marks, strict=True)]


@dataclass(frozen=True)
class Section:
    """One table under a `heading`."""

    heading: str
    columns: list[Column]

    @property
    def row_count(self) -> int:
        """The number of entries in each column."""
        return len(self.columns[0].entries)

    def truncate_rows(self, count: int | None) -> "Section":
        """Return a copy with the first `count` rows, or with all if `count` is None."""
        columns = [
            replace(c, entries=c.entries[:count], marks=c.marks[:count]) for c in self.columns
        ]
        return replace(self, columns=columns)


def group_columns(columns: list[Column]) -> list[tuple[str, list[Column]]]:
    """Return each run of adjacent `columns` of one group, with the group's name."""
    return [(name, list(group)) for name, group in groupby(columns, lambda column: column.group)]


def format_rows(
    columns: list[Column], escape: Callable[[str], str], bold: str
) -> list[tuple[str, ...]]:
    """Return the marked entries of `columns` row by row, after `escape`.

    The format string `bold` encloses those with `BEST_MARK`.
    """

    def format_entries(column: Column) -> list[str]:
        entries = [escape(entry.rstrip()) for entry in column.marked_entries]
        return [
            bold.format(entry) if mark == BEST_MARK else entry
            for entry, mark in zip_longest(entries, column.marks)
        ]

    return list(zip(*map(format_entries, columns), strict=True))
