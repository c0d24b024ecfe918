"""Saved views for MLflow's UI, which preset a study's columns, sort order and charts.

The UI stores a saved view as JSON in a tag of the experiment.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from sweeps.analysis.metrics import has_goal
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.api.tracking.child_runs import (
    TRIAL_PREFIX,
    ChildRun,
    get_ranking_column,
    get_search_metrics,
)
from sweeps.api.tracking.curve_points import CURVE_PREFIX
from sweeps.api.tracking.run_store import (
    DROPPED_TAG,
    KIND_TAG,
    ORDER_TAG,
    PROGRESS_TAG,
    STUDY_TAG,
    TASK_TAG,
    sanitize_key,
)
from sweeps.core.cells import Cell, Study

VIEW_TAG_PREFIX = "mlflow.sharedViewState."

_SECTION = "sweeps"
_MAX_COLUMNS = 8
_VISIBLE_RUN_COUNT = 10
_MAX_TASK_VIEWS = 12

type _Chart = dict[str, Any]


class SavedView(NamedTuple):
    key: str
    title: str
    state: str
    """As JSON."""


class _Layout(NamedTuple):
    parameters: list[str]
    metrics: list[str]
    charts: list[_Chart]
    shows_all_runs: bool
    """Whether the charts draw every run that is loaded, rather than the first few."""


def build_views(analysis: StudyAnalysis, study_id: str, runs: list[ChildRun]) -> list[SavedView]:
    """Return the views of the `runs` of `analysis`, tagged `study_id`. The UI opens the first."""
    study = analysis.study
    cell_runs = [run for run in runs if isinstance(run.source, Cell)]
    cells = _build_cell_layout(analysis, study.cells, cell_runs)

    def build_view(suffix: str, title: str, condition: str, layout: _Layout) -> SavedView:
        query = f"tags.`{STUDY_TAG}` = '{study_id}' AND tags.`{DROPPED_TAG}` = 'false'"
        state = _build_state(layout) | {"searchFilter": query + condition}
        return SavedView(f"{study_id}-{suffix}", title, json.dumps(state))

    views = [build_view("cells", "cells", f" AND tags.`{KIND_TAG}` != 'trial'", cells)]
    if study.searches:
        trials = _build_trial_layout(study)
        overview = trials._replace(metrics=[*cells.metrics, *trials.metrics])
        views.insert(0, build_view("overview", "overview", "", overview))
        views.append(build_view("trials", "trials", f" AND tags.`{KIND_TAG}` = 'trial'", trials))
    tasks: dict[str, list[Cell]] = {}
    for cell in study.cells:
        tasks.setdefault(analysis.design.format_task(cell), []).append(cell)
    for index, task in enumerate(tasks if 1 < len(tasks) <= _MAX_TASK_VIEWS else ()):
        task_runs = [run for run in cell_runs if run.tags[TASK_TAG] == str(index)]
        layout = _build_cell_layout(analysis, tasks[task], task_runs)
        views.append(
            build_view(f"task-{index}", task, f" AND tags.`{TASK_TAG}` = '{index}'", layout)
        )
    return views


def _build_cell_layout(analysis: StudyAnalysis, cells: list[Cell], runs: list[ChildRun]) -> _Layout:
    study, design = analysis.study, analysis.design
    finished = [run for run in runs if run.metrics]
    logged = dict.fromkeys(name for run in finished for name in run.metrics)
    metrics = _list_cell_metrics(study, cells, logged)
    swept = _list_unique(
        name for c in cells for name in design.get_task_settings(c) | design.get_swept_settings(c)
    )
    searched = _list_unique(name for search in study.searches for name in search.ranges)

    curves = [(f"{name.removesuffix('_mean')}_median", "linear", "linear") for name in metrics[:4]]
    if not all(cell.is_black_box for cell in cells):
        curves = [("error_median", "log", "log")]
        curves += [("solved", "log", "linear")] * any(map(has_goal, cells))
    # The curves are those of the first rows, and tasks have different goals and scales.
    first_tasks = sorted(int(run.tags[TASK_TAG]) for run in runs)[: _VISIBLE_RUN_COUNT - 1]
    charts = [_build_line_chart(*curve) for curve in curves if len(set(first_tasks)) <= 1]
    if has_front := bool(study.objective and len(study.objective.metrics) > 1):
        charts.insert(0, _build_scatter_chart(metrics[0], "METRIC", metrics[1]))
    # A parallel chart omits any run that lacks one of its axes, as one without a success does.
    axes = [
        name
        for name in ("problem", *swept, "trainer")
        if len(values := {run.parameters.get(name) for run in runs}) > 1 and None not in values
    ]
    scored = [run for run in finished if not run.metrics.keys().isdisjoint(metrics)]
    common_metrics = [name for name in metrics if all(name in run.metrics for run in scored)]
    if axes and common_metrics:
        charts.append(_build_parallel_chart(axes, common_metrics))
    extras = ["gain"] * ("gain" in logged)
    extras += ["failed"] * any(run.metrics.get("failed") for run in finished)
    return _Layout(searched, [*metrics, *extras], charts, has_front)


def _list_cell_metrics(study: Study, cells: list[Cell], logged: dict[str, None]) -> list[str]:
    if study.objective:
        return _list_unique(f"{metric.name}_mean" for metric in study.objective.required_metrics)
    names = ["success_rate"] if any(map(has_goal, cells)) else []
    names += [column[0] for cell in cells if (column := get_ranking_column(study, cell, logged))]
    names += ["test_score"] * ("test_score" in logged)
    return _list_unique(names or (name for name in logged if name.endswith("_mean")))


def _build_trial_layout(study: Study) -> _Layout:
    objectives = [m for search in study.searches for m in get_search_metrics(study, search)]
    required = study.objective.required_metrics if study.objective else objectives
    metrics = _list_unique(TRIAL_PREFIX + metric.name for metric in required)
    parameters = _list_unique(name for search in study.searches for name in search.ranges)
    charts = [_build_scatter_chart(f"{TRIAL_PREFIX}number", "METRIC", metrics[0])]
    if study.objective and len(study.objective.metrics) > 1:
        charts.insert(0, _build_scatter_chart(metrics[0], "METRIC", metrics[1]))
    for search in list({tuple(s.ranges): s for s in study.searches}.values())[:_MAX_COLUMNS]:
        axes = ["search"] * (len(study.searches) > 1)
        axes += [name for name in search.ranges if all(name in t.values for t in search.trials)]
        names = [TRIAL_PREFIX + metric.name for metric in get_search_metrics(study, search)]
        charts.append(_build_parallel_chart(axes, names))
    charts += [_build_scatter_chart(name, "PARAM", metrics[0]) for name in parameters]
    if all(cell.is_black_box for cell in study.cells):
        name = f"{objectives[0].name}_median"
        charts.append(_build_line_chart(name, "linear", "linear"))
    return _Layout(parameters, metrics, charts, shows_all_runs=True)


def _build_state(layout: _Layout) -> dict[str, Any]:
    name_column = "attributes.`Run Name`"
    columns = [f"params.`{sanitize_key(name)}`" for name in layout.parameters]
    columns += [f"metrics.`{sanitize_key(name)}`" for name in layout.metrics]
    columns.append(f"tags.`{PROGRESS_TAG}`")
    section = {"uuid": _SECTION, "name": "Overview", "display": True, "columns": 1}
    common = {"metricSectionId": _SECTION, "deleted": False, "isGenerated": False}
    charts = [chart | common | {"uuid": f"{_SECTION}-{i}"} for i, chart in enumerate(layout.charts)]
    return {
        "orderByKey": f"tags.`{ORDER_TAG}`",
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": [name_column, *columns],
        "columnWidths": {c: max(105, 8 * len(c) - 40) for c in columns} | {name_column: 360},
        "runsHiddenMode": "SHOW_ALL" if layout.shows_all_runs else "FIRST_10_RUNS",
        "compareRunSections": [section],
        "isAccordionReordered": True,  # otherwise MLflow's generated sections come first
        "compareRunCharts": charts,
    }


def _build_line_chart(name: str, step_scale: str, value_scale: str) -> _Chart:
    return {
        "type": "LINE",
        "metricKey": sanitize_key(CURVE_PREFIX + name),
        "lineSmoothness": 0,
        "xAxisKey": "step",
        "xAxisScaleType": step_scale,
        "scaleType": value_scale,
    }


def _build_scatter_chart(x_name: str, x_type: str, y_metric: str) -> _Chart:
    return {
        "type": "SCATTER",
        "xaxis": {"key": sanitize_key(x_name), "type": x_type},
        "yaxis": {"key": sanitize_key(y_metric), "type": "METRIC"},
    }


def _build_parallel_chart(parameters: list[str], metrics: list[str]) -> _Chart:
    return {
        "type": "PARALLEL",
        "selectedParams": list(map(sanitize_key, parameters[:_MAX_COLUMNS])),
        "selectedMetrics": list(map(sanitize_key, metrics)),
        "showAllRuns": True,
    }


def _list_unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))[:_MAX_COLUMNS]
