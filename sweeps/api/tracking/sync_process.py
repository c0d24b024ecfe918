"""The child process that writes results directories into MLflow.

`sync DIRECTORY...` updates each once. `follow DIRECTORY START_TIME MANIFEST_TIME` updates one
whenever it changes, until stdin has a line or is closed, and then once more. The last line of
output that starts with `pending` counts the runs that MLflow may lack. A line that starts with
`page` ends a study's runs, and names its experiment and view. Only the report is left then.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from sweeps.api.results import Results, load
from sweeps.api.tracking import location
from sweeps.api.tracking.database import open_run_store
from sweeps.api.tracking.mirror import StudyMirror
from sweeps.api.tracking.run_store import Status
from sweeps.core.messages import format_count
from sweeps.store.schemas import MANIFEST
from sweeps.store.writer import is_study_running

_MIN_INTERVAL_SECONDS, _RETRY_SECONDS = 1.0, 10.0
_MAX_CPU_FRACTION = 0.1
_REPORT_TIMEOUT_SECONDS = 60


class _Follower:
    def __init__(self, directory: Path, start_time: int, manifest_time: int) -> None:
        self._directory, self._start_time = directory, start_time
        self._manifest_time = manifest_time
        self._mirror: StudyMirror | None = None
        self._has_ended, self._status = threading.Event(), b""

    def follow_study(self) -> None:
        threading.Thread(target=self._wait_for_end, daemon=True).start()
        parent_id, synced_times, delay = os.getppid(), None, 0.0
        # A worker that was forked keeps stdin open after the driver is killed.
        while not self._has_ended.wait(delay) and os.getppid() == parent_id:
            times = [location.read_write_time(self._directory / n) for n in (MANIFEST, "replicas")]
            delay = _MIN_INTERVAL_SECONDS
            if times != synced_times and times[0] != self._manifest_time:
                try:
                    delay = max(delay, self._update_runs("RUNNING")[1] / _MAX_CPU_FRACTION)
                    synced_times = times
                except Exception:  # the final update reports an error that persists
                    self._mirror, delay = None, _RETRY_SECONDS
        status: Status = "FAILED" if self._status.startswith(b"FAILED") else "KILLED"
        results, _ = self._update_runs("RUNNING" if is_study_running(self._directory) else status)
        assert self._mirror
        _print_page(self._mirror)
        if self._status.startswith((b"FINISHED", b"FAILED")):
            signal.alarm(_REPORT_TIMEOUT_SECONDS)
            self._mirror.attach_report(results)

    def _wait_for_end(self) -> None:
        self._status = os.read(sys.stdin.fileno(), 64)
        signal.alarm(location.get_timeout_seconds() + 1)  # the driver may no longer be waiting
        self._has_ended.set()

    def _update_runs(self, incomplete_status: Status) -> tuple[Results, float]:
        """Return the results that were written, and the CPU seconds without opening MLflow."""
        start_seconds = time.process_time()
        results = load(self._directory)
        _print_pending([results], 0)
        if self._mirror is None:
            self._mirror = StudyMirror(open_run_store(), self._directory, self._start_time)
            start_seconds = time.process_time()
        self._mirror.update_runs(
            results.analysis, incomplete_status, lambda count: _print_pending([results], count)
        )
        return results, time.process_time() - start_seconds


def _sync_directories(directories: list[str]) -> None:
    studies, earlier_count = list(map(load, directories)), 0

    def report(count: int) -> None:
        _print_pending(studies, earlier_count + count)

    report(0)
    store = open_run_store()
    for results in studies:
        mirror = StudyMirror(store, results.folder)
        is_running = is_study_running(results.folder)
        mirror.update_runs(results.analysis, "RUNNING" if is_running else "KILLED", report)
        mirror.attach_report(results)
        _print_page(mirror)
        earlier_count += _count_runs(results)


def _count_runs(results: Results) -> int:
    trial_count = sum(len(search.trials) for search in results.study.searches)
    return 1 + len(results.study.cells) + trial_count  # 1 is the parent run


def _print_pending(studies: list[Results], current_count: int) -> None:
    total = sum(map(_count_runs, studies))
    _print_line(f"pending {total - current_count:,} of {format_count(total, 'run')}")


def _print_page(mirror: StudyMirror) -> None:
    _print_line(f"page {mirror.experiment.id} {mirror.views[0].key}")


def _print_line(text: str) -> None:
    with suppress(BrokenPipeError):  # the driver has exited
        os.write(sys.stdout.fileno(), f"{text}\n".encode())


def _main(mode: str, *arguments: str) -> None:
    for number in (
        signal.SIGTERM,
        signal.SIGALRM,
    ):  # exit by an exception, to delete temporary files
        signal.signal(number, lambda *_: sys.exit("the sync timed out"))
    try:
        if mode == "follow":
            _Follower(Path(arguments[0]), *map(int, arguments[1:])).follow_study()
        else:
            _sync_directories(list(arguments))
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))


if __name__ == "__main__":
    _main(*sys.argv[1:])
