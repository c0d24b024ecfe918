"""A `RunStore` on MLflow's public client, for any store that the user configures."""

import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from sweeps.api.tracking.run_store import MetricPoint, Status, StoredExperiment, StoredRun, Tags


class ClientStore:
    """The store at `uri`. New experiments keep their artifacts at `artifacts_uri`, if given."""

    def __init__(self, uri: str, artifacts_uri: str | None = None) -> None:
        self._client, self._artifacts_uri = MlflowClient(uri), artifacts_uri

    def open_transaction(self) -> nullcontext[None]:
        return nullcontext()

    def open_experiment(self, name: str, experiment_id: str | None) -> StoredExperiment:
        client = self._client
        experiment = (
            client.get_experiment(experiment_id)
            if experiment_id
            else client.get_experiment_by_name(name)
        )
        if experiment is None:
            return StoredExperiment(client.create_experiment(name, self._artifacts_uri), {})
        if experiment.lifecycle_stage == "deleted":  # it keeps its name, and rejects new runs
            client.restore_experiment(experiment.experiment_id)
        return StoredExperiment(experiment.experiment_id, experiment.tags)

    def set_experiment_tags(self, experiment_id: str, tags: Tags) -> None:
        for key, value in tags.items():
            self._client.set_experiment_tag(experiment_id, key, value)

    def fetch_runs(self, experiment_id: str, tags: Tags) -> list[StoredRun]:
        query = " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        pages = [self._client.search_runs([experiment_id], query)]
        while token := pages[-1].token:
            pages.append(self._client.search_runs([experiment_id], query, page_token=token))
        return [
            StoredRun(r.info.run_id, r.info.status, r.info.start_time, r.info.end_time, r.data.tags)
            for page in pages
            for r in page
        ]

    def create_run(self, experiment_id: str, start_time: int, tags: Tags) -> str:
        return str(self._client.create_run(experiment_id, start_time, tags).info.run_id)

    def log_batch(
        self, run: StoredRun, tags: Tags, parameters: Mapping[str, str], points: list[MetricPoint]
    ) -> None:
        self._client.log_batch(
            run.id,
            [Metric(key, value, run.start_time, step) for key, value, step in points],
            [Param(*item) for item in parameters.items()],
            [RunTag(*item) for item in tags.items()],
            synchronous=True,
        )

    def set_status(self, run_id: str, status: Status, end_time: int | None) -> None:
        if end_time is None:
            self._client.update_run(run_id, status)
        else:
            self._client.set_terminated(run_id, status, end_time)

    def delete_run(self, run_id: str) -> None:
        self._client.delete_run(run_id)

    def has_artifacts(self, run_id: str) -> bool:
        return bool(self._client.list_artifacts(run_id))

    def write_artifacts(self, run_id: str, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as directory:
            for name, content in files.items():
                Path(directory, name).write_bytes(content)
            self._client.log_artifacts(run_id, directory)
