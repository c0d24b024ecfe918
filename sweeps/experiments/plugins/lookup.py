"""Resolving the names in a study, and those in a stored cell, to trainers and problems."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from lrtrain.core.errors import InputError, look_up_name
from lrtrain.core.fingerprint import Fingerprint
from lrtrain.core.problem import Problem
from lrtrain.plugin.decorators import Plugin, PluginProblem, PluginRule
from lrtrain.problems.benchmark_problems import PROBLEMS, BuiltinProblem
from lrtrain.trainers.trainer import Trainer
from lrtrain.trainers.trainer_registry import TRAINERS
from sweeps.core.cells import Cell, Origin
from sweeps.core.tracebacks import convert_plugin_errors
from sweeps.experiments.plugins.dependencies import digest_dependencies, resolve_patterns
from sweeps.experiments.plugins.sources import Source


@dataclass(frozen=True)
class ResolvedPlugin:
    """A trainer or a problem, which may also be built in."""

    subject: Any
    file: str | None = None
    origin: Origin | None = None
    """Only a trainer has one: the keys of a problem's cells cover its arrays instead."""
    source: Source | None = None
    dependencies: tuple[str, ...] = ()
    """The absolute globs that are declared for a Python trainer."""

    @property
    def qualified_name(self) -> str:
        """Its name in a study file in any directory."""
        return f"{self.file}:{self.subject.name}" if self.file else str(self.subject.name)

    def add_dependencies(self, patterns: Iterable[str]) -> Self:
        """Return a copy that also depends on the files that match `patterns`."""
        assert self.origin
        combined = (*self.dependencies, *patterns)
        origin = replace(self.origin, inputs=digest_dependencies(combined))
        return replace(self, origin=origin, dependencies=combined)


@dataclass(frozen=True)
class TrainerReference:
    """Names a trainer. Its first use loads the code, and raises InputError if that changed."""

    name: str
    origin: Origin | None = None
    frozen_source: Source | None = field(default=None, compare=False)
    """The code as it was planned. Without it, as in a replay, the plug-in is loaded again."""

    @cached_property
    def source(self) -> Source:
        assert self.origin
        if self.frozen_source:
            return self.frozen_source
        plugin = _resolve_stored_name("trainer", self.name, self.origin.file, TRAINERS)
        source = plugin.source
        if not source or self.origin.digest not in (source.digest, source.legacy_digest):
            raise _create_change_error(plugin)
        return source

    @cached_property
    def trainer(self) -> Trainer:
        if not self.origin:
            return TRAINERS[self.name]
        trainer, expected = self.source.exports[self.name], self.origin.inputs
        assert isinstance(trainer, Trainer)
        if isinstance(trainer, PluginRule) and expected and _digest_values(trainer) != expected:
            raise InputError(
                f"a value that {self.name} reads has changed since its cells were planned; run "
                f"the study again, and seed any random value in {self.origin.file}"
            )
        return trainer

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainerReference, (self.name, self.origin, self.frozen_source)


class PluginResolver:
    """Serves one study, so that each file is read and run once."""

    def __init__(self) -> None:
        self._sources: dict[Path, Source] = {}

    def resolve_name(
        self, kind: str, name: object, builtins: Mapping[str, Any], directory: Path
    ) -> ResolvedPlugin:
        """Return the "trainer" or "problem", by `kind`, that `name` means, or raise InputError.

        `name` is a key of `builtins`, a plug-in itself, or FILE.py:NAME relative to `directory`.
        """
        decorators = "problem" if kind == "problem" else "rule or @lrtrain.plugin.trainer"
        if isinstance(name, Plugin):
            return _freeze_plugin(_validate_kind(kind, name))
        if callable(name):
            raise InputError(f"put @lrtrain.plugin.{decorators} above this function")
        file, _, attribute = str(name).strip().rpartition(":")
        if attribute.endswith(".py"):
            raise InputError(f"say which {kind} of the file this is, as in {name}:NAME")
        if not file.endswith(".py"):
            return _freeze_plugin(look_up_name(kind, name, builtins))
        if file.startswith("global-") and not os.path.exists(directory / file):  # noqa: PTH110
            file, attribute = file.removeprefix("global-"), f"global-{attribute}"
        path = Path(os.path.abspath(directory / os.path.expanduser(file)))  # noqa: PTH100, PTH111
        if not (source := self._sources.get(path)):
            source = self._sources[path] = Source.from_file(path)
        if not source.exports:
            raise InputError(
                f"{path} declares no plug-in; put @lrtrain.plugin.{decorators} above the function"
            )
        plugin = _validate_kind(kind, look_up_name(kind, attribute, source.exports))
        return _freeze_plugin(plugin, source, str(path))


def load_problem(cell: Cell) -> Problem:
    """Return the problem of `cell`, which is not a data set. Raise InputError if it has changed."""
    plugin = _resolve_stored_name("problem", cell.problem, cell.problem_file, PROBLEMS)
    subject: BuiltinProblem = plugin.subject
    values = {name: value for name, value in cell.settings.items() if name in subject.parameters}
    if (problem := subject.resolve(values)[0]).data_digest != cell.data:
        raise _create_change_error(plugin)
    return problem


def get_working_directory(origin: Origin) -> str:
    """Return the working directory of `origin`, or the current one on a node that lacks it."""
    directory = origin.working_directory
    return directory if directory and Path(directory).is_dir() else str(Path.cwd())


def _freeze_plugin(
    subject: Any, source: Source | None = None, file: str | None = None
) -> ResolvedPlugin:
    if isinstance(subject, PluginProblem):
        return ResolvedPlugin(subject.copy_with_cache(_create_problem_wrapper(source)), file)
    if not isinstance(subject, Plugin):
        return ResolvedPlugin(subject)
    if source is None:
        source = Source.from_object(subject)
        with convert_plugin_errors():
            subject = source.exports[subject.name]
    if isinstance(subject, PluginRule):
        subject.compile()
        inputs = _digest_values(subject) if file else None
        return ResolvedPlugin(subject, file, Origin(file, source.digest, inputs=inputs), source)
    origin = Origin(file, source.digest, True, subject.cpus, subject.gpus, None, str(Path.cwd()))
    declaring_file = inspect.unwrap(subject.function).__globals__.get("__file__", "")
    patterns = resolve_patterns(subject.dependencies, Path(declaring_file).parent)
    return ResolvedPlugin(subject, file, origin, source).add_dependencies(patterns)


def _digest_values(rule: PluginRule) -> str:
    """The values that a rule reads may come from data files or libraries, when it is imported."""
    return Fingerprint(rule.rule.propose, includes_code=False).digest


def _resolve_stored_name(
    kind: str, name: str, file: str | None, builtins: Mapping[str, Any]
) -> ResolvedPlugin:
    if not file and name not in builtins:
        raise InputError(
            f"the {kind} {name} was declared in Python; declare it again in this process, or run "
            "the study with it named as FILE.py:NAME"
        )
    return PluginResolver().resolve_name(kind, f"{file}:{name}" if file else name, builtins, Path())


def _create_change_error(plugin: ResolvedPlugin) -> InputError:
    name = plugin.qualified_name
    return InputError(f"{name} has changed since these results were computed; run the study again")


def _validate_kind(kind: str, plugin: Plugin) -> Plugin:
    if isinstance(plugin, PluginProblem) != (kind == "problem"):
        raise InputError(f"{plugin.name} is not a {kind}; see its decorator")
    return plugin


def _create_problem_wrapper(source: Source | None) -> Callable[[Any], Any]:
    """Return a decorator that runs a problem's function with `source`, and reports its errors."""

    @contextmanager
    def enter_source() -> Iterator[None]:
        children = source.enable_child_imports() if source else nullcontext()
        with (source or Source("", {}, "")).activate_modules(), children, convert_plugin_errors():
            yield

    return enter_source()
