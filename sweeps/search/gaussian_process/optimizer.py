"""The state of a search by Gaussian process: it takes observations, and proposes values."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from scipy.stats import qmc
from threadpoolctl import ThreadpoolController

from lrtrain.core.problem import Floats
from sweeps.search.gaussian_process.acquisition import (
    CandidatePool,
    find_incumbents,
    recommend_points,
    select_point,
)
from sweeps.search.gaussian_process.observations import Observation
from sweeps.search.gaussian_process.space import PointSpace, Values
from sweeps.search.gaussian_process.surrogate import KernelCache, SuccessOptions, Surrogate

INITIAL_TRIALS, _MIN_SUCCESSFUL_TRIALS = 12, 3
_UPDATE_GROWTH = 1.02
"""The growth of the observations at which the model is rebuilt, so that total time is linear."""
_MAX_PENDING = 128


class Optimizer:
    """A minimiser in `space`. Equal sequences of calls give equal results."""

    def __init__(self, space: PointSpace, options: SuccessOptions, seed: int) -> None:
        self._space, self._options, self._seed = space, options, seed
        self._points: list[Floats] = []
        self._observations: list[Observation] = []
        self._successful_count = 0
        self._kernels = KernelCache()
        self._surrogate: Surrogate | None = None
        self._incumbents = np.empty(0)
        self._pool: CandidatePool | None = None

    def add_observation(self, values: Values, observation: Observation) -> None:
        """Record the `observation` of the trial at `values`."""
        self._points.append(self._space.encode_values(values))
        self._observations.append(observation)
        self._successful_count += bool(observation.success_rates.any())

    def propose_values(self, trial_number: int, pending: list[Values]) -> Values:
        """Return the values for the trial `trial_number`, while those at `pending` are running."""
        rng = np.random.default_rng([self._seed, trial_number])
        if trial_number < INITIAL_TRIALS or self._successful_count < _MIN_SUCCESSFUL_TRIALS:
            points = self._draw_initial_points(trial_number, rng)
        else:
            with _limit_threads():
                points = self._update_pool(pending, rng).select_point()[None]
        return self._space.decode_points(points)[0]

    def recommend_values(self, replica_count: int | None = None) -> Values | None:
        """Return the best values for `replica_count` fresh runs, or None if no run succeeded."""
        if not self._successful_count:
            return None
        with _limit_threads():
            rng = np.random.default_rng(self._seed)
            points = recommend_points(self._fit_surrogate(KernelCache()), rng, replica_count)
        return self._space.decode_points(points)[0]

    def select_values(self, candidates: list[Values], replica_count: int | None) -> int | None:
        """Return the index of the best probably feasible `candidates` for `replica_count` runs."""
        if not (self._successful_count and candidates):
            return None
        points = np.array(list(map(self._space.encode_values, candidates)))
        with _limit_threads():
            return select_point(self._fit_surrogate(KernelCache()), points, replica_count)

    def _draw_initial_points(self, trial_number: int, rng: np.random.Generator) -> Floats:
        """Return the Sobol point of `trial_number`, or a uniform point if that is forbidden."""
        sequence = qmc.Sobol(len(self._space.ranges), rng=self._seed)
        if trial_number:
            sequence.fast_forward(trial_number)
        points = self._space.convert_samples(sequence.random())
        return points if len(points) else self._space.draw_points(100, rng)[:1]

    def _update_pool(self, pending: list[Values], rng: np.random.Generator) -> CandidatePool:
        if not self._surrogate or len(self._points) >= _UPDATE_GROWTH * len(self._surrogate.points):
            self._surrogate, self._pool = self._fit_surrogate(self._kernels), None
            self._incumbents = find_incumbents(self._surrogate)
        if not self._pool or self._pool.is_exhausted:
            points = self._points[len(self._surrogate.points) :]
            points += map(self._space.encode_values, pending[-_MAX_PENDING:])
            rows = np.reshape(points[-_MAX_PENDING:], (-1, len(self._space.ranges)))
            self._pool = CandidatePool(self._surrogate, self._incumbents, rows, rng)
        return self._pool

    def _fit_surrogate(self, kernels: KernelCache) -> Surrogate:
        points = np.array(self._points)
        return Surrogate(self._space, points, self._observations, self._options, kernels)


def _limit_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, because its rounding depends on the thread count."""
    limiter: AbstractContextManager[object] = _get_controller().limit(limits=1, user_api="blas")
    return limiter


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()
