"""The layout of a report's tables, which keeps each number whole and beside its row's name."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from sweeps.views.tables.table_model import BEST_MARK, Column, Section, group_columns

_PHONE_CHARACTERS = 44
"""The digits, with one for the padding of each column, that fit on a screen of 390 px."""
_PAGE_CHARACTERS = 140
_MAX_UNWRAPPED_LENGTH = 12


class _Entry(NamedTuple):
    text: str
    mark: str | None
    """None if its column has no marks."""
    css_class: str
    label: str
    """Its column's header, if its row can become a card."""


@dataclass(frozen=True)
class ReportTable:
    """The first `max_rows` of `section`. A phone shows only its columns with no `detail`."""

    section: Section
    max_rows: int | None = None

    @cached_property
    def columns(self) -> list[Column]:
        """The columns of `section`, with the rows that are shown."""
        return self.section.truncate_rows(self.max_rows).columns

    @property
    def groups(self) -> list[tuple[str, list[Column]]]:
        """The upper header row, or nothing if no column is in a group."""
        return group_columns(self.columns) if any(c.group for c in self.columns) else []

    @cached_property
    def css_class(self) -> str:
        """`cards` if a phone needs several lines for a row, and `wide` if a desktop must scroll."""
        phone_width = sum(_measure_on_phone(column) for column in self.columns if not column.detail)
        page_width = sum(2 + max(map(len, [c.title, *c.entries])) for c in self.columns)
        classes = {"cards": phone_width > _PHONE_CHARACTERS, "wide": page_width > _PAGE_CHARACTERS}
        return " ".join(name for name, applies in classes.items() if applies)

    @property
    def column_classes(self) -> list[str]:
        """The CSS classes of each column."""
        name_count = len(list(takewhile(lambda column: column.is_text, self.columns)))
        return [
            " ".join(
                ["name"] * (index < name_count)
                + ["text"] * column.is_text
                + ["wrap"] * _is_wrapped(column)
                + ["detail"] * bool(column.detail)
            )
            for index, column in enumerate(self.columns)
        ]

    @property
    def rows(self) -> list[tuple[_Entry, ...]]:
        """The entries, row by row."""
        columns = []
        for column, css_class in zip(self.columns, self.column_classes, strict=True):
            label = f"{column.group} {column.title}".strip() * ("cards" in self.css_class)
            marks = column.marks if any(column.marks) else [None] * len(column.entries)
            columns.append(
                [
                    _Entry(text, mark, (css_class + " best" * (mark == BEST_MARK)).strip(), label)
                    for text, mark in zip(column.entries, marks, strict=True)
                ]
            )
        return list(zip(*columns, strict=True))


def _is_wrapped(column: Column) -> bool:
    return column.is_text and any(len(entry) > _MAX_UNWRAPPED_LENGTH for entry in column.entries)


def _measure_on_phone(column: Column) -> int:
    entry_width = max(map(len, column.marked_entries), default=0)
    if _is_wrapped(column):
        entry_width = _MAX_UNWRAPPED_LENGTH
    return 1 + max(entry_width, *map(len, [*column.group.split(), *column.title.split(), ""]))
