"""The single writer of a results directory."""

import fcntl
import math
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from lrtrain.core.errors import InputError
from sweeps.core.cells import Cell, Study
from sweeps.core.chunks import Chunk, FinishedChunk, count_replicas, find_missing_chunks
from sweeps.core.faults import Fault
from sweeps.core.files import get_temporary_name, write_atomically
from sweeps.core.versions import get_versions
from sweeps.store import parts
from sweeps.store.derived_files import ViewInvalidator
from sweeps.store.manifest import Manifest
from sweeps.store.repair import back_up_manifest, repair_parts
from sweeps.store.rows import encode_cells, encode_curves, encode_replicas
from sweeps.store.run_outputs import OutputStore
from sweeps.store.schemas import MANIFEST, SCHEMAS
from sweeps.store.search_resumption import resume_searches

_LOCK_FILE = ".lock"
_LOCK_TIMEOUT_SECONDS = 0.5
"""`is_study_running` holds the lock for a moment."""
_IGNORED_FILES = {_LOCK_FILE, get_temporary_name(MANIFEST), ".DS_Store"}
_MAX_PART_ROWS = 100_000
_MAX_PART_CHUNKS = 10_000
# A kill loses only unflushed rows: a twentieth of the elapsed time, within these bounds.
_MIN_FLUSH_SECONDS, _MAX_FLUSH_SECONDS = 2.0, 60.0
_EXPENSIVE_RUN_FRACTION = 0.1
"""A run of user code that took this fraction of the flush interval is flushed that much sooner."""
_COMPLETE_CELL_SECONDS = 4.0
"""A reported cell is flushed this soon after its last replica, so that readers see it."""


@contextmanager
def open_writer(directory: Path, study: Study) -> Iterator["Writer"]:
    """Lock `directory`, make `study` its latest, and yield its writer.

    Raise InputError if it is locked or unwritable, or holds files that are not results.
    """
    with ExitStack() as stack:
        try:
            _check_directory(directory)
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(directory / _LOCK_FILE, timeout=_LOCK_TIMEOUT_SECONDS))
        except Timeout:
            raise InputError(
                f"another process is running a study in {directory}; wait for it, or choose "
                "another directory with --out"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot keep results in {directory}: {error.strerror}; choose another with --out"
            ) from None
        yield stack.enter_context(closing(Writer(directory, study)))


def is_study_running(directory: Path) -> bool:
    """Return whether a writer holds the lock of `directory`."""
    try:
        with (directory / _LOCK_FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _is_store(directory: Path) -> bool:
    return (directory / MANIFEST).exists() or parts.has_intact_part(directory)


def _check_directory(directory: Path) -> None:
    if _is_store(directory):
        with suppress(Fault):  # the writer repairs it
            Manifest.read(directory)
    elif directory.exists() and {path.name for path in directory.iterdir()} - _IGNORED_FILES:
        raise InputError(
            f"{directory} holds files that are not a study's results, so nothing was written; "
            "choose a new or empty directory with --out"
        )


class Writer:
    def __init__(self, directory: Path, study: Study) -> None:
        self.directory, self.fault_log = directory, directory / "faults.log"
        self.previous_study: Study | None = None
        self.before_flush: Callable[[], None] | None = None
        """Called before rows are written, to save whatever must be durable before them."""
        location = str(directory.resolve())
        self._manifest = Manifest(uuid.uuid4().hex, location, study.name, get_versions(), study)
        if is_existing_store := _is_store(directory):
            self._inherit_manifest()
        self.views = ViewInvalidator(directory, study.source)
        if is_existing_store and self.study != self.previous_study:
            self.views.invalidate()
        self._manifest.write(directory)
        for table in SCHEMAS:
            (directory / table).mkdir(exist_ok=True)
        self._has_changed_rows = repair_parts(directory)

        self.initial_spans = parts.index_spans(directory)
        """The replicas that were stored before this run, by cell key."""
        numbers = map(parts.get_part_number, parts.list_parts(directory, "replicas"))
        self.part_count = max(numbers, default=-1) + 1
        """The number of replica parts ever written, including those that were damaged."""
        self.outputs = OutputStore(directory)
        self._ranges = {k: [s.replicas for s in spans] for k, spans in self.initial_spans.items()}
        self._listed_keys = {
            key
            for path in parts.list_parts(directory, "cells")
            for key in parts.read_part(path, ["cell"])["cell"].to_pylist()
        }
        self._pending_cells: list[Cell] = []
        self._pending_results: list[FinishedChunk] = []
        self._pending_row_count = 0
        self._missing_counts = Counter[str]()
        self._flush_interval = math.inf
        """The longest that the buffered rows may wait, counted from the previous flush."""
        self._open_time = self._flush_time = time.monotonic()

    @property
    def study(self) -> Study:
        """The study that the manifest now holds."""
        return self._manifest.study

    @property
    def has_buffered_rows(self) -> bool:
        return bool(self._pending_results)

    @property
    def is_flush_due(self) -> bool:
        return time.monotonic() - self._flush_time >= self._flush_interval

    def update_study(self, study: Study) -> None:
        """Write `study`, which has gained replicas or trials, to the manifest."""
        if study != self.study:
            self.views.invalidate()
            self._manifest = replace(self._manifest, study=study)
            self._manifest.write(self.directory)

    def register_cells(self, cells: list[Cell]) -> list[Chunk]:
        """List `cells` in the store, and return their replicas that it lacks."""
        missing = []
        for cell in cells:
            if cell.key not in self._listed_keys:
                if cell.is_black_box and not self._listed_keys:
                    # Arrow's first write imports pandas, so do it while the workers start.
                    self._flush_interval = 0
                self._listed_keys.add(cell.key)
                self._pending_cells.append(cell)
            missing += (chunks := find_missing_chunks(cell, self._ranges.get(cell.key, [])))
            self._missing_counts[cell.key] = count_replicas(chunks)
        return missing

    def add_result(self, result: FinishedChunk) -> None:
        """Buffer `result`, and flush if the buffer is full."""
        self._pending_results.append(result)
        self._ranges.setdefault(result.chunk.cell.key, []).append(result.chunk.indices)
        self._pending_row_count += len(result.batch)
        self._missing_counts[result.chunk.cell.key] -= len(result.batch)
        self._flush_interval = min(self._flush_interval, self._choose_flush_interval(result))
        has_max_rows = self._pending_row_count >= _MAX_PART_ROWS
        if has_max_rows or len(self._pending_results) >= _MAX_PART_CHUNKS:
            self.flush()

    def log_fault(self, text: str) -> None:
        """Append `text` to the fault log, with the time."""
        with self.fault_log.open("a", encoding="utf-8") as log:
            log.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC {text}\n")

    def flush(self) -> None:
        """Write the buffered rows. Repeated after an interruption, it writes the same files."""
        if self._pending_cells:
            content = parts.encode_part(encode_cells(self._pending_cells), {})
            write_atomically(self.directory / "cells" / self._get_part_name(content), content)
            self._pending_cells = []
        if self._pending_results:
            if self.before_flush:
                self.before_flush()
            self._has_changed_rows = True
            self.views.invalidate()
            self._write_part(self._pending_results)
            self._pending_results, self._pending_row_count = [], 0
            self.part_count += 1
        self._flush_time, self._flush_interval = time.monotonic(), math.inf

    def close(self) -> None:
        """Restore the previous views if this run changed nothing, and otherwise remove them."""
        self.outputs.clear_staging()
        if self._has_changed_rows or self.study != self.previous_study:
            self.views.remove_stale()
        else:
            self.views.restore()

    def _choose_flush_interval(self, result: FinishedChunk) -> float:
        cell, elapsed = result.chunk.cell, time.monotonic() - self._open_time
        interval = min(max(elapsed / 20, _MIN_FLUSH_SECONDS), _MAX_FLUSH_SECONDS)
        is_user_code = cell.is_black_box or (cell.plugin and cell.plugin.is_python)
        if is_user_code and result.batch.seconds >= interval * _EXPENSIVE_RUN_FRACTION:
            interval *= _EXPENSIVE_RUN_FRACTION
        is_complete = cell.stream == 0 and self._missing_counts[cell.key] <= 0
        return min(interval, _COMPLETE_CELL_SECONDS) if is_complete else interval

    def _write_part(self, results: list[FinishedChunk]) -> None:
        results.sort(key=lambda result: (result.chunk.cell.key, result.chunk.indices.start))
        curves = encode_curves(results)
        curve_content = parts.encode_part(curves, {}) if len(curves) else None
        platforms = [result.batch.platform for result in results]
        footer = {
            "chunks": _join_chunks(results),
            "curves": curve_content and parts.compute_digest(curve_content),
            "versions": get_versions(),
            "blas": sorted({platform["blas"] for platform in platforms if "blas" in platform}),
        }
        content = parts.encode_part(encode_replicas(results), footer)
        # The replicas' part commits both files: the next run deletes curves that have none.
        name = self._get_part_name(content)
        if curve_content:
            write_atomically(self.directory / "curves" / name, curve_content)
        write_atomically(self.directory / "replicas" / name, content)

    def _get_part_name(self, content: bytes) -> str:
        return f"part-{self.part_count:06}-{parts.compute_digest(content)}.parquet"

    def _inherit_manifest(self) -> None:
        manifest = self._manifest
        try:
            previous = Manifest.read(self.directory)
        except Fault:
            self._manifest = replace(manifest, id=back_up_manifest(self.directory) or manifest.id)
            return
        self.previous_study = previous.study
        self._manifest = replace(
            manifest,
            id=previous.get_id(self.directory),
            experiment=previous.experiment,
            study=resume_searches(manifest.study, previous.study),
        )


def _join_chunks(results: list[FinishedChunk]) -> list[tuple[str, int, int]]:
    """Return the key, first index and count of each consecutive range in the sorted `results`."""
    entries: list[tuple[str, int, int]] = []
    for result in results:
        key, start, count = result.chunk.cell.key, result.chunk.indices.start, len(result.batch)
        if entries and entries[-1][0] == key and sum(entries[-1][1:]) == start:
            _, start, previous_count = entries.pop()
            count += previous_count
        entries.append((key, start, count))
    return entries
