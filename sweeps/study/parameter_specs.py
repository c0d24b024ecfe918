"""Parsing one parameter of a function or a command: a value, a grid or a range to search."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral
from typing import Any

from lrtrain.core.parameters import Boolean, Number, Parameter, Value
from sweeps.core.cells import format_value
from sweeps.core.messages import join_sentences
from sweeps.core.search_records import Range
from sweeps.study.document import Item
from sweeps.study.key_hints import describe_unknown_key
from sweeps.study.parameter_values import LabelTable
from sweeps.study.setting_values import check_grid_size, parse_sequence

type ValueEncoder = Callable[[Any], Any]

SPEC_KEYS = (
    "low",
    "high",
    "log",
    "step",
    "choices",
    "value",
    "grid",
    "from",
    "to",
    "count",
    "when",
)

_FOREIGN_SPACES = ("optuna.distributions", "ray.tune.search", "scipy.stats._distn", "skopt.space")
_MAX_LISTED_VALUES = 10


@dataclass(frozen=True, eq=False)
class ParameterSpec:
    """One declaration of a parameter."""

    name: str
    item: Item
    values: list[Value] | Range
    """The labels of a fixed value or of a grid, or else the range to search."""
    when: Item | None
    labels: LabelTable
    encode_value: ValueEncoder

    def find_label(self, item: Item) -> list[Value]:
        """Return a list with the label of `item`, or an empty one if it is not among `values`."""
        with item.locate_errors():
            argument = self.encode_value(item.value)
        bounds = self.values
        if not isinstance(bounds, Range) or bounds.choices is not None:
            return self.labels.find_label(argument)
        try:
            number = Number(bounds.low, bounds.high).parse_value(argument)
        except (ValueError, OverflowError):
            return []
        if step := bounds.step or bounds.is_whole:
            index = (number - bounds.low) / step
            if not math.isclose(index, round(index), abs_tol=1e-9):
                return []
        return [round(number) if bounds.is_whole else number]

    @property
    def is_continuous(self) -> bool:
        """Whether it is a range of real numbers, no one of which a search is likely to draw."""
        bounds = self.values
        return isinstance(bounds, Range) and not (bounds.choices or bounds.step or bounds.is_whole)

    def describe_values(self) -> str:
        """Return `values` as text for an error message."""
        values = self.values
        if isinstance(values, Range):
            if not values.choices:
                step = f" in steps of {values.step:g}" if values.step else ""
                kind = "integers" if values.is_whole else "numbers"
                return f"{kind} from {values.low:g} to {values.high:g}{step}"
            values = values.choices
        suffix = ["..."] * (len(values) > _MAX_LISTED_VALUES)
        return ", ".join([*map(format_value, values[:_MAX_LISTED_VALUES]), *suffix])


def parse_parameter(name: str, item: Item, encode_value: ValueEncoder) -> ParameterSpec:
    """Return the parameter `name` that `item` declares, or raise InputError.

    `encode_value` converts each of its values to JSON.
    """
    entries = item.get_entries() if item.is_mapping else {}
    for key, entry in entries.items():
        if key not in SPEC_KEYS:
            hint = f"Write a nested parameter as {name}.NAME, and a fixed mapping as {{value: ...}}"
            entry.raise_error(join_sentences(describe_unknown_key("key", key, SPEC_KEYS), hint))
    when, labels = entries.pop("when", None), LabelTable()
    values: list[Value] | Range
    if entries.keys() & {"low", "high"}:
        values = _parse_bounds(item, entries)
    else:
        raw_values = _list_values(item, entries)
        with item.locate_errors():
            values = labels.add_arguments(map(encode_value, raw_values))
        if "choices" in entries and len(values) > 1:
            values = Range(choices=values)
    return ParameterSpec(name, item, values, when, labels, encode_value)


def _list_values(item: Item, entries: dict[str, Item]) -> list[Any]:
    if not item.is_mapping:
        _check_bare_value(item)
        return _list_elements(item) if item.is_list else [item.value]
    if entries.keys() & {"from", "to"}:
        return _parse_numeric_grid(item, entries)
    if entries.keys() == {"value"}:
        return [entries["value"].value]
    if entries.keys() not in ({"choices"}, {"grid"}):
        item.raise_error(
            "give one of {low, high}, {choices: [...]}, {grid: [...]}, {from, to, step} and "
            "{value: ...}; each may add when"
        )
    (elements,) = entries.values()
    if not elements.is_list:
        elements.raise_error(f"expected a list, as in [a, b]; found {elements}")
    return _list_elements(elements)


def _list_elements(item: Item) -> list[Any]:
    check_grid_size(item)
    return list(item.value)


def _check_bare_value(item: Item) -> None:
    """Reject a value that would otherwise be passed on, although it is probably a mistake."""
    if item.value is None and item.node and not item.node.value:
        item.raise_error("no value is given; give one, write null, or remove the key")
    if item.is_list and getattr(item.value, "ndim", 1) > 1:
        item.raise_error("an array is a grid of its elements; to pass it whole, write {value: ...}")
    if type(item.value).__module__.startswith(_FOREIGN_SPACES):
        item.raise_error(
            f"{type(item.value).__name__} is another library's search space; write "
            "{low, high}, which may add log or step, or {choices: [...]}"
        )


def _parse_numeric_grid(item: Item, entries: dict[str, Item]) -> list[Any]:
    points = parse_sequence(item, entries)
    integers = [round(point) for point in points]
    is_whole = _are_integers(entries, "from", "to", "step") and len(set(integers)) == len(points)
    return integers if is_whole else points


def _parse_bounds(item: Item, entries: dict[str, Item]) -> Range:
    if entries.keys() - {"log", "step"} != {"low", "high"}:
        item.raise_error("a range is {low, high}, which may add log: true or step")
    is_whole = _are_integers(entries, "low", "high", "step")
    numbers = {
        key: int(entry.value)
        if is_whole
        else entry.parse_value(Parameter(key, 0, Number(-math.inf), ""))
        for key, entry in entries.items()
        if key != "log"
    }
    low, high, step = numbers["low"], numbers["high"], numbers.get("step")
    is_log = "log" in entries and entries["log"].parse_value(Parameter("log", False, Boolean(), ""))
    if low >= high:
        item.raise_error(f"low must be below high; found {low} and {high}")
    if is_log and low <= 0:
        item.raise_error("a log range must lie above 0; raise low, or remove log")
    bounds = Range(low, high, is_log, is_whole)
    if step is None:
        return bounds
    if is_log:
        item.raise_error("a log range takes no step; remove one, or list the values as choices")
    first, last, increment = (Decimal(repr(number)) for number in (low, high, step))
    if not 0 < increment <= last - first:
        entries["step"].raise_error(
            f"step must be above 0 and at most {last - first}; found {step}"
        )
    last = first + int((last - first) / increment) * increment
    return replace(bounds, high=int(last) if is_whole else float(last), step=step)


def _are_integers(entries: dict[str, Item], *keys: str) -> bool:
    values = (entries[key].value for key in keys if key in entries)
    return all(isinstance(value, Integral) and not isinstance(value, bool) for value in values)
