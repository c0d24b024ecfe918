"""Running tasks on this process's threads, which the engine lets run without the GIL."""

from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from lrtrain.core.concurrency import Cancellation
from sweeps.core.chunks import ChunkResult
from sweeps.core.experiment import ExperimentInputs, RunContext
from sweeps.execution.tasks import Task, run_task


class ThreadExecutor:
    """An `Executor` on `cpu_count` threads."""

    starts_process_per_task = False

    def __init__(self, inputs: ExperimentInputs, cpu_count: int) -> None:
        self.worker_count, self._inputs = cpu_count, inputs
        self._pool = ThreadPoolExecutor(cpu_count)
        self._cancellation = Cancellation()
        self._pending: set[Future[list[ChunkResult]]] = set()

    @property
    def pending_count(self) -> int:
        return len(self._pending)

    @property
    def has_capacity(self) -> bool:
        return self.pending_count < 2 * self.worker_count

    def submit(self, task: Task, thread_count: int) -> None:
        context = RunContext(None, thread_count, self._cancellation)
        experiments, data = self._inputs.experiments, self._inputs.data
        self._pending.add(self._pool.submit(run_task, task, experiments, data, context))

    def collect_results(self, timeout: float) -> list[ChunkResult]:
        done, self._pending = wait(self._pending, timeout, FIRST_COMPLETED)
        return [result for future in done for result in future.result()]

    def release_gpus(self) -> None:
        """Do nothing: the engine uses no GPU."""

    def close(self) -> None:
        self._cancellation.cancel()
        self._pool.shutdown(wait=False, cancel_futures=True)  # a thread may be in the compiler
