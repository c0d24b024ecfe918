"""Records as JSON and CSV."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable
from typing import Any

from sweeps.views.tables.table_model import Row

_FORMULA = re.compile(r"(?![+-]?[\d.,]*([eE][+-]?\d+)?$)\s*[=+@-]")  # excludes signed numbers


def format_json(rows: list[Row]) -> str:
    """Return `rows` as strict JSON, in which a value that is not finite is null."""
    finite_rows = [{key: nullify_nonfinite(value) for key, value in row.items()} for row in rows]
    return json.dumps(finite_rows, indent=1, allow_nan=False)


def nullify_nonfinite(value: Any) -> Any:
    """Return None if `value` is infinite or NaN, and otherwise `value`."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_csv(rows: list[Row]) -> str:
    """Return `rows` as CSV with a header, and without a final newline."""
    return format_csv_lines([*map(dict.keys, rows[:1]), *map(dict.values, rows)])[:-1]


def format_csv_lines(rows: Iterable[Iterable[Any]]) -> str:
    """Return `rows` as CSV lines, escaping text that a spreadsheet would run as a formula."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
