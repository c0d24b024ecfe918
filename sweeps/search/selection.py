"""The second phase of a search: selecting the trials to confirm."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, islice
from operator import attrgetter

import numpy as np

from sweeps.core.cells import Cell
from sweeps.core.search_records import FINAL_STREAM, Trial
from sweeps.search.evaluation import Evaluation, SearchObjective, find_front
from sweeps.search.sampler import Sampler
from sweeps.search.search_space import Configuration, ConfigurationKey, get_configuration_key
from sweeps.search.search_spec import Search
from sweeps.search.trial_samples import CellRequests, SampleLoader, TrialSamples, count_failures

MAX_FRONT_SIZE = 20
"""Each member of a Pareto front costs the study's `replicas` to confirm."""
FINALIST_COUNT = 5
_MAX_FINALIST_GROUPS = 4
"""If all finalists fail, the next best trials replace them."""
_MIN_PROBABILITY = 0.1
"""The fraction of resamples that a finalist must win to continue."""
_MAX_RESERVED_FRACTION = 0.2
_ALL_FAILED = "Every configuration had a failed run."


@dataclass(frozen=True, eq=False)
class Contender:
    """A trial that may win."""

    trial: Trial
    values: Configuration
    """As proposed, so none for the baseline."""
    cells: list[Cell]
    """Those that it ran as a trial."""
    evaluation: Evaluation

    @cached_property
    def key(self) -> ConfigurationKey:
        return get_configuration_key(self.trial.values)


@dataclass
class Selection:
    """Selects among trials on another seed stream, because their own scores are optimistic."""

    search: Search
    objective: SearchObjective
    loader: SampleLoader
    sampler: Sampler
    has_noise: bool
    """Whether the replicas of any trial differed."""
    ties: set[bool]
    """Whether the objective was equal, for pairs of trials or finalists with common seeds."""

    @property
    def is_constant(self) -> bool:
        return self.ties == {True}

    def select_winners(
        self, contenders: list[Contender], trials: list[Trial]
    ) -> CellRequests[tuple[list[Contender], list[str]]]:
        """Return the best of `contenders`, or their Pareto front; or else none, and the reason.

        A configuration that failed in any of `trials` cannot win.
        """
        if not contenders:
            return [], ["The defaults lie outside the ranges, and no other trial ran."]
        failed_keys = {get_configuration_key(t.values) for t in trials if t.failure_count}
        contenders = [c for c in contenders if c.key not in failed_keys]
        if not (ranked := self._rank_contenders(contenders)):
            return [], [_ALL_FAILED]
        if self.search.metric_count > 1:
            winners = _thin_front(find_front(ranked, attrgetter("evaluation")))
        elif not self.search.final_replicas:
            return (yield from self._select_by_model(ranked))
        else:
            for finalists in islice(batched(ranked, FINALIST_COUNT), _MAX_FINALIST_GROUPS):
                if winners := (yield from self._race_finalists(list(finalists)))[:1]:
                    break
            else:
                return [], ["Every finalist had a failed run."]
        rejection = self.objective.describe_rejection(winners[0].evaluation)
        return ([], [rejection]) if rejection else (winners, [])

    def _rank_contenders(self, contenders: list[Contender]) -> list[Contender]:
        """Return one of `contenders` for each configuration, best first.

        Before finalists race, the recommendation leads them, or the baseline if nothing differed.
        """
        search = self.search
        ranked = sorted(contenders, key=attrgetter("evaluation.sort_key"))
        if search.is_legacy:
            best_by_cells = {tuple(c.trial.cells): c for c in reversed(ranked)}
            return [c for c in ranked if best_by_cells[tuple(c.trial.cells)] is c]
        if search.final_replicas:
            ranked.sort(key=lambda contender: contender.trial.stream != FINAL_STREAM)
        if self.is_constant:
            ranked.sort(key=lambda contender: bool(contender.values))
        best_by_key: dict[ConfigurationKey, Contender] = {}
        for contender in ranked:
            best_by_key.setdefault(contender.key, contender)
        for baseline in (contender for contender in contenders if not contender.values):
            best_by_key[baseline.key] = baseline  # a repetition of it is no gain
        return list(best_by_key.values())

    def _select_by_model(
        self, ranked: list[Contender]
    ) -> CellRequests[tuple[list[Contender], list[str]]]:
        """Return the best of `ranked` by the posterior, or without noise by their own results."""
        if not (self.has_noise or (ranked := (yield from self._check_noise(ranked)))):
            return [], [_ALL_FAILED]
        best = ranked[0]
        candidates = [c for c in ranked if c.evaluation.is_feasible and c.trial.score < math.inf]
        if not self.has_noise:  # a coarse metric may tie by chance, so the model breaks ties
            candidates = [c for c in candidates if c.evaluation.dominates(best.evaluation)]
        if not self.is_constant:
            index = self.sampler.select_configuration([c.trial.values for c in candidates])
            if index is not None:
                return [candidates[index]], []
        if rejection := self.objective.describe_rejection(best.evaluation):
            return [], [rejection]
        if self.has_noise and not self.is_constant:
            return [], ["No trial is likely to meet the constraints on fresh seeds."]
        return [best], []

    def _check_noise(self, ranked: list[Contender]) -> CellRequests[list[Contender]]:
        """Set `has_noise` by repeating the best of `ranked`. Return those that may still win."""
        probe = next((c for c in ranked if c.trial.stream != FINAL_STREAM), ranked[0])
        results = yield from self._run_round([probe], self.search.initial_replicas)
        if has_failed := bool(results and count_failures(results[0])):
            ranked = [contender for contender in ranked if contender is not probe]
        first = self.loader.load_samples(probe.cells)
        self.has_noise = has_failed or not (results and self.objective.is_tie(first, results[0]))
        return ranked

    def _race_finalists(self, finalists: list[Contender]) -> CellRequests[list[Contender]]:
        """Return the `finalists` that neither failed nor lost, best first."""
        objective, ranking = self.objective, finalists
        replica_counts = self.search.final_replicas
        for replica_count in replica_counts if self.has_noise else sorted({1, *replica_counts}):
            if not (results := (yield from self._run_round(finalists, replica_count))):
                break
            samples = {
                replace(finalist, evaluation=objective.evaluate_trial(result)): result
                for finalist, result in zip(finalists, results, strict=False)
                if not count_failures(result)
            }
            if not samples:
                return finalists[len(results) :]
            ranking = sorted(samples, key=attrgetter("evaluation.sort_key"))
            best = samples[ranking[0]]
            self.ties |= {objective.is_tie(best, r) for r in samples.values() if r is not best}
            self.has_noise = self.has_noise or not all(
                objective.is_tie(self.loader.load_samples(finalist.cells), result)
                for finalist, result in samples.items()
            )
            finalists = [
                finalist
                for finalist, result in samples.items()
                if result is best
                or replica_count < replica_counts[0]
                or objective.may_beat(result, best, _MIN_PROBABILITY)
            ]
            if self.search.study_objective:  # `max_runs` may leave out the last ones
                finalists.sort(key=ranking.index)
            is_decided = len(finalists) == 1 and not objective.describe_rejection(
                ranking[0].evaluation
            )
            if is_decided or not self.has_noise:
                break
        return ranking

    def _run_round(
        self, finalists: list[Contender], replica_count: int
    ) -> CellRequests[list[TrialSamples]]:
        """Run the leading `finalists` that fit in `max_runs`, unless that leaves no comparison."""
        cells = [self.search.create_cells(finalist.values, FINAL_STREAM) for finalist in finalists]
        count = self.loader.count_affordable(cells, replica_count, self.search.max_runs or math.inf)
        if count < min(2, len(finalists)):
            return []
        return (yield from self.loader.request_samples(cells[:count], replica_count))


def count_reserved_runs(search: Search, has_noise: bool) -> int:
    """Return the part of the `max_runs` of `search` that is kept for its finalists.

    Unless the search `has_noise`, or could not have observed any, each finalist runs once.
    Without finalists, the runs are the recommendation's, and those of one check for noise.
    """
    if search.max_runs is None or search.metric_count > 1:
        return 0
    if search.final_replicas:
        may_vary = has_noise or search.replicas == 1
        replica_count = FINALIST_COUNT * (max(search.final_replicas) if may_vary else 1)
    else:
        replica_count = search.initial_replicas * (1 if has_noise else 2)
    return min(replica_count * search.problem_count, int(_MAX_RESERVED_FRACTION * search.max_runs))


def _thin_front(front: list[Contender]) -> list[Contender]:
    """Return up to `MAX_FRONT_SIZE` of `front`: the best in each loss, then the most distant."""
    if len(front) <= MAX_FRONT_SIZE:
        return front
    ranks = np.array([member.evaluation.losses for member in front]).argsort(0).argsort(0)
    indices = set(ranks.argmin(axis=0).tolist())
    while len(indices) < MAX_FRONT_SIZE:
        distances = np.linalg.norm(ranks[:, None] - ranks[sorted(indices)], axis=-1)
        indices.add(int(distances.min(axis=1).argmax()))
    return [front[index] for index in sorted(indices)]
