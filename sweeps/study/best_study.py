"""`best.yaml`: the winners of a study's searches, as a study file."""

import inspect
import io
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from sweeps.analysis.design import group_by
from sweeps.core.cells import Cell, Study
from sweeps.experiments.network.stored_datasets import get_dataset_path
from sweeps.study.black_box_grids import BlackBoxGrid
from sweeps.study.document import Item
from sweeps.study.entries import Entry
from sweeps.study.network_grids import NetworkGrid
from sweeps.study.objective_parsing import format_objective
from sweeps.study.parameter_values import encode_plain_value, get_object_label
from sweeps.study.search_planning import PlannedSearch

_INLINE_FUNCTION_NOTE = """\
# The function was defined in a notebook or a script, so pass it from Python:
#   sweeps.run(THIS_FILE, overrides={"function": FUNCTION})
"""


def serialize_best_study(
    study: Study, winners: list[tuple[PlannedSearch, list[Cell]]], output_directory: Path
) -> bytes:
    """Return the YAML of a study in `output_directory` that runs the `winners` of `study`."""
    entries = [
        _build_entry(search, cell, output_directory)
        for search, tuned_cells in winners
        for cell in tuned_cells
    ]
    entries = entries if "name" in entries[0] else _merge_problems(entries)
    best: dict[str, Any] = {"name": f"{study.name[:190]}-best"}
    best |= format_objective(study.objective) if study.objective else {}
    if "problem" in entries[0] and all(e.get("problem") == entries[0]["problem"] for e in entries):
        best["problem"] = [entry.pop("problem") for entry in entries][0]  # noqa: RUF015
    is_flat = len(entries) == 1 and "name" not in entries[0]
    text = io.BytesIO()
    if any(":" not in entry.get("function", ":") for entry in entries):
        text.write(_INLINE_FUNCTION_NOTE.encode())
    yaml = YAML()
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(best | (entries[0] if is_flat else {"trainers": entries}), text)
    return text.getvalue()


def _merge_problems(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join the `entries` that differ only in their problem."""
    groups = group_by(entries, lambda entry: repr(entry | {"problem": "problem" in entry}))
    return [
        group[0] | {"problem": [entry["problem"] for entry in group]}
        if len(group) > 1 and "problem" in group[0]
        else group[0]
        for group in groups.values()
    ]


def _build_entry(search: PlannedSearch, cell: Cell, output_directory: Path) -> dict[str, Any]:
    grids: list[Any] = search.grids
    grid = next(grid for grid in grids if grid.problem.title == cell.problem_title)
    build = _build_black_box_entry if isinstance(grid, BlackBoxGrid) else _build_trainer_entry
    return build(grid, cell, output_directory)


def _build_black_box_entry(
    grid: BlackBoxGrid, cell: Cell, output_directory: Path
) -> dict[str, Any]:
    entry = dict(grid.trainer.reference)
    kind, code = grid.trainer.layers.find_code()

    def rebase_path(path: str) -> str:
        return _rebase_path(path, code, output_directory, os.path.abspath)

    if kind == "command":
        entry |= {"command": encode_plain_value(code.value), "cwd": rebase_path(entry["cwd"])}
    elif reference := getattr(grid.experiment, "reference", None) or _locate_function(code.value):
        file, _, name = reference.rpartition(":")
        entry["function"] = f"{rebase_path(file) if file.endswith('.py') else file}:{name}"
    else:
        entry["function"] = cell.trainer
    if "dependencies" in entry:
        entry["dependencies"] = list(map(rebase_path, entry["dependencies"]))
    if cell.label:
        entry["label"] = cell.label
    entry["parameters"] = {}
    for name, argument in (cell.arguments or {}).items():
        value = grid.experiment.objects.get(get_object_label(argument) or "")
        entry["parameters"][name] = _format_fixed(value if type(value) is float else argument)
    if (problem := grid.problem.instance.value) is not None:
        if isinstance(problem, dict):
            problem = {key: _format_fixed(value) for key, value in problem.items()}
            problem |= {"label": cell.problem_label} if cell.problem_label else {}
        entry["problem"] = problem
    return entry | {"seed": cell.settings["seed"], "replicas": cell.replicas}


def _format_fixed(value: Any) -> Any:
    """Wrap a value that a study would read as a grid, a range or an unfinished line."""
    return {"value": value} if isinstance(value, list | dict | None) else value


def _locate_function(function: Any) -> str | None:
    """Return FILE.py:NAME if another process can load the callable `function` from there."""
    module, name = inspect.getmodule(function), getattr(function, "__qualname__", "")
    file = getattr(module, "__file__", None) or ""
    # Loading the main script would repeat the search that it runs.
    is_importable = module and module.__name__ != "__main__" and file.endswith(".py")
    return f"{file}:{name}" if is_importable and getattr(module, name, None) is function else None


def _build_trainer_entry(grid: NetworkGrid, cell: Cell, output_directory: Path) -> dict[str, Any]:
    problem = _get_subject_keys(grid.problem, output_directory)
    if "data" in problem and not isinstance(problem["data"], str):  # a frame has only our copy
        problem = {"data": str(get_dataset_path(Path(), cell.data))}
    if cell.problem_label:
        problem["label"] = cell.problem_label
    entry = _get_subject_keys(grid.trainer, output_directory)
    if cell.label:
        entry["label"] = cell.label
    for name in cell.given:
        # A study rejects a bare null as an unfinished line, so None is a grid of one value.
        entry[name] = [None] if cell.settings[name] is None else cell.settings[name]
    is_bare = list(problem) == ["name"]
    return entry | {"replicas": cell.replicas, "problem": problem["name"] if is_bare else problem}


def _get_subject_keys(entry: Entry[Any], output_directory: Path) -> dict[str, Any]:
    """Return the keys that name the subject of `entry` in a study file in `output_directory`."""
    keys = dict(entry.reference)
    key = "data" if "data" in keys else "name"
    item = entry.item.get_entries()[key] if entry.item.is_mapping else entry.item
    # Each path is normalized as its reader does it: only a data path follows symbolic links.
    if file := entry.plugin.file:
        file = _rebase_path(file, item, output_directory, os.path.abspath)
        keys["name"] = replace(entry.plugin, file=file).qualified_name
        if "dependencies" in keys and not Path(file).is_absolute():  # they move with the plug-in
            start = output_directory.absolute()
            keys["dependencies"] = [os.path.relpath(glob, start) for glob in keys["dependencies"]]
    elif isinstance(file := keys.get("data"), str):
        keys["data"] = _rebase_path(file, item, output_directory, os.path.realpath)
    return keys


def _rebase_path(
    file: str, item: Item, output_directory: Path, normalize: Callable[[Path], str]
) -> str:
    """Return `file` relative to `output_directory` if both belong to the project, else absolute.

    A path belongs to the project if the user wrote it as a relative path (`file` at `item`), or if
    it lies under the working directory or the study file's directory.
    """
    roots = [normalize(Path()), normalize(item.directory)]

    def is_in_project(path: str, spellings: list[str]) -> bool:
        is_relative = not any(spelling.startswith(("/", "~")) for spelling in spellings)
        return is_relative or any(map(Path(path).is_relative_to, roots))

    start = normalize(output_directory)
    file_spellings = [str(element.value) for element in item.iterate_elements()]
    if is_in_project(file, file_spellings) and is_in_project(start, [str(output_directory)]):
        return os.path.relpath(file, start)
    return file
