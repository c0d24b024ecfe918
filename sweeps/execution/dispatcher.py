"""Feeding executors from a thread that no signal interrupts."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from itertools import takewhile
from typing import NamedTuple, Self

from sweeps.core.chunks import ChunkResult, DeferredChunk
from sweeps.core.experiment import Resources
from sweeps.execution.scheduler import Scheduler, find_scheduler
from sweeps.execution.tasks import Executor

_POLL_SECONDS = 0.25
_STOP_SECONDS = 1.7

type ExecutorOpener = Callable[[Resources], AbstractContextManager[Executor]]


class Update(NamedTuple):
    results: list[ChunkResult]
    remaining_seconds: float | None
    """None until a chunk has been timed."""


class Dispatcher:
    """Opens each executor when there is first work for it, and closes them on exit.

    Ray may block for long, and turns a KeyboardInterrupt inside it into errors of its own, so the
    caller's thread only waits. After an exception, the exit waits for at most `_STOP_SECONDS`.
    """

    def __init__(self, open_executor: ExecutorOpener) -> None:
        self._thread, self._stack = ThreadPoolExecutor(1), ExitStack()
        self._get_executor = cache(lambda key: self._stack.enter_context(open_executor(key)))
        self._last_executor: Executor | None = None
        self.worker_count = 0
        """That of the executor in the latest update."""

    def run_tasks(self, scheduler: Scheduler) -> Iterator[Update]:
        """Run the tasks of `scheduler`, and yield their results several times a second."""
        while not scheduler.is_finished:
            yield self.poll_tasks([scheduler])

    def poll_tasks(self, schedulers: list[Scheduler], may_block: bool = True) -> Update:
        """Submit the tasks of `schedulers` in order, and return the next results.

        If it `may_block`, it waits up to `_POLL_SECONDS` for one. Between calls, the caller may
        append to `schedulers`, add chunks to them, and remove the finished ones.
        """
        return self._thread.submit(self._poll_executor, schedulers, may_block).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        stopped = self._thread.submit(self._stack.close)
        self._thread.shutdown(wait=False)
        wait([stopped], _STOP_SECONDS if error_type else None)

    def _poll_executor(self, schedulers: list[Scheduler], may_block: bool) -> Update:
        # Each executor may use the whole machine, so other resources wait for their turn.
        resources = schedulers[0].resources
        schedulers = list(takewhile(lambda s: s.resources == resources, schedulers))
        executor = self._get_executor(resources)
        if self._last_executor and self._last_executor is not executor:
            self._last_executor.release_gpus()
        worker_count = executor.worker_count
        # A search may have more tasks for new workers.
        timeout = _POLL_SECONDS if may_block and worker_count == self.worker_count else 0
        self._last_executor, self.worker_count = executor, worker_count
        self._submit_tasks(executor, schedulers)
        results = executor.collect_results(timeout) if executor.pending_count else []
        for result in results:
            find_scheduler(schedulers, result.chunk).record_result(result)
        self._submit_tasks(executor, schedulers)  # the workers continue while the caller is busy
        ended = [result for result in results if not isinstance(result, DeferredChunk)]
        seconds = schedulers[0].estimate_remaining_seconds() / worker_count
        return Update(ended, seconds if schedulers[0].has_measurements else None)

    def _submit_tasks(self, executor: Executor, schedulers: list[Scheduler]) -> None:
        worker_count = self.worker_count
        thread_count = max(1, worker_count // sum(s.replica_count for s in schedulers))
        for scheduler in schedulers:
            while scheduler.has_chunks and executor.has_capacity:
                task = scheduler.take_task(worker_count, executor.starts_process_per_task)
                executor.submit(task, thread_count)
