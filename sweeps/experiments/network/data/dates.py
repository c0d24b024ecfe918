"""Read dates as days, counted as spreadsheets count them, and durations as seconds."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lrtrain.core.problem import Floats
from lrtrain.fitting.temporal import convert_temporal
from sweeps.experiments.network.data.table import Cells, Mask, Table, match_cells, to_seconds

DATE_UNIT = "date"
DAY_FIRST_UNIT = "date, day first"
MONTH_FIRST_UNIT = "date, month first"
DATE_UNITS = (DATE_UNIT, DAY_FIRST_UNIT, MONTH_FIRST_UNIT)
"""A model records one of these for a date input, so that new rows are read in the same order."""

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})(?:[ T]\d\d?:\d\d.*)?"
)
_DATE_FORMATS = [
    *(mark.join(order.split()) for mark in "-/." for order in ("%Y %m %d", "%d %m %Y", "%d %m %y")),
    *("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
    *("%Y-%m", "%b %Y", "%B %Y"),
]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_MAX_TWO_DIGIT_YEAR = 2029
"""Spreadsheets read the years 30 to 99 as 1930 to 1999."""
_SAMPLE_SIZE = 5
_EXCLUDED_FORMAT_PREFIXES = {DAY_FIRST_UNIT: ("%m",), MONTH_FIRST_UNIT: ("%d/", "%d-%m")}

SECONDS_UNIT = "s"
TWO_FIELD_UNIT = "h:mm or m:ss"
"""The unit of a value such as `21:16`, which is read as 60 * 21 + 16 of its smaller unit."""

_DECIMAL = r"\d+(?:[.,]\d+)?"
_SEXAGESIMAL = r"[0-5]\d(?:[.,]\d+)?"
_FIELD_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_FIELD = rf"({_DECIMAL}) ?(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)"
_FIELDS = re.compile(rf"(?:{_FIELD},? ?)+")
_CLOCK = re.compile(
    rf"(?:(-?\d+) days?,? \+?)?(-?)(\d+):([0-5]\d)(?::({_SEXAGESIMAL}))?(?: ?([ap])m)?"
)
_ISO_8601 = rf"p(?:\d+d)?t(?:{_DECIMAL}[hms]){{1,3}}"

TWO_FIELDS = rf"\d+:{_SEXAGESIMAL}"
"""Also matches a ratio such as `1:20`, so by itself it is no evidence of a duration."""
DURATION = (
    rf"(?:-?\d+ days?,? \+?)?-?\d+:[0-5]\d:{_SEXAGESIMAL}(?: ?[ap]m)?|\d\d?:[0-5]\d ?[ap]m"
    rf"|(?:{_FIELD},? ?){{2,4}}|{_ISO_8601}"
)


def get_date_unit(text: Cells) -> str:
    """Return the one of `DATE_UNITS` that states the field order of the valid dates `text`."""
    above_twelve, year = r"(?:1[3-9]|[23]\d)", r"\d\d(?:\d\d)?(?:[ T].*)?"
    if match_cells(text, rf"{above_twelve}[-/.]\d\d?[-/.]{year}").any():
        return DAY_FIRST_UNIT
    if match_cells(text, rf"\d\d?[-/]{above_twelve}[-/]{year}").any():
        return MONTH_FIRST_UNIT
    return DATE_UNIT


def read_dates(table: Table, name: str, text: Cells, unit: str = DATE_UNIT) -> Floats:
    """Return the days of column `name` of `table`, whose trimmed cells are `text`.

    Raise InputError for a date that is invalid or ambiguous in `unit`, the training column's.
    """
    candidates = parse_date_candidates(table.columns[name], text, unit)
    fix = "write all dates like 2024-01-31"
    expected = unit if unit == DATE_UNIT else f"{unit}, as in the training data"
    is_invalid = find_invalid_dates(text, candidates)
    table.check_cells(name, is_invalid, f"cannot be read as a {expected}; {fix}")
    is_ambiguous = abs(candidates[0] - candidates[-1]) > 0
    table.check_cells(name, is_ambiguous, f"may have the day or the month first; {fix}")
    return candidates[0]


def find_invalid_dates(text: Cells, candidates: list[Floats]) -> Mask:
    """Return the mask of the filled cells of `text` that the first of `candidates` lacks."""
    return np.asarray(text.is_valid()) & (np.isnan(candidates[0]) if candidates else True)


def parse_date_candidates(cells: Cells, text: Cells, unit: str = DATE_UNIT) -> list[Floats]:
    """Return the days of `cells` in each format of `unit` that parses most of the trimmed `text`.

    A cell that is not a valid date in the format is NaN.
    """
    if pa.types.is_temporal(cells.type):
        return [_to_days(cells)]
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            pc.cast(text[:_SAMPLE_SIZE], pa.timestamp("ns", zone))  # Arrow is slow to fail.
            return [_to_days(pc.cast(text, pa.timestamp("ns", zone)))]
    sample = text.drop_null()[:_SAMPLE_SIZE].to_pylist()
    candidates = [
        _to_days(_parse_column(text, date_format))
        for date_format in map("".join, product(_DATE_FORMATS, _TIME_FORMATS))
        if not date_format.startswith(_EXCLUDED_FORMAT_PREFIXES.get(unit, ()))
        and any(_parse_cell(cell, date_format) for cell in sample)
    ]
    min_invalid_count = min((np.isnan(days).sum() for days in candidates), default=0)
    return [days for days in candidates if np.isnan(days).sum() == min_invalid_count]


def _parse_column(text: Cells, date_format: str) -> Cells:
    """Parse `text` with Arrow, then with Python the cells that Arrow may have misread.

    Arrow takes `23` for a four-digit year, and rolls 31 February over into March.
    """
    timestamps = pc.strptime(text, date_format, "s", error_is_null=True)
    years, days = np.asarray(pc.year(timestamps)), np.asarray(pc.day(timestamps))
    is_suspect = (days <= 3) & match_cells(text, r"(?:.*[-/. ])?(?:29|3[01])(?:[-/., ].*)?")
    is_suspect |= (years < 1000) | (years > _MAX_TWO_DIGIT_YEAR)
    suspects = text.filter(is_suspect).dictionary_encode()
    exact = [_parse_cell(cell, date_format) for cell in suspects.dictionary.to_pylist()]
    replacements = pa.array(exact, timestamps.type).take(suspects.indices)
    return pc.replace_with_mask(timestamps, pa.array(is_suspect), replacements)


def _parse_cell(text: str, date_format: str) -> datetime | None:
    try:
        timestamp = datetime.strptime(text, date_format)
    except ValueError:
        return None
    is_last_century = "%y" in date_format and timestamp.year > _MAX_TWO_DIGIT_YEAR
    return timestamp.replace(year=timestamp.year - 100) if is_last_century else timestamp


def _to_days(timestamps: Cells) -> Floats:
    microseconds = np.asarray(pc.cast(timestamps, pa.timestamp("us"), safe=False))
    return np.asarray(convert_temporal(microseconds))


def read_durations(table: Table, name: str, text: Cells) -> tuple[Floats, str]:
    """Return the values and unit of column `name` of `table`, whose trimmed cells are `text`.

    Raise InputError for a cell that is not a duration, or whose unit is ambiguous.
    """
    if not pa.types.is_string(table.columns[name].type):
        return np.asarray(to_seconds(table.columns[name])), SECONDS_UNIT
    encoded = text.dictionary_encode()
    parsed = pa.array(map(_parse_duration, encoded.dictionary.to_pylist()), pa.float64())
    values = np.asarray(pc.take(parsed, encoded.indices))
    is_filled, has_two_fields = np.asarray(text.is_valid()), match_cells(text, TWO_FIELDS)
    fix = "write every duration as h:mm:ss, or name the column in categories or ignore"
    table.check_cells(name, is_filled & np.isnan(values), f"cannot be read as a duration; {fix}")
    if (is_filled & ~has_two_fields).any():
        table.check_cells(name, has_two_fields, f"may be {TWO_FIELD_UNIT}; {fix}")
    return values, TWO_FIELD_UNIT if has_two_fields.any() else SECONDS_UNIT


def _parse_duration(text: str) -> float | None:
    text = re.sub(r"(?<=\d),(?=\d)", ".", text.lower())
    if re.fullmatch(TWO_FIELDS, text):
        major, minor = text.split(":")
        return 60 * float(major) + float(minor)
    if clock := _CLOCK.fullmatch(text):
        days, sign, hours, minutes, seconds, meridiem = clock.groups()
        hour = float(hours) % 12 + 12 * (meridiem == "p") if meridiem else float(hours)
        total = 3600 * hour + 60 * float(minutes) + float(seconds or 0)
        return _FIELD_SECONDS["d"] * float(days or 0) + (-total if sign else total)
    if _FIELDS.fullmatch(text) or re.fullmatch(_ISO_8601, text):
        fields = re.findall(_FIELD, text)
        return sum(float(number) * _FIELD_SECONDS[unit[0]] for number, unit in fields)
    return None
