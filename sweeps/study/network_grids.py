"""One problem and one trainer of a study, and the cell at each point of their settings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from lrtrain.core.errors import InputError, format_unknown_name
from lrtrain.core.parameters import Boolean, Parameter, Value
from lrtrain.plugin.decorators import PluginRule
from lrtrain.plugin.python_trainer import PythonTrainer
from lrtrain.trainers.trainer import Trainer
from sweeps.analysis.statistics import SUMMARY_FIELDS
from sweeps.core.cells import COMPARISON_SETTINGS, NO_PROBLEM, Cell
from sweeps.core.experiment import Experiment, ExperimentInputs
from sweeps.core.search_records import Range
from sweeps.experiments.network.data.data_problems import DATA_SETTINGS, DataProblem
from sweeps.experiments.plugins.lookup import PluginResolver
from sweeps.experiments.python_trainer_experiment import PythonTrainerExperiment
from sweeps.store.schemas import SCHEMAS
from sweeps.study.dependency_settings import DEPENDENCIES_KEY
from sweeps.study.document import Item
from sweeps.study.entries import (
    READING_KEYS,
    STUDY_SETTINGS,
    ProblemEntry,
    TrainerEntry,
    check_known_keys,
    parse_problems,
)
from sweeps.study.setting_values import (
    TASK_SETTINGS,
    get_declared_range,
    is_range,
    parse_axis,
    parse_range,
    reject_task_search,
)

STRUCTURE_KEYS = (
    *("name", "description", "problem", "trainers", "search", "tune", DEPENDENCIES_KEY),
    *READING_KEYS,
)
_RESERVED_NAMES = {
    *(*STRUCTURE_KEYS, *SCHEMAS["replicas"].names, *COMPARISON_SETTINGS[1:], *SUMMARY_FIELDS),
    *("label", "data", "problem_label", "weights", "tuned", "cost", "solved", "misclassified"),
    *("rank", "gain", "trial", "winner", "score"),
}
"""The keys of a study, and the columns of its tables."""
_TUNE = Parameter("tune", False, Boolean(), "")


@dataclass(frozen=True, eq=False)
class NetworkGrid:
    """The `Grid` of a built-in trainer or a plug-in."""

    problem: ProblemEntry
    trainer: TrainerEntry
    axes: dict[str, list[Value]]
    ranges: dict[str, Range]
    items: dict[str, Item]
    stated: dict[str, Item]
    """All the keys of the study that apply to it."""

    def iterate_points(self) -> Iterator[dict[str, Value]]:
        for values in product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))

    @property
    def experiment(self) -> Experiment:
        return self.trainer.experiment

    def get_baseline(self, point: dict[str, Value]) -> dict[str, Value] | None:
        return {}  # a cell completes its settings with the defaults

    @property
    def has_rules(self) -> bool:
        return False

    def is_active(self, name: str, values: dict[str, Value]) -> bool:
        return True

    def is_forbidden(self, values: dict[str, Value]) -> bool:
        return False

    def is_problem_setting(self, name: str) -> bool:
        return name in self.problem.settings or self.is_task_setting(name)

    def parse_trial(self, item: Item) -> dict[str, Value]:
        space = {**self.problem.subject.parameters, **self.trainer.experiment.parameter_space}
        values = {}
        for name, entry in item.get_entries().items():
            if name not in self.ranges:
                entry.raise_error(format_unknown_name("searched setting", name, self.ranges))
            values[name] = entry.parse_value(space[name])
            if values[name] not in self.ranges[name]:
                entry.raise_error(f"{entry} is outside the range of {name}; widen the range")
        return values

    def replace_problems(self, item: Item) -> list["NetworkGrid"]:
        shared = {k: v for k, v in self.stated.items() if v is not self.problem.settings.get(k)}
        grids = []
        for problem in parse_problems(item, shared, {}, PluginResolver()):
            check_known_keys(problem.settings, ("name", "label"), [problem, self.trainer])
            grids.append(create_network_grid(problem, self.trainer, shared | problem.settings))
        return grids

    def is_task_setting(self, name: str) -> bool:
        """Return whether the setting `name` defines the task, rather than how it is solved."""
        problem = self.problem.subject
        selects_data = not isinstance(problem, DataProblem) and name in problem.data_parameters
        return selects_data or name in TASK_SETTINGS

    def create_cell(self, point: dict[str, Any], inputs: ExperimentInputs, stream: int = 0) -> Cell:
        problem, experiment = self.problem.subject, self.trainer.experiment
        if isinstance(problem, DataProblem):
            problem.load_dataset(point)  # its errors have their own location
            point = self._reserve_test_rows(point) if self.ranges else point
        try:
            parameters = experiment.resolve_parameters(problem, point)
        except InputError as error:
            item = self.items.get(error.setting or "", self.problem.item)
            item.raise_error(f"on {problem.name}, {error}")
        cell = Cell(
            key=experiment.compute_cache_key(parameters.data_digest, parameters.settings, stream),
            problem=problem.name,
            data=parameters.data_digest,
            trainer=self.trainer.subject.name,
            settings=parameters.settings,
            stream=stream,
            weights=parameters.weight_count,
            replicas=point.get("replicas", parameters.default_replica_count),
            label=self.trainer.label,
            problem_label=self.problem.label,
            given=[name for name in point if name != "replicas"],
            plugin=self.trainer.plugin.origin,
            problem_file=self.problem.plugin.file,
        )
        if inputs.objective and isinstance(experiment, PythonTrainerExperiment):
            experiment = replace(experiment, requires_success=False)
        inputs.add_cell(cell, experiment, parameters)
        return cell

    def _reserve_test_rows(self, point: dict[str, Any]) -> dict[str, Any]:
        """With `test: folds`, every test row would help a search to select its winner."""
        if point.get("test") == "folds":
            self.items["test"].raise_error(
                "a search needs test rows that it never sees; give test a fraction, such as 0.3"
            )
        return {"test": DATA_SETTINGS["test"].default} | point


def create_network_grid(
    problem: ProblemEntry, trainer: TrainerEntry, stated: dict[str, Item]
) -> NetworkGrid:
    """Return the grid of `trainer` on `problem` with the `stated` keys, or raise InputError."""
    _check_pair(problem, trainer)
    trainer_space = trainer.experiment.parameter_space
    space = STUDY_SETTINGS | problem.subject.parameters | dict(trainer_space)
    items = {name: item for name, item in stated.items() if name in space}
    axes = {n: parse_axis(item, space[n]) for n, item in items.items() if not is_range(item)}
    ranges = {n: parse_range(item, space[n]) for n, item in items.items() if n not in axes}
    if "tune" in stated and stated["tune"].parse_value(_TUNE):
        tunable = (p for p in trainer_space.values() if p.search and p.name not in items)
        ranges |= {parameter.name: get_declared_range(parameter) for parameter in tunable}
        _check_tunable(trainer, stated["tune"], items.keys() | ranges.keys())
    if len(axes.get("replicas", ())) > 1:
        items["replicas"].raise_error("give one number: more replicas include those of fewer")
    grid = NetworkGrid(problem, trainer, axes, ranges, items, stated)
    for name in filter(grid.is_task_setting, ranges.keys() & problem.subject.parameters.keys()):
        reject_task_search(items[name], name)
    return grid


def _check_tunable(entry: TrainerEntry, tune: Item, specified_names: set[str]) -> None:
    """Otherwise a plug-in at its defaults would be compared with tuned trainers, as if tuned."""
    trainer = entry.subject
    names = set(trainer.parameters)
    if isinstance(trainer, PluginRule):
        names = {parameter.name for parameter in trainer.rule.parameters}
    if entry.plugin.origin and names and specified_names.isdisjoint(names):
        tune.raise_error(
            f"no parameter of {trainer.name} has a range to tune in; declare one, as in "
            "plugin.parameter(0.1, search=(0.01, 1)), or give its entry tune: false"
        )


def _check_pair(problem_entry: ProblemEntry, trainer_entry: TrainerEntry) -> None:
    problem, trainer, item = problem_entry.subject, trainer_entry.subject, trainer_entry.item
    if problem.name == NO_PROBLEM and uses_network(trainer):
        item.raise_error(f"{trainer.name} needs a problem; add one, as in 'problem: font'")
    if isinstance(problem, DataProblem) and not uses_network(trainer):
        item.raise_error(f"{trainer.name} takes no network, so it cannot see {problem.name}")
    for entry, names, reserved_names in (
        (problem_entry, problem.data_parameters, _RESERVED_NAMES),
        (trainer_entry, trainer.parameters, _RESERVED_NAMES | problem.parameters.keys()),
    ):
        for name in reserved_names & names.keys():
            entry.item.raise_error(
                f"{name} already means something else in this study; give the parameter of "
                f"{entry.subject.name} another name"
            )


def uses_network(trainer: Trainer) -> bool:
    """Return whether `trainer` trains a network, and so needs a problem."""
    return not isinstance(trainer, PythonTrainer) or "network" in trainer.requested_arguments
