"""Carrying the trials of a previous run's searches over to the next run."""

from dataclasses import replace
from operator import attrgetter

from sweeps.core.cells import Study
from sweeps.core.search_records import SearchRecord


def resume_searches(study: Study, previous: Study) -> Study:
    """Return `study` with the trials that its searches already had in the `previous` run.

    A run replays stored trials before it computes new ones, and may be stopped meanwhile.
    """
    has_same_cells = _list_default_cells(study) == _list_default_cells(previous)
    if not (study.searches and (has_same_cells or study.objective)):
        return study
    get_definition = attrgetter("name", "source", "overrides")
    is_same_definition = has_same_cells and get_definition(study) == get_definition(previous)
    if study.source and is_same_definition and len(study.searches) == len(previous.searches):
        return previous
    previous_records = {record.title: record for record in previous.searches}

    def resume_search(record: SearchRecord) -> SearchRecord:
        match = previous_records.get(record.title)
        # Under a `StudyObjective`, the search itself drops the trials that no longer apply.
        if not match or match.objective != record.objective:
            return record
        if not study.objective and match.ranges != record.ranges:
            return record
        return replace(
            record,
            trials=match.trials[: record.planned_trials],
            inherited_count=match.inherited_count,
            elapsed_seconds=match.elapsed_seconds,
            is_aborted=match.is_aborted,
            events=match.events,
            sampler=match.sampler,
        )

    return replace(study, searches=list(map(resume_search, study.searches)))


def _list_default_cells(study: Study) -> list[tuple[str, str | None]]:
    return [(cell.key, cell.label) for cell in study.cells if not cell.tuned]
