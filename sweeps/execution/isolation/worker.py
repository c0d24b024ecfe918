"""The process that runs user code, one run at a time, and the messages that it exchanges."""

import faulthandler
import os
import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.core.cells import Cell, ExperimentKey
from sweeps.core.chunks import Chunk
from sweeps.core.experiment import ReplicaBatch, RunContext, create_failed_batch
from sweeps.core.faults import Fault
from sweeps.core.tracebacks import format_traceback
from sweeps.execution.isolation.output_capture import END_OF_RUN
from sweeps.execution.isolation.reaper import kill_processes, list_children

type InputKey = ExperimentKey | str
"""The key of an experiment, or the digest of data."""

_STANDARD_FDS = 1, 2


class Request(NamedTuple):
    """A task. The worker sends a `Reply` for each run, and a deadline whenever that changes."""

    chunks: list[Chunk]
    new_inputs: dict[InputKey, bytes]
    """The pickled experiments and data that the worker has not received before."""
    time_limit: float | None
    max_seconds: float
    """After this time, the worker starts no further run."""
    directory: Path
    """The parent of the runs' output directories."""


class Reply(NamedTuple):
    batch: ReplicaBatch
    failure: str | None
    has_directory: bool
    is_last: bool


def get_staging_directory(parent: Path, cell: Cell, index: int) -> Path:
    """Return the output directory under `parent` of run `index` of `cell`."""
    return parent / f"{cell.key}-{index}"


def describe_timeout(time_limit: float | None) -> str:
    """Return the reason of a run that exceeded `time_limit`."""
    return f"It ran for more than its time_limit of {time_limit:g} s.\n"


class Worker:
    """Serves the socket `task_fd`. The output of a black box goes to the pipe `output_fd`."""

    def __init__(self, task_fd: int, output_fd: int) -> None:
        # A copy, so that the supervisor sees the socket close only after the exit handlers.
        self._connection = Connection(os.dup(task_fd))
        self._output_fd, self._stderr_fd = output_fd, os.dup(2)
        self._process_id, self._reaper_id = os.getpid(), os.getppid()
        self._pickled_inputs: dict[InputKey, bytes] = {}
        self._load_input = cache(lambda key: pickle.loads(self._pickled_inputs[key]))
        self._has_directory = False
        os.set_inheritable(task_fd, False)
        os.set_inheritable(output_fd, False)
        faulthandler.enable()

    def serve_requests(self) -> None:
        """Run each request that arrives, until the supervisor closes the connection."""
        with suppress(EOFError, ConnectionError):
            while True:
                self._run_request(self._connection.recv())

    def _run_request(self, request: Request) -> None:
        self._pickled_inputs |= request.new_inputs
        stop_time = time.monotonic() + request.max_seconds
        runs = [(chunk.cell, index) for chunk in request.chunks for index in chunk.indices]
        for count, (cell, index) in enumerate(runs, 1):
            for fd in _STANDARD_FDS:
                os.dup2(self._output_fd if cell.is_black_box else self._stderr_fd, fd)
            self._has_directory = False
            batch, failure = self._run_replica(request, cell, index)
            if os.getpid() != self._process_id:  # the run forked, and this is its child
                os._exit(0)
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):  # the run may have closed or replaced it
                    stream.flush()
            os.write(self._output_fd, END_OF_RUN)
            is_last = count == len(runs) or time.monotonic() > stop_time
            self._send_message(Reply(batch, failure, self._has_directory, is_last))
            if is_last:
                return

    def _run_replica(
        self, request: Request, cell: Cell, index: int
    ) -> tuple[ReplicaBatch, str | None]:
        start_time = time.perf_counter()
        try:
            context = RunContext(
                self._load_input(cell.data) if cell.data in self._pickled_inputs else None,
                get_output_directory=partial(self._create_directory, request, cell, index),
                limit_time=partial(self._supervise_block, request.time_limit),
            )
            experiment = self._load_input(cell.experiment_key)
            return experiment.run_replicas(cell, range(index, index + 1), context), None
        except BaseException as error:
            failure = f"{error}\n" if type(error) is Fault else format_traceback(error)
            accesses = getattr(error, "recorded_accesses", None)
            return create_failed_batch(time.perf_counter() - start_time, accesses), failure

    def _create_directory(self, request: Request, cell: Cell, index: int) -> Path:
        directory = get_staging_directory(request.directory, cell, index)
        directory.mkdir(parents=True, exist_ok=True)
        self._has_directory = True
        return directory

    @contextmanager
    def _supervise_block(self, time_limit: float | None) -> Iterator[None]:
        """Have the block killed after `time_limit`, and kill the processes that it orphans."""
        spared_ids, start_time = list_children(self._reaper_id), time.monotonic()
        if time_limit:
            self._send_message(start_time + time_limit)
            faulthandler.dump_traceback_later(time_limit, file=2)  # shows where it was
        try:
            yield
        finally:
            seconds = time.monotonic() - start_time
            if os.getpid() == self._process_id:
                if time_limit:
                    faulthandler.cancel_dump_traceback_later()
                    self._send_message(None)
                while kill_processes(list_children(self._reaper_id) - spared_ids):
                    time.sleep(0.001)  # the reaper adopts their children
        if time_limit and seconds > time_limit:
            raise Fault(describe_timeout(time_limit).rstrip())

    def _send_message(self, message: Any) -> None:
        self._connection.send_bytes(pickle.dumps(message))
