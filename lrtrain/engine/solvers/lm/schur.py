"""The Schur form, which eliminates the output layer, for one hidden layer and linear outputs.

All outputs have the same hidden layer, so one Gram matrix [[B, Q], [Q', P]] over the patterns
serves them all. The matrix left to factorise has the hidden layer's size, for any output count.
docs/algorithms.md derives it.
"""

import math

import numpy as np

from lrtrain.core.problem import Problem
from lrtrain.engine.compiler.compilation import Routine, kernel
from lrtrain.engine.compiler.memory import Doubles, Indices, Struct, allocate_doubles
from lrtrain.engine.compiler.vector import LANES, load, sqrt, store
from lrtrain.engine.network.activations import apply_derivative
from lrtrain.engine.network.evaluator import Evaluator
from lrtrain.engine.network.memory_layout import NetworkMemory
from lrtrain.engine.network.memory_plan import Architecture, compute_weight_offsets
from lrtrain.engine.solvers.lm import lapack
from lrtrain.engine.solvers.lm.gram import Gram, compute_gram, create_gram
from lrtrain.engine.solvers.lm.linear_system import DampedSystem, SystemRoutines


class SchurForm(Struct):
    hidden: int
    outputs: int
    lower: int
    """The number of weights into the hidden layer."""
    upper: int
    """The number of weights into one output, bias included."""
    unit_indices: Indices
    """The hidden unit of each lower weight."""
    upper_weights: Indices
    """Outputs x upper: the index of each in the flat weights."""
    gram: Gram
    overlap: Doubles
    """Hidden x lower: V'V, with each column repeated for its unit's weights."""
    upper_factor: Doubles
    lower_factor: Doubles
    coupling: Doubles
    """Scratch memory of lower x upper, as is `product`."""
    product: Doubles
    upper_step: Doubles
    by_unit: Doubles
    """Scratch memory of hidden x upper."""


def create_routines(problem: Problem, network: NetworkMemory) -> SystemRoutines:
    """Return the Schur form for `problem`, which reads the outputs in `network`."""
    inputs, hidden, outputs = problem.shape
    lower, upper = hidden * (inputs + 1), hidden + 1
    matrix = lower + np.arange(outputs * hidden).reshape(outputs, hidden)
    upper_weights = np.column_stack([matrix, lower + matrix.size + np.arange(outputs)])
    gram_weights = np.append(upper_weights[0], np.arange(lower))
    offsets = compute_weight_offsets(Architecture.from_problem(problem))[gram_weights]
    memory = SchurForm(
        hidden=hidden,
        outputs=outputs,
        lower=lower,
        upper=upper,
        unit_indices=np.append(np.arange(hidden).repeat(inputs), np.arange(hidden)),
        upper_weights=upper_weights,
        gram=create_gram(offsets, network, _compute_hidden_deltas, passes=1),
        overlap=allocate_doubles(hidden * lower),
        upper_factor=allocate_doubles(upper * upper),
        lower_factor=allocate_doubles(lower * lower),
        coupling=allocate_doubles(lower * upper),
        product=allocate_doubles(lower * upper),
        upper_step=allocate_doubles(outputs * upper),
        by_unit=allocate_doubles(hidden * upper),
    )
    return SystemRoutines(memory, _build_system, _solve_system, _compute_gamma)


@Routine
def _compute_hidden_deltas(network: NetworkMemory, weights: Doubles, block: int, _: int) -> float:
    """Set the deltas of `block` without the factor of the output layer's weights."""
    hidden, last, width = network.layers[0], network.layers[1], network.block_width
    buffer = network.buffers + block * network.buffer_size
    for column in range(0, width, LANES):
        root = sqrt(load(buffer + (network.pattern_weights + column)))
        store(network.deltas + (last.deltas + column), root)
        for i in range(column, hidden.values, width):
            slope = apply_derivative(hidden.activation, root, load(buffer + (hidden.outputs + i)))
            store(network.deltas + i, slope)
    return 0.0


@Routine
def _build_system(run: Evaluator, system: DampedSystem, form: SchurForm) -> float:
    compute_gram(form.gram, run)
    v, units = run.weights + form.lower, form.hidden
    lapack.multiply_columns(form.by_unit, v, form.outputs, units)
    for j in range(units):
        for a in range(form.lower):
            k = form.unit_indices[a]
            form.overlap[j * form.lower + a] = form.by_unit[max(j, k) * units + min(j, k)]
    return 0.0


@Routine
def _solve_system(run: Evaluator, system: DampedSystem, form: SchurForm) -> float:
    if not _factorise_system(form, run.decay + system.mu):
        return 0.0
    lower, upper, hidden, outputs = form.lower, form.upper, form.hidden, form.outputs
    v, step, by_unit, upper_step = run.weights + lower, system.step, form.by_unit, form.upper_step

    # Solve for the output layer with the hidden layer fixed, and then for the hidden layer.
    for i in range(outputs * upper):
        upper_step[i] = -0.5 * run.gradient[form.upper_weights[i]]
    lapack.solve_factorised(form.upper_factor, upper, upper_step, outputs)
    for j in range(hidden):
        for i in range(upper):
            by_unit[j * upper + i] = 0.0
            for k in range(outputs):
                by_unit[j * upper + i] += v[k * hidden + j] * upper_step[k * upper + i]
    for a in range(lower):
        q, unit_row, total = _get_coupling_row(form, a), by_unit + form.unit_indices[a] * upper, 0.0
        for i in range(upper):
            total += q[i] * unit_row[i]
        step[a] = -0.5 * run.gradient[a] - total
    lapack.solve_factorised(form.lower_factor, lower, step, 1)

    # Solve for the output layer, given the hidden layer's step.
    for i in range(hidden * upper):
        by_unit[i] = 0.0
    for a in range(lower):
        q, unit_row = _get_coupling_row(form, a), by_unit + form.unit_indices[a] * upper
        for i in range(upper):
            unit_row[i] += q[i] * step[a]
    lapack.multiply_matrices(upper_step, v, by_unit, (outputs, hidden, upper), False)
    for i in range(outputs * upper):
        upper_step[i] = -0.5 * run.gradient[form.upper_weights[i]] - upper_step[i]
    lapack.solve_factorised(form.upper_factor, upper, upper_step, outputs)
    for i in range(outputs * upper):
        step[form.upper_weights[i]] = upper_step[i]
    return 1.0


@Routine
def _compute_gamma(run: Evaluator, system: DampedSystem, form: SchurForm) -> float:
    if not _factorise_system(form, run.decay):
        return math.nan
    lower, upper = form.lower, form.upper
    system.log_determinant = lapack.compute_log_determinant(form.lower_factor, lower)
    upper_log_determinant = lapack.compute_log_determinant(form.upper_factor, upper)
    system.log_determinant += form.outputs * upper_log_determinant

    _copy_coupling(form)
    lapack.solve_factorised(form.upper_factor, upper, form.coupling, lower)
    lapack.invert_factorised(form.lower_factor, lower)
    trace = form.outputs * lapack.compute_inverse_trace(form.upper_factor, upper)
    for a in range(lower):
        trace += form.lower_factor[a * lower + a]
    _multiply_by_overlap(form)
    lapack.multiply_symmetric(form.product, form.lower_factor, form.coupling, lower, upper)
    for i in range(lower * upper):
        trace += form.product[i] * form.coupling[i]
    return run.weight_count - run.decay * trace


@kernel
def _factorise_system(form: SchurForm, shift: float) -> bool:
    """Factorise B + shift I, then (P - Q'(B + shift I)^-1 Q) * V'V + shift I."""
    lower, upper, gram = form.lower, form.upper, form.gram
    if not lapack.factorise_copy(form.upper_factor, gram.matrix, upper, gram.size, shift):
        return False
    _copy_coupling(form)
    lapack.solve_triangular(form.upper_factor, upper, form.coupling, lower)
    lapack.copy_triangle(form.lower_factor, _get_coupling_row(form, 0) + upper, lower, gram.size)
    lapack.add_row_products(form.lower_factor, 1.0, -1.0, form.coupling, lower, upper, upper)
    _multiply_by_overlap(form)
    return lapack.factorise_shifted(form.lower_factor, lower, shift)


@kernel
def _get_coupling_row(form: SchurForm, weight: int) -> Doubles:
    return form.gram.matrix + (form.upper + weight) * form.gram.size


@kernel
def _copy_coupling(form: SchurForm) -> None:
    for a in range(form.lower):
        target, source = form.coupling + a * form.upper, _get_coupling_row(form, a)
        for i in range(form.upper):
            target[i] = source[i]


@kernel
def _multiply_by_overlap(form: SchurForm) -> None:
    for a in range(form.lower):
        row = form.lower_factor + a * form.lower
        overlap = form.overlap + form.unit_indices[a] * form.lower
        for b in range(a + 1):
            row[b] *= overlap[b]
