"""The runs of black boxes and of studies with an objective, and each metric's statistics."""

import math

import numpy as np
import pyarrow as pa

from sweeps.analysis.means import compute_median, estimate_mean
from sweeps.analysis.samples import Sample
from sweeps.analysis.statistics import SummaryRow
from sweeps.core.cells import Cell, Study, deduplicate_cells
from sweeps.core.metric import Columns, Metric
from sweeps.core.objective import (
    FAILED_COLUMN,
    REPORTED_PREFIX,
    create_mean_metric,
    find_failed_runs,
)
from sweeps.store.reader import COST_COLUMN, FIXED_COLUMNS, Store, decode_columns

STATISTICS = ("mean", "std", "low", "high", "median")
"""The summary has the column NAME_STATISTIC for each metric and each of these."""


def load_runs(store: Store, study: Study) -> dict[str, Columns]:
    """Return by key the runs in `store` of the cells of `study` that are summarised by metric.

    Their column `failed` also marks the runs that lack a value which the objective requires.
    """
    cells = [c for c in study.cells if (c.is_black_box or study.objective)]
    cells = list(filter(store.count_replicas, deduplicate_cells(cells)))
    if not cells:
        return {}
    required = {metric.numerator for metric in get_required_metrics(study)}
    cells, tables = map(
        list, zip(*store.read_replicas(cells, [*FIXED_COLUMNS, "outcome", "metrics"]), strict=True)
    )
    # One decoding of all rows is far faster than one for each of many small cells.
    columns = decode_columns(
        pa.concat_tables(tables).combine_chunks(),
        bool if any(cell.is_black_box for cell in cells) else required.__contains__,
    )
    columns[FAILED_COLUMN] = is_failed = find_failed_runs(columns, study.objective)
    columns = {name: np.full(len(is_failed), np.nan) for name in required if name} | columns
    stops = np.cumsum(list(map(len, tables))).tolist()
    return {
        cell.key: {name: values[stop - len(table) : stop] for name, values in columns.items()}
        for cell, table, stop in zip(cells, tables, stops, strict=True)
    }


def get_required_metrics(study: Study) -> list[Metric]:
    """Return the objectives of `study` and then its constrained metrics, one for each name."""
    metrics: dict[str, Metric] = {}
    for metric in study.objective.required_metrics if study.objective else ():
        metrics.setdefault(metric.name, metric)
    return list(metrics.values())


def list_metrics(study: Study, runs: dict[str, Columns]) -> list[Metric]:
    """Return the required metrics of `study`, then the others in its black boxes' `runs`."""
    metrics = {metric.name: metric for metric in get_required_metrics(study)}
    black_box_runs = [runs[c.key] for c in study.cells if c.is_black_box and c.key in runs]
    if black_box_runs:
        reported = [column for column in black_box_runs[0] if column.startswith(REPORTED_PREFIX)]
        for column in [*reported, "error", "seconds"]:
            if not all(np.isnan(columns[column]).all() for columns in black_box_runs):
                name = column.removeprefix(REPORTED_PREFIX)
                metrics.setdefault(name, create_mean_metric(name, "minimize"))
    return list(metrics.values())


def build_sample(cell: Cell, metric: Metric, runs: Columns) -> Sample:
    """Return the sample of `metric` over the `runs` of `cell`."""
    sample = Sample.from_columns(metric, runs)
    if not metric.is_per_success:
        return sample
    return sample.add_failure_cost(cell, np.nansum(runs[COST_COLUMN]))


def summarise_metrics(cell: Cell, metrics: list[Metric], runs: Columns) -> SummaryRow:
    """Return the counts of the `runs` of `cell`, and the `STATISTICS` of each of `metrics`."""
    is_failed = runs[FAILED_COLUMN]
    row: SummaryRow = {"replicas": len(is_failed), "failed": int(np.count_nonzero(is_failed))}
    for metric in metrics:
        sample, statistics = build_sample(cell, metric, runs), [math.nan] * len(STATISTICS)
        if metric.is_mean:
            statistics = [*estimate_mean(sample.values), compute_median(sample.values)]
        elif not is_failed.all():  # a quotient of sums has no value for a single run
            statistics = [sample.value, math.nan, *sample.interval, math.nan]
        for statistic, value in zip(STATISTICS, statistics, strict=True):
            row[f"{metric.name}_{statistic}"] = None if math.isnan(value) else value
    return row
