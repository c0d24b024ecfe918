"""Running a study: finding the missing replicas, computing them and storing them."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from lrtrain.training.replica_training import THREADS
from sweeps.analysis.precision import apply_precisions
from sweeps.api.results import Results, load
from sweeps.core.cells import Cell, deduplicate_cells
from sweeps.core.chunks import Chunk, count_replicas
from sweeps.core.faults import Fault
from sweeps.core.messages import escape_unprintable, format_count, print_message
from sweeps.execution.cell_runner import CellRunner
from sweeps.execution.executor_factory import ExecutorFactory
from sweeps.execution.progress import ProgressCallback, show_progress
from sweeps.experiments.network.data.data_notes import print_notes
from sweeps.experiments.network.stored_datasets import update_stored_datasets
from sweeps.experiments.plugins.history import InputHistory
from sweeps.search.search_spec import describe_searches
from sweeps.store.run_outputs import get_staging_root
from sweeps.store.schemas import BEST_STUDY, OUTPUTS, RESULTS_DIRECTORY
from sweeps.store.writer import Writer, open_writer
from sweeps.study.changes import describe_changes
from sweeps.study.loading import Plan, apply_history

WORKERS = replace(THREADS, name="workers", default=None)


class FailedRunsFault(Fault):
    """Runs of a grid failed. `results` has them, and every other run."""

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results


def run_plan(
    plan: Plan,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    ray: bool | str = False,
    quiet: bool = False,
    force: bool = False,
    reuse_stale: bool = False,
) -> Results:
    """Run `plan` without tracking.

    `out`, `workers`, `ray`, `quiet`, `force`, `reuse_stale` and the errors are as for `run`.
    """
    max_workers: Any = WORKERS.validate_value(workers)
    directory = get_output_directory(plan, out)
    history = InputHistory(directory, force, reuse_stale)
    plan = apply_history(plan, history)
    cells = [*plan.study.cells, *(cell for s in plan.searches for cell in s.sample_cells)]
    executors = ExecutorFactory(plan.inputs, cells, max_workers, ray)
    with open_writer(directory, plan.study) as writer, history.record_inputs():
        update_stored_datasets(directory, plan.inputs.data)
        print_notes(plan.inputs.data.values(), omissions_only=quiet)
        with ExitStack() as stack:
            dispatcher = stack.enter_context(executors.open_dispatcher(get_staging_root(directory)))
            runner = CellRunner(plan.inputs, writer, dispatcher, history.record_result)
            if not quiet:
                lines = *_describe_plan(plan, runner, writer), *history.notes
                print_message("\n".join([*lines, *_describe_hidden_cells(plan, writer)]))
            report = stack.enter_context(show_progress(quiet))
            stack.callback(writer.flush)  # before the executors stop, which takes time
            grid_cells = _run_cells(plan, runner, writer, report)
            writer.flush()
            runner.raise_faults()
            # Loaded while the lock still excludes other studies.
            results = Results(load(directory).analysis, plan.objects)
            if (
                writer.outputs.has_records
                and results.study.objective
                and plan.inputs.keep_outputs != "none"
            ):
                _keep_best_outputs(results, runner, writer, plan.inputs.keep_outputs == "best")
    if failure_counts := list(filter(None, map(runner.count_failures, grid_cells))):
        raise FailedRunsFault(
            f"{format_count(sum(failure_counts), 'run')} of "
            f"{format_count(len(failure_counts), 'cell')} failed; each has its output and reason "
            f"under {directory / OUTPUTS}. The rest is stored, and the next run tries them again",
            results,
        )
    return results


def get_output_directory(plan: Plan, out: str | os.PathLike[str] | None) -> Path:
    """Return the results directory of `plan`: `out`, or else the default."""
    if out is None:
        return RESULTS_DIRECTORY / plan.study.name
    return Path(os.path.expanduser(out))  # noqa: PTH111 (it never raises)


def _run_cells(
    plan: Plan, runner: CellRunner, writer: Writer, report: ProgressCallback
) -> list[Cell]:
    """Run the searches and the cells of `plan`. Return the cells that belong to no search."""
    if plan.searches:  # these imports take most of a second
        from sweeps.search.search_runner import run_searches
        from sweeps.study.best_study import serialize_best_study

        verdicts = run_searches(plan.study, plan.searches, runner, writer, report)
        if winners := [
            (plan.searches[i], v.tuned_cells) for i, v in verdicts.items() if v.tuned_cells
        ]:
            content = serialize_best_study(plan.study, winners, writer.directory)
            writer.views.write_view(BEST_STUDY, content)
    while True:
        cells, grid_cells = writer.study.cells, _list_grid_cells(plan, writer.study.cells)
        runner.run_cells(grid_cells, report)
        if plan.searches and not runner.abort_messages:
            runner.run_cells(cells, report, retry_failed=False)
        if not plan.precisions:
            return grid_cells
        writer.flush()
        if (larger_cells := apply_precisions(cells, plan.precisions, writer.directory)) == cells:
            return grid_cells
        writer.update_study(replace(writer.study, cells=larger_cells))


def _list_grid_cells(plan: Plan, cells: list[Cell]) -> list[Cell]:
    """Return the `cells` that are neither a winner nor a baseline of a search of `plan`."""
    search_keys = {cell.key for search in plan.searches for cell in search.baseline_cells}
    search_keys |= {cell.key for cell in cells if cell.tuned}
    return [cell for cell in deduplicate_cells(cells) if cell.key not in search_keys]


def _keep_best_outputs(
    results: Results, runner: CellRunner, writer: Writer, prunes_others: bool
) -> None:
    """Restore the files of each winner's median run. If `prunes_others`, delete other cells'."""
    best_cells = deduplicate_cells(results.analysis.find_best_cells())
    lost_runs = []
    for cell in best_cells:
        index = results.analysis.find_median_replica(cell)
        if index is not None and writer.outputs.has_lost_files(cell.key, index):
            lost_runs.append(Chunk(cell, range(index, index + 1)))
    if lost_runs:
        count = format_count(len(lost_runs), "stored run")
        print_message(f"Repeating {count}, since the files of best_directory were not kept.")
        runner.restore_outputs(lost_runs)
    if prunes_others and best_cells:
        writer.outputs.prune_outputs({cell.key for cell in best_cells})


def _describe_plan(plan: Plan, runner: CellRunner, writer: Writer) -> list[str]:
    study, directory = plan.study, writer.directory
    if plan.searches:
        count = sum(len(span.replicas) for spans in writer.initial_spans.values() for span in spans)
        searches, stored = describe_searches(plan.searches), format_count(count, "replica")
        return [f"{study.name}: {searches} in {directory}, which stores {stored}."]
    missing_count, cells = count_replicas(writer.register_cells(study.cells)), len(study.cells)
    missing_count += len(runner.find_stored_failures(deduplicate_cells(study.cells)))
    duplicates = f" (and {format_count(plan.duplicate_count, 'repeat')}, left out)"
    line = (
        f"{study.name}: {format_count(cells, 'cell')}{duplicates * bool(plan.duplicate_count)}, "
        f"{format_count(study.replica_count, 'replica')} in {directory}: "
        f"{study.replica_count - missing_count:,} reused, {missing_count:,} to compute."
    )
    note = "These are the initial counts: each cell doubles its own until it is precise enough."
    return [line, note] if plan.precisions else [line]


def _describe_hidden_cells(plan: Plan, writer: Writer) -> list[str]:
    """Return a line about the cells of the previous run that `plan` lacks, if there are any."""
    previous = deduplicate_cells(writer.previous_study.cells) if writer.previous_study else []
    keys = {cell.key for cell in plan.study.cells}
    # A search may find its previous winner again.
    hidden = [c for c in previous if c.key not in keys and not (c.tuned and plan.searches)]
    if not hidden:
        return []
    searched = [cell for search in plan.searches for cell in search.sample_cells]
    changes = escape_unprintable(describe_changes(hidden, plan.study.cells, searched))
    count = format_count(len(hidden), "earlier cell")
    return [f"Still stored, but no longer shown: {count} ({changes})."]
