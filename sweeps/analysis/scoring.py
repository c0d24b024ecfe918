"""Scores of one fit in the user's units, and their summary over a cell's replicas."""

import math
from typing import Any

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.core.cells import Cell, Targets
from sweeps.core.metric import Columns

Scores = dict[str, float]

_SPLITS = ("train", "test", "cv")
_CONFUSION_PREFIX, _BLOCK_PREFIX = "confusion:", "block:"
_BLOCK_COUNT = 20
"""The losses of held-out rows are stored in this many blocks, for the bootstrap to resample."""
_COLLAPSE_THRESHOLD = 0.95
"""A training RMSE above this fraction of the targets' deviation means that nothing was learned."""


def compute_scores(truth: Floats, predicted: Floats, targets: Targets, variance: Floats) -> Scores:
    """Return the scores of `predicted` against `truth`, with R2 relative to `variance`.

    `score` is the accuracy or the RMSE; with several `targets`, in their standard deviations.
    """
    if targets.classes:
        pairs, counts = np.unique(np.c_[truth, predicted].astype(int), axis=0, return_counts=True)
        confusion = {
            f"{_CONFUSION_PREFIX}{actual}:{prediction}": float(count)
            for (actual, prediction), count in zip(pairs, counts, strict=True)
        }
        return {"score": float(np.mean(truth == predicted))} | confusion
    with np.errstate(all="ignore"):
        mse = np.nan_to_num(np.mean((predicted - truth) ** 2, axis=0), nan=np.inf, posinf=np.inf)
        unexplained = mse / np.where(variance > 0, variance, 1.0)
    if len(targets.names) == 1:
        return {"score": float(np.sqrt(mse[0])), "r2": float(1 - unexplained[0])}
    result = {"score": float(np.sqrt(unexplained.mean())), "r2": float(1 - unexplained.mean())}
    for name, target_mse, fraction in zip(targets.names, mse, unexplained, strict=True):
        result |= {f"rmse:{name}": float(np.sqrt(target_mse)), f"r2:{name}": float(1 - fraction)}
    return result


def compute_block_losses(
    truth: Floats, predicted: Floats, scale: Floats | None, units: Integers
) -> Scores:
    """Return the losses of `predicted` against `truth`, in blocks of `units` (groups or rows).

    A loss is a misclassification, or with a `scale` a scaled squared error.
    """
    with np.errstate(all="ignore"):
        losses = truth != predicted if scale is None else ((truth - predicted) / scale) ** 2
    sums = np.bincount(units % _BLOCK_COUNT, losses.sum(axis=1), _BLOCK_COUNT)
    return {f"{_BLOCK_PREFIX}{i}": math.inf if np.isnan(s) else s for i, s in enumerate(sums)}


def get_block_losses(columns: Columns) -> Floats:
    """Return the losses in `columns` (blocks x replicas): of the test rows, or else the folds."""
    split = "test" if "test_score" in columns else "cv"
    return np.array([columns[f"{split}_{_BLOCK_PREFIX}{block}"] for block in range(_BLOCK_COUNT)])


def is_internal(column: str) -> bool:
    """Return whether `column` is a confusion count or a block loss, which tables omit."""
    return column.partition("_")[2].startswith((_CONFUSION_PREFIX, _BLOCK_PREFIX))


def has_collapsed(error: float, network_targets: Floats) -> bool:
    """Return whether the summed squared `error` is near that of the mean of `network_targets`."""
    variance = network_targets.var(axis=0).sum()
    return bool(error > _COLLAPSE_THRESHOLD**2 * variance * len(network_targets))


def summarise_scores(cell: Cell, targets: Targets, columns: Columns) -> dict[str, Any]:
    """Return the summary of the score `columns` of `cell`, whose data set has `targets`.

    A score is the median where all replicas have the same rows, and is pooled over folds.
    """
    summary: dict[str, Any] = {}
    for name, values in columns.items():
        split, _, score_name = name.removeprefix("linear_").partition("_")
        if split not in _SPLITS or is_internal(name):
            continue
        is_pooled = split == "cv" or (split == "test" and cell.settings["test"] == "folds")
        summary[name] = float(
            pool_scores(score_name, targets, values) if is_pooled else np.median(values)
        )
    if "collapsed" in columns:
        summary["collapsed"] = float(columns["collapsed"].mean())
    if "cv_score" in summary:
        summary["cv_error"] = 1 - summary["cv_score"] if targets.classes else summary["cv_score"]
    for split in ("train", "test"):
        if targets.classes and f"{split}_score" in columns:
            rates = _compute_rates(build_confusion_matrix(columns, split, len(targets.classes)))
            summary |= {f"{split}_{name}": rate for name, rate in rates.items()}
    return summary


def pool_scores(score_name: str, targets: Targets, values: Floats) -> float:
    """Return the mean of `values`, or their RMS if `score_name` is an RMSE of `targets`."""
    is_rmse = score_name.startswith("rmse") or (score_name == "score" and not targets.classes)
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean(values**2)) if is_rmse else np.mean(values))


def build_confusion_matrix(columns: Columns, split: str, class_count: int) -> Floats:
    """Return the mean counts of `split` in `columns`: `class_count` actual x predicted classes."""
    matrix = np.zeros((class_count, class_count))
    for name, counts in columns.items():
        if name.startswith(f"{split}_{_CONFUSION_PREFIX}"):
            actual, predicted = map(int, name.split(":")[1:])
            matrix[actual, predicted] = np.nansum(counts) / len(counts)
    return matrix


def _compute_rates(matrix: Floats) -> dict[str, float | None]:
    """Return the rates of the positive class, or with over two the mean of one against the rest."""
    hits, actual, predicted, total = matrix.diagonal(), matrix.sum(1), matrix.sum(0), matrix.sum()
    classes = slice(1, None) if len(matrix) == 2 else slice(None)

    def average_rates(correct: Floats, totals: Floats) -> float | None:
        correct, totals = correct[classes], totals[classes]
        mask = totals > 1e-9
        return float(np.mean(correct[mask] / totals[mask])) if mask.any() else None

    return {
        "sensitivity": average_rates(hits, actual),
        "specificity": average_rates(total - actual - predicted + hits, total - actual),
    }
