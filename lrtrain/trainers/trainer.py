"""The base class of all trainers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

from lrtrain.core.parameters import Parameter, PatternCountDefault, Value, validate_names
from lrtrain.core.problem import Problem
from lrtrain.core.runs import Runs
from lrtrain.trainers.jobs import Job

CompiledSolver = Callable[[Any, Any], None]
"""The engine's `Solver`, without the import of its argument types, which would load Numba."""


class Trainer(ABC):
    default_budget: ClassVar[dict[str, int]] = {"max_evals": 5000}
    """The budget for a problem that has none."""
    uses_blas: ClassVar[bool] = False
    revision: ClassVar[int] = 0
    """Incremented when the results of only this trainer change, even by one bit."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def help(self) -> str: ...

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Parameter]: ...

    @property
    def tracked(self) -> tuple[str, ...]:
        """The names of the values, besides the error, in its final metrics and its curves."""
        return ()

    @abstractmethod
    def estimate_epoch_seconds(self, problem: Problem) -> float:
        """Return a rough estimate of the seconds per epoch on `problem`, for scheduling."""

    @abstractmethod
    def make_solver(self, problem: Problem, values: dict[str, Any]) -> CompiledSolver:
        """Return a solver for `problem` and the parameter `values`, with one thread's memory."""

    def train_job(self, job: Job, compiled: Callable[[Job], Runs]) -> Runs:
        """Return the results of `job`. `compiled` runs the solver on threads."""
        runs = compiled(job)
        if not job.keeps_path:
            return runs
        # A replica is deterministic, so the first run gives the length of its path.
        path_rows = 1 + int(runs.error_evals[0])
        job.check_path_size(path_rows)
        return compiled(replace(job, path_rows=path_rows))

    def resolve_parameters(
        self, settings: dict[str, Any], problem: Problem
    ) -> tuple[Problem, dict[str, Value]]:
        """Return `problem` with a budget, and all parameter values: those `settings`, or defaults.

        Raise InputError for an unknown parameter or an invalid value.
        """
        validate_names(settings, self.parameters, self.name)
        values = {}
        for name, parameter in self.parameters.items():
            if name in settings:
                values[name] = parameter.validate_value(settings[name])
            elif isinstance(parameter.default, PatternCountDefault):
                values[name] = parameter.default.compute_value(problem.total_weight)
            else:
                values[name] = parameter.default
        if problem.max_evals is None and problem.max_epochs is None:
            problem = problem.replace(**self.default_budget)
        return problem, values
