"""Computing and storing the replicas that cells lack."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from sweeps.core.cells import NO_PROBLEM, Cell, deduplicate_cells, format_value
from sweeps.core.chunks import Chunk, FaultedChunk, FinishedChunk, RunOutput, count_replicas
from sweeps.core.experiment import PRUNED, ExperimentInputs
from sweeps.core.faults import Fault
from sweeps.core.messages import escape_unprintable, format_count, print_message
from sweeps.execution.dispatcher import Dispatcher
from sweeps.execution.progress import ProgressCallback
from sweeps.execution.required_metrics import RequiredMetrics
from sweeps.execution.scheduler import RunTimes, Scheduler, create_schedulers, find_scheduler
from sweeps.store.replica_cache import ReplicaCache
from sweeps.store.run_outputs import get_kept_streams, get_log_path
from sweeps.store.stored_runs import StoredRuns
from sweeps.store.writer import Writer

_PRINTED_LOG_LINES, _PRINTED_LINE_LENGTH = 20, 500


class CellRunner:
    """`validate_result` may return a reason to reject a result, which is then not stored."""

    def __init__(
        self,
        inputs: ExperimentInputs,
        writer: Writer,
        dispatcher: Dispatcher,
        validate_result: Callable[[FinishedChunk], str | None],
    ) -> None:
        self._inputs, self._writer, self._dispatcher = inputs, writer, dispatcher
        self._validate_result = validate_result
        self.faulted_keys: set[str] = set()
        """The keys of the cells that had a fault. This run does not try them again."""
        self.abort_messages: list[str] = []
        """Why each aborted search ended."""
        self._required_metrics = RequiredMetrics(inputs.objective)
        self._stored_runs = StoredRuns(writer.initial_spans, inputs.objective)
        self._run_times: RunTimes = {}
        self._retry_counts = Counter[tuple[str, int]]()
        self._failed_indices: dict[str, set[int]] = defaultdict(set)
        """By cell key, the runs that failed in this process."""
        self._repeated_indices: dict[str, set[int]] = defaultdict(set)
        """By cell key, the stored failures that this process has run again."""
        self._printed_topics: set[object] = set()
        self._submitted_chunks: list[Chunk] = []
        """Those that have no scheduler yet. Submissions share one, so that they share tasks."""
        self._schedulers: list[Scheduler] = []
        self._submitted_counts = Counter[str]()
        """By cell key, the most replicas that have been submitted."""
        self._pending_counts = Counter[str]()
        """By cell key, the submitted replicas that have no final result."""
        self._computed_count = 0

    @property
    def worker_count(self) -> int:
        """The workers that ran the latest tasks; 0 before the first."""
        return self._dispatcher.worker_count

    @property
    def is_busy(self) -> bool:
        return bool(self._submitted_chunks or self._schedulers)

    def run_cells(
        self, cells: list[Cell], report_progress: ProgressCallback, retry_failed: bool = True
    ) -> None:
        """Compute and store what `cells` lack, and call `report_progress`.

        `retry_failed` and the errors are as for `submit_cells` and `collect_results`.
        """
        total_count, initial_count = self.submit_cells(cells, retry_failed), self._computed_count
        while self.is_busy:
            seconds = self.collect_results()
            report_progress(self._computed_count - initial_count, total_count, "replicas", seconds)

    def submit_cells(self, cells: list[Cell], retry_failed: bool) -> int:
        """Queue the replicas of `cells` that are neither stored nor queued, and return their count.

        With `retry_failed`, a run that an earlier process stored as failed counts as missing.
        Raise InputError if a stored run lacks a metric that the objective requires.
        """
        cells = [cell for cell in deduplicate_cells(cells) if cell.key not in self.faulted_keys]
        self._check_stored_metrics(cells)
        counts = self._submitted_counts
        chunks = [
            Chunk(chunk.cell, indices)
            for chunk in self._writer.register_cells(cells)
            if (indices := chunk.indices[max(counts[chunk.cell.key] - chunk.indices.start, 0) :])
        ]
        for cell in cells:
            counts[cell.key] = max(counts[cell.key], cell.replicas)
        for chunk in (repeated := self.find_stored_failures(cells) if retry_failed else []):
            self._repeated_indices[chunk.cell.key].update(chunk.indices)
        for chunk in (chunks := chunks + repeated):
            self._pending_counts[chunk.cell.key] += len(chunk.indices)
        self._submitted_chunks += chunks
        return count_replicas(chunks)

    def is_pending(self, cells: list[Cell]) -> bool:
        """Return whether any of `cells` has had no fault, and awaits a submitted replica."""
        return any(self._pending_counts[c.key] and c.key not in self.faulted_keys for c in cells)

    def collect_results(self, cache: ReplicaCache | None = None) -> float | None:
        """Run the queued replicas until some end, or briefly. Store those, and add them to `cache`.

        Return the remaining seconds of the oldest submission, if they are known.
        Raise InputError if user code does not return a metric that the objective requires.
        """
        chunks, self._submitted_chunks = self._submitted_chunks, []
        self._schedulers += create_schedulers(chunks, self._inputs, self._run_times)
        # A flush takes time, so it follows the submission of the tasks that earlier results caused.
        is_flush_due, worker_count = self._writer.is_flush_due, self.worker_count
        results, remaining_seconds = self._dispatcher.poll_tasks(self._schedulers, not is_flush_due)
        for result in results:
            scheduler = find_scheduler(self._schedulers, result.chunk)
            if finished := self._accept_result(result, scheduler):
                self._writer.add_result(finished)
                self._pending_counts[finished.chunk.cell.key] -= len(finished.batch)
                self._computed_count += len(finished.batch)
                if cache:
                    cache.add_result(finished)
        self._schedulers = [s for s in self._schedulers if not s.is_finished]
        self._required_metrics.check_returned()
        if is_flush_due and self.worker_count == worker_count:  # new workers get tasks first
            self._writer.flush()
        return remaining_seconds

    def find_stored_failures(self, cells: list[Cell]) -> list[Chunk]:
        """Return the runs of `cells` that failed in an earlier process, and were not repeated."""
        return [
            Chunk(cell, range(index, index + 1))
            for cell in cells
            if self._has_stored_runs(cell)
            for index in sorted(self._stored_runs.find_failed_indices(cell))
            if index < cell.replicas and index not in self._repeated_indices.get(cell.key, ())
        ]

    def count_failures(self, cell: Cell) -> int:
        """Return the number of the runs of `cell` that have failed in this process."""
        return sum(index < cell.replicas for index in self._failed_indices.get(cell.key, ()))

    def restore_outputs(self, runs: list[Chunk]) -> None:
        """Compute the stored `runs` again, and store only their outputs."""
        for scheduler in create_schedulers(runs, self._inputs, self._run_times):
            for results, _ in self._dispatcher.run_tasks(scheduler):
                for result in results:
                    if isinstance(result, FaultedChunk):
                        print_message(result.traceback)
                    elif reason := result.failure or self._validate_result(result):
                        print_message(reason)
                    else:
                        self._store_output(result, None)

    def raise_faults(self) -> None:
        """Raise Fault if any search was aborted, or any cell had one."""
        if self.abort_messages:
            raise Fault("\n".join(self.abort_messages))
        if self.faulted_keys:
            raise Fault(
                f"{format_count(len(self.faulted_keys), 'cell')} met a fault, shown above and "
                f"kept in {self._writer.fault_log}. The rest is stored, for `sweeps table` to "
                "show, and the next run tries again"
            )

    def _has_stored_runs(self, cell: Cell) -> bool:
        is_stored = cell.key in self._writer.initial_spans
        return is_stored and self._inputs.get_resources(cell).is_isolated

    def _check_stored_metrics(self, cells: list[Cell]) -> None:
        for cell in filter(self._has_stored_runs, cells):
            runs = self._stored_runs.list_returned_columns(cell)
            while not self._required_metrics.is_verified(cell) and (names := next(runs, None)):
                self._required_metrics.add_columns(cell, names)
        self._required_metrics.check_returned()

    def _accept_result(
        self, result: FinishedChunk | FaultedChunk, scheduler: Scheduler
    ) -> FinishedChunk | None:
        """Return `result` if its rows are to be stored. Otherwise, retry it or report a fault."""
        if isinstance(result, FaultedChunk):
            self._report_fault(result)
            return None
        chunk, cell, failure = result.chunk, result.chunk.cell, result.failure
        fault = self._validate_result(result)
        if scheduler.resources.is_isolated and not fault:
            if not failure and result.batch.outcomes[0] != PRUNED:
                self._required_metrics.add_columns(cell, result.batch.columns)
                failure = self._required_metrics.describe_failure(result.batch.columns)
            is_mistake = not (result.failure or self._required_metrics.is_verified(cell))
            run = cell.key, chunk.indices.start
            if failure and not is_mistake and self._retry_counts[run] < scheduler.resources.retries:
                self._retry_counts[run] += 1
                self._writer.outputs.discard_files(result.output)
                scheduler.add_chunk(chunk)
                return None
            if not (fault := result.fault):
                self._store_output(result, None if is_mistake else failure)
                if failure:
                    self._failed_indices[cell.key].add(chunk.indices.start)
        if fault:
            scheduler.drop_cell(cell.key)
            self._report_fault(FaultedChunk(chunk, fault))
            return None
        return result

    def _store_output(self, result: FinishedChunk, failure: str | None) -> None:
        """Store what `keep_outputs` keeps of `result`, with the reason `failure` in its log."""
        cell, index, output = result.chunk.cell, result.chunk.indices.start, result.output
        keep_outputs, outputs = self._inputs.keep_outputs, self._writer.outputs
        if notes := "".join(filter(None, (output.warning, failure))):
            separator = b"\n" * (output.log[-1:] not in b"\n")
            output = replace(output, log=output.log + separator + notes.encode(errors="replace"))
        if failure and keep_outputs != "all":
            outputs.discard_files(output)
            output = replace(output, files=None)
        elif cell.stream not in get_kept_streams(keep_outputs):
            output = RunOutput(has_files=output.has_files and cell.stream == 0)
        outputs.add_output(cell.key, index, output, is_failed=bool(failure))
        if output.warning and self._is_first_message(("warning", cell.experiment_key)):
            print_message(f"Warning: {_describe_cell(cell)}: {output.warning.rstrip()}")
        if failure and self._is_first_message(("failure", cell.experiment_key)):
            lines = result.output.log.decode(errors="replace").splitlines()[-_PRINTED_LOG_LINES:]
            lines = [f"Replica {index} of {_describe_cell(cell)} failed:", *lines]
            for line in (*lines, *failure.splitlines()):
                print_message(escape_unprintable(line[:_PRINTED_LINE_LENGTH]))
            print_message(
                f"Its output is in {get_log_path(self._writer.directory, cell.key, index)}. "
                f"Later failures of {cell.trainer} are only logged."
            )

    def _is_first_message(self, topic: object) -> bool:
        is_first = topic not in self._printed_topics
        self._printed_topics.add(topic)
        return is_first

    def _report_fault(self, fault: FaultedChunk) -> None:
        cell = fault.chunk.cell
        if cell.key not in self.faulted_keys:
            self.faulted_keys.add(cell.key)
            text = f"Fault in {_describe_cell(cell)}:\n{fault.traceback}"
            if not cell.is_black_box or self._is_first_message(fault.traceback):
                print_message(text)
            self._writer.log_fault(text)


def _describe_cell(cell: Cell) -> str:
    has_problem = not (cell.is_black_box and cell.problem == NO_PROBLEM)
    names = [name for name in cell.given if name in cell.settings]
    settings = "".join(f", {name}={format_value(cell.settings[name])}" for name in names)
    return f"{cell.trainer}{f' on {cell.problem}' * has_problem}{settings}"
