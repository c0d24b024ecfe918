"""Bringing a study's MLflow runs up to date with its store.

A study is a parent run, and each cell or trial is a child run. A child's status is set last, so
that an incomplete one is detected and replaced.
"""

import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import batched
from pathlib import Path

from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.api.results import Results
from sweeps.api.tracking.cell_summaries import CellSummaries
from sweeps.api.tracking.child_runs import ChildRun, build_cell_runs, build_trial_runs
from sweeps.api.tracking.curve_points import read_curve_points
from sweeps.api.tracking.database import create_store_lock
from sweeps.api.tracking.descriptions import escape_description, format_description
from sweeps.api.tracking.location import has_user_experiment
from sweeps.api.tracking.run_store import (
    DROPPED_TAG,
    KIND_TAG,
    NAME_TAG,
    NOTE_TAG,
    ORDER_TAG,
    PROGRESS_TAG,
    STUDY_TAG,
    MetricPoint,
    RunStore,
    Status,
    StoredExperiment,
    StoredRun,
    Tags,
    sanitize_key,
    sanitize_values,
)
from sweeps.api.tracking.saved_views import VIEW_TAG_PREFIX, SavedView, build_views
from sweeps.api.tracking.training_times import TrainingTimes
from sweeps.core.cells import Study
from sweeps.core.messages import format_count
from sweeps.core.search_records import MAX_TRIALS
from sweeps.core.versions import get_versions
from sweeps.store.parts import compute_digest

_KEY_TAG, _PARENT_TAG, _DIRECTORY_TAG = "sweeps.key", "mlflow.parentRunId", "sweeps.folder"
_REVISION_TAG = "sweeps.content"
"""A child's `revision`, or the parent's `_STATE_TAG` when its report was attached."""
_STATE_TAG = "sweeps.state"
"""On the parent, a digest of all the children as the latest sync left them."""
_FINDING_TAG, _LINKS_TAG = "sweeps.finding", "sweeps.links"
_DESCRIPTION_TAG, _OPENING_VIEW_TAG = "sweeps.note", "sweeps.view"
_DROPPED_PREFIX = "(dropped) "
_RUNS_PER_TRANSACTION = 200


class StudyMirror:
    """The runs in `store` of the study in `directory`, which started at `start_time` if known.

    It remembers what it wrote, so that an update costs only what has changed. After an error,
    create another.
    """

    experiment: StoredExperiment
    views: list[SavedView]
    _parent: StoredRun

    def __init__(self, store: RunStore, directory: Path, start_time: int | None = None) -> None:
        self._store, self._start_time = store, start_time
        self._summaries, self._times = CellSummaries(), TrainingTimes(directory)
        self._children: dict[str, StoredRun] = {}
        self._state: str | None = None

    def update_runs(
        self, analysis: StudyAnalysis, incomplete_status: Status, report: Callable[[int], None]
    ) -> None:
        """Write the runs of `analysis`, and `report` how many are up to date after each child.

        `incomplete_status` is RUNNING while the study runs, and else its status if it lacks runs.
        """
        study, is_running = analysis.study, incomplete_status == "RUNNING"
        counts = list(map(analysis.store.count_replicas, study.cells))
        settled = [
            cell
            for cell, count in zip(study.cells, counts, strict=True)
            if count == cell.replicas or (count and not is_running)
        ]
        rows = self._summaries.get_rows(analysis, settled)
        runs = [*build_cell_runs(analysis, rows), *build_trial_runs(analysis)]
        runs = list({run.key: run for run in runs}.values())
        self._times.read_new_parts()
        with create_store_lock():
            with self._store.open_transaction():
                self._open_parent(analysis, runs)
                self.views = build_views(analysis, self._parent.tags[STUDY_TAG], runs)
                self._update_experiment()
            self._update_children(analysis, runs, report)
            with self._store.open_transaction():
                for key in () if is_running else self._children.keys() - {r.key for r in runs}:
                    name = self._children[key].tags[NAME_TAG].removeprefix(_DROPPED_PREFIX)
                    tags = {DROPPED_TAG: "true", NAME_TAG: _DROPPED_PREFIX + name}
                    self._log_changes(self._children[key], tags)
                self._update_parent(analysis, runs, incomplete_status)
                self._update_experiment()

    def attach_report(self, results: Results) -> None:
        """Attach the finding and the report of `results`, whose runs were just updated."""
        parent, analysis = self._parent, results.analysis
        if parent.tags.get(_REVISION_TAG) == self._state and self._store.has_artifacts(parent.id):
            return
        from sweeps.api.tracking.report_artifacts import render_artifacts  # imports Matplotlib

        finding = escape_description(results.finding())
        files, links = render_artifacts(results)
        with create_store_lock(), self._store.open_transaction():
            parent = self._fetch_parent(parent.tags[STUDY_TAG]) or parent
            if parent.tags.get(_STATE_TAG) != self._state or not analysis.directory.exists():
                return  # a later run has started, or the results were moved
            self._parent = parent
            self._store.write_artifacts(parent.id, files)
            tags = {_FINDING_TAG: finding, _LINKS_TAG: json.dumps(links)}
            if parent.tags.get(NOTE_TAG) in (None, parent.tags.get(_FINDING_TAG)):  # not the user's
                tags[NOTE_TAG] = finding
            self._log_changes(parent, tags | {_REVISION_TAG: parent.tags[_STATE_TAG]})
            self._update_experiment()

    def _open_parent(self, analysis: StudyAnalysis, runs: list[ChildRun]) -> None:
        """Find or create the parent, and fetch the children if another sync has changed them."""
        manifest, directory = analysis.store.manifest, analysis.directory
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or manifest.experiment
        self.experiment = self._store.open_experiment(name, os.environ.get("MLFLOW_EXPERIMENT_ID"))
        parent = self._fetch_parent(study_id := manifest.get_id(directory))
        if parent and study_id == manifest.id:  # it may be a copy of a directory that had moved
            study_id = replace(manifest, folder=parent.tags[_DIRECTORY_TAG]).get_id(directory)
            parent = parent if study_id == manifest.id else self._fetch_parent(study_id)
        tags = {STUDY_TAG: study_id, KIND_TAG: "study", DROPPED_TAG: "false", ORDER_TAG: "0"}
        suffix = f" (copy in {directory.name})" * (study_id != manifest.id)
        tags |= {NAME_TAG: analysis.study.name + suffix, _DIRECTORY_TAG: str(directory)}
        self._parent = parent or self._create_run(self._find_start_time(runs), tags)
        self._log_changes(self._parent, tags)
        if self._state is None or self._parent.tags.get(_STATE_TAG) != self._state:
            self._children = {}
            for run in self._store.fetch_runs(self.experiment.id, {STUDY_TAG: study_id}):
                if duplicate := self._children.get(key := run.tags.get(_KEY_TAG, "")):
                    run, duplicate = sorted([run, duplicate], key=lambda r: r.status == "RUNNING")
                    self._store.delete_run(duplicate.id)  # a replacement was interrupted
                if key:
                    self._children[key] = run

    def _fetch_parent(self, study_id: str) -> StoredRun | None:
        tags = {STUDY_TAG: study_id, KIND_TAG: "study"}
        return next(iter(self._store.fetch_runs(self.experiment.id, tags)), None)

    def _find_start_time(self, runs: list[ChildRun]) -> int:
        if self._start_time and self._start_time <= min(self._times.write_times, default=2**63):
            return self._start_time
        starts = (self._times.get_interval(run.cell_keys, 0)[0] for run in runs)
        return min(filter(None, starts), default=time.time_ns() // 10**6)

    def _update_children(
        self, analysis: StudyAnalysis, runs: list[ChildRun], report: Callable[[int], None]
    ) -> None:
        shared_tags = {STUDY_TAG: self._parent.tags[STUDY_TAG], _PARENT_TAG: self._parent.id}
        shared_tags[DROPPED_TAG] = "false"
        stale_keys = {run.key for run in runs if not self._is_current(run)}
        current_count = len(runs) - len(stale_keys)
        for batch in batched(runs, _RUNS_PER_TRANSACTION):
            finished = [run for run in batch if run.key in stale_keys and run.metrics]
            curves = read_curve_points(analysis, finished)
            with self._store.open_transaction():
                for run in batch:
                    tags = run.tags | shared_tags | {_KEY_TAG: run.key, _REVISION_TAG: run.revision}
                    if run.key in stale_keys:
                        self._write_child(run, tags, curves.get(run.key, []))
                        report(current_count := current_count + 1)
                    else:
                        self._log_changes(self._children[run.key], tags)
        report(current_count)

    def _is_current(self, run: ChildRun) -> bool:
        stored = self._children.get(run.key)
        state = stored and (stored.tags.get(_REVISION_TAG), stored.status)
        return state == (run.revision, run.status)

    def _write_child(self, child: ChildRun, tags: Tags, curves: list[MetricPoint]) -> None:
        """Write `child`, as a new run if a metric changed, since MLflow cannot delete points."""
        start_time, duration = self._times.get_interval(child.cell_keys, child.replica_count)
        run = old_run = self._children.get(child.key)
        if run is None or not _can_extend(run, child):
            user_tags = old_run.tags if old_run else {}
            start_time = max(start_time or time.time_ns() // 10**6, self._parent.start_time)
            run = self._create_run(start_time, tags, user_tags)
            self._children[child.key] = run
            if old_run:
                self._store.delete_run(old_run.id)
        points = [(sanitize_key(name), value, 0) for name, value in child.metrics.items()]
        self._log_changes(run, tags, child.parameters, points + curves)
        self._set_status(run, child.status, run.start_time + duration)

    def _update_parent(
        self, analysis: StudyAnalysis, runs: list[ChildRun], incomplete_status: Status
    ) -> None:
        study, parent, status = analysis.study, self._parent, incomplete_status
        complete_count = sum(analysis.store.count_replicas(c) == c.replicas for c in study.cells)
        is_complete = complete_count == len(study.cells) and not analysis.unfinished_searches
        if status != "RUNNING" and is_complete:
            has_failed = not study.searches and any(run.status == "FAILED" for run in runs)
            status = "FAILED" if has_failed else "FINISHED"
        elif status == "KILLED" and (
            parent.status == "FAILED" or any(search.is_aborted for search in study.searches)
        ):
            status = "FAILED"
        states = [(run.key, run.revision, run.tags) for run in runs]
        content = get_versions(), study.source, study.description, status, states
        self._state = compute_digest(ascii(content).encode())
        versions = analysis.store.manifest.versions
        tags = {f"version.{name}": version for name, version in versions.items()}
        tags |= {
            "sweeps.cells": str(len(study.cells)),
            PROGRESS_TAG: _format_progress(study, complete_count),
        }
        tags |= {"sweeps.description": study.description or "", _STATE_TAG: self._state}
        self._log_changes(parent, tags)
        self._set_status(parent, status, max([parent.start_time, *self._times.write_times]))

    def _update_experiment(self) -> None:
        parent, experiment = self._parent, self.experiment
        tags = {
            VIEW_TAG_PREFIX + view.key: json.dumps(
                {
                    "name": f"{parent.tags[NAME_TAG]}: {view.title}",
                    "createdAt": parent.start_time,
                    "state": view.state,
                }
            )
            for view in self.views
        }
        if not has_user_experiment():
            tags["mlflow.experimentKind"] = "custom_model_development"
            tags[_OPENING_VIEW_TAG] = self.views[0].key
            if experiment.tags.get(NOTE_TAG) in (None, experiment.tags.get(_DESCRIPTION_TAG)):
                tags |= sanitize_values(
                    dict.fromkeys([NOTE_TAG, _DESCRIPTION_TAG], self._describe())
                )
        changes = {key: value for key, value in tags.items() if experiment.tags.get(key) != value}
        self._store.set_experiment_tags(experiment.id, changes)
        experiment.tags.update(changes)

    def _describe(self) -> str:
        tags = self._parent.tags
        links, summary = {}, f"{self._parent.status.title()}: {tags.get(PROGRESS_TAG, 'starting')}."
        if _LINKS_TAG in tags and tags.get(_REVISION_TAG) == tags.get(_STATE_TAG):
            links, summary = json.loads(tags[_LINKS_TAG]), tags[_FINDING_TAG]
        return format_description(self.experiment.id, self._parent.id, links, self.views, summary)

    def _create_run(self, start_time: int, tags: Tags, user_tags: Tags | None = None) -> StoredRun:
        tags = (user_tags or {}) | sanitize_values(tags)
        run_id = self._store.create_run(self.experiment.id, start_time, tags)
        return StoredRun(run_id, "RUNNING", start_time, None, tags)

    def _log_changes(
        self,
        run: StoredRun,
        tags: Tags,
        parameters: Mapping[str, str] | None = None,
        points: list[MetricPoint] | None = None,
    ) -> None:
        changes = {k: v for k, v in sanitize_values(tags).items() if run.tags.get(k) != v}
        if changes or parameters or points:
            self._store.log_batch(run, changes, sanitize_values(parameters or {}), points or [])
            run.tags.update(changes)

    def _set_status(self, run: StoredRun, status: Status, end_time: int) -> None:
        is_running = status == "RUNNING"
        if run.status != status or not (is_running or run.end_time == end_time):
            run.status, run.end_time = status, None if is_running else end_time
            self._store.set_status(run.id, status, run.end_time)


def _can_extend(run: StoredRun, child: ChildRun) -> bool:
    """Return whether every point of `run` is also a point of `child`."""
    return child.revision.startswith(run.tags.get(_REVISION_TAG, "unknown"))


def _format_progress(study: Study, complete_cell_count: int) -> str:
    if not study.searches:
        return f"{complete_cell_count:,} of {format_count(len(study.cells), 'cell')}"
    count = sum(len(search.trials) for search in study.searches)
    total = sum(search.planned_trials or len(search.trials) for search in study.searches)
    if total == count or total >= MAX_TRIALS:  # only a timeout limits it
        return format_count(count, "trial")
    return f"{count:,} of {format_count(total, 'trial')}"
