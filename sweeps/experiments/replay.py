"""Running a stored replica again."""

import math
from dataclasses import dataclass, field
from typing import Any

from lrtrain.core.errors import InputError
from lrtrain.core.problem import SETTINGS, Floats, Problem
from lrtrain.core.runs import Runs
from lrtrain.fitting.validation import compute_outputs
from lrtrain.problems.benchmark_problems import PROBLEMS, BuiltinProblem
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.experiment import COMPLETED, OUTCOMES
from sweeps.experiments.experiment_factory import restore_experiment, restore_trainer_experiment
from sweeps.experiments.network.data.splits import Preparation, Split
from sweeps.experiments.network.network_experiment import NetworkExperiment
from sweeps.experiments.network.network_training import select_values
from sweeps.experiments.network.stored_datasets import read_stored_dataset
from sweeps.experiments.plugins.lookup import load_problem

_COMPARED_COLUMNS = ("outcome", "epochs", "grad_evals", "error_evals", "error")


@dataclass(frozen=True)
class Replay:
    cell: Cell = field(repr=False)
    name: str
    replica: int
    outcome: str
    is_exact: bool
    """Whether it ended with the stored outcome, counts and error, to the last bit."""
    problem: Problem | None = field(repr=False)
    path: dict[str, Any] = field(repr=False)
    """Arrays with a row for the start and for each step: `epoch`, `cost`, `error`, `step_length`,
    `weights`, and whatever the trainer tracks. A Python trainer may give only `cost` and `error`.
    """

    @property
    def has_epochs(self) -> bool:
        """Whether each step is an epoch. A function's steps are its improvements."""
        return isinstance(restore_experiment(self.cell), NetworkExperiment)

    def get_value(self, step: int, name: str) -> float | None:
        """Return the quantity `name` at `step` of the path, or None if it is unknown."""
        value = self.path[name][step].item() if name in self.path else math.nan
        return None if math.isnan(value) else value


def replay_replica(analysis: StudyAnalysis, cell: Cell, index: int) -> Replay:
    """Run replica `index` of `cell` in `analysis` again. Raise InputError if it cannot be."""
    stored = read_stored_row(analysis, cell, index)
    problem, runs = _repeat_replica(analysis, cell, index, path=True)
    actual = {name: getattr(runs, name)[0] for name in _COMPARED_COLUMNS}
    if math.isnan(actual["error"]):  # a Python trainer reported none, which is stored as null
        actual["error"] = None
    if stored["outcome"] == OUTCOMES[COMPLETED]:  # a Python trainer reported no `success`
        actual["outcome"] = stored["outcome"]
    is_exact = all(stored[name] == value for name, value in actual.items())
    name, outcome = analysis.design.format_name(cell), str(actual["outcome"])
    return Replay(cell, name, index, outcome, is_exact, problem, runs.path)


def compute_predictions(
    analysis: StudyAnalysis, cell: Cell, index: int
) -> dict[str, tuple[Floats, Floats]]:
    """Return the actual and the predicted targets of replica `index` of `cell` in `analysis`.

    The keys are `train`, and `test` if there are test rows.
    """
    split, (problem, runs) = (
        _get_split(analysis, cell, index),
        _repeat_replica(analysis, cell, index),
    )
    assert problem
    targets = {}
    for part, (x, y) in (("train", split.fitted), ("test", split.held_out)):
        if len(y):
            output = compute_outputs(
                split.preprocessor.build_problem(x, y, **problem.settings), runs.weights
            )[0]
            targets[part] = y, split.preprocessor.coding.decode_outputs(output)
    return targets


def read_stored_row(analysis: StudyAnalysis, cell: Cell, index: int) -> dict[str, Any]:
    """Return the row of replica `index` of `cell` in `analysis`, or raise InputError."""
    if not 0 <= index < (count := analysis.store.count_replicas(cell)):
        stored = f"replicas 0 to {count - 1}" if count else "no replica yet"
        raise InputError(
            f"there is no replica {index}: {analysis.design.format_name(cell)} has {stored}"
        )
    ((_, rows),) = analysis.store.read_replicas([cell], [*_COMPARED_COLUMNS, "seconds"])
    return dict(rows.slice(index, 1).to_pylist()[0])


def is_built_in(analysis: StudyAnalysis, cell: Cell) -> bool:
    """Return whether this release repeats `cell` of `analysis` exactly, and without user code."""
    key = restore_experiment(cell).compute_cache_key(cell.data, cell.settings, cell.stream)
    is_benchmark = type(PROBLEMS.get(cell.problem)) is BuiltinProblem and not cell.problem_file
    has_problem = is_benchmark or cell.data in analysis.study.targets
    return key == cell.key and not cell.plugin and has_problem


def _get_split(analysis: StudyAnalysis, cell: Cell, index: int) -> Split:
    dataset = read_stored_dataset(analysis.directory, cell.data)
    return Split.for_test(dataset, Preparation.from_settings(cell.settings), index)


def _repeat_replica(
    analysis: StudyAnalysis, cell: Cell, index: int, path: bool = False
) -> tuple[Problem | None, Runs]:
    problem = None
    if cell.data in analysis.study.targets:
        split = _get_split(analysis, cell, index)
        problem = split.preprocessor.build_problem(
            *split.fitted, **select_values(cell.settings, SETTINGS)
        )
    elif cell.has_network:
        problem = load_problem(cell)
    experiment = restore_trainer_experiment(cell)
    return problem, experiment.repeat_replica(cell, problem, index, analysis.directory, path)
