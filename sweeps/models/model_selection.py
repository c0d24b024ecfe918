"""Selecting the cell of a study that becomes the model. Test rows never affect the selection."""

from itertools import pairwise

from lrtrain.core.errors import InputError
from sweeps.analysis.metrics import has_goal
from sweeps.analysis.statistics import has_always_diverged
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.analysis.summary import get_validation_key, has_valid_score
from sweeps.core.cells import COMPARISON_SETTINGS, Cell, Study, group_by_task
from sweeps.experiments.experiment_factory import restore_experiment
from sweeps.experiments.network.network_experiment import NetworkExperiment

_MAX_LISTED_CELLS = 30


def select_cell(analysis: StudyAnalysis, key: str | None) -> tuple[Cell, list[Cell]]:
    """Return the cell `key` or the best of `analysis`, and the candidates, or raise InputError."""
    design, cells = analysis.design, _get_data_cells(analysis.study)
    if analysis.unfinished_searches or any(
        analysis.store.count_replicas(c) < c.replicas for c in cells
    ):
        raise InputError(
            f"the study in {analysis.directory} is unfinished; run it again to finish it"
        )
    cells = [cell for cell in cells if cell.key == key][:1] if key else _drop_baselines(cells)
    if not cells:
        raise InputError(f"there is no cell {key!r}; `sweeps table --format csv` lists their keys")
    candidates = _filter_candidates(cells)
    if reason := _explain_incomparable(candidates):
        lines = [
            f"\n  {c.key}: {design.format_name(c)} on {design.format_task(c)}" for c in candidates
        ]
        raise InputError(
            f"{analysis.directory} has no single best cell, as {reason}; "
            f"name one with --cell:{''.join(lines[:_MAX_LISTED_CELLS])}"
        )
    best, has_several = candidates[0], len(candidates) > 1
    if has_several:
        best = min(candidates, key=lambda cell: get_validation_key(analysis.get_row(cell)))
    row = analysis.get_row(best)
    if has_always_diverged(row) or (has_several and not has_valid_score(row)):
        raise InputError(
            f"training diverged in {'every cell' if has_several else 'the cell'}, so there is no "
            "model to export; lower the learning rate, or choose another trainer"
        )
    _check_compiled(best, "name another cell with --cell")
    return best, candidates


def check_exportable(study: Study) -> None:
    """Raise InputError if the settings of `study` could leave it without a cell to export."""
    candidates = _filter_candidates(_drop_baselines(_get_data_cells(study)))
    advice = "change that, or use `sweeps run` and `sweeps export --cell`"
    if reason := _explain_incomparable(candidates):
        raise InputError(f"no cell could be selected for the model, as {reason}; {advice}")
    for cell in candidates:
        _check_compiled(cell, advice)


def _get_data_cells(study: Study) -> list[Cell]:
    if all(cell.is_black_box for cell in study.cells):
        raise InputError(
            f"the study {study.name} runs a function or a command, which export cannot refit. Save "
            "the model to output_directory in each run; Results.best_directory holds the winner's"
        )
    if not (cells := [cell for cell in study.cells if cell.data in study.targets]):
        raise InputError(f"the study {study.name} has no cell on data, so it can export no model")
    return cells


def _drop_baselines(cells: list[Cell]) -> list[Cell]:
    """Return `cells` without the default cell that directly precedes each search's winner."""
    return [cell for cell, after in pairwise(cells) if after.tuned <= cell.tuned] + cells[-1:]


def _filter_candidates(cells: list[Cell]) -> list[Cell]:
    """Drop `cells` with outliers. On a single problem, prefer those that the summary ranks."""
    if not (cells := [cell for cell in cells if not cell.settings["outliers"]]):
        raise InputError(
            "outliers adds noise to the targets, so such a cell's scores do not describe a model "
            "fitted to the true targets; fit the model with outliers=0"
        )
    ranked = [cell for cell in cells if cell.settings["folds"] and not has_goal(cell)]
    return ranked if ranked and len({cell.problem_title for cell in cells}) == 1 else cells


def _explain_incomparable(cells: list[Cell]) -> str | None:
    """Return why validation cannot select among `cells`, or None if it can."""
    if len(group_by_task(cells)) > 1:  # across splits, one cell's test rows would validate another
        names = [n for n in COMPARISON_SETTINGS if len({cell.settings[n] for cell in cells}) > 1]
        if not names or len({cell.problem_title for cell in cells}) > 1:
            names = ["problem"]
        return f"the cells differ in {' and '.join(names)}"
    if len(cells) > 1 and not cells[0].settings["folds"]:
        return "folds=0 leaves the cells without a validation score"
    return None


def _check_compiled(cell: Cell, advice: str) -> None:
    if not isinstance(restore_experiment(cell), NetworkExperiment):
        raise InputError(
            f"{cell.trainer} is a Python trainer, and only a compiled one can be exported; {advice}"
        )
