"""A trainer that is any Python function."""

import hashlib
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from lrtrain.core.parameters import Parameter, index_by_name
from lrtrain.core.problem import Problem
from lrtrain.core.runs import CURVE_POINTS, Runs, compute_curve_costs, get_budget, space_costs
from lrtrain.plugin.counted_network import Network, Stop
from lrtrain.plugin.replica_results import COUNT_NAMES, parse_result
from lrtrain.plugin.signatures import Function, map_to_arguments
from lrtrain.trainers.jobs import Job
from lrtrain.trainers.trainer import Trainer

ESTIMATED_SECONDS = 5.0
"""The time of a replica, until one has been measured."""
_SEED_LIMIT = 2**31
"""Every library accepts a seed below this."""
_MAX_CURVE_COST = 1_000_000
"""For a function without a problem, and so without a budget."""


@dataclass(frozen=True, eq=False, repr=False)
class PythonTrainer(Trainer):
    function: Function
    title: str
    summary: str
    arguments: dict[str, Parameter]
    requested_arguments: tuple[str, ...]
    """`seed`, `network` or both."""
    _: KW_ONLY
    cpus: float
    gpus: float
    time_limit: float | None
    dependencies: tuple[str, ...]
    """Globs of the files that it reads without Python opening them."""
    fixed_arguments: dict[str, Any] = field(default_factory=dict)
    replica_context: Callable[[int], AbstractContextManager[Function]] | None = None
    """Given a seed, it encloses that replica and yields the function to call."""
    uses_blas: ClassVar = True
    revision: ClassVar = 1

    @property
    def name(self) -> str:
        return self.title

    @property
    def help(self) -> str:
        return self.summary

    @property
    def parameters(self) -> dict[str, Parameter]:
        return index_by_name(*self.arguments.values())

    def estimate_epoch_seconds(self, problem: Problem) -> float:
        return ESTIMATED_SECONDS / get_budget(problem)[0]

    def make_solver(self, problem: Problem, values: dict[str, Any]) -> NoReturn:
        raise NotImplementedError("`train_job` calls its function instead")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"<trainer {self.name}>"

    def bind_values(self, values: dict[str, Any]) -> Self:
        """Return a copy with `values` bound, whose names a problem's settings may then reuse."""
        return replace(self, fixed_arguments=map_to_arguments(self.arguments, values), arguments={})

    def train_job(self, job: Job, compiled: object = None) -> Runs:
        indices = range(job.first, job.first + job.replicas)
        return self.run_replicas(
            job.values, job.seed, job.stream, indices, job.curves, job.keeps_path, job
        )

    def run_replicas(
        self,
        values: dict[str, Any],
        seed: int,
        stream: int,
        indices: range,
        curve_count: int,
        keeps_path: bool,
        job: Job | None = None,
    ) -> Runs:
        """Call the function with `values` for the replicas `indices` of `seed` and `stream`.

        The first `curve_count` record a curve, and with `keeps_path` the last keeps every step.
        `job` provides the problem, if there is one. Raise InputError if a result is invalid.
        """
        problem = job.problem if job else None
        costs = compute_curve_costs(problem) if problem else space_costs(_MAX_CURVE_COST)
        keywords = self.fixed_arguments | map_to_arguments(self.arguments, values)
        enter_replica = self.replica_context or (lambda _: nullcontext(self.function))
        rows, metrics, curves, weights = [], [], [], []
        with keep_global_generators():
            for row, index in enumerate(indices):
                replica_seed = derive_replica_seed(seed, stream, index)
                network = self._create_network(job, row) if job else None
                available = {"seed": replica_seed, "network": network}
                try:
                    with enter_replica(replica_seed) as function:
                        seed_global_generators(replica_seed)  # for a function that ignores `seed`
                        start_time, returned = time.perf_counter(), None
                        with suppress(Stop):
                            returned = function(
                                **{n: available[n] for n in self.requested_arguments}, **keywords
                            )
                        if job:
                            job.cancellation.raise_if_cancelled()
                        result = parse_result(self.name, returned, problem, network)
                        seconds = time.perf_counter() - start_time
                except BaseException as error:
                    error.add_note(f"This was replica {index}, with seed {replica_seed}.")
                    raise
                rows.append((result.outcome, result.error, seconds, *result.counts.values()))
                metrics.append(result.metrics)
                if row < curve_count:
                    curves.append(result.sample_curve(costs))
                if job and job.keep_weights:
                    weights.append(result.weights)
        outcomes, errors, durations, *counts = zip(*rows, strict=True)
        names = dict.fromkeys(name for reported in metrics for name in reported)
        return Runs(
            outcome_code=np.array(outcomes, np.int8),
            **dict(zip(COUNT_NAMES, np.array(counts, np.int64), strict=True)),
            error=np.array(errors),
            seconds=np.array(durations),
            metrics={name: np.array([m.get(name, math.nan) for m in metrics]) for name in names},
            weights=np.array(weights).reshape(len(weights), len(result.weights)),
            curves={"error": np.array(curves).reshape(-1, CURVE_POINTS)},
            curve_costs=costs,
            path=result.build_path(job, network) if keeps_path else {},
        )

    def _create_network(self, job: Job, row: int) -> Network | None:
        job.cancellation.raise_if_cancelled()
        if "network" not in self.requested_arguments:
            return None
        start = np.empty((1, job.problem.weight_count))
        job.fill_starts(start, slice(row, row + 1))
        return Network(job.problem, start[0], job.cancellation, job.max_path_rows * job.keeps_path)


def derive_replica_seed(seed: int, stream: int, index: int) -> int:
    """Return the seed of replica `index` of `stream`, in a study with this `seed`."""
    digest = hashlib.sha256(f"{seed} {stream}".encode()).digest()
    return (int.from_bytes(digest[:8], "little") + index) % _SEED_LIMIT


def seed_global_generators(seed: int) -> None:
    """Seed Python's and NumPy's global generators with `seed`."""
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def keep_global_generators() -> Iterator[None]:
    """Restore the state of Python's and NumPy's global generators after the block."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
