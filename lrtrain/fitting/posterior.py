"""Error bars from the Gaussian approximation of a Bayesian fit's posterior (MacKay, 1992)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from lrtrain.core import blas
from lrtrain.core.problem import Floats, Problem
from lrtrain.core.runs import Integers
from lrtrain.fitting.validation import compute_outputs
from lrtrain.trainers.levenberg_marquardt import list_system_forms

_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class OutputLayer:
    """The output layer's part of a posterior, whose size does not depend on the output count.

    B and Q are those of Levenberg-Marquardt's Schur form, and A = B + decay I.
    """

    root: Floats
    """`root @ root.T` is the inverse of A."""
    coupling: Floats
    """The inverse of A, times Q."""


@dataclass(frozen=True)
class Posterior:
    """The weights' covariance is the noise variance times (I - basis' basis) / decay.

    That equals (J'J + decay I)^-1, and `basis` has no more rows than J.
    """

    basis: Floats
    decay: float
    noise: Floats
    """Each output's noise variance."""
    output_layer: OutputLayer | None = None
    """If it is set, `basis` covers only the weights into the hidden layer."""

    @staticmethod
    def estimate_bytes(problem: Problem) -> int:
        """Return the approximate size of one posterior for `problem`."""
        if _uses_schur_form(problem):
            return 8 * _count_hidden_weights(problem) ** 2
        return 8 * min(problem.y.size, problem.weight_count) * problem.weight_count

    @classmethod
    def fit(cls, problem: Problem, weights: Floats, decay: float) -> Self:
        """Return the posterior around `weights`, which minimise `problem` with this `decay`."""
        with blas.limit_to_one_thread():
            if _uses_schur_form(problem):
                basis, gamma, output_layer = _fit_schur(problem, weights, decay)
            else:
                (basis, gamma), output_layer = _fit_dense(problem, weights, decay), None
        residuals = compute_outputs(problem, weights[None])[0] - problem.y
        residual_dof = max(problem.total_weight - gamma / problem.shape[-1], 1.0)
        errors = (problem.pattern_weights[:, None] * residuals**2).sum(axis=0) + _TINY
        # The two estimates agree at the evidence's maximum. Only the second keeps the prior's
        # variance when the network interpolates, so that its errors and decay both vanish.
        penalised = errors + errors / errors.sum() * decay * (weights @ weights)
        noise = np.maximum(errors / residual_dof, penalised / problem.total_weight)
        return cls(basis, decay, noise, output_layer)

    def predict_variances(self, problem: Problem, weights: Floats) -> Floats:
        """Return the variance of a new observation at each pattern of `problem`, for `weights`."""
        with blas.limit_to_one_thread():
            if layer := self.output_layer:
                return self.noise * (1 + self._compute_leverage(layer, problem, weights))
            leverage = np.empty(problem.y.shape)
            for patterns, output, rows in _iterate_jacobian(problem, weights):
                unexplained = (rows**2).sum(axis=1) - ((rows @ self.basis.T) ** 2).sum(axis=1)
                leverage[patterns, output] = np.maximum(unexplained, 0) / self.decay
        return self.noise * (1 + leverage)

    def _compute_leverage(self, layer: OutputLayer, problem: Problem, weights: Floats) -> Floats:
        size, (v, unit_indices) = len(self.basis), _split_network(problem, weights)
        masks = [unit_indices == unit for unit in range(v.shape[1])]
        parts = []
        for rows in _iterate_shared_jacobian(problem, weights):
            reduced = rows[:, :size] - rows[:, size:] @ layer.coupling
            projected = np.stack([reduced[:, m] @ self.basis[:, m].T for m in masks], axis=1)
            explained = ((v @ (projected @ projected.swapaxes(1, 2))) * v).sum(axis=2)
            unexplained = reduced**2 @ np.transpose(masks) @ v.T**2 - explained
            output_leverage = ((rows[:, size:] @ layer.root) ** 2).sum(axis=1, keepdims=True)
            parts.append(output_leverage + np.maximum(unexplained, 0) / self.decay)
        return np.concatenate(parts)


def _fit_dense(problem: Problem, weights: Floats, decay: float) -> tuple[Floats, float]:
    """Return the basis, and the effective number of parameters (MacKay's gamma)."""
    blocks = (rows for *_, rows in _iterate_jacobian(problem, weights))
    if problem.y.size < len(weights):
        _, singular_values, axes = np.linalg.svd(np.concatenate(list(blocks)), full_matrices=False)
        return _compute_basis(singular_values**2, axes, decay)
    return _compute_basis(*_compute_spectrum(sum(rows.T @ rows for rows in blocks)), decay)


def _fit_schur(
    problem: Problem, weights: Floats, decay: float
) -> tuple[Floats, float, OutputLayer]:
    """As `_fit_dense`, with the output layer eliminated by its Schur complement."""
    size, (v, unit_indices) = _count_hidden_weights(problem), _split_network(problem, weights)
    gram = np.asarray(sum(rows.T @ rows for rows in _iterate_shared_jacobian(problem, weights)))
    overlap = (v.T @ v)[np.ix_(unit_indices, unit_indices)]
    eigenvalues, axes = _compute_spectrum(gram[size:, size:])
    root = axes.T / np.sqrt(eigenvalues + decay)
    whitened = root.T @ gram[size:, :size]
    coupling = root @ whitened
    complement = (gram[:size, :size] - whitened.T @ whitened) * overlap
    basis, gamma = _compute_basis(*_compute_spectrum(complement), decay)
    gamma += len(v) * _compute_basis(eigenvalues, axes, decay)[1]
    gamma -= ((np.eye(size) - basis.T @ basis) * (coupling.T @ coupling) * overlap).sum()
    return basis, gamma, OutputLayer(root, coupling)


def _compute_spectrum(matrix: Floats | int) -> tuple[Floats, Floats]:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return np.maximum(eigenvalues, 0), eigenvectors.T


def _compute_basis(eigenvalues: Floats, axes: Floats, decay: float) -> tuple[Floats, float]:
    filter_factors = eigenvalues / (eigenvalues + decay)
    return axes * np.sqrt(filter_factors)[:, None], filter_factors.sum()


def _uses_schur_form(problem: Problem) -> bool:
    return list_system_forms(problem)[0].name == "schur"


def _count_hidden_weights(problem: Problem) -> int:
    return (problem.shape[0] + 1) * problem.shape[1]


def _split_network(problem: Problem, weights: Floats) -> tuple[Floats, Integers]:
    """Return the (outputs, units) weight matrix, and the unit of each hidden-layer weight."""
    input_count, unit_count, output_count = problem.shape
    v = weights[_count_hidden_weights(problem) : -output_count].reshape(output_count, unit_count)
    return v, np.append(np.arange(unit_count).repeat(input_count), np.arange(unit_count))


def _iterate_shared_jacobian(problem: Problem, weights: Floats) -> Iterator[Floats]:
    """Return the blocks of the Jacobian of a single output that sums the hidden units."""
    x, counts = problem.x, problem.pattern_weights
    single_output = Problem(x, problem.y[:, :1], pattern_weights=counts, **problem.settings)
    hidden_weights = weights[: _count_hidden_weights(problem)]
    sum_weights = np.append(hidden_weights, np.ones(problem.shape[1] + 1))
    return (rows for *_, rows in _iterate_jacobian(single_output, sum_weights))


def _iterate_jacobian(problem: Problem, weights: Floats) -> Iterator[tuple[slice, int, Floats]]:
    from lrtrain.engine.network.inspection import iterate_jacobian_blocks

    return iterate_jacobian_blocks(problem, weights)
