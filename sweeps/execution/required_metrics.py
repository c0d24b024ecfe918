"""Checking that user code returns the metrics that its study's objective requires."""

import math
from collections.abc import Collection

from lrtrain.core.errors import InputError
from sweeps.core.cells import Cell, ExperimentKey
from sweeps.core.messages import escape_unprintable
from sweeps.core.metric import Columns
from sweeps.core.objective import REPORTED_PREFIX, StudyObjective
from sweeps.store.reader import COST_COLUMN, add_cost_column


class RequiredMetrics:
    """A metric that no run of an experiment has returned is a mistake in `objective`.

    Once any run has returned it, a run without it has merely failed.
    """

    def __init__(self, objective: StudyObjective | None) -> None:
        metrics = objective.required_metrics if objective else []
        self._names = {metric.numerator: metric.name for metric in metrics if metric.numerator}
        self._returned_columns: dict[ExperimentKey, set[str]] = {}

    def is_verified(self, cell: Cell) -> bool:
        """Return whether the experiment of `cell` has returned every required metric."""
        return self._names.keys() <= self._returned_columns.get(cell.experiment_key, set())

    def add_columns(self, cell: Cell, names: Collection[str]) -> None:
        """Record that a completed run of `cell` returned the columns `names`."""
        columns = self._returned_columns.setdefault(cell.experiment_key, set())
        columns.update(names, [COST_COLUMN] * ("grad_evals" in names))

    def check_returned(self) -> None:
        """Raise InputError if an experiment has completed runs, and none has a required metric."""
        for (trainer, origin), columns in self._returned_columns.items():
            if missing := [name for column, name in self._names.items() if column not in columns]:
                names = sorted(column.removeprefix(REPORTED_PREFIX) for column in columns)
                name, is_command = missing[0], origin and origin.kind == "command"
                verb, fix = "return", f"return a dict with the number {name!r}"
                if is_command:
                    verb, fix = "print", f"give {name} a pattern that matches its output, as in "
                    fix += f"metrics: {{{name}: 'accuracy: (\\S+)'}}"
                raise InputError(
                    escape_unprintable(
                        f"{trainer} does not {verb} the metric {name!r}; its metrics are "
                        f"{', '.join(names)}. Name one of them in maximize, minimize or "
                        f"constraints, or {fix}"
                    )
                )

    def describe_failure(self, columns: Columns) -> str | None:
        """Return the reason why the run that returned `columns` has failed, if it has."""
        for column, name in self._names.items():
            values = (add_cost_column(columns) if column == COST_COLUMN else columns).get(column)
            if values is None or math.isnan(values[0]):
                return f"It returned {'no value' if values is None else 'NaN'} for {name}.\n"
        return None
