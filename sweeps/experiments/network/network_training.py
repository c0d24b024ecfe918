"""Resolving and training the cells of any trainer on a benchmark problem or a data set."""

from collections.abc import Mapping
from typing import Any

from lrtrain.core.parameters import Value
from lrtrain.core.problem import SETTINGS, Problem
from lrtrain.core.runs import Runs, get_budget
from lrtrain.plugin.python_trainer import PythonTrainer
from lrtrain.problems.benchmark_problems import BuiltinProblem
from lrtrain.trainers.trainer import Trainer
from lrtrain.training.replica_training import REPLICAS, train
from sweeps.analysis.metrics import has_goal
from sweeps.core.cells import Cell
from sweeps.core.experiment import Parameters, ReplicaBatch, RunContext
from sweeps.experiments.network.data.data_problems import DEFAULT_REPLICAS, DataProblem
from sweeps.experiments.network.data.data_replicas import train_on_data
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.store.reader import FIXED_COLUMNS
from sweeps.store.schemas import CURVE_REPLICAS


def resolve_on_problem(
    trainer: Trainer, source: BuiltinProblem | DataProblem, values: dict[str, Value]
) -> Parameters:
    """Complete `values` for `trainer` on the problem of `source`. Raise InputError if invalid."""
    dataset = source.load_dataset(values) if isinstance(source, DataProblem) else None
    problem, settings = source.resolve(select_values(values, source.parameters))
    problem, trainer_values = trainer.resolve_parameters(
        select_values(values, trainer.parameters), problem
    )
    settings |= select_values(problem.settings, source.parameters)  # now with a budget
    settings |= {"seed": values.get("seed", 0)} | trainer_values
    fit_count = 2 if settings.get("folds") else 1
    seconds = fit_count * get_budget(problem)[0] * trainer.estimate_epoch_seconds(problem)
    data = dataset or problem
    replica_count: Any = DEFAULT_REPLICAS if dataset else REPLICAS.default
    return Parameters(
        settings, data.data_digest, data, replica_count, seconds, problem.weight_count
    )


def select_values(values: Mapping[str, Any], names: Mapping[str, object]) -> dict[str, Any]:
    """Return the items of `values` whose keys are in `names`."""
    return {name: value for name, value in values.items() if name in names}


def train_cell(
    trainer: Trainer, cell: Cell, problem: Problem, indices: range, **options: Any
) -> Runs:
    """Train the replicas `indices` of `cell` with `trainer` on `problem` and with `options`."""
    values = select_values(cell.settings, trainer.parameters)  # an older store may lack some
    if isinstance(trainer, PythonTrainer):
        trainer, values = trainer.bind_values(values), {}
    settings = select_values(cell.settings, {"seed": None, **SETTINGS})
    settings |= {"first": indices.start, "replicas": len(indices), "stream": cell.stream}
    return train(problem, trainer, **(settings | values | options))


def train_chunk(trainer: Trainer, cell: Cell, indices: range, context: RunContext) -> Runs:
    """Train the replicas `indices` of `cell` with `trainer` in `context`, scoring any data set."""
    data = context.data
    options: dict[str, Any] = {
        "threads": context.thread_count,
        "cancellation": context.cancellation,
    }
    options["keep_weights"] = isinstance(data, Dataset)

    def train_problem(problem: Problem, indices: range) -> Runs:
        curves = count_curves(cell, indices)
        return train_cell(trainer, cell, problem, indices, curves=curves, **options)

    if isinstance(data, Problem):
        return train_problem(data, indices)
    assert isinstance(data, Dataset)
    return train_on_data(data, cell, indices, train_problem)


def count_curves(cell: Cell, indices: range) -> int:
    """Return how many of the first replicas from `indices` of `cell` record a curve."""
    return 0 if cell.stream else max(0, CURVE_REPLICAS - indices.start)


def create_batch(cell: Cell, runs: Runs, seconds: float, **fields: Any) -> ReplicaBatch:
    """Return the `runs` of `cell` as a batch that takes `seconds`, with any further `fields`."""
    names = (name for name in FIXED_COLUMNS if name != "success" or has_goal(cell))
    columns = {name: getattr(runs, name) for name in names} | runs.metrics
    return ReplicaBatch(
        runs.outcome_code, columns, seconds, runs.curves, runs.curve_costs, **fields
    )


def get_max_seconds(runs: Runs, context: RunContext) -> float:
    """Return a bound on the time of `runs` in `context` that excludes compilation and imports."""
    seconds = float(runs.seconds.sum())
    return 3 * seconds + 0.02 * len(runs) if isinstance(context.data, Dataset) else seconds
