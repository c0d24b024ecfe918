"""Sending tasks to one worker process, and replacing it after a crash or a timeout."""

import shutil
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir

from sweeps.core.chunks import Chunk, DeferredChunk, FinishedChunk, RunOutput, TaskResult
from sweeps.core.experiment import ExperimentInputs, Resources, create_failed_batch
from sweeps.core.files import list_files
from sweeps.execution.isolation import output_files
from sweeps.execution.isolation.worker import (
    InputKey,
    Reply,
    Request,
    describe_timeout,
    get_staging_directory,
)
from sweeps.execution.isolation.worker_process import WorkerProcess
from sweeps.execution.tasks import Task

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def pickle_input(inputs: ExperimentInputs, key: InputKey) -> bytes | None:
    """Return the pickle of the experiment or the data that `inputs` has for `key`, if any."""
    import cloudpickle  # type: ignore[import-untyped]

    value = inputs.data.get(key) if isinstance(key, str) else inputs.experiments[key]
    return None if value is None else cloudpickle.dumps(value)


def list_input_keys(task: Task) -> set[InputKey]:
    """Return the keys of the experiments and the data of `task`."""
    return {key for chunk in task for key in (chunk.cell.experiment_key, chunk.cell.data)}


class Supervisor:
    """Runs tasks with `resources` in one worker process at a time, which sees the GPUs `gpu_ids`.

    The files of runs on the seed streams `kept_streams` are returned: as directories under
    `staging_directory`, or as archives if that is None.
    """

    def __init__(
        self,
        resources: Resources,
        kept_streams: range,
        staging_directory: Path | None = None,
        gpu_ids: str | None = None,
    ) -> None:
        self._time_limit, self._kept_streams = resources.time_limit, kept_streams
        self._is_remote = staging_directory is None
        self._directory = staging_directory or Path(gettempdir(), f"sweeps-{uuid.uuid4().hex}")
        self._environment = dict.fromkeys(_THREAD_VARIABLES, str(max(1, int(resources.cpus))))
        self._environment |= {"CUDA_VISIBLE_DEVICES": gpu_ids} if gpu_ids else {}
        self._worker: WorkerProcess | None = None
        self._lock, self._is_cancelled = threading.Lock(), False

    def run_task(
        self, task: Task, get_pickle: Callable[[InputKey], bytes | None], max_seconds: float
    ) -> list[TaskResult]:
        """Return a result for each run of `task`, whose inputs come from `get_pickle`.

        The runs after a crash, a timeout or the first `max_seconds` are deferred.
        """
        worker = self._get_worker()
        keys = list_input_keys(task)
        inputs = {key: value for key in keys - worker.input_keys if (value := get_pickle(key))}
        worker.input_keys |= keys
        directory = self._directory / uuid.uuid4().hex
        results: list[TaskResult] = []
        with suppress(OSError):  # the worker has died, which is the first run's failure
            worker.connection.send(Request(task, inputs, self._time_limit, max_seconds, directory))
        replies = self._generate_replies(worker)
        for chunk in task:
            indices = chunk.indices
            for index, (reply, log) in zip(chunk.indices, replies, strict=False):
                run, indices = Chunk(chunk.cell, indices[:1]), indices[1:]
                output = RunOutput(log)
                if reply.has_directory:
                    path = get_staging_directory(directory, chunk.cell, index)
                    output = self._collect_files(path, chunk.cell.stream, log)
                results.append(FinishedChunk(run, reply.batch, reply.failure, output))
            if indices:
                results.append(DeferredChunk(Chunk(chunk.cell, indices)))
        next(replies, None)  # closes a dead worker
        with suppress(OSError):
            directory.rmdir()
        return results

    def cancel_task(self) -> None:
        """Kill the running task, and refuse later ones. Any thread may call this."""
        with self._lock:
            self._is_cancelled = True
            if self._worker:
                self._worker.kill_tree()

    def stop_worker(self) -> None:
        """End the worker, after its exit handlers if it is idle. A later task starts another."""
        if worker := self._worker:
            worker.request_exit()
            worker.wait_for_exit()
            self._close_worker()

    def _get_worker(self) -> WorkerProcess:
        if self._worker and self._worker.wait_for_message(0):  # it died while it was idle
            self.stop_worker()
        with self._lock:
            if self._is_cancelled:
                raise InterruptedError
            if not self._worker:
                self._worker = WorkerProcess(self._environment, self._directory, self._is_remote)
            return self._worker

    def _close_worker(self) -> None:
        with self._lock:
            if self._worker:
                self._worker.close()
            self._worker = None

    def _generate_replies(self, worker: WorkerProcess) -> Iterator[tuple[Reply, bytes]]:
        """Yield each reply of `worker` with the run's log. After a crash, the last is ours."""
        while True:
            start_time = time.monotonic()
            try:
                reply = worker.receive_reply(self._time_limit)
            except (TimeoutError, EOFError) as error:
                batch = create_failed_batch(time.monotonic() - start_time)
                failure = _describe_exit(worker.wait_for_exit())
                if isinstance(error, TimeoutError):
                    failure = describe_timeout(self._time_limit)
                yield Reply(batch, failure, True, True), worker.capture.take_log()
                self._close_worker()
                return
            yield reply, worker.capture.take_log()
            if reply.is_last:
                return

    def _collect_files(self, directory: Path, stream: int, log: bytes) -> RunOutput:
        """Return the output of a run on `stream` that printed `log` and wrote in `directory`."""
        if directory.is_symlink() or not directory.is_dir():
            directory.unlink(missing_ok=True)
            return RunOutput(log)
        output = RunOutput(log, has_files=any(list_files(directory)))
        try:
            if output.has_files and stream in self._kept_streams:
                if not self._is_remote:
                    warning = output_files.filter_files(directory, output_files.MAX_LOCAL_BYTES)
                    return RunOutput(log, True, directory, warning)
                warning = output_files.filter_files(directory, output_files.MAX_REMOTE_BYTES)
                output = RunOutput(log, True, output_files.pack_files(directory), warning)
        except OSError as error:
            output = RunOutput(
                log, warning=f"The files in output_directory are not kept: {error}\n"
            )
        shutil.rmtree(directory, ignore_errors=True)
        return output


def _describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"Its process died with exit status {exit_code}.\n"
    cause = ", probably because memory ran out" * (exit_code == -signal.SIGKILL)
    return f"Its process died of signal {-exit_code} ({signal.strsignal(-exit_code)}){cause}.\n"
