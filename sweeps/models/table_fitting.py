"""Fitting a model without a study file: a small study of network sizes, and its export."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from lrtrain.core.errors import InputError
from lrtrain.fitting import defaults
from lrtrain.fitting.target_scale import choose_target_scale
from sweeps.api.entry_points import run_and_track
from sweeps.api.runner import get_output_directory
from sweeps.experiments.network.data.data_problems import DATA_SETTINGS, IMAGE_SETTINGS
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.experiments.network.data.splits import Preparation, Split
from sweeps.models.exporting import export_results
from sweeps.models.model_file import TableModel, check_model_path
from sweeps.models.model_selection import check_exportable
from sweeps.study.entries import READING_KEYS
from sweeps.study.loading import Plan, plan_study

_WIDTHS = (2, 4, 8, 16)
_FIRST_ORDER_WIDTHS = (8, 64)
_MAX_EPOCHS = 300
_LARGE_ROW_COUNT = 5000
"""From this many rows, one round of folds ranks the cells well enough."""
_DATA_KEYS = {*READING_KEYS, *DATA_SETTINGS, *IMAGE_SETTINGS}


def fit(
    data: object,
    target: str | Sequence[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    track: bool = True,
    quiet: bool = False,
    out: str | os.PathLike[str] | None = None,
    ray: bool | str = False,
) -> TableModel:
    """Choose a network for `data` by cross-validation, and refit it on all rows.

    Args:
        data: A data file, a directory of images, or a data frame.
        target: The column or columns to predict.
        model: The file to save the model to, if any.
        overrides, workers, track, quiet, ray: As for `run`.
        out: The results directory. The default is `results/fit-NAME`.

    Returns:
        The model, with an estimate of its error on new rows.

    Raises:
        InputError: `data`, `model` or `overrides` is invalid, or every cell diverged.
        Fault: The study could not be completed.
    """
    check_model_path(model)
    plan = plan_fit(data, target, overrides or {})
    with (
        reserve_output_directory(plan, out) as directory,
        run_and_track(plan, directory, track, quiet, workers=workers, ray=ray) as results,
    ):
        return export_results(results, model, workers, quiet, plan=plan)


def plan_fit(
    data: object, target: str | Sequence[str] | None, overrides: Mapping[str, Any]
) -> Plan:
    """Return the plan that fits `target` in `data` with `overrides`, or raise InputError."""
    problem = {"data": data} | ({"target": target} if target else {})
    stem = Path(data).resolve().stem if isinstance(data, str | os.PathLike) else "data"
    study: dict[str, Any] = {"name": f"fit-{stem}", "problem": problem}
    # A preliminary plan reads the data, which determine the grid.
    data_overrides = {key: value for key, value in overrides.items() if key in _DATA_KEYS}
    plan = plan_study(study | {"trainers": defaults.FIRST_ORDER_TRAINER}, data_overrides, origin="")
    cell = plan.study.cells[0]
    dataset = plan.inputs.data[cell.data]
    assert isinstance(dataset, Dataset)
    class_count = len(dataset.description.classes)

    split = Split.for_test(dataset, Preparation.from_settings(cell.settings), 0)
    smooth = split.preprocessor.build_problem(*split.fitted, **defaults.SMOOTH_NETWORK)
    widths = [width for width in _WIDTHS if defaults.is_affordable(smooth.replace(hidden=width))]
    trainer = "lm-bayes" if len(widths) > 1 and not class_count else defaults.FIRST_ORDER_TRAINER
    if not defaults.is_first_order(trainer):
        study |= {"hidden": widths, "max_epochs": _MAX_EPOCHS}
    elif "trainers" in overrides:
        study |= {"hidden": widths or _WIDTHS}
    else:
        study |= defaults.get_default_network(trainer, class_count)
        study |= {"hidden": _FIRST_ORDER_WIDTHS, "decay": defaults.get_decay_grid(class_count)}
    study["trainers"] = {"name": trainer, **defaults.get_default_parameters(trainer)}
    is_scale_fixed = class_count or overrides.keys() & {"target_scale", "outliers", "goal"}
    if not is_scale_fixed and dataset.y.min() > 0 and _favours_log_scale(dataset, split):
        study["target_scale"] = "log"
    study["folds"] = DATA_SETTINGS["folds"].default  # even with a goal, the folds select the cell
    if len(dataset.y) >= _LARGE_ROW_COUNT:
        study |= {"replicas": 3, "folds": 3}
    plan = plan_study(study, overrides, origin="")
    check_exportable(plan.study)
    return plan


def _favours_log_scale(dataset: Dataset, split: Split) -> bool:
    x, y = split.fitted
    inputs = split.preprocessor.encoding.encode_rows(x)
    groups = None if dataset.groups is None else split.fitted_group_ids
    return choose_target_scale(inputs, y, np.ones(len(y)), 1, groups) == "log"


@contextmanager
def reserve_output_directory(plan: Plan, out: str | os.PathLike[str] | None) -> Iterator[Path]:
    """Yield `out`, or else the first of `results/NAME`, `NAME-2`, ... for `plan` that is unlocked.

    The store's lock ends with the study, whereas this one also covers the export and the sync.
    Raise InputError if the lock file cannot be created.
    """
    base = get_output_directory(plan, out)
    if out is not None:
        yield base
        return
    for number in count(1):
        directory = base.with_name(f"{base.name}-{number}") if number > 1 else base
        try:
            lock = FileLock(directory.with_name(f".{directory.name}.lock")).acquire(timeout=0)
        except Timeout:
            continue
        except OSError as error:
            raise InputError(
                f"cannot keep results in {directory}: {error.strerror}; choose another with --out"
            ) from None
        with lock:
            yield directory
        return
