"""Silva-Almeida in batched NumPy and JAX, with one forward and one backward pass per epoch.

Each trainer takes the same initial weights and returns the final errors.
"""

from itertools import pairwise

import numpy as np

RATE, UP, DOWN = 0.001, 1.02, 0.5


def unflatten_weights(starts, shape):
    """Return each layer's matrices (replicas, inputs, units) and biases (replicas, 1, units)."""
    arrays, offset = [], 0
    for inputs, units in pairwise(shape):
        matrix = starts[:, offset : offset + units * inputs].reshape(-1, units, inputs)
        offset += units * inputs
        arrays += [matrix.swapaxes(1, 2).copy(), starts[:, None, offset : offset + units].copy()]
        offset += units
    return arrays


def compute_outputs(xp, problem, weights):
    """Return each layer's outputs."""

    def logistic(net):
        return 1 / (1 + xp.exp(-net))

    functions = {"logistic": logistic, "tanh": xp.tanh, "linear": lambda net: net}
    values = [problem.x]
    for activation, matrix, biases in zip(
        list_activations(problem), weights[::2], weights[1::2], strict=True
    ):
        values.append(functions[activation](values[-1] @ matrix + biases))
    return values[1:]


def list_activations(problem):
    return [problem.activation] * (len(problem.shape) - 2) + [problem.output]


def compute_gradients(xp, problem, weights, outputs=None):
    derivatives = {
        "logistic": lambda a: a * (1 - a),
        "tanh": lambda a: 1 - a * a,
        "linear": lambda a: 1,
    }
    values = [problem.x, *(outputs or compute_outputs(xp, problem, weights))]
    gradients, upstream = [], 2 * (values[-1] - problem.y)
    for index, activation in reversed(list(enumerate(list_activations(problem)))):
        deltas = upstream * derivatives[activation](values[index + 1])
        gradients[:0] = values[index].swapaxes(-1, -2) @ deltas, deltas.sum(-2, keepdims=True)
        upstream = deltas @ weights[2 * index].swapaxes(-1, -2) if index else None
    return gradients


def run_epoch(xp, problem, state):
    weights, rates, previous = state
    current = compute_gradients(xp, problem, weights)
    agreements = [g * p for g, p in zip(current, previous, strict=True)]
    rates = [
        rate * xp.where(agreement > 0, UP, xp.where(agreement < 0, DOWN, 1.0))
        for rate, agreement in zip(rates, agreements, strict=True)
    ]
    return (
        [w - rate * g for w, rate, g in zip(weights, rates, current, strict=True)],
        rates,
        current,
    )


def create_state(xp, weights, rate):
    return weights, [xp.full_like(w, rate) for w in weights], [xp.zeros_like(w) for w in weights]


def compute_error(xp, problem, weights):
    return ((compute_outputs(xp, problem, weights)[-1] - problem.y) ** 2).sum((-2, -1))


def make_numpy_trainer(problem, epochs, rate):
    def train_weights(weights):
        state = create_state(np, weights, rate)
        for _ in range(epochs):
            state = run_epoch(np, problem, state)
        return compute_error(np, problem, state[0])

    return train_weights


def make_jax_vmap_trainer(problem, epochs, rate):
    import jax

    return _make_blocking(jax.jit(jax.vmap(_make_jax_replica(problem, epochs, rate))))


def make_jax_map_trainer(problem, epochs, rate):
    import jax

    replica = _make_jax_replica(problem, epochs, rate)
    return _make_blocking(jax.jit(lambda weights: jax.lax.map(replica, weights)))


def _make_jax_replica(problem, epochs, rate):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def train_weights(weights):
        state = jax.lax.fori_loop(
            0,
            epochs,
            lambda _, state: run_epoch(jnp, problem, state),
            create_state(jnp, weights, rate),
        )
        return compute_error(jnp, problem, state[0])

    return train_weights


def _make_blocking(function):
    return lambda weights: np.asarray(function(weights))


PEERS = {
    "NumPy, batched": make_numpy_trainer,
    "JAX vmap": make_jax_vmap_trainer,
    "JAX map": make_jax_map_trainer,
}
