"""Combining the verdicts of a search's repeats into that of its median winner."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from sweeps.analysis.metrics import get_objective_metric
from sweeps.analysis.repeats import combine_gains
from sweeps.core.search_records import Gain
from sweeps.search.confirmation import Verdict
from sweeps.search.search_spec import Search


def combine_repeats(
    searches: Sequence[Search], verdicts: list[Verdict | None]
) -> dict[int, Verdict]:
    """Return by index one of `verdicts` for each of `searches` whose repeats all have one.

    It is the median winner's (of two, the worse), with gains that are over all winners.
    """
    starts = [index for index, search in enumerate(searches) if not search.repeat]
    combined = {}
    for start, stop in pairwise([*starts, len(searches)]):
        finished = list(filter(None, verdicts[start:stop]))
        if len(finished) == stop - start:
            verdict = _combine_verdicts(searches[start], finished)
            combined[start + verdict.record.repeat] = verdict
    return combined


def _combine_verdicts(search: Search, verdicts: list[Verdict]) -> Verdict:
    winners = [verdict for verdict in verdicts if verdict.tuned_cells]
    if len(verdicts) == 1 or not winners:
        return verdicts[0]
    median = sorted(winners, key=lambda verdict: verdict.sort_key)[len(winners) // 2]
    record = replace(median.record, warnings=median.record.warnings + _list_warnings(verdicts))
    if len(winners) == 1:
        return replace(median, record=record)
    objective = search.study_objective
    metric = objective.metrics[0] if objective else get_objective_metric(search.objective)
    replica_count = min(cell.replicas for cell in median.tuned_cells)

    def combine(gains: Sequence[Gain | None]) -> Gain | None:
        median_gain = gains[winners.index(median)]
        return median_gain and combine_gains(
            metric, median_gain, list(filter(None, gains)), replica_count
        )

    winner_keys = {
        cell.key: [winner.tuned_cells[index].key for winner in winners]
        for index, cell in enumerate(median.tuned_cells)
    }
    gains = {key: gain for winner in winners for key, gain in winner.record.gains.items()}
    record = replace(
        record,
        gain=combine([winner.record.gain for winner in winners]),
        test_gain=combine([winner.record.test_gain for winner in winners]),
        gains={
            key: combine_gains(metric, gains[key], [gains[k] for k in keys], replica_count)
            for key, keys in winner_keys.items()
        },
        winner_keys=winner_keys,
    )
    return replace(median, record=record)


def _list_warnings(verdicts: list[Verdict]) -> list[str]:
    """Count the repeats whose outcome a mean over the winners would otherwise hide."""
    sort_keys = [verdict.sort_key for verdict in verdicts if verdict.tuned_cells]
    counts = {
        "found no winner, and the verdicts leave those out": len(verdicts) - len(sort_keys),
        "found a winner that had a failed run on fresh seeds": sum(key[0] for key in sort_keys),
        "found a winner that violates a constraint on fresh seeds": sum(
            key[1] > 0 for key in sort_keys
        ),
    }
    return [f"{n:,} of {len(verdicts):,} repeats {text}." for text, n in counts.items() if n]
