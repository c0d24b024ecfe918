import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import lrtrain
from lrtrain.core.problem import ACTIVATIONS
from lrtrain.engine.network import memory_layout, memory_plan, network_kernels
from lrtrain.engine.solvers import local_rate_epoch
from tests.lrtrain import reference
from tests.lrtrain.network_cases import allocate_guarded, problems_and_weights


def evaluate_network(problem, weights):
    memory = memory_layout.create_network(problem)
    point, gradient = (
        memory_layout.allocate_weights(problem),
        memory_layout.allocate_weights(problem),
    )
    point[: len(weights)] = weights
    error = network_kernels.compute_error(memory, point)
    square = network_kernels.compute_gradient(memory, point, gradient)
    return error, gradient[: len(weights)], square, network_kernels.compute_misclassified(memory)


@given(problems_and_weights())
def test_routines_match_the_reference(case):
    error, gradient, square, misclassified = evaluate_network(*case)
    expected = reference.compute_gradient(*case)
    assert error == pytest.approx(reference.compute_error(*case), rel=1e-12)
    np.testing.assert_allclose(gradient, expected, rtol=0, atol=1e-12 * abs(expected).max())
    assert square == pytest.approx(expected @ expected, rel=1e-11)
    assert misclassified == reference.compute_misclassified(*case)


@given(problems_and_weights())
def test_results_are_independent_of_prefetching(case):
    expected = evaluate_network(*case)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory_plan, "_CACHED_DOUBLES", 0)
        patch.setattr(memory_layout, "get_plan", memory_plan.get_plan.__wrapped__)
        np.testing.assert_equal(evaluate_network(*case), expected)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_gradient_matches_finite_differences(activation):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(11, 5)), rng.normal(size=(11, 2))
    problem = lrtrain.Problem(x, y, hidden="4x3", activation=activation, output="tanh")
    weights = rng.uniform(-1, 1, problem.weight_count)
    differences = [
        (
            evaluate_network(problem, weights + step)[0]
            - evaluate_network(problem, weights - step)[0]
        )
        / 2e-6
        for step in 1e-6 * np.eye(len(weights))
    ]
    np.testing.assert_allclose(evaluate_network(problem, weights)[1], differences, atol=1e-7)


@pytest.mark.parametrize(("output", "function"), [("logistic", expit), ("tanh", np.tanh)])
def test_activations_are_accurate_over_their_full_range(output, function):
    sizes = np.concatenate([np.geomspace(1e-100, 300, 300), np.linspace(0, 3, 300), [1e9, 1e308]])
    problem = lrtrain.Problem([[1]], [[0]], hidden=0, bias=False, output=output)
    for net in [*sizes, *-sizes]:
        unit = np.sqrt(evaluate_network(problem, [net])[0])
        assert unit == pytest.approx(abs(function(net)), rel=1e-15, abs=1e-150)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_propagate_nan(activation):
    problem = lrtrain.Problem([[1]], [[0]], hidden=1, activation=activation, bias=False)
    assert np.isnan(evaluate_network(problem, [np.nan, 1])[0])


@given(problems_and_weights(), st.sampled_from(list(lrtrain.TRAINERS)), st.booleans())
def test_routines_access_no_memory_out_of_bounds(case, trainer, at_end):
    problem, start = case
    expected = lrtrain.train(problem, trainer, start=start, max_evals=4)
    with pytest.MonkeyPatch.context() as patch:
        for module in (memory_layout, local_rate_epoch):
            patch.setattr(module, "allocate_doubles", lambda count: allocate_guarded(count, at_end))
        guarded = lrtrain.train(problem, trainer, start=start, max_evals=4)
    np.testing.assert_array_equal(guarded.weights, expected.weights)
