"""Find values that are too far from the rest of their column to be measurements."""

import re

import numpy as np

from lrtrain.core.problem import Floats

_CODE = re.compile(
    r"-?(?:9{2,}|9{2,}[78]|7{3,}|8{3,})(?:\.9+)?|-(?:1|77|88|9(?:\.9+)?)|9|"
    r"-?(?:3276[78]|214748364[78])|65535|-999\.25"
)
_MIN_FILL_VALUE = 1e20
"""NetCDF and other formats fill missing cells with a number of at least this magnitude."""
_MAX_CODES = 3
_MIN_CONTINUOUS_VALUES = 10
_MIN_VALUES = 12
_MAX_ERRORS = 5
_MIN_TAIL_SIZE, _MAX_TAIL_SIZE = 6, 50
_MIN_TAIL_INDEX = 0.1
_NORMAL_TAIL_INDEX = 0.35
_MAX_LIGHT_TAIL_INDEX = 0.55
_MIN_SENSITIVE_JUMP, _MIN_JUMP = 4, 30


def find_missing_code(values: Floats) -> float | None:
    """Return the smallest or largest of the finite `values` if it resembles a code such as -999."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return None
    # Several codes, such as 998 and 999, must not hide each other.
    low_codes = next((i for i in range(_MAX_CODES) if not _is_code(distinct[i])), _MAX_CODES)
    high_codes = next((i for i in range(_MAX_CODES) if not _is_code(distinct[~i])), _MAX_CODES)
    for index, rest in (
        (0, distinct[max(low_codes, 1) : len(distinct) - high_codes]),
        (-1, distinct[low_codes : len(distinct) - max(high_codes, 1)][::-1]),
    ):
        value, count = float(distinct[index]), int(counts[index])
        if len(rest) >= 2 and _is_isolated(value, count, rest, len(values)):
            return value
    return None


def _is_code(value: float) -> bool:
    digits = 10 if float(value).is_integer() else 7  # -999.9 may have been stored as a float32.
    return abs(value) >= _MIN_FILL_VALUE or bool(_CODE.fullmatch(f"{value:.{digits}g}"))


def _is_isolated(value: float, count: int, rest: Floats, row_count: int) -> bool:
    """`value` occurs `count` times. `rest` are the remaining distinct values, nearest first."""
    nearest, farthest = float(rest[0]), float(rest[-1])
    distance, span = abs(nearest - value), abs(farthest - nearest)
    is_continuous = len(rest) >= _MIN_CONTINUOUS_VALUES
    if value < 0 <= rest.min() and (count > 1 or (value < -9 and _is_code(value))):
        spacing = float(np.median(abs(np.diff(rest[:_MIN_CONTINUOUS_VALUES]))))
        is_rating = (value, nearest, spacing) == (-1.0, 1.0, 1.0) and 2 < len(rest) <= 10
        if distance > 5 * spacing or is_rating:
            return True
    if not _is_code(value):
        is_repeated = 3 <= count <= row_count / 5 and value != 0 and value.is_integer()
        return is_repeated and len(rest) >= 2 * _MIN_CONTINUOUS_VALUES and distance > 5 * span
    if value > 0 and np.mean([f"{number:g}".endswith("9") for number in rest[:20]]) > 0.5:
        return False  # prices such as 49, 99 and 999
    if abs(value) < 10 and not (count > 1 and (is_continuous or value > 0)):
        return False
    if count >= 3 and is_continuous and distance > span:
        return True
    is_other_magnitude = distance > min(abs(value), abs(nearest))
    return is_other_magnitude and distance > span * (1 if count > 1 and is_continuous else 4)


def find_gross_errors(values: Floats, is_target: bool) -> Floats:
    """Return the few `values` that are much farther from the median than the column's tail allows.

    The next largest distances estimate the index of a Pareto tail (Hill's estimator), which gives
    the probability of the jump above them. So a heavy tail is not taken for an error. The minimum
    jump is smaller if `is_target`, because an error in a target enters the loss squared.
    """
    if len(values) < _MIN_VALUES:
        return values[:0]
    distances = abs(values - np.median(values))
    ranked = np.sort(distances[distances > 0])[::-1]
    tail_size = int(np.clip(len(ranked) // 4, _MIN_TAIL_SIZE, _MAX_TAIL_SIZE))
    max_count = min(_MAX_ERRORS, 1 + len(values) // 25, len(ranked) - tail_size - 1)
    for count in range(max_count, 0, -1):
        errors: Floats = values[distances >= ranked[count - 1]]
        jump = ranked[count - 1] / ranked[count]
        log_excesses = np.log(ranked[count : count + tail_size] / ranked[count + tail_size])
        tail_index = max(log_excesses.mean(), _MIN_TAIL_INDEX)
        p_value = (1 + count * np.log(jump) / (tail_size * tail_index)) ** -tail_size
        is_continuous = len(np.unique(ranked[count:])) >= _MIN_CONTINUOUS_VALUES
        is_sensitive = is_target and is_continuous and tail_index <= _NORMAL_TAIL_INDEX
        min_jump = _MIN_SENSITIVE_JUMP if is_sensitive else _MIN_JUMP
        max_p_value = 2e-3 if tail_index <= _MAX_LIGHT_TAIL_INDEX else 1e-4 * is_target
        if jump >= min_jump and p_value < max_p_value and errors.any():  # zero is not a typo
            return errors
    return values[:0]
