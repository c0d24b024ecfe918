"""Choosing the configuration and the seed stream of each trial."""

import random
from collections import deque
from dataclasses import replace

from sweeps.core.search_records import FINAL_STREAM, SEARCH_STREAM, Trial
from sweeps.search.sampler import Proposal, Sampler
from sweeps.search.search_space import Configuration, ConfigurationKey, get_configuration_key
from sweeps.search.search_spec import Search

_MAX_ASKS = 3
"""After this many repeated or forbidden proposals, a trial gets a random configuration."""
_TRIALS_PER_STREAM = 4
"""Trials that share seeds are easier to compare, but may all have unrepresentative ones."""
_MAX_NOISELESS_REPEATS = 4
"""How often a model may repeat a configuration while no repetition has changed a result."""


class Proposer:
    """Proposes the baseline, the `inherited` trials, the initial trials, and then samples."""

    def __init__(self, search: Search, inherited: list[Trial]) -> None:
        self._search = search
        seed = search.seed + len(inherited)  # the first seed would repeat inherited proposals
        self.sampler, self._rng = Sampler(search, seed), random.Random(seed)
        self._queue: deque[Proposal] = deque()
        self._streams: dict[ConfigurationKey, int] = {}
        """The last seed stream of each proposed configuration."""
        self._count = self._repeat_count = 0
        if search.defaults:
            baseline = self._assign_stream(Proposal(search.get_values(search.defaults)))
            self._queue.append(replace(baseline, values={}))
        for trial in inherited:
            if trial.stream > self._streams.get(get_configuration_key(trial.values), 0):
                self._queue.append(self._register_proposal(Proposal(trial.values, trial.stream)))
        self.inherited_count = len(self._queue) if inherited else 0
        for given in search.initial_trials:
            is_new = not any(get_configuration_key(given) <= key for key in self._streams)
            if is_new and (values := self._draw_configuration(given)) is not None:
                self._queue.append(self._assign_stream(Proposal(values)))
        self.queued_count = len(self._queue)
        """The number of leading trials that the sampler does not choose."""

    def propose_trial(self, has_noise: bool) -> Proposal | None:
        """Return the next proposal, or None if every configuration has been proposed.

        If the search `has_noise`, a model may propose a configuration again, on other seeds.
        """
        search = self._search
        if self._queue:
            return self._queue.popleft()
        if search.is_legacy:
            return self.sampler.ask()
        may_repeat = search.has_model and (has_noise or self._repeat_count < _MAX_NOISELESS_REPEATS)
        for _ in range(_MAX_ASKS):
            proposal = self.sampler.ask()
            if search.space.is_available(proposal.values, () if may_repeat else self._streams):
                return self._assign_stream(proposal)
            self.sampler.discard(proposal)
        values = self._draw_configuration({})
        return None if values is None else self._assign_stream(Proposal(values))

    def _draw_configuration(self, given: Configuration) -> Configuration | None:
        return self._search.space.draw_configuration(self._rng, self._streams, given)

    def _assign_stream(self, proposal: Proposal) -> Proposal:
        """Return `proposal` on the stream of its group of trials, or the next that it lacks."""
        last_stream = self._streams.get(get_configuration_key(proposal.values), 0)
        group = 0 if self._search.is_legacy else self._count // _TRIALS_PER_STREAM
        is_first = not (group or last_stream)
        stream = max(FINAL_STREAM + max(group, 1), last_stream + 1)
        stream = SEARCH_STREAM if is_first else stream
        return self._register_proposal(replace(proposal, stream=stream))

    def _register_proposal(self, proposal: Proposal) -> Proposal:
        key = get_configuration_key(proposal.values)
        self._count += 1
        self._repeat_count += key in self._streams
        self._streams[key] = proposal.stream
        return proposal
