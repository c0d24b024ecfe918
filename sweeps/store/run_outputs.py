"""The files and the captured output of runs, in a results directory.

Each file is recorded with its size and modification time before it arrives. Only a file that still
matches its record is ever deleted, so a user's own files and edits are safe.
"""

import io
import json
import shutil
import tarfile
import uuid
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sweeps.core.chunks import RunOutput
from sweeps.core.files import list_files, write_atomically
from sweeps.core.messages import print_message
from sweeps.store.schemas import OUTPUTS

LOG_NAME = "output.log"
_ALTERNATIVE_LOG_NAME = "output.captured.log"
"""For a run that wrote an `output.log` of its own."""
_STAGING, _RECORDS = ".staging", ".outputs.jsonl"
_KEPT_STREAMS = {"all": range(2**31), "best": range(1), "none": range(0)}


class _Record(NamedTuple):
    cell_key: str
    replica: int
    signatures: dict[str, list[int]]
    """The size and the modification time of each kept file, by relative path."""
    has_files: bool
    """Whether the run wrote any, kept or not."""
    is_failed: bool


def get_run_directory(directory: Path, cell_key: str, index: int) -> Path:
    """Return where the results `directory` keeps the files of replica `index` of `cell_key`."""
    return directory / OUTPUTS / cell_key / str(index)


def get_log_path(directory: Path, cell_key: str, index: int) -> Path:
    """Return the captured output of replica `index` of `cell_key` in the results `directory`.

    The log of a failed run ends with the reason. A run that printed nothing has none.
    """
    path = get_run_directory(directory, cell_key, index) / _ALTERNATIVE_LOG_NAME
    return path if path.exists() else path.with_name(LOG_NAME)


def get_staging_root(directory: Path) -> Path:
    """Return where runs write, on the file system of the results `directory`, until they end."""
    return directory.absolute() / _STAGING


def get_kept_streams(keep_outputs: str) -> range:
    """Return the seed streams whose runs' outputs are stored under `keep_outputs`."""
    return _KEPT_STREAMS[keep_outputs]


class OutputStore:
    """Adds and removes the outputs of runs in the results `directory`, which is locked."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._records_path = directory, directory / _RECORDS
        self._records: dict[tuple[str, int], _Record] = {}
        with suppress(FileNotFoundError):
            for line in self._records_path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a kill may have cut the line short
                    record = _Record(*json.loads(line))
                    self._records[record.cell_key, record.replica] = record
        self.clear_staging()

    @property
    def has_records(self) -> bool:
        return bool(self._records)

    def add_output(self, cell_key: str, index: int, output: RunOutput, is_failed: bool) -> None:
        """Store `output` for replica `index` of `cell_key`. If `is_failed`, pruning keeps it."""
        previous = self._records.get((cell_key, index))
        if previous:
            self._delete_files(previous)
        staged = self._stage_output(output)
        if staged or previous or output.has_files:
            signatures = _compute_signatures(staged) if staged else {}
            record = _Record(cell_key, index, signatures, output.has_files, is_failed)
            self._records[cell_key, index] = record
            with self._records_path.open("a") as file:
                file.write(f"\n{json.dumps(record)}")
        if staged:
            target = get_run_directory(self._directory, cell_key, index)
            if target.exists():
                backup = target.rename(f"{target}.{uuid.uuid4().hex[:8]}.stale")
                print_message(
                    f"{target} may hold your own files, so it was renamed to {backup.name}."
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staged, target)

    def discard_files(self, output: RunOutput) -> None:
        """Delete the staged files of `output`, which is not stored."""
        if isinstance(output.files, Path):
            shutil.rmtree(output.files, ignore_errors=True)

    def has_lost_files(self, cell_key: str, index: int) -> bool:
        """Return whether replica `index` of `cell_key` wrote files that are no longer kept."""
        record = self._records.get((cell_key, index))
        if not (record and record.has_files):
            return False
        is_discarded = not record.signatures or (record.is_failed and len(record.signatures) == 1)
        return is_discarded or not get_run_directory(self._directory, cell_key, index).exists()

    def prune_outputs(self, kept_keys: Container[str]) -> None:
        """Delete the outputs of the cells that are not in `kept_keys`, apart from failed runs."""
        pruned = [
            record
            for record in self._records.values()
            if record.signatures and not (record.is_failed or record.cell_key in kept_keys)
        ]
        for record in pruned:
            self._delete_files(record)
            self._records[record.cell_key, record.replica] = record._replace(signatures={})
        if pruned:
            records = (r for r in self._records.values() if r.signatures or r.has_files)
            write_atomically(self._records_path, "\n".join(map(json.dumps, records)).encode())

    def clear_staging(self) -> None:
        """Delete the files of runs that were interrupted."""
        shutil.rmtree(get_staging_root(self._directory), ignore_errors=True)

    def _stage_output(self, output: RunOutput) -> Path | None:
        """Return a directory with the files and the log of `output`, if it has either."""
        if isinstance(output.files, Path):
            staged = output.files
        elif output.files or output.log:
            (staged := get_staging_root(self._directory) / uuid.uuid4().hex).mkdir(parents=True)
        else:
            return None
        if isinstance(output.files, bytes):
            with tarfile.open(fileobj=io.BytesIO(output.files)) as archive:
                archive.extractall(staged, filter="data")
        if output.log:
            is_taken = (staged / LOG_NAME).exists(follow_symlinks=False)
            (staged / (_ALTERNATIVE_LOG_NAME if is_taken else LOG_NAME)).write_bytes(output.log)
        return staged

    def _delete_files(self, record: _Record) -> None:
        directory = get_run_directory(self._directory, record.cell_key, record.replica)
        for name, signature in _compute_signatures(directory).items():
            if record.signatures.get(name) == signature:
                (directory / name).unlink()
        subdirectories = [path for path, *_ in directory.walk(top_down=False)]
        for path in (*subdirectories, *directory.parents[:2]):
            with suppress(OSError):  # it is not empty
                path.rmdir()


def _compute_signatures(directory: Path) -> dict[str, list[int]]:
    statuses = {str(path.relative_to(directory)): path.lstat() for path in list_files(directory)}
    return {name: [status.st_size, status.st_mtime_ns] for name, status in statuses.items()}
