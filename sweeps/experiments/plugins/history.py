"""Select the generation of each experiment on user code that a run may reuse; record its inputs.

The inputs are known only after the code has run, so they cannot be hashed into its first keys.
Instead, the results directory lists the inputs behind each generation of keys. A run uses a
generation whose inputs are all unchanged, or else starts a new one.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import Field, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol

from lrtrain.core.errors import InputError
from sweeps.core.cells import Cell, Origin
from sweeps.core.chunks import FinishedChunk
from sweeps.core.files import write_atomically
from sweeps.core.messages import escape_unprintable, print_message
from sweeps.experiments.plugins.dependencies import digest_dependencies, select_file_kind
from sweeps.experiments.plugins.generations import Generation, TrackedInput
from sweeps.experiments.plugins.inputs import (
    HISTORY_FILE,
    InputKind,
    compute_digest,
    digest_source,
    find_files,
)
from sweeps.experiments.plugins.lookup import ResolvedPlugin, get_working_directory
from sweeps.experiments.plugins.modules import ModuleFile
from sweeps.store.parts import list_parts

_MAX_LISTED_CHANGES = 5

type _Key = tuple[str, str, str | None]
"""A trainer's name, the digest of its code, and an identifier of its inputs."""


class TrackedExperiment(Protocol):
    """The dataclass of a function or a command, whose code and inputs are tracked."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def name(self) -> str: ...

    @property
    def origin(self) -> Origin: ...

    @property
    def dependencies(self) -> tuple[str, ...]: ...

    @property
    def module_files(self) -> dict[str, ModuleFile]: ...


@dataclass(frozen=True)
class _UserCode:
    """A Python trainer, a function or a command, as it is now."""

    name: str
    origin: Origin
    dependencies: tuple[str, ...]
    files: dict[str, ModuleFile]

    @property
    def ignores_comments(self) -> bool:
        """Whether comments in `dependencies` are ignored. A trainer's stored keys cover them."""
        return self.origin.kind is not None

    def digest_dependencies(self) -> str | None:
        return digest_dependencies(self.dependencies, self.ignores_comments)


@dataclass
class _Selection:
    code: _UserCode
    stored: Generation
    """The generation whose keys the run uses."""
    current: Generation
    """The generation of the current code and inputs. It is `stored`, unless that is stale."""
    written_paths: set[str] = field(default_factory=set)
    has_changed_variable: bool = False


class InputHistory:
    """The generations of the user code whose results are in `output_directory`.

    With `force`, each selection starts a new generation. With `reuse_stale`, it uses a stored one
    even if the code or an input has changed, for this run only.
    """

    def __init__(
        self, output_directory: Path, force: bool = False, reuse_stale: bool = False
    ) -> None:
        if force and reuse_stale:
            raise InputError("force and reuse_stale contradict each other; use only one of them")
        self.notes: list[str] = []
        """Warnings, and the reasons why trainers are computed again."""
        self._is_forced, self._reuses_stale = force, reuse_stale
        self._path = output_directory.absolute() / HISTORY_FILE
        self._content = self._read_content()
        self._selections: dict[_Key, _Selection] = {}
        self._selected: dict[_Key, Generation] = {}
        """By the key of the current code and `dependencies`, which several entries may share."""
        try:
            fields = json.loads(self._content)
            self._salt = fields["salt"]
            self._generations = [_parse_generation(**entry) for entry in fields["generations"]]
        except (ValueError, KeyError, TypeError, AttributeError):
            # The inputs of any stored replicas are unknown, so their keys must not recur.
            names = [path.name for path in list_parts(output_directory, "replicas")]
            self._salt, self._generations = compute_digest(names) if names else None, []

    def select_plugin(self, plugin: ResolvedPlugin) -> ResolvedPlugin:
        """Return the Python trainer `plugin` with the origin under which its runs are stored."""
        assert plugin.origin
        assert plugin.source
        name, files = plugin.subject.name, plugin.source.files
        code = _UserCode(name, plugin.origin, plugin.dependencies, files)
        return replace(plugin, origin=self._select_origin(code))

    def select_experiment[T: TrackedExperiment](self, experiment: T) -> T:
        """Return `experiment` with the origin under which its runs are stored."""
        name, files = experiment.name, experiment.module_files
        code = _UserCode(name, experiment.origin, experiment.dependencies, files)
        return replace(experiment, origin=self._select_origin(code))

    @contextmanager
    def record_inputs(self) -> Iterator[None]:
        """Keep the file current during a run, which holds the lock on the results directory.

        Raise `InputError` if another process has written the file since it was read.
        """
        if self._selections and self._read_content() != self._content:
            raise InputError(
                f"another process has just run a study in {self._path.parent}; run this one again"
            )
        self._write_content()
        try:
            yield
            for selection in self._selections.values():
                selection.current.is_finished = True
        finally:
            for selection in self._selections.values():
                selection.current.update_outputs(selection.written_paths)
            self._write_content()

    def record_result(self, result: FinishedChunk) -> str | None:
        """Record the inputs of `result`, if it has any. Return why it must not be stored, if so."""
        cell, accesses = result.chunk.cell, result.batch.accesses
        origin = cell.plugin
        selection = origin and self._selections.get((cell.trainer, origin.digest, origin.inputs))
        if not selection:
            return None
        generation, conflict = selection.current, None
        input_count = len(generation.inputs)
        if accesses:
            selection.written_paths |= accesses.writes
            conflict = generation.merge_accesses(accesses, selection.written_paths)
            if accesses.changed_variable and not selection.has_changed_variable:
                selection.has_changed_variable = True
                print_message(_describe_changed_variable(cell.trainer, accesses.changed_variable))
        if selection.code.digest_dependencies() != generation.declared:
            conflict = conflict or "a file that matches its dependencies changed"
        if selection.stored is not generation and not selection.stored.is_superseded:
            selection.stored.is_superseded = True
            self._write_content()
        if conflict or len(generation.inputs) > input_count:
            self._write_content()
        return conflict and (
            f"Its replicas saw different inputs: {escape_unprintable(conflict)} during the run. "
            "The later replicas were discarded; run the study again.\n"
        )

    def check_unchanged(self, cell: Cell) -> None:
        """Raise `InputError` if an input of the stored `cell` has changed."""
        assert cell.plugin
        key = cell.trainer, cell.plugin.digest, cell.plugin.inputs
        for generation in self._generations:
            is_match = (generation.trainer, generation.code, generation.id) == key
            if is_match and (changes := generation.find_changes(_get_directories(cell.plugin))):
                raise InputError(
                    f"an input of {cell.trainer} has changed since these results were computed "
                    f"({_join_changes(changes)}); run the study again"
                )

    def _select_origin(self, code: _UserCode) -> Origin:
        key = code.name, code.origin.digest, code.digest_dependencies()
        if key not in self._selected:
            self.notes += (
                f"Warning: no file matches {escape_unprintable(glob)}, a dependency of {code.name}."
                for glob in code.dependencies
                if not find_files([glob])
            )
            selection = self._create_selection(code, key)
            stored = self._selected[key] = selection.stored
            self._selections[code.name, stored.code, stored.id] = selection
            self._generations = [*(g for g in self._generations if g is not stored), stored]
        return replace(code.origin, digest=self._selected[key].code, inputs=self._selected[key].id)

    def _create_selection(self, code: _UserCode, key: _Key) -> _Selection:
        directories = _get_directories(code.origin)
        ordinal = sum(name == code.name for name, *_ in self._selected)
        candidates = [g for g in self._generations[::-1] if (g.trainer, g.code, g.declared) == key]
        unused = [g for g in self._generations[::-1] if g not in self._selected.values()]
        # A generation with few inputs may have terminated before it read the others.
        unchanged = (
            generation
            for generation in sorted(candidates, key=lambda generation: -len(generation.inputs))
            if generation in unused
            and not (generation.is_superseded or generation.find_changes(directories))
        )
        if self._is_forced:
            for generation in unchanged:
                generation.is_superseded = True
        current = next(unchanged, None) or self._create_generation(code, key, len(candidates))
        current.relocate_inputs(directories)
        current.ordinal = ordinal
        earlier = [g for g in unused if (g.trainer, g.ordinal) == (code.name, ordinal)]
        if self._reuses_stale and not current.is_finished:
            stale = next((g for g in earlier if g.is_finished), next(iter(earlier), current))
            if stale is not current:
                changes = _describe_changes(stale, current, code)
                self.notes.append(f"{code.name} reuses stale runs, although {changes}.")
                return _Selection(code, stale, current)
        if earlier and current not in earlier:
            reason = "force is set" if self._is_forced else None
            reason = reason or _describe_changes(earlier[0], current, code)
            self.notes.append(f"{code.name} is computed again: {reason}.")
        return _Selection(code, current, current)

    def _create_generation(self, code: _UserCode, key: _Key, index: int) -> Generation:
        name, digest, declared = key
        generation = Generation(
            trainer=name,
            code=digest,
            declared=declared,
            id=compute_digest((declared, self._salt, index)) if index or self._salt else declared,
            modules={module: digest_source(file.content) for module, file in code.files.items()},
            directories=_get_directories(code.origin),
            is_finished=False,
        )
        for file in find_files(code.dependencies):
            kind = select_file_kind(file, code.ignores_comments)
            value = kind.compute_value(file)
            generation.inputs[f"{kind} {file}"] = TrackedInput(kind, file, value, value)
        return generation

    def _read_content(self) -> bytes:
        with suppress(OSError):
            return self._path.read_bytes()
        return b""

    def _write_content(self) -> None:
        if self._selections:
            fields = {"salt": self._salt, "generations": self._generations}
            if (content := json.dumps(fields, default=vars).encode()) != self._content:
                write_atomically(self._path, content)
                self._content = content


def _describe_changes(previous: Generation, current: Generation, code: _UserCode) -> str:
    changes = []
    if previous.code != current.code:
        is_command = code.origin.kind == "command"
        changes = [
            f"the code in {Path(file.path).name} changed"
            for name, file in code.files.items()
            if previous.modules.get(name) != current.modules[name]
        ] or [f"{'its command' if is_command else 'its code or a variable that it reads'} changed"]
    changes += previous.find_changes(current.directories)
    if previous.declared != current.declared:
        added = (entry.name for key, entry in current.inputs.items() if key not in previous.inputs)
        changes += (f"{name} is a new dependency" for name in added)
    if previous.is_superseded and not changes:
        return "reuse_stale has mixed its stored runs with those of another version"
    return _join_changes(changes or ["its dependencies changed"])


def _describe_changed_variable(trainer: str, variable: str) -> str:
    return escape_unprintable(
        f"{trainer} may have changed the module-level variable {variable}, so its code is imported "
        "again for each replica. To compute a value once per worker, use functools.cache; derive "
        "anything random from seed."
    )


def _get_directories(origin: Origin) -> list[str]:
    working_directory = get_working_directory(origin)
    return [working_directory, str(Path(origin.file).parent) if origin.file else working_directory]


def _join_changes(changes: list[str]) -> str:
    omitted_count = len(changes) - _MAX_LISTED_CHANGES
    suffix = f", and {omitted_count:,} more" if omitted_count > 0 else ""
    return escape_unprintable(", ".join(changes[:_MAX_LISTED_CHANGES]) + suffix)


def _parse_generation(inputs: dict[str, dict[str, Any]], **fields: Any) -> Generation:
    entries = {k: TrackedInput(InputKind(v.pop("kind")), **v) for k, v in inputs.items()}
    return Generation(inputs=entries, **fields)
