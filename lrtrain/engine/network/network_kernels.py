"""Routines that compute a network's squared error, its gradient and its misclassified fraction."""

from lrtrain.engine.compiler.compilation import Routine, kernel
from lrtrain.engine.compiler.memory import Doubles
from lrtrain.engine.compiler.steps import run_steps
from lrtrain.engine.compiler.vector import (
    LANES,
    broadcast,
    fma,
    load,
    select_if_greater,
    sqrt,
    store,
    sum_lanes,
)
from lrtrain.engine.network import dot_products
from lrtrain.engine.network.activations import activate_units, apply_derivative
from lrtrain.engine.network.matrix_products import dot, multiply_tile
from lrtrain.engine.network.memory_layout import NetworkMemory
from lrtrain.engine.network.memory_plan import EvaluationPlan, Layer, LayerTile


@kernel
def unpack_plan(network: NetworkMemory) -> tuple[EvaluationPlan, Layer]:
    """Return the plan and the last layer of `network`. `specialization` substitutes constants."""
    return network, network.last


@Routine
def compute_error(network: NetworkMemory, weights: Doubles) -> float:
    """Return the summed squared error of `network` at `weights`. Its buffers retain the outputs."""
    (plan, last), error = unpack_plan(network), 0.0
    biases = weights if plan.has_bias else network.zeros
    for block in range(network.first_block, network.end_block):
        buffer = network.buffers + block * plan.buffer_size
        next_buffer = buffer + plan.buffer_size
        run_steps(plan, "forward_tiles", _run_forward_tile, (buffer, weights, biases, next_buffer))
        network.block_errors[block] = block_error = _compute_block_error(plan, last, buffer)
        error += block_error
    return error


@kernel
def _run_forward_tile(
    tile: LayerTile, buffer: Doubles, weights: Doubles, biases: Doubles, next_buffer: Doubles
) -> None:
    multiply_tile(tile, tile.depth, buffer, biases, weights, buffer, next_buffer)
    if tile.values:
        activate_units(tile.activation, buffer + tile.outputs, tile.values)


@kernel
def _compute_block_error(plan: EvaluationPlan, last: Layer, buffer: Doubles) -> float:
    total, width = broadcast(0.0), plan.block_width
    for column in range(0, width, LANES):
        squares = broadcast(0.0)
        i = column
        while i < last.values:
            residual = load(buffer + (last.outputs + i)) - load(buffer + (plan.targets + i))
            squares = fma(residual, residual, squares)
            i += width
        total = fma(squares, load(buffer + (plan.pattern_weights + column)), total)
    return sum_lanes(total)


@Routine
def compute_gradient(network: NetworkMemory, weights: Doubles, gradient: Doubles) -> float:
    """Fill `gradient` and return its squared norm, after `compute_error(network, weights)`."""
    (plan, last), deltas, zeros = unpack_plan(network), network.deltas, network.zeros
    width = plan.block_width
    for block in range(network.first_block, network.end_block):
        buffer = network.buffers + block * plan.buffer_size
        next_buffer = buffer + plan.buffer_size
        _compute_output_deltas(plan, last, buffer, deltas + last.deltas)
        backward_arguments = buffer, weights, deltas, zeros, next_buffer
        run_steps(plan, "backward_tiles", _run_backward_tile, backward_arguments)

        row = network.block_gradient + (block - network.first_block) * network.gradient_stride
        out = row if block else gradient
        patterns = min(width, plan.patterns - block * width)
        input_arguments = patterns, out, zeros, deltas, buffer, next_buffer
        run_steps(plan, "input_tiles", multiply_tile, input_arguments)
        dot_arguments = out, deltas, buffer, width, next_buffer
        run_steps(plan, "dot_tiles", dot_products.run_dot_tile, dot_arguments)
        run_steps(plan, "dot_groups", dot_products.run_dot_group, dot_arguments)
        if block and not network.gradient_stride:
            for j in range(0, plan.padded_weights, LANES):
                store(gradient + j, load(gradient + j) + load(row + j))
    has_all_blocks = network.end_block - network.first_block == plan.blocks
    return dot(gradient, gradient, plan.padded_weights) if has_all_blocks else 0.0


@kernel
def _compute_output_deltas(
    plan: EvaluationPlan, last: Layer, buffer: Doubles, deltas: Doubles
) -> None:
    activation, values, width = last.activation, last.values, plan.block_width
    outputs, targets = buffer + last.outputs, buffer + plan.targets
    for column in range(0, width, LANES):
        doubled_weights = load(buffer + (plan.pattern_weights + column)) * 2.0
        i = column
        while i < values:
            output = load(outputs + i)
            delta = (output - load(targets + i)) * doubled_weights
            store(deltas + i, apply_derivative(activation, delta, output))
            i += width


@kernel
def _run_backward_tile(
    tile: LayerTile,
    buffer: Doubles,
    weights: Doubles,
    deltas: Doubles,
    zeros: Doubles,
    next_buffer: Doubles,
) -> None:
    multiply_tile(tile, tile.depth, deltas, zeros, weights, deltas, next_buffer)
    activation, out, outputs = tile.activation, deltas + tile.deltas, buffer + tile.outputs
    for i in range(0, tile.values, LANES):
        store(out + i, apply_derivative(activation, load(out + i), load(outputs + i)))


@Routine
def compute_sensitivities(
    network: NetworkMemory, weights: Doubles, block: int, output: int
) -> float:
    """Set the deltas of `network` at `weights` to the derivatives of `output` over `block`."""
    last, width = network.last, network.block_width
    buffer, out = network.buffers + block * network.buffer_size, network.deltas + last.deltas
    for i in range(0, last.values, LANES):
        store(out + i, 0.0)
    for column in range(0, width, LANES):
        root, i = sqrt(load(buffer + (network.pattern_weights + column))), output * width + column
        store(out + i, apply_derivative(last.activation, root, load(buffer + (last.outputs + i))))
    arguments = buffer, weights, network.deltas, network.zeros, buffer
    run_steps(network, "backward_tiles", _run_backward_tile, arguments)
    return 0.0


@Routine
def compute_misclassified(network: NetworkMemory) -> float:
    """Return the weighted fraction of misclassified patterns, after `compute_error` on `network`.

    The predicted class is the largest output, or a single output's side of the class threshold.
    """
    last = network.last
    width, units = network.block_width, last.units
    total = broadcast(0.0)
    for block in range(network.blocks):
        for column in range(0, width, LANES):
            columns = network.buffers + (block * network.buffer_size + column)
            largest = load(columns + last.outputs)
            predicted = broadcast(0.0)
            if units == 1:
                predicted = select_if_greater(largest, network.class_threshold, 1.0, 0.0)
            for unit in range(1, units):
                output = load(columns + (last.outputs + unit * width))
                predicted = select_if_greater(output, largest, float(unit), predicted)
                largest = select_if_greater(output, largest, output, largest)
            residual = predicted - load(columns + network.labels)
            pattern_weights = load(columns + network.pattern_weights)
            total = total + select_if_greater(residual * residual, 0.0, pattern_weights, 0.0)
    return sum_lanes(total) / network.total_weight
