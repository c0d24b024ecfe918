"""The code of a plug-in or a function, frozen when a study is planned. Every process runs it."""

import io
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from importlib import import_module, invalidate_caches
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Self

from lrtrain.core.errors import InputError, format_unknown_name
from lrtrain.core.fingerprint import Fingerprint, is_local_source
from lrtrain.plugin.decorators import Plugin, PluginRule, suspend_registration
from lrtrain.plugin.python_trainer import PythonTrainer
from sweeps.core.tracebacks import convert_plugin_errors
from sweeps.experiments.plugins.child_processes import run_as_main
from sweeps.experiments.plugins.inputs import compute_digest, digest_source
from sweeps.experiments.plugins.modules import ModuleFile, ModuleImporter, find_top_level_spec

type Definitions = dict[str, dict[str, Any]]
"""The functions and classes that were pickled by value, by module and by name."""

FUNCTION = "function"
"""The key of a plain function in the exports of its source."""
_ENTRY_MODULE = "__plugin__"
"""The module name for a plug-in's file, whose real name could shadow a library."""


class FrozenValue(NamedTuple):
    """A parameter's value, pickled for transfer to workers and never for storage."""

    content: bytes
    library_names: frozenset[str]


@dataclass(frozen=True, eq=False)
class Source:
    """The module files of some plug-ins or of a function, and the entry point that loads them."""

    digest: str
    files: dict[str, ModuleFile]
    entry: str | bytes
    """The module that declares them, or one of them as a pickle, which is never stored."""
    imported_names: frozenset[str] = frozenset()
    """The modules that its code imports or refers to."""
    directory: str = "."
    """The directory from which it imports local modules."""
    function_name: str | None = None
    """The name of a plain function, in the module `entry` if there is one. None for plug-ins."""

    @classmethod
    def from_file(cls, path: Path, function_name: str | None = None) -> Self:
        """Freeze the plug-ins in the file at `path`, or its function `function_name`.

        Raise `InputError` if the file cannot be read or imported, or lacks that function.
        """
        try:
            content = path.read_bytes()
        except (OSError, ValueError) as error:
            owner = "function" if function_name else "plug-in"
            reason = getattr(error, "strerror", error)
            raise InputError(f"cannot read the {owner}'s file {path}: {reason}") from None
        root, packages = path.parent, ""
        while (root / "__init__.py").is_file() and root.name.isidentifier():
            root, packages = root.parent, f"{root.name}.{packages}"
        invalidate_caches()
        # A model that a function pickles names the module of its class, so that name must be real.
        is_named = function_name and _can_name_module(path.stem, is_top_level=not packages)
        entry = packages + (path.stem if is_named else _ENTRY_MODULE)
        importer = ModuleImporter({}, root)
        importer.add_module(entry, ModuleFile(str(path), content))
        return cls._from_import(importer, entry, function_name)

    @classmethod
    def from_module(cls, name: str, function_name: str, directory: Path) -> Self:
        """Freeze `function_name` of the module `name`, which is in `directory` or is installed.

        Raise `InputError` if the module cannot be imported, or lacks that function.
        """
        invalidate_caches()
        if not find_top_level_spec(package := name.partition(".")[0], directory):
            raise InputError(f"there is no module {package}; install it, or write FILE.py:NAME")
        importer = ModuleImporter({}, directory)
        importer.add_imports([name])
        return cls._from_import(importer, name, function_name)

    @classmethod
    def from_object(cls, plugin: Plugin) -> Self:
        """Freeze `plugin` with the variables that it reads. Raise `InputError` if unpicklable."""
        hashed = plugin.rule if isinstance(plugin, PluginRule) else plugin
        return cls._from_pickle(plugin, hashed, plugin.name, None)

    @classmethod
    def from_function(cls, function: Callable[..., Any], name: str) -> Self:
        """Freeze `function`, called `name`, with the variables that it reads.

        Raise `InputError` if it cannot be pickled.
        """
        function = _unwrap_trainer(function)
        source = cls._from_pickle(function, function, name, name)
        vars(source)["exports"] = {FUNCTION: function}
        return source

    @classmethod
    def _from_import(cls, importer: ModuleImporter, entry: str, function_name: str | None) -> Self:
        """The module is executed, since it may import others through a modified `sys.path`."""
        path = importer.files[entry].path if entry in importer.files else entry
        with _run_in_driver(importer, path), convert_plugin_errors():
            module = import_module(entry)
            for name, file in list(importer.files.items()):
                importer.add_module(name, file)
            exports = _get_exports(module, function_name)
        directory, importer.directory = str(importer.directory), None
        identity = f"{entry}:{function_name}" if function_name else ""
        digest = _digest_code(identity, importer.files, includes_main_block=not function_name)
        names = frozenset(importer.imported_names)
        source = cls(digest, importer.files, entry, names, directory, function_name)
        vars(source).update(_importer=importer, exports=exports)
        return source

    @classmethod
    def _from_pickle(cls, value: Any, hashed: Any, name: str, function_name: str | None) -> Self:
        from sweeps.experiments.plugins.pickling import serialize_plugin

        try:
            fingerprint = Fingerprint(hashed)
            pickled, definitions = serialize_plugin(value, fingerprint.modules)
        except Exception as error:
            kind = "function" if function_name else "plug-in"
            raise InputError(
                f"{name} uses a value that cannot be copied to a worker ({error}); create "
                f"that value inside the function, or name the {kind} as FILE.py:NAME"
            ) from None
        invalidate_caches()
        importer = ModuleImporter({}, Path())
        importer.add_imports([*fingerprint.modules, *fingerprint.imports])
        # The module that starts the study holds its ranges too. The fingerprint covers the rest.
        callers = _find_calling_modules() - fingerprint.imports if function_name else ()
        files = {name: file for name, file in importer.files.items() if name not in callers}
        digest = _digest_code(fingerprint.digest, files, includes_main_block=not function_name)
        names = frozenset(importer.imported_names | fingerprint.libraries)
        source = cls(digest, importer.files, pickled, names, function_name=function_name)
        vars(source)["_original_definitions"] = definitions
        return source

    @cached_property
    def exports(self) -> dict[str, Any]:
        """The plug-ins by declared name and by variable name, or the function as `FUNCTION`."""
        with self.activate_modules():
            return self.load_exports()[0]

    @property
    def name(self) -> str:
        """The path of the entry's file. It is empty for a pickle and for an installed module."""
        file = self.files.get(self.entry) if isinstance(self.entry, str) else None
        return file.path if file else ""

    @property
    def legacy_digest(self) -> str:
        """The digest that release 0.3 stored for a file, which covered its comments too."""
        return compute_digest(("", sorted((n, file.content) for n, file in self.files.items())))

    def load_exports(self) -> tuple[dict[str, Any], Definitions]:
        """Return new `exports` and pickled definitions. The caller makes `files` importable."""
        if isinstance(self.entry, str):
            return _get_exports(import_module(self.entry), self.function_name), {}
        unpickler = pickle.Unpickler(io.BytesIO(self.entry))
        value = unpickler.load()
        exports = {FUNCTION: value} if self.function_name else _index_plugins({"": value})
        return exports, unpickler.load()

    def freeze_value(self, value: Any, label: str) -> FrozenValue:
        """Return a copy of `value`, called `label`. Raise `InputError` if it cannot be pickled.

        The copy refers to this source's own classes, so `isinstance` and `is` work in a worker.
        """
        from sweeps.experiments.plugins.pickling import serialize_plugin

        try:
            fingerprint = Fingerprint(value)
            content, _ = serialize_plugin(value, fingerprint.modules, self._find_definition)
        except Exception as error:
            raise InputError(
                f"the value {label} cannot be copied to a worker ({error}); pass a name instead, "
                "and create the value inside the function"
            ) from None
        return FrozenValue(content, frozenset(fingerprint.libraries))

    def activate_modules(self) -> AbstractContextManager[None]:
        """Return a context in which the plug-in's code can import its modules."""
        return run_with_importer(self._importer)

    def enable_child_imports(self) -> AbstractContextManager[None]:
        """Return a context in which new child processes can import the plug-in's modules."""
        return _enable_child_imports(self.files, self.name)

    def _find_definition(self, value: Any) -> tuple[str, str] | None:
        """Return the module and the name of `value`, if this source defines it."""
        if not isinstance(value, type | FunctionType) or "<" in value.__qualname__:
            return None
        module, name = value.__module__, value.__qualname__
        originals = vars(self).get("_original_definitions", {}).get(module, {})
        is_imported = isinstance(self.entry, str) and module in self.files
        return (module, name) if is_imported or originals.get(name) is value else None

    @cached_property
    def _importer(self) -> ModuleImporter:
        return ModuleImporter(self.files)

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, tuple(getattr(self, field.name) for field in fields(self))


def load_frozen_value(value: FrozenValue, definitions: Definitions) -> Any:
    """Return a new copy of `value`, in a process that has loaded its source's `definitions`."""

    def load_definition(reference: tuple[str, str]) -> Any:
        module, name = reference
        return definitions.get(module, {}).get(name) or attrgetter(name)(import_module(module))

    unpickler: Any = pickle.Unpickler(io.BytesIO(value.content))
    unpickler.persistent_load = load_definition
    return unpickler.load()


@contextmanager
def run_with_importer(importer: ModuleImporter) -> Iterator[None]:
    """Run user code with `importer`, registering no plug-ins and keeping stdout for results."""
    with importer.activate_modules(), suspend_registration(), redirect_stdout(sys.stderr):
        yield


@contextmanager
def _run_in_driver(importer: ModuleImporter, name: str) -> Iterator[None]:
    """Run the module `name` as a worker does, so that it cannot parse our command line."""
    with run_with_importer(importer), _enable_child_imports(importer.files, name):
        yield


def _enable_child_imports(files: dict[str, ModuleFile], name: str) -> AbstractContextManager[None]:
    return run_as_main(ModuleType("__main__"), name, partial(_install_modules, files))


def _can_name_module(name: str, is_top_level: bool) -> bool:
    """Return whether a local module can be called `name` without shadowing a library."""
    if not name.isidentifier() or name.startswith("__"):
        return False
    if not is_top_level:
        return True
    spec = find_top_level_spec(name, None)
    is_library = spec is not None and not is_local_source(name, spec.origin)
    return not (is_library or name in sys.stdlib_module_names)


def _find_calling_modules() -> set[str]:
    frames = traceback.walk_stack(sys._getframe())
    return {frame.f_globals.get("__name__", "") for frame, _ in frames}


def _get_exports(module: ModuleType, function_name: str | None) -> dict[str, Any]:
    if not function_name:
        return _index_plugins(vars(module))
    location = getattr(module, "__file__", None) or module.__name__
    try:
        function = attrgetter(function_name)(module)
    except AttributeError:
        names = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        reason = f"define {function_name} at module level, outside any block for __main__"
        if names:
            reason = format_unknown_name("function", function_name, names)
        raise InputError(f"{location}: {reason}") from None
    if not callable(function):
        kind = type(function).__name__
        raise InputError(f"{location}: {function_name} must be callable; found a {kind}")
    return {FUNCTION: _unwrap_trainer(function)}


def _unwrap_trainer(function: Any) -> Any:
    return function.function if isinstance(function, PythonTrainer) else function


def _install_modules(files: dict[str, ModuleFile], _label: str) -> None:
    sys.meta_path.insert(0, ModuleImporter(files))


def _index_plugins(variables: dict[str, Any]) -> dict[str, Plugin]:
    by_variable: dict[str, Plugin] = {}
    by_name: dict[str, Plugin] = {}
    for variable, value in variables.items():
        if not isinstance(value, Plugin):
            continue
        alias = variable.lower().replace("_", "-")
        by_variable[alias], forms = value, [value]
        if isinstance(value, PluginRule):
            by_variable[f"global-{alias}"] = value.global_form
            forms = [replace(value, is_global=False), value.global_form]
        for form in forms:
            if by_name.setdefault(form.name, form) != form:
                raise InputError(f"two plug-ins are named {form.name}; give each a unique name=...")
    return by_variable | by_name


def _digest_code(fingerprint: str, files: dict[str, ModuleFile], includes_main_block: bool) -> str:
    contents = sorted((n, digest_source(f.content, includes_main_block)) for n, f in files.items())
    return compute_digest((fingerprint, contents))
