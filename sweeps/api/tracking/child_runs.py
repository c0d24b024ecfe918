"""The expected MLflow runs of a study: one for each started cell and one for each trial."""

import colorsys
import math
import struct
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sweeps.analysis.metrics import EXPECTED_SECONDS, get_objective_metric, has_goal
from sweeps.analysis.statistics import SummaryRow
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.api.tracking.run_store import (
    KIND_TAG,
    NAME_TAG,
    ORDER_TAG,
    PROGRESS_TAG,
    TASK_TAG,
    Status,
    Tags,
)
from sweeps.core.cells import NO_PROBLEM, Cell, Study, format_value
from sweeps.core.messages import format_count
from sweeps.core.metric import Metric
from sweeps.core.search_records import STUDY_OBJECTIVE, SearchRecord, Trial
from sweeps.store.parts import compute_digest

TRIAL_PREFIX = "trial/"
"""Keeps the trials' optimistically biased metrics out of the cells' columns."""

_COLOR_TAG = "mlflow.runColor"
_TRANSIENT_COLUMNS = ("rank", "pareto", "search_unfinished", "trials_so_far")
"""These change while a cell's replicas do not, and MLflow cannot remove a metric."""


@dataclass(frozen=True)
class ChildRun:
    """The expected state of the MLflow run of `source`, apart from its curves."""

    source: Cell | Trial
    key: str
    status: Status
    tags: Tags
    parameters: dict[str, str]
    metrics: dict[str, float]
    cell_keys: list[str]
    replica_count: int
    has_rows: bool = True
    """False for a trial whose replicas, and so its curves and duration, are not stored yet."""

    @cached_property
    def revision(self) -> str:
        """Changes with what MLflow cannot overwrite. A run that only gains points extends it."""
        content = self.status, self.parameters, sorted(self.metrics.items())
        digest = compute_digest(ascii(content).encode()) + "+rows" * self.has_rows
        return digest if self.metrics else ""


def build_cell_runs(
    analysis: StudyAnalysis, rows: Mapping[Hashable, SummaryRow]
) -> Iterator[ChildRun]:
    """Yield a run for each started cell of `analysis`. One that `rows` lacks is still running."""
    study, design = analysis.study, analysis.design
    task_indices = _index_unique(map(design.format_task, study.cells))
    name_indices = _index_unique(map(design.format_name, study.cells))
    for index, cell in enumerate(study.cells):
        if not (count := analysis.store.count_replicas(cell)):
            continue
        row, task = rows.get(cell.identity, {}), design.format_task(cell)
        status: Status = "FAILED" if row.get("failed") else "FINISHED"
        if count < cell.replicas:
            status = "KILLED" if row else "RUNNING"
        if ranking := get_ranking_column(study, cell, row):
            is_excluded = status != "FINISHED" or not row.get("feasible", True)
            group = 0 if row.get("pareto") else 1 + is_excluded
            order = _encode_order(group, ranking[1] * row.get(ranking[0], math.nan))
        else:
            order = _encode_order(0, index)
        name = design.format_name(cell)
        task_suffix = f" on {task}" * (len(task_indices) > 1)
        values = {"problem": cell.problem_title} if cell.problem != NO_PROBLEM else {}
        values |= {"trainer": cell.trainer_title, "tuned": format_value(cell.tuned)}
        yield ChildRun(
            source=cell,
            key=cell.key + "+tuned" * cell.tuned,
            status=status,
            tags={
                NAME_TAG: name + task_suffix + " (front)" * bool(row.get("pareto")),
                KIND_TAG: "cell",
                ORDER_TAG: f"1{task_indices[task]:05}{order}",
                TASK_TAG: str(task_indices[task]),
                PROGRESS_TAG: f"{count:,} of {format_count(cell.replicas, 'replica')}",
                _COLOR_TAG: _choose_color(name_indices[name]),
                "sweeps.cell": cell.key,
            },
            parameters=values | {name: format_value(v) for name, v in cell.settings.items()},
            metrics=_select_finite({n: row[n] for n in row if n not in _TRANSIENT_COLUMNS}),
            cell_keys=[cell.key],
            replica_count=count,
        )


def build_trial_runs(analysis: StudyAnalysis) -> Iterator[ChildRun]:
    """Yield a run for each trial of `analysis`."""
    study = analysis.study
    for search in study.searches:
        metric = get_search_metrics(study, search)[0]
        for trial in search.trials:
            is_winner, is_front = trial.number == search.winner, trial.number in search.front
            is_excluded = bool(trial.failure_count) or trial.is_pruned or not trial.is_feasible
            group = 0 if is_winner else 1 if is_front else 2 + is_excluded
            loss = metric.sign * trial.measures.get(metric.name, math.nan)
            outcome = " (no gain found)" if search.is_baseline_best else " (winner)"
            suffix = outcome if is_winner else " (front)" * is_front + " (pruned)" * trial.is_pruned
            metrics = {"number": trial.number, "score": trial.score, "replicas": trial.replicas}
            metrics |= {"failed": trial.failure_count} if trial.failure_count else {}
            metrics |= {} if trial.pruned_step is None else {"pruned_step": trial.pruned_step}
            metrics |= trial.measures
            status: Status = "KILLED" if trial.is_pruned else "FINISHED"
            values = {name: format_value(value) for name, value in trial.values.items()}
            spans = analysis.store.get_spans(trial.cells[-1], trial.replicas)
            yield ChildRun(
                source=trial,
                key=f"{search.title} {trial.number} {trial.cells[0]}"[-1000:],
                status="FAILED" if trial.failure_count else status,
                tags={
                    NAME_TAG: f"trial {trial.number}{suffix} of {search.title}",
                    KIND_TAG: "trial",
                    ORDER_TAG: f"2{_encode_order(group, loss)}",
                    PROGRESS_TAG: format_count(trial.replicas, "replica"),
                    _COLOR_TAG: _choose_color(trial.number),
                    "sweeps.trial": str(trial.number),
                    "sweeps.search": search.title,
                    "sweeps.winner": format_value(is_winner),
                    "sweeps.front": format_value(is_front),
                    "sweeps.feasible": format_value(trial.is_feasible),
                    "sweeps.pruned": format_value(trial.is_pruned),
                },
                parameters={"search": search.title} | values,
                metrics=_select_finite({TRIAL_PREFIX + n: v for n, v in metrics.items()}),
                cell_keys=trial.cells,
                replica_count=trial.replicas,
                has_rows=bool(spans) and spans[-1].replicas.stop == trial.replicas,
            )


def get_ranking_column(study: Study, cell: Cell, row: Mapping[str, Any]) -> tuple[str, int] | None:
    """Return the column of `row` that orders `cell` of `study`, and the sign that makes it a loss.

    Return None for a function or a command without an objective.
    """
    if study.objective:
        return f"{study.objective.metrics[0].name}_mean", study.objective.metrics[0].sign
    if cell.is_black_box:
        return None
    if has_goal(cell):
        return EXPECTED_SECONDS.name if EXPECTED_SECONDS.name in row else "expected_cost", 1
    return "cv_error" if "cv_error" in row else "error_median", 1


def get_search_metrics(study: Study, search: SearchRecord) -> list[Metric]:
    """Return the metrics that `search` of `study` optimises."""
    if study.objective and search.objective == STUDY_OBJECTIVE:
        return study.objective.metrics
    return [get_objective_metric(search.objective)]


def _index_unique(names: Iterator[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _encode_order(group: int, loss: float) -> str:
    """Return text that sorts by `group` and then by `loss`, with NaN last.

    Unlike a rank, it does not change when another run finishes.
    """
    (bits,) = struct.unpack(">Q", struct.pack(">d", math.inf if math.isnan(loss) else loss))
    return f"{group}{bits ^ (2**64 - 1 if bits >> 63 else 2**63):016x}"


def _choose_color(index: int) -> str:
    """Return a color whose hue is a golden angle from that of the previous `index`."""
    channels = colorsys.hls_to_rgb((0.57 + 0.381966 * index) % 1, (0.36, 0.55)[index // 5 % 2], 0.7)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def _select_finite(values: Mapping[str, Any]) -> dict[str, float]:
    """Omit what MLflow cannot show: it turns infinity into 1.8e308."""
    numbers = {name: float(v) for name, v in values.items() if isinstance(v, int | float)}
    return {name: number for name, number in numbers.items() if math.isfinite(number)}
