"""Refitting a study's best cell on all rows."""

import os
from typing import Any

import numpy as np

from lrtrain.core.concurrency import count_available_cpus
from lrtrain.core.problem import SETTINGS, Floats
from lrtrain.fitting import defaults
from lrtrain.fitting.model import Model, build_model, select_replicas
from lrtrain.training.replica_training import train
from sweeps.api.results import Results, load
from sweeps.core.cells import Cell
from sweeps.core.messages import print_message
from sweeps.experiments.experiment_factory import restore_trainer_experiment
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.experiments.network.data.encoding import Encoding
from sweeps.experiments.network.data.splits import Preparation, Preprocessor
from sweeps.experiments.network.data.table import Mask
from sweeps.experiments.network.network_training import select_values
from sweeps.experiments.network.stored_datasets import read_stored_dataset
from sweeps.models.estimates import estimate_from_study, include_latest_rows
from sweeps.models.model_file import TableModel, check_model_path
from sweeps.models.model_selection import select_cell
from sweeps.study.loading import Plan


def export(
    directory: str | os.PathLike[str],
    model: str | os.PathLike[str] | None = None,
    *,
    cell: str | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> TableModel:
    """Refit a cell of a finished study on all rows.

    Args:
        directory: The results directory.
        model: The file to save the model to, if any.
        cell: The key of the cell. The default is the cell with the lowest `cv_error`.
        workers, quiet: As for `run`.

    Returns:
        The model, with an estimate of its error on new rows.

    Raises:
        InputError: `model` cannot be written, the study is unfinished, or no cell can be selected.
        Fault: The store is damaged.
    """
    check_model_path(model)
    return export_results(load(directory), model, workers, quiet, cell_key=cell)


def export_results(
    results: Results,
    path: str | os.PathLike[str] | None,
    workers: int | None,
    quiet: bool,
    *,
    cell_key: str | None = None,
    plan: Plan | None = None,
) -> TableModel:
    """Refit `cell_key` or the best cell of `results`, save it to any `path`, and return it.

    Any `plan` supplies the data instead of the store. `workers` and `quiet` are as for `export`.
    """
    cell, candidates = select_cell(results.analysis, cell_key)
    dataset = (
        plan.inputs.data[cell.data] if plan else read_stored_dataset(results.folder, cell.data)
    )
    assert isinstance(dataset, Dataset)
    thread_count = workers or count_available_cpus()

    def predict_holdout(is_fitted: Mask, is_held_out: Mask) -> Floats:
        encoding, model = _refit_cell(cell, dataset, is_fitted, thread_count)
        return model.predict(encoding.encode_rows(dataset.x[is_held_out]))

    if not quiet:
        print_message(f"Refitting on all {len(dataset.y):,} rows...")
    encoding, model = _refit_cell(cell, dataset, slice(None), thread_count)
    estimate = estimate_from_study(results.analysis, cell, candidates)
    min_fitted_rows = Preparation.from_settings(cell.settings).pca or 1
    table_model = TableModel(
        description=dataset.description,
        encoding=encoding,
        low=np.fmin.reduce(dataset.x, axis=0),
        high=np.fmax.reduce(dataset.x, axis=0),
        model=model,
        estimate=include_latest_rows(estimate, dataset, predict_holdout, min_fitted_rows),
        trainer=cell.trainer,
        settings=cell.settings,
        rows=len(dataset.y),
        notation=dataset.notation,
    )
    if path is not None:
        table_model.save(path)
    return table_model


def _refit_cell(
    cell: Cell, dataset: Dataset, rows: Mask | slice, thread_count: int
) -> tuple[Encoding, Model]:
    trainer = restore_trainer_experiment(cell).reference.trainer
    settings: dict[str, Any] = cell.settings
    x, y = dataset.x[rows], dataset.y[rows]
    coded = Preprocessor.fit(dataset, x, y, Preparation.from_settings(settings))
    problem = coded.build_problem(x, y, **{name: settings[name] for name in SETTINGS})
    options = {"seed": settings["seed"], **select_values(cell.settings, trainer.parameters)}
    options |= {"replicas": defaults.START_COUNT, "threads": thread_count}
    runs = train(problem, trainer, **options)
    builtin_name = defaults.FIRST_ORDER_TRAINER if cell.plugin else cell.trainer
    is_ensemble = defaults.uses_committee(builtin_name, coded.coding.classes)
    replicas = select_replicas(problem, runs, is_ensemble)
    groups = None if dataset.groups is None else dataset.groups[rows]
    model = build_model(coded.coding, problem, runs, replicas, trainer, options, groups=groups)
    return coded.encoding, model
