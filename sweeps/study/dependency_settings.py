"""The `dependencies` key of a study and of its trainer entries."""

from dataclasses import replace

from lrtrain.plugin.decorators import validate_dependencies
from lrtrain.plugin.python_trainer import PythonTrainer
from sweeps.experiments.plugins.dependencies import resolve_patterns
from sweeps.study.document import Item
from sweeps.study.entries import TrainerEntry

DEPENDENCIES_KEY = "dependencies"


def apply_dependencies(entries: list[TrainerEntry], shared: Item | None) -> list[TrainerEntry]:
    """Return `entries` with each Python trainer's globs and `shared`, or raise InputError."""
    if shared:
        _check_has_python_trainer(shared, entries)
    return [_apply_to_entry(entry, shared) for entry in entries]


def _apply_to_entry(entry: TrainerEntry, shared: Item | None) -> TrainerEntry:
    settings = dict(entry.settings)
    if item := settings.pop(DEPENDENCIES_KEY, None):
        _check_has_python_trainer(item, [entry])
    if not (isinstance(entry.subject, PythonTrainer) and (shared or item)):
        return entry
    patterns = [
        pattern for globs in (shared, item) if globs for pattern in parse_dependencies(globs)
    ]
    return replace(
        entry,
        settings=settings,
        reference=entry.reference | {DEPENDENCIES_KEY: patterns},
        plugin=entry.plugin.add_dependencies(patterns),
    )


def parse_dependencies(item: Item) -> list[str]:
    """Return the absolute globs that `item` lists, or raise InputError."""
    with item.locate_errors():
        return resolve_patterns(validate_dependencies(item.value), item.directory)


def _check_has_python_trainer(item: Item, entries: list[TrainerEntry]) -> None:
    if not any(isinstance(entry.subject, PythonTrainer) for entry in entries):
        item.raise_error(
            "dependencies applies only to Python trainers; remove it. The keys of other cells "
            "already cover their data and the values that their rules read"
        )
