"""The supervisor's handle on a worker process: starting it, reading from it and killing it."""

import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from sweeps.execution.isolation import reaper
from sweeps.execution.isolation.output_capture import OutputCapture
from sweeps.execution.isolation.worker import (
    InputKey,
    Reply,
)

_SETUP_SECONDS = 600.0
"""What a run with a time limit may spend in addition, outside the user's code: on imports."""
_TRACEBACK_SECONDS = 0.05
"""After its time limit, a worker has this long to print where it is."""
_POLL_SECONDS = 0.25
_EXIT_SECONDS = 1.0
"""The time that an idle worker has for its exit handlers."""


class WorkerProcess:
    """A worker and its reaper, with the variables `environment` and files under `directory`."""

    def __init__(self, environment: Mapping[str, str], directory: Path, is_remote: bool) -> None:
        self.input_keys: set[InputKey] = set()
        self._control, remote_control = socket.socketpair()
        self._socket, remote_socket = socket.socketpair()
        read_fd, write_fd = os.pipe()
        fds = {
            "control_fd": remote_control.fileno(),
            "task_fd": remote_socket.fileno(),
            "output_fd": write_fd,
        }
        path = list(map(str, sys.path))
        options = fds | {"path": path, "directory": str(directory), "is_remote": is_remote}
        with remote_control, remote_socket, open(write_fd, "wb"):  # noqa: PTH123
            for end in (self._control, remote_control, self._socket, remote_socket):
                end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            self._process = subprocess.Popen(
                [sys.executable, "-uP", reaper.__file__, json.dumps(options)],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=list(fds.values()),
                env=os.environ | environment,
                start_new_session=True,  # Ctrl-C reaches only the driver
            )
        self.connection, self.capture = (
            Connection(os.dup(self._socket.fileno())),
            OutputCapture(read_fd),
        )
        self._poller = select.poll()
        self._poller.register(self.connection, select.POLLIN)
        self._poller.register(read_fd, select.POLLIN)

    def receive_reply(self, time_limit: float | None) -> Reply:
        """Return the next reply. Raise TimeoutError after `time_limit`, or EOFError on a crash."""
        deadline = setup_deadline = time.monotonic() + (time_limit or math.inf) + _SETUP_SECONDS
        while True:
            if self.wait_for_message(min(deadline - time.monotonic(), _POLL_SECONDS)):
                try:
                    message = self.connection.recv()
                except OSError:
                    raise EOFError from None
                if isinstance(message, Reply):
                    return message
                deadline = message + _TRACEBACK_SECONDS if message else setup_deadline
            elif time.monotonic() >= deadline:
                raise TimeoutError

    def wait_for_message(self, timeout: float) -> bool:
        """Return whether a message or the end of the worker came before `timeout` or any output."""
        events = dict(self._poller.poll(max(timeout, 0) * 1000))
        if self.capture.fd in events:
            self.capture.read_output()
        return self.connection.fileno() in events

    def request_exit(self) -> None:
        """Let an idle worker exit normally, and wait for up to `_EXIT_SECONDS`."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _EXIT_SECONDS
        while not self.wait_for_message(_POLL_SECONDS) and time.monotonic() < deadline:
            pass

    def kill_tree(self) -> None:
        """Make the reaper kill the worker and its descendants. Any thread may call this."""
        with suppress(OSError):
            self._control.send(reaper.KILL_COMMAND)

    def wait_for_exit(self) -> int:
        """Kill the whole tree, wait for its end, and return the worker's exit code."""
        self.kill_tree()
        with suppress(OSError, ValueError):
            return int(self._control.recv(16))
        return -signal.SIGKILL  # the reaper was killed

    def close(self) -> None:
        """Release the descriptors and the reaper."""
        with suppress(OSError):  # unlike `close`, this works if a fork holds a copy
            self._control.shutdown(socket.SHUT_WR)
        for end in (self._control, self._socket, self.connection):
            end.close()
        os.close(self.capture.fd)
        self._process.wait()
