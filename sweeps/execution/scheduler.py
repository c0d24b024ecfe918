"""Splitting missing replicas into tasks of similar duration. No split changes any result."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping

import numpy as np

from sweeps.core.cells import ExperimentKey, get_unpruned_key
from sweeps.core.chunks import (
    Chunk,
    DeferredChunk,
    FaultedChunk,
    FinishedChunk,
    TaskResult,
    count_replicas,
)
from sweeps.core.experiment import ExperimentInputs, Resources
from sweeps.execution.tasks import NEW_PROCESS_TASK_SECONDS, Task

_MIN_TASK_SECONDS, _MAX_TASK_SECONDS = 0.02, 0.3
_DRIVER_SECONDS = 0.003
"""The driver's time for a task: with many workers, tasks must be longer for it to keep up."""
_CHUNK_OVERHEAD_SECONDS = 3e-4
_MAX_CHUNK_REPLICAS = 100_000
_MAX_EXTRAPOLATION = 16
"""A few fast replicas may hide slow ones, so their mean sizes only this many times as many."""

_LATEST_RUN_WEIGHT = 0.1
"""Of the latest run in the moving average of an experiment's run time."""

type RunTimes = dict[ExperimentKey, float]
"""The recent seconds of one run of each isolated experiment."""


def create_schedulers(
    chunks: list[Chunk], inputs: ExperimentInputs, run_times: RunTimes | None = None
) -> list["Scheduler"]:
    """Return a scheduler for each kind of resources that `inputs` gives `chunks`, isolated last.

    They read and update `run_times`.
    """
    groups: dict[Resources, list[Chunk]] = defaultdict(list)
    for chunk in chunks:
        groups[inputs.get_resources(chunk.cell)].append(chunk)
    ordered = sorted(groups, key=lambda resources: resources.is_isolated)
    estimates, run_times = inputs.estimated_seconds, {} if run_times is None else run_times
    return [
        IsolatedScheduler(groups[key], key, estimates, run_times)
        if key.is_isolated
        else Scheduler(groups[key], key, estimates)
        for key in ordered
    ]


def find_scheduler(schedulers: list["Scheduler"], chunk: Chunk) -> "Scheduler":
    """Return the one of `schedulers` that issued `chunk`."""
    return next(scheduler for scheduler in schedulers if chunk in scheduler)


class Scheduler:
    """Sizes a cell's first chunk by its worst-case estimate, and later ones by measurement.

    All first chunks are issued first, so that the estimate of the remaining time is good early.
    """

    def __init__(
        self, chunks: list[Chunk], resources: Resources, estimated_seconds: Mapping[str, float]
    ) -> None:
        self.resources, self.replica_count = resources, count_replicas(chunks)
        keys = dict.fromkeys(chunk.cell.key for chunk in chunks)
        self._indices = {key: index for index, key in enumerate(keys)}
        self._estimates = np.array([estimated_seconds[get_unpruned_key(key)] for key in keys])
        self._seconds, self._measured_counts, self._remaining_counts = np.zeros((3, len(keys)))
        for chunk in chunks:
            self._remaining_counts[self._indices[chunk.cell.key]] += len(chunk.indices)
        self._unstarted, self._started = deque(chunks), deque[Chunk]()
        self._faulted_keys: set[str] = set()
        self._ranges: dict[str, list[range]] = defaultdict(list)
        for chunk in chunks:
            self._ranges[chunk.cell.key].append(chunk.indices)
        self._issued_count = 0
        """The replicas that are in a task, and have no result yet."""

    def __contains__(self, chunk: Chunk) -> bool:
        return any(chunk.indices.start in r for r in self._ranges.get(chunk.cell.key, ()))

    @property
    def has_measurements(self) -> bool:
        return bool(self._measured_counts.any())

    @property
    def has_chunks(self) -> bool:
        return self._peek_chunk() is not None

    @property
    def is_finished(self) -> bool:
        return not (self._issued_count or self.has_chunks)

    def take_task(self, worker_count: int, starts_process: bool = False) -> Task:
        """Return the next task for `worker_count` workers, or an empty one if none remains.

        A task that `starts_process` is longer.
        """
        max_seconds = max(_MAX_TASK_SECONDS, worker_count * _DRIVER_SECONDS)
        # Tasks shrink towards the end, so that the workers finish together.
        seconds = self.estimate_remaining_seconds() / (4 * worker_count)
        if starts_process:
            seconds, max_seconds = 4 * seconds, NEW_PROCESS_TASK_SECONDS
        return self._fill_task(min(max(seconds, _MIN_TASK_SECONDS), max_seconds), worker_count)

    def add_chunk(self, chunk: Chunk) -> None:
        """Issue `chunk`, which has finished, once more."""
        self._remaining_counts[self._indices[chunk.cell.key]] += len(chunk.indices)
        self._started.appendleft(chunk)

    def drop_cell(self, key: str) -> None:
        """Issue no further chunk of the cell with `key`, which had a fault."""
        self._faulted_keys.add(key)
        self._remaining_counts[self._indices[key]] = 0

    def record_result(self, result: TaskResult) -> None:
        """Update the estimates with `result`. After a fault, its cell gets no further chunk."""
        index = self._indices[result.chunk.cell.key]
        self._issued_count -= len(result.chunk.indices)
        if isinstance(result, DeferredChunk):
            self._started.appendleft(result.chunk)
        elif isinstance(result, FaultedChunk):
            self.drop_cell(result.chunk.cell.key)
        else:
            count = len(result.batch)
            self._seconds[index] += result.batch.seconds
            self._measured_counts[index] += count
            self._remaining_counts[index] = max(0, self._remaining_counts[index] - count)

    def estimate_remaining_seconds(self) -> float:
        """Return the time on one worker. Unmeasured estimates are scaled like the measured ones."""
        mask = self._measured_counts > 0
        means = self._seconds[mask] / self._measured_counts[mask]
        scale = means.sum() / self._estimates[mask].sum() if mask.any() else 1.0
        unmeasured = (self._remaining_counts[~mask] * self._estimates[~mask]).sum() * scale
        return float((self._remaining_counts[mask] * means).sum() + unmeasured)

    def _fill_task(self, seconds: float, worker_count: int) -> Task:
        task: Task = []
        while seconds > 0 and (chunk := self._peek_chunk()):
            size, chunk_seconds = self._choose_size(chunk, seconds)
            task.append(self._take_chunk(size))
            seconds -= chunk_seconds + _CHUNK_OVERHEAD_SECONDS
            if size < len(chunk.indices):
                break
        return task

    def _peek_chunk(self) -> Chunk | None:
        """Return the next chunk, after dropping those of the cells that had a fault."""
        while queue := self._unstarted or self._started:
            if queue[0].cell.key not in self._faulted_keys:
                return queue[0]
            queue.popleft()
        return None

    def _take_chunk(self, size: int) -> Chunk:
        """Remove and return the first `size` replicas of the next chunk."""
        enqueue = self._started.append if self._unstarted else self._started.appendleft
        chunk = (self._unstarted or self._started).popleft()
        if remainder := chunk.indices[size:]:
            enqueue(Chunk(chunk.cell, remainder))
        self._issued_count += len(indices := chunk.indices[:size])
        return Chunk(chunk.cell, indices)

    def _choose_size(self, chunk: Chunk, seconds: float) -> tuple[int, float]:
        """Return how many replicas of `chunk` fit in `seconds`, at least 1, and their duration."""
        index = self._indices[chunk.cell.key]
        replica_seconds, measured_count = self._estimates[index], self._measured_counts[index]
        size = seconds / replica_seconds
        if measured_count:
            replica_seconds = max(self._seconds[index] / measured_count, 1e-7)
            size = min(seconds / replica_seconds, max(size, _MAX_EXTRAPOLATION * measured_count))
        size = max(1, min(int(size), len(chunk.indices), _MAX_CHUNK_REPLICAS))
        return size, size * replica_seconds


class IsolatedScheduler(Scheduler):
    """Schedules user code, whose run time is unknown until a run has been measured.

    A cell's first run is expected to take its experiment's entry of `run_times`. Its other runs
    share a task only once it has been measured, since any cell may be far slower than the rest.
    """

    def __init__(
        self,
        chunks: list[Chunk],
        resources: Resources,
        estimated_seconds: Mapping[str, float],
        run_times: RunTimes,
    ) -> None:
        super().__init__(chunks, resources, estimated_seconds)
        self._run_times = run_times

    def record_result(self, result: TaskResult) -> None:
        super().record_result(result)
        if isinstance(result, FinishedChunk):
            key, seconds = result.chunk.cell.experiment_key, result.batch.seconds
            previous = self._run_times.get(key, seconds)
            self._run_times[key] = previous + _LATEST_RUN_WEIGHT * (seconds - previous)

    def _fill_task(self, seconds: float, worker_count: int) -> Task:
        task: Task = []
        run_count = len(self._indices) if self._unstarted else self.replica_count
        capacity = math.ceil(run_count / worker_count)  # every worker gets a task
        while capacity and (chunk := self._peek_chunk()):
            index = self._indices[chunk.cell.key]
            if measured_count := self._measured_counts[index]:
                run_seconds = self._seconds[index] / measured_count
            elif self._unstarted:
                run_seconds = self._run_times.get(chunk.cell.experiment_key, math.inf)
            else:
                run_seconds = math.inf
            run_seconds += _CHUNK_OVERHEAD_SECONDS
            if task and run_seconds > seconds:
                break
            size = min(seconds / run_seconds, capacity, _MAX_EXTRAPOLATION * measured_count)
            task.append(chunk := self._take_chunk(max(1, int(size))))
            seconds -= len(chunk.indices) * run_seconds
            capacity -= len(chunk.indices)
            if run_seconds == math.inf:
                break
        return task
