"""The sentences and the table that summarise a search."""

from lrtrain.core.parameters import Value
from sweeps.analysis.metric_summaries import get_required_metrics
from sweeps.analysis.metrics import get_objective_metric
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import format_value
from sweeps.core.messages import escape_unprintable, format_count
from sweeps.core.metric import Metric
from sweeps.core.number_formats import (
    count_distinguishing_digits,
    format_number,
    format_percent,
    format_settings,
    format_significant,
)
from sweeps.core.search_records import (
    CONSTANT_OBJECTIVE,
    MAX_TRIALS,
    STUDY_OBJECTIVE,
    Gain,
    SearchRecord,
    Trial,
)
from sweeps.views.tables.metric_columns import describe_estimate
from sweeps.views.tables.table_model import Column, Section

_MAX_TRIAL_ROWS = 100
_MAX_ROWS_WITHOUT_WINNER = 10
_MAX_TEST_PROBLEMS = 3


def list_reported_searches(analysis: StudyAnalysis) -> list[SearchRecord]:
    """Return the finished searches of `analysis`: of repeated ones, only the median."""
    return [s for s in analysis.study.searches if s.is_reported and not s.is_unfinished]


def describe_search(analysis: StudyAnalysis, search: SearchRecord) -> str:
    """Return the headline of this finished `search` of `analysis`, its importances and warnings."""
    sentences = [describe_winner(analysis, search)]
    if search.winner is not None:
        if search.importances:
            shares = (f"{name} {fraction:.0%}" for name, fraction in search.importances.items())
            sentences.append(f"Importance: {', '.join(shares)}.")
        if search.sampler:
            sentences.append(f"Sampler: {search.sampler}.")
        sentences += (f"Warning: {text}" for text in _list_warnings(search))
    return escape_unprintable(" ".join(sentences))


def describe_winner(analysis: StudyAnalysis, search: SearchRecord) -> str:
    """Return the winning values of this finished `search` of `analysis`, and their gain."""
    count = sum(other.shared_title == search.shared_title for other in analysis.study.searches)
    trials = format_count(len(search.trials), "trial") + _describe_outcomes(search)
    opening = (
        f"{search.shared_title}, {f'the median of {count:,} searches, ' * (count > 1)}{trials}:"
    )
    cause = "the objective never varied, " if search.is_objective_constant else ""
    if search.winner is None:
        sentences = [f"{cause and f'{cause}and '}there is no winner.", *_list_warnings(search)]
    elif len(search.front) > 1:
        sentences = [f"{len(search.front):,} were confirmed as a Pareto front."]
    else:
        winner = search.trials[search.winner]
        values = ", ".join(
            f"{name} = {_format_trial_values(search, name, [winner])[0]}" for name in winner.values
        )
        sentences = _describe_confirmation(analysis, search)
        if search.winner or not search.has_baseline:
            subject = f"{cause}so a tie-break chose" if cause else "the winner has"
            sentences.insert(0, f"{subject} {values}.")
        elif len({tuple(trial.cells) for trial in search.trials}) == 1:
            sentences.insert(0, f"no gain found, as only {_name_baseline(search)} ran: {values}.")
        else:
            conclusion = f"{cause and f'{cause}so '}no gain found over {_name_baseline(search)}"
            sentences.insert(0, f"{conclusion} ({values}).")
        has_changed = search.winner or any(len(set(k)) > 1 for k in search.winner_keys.values())
        if has_changed and search.gain:
            sentences.append(_describe_gain(analysis, search, search.gain))
        sentences += _describe_test_results(analysis, search, bool(has_changed))
    return escape_unprintable(" ".join([opening, *sentences]))


def describe_progress(search: SearchRecord) -> str:
    """Return a sentence on how many trials the unfinished `search` has run."""
    count = format_count(len(search.trials), "trial")
    if search.planned_trials and search.planned_trials < MAX_TRIALS:
        limit = "at most " * (search.objective == STUDY_OBJECTIVE)  # `max_runs` may end it sooner
        count = f"{len(search.trials):,} of {limit}{format_count(search.planned_trials, 'trial')}"
    state = "stopped at max_failures" if search.is_aborted else "is unfinished"
    count += _describe_outcomes(search)
    return f"The search of {search.title} {state}, with {count} and no winner yet."


def build_trials_section(analysis: StudyAnalysis, search: SearchRecord) -> Section:
    """Return the best trials of this `search` of `analysis`, which has no winner, as a table."""
    row_count = _MAX_TRIAL_ROWS if search.is_unfinished else _MAX_ROWS_WITHOUT_WINNER
    trials = sorted(search.trials, key=lambda trial: trial.sort_key)[:row_count]
    columns = [Column("", "trial", [str(trial.number) for trial in trials])]
    for name in search.ranges:
        entries = _format_trial_values(search, name, trials)
        columns.append(Column("", escape_unprintable(name), entries, is_text=True))
    columns.append(Column("", "replicas", [f"{trial.replicas:,}" for trial in trials]))
    if any(trial.failure_count for trial in trials):
        columns.append(Column("", "failed", [f"{trial.failure_count:,}" for trial in trials]))
    if any(trial.is_pruned for trial in trials):
        steps = [f"{trial.pruned_step:,}" if trial.is_pruned else "" for trial in trials]
        columns.append(Column("pruned", "at step", steps))
    if search.objective == STUDY_OBJECTIVE:
        for metric in get_required_metrics(analysis.study):
            means = [trial.measures.get(metric.name) for trial in trials]
            digits = count_distinguishing_digits(means)
            entries = [format_significant(mean, digits) for mean in means]
            columns.append(Column(escape_unprintable(metric.name), "mean", entries))
    elif search.objective == "error":
        errors = [format_number(trial.measures.get("cv_error")) for trial in trials]
        columns.append(Column("cv", "error", errors))
    else:
        rates = [format_percent(t.measures.get("success_rate"), t.replicas) for t in trials]
        costs = [format_number(trial.measures.get("expected_cost")) for trial in trials]
        columns += [Column("success", "%", rates), Column("expected", "cost", costs)]
    extent = "the" if len(trials) == len(search.trials) else f"the best {len(trials):,}"
    state, so_far = ("unfinished", " so far") if search.is_unfinished else ("no winner", "")
    heading = f"{search.title}, {state}: {extent} trials{so_far}, by their optimistic scores"
    return Section(heading, columns)


def _list_warnings(search: SearchRecord) -> list[str]:
    return [text for text in search.warnings if text != CONSTANT_OBJECTIVE]


def _describe_outcomes(search: SearchRecord) -> str:
    counts = {
        "pruned": sum(trial.is_pruned for trial in search.trials),
        "failed": sum(trial.failure_count > 0 for trial in search.trials),
    }
    text = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
    return text and f" ({text})"


def _name_baseline(search: SearchRecord) -> str:
    return "the baseline" if search.objective == STUDY_OBJECTIVE else "the defaults"


def _format_trial_values(search: SearchRecord, name: str, trials: list[Trial]) -> list[str]:
    """Return the setting `name` of `trials`, with the digits that its range needs."""
    values: list[Value] = [trial.values.get(name, "") for trial in trials]
    bounds = search.ranges[name].low, search.ranges[name].high
    labels = format_settings([*values, *bounds, *(search.ranges[name].choices or ())])
    return [
        labels[v] if isinstance(v, float) and v in labels else escape_unprintable(format_value(v))
        for v in values
    ]


def _get_metric(analysis: StudyAnalysis, search: SearchRecord) -> Metric:
    if search.objective == STUDY_OBJECTIVE and analysis.study.objective:
        return analysis.study.objective.metrics[0]
    return get_objective_metric(search.objective)


def _describe_confirmation(analysis: StudyAnalysis, search: SearchRecord) -> list[str]:
    """State the winner's required metrics, unless it has a cell on each of several problems."""
    keys = search.gains.keys() - search.test_keys
    cells = [cell for cell in analysis.study.cells if cell.tuned and cell.key in keys]
    if search.objective != STUDY_OBJECTIVE or len(keys) != 1 or not cells:
        return []
    row = analysis.get_row(cells[0])
    estimates = (describe_estimate(row, metric) for metric in get_required_metrics(analysis.study))
    if not (count := row["replicas"] - row["failed"]):
        return []
    return [f"On {format_count(count, 'fresh seed')} it has {' and '.join(estimates)}."]


def _describe_test_results(
    analysis: StudyAnalysis, search: SearchRecord, has_gain: bool
) -> list[str]:
    """State the winner's result on its first test problems, and if it `has_gain`, that on all."""
    cells = [cell for cell in analysis.study.cells if cell.tuned and cell.key in search.test_keys]
    results = [
        f"{sample.metric.title} {sample.metric.format_value(sample.value)} on "
        + analysis.design.format_task(cell)
        for cell in filter(analysis.store.count_replicas, cells[:_MAX_TEST_PROBLEMS])
        if (sample := analysis.ranker.get_sample(cell))
    ]
    if not results:
        return []
    results += [f"{len(cells) - len(results):,} more in the table"] * (len(cells) > len(results))
    sentences = [f"On test problems, which no search saw, it has {', and '.join(results)}."]
    if has_gain and search.test_gain:
        sentences.append(_describe_gain(analysis, search, search.test_gain, "There, its"))
    return sentences


def _describe_gain(
    analysis: StudyAnalysis, search: SearchRecord, gain: Gain, opening: str = ""
) -> str:
    metric, baseline = _get_metric(analysis, search), _name_baseline(search)
    title = metric.title
    if search.objective == "cost" and search.ranges.keys() & {"hidden", "bias", "pca"}:
        title += " times weights"
    if search.winner_keys:
        count = len(next(iter(search.winner_keys.values())))
        opening = f"{'There' if opening else 'On fresh seeds'}, the {count:,} winners' mean"
    elif search.objective == STUDY_OBJECTIVE and not opening:
        has_one_cell = len(search.gains) - len(search.test_keys) == 1
        opening = "Its" if has_one_cell else "Averaged over the problems, its"
    opening = opening or "On fresh starts its"
    if gain.value is gain.low is gain.high is None and not gain.is_significant:
        return f"No gain in {title} over {baseline} can be measured."

    def format_gain(value: float | None) -> str:
        if value is None:
            return "unbounded"
        if metric.comparison == "ratio":
            return f"{value:.3g}x"
        return (
            format_significant(value)
            if search.objective == STUDY_OBJECTIVE
            else f"{100 * value:+.1f} points"
        )

    amount = format_gain(gain.value)
    if gain.low != gain.high:
        amount += f" (95% interval {format_gain(gain.low)} to {format_gain(gain.high)})"
    if gain.value is None or gain.value > metric.neutral:
        verdict = "" if gain.is_significant else " That gain is not significant."
        return f"{opening} gain in {title} over {baseline} is {amount}.{verdict}"
    is_loss = gain.high is not None and gain.high < metric.neutral
    verdict = f"That is a loss: keep {baseline}." if is_loss else "So no gain was found."
    return f"{opening} performance in {title} relative to {baseline} is {amount}. {verdict}"
