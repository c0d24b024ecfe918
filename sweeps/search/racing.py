"""Racing trials: only those that may beat the best earlier ones get more replicas."""

from dataclasses import dataclass
from operator import attrgetter

from sweeps.core.cells import Cell
from sweeps.search.evaluation import Evaluation, SearchObjective, find_front
from sweeps.search.search_spec import Search
from sweeps.search.trial_samples import (
    CellRequests,
    SampleLoader,
    TrialSamples,
    count_failures,
    count_replicas,
)

_MIN_PROBABILITY = 0.3
"""The fraction of resamples that a trial must win to continue."""
_NOISE_CHECK_REPLICAS = 2
"""The most that a trial gets once there is an incumbent, while no two replicas have differed."""


@dataclass(eq=False)
class RacedTrial:
    samples: TrialSamples
    evaluation: Evaluation
    is_complete: bool = False
    """Whether it ran all of its rounds."""
    lost_to: "RacedTrial | None" = None

    @property
    def cells(self) -> list[Cell]:
        return [replicas.cell for replicas in self.samples]


class Race:
    """Evaluates batches of trials, which may overlap, against the incumbents of each moment."""

    def __init__(self, search: Search, objective: SearchObjective, loader: SampleLoader) -> None:
        self._search, self._objective, self._loader = search, objective, loader
        self._incumbents: list[RacedTrial] = []
        """The best complete trial, or with several objectives their Pareto front."""
        self._racing: list[RacedTrial] = []
        """The trials of all unfinished batches that have run a round."""
        self.has_noise = not search.study_objective or search.initial_replicas > 1
        """Whether replicas may differ. Where a trial opens with one, that has to be observed."""

    @property
    def initial_replicas(self) -> int:
        """The replicas of the next batch's first round."""
        search = self._search
        is_racing = search.study_objective or (search.race and self._incumbents)
        return search.initial_replicas if is_racing else search.replicas

    def race_batch(
        self, trial_cells: list[list[Cell]], max_runs: float
    ) -> CellRequests[list[RacedTrial]]:
        """Return the results of `trial_cells`. Later rounds keep the search within `max_runs`."""
        search, objective = self._search, self._objective
        results = yield from self._loader.request_samples(trial_cells, self.initial_replicas)
        active = trials = [RacedTrial(r, objective.evaluate_trial(r)) for r in results]
        self._racing += trials
        active = [trial for trial in active if not trial.evaluation.is_pruned]
        while active := [trial for trial in active if not count_failures(trial.samples)]:
            self.has_noise = self.has_noise or any(objective.has_noise(t.samples) for t in active)
            replica_count, max_replicas = count_replicas(active[0].samples), search.replicas
            if search.race and self._incumbents and not self.has_noise:
                max_replicas = min(max_replicas, _NOISE_CHECK_REPLICAS)
            if replica_count >= max_replicas:
                for trial in active:
                    trial.is_complete = True
                break
            if search.race:
                active = self._eliminate_trials(active)
                max_replicas = min(2 * replica_count, max_replicas)
            active = yield from self._extend_trials(active, max_replicas, max_runs)
        for trial in trials:
            self._racing.remove(trial)
            if trial.lost_to and not count_failures(trial.lost_to.samples):
                incumbent = trial.lost_to.samples
                trial.evaluation = objective.evaluate_eliminated(trial.samples, incumbent)
        return trials

    def add_incumbents(self, trials: list[RacedTrial]) -> None:
        """Make later batches race against the best of `trials` too."""
        if complete := [trial for trial in trials if trial.is_complete]:
            self._incumbents = find_front([*self._incumbents, *complete], attrgetter("evaluation"))

    def _eliminate_trials(self, trials: list[RacedTrial]) -> list[RacedTrial]:
        """Return the `trials` that may beat every incumbent, or until there is one, the leaders."""
        racing = (trial for trial in self._racing if not trial.lost_to)
        leaders = self._incumbents or find_front(racing, attrgetter("evaluation"))
        for trial in trials:
            if trial not in leaders:
                trial.lost_to = next((t for t in leaders if not self._may_beat(trial, t)), None)
        return [trial for trial in trials if not trial.lost_to]

    def _may_beat(self, trial: RacedTrial, leader: RacedTrial) -> bool:
        if not self.has_noise:
            return not leader.evaluation.dominates(trial.evaluation)
        return self._objective.may_beat(trial.samples, leader.samples, _MIN_PROBABILITY)

    def _extend_trials(
        self, trials: list[RacedTrial], replica_count: int, max_runs: float
    ) -> CellRequests[list[RacedTrial]]:
        """Give `replica_count` to the best `trials` that fit in `max_runs`, and return those."""
        trials = sorted(trials, key=attrgetter("evaluation.sort_key"))
        cells = [trial.cells for trial in trials]
        if count := self._loader.count_affordable(cells, replica_count, max_runs):
            results = yield from self._loader.request_samples(cells[:count], replica_count)
            for trial, samples in zip(trials, results, strict=False):
                trial.samples, trial.evaluation = samples, self._objective.evaluate_trial(samples)
        return trials[:count]
