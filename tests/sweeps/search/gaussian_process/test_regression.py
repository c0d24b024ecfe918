"""The Gaussian processes against dense NumPy oracles and finite differences."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from sweeps.core.search_records import Range
from sweeps.search.gaussian_process import regression
from sweeps.search.gaussian_process.acquisition import compute_log_improvement
from sweeps.search.gaussian_process.classification import fit_classifier
from sweeps.search.gaussian_process.regression import (
    Kernel,
    Posterior,
    TrainingSet,
    compute_negative_log_likelihood,
    fit_hyperparameters,
    get_prior,
)
from sweeps.search.gaussian_process.space import PointSpace

SPACE = PointSpace({"x": Range(0, 1), "kind": Range(choices=["a", "b", "c"]), "y": Range(0, 1)})


def create_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    points, weights = SPACE.draw_points(row_count, rng), rng.integers(1, 4, row_count)
    targets = np.sin(6 * points[:, 0]) + 0.3 * rng.normal(size=row_count) / weights**0.5
    seed_groups = np.arange(row_count) // 4
    return points, TrainingSet(SPACE.compute_inputs(points), targets, weights, seed_groups)


def compute_oracle_covariance(logarithms, points, seed_groups, weights):
    """Return the covariance of runs. A seed group of None stands for the mean over seeds."""
    *lengths, signal, noise, offset, interaction = np.exp(logarithms)
    trends = SPACE.compute_inputs(points).trends
    covariance = trends @ trends.T
    for i, j in np.ndindex(covariance.shape):
        differences = points[i] - points[j]
        differences[1] = differences[1] != 0
        r = np.linalg.norm(differences / lengths)
        matern = (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)
        covariance[i, j] += signal * matern
        if seed_groups[i] is not None and seed_groups[i] == seed_groups[j]:
            covariance[i, j] += offset + interaction * matern + (i == j) * noise / weights[i]
    return covariance


@pytest.mark.parametrize("seed", range(3))
def test_likelihood_matches_oracle_and_finite_differences(seed):
    points, data = create_data(14, seed)
    logarithms = np.random.default_rng(seed).normal(get_prior(SPACE)[0], 0.5)
    loss, gradient = compute_negative_log_likelihood(logarithms, data, SPACE)

    covariance = compute_oracle_covariance(logarithms, points, data.seed_groups, data.weights)
    expected = -stats.multivariate_normal(cov=covariance).logpdf(data.targets)
    assert loss + 7 * np.log(2 * np.pi) == pytest.approx(expected, abs=1e-3)
    differences = optimize.approx_fprime(
        logarithms, lambda x: compute_negative_log_likelihood(x, data, SPACE)[0], 1e-7
    )
    assert gradient == pytest.approx(differences, abs=1e-4)


def test_posterior_and_pending_run_match_oracle():
    points, data = create_data(17)
    logarithms, queries = get_prior(SPACE)[0], data.inputs[12:]
    kernel = Kernel.from_logarithms(logarithms, SPACE)
    prediction = Posterior(kernel, data[np.arange(12)]).predict_distribution(queries)

    seed_groups = [*data.seed_groups[:12], *[None] * 5]
    joint = compute_oracle_covariance(logarithms, points, seed_groups, data.weights)
    gain = np.linalg.solve(joint[:12, :12], joint[:12, 12:]).T
    covariance = joint[12:, 12:] - gain @ joint[:12, 12:]
    assert prediction.means == pytest.approx(gain @ data.targets[:12], abs=1e-4)
    assert prediction.deviations**2 == pytest.approx(covariance.diagonal(), abs=1e-4)

    prediction.add_pending_run(2)
    expected = covariance.diagonal() - covariance[2] ** 2 / (covariance[2, 2] + kernel.noise)
    assert prediction.deviations**2 == pytest.approx(expected, abs=1e-4)


def test_fit_finds_the_noise_and_the_irrelevant_parameters():
    _, data = create_data(120)
    x_length, kind_length, y_length, _, noise, *_ = np.exp(fit_hyperparameters(data, SPACE, None))
    assert min(kind_length, y_length) > 3 * x_length
    assert noise == pytest.approx(0.09, rel=0.4)


def test_inducing_rows_approximate_the_exact_posterior(monkeypatch):
    _, data = create_data(500)
    kernel = Kernel.from_logarithms(np.log([0.4, 3, 2, 1, 0.09, 1e-6, 1e-6]), SPACE)
    approximate = Posterior(kernel, data).predict_distribution(data.inputs)
    monkeypatch.setattr(regression, "MAX_EXACT_ROWS", 500)
    exact = Posterior(kernel, data).predict_distribution(data.inputs)
    assert approximate.means == pytest.approx(exact.means, abs=0.05)
    assert approximate.deviations == pytest.approx(exact.deviations, abs=0.03)


@pytest.mark.parametrize("row_count", [150, 400])
def test_classifier_recovers_the_success_probability(row_count):
    points, data = create_data(row_count)
    probabilities = special.expit(10 * (0.6 - points[:, 0]))
    rates = np.random.default_rng(1).binomial(4, probabilities) / 4
    model = fit_classifier(data.inputs, rates, np.full(row_count, 4), np.array([1, 5, 5, 5, 2]))
    errors = special.expit(model.predict_means(data.inputs)) - probabilities
    assert np.abs(errors).mean() < 0.05


def test_log_improvement_matches_the_formula_and_stays_ordered_in_the_tail():
    scores = np.linspace(-6, 6, 25)
    expected = np.log(2 * (scores * stats.norm.cdf(scores) + stats.norm.pdf(scores)))
    assert compute_log_improvement(2 * scores, np.full(25, 2.0)) == pytest.approx(expected)
    tail = compute_log_improvement(-np.geomspace(1, 1e9, 50), np.ones(50))
    assert np.isfinite(tail).all()
    assert (np.diff(tail) < 0).all()
