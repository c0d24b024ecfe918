"""The operations that a sync needs from an MLflow store, and the names that it writes there."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, Protocol

from sweeps.store.parts import compute_digest

type Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
type Tags = dict[str, str]
type MetricPoint = tuple[str, float, int]
"""A metric's key, value and step."""

NAME_TAG, NOTE_TAG = "mlflow.runName", "mlflow.note.content"
STUDY_TAG, KIND_TAG, DROPPED_TAG = "sweeps.study", "sweeps.kind", "sweeps.dropped"
"""The study's id; `study`, `cell` or `trial`; and whether the run was removed from the study."""
ORDER_TAG = "sweeps.order"
"""Sorts as text in the order of the views: the study, its cells and its trials, best first."""
TASK_TAG, PROGRESS_TAG = "sweeps.task", "sweeps.progress"

_MAX_KEY_LENGTH, _HEAD_LENGTH, _TAIL_LENGTH = 100, 40, 15
_MAX_NAME_LENGTH, _MAX_VALUE_LENGTH = 240, 5000
_INVALID_IN_KEY = re.compile(r"[^\w.\- :/]|^[./]|/(?=[./]|$)")
"""MLflow rejects other punctuation, and a key that is not a normalized relative path."""


class StoredExperiment(NamedTuple):
    id: str
    tags: Tags


@dataclass
class StoredRun:
    """A run as the store has it. Times are in milliseconds since the epoch."""

    id: str
    status: str
    start_time: int
    end_time: int | None
    tags: Tags


class RunStore(Protocol):
    """An MLflow store. Keys and values must be valid already."""

    def open_transaction(self) -> AbstractContextManager[object]:
        """Return a context that commits its writes together, if the store can."""

    def open_experiment(self, name: str, experiment_id: str | None) -> StoredExperiment:
        """Return the experiment `experiment_id`, or else `name`, created or restored if need be."""

    def set_experiment_tags(self, experiment_id: str, tags: Tags) -> None:
        """Add or replace `tags` of the experiment `experiment_id`."""

    def fetch_runs(self, experiment_id: str, tags: Tags) -> list[StoredRun]:
        """Return the active runs of `experiment_id` that have all `tags`."""

    def create_run(self, experiment_id: str, start_time: int, tags: Tags) -> str:
        """Create a RUNNING run in `experiment_id` with `start_time` and `tags`. Return its id."""

    def log_batch(
        self, run: StoredRun, tags: Tags, parameters: Mapping[str, str], points: list[MetricPoint]
    ) -> None:
        """Write `tags` to `run`, and then `parameters` and `points`, dated at its start."""

    def set_status(self, run_id: str, status: Status, end_time: int | None) -> None:
        """Set the `status` of the run `run_id`, and its `end_time` unless that is None."""

    def delete_run(self, run_id: str) -> None:
        """Mark the run `run_id` as deleted."""

    def has_artifacts(self, run_id: str) -> bool:
        """Return whether the run `run_id` has any artifact."""

    def write_artifacts(self, run_id: str, files: Mapping[str, bytes]) -> None:
        """Add or replace `files`, by name, among the artifacts of the run `run_id`."""


@cache
def sanitize_key(name: str) -> str:
    """Return `name` as the key of a metric or parameter.

    An invalid or long `name` ends in its digest, so that distinct names have distinct keys.
    """
    key = _INVALID_IN_KEY.sub("_", name)
    if key == name and 0 < len(name) <= _MAX_KEY_LENGTH:
        return name
    if len(key) > _HEAD_LENGTH + _TAIL_LENGTH:  # the tail names the statistic
        key = f"{key[:_HEAD_LENGTH]}_{key[-_TAIL_LENGTH:]}"
    return f"{key}-{compute_digest(ascii(name).encode())[:6]}"


def sanitize_values(values: Mapping[str, str]) -> dict[str, str]:
    """Return the tags or parameters `values` with valid keys, and text that MLflow stores whole."""
    return {
        sanitize_key(key): (text if text.isascii() else text.encode(errors="replace").decode())[
            : _MAX_NAME_LENGTH if key == NAME_TAG else _MAX_VALUE_LENGTH
        ]
        for key, text in values.items()
    }
