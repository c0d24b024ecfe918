"""The product's own search, from its study to its winner, on runs that a function supplies.

Only the workers and the store are replaced, so a search of 100 runs takes under a second.
"""

from dataclasses import replace

import numpy as np

from lrtrain.plugin.python_trainer import derive_replica_seed
from sweeps.search.search_execution import SearchExecution
from sweeps.store.replica_cache import ReplicaCache
from sweeps.study.loading import plan_study


class SimulatedCache(ReplicaCache):
    """Computes each replica of `search` by `run_replica(values, seed)`, which returns columns."""

    def __init__(self, search, run_replica):
        super().__init__({})
        self._search, self._run_replica, self._rows = search, run_replica, {}
        self.run_count = 0
        """The runs outside the confirmation."""

    def get_columns(self, cell):
        rows, values = self._rows.setdefault(cell.key, []), self._search.get_values([cell])
        for index in range(len(rows), cell.replicas):
            seed = derive_replica_seed(self._search.seed, cell.stream, index)
            rows.append(self._run_replica(values, seed))
            self.run_count += bool(cell.stream)
        return {name: np.array([row[name] for row in rows[: cell.replicas]]) for name in rows[0]}


def simulate_search(study, run_replica):
    """Return the record of the one search of `study`, and the runs that it made before confirming.

    It has no baseline, as a peer does not know the defaults either.
    """
    (search,) = plan_study(study, {}).searches
    search = replace(search, defaults=[])
    cache = SimulatedCache(search, run_replica)
    execution = SearchExecution(search, search.create_record(), cache)
    for _ in execution.request_cells():
        pass
    return execution.get_record(), cache.run_count


def accept_parameters(config):
    """The function of a simulated study. It is never called."""
    raise AssertionError(config)
