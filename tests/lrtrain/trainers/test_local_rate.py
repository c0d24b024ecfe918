import numpy as np
import pytest

import lrtrain
from tests.lrtrain import reference
from tests.lrtrain.network_cases import draw_numpy_starts

GLOBAL = [name for name in lrtrain.TRAINERS if name.startswith("global-")]
VARIANTS = [
    *((name, {}) for name in GLOBAL),
    *((name.removeprefix("global-"), {}) for name in GLOBAL),
    *((name, {"safeguard": "paper"}) for name in GLOBAL),
    *((name, {"goldstein": True}) for name in GLOBAL),
    *((name, {"rate": 3.0, "q": 3.0, "max_step": 0.7, "armijo": 0.2}) for name in GLOBAL),
    ("global-quickprop", {"safeguard": "paper", "delta": 0.1, "growth": 1.2}),
    ("silva-almeida", {"reject_uphill": True, "rate": 1.2, "u": 1.4, "d": 0.7}),
    ("rprop", {"max_size": 0.15, "min_size": 0.05}),
    ("global-quickprop", {"safeguard": "paper", "coordinate": "largest"}),
    ("global-silva-almeida", {"safeguard": "paper", "coordinate": "random"}),
    ("irprop-plus", {"rate": 0.6}),
    ("traingdx", {"rate": 0.5, "u": 1.6, "d": 0.4, "momentum": 0.5, "max_rise": 1.1}),
    ("delta-bar-delta", {"kappa": 0.002, "phi": 0.2, "theta": 0.3}),
    ("adam", {"rate": 0.1, "beta1": 0.6, "beta2": 0.8, "epsilon": 1e-3}),
]


@pytest.mark.parametrize("name", ["font", "sincos", "parity", "node", "texture"])
@pytest.mark.parametrize(("trainer", "options"), VARIANTS)
def test_first_steps_match_the_reference(name, trainer, options):
    problem = lrtrain.get_problem(name, max_evals=12)
    starts = draw_numpy_starts(problem, 3)
    runs = lrtrain.train(problem, trainer, start=starts, curves=3, **options)
    for replica, start in enumerate(starts):
        expected = reference.train(problem, trainer, start, **options)
        assert runs.outcome[replica] == expected.outcome
        assert runs.grad_evals[replica] == runs.epochs[replica] == expected.grad_evals
        assert runs.error_evals[replica] == expected.error_evals
        assert runs.error[replica] == pytest.approx(expected.error, rel=1e-8)
        # Behind a saturated unit a gradient is rounding noise, and so is a secant through it.
        assert np.isclose(runs.weights[replica], expected.weights, 1e-6, 1e-7).mean() > 0.9
        assert reference.compute_error(problem, runs.weights[replica]) == pytest.approx(
            runs.error[replica]
        )
        costs, errors = np.transpose(expected.history)
        curve = errors[np.searchsorted(costs, runs.curve_costs, side="right") - 1]
        np.testing.assert_allclose(runs.curves["error"][replica], curve, rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "goal", "trainer", "grad_evals", "error_evals"),
    [
        ("font", 0.1, "global-silva-almeida", 340, 340),
        ("font", 0.01, "global-silva-almeida", 442, 442),
        ("sincos", 2, "global-silva-almeida", 277, 280),
        ("font", 0.1, "global-quickprop", 34, 34),
        ("font", 0.01, "global-quickprop", 40, 41),
        ("sincos", 2, "global-quickprop", 152, 209),
        ("font", 0.1, "global-secant", 39, 40),
        ("sincos", 2, "global-rprop", 56, 77),
    ],
)
def test_complete_runs_match_an_independent_implementation(
    name, goal, trainer, grad_evals, error_evals
):
    problem = lrtrain.get_problem(name, goal=goal)
    runs = lrtrain.train(problem, trainer, start=draw_numpy_starts(problem))
    assert runs.success.all()
    assert runs.grad_evals.mean() == pytest.approx(grad_evals, rel=0.05)
    assert runs.error_evals.mean() == pytest.approx(error_evals, rel=0.05)
    assert lrtrain.train(problem, trainer, replicas=1000, threads=2).success.mean() >= 0.99


@pytest.mark.parametrize(("trainer", "counts"), [("quickprop", (12, 15)), ("secant", (12, 13))])
def test_global_form_escapes_the_local_minimum_of_node(trainer, counts):
    plain, safeguarded = (
        lrtrain.train("node", n, start=[-2.8, 2.1]) for n in (trainer, f"global-{trainer}")
    )
    assert plain.error[0] > 0.81
    assert safeguarded.success[0]
    assert (safeguarded.grad_evals[0], safeguarded.error_evals[0]) == counts


@pytest.mark.parametrize("safeguard", ["descent", "paper"])
@pytest.mark.parametrize("trainer", GLOBAL)
def test_a_global_trainer_never_raises_the_error(trainer, safeguard):
    runs = lrtrain.train("sincos", trainer, rate=50, safeguard=safeguard, replicas=20, curves=20)
    assert (np.diff(runs.curves["error"]) <= 0).all()


@pytest.mark.parametrize("rate", [1.0, 1e300])
def test_traingdx_reverts_a_step_above_max_rise(rate):
    start = draw_numpy_starts(lrtrain.get_problem("sincos"), 3)
    runs = lrtrain.train("sincos", "traingdx", start=start, rate=rate, max_evals=4)
    assert set(runs.outcome) == {"budget"}
    np.testing.assert_array_equal(runs.weights, start)


def test_traingdx_accepts_an_uphill_step_below_max_rise():
    curves = lrtrain.train("sincos", "traingdx", max_evals=15, curves=100).curves["error"]
    assert 1 < (curves[:, 1:] / curves[:, :-1]).max() <= 1.04


def test_divergence_is_an_outcome():
    runs = lrtrain.train("sincos", "silva-almeida", rate=1e100, replicas=5, curves=5)
    assert set(runs.outcome) == {"diverged"}
    assert np.isposinf(runs.error).all()
    assert np.isposinf(runs.curves["error"][:, -1]).all()


def test_a_zero_gradient_stalls():
    problem = lrtrain.Problem([[1.0]], [[1.0]], hidden=2, activation="relu", output="relu")
    runs = lrtrain.train(problem, "global-rprop", start=-np.ones(7))
    assert (runs.outcome[0], runs.grad_evals[0], runs.error_evals[0]) == ("stalled", 1, 0)


def test_line_search_stalls_after_sixty_trials():
    start = draw_numpy_starts(lrtrain.get_problem("sincos"), 1)
    runs = lrtrain.train("sincos", "global-secant", start=start, rate=100, q=1.0001)
    assert (runs.outcome[0], runs.error_evals[0]) == ("stalled", 60)
    np.testing.assert_array_equal(runs.weights, start)


def test_start_that_meets_the_goal_has_zero_cost():
    runs = lrtrain.train("font", "rprop", goal=1000, replicas=3)
    assert runs.success.all()
    assert not runs.cost.any()
