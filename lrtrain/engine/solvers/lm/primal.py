"""The primal form, with one equation per weight. It applies to any network."""

import math

from lrtrain.core.problem import Problem
from lrtrain.engine.compiler.compilation import Routine
from lrtrain.engine.compiler.memory import Doubles, Struct, allocate_doubles
from lrtrain.engine.network.evaluator import Evaluator
from lrtrain.engine.network.memory_layout import NetworkMemory
from lrtrain.engine.network.memory_plan import Architecture, compute_weight_offsets
from lrtrain.engine.network.network_kernels import compute_sensitivities
from lrtrain.engine.solvers.lm import lapack
from lrtrain.engine.solvers.lm.gram import Gram, compute_gram, create_gram
from lrtrain.engine.solvers.lm.linear_system import DampedSystem, SystemRoutines


class PrimalForm(Struct):
    gram: Gram
    factor: Doubles


def create_routines(problem: Problem, network: NetworkMemory) -> SystemRoutines:
    """Return the primal form for `problem`, which reads the outputs in `network`."""
    size = problem.weight_count
    offsets = compute_weight_offsets(Architecture.from_problem(problem))[:size]
    gram = create_gram(offsets, network, compute_sensitivities, passes=problem.shape[-1])
    memory = PrimalForm(gram=gram, factor=allocate_doubles(size * size))
    return SystemRoutines(memory, _build_system, _solve_system, _compute_gamma)


@Routine
def _build_system(run: Evaluator, system: DampedSystem, form: PrimalForm) -> float:
    compute_gram(form.gram, run)
    return 0.0


@Routine
def _solve_system(run: Evaluator, system: DampedSystem, form: PrimalForm) -> float:
    size = run.weight_count
    if not lapack.factorise_copy(form.factor, form.gram.matrix, size, size, run.decay + system.mu):
        return 0.0
    for j in range(size):
        system.step[j] = -0.5 * run.gradient[j]
    lapack.solve_factorised(form.factor, size, system.step, 1)
    return 1.0


@Routine
def _compute_gamma(run: Evaluator, system: DampedSystem, form: PrimalForm) -> float:
    size = run.weight_count
    if not lapack.factorise_copy(form.factor, form.gram.matrix, size, size, run.decay):
        return math.nan
    system.log_determinant = lapack.compute_log_determinant(form.factor, size)
    return size - run.decay * lapack.compute_inverse_trace(form.factor, size)
