"""Estimating a model's error on new rows."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from lrtrain.core.problem import Floats
from sweeps.analysis import scoring
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.experiments.network.data.splits import TEST_FOLDS
from sweeps.experiments.network.data.table import Mask
from sweeps.models.model_file import Estimate

type HoldoutPredictor = Callable[[Mask, Mask], Floats]
"""Fits the first set of rows, and returns its predictions for the second."""

_LATEST_FRACTIONS = (0.1, 0.25, 0.4)
"""Drift is visible only at some cutoffs, so the errors after several are averaged."""
_MIN_SPLIT_ROWS = 5
_MAX_TIME_ORDERS = 3


def estimate_from_study(analysis: StudyAnalysis, cell: Cell, candidates: list[Cell]) -> Estimate:
    """Return the error of selecting `cell` among `candidates` of `analysis`, on held-out rows."""
    targets = analysis.study.targets[cell.data]
    settings: dict[str, Any] = cell.settings
    test, folds = settings["test"], settings["folds"]
    metric = "accuracy" if targets.classes else "rmse"
    names = ["score"] if len(targets.names) == 1 else [f"rmse:{n}" for n in targets.names]
    if test and test != "folds":
        summary = scoring.summarise_scores(cell, targets, analysis.read_reported_values(cell))
        values = [summary[f"test_{name}"] for name in names]
        return Estimate(metric, values, "on test rows that no fit or choice had seen")
    if not test and not folds:
        return Estimate(metric, [], "no rows were held out")
    count = min(candidate.replicas for candidate in candidates)
    metrics = [analysis.read_reported_values(candidate) for candidate in candidates]
    losses = np.array([columns.get("cv_loss", np.zeros(count))[:count] for columns in metrics])
    if test:
        # Every row has validated some fold, so repeat the selection inside each fold and test it.
        extent = f", on only {count} of its {TEST_FOLDS} folds" if count < TEST_FOLDS else ""
        part, method = "test", f"by nested cross-validation{extent}"
    else:
        losses = _sum_other_folds(losses, folds)
        part, method = "cv", "on each validation fold, for the cell that the other folds chose"
    winners = losses.argmin(axis=0)
    values = []
    for name in names:
        scores = [metrics[i][f"{part}_{name}"][replica] for replica, i in enumerate(winners)]
        values.append(scoring.pool_scores(name, targets, np.array(scores)))
    return Estimate(metric, values, method)


def _sum_other_folds(losses: Floats, fold_count: int) -> Floats:
    """Return, for each cell and replica, the sum of its `losses` on the round's other folds."""
    sums = np.empty_like(losses)
    for replica in range(losses.shape[1]):
        fold = replica % fold_count
        round_losses = losses[:, replica - fold : replica - fold + fold_count]
        sums[:, replica] = np.delete(round_losses, fold, axis=1).sum(axis=1)
    return sums


def include_latest_rows(
    estimate: Estimate, dataset: Dataset, predict: HoldoutPredictor, min_fitted_rows: int
) -> Estimate:
    """Return the worse of `estimate` and the error of `predict` on the latest rows of `dataset`.

    Each target is compared separately. Splits with fewer than `min_fitted_rows` are skipped.
    """
    is_accuracy = estimate.metric == "accuracy"
    values, method = estimate.values, estimate.method
    orders = _split_by_time(dataset, max(min_fitted_rows, _MIN_SPLIT_ROWS))
    for index, (name, splits) in enumerate(islice(orders, _MAX_TIME_ORDERS)):
        errors = [predict(earlier, latest) - dataset.y[latest] for earlier, latest in splits]
        means = np.mean([np.mean(e == 0 if is_accuracy else e**2, axis=0) for e in errors], axis=0)
        scores = (means if is_accuracy else np.sqrt(means)).tolist()
        worse = list(map(min if is_accuracy else max, values or scores, scores))
        if worse != values:
            values, method = worse, f"on the latest rows by {name}, fitted to the earlier ones"
        elif index == 0:
            method += f"; the latest rows by {name} score no worse"
    return Estimate(estimate.metric, values, method)


def _split_by_time(
    dataset: Dataset, min_fitted_rows: int
) -> Iterator[tuple[str, list[tuple[Mask, Mask]]]]:
    """Yield, for each distinct time order, its column's name and its (earlier, latest) splits."""
    seen: set[bytes] = set()
    for column in dataset.time_columns:
        times, counts = np.unique(column.times[~np.isnan(column.times)], return_counts=True)
        later_fractions = 1 - np.cumsum(counts)[:-1] / counts.sum()
        cutoffs = {times[np.argmin(abs(later_fractions - f))] for f in _LATEST_FRACTIONS}
        splits = [(column.times <= cutoff, column.times > cutoff) for cutoff in sorted(cutoffs)]
        splits = [
            (earlier, latest)
            for earlier, latest in splits
            if earlier.sum() >= min_fitted_rows and latest.sum() >= _MIN_SPLIT_ROWS
        ]
        if splits and (key := np.array(splits).tobytes()) not in seen:
            seen.add(key)
            yield column.name, splits
