"""Resolve and hash the `dependencies` that a Python trainer's decorator or a study declares."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from sweeps.experiments.plugins.inputs import InputKind, compute_digest, find_files


def resolve_patterns(patterns: Iterable[str], directory: Path) -> list[str]:
    """Return absolute globs for `patterns`, which are relative to `directory`.

    The name of an existing file is taken literally, even if it contains a wildcard character.
    """
    resolved = []
    for pattern in map(os.path.expanduser, patterns):
        is_literal = os.path.exists(directory / pattern)  # noqa: PTH110 (it never raises)
        prefix = Path(glob.escape(str(directory.absolute())))
        resolved.append(str(prefix / (glob.escape(pattern) if is_literal else pattern)))
    return resolved


def select_file_kind(file: str, ignores_comments: bool) -> InputKind:
    """Return how `file` is compared: by syntax tree if it is Python and `ignores_comments`."""
    return InputKind.MODULE if ignores_comments and file.endswith(".py") else InputKind.FILE


def digest_dependencies(patterns: Iterable[str], ignores_comments: bool = False) -> str | None:
    """Return a location-independent digest of the files matching `patterns`, or None if none do.

    With `ignores_comments`, the digest of a Python file covers only its syntax tree.
    """
    if not (files := set(map(os.path.realpath, find_files(patterns)))):
        return None
    root = os.path.commonpath([Path(file).parent for file in files])
    values = {f: select_file_kind(f, ignores_comments).compute_value(f) for f in sorted(files)}
    return compute_digest([(os.path.relpath(file, root), value) for file, value in values.items()])
