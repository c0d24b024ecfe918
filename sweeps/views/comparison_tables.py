"""Tables of the paired comparisons of cells against a baseline."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from sweeps.analysis.comparisons import PairedComparison, compare_with_baseline
from sweeps.analysis.metrics import CV_ERROR_RATE, CV_RMSE, FINAL_ERROR
from sweeps.analysis.rankings import Ranking
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.messages import escape_unprintable
from sweeps.core.number_formats import (
    format_interval,
    format_number,
    format_p_value,
    format_percent,
    format_significant,
)
from sweeps.views.finding import build_finding
from sweeps.views.tables.metric_columns import choose_digits, format_bounds
from sweeps.views.tables.notes import SECONDS_NOTES, list_caveats
from sweeps.views.tables.pivots import PivotField, PivotTable
from sweeps.views.tables.records import nullify_nonfinite
from sweeps.views.tables.table_model import PLAIN, Column, Row, Section, TableStyle
from sweeps.views.tables.tabular import Tabular

_SUMMARY_COLUMNS = ("cell", "problem", "trainer", "tuned", "success_rate", "failed", "feasible")
_PROFILE_FACTORS = (1, 1.5, 2, 4, 10)
_TESTS_NOTE = (
    "Tests pair the replicas by their starts. A ratio is a row's measure over the baseline's, with "
    "a 95% bootstrap interval. Success has the exact McNemar test, on the starts that only the row "
    "won or lost. A verdict needs p <= 0.05 after Holm's correction over {family}."
)
_MEAN_TESTS_NOTE = (
    "Tests pair the runs by their seeds, and leave out a pair with a failed run. A difference is a "
    "row's mean minus the baseline's, with a 95% t interval. A verdict needs p <= 0.05 after "
    "Holm's correction over {family}."
)
_REPEATS_NOTE = (
    "A tuned row has the mean over the winners of its repeated searches (geometric for a ratio). "
    "Its interval and p are instead Welch's, from the variance between winners and between seeds."
)
_PROVISIONAL_NOTE = (
    '"So far" marks a lead that rare failures would erase, if these starts happened to miss them. '
    "More starts settle it."
)
_NO_RATIO_NOTE = (
    "Two cells with no success, or with no finite error, have no ratio (-). With no success, their "
    "last errors are compared instead."
)
_FOLDS_NOTE = "Replicas share their rows, so a verdict holds for these rows and not for new ones."


class Comparison(Tabular):
    """Paired tests of every cell against `baseline`, or by default against its task's best."""

    def __init__(self, analysis: StudyAnalysis, baseline: str | None = None) -> None:
        self._analysis, self._baseline = analysis, baseline
        self._rankings = analysis.ranker.rankings
        if baseline is None:
            self._comparisons = analysis.comparisons_with_best
        else:
            comparisons = compare_with_baseline(self._rankings, baseline, analysis.study.cells)
            self._comparisons = {c.candidate: c for c in comparisons}

    def rows(self) -> pa.Table:
        """Return a table with one row for each cell, best first within each task."""
        return pa.Table.from_pylist(self.get_records())

    def pivot(self, by: str) -> PivotTable:
        """Tabulate the ratios to the baseline, or for a mean the differences from it.

        Args:
            by: `problem`, `trainer`, `tuned` or a setting. Each of its values gets a column.

        Returns:
            The table, with the best trainer overall in the first row.

        Raises:
            InputError: If `by` is none of those.
        """
        comparisons = {c.candidate.cell.identity: c for c in self._comparisons.values()}
        baselines = (comparison.baseline for comparison in comparisons.values())
        effects = {identity: c.effect for identity, c in comparisons.items()}
        effects |= {b.cell.identity: b.sample.metric.neutral for b in baselines if b.has_value}
        is_mean = any(ranking.metric.is_mean for ranking in self._rankings)

        def get_effect(cell: Cell) -> float | None:
            return effects.get(cell.identity)

        def format_effect(cell: Cell) -> str:
            comparison = comparisons.get(cell.identity)
            mark = comparison and ("*" * comparison.is_settled or "?" * comparison.is_provisional)
            return (format_significant if is_mean else format_number)(get_effect(cell)) + (
                mark or " "
            )

        def format_effect_interval(cell: Cell) -> str:
            comparison = comparisons.get(cell.identity)
            return _format_effect_interval(comparison, comparison.test_name) if comparison else ""

        baseline, ranker = self._baseline or "the best on each task", self._analysis.ranker
        legend = f"Differences are from {baseline}; * marks one that is significant."
        if not is_mean:
            legend = (
                f"Ratios are to {baseline}; * marks one that is significant, and ? one that is "
                "significant so far."
            )
        order = (
            ranker.compute_mean_ranks()
            if self._analysis.study.objective
            else ranker.compute_profile()
        )
        ranks = {name: rank for rank, name in enumerate(order)}
        candidates = (candidate for ranking in self._rankings for candidate in ranking.candidates)
        cells = [candidate.cell for candidate in sorted(candidates, key=lambda c: ranks[c.name])]
        field = PivotField(get_effect, format_effect, format_effect_interval)
        fields = {"difference" if is_mean else "ratio": field}
        return PivotTable(self._analysis, cells, by, fields, [legend, *self.get_notes()])

    def get_records(self) -> list[Row]:
        return [record for ranking in self._rankings for record in self._generate_records(ranking)]

    def get_sections(self, style: TableStyle = PLAIN) -> list[Section]:
        return [*map(self.build_section, self._rankings), *self.build_profile_sections()]

    def get_notes(self) -> list[str]:
        return [*self.build_legend(), *list_caveats(self._analysis), build_finding(self._analysis)]

    def build_legend(self) -> list[str]:
        """Return the notes that explain the tests and verdicts."""
        comparisons = self._comparisons.values()
        has_folds = any(ranking.metric in (CV_ERROR_RATE, CV_RMSE) for ranking in self._rankings)
        family = "these tests" if self._baseline else "all pairs, since the best was not foreseen"
        is_mean = any(ranking.metric.is_mean for ranking in self._rankings)
        notes = [(_MEAN_TESTS_NOTE if is_mean else _TESTS_NOTE).format(family=family)]
        notes += [_REPEATS_NOTE] * any(c.winners_interval is not None for c in comparisons)
        notes *= bool(comparisons)
        if is_mean:
            return notes
        notes += [_PROVISIONAL_NOTE] * any(comparison.is_provisional for comparison in comparisons)
        notes += [_NO_RATIO_NOTE] * any(comparison.ratio is None for comparison in comparisons)
        notes += SECONDS_NOTES * self._analysis.is_timed
        return notes + [_FOLDS_NOTE] * bool(comparisons and has_folds)

    def build_section(self, ranking: Ranking) -> Section:
        """Return the table of the candidates of `ranking` against their baseline."""
        candidates, metric = ranking.candidates, ranking.metric
        comparisons, baseline = self._get_comparisons(ranking)
        columns = [
            Column(
                "", self._analysis.design.subject_title, [c.name for c in candidates], is_text=True
            )
        ]

        def add_column(
            group: str, title: str, get: Callable[[PairedComparison], str], detail: int = 0
        ) -> None:
            if baseline:
                entries = [get(comparison) if comparison else "" for comparison in comparisons]
                columns.append(Column(group, title, entries, detail=detail))

        def has_test(name: str) -> bool:
            return any(comparison and name in comparison.tests for comparison in comparisons)

        def add_effect_columns(group: str, name: str) -> None:
            if has_test(name):
                add_column(group, name.removeprefix("error_"), lambda c: _format_effect(c, name))
                add_column(group, "95% CI", lambda c: _format_effect_interval(c, name), detail=1)
                add_column(group, "p", lambda c: _format_adjusted_p(c, name), detail=2)

        rows = [self._analysis.get_verdict_row(candidate.cell) for candidate in candidates]
        if any(row.get("failed") for row in rows):
            columns.append(Column("", "failed", [f"{row['failed']:,}" for row in rows]))
        if metric.is_per_success:
            rates = [format_percent(c.success_sample.value, len(c.sample)) for c in candidates]
            columns.append(Column("success", "%", rates))
            add_column("success", "won", lambda c: str(c.win_count), detail=3)
            add_column("success", "lost", lambda c: str(c.loss_count), detail=3)
            add_column("success", "p", lambda c: _format_adjusted_p(c, "success"), detail=2)
        values = [metric.format_value(candidate.value) for candidate in candidates]
        if metric.is_mean:
            digits = choose_digits(rows, metric)
            values = [format_significant(row[f"{metric.name}_mean"], digits) for row in rows]
        group = escape_unprintable(metric.title)
        columns.append(Column(group, "mean" if metric.is_mean else "value", values))
        if any(comparison and comparison.has_unpaired for comparison in comparisons):
            add_column(
                group, "pairs" if metric.is_mean else "on starts", lambda c: str(c.pair_count)
            )
        add_effect_columns(group, "difference" if metric.is_mean else "ratio")
        if (metric.is_per_success and not ranking.has_leader) or has_test("error_ratio"):
            columns.append(
                Column(FINAL_ERROR.title, "value", [format_number(c.error) for c in candidates])
            )
            add_effect_columns(FINAL_ERROR.title, "error_ratio")
        if not baseline:
            return Section(ranking.title, columns)
        columns.append(
            Column("", "verdict", list(map(_format_verdict, comparisons, rows)), is_text=True)
        )
        return Section(f"{ranking.title}, against {baseline}", columns)

    def build_profile_sections(self) -> list[Section]:
        """Return the table of the performance profile, or no table if the study has none."""
        if not self._analysis.ranker.has_profile:
            return []
        profile = self._analysis.ranker.compute_profile()
        factors = np.array(list(profile.values()))
        columns = [Column("", "trainer", list(profile), is_text=True)]
        for limit in _PROFILE_FACTORS:
            counts = (factors <= limit).sum(axis=1)
            columns.append(Column("within", f"{limit}x", list(map(str, counts))))
        columns.append(Column("", "solved", list(map(str, np.isfinite(factors).sum(axis=1)))))
        columns.append(Column("worst", "factor", list(map(format_number, factors.max(axis=1)))))
        heading = f"Performance profile: of {len(self._rankings)} tasks, those near the best"
        return [Section(heading, columns)]

    def _get_comparisons(
        self, ranking: Ranking
    ) -> tuple[list[PairedComparison | None], str | None]:
        """Return each candidate's comparison, if it has one, and the name of the baseline."""
        comparisons = list(map(self._comparisons.get, ranking.candidates))
        return comparisons, next((c.baseline.name for c in comparisons if c), None)

    def _generate_records(self, ranking: Ranking) -> Iterator[Row]:
        comparisons, baseline = self._get_comparisons(ranking)
        summary_columns = {*_SUMMARY_COLUMNS[:4], *self._analysis.statistics.column_names}
        for index, candidate in enumerate(ranking.candidates):
            comparison, row = comparisons[index], self._analysis.get_row(candidate.cell)
            record = {
                "task": ranking.title,
                "rank": index + 1 if candidate.is_ranked else None,
                "name": candidate.name,
                **{name: row[name] for name in _SUMMARY_COLUMNS if name in summary_columns},
                "measure": ranking.metric.name,
                "value": nullify_nonfinite(candidate.value),
                "baseline": baseline,
                "pairs": comparison and comparison.pair_count,
            }
            verdict = {"verdict": comparison and comparison.verdict}
            if ranking.metric.is_mean:
                yield record | _get_effect_fields(comparison, "difference") | verdict
                continue
            success_test = comparison.tests.get("success") if comparison else None
            yield record | {
                "won": comparison and success_test and comparison.win_count,
                "lost": comparison and success_test and comparison.loss_count,
                "success_p": success_test and success_test.p,
                "success_p_holm": success_test and success_test.p_holm,
                **_get_effect_fields(comparison, "ratio"),
                **verdict,
                "error": nullify_nonfinite(candidate.error),
                **_get_effect_fields(comparison, "error_ratio"),
            }


def _get_effect(comparison: PairedComparison, test_name: str) -> float | None:
    return comparison.error_ratio if test_name == "error_ratio" else comparison.effect


def _format_effect(comparison: PairedComparison, test_name: str) -> str:
    format_effect = format_significant if test_name == "difference" else format_number
    return format_effect(_get_effect(comparison, test_name))


def _format_effect_interval(comparison: PairedComparison, test_name: str) -> str:
    if test_name not in comparison.tests:
        return "-"
    return (format_bounds if comparison.difference else format_interval)(*comparison.interval)


def _format_adjusted_p(comparison: PairedComparison, test_name: str) -> str:
    return format_p_value(test.p_holm) if (test := comparison.tests.get(test_name)) else "-"


def _format_verdict(comparison: PairedComparison | None, row: Row) -> str:
    exclusion = ", infeasible" * (row.get("feasible") is False)
    if comparison is None:
        return f"baseline{exclusion}"
    fallback = "not significant" if comparison.tests.keys() - {"success"} else "not comparable"
    return (comparison.verdict or fallback) + exclusion


def _get_effect_fields(comparison: PairedComparison | None, test_name: str) -> Row:
    names = [test_name + suffix for suffix in ("", "_low", "_high", "_p", "_p_holm")]
    if comparison is None or not (test := comparison.tests.get(test_name)):
        return dict.fromkeys(names)
    values = _get_effect(comparison, test_name), *comparison.interval, test.p, test.p_holm
    return dict(zip(names, values, strict=True))
