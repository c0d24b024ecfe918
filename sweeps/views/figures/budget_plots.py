"""Figures of the result of tuning against its budget."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lrtrain.core.problem import Floats
from sweeps.analysis.design import group_by
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.metric import Metric
from sweeps.core.search_records import SearchRecord
from sweeps.views.figures.canvas import Plot, StudyFigure, mask_infinite
from sweeps.views.figures.gain_plots import get_search_metrics
from sweeps.views.figures.metric_axes import MetricAxis
from sweeps.views.figures.search_plots import TrialPoints
from sweeps.views.figures.styles import Palette, Series, Trace
from sweeps.views.figures.ticks import set_log_scale, set_percent_scale
from sweeps.views.tables.search_summaries import list_reported_searches

_MAX_POINTS = 200
_UNLABELED_STYLE: dict[str, Any] = {"color": "gray", "marker": "."}


@dataclass(frozen=True)
class _TunedAlgorithm:
    """The finished `repeats` of one search, and its tuned `cells` on the problems that it saw."""

    cells: list[Cell]
    repeats: list[SearchRecord]


def plot_budgets(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield, for each set of tasks that `analysis` tunes on, a plot with a line for each search."""
    study, design = analysis.study, analysis.design
    repeats = group_by(study.searches, lambda search: search.shared_title)
    algorithms = []
    for search in list_reported_searches(analysis):
        keys = search.gains.keys() - search.test_keys
        if not search.front and (cells := [c for c in study.cells if c.tuned and c.key in keys]):
            algorithms.append(_TunedAlgorithm(cells, repeats[search.shared_title]))

    def get_group(algorithm: _TunedAlgorithm) -> tuple[str, str]:
        tasks = dict.fromkeys(map(design.format_task, algorithm.cells))
        return " and ".join(tasks), algorithm.repeats[0].objective

    for (title, objective), group in group_by(algorithms, get_group).items():
        count = max(len(algorithm.repeats) for algorithm in group)
        spread = f", as the median and the range of {count:,} independent searches" * (count > 1)
        caption = (
            f"The best trial so far against the runs spent on trials{spread}. Those runs chose the "
            "trial, so the lines are optimistic. On the right are the winners, on fresh seeds."
        )
        metric = get_search_metrics(analysis, objective)[0]
        yield Plot(title, caption, partial(_draw_budgets, analysis, group, metric))


def _draw_budgets(
    analysis: StudyAnalysis, algorithms: list[_TunedAlgorithm], metric: Metric, figure: StudyFigure
) -> None:
    axes, winner_axes = figure.add_panels(2.7, 1, 2, sharey=True, width_ratios=[5, 1])
    series = [
        Series(a.cells[0], _format_name(analysis, a), [_build_trace(analysis, a.repeats, metric)])
        for a in algorithms
    ]
    styles = Palette(analysis).draw_lines(figure, series, drawstyle="steps-post")
    values = [bound for item in series for bound in (item.traces[0].low, item.traces[0].high)]
    for index, (item, algorithm) in enumerate(zip(series, algorithms, strict=True)):
        values.append(
            y := mask_infinite([r.winner_measures.get(metric.name) for r in algorithm.repeats])
        )
        style = styles.get(item.name, _UNLABELED_STYLE)
        winner_axes.plot(np.full(len(y), index), y, alpha=0.7, **style)[0].set_linestyle("")
    winner_axes.set(xticks=[], xlim=(-0.7, len(series) - 0.3), xlabel="winners on\nfresh seeds")
    axes.set_xlabel("tuning budget (runs)")
    set_log_scale(axes.xaxis, max_ticks=6)
    if objective := analysis.study.objective:
        MetricAxis(metric.name, objective).format_axis(axes.yaxis, np.concatenate(values), 6, 30)
    elif metric.comparison == "difference":
        axes.set_ylabel("success (%)")
        set_percent_scale(axes.yaxis)
    else:
        axes.set_ylabel(metric.title)
        axes.update_datalim([(1, y) for y in np.concatenate(values) if y > 0], updatex=False)
        set_log_scale(axes.yaxis, max_ticks=9)


def _format_name(analysis: StudyAnalysis, algorithm: _TunedAlgorithm) -> str:
    """Omit the settings that the search is across."""
    first, *others = algorithm.cells
    across = [n for n, v in first.settings.items() if any(c.settings.get(n) != v for c in others)]
    return analysis.design.format_name(first, ["tuned", *across])


def _build_trace(analysis: StudyAnalysis, repeats: list[SearchRecord], metric: Metric) -> Trace:
    """Return the median and the range over `repeats` of the best `metric` within each budget."""
    spent = [np.cumsum([t.replicas * len(t.cells) for t in search.trials]) for search in repeats]
    budgets = np.unique(np.concatenate(spent))
    if len(budgets) > _MAX_POINTS:
        budgets = np.unique(np.geomspace(budgets[0], budgets[-1], _MAX_POINTS).round())

    def compute_losses(search: SearchRecord, run_counts: Floats) -> Floats:
        best = TrialPoints(search, metric, analysis.study.objective, {}).compute_best_so_far()
        losses = metric.sign * np.r_[np.nan, best][run_counts.searchsorted(budgets, "right")]
        return np.where(np.isnan(losses), np.inf, losses)

    ordered = metric.sign * np.sort(list(map(compute_losses, repeats, spent)), axis=0)
    return Trace(budgets, *mask_infinite(ordered[[len(repeats) // 2, 0, -1]]))
