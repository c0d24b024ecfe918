"""`StudyAnalysis`: cached access to the statistics and rankings of a stored study."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats
from sweeps.analysis.comparisons import PairedComparison, compare_with_best
from sweeps.analysis.design import Design
from sweeps.analysis.learning_curves import build_curve_table
from sweeps.analysis.metric_summaries import build_sample, list_metrics, load_runs
from sweeps.analysis.metrics import EXPECTED_SECONDS
from sweeps.analysis.rankings import Candidate, Ranker
from sweeps.analysis.repeats import RepeatedSample
from sweeps.analysis.result_tables import prepend_settings
from sweeps.analysis.samples import load_samples
from sweeps.analysis.scoring import build_confusion_matrix
from sweeps.analysis.selection import Condition, select_cells
from sweeps.analysis.statistics import SummaryRow
from sweeps.analysis.summary import build_statistics
from sweeps.analysis.winners import find_winners
from sweeps.core.cells import Cell, group_by_task
from sweeps.core.experiment import ExperimentLookup
from sweeps.core.metric import Columns, Metric
from sweeps.core.search_records import SearchRecord
from sweeps.store.reader import Store, decode_metrics


class StudyAnalysis:
    """The cells of a store's latest study that meet `conditions`, in the study's order."""

    def __init__(
        self, store: Store, get_experiment: ExperimentLookup, conditions: Sequence[Condition] = ()
    ) -> None:
        self.store, self.get_experiment, self.conditions = store, get_experiment, list(conditions)
        self.study = select_cells(store.manifest.study, self.conditions, get_experiment)

    @property
    def directory(self) -> Path:
        """The results directory."""
        return self.store.directory

    @cached_property
    def statistics(self) -> pa.Table:
        """The summary without the cells' names and settings."""
        return build_statistics(
            self.store, self.study, self.design, self.get_experiment, self._runs, self.metrics
        )

    @cached_property
    def metrics(self) -> list[Metric]:
        """The objectives, the constrained metrics, and a black box's others with `seconds` last."""
        return list_metrics(self.study, self._runs)

    @property
    def metric_names(self) -> list[str]:
        """The names of `metrics`."""
        return [metric.name for metric in self.metrics]

    @cached_property
    def summary(self) -> pa.Table:
        """One row per cell: its names, settings and statistics."""
        return prepend_settings(self.study.cells, self.statistics, 1)

    @cached_property
    def design(self) -> Design:
        """The names and groups of the cells."""
        return Design(self.store.manifest.study)

    @cached_property
    def ranker(self) -> Ranker:
        """The ranking of each comparison group."""
        return Ranker(
            self.store, self.design, self.study, self._runs, self.get_row, self.get_metric
        )

    @cached_property
    def comparisons_with_best(self) -> dict[Candidate, PairedComparison]:
        """The comparison of each candidate with the best of its ranking."""
        return {c.candidate: c for c in compare_with_best(self.ranker.rankings)}

    @property
    def is_unranked(self) -> bool:
        """Whether the cells are black boxes without an objective, which nothing ranks."""
        return not self.study.objective and all(cell.is_black_box for cell in self.study.cells)

    @cached_property
    def stored_replica_count(self) -> int:
        """The number of stored replicas."""
        return sum(map(self.store.count_replicas, self.study.cells))

    @cached_property
    def unfinished_searches(self) -> list[SearchRecord]:
        """The searches that were interrupted, or are still running."""
        return [search for search in self.study.searches if search.is_unfinished]

    @cached_property
    def is_timed(self) -> bool:
        """Whether any task is ranked by expected time."""
        return not self.study.objective and EXPECTED_SECONDS in self._ranking_metrics.values()

    def get_row(self, cell: Cell) -> SummaryRow:
        """Return the summary's row for `cell`."""
        return self._rows[cell.identity]

    def get_verdict_row(self, cell: Cell) -> SummaryRow:
        """Return the row of `cell`, with its objective's estimate over any repeats' winners."""
        row = self.get_row(cell)
        if not (self.study.objective and cell.tuned and row["replicas"]):
            return row
        if not isinstance(sample := self.ranker.get_verdict_sample(cell), RepeatedSample):
            return row
        names = (f"{sample.metric.name}_{statistic}" for statistic in ("mean", "low", "high"))
        return row | dict(zip(names, (sample.value, *sample.interval), strict=True))

    def get_metric(self, cell: Cell) -> Metric:
        """Return the metric that ranks the task of `cell`."""
        return self._ranking_metrics[cell.identity]

    def find_best_cells(self) -> list[Cell]:
        """Return the winner of each search or task, or the cells of its Pareto front."""
        ranker = self.ranker
        return find_winners(
            ranker.rankings, self.get_row, self.design.format_task, ranker.get_sort_key
        )

    def find_pareto_cells(self) -> list[Cell]:
        """Return each task's cells that can win and are not dominated, by the first objective."""
        cells = (c.cell for ranking in self.ranker.rankings for c in ranking.candidates)
        return [
            c for c in cells if self.get_row(c).get("pareto") or self.get_row(c).get("rank") == 1
        ]

    def find_median_replica(self, cell: Cell) -> int | None:
        """Return the index of the run of `cell` with the median objective, or None if none has one.

        Of two middle runs it is the worse. Failed runs are left out.
        """
        if not self.store.count_replicas(cell):
            return None
        sample = self.ranker.get_sample(cell)
        indices = np.flatnonzero(sample.denominators)
        order = np.argsort(sample.metric.sign * sample.values, kind="stable")
        return int(indices[order[len(order) // 2]]) if len(order) else None

    def read_metric_values(self, cell: Cell) -> Columns:
        """Return by name the values of each mean in `metrics`, for the completed runs of `cell`."""
        runs = self._runs.get(cell.key)
        means = (metric for metric in self.metrics if metric.is_mean)
        return {m.name: build_sample(cell, m, runs).values if runs else np.empty(0) for m in means}

    def get_expected_seconds(self, cell: Cell) -> float | None:
        """Return the expected seconds of `cell`, which the summary omits as irreproducible."""
        return self._seconds[cell.key] if self.get_row(cell)["successes"] else None

    def build_curves(self, cells: list[Cell]) -> pa.Table:
        """Return the learning curves of `cells`, with one row per cell and cost."""
        return build_curve_table(self.store, cells)

    def read_reported_values(self, cell: Cell) -> Columns:
        """Return the values that the replicas of `cell` reported, beyond the fixed columns."""
        ((_, rows),) = self.store.read_replicas([cell], ["metrics"])
        return decode_metrics(rows)

    def compute_confusion_matrix(self, cell_key: str, split: str) -> Floats:
        """Return the confusion matrix of `split` for `cell_key`. Raise InputError if none."""
        targets = self.study.targets
        cell = next((c for c in self.study.cells if c.key == cell_key and c.data in targets), None)
        if not (cell and (classes := targets[cell.data].classes)):
            raise InputError(f"cell={cell_key!r} is not the key of a cell that classifies data")
        columns = self.read_reported_values(cell)
        if split not in (splits := [s for s in ("train", "test", "cv") if f"{s}_score" in columns]):
            available = ", ".join(splits) or "no replica yet"
            raise InputError(f"cell {cell_key} has no {split!r} rows; it has {available}")
        return build_confusion_matrix(columns, split, len(classes))

    @cached_property
    def _rows(self) -> dict[Hashable, SummaryRow]:
        identities = (cell.identity for cell in self.study.cells)
        return dict(zip(identities, self.summary.to_pylist(), strict=True))

    @cached_property
    def _runs(self) -> dict[str, Columns]:
        return load_runs(self.store, self.study)

    @cached_property
    def _seconds(self) -> dict[str, float]:
        samples = load_samples(self.store, EXPECTED_SECONDS, self.study.cells)
        return {key: sample.value for key, sample in samples.items()}

    @cached_property
    def _ranking_metrics(self) -> dict[Hashable, Metric]:
        """For each cell, the most preferred metric that all cells of its task report."""
        if objective := self.study.objective:
            return {cell.identity: objective.metrics[0] for cell in self.study.cells}
        metrics: dict[Hashable, Metric] = {}
        for cells in group_by_task(self.study.cells):
            preferred, *remaining = map(self._list_reported_metrics, cells)
            metric = next(m for m in preferred if all(m in reported for reported in remaining))
            metrics |= {cell.identity: metric for cell in cells}
        return metrics

    def _list_reported_metrics(self, cell: Cell) -> list[Metric]:
        """Omit a metric that is null in the summary despite successes, as an unreported cost is."""
        row, targets = self.get_row(cell), self.study.targets.get(cell.data)
        metrics = self.get_experiment(cell).get_metrics(cell, targets)
        return [m for m in metrics if not row.get("successes") or row.get(m.name, 0) is not None]
