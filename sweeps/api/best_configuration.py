"""The single winner of a study: its parameters, and the directory of its median run."""

import ast
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lrtrain.core.errors import InputError
from sweeps.analysis.design import has_problem
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.analysis.summary import can_win
from sweeps.core.arguments import nest_arguments
from sweeps.core.cells import Cell
from sweeps.experiments.black_box.black_box_experiment import BlackBoxExperiment
from sweeps.store.run_outputs import get_run_directory
from sweeps.views.finding import build_finding

_MAX_LISTED_CELLS = 10


def get_best_parameters(analysis: StudyAnalysis, objects: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters of the winner of `analysis`, with the live `objects` for their labels.

    One configuration may win on several problems. Raise InputError if several, or none, win.
    """
    cells = _find_winners(analysis, "best_params")
    first, *others = ((cell.trainer_title, _get_stored_parameters(cell)) for cell in cells)
    if any(
        all(cell.key in s.gains for cell in cells) for s in analysis.study.searches if not s.front
    ):
        # One search has one winner, whose cells differ only in the settings that it is across.
        first = (
            first[0],
            {n: v for n, v in first[1].items() if all(o.get(n) == v for _, o in others)},
        )
    elif any(other != first for other in others):
        raise InputError(_explain_selection(analysis, cells, "best_params"))
    if not cells[0].is_black_box:
        return first[1]
    load_object = partial(_load_object, objects)
    return nest_arguments(BlackBoxExperiment.decode_value(first[1], load_object))


def get_best_directory(analysis: StudyAnalysis) -> Path:
    """Return the directory of the median run of the winner of `analysis`, or raise InputError."""
    cell, *others = cells = _find_winners(analysis, "best_directory")
    if others:
        raise InputError(_explain_selection(analysis, cells, "best_directory"))
    if (index := analysis.find_median_replica(cell)) is None:
        raise InputError("best_directory: every run of the winner failed")
    if not (directory := get_run_directory(analysis.directory, cell.key, index)).is_dir():
        raise InputError(
            f"best_directory: the winner's median run has no files in {directory}. Write them to "
            "output_directory, and set keep_outputs to best or all"
        )
    return directory


def _find_winners(analysis: StudyAnalysis, attribute: str) -> list[Cell]:
    test_keys = {key for search in analysis.study.searches for key in search.test_keys}
    cells = analysis.find_best_cells()
    cells = [cell for cell in cells if cell.key not in test_keys] or cells
    if analysis.is_unranked:
        raise InputError(
            f"{attribute} needs an objective; add maximize or minimize to the study and run it "
            "again, which reuses the stored runs"
        )
    if not cells or any(s.is_reported and s.winner is None for s in analysis.study.searches):
        advice = " Select a search that has one with where(trainer=NAME)." * any(
            c.tuned for c in cells
        )
        raise InputError(f"{attribute} has no winner to return. {build_finding(analysis)}{advice}")
    if not all(can_win(analysis.get_row(cell)) for cell in cells):
        message = "the search's winner had a failed run or violated a constraint on fresh seeds"
        warnings.warn(f"{attribute}: {message}; see summary()", stacklevel=4)
    return cells


def _load_object(objects: Mapping[str, Any], label: str) -> Any:
    """Results on disk hold only the `label` of an object, which restores it if it is a literal."""
    if label in objects:
        return objects[label]
    try:
        return ast.literal_eval(label)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        warnings.warn(
            f"best_params has the text {label!r} in place of that object, which the results do not "
            "store. Call sweeps.tune again to get the object; the stored runs are reused",
            stacklevel=1,
        )
        return label


def _get_stored_parameters(cell: Cell) -> dict[str, Any]:
    if cell.arguments is not None:
        return cell.arguments
    return {name: cell.settings[name] for name in cell.given if name in cell.settings}


def _explain_selection(analysis: StudyAnalysis, cells: list[Cell], attribute: str) -> str:
    design, objective = analysis.design, analysis.study.objective
    reason, example = "the study has several searches", f"cell={cells[0].key!r}"
    if len({cell.problem_title for cell in cells}) > 1:
        reason, example = "each task has its own", f"problem={cells[0].problem_title!r}"
    elif len(set(map(design.format_task, cells))) > 1:
        reason = "each task has its own"
    elif objective and len(objective.metrics) > 1:
        reason = "several objectives give a front, which get_pareto_front() lists"
    elif len({cell.trainer_title for cell in cells}) > 1:
        example = f"trainer={cells[0].trainer_title!r}"
    lines = [
        f"\n  {c.key}: {design.format_name(c)}" + f" on {design.format_task(c)}" * has_problem(c)
        for c in cells
    ]
    return (
        f"{attribute} has no single winner, as {reason}; select one, as in "
        f"where({example}).{attribute}:{''.join(lines[:_MAX_LISTED_CELLS])}"
    )
