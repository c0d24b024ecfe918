"""Synchronizing MLflow from a child process.

A process can be timed out whatever the server does, and it isolates the caller from MLflow's slow
import and its environment variables.
"""

import os
import shlex
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from sweeps.api.results import Results, load
from sweeps.api.tracking import location
from sweeps.api.tracking.run_store import Status
from sweeps.core.faults import Fault
from sweeps.core.messages import print_message
from sweeps.store.schemas import MANIFEST

_INTERRUPT_TIMEOUT_SECONDS = _TERMINATE_TIMEOUT_SECONDS = 2


def sync(*directories: str | os.PathLike[str]) -> None:
    """Bring MLflow up to date with stored results. The operation is idempotent.

    Args:
        directories: Results directories that `run` wrote.

    Raises:
        InputError: A directory holds no study.
        Fault: A store is damaged, or MLflow could not be updated.
    """
    sync_studies([load(directory) for directory in directories])


def sync_studies(studies: list[Results]) -> list[str]:
    """Sync `studies`, or raise Fault. Return the last one's experiment id and opening view."""
    child = _SyncProcess("sync", *(str(results.folder) for results in studies))
    try:
        child.reader.join()
    finally:
        child.terminate()
    if child.process.returncode:
        raise Fault(child.describe_failure())
    return child.page


class StudyTracker:
    """A context that keeps MLflow up to date with the study that runs in `directory` meanwhile.

    Its exit waits for the runs, warns of a failure, and confirms success unless `quiet`. The child
    process then attaches the report and exits, without delaying the caller.
    """

    def __init__(self, directory: Path, quiet: bool) -> None:
        self._directory, self._quiet, self._has_ended = directory.absolute(), quiet, False
        self._manifest_time = location.read_write_time(directory / MANIFEST)

    def __enter__(self) -> Self:
        times = time.time_ns() // 10**6, self._manifest_time
        self._child = _SyncProcess("follow", str(self._directory), *map(str, times))
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        manifest_time = location.read_write_time(self._directory / MANIFEST)
        if not self._has_ended and manifest_time == self._manifest_time:  # it never started
            self._child.terminate()
        elif error is None or isinstance(error, Exception):
            self.request_final_sync("FAILED")
            self._wait_for_runs()
        else:
            self.request_final_sync("KILLED")
            self._child.has_synced.wait(_INTERRUPT_TIMEOUT_SECONDS)

    def request_final_sync(self, status: Status) -> None:
        """Tell the child process that the study has ended with `status`, unless it knows."""
        if not self._has_ended:
            self._has_ended = True
            self._child.write_line(status)

    def _wait_for_runs(self) -> None:
        child = self._child
        if not child.has_synced.wait(location.get_timeout_seconds()):
            child.terminate()
        if not child.page:  # the results are already stored
            command = shlex.join(["sweeps", "sync", str(self._directory)])
            print_message(f"Warning: {child.describe_failure()}. To finish: {command}")
        elif not self._quiet:
            print_message("Tracked in MLflow. To browse: sweeps ui")


class _SyncProcess:
    """A running `sync_process`, and what it has printed."""

    def __init__(self, *arguments: str) -> None:
        self.page: list[str] = []
        self.has_synced, self.is_terminated = threading.Event(), False
        self._pending, self._last_message = "runs", "the sync was killed"
        self.process = subprocess.Popen(
            [*location.PYTHON_MODULE_COMMAND, "sweeps.api.tracking.sync_process", *arguments],
            env=location.build_mlflow_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # it records a Ctrl-C, so it must not receive it
        )
        self.reader = threading.Thread(target=self._read_output, daemon=True)
        self.reader.start()

    def write_line(self, text: str) -> None:
        assert self.process.stdin
        with suppress(ValueError, OSError):  # it has exited
            os.write(self.process.stdin.fileno(), f"{text}\n".encode())

    def terminate(self) -> None:
        self.is_terminated = self.process.poll() is None
        for send_signal in (self.process.terminate, self.process.kill):
            send_signal()
            self.reader.join(_TERMINATE_TIMEOUT_SECONDS)

    def describe_failure(self) -> str:
        cause = "the sync timed out" if self.is_terminated else self._last_message.rstrip(".")
        if cause.startswith("DatabaseError") and not location.get_user_uri():
            database = location.LOCAL_DATABASE.absolute()
            cause = f"the file is damaged; delete {database}, which a sync rebuilds"
        message = f"MLflow at {location.get_tracking_uri()} may lack {self._pending}: {cause}"
        return location.redact_credentials(message)

    def _read_output(self) -> None:
        with self.process:
            for content in self.process.stdout or ():
                line = content.decode(errors="replace").strip()
                match line.split(" ", 1):
                    case ["pending", text]:
                        self._pending = text
                    case ["page", text]:
                        self.page = text.split()
                        self.has_synced.set()
                    case _:
                        self._last_message = line or self._last_message
        self.has_synced.set()
