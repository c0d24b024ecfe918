"""Choose by cross-validation whether to fit positive targets on a linear or a log scale."""

from typing import Any

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from lrtrain.fitting import defaults
from lrtrain.fitting.scaling import Scaler
from lrtrain.fitting.validation import cross_validate

_MIN_RATIO = 10
"""The ratio of the largest target to the smallest, below which the logarithm is nearly linear."""
_MIN_SKEWNESS = 0.75
_MAX_ROWS = 1000
_NETWORK: dict[str, Any] = defaults.SMOOTH_NETWORK | {"hidden": 5, "max_epochs": 100}
_RMSE_TOLERANCE = 1.2
_DECISIVE_GAIN = 1.0
"""The unit is log likelihood per row."""


def choose_target_scale(
    x: Floats, y: Floats, counts: Floats, threads: int, groups: Integers | None = None
) -> str:
    """Return `log` or `linear` for the inputs `x` and targets `y`, with the row weights `counts`.

    A small network is cross-validated on both scales, on `threads` and without splitting `groups`.
    The log scale wins if its likelihood is far higher, or if its RMSE is about as low and either
    its likelihood is higher or a linear prediction is not positive.
    """
    if not _is_candidate(y, counts):
        return "linear"
    rows = np.sort(np.random.default_rng(0).permutation(len(x))[:_MAX_ROWS])
    x, y, counts, groups = x[rows], y[rows], counts[rows], None if groups is None else groups[rows]
    trainer = defaults.choose_trainer(x, y, 0, _NETWORK)
    options = {"seed": 0, "threads": threads} | defaults.get_default_parameters(trainer)
    network = _NETWORK | {"init_range": defaults.compute_init_range(x.shape[1])}
    results = []
    for scale in ("linear", "log"):
        scaler = Scaler.fit(x, y, classes=0, output="linear", counts=counts, target_scale=scale)
        problem = scaler.build_problem(x, y, counts, **network)
        if (held_out := cross_validate(scaler, problem, trainer, options, groups)) is None:
            return "linear"
        actual, predicted = map(scaler.unscale_outputs, (held_out.problem.y, held_out.outputs))
        results.append((actual, predicted, held_out.problem.pattern_weights))
    linear, log = results
    with np.errstate(all="ignore"):
        linear_error, log_error = _compute_log_rmse(*linear), _compute_log_rmse(*log)
        # The mean of log(y) is the Jacobian term that makes the two likelihoods comparable.
        relative_error = _compute_log_rmse(np.log(log[0]), np.log(log[1]), log[2])
        jacobian = np.average(np.log(log[0]), axis=0, weights=log[2]).mean()
    gain = linear_error - relative_error - jacobian
    is_competitive = log_error < linear_error + np.log(_RMSE_TOLERANCE)
    has_advantage = gain > 0 or (linear[1] <= 0).any()
    return "log" if gain > _DECISIVE_GAIN or (is_competitive and has_advantage) else "linear"


def _is_candidate(y: Floats, counts: Floats) -> bool:
    if y.min() <= 0:
        return False
    centred = y / y.max(axis=0) - np.average(y / y.max(axis=0), axis=0, weights=counts)
    variance, third_moment = (np.average(centred**k, axis=0, weights=counts) for k in (2, 3))
    is_skewed = third_moment > _MIN_SKEWNESS * variance**1.5
    return bool((is_skewed & (y.max(axis=0) >= _MIN_RATIO * y.min(axis=0))).any())


def _compute_log_rmse(actual: Floats, predicted: Floats, weights: Floats) -> float:
    """Return the mean, over the targets, of the logarithm of the RMSE."""
    return float(np.log(np.average((predicted - actual) ** 2, axis=0, weights=weights)).mean() / 2)
