"""Parsing the `search` block of a study, and expanding its grids into searches."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from sweeps.core.cells import NO_PROBLEM, Cell, Targets, find_varying_settings, format_value
from sweeps.core.experiment import ExperimentInputs
from sweeps.core.metric import Metric
from sweeps.core.objective import StudyObjective
from sweeps.core.search_records import (
    GP_SAMPLER,
    MAX_TRIALS,
    STREAMS_PER_REPEAT,
    STUDY_OBJECTIVE,
    format_repeat_suffix,
)
from sweeps.search.search_space import Configuration, SearchSpace
from sweeps.search.search_spec import Search
from sweeps.study.document import Item
from sweeps.study.grids import Grid
from sweeps.study.key_hints import describe_unknown_key
from sweeps.study.search_groups import GridPoint, SearchGroup, check_test_cells, group_points
from sweeps.study.search_options import INITIAL_TRIALS, SEARCH_OPTIONS, TEST_PROBLEMS
from sweeps.study.search_strategy import choose_strategy

_COMPARISON_REPEATS = 5
"""The default `repeats` of a study that tunes several compiled trainers on one problem."""


@dataclass(frozen=True)
class PlannedSearch(Search):
    grids: list[Grid]
    """One for each problem, then for each test problem."""
    sample_cells: list[Cell]
    """The `baseline_cells`, or without a baseline those of any valid configuration."""


def plan_searches(
    grids: list[Grid], block: Item | None, inputs: ExperimentInputs
) -> list[PlannedSearch]:
    """Return the searches of `grids` with the options in `block`, adding their cells to `inputs`.

    The repeats of a search are adjacent. Raise InputError if an option is invalid, or if any trial
    could be.
    """
    items = block.get_entries() if block else {}
    options = _parse_options(items, inputs.objective)
    grids = [grid for grid in grids if grid.ranges]
    if block and not grids:
        block.raise_error(
            "there is nothing to search; a list is a grid, so give a setting {low: 1, high: 4} or "
            "{choices: [a, b]}, or a built-in trainer tune: true"
        )
    del options["across"], options[TEST_PROBLEMS]
    repeat_count = options.pop("repeats")
    groups = group_points(grids, items.get("across"), items.get(TEST_PROBLEMS))
    searches = _make_titles_unique([_plan_search(g, options, items, inputs) for g in groups])
    if item := items.get(TEST_PROBLEMS):
        cells = [
            (s.sample_cells[: s.problem_count], s.sample_cells[s.problem_count :]) for s in searches
        ]
        check_test_cells(item, cells)
    repeats = range(repeat_count or _choose_repeat_count(searches, inputs))
    return [_create_repeat(search, repeat) for search in searches for repeat in repeats]


def _choose_repeat_count(searches: list[PlannedSearch], inputs: ExperimentInputs) -> int:
    trainers_by_problem = defaultdict(set)
    for cell in (c for s in searches if s.metric_count == 1 for c in s.sample_cells):
        if not inputs.get_resources(cell).is_isolated:
            trainers_by_problem[cell.problem_title].add(cell.trainer_title)
    is_comparison = any(len(trainers) > 1 for trainers in trainers_by_problem.values())
    return _COMPARISON_REPEATS if is_comparison else 1


def _create_repeat(search: PlannedSearch, repeat: int) -> PlannedSearch:
    """Return `search` with the proposals and the selection seeds of `repeat`. 0 changes nothing."""
    if not repeat:
        return search

    def create_cells(values: Configuration, stream: int) -> list[Cell]:
        return search.create_cells(values, stream and stream + repeat * STREAMS_PER_REPEAT)

    return replace(
        search,
        title=search.title + format_repeat_suffix(repeat),
        seed=int(np.random.SeedSequence([search.seed, repeat]).generate_state(1)[0]),
        create_cells=create_cells,
        repeat=repeat,
    )


def _parse_options(items: dict[str, Item], objective: StudyObjective | None) -> dict[str, Any]:
    options: dict[str, Any] = {name: option.default for name, option in SEARCH_OPTIONS.items()}
    for key, item in items.items():
        if key not in SEARCH_OPTIONS:
            item.raise_error(describe_unknown_key("search option", key, SEARCH_OPTIONS))
        if objective and key in ("objective", "min_success"):
            item.raise_error(
                f"{key} does not combine with maximize or minimize; remove it, and state any "
                "bound in constraints"
            )
        options[key] = item.parse_value(SEARCH_OPTIONS[key])
    if "trials" not in items and (options["max_runs"] or options["timeout"]):
        options["trials"] = min(options["max_runs"] or MAX_TRIALS, MAX_TRIALS)
    if (options["repeats"] or 1) > 1 and objective and len(objective.metrics) > 1:
        items["repeats"].raise_error(
            "several objectives give a Pareto front, which has no median winner; set repeats to 1"
        )
    if (sampler := options["sampler"]) in ("cmaes", GP_SAMPLER):
        if objective and len(objective.metrics) > 1:
            items["sampler"].raise_error(f"{sampler} optimises one metric; use tpe for several")
        if sampler == "cmaes" and not find_spec("cmaes"):
            items["sampler"].raise_error("this sampler needs a package; run: pip install cmaes")
    return options


def _plan_search(
    group: SearchGroup,
    options: dict[str, Any],
    items: dict[str, Item],
    inputs: ExperimentInputs,
) -> PlannedSearch:
    points, grids = group.points, [grid for grid, _ in group.points + group.test_points]
    ranges, experiment = grids[0].ranges, grids[0].experiment
    space = SearchSpace(
        ranges,
        lambda name, values: any(grid.is_active(name, point | values) for grid, point in points),
        lambda values: any(grid.is_forbidden(point | values) for grid, point in points),
        has_rules=any(grid.has_rules for grid in grids),
    )
    initial_trials = _parse_initial_trials(items.get(INITIAL_TRIALS), grids[0], space)
    baselines = _find_baselines(points + group.test_points, initial_trials, space)

    def create_cell(index: int, values: Configuration, stream: int) -> Cell:
        grid, point = (points + group.test_points)[index]
        values = baselines[index] if baselines and not values else values
        cell = grid.create_cell(point | values, inputs, stream)
        return cell if stream else _mark_searched(cell, list(ranges))

    def create_cells(values: Configuration, stream: int) -> list[Cell]:
        return [create_cell(index, values, stream) for index in range(len(points))]

    def create_test_cells(values: Configuration) -> list[Cell]:
        return [create_cell(index, values, 0) for index in range(len(points), len(grids))]

    def get_metrics(cell: Cell) -> list[Metric]:
        targets: Targets | None = getattr(inputs.data.get(cell.data), "targets", None)
        return experiment.get_metrics(cell, targets)

    if (values := space.draw_configuration(random.Random(0), (), {})) is None:
        grids[0].trainer.item.raise_error("forbidden excludes every configuration of the search")
    values = {} if baselines else values
    cells, test_cells = create_cells(values, 0), create_test_cells(values)
    objective = _select_objective(cells, options, items, grids[0]) if not inputs.objective else None
    if not cells[0].is_black_box:  # so that no trial is invalid once the search has begun
        for name, bounds in ranges.items():
            for value in bounds.choices or [bounds.low, bounds.high]:
                create_cells({name: value}, 0)
                create_test_cells({name: value})
    options = options | {"objective": objective or STUDY_OBJECTIVE, INITIAL_TRIALS: initial_trials}
    is_user_code = bool(inputs.objective) and inputs.get_resources(cells[0]).is_isolated
    options |= choose_strategy(cells, space, options, inputs.objective, is_user_code)
    _check_max_runs(items, options, len(cells))
    _check_pruning(items, options, cells, inputs.objective)
    seed: Any = cells[0].settings["seed"]
    return PlannedSearch(
        title=_format_title(cells),
        space=space,
        defaults=cells if baselines else [],
        seed=seed,
        problem_count=len(cells),
        confirmation_replicas=min(cell.replicas for cell in cells),
        study_objective=inputs.objective,
        create_cells=create_cells,
        get_metrics=get_metrics,
        create_test_cells=create_test_cells,
        test_defaults=test_cells if baselines else [],
        repeat=0,
        grids=grids,
        sample_cells=cells + test_cells,
        **options,
    )


def _parse_initial_trials(item: Item | None, grid: Grid, space: SearchSpace) -> list[Configuration]:
    trials = []
    for element in item.iterate_elements() if item and item.value is not None else ():
        trials.append(values := grid.parse_trial(element))
        if space.draw_configuration(random.Random(0), (), values) is None:
            element.raise_error("this combination is forbidden; remove it from one of the lists")
    return trials


def _find_baselines(
    points: list[GridPoint], initial_trials: list[Configuration], space: SearchSpace
) -> list[Configuration]:
    """Return each problem's baseline: the defaults, or else the first initial trial, or none."""
    for given in [{}, *initial_trials[:1]]:
        if given and given in space:
            return [given] * len(points)
        baselines = [grid.get_baseline(point | given) for grid, point in points]
        if None not in baselines:
            return [baseline | given for baseline in baselines if baseline is not None]
    return []


def _mark_searched(cell: Cell, names: list[str]) -> Cell:
    """Return `cell` with those `names` that it has among its given settings."""
    given = [*cell.given, *(name for name in names if name in cell.settings)]
    return replace(cell, given=list(dict.fromkeys(given)))


def _select_objective(
    cells: list[Cell], options: dict[str, Any], items: dict[str, Item], grid: Grid
) -> str:
    """Return the `objective` of a search without a `StudyObjective`, if its `cells` support it."""
    objective = options["objective"] or ("error" if cells[0].settings["goal"] is None else "cost")
    item = items.get("objective") or items.get("min_success") or grid.trainer.item
    for cell in cells:
        if (objective != "error" or options["min_success"]) and cell.settings["goal"] is None:
            item.raise_error(f"success needs a goal, and {cell.problem_title} has none")
        if objective == "error" and not cell.settings.get("folds"):
            item.raise_error(
                f"a cross-validated error needs data with folds; see {cell.problem_title}"
            )
    return str(objective)


def _check_max_runs(items: dict[str, Item], options: dict[str, Any], problem_count: int) -> None:
    is_racing = options["objective"] == STUDY_OBJECTIVE
    run_count = options["initial_replicas" if is_racing else "replicas"] * problem_count
    if options["max_runs"] and options["max_runs"] < run_count:
        items["max_runs"].raise_error(
            f"the first trial needs {run_count:,} runs; raise max_runs from {options['max_runs']:,}"
        )


def _check_pruning(
    items: dict[str, Item],
    options: dict[str, Any],
    cells: list[Cell],
    objective: StudyObjective | None,
) -> None:
    if not options["prune"]:
        if options["grace_steps"] is not None and "prune" not in items:
            items["grace_steps"].raise_error("grace_steps applies only with prune: true; add that")
        return
    if not (objective and cells[0].is_black_box):
        items["prune"].raise_error(
            f"only a function or a command reports steps, and {cells[0].trainer_title} is neither; "
            "remove prune (race already stops poor trials after a few replicas)"
        )
    if len(objective.metrics) > 1:
        items["prune"].raise_error(
            "prune needs one objective, as a run that trails in one metric may be on the Pareto "
            "front; remove prune, or turn the other objectives into constraints"
        )
    if len(cells) > 1:
        items["prune"].raise_error(
            "prune does not combine with across, as a run that trails on one problem may have the "
            "best mean; remove one of them"
        )


def _format_title(cells: list[Cell]) -> str:
    if cells[0].is_black_box and cells[0].problem == NO_PROBLEM:
        return cells[0].trainer_title
    problems = " and ".join(dict.fromkeys(cell.problem_title for cell in cells))
    return f"{cells[0].trainer_title} on {problems}"


def _make_titles_unique(searches: list[PlannedSearch]) -> list[PlannedSearch]:
    """Append to a repeated title the settings in which its searches differ, or else a number."""
    cells_by_title = defaultdict(list)
    for search in searches:
        cells_by_title[search.title].append(search.sample_cells[0])
    varying = {title: find_varying_settings(cells) for title, cells in cells_by_title.items()}
    renamed, counts = [], Counter[str]()
    for search in searches:
        settings = search.sample_cells[0].settings
        # Trials are inherited by title, which therefore must not depend on the ranges.
        names = settings.keys() - (search.ranges if search.study_objective else ())
        words = [f"{n}={format_value(settings[n])}" for n in varying[search.title] if n in names]
        counts[title := ", ".join([search.title, *words])] += 1
        renamed.append(replace(search, title=title + f" ({counts[title]})" * (counts[title] > 1)))
    return renamed
