"""A Gaussian process of the log odds that a run succeeds."""

import numpy as np
from scipy.special import expit

from lrtrain.core.problem import Floats
from sweeps.search.gaussian_process.regression import Kernel, Posterior, TrainingSet
from sweeps.search.gaussian_process.space import Inputs

_SIGNAL_VARIANCE, _TREND_VARIANCE = 9.0, 4.0
_RUN_VARIANCE = 4.0
"""The variance of the log odds that one run measures, if successes and failures are even."""
_MAX_NEWTON_STEPS, _TOLERANCE = 12, 0.3


def fit_classifier(inputs: Inputs, rates: Floats, run_counts: Floats, lengths: Floats) -> Posterior:
    """Return Laplace's approximation to the log odds, given success `rates` in `run_counts` runs.

    Each Newton step is a regression on working targets (Rasmussen and Williams, section 3.4).
    """
    kernel = Kernel(lengths, _SIGNAL_VARIANCE, _RUN_VARIANCE, 0.0, 0.0, _TREND_VARIANCE)
    log_odds, seed_groups = 3 * rates - 1.5, np.arange(len(rates))
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = expit(log_odds)
        curvatures = np.maximum(probabilities * (1 - probabilities), 1e-6)
        targets = log_odds + (rates - probabilities) / curvatures
        weights = _RUN_VARIANCE * curvatures * run_counts
        posterior = Posterior(kernel, TrainingSet(inputs, targets, weights, seed_groups))
        steps = posterior.predict_means(inputs) - log_odds
        if np.abs(steps).max() < _TOLERANCE:
            break
        log_odds += steps.clip(-3, 3)
    return posterior
