"""Find rows that summarise other rows: totals, subtotals, means and deviations."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats
from sweeps.experiments.network.data.quantities import read_numbers_leniently
from sweeps.experiments.network.data.table import Mask, Table, is_blank, match_cells

_TOTAL = (
    r"(?:(?:grand|sub|sous|under)[- ]?)?(?:totals?|total[ei]|totaal|totalt|totaux)|sums?|"
    r"(?:zwischen|gesamt|end)?summe|(?:ins)?gesamt|(?:gesamt)?ergebnis|somme|somma|suma|soma|"
    r"summa|razem|ogółem|celkem|összesen|yhteensä|toplam|jumlah|i alt|итого|всего|сумма|разом|"
    r"σύνολο|σ|∑|[合小総总總][计計]|합계|소계|총계|المجموع|कुल"  # noqa: RUF001
)
_MEAN = (
    r"means?|averages?|avg|median[ae]?|mittel(?:wert)?|durchschnitt|moyenne|promedio|m[eé]dia|"
    r"gemiddelde|średnia|průměr|ortalama|среднее|平均[值値]?|평균"
)
_OTHER_STATISTIC = (
    r"s\.?d|std|st(?:d|andard)?\.? ?(?:dev(?:iation)?|err(?:or)?)|sem?|variance|min(?:imum)?|"
    r"max(?:imum)?|count|range|stabw|standardabweichung|[eé]cart[- ]type|"
    r"n|%? ?(?:cv|rsd)|(?:\d\d ?% ?)?ci|iqr|mad|mode|skew(?:ness)?|kurtosis"
)
_ANY_LABEL = f"{_TOTAL}|{_MEAN}|{_OTHER_STATISTIC}"
_NON_WORD = r"[[:space:][:punct:]\x{a0}\x{2013}\x{ff1a}]"
_MAX_SCANNED_COLUMNS, _MAX_COMPARED_COLUMNS = 100, 12
_MAX_REPORTED_ROWS = 20
_EDGE_ROWS = 12
"""A block of statistics at either end of a table has at most this many rows."""
_MIN_BLOCK_ROWS = 3
_MAX_DECIMALS = 6
_RELATIVE_TOLERANCE = 0.01
_MAX_EVIDENCE_CHANCE = 0.05
"""A column that agrees by chance more often than this is no evidence by itself."""
_MAX_CHANCE = 1e-5
"""The largest probability that some row of real data agrees with a statistic so closely."""
_MAX_SPARSE_CHANCE = 1e-3
"""The same bound for rows that are at least half empty, which is evidence by itself."""


def check_no_summary_rows(table: Table) -> None:
    """Raise InputError, naming the rows, if any row of `table` summarises others."""
    if len(table) < _MIN_BLOCK_ROWS:
        return
    names = islice(table.columns, _MAX_SCANNED_COLUMNS)
    numbers = (read_numbers_leniently(table, name) for name in names)
    varying = (n for n in numbers if n is not None and np.fmax.reduce(n) > np.fmin.reduce(n))
    columns = list(islice(varying, _MAX_COMPARED_COLUMNS))
    values = np.column_stack(columns) if columns else np.zeros((len(table), 1))
    has_numbers = ~np.isnan(values).all(axis=1)  # Footnotes have none.
    table, values = table.filter_rows(has_numbers), values[has_numbers]
    if len(values) < _MIN_BLOCK_ROWS:
        return
    with np.errstate(all="ignore"):
        is_summary = _find_labelled_rows(table, values)
        for step in (1, -1):
            is_summary[::step] |= _find_computed_rows(values[::step])
        is_summary |= _find_grand_total(values)
    if is_summary.any():
        is_summary |= _find_adjacent_statistics(table, is_summary)
        is_plural = is_summary.sum() > 1
        raise InputError(
            f"{table.origin}, {table.format_rows(np.flatnonzero(is_summary))}: "
            f"{'each' if is_plural else 'this'} looks like a row of totals or averages; "
            f"delete {'them' if is_plural else 'it'}, or change the label if it is data"
        )


def _get_text_columns(table: Table) -> Iterator[pa.Array]:
    columns = (cells for cells in table.columns.values() if pa.types.is_string(cells.type))
    return map(pc.utf8_trim_whitespace, islice(columns, _MAX_COMPARED_COLUMNS))


def _find_labelled_rows(table: Table, values: Floats) -> Mask:
    """Return the rows with a summary label and further evidence: `Average` may be a category."""
    is_summary = np.zeros(len(values), dtype=bool)
    is_leftmost = np.ones(len(values), dtype=bool)
    for text in _get_text_columns(table):
        if not pc.any(pc.match_substring_regex(text, _ANY_LABEL, ignore_case=True)).as_py():
            is_leftmost &= is_blank(text)
            continue
        is_label = match_cells(text, rf"{_NON_WORD}*(?:{_TOTAL}|{_MEAN}){_NON_WORD}*")
        is_statistic = is_label | match_cells(text, rf"(?:{_OTHER_STATISTIC}){_NON_WORD}*")
        is_total = match_cells(text, rf"(?:.*{_NON_WORD})?(?:{_TOTAL})(?:{_NON_WORD}.*)?")
        is_candidate = is_statistic | is_total
        if 0 < is_candidate.sum() <= len(values) / _MIN_BLOCK_ROWS:
            is_unique = pc.index(text[:-1], text[-1]).as_py() < 0
            is_labelled = is_label[-1] and is_leftmost[-1] and is_unique
            is_summary[-1] |= is_labelled and _resembles_aggregate(values)
            if match_cells(text, r".*\d.*|")[~is_candidate].all():  # among ids, dates or numbers
                distinct_count = pc.count_distinct(text.filter(is_statistic)).as_py()
                is_rare = is_statistic.sum() <= 2 * distinct_count
                is_summary |= (is_statistic if is_rare else is_label) & is_leftmost
            is_larger = abs(values) > np.fmax.reduce(abs(values[~is_candidate]), axis=0)
            if _is_majority(is_larger, values)[is_total].all():
                is_summary |= is_total
        is_leftmost &= is_blank(text)
    return is_summary


def _resembles_aggregate(values: Floats) -> bool:
    """Return whether the last row mostly exceeds all rows above it, or lies at their centre."""
    last, other_rows = values[-1], values[:-1]
    centres = np.array([np.nanmean(other_rows, axis=0), np.nanmedian(other_rows, axis=0)])
    is_central = (abs(last - centres) <= np.nanstd(other_rows, axis=0) / 10).any(axis=0)
    is_larger = abs(last) > np.fmax.reduce(abs(other_rows), axis=0)
    is_aggregate = is_larger | (is_central & (len(other_rows) > _MIN_BLOCK_ROWS))
    return bool(_is_majority(is_aggregate[None], last[None])[0])


def _find_adjacent_statistics(table: Table, is_summary: Mask) -> Mask:
    """Return the rows such as `SD` or `Max` that adjoin the rows in `is_summary`."""
    is_statistic = is_summary.copy()
    for text in _get_text_columns(table):
        is_statistic |= match_cells(text, rf"(?:{_ANY_LABEL}){_NON_WORD}*")
    run_index = np.cumsum(~is_statistic)
    return is_statistic & np.isin(run_index, run_index[is_summary])


def _find_computed_rows(values: Floats) -> Mask:
    """Return the rows that hold a statistic of the rows above, back to the previous such row."""
    is_summary = np.zeros(len(values), dtype=bool)
    start = 0
    for _ in range(_MAX_REPORTED_ROWS):
        if (index := _find_first_aggregate(values[start:])) is None:
            break
        is_summary[start + index] = True
        start += index + 1
    return is_summary | _find_trailing_statistics(values, is_summary)


def _find_trailing_statistics(values: Floats, is_excluded: Mask) -> Mask:
    """Return the last rows that hold a statistic, such as a deviation, of the rows before them."""
    is_summary = np.zeros(len(values), dtype=bool)
    first_end = max(len(values) - _EDGE_ROWS, _EDGE_ROWS)
    centre = np.nan_to_num(values[len(values) // 2])

    def sum_powers(rows: slice) -> Floats:
        block = values[rows][~is_excluded[rows]] - centre
        return np.array([(~np.isnan(block)).sum(0), np.nansum(block, 0), np.nansum(block**2, 0)])

    leading_sums = sum_powers(slice(first_end))
    for end in range(first_end, len(values)):
        counts, sums, squares = leading_sums + sum_powers(slice(first_end, end))
        means, deviations = centre + sums / counts, squares - sums**2 / counts
        expected = np.array([means * counts, means, *np.sqrt(deviations / [counts, counts - 1])])
        for row in range(end, len(values)):
            is_summary[row] |= _is_significant(values, row, expected, end, _EDGE_ROWS)
    return is_summary


def _find_grand_total(values: Floats) -> Mask:
    """Return the row, in any position, that holds the sums of all the others."""
    is_total = np.zeros(len(values), dtype=bool)
    if len(values) > _MIN_BLOCK_ROWS:
        sums = np.nansum(values, axis=0)
        row = int(np.argmax((abs(sums - 2 * values) < _RELATIVE_TOLERANCE * abs(sums)).sum(axis=1)))
        expected = (sums - values[row])[None]
        is_total[row] = _is_significant(values, row, expected, len(values), len(values))
    return is_total


def _find_first_aggregate(values: Floats) -> int | None:
    """Return the first row that holds the sums or the means of all rows above it."""
    sums, counts = np.nancumsum(values, axis=0)[:-1], np.cumsum(~np.isnan(values), axis=0)[:-1]
    means, following = sums / counts, values[1:]
    tolerance = _RELATIVE_TOLERANCE * abs(following)
    is_close = (abs(following - sums) <= tolerance) | (abs(following - means) <= tolerance)
    is_close &= (tolerance > 0) & (counts >= _MIN_BLOCK_ROWS)
    candidates = np.flatnonzero(_is_majority(is_close, following))
    errors = np.fmin(abs(following - sums), abs(following - means))[candidates]
    error_ranks = np.argsort(np.fmax.reduce(errors / tolerance[candidates], axis=1, initial=0))
    for index in np.sort(candidates[error_ranks[:_MAX_REPORTED_ROWS]]):
        expected = np.array([sums[index], means[index]])
        if _is_significant(values, index + 1, expected, index + 1, len(values)):
            return int(index) + 1
    return None


def _is_significant(
    values: Floats, row: int, expected: Floats, block_size: int, trial_count: int
) -> bool:
    """Return whether `values[row]` agrees with rows of `expected` more closely than by chance.

    `expected` holds statistics of `block_size` rows, and `trial_count` rows were tested.
    """
    actual = values[row]
    resolution = _get_resolution(actual)
    errors = np.fmin.reduce(abs(actual - expected), axis=0)
    is_sum = errors == abs(actual - expected[0])
    # Each term of a sum may have been rounded for display.
    tolerance = resolution * np.where(is_sum, math.sqrt(block_size), 1) / 2 * (1 + 1e-6)
    agrees = (errors <= tolerance + 1e-12 * abs(actual)) & (actual != 0)
    if not _is_majority(agrees[None], actual[None])[0]:
        return False
    other_rows = np.delete(values[:, agrees], row, axis=0)
    low, middle, high = np.nanquantile(other_rows, [0.25, 0.5, 0.75], axis=0)
    scale = np.fmax(high - low, abs(actual[agrees] - middle))
    window = np.fmax(2 * errors, resolution)[agrees]
    tie_fraction = (abs(other_rows - actual[agrees]) <= window / 2).mean(axis=0)
    chances = np.fmin(1, np.fmax(window / scale, tie_fraction))
    # The centre point of a designed experiment is the mean of the other rows by construction.
    midrange = (np.nanmin(other_rows, axis=0) + np.nanmax(other_rows, axis=0)) / 2
    chances[abs(actual[agrees] - midrange) <= window / 2] = 1
    if _continues_trend(values[:, agrees], row)[chances < _MAX_EVIDENCE_CHANCE].all():
        return False
    subset_count = math.comb(int(np.isfinite(actual).sum()), int(agrees.sum()))
    max_chance = _MAX_CHANCE
    if 2 * (filled_count := np.isfinite(actual).sum()) <= len(actual):
        max_chance = _MAX_SPARSE_CHANCE
        trial_count = min(trial_count, (np.isfinite(values).sum(axis=1) <= filled_count).sum())
    return bool(trial_count * subset_count * chances.prod() < max_chance)


def _continues_trend(values: Floats, row: int) -> Mask:
    """Return the columns in which `row` is part of a smooth series, as 3 is after 0, 1 and 2."""
    if 0 < row < len(values) - 1:
        before, actual, after = values[row - 1 : row + 2]
        return np.asarray(abs(2 * actual - before - after) <= abs(after - before) / 2)
    actual, nearest, second = values[:3] if row == 0 else values[:-4:-1]
    return np.asarray(abs(actual - 2 * nearest + second) <= 1.1 * abs(nearest - second))


def _get_resolution(values: Floats) -> Floats:
    """Return the place value of the last decimal of each of `values`."""
    resolution: Floats = np.full(values.shape, 10.0**-_MAX_DECIMALS) * np.fmin(1, abs(values))
    for decimals in range(_MAX_DECIMALS, -1, -1):
        is_round = np.isclose(values.round(decimals), values, rtol=1e-12, atol=0)
        resolution[is_round] = 10.0**-decimals
    return resolution


def _is_majority(flags: Mask, values: Floats) -> Mask:
    """Return, for each row, whether `flags` holds for more than half of its filled `values`."""
    return np.asarray(2 * flags.sum(axis=1) > (~np.isnan(values)).sum(axis=1))
