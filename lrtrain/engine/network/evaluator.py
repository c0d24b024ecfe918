"""The evaluator, through which every solver evaluates and moves a replica's weights.

It owns the current weights and a trial point, counts evaluations, applies the goal and the budget,
records curves and polls the cancellation flag. A solver only chooses the next trial point.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from lrtrain.core.problem import Problem
from lrtrain.core.runs import (
    CURVE_POINTS,
    GRADIENT_COST,
    PATH_LEADING_COLUMNS,
    Integers,
    Outcome,
    compute_curve_costs,
    get_budget,
)
from lrtrain.engine.compiler.compilation import kernel
from lrtrain.engine.compiler.memory import Doubles, Indices, Struct, get_numba_type
from lrtrain.engine.compiler.vector import LANES, load, pad_to_lanes, store
from lrtrain.engine.network.loss_interface import (
    NetworkLoss,
    create_loss_fields,
    evaluate_error,
    evaluate_gradient,
    evaluate_metric,
)
from lrtrain.engine.network.matrix_products import dot
from lrtrain.engine.network.memory_layout import allocate_weights, create_network

SUCCESS, BUDGET, STALLED, DIVERGED, CONVERGED = map(int, Outcome)
RUNNING = -1
_PATH_HEAD_SIZE = len(PATH_LEADING_COLUMNS)

_CLOCK = time.CLOCK_MONOTONIC
_clock_gettime = types.ExternalFunction(
    "clock_gettime", types.int32(types.int32, get_numba_type(Indices))
)


class Batch(Struct):
    """Replicas to train, and their result arrays, with one entry or one row for each replica."""

    replicas: int
    weights: Doubles
    """The initial weights, which are overwritten by the final weights."""
    outcome: Indices
    epochs: Indices
    grad_evals: Indices
    error_evals: Indices
    error: Doubles
    goal_metric: Doubles
    tracked: Doubles
    seconds: Doubles
    curves: Doubles
    """For each replica, a row for the error and one for each tracked quantity."""
    replicas_with_curves: int
    path: Doubles
    """One replica's row per point: `PATH_LEADING_COLUMNS`, tracked values and weights."""


class Evaluator(NetworkLoss):
    weight_count: int
    padded_weights: int
    goal: float
    max_epochs: int
    max_evals: int
    cancelled: Indices
    curve_costs: Indices
    clock: Indices
    tracked_count: int
    keeps_path: int
    decay: float
    """Solvers minimise the objective: the error plus `decay` times the summed squared weights."""
    # The remaining fields describe the current replica.
    seed: int
    """The seed of a solver's random choices. It depends only on the initial weights."""
    weights: Doubles
    error: float
    weight_square: float
    """The summed squared weights, computed only if `decay` is not zero."""
    metric: float
    tracked: Doubles
    trial: Doubles
    trial_error: float
    trial_weight_square: float
    trial_metric: float
    gradient: Doubles
    gradient_square: float
    gradient_is_current: int
    epochs: int
    grad_evals: int
    error_evals: int
    curve: Doubles
    curve_point: int
    path: Doubles
    path_rows: int
    start_time: float


Solver = Callable[[Evaluator, Batch], None]
"""Trains a batch. It owns working memory for one evaluator."""


def create_evaluator(
    problem: Problem, tracked_count: int, cancelled: Integers, keeps_path: bool, team_size: int
) -> Evaluator:
    """Return an evaluator of `problem` for `team_size` threads, which polls the flag `cancelled`.

    It records `tracked_count` values of the solver, and every accepted point if `keeps_path`.
    """
    return Evaluator(
        **get_stopping_fields(problem),
        **create_loss_fields(problem, team_size),
        weight_count=problem.weight_count,
        padded_weights=pad_to_lanes(problem.weight_count),
        cancelled=cancelled,
        clock=np.zeros(2, np.int64),
        tracked_count=tracked_count,
        keeps_path=keeps_path,
        decay=problem.decay,
        tracked=np.zeros(tracked_count),
        **_allocate_weight_fields(problem),
    )


def clone_evaluator(run: Evaluator, problem: Problem) -> Evaluator:
    """Return a copy of `run` with separate memory, for a second replica of `problem`."""
    routines = {name: getattr(run.c_value, name) for name in ("error_routine", "gradient_routine")}
    unshared = {"network": create_network(problem), "tracked": run.field_values["tracked"].copy()}
    return Evaluator(**run.field_values | routines | unshared | _allocate_weight_fields(problem))


def _allocate_weight_fields(problem: Problem) -> dict[str, Any]:
    return {name: allocate_weights(problem) for name in ("weights", "trial", "gradient")}


def get_stopping_fields(problem: Problem) -> dict[str, Any]:
    """Return the evaluator's fields that depend on the goal and the budget of `problem`."""
    max_epochs, max_evals = get_budget(problem)
    return {
        "goal": -math.inf if problem.goal is None else problem.goal,
        "max_epochs": max_epochs,
        "max_evals": max_evals,
        "curve_costs": compute_curve_costs(problem),
    }


@kernel
def begin_replica(run: Evaluator, batch: Batch, replica: int) -> None:
    """Move `run` to the initial weights of `replica` in `batch`. This evaluation is not counted."""
    run.start_time = read_clock(run)
    run.epochs = run.grad_evals = run.error_evals = 0
    run.curve = batch.curves
    run.curve_point = CURVE_POINTS
    if replica < batch.replicas_with_curves:
        run.curve = batch.curves + replica * (1 + run.tracked_count) * CURVE_POINTS
        run.curve_point = 0
    for i in range(run.tracked_count):
        run.tracked[i] = math.nan
    run.path, run.path_rows = batch.path, 0
    _copy_weights(run, batch.weights + replica * run.weight_count, run.trial)
    _evaluate_trial(run)
    run.seed = int(np.float64(run.trial[0]).view(np.int64))
    accept_trial(run)


@kernel
def get_objective(run: Evaluator) -> float:
    """Return the objective at the current weights of `run`."""
    return run.error + run.decay * run.weight_square


@kernel
def get_trial_objective(run: Evaluator) -> float:
    """Return the objective at the trial point of `run`."""
    return run.trial_error + run.decay * run.trial_weight_square


@kernel
def check_termination(run: Evaluator) -> int:
    """Return the outcome if the replica in `run` must stop, else RUNNING."""
    if not math.isfinite(run.error):
        return DIVERGED
    if run.metric <= run.goal:
        return SUCCESS
    if run.epochs >= run.max_epochs or is_budget_spent(run):
        return BUDGET
    return RUNNING


@kernel
def is_budget_spent(run: Evaluator) -> bool:
    """Return whether `run` has spent its evaluations, or is cancelled and will be discarded."""
    return run.error_evals >= run.max_evals or is_cancelled(run)


@kernel
def begin_epoch(run: Evaluator) -> None:
    """Count an epoch and a gradient in `run`, and compute the objective's gradient.

    The network still holds the outputs of the accepted trial, so there is no forward pass. If no
    trial was accepted, the weights and their gradient are unchanged.
    """
    run.epochs += 1
    run.grad_evals += 1
    if not run.gradient_is_current:
        run.gradient_square = evaluate_gradient(run, run.weights, run.gradient)
        run.gradient_is_current = 1
        if run.decay:
            weights, gradient, count = run.weights, run.gradient, run.padded_weights
            for j in range(0, count, LANES):
                store(gradient + j, load(gradient + j) + load(weights + j) * (2 * run.decay))
            run.gradient_square = dot(gradient, gradient, count)


@kernel
def restore_outputs(run: Evaluator) -> None:
    """Recompute the network's outputs at the current weights of `run`, after rejected trials."""
    evaluate_error(run, run.weights)
    run.gradient_is_current = 0


@kernel
def try_step(run: Evaluator, direction: Doubles, length: float) -> None:
    """Count and evaluate the trial point `run.weights + length * direction`."""
    weights, trial = run.weights, run.trial
    for j in range(0, run.padded_weights, LANES):
        store(trial + j, load(weights + j) + load(direction + j) * length)
    run.error_evals += 1
    _evaluate_trial(run)


@kernel
def accept_trial(run: Evaluator) -> None:
    """Make the trial point of `run` its current weights, and extend the curves and the path."""
    cost = GRADIENT_COST * run.grad_evals + run.error_evals
    while run.curve_point < CURVE_POINTS and run.curve_costs[run.curve_point] < cost:
        _record_curve_point(run)
    run.weights, run.trial = run.trial, run.weights
    run.error, run.metric = run.trial_error, run.trial_metric
    run.weight_square = run.trial_weight_square
    run.gradient_is_current = 0
    if run.keeps_path:
        _extend_path(run, cost)


@kernel
def finish_replica(run: Evaluator, batch: Batch, replica: int, outcome: int) -> None:
    """Write `outcome` and the results of `run` to the row `replica` of `batch`."""
    if outcome == DIVERGED:
        run.error, run.metric = math.inf, math.nan
    while run.curve_point < CURVE_POINTS:
        _record_curve_point(run)
    for i in range(run.tracked_count):
        batch.tracked[replica * run.tracked_count + i] = run.tracked[i]
    if run.keeps_path:
        _close_path_row(run)
    _copy_weights(run, run.weights, batch.weights + replica * run.weight_count)
    batch.outcome[replica] = outcome
    batch.epochs[replica] = run.epochs
    batch.grad_evals[replica] = run.grad_evals
    batch.error_evals[replica] = run.error_evals
    batch.error[replica] = run.error
    batch.goal_metric[replica] = run.metric
    batch.seconds[replica] = read_clock(run) - run.start_time


@kernel
def _record_curve_point(run: Evaluator) -> None:
    point = run.curve + run.curve_point
    point[0] = run.error
    for i in range(run.tracked_count):
        point[(1 + i) * CURVE_POINTS] = run.tracked[i]
    run.curve_point += 1


@kernel
def _extend_path(run: Evaluator, cost: int) -> None:
    if run.path_rows:
        _close_path_row(run)
    row = run.path
    row[0], row[1], row[2] = run.epochs, cost, run.error
    _copy_weights(run, run.weights, row + (_PATH_HEAD_SIZE + run.tracked_count))
    run.path_rows += 1


@kernel
def _close_path_row(run: Evaluator) -> None:
    """A solver updates its tracked values after a step, so they are written last."""
    for i in range(run.tracked_count):
        run.path[_PATH_HEAD_SIZE + i] = run.tracked[i]
    run.path = run.path + (_PATH_HEAD_SIZE + run.tracked_count + run.weight_count)


@kernel
def _copy_weights(run: Evaluator, source: Doubles, target: Doubles) -> None:
    for j in range(run.weight_count):
        target[j] = source[j]


@kernel
def _evaluate_trial(run: Evaluator) -> None:
    run.trial_error = evaluate_error(run, run.trial)
    run.trial_metric = run.trial_error
    if run.decay:
        run.trial_weight_square = dot(run.trial, run.trial, run.padded_weights)
    if run.metric_routine:
        run.trial_metric = evaluate_metric(run)


@kernel
def is_cancelled(run: Evaluator) -> bool:
    """Return whether the cancellation flag of `run` is set."""
    return run.cancelled[0] != 0


@kernel
def read_clock(run: Evaluator) -> float:
    """Return the monotonic time in seconds, using the scratch memory of `run`."""
    _clock_gettime(_CLOCK, run.clock)
    return run.clock[0] + 1e-9 * run.clock[1]
