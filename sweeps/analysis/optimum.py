"""The best value of a swept setting, the values that tie with it, and where success falls off."""

from dataclasses import dataclass

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import Value
from sweeps.analysis.comparisons import find_plausible_best
from sweeps.analysis.design import is_number, sort_unique
from sweeps.analysis.rankings import Ranking
from sweeps.analysis.selection import resolve_setting_name
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.metric import Metric

_MIN_RANGE_VALUES = 4


@dataclass(frozen=True)
class Optimum:
    """The result of sweeping one setting, for one trainer on one task."""

    title: str
    name: str
    """The trainer, with its other swept settings."""
    metric: Metric
    cells: dict[Value, Cell]
    """By the setting's value, in ascending order."""
    best: Value
    tied: list[Value]
    """The values that are not significantly worse, with `best`. It is empty if none can win."""
    success_tied: list[Value]
    """The same for the success rate. It is empty if the cells have no goal, or no success."""

    @property
    def tied_low(self) -> Value:
        """The lowest number in `tied`, or None."""
        return next(filter(is_number, self.tied), None)

    @property
    def tied_high(self) -> Value:
        """The highest number in `tied`, or None."""
        return next(filter(is_number, reversed(self.tied)), None)

    @property
    def falloff_values(self) -> tuple[Value, Value]:
        """The nearest values below and above `success_tied`, each None if there is none."""
        values = list(filter(is_number, self.cells))
        if not (indices := [i for i, value in enumerate(values) if value in self.success_tied]):
            return None, None
        padded = [None, *values, None]
        return padded[indices[0]], padded[indices[-1] + 2]


def find_optima(analysis: StudyAnalysis, setting: str) -> list[Optimum]:
    """Return the optimum of `setting` for each trainer and task of `analysis` that sweeps it.

    Raise InputError if no trainer sweeps `setting`, or if nothing ranks the cells.
    """
    design, key = analysis.design, resolve_setting_name(analysis.study, setting, "--optimum")
    if key not in (swept := _list_swept_settings(analysis)):
        raise InputError(
            f"--optimum {key}: no trainer has a grid of several values of {key} on one task; "
            + (f"name one of {', '.join(swept)}" if swept else "give it a list of values")
        )
    if analysis.is_unranked:
        raise InputError("--optimum needs an objective; add maximize or minimize to the study")
    cells = [
        cell
        for cell in analysis.study.cells
        if key in design.get_swept_settings(cell) and analysis.store.count_replicas(cell)
    ]
    return [
        _find_optimum(analysis, pivot.title, name, key, list(row.values()))
        for pivot in design.build_pivots(cells, key)
        for name, row in pivot.rows.items()
    ]


def find_range_setting(analysis: StudyAnalysis) -> str | None:
    """Return the numeric setting with the most values that all cells of `analysis` sweep, or None.

    A search, or a study with fewer than four such values, is not a range study.
    """
    cells = analysis.study.cells
    if analysis.study.searches or analysis.is_unranked or not analysis.stored_replica_count:
        return None
    value_counts = {
        name: len({cell.settings[name] for cell in cells})
        for name in _list_swept_settings(analysis)
        if all(name in analysis.design.get_swept_settings(cell) for cell in cells)
        and all(is_number(cell.settings[name]) for cell in cells)
    }
    name = max(value_counts, key=value_counts.__getitem__, default=None)
    return name if name and value_counts[name] >= _MIN_RANGE_VALUES else None


def _list_swept_settings(analysis: StudyAnalysis) -> list[str]:
    design, names = analysis.design, dict[str, None]()
    for cell in (cell for cell in analysis.study.cells if not cell.tuned):
        omitted = ("cell", *design.get_nuisance_parameters(cell))
        names |= {name: None for name in design.get_swept_settings(cell) if name not in omitted}
    return list(names)


def _find_optimum(
    analysis: StudyAnalysis, title: str, name: str, setting: str, cells: list[Cell]
) -> Optimum:
    by_value = {cell.settings[setting]: cell for cell in cells}
    by_value = {value: by_value[value] for value in sort_unique(by_value)}

    def find_tied_values(ranking: Ranking) -> list[Value]:
        values = {c.cell.settings[setting] for c in find_plausible_best(ranking)}
        return [value for value in by_value if value in values]

    ranking = analysis.ranker.rank_cells(title, cells)
    best = ranking.candidates[0].cell.settings[setting] if ranking.has_leader else None
    has_success = ranking.metric.is_per_success and ranking.has_leader
    success_tied = find_tied_values(ranking.rank_by_success()) if has_success else []
    tied = find_tied_values(ranking)
    return Optimum(title, name, ranking.metric, by_value, best, tied, success_tied)
