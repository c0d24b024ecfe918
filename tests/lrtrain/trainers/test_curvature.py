import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.sparse.linalg import cg

import lrtrain
from lrtrain.engine.network import memory_layout
from lrtrain.engine.solvers import auto, lbfgs
from tests.lrtrain import curvature_reference, reference
from tests.lrtrain.network_cases import allocate_guarded, draw_numpy_starts, problems_and_weights

TRAINERS = list(curvature_reference.DEFAULTS)
VARIANTS = [
    *((name, {}) for name in TRAINERS),
    ("scg", {"sigma": 0.01, "mu": 3.0}),
    ("lbfgs", {"memory": 2, "max_step": 0.3, "goldstein": False}),
    ("lbfgs", {"ftol": 1}),
    ("auto", {"warmup": 2, "rate": 0.6, "u": 1.2, "d": 0.3, "max_size": 2, "max_step": 0.9}),
    ("auto", {"warmup": 0, "memory": 3, "boost": 1.5, "damping": 0.4}),
]


def assert_matches_reference(problem, trainer, **options):
    starts = draw_numpy_starts(problem, 3)
    runs = lrtrain.train(problem, trainer, start=starts, **options)
    expected_runs = [
        curvature_reference.train(problem, trainer, start, **options) for start in starts
    ]
    for name in ("outcome", "grad_evals", "error_evals"):
        assert getattr(runs, name).tolist() == [getattr(run, name) for run in expected_runs]
    np.testing.assert_allclose(runs.weights, [run.weights for run in expected_runs], 1e-4, 1e-4)
    np.testing.assert_allclose(
        runs.error, [reference.compute_error(problem, w) for w in runs.weights]
    )
    return expected_runs


def make_least_squares(**settings):
    """Return a linear network, whose error is quadratic, and its normal equations."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 9)) * np.linspace(0.3, 2, 9), rng.normal(size=(40, 1))
    problem = lrtrain.Problem(x, y, hidden=0, output="linear", bias=False, **settings)
    return problem, x.T @ x + problem.decay * np.eye(9), x.T @ y[:, 0]


@pytest.mark.parametrize("decay", [0, 0.01])
@pytest.mark.parametrize("name", ["font", "sincos", "parity", "node", "texture"])
@pytest.mark.parametrize(("trainer", "options"), VARIANTS)
def test_first_steps_match_the_reference(name, decay, trainer, options):
    problem = lrtrain.get_problem(name, max_evals=17, decay=decay)
    assert_matches_reference(problem, trainer, **options)


@pytest.mark.parametrize("max_evals", [*range(10, 19), 200])
def test_restarts_match_the_reference_for_any_budget(max_evals):
    problem = lrtrain.get_problem("parity", max_evals=max_evals)
    expected_runs = assert_matches_reference(
        problem, "auto", warmup=1, ftol=1, boost=1, max_step=0.2
    )
    assert max_evals < 200 or min(run.restarts for run in expected_runs) > 4


@pytest.mark.parametrize("epochs", [1, 2, 6])
def test_scg_takes_scipys_conjugate_gradient_steps_on_a_quadratic(epochs):
    problem, matrix, right = make_least_squares(max_epochs=epochs, decay=2)
    (start,) = draw_numpy_starts(problem, 1)
    expected = cg(matrix, right, x0=start, maxiter=epochs, rtol=0)[0]
    runs = lrtrain.train(problem, "scg", start=start, mu=1e-12)
    np.testing.assert_allclose(runs.weights[0], expected, atol=1e-7)
    assert (runs.grad_evals[0], runs.error_evals[0]) == (2 * epochs, 2 * epochs)


@pytest.mark.parametrize("memory", [2, 30])
def test_lbfgs_matches_scipy_while_no_line_search_is_needed(memory):
    problem, compared_count = lrtrain.get_problem("sincos", goal=0, max_epochs=5), 0
    for start in draw_numpy_starts(problem, 30):
        expected = minimize(
            lambda w: (reference.compute_error(problem, w), reference.compute_gradient(problem, w)),
            start,
            jac=True,
            method="L-BFGS-B",
            options={"maxcor": memory, "maxiter": 5},
        )
        runs = lrtrain.train(problem, "lbfgs", start=start, memory=memory, goldstein=False)
        if expected.nfev == 6 and runs.error_evals[0] == 5:
            np.testing.assert_allclose(runs.weights[0], expected.x, atol=1e-9)
            compared_count += 1
    assert compared_count >= 5


@pytest.mark.parametrize("trainer", TRAINERS)
def test_trainers_converge_to_the_minimum_without_a_goal(trainer):
    problem, matrix, right = make_least_squares(decay=0.5)
    options = {"restarts": False, "ftol": 1e-9} if trainer == "auto" else {}
    runs = lrtrain.train(problem, trainer, replicas=5, **options)
    assert set(runs.outcome) == {"converged"}
    np.testing.assert_allclose(runs.weights, [np.linalg.solve(matrix, right)] * 5, atol=1e-6)


@pytest.mark.parametrize("trainer", ["scg", "lbfgs"])
def test_zero_gradient_stalls_without_affecting_later_replicas(trainer):
    settings = {"hidden": 2, "activation": "relu", "output": "relu", "goal": 1e-6}
    problem, starts = lrtrain.Problem([[1.0]], [[1.0]], **settings), np.outer([-1, 1], [0.3] * 7)
    runs = lrtrain.train(problem, trainer, start=starts)
    assert runs.outcome.tolist() == ["stalled", "success"]
    assert (runs.grad_evals[0], runs.error_evals[0]) == (1, 0)


@pytest.mark.parametrize("budget", [{"max_evals": 400}, {"max_epochs": 300}])
def test_auto_returns_its_best_weights_when_it_fails(budget):
    runs = lrtrain.train("node", "auto", goal=0, replicas=1, path=True, **budget)
    errors = runs.path["error"]
    assert (np.diff(errors) > 0).sum() >= 2
    assert runs.outcome[0] == "budget"
    assert runs.error[0] == errors[-1] == errors.min()
    assert runs.error[0] == pytest.approx(
        reference.compute_error(lrtrain.get_problem("node"), runs.weights[0])
    )
    assert runs.error_evals[0] == 400 or runs.epochs[0] == 300


def test_restarts_depend_only_on_the_replica():
    full_run = lrtrain.train("xor", "auto", replicas=60)
    second_half = lrtrain.train("xor", "auto", first=30, replicas=30, threads=2)
    assert full_run.success.all()
    assert not lrtrain.train("xor", "auto", first=30, replicas=30, restarts=False).success.all()
    np.testing.assert_array_equal(second_half.weights, full_run.weights[30:])


@pytest.mark.parametrize(
    ("name", "goal", "max_cost"),
    [
        ("font", 0.1, 135),
        ("parity", 1e-10, 300),
        ("texture", 0.03, 100),
        ("sincos", 2, 160),
        ("sincos", 0.1, 800),
    ],
)
def test_auto_meets_its_success_rate_and_cost_limits(name, goal, max_cost):
    runs = lrtrain.train(name, "auto", goal=goal, replicas=1000, seed=1)
    assert runs.success.mean() >= 0.99
    assert runs.cost.sum() / runs.success.sum() < max_cost


@pytest.mark.parametrize("trainer", TRAINERS)
def test_estimators_accept_curvature_trainers(trainer):
    x = np.linspace(-1, 1, 60).reshape(-1, 1)
    y = np.sin(3 * x[:, 0])
    assert lrtrain.MLPRegressor(trainer=trainer, random_state=0).fit(x, y).score(x, y) > 0.99


@given(problems_and_weights(), st.booleans())
def test_ring_buffer_and_restarts_stay_in_bounds(case, at_end):
    problem, start = case
    options = {"start": start, "max_evals": 40, "warmup": 1, "memory": 2, "ftol": 1}
    expected = lrtrain.train(problem, "auto", **options)
    with pytest.MonkeyPatch.context() as patch:
        for module in (memory_layout, lbfgs, auto):
            patch.setattr(module, "allocate_doubles", lambda count: allocate_guarded(count, at_end))
        guarded = lrtrain.train(problem, "auto", **options)
    np.testing.assert_array_equal(guarded.weights, expected.weights)


def test_memory_above_the_limit_is_rejected():
    with pytest.raises(lrtrain.InputError, match="set memory to at most 266"):
        lrtrain.train("parity", "lbfgs", hidden="1000x1000", memory=1000)
