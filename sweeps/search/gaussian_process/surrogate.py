"""The model of a search: separate Gaussian processes of its value, successes and constraints."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, log_ndtr, logit

from lrtrain.core.problem import Floats
from sweeps.search.gaussian_process.classification import fit_classifier
from sweeps.search.gaussian_process.observations import Observation
from sweeps.search.gaussian_process.regression import (
    Kernel,
    Posterior,
    TrainingSet,
    fit_hyperparameters,
)
from sweeps.search.gaussian_process.space import PointSpace

_REFIT_GROWTH = 1.25
_MAX_MAGNITUDE = 1e150
_MAX_WARPED = 7.0
_COST_OFFSET = 1e-3
_CRASH_FACTOR, _MAX_CRASH_SCALES = 2.0, 50.0
_MAX_MIN_SUCCESS = 0.995
_TAIL_DEVIATIONS = 2.0
_RISK_EXPLORATION = 0.5
"""The weight of uncertainty about success. Laplace's method overstates it where nothing fails."""


@dataclass(frozen=True)
class SuccessOptions:
    """What an unsuccessful run means."""

    is_cost_per_success: bool = False
    """If so, values are costs and the loss is the cost per success. Otherwise it is a crash."""
    min_success: float = 0.0


@dataclass
class KernelCache:
    """The latest hyperparameters of each regression, with the row count of their fit."""

    fits: dict[str | None, tuple[int, Floats]] = field(default_factory=dict)

    def fit_posterior(self, key: str | None, data: TrainingSet, space: PointSpace) -> Posterior:
        """Return the posterior of `data`, and refit the kernel of `key` if `data` has grown."""
        row_count, logarithms = self.fits.get(key, (0, None))
        if logarithms is None or len(data.targets) >= _REFIT_GROWTH * row_count:
            logarithms = fit_hyperparameters(data, space, logarithms)
            self.fits[key] = len(data.targets), logarithms
        return Posterior(Kernel.from_logarithms(logarithms, space), data)


class Warp:
    """An increasing map that is linear among the good `values`, and standardises all of them."""

    def __init__(self, values: Floats) -> None:
        low, self._center, median, high = np.quantile(values, [0.05, 0.25, 0.5, 0.9])
        self._scale = max(median - low, 0.02 * (high - low)) or np.ptp(values) or 1.0
        distance = min(
            _CRASH_FACTOR * (values.max() - self._center), _MAX_CRASH_SCALES * self._scale
        )
        self.crash_value = self._center + max(distance, self._scale)
        """What a crash counts as: much worse than the worst of `values`, apart from outliers."""
        self._mean, self._deviation = 0.0, 1.0
        warped = self.transform_values(values)
        self._mean, self._deviation = warped.mean(), warped.std() or 1.0

    def transform_values(self, values: Floats) -> Floats:
        """Return the targets of `values`."""
        warped = np.arcsinh((values - self._center) / self._scale).clip(-_MAX_WARPED, _MAX_WARPED)
        return np.asarray((warped - self._mean) / self._deviation)

    def restore_values(self, targets: Floats) -> Floats:
        """Return the values of `targets`."""
        warped = (self._mean + self._deviation * targets).clip(-_MAX_WARPED, _MAX_WARPED)
        return np.asarray(self._center + self._scale * np.sinh(warped))


class Surrogate:
    """The model of `observations` at `points`, of which at least one must have a success."""

    def __init__(
        self,
        space: PointSpace,
        points: Floats,
        observations: list[Observation],
        options: SuccessOptions,
        kernels: KernelCache,
    ) -> None:
        self.space, self.points, self.options = space, points, options
        inputs = space.compute_inputs(points)
        run_counts = np.array([o.run_count for o in observations], float)
        seed_groups = np.array([o.seed_group for o in observations])
        rates = np.array([o.success_rates for o in observations])

        values, rows = self._compute_values(observations), rates.any(axis=1)
        self._warp = Warp(values[rows])
        data = TrainingSet(inputs, self._warp.transform_values(values), run_counts, seed_groups)
        self.value_model = kernels.fit_posterior(None, data[rows], space)
        self.trial_noise = self.value_model.kernel.noise / run_counts.mean()
        """The noise variance of a trial with the mean number of replicas."""

        # Shrunk towards 1: a parameter that leaves the value unchanged may still cause failures.
        lengths = np.sqrt(self.value_model.kernel.lengths)
        self.success_models = {
            problem: fit_classifier(inputs, column, run_counts, lengths)
            for problem, column in enumerate(rates.T)
            if column.min() < 1
        }
        """By index, those of the problems on which a run has not succeeded."""

        self.constraint_models: list[tuple[Posterior, float]] = []
        """Each with the target that its mean must not exceed."""
        for name in sorted({name for o in observations for name in o.violations}):
            violations = np.array([o.violations.get(name, np.nan) for o in observations])
            rows = ~np.isnan(violations)
            targets, bound = _warp_violations(violations[rows])
            data = TrainingSet(inputs[rows], targets, run_counts[rows], seed_groups[rows])
            self.constraint_models.append((kernels.fit_posterior(name, data, space), bound))

    def compute_losses(self, targets: Floats, log_odds: dict[int, Floats]) -> Floats:
        """Return the warped objective, given the successes' `targets` and `log_odds` by problem."""
        if not log_odds:
            return targets
        values = self._warp.restore_values(targets)
        if self.options.is_cost_per_success:
            # A success costs its own run, and those of exp(-log_odds) failures on average.
            penalties = sum(
                np.logaddexp(0, np.maximum(self._log_failure_costs[problem] - values, 0) - odds)
                for problem, odds in log_odds.items()
            ) / len(self._log_failure_costs)
        else:
            risks = 1 - np.prod(expit(list(log_odds.values())), axis=0)
            penalties = risks * np.maximum(self._warp.crash_value - values, 0)
        return self._warp.transform_values(values + penalties)

    def _compute_values(self, observations: list[Observation]) -> Floats:
        """Return the mean over problems of each observation, and set `_log_failure_costs`."""
        values = np.array([o.success_means for o in observations])
        if not self.options.is_cost_per_success:
            return np.asarray(_impute_values(values).mean(axis=1))
        log_costs = _impute_values(np.log(values.clip(0) + _COST_OFFSET))
        failure_costs = np.ma.masked_invalid([o.failure_means for o in observations])
        mean_costs = failure_costs.mean(axis=0).filled(0).clip(0)
        offsets = log_costs.mean(axis=0) - log_costs.mean()
        self._log_failure_costs = np.log(mean_costs + _COST_OFFSET) - offsets
        return np.asarray(log_costs.mean(axis=1))


class SurrogatePrediction:
    """What `surrogate` predicts at `points`."""

    def __init__(self, surrogate: Surrogate, points: Floats) -> None:
        self._surrogate, inputs = surrogate, surrogate.space.compute_inputs(points)
        self._value = surrogate.value_model.predict_distribution(inputs)
        self._log_odds = {
            problem: model.predict_distribution(inputs)
            for problem, model in surrogate.success_models.items()
        }
        self._constraints = [
            (model.predict_distribution(inputs), bound)
            for model, bound in surrogate.constraint_models
        ]

    def compute_losses(self, value_shift: float = 0.0, risk_shift: float = 0.0) -> Floats:
        """Return the losses, with the value and the risk shifted by so many standard deviations."""
        targets = self._value.means + value_shift * self._value.deviations
        log_odds = {k: p.means - risk_shift * p.deviations for k, p in self._log_odds.items()}
        return self._surrogate.compute_losses(targets, log_odds)

    def compute_deviations(self, losses: Floats) -> Floats:
        """Return the deviations of normal distributions with the lower tails of the `losses`."""
        if not self._log_odds:
            return self._value.deviations
        by_value = losses - self.compute_losses(value_shift=-_TAIL_DEVIATIONS)
        by_risk = losses - self.compute_losses(risk_shift=-_TAIL_DEVIATIONS)
        return np.maximum(np.hypot(by_value, _RISK_EXPLORATION * by_risk) / _TAIL_DEVIATIONS, 1e-6)

    def compute_log_feasibility(self, replica_count: int | None = None) -> Floats:
        """Return the log probability that the constraints and `min_success` hold.

        The constraints bound the mean of `replica_count` fresh runs, or by default the true mean.
        """
        scores = [
            (bound - p.means) / p.compute_mean_deviations(replica_count or np.inf)
            for p, bound in self._constraints
        ]
        if min_success := min(self._surrogate.options.min_success, _MAX_MIN_SUCCESS):
            scores += [
                (p.means - logit(min_success)) / p.deviations for p in self._log_odds.values()
            ]
        return sum(map(log_ndtr, scores), np.zeros_like(self._value.means))

    def add_pending_run(self, index: int) -> None:
        """Condition the uncertainty on a run at point `index`, whose result is not yet known."""
        constraints = [prediction for prediction, _ in self._constraints]
        for prediction in (self._value, *self._log_odds.values(), *constraints):
            prediction.add_pending_run(index)


def _impute_values(values: Floats) -> Floats:
    """Replace NaN and infinite `values` by the extremes of their column, or by 0 without any."""
    finite = np.ma.masked_invalid(values)
    lows, highs = finite.min(axis=0).filled(0), finite.max(axis=0).filled(0)
    return np.asarray(np.fmax(np.fmin(values, highs), lows).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE))


def _warp_violations(violations: Floats) -> tuple[Floats, float]:
    """Return standardised targets that are linear near a violation of 0, and the target of 0."""
    violations = violations.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    scale = 2 * np.quantile(np.abs(violations), 0.5, method="lower") or 1.0
    warped = np.arcsinh(violations / scale).clip(-_MAX_WARPED, _MAX_WARPED)
    deviation = warped.std() or 1.0
    return (warped - warped.mean()) / deviation, -warped.mean() / deviation
