"""The tables that only the report has: the winners' parameters, and the failed runs."""

import os
from dataclasses import replace
from pathlib import Path

from sweeps.analysis.design import format_assignments, group_by
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell, deduplicate_cells, format_value
from sweeps.core.messages import escape_unprintable, format_count
from sweeps.store.failed_runs import find_failed_replicas
from sweeps.store.run_outputs import get_log_path
from sweeps.views.tables.metric_sections import build_estimate_columns
from sweeps.views.tables.table_model import Column, Section

_MAX_FAILURE_ROWS = 50
_MAX_TASKS = 12
_MAX_REASON_BYTES = 300


def build_winner_sections(analysis: StudyAnalysis) -> list[Section]:
    """Return the parameters of each task's winner or front, if `analysis` has an objective."""
    if not (objective := analysis.study.objective):
        return []
    by_task = group_by(analysis.find_best_cells(), analysis.design.format_task)
    build_section, subject = _build_parameter_section, "Best parameters"
    if len(objective.metrics) > 1:
        build_section, subject = _build_front_section, "Pareto front"
    sections = [
        build_section(analysis, subject + f" on {task}" * (len(by_task) > 1), cells)
        for task, cells in list(by_task.items())[:_MAX_TASKS]
    ]
    return [section for section in sections if section.row_count]


def _get_parameters(analysis: StudyAnalysis, cell: Cell) -> dict[str, str]:
    """Return the stated settings of `cell` in full precision, so that they can be copied."""
    has_rivals = len({other.trainer_title for other in analysis.study.cells}) > 1
    values = {"trainer": cell.trainer_title} if has_rivals else {}
    values |= {
        name: format_value(cell.settings[name]) for name in cell.given if name in cell.settings
    }
    return {escape_unprintable(name): escape_unprintable(text) for name, text in values.items()}


def _build_parameter_section(analysis: StudyAnalysis, heading: str, cells: list[Cell]) -> Section:
    winners = [_get_parameters(analysis, cell) for cell in cells]
    names = list(dict.fromkeys(name for winner in winners for name in winner))
    columns = [Column("", "value", [w.get(n, "") for n in names], is_text=True) for w in winners]
    return Section(heading, [Column("", "parameter", names, is_text=True), *columns])


def _build_front_section(analysis: StudyAnalysis, heading: str, cells: list[Cell]) -> Section:
    assert analysis.study.objective
    metrics = analysis.study.objective.metrics
    cells = sorted(cells, key=analysis.ranker.get_sort_key)
    rows, members = (
        list(map(analysis.get_row, cells)),
        [_get_parameters(analysis, c) for c in cells],
    )
    columns = [
        Column("", name, [member.get(name, "") for member in members], is_text=True)
        for name in dict.fromkeys(name for member in members for name in member)
    ]
    for metric in metrics:
        mean, interval, _ = build_estimate_columns(rows, metric)
        columns += [mean, replace(interval, detail=1)]
    return Section(heading, columns)


def build_failure_section(analysis: StudyAnalysis) -> tuple[Section, int]:
    """Return a table of the first cells and trials of `analysis` with failed runs, and their count.

    A row gives the reason for its first failure, and its output's path in the results directory.
    """
    study = analysis.study
    has_tasks = len({cell.problem_title for cell in study.cells}) > 1
    entries = [
        (
            analysis.design.format_name(cell) + f" on {cell.problem_title}" * has_tasks,
            {cell.key: cell.replicas},
        )
        for cell in deduplicate_cells(study.cells)
        if analysis.get_row(cell).get("failed")
    ]
    entries += [
        (
            f"{search.title}, " * (len(study.searches) > 1)
            + f"trial {trial.number}: {' '.join(format_assignments(trial.values))}",
            dict.fromkeys(trial.cells, trial.replicas),
        )
        for search in study.searches
        for trial in search.trials
        if trial.failure_count
    ]
    shown = entries[:_MAX_FAILURE_ROWS]
    counts = {key: count for _, cell_counts in shown for key, count in cell_counts.items()}
    failed = find_failed_replicas(analysis.store, counts)
    rows = []
    for name, cell_counts in shown:
        runs = [(key, index) for key in cell_counts for index in sorted(failed[key])]
        logs = (get_log_path(analysis.directory, *run) for run in runs)
        reason, location = "A required metric is missing or NaN.", ""
        if log := next(filter(Path.is_file, logs), None):  # it ends with the reason
            reason, location = _read_last_line(log), str(log.relative_to(analysis.directory))
        count = f"{len(runs):,} of {sum(cell_counts.values()):,}"
        rows.append((escape_unprintable(name), count, reason, location))
    columns = [
        Column("", title, [row[index] for row in rows], is_text=title != "failed runs")
        for index, title in enumerate(["configuration", "failed runs", "first reason", "output"])
    ]
    return Section(f"In {format_count(len(entries), 'configuration')}", columns), len(entries)


def _read_last_line(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_REASON_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return escape_unprintable(lines[-1]) if lines else ""
