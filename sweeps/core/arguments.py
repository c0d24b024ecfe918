"""Converting between dotted parameter names and nested mappings."""

from collections.abc import Iterator, Mapping
from typing import Any


def nest_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` with each dotted name as nested dicts: `a.b: 1` becomes `a: {b: 1}`.

    A dotted name overrides that entry of a parameter whose value is a dict, which is not modified.
    """
    nested: dict[str, Any] = {}
    for name in sorted(arguments, key=lambda name: name.count(".")):
        *parents, key = name.split(".")
        mapping = nested
        for parent in parents:
            mapping[parent] = mapping = dict(mapping.get(parent) or {})
        mapping[key] = arguments[name]
    return nested


def iterate_dotted_items(values: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the items of `values`, then those of its nested mappings under dotted names."""
    pending, visited_ids = [("", values)], {id(values)}
    for prefix, mapping in pending:
        for key, value in mapping.items():
            yield f"{prefix}{key}", value
            if isinstance(value, Mapping) and id(value) not in visited_ids:
                visited_ids.add(id(value))
                pending.append((f"{prefix}{key}.", value))
