"""Calibrate class probabilities by Platt's method, with intercepts for rare classes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lrtrain.core import blas
from lrtrain.core.problem import Floats, Problem
from lrtrain.core.runs import Integers
from lrtrain.fitting.scaling import Scaler


@dataclass(frozen=True)
class Calibration:
    """Probabilities are the softmax of `sharpness * (scores + shifts)`."""

    sharpness: float
    shifts: Floats

    @classmethod
    def fit(cls, scores: Floats, labels: Integers, counts: Floats) -> Self:
        """Return the calibration of `scores` to `labels`, whose rows have the weights `counts`."""
        from scipy.optimize import minimize

        # Label smoothing and a normal prior on the intercepts keep them finite on separable data.
        class_count = scores.shape[1]
        class_sizes = np.bincount(labels, counts, class_count)
        smoothing = (1 / (class_sizes[labels] + 2))[:, None]
        is_label = labels[:, None] == np.arange(class_count)
        targets = np.where(is_label, 1 - smoothing, smoothing / (class_count - 1)) * counts[:, None]

        def compute_objective(point: Floats) -> tuple[float, Floats]:
            logits, intercepts = np.exp(point[0]) * scores, point[1:]
            log_probabilities = log_softmax(logits + intercepts)
            residuals = np.exp(log_probabilities) * counts[:, None] - targets
            loss = float(intercepts @ intercepts / 2 - (targets * log_probabilities).sum())
            return loss, np.append((residuals * logits).sum(), residuals.sum(axis=0) + intercepts)

        # The intercept of a common class is mostly noise, and the only row of a class was scored
        # by a network that was trained without that class.
        has_intercept = compute_rarities(class_sizes) > 1
        has_intercept &= np.bincount(labels, minlength=class_count) > 1
        bounds = [(-8, 5), *((None, None) if is_free else (0, 0) for is_free in has_intercept)]
        with blas.limit_to_one_thread():
            result = minimize(compute_objective, np.zeros(len(bounds)), jac=True, bounds=bounds)
        sharpness = float(np.exp(result.x[0]))
        return cls(sharpness, result.x[1:] / sharpness)

    def compute_losses(self, scores: Floats, labels: Integers) -> Floats:
        """Return the log loss of each row of `scores` against its entry in `labels`."""
        return -log_softmax(self.sharpness * (scores + self.shifts))[np.arange(len(labels)), labels]

    def apply_shifts(self, scaler: Scaler) -> Scaler:
        """Return `scaler` with the shifts added, so that the top score is the likeliest class."""
        shifts = np.diff(self.shifts) / 2 if scaler.classes == 2 else self.shifts
        return replace(scaler, y_shift=scaler.y_shift + shifts)


def compute_rarities(sizes: NDArray[Any]) -> Floats:
    """Return half the mean of the class `sizes` divided by each size, or 1 if that is greater."""
    return np.asarray(np.maximum(1, sizes.mean() / 2 / np.where(sizes > 0, sizes, np.inf)))


def get_scoring_network(scaler: Scaler, problem: Problem) -> tuple[Scaler, Problem]:
    """Return the variants of `scaler` and `problem` that produce the scores to calibrate.

    A sigmoid output compresses small probabilities, whereas its input resembles their log odds.
    Only weight decay keeps that input on the same scale across fits.
    """
    if scaler.classes and problem.decay and problem.output in ("tanh", "logistic"):
        unscaled = replace(scaler, y_shift=np.zeros(1), y_scale=np.ones(1))
        return unscaled, problem.replace(output="linear")
    return scaler, problem


def log_softmax(logits: Floats) -> Floats:
    """Return the log-softmax of each row of `logits`, without the import time of scipy.special."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.array(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
