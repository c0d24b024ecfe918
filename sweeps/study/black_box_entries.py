"""Loading each function or command of a study, with its parameters and resources."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import POSITIVE, Count, Number, Parameter, index_by_name
from sweeps.core.cells import format_value
from sweeps.core.experiment import Resources
from sweeps.core.search_records import Range
from sweeps.experiments.black_box.black_box_experiment import BlackBoxExperiment
from sweeps.experiments.black_box.command_experiment import load_command
from sweeps.experiments.black_box.function_experiment import load_function
from sweeps.experiments.plugins.history import InputHistory
from sweeps.study.black_box_layers import COMMAND_KEYS, Layers
from sweeps.study.dependency_settings import DEPENDENCIES_KEY, parse_dependencies
from sweeps.study.document import Item
from sweeps.study.durations import Duration
from sweeps.study.entries import MAX_LABEL_LENGTH
from sweeps.study.parameter_space import ParameterSpace, Point, parse_space
from sweeps.study.parameter_values import ObjectRegistry, encode_plain_value

RESOURCE_SETTINGS = index_by_name(
    Parameter("cpus", 1, POSITIVE, "The CPUs that each run reserves"),
    Parameter("gpus", 0, Number(0), "The GPUs, or the fraction of one, that each run reserves"),
    Parameter("time_limit", None, Duration(), "The time after which a run fails; none by default"),
    Parameter("retries", 0, Count(0, 100), "Further attempts at a run that fails"),
)


@dataclass(frozen=True, eq=False)
class BlackBoxEntry:
    """One function or command of a study."""

    experiment: BlackBoxExperiment
    label: str | None
    space: ParameterSpace
    defaults: Point
    """The label of each searched parameter's default, where the code has one."""
    registry: ObjectRegistry
    layers: Layers
    reference: dict[str, Any]
    """The keys that define its experiment in another study file, with absolute paths."""

    @property
    def item(self) -> Item:
        return self.layers.item

    def apply_history(self, history: InputHistory) -> Self:
        """Return it with the keys under which `history` has its current inputs."""
        experiment = history.select_experiment(self.experiment)
        return (
            self
            if experiment.origin == self.experiment.origin
            else replace(self, experiment=experiment)
        )


def load_entries(
    all_layers: list[Layers], declarations: dict[str, list[Item]], directory: Path
) -> list[BlackBoxEntry]:
    """Return an entry for each of `all_layers` of the study in `directory`, or raise InputError.

    `declarations` has all the items that declare each parameter.
    """
    _check_command_keys(all_layers)
    registry = ObjectRegistry()
    entries = [_load_entry(layers, declarations, registry, directory) for layers in all_layers]
    by_title: dict[str, BlackBoxExperiment] = {}
    by_code: dict[Any, BlackBoxExperiment] = {}
    for entry in entries:
        experiment, title = entry.experiment, entry.label or entry.experiment.name
        conditional_names = [entry.space.specs[name].name for name in entry.space.conditions]
        with locate_experiment_errors(entry.layers):  # now that `registry` is complete
            experiment.check_parameters(list(entry.layers.parameters), conditional_names)
        if by_title.setdefault(title, experiment).origin != experiment.origin:
            entry.item.raise_error(f"two different entries are called {title}; give each a label")
        first = by_code.setdefault((experiment.name, experiment.origin), experiment)
        if first.resources != experiment.resources:
            entry.item.raise_error(
                f"the entries that run {experiment.name} must have the same "
                f"{', '.join(RESOURCE_SETTINGS)}; move these keys to the top level"
            )
    return entries


@contextmanager
def locate_experiment_errors(layers: Layers) -> Iterator[None]:
    """Give an InputError the location of its setting in `layers`, or else that of the code."""
    try:
        yield
    except InputError as error:
        setting, (kind, code) = error.setting or "", layers.find_code()
        parameter = layers.parameters.get(setting) if setting != kind else None
        (parameter or layers.get_item(setting) or code).raise_error(error)


def _load_entry(
    layers: Layers, declarations: dict[str, list[Item]], registry: ObjectRegistry, directory: Path
) -> BlackBoxEntry:
    kind, code = layers.find_code()
    forbidden = [e for item in layers.list_items("forbidden") for e in item.iterate_elements()]
    encode_value = registry.encode_value if kind == "function" else encode_plain_value
    space = parse_space(layers.parameters, forbidden, declarations, encode_value)
    label = item.parse_line(MAX_LABEL_LENGTH) if (item := layers.get_item("label")) else None
    limits = _parse_resources(layers)
    globs = [glob for i in layers.list_items(DEPENDENCIES_KEY) for glob in parse_dependencies(i)]
    options = _parse_command_options(layers) if kind == "command" else {}
    resources = Resources(is_isolated=True, **limits)
    experiment: BlackBoxExperiment
    with locate_experiment_errors(layers):
        if kind == "function":
            experiment = load_function(code.value, code.directory, resources, globs)
            experiment = replace(experiment, objects=registry.objects)
        else:
            patterns, env, cwd = map(options.__getitem__, COMMAND_KEYS)
            experiment = load_command(
                code.value, directory, resources, globs, patterns=patterns, env=env, cwd=cwd
            )
            options["cwd"] = str((directory / Path(cwd or "").expanduser()).absolute())
    code_defaults = experiment.defaults
    defaults = {
        name: registry.label_default(code_defaults[spec.name], spec.labels)
        for name, spec in space.specs.items()
        if isinstance(spec.values, Range) and spec.name in code_defaults
    }
    optional = {key: value for key, value in (options | {DEPENDENCIES_KEY: globs}).items() if value}
    reference = {kind: code.value} | optional | limits
    return BlackBoxEntry(experiment, label, space, defaults, registry, layers, reference)


def _parse_resources(layers: Layers) -> dict[str, Any]:
    limits = {}
    for name, parameter in RESOURCE_SETTINGS.items():
        if item := layers.get_item(name):
            value = limits[name] = item.parse_value(parameter)
            if name in ("cpus", "gpus") and value > 1 and value % 1:
                item.raise_error(f"above 1, {name} must be a whole number; found {value}")
    return limits


def _parse_command_options(layers: Layers) -> dict[str, Any]:
    _, command = layers.find_code()
    if not command.is_list:
        _parse_text(command, "a command line, or a list of its words")
    cwd = layers.get_item("cwd")
    return {
        key: {
            name: _parse_text(item, expected) for name, item in layers.merge_mappings(key).items()
        }
        for key, expected in (("metrics", "a regular expression in quotes"), ("env", "text"))
    } | {"cwd": cwd and _parse_text(cwd, "the path of a directory")}


def _parse_text(item: Item, expected: str) -> str:
    """Return a scalar as it is written, so that `1.10` is not read as 1.1."""
    if item.is_list or item.is_mapping or item.value is None:
        item.raise_error(f"expected {expected}; found {item}")
    with item.locate_errors():
        return str(item.node.value) if item.node else format_value(encode_plain_value(item.value))


def _check_command_keys(all_layers: list[Layers]) -> None:
    """Reject a key of commands that no command inherits."""
    commands = [layers for layers in all_layers if layers.find_code()[0] == "command"]
    for key in COMMAND_KEYS:
        used = {id(item) for layers in commands for item in layers.list_items(key)}
        for item in (item for layers in all_layers for item in layers.list_items(key)):
            if id(item) not in used:
                hint = "; a function returns its metrics, and maximize or minimize names one"
                item.raise_error(f"{key} applies only to a command{hint * (key == 'metrics')}")
