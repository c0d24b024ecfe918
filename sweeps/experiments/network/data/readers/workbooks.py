"""Read one sheet of an Excel workbook as a table."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa

from lrtrain.core.errors import InputError, format_unknown_name
from sweeps.core.messages import escape_unprintable
from sweeps.experiments.network.data.readers import headers
from sweeps.experiments.network.data.table import Table, check_size, format_names

_CELL_LIMIT_ERROR = re.compile(r"Cell limit exceeded \((\d+) cells requested, max (\d+)\)")
_DISTANT_CELL_FIX = "delete any cell far outside the table (Ctrl+End finds it), or save it as CSV"


def read_workbook(
    path: Path, origin: str, sheet_name: str | None, expected_names: Collection[str]
) -> Table:
    """Read `sheet_name` from `path`, or else its first visible sheet that is not empty.

    A row with all `expected_names` is the header. Raise InputError for `origin` if the sheet is
    unknown, empty or too large.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            if sheet_name is not None and sheet_name not in workbook.sheet_names:
                reason = escape_unprintable(
                    format_unknown_name("sheet", sheet_name, workbook.sheet_names)
                )
                raise InputError(f"{origin}: {reason}", "sheet")
            visible = [
                entry.name
                for entry in workbook.sheets_metadata
                if (entry.typ, entry.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            ]
            names = visible if sheet_name is None else [sheet_name]
            sheets = (workbook.get_sheet_by_name(name, load_merged_cells=True) for name in names)
            sheet = next((sheet for sheet in sheets if sheet.height), None)
            if sheet is None:
                raise InputError(f"{origin}: it is empty; save or export the data again")
            check_size(origin, sheet.total_height, sheet.total_width, _DISTANT_CELL_FIX)
            values = sheet.to_python(skip_empty_area=False, preserve_errors=False)
            merged_ranges = sheet.merged_cell_ranges
    except CalamineError as error:
        if limit := _CELL_LIMIT_ERROR.search(str(error)):
            raise InputError(
                f"{origin}: the sheet's used range has {int(limit[1]):,} cells and the limit is "
                f"{int(limit[2]):,}; {_DISTANT_CELL_FIX}"
            ) from None
        raise ValueError(error) from None
    grid = [list(map(_format_cell, row)) for row in values]
    for (top, left), (bottom, _) in merged_ranges:  # A cell belongs to each row that it spans.
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    header = headers.find_header(origin, grid[: headers.HEAD_ROWS], expected_names)
    if sheet_name is None and (unread := [name for name in visible if name != sheet.name]):
        hint = f"set sheet to read {format_names(unread)}"
        header.notes.append(f"Read the sheet {sheet.name!r}; {hint}")
    columns = [pa.array(cells, pa.string()) for cells in zip(*grid[header.end :], strict=True)]
    return headers.build_table_below(origin, header, columns, np.arange(header.end, len(grid)) + 1)


def _format_cell(value: object) -> str:
    # A float's text is exact, and as text a column can hold both numbers and words.
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
