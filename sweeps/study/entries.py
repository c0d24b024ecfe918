"""The problems and trainers that a study names, each with the settings of its entry."""

import os
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import index_by_name
from lrtrain.plugin.python_trainer import PythonTrainer
from lrtrain.problems.benchmark_problems import PROBLEMS, BuiltinProblem
from lrtrain.trainers.trainer import Trainer
from lrtrain.trainers.trainer_registry import TRAINERS
from lrtrain.training.replica_training import REPLICAS, SEED
from sweeps.core.experiment import DeclaredExperiment
from sweeps.core.messages import join_sentences
from sweeps.experiments.experiment_factory import create_experiment
from sweeps.experiments.network.data.data_problems import DATA_SETS, IMAGE_SETTINGS, DataProblem
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.experiments.network.stored_datasets import DATASET_ARCHIVE, DATASET_SUFFIX
from sweeps.experiments.plugins.history import InputHistory
from sweeps.experiments.plugins.lookup import PluginResolver, ResolvedPlugin, TrainerReference
from sweeps.experiments.python_trainer_experiment import NoProblem
from sweeps.study.document import Item
from sweeps.study.key_hints import describe_unknown_key
from sweeps.study.search_options import SEARCH_OPTIONS

STUDY_SETTINGS = index_by_name(REPLICAS, SEED)
COLUMN_LISTS = ("target", "ignore", "use", "categories", "keep_extremes", "missing_values")
READING_KEYS = (*COLUMN_LISTS, "group", "task", "positive", "sheet", "encoding")
"""How a file is read. These are never grids."""
TRAINER_KEYS = ("problem", "tune")
MAX_LABEL_LENGTH = 200

_BLACK_BOX_HINTS = {
    key: f"{key} applies only to a function or a command, which cannot share a study with built-in "
    f"trainers or plug-ins; {fix}"
    for keys, fix in (
        (("function", "command"), "remove it, or remove the entries that have a name"),
        (("parameters",), "write each setting at the top level or beside the trainer's name"),
        (("forbidden", "keep_outputs", "retries"), "remove it"),
        (("cpus", "gpus", "time_limit"), "give it to @plugin.trainer, or remove it"),
    )
    for key in keys
}
_NAMED_PROBLEMS = ChainMap[str, Any]({**DATA_SETS, NoProblem.name: NoProblem()}, PROBLEMS)


@dataclass(frozen=True, eq=False)
class Entry[T]:
    plugin: ResolvedPlugin
    label: str | None
    settings: dict[str, Item]
    item: Item
    reference: dict[str, Any]
    """The keys that name its subject in another study file."""

    @property
    def subject(self) -> T:
        subject: T = self.plugin.subject
        return subject

    @property
    def title(self) -> str:
        return self.label or self.plugin.subject.name

    @cached_property
    def experiment(self) -> DeclaredExperiment:
        """Only for a trainer."""
        plugin = self.plugin
        return create_experiment(
            TrainerReference(plugin.subject.name, plugin.origin, plugin.source)
        )

    def apply_history(self, history: InputHistory) -> Self:
        """Return it with the keys under which `history` has a Python trainer's current inputs."""
        if not isinstance(self.subject, PythonTrainer):
            return self
        plugin = history.select_plugin(self.plugin)
        return self if plugin.origin == self.plugin.origin else replace(self, plugin=plugin)


type ProblemEntry = Entry[BuiltinProblem | DataProblem | NoProblem]
type TrainerEntry = Entry[Trainer]


def parse_problems(
    names: Item, top_level: dict[str, Item], overrides: dict[str, Item], resolver: PluginResolver
) -> list[ProblemEntry]:
    """Return the problems that `resolver` finds for `names`, or raise InputError.

    The options for reading a file come from `top_level`, then its entry, then `overrides`.
    """
    entries: list[ProblemEntry] = []
    for item in names.iterate_elements():
        keys = item.get_entries() if item.is_mapping else {}
        if "data" not in keys:
            entries += _parse_named_entry(item, "problem", _NAMED_PROBLEMS, resolver)
            continue
        options = {k: v for k, v in (top_level | keys | overrides).items() if k in READING_KEYS}
        problem, reference = _create_data_problem(keys.pop("data"), options)
        label = _parse_label(keys.pop("label", None))
        settings = {key: value for key, value in keys.items() if key not in READING_KEYS}
        entries.append(Entry(ResolvedPlugin(problem), label, settings, item, reference))
    if not entries:
        names.raise_error("no problem is named; add one, as in 'problem: font'")
    return _validate_labels(entries)


def parse_trainers(names: Item, resolver: PluginResolver) -> list[TrainerEntry]:
    """Return the trainers that `resolver` finds for `names`, or raise InputError."""
    groups = (
        _parse_named_entry(i, "trainer", TRAINERS, resolver) for i in names.iterate_elements()
    )
    return _validate_labels([entry for entries in groups for entry in entries])


def check_known_keys(
    items: Mapping[str, Item], keys: Iterable[str], entries: Iterable[Entry[Any]] = ()
) -> None:
    """Raise InputError for any of `items` that `keys`, `entries` and the built-ins all lack."""
    subjects = [*_NAMED_PROBLEMS.values(), *TRAINERS.values(), *(e.subject for e in entries)]
    declared = (name for subject in subjects for name in subject.parameters)
    known = dict.fromkeys([*keys, *STUDY_SETTINGS, *IMAGE_SETTINGS, *declared])
    for key, item in items.items():
        if key in known:
            continue
        if key in SEARCH_OPTIONS:
            item.raise_error(f"{key} belongs in the search block; with --set, write search.{key}")
        item.raise_error(_BLACK_BOX_HINTS.get(key) or describe_unknown_key("key", key, known))


def _parse_named_entry(
    item: Item, kind: str, builtins: Mapping[str, Any], resolver: PluginResolver
) -> list[Entry[Any]]:
    settings = item.get_entries() if item.is_mapping else {"name": item}
    if "name" not in settings:
        if any(key.endswith(".py") for key in settings):
            item.raise_error("write FILE.py:NAME with no space after the colon")
        check_known_keys({k: v for k, v in settings.items() if not v.is_mapping}, ("name", "label"))
        item.raise_error(f"say which {kind} this is with name:, and put its settings beside that")
    names, label = settings.pop("name"), _parse_label(settings.pop("label", None))
    entries: list[Entry[Any]] = []
    for name in names.iterate_elements():
        try:
            plugin = resolver.resolve_name(kind, name.value, builtins, name.directory)
        except InputError as error:
            hint = _get_name_hint(kind, str(name.value)) if error.setting == kind else ""
            name.raise_error(join_sentences(error, hint))
        entries.append(Entry(plugin, label, settings, item, {"name": plugin.qualified_name}))
    if not entries:
        names.raise_error(f"the list is empty; name at least one {kind}")
    return entries


def _get_name_hint(kind: str, unknown_name: str) -> str:
    if ".py:" in unknown_name:
        return ""
    if kind == "problem" and ("." in unknown_name or "/" in unknown_name):
        return "Write a file as {data: FILE, target: COLUMN}"
    return "Write a list as [a, b]" if "," in unknown_name else "Name your own as FILE.py:NAME"


def _parse_label(item: Item | None) -> str | None:
    return item.parse_line(MAX_LABEL_LENGTH) if item else None


def _validate_labels(entries: list[Entry[Any]]) -> list[Entry[Any]]:
    """Reject a label, or else a name, that denotes two different subjects."""
    owners: dict[tuple[bool, str], ResolvedPlugin] = {}
    for entry in entries:
        plugin = entry.plugin
        owner = owners.setdefault((bool(entry.label), entry.label or plugin.subject.name), plugin)
        if (owner.qualified_name, owner.origin) != (plugin.qualified_name, plugin.origin):
            entry.item.raise_error(
                f"{owner.qualified_name} and {plugin.qualified_name} share the label "
                f"{entry.label!r}; give each its own"
                if entry.label
                else f"two different entries are called {plugin.subject.name}; add a label"
            )
    return entries


def _parse_reading_option(key: str, item: Item) -> str | list[str] | dict[str, list[str]]:
    if key == "missing_values" and item.is_mapping:  # `get_entries` would alter the column names
        return {str(n): _parse_words(key, replace(item, value=v)) for n, v in item.value.items()}
    words = _parse_words(key, item)
    return words if key in COLUMN_LISTS else words[0]


def _parse_words(key: str, item: Item) -> list[str]:
    words = [str(element.value) for element in item.iterate_elements()]
    if item.value is None or item.is_mapping or (key not in COLUMN_LISTS and len(words) != 1):
        expected = "column names" if key in COLUMN_LISTS else "one name"
        expected = "values" if key == "missing_values" else expected
        item.raise_error(f"expected {expected}; found {item}")
    return words


def _create_data_problem(data: Item, items: dict[str, Item]) -> tuple[DataProblem, dict[str, Any]]:
    source, name = data.value, "data"
    if isinstance(source, str | os.PathLike):
        source = data.directory / os.path.expanduser(source)  # noqa: PTH111 (it never raises)
        name = replace(data, value=source.resolve().name).parse_line(255)
    options: dict[str, Any] = {key: _parse_reading_option(key, item) for key, item in items.items()}

    @cache
    def load_dataset(**settings: Any) -> Dataset:
        from sweeps.experiments.network.data.groups import group_duplicate_rows
        from sweeps.experiments.network.data.reading import read_dataset

        try:
            if isinstance(source, Path) and source.suffix == DATASET_SUFFIX:
                return DATASET_ARCHIVE.read(source)
            return group_duplicate_rows(read_dataset(source, **options, **settings))
        except InputError as error:
            items.get(error.setting or "", data).raise_error(error)

    is_images = isinstance(source, Path) and source.is_dir()
    reference = {"data": str(source.resolve()) if isinstance(source, Path) else None} | options
    return DataProblem(name, "", load_dataset, IMAGE_SETTINGS if is_images else {}), reference
