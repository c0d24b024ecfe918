"""The paper's trainers in JAX, with our stopping rule and counts, for one replica at a time.

As in lrtrain, the outputs of the accepted trial point are reused for the next gradient.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import peers

jax.config.update("jax_enable_x64", True)


class Point(NamedTuple):
    weights: Any
    outputs: Any
    error: Any


class State(NamedTuple):
    point: Point
    previous_gradient: Any
    memory: Any
    """A rule's rates, or else its last step."""
    grad_evals: Any
    error_evals: Any
    stalled: Any


def propose_silva_almeida(gradient, previous, rates, values):
    agreement = gradient * previous
    rates = rates * jnp.where(agreement > 0, values["u"], jnp.where(agreement < 0, values["d"], 1))
    return -rates * gradient, rates


def propose_secant(gradient, previous, step, values, fahlman=False):
    ratio, growth = gradient / (previous - gradient), values["growth"]
    descent_step, direction = -values["rate"] * gradient, jnp.clip(ratio, -growth, growth) * step
    if fahlman:
        factor = jnp.where((ratio < 0) | (ratio > growth), growth, ratio)
        direction = jnp.where(gradient * step < 0, factor * step + descent_step, direction)
    return jnp.where((step == 0) | (previous == gradient), descent_step, direction), step


def propose_rprop(gradient, previous, sizes, values):
    agreement = gradient * previous
    increased = jnp.where(
        agreement > 0, jnp.minimum(values["u"] * sizes, values["max_size"]), sizes
    )
    sizes = jnp.where(
        agreement < 0, jnp.maximum(values["d"] * sizes, values["min_size"]), increased
    )
    return jnp.where(agreement < 0, 0.0, -sizes * jnp.sign(gradient)), sizes


RULES_WITH_RATES = ("silva-almeida", "rprop")
RULES = {
    "rprop": propose_rprop,
    "silva-almeida": propose_silva_almeida,
    "secant": propose_secant,
    "quickprop": lambda *arguments: propose_secant(*arguments, fahlman=True),
}


def apply_safeguard(direction, gradient, epoch, values):
    limit = values["max_step"]
    direction = jnp.clip(jnp.where(direction * gradient > 0, -direction, direction), -limit, limit)
    if values["safeguard"] == "paper":
        order = (jnp.arange(len(gradient)) - epoch) % len(gradient)
        index = jnp.where(gradient == 0, len(gradient), order).argmin()
        corrected = direction.at[index].add(values["delta"] - direction.sum())
        direction = jnp.where(gradient @ corrected < 0, corrected, direction)
    step_norm, gradient_norm = jnp.linalg.norm(direction), jnp.linalg.norm(gradient)
    slope = gradient @ direction
    descends = (
        (slope < 0)
        & (-slope >= 1e-6 * gradient_norm * step_norm)
        & (step_norm >= 1e-6 * gradient_norm)
    )
    return jnp.where(descends, direction, jnp.clip(-values["rate"] * gradient, -limit, limit))


def make_replica_trainer(problem, trainer, values):
    """Return a function that maps initial weights and a goal to success and evaluation counts."""
    name = trainer.removeprefix("global-")

    def get_layers(weights):
        return [array[0] for array in peers.unflatten_weights(weights[None], problem.shape)]

    def evaluate_point(weights):
        outputs = peers.compute_outputs(jnp, problem, get_layers(weights))
        return Point(weights, outputs, ((outputs[-1] - problem.y) ** 2).sum())

    def has_succeeded(point, goal):
        if problem.goal_metric == "sse":
            return point.error <= goal
        return (point.outputs[-1].argmax(1) != problem.y.argmax(1)).mean() <= goal

    def should_continue(state, goal):
        has_failed = state.stalled | ~jnp.isfinite(state.point.error)
        has_ended = has_succeeded(state.point, goal) | has_failed
        return ~has_ended & (state.error_evals < problem.max_evals)

    def run_line_search(state, direction, slope):
        def satisfies_armijo(trial, length):
            return trial.error <= state.point.error + values["armijo"] * length * slope

        def must_shorten(search):
            trial, length, count = search
            has_budget = (count < 60) & (state.error_evals + count < problem.max_evals)
            return ~satisfies_armijo(trial, length) & has_budget

        def shorten_step(search):
            length = search[1] / values["q"]
            return evaluate_point(state.point.weights + length * direction), length, search[2] + 1

        initial = evaluate_point(state.point.weights + direction), 1.0, 1
        trial, length, count = jax.lax.while_loop(must_shorten, shorten_step, initial)
        return trial, length, count, ~satisfies_armijo(trial, length)

    def run_epoch(state):
        parts = peers.compute_gradients(
            jnp, problem, get_layers(state.point.weights), state.point.outputs
        )
        gradient = jnp.concatenate([part.T.ravel() for part in parts])
        direction, memory = RULES[name](gradient, state.previous_gradient, state.memory, values)
        if name == trainer:
            point, length, count, stalled = (
                evaluate_point(state.point.weights + direction),
                1.0,
                1,
                False,
            )
        else:
            direction = apply_safeguard(direction, gradient, state.grad_evals, values)
            point, length, count, stalled = run_line_search(state, direction, gradient @ direction)
        memory = memory if name in RULES_WITH_RATES else length * direction
        counts = state.grad_evals + 1, state.error_evals + count
        next_previous = gradient
        if name == "rprop":
            next_previous = jnp.where(gradient * state.previous_gradient < 0, 0.0, gradient)
        return State(point, next_previous, memory, *counts, stalled | (gradient @ gradient == 0))

    def train_replica(start, goal):
        memory = jnp.full_like(start, values["rate"] if name in RULES_WITH_RATES else 0.0)
        initial = State(evaluate_point(start), jnp.zeros_like(start), memory, 0, 0, False)
        final = jax.lax.while_loop(lambda state: should_continue(state, goal), run_epoch, initial)
        return has_succeeded(final.point, goal), final.grad_evals, final.error_evals

    return train_replica


def compile_vmap(*arguments):
    return jax.jit(jax.vmap(make_replica_trainer(*arguments), (0, None)))


def compile_map(*arguments):
    train_replica = make_replica_trainer(*arguments)
    return jax.jit(
        lambda starts, goal: jax.lax.map(lambda start: train_replica(start, goal), starts)
    )
