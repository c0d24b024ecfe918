"""Preparing the files in a run's output directory for the results."""

import io
import os
import stat
import tarfile
from pathlib import Path

from sweeps.core.files import list_files
from sweeps.core.messages import escape_unprintable, format_count

MAX_FILE_COUNT = 10_000
MAX_LOCAL_BYTES, MAX_REMOTE_BYTES = 100 * 2**30, 2 * 2**30
"""Of one run's files. Local ones are moved, whereas a Ray node's pass through memory."""


def filter_files(directory: Path, max_bytes: int) -> str | None:
    """Delete what must not be returned from `directory`, and return a warning if there was any.

    That is special files, links that leave `directory`, and the largest files beyond `max_bytes`
    or `MAX_FILE_COUNT`. The remaining links become relative.
    """
    root = directory.resolve()
    files = sorted(((path, path.lstat()) for path in list_files(root)), key=lambda f: f[1].st_size)
    links = {path: Path(os.path.realpath(path)) for path, _ in files if path.is_symlink()}
    omitted, byte_count, file_count = [], 0, 0
    for path, status in files:
        target = links.get(path)
        is_allowed = target.is_relative_to(root) if target else stat.S_ISREG(status.st_mode)
        if is_allowed and byte_count + status.st_size <= max_bytes and file_count < MAX_FILE_COUNT:
            byte_count, file_count = byte_count + status.st_size, file_count + 1
            if target:
                path.unlink()
                path.symlink_to(target.relative_to(path.parent, walk_up=True))
        else:
            path.unlink()
            omitted.append(str(path.relative_to(root)))
    if not omitted:
        return None
    return (
        f"{format_count(len(omitted), 'file')} in output_directory not kept, such as "
        f"{escape_unprintable(omitted[-1])}. A run returns at most {MAX_FILE_COUNT:,} files and "
        f"{max_bytes / 2**30:g} GiB, and no special file or link to outside that directory.\n"
    )


def pack_files(directory: Path) -> bytes:
    """Return the contents of `directory` as a tar archive."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for path in directory.iterdir():
            archive.add(path, path.name)
    return content.getvalue()
