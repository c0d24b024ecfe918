"""Split a job into batches, and train them on threads."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext

import numpy as np

from lrtrain.core import blas
from lrtrain.core.concurrency import Cancellation
from lrtrain.core.runs import Runs
from lrtrain.trainers.jobs import Columns, Job
from lrtrain.trainers.trainer import Trainer

_BATCH_WEIGHTS = 2**16
"""The limit on a batch's initial weights, which should remain in the cache until they are used."""
_MIN_THREAD_SECONDS = 1e-5
"""The minimum time per epoch and thread at which a replica is divided among threads."""

BatchWorker = Callable[[slice, Columns], None]
"""Trains a slice of a job's replicas, and fills their rows of the result arrays."""


def run_batches(job: Job, trainer: Trainer, threads: int) -> Runs:
    """Return the results of `job`, trained by `trainer` on up to `threads` threads.

    Raise CancelledError if the job is cancelled.
    """
    columns = job.allocate_columns()
    max_batch_size = _BATCH_WEIGHTS // job.problem.weight_count
    batches = deque(_split_batches(job.replicas, max_batch_size, threads))

    def train_batches() -> None:
        train_batch = _create_worker(job, trainer, max(1, threads // job.replicas))
        while not job.cancellation.flag[0] and (rows := _pop_batch(batches)):
            train_batch(rows, {name: column[rows] for name, column in columns.items()})

    with blas.limit_to_one_thread() if trainer.uses_blas else nullcontext():
        _run_on_threads(train_batches, min(threads, len(batches)), job.cancellation)
    job.cancellation.raise_if_cancelled()
    return job.build_runs(columns)


def _create_worker(job: Job, trainer: Trainer, threads: int) -> BatchWorker:
    from lrtrain.engine.compiler.thread_team import start_workers
    from lrtrain.engine.network import specialization
    from lrtrain.engine.network.evaluator import Batch, create_evaluator
    from lrtrain.engine.network.memory_plan import Architecture, get_block_shape

    problem, tracked = job.problem, len(job.tracked)
    max_useful_threads = int(trainer.estimate_epoch_seconds(problem) / _MIN_THREAD_SECONDS)
    team_size = max(1, min(threads, max_useful_threads, get_block_shape(problem.pattern_count)[0]))
    evaluator = create_evaluator(
        problem, tracked, job.cancellation.flag, job.path_rows > 0, team_size
    )
    team = evaluator.field_values["network"].field_values.get("team")
    solver, architecture = (
        trainer.make_solver(problem, job.values),
        Architecture.from_problem(problem),
    )

    def train_batch(rows: slice, columns: Columns) -> None:
        size, curve_count = rows.stop - rows.start, len(columns["curves"])
        if not job.keep_weights:
            columns["weights"] = np.empty((size, problem.weight_count))
        job.fill_starts(columns["weights"], rows)
        specialization.specialize_if_due(evaluator, architecture)
        with start_workers(team) if team else nullcontext():
            solver(evaluator, Batch(replicas=size, replicas_with_curves=curve_count, **columns))
        columns["seconds"] *= team_size  # core-seconds, comparable with a single thread's
        specialization.count_evaluations(architecture, int(columns["error_evals"].sum()))

    return train_batch


def _split_batches(replicas: int, max_size: int, threads: int) -> list[slice]:
    """Return slices that shrink towards the end, so that the threads finish at the same time."""
    batches, first = [], 0
    while first < replicas:
        target_size = replicas - first if threads == 1 else (replicas - first) // (2 * threads)
        size = max(1, min(target_size, max_size))
        batches.append(slice(first, first + size))
        first += size
    return batches


def _pop_batch(batches: deque[slice]) -> slice | None:
    try:
        return batches.popleft()
    except IndexError:
        return None


def _run_on_threads(function: Callable[[], None], threads: int, cancellation: Cancellation) -> None:
    # The main thread must not train: only it handles Ctrl-C, and only between Python statements.
    if threads == 1 and threading.current_thread() is not threading.main_thread():
        function()
        return
    with ThreadPoolExecutor(threads) as pool:
        try:
            for finished in as_completed([pool.submit(function) for _ in range(threads)]):
                finished.result()
        except BaseException:
            cancellation.cancel()
            raise
