"""A fitted model: one network or a committee, with the scaler of its data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats, Problem
from lrtrain.core.runs import Integers, Runs
from lrtrain.fitting.calibration import get_scoring_network, log_softmax
from lrtrain.fitting.posterior import Posterior
from lrtrain.fitting.scaling import Scaler
from lrtrain.fitting.validation import OutOfFoldPredictions, compute_outputs, cross_validate
from lrtrain.trainers.trainer import Trainer

_NETWORK_SETTINGS = ("hidden", "activation", "output", "bias")
_VALUES_PER_BATCH = 2**22
_COMMITTEE_TOLERANCE = 0.25
_MAX_POSTERIOR_BYTES = 2**30


@dataclass(frozen=True)
class Model:
    """The field names here and in the nested dataclasses are the keys of the model file."""

    coding: Scaler
    network: dict[str, Any]
    outputs: int
    members: Floats
    """One row of flat weights per network of the committee. Their outputs are averaged."""
    posteriors: list[Posterior]
    """One per network for a Bayesian regression of moderate size; otherwise empty."""
    sharpness: float = 1.0
    """The inverse temperature of the softmax from class scores to probabilities."""

    def predict(self, x: Floats) -> Floats:
        """Return the predictions for `x`: one column per target, or one column of class indices."""
        return self.coding.decode_outputs(self._compute_mean_outputs(x))

    def predict_probabilities(self, x: Floats) -> Floats:
        """Return the class probabilities for `x`, with one column per class."""
        scores = self.coding.unscale_outputs(self._compute_mean_outputs(x))
        return np.exp(log_softmax(self.sharpness * scores))

    def predict_std(self, x: Floats) -> Floats:
        """Return the predictive standard deviations at `x`; `InputError` without `posteriors`."""
        if not self.posteriors:
            raise InputError(
                "error bars need a regression fitted by the trainer lm-bayes, with few enough "
                f"weights, rows and starts to take under {_MAX_POSTERIOR_BYTES / 2**30:g} GiB"
            )
        networks = list(zip(self.posteriors, self.members, strict=True))
        batch_variances = [
            np.mean([p.predict_variances(batch, weights) for p, weights in networks], axis=0)
            for batch in self._split_batches(x)
        ]
        variances = np.concatenate(batch_variances) + self._compute_outputs(x).var(axis=0)
        std = np.sqrt(variances) * self.coding.y_scale
        if self.coding.target_scale == "log":  # a log-normal distribution with the predicted median
            with np.errstate(over="ignore"):
                return np.array(self.predict(x) * np.sqrt(np.expm1(std**2) * np.exp(std**2)))
        return np.array(std)

    def _compute_mean_outputs(self, x: Floats) -> Floats:
        # `mean` would add in another order for a single row, and so differ in the last bit.
        return np.asarray(sum(self._compute_outputs(x)) / len(self.members))

    def _compute_outputs(self, x: Floats) -> Floats:
        batch_outputs = [compute_outputs(batch, self.members) for batch in self._split_batches(x)]
        return np.concatenate(batch_outputs, axis=1)

    def _split_batches(self, x: Floats) -> Iterator[Problem]:
        batch_size = max(1, _VALUES_PER_BATCH // (x.shape[1] + self.outputs + 100))
        for offset in range(0, len(x), batch_size):
            inputs = self.coding.scale_inputs(x[offset : offset + batch_size])
            yield Problem(inputs, np.zeros((len(inputs), self.outputs)), **self.network)


def compute_selection_losses(problem: Problem, runs: Runs) -> Floats:
    """Return a loss for each of the `runs` on `problem`, in which 0.1 is about 10% of the RMSE."""
    with np.errstate(all="ignore"):
        objective = runs.error + problem.decay * (runs.weights**2).sum(axis=1)
        losses = np.log(objective + np.finfo(float).tiny) / 2
    evidence = runs.metrics.get("final_log_evidence", np.full(len(runs), np.nan))
    if np.isfinite(evidence).any():  # Bayesian fits differ in their decay, so in their objective
        losses = -evidence / problem.residual_count
    return np.where(np.isnan(losses), np.inf, losses)


def select_replicas(problem: Problem, runs: Runs, committee: bool) -> list[int]:
    """Return the index of the best of the `runs` on `problem`, or raise `InputError` if none is.

    With `committee`, the indices of all replicas with a similar loss follow, in order of loss.
    """
    losses = compute_selection_losses(problem, runs)
    if losses.min() == np.inf:
        raise InputError("every start diverged; use a global- trainer, or a smaller rate")
    count = (losses <= losses.min() + _COMMITTEE_TOLERANCE).sum() if committee else 1
    return list(map(int, np.argsort(losses, kind="stable")[:count]))


def build_model(
    scaler: Scaler,
    problem: Problem,
    runs: Runs,
    replicas: list[int],
    trainer: Trainer | str,
    options: dict[str, Any],
    out_of_fold: OutOfFoldPredictions | None = None,
    groups: Integers | None = None,
) -> Model:
    """Return a model of `scaler` and `replicas` of `runs = train(problem, trainer, **options)`.

    A classifier is calibrated on `out_of_fold`, or else on new folds that do not split `groups`.
    """
    weights, (score_scaler, network) = runs.weights[replicas], get_scoring_network(scaler, problem)
    settings = {name: network.settings[name] for name in _NETWORK_SETTINGS}
    model = Model(score_scaler, settings, problem.shape[-1], weights, [])
    if scaler.classes:
        # A network is overconfident on its training rows, so they are the last resort.
        calibration = (
            out_of_fold
            or cross_validate(scaler, problem, trainer, options, groups)
            or OutOfFoldPredictions(scaler, problem, compute_outputs(network, weights).mean(axis=0))
        ).calibration
        score_scaler = calibration.apply_shifts(score_scaler)
        return replace(model, coding=score_scaler, sharpness=calibration.sharpness)
    is_bayesian = "final_alpha" in runs.metrics
    if is_bayesian and len(replicas) * Posterior.estimate_bytes(problem) < _MAX_POSTERIOR_BYTES:
        decays = runs.metrics["final_alpha"] / runs.metrics["final_beta"]
        posteriors = [Posterior.fit(problem, runs.weights[i], float(decays[i])) for i in replicas]
        return replace(model, posteriors=posteriors)
    return model
