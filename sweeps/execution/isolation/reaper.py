"""The parent process of a worker. When the worker or its supervisor exits, it kills the whole tree.

It runs as a script and uses only the standard library. On Linux it is a subreaper, so it adopts
even a descendant that has detached. Elsewhere it kills the worker's process group.
"""

import ctypes
import json
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

KILL_COMMAND = b"k"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def list_children(process_id: int) -> set[int]:
    """Return the children of the main thread of `process_id`, or none if the system hides them."""
    try:
        with open(f"/proc/{process_id}/task/{process_id}/children", "rb", 0) as file:  # noqa: PTH123
            return set(map(int, file.read().split()))
    except OSError:
        return set()


def kill_processes(process_ids: set[int]) -> set[int]:
    """Send SIGKILL to `process_ids`, and return those that received it."""
    killed_ids = set()
    for process_id in process_ids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process_id, signal.SIGKILL)
            killed_ids.add(process_id)
    return killed_ids


def _set_process_option(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _reap_processes(worker_id: int, control_fd: int) -> None:
    """Wait for the worker, kill its descendants, send its exit code, and await the supervisor."""

    def kill_worker(*_: object) -> None:
        with suppress(OSError):
            os.killpg(worker_id, signal.SIGKILL)

    def watch_supervisor() -> None:
        with suppress(OSError):
            while os.read(control_fd, 1) == KILL_COMMAND:
                kill_worker()
        kill_worker()  # the supervisor has finished, or died

    with suppress(OSError):  # the worker does so too, and either may be first
        os.setpgid(worker_id, worker_id)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, kill_worker)
    (watcher := threading.Thread(target=watch_supervisor)).start()
    while (ended := os.wait())[0] != worker_id:
        pass
    kill_worker()
    while killed_ids := kill_processes(list_children(os.getpid())):
        for process_id in killed_ids:
            os.waitpid(process_id, 0)
    with suppress(OSError):
        os.write(control_fd, str(os.waitstatus_to_exitcode(ended[1])).encode())
    watcher.join()


def _start_worker(
    control_fd: int, task_fd: int, output_fd: int, path: list[str], directory: str, is_remote: bool
) -> None:
    if is_remote and os.fork():  # an exiting Ray worker sends SIGKILL to its direct children
        os._exit(0)
    _set_process_option(_PR_SET_CHILD_SUBREAPER, 1)
    if worker_id := os.fork():
        os.close(task_fd)
        os.close(output_fd)
        _reap_processes(worker_id, control_fd)
        if is_remote:
            shutil.rmtree(directory, ignore_errors=True)
        os._exit(0)
    os.close(control_fd)
    os.setpgid(0, 0)
    _set_process_option(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):  # when memory runs out, the kernel kills a worker and not the driver
        Path("/proc/self/oom_score_adj").write_text("1000")
    sys.path[:], sys.argv[1:] = path, []
    import_module("sweeps.execution.isolation.worker").Worker(task_fd, output_fd).serve_requests()


if __name__ == "__main__":
    _start_worker(**json.loads(sys.argv[1]))
