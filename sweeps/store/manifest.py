"""Reading and writing `study.json`, and recognizing a results directory without it."""

import json
import math
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from lrtrain.core.errors import InputError
from sweeps.core.cells import Cell, Study
from sweeps.core.faults import Fault
from sweeps.core.files import write_atomically
from sweeps.core.search_records import Trial
from sweeps.store import parts
from sweeps.store.archive import deserialize_value
from sweeps.store.schemas import FORMAT_NAME, FORMAT_VERSION, MANIFEST, READABLE_VERSIONS

_OMITTED_IF_NONE = (
    "plugin",
    "problem_file",
    "planned_trials",
    "kind",
    "arguments",
    "pruning_rule",
    "pruned_step",
)
_SIGNATURE = json.dumps({"format": FORMAT_NAME}).removesuffix("}").encode()
_CHECKSUM_KEY = "manifest"
"""The checksum is an entry of `versions`, where releases that do not verify it accept any key."""
_BLANK_CHECKSUM = "0" * len(parts.compute_digest(b""))


@dataclass(frozen=True)
class Manifest:
    """The contents of `study.json`, which describes the latest run."""

    id: str
    """Created with the directory. It identifies the study in MLflow even after a move."""
    folder: str
    """The absolute path of the directory when the manifest was written."""
    experiment: str
    """The study's original name, which its MLflow experiment keeps."""
    versions: dict[str, str]
    study: Study

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read and verify the manifest in `directory`.

        Raise Fault if it is damaged or missing in a results directory, which a run repairs.
        Raise InputError if `directory` is not a results directory, or has a newer format.
        """
        path, content = directory / MANIFEST, b""
        try:
            content = path.read_bytes()
            fields = json.loads(content)
            version = fields.pop("format_version")
            if fields.pop("format") != FORMAT_NAME or version < READABLE_VERSIONS.start:
                raise ValueError
            if version in READABLE_VERSIONS:
                _verify_checksum(content, fields["versions"].pop(_CHECKSUM_KEY, None))
                manifest: Self = deserialize_value(cls, fields)
                return manifest
        except OSError as error:
            if not (isinstance(error, FileNotFoundError) and parts.has_intact_part(directory)):
                raise InputError(
                    f"{directory} holds no study ({MANIFEST}: {error.strerror}); "
                    "name a directory that `sweeps run` wrote"
                ) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            if not (content.startswith(_SIGNATURE) or parts.has_intact_part(directory)):
                raise InputError(
                    f"{path} is not a manifest that `sweeps run` wrote; use another directory"
                ) from None
        else:
            raise InputError(
                f"{path} is in store format {version}, and this lrtrain reads format "
                f"{FORMAT_VERSION}; upgrade lrtrain, or if no later release wrote it, delete that "
                "file and run the study again"
            )
        raise Fault(
            f"{path} is damaged or missing. Run the study again: that rebuilds it and reuses the "
            "stored replicas"
        )

    def is_copied_to(self, directory: Path) -> bool:
        """Return whether `directory` is a copy, which is a new study, rather than a move."""
        original = Path(self.folder)
        try:
            return not original.samefile(directory) and Manifest.read(original).id == self.id
        except (OSError, InputError, Fault):
            return False

    def get_id(self, directory: Path) -> str:
        """Return the id of the study in `directory`, which is a new one if that is a copy."""
        if not self.is_copied_to(directory):
            return self.id
        return parts.compute_digest(f"{self.id} {directory.resolve()}".encode())

    def relocate_plugins(self, directory: Path) -> Self:
        """Return the manifest with the new paths of plug-in files that moved with `directory`."""
        if str(resolved := directory.resolve()) == self.folder:
            return self

        @cache
        def relocate_file(file: str | None) -> str | None:
            if file is None:
                return None
            new_file = os.path.normpath(resolved / os.path.relpath(file, self.folder))
            return next(filter(os.path.isfile, (file, new_file)), file)

        def relocate_cell(cell: Cell) -> Cell:
            plugin = cell.plugin and replace(cell.plugin, file=relocate_file(cell.plugin.file))
            return replace(cell, plugin=plugin, problem_file=relocate_file(cell.problem_file))

        cells = [relocate_cell(c) if c.plugin or c.problem_file else c for c in self.study.cells]
        return replace(self, study=replace(self.study, cells=cells))

    def write(self, directory: Path) -> None:
        """Atomically write the manifest and its checksum into `directory`."""
        fields = {"format": FORMAT_NAME, "format_version": FORMAT_VERSION} | vars(self)
        fields["versions"] = self.versions | {_CHECKSUM_KEY: _BLANK_CHECKSUM}
        content = json.dumps(fields, default=_get_serialized_fields).encode()
        content = _replace_checksum(content, _BLANK_CHECKSUM, parts.compute_digest(content))
        write_atomically(directory / MANIFEST, content)


def _verify_checksum(content: bytes, checksum: str | None) -> None:
    """Raise ValueError unless `checksum` matches. Releases up to 0.3.0 wrote none."""
    if checksum:
        parts.verify_digest(_replace_checksum(content, checksum, _BLANK_CHECKSUM), checksum)


def _replace_checksum(content: bytes, old: str, new: str) -> bytes:
    old_entry, new_entry = (f'"{_CHECKSUM_KEY}": "{value}"'.encode() for value in (old, new))
    return content.replace(old_entry, new_entry, 1)


def _get_serialized_fields(value: object) -> dict[str, object]:
    """Omit unused optional fields, which most cells have."""
    fields = {k: v for k, v in vars(value).items() if v is not None or k not in _OMITTED_IF_NONE}
    if isinstance(value, Trial) and not math.isfinite(value.score):
        fields["score"] = json.dumps(value.score)  # as a string, since JSON has no such number
    return fields
