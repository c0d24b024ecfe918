"""Find the order of the rows in time, for scoring a model on the latest ones."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lrtrain.core.problem import Floats
from sweeps.experiments.network.data import dates, quantities
from sweeps.experiments.network.data.column_names import is_date_name, is_period_name, to_phrase
from sweeps.experiments.network.data.dataset import TimeColumn
from sweeps.experiments.network.data.identifiers import is_numbering
from sweeps.experiments.network.data.quantities import ColumnKind, trim_cells, trim_quantities
from sweeps.experiments.network.data.table import Cells, Table, as_mask, match_cells

_YEAR = r"(?:19|20)\d\d"
_MONTH = r"(?:0[1-9]|1[0-2])"
_PERIOD_LABEL = rf"{_YEAR}(?:[-/M]{_MONTH}|[- ]?Q[1-4]|-?W[0-5]\d)"
"""Labels whose alphabetical order is their time order."""
_COMPACT_DATE = rf"{_YEAR}{_MONTH}(?:0[1-9]|[12]\d|3[01])"
_SHORT_DATE = r"\d\d?[-/.]\d\d?[-/.]\d\d"
_YEAR_RANGE = (1800, 2100)
_EPOCH_RANGES = ((1e9, 2.2e9), (1e12, 2.2e12))
"""The years 2001 to 2039, in seconds and in milliseconds since 1970."""
_MIN_DATE_NUMBER = 1000
"""Years, serial dates and epoch times are all above this."""
_MIN_DISTINCT_DATES = 10
_MAX_INVALID_DATE_FRACTION = 0.25


def is_named_date(table: Table, name: str, kind: ColumnKind) -> bool:
    """Return whether column `name` of `table`, of `kind`, is named and valued like a date."""
    if not is_date_name(name) or kind == "duration":
        return False
    if " " not in to_phrase(name):
        return True
    if (numbers := quantities.read_numbers_leniently(table, name)) is not None:
        return bool(np.fmax.reduce(numbers) >= _MIN_DATE_NUMBER)
    return bool(match_cells(trim_cells(table.columns[name]), r".*\d.*").any())


def has_compact_dates(cells: Cells, kind: ColumnKind) -> bool:
    """Return whether `cells`, of `kind`, are dates like `20240131`, too many for coincidence."""
    if kind != "number" or not _match_all(cells, _COMPACT_DATE):
        return False
    return len(pc.unique(cells)) >= _MIN_DISTINCT_DATES


def check_date_column(table: Table, name: str) -> None:
    """Raise InputError if column `name` of `table` holds date-like codes, such as `15-15-15`."""
    cells = table.columns[name]
    if is_date_name(name) or is_period_name(name) or not _match_all(cells, _SHORT_DATE):
        return
    text = trim_quantities(cells)
    is_invalid = dates.find_invalid_dates(text, dates.parse_date_candidates(cells, text))
    invalid_count = len(pc.unique(text.filter(is_invalid)))
    if invalid_count >= _MAX_INVALID_DATE_FRACTION * len(pc.unique(text.drop_null())):
        fix = "name it in categories or ignore, or write all dates like 2024-01-31"
        reason = f"is not a valid date, so the column may hold codes; {fix}"
        table.check_cells(name, is_invalid, reason)


def has_period_labels(cells: Cells) -> bool:
    """Return whether `cells` are all like `2024-01`, `2024Q1` or `2024-W03`."""
    return pa.types.is_string(cells.type) and _match_all(cells, _PERIOD_LABEL)


def is_time_input(name: str, values: Floats) -> bool:
    """Return whether the `values` of the numeric input `name` order the rows in time.

    A factor that cycles within the table does not, nor does a measured duration.
    """
    is_period, values = is_period_name(name), values[~np.isnan(values)]
    if len(values) < 2:
        return False
    low, high = values.min(), values.max()
    is_epoch = any(start <= low and high <= end for start, end in _EPOCH_RANGES)
    if not is_period and not is_epoch:
        return False
    steps = np.diff(values)
    if (steps >= 0).all() or (steps <= 0).all():
        return True
    if not is_period or (values % 1).any():
        return is_period and is_epoch
    distinct = np.unique(values)
    is_year = _YEAR_RANGE[0] <= low and high <= _YEAR_RANGE[1]
    is_shuffled = len(distinct) == len(values) >= _MIN_DISTINCT_DATES and is_numbering(distinct)
    return bool(is_epoch or is_year or is_shuffled)


def _match_all(cells: Cells, pattern: str) -> bool:
    """Return whether `cells` has values, and all of them match `pattern`."""
    for part in (cells[:_MIN_DISTINCT_DATES], cells):  # Most columns fail in their first rows.
        text = trim_quantities(part).drop_null()
        if not match_cells(text, pattern).all():
            return False
    return len(text) > 0


def read_time_columns(table: Table, names: Iterable[str]) -> list[TimeColumn]:
    """Return each plausible parse, unless it is constant, of the columns `names` of `table`."""
    return [
        TimeColumn(name, times)
        for name in names
        for times in _parse_time_candidates(table, name)
        if np.fmax.reduce(times) > np.fmin.reduce(times)
    ]


def _parse_time_candidates(table: Table, name: str) -> list[Floats]:
    cells = table.columns[name]
    if (numbers := quantities.read_numbers_leniently(table, name)) is not None:
        return [numbers]
    if quantities.infer_kind(cells) == "empty":
        return []
    text = trim_quantities(cells)
    if candidates := dates.parse_date_candidates(cells, text):
        return candidates
    if has_period_labels(cells):
        ranks = np.asarray(pc.rank(text, tiebreaker="dense"), dtype=float)
        return [np.where(as_mask(text.is_valid()), ranks, np.nan)]
    # In a notation such as Jan-24, the order of first appearance approximates the times.
    return [np.asarray(text.dictionary_encode().indices, dtype=float)]
