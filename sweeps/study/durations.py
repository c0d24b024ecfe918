"""Durations, written as a number of seconds or with units."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from lrtrain.core.parameters import Number

_SECONDS = Number(0, 1e8, open_low=True)
_UNIT_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_TERM = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|sec|min|s|m|h|d)\s*")


@dataclass(frozen=True)
class Duration:
    """The domain of positive durations: 90, "90s", "1h30m" or a `timedelta`."""

    def parse_value(self, value: Any) -> float:
        """Return `value` in seconds, or raise ValueError."""
        if isinstance(value, timedelta):
            value = value.total_seconds()
        elif isinstance(value, str) and not _TERM.sub("", value):
            value = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in _TERM.findall(value))
        return _SECONDS.parse_value(value)

    def __str__(self) -> str:
        return "a number of seconds, or a duration such as 45s, 30m, 2h or 1d"
