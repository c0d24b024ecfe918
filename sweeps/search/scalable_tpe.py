"""Optuna's TPE, at a cost per trial that hardly grows with the number of trials."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, TrialState

type _Space = dict[str, BaseDistribution]

_STARTUP_TRIALS = 8
"""It is random until this many trials, one batch, are complete."""
_CANDIDATE_COUNT = 24
_EXACT_TRIALS = 100
"""For this many trials it is plain TPE, which fits its densities anew for each proposal."""
_PROPOSALS_PER_FIT = 8
_MAX_KERNELS = 128


class ScalableTPESampler(TPESampler):
    """Later proposals share one fit until 8 trials complete, and that fit has a bounded size.

    It extends three private methods of `TPESampler`.
    """

    def __init__(self, seed: int) -> None:
        super().__init__(
            seed=seed,
            n_startup_trials=_STARTUP_TRIALS,
            multivariate=True,
            group=True,  # the settings that are always active together
            constant_liar=True,
        )
        self._space: _Space | None = None
        self._completed_count = 0
        self._spare_proposals: dict[tuple[str, ...], deque[dict[str, Any]]] = defaultdict(deque)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> _Space:
        if self._space is None or trial.number < _EXACT_TRIALS:
            self._space = super().infer_relative_search_space(study, trial)
        return self._space

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if state != TrialState.FAIL:
            self._completed_count += 1
            if self._completed_count % _PROPOSALS_PER_FIT == 0:  # asks and tells may alternate
                self._space = None
                self._spare_proposals.clear()
        super().after_trial(study, trial, state, values)

    def _sample(self, study: Study, trial: FrozenTrial, search_space: _Space) -> dict[str, Any]:
        if trial.number < _EXACT_TRIALS:
            return super()._sample(study, trial, search_space)
        if not (spare := self._spare_proposals[tuple(search_space)]):
            self._n_ei_candidates = _CANDIDATE_COUNT * _PROPOSALS_PER_FIT
            super()._sample(study, trial, search_space)
            candidates, scores = self._scored_candidates
            best = scores.reshape(_PROPOSALS_PER_FIT, _CANDIDATE_COUNT).argmax(axis=1)
            spare += (
                {n: d.to_external_repr(candidates[n][i].item()) for n, d in search_space.items()}
                for i in best + _CANDIDATE_COUNT * np.arange(_PROPOSALS_PER_FIT)
            )
        return spare.popleft()

    def _build_parzen_estimator(
        self, study: Study, search_space: _Space, trials: list[FrozenTrial], handle_below: bool
    ) -> Any:
        stride = 1 if handle_below else len(trials) // _MAX_KERNELS + 1
        thinned = trials[::-stride][::-1]
        return super()._build_parzen_estimator(study, search_space, thinned, handle_below)

    def _compute_acquisition_func(
        self, samples: dict[str, NDArray[Any]], mpe_below: Any, mpe_above: Any
    ) -> NDArray[Any]:
        scores = super()._compute_acquisition_func(samples, mpe_below, mpe_above)
        self._scored_candidates = samples, scores
        return scores
