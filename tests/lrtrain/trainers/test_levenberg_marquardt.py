from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

import lrtrain
from lrtrain.core.problem import ACTIVATIONS
from lrtrain.engine.network import inspection
from lrtrain.trainers import levenberg_marquardt
from tests.lrtrain import reference


def compute_jacobian(problem, weights):
    unit_vectors = np.eye(problem.y.size).reshape(-1, *problem.y.shape)
    roots = np.sqrt(problem.pattern_weights)[:, None]
    return np.array(
        [
            reference.backpropagate(problem, weights, unit_vector * roots)
            for unit_vector in unit_vectors
        ]
    )


def train_dense_reference(problem, w, epochs, update=None, warmup=0):
    """Run the loop of docs/algorithms.md with the full Jacobian and a dense inverse."""
    n, size, evals = problem.residual_count, len(w), 0
    lam, beta, mu = (max(0.01, problem.decay), 0.5, 5e-3) if update else (problem.decay, 1, 1e-3)
    for epoch in range(epochs + 1):
        gram = compute_jacobian(problem, w).T @ compute_jacobian(problem, w)
        ed, ew = reference.compute_error(problem, w), w @ w
        if update:
            hessian = 2 * beta * (gram + lam * np.eye(size))
            trace = np.trace(np.linalg.inv(hessian))
            gamma = size - 2 * lam * beta * trace
        if epoch == epochs:
            break
        if update and epoch >= warmup:
            if update == "mackay":
                alpha, beta = gamma / (2 * ew), max(n - gamma, 1) / (2 * ed)
            else:
                alpha, beta = (size + gamma) / 2 / (2 * ew + trace), n / (2 * ed)
            lam = max(alpha / beta, problem.decay)
        half_gradient = reference.compute_gradient(problem, w) / 2 + lam * w
        while True:
            trial = w - np.linalg.solve(gram + (lam + mu) * np.eye(size), half_gradient)
            evals += 1
            if reference.compute_error(problem, trial) + lam * trial @ trial < ed + lam * ew:
                break
            mu *= 10
        w, mu = trial, mu / 10
    metrics = {}
    if update:
        normalisers = size * np.log(2 * lam * beta) + n * np.log(beta / np.pi)
        evidence = -beta * (ed + lam * ew) + (normalisers - np.linalg.slogdet(hessian)[1]) / 2
        metrics = {"alpha": lam * beta, "beta": beta, "gamma": gamma, "log_evidence": evidence}
    return SimpleNamespace(weights=w, error_evals=evals, metrics=metrics)


def force_form(form):
    return patch.object(levenberg_marquardt, "list_system_forms", lambda _: [form])


@st.composite
def small_problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    patterns, outputs = draw(st.sampled_from([5, 17, 101])), draw(st.integers(1, 4))
    general = st.fixed_dictionaries(
        {
            "hidden": st.lists(st.integers(2, 4), max_size=2),
            "output": st.sampled_from(ACTIVATIONS[:2]),
            "bias": st.booleans(),
        }
    )
    problem = lrtrain.Problem(
        rng.normal(size=(patterns, draw(st.integers(1, 5)))),
        rng.uniform(size=(patterns, outputs)),
        pattern_weights=rng.integers(1, 4, patterns),
        activation=draw(st.sampled_from(ACTIVATIONS[:2])),
        decay=draw(st.sampled_from([0, 0.1])),
        **draw(general | st.just({"hidden": 3, "output": "linear"})),
    )
    return problem, rng.uniform(-0.5, 0.5, problem.weight_count)


@given(small_problems(), st.sampled_from([None, "poland", "mackay"]))
def test_every_form_matches_the_dense_reference(case, update):
    problem, start = case
    expected = train_dense_reference(problem, start, 2, update, warmup=1)
    trainer, options = ("lm-bayes", {"update": update, "warmup": 1}) if update else ("lm", {})
    for form in levenberg_marquardt.list_system_forms(problem):
        with force_form(form):
            runs = lrtrain.train(problem, trainer, start=start, max_epochs=2, **options)
        np.testing.assert_allclose(runs.weights[0], expected.weights, rtol=1e-7, atol=1e-8)
        assert (runs.grad_evals[0], runs.error_evals[0]) == (2, expected.error_evals)
        for name, value in expected.metrics.items():
            assert runs.metrics[f"final_{name}"][0] == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize(("form", "patterns"), [("primal", 2500), ("schur", 2500), ("dual", 450)])
def test_step_is_accurate_to_twelve_digits_over_several_pattern_blocks(form, patterns):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(patterns, 3)), rng.normal(size=(patterns, 2))
    problem = lrtrain.Problem(x, y, hidden=3, activation="tanh", output="linear", decay=5)
    start = rng.uniform(-1, 1, problem.weight_count)
    with force_form(levenberg_marquardt.SystemForm(0, 0, form)):
        runs = lrtrain.train(problem, "lm", start=start, max_epochs=1)
    np.testing.assert_allclose(
        runs.weights[0], train_dense_reference(problem, start, 1).weights, atol=1e-12
    )


def test_small_gradient_does_not_stop_training_before_the_goal():
    assert lrtrain.train("parity", "lm").success.mean() > 0.9


@given(small_problems())
def test_outputs_and_jacobian_match_the_reference(case):
    problem, weights = case
    outputs = inspection.compute_outputs(problem, weights[None])[0]
    np.testing.assert_allclose(
        outputs, reference.compute_activations(problem, weights)[-1], atol=1e-13
    )
    actual = np.empty((*problem.y.shape, len(weights)))
    for patterns, output, rows in inspection.iterate_jacobian_blocks(problem, weights):
        actual[patterns, output] = rows
    np.testing.assert_allclose(
        actual.reshape(-1, len(weights)), compute_jacobian(problem, weights), atol=1e-13
    )


WORKED = lrtrain.Problem(
    np.c_[[-1, -0.5, 0, 0.5, 1, 1.5]],
    np.c_[[-0.9, -0.3, 0.1, 0.4, 0.9, 0.8]],
    hidden=1,
    activation="tanh",
    output="linear",
)
START = [0.5, 0.1, 0.8, -0.1]


def test_the_worked_example():
    at_start = lrtrain.train(WORKED, "lm-bayes", start=START, goal=1)
    gamma = at_start.metrics["final_gamma"][0]
    assert (at_start.error[0], gamma) == pytest.approx((0.766199, 3.012666), abs=1e-6)
    assert (4 - gamma) / (2 * 0.005) == pytest.approx(98.733397, abs=1e-6)
    stepped = lrtrain.train(WORKED, "lm-bayes", start=START, max_epochs=1)
    assert stepped.weights[0] == pytest.approx([1.186498, 0.499468, 0.841772, -0.309652], abs=1e-6)
    assert stepped.error[0] == pytest.approx(0.278524, abs=1e-6)


@pytest.mark.parametrize(
    ("update", "expected"), [("mackay", (1.655311, 1.949451)), ("poland", (0.034870, 3.915434))]
)
def test_the_worked_examples_update(update, expected):
    runs = lrtrain.train(WORKED, "lm-bayes", start=START, max_epochs=1, warmup=0, update=update)
    actual = runs.metrics["final_alpha"][0], runs.metrics["final_beta"][0]
    assert actual == pytest.approx(expected, abs=1e-6)


def test_lm_converges_to_scipys_minimum():
    def compute_residuals(weights):
        return (reference.compute_activations(WORKED, weights)[-1] - WORKED.y).ravel()

    runs = lrtrain.train(WORKED, "lm", start=START)
    assert runs.outcome[0] == "converged"
    assert runs.error[0] == pytest.approx(
        2 * least_squares(compute_residuals, START).cost, rel=1e-5
    )
    assert lrtrain.train(WORKED, "lm", start=START, goal=1e-9).outcome[0] == "stalled"


def test_curves_end_at_the_final_values():
    runs = lrtrain.train(WORKED, "lm-bayes", replicas=3, curves=3)
    assert runs.curves["alpha"][:, 0].tolist() == [0.005] * 3
    for name in ("alpha", "beta", "gamma"):
        np.testing.assert_array_equal(runs.curves[name][:, -1], runs.metrics[f"final_{name}"])


@pytest.mark.parametrize("trainer", ["lm", "lm-bayes"])
@pytest.mark.parametrize("rows", [2, 300])
def test_duplicate_columns_and_exact_fits_terminate_normally(trainer, rows):
    x = np.linspace(-1, 1, rows)[:, None].repeat(3, axis=1)
    for y in (np.tanh(x[:, :1]), np.zeros((rows, 2))):
        problem = lrtrain.Problem(x, y, hidden=5, activation="tanh", output="linear")
        runs = lrtrain.train(problem, trainer, replicas=5)
        assert runs.error.max() < 1e-4


def test_oversized_network_error_suggests_another_trainer():
    problem = lrtrain.Problem(np.ones((30_000, 100)), np.ones((30_000, 1)), hidden=300)
    with pytest.raises(lrtrain.InputError, match=r"would need .* GiB.*global-rprop"):
        lrtrain.train(problem, "lm-bayes")


@pytest.mark.parametrize("trainer", ["lm", "global-rprop", "global-quickprop"])
def test_any_trainer_finds_the_ridge_solution_under_decay(trainer):
    rng = np.random.default_rng(0)
    x, y, counts = rng.normal(size=(30, 4)), rng.normal(size=(30, 1)), rng.integers(0, 4, 30)
    problem = lrtrain.Problem(
        x, y, pattern_weights=counts, hidden=0, bias=False, output="linear", decay=7
    )
    ridge = np.linalg.solve(x.T * counts @ x + 7 * np.eye(4), x.T * counts @ y[:, 0])
    assert lrtrain.train(problem, trainer, replicas=1).weights[0] == pytest.approx(ridge, abs=1e-6)
