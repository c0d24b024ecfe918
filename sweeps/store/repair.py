"""Repairing a results directory after a killed writer or disk corruption."""

import re
from pathlib import Path

from sweeps.core.files import get_temporary_name, write_atomically
from sweeps.core.messages import print_message
from sweeps.store import parts
from sweeps.store.schemas import MANIFEST, SCHEMAS


def repair_parts(directory: Path) -> bool:
    """Move the damaged parts of `directory` to `damaged/`, and return whether there were any.

    Files that a writer did not commit are deleted.
    """
    has_damage = False
    for table in ("cells", "replicas"):
        for path in parts.list_parts(directory, table):
            if damaged := _find_damaged_file(path):
                print_message(f"{damaged} is damaged or missing; its rows will be computed again.")
                for file in filter(Path.exists, (path, parts.get_curves_path(path))):
                    file.replace(_create_damaged_path(directory, f"{file.parent.name}-{file.name}"))
                has_damage = True
    committed = {path.name for path in parts.list_parts(directory, "replicas")}
    for path in parts.list_parts(directory, "curves"):
        if path.name not in committed:
            path.unlink()
    for table in SCHEMAS:
        for path in (directory / table).glob(get_temporary_name("part-*")):
            path.unlink()
    return has_damage


def back_up_manifest(directory: Path) -> str | None:
    """Copy the manifest of `directory` to `damaged/`. Return the study's id if recoverable."""
    path = directory / MANIFEST
    print_message(
        f"{path} is damaged or missing; it will be rebuilt, and the stored replicas reused."
    )
    if not path.exists():
        return None
    content = path.read_bytes()
    # A copy: until the new manifest replaces it, the original may be all that marks the store.
    backup_path = _create_damaged_path(directory, f"study-{parts.compute_digest(content)}.json")
    write_atomically(backup_path, content)
    match = re.search(rb'"id": "([0-9a-f]{16,32})"', content)
    return match[1].decode() if match else None


def _find_damaged_file(path: Path) -> Path | None:
    """Return the part at `path` or its curves, if that file does not match its digest."""
    if not parts.is_intact(path):
        return path
    expected, curves = parts.read_footer(path).get("curves"), parts.get_curves_path(path)
    if expected and not (curves.exists() and parts.compute_digest(curves.read_bytes()) == expected):
        return curves
    return None


def _create_damaged_path(directory: Path, name: str) -> Path:
    (directory / "damaged").mkdir(exist_ok=True)
    return directory / "damaged" / name
