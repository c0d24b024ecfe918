"""Train a batch of local-rate replicas on one thread.

A small network's epoch is one chain of dependent operations. Two replicas are therefore interleaved
at each phase of the epoch, so that the CPU overlaps their latencies.
"""

from functools import partial
from typing import Any

from lrtrain.core.problem import Problem
from lrtrain.core.rules import Rule
from lrtrain.engine.compiler.compilation import Routine, kernel
from lrtrain.engine.compiler.memory import Struct, pack_structs
from lrtrain.engine.network import evaluator
from lrtrain.engine.network.evaluator import RUNNING, Batch, Evaluator, Solver
from lrtrain.engine.solvers.local_rate_epoch import (
    LocalRateState,
    check_rule_failure,
    create_local_rate_state,
    prepare_epoch,
    propose_step,
    reset_state,
    take_step,
)

_MAX_PRODUCTS = 600
"""The limit on weights times patterns. One replica of a larger network saturates the CPU."""
_MIN_REPLICAS = 32
"""A smaller batch does not amortise the allocation of a second replica's memory."""


class ReplicaSlot(Struct):
    run: Evaluator
    state: LocalRateState
    replica: int
    outcome: int


def make_local_rate_solver(
    problem: Problem, rule: Rule, values: dict[str, Any], is_global: bool
) -> Solver:
    """Return a solver for `problem` that uses `rule` with `values`, globalised if `is_global`."""
    create_state = partial(create_local_rate_state, problem, rule, values, is_global)
    state = create_state()
    is_small = problem.weight_count * problem.pattern_count <= _MAX_PRODUCTS

    def train_batch(run: Evaluator, batch: Batch) -> None:
        slots = [ReplicaSlot(run=run, state=state)]
        if is_small and batch.field_values["replicas"] >= _MIN_REPLICAS:
            second_run = evaluator.clone_evaluator(run, problem)
            slots.append(ReplicaSlot(run=second_run, state=create_state()))
        check_rule_failure(rule, _train_interleaved(pack_structs(slots), len(slots), batch))

    return train_batch


@Routine
def _train_interleaved(slots: ReplicaSlot, count: int, batch: Batch) -> int:
    """Return zero, or the epoch count at which the rule raised an exception."""
    for index in range(count):
        _assign_replica(slots[index], batch, index)
    next_replica = count
    while count:
        for index in range(count):
            if slots[index].outcome == RUNNING:
                slots[index].outcome = prepare_epoch(slots[index].run)
        for index in range(count):
            slot = slots[index]
            if slot.outcome == RUNNING and not propose_step(slot.run, slot.state):
                return slot.run.epochs
        for index in range(count):
            if slots[index].outcome == RUNNING:
                slots[index].outcome = take_step(slots[index].run, slots[index].state)
        for index in range(count):
            slot = slots[index]
            if slot.outcome != RUNNING:
                evaluator.finish_replica(slot.run, batch, slot.replica, slot.outcome)
                batch.seconds[slot.replica] /= count
                if next_replica < batch.replicas:
                    _assign_replica(slot, batch, next_replica)
                    next_replica += 1
                else:
                    count -= 1
                    slots = slots[1 - index]
                    if count:  # the remaining replica has used half of the elapsed time
                        run = slots.run
                        run.start_time = (run.start_time + evaluator.read_clock(run)) / 2
                    break
    return 0


@kernel
def _assign_replica(slot: ReplicaSlot, batch: Batch, replica: int) -> None:
    slot.replica, slot.outcome = replica, RUNNING
    evaluator.begin_replica(slot.run, batch, replica)
    reset_state(slot.state, slot.run.padded_weights)
