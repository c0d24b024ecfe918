"""Formatting of numbers for tables and findings. A missing value is shown as `-`."""

import math
from collections.abc import Iterable
from itertools import islice

INFINITE = 1e30
"""Values from here up count as infinite: they come only from divergent errors that were clipped."""
MIN_DIGITS, _MAX_DIGITS = 4, 14
_MAX_DISTINGUISHED = 12
_MAX_EXACT_DIGITS = 6
"""A setting with at most this many significant digits is never rounded."""


def format_number(value: float | None) -> str:
    """Return `value` with three significant digits, or as an integer from 100 up."""
    if value is None:
        return "-"
    if value >= INFINITE:
        return "inf"
    if isinstance(value, int) or 99.95 <= abs(value) < 1e9 or not value:
        return f"{value:.0f}"
    return f"{value:#.3g}"


def format_significant(value: float | None, digits: int = MIN_DIGITS) -> str:
    """Return a user's `value` of any magnitude, with at least `digits` significant digits."""
    if value is None or math.isnan(value):
        return "-"
    if not value or 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:z.0f}"
    return f"{value:#.{digits}g}".removesuffix(".")


def count_distinguishing_digits(values: Iterable[float | None]) -> int:
    """Return the significant digits that distinguish the first dozen distinct `values`."""
    rounded = (float(f"{v:.{_MAX_DIGITS}g}") for v in values if v and math.isfinite(v))
    distinct = list(islice(dict.fromkeys(rounded), _MAX_DISTINGUISHED))
    return next(
        digits
        for digits in range(MIN_DIGITS, _MAX_DIGITS + 1)
        if len({f"{value:.{digits}g}" for value in distinct}) == len(distinct)
    )


def format_settings(values: Iterable[object]) -> dict[float, str]:
    """Return a short, distinct label for each float of `values` that is too long to read."""
    floats = {value for value in values if isinstance(value, float) and math.isfinite(value)}
    long = {v for v in floats if not v.is_integer() and float(f"{v:.{_MAX_EXACT_DIGITS}g}") != v}
    for digits in range(MIN_DIGITS, _MAX_DIGITS + 1):
        labels = {value: f"{value:.{digits}g}" for value in long}
        if len({*map(float, labels.values()), *(floats - long)}) == len(floats):
            return labels
    return {}


def format_duration(seconds: float | None) -> str:
    """Return `seconds` in milliseconds, because a replica often takes only microseconds."""
    if seconds is None or seconds >= INFINITE:
        return format_number(seconds)
    return f"{format_number(1000 * seconds)} ms"


def format_interval(low: float, high: float) -> str:
    """Return the interval from `low` to `high`, or one number if both round to it."""
    if low < INFINITE <= high:
        return f"at least {format_number(low)}"
    return " to ".join(dict.fromkeys([format_number(low), format_number(high)]))


def format_percent(fraction: float | None, replica_count: int) -> str:
    """Return `fraction` in percent, so that one failure in `replica_count` never rounds to 100."""
    decimals = max(1, math.ceil(math.log10(max(replica_count, 1))) - 2)
    return "-" if fraction is None else f"{100 * fraction:.{decimals}f}"


def format_p_value(p: float, name: str = "") -> str:
    """Return `p` with two significant digits, as an equation or inequality if it has a `name`."""
    p = max(p, 0.051) if p > 0.05 else p  # 0.05 would read as significant
    relation, number = ("<", "0.001") if p < 0.001 else ("=", f"{p:.2g}")
    return f"{name} {relation} {number}" if name else f"{relation}{number}".removeprefix("=")
