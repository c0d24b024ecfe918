"""`Results`: the public facade over a `StudyAnalysis` and its views."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats
from sweeps.analysis.result_tables import build_replica_table, build_trial_table
from sweeps.analysis.selection import parse_conditions
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.api.best_configuration import get_best_directory, get_best_parameters
from sweeps.core.cells import Study
from sweeps.experiments.experiment_factory import restore_experiment
from sweeps.store.reader import Store
from sweeps.store.schemas import MANIFEST, RESULTS_DIRECTORY
from sweeps.views.comparison_tables import Comparison
from sweeps.views.finding import build_finding
from sweeps.views.metric_finding import describe_exclusions
from sweeps.views.tables.notes import build_summary_notes
from sweeps.views.tables.optimum_table import OptimumTable
from sweeps.views.tables.pivots import PivotTable, build_summary_pivot
from sweeps.views.tables.sections import build_summary_sections
from sweeps.views.tables.table_model import PLAIN, Row, Section, TableStyle
from sweeps.views.tables.tabular import Tabular

if TYPE_CHECKING:
    from sweeps.views.figures.canvas import FigureList
    from sweeps.views.replay_display import Replays


class Results(Tabular):
    """The cells of the latest run in a results directory, in the study's order.

    A method that reads replicas raises `Fault` if a stored file is damaged.
    """

    def __init__(self, analysis: StudyAnalysis, objects: Mapping[str, Any] | None = None) -> None:
        """Wrap `analysis`. By label, `objects` has the parameter values that JSON cannot hold."""
        self.analysis, self._objects = analysis, objects or {}

    @property
    def folder(self) -> Path:
        """The results directory."""
        return self.analysis.directory

    @property
    def study(self) -> Study:
        """The study, with the selected cells and their searches."""
        return self.analysis.study

    @property
    def best_params(self) -> dict[str, Any]:
        """The winner's parameters, nested and with the fixed ones, as the function receives them.

        For a network they are its stated and searched settings.

        Raises:
            InputError: There is no winner, or there are several; select one with `where`.
        """
        return get_best_parameters(self.analysis, self._objects)

    @property
    def best_directory(self) -> Path:
        """The output directory of the winner's median run, which in a search is a confirmation run.

        Raises:
            InputError: There is no single winner, or that run's files were not kept.
        """
        return get_best_directory(self.analysis)

    def get_pareto_front(self) -> pa.Table:
        """Find the cells that no other cell of their task beats in every objective.

        Returns:
            Their rows of `summary()`, by the first objective. A cell with a failed run or a
            violated constraint is left out. With one objective, it is each task's best cell.
        Raises:
            InputError: The study has neither `maximize` nor `minimize`.
        """
        if not self.study.objective:
            raise InputError(
                "a Pareto front needs objectives; add maximize or minimize to the study"
            )
        indices = {cell.identity: index for index, cell in enumerate(self.study.cells)}
        front = [indices[cell.identity] for cell in self.analysis.find_pareto_cells()]
        return self.summary().take(pa.array(front, pa.int64()))

    def find_optimum(self, setting: str) -> pa.Table:
        """Find the best value of a swept setting, by the metric that ranks the cells.

        Args:
            setting: The name of a setting with a grid of values.
        Returns:
            One row for each trainer, task and value of the other swept settings. It has the `best`
            value, and the span `tied_low` to `tied_high` of those not significantly worse.
        Raises:
            InputError: No trainer sweeps `setting`, or a black box has no objective.
        """
        return OptimumTable(self.analysis, setting).rows()

    def where(self, *conditions: str, **settings: Any) -> "Results":
        """Select cells, as in `where("init_range<2", goal=0.1)`.

        Args:
            *conditions: Conditions in the syntax of `--where`.
            **settings: A required value, or a list of allowed values, for each setting.
        Returns:
            The results of the cells that meet every condition.
        Raises:
            InputError: A condition is malformed, names an unknown setting or leaves no cell.
        """
        analysis = self.analysis
        combined = [*analysis.conditions, *parse_conditions(conditions, settings)]
        return Results(
            StudyAnalysis(analysis.store, analysis.get_experiment, combined), self._objects
        )

    def pivot(self, by: str, *values: str) -> PivotTable:
        """Arrange columns of the summary side by side.

        Args:
            by: `problem`, `trainer` or a setting.
            *values: Metrics, summary columns or `expected_seconds`. The default is by task.
        Returns:
            A table with `values` for each value of `by`.
        Raises:
            InputError: `by` or one of `values` is unknown.
        """
        return build_summary_pivot(self.analysis, by, list(values))

    def compare(self, baseline: str | None = None) -> Comparison:
        """Run paired tests on each task.

        Args:
            baseline: The name of a cell, label or trainer. The default is each task's best cell.
        Returns:
            A table of each cell's ratio to the baseline, or for a mean its difference, with an
            interval and a verdict. With several objectives, it is for the first.
        Raises:
            InputError: No cell matches `baseline`.
        """
        return Comparison(self.analysis, baseline)

    def finding(self) -> str:
        """Return a paragraph that states the best trainer, its margin and the significance."""
        return build_finding(self.analysis)

    def plot(self, kind: str | None = None, pivot: str | None = None) -> "FigureList":
        """Draw figures.

        Args:
            kind: The kind of figure. The default is the report's selection of all kinds.
            pivot: The setting on the x axis of a `sweep` figure.
        Returns:
            A list of Matplotlib figures.
        Raises:
            InputError: `kind` or `pivot` is unknown, or the study has no such figure.
        """
        from sweeps.views.figures.plot_kinds import draw_figures

        return draw_figures(self.analysis, kind, pivot)

    def report(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        baseline: str | None = None,
        pivot: str | None = None,
    ) -> Path:
        """Write `report.html` and `figures/`.

        Args:
            out: The output directory. The default is the results directory.
            baseline: The baseline of the comparisons, as for `compare`.
            pivot: The setting of the overview table and of the `sweep` figures.
        Returns:
            The path of the page.
        Raises:
            InputError: `baseline` or `pivot` is unknown.
        """
        from sweeps.views.report import write_report

        output_directory = self.folder if out is None else Path(out)
        return write_report(self.analysis, output_directory, baseline, pivot)

    def replay(
        self, replica: int | None = None, *, fails: str | None = None, succeeds: str | None = None
    ) -> "Replays":
        """Repeat one replica step by step: of every cell, or of two cells whose outcomes differ.

        Args:
            replica: The index of the replica to repeat in every cell.
            fails: The name of a cell that must fail on the selected replica.
            succeeds: The name of a cell that must succeed on it.
        Returns:
            One replay per cell.
        Raises:
            InputError: No stored replica matches the arguments, or a plug-in has changed.
        """
        from sweeps.views.replay_display import select_replays

        return select_replays(self.analysis, replica, fails, succeeds)

    def summary(self) -> pa.Table:
        """Return one row per cell: its settings, its counts and the statistics of its metrics."""
        return self.analysis.summary

    def replicas(self) -> pa.Table:
        """Return one row per replica: its cell's settings, and its outcome and metrics."""
        return build_replica_table(self.analysis.store, self.study)

    def curves(self) -> pa.Table:
        """Return one row per cell and step (or cost, for a trainer): each series' quartiles."""
        return self.analysis.build_curves(self.study.cells)

    def trials(self) -> pa.Table:
        """Return one row per trial. Its metrics selected the winner, so they are optimistic."""
        return build_trial_table(self.study.searches)

    def confusion(self, cell: str, rows: str = "test") -> Floats:
        """Compute a classifier's confusion matrix.

        Args:
            cell: The key of the cell.
            rows: `train`, `test` or `cv`.
        Returns:
            The mean counts over the cell's replicas, as actual x predicted classes.
        Raises:
            InputError: `cell` does not classify data, or has no such `rows`.
        """
        return self.analysis.compute_confusion_matrix(cell, rows)

    def get_sections(self, style: TableStyle = PLAIN) -> list[Section]:
        return build_summary_sections(self.analysis, style)

    def get_notes(self) -> list[str]:
        notes = build_summary_notes(self.analysis)
        if self.study.searches:  # the notes state their results
            return notes + describe_exclusions(self.analysis)
        return [*notes, self.finding()] if self.analysis.metrics else notes

    def get_records(self) -> list[Row]:
        return list(self.summary().to_pylist())


def load(folder: str | os.PathLike[str]) -> Results:
    """Open the results that `run` wrote, finished or not.

    Args:
        folder: The results directory.
    Returns:
        The results of the latest study that ran there.
    Raises:
        InputError: `folder` is not a results directory, or has a newer format.
        Fault: A stored file is damaged.
    """
    path = Path(os.path.expanduser(folder))  # noqa: PTH111 (it never raises)
    if not (path / MANIFEST).exists():
        manifests = [RESULTS_DIRECTORY / name / MANIFEST for name in (path, path.stem)]
        if match := next(filter(Path.exists, [*manifests, *path.glob(f"*/{MANIFEST}")]), None):
            raise InputError(f"{path} is not a results directory; did you mean {match.parent}?")
    return Results(StudyAnalysis(Store(path.absolute()), restore_experiment))
