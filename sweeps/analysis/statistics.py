"""Descriptive statistics of one cell's replicas."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from itertools import accumulate
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lrtrain.core.problem import Floats
from lrtrain.core.runs import OUTCOME_NAMES, Outcome
from sweeps.core.metric import Columns
from sweeps.store.reader import COST_COLUMN, decode_columns, decode_metrics

type SummaryRow = dict[str, Any]

_Z = NormalDist().inv_cdf(0.975)
_OTHER_OUTCOMES = [str(OUTCOME_NAMES[outcome]) for outcome in Outcome if outcome != Outcome.SUCCESS]

COUNT_COLUMNS = ("grad_evals", "error_evals")
SUMMARY_FIELDS = {
    **dict.fromkeys(["replicas", "successes"], pa.int64()),
    **dict.fromkeys(["success_rate", "success_low", "success_high"], pa.float64()),
    **{
        f"{count}_{statistic}": pa.float64() if statistic in ("mean", "std") else pa.int64()
        for count in COUNT_COLUMNS
        for statistic in ("mean", "std", "min", "max")
    },
    **dict.fromkeys(["expected_cost", "error_median", "epochs_median"], pa.float64()),
    **{f"ended_{outcome}": pa.int64() for outcome in _OTHER_OUTCOMES},
}


class SummaryAccumulator:
    """A cell's replicas, added in any order. Counts are stored as histograms, to bound memory."""

    INPUT_COLUMNS = ("success", *COUNT_COLUMNS, "outcome", "error", "epochs", "metrics")

    def __init__(self, replica_count: int) -> None:
        self.missing_count = self._replica_count = replica_count
        self._has_goal = True
        self._total_cost = 0
        self._errors = np.empty(replica_count)
        self._histograms = {name: Counter[Any]() for name in ("outcome", "epochs", *COUNT_COLUMNS)}
        self.metrics: Columns = defaultdict(lambda: np.full(replica_count, np.nan))

    def add_rows(self, replicas: range, rows: pa.Table) -> None:
        """Add the stored `rows` of `replicas`."""
        window = slice(replicas.start, replicas.stop)
        self.missing_count -= len(replicas)
        self._errors[window] = rows["error"].to_numpy()
        for name, values in decode_metrics(rows).items():
            self.metrics[name][window] = values
        if (is_failed := pc.equal(rows["outcome"], "failed")).to_numpy().any():
            rows = rows.filter(pc.invert(is_failed))
        self._has_goal &= not rows["success"].null_count
        self._total_cost += int(decode_columns(rows.select(COUNT_COLUMNS))[COST_COLUMN].sum())
        for name, histogram in self._histograms.items():
            column = rows[name].filter(rows["success"]) if name in COUNT_COLUMNS else rows[name]
            values, counts = (part.to_pylist() for part in column.value_counts().flatten())
            histogram.update(dict(zip(values, counts, strict=True)))

    def build_row(self, are_counts_optional: bool = False) -> SummaryRow:
        """Return the `SUMMARY_FIELDS` that are defined, and the medians of reported metrics.

        They leave out the runs that `failed`.
        If `are_counts_optional`, a total cost of zero means that no count was reported.
        """
        outcomes = self._histograms["outcome"]
        row: SummaryRow = {f"ended_{outcome}": outcomes[outcome] for outcome in _OTHER_OUTCOMES}
        row["replicas"], total = self._replica_count, outcomes.total()
        if total < self._replica_count:
            row["failed"] = self._replica_count - total
        if not total:
            return row
        row["epochs_median"] = _compute_median(self._histograms["epochs"])
        if error_count := np.count_nonzero(~np.isnan(self._errors)):
            self._errors.partition(error_count - 1)  # moves NaN to the end, where a mask would copy
            row["error_median"] = float(np.median(self._errors[:error_count], overwrite_input=True))
        for name in sorted(self.metrics):
            if name.startswith("final_") or name == "misclassified":
                row[name] = float(np.nanmedian(self.metrics[name]))
        if not self._has_goal:
            return row
        successes = outcomes["success"]
        row |= {"successes": successes, "success_rate": successes / total}
        row["success_low"], row["success_high"] = compute_wilson_interval(successes, total)
        if successes and (self._total_cost or not are_counts_optional):
            row["expected_cost"] = self._total_cost / successes
            for name in COUNT_COLUMNS:
                row |= _describe_histogram(name, self._histograms[name])
        return row


def has_always_diverged(summary: SummaryRow) -> bool:
    """Return whether every replica diverged in the cell with this `summary`, which has replicas."""
    return bool(summary.get("ended_diverged") == summary["replicas"])


def compute_wilson_interval(successes: int, total: int) -> tuple[float, float]:
    """Return the 95% score interval of `successes` out of `total` (Wilson, 1927)."""
    center = successes + _Z**2 / 2
    margin = _Z * math.sqrt(successes * (total - successes) / total + _Z**2 / 4)
    low, high = ((center + side * margin) / (total + _Z**2) for side in (-1, 1))
    return (low if successes else 0.0), (high if successes < total else 1.0)


def compute_quartiles(curves: Floats) -> Floats:
    """Return the quartiles of each column of `curves`, as NumPy does but allowing infinities."""
    ordered: Floats = np.sort(curves, axis=0)
    position = np.array([0.25, 0.5, 0.75]) * (len(curves) - 1)
    below, above = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    with np.errstate(invalid="ignore"):
        interpolated = below + (position % 1)[:, None] * (above - below)
    return np.array(np.where(below == above, below, interpolated))


def _compute_median(histogram: Counter[int]) -> float:
    values = sorted(histogram)
    cumulative = list(accumulate(histogram[value] for value in values))
    middle_indices = ((cumulative[-1] - 1) // 2, cumulative[-1] // 2)
    return sum(values[bisect(cumulative, index)] for index in middle_indices) / 2


def _describe_histogram(name: str, histogram: Counter[int]) -> SummaryRow:
    """Return statistics from exact integer sums, so that the order of addition has no effect."""
    n, total, squares = (sum(v**power * k for v, k in histogram.items()) for power in range(3))
    std = math.sqrt((n * squares - total**2) / (n * (n - 1))) if n > 1 else None
    values = {"mean": total / n, "std": std, "min": min(histogram), "max": max(histogram)}
    return {f"{name}_{statistic}": value for statistic, value in values.items()}
