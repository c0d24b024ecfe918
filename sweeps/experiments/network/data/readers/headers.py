"""Locate the header of a table in a text file or a sheet, below any title."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from lrtrain.core.errors import InputError
from lrtrain.core.runs import Integers
from sweeps.core.messages import format_count
from sweeps.experiments.network.data.labels import normalize_label
from sweeps.experiments.network.data.number_syntax import is_number
from sweeps.experiments.network.data.table import Cells, Table

HEAD_ROWS = 200
"""The header is searched for in this many leading rows."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    """Empty if the table starts with data."""
    end: int
    """The number of rows above the data."""
    notes: list[str]


def find_header(origin: str, head: list[list[str]], expected_names: Collection[str]) -> Header:
    """Return the header in the rows `head`, or raise InputError for `origin` if all are empty.

    The table starts at the first row that is about as full as the fullest ones. That row holds
    names if it has all `expected_names`, or else if it differs from the rows below.
    """
    rows = {index: [cell.strip() for cell in row] for index, row in enumerate(head)}
    rows = {index: row for index, row in rows.items() if any(row)}
    if not rows:
        raise InputError(f"{origin}: it is empty; save or export the data again")
    # The leftmost column is no evidence: titles fill it, and row labels have no name.
    left = min(next(i for i, cell in enumerate(row) if cell) for row in rows.values())
    filled_counts = {index: sum(map(bool, row[left + 1 :])) for index, row in rows.items()}
    typical_count = np.quantile(list(filled_counts.values()), 0.75, method="higher")
    top = next(
        index
        for index, row in rows.items()
        if 3 * filled_counts[index] >= 2 * typical_count
        or (filled_counts[index] and all(map(is_number, filter(None, row))))
    )
    notes = []
    if title_count := sum(index < top for index in rows):
        notes.append(f"Left out: {format_count(title_count, 'row')} of text above row {top + 1}")
    expected = set(map(normalize_label, expected_names))
    has_expected_names = expected and expected <= set(map(normalize_label, rows[top]))
    if not has_expected_names and _is_data(rows[top], [rows[i] for i in rows if i > top]):
        notes.append(f"Row {top + 1} holds data, not names: the columns are column1, column2, ...")
        return Header([], top, notes)
    return Header(rows[top], top + 1, notes)


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Return whether each cell resembles its column: numbers alone may be names, such as 400."""
    filled = list(filter(None, row))
    if len(filled) > 2 and filled == [str(number) for number in range(len(filled))]:
        return False  # pandas' default names
    return any(map(is_number, row)) and all(
        is_number(cell) or any(other_row[index : index + 1] == [cell] for other_row in below)
        for index, cell in enumerate(row)
        if cell not in ("", "?", "NA", "nan")
    )


def build_table_below(
    origin: str, header: Header, columns: list[Cells], row_numbers: Integers
) -> Table:
    """Return `columns` and `row_numbers` of `origin` under `header`, less trailing empty rows."""
    names = (header.names + [""] * len(columns))[: len(columns)]
    table = replace(Table.from_columns(origin, names, columns, row_numbers), notes=header.notes)
    is_followed_by_data = np.logical_or.accumulate(~table.find_empty_rows()[::-1])[::-1]
    return table.filter_rows(is_followed_by_data)
