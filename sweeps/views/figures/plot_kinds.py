"""The kinds of figure, and the selection of those that apply to a study."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lrtrain.core.errors import InputError, look_up_name
from sweeps.analysis.design import group_by
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.views.figures import (
    budget_plots,
    fit_plots,
    gain_plots,
    pareto_plots,
    ranking_plots,
    search_plots,
    sweep_plots,
)
from sweeps.views.figures.canvas import FigureList, Plot, draw_plots
from sweeps.views.tables.pivots import resolve_pivot_key


@dataclass(frozen=True)
class PlotKind:
    """A kind of figure, with the limits on how many of them a report shows."""

    heading: str
    generate_plots: Callable[[StudyAnalysis], Iterator[Plot]]
    max_plots: int = 4
    max_per_group: int | None = None


KINDS = {
    "pareto": PlotKind("Pareto front", pareto_plots.plot_fronts),
    "profile": PlotKind("Performance profile", ranking_plots.plot_profile, 1),
    "ranking": PlotKind("Ranking", ranking_plots.plot_rankings, 8, max_per_group=1),
    "sweep": PlotKind("Against each setting", sweep_plots.plot_sweeps, 6, max_per_group=1),
    "heatmap": PlotKind("Against two settings", sweep_plots.plot_heatmaps, 3),
    "solved": PlotKind("Share solved against cost", ranking_plots.plot_solved, max_per_group=1),
    "learning": PlotKind("Learning curves", ranking_plots.plot_learning_curves, 6, max_per_group=1),
    "failures": PlotKind("Why replicas failed", ranking_plots.plot_failures, max_per_group=1),
    "tuning": PlotKind("Tuned against default", gain_plots.plot_tuning_gains),
    "budget": PlotKind("Result against tuning budget", budget_plots.plot_budgets),
    "search": PlotKind("Searches", search_plots.plot_searches, 5),
    "confusion": PlotKind("Confusion matrix", fit_plots.plot_confusion),
    "predicted": PlotKind("Predicted against actual", fit_plots.plot_predictions),
    "evidence": PlotKind("Bayesian regularisation by epoch", fit_plots.plot_evidence),
}


def list_plots(analysis: StudyAnalysis, kind: str, pivot: str | None = None) -> list[Plot]:
    """Return the plots of one `kind` for `analysis`. `pivot` is the x axis of a sweep."""
    if pivot and kind == "sweep":
        return list(sweep_plots.plot_sweeps(analysis, resolve_pivot_key(analysis, pivot)))
    return list(KINDS[kind].generate_plots(analysis))


def select_for_report(kind: str, plots: list[Plot]) -> list[tuple[str, Plot]]:
    """Return the `plots` that a report shows, taken round-robin from the groups, with `kind`."""
    ranks: dict[Plot, int] = {}
    for group in group_by((p for p in plots if not p.is_slow), lambda p: p.group).values():
        group.sort(key=lambda plot: plot.sort_key)
        ranks |= {plot: rank for rank, plot in enumerate(group[: KINDS[kind].max_per_group])}
    selected = sorted(ranks, key=ranks.__getitem__)[: KINDS[kind].max_plots]
    return [(kind, plot) for plot in plots if plot in selected]


def draw_figures(analysis: StudyAnalysis, kind: str | None, pivot: str | None) -> FigureList:
    """Draw the figures of one `kind` for `analysis`, or by default those of the report.

    Raise InputError if there is none of that `kind`, or if `pivot` is given for any but a sweep.
    """
    if kind is None and not pivot:
        pairs = [pair for k in KINDS for pair in select_for_report(k, list_plots(analysis, k))]
        return FigureList(draw_plots(pairs))
    kind = look_up_name("figure", kind or "sweep", {name: name for name in KINDS})
    if pivot and kind != "sweep":
        raise InputError(f"--pivot {pivot} sets the x axis of a sweep figure; omit it for {kind}")
    if not (plots := list_plots(analysis, kind, pivot)):
        available = ", ".join(name for name in KINDS if list_plots(analysis, name)) or "none yet"
        raise InputError(f"these cells have no {kind} figure; they have {available}")
    return FigureList(draw_plots((kind, plot) for plot in plots))
