"""The epoch that all local-rate rules use, in their plain and globally convergent forms."""

from typing import Any

import numpy as np

from lrtrain.core.problem import Problem
from lrtrain.core.rules import MAX_RISE, REJECT_UPHILL, Rule
from lrtrain.engine.compiler.compilation import call_routine, kernel
from lrtrain.engine.compiler.memory import Doubles, Struct, allocate_doubles
from lrtrain.engine.compiler.vector import LANES, pad_to_lanes, store
from lrtrain.engine.network.evaluator import (
    RUNNING,
    STALLED,
    Evaluator,
    accept_trial,
    begin_epoch,
    check_termination,
    get_objective,
    get_trial_objective,
    try_step,
)
from lrtrain.engine.solvers.globalisation import (
    Globalisation,
    create_globalisation,
    run_line_search,
    safeguard_direction,
)
from lrtrain.engine.solvers.rule_pass import RuleMemory, get_rule_routine


class LocalRateState(Struct):
    rule_routine: int
    memory: RuleMemory
    initial_rule_state: Doubles
    state_count: int
    max_rise: float
    """A step that multiplies the objective by more than this is reverted. Zero disables that."""
    is_global: int
    globalisation: Globalisation
    slope: float
    """The objective's derivative along the safeguarded direction."""


def create_local_rate_state(
    problem: Problem, rule: Rule, values: dict[str, Any], is_global: bool
) -> LocalRateState:
    """Return one replica's state on `problem`: `rule` with `values`, globalised if `is_global`."""
    row_size = pad_to_lanes(problem.weight_count)
    values = {REJECT_UPHILL.name: False, MAX_RISE.name: 0.0} | values
    initial_state = [values[item] if isinstance(item, str) else item for item in rule.state]
    return LocalRateState(
        rule_routine=get_rule_routine(rule).address,
        memory=RuleMemory(
            parameters=np.array([values[parameter.name] for parameter in rule.parameters], float),
            direction=allocate_doubles(row_size),
            previous_gradient=allocate_doubles(row_size),
            state=allocate_doubles(len(rule.state) * row_size),
        ),
        initial_rule_state=np.array(initial_state, float),
        state_count=len(rule.state),
        max_rise=1.0 if values[REJECT_UPHILL.name] else values[MAX_RISE.name],
        is_global=is_global,
        globalisation=create_globalisation(values) if is_global else Globalisation(),
    )


def check_rule_failure(rule: Rule, failed_epoch_count: int) -> None:
    """Raise RuntimeError if `rule` raised in epoch `failed_epoch_count`. Zero means none."""
    if failed_epoch_count:
        raise RuntimeError(
            f"the rule {rule.name} raised an exception at weight.epoch "
            f"{failed_epoch_count - 1}, such as for an index outside a tuple"
        )


@kernel
def reset_state(state: LocalRateState, row_size: int) -> None:
    """Reset `state`, whose rows have `row_size` doubles, for a new replica."""
    memory = state.memory
    memory.length = 0.0
    memory.error_rose = memory.taken_back = 0
    for j in range(0, row_size, LANES):
        store(memory.previous_gradient + j, 0.0)
        for item in range(state.state_count):
            store(memory.state + (item * row_size + j), state.initial_rule_state[item])


@kernel
def run_epoch(run: Evaluator, state: LocalRateState) -> int:
    """Run one epoch of `run` with `state`. Return RUNNING, or the replica's outcome."""
    outcome = prepare_epoch(run)
    if outcome != RUNNING:
        return outcome
    propose_step(run, state)
    return take_step(run, state)


@kernel
def prepare_epoch(run: Evaluator) -> int:
    """Begin an epoch of `run` and return RUNNING, or return the replica's outcome."""
    outcome = check_termination(run)
    if outcome != RUNNING:
        return outcome
    begin_epoch(run)
    return STALLED if run.gradient_square == 0 else RUNNING


@kernel
def propose_step(run: Evaluator, state: LocalRateState) -> bool:
    """Set the direction in `state` for `run`. Return False if the rule, a plug-in, raised."""
    if not call_routine(state.rule_routine, run, state.memory):
        return False
    if state.is_global:
        state.slope = safeguard_direction(run, state.globalisation, state.memory.direction)
    return True


@kernel
def take_step(run: Evaluator, state: LocalRateState) -> int:
    """Move `run` along the direction in `state`. Return RUNNING, or the replica's outcome."""
    memory, search = state.memory, state.globalisation
    if state.is_global:
        outcome = run_line_search(run, search, memory.direction, state.slope)
        if outcome != RUNNING:
            return outcome
        memory.length = search.length
    else:
        try_step(run, memory.direction, 1.0)
        memory.length = 1.0
    memory.error_rose = not get_trial_objective(run) <= get_objective(run)
    is_tolerated = get_trial_objective(run) <= state.max_rise * get_objective(run)
    memory.taken_back = state.max_rise != 0 and not is_tolerated
    if memory.taken_back:
        memory.length = 0.0
    else:
        accept_trial(run)
    return RUNNING
