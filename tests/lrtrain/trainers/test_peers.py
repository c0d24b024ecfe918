"""Compare the rules with Optax's implementations."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import lrtrain
from tests.lrtrain import reference
from tests.lrtrain.network_cases import draw_numpy_starts

PROBLEM = lrtrain.get_problem("parity", max_epochs=25)


def train_with_optax(optimizer, options, weights):
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    transformation = getattr(optax, optimizer)(**options)
    state = transformation.init(weights)
    for _ in range(PROBLEM.max_epochs):
        step, state = transformation.update(reference.compute_gradient(PROBLEM, weights), state)
        if optimizer == "rprop":  # Optax 0.2.9 returns its step one update late
            step = -state[0].prev_updates
        weights = weights + np.asarray(step)
    return weights


@pytest.mark.parametrize(
    ("trainer", "optimizer", "options"),
    [
        ("momentum", "sgd", {"learning_rate": 0.01, "momentum": 0.9}),
        ("adam", "adam", {"learning_rate": 0.01}),
        ("irprop-minus", "rprop", {"learning_rate": 0.1}),
    ],
)
def test_rule_matches_optax(trainer, optimizer, options):
    (start,) = draw_numpy_starts(PROBLEM, 1)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # after JAX, Ray's forks may hang
        weights = pool.submit(train_with_optax, optimizer, options, start).result()
    runs = lrtrain.train(PROBLEM, trainer, start=start)
    np.testing.assert_allclose(runs.weights[0], weights, rtol=1e-9)
