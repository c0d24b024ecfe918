"""The `Experiment` of a Python function, which may request a network."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lrtrain.core import blas
from lrtrain.core.parameters import Parameter, Value
from lrtrain.core.problem import Problem
from lrtrain.core.runs import Runs
from lrtrain.plugin.python_trainer import ESTIMATED_SECONDS, PythonTrainer
from lrtrain.plugin.signatures import Function
from lrtrain.training.replica_training import REPLICAS
from sweeps.core.cells import NO_PROBLEM, Cell, Origin, Targets, compute_cell_key
from sweeps.core.experiment import COMPLETED, Parameters, ReplicaBatch, Resources, RunContext
from sweeps.core.metric import Metric
from sweeps.experiments.builtin_metrics import get_function_metrics
from sweeps.experiments.network import network_training
from sweeps.experiments.plugins.history import InputHistory
from sweeps.experiments.plugins.isolation import ReplicaRunner, get_worker_runner
from sweeps.experiments.plugins.lookup import TrainerReference

# Stored keys of cells without a problem hold these two values, so they cannot change.
_NO_DATA_DIGEST = "55b3eee7c00b1bdb8f07f71e26637229a0aa068be99e4b45f49e71b577d07944"
_REPORTED_GOAL: dict[str, Value] = {"goal": 1.0, "goal_metric": "reported success"}


class NoProblem:
    """The `problem` entry of a function that takes no network."""

    name = NO_PROBLEM
    parameters: ClassVar[dict[str, Parameter]] = {}
    data_parameters: ClassVar[dict[str, Parameter]] = {}


@dataclass(frozen=True)
class PythonTrainerExperiment:
    reference: TrainerReference
    time_limit: float | None = None
    """In seconds, for each call of the function."""
    requires_success: bool = True
    """False in a study with `maximize` or `minimize`. It is in no key."""

    @property
    def parameter_space(self) -> dict[str, Parameter]:
        return self.reference.trainer.parameters

    @property
    def _origin(self) -> Origin:
        assert self.reference.origin
        return self.reference.origin

    def resolve_parameters(self, problem: Any, values: dict[str, Value]) -> Parameters:
        trainer = self.reference.trainer
        if not isinstance(problem, NoProblem):
            return network_training.resolve_on_problem(trainer, problem, values)
        settings = _REPORTED_GOAL | network_training.resolve_run_settings(trainer, values)
        defaults: dict[str, Any] = {name: p.default for name, p in trainer.parameters.items()}
        settings |= defaults | network_training.select_values(values, defaults)
        replica_count: Any = REPLICAS.default
        return Parameters(settings, _NO_DATA_DIGEST, None, replica_count, ESTIMATED_SECONDS)

    def compute_cache_key(self, data_digest: str, settings: dict[str, Value], stream: int) -> str:
        revisions = self._origin.digest, PythonTrainer.revision, self._origin.inputs
        return compute_cell_key(data_digest, self.reference.name, settings, stream, *revisions)

    def get_resources(self, cell: Cell) -> Resources:
        return Resources(self._origin.cpus, self._origin.gpus, True, self.time_limit)

    def get_metrics(self, cell: Cell, targets: Targets | None) -> list[Metric]:
        return get_function_metrics(cell, targets)

    def run_replicas(self, cell: Cell, indices: range, context: RunContext) -> ReplicaBatch:
        runner = get_worker_runner(self._origin, self.reference.source)
        with runner.record_chunk() as exports:
            start_time = time.perf_counter()
            caller = _TrainerCaller(cell, runner, context, self.requires_success)
            trainer = replace(exports[cell.trainer], replica_context=caller.enter_replica)
            if cell.has_network:
                runs = network_training.train_chunk(trainer, cell, indices, context)
            else:
                curve_count = network_training.count_curves(cell, indices)
                runs = _call_function(trainer, cell, indices, curve_count)
        max_seconds = network_training.get_max_seconds(runs, context) + runner.overhead_seconds
        seconds = min(time.perf_counter() - start_time, max_seconds)
        platform, accesses = {"blas": blas.describe_build()}, runner.collect_accesses()
        batch = network_training.create_batch(
            cell, runs, seconds, platform=platform, accesses=accesses
        )
        if caller.lacks_success:
            unreported = ("success", "error") if np.isnan(runs.error).all() else ("success",)
            columns = {name: v for name, v in batch.columns.items() if name not in unreported}
            return replace(batch, outcomes=np.full_like(batch.outcomes, COMPLETED), columns=columns)
        return batch

    def repeat_replica(
        self, cell: Cell, problem: Problem | None, index: int, directory: Path, path: bool
    ) -> Runs:
        """Run replica `index` of `cell`, stored in `directory`, again on `problem`, if it has one.

        With `path`, every step is kept. Raise InputError if the code or an input has changed since.
        """
        InputHistory(directory).check_unchanged(cell)
        indices = range(index, index + 1)
        runner = ReplicaRunner(self.reference.source, self._origin, is_recording=False)
        threads = blas.limit_to_one_thread() if self._origin.cpus <= 1 else nullcontext()
        with threads, runner.record_chunk() as exports:
            caller = _TrainerCaller(cell, runner, RunContext(None), requires_success=False)
            trainer = replace(exports[cell.trainer], replica_context=caller.enter_replica)
            if problem:
                return network_training.train_cell(trainer, cell, problem, indices, path=path)
            return _call_function(trainer, cell, indices, 0, path)


@dataclass
class _TrainerCaller:
    """Calls the function of `cell` through `runner`, under the time limit of `context`."""

    cell: Cell
    runner: ReplicaRunner
    context: RunContext
    requires_success: bool
    lacks_success: bool = False
    """Whether it reported no `success`."""

    @contextmanager
    def enter_replica(self, seed: int) -> Iterator[Function]:
        with self.runner.enter_replica(seed) as exports, self.context.limit_time():
            function = exports[self.cell.trainer].function
            is_optional = not (self.requires_success or self.cell.has_network)
            yield partial(self._complete_result, function) if is_optional else function

    def _complete_result(self, function: Function, /, **keywords: Any) -> Any:
        returned = function(**keywords)
        result = returned if isinstance(returned, Mapping) else {"value": returned}
        self.lacks_success = result.get("success") is None
        return {**result, "success": False} if self.lacks_success else result


def _call_function(
    trainer: PythonTrainer, cell: Cell, indices: range, curve_count: int, path: bool = False
) -> Runs:
    values = network_training.select_values(cell.settings, trainer.parameters)
    seed: Any = cell.settings["seed"]
    return trainer.run_replicas(values, seed, cell.stream, indices, curve_count, path)
