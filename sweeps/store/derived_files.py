"""Views: files in a results directory that are derived from its store, such as the report.

Each view's digest is recorded under `.views/`. Only a file that still matches its record is ever
deleted or overwritten, so a user's own files and edits are safe.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from sweeps.core.files import write_atomically
from sweeps.core.messages import print_message
from sweeps.store.parts import compute_digest
from sweeps.store.schemas import BEST_STUDY, JOURNAL, MANIFEST, REPORT

_REGISTRY = ".views"
_RECORD_SUFFIX = ".digest"
_WITHDRAWN_SUFFIX = ".withdrawn-view"
_UNKNOWN_DIGEST = "unknown"
"""Recorded for a view of release 0.3.0 or earlier, which the user may have edited."""

_FILE_SIGNATURES = {
    BEST_STUDY: rb"\Aname:\s[^:]*-best",
    JOURNAL: rb'\A\{"op_code"',
    REPORT: rb'<p id="finding">',
}
"""The views at the top level, each with a pattern by which to recognize an unrecorded one."""
_SUBDIRECTORIES = ("figures", "plots", "replays")
_UNRECORDED_NAME = re.compile(
    r"(profile|ranking|sweep|heatmap|solved|learning|failures|tuning|search|confusion|predicted"
    r"|evidence|curves|contours)-[a-z0-9.-]+\.(png|pdf)|[0-9a-f]{16}-\d+\.npz"
)
"""The names that releases up to 0.3.0 gave to the files in `_SUBDIRECTORIES`."""


def write_view(path: Path, content: bytes) -> None:
    """Write `content` to `path`, and record it if that is a view's default location."""
    if record := _find_record(path):
        if path.is_file() and not _is_unmodified(path, record) and path.read_bytes() != content:
            backup = _rename_as_stale(path)
            print_message(f"{path} may hold your own changes, so it was renamed to {backup.name}.")
        _write_record(record, compute_digest(content))
    write_atomically(path, content)


def remove_view(path: Path) -> None:
    """Delete the view at `path`, unless its record shows that the user has changed it."""
    if not (record := _find_record(path)) or _is_unmodified(path, record):
        path.unlink()
    elif _read_record(record) == _UNKNOWN_DIGEST:
        _rename_as_stale(path)


class ViewInvalidator:
    """Withdraws a directory's views while a run changes its store.

    They are moved first and deleted later: only the end of a run shows if it changed anything.
    """

    def __init__(self, directory: Path, study_source: str | None) -> None:
        """Manage `directory`. A view whose text is `study_source` is the input, so it stays."""
        self._directory = directory
        self._source_digest = study_source and compute_digest(study_source.encode(errors="replace"))
        self._is_invalidated = False
        self._written_paths: set[Path] = set()
        self._withdrawn_paths: dict[Path, Path] = {}

    def write_view(self, name: str, content: bytes) -> None:
        """Write `content` as the view `name`, which stays valid for the rest of the run."""
        write_view(self._directory / name, content)
        self._written_paths.add(self._directory / name)

    def invalidate(self) -> None:
        """Withdraw the views, before the run's first change to the store."""
        if not self._is_invalidated:
            self._is_invalidated = True
            self._withdraw_views()

    def restore(self) -> None:
        """Undo `invalidate`, since the store is as it was.

        The views of an earlier release are not restored: they may have been stale already.
        """
        for path, record in self._list_views():
            if _read_record(record) == _UNKNOWN_DIGEST and self._is_outdated(path):
                _rename_as_stale(path)
        for path, withdrawn_path in self._withdrawn_paths.items():
            if not path.exists():
                withdrawn_path.replace(path)
        self._delete_withdrawn_views()

    def remove_stale(self) -> None:
        """Delete the views, including those that a reader wrote during the run."""
        self._withdraw_views()
        self._delete_withdrawn_views()
        for path, record in self._list_views():
            if is_edited := self._is_outdated(path):
                print_message(
                    f"{path} describes earlier results, and was kept because it has been edited."
                )
            if is_edited or not path.exists():
                record.unlink(missing_ok=True)

    def _withdraw_views(self) -> None:
        for path, record in self._list_views():
            if not self._is_outdated(path):
                continue
            if _is_unmodified(path, record):
                hidden_path = path.with_name(f".{path.name}{_WITHDRAWN_SUFFIX}")
                self._withdrawn_paths[path] = path.replace(hidden_path)
            elif _read_record(record) == _UNKNOWN_DIGEST:
                _rename_as_stale(path)

    def _delete_withdrawn_views(self) -> None:
        """Delete the withdrawn views, including those that a killed run left."""
        for name in ("", *_SUBDIRECTORIES):
            for path in (self._directory / name).glob(f".*{_WITHDRAWN_SUFFIX}"):
                path.unlink()

    def _is_outdated(self, path: Path) -> bool:
        is_earlier_view = path.is_file() and path not in self._written_paths
        return is_earlier_view and compute_digest(path.read_bytes()) != self._source_digest

    def _list_views(self) -> list[tuple[Path, Path]]:
        """Return each recorded view's path and record."""
        registry = _open_registry(self._directory)
        return [
            (self._directory / record.relative_to(registry).with_suffix(""), record)
            for record in registry.rglob(f"*{_RECORD_SUFFIX}")
        ]


def _find_record(path: Path) -> Path | None:
    """Return the path of the record for `path`, or None if no view belongs there."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (a subdirectory may be a symbolic link)
    if path.name in _FILE_SIGNATURES:
        directory = path.parent
    elif path.parent.name in _SUBDIRECTORIES:
        directory = path.parents[1]
    else:
        return None
    if not ((directory / MANIFEST).exists() and (directory / "replicas").is_dir()):
        return None
    return _open_registry(directory) / f"{path.relative_to(directory)}{_RECORD_SUFFIX}"


def _open_registry(directory: Path) -> Path:
    """Return the registry of `directory`. A new one records the views that are already there."""
    registry = directory / _REGISTRY
    if not registry.exists():
        registry.mkdir(exist_ok=True)
        for path in _find_unrecorded_views(directory):
            record = registry / f"{path.relative_to(directory)}{_RECORD_SUFFIX}"
            _write_record(record, _UNKNOWN_DIGEST)
    return registry


def _find_unrecorded_views(directory: Path) -> Iterator[Path]:
    for name, signature in _FILE_SIGNATURES.items():
        if (path := directory / name).is_file() and re.search(signature, path.read_bytes()):
            yield path
    for name in _SUBDIRECTORIES:
        yield from (p for p in directory.glob(f"{name}/*") if _UNRECORDED_NAME.fullmatch(p.name))


def _write_record(record: Path, content_digest: str) -> None:
    record.parent.mkdir(exist_ok=True)
    record.write_text(content_digest)


def _read_record(record: Path) -> str | None:
    return record.read_text(errors="replace") if record.exists() else None


def _is_unmodified(path: Path, record: Path) -> bool:
    return _read_record(record) == compute_digest(path.read_bytes())


def _rename_as_stale(path: Path) -> Path:
    """Rename `path` to a name that has its digest, so that no other content is overwritten."""
    return path.replace(
        path.with_name(f"{path.name}.{compute_digest(path.read_bytes())[:8]}.stale")
    )
