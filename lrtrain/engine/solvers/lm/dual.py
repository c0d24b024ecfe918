"""The dual form, with one equation per residual, for networks with more weights than residuals.

A layer's part of J is each delta times each input, so its part of K = JJ' is the elementwise
product of the Gram matrices of the deltas and of the inputs. J is never formed. Residuals are
ordered by output, and include the blocks' padding, whose rows of J are zero.
"""

import math

from lrtrain.core.problem import Problem
from lrtrain.engine.compiler.compilation import Routine, call_routine, kernel
from lrtrain.engine.compiler.memory import Doubles, Struct, allocate_doubles
from lrtrain.engine.network.evaluator import Evaluator
from lrtrain.engine.network.memory_layout import NetworkMemory
from lrtrain.engine.network.memory_plan import Layer, get_block_shape
from lrtrain.engine.network.network_kernels import compute_sensitivities
from lrtrain.engine.solvers.lm import lapack
from lrtrain.engine.solvers.lm.linear_system import DampedSystem, SystemRoutines


class DualForm(Struct):
    deltas_routine: int
    patterns: int
    outputs: int
    size: int
    """Patterns times outputs."""
    units: int
    values: Doubles
    """The buffer rows up to the last hidden layer, each concatenated over all blocks."""
    value_rows: int
    deltas: Doubles
    """Units x size."""
    residuals: Doubles
    jacobian_weights: Doubles
    """The product J w."""
    multipliers: Doubles
    nets: Doubles
    """Scratch memory for one layer: units x patterns."""
    input_products: Doubles
    kernel_matrix: Doubles
    factor: Doubles


def create_routines(problem: Problem, network: NetworkMemory) -> SystemRoutines:
    """Return the dual form for `problem`. It reads the evaluator's network, not `network`."""
    shape, patterns = problem.shape, math.prod(get_block_shape(problem.pattern_count))
    size, units, value_rows = patterns * shape[-1], sum(shape[1:]), 1 + sum(shape[:-1])
    memory = DualForm(
        deltas_routine=compute_sensitivities.address,
        patterns=patterns,
        outputs=shape[-1],
        size=size,
        units=units,
        values=allocate_doubles(value_rows * patterns),
        value_rows=value_rows,
        deltas=allocate_doubles(units * size),
        residuals=allocate_doubles(size),
        jacobian_weights=allocate_doubles(size),
        multipliers=allocate_doubles(size),
        nets=allocate_doubles(max(shape[1:]) * patterns),
        input_products=allocate_doubles(patterns * patterns),
        kernel_matrix=allocate_doubles(size * size),
        factor=allocate_doubles(size * size),
    )
    return SystemRoutines(memory, _build_system, _solve_system, _compute_gamma)


@Routine
def _build_system(run: Evaluator, system: DampedSystem, form: DualForm) -> float:
    _gather_blocks(run, form)
    size, patterns, has_bias = form.size, form.patterns, run.network.has_bias
    for r in range(size):
        form.jacobian_weights[r] = 0.0
        for s in range(r * size, r * size + r + 1):
            form.kernel_matrix[s] = 0.0
    deltas = form.deltas
    for index in range(run.network.layer_count):
        layer = run.network.layers[index]
        units, depth, inputs = layer.units, layer.input_count, _get_layer_inputs(run, form, layer)
        lapack.multiply_columns(form.input_products, inputs, depth, patterns)
        lapack.multiply_columns(form.factor, deltas, units, size)
        _add_layer_products(form, has_bias)

        matrix = run.weights + layer.matrix
        lapack.multiply_matrices(form.nets, matrix, inputs, (units, depth, patterns), False)
        for unit in range(units):
            bias = run.weights[layer.biases + unit] if has_bias else 0.0
            nets = form.nets + unit * patterns
            for first in range(0, size, patterns):
                total = form.jacobian_weights + first
                for p in range(patterns):
                    total[p] += deltas[first + p] * (nets[p] + bias)
            deltas = deltas + size
    return 0.0


@Routine
def _solve_system(run: Evaluator, system: DampedSystem, form: DualForm) -> float:
    """Set step = -r w - J'(K + cI)^-1 (e - r Jw), with c = decay + mu and r = decay / c."""
    size, patterns, step = form.size, form.patterns, system.step
    shift = run.decay + system.mu
    if not lapack.factorise_copy(form.factor, form.kernel_matrix, size, size, shift):
        return 0.0
    shrink = run.decay / shift
    for r in range(size):
        form.multipliers[r] = shrink * form.jacobian_weights[r] - form.residuals[r]
    lapack.solve_factorised(form.factor, size, form.multipliers, 1)

    deltas = form.deltas
    for index in range(run.network.layer_count):
        layer = run.network.layers[index]
        units, depth, inputs = layer.units, layer.input_count, _get_layer_inputs(run, form, layer)
        for unit in range(units):
            net_steps, total = form.nets + unit * patterns, 0.0
            for p in range(patterns):
                net_steps[p] = 0.0
                for r in range(p, size, patterns):
                    net_steps[p] += deltas[r] * form.multipliers[r]
                total += net_steps[p]
            if run.network.has_bias:
                step[layer.biases + unit] = total
            deltas = deltas + size
        lapack.multiply_matrices(
            step + layer.matrix, form.nets, inputs, (units, patterns, depth), True
        )
    for j in range(run.weight_count):
        step[j] -= shrink * run.weights[j]
    return 1.0


@Routine
def _compute_gamma(run: Evaluator, system: DampedSystem, form: DualForm) -> float:
    size = form.size
    if not lapack.factorise_copy(form.factor, form.kernel_matrix, size, size, run.decay):
        return math.nan
    system.log_determinant = lapack.compute_log_determinant(form.factor, size)
    system.log_determinant += (run.weight_count - size) * math.log(run.decay)
    return size - run.decay * lapack.compute_inverse_trace(form.factor, size)


@kernel
def _gather_blocks(run: Evaluator, form: DualForm) -> None:
    network = run.network
    width, last = network.block_width, network.last
    for block in range(network.blocks):
        buffer = network.buffers + block * network.buffer_size
        _copy_rows(form.values + block * width, form.patterns, buffer, form.value_rows, width)
        for output in range(form.outputs):
            first = output * form.patterns + block * width
            call_routine(form.deltas_routine, network, run.weights, block, output)
            _copy_rows(form.deltas + first, form.size, network.deltas, form.units, width)
            row = buffer + output * width
            for p in range(width):
                residual = row[last.outputs + p] - row[network.targets + p]
                root_weight = math.sqrt(buffer[network.pattern_weights + p])
                form.residuals[first + p] = residual * root_weight


@kernel
def _copy_rows(out: Doubles, out_stride: int, rows: Doubles, count: int, width: int) -> None:
    for row in range(count):
        for p in range(width):
            out[row * out_stride + p] = rows[row * width + p]


@kernel
def _get_layer_inputs(run: Evaluator, form: DualForm, layer: Layer) -> Doubles:
    return form.values + layer.inputs // run.network.block_width * form.patterns


@kernel
def _add_layer_products(form: DualForm, bias_input: float) -> None:
    size, patterns, products = form.size, form.patterns, form.input_products
    for p in range(patterns):
        for q in range(p):
            products[q * patterns + p] = products[p * patterns + q]
    for r in range(size):
        input_row = products + r % patterns * patterns
        for first in range(0, r + 1, patterns):
            total = form.kernel_matrix + (r * size + first)
            delta_row = form.factor + (r * size + first)
            for q in range(min(patterns, r + 1 - first)):
                total[q] += delta_row[q] * (input_row[q] + bias_input)
