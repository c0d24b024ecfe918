"""Parsing a setting: a list, `{from, to, step}`, `{from, to, count}` or a range to search."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from lrtrain.core.parameters import Boolean, Count, Number, Parameter, Value, index_by_name
from lrtrain.core.problem import HiddenLayers
from lrtrain.training.replica_training import REPLICAS
from sweeps.analysis.precision import Precision
from sweeps.core.cells import COMPARISON_SETTINGS
from sweeps.core.messages import join_sentences
from sweeps.core.search_records import Range
from sweeps.study.document import Item
from sweeps.study.key_hints import describe_unknown_key, is_foreign_key

MAX_CELLS = 100_000
TASK_SETTINGS = {*COMPARISON_SETTINGS, "max_evals", "max_epochs", "seed", "replicas", "bits"}
"""These define the task, so a search of them would only make it easier."""

_RANGE_KEYS = ("low", "high", "log", "choices")
_GRID_KEYS = index_by_name(
    *(Parameter(name, 0, Number(-sys.float_info.max), "") for name in ("from", "to", "step")),
    Parameter("count", 0, Count(2, MAX_CELLS), ""),
    Parameter("log", False, Boolean(), ""),
)
_PRECISION_KEYS = index_by_name(
    Parameter("precision", 0.005, Number(0, 0.5, open_low=True, open_high=True), ""),
    replace(REPLICAS, name="max", default=100_000),
)


def parse_axis(item: Item, parameter: Parameter) -> list[Value]:
    """Return the distinct values that `item` gives `parameter`, or raise InputError."""
    if parameter is REPLICAS and is_precision(item):
        return [next(parse_precision(item).iterate_counts())]
    if item.is_list:
        check_grid_size(item)
    if item.value is None:  # more likely an unfinished line than a request for no goal
        item.raise_error(f"no value is given; give {parameter.domain}, or remove the key")
    points: Iterable[Item] = item.iterate_elements()
    if item.is_mapping:
        entries = item.get_entries()
        numbers = parse_sequence(item, entries)
        if "count" in entries and isinstance(parameter.domain, Count | HiddenLayers):
            numbers = [float(round(number)) for number in numbers]
        points = [replace(item, value=number) for number in numbers]
    return list(dict.fromkeys(point.parse_value(parameter) for point in points))


def check_grid_size(item: Item) -> None:
    """Raise InputError if the list `item` is empty or too long."""
    if not 0 < len(item.value) <= MAX_CELLS:
        size = f"has more than {MAX_CELLS:,} values" if len(item.value) else "is empty"
        item.raise_error(f"the grid {size}; give from 1 to {MAX_CELLS:,} values")


def is_precision(item: Item) -> bool:
    """Return whether `item` requests replicas up to a precision."""
    return item.is_mapping and "precision" in item.get_entries()


def parse_precision(item: Item) -> Precision:
    """Return the precision that `item` requests, or raise InputError."""
    entries = item.get_entries()
    if entries.keys() - _PRECISION_KEYS.keys():
        item.raise_error("write this as replicas: {precision: 0.005, max: 100000}")
    values: Iterable[Any] = (
        entries[n].parse_value(p) if n in entries else p.default for n, p in _PRECISION_KEYS.items()
    )
    return Precision(*values)


def is_range(item: Item) -> bool:
    """Return whether `item` is a range to search, rather than a grid."""
    return item.is_mapping and bool(item.get_entries().keys() & {"low", "high", "choices"})


def parse_range(item: Item, parameter: Parameter) -> Range:
    """Return the range that `item` gives `parameter`, or raise InputError."""
    if parameter.name in TASK_SETTINGS:
        reject_task_search(item, parameter.name)
    entries = item.get_entries()
    for key, entry in entries.items():
        if key not in _RANGE_KEYS and is_foreign_key(key):
            entry.raise_error(describe_unknown_key("range key", key, _RANGE_KEYS))
    if entries.keys() == {"choices"}:
        if (
            not entries["choices"].is_list
            or len(choices := parse_axis(entries["choices"], parameter)) < 2
        ):
            item.raise_error("choices must list at least two values")
        return Range(choices=choices)
    if entries.keys() - {"log"} != {"low", "high"}:
        item.raise_error("a range is {low, high}, which may add log: true, or {choices: [...]}")
    is_log = "log" in entries and entries["log"].parse_value(_GRID_KEYS["log"])
    if is_log and entries["low"].parse_value(replace(_GRID_KEYS["from"], name="low")) <= 0:
        item.raise_error("a log range must lie above 0; raise low, or remove log")
    low, high = entries["low"].parse_value(parameter), entries["high"].parse_value(parameter)
    if not all(type(end) in (int, float) for end in (low, high)):
        item.raise_error(f"{parameter.name} is no number here; search it with {{choices: [...]}}")
    if low >= high:
        item.raise_error(f"low must be below high; found {low:g} and {high:g}")
    return Range(low, high, is_log, is_whole=isinstance(low, int))


def get_declared_range(parameter: Parameter) -> Range:
    """Return the range of `parameter` for `tune: true`: logarithmic from a factor of 10."""
    assert parameter.search
    if not isinstance(parameter.domain, Number | Count):
        return Range(choices=list(parameter.search))
    low, high = parameter.search
    return Range(low, high, 0 < 10 * low <= high, isinstance(parameter.domain, Count))


def reject_task_search(item: Item, name: str) -> NoReturn:
    """Raise InputError at `item`, which gives a range to the task's setting `name`."""
    item.raise_error(f"{name} defines the task, so it cannot be searched; give a value or a list")


def parse_sequence(item: Item, entries: dict[str, Item]) -> list[float]:
    """Return the numbers of the grid with these `entries` at `item`, or raise InputError."""
    for key, entry in entries.items():
        if key not in _GRID_KEYS:
            hint = "A range to search is {low, high}"
            entry.raise_error(
                join_sentences(describe_unknown_key("grid key", key, _GRID_KEYS), hint)
            )
    grid = {key: entry.parse_value(_GRID_KEYS[key]) for key, entry in entries.items()}
    is_log = grid.pop("log", False)
    if grid.keys() == {"from", "to", "step"} and not is_log:
        return _generate_steps(item, *(Decimal(repr(grid[key])) for key in ("from", "to", "step")))
    if grid.keys() != {"from", "to", "count"}:
        item.raise_error(
            "a grid is a list, {from, to, step} or {from, to, count}; the last may add log: true"
        )
    if is_log and min(grid["from"], grid["to"]) <= 0:
        item.raise_error("a log grid needs from and to above 0")
    points = (np.geomspace if is_log else np.linspace)(grid["from"], grid["to"], grid["count"])
    return [float(f"{point:.12g}") for point in points]  # 0.3, as typed, not 0.30000000000000004


def _generate_steps(item: Item, first: Decimal, last: Decimal, step: Decimal) -> list[float]:
    if step == 0 or (last - first) / step < 0:
        item.raise_error(f"the grid is empty: steps of {step} do not lead from {first} to {last}")
    count = int((last - first) / step) + 1
    if count > MAX_CELLS:
        item.raise_error(f"the grid has more than {MAX_CELLS:,} values; take a larger step")
    return [float(first + index * step) for index in range(count)]
