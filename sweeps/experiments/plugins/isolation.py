"""Run each replica of user code from the state that a fresh import would leave."""

import inspect
import logging
import math
import os
import socket
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext, suppress
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from lrtrain.core.fingerprint import is_local_function, is_local_module
from lrtrain.plugin.python_trainer import (
    PythonTrainer,
    keep_global_generators,
    seed_global_generators,
)
from sweeps.core.cells import Origin
from sweeps.experiments.plugins.audit_hook import get_recorder, record_accesses, start_recording
from sweeps.experiments.plugins.caches import CacheMonitor
from sweeps.experiments.plugins.child_processes import run_as_main
from sweeps.experiments.plugins.inputs import Access, Accesses, InputKind
from sweeps.experiments.plugins.libraries import describe_libraries
from sweeps.experiments.plugins.lookup import get_working_directory
from sweeps.experiments.plugins.modules import ModuleFile, ModuleImporter, find_top_level_spec
from sweeps.experiments.plugins.recording import Recorder
from sweeps.experiments.plugins.sources import (
    Definitions,
    FrozenValue,
    Source,
    load_frozen_value,
    run_with_importer,
)
from sweeps.experiments.plugins.state import Snapshot, derive_seed, seed_generator

_LIBRARY_CHECK_SECONDS = 1.0
"""The interval at which a worker checks that no library has been installed or replaced."""

_worker_runners: "dict[tuple[Origin, str], ReplicaRunner]" = {}


class _PluginInstance(ModuleImporter):
    """One import of a source, with a snapshot of each module after its import."""

    def __init__(self, source: Source) -> None:
        super().__init__(dict(source.files), Path(source.directory).absolute())
        self.main = ModuleType("__main__")
        self.exports: dict[str, Any] = {}
        self.definitions: Definitions = {}
        self.seed = 0
        self._source = source
        self._generator_labels: dict[Any, str] = {}
        self._caches = CacheMonitor(self._generator_labels)
        self._snapshots: list[Snapshot] = []
        self._import_depth = 0
        self._imported: list[tuple[str, dict[str, Any], dict[str, Any]]] = []
        self._log_handlers: list[tuple[logging.Logger, logging.Handler]] = []

    @property
    def snapshots(self) -> list[Snapshot]:
        """One for each imported module, and for each entry that a replica added to a cache."""
        return [*self._snapshots, *self._caches.snapshots]

    def find_change(self) -> str | None:
        """Return the name of a variable that a later replica must not see as it is, or None."""
        changes = filter(None, map(Snapshot.find_change, self.snapshots))
        return self._caches.dependent_name or next(changes, None)

    def load_exports(self) -> None:
        if "torch" in self._source.imported_names:  # keeps its import out of the first replica
            with suppress(ImportError):
                import_module("torch")
        with self._isolate_import():
            self.exports, self.definitions = self._source.load_exports()
            vars(self.main).update(self.definitions.get("__main__", {}))
            if isinstance(self._source.entry, bytes):
                name, value = next(iter(self.exports.items()))
                function = value.function if isinstance(value, PythonTrainer) else value
                inner = inspect.unwrap(function)
                namespace = inner.__globals__ if is_local_function(inner) else {}
                extra = {self._source.function_name or name: function}
                self._imported.append(("__main__", namespace, extra))

    def remove_log_handlers(self) -> None:
        """Remove the handlers that its modules added, which another import would duplicate."""
        for logger, handler in self._log_handlers:
            logger.removeHandler(handler)
            handler.close()

    def seed_generators(self, seed: int) -> None:
        self.seed = seed
        for generator, label in self._generator_labels.items():
            seed_generator(generator, seed, label)

    def add_module(self, name: str, file: ModuleFile) -> None:
        """Add a module that the driver has not copied, and record it as an input."""
        super().add_module(name, file)
        if (recorder := get_recorder()) and file.content:
            recorder.add_read(InputKind.MODULE, file.path)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (recorder := get_recorder()) and not path:
            recorder.add_import(name)
        if name == "torch" and name not in self.files and (spec := find_top_level_spec(name, None)):
            return self._seed_after_import(spec)
        return super().find_spec(name, path, target)

    def exec_module(self, module: ModuleType) -> None:
        with self._isolate_import():
            super().exec_module(module)
            # A process pool pickles by name, so each name must resolve to the copy in use.
            vars(module).update(self.definitions.get(module.__name__, {}))
            self._imported.append((module.__name__, vars(module), {}))

    def _seed_after_import(self, spec: ModuleSpec) -> ModuleSpec:
        """Return PyTorch's `spec`, changed to seed it even if only a library imports it."""
        loader: Any = spec.loader

        def execute_and_seed(torch: Any) -> None:
            del loader.exec_module
            loader.exec_module(torch)
            torch.manual_seed(0 if self._import_depth else self.seed)

        loader.exec_module = execute_and_seed
        return spec

    def _may_copy(self, name: str, path: Sequence[str] | None) -> bool:
        return name.partition(".")[0] in self.files if path else super()._may_copy(name, path)

    @contextmanager
    def _isolate_import(self) -> Iterator[None]:
        """Make an import independent of the replica during which it happens."""
        self._import_depth += 1
        try:
            if self._import_depth > 1:
                yield
                return
            log_handlers = _list_log_handlers()
            with _fork_global_generators(), self._caches.monitor_new_caches():
                yield
                self._take_snapshots()
            self._log_handlers += _list_log_handlers() - log_handlers
        finally:
            self._import_depth -= 1

    def _take_snapshots(self) -> None:
        for name, namespace, extra in self._imported:
            self._snapshots.append(snapshot := Snapshot(namespace, extra))
            for index, generator in enumerate(snapshot.generators):
                if generator not in self._generator_labels:
                    self._generator_labels[generator] = label = f"{name} {index}"
                    seed_generator(generator, self.seed, label)
        self._imported.clear()


class ReplicaRunner:
    """A runner that reimports `source` whenever a replica may have changed module-level state.

    Replicas start in the working directory of `origin`. With `is_recording`, their inputs are
    collected.
    """

    def __init__(self, source: Source, origin: Origin, is_recording: bool) -> None:
        self._source, self._is_recording = source, is_recording
        self._directory = self._import_directory = get_working_directory(origin)
        self._log_file = str(Path(tempfile.gettempdir(), f"sweeps-accesses-{uuid.uuid4().hex}"))
        self._instance: _PluginInstance | None = None
        self._is_instance_clean = False
        self._import_environment: dict[str, str] = {}
        self._import_reads: set[Access] = set()
        self._reads: set[Access] = set()
        self._writes: set[str] = set()
        self._imports: set[str] = set()
        self._libraries: set[Access] = set()
        self._described_imports: set[str] | None = None
        self._library_check_time = -math.inf
        self._changed_variable: str | None = None
        self.overhead_seconds = 0.0
        """The time that the current chunk has spent on checking and resetting state."""

    @contextmanager
    def record_chunk(self) -> Iterator[dict[str, Any]]:
        """Enclose the replicas of one chunk, and yield the exports of the source.

        An exception gets the attribute `recorded_accesses`, as a failure depends on inputs too.
        """
        if time.monotonic() > self._library_check_time + _LIBRARY_CHECK_SECONDS:
            invalidate_caches()
            self._library_check_time, self._described_imports = time.monotonic(), None
        self.overhead_seconds, self._reads, self._writes = 0.0, set(), set()
        for access in self._import_reads:
            if access.value != access.kind.compute_value(access.name, self._directory):
                self._is_instance_clean = False
        try:
            exports = self._get_clean_instance().exports
            self._reads |= self._import_reads
            yield exports
        except BaseException as error:
            vars(error)["recorded_accesses"] = self.collect_accesses()
            raise

    @contextmanager
    def enter_replica(self, seed: int) -> Iterator[dict[str, Any]]:
        """Enclose one replica with all generators seeded from `seed`, and yield the exports."""
        start_time = time.perf_counter()
        instance = self._get_clean_instance()
        snapshot_count, self._is_instance_clean = len(instance.snapshots), False
        instance.seed_generators(seed)
        with self._enter_instance(instance, self._import_directory) as recorder:
            os.environ.update(self._import_environment)
            environment = _copy_environment()
            seed_global_generators(seed)
            if torch := sys.modules.get("torch"):
                torch.manual_seed(seed)
            self.overhead_seconds += time.perf_counter() - start_time
            try:
                yield instance.exports
            finally:
                start_time = time.perf_counter()
                changed = instance.find_change()
                has_loaded = len(instance.snapshots) > snapshot_count
                if has_loaded and not changed and _copy_environment() != environment:
                    changed = "os.environ"
                self._changed_variable = self._changed_variable or changed
                self._is_instance_clean = not (changed or has_loaded)
        if has_loaded:  # a local module or a cache entry, whose inputs later replicas share
            self._import_reads |= recorder.reads
            self._is_instance_clean = not changed
        self.overhead_seconds += time.perf_counter() - start_time

    def load_value(self, value: FrozenValue) -> Any:
        """Return a new copy of `value` for the current replica."""
        assert self._instance
        self._imports.update(name.partition(".")[0] for name in value.library_names)
        return load_frozen_value(value, self._instance.definitions)

    def ignore_directory(self, directory: Path) -> None:
        """Record no access of the current replica to `directory`, which holds its own files."""
        if recorder := get_recorder():
            recorder.ignored_prefixes = f"{directory}{os.sep}", f"{directory.resolve()}{os.sep}"

    def collect_accesses(self) -> Accesses:
        """Return the inputs and outputs of the current chunk, with those of the import."""
        if self._described_imports != self._imports:
            names, frozen_names = (
                self._source.imported_names,
                (self._instance or self._source).files,
            )
            self._libraries = describe_libraries(names, self._imports, frozen_names)
            self._described_imports = set(self._imports)
        reads, writes = frozenset(self._reads | self._libraries), frozenset(self._writes)
        return Accesses(socket.gethostname(), reads, writes, self._changed_variable)

    def _get_clean_instance(self) -> _PluginInstance:
        if self._instance and self._is_instance_clean:
            return self._instance
        if self._instance:
            self._instance.remove_log_handlers()
        with chdir(self._directory):
            instance = self._instance = _PluginInstance(self._source)
        with self._enter_instance(instance, self._directory) as recorder:
            environment = dict(os.environ)
            instance.load_exports()
            self._import_directory = str(Path.cwd())
            self._import_environment |= os.environ.items() - environment.items()
        sys.path[:] = dict.fromkeys(sys.path)  # each import may extend it again
        self._is_instance_clean, self._import_reads = True, recorder.reads
        return instance

    @contextmanager
    def _enter_instance(self, instance: _PluginInstance, directory: str) -> Iterator[Recorder]:
        """Run user code in `directory`. The yielded recorder is complete after the block."""
        recorder = Recorder(self._directory, self._log_file)
        child_recorder = recorder if self._is_recording else None
        prepare_child = partial(_prepare_child, self._source, child_recorder, instance.seed)
        try:
            with (
                _restore_environment(),
                chdir(directory),
                run_with_importer(instance),
                run_as_main(instance.main, self._source.name, prepare_child),
                record_accesses(recorder) if self._is_recording else nullcontext(),
            ):
                yield recorder
        finally:
            self._reads |= recorder.reads
            self._writes |= recorder.writes
            self._imports |= recorder.imports


def get_worker_runner(origin: Origin, source: Source) -> ReplicaRunner:
    """Return this process's runner of `source` for `origin`, which keeps it imported."""
    key = origin, source.digest  # they differ if stale results are reused
    if key not in _worker_runners:
        _worker_runners[key] = ReplicaRunner(source, origin, is_recording=True)
    return _worker_runners[key]


def _copy_environment() -> dict[Any, Any]:
    """Return the encoded variables, because decoding them costs as much as a short replica."""
    return dict(getattr(os.environ, "_data", os.environ))


@contextmanager
def _restore_environment() -> Iterator[None]:
    """Undo the block's changes to `os.environ`."""
    encoded = _copy_environment()
    try:
        yield
    finally:
        if _copy_environment() != encoded:
            expected = {os.fsdecode(name): os.fsdecode(value) for name, value in encoded.items()}
            for name in os.environ.keys() - expected.keys():
                del os.environ[name]
            os.environ.update(expected.items() - os.environ.items())


@contextmanager
def _fork_global_generators() -> Iterator[None]:
    """Seed the global generators with 0 for the block, and restore their states afterwards."""
    torch = sys.modules.get("torch")
    with keep_global_generators(), torch.random.fork_rng(devices=[]) if torch else nullcontext():
        seed_global_generators(0)
        if torch:
            torch.default_generator.manual_seed(0)
        yield


def _list_log_handlers() -> set[tuple[logging.Logger, logging.Handler]]:
    """Omit the loggers of installed libraries, whose import is never repeated."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        (logger, handler)
        for logger in loggers
        if isinstance(logger, logging.Logger) and not _is_library(logger.name.partition(".")[0])
        for handler in logger.handlers
    }


def _is_library(name: str) -> bool:
    return name != "__main__" and name in sys.modules and not is_local_module(sys.modules[name])


def _prepare_child(source: Source, recorder: Recorder | None, seed: int, label: str) -> None:
    """Make `source` importable, and give the child independent random streams."""
    instance = _PluginInstance(source)
    instance.seed = derive_seed(seed, label) % 2**32
    seed_global_generators(instance.seed)
    sys.meta_path.insert(0, instance)
    sys.modules["__main__"] = instance.main
    if recorder:
        start_recording(recorder)
    if isinstance(source.entry, bytes):
        instance.load_exports()
