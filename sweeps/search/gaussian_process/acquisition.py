"""The choice of the next points to run, and of the point to recommend."""

import numpy as np
from scipy.special import erfcx

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.search.gaussian_process.surrogate import Surrogate, SurrogatePrediction

_INCUMBENT_COUNT, _UNIFORM_COUNT, _LOCAL_COUNT = 5, 120, 250
_MAX_SELECTIONS = 16
_MARGIN = 2.5
"""The improvement to seek, in deviations of a trial. With none, runs cluster and show no slope."""
_MIN_FEASIBILITY = 0.9
_MIN_CONFIRMED_FEASIBILITY = 0.98
"""The probability with which a recommendation must meet its constraints in fresh runs."""
_RISK_AVERSION = 0.5
"""By how many deviations a recommendation's log odds of success are lowered."""
_LOCAL_SEARCH_SCALES = (1, 1, 0.5, 0.25, 0.1, 0.03)


class CandidatePool:
    """Candidates for the runs of one batch, which avoid each other and the `pending` points."""

    def __init__(
        self, surrogate: Surrogate, incumbents: Floats, pending: Floats, rng: np.random.Generator
    ) -> None:
        space, self._selection_count = surrogate.space, 0
        local = space.perturb_points(incumbents, _LOCAL_COUNT, rng)
        candidates = np.vstack([incumbents, local, space.draw_points(_UNIFORM_COUNT, rng)])
        self._candidates = candidates
        self._prediction = SurrogatePrediction(surrogate, np.vstack([candidates, pending]))
        self._losses = self._prediction.compute_losses()
        is_feasible = self._prediction.compute_log_feasibility() > np.log(0.5)
        best_loss = self._losses[is_feasible].min(initial=self._losses.max())
        self._target = best_loss - _MARGIN * surrogate.trial_noise**0.5
        for index in range(len(pending)):
            self._prediction.add_pending_run(len(candidates) + index)

    @property
    def is_exhausted(self) -> bool:
        return self._selection_count >= _MAX_SELECTIONS

    def select_point(self) -> Floats:
        """Return the candidate with the highest expected improvement, and count it as pending."""
        deviations = self._prediction.compute_deviations(self._losses)
        scores = compute_log_improvement(self._target - self._losses, deviations)
        scores += self._prediction.compute_log_feasibility()
        index = int(scores[: len(self._candidates)].argmax())
        self._prediction.add_pending_run(index)
        self._selection_count += 1
        return np.asarray(self._candidates[index])


def compute_log_improvement(means: Floats, deviations: Floats) -> Floats:
    """Return `log(E[max(X, 0)])` for normal `X`, without underflow (Ament et al., 2023)."""
    scores = means / deviations
    sizes = np.minimum(np.abs(scores), 1e6)
    remainders = np.maximum((2 * np.pi) ** -0.5 - sizes * erfcx(sizes / 2**0.5) / 2, 1e-300)
    log_tails = np.log(remainders) - scores**2 / 2
    positive = np.log(np.maximum(scores + np.exp(log_tails), 1e-300))
    return np.asarray(np.log(deviations) + np.where(scores > 0, positive, log_tails))


def recommend_points(
    surrogate: Surrogate, rng: np.random.Generator, replica_count: int | None = None
) -> Floats:
    """Return the best point for `replica_count` fresh runs, as an array's row. It may be new."""
    points = _select_best(surrogate, surrogate.points, replica_count)
    for scale in _LOCAL_SEARCH_SCALES:
        neighbors = surrogate.space.perturb_points(points, _LOCAL_COUNT, rng, scale)
        points = _select_best(surrogate, np.vstack([points, neighbors]), replica_count)
    return points[:1]


def select_point(surrogate: Surrogate, points: Floats, replica_count: int | None) -> int | None:
    """Return the index of the best of `points` for `replica_count` runs, or None if infeasible."""
    prediction = SurrogatePrediction(surrogate, points)
    index = int(_rank_points(prediction, replica_count)[0])
    return index if prediction.compute_log_feasibility()[index] >= np.log(0.5) else None


def find_incumbents(surrogate: Surrogate) -> Floats:
    """Return the few observed points that `surrogate` ranks best."""
    return _select_best(surrogate, surrogate.points, None)


def _select_best(surrogate: Surrogate, points: Floats, replica_count: int | None) -> Floats:
    order = _rank_points(SurrogatePrediction(surrogate, points), replica_count)
    return points[order[:_INCUMBENT_COUNT]]


def _rank_points(prediction: SurrogatePrediction, replica_count: int | None) -> Integers:
    """Return the indices of the points, by loss if probably feasible, or else by feasibility."""
    threshold = np.log(_MIN_CONFIRMED_FEASIBILITY if replica_count else _MIN_FEASIBILITY)
    shortfalls = np.maximum(threshold - prediction.compute_log_feasibility(replica_count), 0)
    losses = prediction.compute_losses(risk_shift=_RISK_AVERSION)
    return np.lexsort([losses, shortfalls])
