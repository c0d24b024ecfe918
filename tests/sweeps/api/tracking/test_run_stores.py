"""The local store's bulk writes, against those of MLflow's public client."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import sweeps
from sweeps.api.tracking.client_store import ClientStore
from sweeps.api.tracking.database import open_run_store
from sweeps.api.tracking.local_store import LocalStore
from sweeps.api.tracking.location import LOCAL_ARTIFACTS, LOCAL_DATABASE, format_sqlite_uri
from sweeps.api.tracking.mirror import StudyMirror
from sweeps.api.tracking.run_store import sanitize_key
from tests.sweeps.api.tracking.helpers import STUDY, fetch_statuses, write_function_study
from tests.sweeps.helpers import run_test_study


def read_tables(path):
    """Return the rows of every table, without what is random or depends on the clock."""
    with closing(sqlite3.connect(path)) as database, database:
        query = "SELECT run_uuid, name || ' ' || lifecycle_stage FROM runs"
        names = dict(database.execute(query))
        database.execute("UPDATE runs SET deleted_time = deleted_time > 0")
        database.execute("UPDATE experiments SET creation_time = 0, last_update_time = 0")
        database.execute("DELETE FROM workspaces")
        rows = [row for row in database.iterdump() if row.startswith("INSERT")]
    return sorted(re.sub("|".join(names), lambda match: names[match[0]], row) for row in rows)


def test_bulk_writes_equal_those_of_the_public_client():
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    local_store = open_run_store()
    assert isinstance(local_store, LocalStore)
    uri, artifacts_uri = format_sqlite_uri(Path("client.db")), LOCAL_ARTIFACTS.absolute().as_uri()
    Path("client.db").write_bytes(LOCAL_DATABASE.read_bytes())
    SqlAlchemyStore(uri, artifacts_uri)  # creates the default experiment
    stores = local_store, ClientStore(uri, artifacts_uri)
    for study, directory in (
        (STUDY, "out"),
        (STUDY | {"replicas": 110, "growth": [1.5, 3]}, "out"),  # replaces and drops runs
        (write_function_study({"low": -1.0, "high": 4.0}, "tuned", search={"trials": 6}), "tuned"),
    ):
        analysis = run_test_study(study, directory).analysis
        for store in stores:
            StudyMirror(store, Path(directory)).update_runs(analysis, "KILLED", bool)
    assert read_tables(LOCAL_DATABASE) == read_tables("client.db")


def test_local_store_with_an_unknown_schema_is_written_by_the_client():
    open_run_store()
    with closing(sqlite3.connect(LOCAL_DATABASE)) as database:
        database.execute("ALTER TABLE tags ADD COLUMN added_by_a_later_release TEXT")
    store, results = open_run_store(), run_test_study(STUDY)
    assert isinstance(store, ClientStore)
    StudyMirror(store, results.folder).update_runs(results.analysis, "KILLED", bool)
    assert list(fetch_statuses().values()) == ["FINISHED"] * 4


@pytest.mark.slow
def test_thousand_cells_reach_the_local_store_without_a_sync(capsys):
    growth = [1 + index / 100 for index in range(1, 1001)]
    study = STUDY | {"trainers": "secant", "growth": growth, "replicas": 1, "max_evals": 3}
    sweeps.run(study, quiet=True)
    assert "Warning" not in capsys.readouterr().err
    with closing(sqlite3.connect(LOCAL_DATABASE)) as database:
        query = "SELECT status, count(*) FROM runs GROUP BY status"
        assert database.execute(query).fetchall() == [("FINISHED", 1001)]


@given(st.text(), st.text("a./ @", max_size=4))
@example("x" * 300, "y")
@example("a", "/..")
def test_keys_are_valid_short_and_distinct(name, suffix):
    from mlflow.utils.validation import _validate_metric_name

    names = {name, name + suffix, suffix + name}
    keys = set(map(sanitize_key, names))
    assert len(keys) == len(names)
    for key in keys:
        _validate_metric_name(key)
        assert len(key) <= 100


def test_valid_keys_are_unchanged():
    assert all(sanitize_key(n) == n for n in ("model.lr", "trial/top-1 acc", "recall:é"))
