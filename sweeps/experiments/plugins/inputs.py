"""The kinds of input that a Python trainer's results depend on, and their current values."""

import ast
import glob
import hashlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import StrEnum
from functools import cache, lru_cache
from importlib import metadata
from importlib.util import find_spec
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from lrtrain.core.fingerprint import normalize_docstring

HISTORY_FILE = "dependencies.json"
"""The file in a results directory that records these inputs."""
_MAX_HASHED_BYTES = 256 * 2**20
"""A larger file is identified by its size and modification time."""
_MAX_DIRECTORY_FILES = 2000
"""A directory is identified by this many files, the first by name. Each run checks them twice."""
_TIMESTAMP_RESOLUTION_SECONDS = 2.0
"""A file that changed more recently than this could change again and keep its timestamps."""
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
_ESCAPE = re.compile(r"\[([*?[])]")
"""The output of `glob.escape` for a wildcard character."""


class InputKind(StrEnum):
    FILE = "file"
    """The content of a file."""
    MODULE = "module"
    """The syntax tree of a Python file."""
    PATH = "path"
    """Whether a path exists."""
    LISTING = "listing"
    """The names that match a glob."""
    DIRECTORY = "directory"
    """The names and contents of the files below a directory."""
    IMPORT = "import"
    """Whether a top-level module can be imported."""
    DISTRIBUTION = "distribution"
    """The version of an installed distribution."""

    @property
    def is_content(self) -> bool:
        """Whether the value is a digest of a file's content."""
        return self in (InputKind.FILE, InputKind.MODULE)

    @property
    def is_path(self) -> bool:
        """Whether the name is a path or a glob."""
        return self not in (InputKind.IMPORT, InputKind.DISTRIBUTION)

    def locate_name(self, name: str, directory: str) -> str:
        """Return an input's `name`, joined to `directory` if it is a relative path or glob."""
        prefix = glob.escape(directory) if self is InputKind.LISTING else directory
        return os.path.join(prefix, name) if self.is_path else name  # noqa: PTH118 (faster than Path)

    def compute_value(self, name: str, directory: str = "") -> str | None:
        """Return the value of input `name` in `directory`; None if it is missing or unreadable."""
        name = self.locate_name(name, directory)
        with suppress(OSError, ValueError, ImportError):
            match self:
                case InputKind.FILE:
                    return _digest_file(name)
                case InputKind.MODULE:
                    return digest_source(Path(name).read_bytes())
                case InputKind.PATH:
                    return "directory" if stat.S_ISDIR(Path(name).stat().st_mode) else "file"
                case InputKind.LISTING:
                    return _digest_listing(name)
                case InputKind.DIRECTORY:
                    return _digest_directory(Path(name))
                case InputKind.IMPORT:
                    return "installed" if find_spec(name) else None
                case InputKind.DISTRIBUTION:
                    return _get_version(name)
        return None


class Access(NamedTuple):
    """One input, with the value that a replica observed."""

    kind: InputKind
    name: str
    """A relative path is resolved against the run's working directory."""
    value: str | None
    """None if the input is missing."""
    is_modified: bool = False
    """Whether it changed during the replica, which native code or a subprocess may have caused."""


class Accesses(NamedTuple):
    """The inputs that the replicas of one chunk read, and the paths that they wrote."""

    host: str
    reads: frozenset[Access]
    writes: frozenset[str]
    changed_variable: str | None = None
    """A module-level variable that a replica changed, so that the next one needs a new import."""


def compute_digest(value: object) -> str:
    """Return a digest of the `repr` of `value`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@lru_cache(maxsize=1024)
def digest_source(content: bytes, includes_main_block: bool = True) -> str:
    """Return a digest of the Python source `content`, ignoring comments and formatting.

    Without `includes_main_block`, it also ignores the body of `if __name__ == "__main__"`.
    """
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # importing it reports the error
        return compute_digest(content)
    if not includes_main_block:
        tree.body = [node for statement in tree.body for node in _remove_main_block(statement)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.kind = None  # the prefix of u"text"
        elif isinstance(node, ast.Expr) and isinstance(text := node.value, ast.Constant):
            text.value = normalize_docstring(text.value)
    return compute_digest(ast.dump(tree))


def _remove_main_block(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.If) and ast.unparse(statement.test) in _MAIN_GUARDS:
        return statement.orelse
    return [statement]


def get_fixed_prefix(pattern: str) -> Path:
    """Return the leading components of the glob `pattern` that contain no wildcard."""
    parts = takewhile(lambda part: not glob.has_magic(_ESCAPE.sub("", part)), Path(pattern).parts)
    return Path(*(_ESCAPE.sub(r"\1", part) for part in parts))


def _is_generated_directory(path: Path) -> bool:
    is_results = all(os.path.exists(path / name) for name in (HISTORY_FILE, "replicas"))  # noqa: PTH110 (it never raises)
    return is_results or path.name == "__pycache__"


def _find_matches(pattern: str) -> list[str]:
    """Return the matching paths, except bytecode and results directories below a wildcard."""
    prefix_length = len(get_fixed_prefix(pattern).parts)

    @cache
    def is_generated(path: Path) -> bool:
        if len(path.parts) <= prefix_length:
            return False
        return _is_generated_directory(path) or is_generated(path.parent)

    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207 (the pattern may be absolute)
    return sorted(match for match in matches if not is_generated(Path(match)))


def find_files(patterns: Iterable[str]) -> list[str]:
    """Return the files that match `patterns`, and those inside the directories that match."""
    matches = (match for pattern in patterns for match in _find_matches(pattern))
    paths = (p for match in matches for p in (match, *_find_matches(f"{glob.escape(match)}/**")))
    return list(dict.fromkeys(filter(os.path.isfile, paths)))


def _digest_file(name: str) -> str | None:
    status = Path(name).stat()
    if not stat.S_ISREG(status.st_mode):
        return None
    if status.st_size > _MAX_HASHED_BYTES:
        return compute_digest((status.st_size, status.st_mtime_ns))
    is_cacheable = time.time() - status.st_ctime > _TIMESTAMP_RESOLUTION_SECONDS
    version = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return (_hash_content if is_cacheable else _hash_content.__wrapped__)(name, version)


@lru_cache(maxsize=2**17)
def _hash_content(name: str, version: tuple[int, ...]) -> str:
    """Return a digest of the file `name`. `version` is only part of the cache key."""
    with Path(name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _digest_listing(pattern: str) -> str | None:
    prefix_length = len(get_fixed_prefix(pattern).parts)
    names = [Path(match).parts[prefix_length:] for match in _find_matches(pattern)]
    return compute_digest(names) if names else None


def _iterate_files(directory: Path) -> Iterator[Path]:
    for parent, directories, files in directory.walk():
        visible = (name for name in directories if not name.startswith("."))
        directories[:] = sorted(n for n in visible if not _is_generated_directory(parent / n))
        yield from (parent / name for name in sorted(files) if not name.startswith("."))


def _digest_directory(directory: Path) -> str | None:
    """Identify the files by size and modification time if they are too large to hash in all."""
    files = filter(os.path.isfile, _iterate_files(directory))
    statuses = {file: file.stat() for file in islice(files, _MAX_DIRECTORY_FILES)}
    is_hashed = sum(status.st_size for status in statuses.values()) <= _MAX_HASHED_BYTES
    values = []
    for file, status in statuses.items():
        kind = InputKind.MODULE if file.suffix == ".py" else InputKind.FILE
        value = kind.compute_value(str(file)) if is_hashed else (status.st_size, status.st_mtime_ns)
        values.append((str(file.relative_to(directory)), value))
    return compute_digest(values) if values else None


def _get_version(name: str) -> str:
    """Return the version, with a digest of any source URL, which may change independently."""
    distribution = metadata.distribution(name)
    url = distribution.read_text("direct_url.json") or ""
    is_pinned = "commit_id" in url or "archive_info" in url
    return f"{distribution.version} ({compute_digest(url)})" if is_pinned else distribution.version
