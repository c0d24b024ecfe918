"""The sections of the summary table."""

import math
from dataclasses import replace

from sweeps.analysis.design import group_by, has_network_goal
from sweeps.analysis.metrics import EXPECTED_SECONDS
from sweeps.analysis.statistics import COUNT_COLUMNS, has_always_diverged
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import (
    COMPARISON_SETTINGS,
    Cell,
    Targets,
    find_varying_settings,
    format_value,
    group_by_task,
)
from sweeps.core.messages import escape_unprintable
from sweeps.core.number_formats import format_duration, format_number, format_percent
from sweeps.experiments.network.data.data_problems import describe_split
from sweeps.views.tables.latex import COUNT_GROUPS
from sweeps.views.tables.metric_columns import find_marks, format_ranking_interval
from sweeps.views.tables.metric_sections import build_metric_sections
from sweeps.views.tables.search_summaries import build_trials_section
from sweeps.views.tables.table_model import PLAIN, Column, Row, Section, TableStyle

_MAX_CLASSES = 12
_MAX_SEARCHED_COLUMNS = 4


def build_summary_sections(analysis: StudyAnalysis, style: TableStyle = PLAIN) -> list[Section]:
    """Return a section in `style` for each task of `analysis`, and for each best fit.

    A search also gets one if it is unfinished, or has an objective and no winner.
    """
    study = analysis.study
    by_kind = group_by(study.cells, lambda cell: bool(study.objective) or cell.is_black_box)
    sections = build_metric_sections(analysis, by_kind.get(True, []), style)
    trained_cells = [c for c in analysis.store.manifest.study.cells if not c.is_black_box]
    varying = find_varying_settings(trained_cells)
    for cells in group_by_task(by_kind.get(False, [])):
        cells.sort(key=lambda cell: analysis.get_row(cell).get("rank") or math.inf)
        row, targets = analysis.get_row(cells[0]), study.targets.get(cells[0].data)
        sections.append(_build_task_section(analysis, cells, varying, style))
        is_best = len(cells) == 1 or row.get("rank")
        if targets and is_best and row["replicas"] and not has_always_diverged(row):
            sections += _build_fit_sections(analysis, cells[0], targets)
    return sections + [
        build_trials_section(analysis, search)
        for search in study.searches
        if search.trials
        and search.is_reported
        and search.winner is None
        and (search.is_unfinished or study.objective)
    ]


def _build_task_section(
    analysis: StudyAnalysis, cells: list[Cell], varying: list[str], style: TableStyle
) -> Section:
    settings, rows = cells[0].settings, list(map(analysis.get_row, cells))
    goal, targets = settings["goal"], analysis.study.targets.get(cells[0].data)
    heading = [analysis.design.format_problem(cells[0])]
    if targets:
        target_names = escape_unprintable(" and ".join(targets.names))
        heading += [f"predicting {target_names}", describe_split(settings)]
    if has_network_goal(cells[0]):
        heading.append(f"goal {format_value(goal)} ({settings['goal_metric']})")
    elif goal is None and not targets:
        heading.append("no goal")

    searches = analysis.store.manifest.study.searches
    searched = {name for search in searches for name in search.ranges}
    names = [name for name in varying if name not in COMPARISON_SETTINGS[:3]]
    # The notes state the winners' values, so the columns of searched settings are dispensable.
    if len(searched) > _MAX_SEARCHED_COLUMNS:
        swept = {name for cell in cells for name in analysis.design.get_swept_settings(cell)}
        names = [name for name in names if name in swept or name not in searched]
    columns = [Column("", "trainer", [cell.trainer_title for cell in cells], is_text=True)]
    if searched:
        entries = ["yes" if cell.tuned else "no" for cell in cells]
        columns.append(Column("", "tuned", entries, is_text=True))
    format_setting = analysis.design.format_setting
    values = {
        name: [format_setting(name, c.settings.get(name, "")) for c in cells] for name in names
    }
    for name, entries in (values | {"replicas": [f"{row['replicas']:,}" for row in rows]}).items():
        if len(set(entries)) > 1:
            detail = 2 if name in searched else 0
            columns.append(Column("", name, entries, is_text=name != "replicas", detail=detail))
        elif entries[0]:
            heading.append(f"{name} {entries[0]}")

    if any(row.get("failed") for row in rows):
        columns.append(Column("", "failed", [f"{row['failed'] or 0:,}" for row in rows]))
    if goal is not None:
        columns += _build_success_columns(analysis, cells, rows, style)
    elif any(row["ended_diverged"] for row in rows):
        columns.append(Column("failed", "diverged", _format_field(rows, "ended_diverged", "d")))
    if goal is None and style != PLAIN:
        columns += _build_ranking_columns(analysis, cells, style)
    if any(row.get("gain") for row in rows):
        is_difference = any(search.objective == "success" for search in searches)
        title, spec = ("points", "+.1%") if is_difference else ("factor", ".3g")
        columns.append(Column("gain", title, _format_field(rows, "gain", spec)))
    if targets:
        return Section(", ".join(heading), _add_score_columns(columns, rows, targets))
    medians = {"error_median": "error"}
    for row in (row for cell, row in zip(cells, rows, strict=True) if cell.plugin):
        medians |= {name: name.removeprefix("final_") for name in row if name.startswith("final_")}
    for name, title in medians.items():
        if any(row[name] is not None for row in rows):
            entries, detail = _format_field(rows, name, ".3g"), 0 if goal is None else 4
            columns.append(Column("median", escape_unprintable(title), entries, detail=detail))
    return Section(", ".join(heading), columns)


def _build_success_columns(
    analysis: StudyAnalysis, cells: list[Cell], rows: list[Row], style: TableStyle
) -> list[Column]:
    max_replicas = max(row["replicas"] for row in rows)
    rates, lows, highs = (
        [format_percent(row[name], max_replicas) for row in rows]
        for name in ("success_rate", "success_low", "success_high")
    )
    intervals = [a if a == "-" else f"{a}-{b}" for a, b in zip(lows, highs, strict=True)]
    columns = [Column("success", "%", rates), Column("success", "95% CI", intervals, detail=2)]
    for count, group in zip(COUNT_COLUMNS, COUNT_GROUPS, strict=True):
        columns += [
            Column(group, "mean", _format_field(rows, f"{count}_mean", ".1f"), detail=1),
            Column(group, "sd", _format_field(rows, f"{count}_std", ".1f"), detail=3),
            Column(group, "min", _format_field(rows, f"{count}_min", "d"), detail=3),
            Column(group, "max", _format_field(rows, f"{count}_max", "d"), detail=3),
        ]
    columns.append(Column("expected", "cost", _format_field(rows, "expected_cost", ".0f")))
    if analysis.get_metric(cells[0]) is EXPECTED_SECONDS:
        times = [format_duration(analysis.get_expected_seconds(cell)) for cell in cells]
        columns.append(Column("expected", "time", times))
    columns += _annotate_column(analysis, cells, columns.pop(), style)
    return columns + [
        Column("failed", outcome, _format_field(rows, f"ended_{outcome}", "d"), detail=4)
        for outcome in ("stalled", "diverged")
        if any(row[f"ended_{outcome}"] for row in rows)
    ]


def _build_ranking_columns(
    analysis: StudyAnalysis, cells: list[Cell], style: TableStyle
) -> list[Column]:
    """Without a goal, the other columns do not show the metric that ranks `cells`."""
    metric, is_stored = analysis.get_metric(cells[0]), analysis.store.count_replicas
    values = [analysis.ranker.get_sample(c).value if is_stored(c) else None for c in cells]
    column = Column(metric.title, "value", list(map(format_number, values)))
    return _annotate_column(analysis, cells, column, style)


def _annotate_column(
    analysis: StudyAnalysis, cells: list[Cell], column: Column, style: TableStyle
) -> list[Column]:
    """Return the `column` of the metric that ranks `cells`, with what `style` adds."""
    if style.mark_best:
        marks = find_marks(analysis.ranker.rankings, analysis.comparisons_with_best.values())
        column = replace(column, marks=tuple(marks.get(cell.identity, "") for cell in cells))
    if not style.intervals:
        return [column]
    intervals = [format_ranking_interval(analysis, cell) for cell in cells]
    return [column, Column(column.group, "95% CI", intervals)]


def _add_score_columns(columns: list[Column], rows: list[Row], targets: Targets) -> list[Column]:
    """Return `columns` with the scores, and with a last row for the linear model."""
    linear = {name.removeprefix("linear_"): v for name, v in rows[0].items() if "linear_" in name}
    rows = [*rows, linear]
    labels = ["linear model"] + [""] * len(columns)
    columns = [
        replace(c, entries=[*c.entries, label], marks=c.marks and (*c.marks, ""))
        for c, label in zip(columns, labels, strict=False)
    ]

    def add_column(group: str, title: str, name: str, spec: str, detail: int = 0) -> None:
        if any(row.get(name) is not None for row in rows):
            columns.append(Column(group, title, _format_field(rows, name, spec), detail=detail))

    group = "RMSE" if len(targets.names) == 1 else "RMSE in deviations"
    group, spec = ("accuracy %", ".1%") if targets.classes else (group, "#.4g")
    for split in ("cv", "train", "test"):
        add_column(group, split, f"{split}_score", spec)
    for metric in ("r2", "sensitivity", "specificity"):
        group, spec = ("R2", ".3f") if metric == "r2" else (f"{metric} %", ".1%")
        add_column(group, "train", f"train_{metric}", spec, detail=2)
        add_column(group, "test", f"test_{metric}", spec, detail=1)
    add_column("median", "epochs", "epochs_median", ".0f", detail=3)
    add_column("median", "gamma", "final_gamma", ".1f", detail=3)
    if any(row.get("collapsed") for row in rows):
        add_column("collapsed", "%", "collapsed", ".0%")
    return columns


def _build_fit_sections(analysis: StudyAnalysis, cell: Cell, targets: Targets) -> list[Section]:
    row = analysis.get_row(cell)
    splits = [split for split in ("train", "test") if row.get(f"{split}_score") is not None]
    if len(targets.names) > 1:
        columns = [Column("", "target", list(map(escape_unprintable, targets.names)), is_text=True)]
        for metric, spec in (("rmse", "#.4g"), ("r2", ".3f")):
            for split in splits:
                entries = [format(row[f"{split}_{metric}:{name}"], spec) for name in targets.names]
                columns.append(Column(metric.upper(), split, entries))
        return [Section("The first row, target by target", columns)]
    if not 0 < len(targets.classes) <= _MAX_CLASSES:
        return []
    names = list(map(escape_unprintable, targets.classes))
    columns = [Column("", "actual", names, is_text=True)]
    for split in splits:
        for name, counts in zip(
            names, analysis.compute_confusion_matrix(cell.key, split).T, strict=True
        ):
            entries = [f"{count:.1f}".removesuffix(".0") for count in counts]
            detail = 0 if split == splits[-1] else 4
            columns.append(Column(f"predicted, {split} rows", name, entries, detail=detail))
    return [Section("The first row's confusion matrix, as a mean over its replicas", columns)]


def _format_field(rows: list[Row], name: str, spec: str) -> list[str]:
    """Format the field `name` of `rows`, without a trailing decimal point or percent sign."""
    return ["-" if row.get(name) is None else format(row[name], spec).rstrip(".%") for row in rows]
