"""The interface through which studies plan, run and analyse any randomised algorithm."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.concurrency import Cancellation
from lrtrain.core.parameters import Parameter, Value
from lrtrain.core.problem import Floats
from lrtrain.core.runs import OUTCOME_NAMES, Integers
from sweeps.core.cells import Cell, ExperimentKey, Targets
from sweeps.core.metric import Columns, Metric
from sweeps.core.objective import StudyObjective

OUTCOMES = (*OUTCOME_NAMES.tolist(), "completed", "failed", "pruned")
"""Those of a training, then those of a run of user code that returned, failed or was pruned."""
COMPLETED, FAILED, PRUNED = map(OUTCOMES.index, ("completed", "failed", "pruned"))


class InputData(Protocol):
    """Data that many cells share. It is sent to each node once."""

    @property
    def data_digest(self) -> str: ...

    @property
    def nbytes(self) -> int: ...


class Resources(NamedTuple):
    """What a task holds while it runs."""

    cpus: float = 1
    gpus: float = 0
    is_isolated: bool = False
    """Whether each chunk needs a process to itself, because its code may hang or crash."""
    time_limit: float | None = None
    """In seconds, for each run of an isolated chunk."""
    retries: int = 0
    """The number of further attempts at a run that fails."""


@dataclass(frozen=True)
class Parameters:
    """One point of a parameter space, validated and completed with defaults."""

    settings: dict[str, Value]
    data_digest: str
    data: InputData | None
    default_replica_count: int
    estimated_seconds: float
    """The approximate duration of a replica that spends its whole budget."""
    weight_count: int = 1
    """The relative cost of one evaluation."""


@dataclass(frozen=True)
class RunContext:
    """What an executor provides to a chunk."""

    data: InputData | None
    thread_count: int = 1
    cancellation: Cancellation | None = None
    get_output_directory: Callable[[], Path] | None = None
    """For an isolated run: creates the directory whose files are brought back to the results."""
    limit_time: Callable[[], AbstractContextManager[None]] = nullcontext
    """Encloses the user's code, to which `Resources.time_limit` applies, but not its import."""


class ReportedCurve(NamedTuple):
    """The values of one metric at the steps at which one run reported it."""

    replica: int
    name: str
    steps: Integers
    values: Floats


@dataclass(frozen=True)
class ReplicaBatch:
    """The results of consecutive replicas of one cell."""

    outcomes: NDArray[np.int8]
    """One index into `OUTCOMES` a replica."""
    columns: Columns
    """One value a replica, by name. NaN means that a replica has none."""
    seconds: float
    """The time that another such batch would take, so without compilation and imports."""
    series: dict[str, Floats] = field(default_factory=dict)
    """For each of the first replicas that record curves, one value at each of `steps`."""
    steps: Integers | None = None
    reported_curves: list[ReportedCurve] = field(default_factory=list)
    platform: dict[str, str] = field(default_factory=dict)
    """The `blas` build, if the results depend on its rounding."""
    accesses: Any = None
    """The files and libraries that user code used, if they were recorded."""

    def __len__(self) -> int:
        return len(self.outcomes)


def create_failed_batch(seconds: float, accesses: Any = None) -> ReplicaBatch:
    """Return one run of user code that failed after `seconds`, having used `accesses`."""
    columns = {"seconds": np.array([seconds])}
    return ReplicaBatch(np.array([FAILED], np.int8), columns, seconds, accesses=accesses)


class Experiment(Protocol):
    """A randomised algorithm. It is picklable, and loads user code only to resolve or to run."""

    def compute_cache_key(self, data_digest: str, settings: dict[str, Value], stream: int) -> str:
        """Return the key of the cell with these `settings`, on `data_digest` and seed `stream`."""

    def get_resources(self, cell: Cell) -> Resources:
        """Return what a chunk of `cell` holds while it runs."""

    def get_metrics(self, cell: Cell, targets: Targets | None) -> list[Metric]:
        """Return the metrics of `cell`, whose data set has `targets`, preferred ones first."""

    def run_replicas(self, cell: Cell, indices: range, context: RunContext) -> ReplicaBatch:
        """Run the replicas `indices` of `cell` in `context`.

        An isolated experiment gets one index at a time, and raises to fail that run.
        """


class DeclaredExperiment(Experiment, Protocol):
    """An experiment whose code declares its parameters, as opposed to a black box."""

    @property
    def parameter_space(self) -> Mapping[str, Parameter]: ...

    def resolve_parameters(self, problem: Any, values: dict[str, Value]) -> Parameters:
        """Complete `values` on the `problem` that a study names. Raise InputError if invalid."""


type ExperimentLookup = Callable[[Cell], Experiment]


@dataclass
class ExperimentInputs:
    """All that is needed to compute the cells planned so far."""

    experiments: dict[ExperimentKey, Experiment] = field(default_factory=dict)
    data: dict[str, InputData] = field(default_factory=dict)
    """By digest."""
    estimated_seconds: dict[str, float] = field(default_factory=dict)
    """By cell key."""
    objective: StudyObjective | None = None
    keep_outputs: str = "best"
    """`best`, `all` or `none`: whose files are kept. A failed run's output always is."""

    def add_cell(self, cell: Cell, experiment: Experiment, parameters: Parameters) -> None:
        """Register `cell`, which `experiment` has resolved to `parameters`."""
        self.experiments.setdefault(cell.experiment_key, experiment)
        self.estimated_seconds[cell.key] = parameters.estimated_seconds
        if parameters.data:
            self.data.setdefault(cell.data, parameters.data)

    def get_resources(self, cell: Cell) -> Resources:
        """Return the resources of the registered `cell`."""
        return self.experiments[cell.experiment_key].get_resources(cell)
