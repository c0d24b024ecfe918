"""Opening the tracking store, and creating or migrating the local one."""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from sweeps.api.tracking import location
from sweeps.api.tracking.local_store import LocalStore
from sweeps.api.tracking.run_store import RunStore
from sweeps.core.files import write_atomically
from sweeps.store.parts import compute_digest


def create_store_lock() -> FileLock:
    """Return the lock without which two syncs would both create what they found missing."""
    digest = compute_digest(location.get_tracking_uri().encode(errors="replace"))
    return FileLock(Path(tempfile.gettempdir(), f"sweeps-{os.getuid()}-{digest}.lock"))


def open_run_store() -> RunStore:
    """Return the user's store, or the local one with the schema of the installed MLflow.

    A missing local store is created. An existing one keeps its runs and the user's notes.
    """
    artifacts_uri = None
    if not location.get_user_uri():
        path = location.LOCAL_DATABASE.absolute()
        artifacts_uri = location.LOCAL_ARTIFACTS.absolute().as_uri()
        with create_store_lock():
            _prepare_database(path)
            store = LocalStore(path, artifacts_uri)
            store.relocate_artifacts()
        if store.has_known_schema():
            return store
    from sweeps.api.tracking.client_store import ClientStore

    return ClientStore(location.get_tracking_uri(), artifacts_uri)


def _prepare_database(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    template_path = _prepare_template()
    if template_path and not path.exists():
        write_atomically(path, template_path.read_bytes())
    if not template_path or _read_revision(path) != _read_revision(template_path):
        _migrate_database(path)


def _prepare_template() -> Path | None:
    """Return a cached empty store, which takes 3 s to create. None if the cache is unwritable."""
    path = location.get_cache_root() / f"mlflow-{version('mlflow')}.db"
    with suppress(OSError, sqlite3.Error), FileLock(path.with_suffix(".lock")):
        if not _read_revision(path):
            path.unlink(missing_ok=True)
            _migrate_database(path)
        return path
    return None


def _read_revision(path: Path) -> str | None:
    """Return the schema revision of the store at `path`, or None if it is missing or damaged."""
    uri = f"{path.absolute().as_uri()}?mode=rw"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, timeout=60, uri=True)) as connection:
        return str(connection.execute("SELECT version_num FROM alembic_version").fetchone())
    return None


def _migrate_database(path: Path) -> None:
    """Migrate a copy: a database whose migration is killed never opens again."""
    from mlflow import db

    with tempfile.TemporaryDirectory(prefix="sweeps-mlflow-") as temporary_directory:
        copy_path = Path(temporary_directory, path.name)
        if path.exists():
            _copy_database(path, copy_path)
        db.upgrade.main([location.format_sqlite_uri(copy_path)], standalone_mode=False)
        _copy_database(copy_path, path)


def _copy_database(source: Path, target: Path) -> None:
    """Copy in one transaction, which a running UI on `target` sees as any other write."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)
