"""The parameters of a function or a command, with their conditions and forbidden combinations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from lrtrain.core.errors import format_unknown_name
from lrtrain.core.parameters import Value
from sweeps.core.search_records import Range
from sweeps.study.document import Item
from sweeps.study.parameter_specs import ParameterSpec, ValueEncoder, parse_parameter
from sweeps.study.setting_values import MAX_CELLS

type Point = dict[str, Value]
"""Labels by setting name."""
type Condition = dict[str, frozenset[Value]]
"""It holds if each of these settings is active and has one of its labels."""

MAX_PARAMETERS = 500
TABLE_COLUMNS = frozenset(
    {
        *("cell", "problem", "problem_label", "trainer", "label", "tuned", "seed", "replicas"),
        *("replica", "outcome", "seconds", "error", "failed", "search", "trial", "winner"),
        *("score", "rank", "gain", "goal"),
    }
)


def get_setting_name(name: str) -> str:
    """Return the name of the parameter `name` in `Cell.settings` and in tables."""
    return f"parameters.{name}" if name in TABLE_COLUMNS else name


@dataclass(frozen=True)
class ParameterSpace:
    specs: dict[str, ParameterSpec]
    """By setting name. Each follows those that its condition names."""
    conditions: dict[str, Condition]
    """By setting name, for the conditional parameters."""
    forbidden: list[Condition]

    def select_active(self, values: Point) -> Point:
        """Return those parameters of `values` whose conditions hold."""
        active: Point = {}
        for name in self.specs:
            if name in values and (name not in self.conditions or self._is_met(name, active)):
                active[name] = values[name]
        return active

    def is_active(self, name: str, values: Point) -> bool:
        """Return whether `values` meet the condition of the setting `name`."""
        return name not in self.conditions or self._is_met(name, self.select_active(values))

    def is_forbidden(self, values: Point) -> bool:
        """Return whether the active parameters of `values` hold a forbidden combination."""
        active = self.select_active(values) if self.forbidden else {}
        return any(_matches(condition, active) for condition in self.forbidden)

    def expand_points(self, points: list[Point]) -> list[Point]:
        """Return `points` crossed with the fixed and grid parameters, or raise InputError."""
        for name, spec in self.specs.items():
            if isinstance(values := spec.values, Range):
                continue
            expanded: list[Point] = []
            for point in points:
                is_possible = self._can_be_active(name, point)
                expanded += [{**point, name: value} for value in values] if is_possible else [point]
                if len(expanded) > MAX_CELLS:
                    spec.item.raise_error(
                        f"the study has more than {MAX_CELLS:,} cells; shorten its grids, or "
                        "search them with {low, high} or {choices: [...]}"
                    )
            points = expanded
        return [point for point in points if not self.is_forbidden(point)]

    def find_ranges(self, point: Point) -> dict[str, Range]:
        """Return the ranges that a search at `point` can activate, in dependency order."""
        return {
            name: spec.values
            for name, spec in self.specs.items()
            if isinstance(spec.values, Range) and self._can_be_active(name, point)
        }

    def _is_met(self, name: str, active: Point) -> bool:
        return _matches(self.conditions[name], active)

    def _can_be_active(self, name: str, point: Point) -> bool:
        """Return whether some values of the searched parameters activate `name` at `point`."""
        return name not in self.conditions or all(
            bool(labels) and self._can_be_active(parent, point)
            if isinstance(self.specs[parent].values, Range)
            else parent in point and point[parent] in labels
            for parent, labels in self.conditions[name].items()
        )


def parse_space(
    items: dict[str, Item],
    forbidden: Iterable[Item],
    declarations: dict[str, list[Item]],
    encode_value: ValueEncoder,
) -> ParameterSpace:
    """Return the space of the parameter `items` without the `forbidden`, or raise InputError.

    A condition may name any value in `declarations`, which has each parameter's items in the whole
    study, so that it stays valid where an entry or `--set` narrows that parameter.
    `encode_value` converts a value to JSON.
    """
    _check_names(items)
    specs = {name: parse_parameter(name, item, encode_value) for name, item in items.items()}

    def parse_labels(name: str, item: Item) -> frozenset[Value]:
        spec, labels = specs.get(name), list[Value]()
        if spec and spec.is_continuous:
            item.raise_error(
                f"{name} is a continuous range, so it never has exactly this value; give it a "
                "step or choices"
            )
        if spec and item.is_list and (whole := spec.find_label(item)):
            return frozenset(whole)
        for element in item.iterate_elements() if item.is_list and len(item.value) else [item]:
            if spec and (label := spec.find_label(element)):
                labels += label
                continue
            others = [parse_parameter(name, other, encode_value) for other in declarations[name]]
            if not any(other.find_label(element) for other in others):
                values = (spec or others[0]).describe_values()
                element.raise_error(f"{name} is never {element}; its values are {values}")
        return frozenset(labels)

    conditions = {
        name: _parse_condition(spec.when, specs, parse_labels)
        for name, spec in specs.items()
        if spec.when
    }
    combinations = [_parse_condition(item, declarations, parse_labels) for item in forbidden]
    return ParameterSpace(
        {get_setting_name(name): specs[name] for name in _sort_by_dependency(specs, conditions)},
        {get_setting_name(name): _rename_keys(value) for name, value in conditions.items()},
        list(map(_rename_keys, combinations)),
    )


def _matches(condition: Condition, active: Point) -> bool:
    return all(name in active and active[name] in labels for name, labels in condition.items())


def _rename_keys(condition: Condition) -> Condition:
    return {get_setting_name(name): labels for name, labels in condition.items()}


def _parse_condition(
    item: Item, known: dict[str, Any], parse_labels: Callable[[str, Item], frozenset[Value]]
) -> Condition:
    if not (item.is_mapping and item.value):
        item.raise_error(f"expected parameters with values, as in {{optimizer: sgd}}; found {item}")
    entries = item.get_named_entries()
    for name, entry in entries.items():
        if name not in known:
            entry.raise_error(format_unknown_name("parameter", name, known))
    return {name: parse_labels(name, entry) for name, entry in entries.items()}


def _check_names(items: dict[str, Item]) -> None:
    for index, (name, item) in enumerate(items.items()):
        parts = name.split(".")
        if index == MAX_PARAMETERS:
            item.raise_error(f"there are more than {MAX_PARAMETERS} parameters; remove some")
        if not (all(parts) and name.isprintable()):
            item.raise_error("a parameter's name is printable text, with dots only between words")
        for prefix in (".".join(parts[:length]) for length in range(1, len(parts))):
            if prefix in items:
                item.raise_error(
                    f"{name} is a part of {prefix}, which is also given; remove {prefix}, and "
                    f"write each of its parts as {prefix}.NAME"
                )
        if (setting := get_setting_name(name)) != name and setting in items:
            item.raise_error(
                f"tables call this parameter {setting}, which is also given; rename one"
            )


def _sort_by_dependency(
    specs: dict[str, ParameterSpec], conditions: dict[str, Condition]
) -> list[str]:
    """Keep the written order where possible, which `graphlib` does not."""
    ordered: dict[str, None] = {}

    def visit(name: str, path: list[str]) -> None:
        if name in path:
            cycle = " -> ".join([*path[path.index(name) :], name])
            item = specs[name].when or specs[name].item
            item.raise_error(f"the conditions are cyclic ({cycle}); remove one when")
        if name not in ordered:
            for parent in conditions.get(name, ()):
                visit(parent, [*path, name])
            ordered[name] = None

    for name in specs:
        visit(name, [])
    return list(ordered)
