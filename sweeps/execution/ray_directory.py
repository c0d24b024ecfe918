"""The temporary directory of a private Ray. Run as a script, this file is its cleanup process.

The script uses only the standard library, so that it starts quickly and uses little memory.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MAX_ATTEMPTS = 100
_RETRY_DELAY_SECONDS = 0.02


@contextmanager
def create_ray_directory() -> Iterator[str]:
    """Yield a new directory. Another process removes it: an interrupted driver exits before Ray."""
    # Ray creates its sockets in this directory, and a socket's path may have at most 107 bytes.
    directory = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
    command = [sys.executable, "-IS", __file__, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield directory


def _remove_directory(directory: str) -> None:
    for _ in range(_MAX_ATTEMPTS):
        had_orphans = _kill_orphan_processes(directory)
        shutil.rmtree(directory, ignore_errors=True)
        if not had_orphans and not Path(directory).exists():
            return
        time.sleep(_RETRY_DELAY_SECONDS)


def _kill_orphan_processes(directory: str) -> bool:
    """Kill the processes that have `directory` in an option. Return whether there were any.

    An agent that is still starting outlives its raylet by a minute, and recreates the directory.
    Only this Ray's processes have such an option; a `tail` of its logs does not.
    """
    option = re.compile(rb"\0--[\w-]+=" + re.escape(os.fsencode(directory)) + rb"[/\0]")
    has_killed = False
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has exited, or belongs to another user
            if option.search((process / "cmdline").read_bytes()):
                os.kill(int(process.name), signal.SIGKILL)
                has_killed = True
    return has_killed


if __name__ == "__main__":
    sys.stdin.read()  # returns when the driver closes the pipe or exits
    _remove_directory(sys.argv[1])
