"""The notes below a table."""

from sweeps.analysis.metrics import has_goal
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.messages import escape_unprintable
from sweeps.experiments.network.data.data_problems import count_covering_replicas
from sweeps.store.schemas import BEST_STUDY
from sweeps.views.tables.search_summaries import (
    describe_progress,
    describe_search,
    list_reported_searches,
)
from sweeps.views.tables.table_model import Hint

SECONDS_NOTES = [
    "Counts do not compare a Levenberg-Marquardt epoch with a gradient step, nor with a trainer "
    "that reports none. So such trainers and their rivals are ranked by expected seconds: the time "
    "of all replicas divided by the successes, on the machines that ran them.",
    Hint("To rank others by their counts, leave those out with --where 'trainer!=NAME'."),
]
_COST_LEGEND = (
    "Counts are over successful replicas. Expected cost is 3 x gradient evals + error evals, "
    "summed over all replicas and divided by the successes."
)
_REPEATS_LEGEND = (
    "A tuned row is the median winner of its repeated searches. Its gain and its verdicts are over "
    "all of their winners, so they may differ from what the row alone suggests."
)
_SCORE_LEGEND = (
    "Cells are ranked by cv, their score on validation folds inside the training rows. Train and "
    "test are medians over the replicas; over folds, scores are pooled."
)


def build_summary_notes(analysis: StudyAnalysis) -> list[str]:
    """Return the notes below the summary table of `analysis`."""
    study = analysis.study
    notes = [_COST_LEGEND] if any(map(has_goal, study.cells)) and not study.objective else []
    notes += SECONDS_NOTES * analysis.is_timed
    if "rank" in analysis.statistics.column_names and not study.objective:
        notes.append(_SCORE_LEGEND)
    if any(c.replicas < count_covering_replicas(c.settings) for c in study.cells if c.has_network):
        notes.append("There are fewer replicas than folds, so some rows were never held out.")
    notes += [_REPEATS_LEGEND] * any(search.winner_keys for search in study.searches)
    notes += filter(None, [study.description])
    notes += (describe_search(analysis, s) for s in list_reported_searches(analysis))
    if any(cell.tuned for cell in study.cells) and (analysis.directory / BEST_STUDY).exists():
        notes.append(Hint(f"{BEST_STUDY}, in the results directory, runs the tuned settings."))
    return notes + list_caveats(analysis)


def list_caveats(analysis: StudyAnalysis) -> list[str]:
    """Return notes on how `analysis` differs from its study: overrides, filters, missing runs."""
    study, notes = analysis.study, list[str]()
    if study.overrides:
        notes.append(Hint(escape_unprintable(f"Set for this run: {', '.join(study.overrides)}.")))
    if analysis.conditions:
        notes.append(f"Only the cells where {' and '.join(map(str, analysis.conditions))}.")
    if analysis.stored_replica_count < study.replica_count:
        notes.append(
            f"Unfinished: these are {analysis.stored_replica_count:,} of "
            f"{study.replica_count:,} replicas."
        )
    return notes + list(map(describe_progress, analysis.unfinished_searches))
