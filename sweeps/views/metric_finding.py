"""The finding of a study with an objective, in the user's metrics and their units."""

from sweeps.analysis.comparisons import PairedComparison, compare_selected_pairs
from sweeps.analysis.design import has_problem
from sweeps.analysis.rankings import Candidate, Ranking
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.messages import format_count
from sweeps.core.number_formats import format_number, format_p_value, format_significant
from sweeps.views.tables.metric_columns import choose_digits, describe_estimate, format_bounds
from sweeps.views.tuning_verdicts import name_rivals

_MAX_TASKS = 2
NO_OBJECTIVE = (
    "No cell is ranked, since the study has no objective. Add `maximize: NAME` or `minimize: NAME` "
    "and run it again; the stored runs are reused."
)


def describe_objective_results(analysis: StudyAnalysis) -> list[str]:
    """Describe the best cell of `analysis`, on its one task or over several."""
    rankings, objective = analysis.ranker.rankings, analysis.study.objective
    assert objective is not None
    is_comparable = all(ranking.has_leader and ranking.candidates[1:] for ranking in rankings)
    if len(rankings) > 1 and len(objective.metrics) == 1 and is_comparable:
        return _describe_overall(analysis, rankings)
    sentences = [describe_ranking(analysis, ranking) for ranking in rankings[:_MAX_TASKS]]
    if remaining_count := len(rankings[_MAX_TASKS:]):
        sentences.append(f"The table has {format_count(remaining_count, 'more task')}.")
    return sentences


def describe_ranking(analysis: StudyAnalysis, ranking: Ranking) -> str:
    """Describe the leader of this `ranking` of `analysis`, or its Pareto front."""
    best, metric = ranking.candidates[0], ranking.metric
    has_title = has_problem(best.cell) or len(analysis.ranker.rankings) > 1
    opening = f"On {ranking.title}, " * has_title
    if not ranking.has_leader:
        reason = _explain_no_leader(analysis, ranking)
        return f"{opening}{'no' if opening else 'No'} cell can win: {reason}."
    if "pareto" in analysis.statistics.column_names:
        return opening + _describe_front(analysis, ranking)
    rows = [analysis.get_verdict_row(candidate.cell) for candidate in ranking.candidates]
    estimate = describe_estimate(rows[0], metric, choose_digits(rows[:2], metric))
    comparisons = [
        analysis.comparisons_with_best[rival]
        for rival in ranking.list_rivals()
        if rival.is_eligible
    ]
    if not comparisons:
        return f"{opening}{best.name} has {estimate}."
    comparison, runner_up = comparisons[0], comparisons[0].candidate
    if runner_up.value == best.value:
        return f"{opening}{best.name} and {runner_up.name} tie, with {estimate}."
    verb, ending = "wins", "."
    if not (comparison.is_settled and comparison.is_worse):
        verb, ending = "leads", ", so the lead is not significant."
    if tie_count := sum(not comparison.is_settled for comparison in comparisons[1:]):
        ending += f" The lead over {format_count(tie_count, 'other cell')} is not significant."
    margin = _describe_margin(comparison)
    best_name, name = name_rivals(analysis, best, runner_up)
    return f"{opening}{best_name} {verb}, with {estimate}. The runner-up, {name}, {margin}{ending}"


def describe_exclusions(analysis: StudyAnalysis) -> list[str]:
    """Count the cells of `analysis` that cannot win, by the reason."""
    rows, sentences = list(map(analysis.get_row, analysis.study.cells)), []
    if failure_counts := [row["failed"] for row in rows if row.get("failed")]:
        runs = format_count(analysis.stored_replica_count, "run")
        consequence = ", and such a cell cannot win" * (not analysis.is_unranked)
        cells = format_count(len(failure_counts), "cell")
        sentences.append(f"{sum(failure_counts):,} of {runs} failed, in {cells}.")
        sentences.append(f"The statistics leave them out{consequence}.")
    if violation_count := sum(row.get("feasible") is False for row in rows):
        cells = format_count(len(rows), "cell")
        sentences.append(f"A violated constraint excludes {violation_count:,} of {cells}.")
    return sentences


def _explain_no_leader(analysis: StudyAnalysis, ranking: Ranking) -> str:
    rows = [analysis.get_row(candidate.cell) for candidate in ranking.candidates]
    if all(row["failed"] == row["replicas"] for row in rows):
        return "every run failed"
    reasons = {
        "has a failed run": any(row["failed"] for row in rows),
        "violates a constraint": any(row.get("feasible") is False for row in rows),
        f"has no finite {ranking.metric.title}": any(c.is_eligible for c in ranking.candidates),
    }
    return f"each {' or '.join(reason for reason, holds in reasons.items() if holds)}"


def _describe_front(analysis: StudyAnalysis, ranking: Ranking) -> str:
    assert analysis.study.objective is not None
    metrics = analysis.study.objective.metrics
    rows = {c: row for c in ranking.candidates if (row := analysis.get_row(c.cell))["pareto"]}
    opening = f"{len(rows):,} of {format_count(len(ranking.candidates), 'cell')}"
    sentences = [f"{opening} {'is' if len(rows) == 1 else 'are'} on the Pareto front."]
    extremes: dict[Candidate, list[str]] = {}
    for metric in metrics if rows else ():
        losses = {c: metric.sign * row[f"{metric.name}_mean"] for c, row in rows.items()}
        extremes.setdefault(min(losses, key=losses.__getitem__), []).append(metric.title)
    for candidate, titles in extremes.items():
        values = " and ".join(describe_estimate(rows[candidate], metric) for metric in metrics)
        sentences.append(f"The best in {' and '.join(titles)} is {candidate.name}, with {values}.")
    return " ".join(sentences)


def _describe_margin(comparison: PairedComparison) -> str:
    test = comparison.tests[comparison.test_name]
    details = f"{format_p_value(test.p_holm, 'p')} after Holm's correction"
    low, high = comparison.interval
    if comparison.difference is None:
        margin = f"has {format_number(comparison.ratio)} times that"
    elif (difference := comparison.difference.difference) < 0:
        margin, low, high = f"is {format_significant(-difference)} lower", -high, -low
    else:
        margin = f"is {format_significant(difference)} higher"
    if " to " in (bounds := format_bounds(low, high)):
        details = f"95% interval {bounds}; {details}"
    return f"{margin} ({details})" if comparison.pair_count > 1 else margin


def _describe_overall(analysis: StudyAnalysis, rankings: list[Ranking]) -> list[str]:
    """Tasks may differ in scale, so count ranks and verdicts, and average no values."""
    mean_ranks, metric = analysis.ranker.compute_mean_ranks(), rankings[0].metric
    leader, runner_up, *_ = mean_ranks
    pairs = [
        (ranking, candidate, baseline)
        for ranking in rankings
        if (candidate := ranking.find_candidate(runner_up))
        and (baseline := ranking.find_candidate(leader))
    ]
    if len(pairs) < len(rankings):
        opening = "Not every cell ran on every task, so none is best overall."
        return [opening, *(describe_ranking(analysis, r) for r in rankings[:_MAX_TASKS])]
    ranks = [f"{mean_ranks[name]:.3g}" for name in (leader, runner_up)]
    win_count = sum(c.is_eligible and c.value == r.candidates[0].value for r, _, c in pairs)
    tasks = f"the {len(rankings):,} tasks"
    if mean_ranks[leader] == mean_ranks[runner_up]:
        opening = (
            f"None does best overall: {leader} and {runner_up} share the best mean rank in "
            f"{metric.title} on {tasks}, {ranks[0]}. Against the former, the latter"
        )
    else:
        wins = "each" if win_count == len(rankings) else win_count or "none"
        opening = (
            f"{leader} does best overall, with the best {metric.title} on {wins} of {tasks} and a "
            f"mean rank of {ranks[0]}. The runner-up, {runner_up}, has mean rank {ranks[1]} and"
        )
    losses = [c.is_worse for c in compare_selected_pairs(pairs, rankings) if c.is_settled]
    worse, better = (losses.count(is_worse) or "none" for is_worse in (True, False))
    verdicts = f"is significantly worse on {worse} and better on {better}"
    verdicts = verdicts if losses else "differs significantly on none"
    return [f"{opening} {verdicts} (5% level, Holm-corrected)."]
