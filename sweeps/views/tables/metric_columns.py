"""The formatted estimates and marks that the summary, the pivots and the finding share."""

import math
from collections.abc import Hashable, Iterable

from sweeps.analysis.comparisons import PairedComparison
from sweeps.analysis.rankings import Ranking
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.metric import Metric
from sweeps.core.number_formats import MIN_DIGITS, count_distinguishing_digits, format_significant
from sweeps.views.tables.table_model import BEST_MARK, TIE_MARK, Row


def choose_digits(rows: list[Row], metric: Metric) -> int:
    """Return the digits that distinguish the first `rows` in `metric`, and the first's interval."""
    means = [row[f"{metric.name}_mean"] for row in rows]
    bounds = [row[f"{metric.name}_{side}"] for row in rows[:1] for side in ("low", "high")]
    return max(map(count_distinguishing_digits, (means, bounds)))


def format_bounds(low: float | None, high: float | None, digits: int = MIN_DIGITS) -> str:
    """Return the interval from `low` to `high` with `digits`, or `-` if it is unbounded."""
    if low is None or high is None or math.isinf(high):
        return "-"
    return " to ".join(dict.fromkeys(format_significant(bound, digits) for bound in (low, high)))


def format_ranking_interval(analysis: StudyAnalysis, cell: Cell) -> str:
    """Return the interval of the metric that ranks this `cell` of `analysis`, or `-`."""
    if analysis.store.count_replicas(cell) < 2:
        return "-"
    sample = analysis.ranker.get_sample(cell)
    bounds = map(sample.metric.format_value, sample.interval)
    return " to ".join(dict.fromkeys(bounds)) if math.isfinite(sample.value) else "-"


def describe_estimate(row: Row, metric: Metric, digits: int | None = None) -> str:
    """Return the title of `metric`, and its value in `row` with `digits` and its interval."""
    mean, low, high = (row[f"{metric.name}_{name}"] for name in ("mean", "low", "high"))
    digits = digits or choose_digits([row], metric)
    text = f"{metric.title} {format_significant(mean, digits)}"
    bounds = format_bounds(low, high, digits)
    return f"{text} (95% interval {bounds})" if " to " in bounds else text


def find_marks(
    rankings: list[Ranking], comparisons: Iterable[PairedComparison]
) -> dict[Hashable, str]:
    """Return by cell identity the marks of the leaders of `rankings`, and of the cells that tie.

    `comparisons` are with those leaders. One pair of replicas is no evidence of a tie.
    """
    marks = {
        c.candidate.cell.identity: BEST_MARK if c.candidate.value == c.baseline.value else TIE_MARK
        for c in comparisons
        if c.ranking.has_leader and c.candidate.is_eligible and c.candidate.has_value
        if not c.is_settled and (c.pair_count > 1 or c.candidate.value == c.baseline.value)
    }
    leaders = (r.candidates[0] for r in rankings if r.has_leader and len(r.candidates) > 1)
    return marks | {leader.cell.identity: BEST_MARK for leader in leaders}
