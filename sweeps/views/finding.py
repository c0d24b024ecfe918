"""The finding: a study's conclusion in a few sentences."""

import math

import numpy as np

from sweeps.analysis.comparisons import PairedComparison, compare_selected_pairs
from sweeps.analysis.design import group_by
from sweeps.analysis.metrics import CV_ERROR_RATE, CV_RMSE, FINAL_ERROR
from sweeps.analysis.optimum import find_range_setting
from sweeps.analysis.rankings import Candidate, Ranking
from sweeps.analysis.statistics import has_always_diverged
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import group_by_task
from sweeps.core.messages import escape_unprintable, format_count
from sweeps.core.number_formats import (
    format_interval,
    format_number,
    format_p_value,
    format_percent,
)
from sweeps.views.metric_finding import (
    NO_OBJECTIVE,
    describe_exclusions,
    describe_objective_results,
    describe_ranking,
)
from sweeps.views.tables.optimum_table import OptimumTable
from sweeps.views.tables.search_summaries import (
    describe_progress,
    describe_winner,
    list_reported_searches,
)
from sweeps.views.tuning_verdicts import describe_verdict_scope, name_rivals

_MAX_TASKS, _MAX_SEARCHES = 2, 4


def build_finding(analysis: StudyAnalysis) -> str:
    """Return which trainer of `analysis` wins, by how much, and whether that is significant."""
    rankings = analysis.ranker.rankings
    progress = list(map(describe_progress, analysis.unfinished_searches))
    if len(progress) > _MAX_TASKS:
        progress = [f"{len(progress):,} searches are unfinished, with no winner yet."]
    finished = list_reported_searches(analysis)
    sentences = [describe_winner(analysis, search) for search in finished[:_MAX_SEARCHES]]
    if remaining_count := len(finished[_MAX_SEARCHES:]):
        sentences.append(f"The table's notes describe {remaining_count:,} more.")
    if not analysis.stored_replica_count:
        return " ".join(
            [*progress, *sentences] or ["The study is unfinished: no replica is stored yet."]
        )
    if analysis.is_unranked:
        sentences.append(NO_OBJECTIVE)
    elif not _is_answered_by_searches(analysis):
        sentences += _describe_rankings(analysis) + describe_verdict_scope(analysis)
    sentences += describe_exclusions(analysis)
    if {len(c.sample) for ranking in rankings for c in ranking.candidates} == {1}:
        sentences.append("With only one replica a cell, any of this may be luck.")
    if analysis.stored_replica_count < analysis.study.replica_count:
        counts = f"{analysis.stored_replica_count:,} of {analysis.study.replica_count:,}"
        progress.append(f"The study is unfinished, with {counts} replicas.")
    return escape_unprintable(" ".join([*progress, *sentences]))


def _is_answered_by_searches(analysis: StudyAnalysis) -> bool:
    """Return whether the tasks hold only searches' winners and baselines, and need no sentence."""
    objective = analysis.study.objective
    if len(objective.metrics) > 1 if objective else len(analysis.ranker.rankings) == 1:
        return False
    return all(
        any(candidate.cell.tuned for candidate in ranking.candidates) and not ranking.list_rivals()
        for ranking in analysis.ranker.rankings
    )


def _describe_rankings(analysis: StudyAnalysis) -> list[str]:
    rankings = analysis.ranker.rankings
    if analysis.study.objective:
        return describe_objective_results(analysis)
    if not any(ranking.has_leader for ranking in rankings) and len(rankings) > 1:
        has_goals = all(ranking.metric.is_per_success for ranking in rankings)
        opening = "No replica reached the goal" if has_goals else "There is no leader"
        opening += f" on any of the {len(rankings)} tasks."
        return [opening, *describe_tasks(analysis, rankings[:_MAX_TASKS])]
    if (setting := find_range_setting(analysis)) and any(r.has_leader for r in rankings):
        best_cells = describe_best_cells(analysis) or describe_tasks(analysis, rankings)
        return best_cells[:_MAX_TASKS] + OptimumTable(analysis, setting).describe_optima()
    if len(rankings) == 1:
        return describe_tasks(analysis, rankings)
    if any(len(ranking.candidates) > 1 for ranking in rankings):
        has_one_task = len(group_by_task(analysis.study.cells)) == 1
        best_cells = describe_best_cells(analysis)[:_MAX_TASKS] if has_one_task else []
        return [_describe_overall(analysis), *best_cells]
    # There is nothing to compare a trainer with, so describe its best and its worst task.
    best, *_, worst = sorted(rankings, key=lambda ranking: ranking.candidates[0].value)
    return describe_tasks(analysis, [best, worst])


def describe_best_cells(analysis: StudyAnalysis) -> list[str]:
    """Describe the best cell of each task of `analysis` on which all trainers sweep a setting."""
    if analysis.study.objective:
        return []
    design, sentences = analysis.design, []

    def get_title(ranking: Ranking) -> str:
        return design.format_title(
            ranking.candidates[0].cell, design.get_nuisance_parameters(ranking.candidates[0].cell)
        )

    for title, rankings in group_by(analysis.ranker.rankings, get_title).items():
        ranking = min(rankings, key=lambda r: analysis.ranker.get_sort_key(r.candidates[0].cell))
        if len(rankings) > 1 and ranking.has_leader:
            cell = ranking.candidates[0].cell
            name, result = (
                design.format_name(cell, design.get_nuisance_parameters(cell)),
                _describe_leader(analysis, ranking),
            )
            sentences.append(f"On {title}, the best cell is {name}: {result}.")
    return sentences


def describe_tasks(analysis: StudyAnalysis, rankings: list[Ranking]) -> list[str]:
    """Describe the leader against the runner-up for each of these `rankings` of `analysis`."""
    if analysis.study.objective:
        return [describe_ranking(analysis, ranking) for ranking in rankings]
    pairs = {
        i: (r, c, r.candidates[0]) for i, r in enumerate(rankings) if (c := _find_runner_up(r))
    }
    comparisons = compare_selected_pairs(list(pairs.values()), analysis.ranker.rankings)
    by_index = dict(zip(pairs, comparisons, strict=True))
    return [
        f"On {ranking.title}, {_describe_task(analysis, ranking, by_index.get(index))}"
        for index, ranking in enumerate(rankings)
    ]


def _find_runner_up(ranking: Ranking) -> Candidate | None:
    rivals = (rival for rival in ranking.list_rivals() if rival.is_eligible)
    return next(rivals, None) if ranking.candidates[0].is_ranked else None


def _describe_task(
    analysis: StudyAnalysis, ranking: Ranking, comparison: PairedComparison | None
) -> str:
    best, metric = ranking.candidates[0], ranking.metric
    if not best.is_eligible:
        return "there is no leader: every cell has a failed run."
    if not best.is_ranked:
        no_success = "no replica reached the goal, and " * metric.is_per_success
        return f"{no_success}there is no leader: {_explain_no_leader(analysis, ranking)}."
    if not ranking.has_leader:
        return f"no replica reached the goal. {_compare_errors(best, comparison)}"
    result = _describe_leader(analysis, ranking)
    if comparison is None:
        if not best.cell.tuned and any(candidate.cell.tuned for candidate in ranking.candidates):
            return f"no gain found over {best.name}: {result}."
        if len(ranking.candidates) > 1:
            return f"{best.name} leads: {result}."
        return f"{best.name} has no rival to compare with: {result}."
    runner_up, ratio = comparison.candidate, comparison.ratio
    if not runner_up.sample.denominators.any():
        return f"only {best.name} ever succeeds ({_format_test(comparison, 'success')}): {result}."
    if ratio is None or math.isinf(runner_up.value):
        return f"only {best.name} has a finite {metric.title}: {result}."
    if ratio == 1 and best.value == runner_up.value:
        tie = f"{best.name} and {runner_up.name} tie, so the difference is not significant."
        return f"{tie} For {best.name}: {result}."
    verb, ending = "leads", ", so the lead is not significant."
    if ratio > 1 and comparison.is_settled:
        verb, ending = "wins", "."
    elif ratio > 1 and comparison.is_provisional:
        required_count = float(
            f"{1.05 * comparison.pair_count / comparison.failure_margin:.2g}"
        )  # rounds up
        ending = (
            f". But {format_count(comparison.pair_count, 'start')} cannot rule out rare failures "
            f"that would erase that lead; about {required_count:,.0f} starts could settle it."
        )
    if metric in (CV_ERROR_RATE, CV_RMSE):
        verb += " on the folds of its training rows"
    best_name, name = name_rivals(analysis, best, runner_up)
    margin = _describe_runner_up(comparison, name, "ratio", f"its {metric.title}")
    return f"{best_name} {verb}: {result}. {margin}{ending}"


def _explain_no_leader(analysis: StudyAnalysis, ranking: Ranking) -> str:
    rows = [analysis.get_row(candidate.cell) for candidate in ranking.candidates]
    if all(map(has_always_diverged, rows)):
        return "every replica diverged"
    metric = FINAL_ERROR if ranking.metric.is_per_success else ranking.metric
    reason = f"no cell has a finite {metric.title}"
    if diverged_count := sum(row["ended_diverged"] for row in rows):
        replicas = format_count(sum(row["replicas"] for row in rows), "replica")
        reason += f" ({diverged_count:,} of {replicas} diverged)"
    return reason


def _compare_errors(best: Candidate, comparison: PairedComparison | None) -> str:
    """Describe the lowest error of a task that has no success, against the runner-up's."""
    error = f"at a {FINAL_ERROR.title} of {format_number(best.error)}"
    if comparison and comparison.error_ratio == 1:
        return f"{best.name} and {comparison.candidate.name} tie, {error}."
    opening = f"{best.name} ends nearest, {error}."
    if comparison is None or comparison.error_ratio is None or not comparison.candidate.is_ranked:
        return opening
    is_significant = comparison.error_ratio > 1 and comparison.is_significant("error_ratio")
    ending = "." if is_significant else ", so the difference is not significant."
    margin = _describe_runner_up(comparison, comparison.candidate.name, "error_ratio", "that error")
    return f"{opening} {margin}{ending}"


def _describe_runner_up(
    comparison: PairedComparison, name: str, test_name: str, quantity: str
) -> str:
    ratio, test = format_number(getattr(comparison, test_name)), _format_test(comparison, test_name)
    if comparison.has_unpaired:
        quantity += f" on the {format_count(comparison.pair_count, 'start')} that both ran"
    if comparison.pair_count > 1:
        test = f"95% interval {format_interval(*comparison.interval)}; {test}"
    return f"The runner-up, {name}, has {ratio} times {quantity} ({test})"


def _format_test(comparison: PairedComparison, test_name: str) -> str:
    return f"{format_p_value(comparison.tests[test_name].p_holm, 'p')} after Holm's correction"


def _describe_leader(analysis: StudyAnalysis, ranking: Ranking) -> str:
    best = ranking.candidates[0]
    row = analysis.get_row(best.cell)
    result = f"{ranking.metric.title} {ranking.metric.format_value(best.value)}"
    if row["successes"] is not None:
        fractions = row["success_rate"], row["success_low"], row["success_high"]
        rate, low, high = (format_percent(fraction, row["replicas"]) for fraction in fractions)
        starts = format_count(row["replicas"], "start")
        return f"it solves {rate}% of {starts} ({low} to {high}), with {result}"
    if (score := row.get("test_score")) is None:
        return result
    if analysis.study.targets[best.cell.data].classes:
        return f"{result}, and test accuracy {score:.1%}"
    return f"{result}, and test RMSE {format_number(score)}"


def _describe_overall(analysis: StudyAnalysis) -> str:
    rankings, profile = analysis.ranker.rankings, analysis.ranker.compute_profile()
    leader, *names = profile
    if not all(ranking.find_candidate(leader) for ranking in rankings):
        compared = [ranking for ranking in rankings if len(ranking.candidates) > 1]
        opening = "Not every trainer ran on every task, so none is best overall."
        return " ".join([opening, *describe_tasks(analysis, compared[:_MAX_TASKS])])
    metrics = " or ".join(dict.fromkeys(ranking.metric.title for ranking in rankings))
    tasks = f"the {len(rankings)} tasks"
    tied_names = [name for name in names if np.array_equal(profile[name], profile[leader])]
    if (runner_up := next((name for name in names if name not in tied_names), None)) is None:
        return f"None does best overall: all tie in {metrics} on each of {tasks}."

    def get_cell_keys(name: str) -> list[str | None]:
        return [c.cell.key if (c := ranking.find_candidate(name)) else None for ranking in rankings]

    # A tuned cell that kept its defaults on every task duplicates them, which is no tie.
    tied_names = [name for name in tied_names if get_cell_keys(name) != get_cell_keys(leader)]
    subject = f"{leader}, tied with {' and '.join(tied_names)}," if tied_names else leader
    win_count = int((profile[leader] == 1).sum())
    wins = "each" if win_count == len(rankings) else win_count or "none"
    opening = f"{subject} does best overall, with the lowest {metrics} on {wins} of {tasks}"
    if win_count < len(rankings) and math.isfinite(max_factor := profile[leader].max()):
        conjunction = "and" if win_count else "but"
        opening += f" {conjunction} never more than {format_number(max_factor)} times the lowest"
    pairs = [
        (r, a, b)
        for r in rankings
        if (a := r.find_candidate(runner_up)) and (b := r.find_candidate(leader))
    ]
    comparisons = compare_selected_pairs(pairs, rankings)
    if not (ratios := [c.ratio for c in comparisons if c.ratio is not None]):
        return f"{opening}."
    margin = f"has {format_interval(min(ratios), max(ratios))} times as much"
    if not any(comparison.candidate.sample.denominators.any() for comparison in comparisons):
        margin = "never succeeds"
    elif min(ratios) == math.inf:
        margin = f"has no finite {metrics}"
    return f"{opening}. The runner-up, {runner_up}, {margin}, and {_count_verdicts(comparisons)}"


def _count_verdicts(comparisons: list[PairedComparison]) -> str:
    """Count each task once, under the strongest verdict that holds for it."""
    ratio_losses, success_losses, provisional_count = list[bool](), list[bool](), 0
    for comparison in comparisons:
        if comparison.ratio is not None and comparison.is_settled:
            ratio_losses.append(comparison.ratio > 1)
        elif comparison.differs_in_success:
            success_losses.append(comparison.win_count < comparison.loss_count)
        else:
            provisional_count += comparison.is_provisional
    claims = [
        template.format(losses.count(True) or "none", losses.count(False) or "none")
        for template, losses in (
            ("is significantly worse on {} and better on {}", ratio_losses),
            ("solves significantly fewer starts on {} and more on {}", success_losses),
        )
        if losses
    ]
    fallback = "no difference is settled" if provisional_count else "differs significantly on none"
    verdicts = f"{'; of the rest, it '.join(claims) or fallback} (5% level, Holm-corrected)."
    if provisional_count:
        verdicts += (
            f" On {format_count(provisional_count, 'task')}, a significant difference could yet be "
            "erased by rare failures; more starts would settle it."
        )
    return verdicts
