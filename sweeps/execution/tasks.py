"""Tasks, the executors that accept them, and the one function that runs a task anywhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from sweeps.core.cells import ExperimentKey
from sweeps.core.chunks import Chunk, ChunkResult, FaultedChunk, FinishedChunk, TaskResult
from sweeps.core.experiment import Experiment, InputData, RunContext
from sweeps.core.tracebacks import format_traceback

MAX_ISOLATED_SECONDS = 0.5
"""After this time, a task of user code defers its remaining runs to other workers."""
NEW_PROCESS_TASK_SECONDS = 30.0
"""The duration of a task that starts a process, which imports its libraries and opens a GPU."""

type Task = list[Chunk]
"""Chunks that need the same resources."""


class Executor(Protocol):
    starts_process_per_task: bool

    @property
    def worker_count(self) -> int: ...

    @property
    def pending_count(self) -> int: ...

    @property
    def has_capacity(self) -> bool: ...

    def submit(self, task: Task, thread_count: int) -> None:
        """Start `task`, which can use `thread_count` workers without delaying another task."""

    def collect_results(self, timeout: float) -> Sequence[TaskResult]:
        """Return the results of the tasks that have ended, waiting up to `timeout` seconds."""

    def release_gpus(self) -> None:
        """End the idle processes that hold GPU memory, since another executor runs next."""

    def close(self) -> None:
        """Cancel the pending tasks."""


def run_task(
    task: Task,
    experiments: Mapping[ExperimentKey, Experiment],
    data: Mapping[str, InputData],
    context: RunContext,
) -> list[ChunkResult]:
    """Run each chunk of `task` in `context`, with its entry of `experiments` and `data`.

    Return the results. An exception becomes a `FaultedChunk`.
    """

    def run_chunk(chunk: Chunk) -> ChunkResult:
        cell, experiment = chunk.cell, experiments[chunk.cell.experiment_key]
        try:
            chunk_context = replace(context, data=data.get(cell.data))
            return FinishedChunk(chunk, experiment.run_replicas(cell, chunk.indices, chunk_context))
        except KeyboardInterrupt:  # Ray cancels a task with it
            raise
        except BaseException as error:
            return FaultedChunk(chunk, format_traceback(error))

    return list(map(run_chunk, task))
