"""The default settings for fitting raw data. A `class_count` of zero denotes regression."""

import math
from typing import Any

import numpy as np

from lrtrain.core.problem import Floats, Problem
from lrtrain.fitting.calibration import compute_rarities
from lrtrain.trainers.levenberg_marquardt import LevenbergMarquardt, list_system_forms
from lrtrain.trainers.trainer import Trainer
from lrtrain.trainers.trainer_registry import get_trainer

SMOOTH_NETWORK: dict[str, Any] = {"hidden": 10, "activation": "tanh", "output": "linear"}
FIRST_ORDER_TRAINER = "global-rprop"
START_COUNT = 5
BAYESIAN_WIDTHS = (2, 5, 10)
"""The hidden layer widths among which the evidence selects."""
CLASSIFIER_MAX_EVALS = 350
"""An epoch takes about one evaluation while the error decreases, and ten after convergence."""

# Like a hinge loss, saturating outputs ignore patterns that are classified with a wide margin.
_WIDE_CLASSIFIER = {"hidden": 64, "activation": "relu", "output": "tanh", "max_epochs": 300}
_MAX_EPOCH_FLOPS = 2e10
"""The limit for one Levenberg-Marquardt epoch: about half a second."""
_NEGLIGIBLE_FLOPS = 5e8
_MAX_FLOPS_PER_VALUE = 2e4
_MIN_COMPONENTS = 8


def choose_trainer(x: Floats, y: Floats, class_count: int, settings: dict[str, Any]) -> str:
    """Return the default trainer for the data `x` and `y`, given `class_count` and `settings`."""
    if not class_count and is_affordable(Problem(x, y, **SMOOTH_NETWORK | settings)):
        return "lm-bayes"
    return FIRST_ORDER_TRAINER


def is_affordable(problem: Problem) -> bool:
    """Return whether Levenberg-Marquardt is fast enough on `problem` to be the default."""
    flops, value_count = list_system_forms(problem)[0].flops, problem.x.size + problem.y.size
    # Many inputs with many outputs make a large linear system from a small table.
    proportional_limit = max(_NEGLIGIBLE_FLOPS, _MAX_FLOPS_PER_VALUE * value_count)
    return flops <= _MAX_EPOCH_FLOPS and (problem.shape[-1] == 1 or flops <= proportional_limit)


def is_first_order(trainer: Trainer | str) -> bool:
    """Return whether `trainer` is not a variant of Levenberg-Marquardt."""
    return not isinstance(get_trainer(trainer), LevenbergMarquardt)


def is_bayesian(trainer: Trainer | str) -> bool:
    """Return whether `trainer` estimates the model evidence."""
    return "log_evidence" in get_trainer(trainer).tracked


def get_default_network(trainer: Trainer | str, class_count: int) -> dict[str, Any]:
    """Return the default problem settings for `trainer` and `class_count`."""
    if not is_first_order(trainer):
        return SMOOTH_NETWORK
    return _WIDE_CLASSIFIER if class_count else SMOOTH_NETWORK | {"max_epochs": 1000}


def get_default_parameters(trainer: Trainer | str) -> dict[str, Any]:
    """Return the parameter values that replace the defaults of `trainer` on raw data."""
    # With more weights than rows, Poland's update lets the noise estimate fall to zero.
    # The trainer's default ftol would take three times as long, to change the test error by 1%.
    return {"update": "mackay", "ftol": 1e-4} if is_bayesian(trainer) else {}


def uses_committee(trainer: Trainer | str, class_count: int) -> bool:
    """Return whether a fit with `trainer` and `class_count` averages its replicas by default."""
    # Replicas disagree where data are scarce. Their mean is better, and error bars need the spread.
    return bool(class_count) or is_bayesian(trainer)


def choose_scaling(x: Floats) -> str:
    """Return `between` if `x` resembles principal components, whose relative scales matter."""
    std = x.std(axis=0)
    if len(std) < _MIN_COMPONENTS or std.max() >= 100 * std.min():
        return "standard"
    is_descending = np.corrcoef(np.argsort(-std), np.arange(len(std)))[0, 1] > 0.9
    is_centred = (abs(x.mean(axis=0)) < std / 4).all()
    return "between" if is_descending and is_centred and std[0] > 1.5 * std[-1] else "standard"


def compute_class_weights(y: Floats, counts: Floats) -> Floats:
    """Return a factor on the `counts` of labels `y`: with decay, rare classes would be underfit."""
    labels = y[:, 0].astype(int)
    return np.asarray(np.sqrt(compute_rarities(np.bincount(labels, counts)))[labels])


def compute_init_range(input_count: int) -> float:
    """Return an `init_range` at which `input_count` standardised inputs do not saturate a unit."""
    return float(f"{min(0.5, 3 / math.sqrt(input_count)):.2g}")


def get_decay_grid(class_count: int) -> list[float]:
    """Return descending decays, weaker for a higher `class_count`: each output has fewer rows."""
    max_decay = 30 / class_count if class_count else 3.0
    return [float(f"{max_decay / 6**step:.2g}") for step in range(4)]
