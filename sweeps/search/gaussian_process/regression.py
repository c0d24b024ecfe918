"""Gaussian process regression of runs that may share their seeds.

The covariance of two runs is `(signal + interaction * S) * K + offset * S + trends`, plus `noise`
for a run with itself. `K` is Matérn 5/2, and `S` is 1 if their seeds are equal. Predictions omit
`S`, so they are of the mean over all seeds.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.search.gaussian_process.space import Inputs, PointSpace

MAX_EXACT_ROWS = 200
"""Beyond this, the time of a fit is constant, and that of a posterior linear in the row count."""
_INDUCING_ROWS = 128
_NUMBER_LENGTH, _CHOICE_LENGTH, _LENGTH_LOG_DEVIATION = 0.5, 1.5, 0.75
_VARIANCE_MEDIANS, _VARIANCE_LOG_DEVIATIONS = (1, 0.1, 0.03, 0.03), (1, 1.5, 1.5, 1.5)
"""The log-normal priors of signal, noise, offset and interaction."""
_MAX_PRIOR_DEVIATIONS = 7
_JITTER = 1e-6


@dataclass(frozen=True)
class TrainingSet:
    """The rows to which a Gaussian process is fitted."""

    inputs: Inputs
    targets: Floats
    weights: Floats
    """The divisor of each row's noise variance, such as its replica count."""
    seed_groups: Integers

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Kernel:
    """The hyperparameters of the covariance. `lengths` has an entry per feature."""

    lengths: Floats
    signal: float
    noise: float
    offset: float
    interaction: float
    trend: float = 1.0

    @classmethod
    def from_logarithms(cls, logarithms: Floats, space: PointSpace) -> Self:
        """Return the kernel with the `logarithms` of a length per parameter and four variances."""
        values = np.exp(logarithms)
        return cls(values[space.parameter_indices], *values[-4:])

    def compute_distances(self, first: Inputs, second: Inputs) -> Floats:
        """Return the Matérn distance from each of `first` to each of `second`."""
        scales = 5**0.5 / self.lengths
        return np.asarray(cdist(first.features * scales, second.features * scales))

    def compute_covariance(self, first: Inputs, second: Inputs) -> Floats:
        """Return the covariance of the means over seeds at `first` and at `second`."""
        correlation = _compute_correlation(self.compute_distances(first, second))
        return self.signal * correlation + self.trend * first.trends @ second.trends.T

    def compute_variances(self, inputs: Inputs) -> Floats:
        """Return the diagonal of the covariance of `inputs`."""
        return np.asarray(self.signal + self.trend * np.square(inputs.trends).sum(axis=1))

    def compute_run_covariance(self, data: TrainingSet, correlation: Floats) -> Floats:
        """Return the covariance of the targets of `data`, whose inputs have `correlation`."""
        is_same_seed = data.seed_groups[:, None] == data.seed_groups
        covariance = self.trend * data.inputs.trends @ data.inputs.trends.T
        covariance += self.signal * correlation
        covariance[is_same_seed] += self.offset + self.interaction * correlation[is_same_seed]
        covariance[np.diag_indices_from(covariance)] += self.noise / data.weights + _JITTER
        return covariance


class Posterior:
    """The distribution of the mean over seeds, given `data`."""

    def __init__(self, kernel: Kernel, data: TrainingSet) -> None:
        self.kernel = kernel
        is_exact = len(data.targets) <= MAX_EXACT_ROWS
        solve = _solve_exactly if is_exact else _solve_with_inducing_rows
        self._basis, self._coefficients, self._whitening = solve(kernel, data)

    def predict_means(self, inputs: Inputs) -> Floats:
        """Return the posterior mean at each of `inputs`."""
        return self.kernel.compute_covariance(inputs, self._basis) @ self._coefficients

    def predict_distribution(self, inputs: Inputs) -> "Prediction":
        """Return the joint posterior at `inputs`."""
        covariance = self.kernel.compute_covariance(self._basis, inputs)
        means = self._coefficients @ covariance
        return Prediction(self.kernel, inputs, means, self._whitening @ covariance)


class Prediction:
    """A posterior at fixed inputs, whose variances decrease as runs are started at them."""

    def __init__(self, kernel: Kernel, inputs: Inputs, means: Floats, factor: Floats) -> None:
        self._kernel, self._inputs, self.means = kernel, inputs, means
        self._factor = factor
        """The posterior covariance is the prior's minus `factor.T @ factor`."""
        self._variances = kernel.compute_variances(inputs) - np.square(factor).sum(axis=0)

    @property
    def deviations(self) -> Floats:
        return np.asarray(np.sqrt(np.maximum(self._variances, 1e-12)))

    def compute_mean_deviations(self, replica_count: float) -> Floats:
        """Return the deviations of the mean of `replica_count` runs on fresh seeds."""
        variance = self._kernel.noise + self._kernel.offset + self._kernel.interaction
        return np.asarray(np.hypot(self.deviations, (variance / replica_count) ** 0.5))

    def add_pending_run(self, index: int) -> None:
        """Condition the variances on a run at input `index`, whose result is not yet known."""
        prior = self._kernel.compute_covariance(self._inputs[index : index + 1], self._inputs)[0]
        covariance = prior - self._factor[:, index] @ self._factor
        row = covariance / np.sqrt(max(covariance[index], 0) + self._kernel.noise + _JITTER)
        self._factor = np.vstack([self._factor, row])
        self._variances -= row**2


def get_prior(space: PointSpace) -> tuple[Floats, Floats]:
    """Return the means and deviations of the logarithms of the hyperparameters in `space`."""
    lengths = np.where(space.is_categorical, _CHOICE_LENGTH, _NUMBER_LENGTH)
    deviations = np.r_[np.full(len(lengths), _LENGTH_LOG_DEVIATION), _VARIANCE_LOG_DEVIATIONS]
    return np.log(np.r_[lengths, _VARIANCE_MEDIANS]), deviations


def fit_hyperparameters(data: TrainingSet, space: PointSpace, start: Floats | None) -> Floats:
    """Return the most probable logarithms of the hyperparameters, searching from `start`."""
    means, deviations = get_prior(space)
    data = data[_sample_rows(len(data.targets), MAX_EXACT_ROWS)]

    def compute_loss(scores: Floats) -> tuple[float, Floats]:
        loss, gradient = compute_negative_log_likelihood(means + deviations * scores, data, space)
        return loss + float(scores @ scores) / 2, deviations * gradient + scores

    result = optimize.minimize(
        compute_loss,
        np.zeros_like(means) if start is None else (start - means) / deviations,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(-_MAX_PRIOR_DEVIATIONS, _MAX_PRIOR_DEVIATIONS),
        options={"maxfun": 30, "ftol": 1e-3},
    )
    return np.asarray(means + deviations * result.x)


def compute_negative_log_likelihood(
    logarithms: Floats, data: TrainingSet, space: PointSpace
) -> tuple[float, Floats]:
    """Return the loss of `data`, up to a constant, and its gradient in `logarithms`."""
    kernel = Kernel.from_logarithms(logarithms, space)
    distances = kernel.compute_distances(data.inputs, data.inputs)
    correlation = _compute_correlation(distances)
    whitening = _invert_cholesky(kernel.compute_run_covariance(data, correlation))
    residuals = whitening @ data.targets
    coefficients = residuals @ whitening
    # The loss changes by the inner product of this matrix with the change of the covariance.
    adjoint = (whitening.T @ whitening - np.outer(coefficients, coefficients)) / 2
    seed_adjoint = adjoint * (data.seed_groups[:, None] == data.seed_groups)
    slopes = kernel.signal * adjoint + kernel.interaction * seed_adjoint
    slopes *= (1 + distances) * np.exp(-distances)
    scaled = data.inputs.features / kernel.lengths
    by_feature = (
        10 / 3 * (slopes.sum(axis=1) @ scaled**2 - (scaled * (slopes @ scaled)).sum(axis=0))
    )
    gradient = np.r_[
        np.bincount(space.parameter_indices, by_feature),
        kernel.signal * np.vdot(adjoint, correlation),
        kernel.noise * np.sum(adjoint.diagonal() / data.weights),
        kernel.offset * seed_adjoint.sum(),
        kernel.interaction * np.vdot(seed_adjoint, correlation),
    ]
    return float(residuals @ residuals / 2 - np.log(whitening.diagonal()).sum()), gradient


def _compute_correlation(distances: Floats) -> Floats:
    return (1 + distances * (1 + distances / 3)) * np.exp(-distances)


def _invert_cholesky(covariance: Floats) -> Floats:
    factor = linalg.cholesky(covariance, lower=True, check_finite=False)
    return np.asarray(linalg.lapack.dtrtri(factor, lower=True)[0])


def _sample_rows(row_count: int, max_count: int) -> Integers:
    """Return up to `max_count` row indices, drawn at random because batches are periodic."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_count])


def _solve_exactly(kernel: Kernel, data: TrainingSet) -> tuple[Inputs, Floats, Floats]:
    correlation = _compute_correlation(kernel.compute_distances(data.inputs, data.inputs))
    whitening = _invert_cholesky(kernel.compute_run_covariance(data, correlation))
    return data.inputs, whitening @ data.targets @ whitening, whitening


def _solve_with_inducing_rows(kernel: Kernel, data: TrainingSet) -> tuple[Inputs, Floats, Floats]:
    """Approximate by FITC (Snelson and Ghahramani, 2006), counting seed effects as noise."""
    basis = data.inputs[_sample_rows(len(data.targets), _INDUCING_ROWS)]
    jitter = _JITTER * np.eye(len(basis))
    whitening = _invert_cholesky(kernel.compute_covariance(basis, basis) + jitter)
    features = whitening @ kernel.compute_covariance(basis, data.inputs)
    unexplained = kernel.compute_variances(data.inputs) - np.square(features).sum(axis=0)
    noises = kernel.noise / data.weights + kernel.offset + kernel.interaction
    weighted = features / (noises + np.maximum(unexplained, _JITTER))
    precisions, axes = np.linalg.eigh(weighted @ features.T)
    precisions, projection = np.maximum(precisions, 0), axes.T @ whitening
    coefficients = (weighted @ data.targets @ axes / (1 + precisions)) @ projection
    return basis, coefficients, np.sqrt(precisions / (1 + precisions))[:, None] * projection
