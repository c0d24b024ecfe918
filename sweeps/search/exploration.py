"""The first phase of a search: proposing and racing trials until its budget is spent.

Its state changes only at two kinds of event: trials are proposed, or a round of runs is read. By
default, rounds are read in the order in which they were requested, so timing changes no trial. An
asynchronous search reads them as they finish, and records the order for a replay.
"""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Protocol

from sweeps.core.cells import Cell
from sweeps.core.search_records import FINAL_STREAM, SearchRecord, Trial
from sweeps.search.evaluation import Evaluation, SearchObjective
from sweeps.search.proposer import Proposer
from sweeps.search.pruning import TrialPruner
from sweeps.search.racing import Race, RacedTrial
from sweeps.search.sampler import Proposal
from sweeps.search.search_space import ConfigurationKey, get_configuration_key
from sweeps.search.search_spec import Search
from sweeps.search.selection import Contender, count_reserved_runs
from sweeps.search.trial_samples import CellRequests, SampleLoader, TrialSamples, count_replicas

_MIN_CONCURRENCY, _MAX_CONCURRENCY = 8, 32
_ENDED_PER_RUNNING_TRIAL = 8
"""The default concurrency grows with the trials that have ended, as each result matters less."""
_TRIALS_PER_WORKER = 1.5
"""Of an asynchronous search. A worker starts a queued trial while the next is being proposed."""


class ReplayDivergedError(Exception):
    """The search has changed, so that it no longer proposes its stored trials."""


class RunQueue(Protocol):
    """Computes replicas while a search continues."""

    @property
    def worker_count(self) -> int: ...

    def submit_cells(self, cells: list[Cell], retry_failed: bool) -> int:
        """Queue what `cells` lack, and with `retry_failed` their stored failed runs."""

    def is_pending(self, cells: list[Cell]) -> bool:
        """Return whether any of `cells` awaits a submitted replica."""


@dataclass
class _Batch:
    """Trials that race in common rounds. Where trials overlap, each is a batch of its own."""

    proposals: list[Proposal]
    rounds: CellRequests[list[RacedTrial]]
    cells: list[Cell]
    """Those of the round that it awaits."""


@dataclass
class Exploration:
    """Replays the `stored` trials from their stored runs, and continues after them."""

    search: Search
    objective: SearchObjective
    loader: SampleLoader
    stored: SearchRecord
    queue: RunQueue | None = None
    """Without one, a round is computed only when it is awaited."""

    def __post_init__(self) -> None:
        inherited = self.stored.trials[: self.stored.inherited_count]
        # An inherited trial outside the space is the baseline, which is proposed in any case.
        inherited = [trial for trial in inherited if trial.values in self.search.space]
        self.proposer = Proposer(self.search, inherited)
        self.race = Race(self.search, self.objective, self.loader)
        self.pruner = TrialPruner(self.search, self.loader.cache, self.stored.trials)
        self.trials: list[Trial] = []
        """By number, up to the first that is still running."""
        self.events: list[int] = []
        """As in `SearchRecord`."""
        self.contenders: list[Contender] = []
        """The trials that may win: those in the space that neither failed nor were pruned."""
        self.ties: set[bool] = set()
        """Whether the objective was equal, for pairs of contenders with common seeds."""
        self.is_aborted = self.is_exhausted = False
        self.elapsed_seconds = (self.stored.elapsed_seconds or 0.0) if self.search.timeout else None
        self._first_by_stream: dict[int, list[Cell]] = {}
        self._first_by_configuration: dict[ConfigurationKey, list[Cell]] = {}
        self._consecutive_failures = self._started_count = self.ended_count = 0
        self._batches: dict[int, _Batch] = {}
        """The unfinished ones by their first trial's number, oldest request first."""
        self._waiting_trials: dict[int, Trial] = {}
        """By number, those that ended before an earlier one."""
        self._has_reached_deadline = False
        self._first_result: tuple[float, int] | None = None
        """`elapsed_seconds` and `ended_count` once this process had computed a trial."""

    @property
    def is_replaying(self) -> bool:
        stored = self.stored
        return len(self.trials) < len(stored.trials) or len(self.events) < len(stored.events)

    @property
    def is_timed_out(self) -> bool:
        return (self.elapsed_seconds or 0) >= (self.search.timeout or math.inf)

    @property
    def _running_count(self) -> int:
        return self._started_count - self.ended_count

    @property
    def _has_overlap(self) -> bool:
        """CMA-ES discards results from earlier generations, and 0.3.0's trials need its batches."""
        search = self.search
        return search.asynchronous or not (search.is_legacy or search.sampler == "cmaes")

    def run_trials(self) -> CellRequests[None]:
        """Run the trials. Raise ReplayDivergedError if they differ from the stored ones."""
        yield from self._replay_events()
        while True:
            start_time = time.monotonic()
            self._fill_window()
            if not self._batches:
                break
            if not (numbers := self._list_next_batches()):
                yield []
            for number in numbers:
                yield from self._read_round(number)
            if self.elapsed_seconds is not None and self._started_count > len(self.stored.trials):
                self.elapsed_seconds += time.monotonic() - start_time
                if not self._first_result and self.ended_count > len(self.stored.trials):
                    self._first_result = self.elapsed_seconds, self.ended_count
        if self._has_reached_deadline:  # so that a rerun ends at the same trial
            self.elapsed_seconds = max(self.elapsed_seconds or 0, self.search.timeout or 0)
        self.is_aborted |= not self.contenders and any(t.failure_count for t in self.trials)

    def run_recommendation(self) -> CellRequests[None]:
        """Run the model's best configuration as the last trial, if the budget allows."""
        search, number = self.search, len(self.trials)
        if number >= search.trials or not (values := self.proposer.sampler.recommend_values()):
            return
        cells = [search.create_cells(values, FINAL_STREAM)]
        replica_count = search.replicas if search.final_replicas else search.initial_replicas
        if self.loader.count_affordable(cells, replica_count, search.max_runs or math.inf):
            (samples,) = yield from self.loader.request_samples(cells, replica_count)
            result = RacedTrial(samples, self.objective.evaluate_trial(samples))
            self._record_trial(number, Proposal(values, FINAL_STREAM), result)
            self.is_aborted = False  # earlier trials may still win

    def _replay_events(self) -> CellRequests[None]:
        for number in self.stored.events:
            if number in self._batches:
                yield from self._read_round(number)
            elif not (
                number == self._started_count
                and self._count_affordable_trials()
                and self._start_trials(1)
            ):
                raise ReplayDivergedError

    def _list_next_batches(self) -> list[int]:
        """Return the batches to read next: those that are ready if asynchronous, or the oldest."""
        if self.search.asynchronous and (queue := self.queue):
            return [n for n, batch in self._batches.items() if not queue.is_pending(batch.cells)]
        return [next(iter(self._batches))]

    def _fill_window(self) -> None:
        """Start as many trials as the concurrency, the budget and the timeout allow."""
        if self._has_reached_deadline or (self._batches and not self._has_overlap):
            return
        count = min(self._get_window_size() - self._running_count, self._count_affordable_trials())
        if count > (max_count := self._count_trials_until_timeout()):
            # Starting more trials later would make their proposals depend on the clock.
            count, self._has_reached_deadline = int(max_count), True
        if self._has_overlap:
            while count > 0 and self._count_affordable_trials() and self._start_trials(1):
                count -= 1
        elif count > 0:
            self._start_trials(count)

    def _start_trials(self, count: int) -> bool:
        """Propose a batch of up to `count` trials, submit it, and return whether it has any."""
        search, number = self.search, self._started_count
        propose_trial = partial(self.proposer.propose_trial, self.race.has_noise)
        proposals = list(islice(iter(propose_trial, None), count))
        self.is_exhausted |= len(proposals) < count
        if not proposals:
            return False
        cells = [search.create_cells(proposal.values, proposal.stream) for proposal in proposals]
        pairs = zip(proposals, cells, strict=True)
        cells = [self.pruner.attach_rule(own) if p.values else own for p, own in pairs]
        self._check_replay(cells)
        self._started_count += len(proposals)
        rounds = self.race.race_batch(cells, self._get_max_runs())
        self._advance_batch(number, _Batch(proposals, rounds, []))
        return True

    def _read_round(self, number: int) -> CellRequests[None]:
        yield self._batches[number].cells
        self._advance_batch(number, self._batches.pop(number))

    def _advance_batch(self, number: int, batch: _Batch) -> None:
        """Submit the next round of `batch`, or record its trials, which begin at `number`."""
        if self.search.asynchronous:
            self.events.append(number)
        try:
            batch.cells = next(batch.rounds)
        except StopIteration as stop:
            results = enumerate(zip(batch.proposals, stop.value, strict=True), number)
            self.race.add_incumbents([r for n, (p, r) in results if self._record_trial(n, p, r)])
        else:
            self._batches[number] = batch
            if self.queue:
                self.queue.submit_cells(batch.cells, retry_failed=self.stored.is_aborted)

    def _count_trials_until_timeout(self) -> float:
        """Return how many more trials would end in time, at the rate since start-up ended."""
        if self.is_timed_out:  # stored trials replay in any case
            return max(len(self.stored.trials) - self._started_count, 0)
        if not (self.search.timeout and self.elapsed_seconds and self._first_result):
            return math.inf
        seconds = self.elapsed_seconds - self._first_result[0]
        count = self.ended_count - self._first_result[1]
        if count < max(self._running_count, 1):  # too few for an estimate
            return math.inf
        remaining_count = math.ceil((self.search.timeout - self.elapsed_seconds) * count / seconds)
        return max(remaining_count - self._running_count, 0)

    def _get_max_runs(self) -> float:
        """Return the part of `max_runs` that is not reserved for the finalists."""
        if self.search.max_runs is None:
            return math.inf
        return self.search.max_runs - count_reserved_runs(self.search, self.race.has_noise)

    def _get_window_size(self) -> int:
        """Return the most trials that may be running now."""
        search, size = self.search, _MIN_CONCURRENCY
        if search.asynchronous and self.queue:
            size = math.ceil(_TRIALS_PER_WORKER * max(self.queue.worker_count, 1))
        elif self._has_overlap:
            size = min(max(self.ended_count // _ENDED_PER_RUNNING_TRIAL, size), _MAX_CONCURRENCY)
        size = search.concurrency or size
        if not search.study_objective:  # against the defaults alone, most trials would run long
            size = min(size, self.ended_count or 1)
        elif not self._has_overlap:  # fixed boundaries let inherited trials race as they did before
            size -= self._started_count % size
        if self._consecutive_failures:
            size = min(size, search.max_failures - self._consecutive_failures)
        return size

    def _count_affordable_trials(self) -> int:
        """Return how many more trials `trials` and `max_runs` allow. The first always runs."""
        if self.is_aborted or self.is_exhausted:
            return 0
        search, started_count = self.search, self._started_count
        trial_runs = self.race.initial_replicas * search.problem_count
        count = max((self._get_max_runs() - self.loader.run_count) / trial_runs, not started_count)
        has_recommendation = search.has_model and search.trials > max(self.proposer.queued_count, 2)
        return int(min(count, search.trials - has_recommendation - started_count))

    def _check_replay(self, trial_cells: list[list[Cell]]) -> None:
        start = self._started_count
        stored = self.stored.trials[start : start + len(trial_cells)]
        pairs = zip(stored, trial_cells, strict=False)
        is_inherited = self.stored.inherited_count >= len(self.stored.trials)
        if not is_inherited and any(t.cells != [c.key for c in cells] for t, cells in pairs):
            raise ReplayDivergedError

    def _record_trial(self, number: int, proposal: Proposal, result: RacedTrial) -> bool:
        """Record the `result` of `proposal` as trial `number`. Return whether it may win."""
        samples, evaluation = result.samples, result.evaluation
        trial = replace(self._create_trial(number, samples, evaluation), stream=proposal.stream)
        self._waiting_trials[number] = trial
        self.ended_count += 1
        self.pruner.add_trial(result)
        while len(self.trials) in self._waiting_trials:
            self.trials.append(self._waiting_trials.pop(len(self.trials)))
        self._consecutive_failures = (self._consecutive_failures + 1) * bool(trial.failure_count)
        self.is_aborted |= self._consecutive_failures >= self.search.max_failures
        if not (proposal.values or trial.values in self.search.space):  # the baseline
            return False
        has_model = self.search.has_model
        data = self.objective.create_model_data(samples, evaluation) if has_model else None
        self.proposer.sampler.tell(replace(proposal, values=trial.values), evaluation, data)
        if trial.failure_count or trial.is_pruned:
            return False
        self.contenders.append(Contender(trial, proposal.values, result.cells, evaluation))
        self._compare_with_earlier(trial, result)
        return True

    def _compare_with_earlier(self, trial: Trial, result: RacedTrial) -> None:
        """Observe whether other values change the objective, and whether other seeds do."""

        def is_tie(cells: list[Cell]) -> bool:
            return self.objective.is_tie(self.loader.load_samples(cells), result.samples)

        cells, key = result.cells, get_configuration_key(trial.values)
        if False not in self.ties:
            first = self._first_by_stream.setdefault(trial.stream, cells)
            if [cell.key for cell in first] != trial.cells:
                self.ties.add(is_tie(first))
        if self.search.has_model and not self.race.has_noise:
            first = self._first_by_configuration.setdefault(key, cells)
            self.race.has_noise = first is not cells and not is_tie(first)

    def _create_trial(self, number: int, samples: TrialSamples, evaluation: Evaluation) -> Trial:
        cells = [replicas.cell for replicas in samples]
        return Trial(
            number=number,
            values=self.search.get_values(cells),
            cells=[cell.key for cell in cells],
            replicas=count_replicas(samples),
            score=evaluation.losses[0],
            measures=self.objective.compute_recorded_values(samples),
            failure_count=evaluation.failure_count,
            is_feasible=evaluation.is_feasible,
            pruning_rule=cells[0].pruning_rule,
            pruned_step=int(curve.steps[-1]) if (curve := samples[0].pruned_curve) else None,
        )
