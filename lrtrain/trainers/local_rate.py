"""The two trainers of a local-rate rule: plain and globally convergent."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lrtrain.core.parameters import (
    FRACTION,
    POSITIVE,
    Boolean,
    Choice,
    Number,
    Parameter,
    index_by_name,
)
from lrtrain.core.problem import Problem
from lrtrain.core.rules import MAX_RISE, REJECT_UPHILL, Rule
from lrtrain.trainers.trainer import CompiledSolver, Trainer

GLOBAL_PARAMETERS = index_by_name(
    Parameter(
        "safeguard",
        "descent",
        Choice(("descent", "paper")),
        "How a step becomes a descent direction; paper adds the paper's relation (9)",
    ),
    Parameter("delta", 1e-6, POSITIVE, "With safeguard paper, the sum of the step's components"),
    Parameter(
        "coordinate",
        "cyclic",
        Choice(("cyclic", "largest", "random")),
        "With safeguard paper, the weight whose rate is corrected; largest is by its gradient",
    ),
    Parameter("max_step", 5.0, POSITIVE, "Limit on each step component", search=(0.5, 50)),
    Parameter("q", 2.0, Number(1, open_low=True), "Backtracking divisor", search=(1.5, 10)),
    Parameter("armijo", 1e-4, FRACTION, "Minimum ratio of actual to predicted decrease"),
    Parameter(
        "goldstein",
        False,
        Boolean(),
        "Also lengthen steps that are too short",
        search=(False, True),
    ),
    Parameter("too_short", 0.9, FRACTION, "With goldstein, the ratio that lengthens a step"),
)


@dataclass(frozen=True)
class LocalRate(Trainer):
    rule: Rule
    is_global: bool

    @property
    def name(self) -> str:
        return f"global-{self.rule.name}" if self.is_global else self.rule.name

    @property
    def help(self) -> str:
        if self.is_global:
            return f"{self.rule.name} with a descent safeguard and a line search"
        return self.rule.help

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        parameters = index_by_name(*self.rule.parameters)
        if self.is_global:
            for unused in (REJECT_UPHILL, MAX_RISE):  # the line search takes no uphill step
                parameters.pop(unused.name, None)
            parameters |= GLOBAL_PARAMETERS
        return parameters

    def estimate_epoch_seconds(self, problem: Problem) -> float:
        return 1.5e-7 + problem.weight_count * (problem.pattern_count + 8) * 8e-11

    def make_solver(self, problem: Problem, values: dict[str, Any]) -> CompiledSolver:
        from lrtrain.engine.solvers.interleaving import make_local_rate_solver

        return make_local_rate_solver(problem, self.rule, values, self.is_global)
