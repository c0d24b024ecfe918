"""Figures of what tuning gained over the defaults."""

import math
from collections.abc import Iterator
from functools import partial

from sweeps.analysis.design import group_by
from sweeps.analysis.metrics import get_objective_metric
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import NO_PROBLEM, Cell
from sweeps.core.metric import Metric
from sweeps.core.search_records import STUDY_OBJECTIVE
from sweeps.views.figures.canvas import Plot, StudyFigure, wrap_label
from sweeps.views.figures.styles import Palette
from sweeps.views.figures.ticks import set_linear_scale, set_log_scale, set_percent_scale

_MAX_COMBINED_ROWS, _MAX_ROWS = 30, 60


def plot_tuning_gains(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield the gains of the tuned cells of `analysis`. Two objectives never share an axis."""
    design, study = analysis.design, analysis.study
    objectives = {key: s.objective for s in study.searches if s.has_baseline for key in s.gains}
    tuned = [
        cell
        for cell in filter(analysis.store.count_replicas, study.cells)
        if cell.tuned and cell.key in objectives
    ]
    is_combined = len(tuned) <= _MAX_COMBINED_ROWS

    def draw_gains(cells: list[Cell], objective: str, figure: StudyFigure) -> None:
        cells = sorted(cells, key=lambda c: get_gain_key(analysis.get_row(c)["gain"]))[:_MAX_ROWS]
        has_tasks = is_combined and any(cell.problem != NO_PROBLEM for cell in cells)
        names = [
            design.format_name(c, ["tuned"]) + f" on {design.format_task(c)}" * has_tasks
            for c in cells
        ]
        (axes,) = figure.add_panels(0.8)
        figure.label_rows(axes, names, "cell" if cells[0].is_black_box else "trainer")
        gains = (
            [analysis.get_row(c)[key] for c in cells] for key in ("gain", "gain_low", "gain_high")
        )
        Palette(analysis).draw_points(axes, cells, *gains)
        metric = get_search_metrics(analysis, objective)[0]
        axes.axvline(metric.neutral, color="black", linewidth=0.8, zorder=1)
        axes.update_datalim([(metric.neutral, 0)])
        if objective == "success":
            axes.set_xlabel("rise in success (points)")
            set_percent_scale(axes.xaxis)
        elif metric.comparison == "difference":
            change = "fall" if metric.direction == "minimize" else "rise"
            axes.set_xlabel(wrap_label(f"{change} in {metric.title}", 36, max_lines=2))
            set_linear_scale(axes.xaxis, max_ticks=6)
        else:
            axes.set_xlabel(f"{metric.title}, default over tuned")
            set_log_scale(axes.xaxis, max_ticks=6)

    groups = group_by(
        tuned, lambda c: (objectives[c.key], "" if is_combined else design.format_title(c))
    )
    for (objective, task), cells in groups.items():
        caption = (
            "What tuning gained over the defaults, on fresh seeds, with 95% paired intervals. "
            "Right of the line is better."
            if objective == STUDY_OBJECTIVE
            else "What tuning gained over the defaults, on fresh starts, with 95% paired bootstrap "
            "intervals. A row has no mark unless both ever succeeded."
        )
        if any(search.winner_keys for search in study.searches):
            caption += " Gains are means over the repeats; intervals include the luck of tuning."
        if objective != STUDY_OBJECTIVE or any(
            analysis.get_row(c)["gain"] is not None for c in cells
        ):
            title = task or "tuned against default"
            yield Plot(title, caption, partial(draw_gains, cells, objective))


def get_search_metrics(analysis: StudyAnalysis, objective: str) -> list[Metric]:
    """Return the metrics that a search of `analysis` with this `objective` optimises."""
    if objective == STUDY_OBJECTIVE and analysis.study.objective:
        return analysis.study.objective.metrics
    return [get_objective_metric(objective)]


def get_gain_key(gain: float | None) -> float:
    """Return a key that sorts the largest `gain` first. None is an unbounded gain."""
    return -math.inf if gain is None else -gain
