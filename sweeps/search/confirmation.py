"""The last phase of a search: measuring its winners on the study's own seed stream."""

from dataclasses import dataclass, replace
from itertools import chain

from sweeps.core.cells import Cell
from sweeps.core.messages import format_count
from sweeps.core.search_records import Gain, SearchRecord
from sweeps.search.evaluation import NO_GAIN, SearchObjective, find_front
from sweeps.search.selection import Contender
from sweeps.search.trial_samples import CellRequests, SampleLoader, TrialSamples, count_failures


@dataclass(frozen=True)
class Verdict:
    """A finished search's record, and the cell of each of its winners on each problem."""

    record: SearchRecord
    tuned_cells: list[Cell]
    """For each winner, those on the search's problems and then those on its test problems."""
    sort_key: tuple[float, ...] = ()
    """Orders the winners of a search's repeats by their confirmation, best first."""


def confirm_winners(
    winners: list[Contender], record: SearchRecord, objective: SearchObjective, loader: SampleLoader
) -> CellRequests[Verdict]:
    """Run `winners` and the baseline with `loader`, and add their gains in `objective` to `record`.

    Of a Pareto front, only the members that are still feasible and not dominated are kept.
    """
    search = loader.search
    cells = {w: _mark_tuned(search.create_cells(w.values, 0)) for w in winners}
    yield [*search.baseline_cells, *chain.from_iterable(cells.values())]
    samples = {winner: loader.load_samples(tuned) for winner, tuned in cells.items()}
    warnings = list(record.warnings)
    if winners and search.metric_count > 1:
        evaluations = {winner: objective.evaluate_trial(samples[winner]) for winner in winners}
        winners = [
            winner
            for winner in find_front(winners, evaluations.__getitem__)
            if not objective.describe_rejection(evaluations[winner])
        ]
        record = replace(record, front=[winner.trial.number for winner in winners])
        if not winners:
            warnings.append("On fresh seeds, every trial of the front failed or was infeasible.")
    if not winners:
        return Verdict(replace(record, warnings=warnings), [])
    test_cells = {w: _mark_tuned(search.create_test_cells(w.values)) for w in winners}
    if test_cells[winners[0]]:
        yield [*chain.from_iterable(test_cells.values())]
    gains: dict[str, Gain] = {}

    def add_gains(defaults: list[Cell], tuned: list[list[Cell]]) -> tuple[Gain | None, list[str]]:
        """Add the gain of each of the `tuned` cells. Return the first winner's, with warnings."""
        baseline = loader.load_samples(defaults)
        results = [_measure_gains(objective, baseline, loader.load_samples(c)) for c in tuned]
        for winner_cells, (_, by_problem, _) in zip(tuned, results, strict=True):
            gains.update(zip((cell.key for cell in winner_cells), by_problem, strict=True))
        return results[0][0] if baseline else None, results[0][2]

    gain, gain_warnings = add_gains(search.defaults, [cells[winner] for winner in winners])
    if test_keys := [cell.key for cell in chain.from_iterable(test_cells.values())]:
        test_gain, test_warnings = add_gains(search.test_defaults, list(test_cells.values()))
        gain_warnings += (f"Test problems: {text}" for text in test_warnings)
        record = replace(record, test_keys=test_keys, test_gain=test_gain)
    count = min(cell.replicas for cell in cells[winners[0]])  # an objective needs equal counts
    best = loader.load_samples([replace(cell, replicas=count) for cell in cells[winners[0]]])
    record = replace(
        record,
        winner=winners[0].trial.number,
        gain=gain,
        gains=gains,
        warnings=warnings + gain_warnings,
        winner_measures=objective.compute_recorded_values(best),
    )
    tuned_cells = [cell for winner in winners for cell in cells[winner] + test_cells[winner]]
    return Verdict(record, tuned_cells, objective.evaluate_trial(best).sort_key)


def _mark_tuned(cells: list[Cell]) -> list[Cell]:
    return [replace(cell, tuned=True) for cell in cells]


def _measure_gains(
    objective: SearchObjective, baseline: TrialSamples, tuned: TrialSamples
) -> tuple[Gain, list[Gain], list[str]]:
    """As `objective.measure_gains`, but with no gain if a run failed or there is no `baseline`."""
    consequence = ", so no gain is stated" if baseline else ""
    failures = [
        f"On fresh seeds the {subject} had {format_count(count, 'failed run')}{consequence}."
        for subject, samples in (("winner", tuned), ("baseline", baseline))
        if (count := count_failures(samples))
    ]
    violations = [] if count_failures(tuned) else objective.describe_violations(tuned)
    if failures or not baseline:
        return NO_GAIN, [NO_GAIN] * len(tuned), failures + violations
    overall, by_problem, warnings = objective.measure_gains(baseline, tuned)
    return overall, by_problem, warnings + violations
