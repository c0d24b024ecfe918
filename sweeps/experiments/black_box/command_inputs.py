"""The files and libraries that a command's words refer to."""

import os
import re
import shutil
import socket
import sys
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from sweeps.experiments.plugins.inputs import Access, Accesses, InputKind
from sweeps.experiments.plugins.libraries import describe_libraries
from sweeps.experiments.plugins.modules import ModuleFile, ModuleImporter

_SYSTEM_PATH = re.compile(
    rf"(/usr|{re.escape(sys.prefix)})?/(s?bin|lib\w*)/|/(proc|sys|dev(?!/shm/))/"
)
"""It does not match all of /usr, as containers keep projects in /usr/src."""

type _FileVersion = tuple[int, int]


def find_program(word: str, directory: Path, env: dict[str, str]) -> str | None:
    """Return the executable that `word` names in `directory` with the variables `env`, or None."""
    return shutil.which(directory / word if os.sep in word else word, path=env.get("PATH"))


class CommandInputs:
    """What `words` name in `directory` before a run. What the run changes is an output."""

    def __init__(self, words: list[str], directory: Path, env: dict[str, str]) -> None:
        self._directory, program = directory, find_program(words[0], directory, env) or words[0]
        values = [word.partition("=")[2] for word in words[1:]]
        names = [words[0] if os.sep in words[0] else program, *words[1:], *values]
        self._versions = {
            name: _get_version(directory / name)
            for name in (*names, *env.values())
            if name and not _SYSTEM_PATH.match(name)
        }
        self._directories = {
            Access(InputKind.DIRECTORY, name, self._digest_directory(name))
            for name in names
            if _is_subdirectory(directory / name, directory)
        }
        files = [name for name, version in self._versions.items() if version]
        scripts = tuple(name for name in files if name.endswith(".py"))
        modules = tuple(name for option, name in pairwise(words) if option == "-m")
        is_our_python = Path(program).parent == Path(sys.executable).parent or words[0] in scripts
        self._reads = {self._read_input(InputKind.FILE, n) for n in files if n not in scripts}
        versions = tuple(self._versions[name] for name in scripts)
        paths, libraries = _scan_imports(directory, scripts, modules, is_our_python, versions)
        self._reads |= {self._read_input(InputKind.MODULE, path) for path in paths} | libraries

    def collect_accesses(self, has_completed: bool) -> Accesses:
        """Return the inputs and the outputs of the run, which has ended.

        Unless it `has_completed`, a directory that it left unchanged may still be an output.
        """
        outputs = {n for n, v in self._versions.items() if _get_version(self._directory / n) != v}
        outputs |= {a.name for a in self._directories if a.value != self._digest_directory(a.name)}
        inputs = self._reads | {a for a in self._directories if a.value and has_completed}
        # A program does not write its own code, so such a change is a conflict for later runs.
        reads = (a for a in inputs if a.name not in outputs or a.kind is InputKind.MODULE)
        writes = (os.path.normpath(self._directory / name) for name in outputs)
        return Accesses(socket.gethostname(), frozenset(reads), frozenset(writes))

    def _digest_directory(self, name: str) -> str | None:
        return InputKind.DIRECTORY.compute_value(name, str(self._directory))

    def _read_input(self, kind: InputKind, name: str) -> Access:
        return Access(
            kind,
            name,
            _compute_value(kind, name, self._directory, _get_version(self._directory / name)),
        )


def _is_subdirectory(path: Path, directory: Path) -> bool:
    """A directory elsewhere, such as /tmp, may be shared with other programs."""
    return os.path.isdir(path) and directory in Path(os.path.normpath(path)).parents  # noqa: PTH112 (it never raises)


def _get_version(path: Path) -> _FileVersion | None:
    """Return None unless `path` is a regular file. Any word may be too long, or no path at all."""
    with suppress(OSError, ValueError):
        if path.is_file():
            return (status := path.stat()).st_ctime_ns, status.st_size
    return None


@lru_cache(maxsize=1024)
def _compute_value(kind: InputKind, name: str, directory: Path, _version: object) -> str | None:
    return kind.compute_value(name, str(directory))


@lru_cache(maxsize=64)
def _scan_imports(
    directory: Path,
    scripts: tuple[str, ...],
    modules: tuple[str, ...],
    is_our_python: bool,
    _versions: object,
) -> tuple[list[str], set[Access]]:
    """Return the local files that `scripts` and `-m` `modules` run, and the libraries' versions.

    The versions are known only for the Python environment of this process.
    """
    importers = [ModuleImporter({}, directory)]
    importers[0].add_imports(f"{module}.__main__" for module in modules)
    for path in (directory / script for script in scripts):
        importers.append(ModuleImporter({}, path.parent))
        importers[-1].add_module("__main__", ModuleFile(str(path), path.read_bytes()))
    paths, libraries = list[str](), set[Access]()
    for importer in importers:
        paths += (os.path.relpath(f.path, directory) for f in importer.files.values() if f.content)
        if is_our_python:
            libraries |= describe_libraries(importer.imported_names, (), importer.files)
    return paths, libraries
