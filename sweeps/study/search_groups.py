"""Which points of a study's grids one search spans, and which it is only tested on."""

from collections import defaultdict
from dataclasses import dataclass, field

from lrtrain.core.errors import format_unknown_name
from lrtrain.core.parameters import Value
from sweeps.core.cells import Cell
from sweeps.study.document import Item
from sweeps.study.grids import Grid

type GridPoint = tuple[Grid, dict[str, Value]]

_NONE, _PROBLEM = "none", "problem"


@dataclass(frozen=True)
class SearchGroup:
    """The points on which one configuration is tuned, and those on which it is tested."""

    points: list[GridPoint] = field(default_factory=list)
    test_points: list[GridPoint] = field(default_factory=list)


def group_points(
    grids: list[Grid], across: Item | None, test_problems: Item | None
) -> list[SearchGroup]:
    """Return one group for each search of `grids`, given the options `across` and `test_problems`.

    Raise InputError if either is invalid.
    """
    if test_problems and (
        test_problems.value is None or (test_problems.is_list and not len(test_problems.value))
    ):
        test_problems = None
    names = _parse_across(across, grids) if across else {_PROBLEM} if test_problems else set()
    is_across_problems = _PROBLEM in names

    def get_fixed_values(grid: Grid, point: dict[str, Value]) -> dict[str, Value]:
        return {
            name: value
            for name, value in point.items()
            if not (name in names or (is_across_problems and grid.is_problem_setting(name)))
        }

    groups: dict[object, SearchGroup] = defaultdict(SearchGroup)
    for grid in grids:
        for point in grid.iterate_points():
            values = tuple(get_fixed_values(grid, point).items())
            groups[grid.trainer, is_across_problems or grid, values].points.append((grid, point))

    test_grids = {g: g.replace_problems(test_problems) if test_problems else () for g in grids}
    for group in groups.values():
        grid, point = group.points[0]
        fixed = get_fixed_values(grid, point).items()
        group.test_points.extend(
            (test_grid, test_point)
            for test_grid in test_grids[grid]
            for test_point in test_grid.iterate_points()
            if all(test_point.get(name, value) == value for name, value in fixed)
        )
        for item, points in ((across, group.points), (test_problems, group.test_points)):
            if (item := item or test_problems) and any(g.ranges != grid.ranges for g, _ in points):
                item.raise_error("every problem must then have the same ranges")
    return list(groups.values())


def check_test_cells(item: Item, cells: list[tuple[list[Cell], list[Cell]]]) -> None:
    """Raise InputError at `item` unless each search's test cells are new and can be measured.

    `cells` has, for each search, one configuration on its problems and on its test problems.
    """
    tuning_keys = {cell.key for tuning_cells, _ in cells for cell in tuning_cells}
    test_keys: set[tuple[str, str]] = set()
    for tuning_cells, test_cells in cells:
        for cell in test_cells:
            if cell.key in tuning_keys:
                item.raise_error(
                    f"the search tunes on {cell.problem_title}, so it is no test; remove it from "
                    "problem or from test_problems"
                )
            if (cell.key, cell.trainer_title) in test_keys:
                item.raise_error(
                    f"{cell.trainer_title} would have several winners on {cell.problem_title}; "
                    "name that problem once, and add problem to across"
                )
            test_keys.add((cell.key, cell.trainer_title))
            for name in () if cell.is_black_box else ("goal", "folds"):
                if all(c.settings.get(name) for c in tuning_cells) and not cell.settings.get(name):
                    item.raise_error(
                        f"{cell.problem_title} has no {name}, unlike the problems of the search"
                    )


def _parse_across(item: Item, grids: list[Grid]) -> set[str]:
    """Return the settings that `item` names, which may include `problem`."""
    values = defaultdict(set)
    for point in (point for grid in grids for point in grid.iterate_points()):
        for name, value in point.items():
            values[name].add(value)
    choices = [_NONE, _PROBLEM, *(name for name in values if len(values[name]) > 1)]
    names = set()
    for element in item.iterate_elements():
        text = str(element.value)
        spellings = text, f"parameters.{text}", text.strip().lower().replace("-", "_")
        if not (matches := [spelling for spelling in spellings if spelling in choices]):
            element.raise_error(
                "across must be none, problem or a setting that a searched trainer sweeps; "
                + format_unknown_name("setting", text, choices)
            )
        names.add(matches[0])
    return names - {_NONE}
