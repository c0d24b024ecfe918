"""The grids of a study's `function` and `command` entries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lrtrain.core.errors import format_unknown_name
from lrtrain.core.parameters import Value
from sweeps.analysis.design import group_by
from sweeps.core.cells import Cell
from sweeps.core.experiment import ExperimentInputs, Parameters
from sweeps.core.search_records import Range
from sweeps.experiments.black_box.black_box_experiment import (
    DEFAULT_REPLICAS,
    ESTIMATED_SECONDS,
    BlackBoxExperiment,
)
from sweeps.study.black_box_entries import BlackBoxEntry, load_entries, locate_experiment_errors
from sweeps.study.black_box_layers import Layers, split_layers
from sweeps.study.document import Item
from sweeps.study.entries import STUDY_SETTINGS
from sweeps.study.parameter_space import TABLE_COLUMNS, Point, get_setting_name
from sweeps.study.parameter_values import OMITTED
from sweeps.study.problem_instances import InstanceEntry, label_instances, parse_instances
from sweeps.study.setting_values import MAX_CELLS, is_range, parse_axis, reject_task_search

_RUN_SETTINGS = ("seed", "replicas")


@dataclass(frozen=True, eq=False)
class BlackBoxGrid:
    """The `Grid` of a function or a command, at those points that have the same ranges."""

    problem: InstanceEntry
    trainer: BlackBoxEntry
    points: list[Point]
    ranges: dict[str, Range]
    items: dict[str, Item]

    @property
    def experiment(self) -> BlackBoxExperiment:
        return self.trainer.experiment

    def iterate_points(self) -> Iterator[Point]:
        return iter(self.points)

    def get_baseline(self, point: Point) -> Point | None:
        baseline: Point = {}
        for name in self.ranges:
            if name not in point and self.is_active(name, point | baseline):
                if name not in self.trainer.defaults:
                    return None
                baseline[name] = self.trainer.defaults[name]
        return None if self.is_forbidden(point | baseline) else baseline

    @property
    def has_rules(self) -> bool:
        return bool(self.trainer.space.conditions or self.trainer.space.forbidden)

    def is_active(self, name: str, values: Point) -> bool:
        return self.trainer.space.is_active(name, values)

    def is_forbidden(self, values: Point) -> bool:
        return self.trainer.space.is_forbidden(values)

    def is_problem_setting(self, name: str) -> bool:
        return name in _RUN_SETTINGS

    def parse_trial(self, item: Item) -> Point:
        specs, values = self.trainer.space.specs, {}
        for name, entry in item.get_named_entries().items():
            if not (spec := specs.get(setting := get_setting_name(name))):
                names = [spec.name for spec in specs.values()]
                entry.raise_error(format_unknown_name("parameter", name, names))
            if not (labels := spec.find_label(entry)):
                entry.raise_error(
                    f"{name} cannot be {entry}; its values are {spec.describe_values()}"
                )
            if isinstance(spec.values, list) and len(spec.values) > 1:
                entry.raise_error(f"{name} is a grid, each value of which has a search; remove it")
            if setting in self.ranges:
                values[setting] = labels[0]
        return values

    def replace_problems(self, item: Item) -> list["BlackBoxGrid"]:
        problems = [p.add_to_label(list(p.settings)) for p in parse_instances(item, item)]
        _check_problems(self.trainer, problems)
        return [replace(self, problem=problem) for problem in problems]

    def create_cell(self, point: dict[str, Any], inputs: ExperimentInputs, stream: int = 0) -> Cell:
        entry, problem, experiment = self.trainer, self.problem, self.experiment
        active, seed, arguments = entry.space.select_active(point), point.get("seed", 0), {}
        for name, label in active.items():
            spec = entry.space.specs[name]
            if (argument := spec.labels.get_argument(label)) is not OMITTED:
                arguments[spec.name] = argument
        # A label depends on the other values of its parameter, so the key holds the arguments.
        identity: Any = {"seed": seed, "arguments": entry.registry.identify_arguments(arguments)}
        cell = Cell(
            key=experiment.compute_cache_key(problem.digest, identity, stream),
            problem=problem.name,
            data=problem.digest,
            trainer=experiment.name,
            settings={"seed": seed, **active, **self._problem_settings},
            stream=stream,
            weights=1,
            replicas=point.get("replicas", DEFAULT_REPLICAS),
            label=entry.label,
            problem_label=problem.label,
            given=["seed", *active] if "seed" in point else list(active),
            plugin=experiment.origin,
            arguments=arguments,
        )
        parameters = Parameters(
            cell.settings, problem.digest, problem.instance, cell.replicas, ESTIMATED_SECONDS
        )
        inputs.add_cell(cell, experiment, parameters)
        return cell

    @cached_property
    def _problem_settings(self) -> dict[str, Value]:
        used_names = TABLE_COLUMNS | self.trainer.space.specs.keys()
        settings = self.problem.settings.items()
        return {f"problem.{key}" if key in used_names else key: value for key, value in settings}


def create_black_box_grids(root: Item, overrides: Item) -> list[BlackBoxGrid]:
    """Return the grids of the study `root` with `overrides`. Raise InputError if it is invalid."""
    all_layers, declarations = split_layers(root, overrides)
    instances = [parse_instances(layers.get_item("problem"), root) for layers in all_layers]
    labelled = label_instances([problem for problems in instances for problem in problems])
    entries = load_entries(all_layers, declarations, root.directory)
    grids, cell_count = list[BlackBoxGrid](), 0
    for entry, problems in zip(entries, instances, strict=True):
        _check_problems(entry, problems)
        space, layers = entry.space, entry.layers
        if not (points := space.expand_points(_parse_run_settings(layers))):
            layers.list_items("forbidden")[-1].raise_error("every cell is forbidden; remove a line")
        if (cell_count := cell_count + len(points) * len(problems)) > MAX_CELLS:
            entry.item.raise_error(
                f"the study has more than {MAX_CELLS:,} cells; shorten its grids, or split it"
            )
        items = {name: spec.item for name, spec in space.specs.items()}
        groups = _group_by_ranges(entry, points)
        grids += (
            BlackBoxGrid(labelled[problem], entry, group, space.find_ranges(group[0]), items)
            for problem in problems
            for group in groups
        )
    return grids


def _group_by_ranges(entry: BlackBoxEntry, points: list[Point]) -> list[list[Point]]:
    """A point at which no range is active is an ordinary cell, and needs no search."""
    if not entry.space.conditions:
        return [points]
    return list(group_by(points, lambda point: tuple(entry.space.find_ranges(point))).values())


def _parse_run_settings(layers: Layers) -> list[Point]:
    points: list[Point] = [{}]
    for name in _RUN_SETTINGS:
        if not (item := layers.get_item(name)):
            continue
        if is_range(item):
            reject_task_search(item, name)
        if name == "replicas" and (item.is_mapping or item.is_list):
            item.raise_error("give one number: more replicas include those of fewer")
        values = parse_axis(item, STUDY_SETTINGS[name])
        points = [point | {name: value} for point in points for value in values]
    return points


def _check_problems(entry: BlackBoxEntry, problems: list[InstanceEntry]) -> None:
    for problem in problems:
        with locate_experiment_errors(entry.layers):
            entry.experiment.check_problem(problem.instance.value)
