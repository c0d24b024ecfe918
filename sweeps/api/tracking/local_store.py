"""A `RunStore` that writes the tables of the local SQLite store directly.

MLflow's client takes 2 s to import, and 14 ms of CPU for each run: 12 transactions and 30 ORM
statements. Most trials are cheaper than that. A test compares the rows that the two stores write.
"""

import sqlite3
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from sweeps.api.tracking.run_store import (
    NAME_TAG,
    MetricPoint,
    Status,
    StoredExperiment,
    StoredRun,
    Tags,
)
from sweeps.core.files import write_atomically

_COLUMNS = {
    "experiments": "experiment_id name artifact_location lifecycle_stage creation_time "
    "last_update_time workspace",
    "experiment_tags": "key value experiment_id",
    "runs": "run_uuid name source_type source_name entry_point_name user_id status start_time "
    "end_time source_version lifecycle_stage artifact_uri experiment_id deleted_time",
    "tags": "key value run_uuid",
    "params": "key value run_uuid",
    "metrics": "key value timestamp run_uuid step is_nan",
    "latest_metrics": "key value timestamp step is_nan run_uuid",
}
"""The tables that this module writes, as MLflow 3.19 defines them."""
_BUSY_TIMEOUT_SECONDS = 60


class LocalStore:
    """The existing store at `path`. New experiments keep their artifacts at `artifacts_uri`."""

    def __init__(self, path: Path, artifacts_uri: str) -> None:
        self._artifacts_uri = artifacts_uri
        self._connection = sqlite3.connect(
            f"{path.as_uri()}?mode=rw",
            timeout=_BUSY_TIMEOUT_SECONDS,
            isolation_level="IMMEDIATE",
            uri=True,
        )
        self._execute = self._connection.execute
        self._execute("PRAGMA cache_size = -65536")  # a spilled transaction blocks the UI's reads

    def has_known_schema(self) -> bool:
        """Return whether the tables have the columns that this module was written for."""
        query = "SELECT name FROM pragma_table_info(?)"
        return all(
            [name for (name,) in self._execute(query, [table])] == columns.split()
            for table, columns in _COLUMNS.items()
        )

    def relocate_artifacts(self) -> None:
        """Rewrite the artifacts' absolute path after a move, for which MLflow has no API."""
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        rows = self._execute(query, [f"file:%/{self._artifacts_uri.rpartition('/')[2]}"])
        old_uris = {uri for (uri,) in rows} - {self._artifacts_uri}
        with self._connection:
            for old_uri in old_uris:
                for table, name in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    self._execute(
                        f"UPDATE {table} SET {name} = :new || substr({name}, length(:old) + 1) "
                        f"WHERE instr({name} || '/', :old || '/') = 1",
                        {"new": self._artifacts_uri, "old": old_uri},
                    )

    def open_transaction(self) -> sqlite3.Connection:
        return self._connection

    def open_experiment(self, name: str, experiment_id: str | None) -> StoredExperiment:
        query = "SELECT experiment_id, lifecycle_stage FROM experiments WHERE "
        query += "experiment_id = ?" if experiment_id else "name = ? AND workspace = 'default'"
        if not (row := self._execute(query, [experiment_id or name]).fetchone()):
            if experiment_id:
                raise LookupError(
                    f"there is no experiment with MLFLOW_EXPERIMENT_ID={experiment_id}"
                )
            # Otherwise MLflow would create its default experiment, with artifacts in ./mlruns.
            self._insert_experiment(0, "Default", f"{self._artifacts_uri}/0")
            return StoredExperiment(self._insert_experiment(None, name, self._artifacts_uri), {})
        if row[1] == "deleted":
            for table, change in (("experiments", ""), ("runs", ", deleted_time = NULL")):
                self._execute(
                    f"UPDATE {table} SET lifecycle_stage = 'active'{change} "
                    "WHERE experiment_id = ?",
                    row[:1],
                )
        query = "SELECT key, value FROM experiment_tags WHERE experiment_id = ?"
        return StoredExperiment(str(row[0]), dict(self._execute(query, row[:1])))

    def set_experiment_tags(self, experiment_id: str, tags: Tags) -> None:
        self._write_values("experiment_tags", tags, experiment_id)

    def fetch_runs(self, experiment_id: str, tags: Tags) -> list[StoredRun]:
        condition = " AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = ?)"
        runs: dict[str, StoredRun] = {}
        for run_id, status, start_time, end_time, key, value in self._execute(
            "SELECT run_uuid, status, start_time, end_time, key, value FROM runs "
            "JOIN tags USING (run_uuid) WHERE experiment_id = ? AND lifecycle_stage = 'active'"
            + condition
            * len(tags),
            [experiment_id, *(text for item in tags.items() for text in item)],
        ):
            if run_id not in runs:
                runs[run_id] = StoredRun(run_id, status, start_time, end_time, {})
            runs[run_id].tags[key] = value
        return list(runs.values())

    def create_run(self, experiment_id: str, start_time: int, tags: Tags) -> str:
        run_id = uuid.uuid4().hex
        self._execute(
            "INSERT INTO runs SELECT :id, :name, 'UNKNOWN', '', '', 'unknown', 'RUNNING', :start, "
            "NULL, '', 'active', artifact_location || '/' || :id || '/artifacts', experiment_id, "
            "NULL FROM experiments WHERE experiment_id = :experiment",
            {
                "id": run_id,
                "name": tags[NAME_TAG],
                "start": start_time,
                "experiment": experiment_id,
            },
        )
        self._write_values("tags", tags, run_id)
        return run_id

    def log_batch(
        self, run: StoredRun, tags: Tags, parameters: Mapping[str, str], points: list[MetricPoint]
    ) -> None:
        self._write_values("tags", tags, run.id)
        if NAME_TAG in tags:
            self._execute("UPDATE runs SET name = ? WHERE run_uuid = ?", [tags[NAME_TAG], run.id])
        self._write_values("params", parameters, run.id)
        latest = {point[0]: point for point in sorted(points, key=lambda p: (p[2], p[1]))}
        for table, rows in (("metrics", points), ("latest_metrics", latest.values())):
            self._connection.executemany(
                f"INSERT OR REPLACE INTO {table} (key, value, step, timestamp, run_uuid, is_nan) "
                "VALUES (?, ?, ?, ?, ?, 0)",
                [(*point, run.start_time, run.id) for point in rows],
            )

    def set_status(self, run_id: str, status: Status, end_time: int | None) -> None:
        query = "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?"
        self._execute(query, [status, end_time, run_id])

    def delete_run(self, run_id: str) -> None:
        query = "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = ? WHERE run_uuid = ?"
        self._execute(query, [time.time_ns() // 10**6, run_id])

    def has_artifacts(self, run_id: str) -> bool:
        return any(self._get_artifact_directory(run_id).glob("*"))

    def write_artifacts(self, run_id: str, files: Mapping[str, bytes]) -> None:
        directory = self._get_artifact_directory(run_id)
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_atomically(directory / name, content)

    def _get_artifact_directory(self, run_id: str) -> Path:
        query = "SELECT artifact_uri FROM runs WHERE run_uuid = ?"
        ((uri,),) = self._execute(query, [run_id])
        if urlsplit(uri).scheme == "mlflow-artifacts":  # the UI's server created the experiment
            uri = self._artifacts_uri + urlsplit(uri).path
        return Path(url2pathname(urlsplit(uri).path))

    def _insert_experiment(self, experiment_id: int | None, name: str, artifacts_uri: str) -> str:
        now = time.time_ns() // 10**6
        query = "INSERT OR IGNORE INTO experiments VALUES (?, ?, ?, 'active', ?, ?, 'default')"
        return str(self._execute(query, [experiment_id, name, artifacts_uri, now, now]).lastrowid)

    def _write_values(self, table: str, values: Mapping[str, str], owner_id: str) -> None:
        rows = [(key, value, owner_id) for key, value in values.items()]
        self._connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)", rows)
