"""Limited-memory BFGS (Liu and Nocedal, 1989), on the line search of the global trainers."""

import math
from typing import Any

from lrtrain.core.problem import Problem
from lrtrain.engine.compiler.compilation import Routine, kernel
from lrtrain.engine.compiler.memory import Doubles, Struct, allocate_doubles
from lrtrain.engine.compiler.vector import (
    LANES,
    broadcast,
    fma,
    load,
    pad_to_lanes,
    sqrt,
    store,
    sum_lanes,
)
from lrtrain.engine.network import evaluator
from lrtrain.engine.network.evaluator import RUNNING, STALLED, Batch, Evaluator, Solver
from lrtrain.engine.network.matrix_products import dot
from lrtrain.engine.solvers.globalisation import (
    Globalisation,
    create_globalisation,
    run_line_search,
)
from lrtrain.engine.solvers.row_arithmetic import add_multiple, fill_row, set_multiple
from lrtrain.engine.solvers.stall_detection import (
    StallDetector,
    check_progress,
    record_progress,
    resolve_stall,
)

_SQUARE_DECAY = 0.75
_SQUARE_FLOOR = 0.03
"""A fraction of the mean over the weights. It bounds the rate of a weight with zero gradient."""


class LbfgsState(Struct):
    search: Globalisation
    stall_detector: StallDetector
    has_local_rates: int
    boost: float
    damping: float
    """`damping` times the gradient norm is added to the curvature, in every direction."""
    memory: int
    steps: Doubles
    """A ring buffer of `memory` padded rows. `changes` has the gradient's change over each step."""
    changes: Doubles
    curvatures: Doubles
    """The dot product of each step and its gradient change."""
    coefficients: Doubles
    pair_count: int
    """The number of pairs stored so far, including those that were overwritten."""
    squares: Doubles
    rates: Doubles
    scale: float
    """The initial inverse Hessian is the diagonal matrix `scale * rates`."""
    direction: Doubles
    previous_gradient: Doubles


def make_lbfgs_solver(problem: Problem, values: dict[str, Any]) -> Solver:
    """Return a solver for `problem`. `values` include the parameters of the line search."""
    state = create_lbfgs_state(problem, values, has_local_rates=False)
    return lambda run, batch: _train_batch(run, state, batch)


def create_lbfgs_state(
    problem: Problem, values: dict[str, Any], has_local_rates: bool
) -> LbfgsState:
    """Return the state for `problem` and `values`, preconditioned if `has_local_rates`."""
    row_size, memory = pad_to_lanes(problem.weight_count), values["memory"]
    return LbfgsState(
        search=create_globalisation(values),
        stall_detector=StallDetector(ftol=values["ftol"]),
        has_local_rates=has_local_rates,
        boost=values.get("boost", 1.0),
        memory=memory,
        steps=allocate_doubles(memory * row_size),
        changes=allocate_doubles(memory * row_size),
        curvatures=allocate_doubles(memory),
        coefficients=allocate_doubles(memory),
        squares=allocate_doubles(row_size),
        rates=allocate_doubles(row_size),
        direction=allocate_doubles(row_size),
        previous_gradient=allocate_doubles(row_size),
    )


@Routine
def _train_batch(run: Evaluator, state: LbfgsState, batch: Batch) -> None:
    for replica in range(batch.replicas):
        evaluator.begin_replica(run, batch, replica)
        evaluator.finish_replica(run, batch, replica, resolve_stall(run, run_lbfgs(run, state)))


@kernel
def run_lbfgs(run: Evaluator, state: LbfgsState) -> int:
    """Train `run` from its current weights, clearing `state` first, and return the outcome."""
    count, first_epoch = run.padded_weights, run.epochs + 1
    state.pair_count = 0
    fill_row(state.squares, 0.0, count)
    fill_row(state.rates, 1.0, count)
    record_progress(run, state.stall_detector)
    while True:
        outcome = check_progress(run, state.stall_detector)
        if outcome != RUNNING:
            return outcome
        evaluator.begin_epoch(run)
        if state.has_local_rates:
            _update_rates(run, state)
        if run.epochs > first_epoch:
            _store_pair(run, state)
        set_multiple(state.previous_gradient, 1.0, run.gradient, count)
        _choose_direction(run, state)
        _limit_direction(state.direction, state.search.max_step, count)
        slope = dot(run.gradient, state.direction, count)
        if not slope < 0:
            return STALLED
        outcome = run_line_search(run, state.search, state.direction, slope)
        if outcome != RUNNING:
            return outcome
        evaluator.accept_trial(run)


@kernel
def _update_rates(run: Evaluator, state: LbfgsState) -> None:
    """Set each rate to the inverse root of its weight's recent part of the squared gradient."""
    gradient, squares, count = run.gradient, state.squares, run.padded_weights
    total, normaliser = broadcast(0.0), 1 / run.gradient_square
    for j in range(0, count, LANES):
        component = load(gradient + j)
        square = fma(component * component, normaliser, load(squares + j) * _SQUARE_DECAY)
        store(squares + j, square)
        total = total + square
    floor = _SQUARE_FLOOR * sum_lanes(total) / run.weight_count
    for j in range(0, count, LANES):
        store(state.rates + j, broadcast(1.0) / sqrt(load(squares + j) + floor))


@kernel
def _store_pair(run: Evaluator, state: LbfgsState) -> None:
    """Store the last step only if its curvature is positive, so that every direction descends."""
    count, length, change = run.padded_weights, state.search.length, state.previous_gradient
    weighted_square = broadcast(0.0)
    damping_factor = state.damping * math.sqrt(run.gradient_square) * length
    for j in range(0, count, LANES):
        undamped = load(run.gradient + j) - load(change + j)
        difference = fma(load(state.direction + j), damping_factor, undamped)
        store(change + j, difference)
        weighted_square = fma(difference * difference, load(state.rates + j), weighted_square)
    curvature = length * dot(state.direction, change, count)
    if curvature > 0:
        slot = state.pair_count % state.memory
        set_multiple(state.steps + slot * count, length, state.direction, count)
        set_multiple(state.changes + slot * count, 1.0, change, count)
        state.curvatures[slot] = curvature
        state.scale = state.boost * curvature / sum_lanes(weighted_square)
        state.pair_count += 1


@kernel
def _choose_direction(run: Evaluator, state: LbfgsState) -> None:
    """Run the two-loop recursion. Each pass adds one pair's term and begins the next pair's."""
    count, direction = run.padded_weights, state.direction
    used_count = min(state.pair_count, state.memory)
    set_multiple(direction, -1.0, run.gradient, count)
    slot, factor, row = state.pair_count % state.memory, 0.0, state.rates
    for _ in range(used_count):
        slot = (slot or state.memory) - 1
        product = _add_then_dot(direction, factor, row, state.steps + slot * count, count)
        state.coefficients[slot] = product / state.curvatures[slot]
        factor, row = -state.coefficients[slot], state.changes + slot * count
    for j in range(0, count, LANES):
        term = fma(load(row + j), factor, load(direction + j))
        store(direction + j, term * load(state.rates + j))
    scale = state.scale if used_count else 1 / math.sqrt(dot(direction, direction, count))
    set_multiple(direction, scale, direction, count)
    factor = 0.0
    for _ in range(used_count):
        product = _add_then_dot(direction, factor, row, state.changes + slot * count, count)
        factor = state.coefficients[slot] - product / state.curvatures[slot]
        row = state.steps + slot * count
        slot = slot + 1 if slot + 1 < state.memory else 0
    add_multiple(direction, factor, row, count)


@kernel
def _add_then_dot(out: Doubles, factor: float, row: Doubles, other: Doubles, count: int) -> float:
    total = broadcast(0.0)
    for j in range(0, count, LANES):
        value = fma(load(row + j), factor, load(out + j))
        store(out + j, value)
        total = fma(load(other + j), value, total)
    return sum_lanes(total)


@kernel
def _limit_direction(direction: Doubles, limit: float, count: int) -> None:
    """Scale `direction` down so that no component exceeds `limit`."""
    if dot(direction, direction, count) <= limit * limit:  # the common case, and a cheaper test
        return
    largest = limit
    for j in range(count):
        largest = max(largest, abs(direction[j]))
    if largest > limit:
        set_multiple(direction, limit / largest, direction, count)
