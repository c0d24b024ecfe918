"""The summary table of black boxes, and of studies with an objective."""

from dataclasses import replace

from sweeps.analysis.design import ComparisonGroup
from sweeps.analysis.metrics import has_goal
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.messages import escape_unprintable
from sweeps.core.metric import Metric
from sweeps.core.number_formats import (
    format_percent,
    format_significant,
)
from sweeps.core.objective import StudyObjective
from sweeps.views.tables.metric_columns import choose_digits, find_marks, format_bounds
from sweeps.views.tables.table_model import Column, Row, Section, TableStyle

_INTERVAL_DETAIL, _SEARCHED_DETAIL, _FIRST_METRIC_DETAIL = 1, 2, 3
"""Further metrics have ever higher levels of detail, so a terminal shows as many as fit."""
_MAX_SEARCHED_COLUMNS = 3


def build_metric_sections(
    analysis: StudyAnalysis, cells: list[Cell], style: TableStyle
) -> list[Section]:
    """Return a section in `style` for each task of these `cells` of `analysis`, best row first."""
    objective, marks = analysis.study.objective, {}
    if objective and len(objective.metrics) == 1:
        marks = find_marks(analysis.ranker.rankings, analysis.comparisons_with_best.values())
    sections = []
    for group in analysis.design.build_comparison_groups(cells):
        ordered = _sort_cells(analysis, group.cells)
        rows = list(map(analysis.get_row, ordered))
        columns, constants = _build_setting_columns(analysis, group, ordered)
        if any(row["failed"] for row in rows):
            columns.append(Column("", "failed", [f"{row['failed']:,}" for row in rows]))
        cell_marks = tuple(marks.get(cell.identity, "") for cell in ordered)
        columns += _build_metric_columns(analysis, ordered, cell_marks, style)
        heading = ", ".join([group.title, *constants])
        heading += f": {describe_objective(objective)}" if objective else ""
        sections.append(Section(escape_unprintable(heading), columns))
    return sections


def describe_objective(objective: StudyObjective) -> str:
    """Return the directions and the constraints of `objective` as a phrase."""
    goals = " and ".join(f"{metric.direction} {metric.name}" for metric in objective.metrics)
    constraints = " and ".join(map(str, objective.constraints))
    return f"{goals}, subject to {constraints}" if constraints else goals


def _sort_cells(analysis: StudyAnalysis, cells: list[Cell]) -> list[Cell]:
    def get_sort_key(cell: Cell) -> tuple[float, ...]:
        if not (row := analysis.get_row(cell))["replicas"]:
            return (2,)
        return not row.get("pareto"), *analysis.ranker.get_sort_key(cell)

    return sorted(cells, key=get_sort_key) if analysis.study.objective else cells


def _build_setting_columns(
    analysis: StudyAnalysis, group: ComparisonGroup, cells: list[Cell]
) -> tuple[list[Column], list[str]]:
    """Return the columns that identify `cells`, and the heading's phrases for constant ones."""
    design, searches = analysis.design, analysis.study.searches
    searched = dict.fromkeys(name for search in searches for name in search.ranges)
    swept = dict.fromkeys(name for cell in cells for name in design.get_swept_settings(cell))
    trainers = [escape_unprintable(cell.trainer_title) for cell in cells]
    columns, constants = [], []
    if any(cell.tuned for cell in cells):
        entries = ["yes" if cell.tuned else "no" for cell in cells]
        columns.append(Column("", "tuned", entries, is_text=True))
    for name in (name for name in swept | searched if name not in group.fixed_settings):
        settings = (cell.settings | {"cell": cell.key} for cell in cells)
        entries = [design.format_setting(name, s[name]) if name in s else "" for s in settings]
        title = escape_unprintable(name.removeprefix("parameters."))
        # The notes state the winners' values, so the columns of searched settings are dispensable.
        is_dispensable = name not in swept and len(searched) > _MAX_SEARCHED_COLUMNS
        if len(set(entries)) > 1 or (entries[0] and name in searched):
            columns.append(Column("", title, entries, True, _SEARCHED_DETAIL * is_dispensable))
        elif entries[0]:
            constants.append(f"{title} {entries[0]}")
    if len(set(trainers)) > 1 or not columns:
        columns.insert(0, Column("", design.subject_title, trainers, is_text=True))
    elif trainers[0] != group.title:
        constants.insert(0, trainers[0])
    counts = [f"{analysis.get_row(cell)['replicas']:,}" for cell in cells]
    if len(set(counts)) > 1:
        return [*columns, Column("", "replicas", counts)], constants
    return columns, [*constants, f"replicas {counts[0]}"]


def _build_metric_columns(
    analysis: StudyAnalysis, cells: list[Cell], marks: tuple[str, ...], style: TableStyle
) -> list[Column]:
    objective, rows = analysis.study.objective, list(map(analysis.get_row, cells))
    main_count = len(objective.metrics) if objective else 1
    required = {metric.name for metric in objective.required_metrics} if objective else set()
    columns, last_detail = [], _FIRST_METRIC_DETAIL + len(analysis.metrics)
    for index, metric in enumerate(analysis.metrics):
        mean, interval, deviation = build_estimate_columns(rows, metric)
        if index < main_count:
            columns.append(replace(mean, marks=() if index else marks))
            optional = [
                replace(interval, detail=_INTERVAL_DETAIL * bool(index)),
                replace(deviation, detail=last_detail),
            ]
        else:
            detail = _INTERVAL_DETAIL if metric.name in required else _FIRST_METRIC_DETAIL + index
            optional = [replace(mean, detail=detail)]
            optional += [replace(interval, detail=last_detail)] * (style.intervals or not objective)
        columns += (column for column in optional if set(column.entries) != {"-"})
    has_rates = any(has_goal(c) and analysis.get_row(c)["successes"] is not None for c in cells)
    if has_rates and "success_rate" not in required:
        rates = [format_percent(row["success_rate"], row["replicas"]) for row in rows]
        columns.append(Column("success", "%", rates, detail=_FIRST_METRIC_DETAIL))
    for name, title in (("feasible", "feasible"), ("pareto", "front")):
        if name in analysis.statistics.column_names:
            entries = [{True: "yes", False: "no", None: "-"}[row[name]] for row in rows]
            columns.append(Column("", title, entries, is_text=True))
    return columns


def build_estimate_columns(rows: list[Row], metric: Metric) -> list[Column]:
    """Return the columns of the value, the interval and the standard deviation of `metric`."""
    means, lows, highs, deviations = (
        [row[f"{metric.name}_{name}"] for row in rows] for name in ("mean", "low", "high", "std")
    )
    digits, group = choose_digits(rows, metric), escape_unprintable(metric.name)
    is_exact = not any(deviations) and metric.is_mean
    intervals = [
        "-" if is_exact else format_bounds(*bounds, digits)
        for bounds in zip(lows, highs, strict=True)
    ]
    return [
        Column(
            group,
            "mean" if metric.is_mean else "value",
            [format_significant(m, digits) for m in means],
        ),
        Column(group, "95% CI", intervals),
        Column(group, "sd", ["-" if is_exact else format_significant(d, 3) for d in deviations]),
    ]
