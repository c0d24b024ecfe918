"""The inputs that all stored replicas of one Python trainer, function or command have in common."""

import glob
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from sweeps.experiments.plugins.inputs import Access, Accesses, InputKind


@dataclass
class TrackedInput:
    kind: InputKind
    name: str
    value: str | None
    """The value that the driver must observe for stored replicas to be reused."""
    worker_value: str | None
    """The value expected on workers. It differs from `value` if only cluster nodes have it."""
    is_output: bool = False
    """Whether the trainer also writes it, so that it may change during a run or be deleted."""


@dataclass(eq=False)
class Generation:
    """One version of a trainer's code and inputs. Each generation has distinct cell keys."""

    trainer: str
    code: str
    """The digest of its source."""
    declared: str | None
    """The digest of the files that match its `dependencies`."""
    id: str | None
    """The value of `Origin.inputs` in its cell keys."""
    modules: dict[str, str]
    """The digest of each source file, by module name."""
    directories: list[str]
    """The working directory and the plug-in's directory, when it was last used."""
    inputs: dict[str, TrackedInput] = field(default_factory=dict)
    is_retired: bool = False
    """Whether an input changed on a node, which the driver cannot observe."""
    is_superseded: bool = False
    """Whether `force` replaced it, or `reuse_stale` added replicas of other code or inputs."""
    is_finished: bool = True
    """Whether a run that used it has ended normally."""
    ordinal: int = 0
    """The number of earlier trainers with the same name in the study that last used it."""

    def find_changes(self, directories: list[str]) -> list[str]:
        """Return a description of each input that has changed, for a run in `directories`."""
        changes = [
            _describe_change(entry, value)
            for entry, value in self._locate_inputs(directories)
            if value != entry.value and not (entry.is_output and value is None)
        ]
        return list(dict.fromkeys(changes)) or ["an input changed on a node"] * self.is_retired

    def relocate_inputs(self, directories: list[str]) -> None:
        """Rewrite the absolute paths of the inputs if `directories` have moved."""
        if directories != self.directories:
            relocated = [entry for entry, _ in self._locate_inputs(directories)]
            self.inputs = {f"{entry.kind} {entry.name}": entry for entry in relocated}
            self.directories = directories

    def merge_accesses(self, accesses: Accesses, written_paths: set[str]) -> str | None:
        """Add a chunk's `accesses`. Return a description of any conflict with earlier replicas.

        `written_paths` holds every path that the trainer has written during this run.
        """
        is_remote = accesses.host != socket.gethostname()
        modified_names = {access.name for access in accesses.reads if access.is_modified}
        for access in sorted(accesses.reads, key=lambda access: access.is_modified):
            key = f"{access.kind} {access.name}"
            if (entry := self.inputs.get(key)) is None:
                self.inputs[key] = entry = self._create_input(access, is_remote)
                entry.is_output = access.is_modified or self._is_written(entry, written_paths)
            if access.value == entry.worker_value:
                continue
            is_written = self._is_written(entry, written_paths)
            if entry.kind.is_content:  # once a replica has relied on it, it must not change
                is_expected = entry.is_output and (is_written or access.name in modified_names)
            else:
                is_expected = entry.is_output or is_written
            if is_expected:
                entry.is_output, entry.worker_value = True, access.value
            elif is_remote and None in (access.value, entry.worker_value):  # a node may lack it
                entry.worker_value = entry.worker_value or access.value
            else:
                self.is_retired = self._compute_value(entry) == entry.value
                return _describe_change(replace(entry, value=entry.worker_value), access.value)
        return None

    def update_outputs(self, written_paths: set[str]) -> None:
        """Accept the current values of the inputs that are outputs too, given `written_paths`."""
        for entry in self.inputs.values():
            if not entry.kind.is_content and self._is_written(entry, written_paths):
                entry.is_output = True
            if entry.is_output and (value := self._compute_value(entry)):
                entry.value = entry.worker_value = value

    def _create_input(self, access: Access, is_remote: bool) -> TrackedInput:
        entry = TrackedInput(access.kind, access.name, access.value, access.value)
        if is_remote or not access.kind.is_path:
            value = self._compute_value(entry)
            if not (access.kind.is_path and value and access.value):
                entry.value = value
        return entry

    def _compute_value(self, entry: TrackedInput) -> str | None:
        return entry.kind.compute_value(entry.name, self.directories[0])

    def _is_written(self, entry: TrackedInput, written_paths: set[str]) -> bool:
        location = os.path.normpath(entry.kind.locate_name(entry.name, self.directories[0]))
        if entry.kind is InputKind.LISTING:
            return any(fnmatchcase(path, location.replace("**/", "*")) for path in written_paths)
        return entry.kind.is_path and location in written_paths

    def _locate_inputs(self, directories: list[str]) -> Iterator[tuple[TrackedInput, str | None]]:
        """Yield each input with its current value, under each name that it may now have.

        An absolute path may be a constant, or may follow the working directory or `__file__`. So
        after one of these has moved, every candidate path that exists must be unchanged.
        """
        moves = {(a, b) for a, b in zip(self.directories, directories, strict=True) if a != b}
        for entry in self.inputs.values():
            names, path = [entry.name], Path(entry.name)
            for move in moves:
                old, new = map(glob.escape, move) if entry.kind is InputKind.LISTING else move
                if path.is_relative_to(old):
                    names.append(str(new / path.relative_to(old)))
            values = {name: entry.kind.compute_value(name, directories[0]) for name in names}
            existing = {name: value for name, value in values.items() if value}
            for name, value in (existing or values).items():
                yield replace(entry, name=name), value


def _describe_change(entry: TrackedInput, value: str | None) -> str:
    if entry.kind is InputKind.DISTRIBUTION and entry.value and value:
        return f"{entry.name} changed from version {entry.value} to {value}"
    if not entry.kind.is_path:
        return f"{entry.name} was {'installed' if value else 'uninstalled'}"
    name = entry.name.removeprefix(f"{Path.cwd()}{os.sep}")
    if entry.kind is InputKind.LISTING:
        return f"the files that match {name} changed"
    return f"{name} {'changed' if entry.value and value else 'appeared' if value else 'is missing'}"
