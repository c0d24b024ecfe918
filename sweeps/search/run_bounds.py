"""The fewest and the most runs that a search can take, known before it starts."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

from sweeps.search.search_space import ConfigurationKey, get_configuration_key
from sweeps.search.search_spec import Search
from sweeps.search.selection import FINALIST_COUNT, MAX_FRONT_SIZE, count_reserved_runs

_MAX_COUNTED_CONFIGURATIONS = 1000


class Bounds(NamedTuple):
    low: int
    high: int

    def __str__(self) -> str:
        return " to ".join(f"{bound:,}" for bound in dict.fromkeys(self))


@dataclass(frozen=True)
class RunBounds:
    """The runs of one repeat of a search, if none fails and no result is reused."""

    trials: Bounds
    finalists: Bounds
    selection: Bounds
    """Of the trials and the finalists together, which `max_runs` limits."""
    winner_count: Bounds
    """The configurations that it confirms besides its baseline."""


def compute_run_bounds(search: Search) -> RunBounds:
    """Return the bounds of `search`, whatever its results are."""
    counts, size = _count_trials(search), search.problem_count
    min_replicas = search.initial_replicas if search.race or search.prune else search.replicas
    trials = Bounds(counts.low * min_replicas * size, counts.high * search.replicas * size)
    finalists = Bounds(*(count * size for count in _count_final_replicas(search, counts)))
    selection = Bounds(trials.low + finalists.low, trials.high + finalists.high)
    if (max_runs := search.max_runs) and max_runs < selection.high:
        # The trials end when one more does not fit beside the reserve for the finalists.
        reserve = max(count_reserved_runs(search, has_noise) for has_noise in (False, True))
        spent = max(max_runs - reserve - search.replicas * size + 1, search.initial_replicas * size)
        trials = Bounds(min(trials.low, spent), min(trials.high, max_runs))
        finalists = Bounds(0, min(finalists.high, max_runs - trials.low))
        selection = Bounds(trials.low, max_runs)
    objective = search.study_objective
    is_winner_certain = not (search.defaults or (objective and objective.constraints))
    max_winners = min(counts.high, MAX_FRONT_SIZE) if search.metric_count > 1 else 1
    is_baseline_alone = bool(search.defaults) and counts.high == 1
    winner_count = Bounds(int(is_winner_certain), 0 if is_baseline_alone else max_winners)
    return RunBounds(trials, finalists, selection, winner_count)


def _count_final_replicas(search: Search, trial_counts: Bounds) -> Bounds:
    """Return the bounds of the finalists' runs on each problem, or of one check for noise."""
    may_lack_noise = bool(search.study_objective) and search.initial_replicas == 1
    if search.metric_count > 1:
        return Bounds(0, 0)
    if not search.final_replicas:
        return Bounds(0, int(may_lack_noise))
    min_count = 0 if search.prune else trial_counts.low - _has_outside_baseline(search)
    return Bounds(
        min(min_count, FINALIST_COUNT) * (1 if may_lack_noise else search.final_replicas[0]),
        min(trial_counts.high, FINALIST_COUNT) * search.final_replicas[-1],
    )


def _has_outside_baseline(search: Search) -> bool:
    return bool(search.defaults) and search.get_values(search.defaults) not in search.space


def _count_trials(search: Search) -> Bounds:
    """Return the bounds of the trials of `search` that need runs of their own."""
    space, rng, keys = search.space, random.Random(0), set[ConfigurationKey]()
    limit = min(search.trials, _MAX_COUNTED_CONFIGURATIONS)
    while len(keys) < limit and (values := space.draw_configuration(rng, keys, {})) is not None:
        keys.add(get_configuration_key(values))
    is_discrete = math.isfinite(space.count_configurations())
    low = high = min(len(keys) + _has_outside_baseline(search), search.trials)
    if len(keys) == _MAX_COUNTED_CONFIGURATIONS:
        low, high = low if is_discrete else search.trials, search.trials
    if search.has_model:  # it may repeat a configuration on other seeds, or recommend none
        low, high = min(low, max(search.trials - 1, 1)), search.trials
    # A legacy sampler may propose one configuration many times on the same seeds.
    return Bounds(1 if search.timeout or (is_discrete and search.is_legacy) else low, high)
