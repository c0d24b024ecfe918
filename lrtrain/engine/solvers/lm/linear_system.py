"""The interface of a form of the damped Gauss-Newton system at the current weights.

With J the Jacobian of the residuals, G = J'J and `decay` the evaluator's, a form's routines are
- `build(run, system, form)`, once per epoch, while the network holds the current weights' outputs;
- `solve(run, system, form)`, which sets `step` for the damping `mu`, and returns 0 on failure;
- `compute_gamma(run, system, form)`, which returns S - decay * trace((G + decay I)^-1) for S
  weights, or NaN, and sets `log_determinant` for G + decay I.
"""

from typing import NamedTuple

from lrtrain.engine.compiler.compilation import Routine
from lrtrain.engine.compiler.memory import Doubles, Struct


class DampedSystem(Struct):
    build_routine: int
    solve_routine: int
    gamma_routine: int
    form: Struct
    mu: float
    step: Doubles
    log_determinant: float


class SystemRoutines(NamedTuple):
    memory: Struct
    build: Routine
    solve: Routine
    compute_gamma: Routine
