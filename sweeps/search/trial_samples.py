"""The replicas of a trial on each problem, and how a search requests them."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.analysis.samples import MAX_TERM, Sample, draw_counts, resample_sums
from sweeps.analysis.scoring import get_block_losses
from sweeps.core.cells import Cell
from sweeps.core.experiment import ReportedCurve
from sweeps.core.metric import Columns, Metric
from sweeps.core.objective import PRUNED_COLUMN, find_failed_runs
from sweeps.search.search_spec import Search
from sweeps.store.reader import COST_COLUMN
from sweeps.store.replica_cache import ReplicaCache

_LOG_OFFSETS = {"evaluations": 1e-3, "tries": 1e-3, "fraction": 0.005}
"""By unit: what is added to a mean, so that zero has a logarithm."""

type CellRequests[T] = Generator[list[Cell], None, T]
"""Yields the cells that the replica cache must hold before it is resumed.

After an empty list, it is resumed when any results may have arrived.
"""


@dataclass(frozen=True)
class CellReplicas:
    """A trial's replicas on one problem. Each row of a method's `draws` holds replica indices."""

    cell: Cell
    metrics: list[Metric]
    columns: Columns
    failure_count: int = 0
    pruned_curve: ReportedCurve | None = None
    """If replica 0 was pruned, the curve that its cell's rule judged."""

    def resolve_metric(self, metric: Metric) -> Metric:
        """Return the cell's first metric with the name of `metric` that it reports, or its last."""
        *preferred, last = (m for m in self.metrics if m.name == metric.name)
        return next((m for m in preferred if m.select_columns(self.columns)[0].any()), last)

    def get_size(self, metric: Metric) -> int:
        """Return the factor of `metric`: the cost of an evaluation grows with the weight count."""
        return self.cell.weights if metric.is_per_success else 1

    def compute_values(self, metric: Metric, draws: Integers) -> Floats:
        """Return `metric` for each row of `draws`."""
        numerators, denominators = metric.select_columns(self.columns)
        terms = metric.transform_numerators(numerators)
        return metric.compute_value(terms[draws].sum(axis=-1), denominators[draws].sum(axis=-1))

    def compute_losses(self, metric: Metric, draws: Integers) -> Floats:
        """Return `metric` for each row of `draws`, on an additive scale where lower is better."""
        metric = self.resolve_metric(metric)
        if metric.comparison == "difference":
            return metric.sign * self.compute_values(metric, draws)
        numerators, denominators = metric.select_columns(self.columns)
        sums = metric.transform_numerators(numerators)[draws].sum(axis=-1)
        means = metric.compute_value(sums, draws.shape[-1]) + _LOG_OFFSETS.get(metric.unit, 0)
        values = self.get_size(metric) * means / denominators[draws].mean(axis=-1)
        return np.asarray(metric.sign * np.log(values))

    def build_sample(self, metric: Metric) -> Sample:
        """Return the sample of `metric` over all replicas."""
        sample = Sample.from_columns(self.resolve_metric(metric), self.columns)
        return sample.add_failure_cost(self.cell, self.columns[COST_COLUMN].sum())

    def bootstrap_held_out_loss(self, metric: Metric, seed: int) -> Floats:
        """Return the held-out loss for `metric`, then its resamples of replicas and row blocks.

        `seed` draws the replicas, and `seed + 1` the blocks.
        """
        losses = np.fmin(get_block_losses(self.columns), MAX_TERM)
        resamples = resample_sums(losses, seed) * draw_counts(len(losses), seed + 1)
        sums = np.r_[losses.T.copy().sum(axis=0).sum(), resamples.sum(axis=0)]
        sums[sums >= MAX_TERM] = np.inf
        return np.asarray(sums ** (0.5 if self.resolve_metric(metric).transform == "root" else 1))


type TrialSamples = list[CellReplicas]
"""A trial's replicas on each problem of its search."""


@dataclass
class SampleLoader:
    """Requests and reads the replicas of one search, and counts them against its `max_runs`."""

    search: Search
    cache: ReplicaCache

    def __post_init__(self) -> None:
        self.run_count = 0
        """The runs requested so far, whether they were computed or reused."""
        self._replica_counts: dict[str, int] = {}

    def request_samples(
        self, trial_cells: list[list[Cell]], replica_count: int
    ) -> CellRequests[list[TrialSamples]]:
        """Request `replica_count` replicas of each of `trial_cells`, and return them."""
        resized = [[replace(c, replicas=replica_count) for c in cells] for cells in trial_cells]
        for cells in resized:
            if run_count := self._count_new_runs(cells, replica_count):
                self.run_count += run_count
                self._replica_counts |= {cell.key: replica_count for cell in cells}
        yield [cell for cells in resized for cell in cells]
        return list(map(self.load_samples, resized))

    def count_affordable(
        self, trial_cells: list[list[Cell]], replica_count: int, max_runs: float
    ) -> int:
        """Return how many leading `trial_cells` can have `replica_count` within `max_runs`."""
        totals = np.cumsum([self._count_new_runs(cells, replica_count) for cells in trial_cells])
        return int(np.count_nonzero(self.run_count + totals <= max_runs))

    def load_samples(self, cells: list[Cell]) -> TrialSamples:
        """Return the replicas of `cells`, which an earlier request has covered."""
        samples = []
        for cell in cells:
            columns = self.cache.get_columns(cell)
            failure_count = np.count_nonzero(find_failed_runs(columns, self.search.study_objective))
            metrics = self.search.get_metrics(cell)
            rule = cell.pruning_rule if 1 in columns.get(PRUNED_COLUMN, ()) else None
            curve = self.cache.get_curves(cell, rule.metric)[0] if rule else None
            samples.append(CellReplicas(cell, metrics, columns, int(failure_count), curve))
        return samples

    def _count_new_runs(self, cells: list[Cell], replica_count: int) -> int:
        return sum(max(replica_count - self._replica_counts.get(c.key, 0), 0) for c in cells)


def count_replicas(trial: TrialSamples) -> int:
    """Return the number of replicas that `trial` has on each problem of a race."""
    return trial[0].cell.replicas


def has_common_seeds(first: TrialSamples, second: TrialSamples) -> bool:
    """Return whether the replicas of the trials `first` and `second` are paired."""
    return first[0].cell.stream == second[0].cell.stream


def count_failures(trial: TrialSamples) -> int:
    """Return the number of failed runs of `trial`, on all problems."""
    return sum(replicas.failure_count for replicas in trial)


@np.errstate(all="ignore")
def average_problems(metric: Metric, values: list[Floats]) -> Floats:
    """Return the mean of the `values` of `metric` on each problem; geometric for a ratio."""
    if metric.comparison == "ratio":
        return np.array(np.exp(np.mean(np.log(values), axis=0)))
    return np.array(values[0] if len(values) == 1 else np.mean(values, axis=0))
