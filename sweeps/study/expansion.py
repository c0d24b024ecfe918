"""Crossing a study's problems and trainers into grids, and checking their settings."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

from lrtrain.trainers.trainer import Trainer
from sweeps.core.cells import NO_PROBLEM
from sweeps.experiments.plugins.lookup import PluginResolver
from sweeps.study.dependency_settings import DEPENDENCIES_KEY, apply_dependencies
from sweeps.study.document import Item
from sweeps.study.entries import (
    READING_KEYS,
    STUDY_SETTINGS,
    TRAINER_KEYS,
    Entry,
    ProblemEntry,
    TrainerEntry,
    check_known_keys,
    parse_problems,
    parse_trainers,
)
from sweeps.study.name_collisions import label_colliding_problems
from sweeps.study.network_grids import (
    STRUCTURE_KEYS,
    NetworkGrid,
    create_network_grid,
    uses_network,
)
from sweeps.study.objective_parsing import OBJECTIVE_KEYS
from sweeps.study.setting_values import (
    MAX_CELLS,
    is_range,
    parse_axis,
    parse_range,
)

_KNOWN_KEYS = (*STRUCTURE_KEYS, *OBJECTIVE_KEYS)


def create_network_grids(root: Item, overrides: dict[str, Item]) -> list[NetworkGrid]:
    """Return the grids of the study `root` with `overrides`. Raise InputError if it is invalid."""
    top_level = root.get_entries()
    merged = top_level | overrides
    names = merged.get("trainers")
    if not names or names.value is None or (names.is_list and len(names.value) == 0):
        check_known_keys(merged, _KNOWN_KEYS)
        (names or root).raise_error(
            "no trainer is named; add one, as in 'trainers: [global-quickprop]'"
        )
    resolver = PluginResolver()
    trainers = apply_dependencies(parse_trainers(names, resolver), merged.get(DEPENDENCIES_KEY))
    pairs = _pair_entries(root, overrides, trainers, resolver)
    problems = list(dict.fromkeys(problem for problem, _ in pairs))
    _check_study_settings(merged, problems, trainers)

    labelled = dict(zip(problems, label_colliding_problems(problems), strict=True))
    grids, cell_count = [], 0
    for problem, trainer in pairs:
        items = top_level | problem.settings | trainer.settings | overrides
        grids.append(grid := create_network_grid(labelled[problem], trainer, items))
        cell_count += math.prod(map(len, grid.axes.values()))
        if cell_count > MAX_CELLS:
            longest = max(grid.axes, key=lambda name: len(grid.axes[name]), default="")
            grid.items.get(longest, root).raise_error(
                f"the study has more than {MAX_CELLS:,} cells; shorten its grids, or split it"
            )
    return grids


def _pair_entries(
    root: Item, overrides: dict[str, Item], trainers: list[TrainerEntry], resolver: PluginResolver
) -> list[tuple[ProblemEntry, TrainerEntry]]:
    """Pair each trainer with the study's problems, or with those that its own entry names."""
    top_level = root.get_entries()
    separate = [] if "problem" in overrides else [t for t in trainers if "problem" in t.settings]
    pairs: list[tuple[ProblemEntry, TrainerEntry]] = []
    if common := [trainer for trainer in trainers if trainer not in separate]:
        if not (names := (top_level | overrides).get("problem")):
            check_known_keys(top_level | overrides, _KNOWN_KEYS, trainers)
            is_required = any(uses_network(trainer.subject) for trainer in common)
            names = replace(root, value=[] if is_required else NO_PROBLEM)
        problems = parse_problems(names, top_level, overrides, resolver)
        if len(problems) * len(common) > MAX_CELLS:
            root.raise_error(f"the study has more than {MAX_CELLS:,} cells; split it")
        pairs += product(problems, common)
    for trainer in separate:
        problems = parse_problems(trainer.settings["problem"], top_level, overrides, resolver)
        pairs += product(problems, [trainer])
    return pairs


def _check_study_settings(
    items: dict[str, Item], problems: list[ProblemEntry], trainers: list[TrainerEntry]
) -> None:
    entries: list[Entry[Any]] = [*problems, *trainers]
    check_known_keys(items, _KNOWN_KEYS, entries)
    for entry in entries:
        keys = (*TRAINER_KEYS, DEPENDENCIES_KEY) if isinstance(entry.subject, Trainer) else ()
        check_known_keys(
            entry.settings, (*entry.subject.parameters, "name", "label", *keys), entries
        )
    if not any("data" in problem.reference for problem in problems):
        for key in items.keys() & READING_KEYS:
            items[key].raise_error(f"{key} says how to read a file, but no problem has data:")
    _check_settings({k: item for k, item in items.items() if k not in _KNOWN_KEYS}, entries)
    for problem in problems:
        _check_settings(problem.settings, [problem, *trainers])
    for trainer in trainers:
        settings = {key: item for key, item in trainer.settings.items() if key not in TRAINER_KEYS}
        _check_settings(settings, [trainer, *problems])


def _check_settings(items: dict[str, Item], entries: list[Entry[Any]]) -> None:
    """Reject a setting that none of `entries` takes, and an invalid value even if overridden."""
    spaces = (STUDY_SETTINGS, *(entry.subject.parameters for entry in entries))
    for key, item in items.items():
        if not (parameter := next((space[key] for space in spaces if key in space), None)):
            names = ", ".join(dict.fromkeys(entry.subject.name for entry in entries))
            item.raise_error(
                f"{key} is a setting of none of {names}; remove it, or see `sweeps list`"
            )
        (parse_range if is_range(item) else parse_axis)(item, parameter)
