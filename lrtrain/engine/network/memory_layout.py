"""Allocate a network's working memory according to its plan."""

from typing import Any

import numpy as np

from lrtrain.core.problem import Floats, Problem
from lrtrain.engine.compiler.memory import Doubles, allocate_doubles
from lrtrain.engine.compiler.vector import LANES, pad_to_lanes
from lrtrain.engine.network.memory_plan import Architecture, EvaluationPlan, get_plan


class NetworkMemory(EvaluationPlan):
    buffers: Doubles
    total_weight: float
    class_threshold: float
    zeros: Doubles
    deltas: Doubles
    """The error's derivative with respect to each unit's net input, for the current block."""
    block_errors: Doubles
    block_gradient: Doubles
    thread_index: int
    """The index in the thread team. This thread evaluates `range(first_block, end_block)`."""
    first_block: int
    end_block: int
    gradient_stride: int
    """If not zero, each block's gradient is a separate row of `block_gradient`, at this stride."""


def allocate_weights(problem: Problem) -> Floats:
    """Return zeros for the weights of `problem`, padded for the overflow of a matrix product."""
    return allocate_doubles(pad_to_lanes(problem.weight_count) + LANES)


def compute_class_threshold(problem: Problem) -> float:
    """Return the value that separates the two classes of a `problem` with a single output."""
    return float(problem.y.min() + problem.y.max()) / 2


def compute_class_labels(problem: Problem) -> Floats:
    """Return the class index of each pattern of `problem`."""
    y = problem.y
    labels = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0] > compute_class_threshold(problem)
    return np.array(labels, float)


def create_network(problem: Problem) -> NetworkMemory:
    """Return one thread's working memory for `problem`, filled with its patterns."""
    plan = get_plan(Architecture.from_problem(problem)).field_values
    shape, patterns = problem.shape, problem.pattern_count
    blocks, width = plan["blocks"], plan["block_width"]
    buffers = allocate_doubles(blocks * plan["buffer_size"])
    by_block = buffers.reshape(blocks, -1)
    rows = by_block[:, : plan["pattern_rows"]].reshape(blocks, -1, width, copy=False)
    columns = rows.swapaxes(1, 2)
    rows[:, 0] = 1
    _fill_blocks(problem.x, columns[..., 1 : 1 + shape[0]])
    _fill_blocks(problem.y, columns[..., -2 - shape[-1] : -2])
    _fill_blocks(problem.pattern_weights, columns[..., -2])
    _fill_blocks(compute_class_labels(problem), columns[..., -1])
    rows[-1, -2, patterns - (blocks - 1) * width :] = 0
    inputs_by_pattern = by_block[:, plan["pattern_rows"] :].reshape(blocks, width, -1, copy=False)
    if inputs_by_pattern.size:
        _fill_blocks(problem.x, inputs_by_pattern[..., : shape[0]])
    return NetworkMemory(
        **plan,
        **allocate_scratch(problem, width),
        buffers=buffers,
        total_weight=problem.total_weight,
        class_threshold=compute_class_threshold(problem),
        zeros=allocate_doubles(max(shape)),
        block_errors=allocate_doubles(blocks),
        end_block=blocks,
    )


def _fill_blocks(values: Floats, blocks: Floats) -> None:
    """Copy `values` into `blocks` (blocks x patterns), padding with the last pattern."""
    full_count = (len(blocks) - 1) * blocks.shape[1]
    blocks[:-1] = values[:full_count].reshape(blocks[:-1].shape)
    blocks[-1] = values[-1]
    blocks[-1, : len(values) - full_count] = values[full_count:]


def allocate_scratch(problem: Problem, width: int) -> dict[str, Any]:
    """Return the fields that are private to a thread, for `problem` in blocks of `width`."""
    deltas = allocate_doubles((sum(problem.shape[1:]) + 1) * width)  # the last row stays zero
    return {"deltas": deltas, "block_gradient": allocate_weights(problem)}
