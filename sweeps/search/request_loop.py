"""Serving the requests of several searches from one queue of runs."""

from collections.abc import Callable

from sweeps.core.cells import Cell
from sweeps.execution.cell_runner import CellRunner
from sweeps.search.search_execution import SearchExecution
from sweeps.store.replica_cache import ReplicaCache


def serve_requests(
    executions: list[SearchExecution],
    runner: CellRunner,
    cache: ReplicaCache,
    report_progress: Callable[[], None],
) -> None:
    """Resume each of `executions` whenever `runner` has added its request to `cache`.

    A search whose cell has a fault ends at once. `report_progress` follows each collection.
    """
    generators = {execution: execution.request_cells() for execution in executions}
    requests: dict[SearchExecution, list[Cell]] = {execution: [] for execution in executions}
    while requests or runner.is_busy:
        can_continue = False
        for execution, awaited in list(requests.items()):
            if runner.is_pending(awaited):
                continue
            has_fault = any(cell.key in runner.faulted_keys for cell in awaited)
            if has_fault or (cells := next(generators[execution], None)) is None:
                del requests[execution]
            else:
                runner.submit_cells(cells, execution.retries_failures)
                requests[execution] = cells
                can_continue |= bool(cells) and not runner.is_pending(cells)
        if runner.is_busy and not can_continue:
            runner.collect_results(cache)
            report_progress()
