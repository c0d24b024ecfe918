"""The summary rows of a running study, each computed only when its cell has changed."""

from collections.abc import Hashable
from dataclasses import replace

from sweeps.analysis.metrics import EXPECTED_SECONDS, has_goal
from sweeps.analysis.statistics import SummaryRow
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell, Study


class CellSummaries:
    """Caches rows across the snapshots of one store."""

    def __init__(self) -> None:
        self._rows: dict[Hashable, SummaryRow] = {}

    def get_rows(self, analysis: StudyAnalysis, cells: list[Cell]) -> dict[Hashable, SummaryRow]:
        """Return the non-null statistics of each of `cells` of `analysis`, by identity."""
        study = analysis.study
        gains = {key: gain for search in study.searches for key, gain in search.gains.items()}
        get_spans = analysis.store.get_spans
        keys = {
            c.identity: (c.identity, gains.get(c.key), *get_spans(c.key, c.replicas)) for c in cells
        }
        if changed := [cell for cell in cells if keys[cell.identity] not in self._rows]:
            subset = StudyAnalysis(analysis.store, analysis.get_experiment)
            subset.study = replace(study, cells=cells if _has_dependent_rows(study) else changed)
            for cell, row in zip(subset.study.cells, subset.statistics.to_pylist(), strict=True):
                if has_goal(cell) and subset.is_timed:
                    row[EXPECTED_SECONDS.name] = subset.get_expected_seconds(cell)
                self._rows[keys[cell.identity]] = {n: v for n, v in row.items() if v is not None}
        return {identity: self._rows[key] for identity, key in keys.items()}


def _has_dependent_rows(study: Study) -> bool:
    """Return whether one cell can change another's row: its Pareto front, or its ranking metric."""
    if study.objective:
        return len(study.objective.metrics) > 1
    return any(cell.plugin and cell.plugin.is_python and has_goal(cell) for cell in study.cells)
