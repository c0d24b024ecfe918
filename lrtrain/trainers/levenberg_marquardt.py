"""The trainers `lm` and `lm-bayes`, and the choice of the form of their linear system."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import (
    FRACTION,
    POSITIVE,
    Choice,
    Count,
    Number,
    Parameter,
    Value,
    index_by_name,
)
from lrtrain.core.problem import Problem
from lrtrain.trainers.trainer import CompiledSolver, Trainer

MAX_SYSTEM_BYTES = 4 * 2**30


_UPDATES = ("poland", "mackay")
_MU = Parameter("mu", 1e-3, POSITIVE, "Initial damping", search=(1e-5, 10.0))
_DAMPING = index_by_name(
    _MU,
    Parameter("mu_dec", 0.1, FRACTION, "mu's factor after a success", search=(0.05, 0.8)),
    Parameter("mu_inc", 10.0, Number(1.01), "mu's factor after a failure", search=(1.5, 20.0)),
    Parameter("mu_max", 1e10, POSITIVE, "Training ends if the damping exceeds this"),
    Parameter("ftol", 1e-6, Number(0), "Stop after five epochs with a smaller relative decrease"),
)
_BAYESIAN = index_by_name(
    Parameter(
        "update", "poland", Choice(_UPDATES), "Update rule for alpha and beta", search=_UPDATES
    ),
    Parameter("alpha", 0.005, POSITIVE, "Initial factor on squared weights", search=(5e-5, 0.05)),
    Parameter("beta", 0.5, POSITIVE, "Initial factor on squared errors", search=(0.05, 5.0)),
    Parameter("warmup", 20, Count(0, 10**9), "Epochs before the first update", search=(5, 50)),
    Parameter("lam_min", 1e-10, POSITIVE, "Minimum alpha/beta", search=(1e-6, 10.0)),
    Parameter("lam_max", 1e10, POSITIVE, "Maximum alpha/beta"),
)


class SystemForm(NamedTuple):
    flops: float
    """The cost of an epoch with two trial points."""
    double_count: int
    name: str


def list_system_forms(problem: Problem) -> list[SystemForm]:
    """Return the forms that apply to `problem`, cheapest first. They depend only on its shape."""
    shape, patterns, weights = problem.shape, problem.pattern_count, problem.weight_count
    residuals, units = patterns * shape[-1], sum(shape[1:])
    products = residuals**2 * (units + 20 * len(shape)) + patterns**2 * sum(shape[:-1])
    forms = [
        SystemForm(residuals * weights**2 + 2 / 3 * weights**3, 2 * weights**2, "primal"),
        SystemForm(products + 2 / 3 * residuals**3, residuals * (3 * residuals + units), "dual"),
    ]
    if len(shape) == 3 and shape[-1] > 1 and problem.output == "linear" and problem.bias:
        size = (shape[0] + 2) * shape[1] + 1
        flops = (patterns + 2 * shape[1]) * size**2 + 2 / 3 * size**3
        forms.append(SystemForm(flops, 2 * size**2, "schur"))
    return sorted(forms)


@dataclass(frozen=True)
class LevenbergMarquardt(Trainer):
    is_bayesian: bool
    default_budget: ClassVar = {"max_epochs": 1000}
    uses_blas: ClassVar = True
    revision: ClassVar = 1

    @property
    def name(self) -> str:
        return "lm-bayes" if self.is_bayesian else "lm"

    @property
    def help(self) -> str:
        if self.is_bayesian:
            return "Levenberg-Marquardt with a weight decay that is learned from the data"
        return "Levenberg-Marquardt: damped Gauss-Newton steps"

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        if self.is_bayesian:
            return _BAYESIAN | _DAMPING | index_by_name(replace(_MU, default=5e-3))
        return _DAMPING

    @property
    def tracked(self) -> tuple[str, ...]:
        return ("alpha", "beta", "gamma", "log_evidence") if self.is_bayesian else ()

    def estimate_epoch_seconds(self, problem: Problem) -> float:
        return 5e-6 + self._choose_form(problem).flops / 2e10

    def resolve_parameters(
        self, settings: dict[str, Any], problem: Problem
    ) -> tuple[Problem, dict[str, Value]]:
        self._choose_form(problem)
        return super().resolve_parameters(settings, problem)

    def make_solver(self, problem: Problem, values: dict[str, Any]) -> CompiledSolver:
        from lrtrain.engine.solvers.lm.lm_loop import make_lm_solver

        return make_lm_solver(problem, self._choose_form(problem).name, values)

    def _choose_form(self, problem: Problem) -> SystemForm:
        memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        limit, form = min(MAX_SYSTEM_BYTES, memory_bytes // 2), list_system_forms(problem)[0]
        if 8 * form.double_count > limit:
            raise InputError(
                f"{self.name} would need {8 * form.double_count / 2**30:,.1f} GiB per thread for "
                f"{problem.weight_count:,} weights, above the limit of {limit / 2**30:.1f} GiB; "
                "use global-rprop, which needs no matrix, or fewer inputs or hidden units",
                "hidden",
            )
        return form
