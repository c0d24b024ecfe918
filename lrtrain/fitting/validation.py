"""Cross-validation within one fit, which selects its weight decay and calibrates its scores."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lrtrain.core.problem import Floats, Problem
from lrtrain.core.runs import Integers
from lrtrain.fitting.calibration import Calibration, get_scoring_network
from lrtrain.fitting.duplicate_rows import are_observations, find_copies
from lrtrain.fitting.scaling import Scaler
from lrtrain.fitting.stratification import compute_stratified_order
from lrtrain.trainers.trainer import Trainer
from lrtrain.training.replica_training import train

_FOLDS = 5
_MIN_OBSERVATIONS = 20
_SUFFICIENT_HELD_OUT_ROWS = 2000
_MAX_OBSERVATIONS_PER_ROW = 1e15
_MIN_LOG_LOSS_DIFFERENCE = 3.0
"""About one misclassified row. On separable data, a smaller difference is never significant."""


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The held-out patterns, as `problem`, and the `outputs` of the scoring networks for them."""

    scaler: Scaler
    problem: Problem
    outputs: Floats

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.fit(*self._get_scores_and_labels(), self.problem.pattern_weights)

    @cached_property
    def losses(self) -> Floats:
        if self.scaler.classes:
            return self.calibration.compute_losses(*self._get_scores_and_labels())
        return np.asarray(np.nan_to_num((self.outputs - self.problem.y) ** 2, nan=np.inf).mean(1))

    @property
    def total_loss(self) -> float:
        return float((self.problem.pattern_weights * self.losses).sum())

    def is_significantly_worse(self, best: "OutOfFoldPredictions") -> bool:
        """Return whether the total loss exceeds that of `best` by more than its sampling error."""
        counts = self.problem.pattern_weights
        # The few rows of a rare class dominate the log loss of any fit, so the test is paired.
        samples = self.losses - best.losses if self.scaler.classes else best.losses
        with np.errstate(invalid="ignore"):  # if every fit diverged
            error = math.sqrt((counts * (samples - np.average(samples, weights=counts)) ** 2).sum())
        tolerance = max(2 * error, _MIN_LOG_LOSS_DIFFERENCE) if self.scaler.classes else error
        return self.total_loss > best.total_loss + tolerance

    def _get_scores_and_labels(self) -> tuple[Floats, Integers]:
        scores = get_scoring_network(self.scaler, self.problem)[0].unscale_outputs(self.outputs)
        labels = self.scaler.unscale_outputs(self.problem.y).argmax(axis=1)
        return np.where(np.isfinite(scores), scores, 0.0), labels


def compute_outputs(problem: Problem, weights: Floats) -> Floats:
    """Return a (networks, patterns, outputs) array for `problem`, given `weights` as rows."""
    from lrtrain.engine.network import inspection

    return inspection.compute_outputs(problem, weights)


def cross_validate(
    scaler: Scaler,
    problem: Problem,
    trainer: Trainer | str,
    options: dict[str, Any],
    groups: Integers | None,
) -> OutOfFoldPredictions | None:
    """Return out-of-fold predictions of `train(problem, trainer, **options)`; None for few rows.

    The folds are stratified by the classes of `scaler`, and do not split `groups`.
    """
    folds = _assign_folds(scaler, problem, options["seed"], groups)
    return _predict_folds(scaler, problem, folds, trainer, options) if folds else None


def select_decay(
    scaler: Scaler,
    problem: Problem,
    trainer: Trainer | str,
    options: dict[str, Any],
    decays: list[float],
    class_weights: Floats,
) -> tuple[float, OutOfFoldPredictions | None]:
    """Return the first of the descending `decays` that is not significantly worse than the best.

    The second result, and `scaler`, `problem`, `trainer` and `options`, are as in `cross_validate`.
    `class_weights` multiply the pattern weights in training, but not in validation.
    """
    folds, trials = _assign_folds(scaler, problem, options["seed"]), []
    if not folds:
        return decays[-1], None
    for decay in decays:
        candidate = problem.replace(decay=decay)
        trials.append(_predict_folds(scaler, candidate, folds, trainer, options, class_weights))
        best = min(trials, key=lambda trial: trial.total_loss)
        if trials[-1].is_significantly_worse(best):  # weaker decays would overfit even more
            break
    selected = next(trial for trial in trials if not trial.is_significantly_worse(best))
    return selected.problem.decay, selected


def _assign_folds(
    scaler: Scaler, problem: Problem, seed: int, groups: Integers | None = None
) -> list[Floats]:
    """Return, for each fold, the fraction of each pattern's weight that it holds out."""
    if round(problem.total_weight) < _MIN_OBSERVATIONS:
        return []
    strata = scaler.decode_outputs(problem.y)[:, 0] if scaler.classes else np.zeros(len(problem.y))
    if groups is None:
        groups = find_copies(problem.x, problem.y, problem.pattern_weights)
    order = compute_stratified_order(strata.astype(np.int64), groups, [seed])
    counts = np.eye(_FOLDS)[order % _FOLDS]
    if are_observations(problem.x, problem.pattern_weights):
        # Repeats are assigned at random: an even split would make each fold mirror its complement.
        totals = problem.pattern_weights.clip(1, _MAX_OBSERVATIONS_PER_ROW).round().astype(np.int64)
        counts += np.random.default_rng(seed).multinomial(totals - 1, [1 / _FOLDS] * _FOLDS)
    folds = [fractions for fractions in counts.T / counts.sum(axis=1) if fractions.any()]
    if len(folds) == 1:  # a single group, which would leave no training rows
        return []
    return folds[: math.ceil(_FOLDS * _SUFFICIENT_HELD_OUT_ROWS / problem.pattern_count)]


def _predict_folds(
    scaler: Scaler,
    problem: Problem,
    folds: list[Floats],
    trainer: Trainer | str,
    options: dict[str, Any],
    class_weights: Floats | float = 1.0,
) -> OutOfFoldPredictions:
    fold_options: dict[str, Any] = options | {"replicas": 1, "threads": 1}

    def predict_fold(held_out: Floats) -> Floats:
        training_set = _select_patterns(problem, [(1 - held_out) * class_weights])
        runs = train(training_set, trainer, **fold_options)
        _, validation_set = get_scoring_network(scaler, _select_patterns(problem, [held_out]))
        return np.array(compute_outputs(validation_set, runs.weights)[0])

    with ThreadPoolExecutor(options["threads"]) as pool:
        predictions = np.concatenate(list(pool.map(predict_fold, folds)))
    return OutOfFoldPredictions(scaler, _select_patterns(problem, folds), predictions)


def _select_patterns(problem: Problem, fractions: list[Floats]) -> Problem:
    """Return the patterns of `problem`, weighted by each of `fractions` in turn, without zeros."""
    weights = np.array(fractions) * problem.pattern_weights
    _, rows = indices = np.nonzero(weights)
    x, y = problem.x[rows], problem.y[rows]
    return Problem(x, y, pattern_weights=weights[indices], **problem.settings)
