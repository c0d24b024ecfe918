"""The solver of `auto`: attempts that begin with Rprop, then use L-BFGS until they stall."""

import math
from typing import Any

import numpy as np

from lrtrain.core.problem import Problem
from lrtrain.core.rules import Rule
from lrtrain.engine.compiler.compilation import Routine, kernel
from lrtrain.engine.compiler.memory import Doubles, Struct, allocate_doubles
from lrtrain.engine.compiler.vector import pad_to_lanes
from lrtrain.engine.network import evaluator
from lrtrain.engine.network.evaluator import (
    BUDGET,
    RUNNING,
    STALLED,
    SUCCESS,
    Batch,
    Evaluator,
    Solver,
)
from lrtrain.engine.network.starts import split_mix
from lrtrain.engine.solvers.lbfgs import LbfgsState, create_lbfgs_state, run_lbfgs
from lrtrain.engine.solvers.local_rate_epoch import (
    LocalRateState,
    create_local_rate_state,
    reset_state,
    run_epoch,
)
from lrtrain.engine.solvers.row_arithmetic import fill_row, set_multiple
from lrtrain.engine.solvers.stall_detection import resolve_stall

_MAX_DOUBLINGS = 3
"""Each restart doubles the damping, since most stalls follow long steps that saturate units."""


class AutoState(Struct):
    rprop: LocalRateState
    lbfgs: LbfgsState
    warmup: int
    initial_damping: float
    restarts: int
    start: Doubles
    """The initial weights of the latest attempt."""
    best: Doubles


def make_auto_solver(problem: Problem, rule: Rule, values: dict[str, Any]) -> Solver:
    """Return a solver for `problem` that warms up with `rule`. `values` include the rule's."""
    row_size = pad_to_lanes(problem.weight_count)
    state = AutoState(
        rprop=create_local_rate_state(problem, rule, values, is_global=True),
        lbfgs=create_lbfgs_state(problem, values, has_local_rates=True),
        warmup=values["warmup"],
        initial_damping=values["damping"],
        restarts=values["restarts"],
        start=allocate_doubles(row_size),
        best=allocate_doubles(row_size),
    )
    return lambda run, batch: _train_batch(run, state, batch)


@Routine
def _train_batch(run: Evaluator, state: AutoState, batch: Batch) -> None:
    for replica in range(batch.replicas):
        evaluator.begin_replica(run, batch, replica)
        set_multiple(state.start, 1.0, run.weights, run.padded_weights)
        outcome = resolve_stall(run, _train_replica(run, state))
        evaluator.finish_replica(run, batch, replica, outcome)


@kernel
def _train_replica(run: Evaluator, state: AutoState) -> int:
    restarts, best_objective, max_evals = 0, math.inf, run.max_evals
    while True:
        state.lbfgs.damping = state.initial_damping * (1 << min(restarts, _MAX_DOUBLINGS))
        outcome = _run_attempt(run, state)
        if evaluator.get_objective(run) <= best_objective:
            best_objective = evaluator.get_objective(run)
            set_multiple(state.best, 1.0, run.weights, run.padded_weights)
        run.max_evals = max_evals - 1  # one is reserved for the return to the best weights
        can_restart = state.restarts and outcome == STALLED
        if not (can_restart and evaluator.check_termination(run) == RUNNING):
            break
        _flip_signs(run, state.start, restarts)
        _move_to(run, state.start)
        restarts += 1
    run.max_evals = max_evals
    if restarts == 0 or outcome == SUCCESS:
        return outcome
    _move_to(run, state.best)
    return BUDGET


@kernel
def _run_attempt(run: Evaluator, state: AutoState) -> int:
    reset_state(state.rprop, run.padded_weights)
    for _ in range(state.warmup):
        outcome = run_epoch(run, state.rprop)
        if outcome != RUNNING:
            return outcome
    return run_lbfgs(run, state.lbfgs)


@kernel
def _flip_signs(run: Evaluator, start: Doubles, restart: int) -> None:
    """Every initialiser is symmetric about zero, so the result has the distribution of a start."""
    for j in range(run.weight_count):
        if split_mix(np.uint64(run.seed), restart * run.weight_count + j) & np.uint64(1):
            start[j] = -start[j]


@kernel
def _move_to(run: Evaluator, point: Doubles) -> None:
    """Set the weights to `point`, at the cost of one error evaluation."""
    fill_row(run.weights, 0.0, run.padded_weights)
    evaluator.try_step(run, point, 1.0)
    evaluator.accept_trial(run)
