"""Finding the keys of each function or command: the top level's, its entry's and the overrides."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from sweeps.core.messages import join_sentences
from sweeps.study.document import Item
from sweeps.study.key_hints import describe_unknown_key
from sweeps.study.objective_parsing import OBJECTIVE_KEYS
from sweeps.study.parameter_specs import SPEC_KEYS
from sweeps.study.search_options import SEARCH_OPTIONS

CODE_KEYS = ("function", "command")
COMMAND_KEYS = ("metrics", "env", "cwd")
RESOURCE_KEYS = ("cpus", "gpus", "time_limit", "retries")
_ENTRY_KEYS = (
    *(*CODE_KEYS, *COMMAND_KEYS, *RESOURCE_KEYS),
    *("parameters", "forbidden", "problem", "replicas", "seed", "dependencies", "label"),
)
STUDY_KEYS = (
    *(*_ENTRY_KEYS, *OBJECTIVE_KEYS),
    *("name", "description", "trainers", "search", "keep_outputs"),
)
_PREFIX = "parameters."


@dataclass(frozen=True)
class Layers:
    """The keys that apply to one function or command."""

    item: Item
    layers: list[dict[str, Item]]
    """The top level, its entry in `trainers`, and the overrides. Later ones take precedence."""
    parameters: dict[str, Item]

    def get_item(self, key: str) -> Item | None:
        """Return the item of `key` that takes precedence, if there is one."""
        return next(reversed(self.list_items(key)), None)

    def list_items(self, key: str) -> list[Item]:
        """Return the item of `key` in each layer that has one."""
        return [layer[key] for layer in self.layers if key in layer]

    def merge_mappings(self, key: str) -> dict[str, Item]:
        """Return the entries of the mapping `key` in all layers, by their exact names."""
        mappings = (item.get_named_entries() for item in self.list_items(key))
        return {name: item for mapping in mappings for name, item in mapping.items()}

    def find_code(self) -> tuple[str, Item]:
        """Return "function" or "command", and its item. Raise InputError unless there is one."""
        for layer in reversed(self.layers):
            if all(key in layer for key in CODE_KEYS):
                layer["command"].raise_error(
                    "give function or command, not both; to compare them, put each in an entry of "
                    "trainers"
                )
            if key := next((key for key in CODE_KEYS if key in layer), None):
                return key, layer[key]
        return self.item.raise_error(
            "no function or command is named; add one, as in 'function: train.py:fit' or "
            "'command: python train.py {flags}'"
        )


def is_black_box_study(root: Item, overrides: Item) -> bool:
    """Return whether the study `root` with `overrides` runs functions or commands."""
    items = root.get_entries() | _split_overrides(overrides)[0]
    entries = list(items["trainers"].iterate_elements()) if "trainers" in items else []
    layers = [items, *(entry.get_entries() for entry in entries if entry.is_mapping)]
    values = [layer[key].value for layer in layers for key in CODE_KEYS if key in layer]
    if not entries:
        return bool(values) or "parameters" in items
    if all(map(_is_named, entries)):  # `function` may be a parameter of a `@plugin.trainer`
        return any(callable(value) or ".py:" in str(value) for value in values)
    return bool(values)


def split_layers(root: Item, overrides: Item) -> tuple[list[Layers], dict[str, list[Item]]]:
    """Return the keys of each entry of the study `root` with `overrides`, or raise InputError.

    The second result has all the items that declare each parameter, even overridden ones.
    """
    top_level, (changes, assignments) = root.get_entries(), _split_overrides(overrides)
    _check_keys(top_level, STUDY_KEYS)
    trainers = (top_level | changes).get("trainers")
    entries, declarations = [], defaultdict(list)
    for item in trainers.iterate_elements() if trainers else [root]:
        entry = Layers(item, [top_level, _get_entry_keys(item) if trainers else {}, changes], {})
        for mapping in entry.list_items("parameters"):
            for name, parameter in mapping.get_named_entries().items():
                declarations[name].append(parameter)
                entry.parameters[name] = parameter
        entries.append(entry)
    if trainers and not entries:
        trainers.raise_error("the list is empty; add an entry with function or command")
    for key, assignment in assignments.items():
        name = _assign_parameter(key, assignment, entries)
        declarations[name] += (e.parameters[name] for e in entries if name in e.parameters)
    return entries, dict(declarations)


def get_study_overrides(overrides: Item) -> dict[str, Item]:
    """Return those `overrides` that set a key of the study or of its search, not a parameter."""
    return _split_overrides(overrides)[0]


def _split_overrides(overrides: Item) -> tuple[dict[str, Item], dict[str, Item]]:
    assignments = {key.strip(): item for key, item in overrides.get_named_entries().items()}
    changes = {}
    for key in list(assignments):
        normalized = key.lower().replace("-", "_")
        if normalized in STUDY_KEYS or normalized.startswith("search."):
            changes[normalized] = assignments.pop(key)
    return changes, assignments


def _assign_parameter(key: str, assignment: Item, entries: list[Layers]) -> str:
    """Apply the override `key` to the `entries` that have its parameter, and return its name."""
    names = dict.fromkeys(name for entry in entries for name in entry.parameters)
    name, value = key.removeprefix(_PREFIX), assignment.value
    parent, _, spec_key = name.rpartition(".")
    if is_partial := name not in names and parent in names and spec_key in SPEC_KEYS:
        name = parent
    elif name not in names and not key.startswith(_PREFIX):
        hint = f"To add a parameter, write {_PREFIX}{key}"
        assignment.raise_error(_describe_key(key, [*STUDY_KEYS, *names], hint))
    for entry in [entry for entry in entries if name in entry.parameters] or entries:
        old = entry.parameters.get(name)
        fields = (
            {k: v.value for k, v in old.get_entries().items()} if old and old.is_mapping else {}
        )
        if is_partial:
            value = fields | {spec_key: assignment.value}
        elif "when" in fields:  # a new value keeps the condition
            kind = "grid" if assignment.is_list else "value"
            given = assignment.value if assignment.is_mapping else {kind: assignment.value}
            value = {"when": fields["when"], **given}
        else:
            value = assignment.value
        entry.parameters[name] = replace(assignment, value=value)
    return name


def _is_named(entry: Item) -> bool:
    return not entry.is_mapping or "name" in entry.get_entries()


def _get_entry_keys(entry: Item) -> dict[str, Item]:
    keys = entry.get_entries() if entry.is_mapping else {}
    if "name" in keys and keys.keys() & {*CODE_KEYS, "parameters"}:
        keys["name"].raise_error("an entry with a function or a command is named by label")
    if callable(entry.value) and not hasattr(entry.value, "parameters"):
        return {"function": entry}
    if _is_named(entry):
        entry.raise_error(
            "built-in trainers and plug-ins cannot share a study with functions or commands, since "
            "their problems and metrics differ; write each entry as {function: FILE.py:NAME} or "
            "{command: ...}, or split the study"
        )
    _check_keys(keys, _ENTRY_KEYS)
    return keys


def _check_keys(items: dict[str, Item], known_keys: tuple[str, ...]) -> None:
    for key, item in items.items():
        if key in STUDY_KEYS and key not in known_keys:
            item.raise_error(f"{key} applies to the whole study; move it to the top level")
        if key not in known_keys:
            hint = "If it is a parameter, move it under parameters"
            item.raise_error(_describe_key(key, known_keys, hint))


def _describe_key(key: str, known_keys: Iterable[str], hint: str) -> str:
    if key in SEARCH_OPTIONS:
        message = f"{key} belongs in the search block; with --set, write search.{key}"
    else:
        message = describe_unknown_key("key", key, known_keys)
    return join_sentences(message, hint)
