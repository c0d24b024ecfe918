"""`train`, which validates its arguments and trains many replicas of one trainer on one problem."""

from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from lrtrain.core.concurrency import Cancellation
from lrtrain.core.errors import InputError, look_up_name
from lrtrain.core.parameters import Boolean, Count, Parameter, Value, validate_names
from lrtrain.core.problem import SETTINGS, Floats, Problem, validate_matrix
from lrtrain.core.runs import Runs
from lrtrain.problems.benchmark_problems import PROBLEMS, get_problem
from lrtrain.trainers.jobs import Job
from lrtrain.trainers.trainer import Trainer
from lrtrain.trainers.trainer_registry import get_trainer
from lrtrain.training.batches import run_batches

MAX_REPLICAS = 100_000_000
REPLICAS = Parameter("replicas", 100, Count(1, MAX_REPLICAS), "Independent runs of each cell")
SEED = Parameter("seed", 0, Count(0, 2**63 - 1), "Selects the replicas, equally for every trainer")
THREADS = Parameter("threads", 1, Count(1, 4096), "Cores to use")


def train(
    problem: Problem | str,
    trainer: Trainer | str,
    *,
    replicas: int | None = None,
    seed: int = 0,
    start: ArrayLike | None = None,
    threads: int = 1,
    first: int = 0,
    stream: int = 0,
    curves: int = 0,
    path: bool = False,
    keep_weights: bool = True,
    cancellation: Cancellation | None = None,
    **settings: Any,
) -> Runs:
    """Train many replicas of one network, each from its own initial weights.

    A replica's result depends only on its index, the settings, `seed` and `stream`.

    Args:
        problem: A `Problem`, or the name of a registered one.
        trainer: A trainer, or the name of a registered one.
        replicas: The replica count. The default is the row count of `start`, 1 with `path`, or 100.
        seed: The seed of the initial weights, which are the same for every trainer.
        start: Initial weights, one row per replica, to use instead of random ones.
        threads: The maximum number of CPU threads.
        first: The index of the first replica.
        stream: The index of an independent sequence of initial weights for the same `seed`.
        curves: The number of leading replicas that record a learning curve.
        path: Whether to train a single replica and record each of its steps.
        keep_weights: Whether to return the final weights.
        cancellation: A flag with which another thread can stop the call.
        **settings: The trainer's parameters, and overrides of the problem's settings.

    Returns:
        The outcome, evaluation counts, final error and weights of each replica.

    Raises:
        InputError: An argument is invalid.
        concurrent.futures.CancelledError: `cancellation.cancel()` was called.
    """
    algorithm = get_trainer(trainer)
    problem, values = _resolve_settings(problem, algorithm, settings)
    path, keep_weights = (
        bool(Parameter(name, False, Boolean(), "").validate_value(value))
        for name, value in (("path", path), ("keep_weights", keep_weights))
    )
    if not isinstance(cancellation, Cancellation | None):
        raise InputError(f"cancellation must be a lrtrain.Cancellation; found {cancellation!r}")
    starts = None if start is None else _validate_starts(start, problem, replicas)
    if starts is not None:
        replicas = len(starts)
    if replicas is None:
        replicas = 1 if path else _validate_integer(REPLICAS, REPLICAS.default)
    first, stream, curves = (
        _validate_integer(Parameter(name, 0, Count(0, MAX_REPLICAS), ""), value)
        for name, value in (("first", first), ("stream", stream), ("curves", curves))
    )
    job = Job(
        problem=problem,
        tracked=algorithm.tracked,
        values=values,
        replicas=_validate_integer(REPLICAS, replicas),
        starts=starts,
        seed=_validate_integer(SEED, seed),
        stream=stream,
        first=first,
        curves=curves,
        keep_weights=keep_weights,
        cancellation=cancellation or Cancellation(),
        keeps_path=path,
    )
    if path and job.replicas != 1:
        raise InputError(f"path=True requires replicas=1; found {job.replicas}", "replicas")
    threads = _validate_integer(THREADS, threads)
    return algorithm.train_job(job, partial(run_batches, trainer=algorithm, threads=threads))


def _resolve_settings(
    problem: Problem | str, trainer: Trainer, settings: dict[str, Any]
) -> tuple[Problem, dict[str, Value]]:
    """Return `problem` with its `settings` applied, and the parameter values of `trainer`."""
    if not isinstance(problem, Problem | str):
        raise InputError(
            "problem must be a built-in name, or made by lrtrain.Problem(x, y); "
            f"found a {type(problem).__name__}"
        )
    problem_parameters = SETTINGS
    if isinstance(problem, str):
        problem_parameters = look_up_name("problem", problem, PROBLEMS).parameters
    validate_names(settings, trainer.parameters | problem_parameters, trainer.name)
    changes = {name: value for name, value in settings.items() if name in problem_parameters}
    parameters = {name: value for name, value in settings.items() if name not in problem_parameters}
    if isinstance(problem, str):
        return trainer.resolve_parameters(parameters, get_problem(problem, **changes))
    return trainer.resolve_parameters(parameters, problem.replace(**changes))


def _validate_integer(parameter: Parameter, value: Any) -> int:
    integer = parameter.validate_value(value)
    assert isinstance(integer, int)
    return integer


def _validate_starts(start: ArrayLike, problem: Problem, replicas: int | None) -> Floats:
    starts = validate_matrix("start", start, allow_1d=True)
    expected = (len(starts) if replicas is None else replicas, problem.weight_count)
    if starts.shape != expected:
        raise InputError(
            f"start must have one row per replica and one column per weight, {expected}; "
            f"found {starts.shape}"
        )
    return starts
