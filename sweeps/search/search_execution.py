"""One search from its first trial to its verdict, as a generator of the cells that it needs next.

Every decision reads only replicas 0 to n - 1 of the requested cells, and the stored record. So any
executor, and a restart, produce the same trials.
"""

import math
from dataclasses import replace

from sweeps.core.cells import format_value, get_unpruned_key
from sweeps.core.messages import format_count
from sweeps.core.search_records import (
    CONSTANT_OBJECTIVE,
    FINAL_STREAM,
    SEARCH_STREAM,
    SearchRecord,
    Trial,
)
from sweeps.search.confirmation import Verdict, confirm_winners
from sweeps.search.evaluation import SearchObjective
from sweeps.search.exploration import Exploration, ReplayDivergedError, RunQueue
from sweeps.search.metric_objective import MetricObjective
from sweeps.search.search_space import Configuration
from sweeps.search.search_spec import Search
from sweeps.search.selection import Contender, Selection
from sweeps.search.training_objective import build_objective
from sweeps.search.trial_samples import CellRequests, SampleLoader
from sweeps.store.replica_cache import ReplicaCache


class SearchExecution:
    """A running `search`, which resumes its `stored` record and reads replicas from `cache`.

    With a `queue`, the runs of its trials are submitted before it waits for them.
    """

    def __init__(
        self,
        search: Search,
        stored: SearchRecord,
        cache: ReplicaCache,
        queue: RunQueue | None = None,
    ) -> None:
        self.search, self._cache, self._queue = search, cache, queue
        self.retries_failures = stored.is_aborted
        """Whether stored failed runs are repeated, as their cause may have been removed."""
        self.verdict: Verdict | None = None
        self._objective: SearchObjective = (
            MetricObjective(search.study_objective)
            if search.study_objective
            else build_objective(search.objective, search.min_success)
        )
        valid = self._drop_invalid_trials(stored)
        if _keeps_legacy_sampler(search, stored.sampler) and valid.trials:
            self.search, valid = replace(search, sampler="tpe"), replace(valid, sampler="tpe")
        self._start_exploration(valid)
        self._is_exploring = True

    @property
    def trials(self) -> list[Trial]:
        """The trials that this process has evaluated, whether replayed or new."""
        return self._exploration.trials

    @property
    def ended_count(self) -> int:
        """It exceeds the length of `trials` while an earlier trial is still running."""
        return self._exploration.ended_count

    def estimate_trial_count(self) -> int:
        """Return the expected number of trials, from the part of each budget that is spent."""
        search, exploration, count = self.search, self._exploration, self.ended_count
        if not self._is_exploring:
            return count
        fraction = max(
            exploration.loader.run_count / (search.max_runs or math.inf),
            (exploration.elapsed_seconds or 0) / (search.timeout or math.inf),
        )
        if not (count and fraction):
            return search.trials
        return min(search.trials, max(round(count / fraction), count))

    def get_record(self) -> SearchRecord:
        """Return the record to store. While stored trials are being replayed, it keeps them all."""
        exploration = self._exploration
        if self.verdict:
            return self.verdict.record
        if exploration.is_replaying and self._is_exploring:
            events = max(exploration.stored.events, exploration.events, key=len)
            return replace(exploration.stored, events=list(events))
        return replace(
            exploration.stored,
            trials=list(exploration.trials),
            inherited_count=min(exploration.proposer.inherited_count, len(exploration.trials)),
            elapsed_seconds=exploration.elapsed_seconds,
            is_aborted=exploration.is_aborted,
            events=list(exploration.events),
        )

    def request_cells(self) -> CellRequests[None]:
        """Yield the cells that the cache must hold next. Set `verdict`, unless trials abort it."""
        try:
            yield from self._exploration.run_trials()
        except ReplayDivergedError:
            stored = replace(self._exploration.stored, events=[])
            if self.search.study_objective:
                self._start_exploration(replace(stored, inherited_count=len(stored.trials)))
            else:
                self._start_exploration(replace(stored, trials=[], elapsed_seconds=None))
            yield from self._exploration.run_trials()
        self._is_exploring, exploration = False, self._exploration
        if exploration.is_aborted:
            return
        if self.search.has_model:
            yield from exploration.run_recommendation()
        loader, sampler, ties = exploration.loader, exploration.proposer.sampler, exploration.ties
        has_noise = exploration.race.has_noise
        selection = Selection(self.search, self._objective, loader, sampler, has_noise, ties)
        winners, warnings = yield from selection.select_winners(exploration.contenders, self.trials)
        if is_constant := selection.is_constant:
            warnings.insert(0, CONSTANT_OBJECTIVE)  # then an edge is no reason to widen a range
        elif winners and self.search.metric_count == 1:
            warnings += self._describe_edges(winners[0])
        record = replace(
            self.get_record(),
            planned_trials=None,
            importances={} if is_constant else sampler.compute_importances(),
            warnings=warnings + exploration.pruner.list_warnings() + self._describe_ending(),
        )
        self.verdict = yield from confirm_winners(winners, record, self._objective, loader)

    def _start_exploration(self, stored: SearchRecord) -> None:
        loader = SampleLoader(self.search, self._cache)
        self._exploration = Exploration(self.search, self._objective, loader, stored, self._queue)

    def _drop_invalid_trials(self, stored: SearchRecord) -> SearchRecord:
        """Return an unfinished record of the `stored` trials of this code that are in the space."""
        search = self.search
        stored = replace(stored, trials=_drop_recommendation(stored.trials))

        def get_keys(values: Configuration, stream: int = SEARCH_STREAM) -> list[str]:
            return [cell.key for cell in search.create_cells(values, stream)]

        def is_valid(trial: Trial) -> bool:
            is_in_space = trial.values in search.space
            return trial.cells == baseline_keys or (
                is_in_space
                and list(map(get_unpruned_key, trial.cells)) == get_keys(trial.values, trial.stream)
            )

        baseline_keys = get_keys({}) if search.defaults else None
        inherited = list(filter(is_valid, stored.trials[: stored.inherited_count]))
        trials = [*inherited, *filter(is_valid, stored.trials[stored.inherited_count :])]
        return replace(
            search.create_record(),
            trials=trials,
            inherited_count=len(inherited),
            elapsed_seconds=stored.elapsed_seconds if trials else None,
            is_aborted=stored.is_aborted,
            events=stored.events if search.asynchronous and trials == stored.trials else [],
        )

    def _describe_edges(self, winner: Contender) -> list[str]:
        return [
            f"{name} = {format_value(value)} is at the edge of its range, {format_value(edge)}; "
            "a wider range may gain more."
            for name, value in winner.trial.values.items()
            if winner.values and (edge := self.search.ranges[name].find_edge(value)) is not None
        ]

    def _describe_ending(self) -> list[str]:
        exploration, trials = self._exploration, format_count(len(self.trials), "trial")
        if exploration.is_exhausted:
            return []
        if exploration.is_timed_out and len(self.trials) < self.search.trials:
            return [f"The timeout ended the search after {trials}; raise it to continue."]
        if exploration.proposer.inherited_count >= len(_drop_recommendation(self.trials)) > 1:
            return [
                f"The {trials} from before the study changed used the whole budget; raise trials "
                "or max_runs to add more."
            ]
        return []


def _drop_recommendation(trials: list[Trial]) -> list[Trial]:
    """A recommendation is derived from the other `trials`, so a resumed search derives it again."""
    return [trial for trial in trials if trial.stream != FINAL_STREAM]


def _keeps_legacy_sampler(search: Search, stored_sampler: str | None) -> bool:
    """Return whether "auto" continues with TPE, as any other sampler would discard its trials."""
    is_compatible = bool(search.final_replicas) and not search.study_objective
    return search.is_sampler_automatic and is_compatible and stored_sampler in (None, "tpe")
