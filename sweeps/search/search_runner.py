"""Running a study's searches concurrently, and saving their progress."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, cycle, groupby
from pathlib import Path

from sweeps.core.cells import Cell, Study
from sweeps.core.messages import format_count
from sweeps.core.search_records import SearchRecord
from sweeps.execution.cell_runner import CellRunner
from sweeps.execution.progress import ProgressCallback
from sweeps.search.confirmation import Verdict
from sweeps.search.repeated_searches import combine_repeats
from sweeps.search.request_loop import serve_requests
from sweeps.search.sampler import serialize_journal
from sweeps.search.search_execution import SearchExecution
from sweeps.search.search_spec import Search
from sweeps.store.replica_cache import ReplicaCache
from sweeps.store.run_outputs import get_log_path
from sweeps.store.schemas import JOURNAL
from sweeps.store.writer import Writer

_SAVE_INTERVAL_SECONDS = 1.0
_MAX_SAVE_FRACTION = 0.02
"""Of the elapsed time, as each save rewrites the whole manifest."""


def run_searches(
    study: Study,
    searches: Sequence[Search],
    runner: CellRunner,
    writer: Writer,
    report: ProgressCallback,
) -> dict[int, Verdict]:
    """Run the `searches` of `study` with `runner`, and return the verdicts by index, in order.

    Progress goes to `report`. `writer` saves it every few seconds, and at the end for any reason.
    Of the repeats of a search, only the median one has a verdict. A search that its failed trials
    aborted has none, and is a fault of `runner`.
    """
    cache, resumed_records = ReplicaCache(writer.initial_spans), writer.study.searches
    pairs = zip(searches, resumed_records, strict=True)
    executions = [SearchExecution(search, record, cache, runner) for search, record in pairs]
    is_asynchronous = any(search.asynchronous for search in searches)
    initial_part_count, is_running = writer.part_count, True
    start_time = next_save_time = time.monotonic()

    def get_verdicts() -> dict[int, Verdict]:
        return combine_repeats(searches, [execution.verdict for execution in executions])

    def save_progress() -> None:
        nonlocal next_save_time
        save_time, verdicts = time.monotonic(), get_verdicts()
        records = [
            verdicts[index].record if index in verdicts else _get_unreported_record(execution)
            for index, execution in enumerate(executions)
        ]
        cells = _insert_tuned_cells(study.cells, searches, verdicts)
        writer.update_study(replace(study, cells=cells, searches=records))
        seconds = (time.monotonic() - save_time) / _MAX_SAVE_FRACTION
        next_save_time = save_time + max(seconds, _SAVE_INTERVAL_SECONDS)

    def is_replay() -> bool:
        """Return whether finished searches are being replayed, which leaves them finished."""
        is_finished = not any(record.is_unfinished for record in resumed_records)
        return is_running and is_finished and writer.part_count == initial_part_count

    def report_trials() -> None:
        count, elapsed = sum(e.ended_count for e in executions), time.monotonic() - start_time
        total_count = sum(execution.estimate_trial_count() for execution in executions)
        remaining = elapsed * (total_count - count) / count if count > len(executions) else None
        report(count, total_count, "trials", remaining)
        awaits_flush = is_asynchronous and writer.has_buffered_rows
        if time.monotonic() >= next_save_time and not (awaits_flush or is_replay()):
            save_progress()

    # Events are saved with the rows: a stored run's trial is then always proposed again, and a
    # replay reads no run that was lost.
    writer.before_flush = save_progress if is_asynchronous else None
    try:
        serve_requests(executions, runner, cache, report_trials)
        is_running = False
    finally:
        writer.flush()
        writer.before_flush = None
        if not is_replay():
            save_progress()
    writer.views.write_view(JOURNAL, serialize_journal(writer.study.searches))
    for record in writer.study.searches:
        if record.is_aborted:
            runner.abort_messages.append(_describe_abort(record, writer.directory))
    return get_verdicts()


def _get_unreported_record(execution: SearchExecution) -> SearchRecord:
    record = execution.get_record()
    return replace(record, is_reported=False, gains={}) if execution.verdict else record


def _describe_abort(record: SearchRecord, directory: Path) -> str:
    groups = groupby(record.trials, lambda trial: bool(trial.failure_count))
    failed = max((list(trials) for is_failed, trials in groups if is_failed), key=len)
    logs = [
        path
        for key in failed[-1].cells
        for index in range(failed[-1].replicas)
        if (path := get_log_path(directory, key, index)).exists()
    ]
    trials = format_count(len(failed), "consecutive trial")
    return (
        f"the search of {record.title} ended because {trials} failed; "
        f"the output of trial {failed[-1].number} is in {logs[-1] if logs else directory}. "
        "Fix the cause, or raise max_failures or trials; the next run repeats the failed runs"
    )


def _insert_tuned_cells(
    cells: list[Cell], searches: Sequence[Search], verdicts: dict[int, Verdict]
) -> list[Cell]:
    """Return `cells`, with each tuned cell after its baseline, or last if it has none."""
    tuned_cells: dict[str | None, list[Cell]] = defaultdict(list)
    for index, verdict in verdicts.items():
        keys = cycle([cell.key for cell in searches[index].baseline_cells] or [None])
        for cell in verdict.tuned_cells:
            tuned_cells[next(keys)].append(cell)
    groups = ((cell, *tuned_cells[cell.key]) for cell in cells)
    return [*chain.from_iterable(groups), *tuned_cells[None]]
