"""Copy the user's modules, and import them from those copies only.

The code that a cell key identifies is therefore the code that runs, on any node, even if the files
have since been edited or imported.
"""

import ast
import linecache
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, resolve_name
from itertools import pairwise
from pathlib import Path
from types import CodeType, ModuleType

from lrtrain.core.errors import InputError
from lrtrain.core.fingerprint import is_local_source

_import_lock = threading.RLock()


@dataclass(frozen=True)
class ModuleFile:
    path: str
    content: bytes
    search_path: list[str] | None = None
    """A package's `__path__`."""


class ModuleImporter(Loader):
    """An import finder and loader for `files`. It also copies what is imported from `directory`."""

    def __init__(self, files: dict[str, ModuleFile], directory: Path | None = None) -> None:
        self.files = files
        self.directory = directory
        self.imported_names: set[str] = set()
        """The top-level names in the import statements of the modules that it copied."""
        self._loaded: dict[str, ModuleType] = {}

    def add_module(self, name: str, file: ModuleFile) -> None:
        """Add `file` as module `name`, with its local imports, those inside functions too."""
        self.files[name] = file
        package = name if file.search_path is not None else name.rpartition(".")[0]
        self.add_imports(_list_imports(file, package))

    def add_imports(self, names: Iterable[str]) -> None:
        """Copy the local modules among `names`, with their parent packages and imports."""
        for name in names:
            parent, _, child = name.rpartition(".")
            if parent:
                self.add_imports([parent])
            else:
                self.imported_names.add(name)
            if name in self.files or name in sys.stdlib_module_names or not child.isidentifier():
                continue
            if not parent:
                self._copy_module(name, find_top_level_spec(name, self.directory))
            elif package := self.files.get(parent):
                self._copy_module(name, PathFinder.find_spec(child, package.search_path or []))

    @contextmanager
    def activate_modules(self) -> Iterator[None]:
        """Serve imports from `files` during the block, and restore `sys.modules` afterwards."""
        with _import_lock:
            shadowed = {name: sys.modules.pop(name) for name in self.files if name in sys.modules}
            sys.modules.update(self._loaded)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._loaded = {n: sys.modules.pop(n) for n in self.files if n in sys.modules}
                sys.modules.update(shadowed)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec of the copied module `name` in `path`, or None. `target` is unused."""
        if name not in self.files and self._may_copy(name, path):
            self.add_imports([name])
        if not (file := self.files.get(name)):
            return None
        spec = ModuleSpec(name, self, origin=file.path)
        spec.submodule_search_locations, spec.has_location = file.search_path, True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """Run the copied source of `module`. Raise `InputError` if it contains null bytes."""
        file = self.files[module.__name__]
        code, lines = _compile_file(file.path, file.content)
        linecache.cache[file.path] = len(file.content), None, lines, file.path  # for tracebacks
        exec(code, vars(module))

    def _may_copy(self, name: str, path: Sequence[str] | None) -> bool:
        """Allow only `directory`, as a library may import code that it generated elsewhere."""
        return bool(self.directory and (path or PathFinder.find_spec(name, [str(self.directory)])))

    def _copy_module(self, name: str, spec: ModuleSpec | None) -> None:
        if spec is None or not (spec.origin or ".py").endswith(".py"):
            return
        search_path = spec.submodule_search_locations and list(spec.submodule_search_locations)
        path = spec.origin or (search_path or [""])[0]  # a namespace package has no file
        if is_local_source(name, path):
            content = Path(path).read_bytes() if spec.origin else b""
            self.add_module(name, ModuleFile(path, content, search_path))


def check_not_importing() -> None:
    """Raise InputError if the caller is the top-level code of a module that a study imports."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    for callee, caller in pairwise(frames):
        if caller.f_code is ModuleImporter.exec_module.__code__:
            raise InputError(
                f"{callee.f_code.co_filename}, line {callee.f_lineno}: importing this file starts "
                'a study; put that call under `if __name__ == "__main__":`'
            )


@lru_cache(maxsize=1024)
def _compile_file(path: str, content: bytes) -> tuple[CodeType, list[str]]:
    """Return the code and the lines of a file."""
    if b"\0" in content:  # Python's own message names no file
        raise InputError(f"{path} contains null bytes; save it as UTF-8")
    code = compile(content, path, "exec", dont_inherit=True)
    return code, decode_source(content).splitlines(keepends=True)


def find_top_level_spec(name: str, directory: Path | None) -> ModuleSpec | None:
    """Return the spec of the module `name` in `directory` or else as installed, or None.

    This asks the other finders too, as an editable package may have no entry in `sys.path`.
    """
    search_path = [str(directory), *sys.path]
    specs = (f.find_spec(name, None) for f in sys.meta_path if not isinstance(f, ModuleImporter))
    return PathFinder.find_spec(name, search_path) or next(filter(None, specs), None)


def _list_imports(file: ModuleFile, package: str) -> list[str]:
    names = []
    with suppress(SyntaxError, ValueError, ImportError):  # importing it reports the error
        for node in ast.walk(ast.parse(file.content)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{alias.name}" for alias in node.names]
    return names
