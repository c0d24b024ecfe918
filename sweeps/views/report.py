"""The HTML report and its figure files."""

import base64
import hashlib
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweeps.analysis.optimum import find_range_setting
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Study, group_by_task
from sweeps.core.files import write_atomically
from sweeps.core.messages import format_count
from sweeps.store.derived_files import remove_view, write_view
from sweeps.store.schemas import BEST_STUDY, REPORT
from sweeps.study.loading import find_bundled_studies
from sweeps.views.comparison_tables import Comparison
from sweeps.views.figures.canvas import draw_plots, to_data_uri
from sweeps.views.figures.plot_kinds import KINDS, list_plots, select_for_report
from sweeps.views.finding import build_finding, describe_best_cells, describe_tasks
from sweeps.views.report_sections import build_failure_section, build_winner_sections
from sweeps.views.report_tables import ReportTable
from sweeps.views.tables.notes import build_summary_notes
from sweeps.views.tables.optimum_table import OptimumTable
from sweeps.views.tables.pivots import build_summary_pivot
from sweeps.views.tables.sections import build_summary_sections
from sweeps.views.tables.table_model import MARK_LEGEND, Section, TableStyle

_MAX_ROWS = 1000
_MAX_OVERVIEW_ENTRIES = 5000
_MAX_TASKS = 12
_LINK_HANDLER = (
    "if (event.target.hash && location.protocol == `blob:`) "
    "{ document.querySelector(event.target.hash).scrollIntoView(); return false }"
)
"""MLflow shows the page in a sandboxed frame at a blob URL, which may not navigate to a fragment.

This is the page's only script, and its content security policy allows no other.
"""


class _Gallery(NamedTuple):
    kind: str
    heading: str
    figures: list[tuple[str, str, str]]  # the name, caption and data URI of each figure shown
    plot_count: int


def write_report(
    analysis: StudyAnalysis, directory: Path, baseline: str | None, pivot: str | None
) -> Path:
    """Write the page of `analysis`, `baseline` and `pivot` to `directory`, and return its path."""
    write_view(
        directory / REPORT, render_page(analysis, baseline, pivot, directory / "figures").encode()
    )
    return directory / REPORT


def render_page(
    analysis: StudyAnalysis,
    baseline: str | None = None,
    pivot: str | None = None,
    figure_directory: Path | None = None,
) -> str:
    """Return the HTML report of `analysis`, and write its figures to any `figure_directory`.

    The paired tests are against `baseline`. `pivot` is the setting of the overview and the sweeps.
    """
    study, comparison = analysis.study, Comparison(analysis, baseline)
    by = pivot or ("problem" if len(group_by_task(study.cells)) > 1 else None)
    overview = build_summary_pivot(analysis, by, []).get_sections() if by else []
    entry_count = sum(len(section.columns) * section.row_count for section in overview)
    compared = [ranking for ranking in analysis.ranker.rankings if len(ranking.candidates) > 1]
    task_findings = describe_tasks(analysis, compared) if 1 < len(compared) <= _MAX_TASKS else []
    environment = Environment(
        loader=PackageLoader("sweeps.views", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_count"] = format_count
    setting = find_range_setting(analysis)
    optima = OptimumTable(analysis, setting) if setting else None
    sections = build_summary_sections(analysis, TableStyle(mark_best=True))
    has_marks = any(any(column.marks) for section in sections for column in section.columns)
    notes = [note for note in build_summary_notes(analysis) if note != study.description]
    failures, failing_count = build_failure_section(analysis)
    return environment.get_template("report.html").render(
        study=study,
        ReportTable=ReportTable,
        link_handler=_LINK_HANDLER,
        link_handler_digest=base64.b64encode(
            hashlib.sha256(_LINK_HANDLER.encode()).digest()
        ).decode(),
        run_noun="run" if any(cell.is_black_box for cell in study.cells) else "replica",
        trial_count=sum(len(search.trials) for search in study.searches),
        answers=[*build_winner_sections(analysis), *(optima.get_sections() if optima else [])],
        answer_notes=[note for note in optima.get_notes() if note not in notes] if optima else [],
        failures=failures,
        failing_count=failing_count,
        best_study=BEST_STUDY if (analysis.directory / BEST_STUDY).exists() else None,
        stored_count=analysis.stored_replica_count,
        finding=build_finding(analysis),
        task_findings=describe_best_cells(analysis)[:_MAX_TASKS] + task_findings,
        overview=overview if entry_count < _MAX_OVERVIEW_ENTRIES else [],
        tables=list(_allocate_rows(sections)),
        notes=[MARK_LEGEND] * has_marks + notes,
        profile=comparison.build_profile_sections(),
        tests=list(_allocate_rows(map(comparison.build_section, compared[:_MAX_TASKS]))),
        compared_count=len(compared),
        tests_legend=comparison.build_legend(),
        galleries=_build_galleries(analysis, pivot, figure_directory),
        versions=analysis.store.manifest.versions,
        command=_format_run_command(study),
        max_rows=_MAX_ROWS,
    )


def _allocate_rows(sections: Iterable[Section]) -> Iterator[tuple[Section, int]]:
    """Yield the `sections` that fit on the page, each with the number of rows still available."""
    capacity = _MAX_ROWS
    for section in sections:
        if capacity > 0:
            yield section, capacity
        capacity -= section.row_count


def _build_galleries(
    analysis: StudyAnalysis, pivot: str | None, directory: Path | None
) -> list[_Gallery]:
    galleries = []
    for kind in KINDS:
        if plots := list_plots(analysis, kind, pivot):
            figures = [
                (f.name, f.caption, to_data_uri(f.save(directory) if directory else f.render_png()))
                for f in draw_plots(select_for_report(kind, plots))
            ]
            galleries.append(_Gallery(kind, KINDS[kind].heading, figures, len(plots)))
    if directory:
        _remove_stale_figures(directory, [name for g in galleries for name, _, _ in g.figures])
    return galleries


def _remove_stale_figures(directory: Path, names: list[str]) -> None:
    """Remove the previous report's figures that are not in `names`, and no other file."""
    directory.mkdir(parents=True, exist_ok=True)
    listing = directory / ".written"
    stale_names = set(listing.read_text().split() if listing.exists() else ()) - set(names)
    for path in directory.iterdir():
        if path.stem in stale_names and path.suffix in (".png", ".pdf"):
            remove_view(path)
    write_atomically(listing, "\n".join(names).encode())


def _format_run_command(study: Study) -> str | None:
    if study.source is None:
        return None
    bundled = (
        name for name, path in find_bundled_studies().items() if path.read_text() == study.source
    )
    options = (argument for override in study.overrides for argument in ("--set", override))
    return shlex.join(["sweeps", "run", next(bundled, f"./{study.name}.yaml"), *options])
