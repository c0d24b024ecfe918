"""Train and score replicas on data: one fit to the training rows, and one per validation fold."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from itertools import groupby
from typing import Any

import numpy as np

from lrtrain.core import blas
from lrtrain.core.errors import InputError
from lrtrain.core.problem import SETTINGS, Floats, Problem
from lrtrain.core.runs import Runs
from lrtrain.fitting.validation import compute_outputs
from sweeps.analysis import scoring
from sweeps.analysis.scoring import Scores
from sweeps.core.cells import Cell
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.experiments.network.data.splits import Preparation, Split

_MAX_BATCH_REPLICAS = 16
"""This bounds the number of weight vectors in memory."""


def train_on_data(
    dataset: Dataset, cell: Cell, replicas: range, train: Callable[[Problem, range], Runs]
) -> Runs:
    """Return the runs of `train` for `replicas` of `cell` on `dataset`, with scores as metrics.

    A search's cells score no test row, and with folds they make only the validation fits.
    Raise InputError if a plug-in trainer returns no weights.
    """
    preparation = Preparation.from_settings(cell.settings)
    network_settings: dict[str, Any] = {name: cell.settings[name] for name in SETTINGS}
    is_search = cell.stream != 0
    reported: list[Runs] = []
    scores: dict[int, Scores] = defaultdict(dict)

    def fit_and_score(split: Split, batch: range, subsets: dict[str, bool]) -> Runs:
        """`subsets` maps each score prefix to whether it is for the held-out rows."""
        problem = split.preprocessor.build_problem(*split.fitted, **network_settings)
        runs = train(problem, batch)
        if cell.plugin and np.isnan(runs.weights[runs.error != np.inf]).any():
            raise InputError(f"to be scored on data, {cell.trainer} must return its 'weights'")
        for prefix, is_held_out in subsets.items():
            batch_scores = _score_runs(split, is_held_out, problem, runs)
            for replica, run_scores in enumerate(batch_scores, batch.start):
                scores[replica] |= {f"{prefix}_{name}": value for name, value in run_scores.items()}
                if not is_search:
                    linear_score = _score_linear_model(replace(split))[is_held_out]
                    scores[replica][f"linear_{prefix}_score"] = linear_score
        if "train" in subsets:
            for replica, error in zip(batch, runs.error, strict=True):
                scores[replica]["collapsed"] = scoring.has_collapsed(error, problem.y)
        return runs

    def get_batch_key(replica: int) -> tuple[Split, int]:
        return Split.for_test(dataset, preparation, replica), replica // _MAX_BATCH_REPLICAS

    for (split, _), group in groupby(replicas, get_batch_key):
        indices = list(group)
        if not is_search or not preparation.folds:
            subsets = {} if is_search else {"train": False, "test": True}
            reported.append(fit_and_score(split, range(indices[0], indices[-1] + 1), subsets))
        for replica in indices if preparation.folds else ():
            fold = split.for_validation(cell.stream, replica)
            runs = fit_and_score(fold, range(replica, replica + 1), {"cv": True})
            if is_search:
                reported.append(runs)

    names = dict.fromkeys(name for run_scores in scores.values() for name in run_scores)
    metrics = {n: np.array([scores[r].get(n, np.nan) for r in replicas], float) for n in names}
    joined = Runs.concatenate(list(_align_runs(reported)))
    return replace(joined, metrics=joined.metrics | metrics)


def _align_runs(batches: list[Runs]) -> Iterator[Runs]:
    """Drop the weights, whose count varies by fold, and pad metrics that only some runs report."""
    names = dict.fromkeys(name for runs in batches for name in runs.metrics)
    for runs in batches:
        metrics = {name: runs.metrics.get(name, np.full(len(runs), np.nan)) for name in names}
        yield replace(runs, weights=np.empty((0, 0)), metrics=metrics)


def _score_runs(split: Split, is_held_out: bool, problem: Problem, runs: Runs) -> Iterator[Scores]:
    """Yield the scores of each run on the held-out or fitted rows, unless there are none."""
    x, y = split.held_out if is_held_out else split.fitted
    if not len(y):
        return
    coding, class_count = split.preprocessor.coding, len(split.dataset.description.classes)
    if is_held_out:
        problem = split.preprocessor.build_problem(x, y, **problem.settings)
    # Losses on a log scale would not compare with those of a cell on the linear scale.
    is_log = coding.target_scale == "log"
    scale: Any = None if class_count else coding.y_scale
    if is_log:
        deviations = split.fitted[1].std(axis=0)
        scale = np.where(deviations > 0, deviations, 1.0)
    for weights, error in zip(runs.weights, runs.error, strict=True):
        output = compute_outputs(problem, weights[None])[0]
        with np.errstate(all="ignore"):
            predicted = coding.decode_outputs(output)
            loss = float(np.mean(((predicted - y) / scale if is_log else output - problem.y) ** 2))
        if np.isinf(error) or not np.isfinite(loss):  # Every prediction of a diverged run is wrong.
            loss = np.inf
            predicted = (y + 1) % class_count if class_count else np.full_like(y, np.inf)
        scores = _score_predictions(split, is_held_out, y, predicted)
        if is_held_out:
            scores |= scoring.compute_block_losses(y, predicted, scale, split.held_out_group_ids)
        yield scores | ({"loss": loss} if split.validation else {})


def _score_predictions(split: Split, is_held_out: bool, y: Floats, predicted: Floats) -> Scores:
    # A fold may be too small to have a variance of its own.
    is_fold = is_held_out and (split.validation or split.preparation.test == "folds")
    variance = (split.fitted[1] if is_fold else y).var(axis=0)
    return scoring.compute_scores(y, predicted, split.dataset.targets, variance)


@lru_cache(maxsize=4096)
def _score_linear_model(split: Split) -> dict[bool, float]:
    """Return the scores of logistic or ridge regression, by whether the rows are held out."""
    # scikit-learn fails on a half-imported pandas, as pyarrow may have it in another thread.
    import_module("pandas")
    from sklearn.dummy import DummyClassifier, DummyRegressor
    from sklearn.linear_model import LogisticRegression, RidgeCV

    split = replace(split)  # The cache retains its argument, which must hold no rows.
    encoding, coding, (x, y) = split.preprocessor.encoding, split.preprocessor.coding, split.fitted
    model: Any = RidgeCV(np.geomspace(1e-6, 1e4, 11), alpha_per_target=True)
    if coding.classes:
        model = LogisticRegression(max_iter=5000)
    if len(np.unique(y, axis=0)) == 1:
        model = DummyClassifier() if coding.classes else DummyRegressor()
    scores = {}
    with blas.limit_to_one_thread():
        model.fit(coding.scale_inputs(encoding.encode_rows(x)), y[:, 0] if y.shape[1] == 1 else y)
        for is_held_out, (x, y) in ((False, split.fitted), (True, split.held_out)):
            if len(y):
                predicted = model.predict(coding.scale_inputs(encoding.encode_rows(x))).reshape(
                    y.shape
                )
                scores[is_held_out] = _score_predictions(split, is_held_out, y, predicted)["score"]
    return scores
