"""Finding a study, by path, by bundled name or as a mapping, and resolving it into a plan."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lrtrain.core.errors import InputError, look_up_name
from lrtrain.core.parameters import Choice, Parameter
from sweeps.analysis.precision import Precision
from sweeps.core.cells import Cell, Study
from sweeps.core.experiment import ExperimentInputs
from sweeps.core.objective import StudyObjective, create_mean_metric
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.experiments.plugins.history import InputHistory
from sweeps.study.black_box_grids import BlackBoxGrid, create_black_box_grids
from sweeps.study.black_box_layers import get_study_overrides, is_black_box_study
from sweeps.study.document import MAX_BYTES, Item, parse_yaml, read_study_text
from sweeps.study.expansion import create_network_grids
from sweeps.study.grids import Grid
from sweeps.study.network_objectives import parse_network_objective
from sweeps.study.objective_parsing import parse_objective
from sweeps.study.search_planning import PlannedSearch, plan_searches
from sweeps.study.setting_values import is_precision, parse_precision

StudySource = str | os.PathLike[str] | Mapping[str, Any]

type _ParsedStudy = tuple[Sequence[Grid], StudyObjective | None, str]
"""The grids, the objective and `keep_outputs`."""

KEEP_OUTPUTS = Parameter(
    "keep_outputs", "best", Choice(("best", "all", "none")), "The runs whose files are kept"
)
_MAX_NAME_LENGTH = 200
_MAX_DESCRIPTION_LENGTH = 4000


@dataclass(frozen=True)
class Plan:
    """A validated study, and the inputs to run it."""

    study: Study
    inputs: ExperimentInputs
    searches: list[PlannedSearch]
    precisions: dict[str, Precision]
    """By key, for the cells whose number of replicas is not fixed."""
    duplicate_count: int
    """The number of cells that were omitted as equal to an earlier one."""
    grids: Sequence[Grid]
    search_block: Item | None

    @property
    def objects(self) -> dict[str, Any]:
        """By label, the parameter values that JSON cannot hold. All entries share them."""
        grid = self.grids[0]
        return grid.trainer.registry.objects if isinstance(grid, BlackBoxGrid) else {}


def find_bundled_studies() -> dict[str, Path]:
    """Return the path of each bundled study, by name."""
    package = Path(__file__).parents[1]
    in_wheel, in_checkout = package / "configs", package.parent / "configs"
    directory = in_wheel if in_wheel.is_dir() else in_checkout
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Return the overrides that the KEY=VALUE `assignments` give, or raise InputError."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (key.strip() and equals and text.strip()):
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, as in replicas=1000")
        if key in overrides:
            raise InputError(f"--set {key} is given twice; write a grid as {key}=[1, 2]")
        overrides[key] = parse_yaml(text, f"--set {key}").value
    return overrides


def plan_study(source: StudySource, overrides: Mapping[str, Any], origin: str = "--set") -> Plan:
    """Return the plan of the study `source` with `overrides`. Raise InputError if it is invalid.

    `origin` is how errors name the overrides. If it is empty, errors name no location.
    """
    if isinstance(source, Mapping):
        root, name = Item(source, origin and "the study"), "unnamed"
        text = _serialize_study(source)
    elif isinstance(source, str | os.PathLike):
        path = _find_study_file(Path(source))
        text = read_study_text(path)
        root, name = replace(parse_yaml(text, str(path)), directory=path.parent), path.stem
    else:
        raise InputError("a study is a path, the name of a bundled study, or a mapping")
    override_item = Item(overrides, origin)
    is_black_box = is_black_box_study(root, override_item)
    changes = get_study_overrides(override_item) if is_black_box else override_item.get_entries()
    items = root.get_entries() | changes
    search_block = _apply_search_overrides(items.get("search"), changes)
    grids, objective, keep_outputs = (
        _parse_black_boxes(root, override_item, items)
        if is_black_box
        else _parse_networks(root, changes, items)
    )
    description = None
    if (item := items.get("description")) and item.value is not None:
        description = item.parse_line(_MAX_DESCRIPTION_LENGTH)
    name = _parse_name(items.get("name", replace(root, value=name)))
    assignments = [f"{key}={_format_override(value)}" for key, value in overrides.items()]
    study = Study(name, description, [], {}, text, assignments, [], objective)
    return _expand_grids(study, grids, search_block, keep_outputs)


def apply_history(plan: Plan, history: InputHistory) -> Plan:
    """Return `plan` with the keys under which `history` has the current inputs of its user code."""
    entries = dict.fromkeys(grid.trainer for grid in plan.grids)
    selected = {entry: entry.apply_history(history) for entry in entries}
    if all(new is old for old, new in selected.items()):
        return plan
    grids = [replace(grid, trainer=selected[grid.trainer]) for grid in plan.grids]  # type: ignore[type-var]
    return _expand_grids(plan.study, grids, plan.search_block, plan.inputs.keep_outputs)


def _parse_black_boxes(root: Item, overrides: Item, items: dict[str, Item]) -> _ParsedStudy:
    objective = parse_objective(items, create_mean_metric)
    item = items.get(KEEP_OUTPUTS.name, replace(root, value=KEEP_OUTPUTS.default))
    keep_outputs = item.parse_value(KEEP_OUTPUTS)
    grids = create_black_box_grids(root, overrides)
    if not objective and (grid := next((grid for grid in grids if grid.ranges), None)):
        grid.items[next(iter(grid.ranges))].raise_error(
            "a search needs a direction; add maximize: METRIC or minimize: METRIC. A returned "
            "number is the metric value"
        )
    return grids, objective, keep_outputs


def _parse_networks(root: Item, changes: dict[str, Item], items: dict[str, Item]) -> _ParsedStudy:
    overrides = {key: item for key, item in changes.items() if not key.startswith("search.")}
    grids = create_network_grids(root, overrides)
    return grids, parse_network_objective(grids, items), str(KEEP_OUTPUTS.default)


def _expand_grids(
    study: Study, grids: Sequence[Grid], search_block: Item | None, keep_outputs: str
) -> Plan:
    inputs = ExperimentInputs(objective=study.objective, keep_outputs=keep_outputs)
    searches = plan_searches(list(grids), search_block, inputs)
    cells = [cell for search in searches for cell in search.baseline_cells if not search.repeat]
    precisions: dict[str, Precision] = {}
    for grid in grids:
        points = () if grid.ranges else grid.iterate_points()
        cells += (grid_cells := [grid.create_cell(point, inputs) for point in points])
        if (item := grid.items.get("replicas")) and is_precision(item):
            if grid.ranges or any(cell.settings["goal"] is None for cell in grid_cells):
                item.raise_error("a precision needs a goal and no search; give a number")
            precisions |= dict.fromkeys((cell.key for cell in grid_cells), parse_precision(item))
    study = replace(
        study,
        cells=_merge_duplicates(cells),
        targets={k: data.targets for k, data in inputs.data.items() if isinstance(data, Dataset)},
        searches=[search.create_record() for search in searches],
    )
    duplicate_count = len(cells) - len(study.cells)
    return Plan(study, inputs, searches, precisions, duplicate_count, grids, search_block)


def _merge_duplicates(cells: list[Cell]) -> list[Cell]:
    """Keep the first cell of each key, with the most replicas that any of them requests."""
    merged: dict[str, Cell] = {}
    for cell in cells:
        first = merged.setdefault(cell.key, cell)
        if cell.replicas > first.replicas:
            merged[cell.key] = replace(first, replicas=cell.replicas)
    return list(merged.values())


def _serialize_study(study: Mapping[str, Any]) -> str | None:
    """Return JSON, which is also YAML, or None for a study that holds a frame or a function."""
    try:
        text = json.dumps(study, indent=2, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        return None
    return text if len(text) <= MAX_BYTES else None


def _format_override(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(Item(value, ""))


def _apply_search_overrides(block: Item | None, overrides: dict[str, Item]) -> Item | None:
    for key, override in overrides.items():
        if key.startswith("search."):
            options = {n: item.value for n, item in (block.get_entries() if block else {}).items()}
            options[key.removeprefix("search.")] = override.value
            block = Item(options, override.origin, "search")
    return block


def _find_study_file(path: Path) -> Path:
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 (it never raises)
        return path
    try:
        return look_up_name("study", str(path), find_bundled_studies())
    except InputError as error:
        hint = str(error).rpartition("; ")[2]
        if os.path.isfile(candidate := f"{path.name}.yaml"):  # noqa: PTH113 (it never raises)
            hint = f"did you mean {candidate}?"
        raise InputError(f"{path}: there is no such study file or bundled study; {hint}") from None


def _parse_name(item: Item) -> str:
    name = item.parse_line(_MAX_NAME_LENGTH)
    if name.startswith(".") or "/" in name or "\\" in name:
        item.raise_error(
            "the study's name names its directory: it cannot hold a slash or begin with a dot"
        )
    return name
