"""The configurations that a search may try."""

import math
import random
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from lrtrain.core.parameters import Value
from sweeps.core.search_records import Range

type Configuration = dict[str, Value]
"""The values of the active searched settings."""
type ConfigurationKey = frozenset[tuple[str, Value]]

_SIGNIFICANT_DIGITS = 4
_RANDOM_ATTEMPTS = 100
_MAX_ENUMERATED = 200_000
"""Above the limit of `trials`, so that a space is not taken for exhausted when it is large."""


@dataclass(frozen=True)
class SearchSpace:
    ranges: dict[str, Range]
    """Each follows the ranges on which its condition depends."""
    is_active: Callable[[str, Configuration], bool] = lambda name, values: True
    is_forbidden: Callable[[Configuration], bool] = lambda values: False
    has_rules: bool = True
    """If not, the two functions above are constant, and a sampler need not call them."""

    def __contains__(self, values: Configuration) -> bool:
        active = {name for name in self.ranges if self.is_active(name, values)}
        return (
            values.keys() == active
            and all(value in self.ranges[name] for name, value in values.items())
            and not self.is_forbidden(values)
        )

    def count_configurations(self) -> float:
        """Return the number of configurations, ignoring conditions; infinite if continuous."""
        return math.prod(map(_count_values, self.ranges.values()))

    def build_configuration(self, get_value: Callable[[str, Range], Value]) -> Configuration:
        """Return what `get_value` gives for the name and range of each active setting."""
        values: Configuration = {}
        for name, bounds in self.ranges.items():
            if self.is_active(name, values):
                values[name] = get_value(name, bounds)
        return values

    def draw_configuration(
        self, rng: random.Random, excluded: Container[ConfigurationKey], fixed: Configuration
    ) -> Configuration | None:
        """Return a configuration from `rng` that has the `fixed` values and is not `excluded`.

        It is never a forbidden one. Return None if there is no such configuration.
        """

        def get_value(name: str, bounds: Range) -> Value:
            return fixed[name] if name in fixed else _draw_value(bounds, rng)

        def enumerate_configurations(
            names: list[str], values: Configuration
        ) -> Iterator[Configuration]:
            if not names:
                yield values
            elif not self.is_active(name := names[0], values):
                yield from enumerate_configurations(names[1:], values)
            else:
                for value in (
                    [fixed[name]] if name in fixed else _iterate_values(self.ranges[name], rng)
                ):
                    yield from enumerate_configurations(names[1:], values | {name: value})

        candidates = chain(
            (self.build_configuration(get_value) for _ in range(_RANDOM_ATTEMPTS)),
            islice(enumerate_configurations(list(self.ranges), {}), _MAX_ENUMERATED),
        )
        return next((values for values in candidates if self.is_available(values, excluded)), None)

    def is_available(self, values: Configuration, excluded: Container[ConfigurationKey]) -> bool:
        """Return whether `values` are neither `excluded` nor forbidden."""
        return get_configuration_key(values) not in excluded and not self.is_forbidden(values)


def get_configuration_key(values: Configuration) -> ConfigurationKey:
    """Return `values` in a hashable form."""
    return frozenset(values.items())


def round_value(value: Value, bounds: Range) -> Value:
    """Round `value` within `bounds`, so that the value that a user copies is the one that ran."""
    if bounds.choices is not None or not isinstance(value, float):
        return value
    if bounds.step:  # 0.3, not 0.30000000000000004
        decimals = 11 - math.floor(math.log10(bounds.step))
        value = float(f"{value:.15g}")
    else:
        scale = value if bounds.log else min(abs(value), bounds.high - bounds.low)
        decimals = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(scale)) if scale > 0 else 0
    return min(max(round(value, decimals) + 0.0, bounds.low), bounds.high)


def _count_steps(bounds: Range) -> int:
    return round((bounds.high - bounds.low) / (bounds.step or 1))


def _count_values(bounds: Range) -> float:
    if bounds.choices is not None:
        return float(len(bounds.choices))
    return _count_steps(bounds) + 1.0 if bounds.is_whole or bounds.step else math.inf


def _get_step_value(bounds: Range, index: int) -> Value:
    value = bounds.low + index * (bounds.step or 1)
    return int(value) if bounds.is_whole else round_value(float(value), bounds)


def _draw_value(bounds: Range, rng: random.Random) -> Value:
    if bounds.choices is not None:
        return rng.choice(bounds.choices)
    if bounds.log:
        value = math.exp(rng.uniform(math.log(bounds.low), math.log(bounds.high)))
        return round(value) if bounds.is_whole else round_value(value, bounds)
    if bounds.is_whole or bounds.step:
        return _get_step_value(bounds, rng.randint(0, _count_steps(bounds)))
    return round_value(rng.uniform(bounds.low, bounds.high), bounds)


def _iterate_values(bounds: Range, rng: random.Random) -> Iterable[Value]:
    """Return every value of discrete `bounds`, or one from `rng` of continuous ones."""
    if bounds.choices is not None:
        return bounds.choices
    if bounds.is_whole or bounds.step:
        return (_get_step_value(bounds, index) for index in range(_count_steps(bounds) + 1))
    return [_draw_value(bounds, rng)]
