"""The `Experiment` of a compiled trainer."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lrtrain.core import blas
from lrtrain.core.parameters import Parameter, Value
from lrtrain.core.problem import Problem
from lrtrain.core.runs import Runs
from lrtrain.trainers.trainer_registry import TRAINERS
from sweeps.core.cells import Cell, Targets, compute_cell_key
from sweeps.core.experiment import Parameters, ReplicaBatch, Resources, RunContext
from sweeps.core.metric import Metric
from sweeps.experiments.builtin_metrics import get_network_metrics
from sweeps.experiments.network import network_training
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.experiments.plugins.lookup import TrainerReference


@dataclass(frozen=True)
class NetworkExperiment:
    reference: TrainerReference

    @property
    def parameter_space(self) -> dict[str, Parameter]:
        return self.reference.trainer.parameters

    def resolve_parameters(self, problem: Any, values: dict[str, Value]) -> Parameters:
        return network_training.resolve_on_problem(self.reference.trainer, problem, values)

    def compute_cache_key(self, data_digest: str, settings: dict[str, Value], stream: int) -> str:
        name, origin = self.reference.name, self.reference.origin
        revision = name in TRAINERS and TRAINERS[name].revision
        revisions = (origin.digest, origin.inputs) if origin else (revision,)
        return compute_cell_key(data_digest, name, settings, stream, *revisions)

    def get_resources(self, cell: Cell) -> Resources:
        return Resources()

    def get_metrics(self, cell: Cell, targets: Targets | None) -> list[Metric]:
        return get_network_metrics(cell, targets)

    def run_replicas(self, cell: Cell, indices: range, context: RunContext) -> ReplicaBatch:
        trainer, start_time = self.reference.trainer, time.perf_counter()
        runs = network_training.train_chunk(trainer, cell, indices, context)
        max_seconds = network_training.get_max_seconds(runs, context)
        seconds, platform = min(time.perf_counter() - start_time, max_seconds), {}
        if trainer.uses_blas or isinstance(context.data, Dataset):
            platform["blas"] = blas.describe_build()
        return network_training.create_batch(cell, runs, seconds, platform=platform)

    def repeat_replica(
        self, cell: Cell, problem: Problem | None, index: int, directory: Path, path: bool
    ) -> Runs:
        """Train replica `index` of `cell`, stored in `directory`, on `problem` again.

        With `path`, every step is kept. Raise InputError if a plug-in has changed since.
        """
        assert problem
        indices = range(index, index + 1)
        return network_training.train_cell(
            self.reference.trainer, cell, problem, indices, path=path
        )
