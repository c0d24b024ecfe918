"""Pivot tables, which have a column for each value of one setting."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from lrtrain.core.errors import InputError, format_unknown_name
from sweeps.analysis.comparisons import compare_with_best
from sweeps.analysis.design import Pivot
from sweeps.analysis.metrics import EXPECTED_SECONDS, has_goal
from sweeps.analysis.selection import resolve_setting_name
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.messages import escape_unprintable
from sweeps.core.number_formats import (
    count_distinguishing_digits,
    format_duration,
    format_number,
    format_percent,
    format_significant,
)
from sweeps.views.tables.metric_columns import find_marks, format_bounds, format_ranking_interval
from sweeps.views.tables.notes import SECONDS_NOTES, list_caveats
from sweeps.views.tables.table_model import PLAIN, Column, Row, Section, TableStyle
from sweeps.views.tables.tabular import Tabular

_TITLES = {"success_rate": "%", "expected_cost": "cost", EXPECTED_SECONDS.name: "time"}
_INTERVAL_COLUMNS = ("expected_cost", EXPECTED_SECONDS.name, "cv_error")
"""The columns that hold a metric by which cells may be ranked."""


@dataclass(frozen=True)
class PivotField:
    """The functions of a cell that give one quantity of a pivot."""

    get_value: Callable[[Cell], Any]
    format_entry: Callable[[Cell], str]
    format_interval: Callable[[Cell], str] | None = None
    get_marks: Callable[[], dict[Hashable, str]] = dict
    """By cell identity."""


class PivotTable(Tabular):
    """The `fields` of each of `cells`, in a column for each value of `by`.

    A formatted column shows only the fields that `get_names` returns for one of its cells.
    """

    def __init__(
        self,
        analysis: StudyAnalysis,
        cells: list[Cell],
        by: str,
        fields: Mapping[str, PivotField],
        notes: list[str],
        get_names: Callable[[Cell], list[str]] | None = None,
    ) -> None:
        self._by = resolve_pivot_key(analysis, by)
        self._pivots = analysis.design.build_pivots(cells, self._by)
        self._format_setting = partial(analysis.design.format_setting, self._by)
        self._fields, self._notes = fields, notes
        self._get_names = get_names or (lambda _: list(fields))
        self._row_title = "problem" if self._by == "trainer" else "trainer"
        self._subject_title = analysis.design.subject_title
        self._metric_prefixes = tuple(f"{name}_" for name in analysis.metric_names)

    def get_sections(self, style: TableStyle = PLAIN) -> list[Section]:
        return [self._build_section(pivot, style) for pivot in self._pivots]

    def get_notes(self) -> list[str]:
        return self._notes

    def get_records(self) -> list[Row]:
        columns = dict.fromkeys(column for pivot in self._pivots for column in pivot.columns)
        return [
            ({"problem": pivot.title} if pivot.title else {})
            | {self._row_title: row_name}
            | {
                f"{self._format_setting(c)} {name}": field.get_value(cells[c])
                if c in cells
                else None
                for c in columns
                for name, field in self._fields.items()
            }
            for pivot in self._pivots
            for row_name, cells in pivot.rows.items()
        ]

    def _build_section(self, pivot: Pivot, style: TableStyle) -> Section:
        row_title = self._row_title.replace("trainer", self._subject_title)
        columns = [Column("", row_title, list(pivot.rows), is_text=True)]
        used_names: set[str] = set()
        for value in pivot.columns:
            cells, group = (
                [row.get(value) for row in pivot.rows.values()],
                self._format_setting(value),
            )
            names = {name for cell in filter(None, cells) for name in self._get_names(cell)}
            for detail, name in enumerate(filter(names.__contains__, self._fields)):
                field, title = self._fields[name], escape_unprintable(_TITLES.get(name, name))
                entries = [field.format_entry(cell) if cell else "" for cell in cells]
                by_identity = field.get_marks() if style.mark_best else {}
                marks = tuple(by_identity.get(cell.identity, "") if cell else "" for cell in cells)
                columns.append(Column(group, title, entries, detail=detail, marks=marks))
                if style.intervals and field.format_interval:
                    intervals = [field.format_interval(cell) if cell else "" for cell in cells]
                    columns.append(Column(group, "95% CI", intervals, detail=detail))
            used_names |= names
        *titles, last = (
            name if name.startswith(self._metric_prefixes) else name.replace("_", " ")
            for name in self._fields
            if name in used_names
        )
        subject = f"{', '.join(titles)} and {last}" if titles else last
        heading = ": ".join(filter(None, [pivot.title, f"{subject} by {self._by}"]))
        return Section(escape_unprintable(heading), columns)


def resolve_pivot_key(analysis: StudyAnalysis, by: str) -> str:
    """Return the canonical name of `by`. Raise InputError if `analysis` cannot pivot on it."""
    key = resolve_setting_name(analysis.study, by, "--pivot")
    is_setting = any(key in cell.settings for cell in analysis.study.cells)
    if key in ("label", "cell", "weights") and not is_setting:
        raise InputError(f"--pivot {key}: give problem, trainer, tuned or a setting")
    return key


def build_summary_pivot(analysis: StudyAnalysis, by: str, names: list[str]) -> PivotTable:
    """Pivot the summary columns `names` of `analysis` on `by`; by default, each cell's main ones.

    A metric's name stands for its mean. Raise InputError if `by` or one of `names` is unknown.
    """
    cells, objective = analysis.study.cells, analysis.study.objective
    known_names = [
        *analysis.statistics.column_names,
        *[EXPECTED_SECONDS.name] * any(map(has_goal, cells)),
    ]
    names = [f"{name}_mean" if name in analysis.metric_names else name for name in names]
    for name in names:
        if name not in known_names:
            raise InputError(f"--value: {format_unknown_name('column', name, known_names)}")
    has_failures = any(analysis.get_row(cell).get("failed") for cell in cells)

    def list_main_names(cell: Cell) -> list[str]:
        if objective or cell.is_black_box:
            metrics = objective.metrics if objective else analysis.metrics[:1]
            return [f"{metric.name}_mean" for metric in metrics] or ["replicas"]
        if has_goal(cell):
            return ["success_rate", EXPECTED_SECONDS.name if analysis.is_timed else "expected_cost"]
        splits = {"cv_score": cell.settings.get("folds"), "test_score": cell.settings.get("test")}
        return [name for name in splits if splits[name] and name in known_names] or ["error_median"]

    def get_names(cell: Cell) -> list[str]:
        return [*(names or list_main_names(cell)), *["failed"] * has_failures]

    all_names = dict.fromkeys(name for cell in cells for name in get_names(cell))
    fields = {name: _build_summary_field(analysis, name) for name in all_names}
    notes = SECONDS_NOTES * (analysis.is_timed and EXPECTED_SECONDS.name in fields)
    return PivotTable(analysis, cells, by, fields, notes + list_caveats(analysis), get_names)


def _build_summary_field(analysis: StudyAnalysis, name: str) -> PivotField:
    prefix, _, statistic = name.rpartition("_")
    is_metric, is_time = prefix in analysis.metric_names, name == EXPECTED_SECONDS.name

    def get_value(cell: Cell) -> Any:
        return analysis.get_expected_seconds(cell) if is_time else analysis.get_row(cell)[name]

    digits = count_distinguishing_digits(map(get_value, analysis.study.cells) if is_metric else ())

    def format_value(cell: Cell, value: float | None) -> str:
        if is_metric:
            return format_significant(value, digits)
        if prefix == "success":
            return format_percent(value, analysis.store.count_replicas(cell))
        return format_duration(value) if is_time else format_number(value)

    def format_interval(cell: Cell) -> str:
        if not has_bounds:
            is_ranked = name == analysis.get_metric(cell).name
            return format_ranking_interval(analysis, cell) if is_ranked else "-"
        low, high = (analysis.get_row(cell)[f"{prefix}_{side}"] for side in ("low", "high"))
        if is_metric or low is None:
            return format_bounds(low, high, digits)
        return f"{format_value(cell, low)}-{format_value(cell, high)}"

    has_bounds = name == "success_rate" or (is_metric and statistic == "mean")
    return PivotField(
        get_value,
        lambda cell: format_value(cell, get_value(cell)),
        format_interval if has_bounds or name in _INTERVAL_COLUMNS else None,
        cache(partial(_find_column_marks, analysis, name)),
    )


def _find_column_marks(analysis: StudyAnalysis, name: str) -> dict[Hashable, str]:
    """Only the metric that ranks the cells, and the success rate, have paired tests."""
    rankings = analysis.ranker.rankings
    metric_name = "cv_error" if name == "cv_score" else name.removesuffix("_mean")
    if name == "success_rate" and not analysis.study.objective:
        rankings = [
            r.rank_by_success() for r in rankings if r.metric.is_per_success and r.has_leader
        ]
        return find_marks(rankings, compare_with_best(rankings))
    comparisons = analysis.comparisons_with_best.values()
    return find_marks(
        [ranking for ranking in rankings if ranking.metric.name == metric_name],
        (c for c in comparisons if c.ranking.metric.name == metric_name),
    )
