"""Running the tasks of user code in supervised processes on this machine."""

import os
import subprocess
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from itertools import batched, takewhile
from pathlib import Path
from queue import LifoQueue

from sweeps.core.chunks import TaskResult
from sweeps.core.experiment import ExperimentInputs, Resources
from sweeps.execution.isolation.supervisor import Supervisor, pickle_input
from sweeps.execution.tasks import MAX_ISOLATED_SECONDS, Task
from sweeps.store.run_outputs import get_kept_streams

_ROUNDING_TOLERANCE = 1e-9

type Slots = Sequence[str | None]
"""For each worker, its CUDA_VISIBLE_DEVICES if it has GPUs."""


def list_local_gpus() -> list[str]:
    """Return the ids of the GPUs in CUDA_VISIBLE_DEVICES, or else of all that the driver lists."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        ids = map(str.strip, visible.split(","))
        return list(takewhile(lambda i: i.isdigit() or i.startswith(("GPU-", "MIG-")), ids))
    with suppress(OSError, subprocess.SubprocessError):
        command = "nvidia-smi", "--query-gpu=index", "--format=csv,noheader"
        return subprocess.check_output(command, text=True, timeout=60).split()
    return []


def assign_slots(resources: Resources, cpu_count: int, gpu_ids: list[str]) -> Slots:
    """Return the workers with `resources` that fit in `cpu_count` and `gpu_ids`."""
    slots = [None] * int(cpu_count / resources.cpus + _ROUNDING_TOLERANCE)
    if not resources.gpus:
        return slots
    if resources.gpus < 1:
        return [*gpu_ids * int(1 / resources.gpus + _ROUNDING_TOLERANCE)][: len(slots)]
    groups = batched(gpu_ids, int(resources.gpus), strict=False)
    return [",".join(ids) for ids in groups if len(ids) == int(resources.gpus)][: len(slots)]


class ProcessExecutor:
    """An `Executor` with a worker for each of `slots`, whose runs write in `staging_directory`."""

    starts_process_per_task = False

    def __init__(
        self,
        inputs: ExperimentInputs,
        resources: Resources,
        slots: Slots,
        staging_directory: Path,
    ) -> None:
        self.worker_count, self._uses_gpus = len(slots), bool(resources.gpus)
        streams = get_kept_streams(inputs.keep_outputs)
        self._supervisors = [Supervisor(resources, streams, staging_directory, s) for s in slots]
        self._idle_supervisors: LifoQueue[Supervisor] = LifoQueue()  # reuses a started worker
        for supervisor in reversed(self._supervisors):
            self._idle_supervisors.put(supervisor)
        self._pickle_input = cache(partial(pickle_input, inputs))
        self._pool = ThreadPoolExecutor(self.worker_count)
        self._pending: set[Future[list[TaskResult]]] = set()

    @property
    def pending_count(self) -> int:
        return len(self._pending)

    @property
    def has_capacity(self) -> bool:
        return self.pending_count < 2 * self.worker_count

    def submit(self, task: Task, thread_count: int) -> None:
        """Start `task`. `thread_count` is ignored, since a worker's is fixed by its `cpus`."""
        self._pending.add(self._pool.submit(self._run_task, task))

    def collect_results(self, timeout: float) -> list[TaskResult]:
        done, self._pending = wait(self._pending, timeout, FIRST_COMPLETED)
        return [result for future in done for result in future.result()]

    def release_gpus(self) -> None:
        if self._uses_gpus:
            self._stop_workers()

    def close(self) -> None:
        if self._pending:
            for supervisor in self._supervisors:
                supervisor.cancel_task()
        self._pool.shutdown(cancel_futures=True)
        self._stop_workers()

    def _stop_workers(self) -> None:
        with ThreadPoolExecutor(self.worker_count) as pool:
            list(pool.map(Supervisor.stop_worker, self._supervisors))

    def _run_task(self, task: Task) -> list[TaskResult]:
        supervisor = self._idle_supervisors.get()
        try:
            return supervisor.run_task(task, self._pickle_input, MAX_ISOLATED_SECONDS)
        finally:
            self._idle_supervisors.put(supervisor)
