"""The `Experiment` of any Python function."""

import inspect
import os
import reprlib
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lrtrain.core.errors import InputError
from lrtrain.plugin.python_trainer import derive_replica_seed
from sweeps.core.cells import Cell, Origin
from sweeps.core.experiment import ReplicaBatch, Resources, RunContext
from sweeps.experiments.black_box.black_box_experiment import BlackBoxExperiment
from sweeps.experiments.black_box.function_signature import FunctionSignature, unwrap_callable
from sweeps.experiments.black_box.run_recorder import RunRecorder
from sweeps.experiments.plugins.isolation import get_worker_runner
from sweeps.experiments.plugins.modules import ModuleFile, check_not_importing
from sweeps.experiments.plugins.sources import FUNCTION, FrozenValue, Source


@dataclass(frozen=True, kw_only=True)
class FunctionExperiment(BlackBoxExperiment):
    """Its pickle has a `FrozenValue` for each of `objects`, which every run loads anew."""

    source: Source
    signature: FunctionSignature
    reference: str | None = None
    """How a study file in any directory names the function. None if it was passed as an object."""

    @property
    def defaults(self) -> dict[str, Any]:
        return self.signature.get_defaults(self.source.exports[FUNCTION])

    @property
    def module_files(self) -> dict[str, ModuleFile]:
        return self.source.files

    def check_parameters(self, names: list[str], conditional_names: list[str]) -> None:
        self.signature.check_parameters(names, conditional_names)

    def check_problem(self, problem: Any) -> None:
        self.signature.check_problem(problem)

    def run_replicas(self, cell: Cell, indices: range, context: RunContext) -> ReplicaBatch:
        (index,), runner = indices, get_worker_runner(self.origin, self.source)
        study_seed: Any = cell.settings["seed"]
        seed = derive_replica_seed(study_seed, cell.stream, index)

        def load_object(label: str) -> Any:
            return runner.load_value(self._freeze_object(label))

        with runner.record_chunk():
            start_time = time.perf_counter()
            with runner.enter_replica(seed) as exports:
                arguments = self.decode_value(cell.arguments, load_object)
                provided: dict[str, Any] = {"seed": seed}
                if (problem := getattr(context.data, "value", None)) is not None:
                    provided["problem"] = self.decode_value(problem, load_object)
                if "output_directory" in self.signature.names and context.get_output_directory:
                    provided["output_directory"] = context.get_output_directory()
                    runner.ignore_directory(provided["output_directory"])
                with context.limit_time():
                    recorder = RunRecorder(index, cell.pruning_rule)
                    provided["report"] = recorder.report
                    call = partial(
                        self.signature.call_function, exports[FUNCTION], arguments, provided
                    )
                    batch = recorder.create_batch(recorder.call_code(call))
        seconds = time.perf_counter() - start_time
        return replace(batch, seconds=seconds, accesses=runner.collect_accesses())

    def _freeze_object(self, label: str) -> FrozenValue:
        value = self.objects[label]
        return value if isinstance(value, FrozenValue) else self.source.freeze_value(value, label)

    def __getstate__(self) -> dict[str, Any]:
        objects = {label: self._freeze_object(label) for label in self.objects}
        return vars(self) | {"objects": objects}


def load_function(
    function: object, directory: Path, resources: Resources, dependencies: list[str]
) -> FunctionExperiment:
    """Freeze `function`: a callable, or FILE.py:NAME or MODULE:NAME relative to `directory`.

    Each run holds `resources`, and depends on the files that match the absolute `dependencies`.
    Raise InputError, whose `setting` is "function", if the function cannot be loaded.
    """
    try:
        check_not_importing()
        source, name, reference = _freeze_function(function, directory)
        loaded = source.exports[FUNCTION]
        if inspect.isgeneratorfunction(loaded) or inspect.isasyncgenfunction(loaded):
            raise InputError(f"{name} is a generator; take an argument report, and call it instead")
    except InputError as error:
        raise InputError(str(error), "function") from error.__cause__
    origin = Origin(
        file=source.name or None,
        digest=source.digest,
        is_python=True,
        cpus=resources.cpus,
        gpus=resources.gpus,
        working_directory=str(Path.cwd()),
        kind="function",
    )
    return FunctionExperiment(
        name,
        origin,
        resources,
        dependencies=tuple(dependencies),
        source=source,
        signature=FunctionSignature.from_function(loaded, name),
        reference=reference,
    )


def _freeze_function(function: object, directory: Path) -> tuple[Source, str, str | None]:
    """Return the source of `function`, its name and its reference."""
    if callable(function):
        inner = unwrap_callable(function)
        name = str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")
        return Source.from_function(function, name), name, None
    location, _, name = str(function).strip().rpartition(":")
    if isinstance(function, str) and _is_dotted_name(name):
        if location.endswith(".py"):
            path = Path(os.path.abspath(directory / os.path.expanduser(location)))  # noqa: PTH100, PTH111
            return Source.from_file(path, name), name, f"{path}:{name}"
        if _is_dotted_name(location):
            source = Source.from_module(location, name, directory.absolute())
            return source, name, f"{source.name or location}:{name}"
    raise InputError(
        "function must be FILE.py:NAME or package.module:NAME, or in Python a callable; "
        f"found {reprlib.repr(function)}"
    )


def _is_dotted_name(name: str) -> bool:
    return all(map(str.isidentifier, name.split(".")))
