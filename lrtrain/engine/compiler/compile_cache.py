"""The cache of compiled code on disk: one directory for each entry, with a checksum."""

import hashlib
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import resources
from pathlib import Path

import numba
import numpy as np
from filelock import FileLock
from llvmlite import binding
from platformdirs import user_cache_path

CPU_NAME = numba.config.CPU_NAME or binding.get_host_cpu_name()
CPU_FEATURES = numba.config.CPU_FEATURES or (
    "" if numba.config.CPU_NAME else numba.core.codegen.get_host_cpu_features()
)

_log = logging.getLogger("lrtrain")


@cache
def get_cache_directory() -> Path:
    """Return the directory for this source of lrtrain, this CPU and these library versions.

    Numba detects a change to a cached function's own file, but not to the files that it calls.
    """
    build = (sys.version, numba.__version__, np.__version__, CPU_NAME, CPU_FEATURES)
    digest = hashlib.sha256(repr(build).encode())
    for source in sorted(Path(str(resources.files("lrtrain"))).rglob("*.py")):
        digest.update(source.read_bytes())
    root = Path(os.environ.get("LRTRAIN_CACHE_DIR") or user_cache_path("lrtrain"))
    directory = root / digest.hexdigest()[:20]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        _log.warning("Compiled code cannot be cached (%s); set LRTRAIN_CACHE_DIR.", error)
        return Path(_get_scratch_directory().name)
    return directory


def is_cached(name: str) -> bool:
    """Return whether the entry `name` was completed. Only opening it verifies its checksum."""
    return any((get_cache_directory() / name).glob("*.sha256"))


@contextmanager
def open_cache_entry(name: str) -> Iterator[Path]:
    """Lock the entry `name` against other processes, and yield its directory.

    The directory is empty if the entry was missing or corrupt. The caller then compiles into it,
    and the user is told once that code is being compiled.
    """
    directory = get_cache_directory() / name
    with FileLock(f"{directory}.lock"):
        if not _get_checksum_path(directory).exists():
            _announce_compilation()
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
        yield directory
        _get_checksum_path(directory).touch()


def _get_checksum_path(directory: Path) -> Path:
    """Return the empty file whose name is the checksum of the entry's current contents."""
    digest = hashlib.sha256()
    for path in sorted(directory.glob("*")):
        if path.suffix != ".sha256":
            digest.update(path.read_bytes())
    return directory / f"{digest.hexdigest()}.sha256"


@cache
def _get_scratch_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="lrtrain-")


@cache
def _announce_compilation() -> None:
    _log.warning("Compiling for this CPU. It takes a few seconds, and later runs reuse it.")
