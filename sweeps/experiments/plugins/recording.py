"""Collect the files that a Python trainer reads and writes."""

import glob
import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from lrtrain.core.fingerprint import is_installed_path
from sweeps.experiments.plugins.inputs import Access, InputKind, find_files, get_fixed_prefix

_CLOCK_TICK_NS = 10_000_000
"""File timestamps may lag the system clock by this much."""
_SYSTEM_PATH = re.compile(r"/(proc|sys|etc|dev(?!/shm/))/|.*/__pycache__")


class Recorder:
    """The accesses of one replica, or of one import of a plug-in.

    Paths are relative to `directory`. Child processes append their events to `log_file`.
    """

    def __init__(self, directory: str, log_file: str) -> None:
        self.reads: set[Access] = set()
        self.writes: set[str] = set()
        self.imports: set[str] = set()
        self.ignored_prefixes: tuple[str, ...] = ()
        """The directories of the run's own files, which are neither inputs nor outputs."""
        self._directory, self._log_file = directory, log_file
        self._process_id = os.getpid()
        self._start_ns = time.time_ns() - _CLOCK_TICK_NS
        self._overwritten: set[str] = set()
        self._native_paths: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"reads": set(), "writes": set(), "imports": set()}

    def add_import(self, name: str) -> None:
        """Record an attempt to import the top-level module `name`."""
        self._add_record("imports", name)

    def add_read(self, kind: InputKind, path: Any) -> None:
        """Record `path` as an input of this `kind`, unless the trainer has overwritten it."""
        if (name := self._get_name(path)) is None or self._resolve_path(name) in self._overwritten:
            return
        is_modified = self._is_modified(kind, name)
        value = kind.compute_value(name, self._directory)
        self._add_record("reads", Access(kind, name, value, is_modified))

    def add_write(self, path: Any, is_overwritten: bool = False) -> None:
        """Record a write to `path`. If `is_overwritten`, later reads of it are not inputs."""
        if (name := self._get_name(path)) is not None:
            self._add_record("writes", self._resolve_path(name))
            if is_overwritten:
                self._overwritten.add(self._resolve_path(name))

    def add_native_access(self, path: Any) -> None:
        """Record that native code opens the file or directory `path`, to read or to write it."""
        if (name := self._get_name(path)) is not None:
            self._native_paths.add(name)

    def _classify_native_accesses(self) -> None:
        """Record a file that has changed since the start as a write, and any other as a read."""
        for name in self._native_paths:
            pattern = glob.escape(self._resolve_path(name))
            files = find_files([pattern])
            if modified := [file for file in files if self._is_modified(InputKind.FILE, file)]:
                self.writes.update(modified)
            elif Path(self._resolve_path(name)).is_dir():
                self.add_read(InputKind.LISTING, Path(pattern, "**"))
                for file in files:
                    self.add_read(InputKind.FILE, file)
            else:
                self.add_read(InputKind.FILE, name)

    def _add_record(self, collection: str, item: Any) -> None:
        if item not in (items := getattr(self, collection)):
            items.add(item)
            if os.getpid() != self._process_id:
                with Path(self._log_file).open("a") as log:
                    log.write(json.dumps([collection, item]) + "\n")

    def _get_name(self, path: Any) -> str | None:
        """Return None for a file descriptor, and for a path that is never an input."""
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        name, directory = os.fsdecode(path), os.getcwd()  # noqa: PTH109
        absolute = os.path.join(directory, name)  # noqa: PTH118
        if _SYSTEM_PATH.match(absolute) or is_installed_path(absolute):
            return None
        if f"{os.path.normpath(absolute)}{os.sep}".startswith(self.ignored_prefixes):
            return None
        return name if directory == self._directory else absolute

    def _resolve_path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._directory, name))  # noqa: PTH118

    def _is_modified(self, kind: InputKind, name: str) -> bool:
        location = kind.locate_name(name, self._directory)
        with suppress(OSError, ValueError):
            path = get_fixed_prefix(location) if kind is InputKind.LISTING else Path(location)
            return path.stat().st_ctime_ns >= self._start_ns
        return False

    def finish_recording(self) -> None:
        """Merge the children's events, and drop temporary files and writes without an effect."""
        self._classify_native_accesses()
        with suppress(FileNotFoundError), open(self._log_file) as log:  # noqa: PTH123
            for collection, item in (json.loads(line) for line in log if line.endswith("\n")):
                record = Access(InputKind(item[0]), *item[1:]) if collection == "reads" else item
                self._add_record(collection, record)
            Path(self._log_file).unlink()
        deleted = {path for path in self.writes if not Path(path).exists()}
        self.writes = {path for path in self.writes if self._is_modified(InputKind.FILE, path)}
        reads, self.reads = self.reads, set()
        for access in reads:
            path = Path(self._resolve_path(access.name))
            if access.kind is InputKind.PATH and str(path) in self.writes:
                continue
            if not deleted.isdisjoint(map(str, (path, *path.parents))):
                continue
            if access.is_modified and access.kind is not InputKind.LISTING and not path.exists():
                continue
            if access.kind in (InputKind.PATH, InputKind.LISTING) or access.value is None:
                value = access.kind.compute_value(access.name, self._directory)
                if value != access.value:  # as when native code creates a missing cache file
                    access = access._replace(value=value, is_modified=True)
            self.reads.add(access)
