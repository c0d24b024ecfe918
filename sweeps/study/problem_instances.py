"""The `problem` key of a function or a command: named instances, and grids of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from lrtrain.core.parameters import Value
from sweeps.analysis.design import group_by
from sweeps.core.cells import NO_PROBLEM, format_value
from sweeps.core.search_records import Range
from sweeps.experiments.black_box.black_box_experiment import ProblemInstance
from sweeps.study.document import Item
from sweeps.study.entries import MAX_LABEL_LENGTH
from sweeps.study.parameter_specs import SPEC_KEYS, parse_parameter
from sweeps.study.parameter_values import encode_plain_value
from sweeps.study.setting_values import MAX_CELLS

_MAX_NAME_LENGTH = 4096


@dataclass(frozen=True, eq=False)
class InstanceEntry:
    """One problem instance of a study."""

    instance: ProblemInstance
    name: str
    label: str | None
    settings: dict[str, Value]
    """The labels of its keys other than `name`."""
    item: Item

    @cached_property
    def digest(self) -> str:
        return self.instance.data_digest

    @property
    def title(self) -> str:
        return self.label or self.name

    def add_to_label(self, keys: list[str]) -> "InstanceEntry":
        """Return it with its values of `keys` in its label, which makes it a task of its own."""
        words = [
            f"{key}={format_value(self.settings[key])}" for key in keys if key in self.settings
        ]
        return replace(self, label=" ".join([self.title, *words])) if words else self


def parse_instances(item: Item | None, root: Item) -> list[InstanceEntry]:
    """Return the instances that `item` lists in the study `root`, or raise InputError."""
    if item is None:
        return [InstanceEntry(ProblemInstance(None), NO_PROBLEM, None, {}, root)]
    entries: list[InstanceEntry] = []
    for element in item.iterate_elements():
        entries += _expand_mapping(element) if element.is_mapping else [_parse_name(element)]
        if len(entries) > MAX_CELLS:
            item.raise_error(f"there are more than {MAX_CELLS:,} problems; split the study")
    if not entries:
        item.raise_error("the list is empty; name at least one problem, or remove the key")
    return entries


def label_instances(entries: list[InstanceEntry]) -> dict[InstanceEntry, InstanceEntry]:
    """Map each of `entries` to one whose title differs from those of other instances."""
    labelled = {}
    for title, group in group_by(entries, lambda entry: entry.title).items():
        keys = dict.fromkeys(key for entry in group for key in entry.settings)
        varying = [key for key in keys if len({repr(e.settings.get(key)) for e in group}) > 1]
        digests: dict[str, str] = {}
        for entry in group:
            labelled[entry] = entry.add_to_label(varying)
            if digests.setdefault(labelled[entry].title, entry.digest) != entry.digest:
                entry.item.raise_error(f"two different problems are called {title}; add a label")
    return labelled


def _parse_name(item: Item) -> InstanceEntry:
    with item.locate_errors():
        instance = ProblemInstance(encode_plain_value(item.value))
    return InstanceEntry(instance, item.parse_line(_MAX_NAME_LENGTH), None, {}, item)


def _expand_mapping(item: Item) -> Iterator[InstanceEntry]:
    items = item.get_named_entries()
    label = items.pop("label").parse_line(MAX_LABEL_LENGTH) if "label" in items else None
    if "name" not in items:
        item.raise_error("name this problem, as in {name: rastrigin, dim: 10}")
    axes: dict[str, list[tuple[Value, Any]]] = {}
    for key, entry in items.items():
        if entry.is_mapping and entry.value.keys().isdisjoint(SPEC_KEYS):
            entry = replace(entry, value={"value": entry.value})
        spec = parse_parameter(key, entry, encode_plain_value)
        if isinstance(spec.values, Range) or spec.when:
            entry.raise_error(
                f"{key} defines the problem, so it cannot be searched or conditional; give a value "
                "or a list, or write a fixed mapping as {value: ...}"
            )
        axes[key] = [(value, spec.labels.get_argument(value)) for value in spec.values]
    if math.prod(map(len, axes.values())) > MAX_CELLS:
        item.raise_error(f"there are more than {MAX_CELLS:,} problems; shorten its grids")
    for pairs in product(*axes.values()):
        settings, value = (dict(zip(axes, part, strict=True)) for part in zip(*pairs, strict=True))
        name = replace(items["name"], value=settings.pop("name")).parse_line(_MAX_NAME_LENGTH)
        yield InstanceEntry(ProblemInstance(value), name, label, settings, item)
