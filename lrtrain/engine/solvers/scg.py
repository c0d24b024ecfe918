"""Scaled conjugate gradient (Moller, 1993)."""

import math
from typing import Any

from lrtrain.core.problem import Problem
from lrtrain.core.runs import MAX_LINE_SEARCH_TRIALS
from lrtrain.engine.compiler.compilation import Routine, kernel
from lrtrain.engine.compiler.memory import Doubles, Struct
from lrtrain.engine.network import evaluator
from lrtrain.engine.network.evaluator import BUDGET, RUNNING, STALLED, Batch, Evaluator, Solver
from lrtrain.engine.network.loss_interface import evaluate_gradient
from lrtrain.engine.network.matrix_products import dot
from lrtrain.engine.network.memory_layout import allocate_weights
from lrtrain.engine.solvers.row_arithmetic import add_multiple, set_multiple
from lrtrain.engine.solvers.stall_detection import (
    StallDetector,
    check_progress,
    record_progress,
    resolve_stall,
)

_MIN_DAMPING = 1e-100


class ScgState(Struct):
    sigma: float
    initial_damping: float
    stall_detector: StallDetector
    damping: float
    direction: Doubles
    slope: float
    """The objective's derivative along `direction`."""
    previous_gradient: Doubles
    probe_gradient: Doubles


def make_scg_solver(problem: Problem, values: dict[str, Any]) -> Solver:
    """Return a solver for `problem` with the parameter `values`."""
    state = ScgState(
        sigma=values["sigma"],
        initial_damping=values["mu"],
        stall_detector=StallDetector(ftol=values["ftol"]),
        direction=allocate_weights(problem),
        previous_gradient=allocate_weights(problem),
        probe_gradient=allocate_weights(problem),
    )
    return lambda run, batch: _train_batch(run, state, batch)


@Routine
def _train_batch(run: Evaluator, state: ScgState, batch: Batch) -> None:
    for replica in range(batch.replicas):
        evaluator.begin_replica(run, batch, replica)
        record_progress(run, state.stall_detector)
        state.damping = state.initial_damping
        outcome = RUNNING
        while outcome == RUNNING:
            outcome = _run_epoch(run, state)
        evaluator.finish_replica(run, batch, replica, resolve_stall(run, outcome))


@kernel
def _run_epoch(run: Evaluator, state: ScgState) -> int:
    outcome = check_progress(run, state.stall_detector)
    if outcome != RUNNING:
        return outcome
    evaluator.begin_epoch(run)
    _update_direction(run, state)
    square = dot(state.direction, state.direction, run.padded_weights)
    distance = state.sigma / math.sqrt(square)
    if not 0 < distance < math.inf:
        return STALLED
    curvature = (_probe_slope(run, state, distance) - state.slope) / (distance * square)
    return _take_step(run, state, curvature, square)


@kernel
def _update_direction(run: Evaluator, state: ScgState) -> None:
    """Make the direction conjugate to the last, or reset it every `weight_count` epochs."""
    gradient, direction, count = run.gradient, state.direction, run.padded_weights
    if (run.epochs - 1) % run.weight_count == 0:
        set_multiple(direction, -1.0, gradient, count)
    else:
        beta = (dot(gradient, state.previous_gradient, count) - run.gradient_square) / state.slope
        set_multiple(direction, beta, direction, count)
        add_multiple(direction, -1.0, gradient, count)
    set_multiple(state.previous_gradient, 1.0, gradient, count)
    state.slope = dot(gradient, direction, count)


@kernel
def _probe_slope(run: Evaluator, state: ScgState, length: float) -> float:
    """Return the slope at `length` along the direction, counting an error and a gradient."""
    direction, count = state.direction, run.padded_weights
    evaluator.try_step(run, direction, length)
    run.grad_evals += 1
    evaluate_gradient(run, run.trial, state.probe_gradient)
    add_multiple(state.probe_gradient, 2 * run.decay, run.trial, count)
    return dot(state.probe_gradient, direction, count)


@kernel
def _take_step(run: Evaluator, state: ScgState, curvature: float, square: float) -> int:
    """Step to the damped parabola's minimum, raising the damping until the step is not uphill."""
    for _ in range(MAX_LINE_SEARCH_TRIALS):
        if evaluator.is_budget_spent(run):
            return BUDGET
        if curvature + state.damping <= 0:
            state.damping = -2 * curvature
        damped = curvature + state.damping
        length = -state.slope / (damped * square)
        if not math.isfinite(length):
            break
        evaluator.try_step(run, state.direction, length)
        change = evaluator.get_trial_objective(run) - evaluator.get_objective(run)
        gain_ratio = 2 * change / (length * state.slope)
        if not math.isfinite(gain_ratio):
            gain_ratio = -1.0
        if gain_ratio >= 0.75:
            state.damping = max(state.damping / 4, _MIN_DAMPING)
        elif gain_ratio < 0.25:
            state.damping += damped * (1 - gain_ratio)
        if gain_ratio >= 0:
            evaluator.accept_trial(run)
            return RUNNING
    return STALLED
