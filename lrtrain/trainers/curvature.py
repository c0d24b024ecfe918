"""The trainers that estimate curvature from gradients: `scg`, `lbfgs` and `auto`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import (
    POSITIVE,
    Boolean,
    Count,
    Number,
    Parameter,
    Value,
    index_by_name,
)
from lrtrain.core.problem import Problem
from lrtrain.core.rules import RPROP
from lrtrain.trainers.local_rate import GLOBAL_PARAMETERS, LocalRate
from lrtrain.trainers.trainer import CompiledSolver, Trainer

MAX_HISTORY_BYTES = 4 * 2**30
WARM_UP = LocalRate(RPROP, is_global=True)
"""The first phase of each attempt of `auto`. L-BFGS also takes its line search defaults."""

_FTOL = Parameter("ftol", 1e-9, Number(0, 1), "Minimum relative decrease in ten epochs")
_MEMORY = Parameter("memory", 30, Count(1, 1000), "Number of stored steps", search=(3, 60))
_MAX_STEP = replace(GLOBAL_PARAMETERS["max_step"], help="Maximum weight change in the first trial")


@dataclass(frozen=True)
class ScaledConjugateGradient(Trainer):
    name: ClassVar = "scg"
    help: ClassVar = "Moller's scaled conjugate gradient, which needs no line search"
    parameters: ClassVar = index_by_name(
        Parameter("sigma", 5e-5, POSITIVE, "Finite-difference step", search=(1e-7, 1.0)),
        Parameter("mu", 5e-7, POSITIVE, "Initial damping, Moller's lambda", search=(1e-8, 10.0)),
        _FTOL,
    )

    def estimate_epoch_seconds(self, problem: Problem) -> float:
        return 2 * WARM_UP.estimate_epoch_seconds(problem)

    def make_solver(self, problem: Problem, values: dict[str, Any]) -> CompiledSolver:
        from lrtrain.engine.solvers.scg import make_scg_solver

        return make_scg_solver(problem, values)


@dataclass(frozen=True)
class Lbfgs(Trainer):
    name: ClassVar = "lbfgs"
    help: ClassVar = "Limited-memory BFGS with a line search"
    parameters: ClassVar = index_by_name(
        _MEMORY, _MAX_STEP, replace(GLOBAL_PARAMETERS["goldstein"], default=True), _FTOL
    )

    def estimate_epoch_seconds(self, problem: Problem) -> float:
        return WARM_UP.estimate_epoch_seconds(problem) + 5e-7 + problem.weight_count * 1e-8

    def resolve_parameters(
        self, settings: dict[str, Any], problem: Problem
    ) -> tuple[Problem, dict[str, Value]]:
        problem, values = super().resolve_parameters(settings, problem)
        memory, max_memory = values["memory"], MAX_HISTORY_BYTES // (16 * problem.weight_count)
        if isinstance(memory, int) and memory > max_memory:
            raise InputError(
                f"memory={memory} with {problem.weight_count:,} weights needs over "
                f"{MAX_HISTORY_BYTES // 2**30} GiB per thread; set memory to at most {max_memory}",
                "memory",
            )
        return problem, values

    def make_solver(self, problem: Problem, values: dict[str, Any]) -> CompiledSolver:
        from lrtrain.engine.solvers.lbfgs import make_lbfgs_solver

        return make_lbfgs_solver(problem, WARM_UP.resolve_parameters({}, problem)[1] | values)


@dataclass(frozen=True)
class Auto(Lbfgs):
    name: ClassVar = "auto"
    help: ClassVar = (
        "A few Rprop steps, then damped L-BFGS with local rates, and a restart on a stall"
    )
    parameters: ClassVar = index_by_name(
        Parameter("warmup", 9, Count(0, 10**9), "Epochs of global-rprop", search=(3, 30)),
        *(
            replace(WARM_UP.parameters[name], default=default)
            for name, default in {"rate": 0.11, "u": 1.45, "d": 0.33}.items()
        ),
        WARM_UP.parameters["max_size"],
        _MEMORY,
        _MAX_STEP,
        Parameter("boost", 2.9, POSITIVE, "Initial inverse Hessian factor", search=(1.0, 8.0)),
        Parameter(
            "damping", 0.11, Number(0), "Curvature added per unit of gradient", search=(0.01, 0.5)
        ),
        replace(_FTOL, default=1e-3),
        Parameter("restarts", True, Boolean(), "Whether to restart after a stall"),
    )

    def make_solver(self, problem: Problem, values: dict[str, Any]) -> CompiledSolver:
        from lrtrain.engine.solvers.auto import make_auto_solver

        return make_auto_solver(
            problem, WARM_UP.rule, WARM_UP.resolve_parameters({}, problem)[1] | values
        )
