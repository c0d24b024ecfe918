"""Declared parameters: the single source for validation, `sweeps list` and the manual."""

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np

from lrtrain.core.errors import InputError, format_unknown_name

Value = bool | int | float | str | None


class Domain(Protocol):
    """The valid values of a parameter. `str` returns their description."""

    def parse_value(self, value: Any) -> Value:
        """Return the canonical form of `value`, or raise `ValueError` if it is invalid."""


@dataclass(frozen=True)
class Number:
    """Finite numbers from `low` to `high`, inclusive unless that bound is open."""

    low: float
    high: float = math.inf
    _: KW_ONLY
    open_low: bool = False
    open_high: bool = False

    def parse_value(self, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, Real | str):
            raise ValueError
        number = float(value) + 0.0  # -0.0 and 0.0 are one value
        is_above = number > self.low if self.open_low else number >= self.low
        is_below = number < self.high if self.open_high else number <= self.high
        if not (is_above and is_below and math.isfinite(number)):
            raise ValueError
        return number

    def __str__(self) -> str:
        signs = ">" if self.open_low else ">=", "<" if self.open_high else "<="
        bounds = zip(signs, (self.low, self.high), strict=True)
        limits = " and ".join(f"{sign} {bound:g}" for sign, bound in bounds if math.isfinite(bound))
        return f"a number {limits}".strip()


POSITIVE = Number(0, open_low=True)
FRACTION = Number(0, 1, open_low=True, open_high=True)


@dataclass(frozen=True)
class Count:
    """Integers from `low` to `high` inclusive, in any notation: 1000, 1e3 or "1000"."""

    low: int
    high: int

    def parse_value(self, value: Any) -> int:
        if isinstance(value, str) and value.strip().isdecimal():
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, Integral):
            value = Number(self.low).parse_value(value)
        if value != int(value) or not self.low <= int(value) <= self.high:
            raise ValueError
        return int(value)

    def __str__(self) -> str:
        return f"a whole number from {self.low:,} to {self.high:,}"


@dataclass(frozen=True)
class Choice[T: Value]:
    """One of `choices`, matched exactly or else in any letter case, and returned as declared."""

    choices: tuple[T, ...]

    def parse_value(self, value: Any) -> T:
        for choice in self.choices:
            if type(choice) is type(value) and choice == value:
                return choice
        for choice in self.choices:
            is_equal_number = isinstance(value, Real) and choice == value
            if is_equal_number or str(choice).lower() == str(value).strip().lower():
                return choice
        raise ValueError

    def __str__(self) -> str:
        names = list(map(str, self.choices))
        return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else "".join(names)


@dataclass(frozen=True)
class Boolean:
    def parse_value(self, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_ | str):
            raise ValueError
        on, off = ("true", "yes", "on"), ("false", "no", "off")
        return Choice(on + off).parse_value(value) in on

    def __str__(self) -> str:
        return "true or false"


@dataclass(frozen=True)
class PatternCountDefault:
    """A default value that is a function of the problem's pattern count."""

    formula: str
    compute_value: Callable[[float], float]

    def __str__(self) -> str:
        return self.formula


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Value | PatternCountDefault
    domain: Domain
    help: str
    _: KW_ONLY
    search: tuple[Any, ...] | None = None
    """The default search space: the bounds of a numeric range, or else the choices."""

    def validate_value(self, value: Any) -> Value:
        """Return the canonical form of `value`, or raise `InputError` with the valid values."""
        if value is None and self.default is None:
            return None
        try:
            return self.domain.parse_value(value)
        except (ValueError, OverflowError):
            actual = "no value" if value is None else reprlib.repr(value)
            message = f"{self.name} must be {self.domain}; found {actual}"
            raise InputError(message, self.name) from None


def index_by_name(*parameters: Parameter) -> dict[str, Parameter]:
    """Return `parameters`, keyed by name."""
    return {parameter.name: parameter for parameter in parameters}


def validate_names(names: Iterable[str], parameters: Mapping[str, Parameter], owner: str) -> None:
    """Raise `InputError` if any of `names` is not among the `parameters` of `owner`."""
    for name in names:
        if name not in parameters:
            raise InputError(f"{owner}: {format_unknown_name('setting', name, parameters)}", name)
