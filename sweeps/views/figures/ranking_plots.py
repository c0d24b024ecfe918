"""Figures of the ranked cells of one task, and the performance profile over all tasks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sweeps.analysis.design import ComparisonGroup
from sweeps.analysis.learning_curves import read_cell_quartiles
from sweeps.analysis.metrics import EXPECTED_SECONDS, FINAL_ERROR
from sweeps.analysis.rankings import Candidate, Ranking
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.views.figures.canvas import Plot, StudyFigure, join_title, mask_infinite
from sweeps.views.figures.learning_plots import plot_reported_curves
from sweeps.views.figures.metric_axes import FAILED, STATUS_STYLES, get_status, mark_statuses
from sweeps.views.figures.plot_quantities import Panels, list_cell_groups, list_panels
from sweeps.views.figures.styles import Palette, Series, Trace
from sweeps.views.figures.ticks import set_log_scale, set_percent_scale

COST_TITLE = "cost (3 \N{MULTIPLICATION SIGN} gradient + error evaluations)"
_OUTCOME_STYLES: dict[str, dict[str, Any]] = {
    "budget": {"label": "spent its budget", "color": "#c8c8c8"},
    "stalled": {"label": "stalled", "color": "white", "hatch": "/////"},
    "diverged": {"label": "diverged", "color": "#303030"},
}
_CDF_POINTS = 200
_MAX_CANDIDATES, _TRUNCATED_COUNT = 60, 30
_Draw = Callable[[Ranking, StudyFigure], None]


def plot_rankings(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield plots of the values and intervals of each comparison group of `analysis`."""
    rankings = {r.candidates[0].cell.identity: r for r in analysis.ranker.rankings}
    for group in list_cell_groups(analysis):
        ranking = rankings.get(group.cells[0].identity)
        cells, note = _truncate_cells(
            group.cells, bool(ranking and ranking.candidates[0].is_ranked)
        )
        task = analysis.design.format_task(cells[0])
        for panels in list_panels(analysis, cells):
            yield Plot(
                join_title(group.title, panels.title),
                _describe_ranking(ranking, panels.intervals) + note,
                partial(_draw_ranking, analysis, replace(group, cells=cells), panels),
                group=join_title(task, panels.title),
                sort_key=group.distance_from_center,
            )


def _describe_ranking(ranking: Ranking | None, intervals: str) -> str:
    if ranking is None:
        return f"Means with {intervals}, in the study's order."
    if not ranking.candidates[0].is_ranked:
        return "There is no leader: no cell has a finite result."
    is_unsolved = ranking.metric.is_per_success and not ranking.has_leader
    return (
        f"Best first by {(FINAL_ERROR if is_unsolved else ranking.metric).title}, with {intervals}."
    )


def _draw_ranking(
    analysis: StudyAnalysis, group: ComparisonGroup, panels: Panels, figure: StudyFigure
) -> None:
    cells, count = group.cells, len(panels.quantities)
    names = [analysis.design.format_name(cell, group.fixed_settings) for cell in cells]
    statuses = [get_status(analysis, cell) for cell in cells]
    row_axes = figure.add_panels(0.7 + 0.2 * bool(panels.title), 1, count, sharey=True)
    figure.label_rows(row_axes[0], names, "cell" if cells[0].is_black_box else "trainer")
    for axes, quantity in zip(row_axes, panels.quantities, strict=True):
        values, low, high = quantity.get_estimates(cells)
        Palette(analysis).draw_points(axes, cells, values, low, high)
        legend = mark_statuses(axes, statuses, values, range(len(cells)))
        axes.locator_params(axis="x", nbins=4)
        quantity.format_axis(axes.xaxis, cells, max_ticks=4, width=(30, 18, 12)[count - 1])
        for row in (i for i, v in enumerate(values) if np.isnan(v) and statuses[i] == FAILED):
            color, transform = STATUS_STYLES[FAILED]["color"], axes.get_yaxis_transform()
            axes.text(0.02, row, FAILED, color=color, size=7, va="center", transform=transform)
    figure.add_legend(legend)


def plot_solved(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield a plot of the fraction solved against cost for each ranking of `analysis`."""

    def draw_solved(ranking: Ranking, figure: StudyFigure) -> None:
        costs = [np.sort(c.sample.numerators[c.sample.denominators]) for c in ranking.candidates]
        positive = np.concatenate([cell_costs[cell_costs > 0] for cell_costs in costs])
        low, high = (positive.min(), positive.max()) if len(positive) else (1, 1)
        x = np.geomspace(low / 1.2, high * 1.2, _CDF_POINTS)
        series = [
            Series(c.cell, c.name, [Trace(x, cell_costs.searchsorted(x, "right") / len(c.sample))])
            for c, cell_costs in zip(ranking.candidates, costs, strict=True)
        ]
        x_label = "seconds" if ranking.metric is EXPECTED_SECONDS else COST_TITLE
        _draw_cdfs(analysis, figure, series, x_label, "starts solved (%)")

    for ranking in _list_trainer_rankings(analysis):
        if ranking.metric.is_per_success and ranking.candidates[0].sample.denominators.any():
            resource = "time" if ranking.metric is EXPECTED_SECONDS else "cost"
            caption = f"The share of all starts that reached the goal within each {resource}."
            yield _build_plot(analysis, ranking, caption, draw_solved)


def plot_learning_curves(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield the error against cost for each ranking of `analysis`, and the reported curves."""

    def draw_curves(ranking: Ranking, figure: StudyFigure) -> None:
        series = list(_read_learning_curves(analysis, ranking.candidates))
        (axes,) = figure.add_panels(2.7)
        Palette(analysis).draw_lines(figure, series)
        axes.set(xlabel=COST_TITLE, ylabel=get_error_title(series[0].cell))
        set_log_scale(axes.xaxis)
        set_log_scale(axes.yaxis)
        # Limit the y range, because a divergent curve would flatten all others.
        initial_errors = mask_infinite([item.traces[0].high[0] for item in series])
        if 0 < (top := 30 * np.fmax.reduce(initial_errors)) < axes.get_ylim()[1]:
            axes.set_ylim(axes.yaxis.get_minpos() / 2, top)
            axes.yaxis.set_data_interval(axes.yaxis.get_minpos(), top, ignore=True)
            set_log_scale(axes.yaxis)

    # A read parses whole Parquet parts, so check the leaders of all rankings in one.
    leaders = [ranking.candidates[0] for ranking in _list_trainer_rankings(analysis)]
    keys_with_curve = {item.cell.key for item in _read_learning_curves(analysis, leaders)}
    for ranking in _list_trainer_rankings(analysis):
        leader, *remaining = ranking.candidates[:_TRUNCATED_COUNT]
        if leader.cell.key in keys_with_curve or any(_read_learning_curves(analysis, remaining)):
            caption = (
                "The median error and its quartiles, over up to 256 starts. "
                "A replica that has ended keeps its last error."
            )
            if ranking.metric is EXPECTED_SECONDS:
                caption += " Counts flatter Levenberg-Marquardt, whose epochs take far longer."
            yield _build_plot(analysis, ranking, caption, draw_curves)
    yield from plot_reported_curves(analysis)


def _read_learning_curves(analysis: StudyAnalysis, candidates: list[Candidate]) -> Iterator[Series]:
    """Skip the `candidates` that report no curve, or one for too few replicas to give a median."""
    cells = [candidate.cell for candidate in candidates]
    curves = {cell.key: series for cell, series in read_cell_quartiles(analysis.store, cells)}
    for candidate in (c for c in candidates if c.cell.key in curves):
        costs, (low, median, high) = curves[candidate.cell.key]["error"]
        if not np.isnan(median).all():
            changes = np.flatnonzero(np.diff(mask_infinite([low, median, high])).any(axis=0))
            end = changes.max(initial=0) + 2  # omits the constant tail up to the budget
            trace = Trace(costs[:end], median[:end], low[:end], high[:end])
            yield Series(candidate.cell, candidate.name, [trace])


def plot_failures(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield a plot of the failed replicas' outcomes for each ranking of `analysis` with any."""

    def draw_failures(ranking: Ranking, figure: StudyFigure) -> None:
        rows = [analysis.get_row(candidate.cell) for candidate in ranking.candidates]
        (axes,) = figure.add_panels(0.9)
        figure.label_rows(axes, [candidate.name for candidate in ranking.candidates])
        left = np.zeros(len(rows))
        for outcome, style in _OUTCOME_STYLES.items():
            fractions = np.array([row[f"ended_{outcome}"] / row["replicas"] for row in rows])
            axes.barh(range(len(rows)), fractions, 0.7, left, ec="#303030", lw=0.5, **style)
            left += fractions
        axes.set(xlabel="replicas that failed (%)", xlim=(0, 1.03 * left.max() or 1))
        axes.grid(axis="y", visible=False)
        set_percent_scale(axes.xaxis)
        figure.add_legend(zip(*axes.get_legend_handles_labels(), strict=True))

    caption = "How the failures ended. Trainers that never failed are left out."
    for ranking in (r for r in _list_trainer_rankings(analysis) if r.metric.is_per_success):
        if failing := [c for c in ranking.candidates if not c.sample.denominators.all()]:
            yield _build_plot(
                analysis, replace(ranking, candidates=failing), caption, draw_failures
            )


def plot_profile(analysis: StudyAnalysis) -> Iterator[Plot]:
    """Yield the performance profile, if `analysis` compares trainers on several problems."""
    rankings = analysis.ranker.rankings

    def draw_profile(figure: StudyFigure) -> None:
        profile = analysis.ranker.compute_profile()
        cells = {c.name: c.cell for ranking in rankings for c in ranking.candidates}
        max_factor = np.fmax.reduce(mask_infinite(list(profile.values())), axis=None, initial=1.5)
        x = np.geomspace(1, 1.1 * min(max_factor, 100), _CDF_POINTS)
        series = [
            Series(cells[name], name, [Trace(x, (factors[:, None] <= x).mean(axis=0))])
            for name, factors in profile.items()
        ]
        metrics = " or ".join(dict.fromkeys(ranking.metric.title for ranking in rankings))
        x_label = f"{metrics},\nas a multiple of the best trainer's"
        _draw_cdfs(analysis, figure, series, x_label, "tasks within it (%)")

    caption = "The share of tasks on which each is within a factor of the best. Higher is better."
    has_ratios = all(ranking.metric.comparison == "ratio" for ranking in rankings)
    if has_ratios and analysis.ranker.has_profile and any(r.has_leader for r in rankings):
        yield Plot(f"over {len(rankings)} tasks", caption, draw_profile)


def _draw_cdfs(
    analysis: StudyAnalysis, figure: StudyFigure, series: list[Series], x_label: str, y_label: str
) -> None:
    (axes,) = figure.add_panels(2.7)
    Palette(analysis).draw_lines(figure, series, drawstyle="steps-post")
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(-0.03, 1.03))
    set_log_scale(axes.xaxis)
    set_percent_scale(axes.yaxis)


def _list_trainer_rankings(analysis: StudyAnalysis) -> list[Ranking]:
    """Omit the rankings with a black box, which has no starts, goal or evaluation counts."""
    rankings = analysis.ranker.rankings
    return [r for r in rankings if not any(c.cell.is_black_box for c in r.candidates)]


def _truncate_cells[T](cells: list[T], is_ranked: bool) -> tuple[list[T], str]:
    """Return as many of `cells` as a figure can show, and a sentence if that is not all."""
    if len(cells) <= _MAX_CANDIDATES:
        return cells, ""
    order = "best" if is_ranked else "first"
    return cells[:_TRUNCATED_COUNT], f" These are the {order} {_TRUNCATED_COUNT} of {len(cells):,}."


def _build_plot(analysis: StudyAnalysis, ranking: Ranking, caption: str, draw: _Draw) -> Plot:
    candidates, note = _truncate_cells(ranking.candidates, ranking.candidates[0].is_ranked)
    return Plot(
        ranking.title,
        caption + note,
        partial(draw, replace(ranking, candidates=candidates)),
        group=analysis.design.format_task(candidates[0].cell),
        sort_key=ranking.distance_from_center,
    )


def get_error_title(cell: Cell) -> str:
    """Return the axis title for the error of `cell`."""
    return "summed squared error" if cell.has_network else "error"
