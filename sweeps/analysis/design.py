"""How a study's cells relate: the settings that distinguish them, their groups and their pivots."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from operator import itemgetter

from lrtrain.core.parameters import Value
from sweeps.analysis.metrics import has_goal
from sweeps.core.cells import (
    COMPARISON_SETTINGS,
    NO_PROBLEM,
    Cell,
    Study,
    find_varying_settings,
    format_value,
    group_by_task,
)
from sweeps.core.messages import escape_unprintable
from sweeps.core.number_formats import format_settings

_MAX_SEARCHED_NAMES = 3


@dataclass(frozen=True)
class ComparisonGroup:
    """Comparable cells: those of one task, with one value of each setting that all sweep."""

    title: str
    cells: list[Cell]
    fixed_settings: tuple[str, ...]
    """The swept settings that the title states, and that the cells' names therefore omit."""
    distance_from_center: float = 0
    """How far their values are from the middle of a numeric sweep, or the first of another."""


@dataclass(frozen=True)
class Pivot:
    """A table in which each entry is one cell, so that nothing is pooled."""

    title: str
    columns: list[Value]
    rows: dict[str, dict[Value, Cell]]


class Design:
    """The names and groups of cells. It covers the whole study, so no selection changes a name."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._rounded_values: dict[str, dict[float, str]] = {}
        self._task_settings: dict[Hashable, dict[str, Value]] = {}
        self._data_settings: dict[Hashable, list[str]] = {}
        for groups in group_by(
            group_by_task(study.cells), lambda cells: cells[0].problem_title
        ).values():
            tasks = list(map(_get_task_definition, groups))
            all_names = dict.fromkeys(name for task in tasks for name in task)
            names = [n for n in all_names if len({task.get(n) for task in tasks}) > 1]
            for cells, task in zip(groups, tasks, strict=True):
                settings = {name: task[name] for name in names if name in task}
                if tasks.count(task) > 1:  # no label distinguishes them, as with two data frames
                    settings["data"] = cells[0].data[:8]
                identities = [cell.identity for cell in cells]
                self._task_settings |= dict.fromkeys(identities, settings)
                self._data_settings |= dict.fromkeys(identities, _find_data_settings(cells))

        self._tuned_trainers = {cell.trainer_title for cell in study.cells if cell.tuned}
        ranges = {key: search.ranges for search in study.searches for key in search.gains}
        self._swept_settings: dict[Hashable, dict[str, Value]] = {}
        for cells in group_by(
            study.cells, lambda c: (c.problem_title, self.format_trainer(c))
        ).values():
            varying = _find_swept_settings(cells)
            for cell in cells:
                omitted = {*(ranges[cell.key] if cell.tuned else ()), *self.get_task_settings(cell)}
                names = [name for name in varying if name in cell.settings and name not in omitted]
                names += self._data_settings[cell.identity]
                self._swept_settings[cell.identity] = {name: cell.settings[name] for name in names}
        for cell in self._find_name_collisions():  # as among the members of a Pareto front
            searched_names = (
                n for n in (ranges[cell.key] if cell.tuned else ()) if n in cell.settings
            )
            for name in islice(searched_names, _MAX_SEARCHED_NAMES):
                self._swept_settings[cell.identity][name] = cell.settings[name]
        for cell in self._find_name_collisions():
            self._swept_settings[cell.identity]["cell"] = cell.key

    @cached_property
    def subject_title(self) -> str:
        """What the study runs, as a column title: `function`, `command` or `trainer`."""
        kinds = {cell.plugin and cell.plugin.kind for cell in self._study.cells}
        return (len(kinds) == 1 and kinds.pop()) or "trainer"

    def get_swept_settings(self, cell: Cell) -> dict[str, Value]:
        """Return the settings that distinguish `cell` among its trainer's cells on its task."""
        return self._swept_settings[cell.identity]

    def get_task_settings(self, cell: Cell) -> dict[str, Value]:
        """Return the settings that distinguish the task of `cell` among its problem's tasks."""
        return self._task_settings[cell.identity]

    def get_nuisance_parameters(self, cell: Cell) -> tuple[str, ...]:
        """Return the swept settings of `cell` that select its seed or data, and have no optimum."""
        data_settings = self._data_settings[cell.identity]
        return tuple(
            name
            for name in self.get_swept_settings(cell)
            if name == "seed" or name in data_settings
        )

    def format_setting(self, name: str, value: Value) -> str:
        """Return `value` with no more digits than distinguish it among those of setting `name`."""
        if not isinstance(value, float):
            return escape_unprintable(format_value(value))
        if name not in self._rounded_values:
            values = (cell.settings.get(name) for cell in self._study.cells)
            self._rounded_values[name] = format_settings(values)
        return self._rounded_values[name].get(value) or format_value(value)

    def format_trainer(self, cell: Cell) -> str:
        """Return the trainer of `cell`, marked as tuned or default if the study tunes it."""
        if cell.trainer_title not in self._tuned_trainers:
            return cell.trainer_title
        return f"{cell.trainer_title} {'tuned' if cell.tuned else 'default'}"

    def format_name(self, cell: Cell, omit: Collection[str] = ()) -> str:
        """Return the trainer of `cell` and its swept settings, except those in `omit`."""
        trainer = cell.trainer_title if "tuned" in omit else self.format_trainer(cell)
        settings = self.get_swept_settings(cell).items()
        assignments = (f"{n}={self.format_setting(n, v)}" for n, v in settings if n not in omit)
        return " ".join([trainer, *assignments])

    def format_problem(self, cell: Cell) -> str:
        """Return the problem of `cell`, with its data digest if another has the same name."""
        return self.format_task(cell, omit=() if cell.is_black_box else COMPARISON_SETTINGS)

    def format_task(self, cell: Cell, omit: Collection[str] = ()) -> str:
        """Return the problem of `cell` and its task settings, except those in `omit`."""
        return self._format_title(self._get_problem_title(cell), self.get_task_settings(cell), omit)

    def format_title(
        self, cell: Cell, fixed: Collection[str] = (), omit: Collection[str] = ()
    ) -> str:
        """Return the task of `cell` with its goal and `fixed` settings, except those in `omit`."""
        goal = {"goal": cell.settings["goal"]} if has_network_goal(cell) else {}
        settings = (
            goal | self.get_task_settings(cell) | {name: cell.settings[name] for name in fixed}
        )
        return self._format_title(self._get_problem_title(cell), settings, omit)

    def build_comparison_groups(self, cells: list[Cell], across: str = "") -> list[ComparisonGroup]:
        """Return the comparison groups of `cells`, each with all values of the setting `across`."""
        groups = []
        for task_cells in group_by(cells, lambda cell: self.format_task(cell, [across])).values():
            fixed = tuple(name for name in self._find_shared_settings(task_cells) if name != across)
            sweeps = {
                name: sort_unique(cell.settings[name] for cell in task_cells) for name in fixed
            }
            by_title = group_by(task_cells, partial(self.format_title, fixed=fixed, omit=[across]))
            for title, group in by_title.items():
                distance = sum(_get_distance(group[0].settings[n], v) for n, v in sweeps.items())
                groups.append(ComparisonGroup(title, group, fixed, distance))
        return groups

    def build_pivots(self, cells: list[Cell], by: str, fixed: Collection[str] = ()) -> list[Pivot]:
        """Return pivots of `cells`, with a column for each value of `by`.

        Unless `by` is `problem` or `trainer`, each task and value of `fixed` has a separate pivot.
        """

        def locate_cell(cell: Cell) -> tuple[str, str, Value]:
            if by == "problem":
                return "", self.format_name(cell), self.format_task(cell)
            if by == "trainer":
                return (
                    "",
                    self._format_title(self.format_task(cell), self.get_swept_settings(cell)),
                    self.format_trainer(cell),
                )
            column = cell.settings.get(by, "-")
            if by == "tuned":
                column = "tuned" if cell.tuned else "default"
            return (
                self.format_title(cell, fixed, [by]),
                self.format_name(cell, [by, *fixed]),
                column,
            )

        pivots = []
        for title, entries in group_by(
            ((*locate_cell(c), c) for c in cells), itemgetter(0)
        ).items():
            rows: dict[str, dict[Value, Cell]] = {}
            for _, row, column, cell in entries:
                rows.setdefault(row, {})[column] = cell
            pivots.append(Pivot(title, sort_unique(column for _, _, column, _ in entries), rows))
        return pivots

    def _find_name_collisions(self) -> list[Cell]:
        by_name = group_by(self._study.cells, lambda c: (self.format_task(c), self.format_name(c)))
        return [cell for cells in by_name.values() if len(cells) > 1 for cell in cells]

    def _get_problem_title(self, cell: Cell) -> str:
        return cell.problem_title if has_problem(cell) else self._study.name

    def _format_title(
        self, title: str, settings: dict[str, Value], omit: Collection[str] = ()
    ) -> str:
        parts = (f"{n} {self.format_setting(n, v)}" for n, v in settings.items() if n not in omit)
        return ", ".join([title, *parts])

    def _find_shared_settings(self, cells: list[Cell]) -> list[str]:
        """Return the settings that select the data, and those that several trainers sweep alike.

        An objective asks for the best of all values, so it leaves only the former.
        """
        by_trainer = group_by(cells, self.format_trainer).values()

        def is_swept_alike(name: str) -> bool:
            if name == "cell" or any(name not in self.get_swept_settings(cell) for cell in cells):
                return False
            value_sets = {frozenset(cell.settings[name] for cell in group) for group in by_trainer}
            return len(value_sets) == 1 < len(by_trainer)

        data_settings = self._data_settings[cells[0].identity]
        if self._study.objective or cells[0].is_black_box:
            return data_settings
        return [
            n for n in self.get_swept_settings(cells[0]) if n in data_settings or is_swept_alike(n)
        ]


def has_problem(cell: Cell) -> bool:
    """Return whether `cell` has a problem to name. A black box may have none."""
    return not cell.is_black_box or cell.problem != NO_PROBLEM


def has_network_goal(cell: Cell) -> bool:
    """Return whether `cell` has a goal for a network's error, which titles then state."""
    return has_goal(cell) and cell.has_network


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return `items` grouped by `key`, in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def sort_unique(values: Iterable[Value]) -> list[Value]:
    """Return the unique `values`: numbers ascending, then the rest in their original order."""
    return sorted(dict.fromkeys(values), key=lambda v: (0, v) if is_number(v) else (1, 0))


def is_number(value: Value) -> bool:
    """Return whether `value` is an integer or a float, and not a boolean."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def format_assignments(settings: dict[str, Value], omit: Collection[str] = ()) -> list[str]:
    """Return `settings` as `name=value` strings, except those in `omit`."""
    return [f"{name}={format_value(value)}" for name, value in settings.items() if name not in omit]


def _get_task_definition(cells: list[Cell]) -> dict[str, Value]:
    """Return the settings that define the task of `cells`: for a black box, its instance's keys."""
    cell = cells[0]
    if cell.arguments is None:
        return {name: cell.settings.get(name) for name in COMPARISON_SETTINGS}
    return {
        name: value
        for name, value in cell.settings.items()
        if name != "seed" and name.removeprefix("parameters.") not in cell.arguments
    }


def _find_swept_settings(cells: list[Cell]) -> list[str]:
    """Return the settings that vary among `cells`, or that only some of a black box's have."""
    if not cells[0].is_black_box:
        return [name for name in find_varying_settings(cells) if name not in COMPARISON_SETTINGS]
    names = dict.fromkeys(name for cell in cells for name in cell.settings)
    return [name for name in names if len({cell.settings.get(name, ...) for cell in cells}) > 1]


def _find_data_settings(cells: list[Cell]) -> list[str]:
    """Return the settings that vary only with the data, as `bits` does."""
    if cells[0].is_black_box:
        return []
    # Each feature representation of an image directory has its own digest, but they are comparable.
    by_data = group_by(cells, lambda c: None if "features" in c.settings else c.data).values()
    return [
        name
        for name in find_varying_settings(cells)
        if all(name in cell.settings for cell in cells)
        and all(len({cell.settings[name] for cell in group}) == 1 for group in by_data)
    ]


def _get_distance(value: Value, sweep: list[Value]) -> float:
    return abs(sweep.index(value) - is_number(value) * (len(sweep) - 1) / 2)
