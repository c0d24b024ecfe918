"""Atomic file writes, and listing a directory tree."""

import os
from collections.abc import Iterator
from pathlib import Path


def get_temporary_name(name: str) -> str:
    """Return a temporary name for the file `name`, which pyarrow and `*.parquet` globs ignore."""
    return f".{name}.tmp"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`, or leave it unchanged and raise an OSError that names it."""
    temporary_path = path.with_name(get_temporary_name(path.name))
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:  # the error for a full disk has no file name
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def list_files(directory: Path) -> Iterator[Path]:
    """Yield everything under `directory` that is not a directory. Links are not followed."""
    return (parent / name for parent, _, names in directory.walk() for name in names)
