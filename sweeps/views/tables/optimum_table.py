"""The table and the sentences that state the optimum of a swept setting."""

import pyarrow as pa

from lrtrain.core.parameters import Value
from sweeps.analysis.design import group_by, has_problem, is_number
from sweeps.analysis.optimum import Optimum, find_optima
from sweeps.analysis.result_tables import tabulate_rows
from sweeps.analysis.selection import resolve_setting_name
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.number_formats import format_percent
from sweeps.views.tables.notes import list_caveats
from sweeps.views.tables.records import nullify_nonfinite
from sweeps.views.tables.table_model import PLAIN, Column, Row, Section, TableStyle
from sweeps.views.tables.tabular import Tabular

_MAX_DESCRIBED = 12
_TIES_NOTE = (
    "The tied values are not significantly worse than the best in paired tests, corrected for "
    "their number in a row. They include the truly best value of the grid with 95% confidence."
)
_FALLOFF_NOTE = (
    "Success falls off at the nearest value, on either side, from which it is significantly "
    "below its peak."
)


class OptimumTable(Tabular):
    """For each trainer and task of `analysis`, the best value of `setting` and those that tie."""

    def __init__(self, analysis: StudyAnalysis, setting: str) -> None:
        self._analysis, self._optima = analysis, find_optima(analysis, setting)
        self._setting = resolve_setting_name(analysis.study, setting, "--optimum")

    def rows(self) -> pa.Table:
        """Return a table with one row for each trainer and task."""
        return tabulate_rows(self.get_records())

    def get_records(self) -> list[Row]:
        return list(map(self._build_record, self._optima))

    def get_sections(self, style: TableStyle = PLAIN) -> list[Section]:
        return list(map(self._build_section, group_by(self._optima, lambda o: o.title).values()))

    def get_notes(self) -> list[str]:
        has_success = any(optimum.success_tied for optimum in self._optima)
        return [_TIES_NOTE, *[_FALLOFF_NOTE] * has_success, *list_caveats(self._analysis)]

    def describe_optima(self) -> list[str]:
        """Return for each task where the first trainers do best, and where their success falls."""
        sentences = []
        for title, optima in group_by(self._optima[:_MAX_DESCRIBED], lambda o: o.title).items():
            clauses = "; ".join(map(self._describe_optimum, optima))
            sentences.append(
                f"By {optima[0].metric.title} over {self._setting} on {title}, {clauses}."
            )
            solving = [optimum for optimum in optima if optimum.success_tied]
            falls = list(filter(None, map(self._describe_falloff, solving)))
            if falls:
                rest = " For the others it shows no significant fall." * (len(falls) < len(solving))
                sentences.append(f"Success falls off {'; '.join(falls)}.{rest}")
            elif solving:
                sentences.append("Success shows no significant fall.")
        if len(self._optima) > _MAX_DESCRIBED:
            sentences.append(
                f"`sweeps compare --optimum {self._setting}` lists all {len(self._optima):,}."
            )
        return sentences

    def _describe_optimum(self, optimum: Optimum) -> str:
        if not optimum.tied:
            outcome = "never succeeds" if optimum.metric.is_per_success else "has no best value"
            return f"{optimum.name} {outcome}"
        ties = f"{self._format_tied(optimum)} tie" if optimum.tied[1:] else "no tie"
        if len(optimum.tied) == len(optimum.cells):
            ties = "all tie"
        return f"{optimum.name} does best at {self._format_value(optimum.best)} ({ties})"

    def _describe_falloff(self, optimum: Optimum) -> str:
        falls = " and ".join(
            f"{self._format_success(optimum, value)}% at {self._format_value(value)}"
            for value in optimum.falloff_values
            if value is not None
        )
        peak = self._format_success(optimum, self._find_peak(optimum))
        return falls and f"for {optimum.name} from {peak}% to {falls}"

    def _build_section(self, optima: list[Optimum]) -> Section:
        metric, get_sample = optima[0].metric, self._analysis.ranker.get_sample
        values = [get_sample(o.cells[o.best]).value if o.tied else None for o in optima]
        columns = [
            Column(
                "",
                self._analysis.design.subject_title,
                [optimum.name for optimum in optima],
                is_text=True,
            ),
            Column(
                self._setting,
                "best",
                [self._format_value(o.best) if o.tied else "-" for o in optima],
            ),
            Column(self._setting, "tied", list(map(self._format_tied, optima))),
            Column(
                metric.title,
                "at best",
                ["-" if v is None else metric.format_value(v) for v in values],
            ),
        ]
        if any(optimum.success_tied for optimum in optima):
            peaks = [self._format_success(o, self._find_peak(o)) for o in optima]
            columns.append(Column("success", "peak %", peaks, detail=1))
            columns.append(
                Column("success", "falls off at", list(map(self._format_falloff, optima)))
            )
        return Section(f"{optima[0].title}: the optimum of {self._setting}", columns)

    def _build_record(self, optimum: Optimum) -> Row:
        design, cell = self._analysis.design, next(iter(optimum.cells.values()))
        best_sample = optimum.tied and self._analysis.ranker.get_sample(optimum.cells[optimum.best])
        record = {
            "task": design.format_title(cell),
            "problem": cell.problem_title if has_problem(cell) else None,
            "trainer": cell.trainer_title,
            "name": optimum.name,
            "setting": self._setting,
            "best": optimum.best,
            "tied_low": optimum.tied_low,
            "tied_high": optimum.tied_high,
            "tied_count": len(optimum.tied),
            "measure": optimum.metric.name,
            "value": nullify_nonfinite(best_sample.value) if best_sample else None,
        }
        if any(other.success_tied for other in self._optima):
            record["falloff_low"], record["falloff_high"] = optimum.falloff_values
        return record

    def _find_peak(self, optimum: Optimum) -> Value:
        return max(optimum.cells, key=lambda value: self._get_success_rate(optimum, value))

    def _get_success_rate(self, optimum: Optimum, value: Value) -> float:
        return float(self._analysis.get_row(optimum.cells[value])["success_rate"] or 0)

    def _format_success(self, optimum: Optimum, value: Value) -> str:
        rate = self._get_success_rate(optimum, value)
        return format_percent(rate, optimum.cells[value].replicas)

    def _format_falloff(self, optimum: Optimum) -> str:
        falls = (
            f"{self._format_value(value)} ({self._format_success(optimum, value)}%)"
            for value in optimum.falloff_values
            if value is not None
        )
        return ", ".join(falls) or "-"

    def _format_tied(self, optimum: Optimum) -> str:
        if not all(map(is_number, optimum.tied)):
            return ", ".join(map(self._format_value, optimum.tied))
        bounds = dict.fromkeys(optimum.tied[:1] + optimum.tied[-1:])
        return " to ".join(map(self._format_value, bounds)) or "-"

    def _format_value(self, value: Value) -> str:
        return self._analysis.design.format_setting(self._setting, value)
