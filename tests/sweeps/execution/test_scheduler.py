from dataclasses import replace
from heapq import heappop, heappush

import pytest

from sweeps.core.chunks import Chunk, FinishedChunk, count_replicas
from sweeps.core.experiment import ReplicaBatch, Resources
from sweeps.execution.scheduler import IsolatedScheduler, Scheduler
from sweeps.study.loading import plan_study

CELL = plan_study({"problem": "node", "trainers": "rprop"}, {}).study.cells[0]


@pytest.mark.parametrize("worker_count", [2, 64, 1000])
@pytest.mark.parametrize("seconds", [2e-5, 0.02, 20])
def test_fast_and_slow_replicas_keep_every_worker_busy(seconds, worker_count):
    """The clock is simulated: each task ends when its replicas' time has passed."""
    replica_count = round(worker_count * max(60, 40 * seconds) / seconds)
    chunks = [Chunk(replace(CELL, replicas=replica_count), range(replica_count))]
    scheduler = Scheduler(chunks, Resources(), {CELL.key: 10 * seconds})
    running, now, issued = [], 0.0, []
    while True:
        while len(running) < worker_count and (task := scheduler.take_task(worker_count)):
            (chunk,) = task
            issued.append(chunk.indices)
            heappush(running, (now + 0.002 + len(chunk.indices) * seconds, len(issued), chunk))
        if not running:
            break
        now, _, chunk = heappop(running)
        batch = ReplicaBatch(chunk.indices, {}, len(chunk.indices) * seconds)
        scheduler.record_result(FinishedChunk(chunk, batch))
    assert [r.start for r in issued] == [0, *(r.stop for r in issued[:-1])]
    assert issued[-1].stop == replica_count
    assert replica_count * seconds / worker_count / now > 0.95


def create_isolated_scheduler(cell_count, replica_count, run_times):
    cells = [replace(CELL, key=str(index)) for index in range(cell_count)]
    chunks = [Chunk(cell, range(replica_count)) for cell in cells]
    estimates = {cell.key: 5.0 for cell in cells}
    return IsolatedScheduler(chunks, Resources(is_isolated=True), estimates, run_times)


def count_task_runs(scheduler, seconds):
    """Return the number of runs in each task for 4 workers, where a run takes `seconds`."""
    counts = []
    while task := scheduler.take_task(4):
        counts.append(count_replicas(task))
        for chunk in task:
            batch = ReplicaBatch(chunk.indices, {}, len(chunk.indices) * seconds)
            scheduler.record_result(FinishedChunk(chunk, batch))
    return counts


def test_cheap_runs_share_tasks_and_their_speed_carries_over_to_the_next_round():
    run_times = {}
    first, second = (
        count_task_runs(create_isolated_scheduler(40, 10, run_times), 1e-5) for _ in "12"
    )
    assert (first[0], second[0], sum(first), sum(second)) == (1, 10, 400, 400)
    assert len(second) < 20


def test_slow_runs_get_a_task_each():
    assert count_task_runs(create_isolated_scheduler(3, 4, {}), 60) == [1] * 12


def test_unmeasured_cell_is_spread_over_the_workers_even_if_its_experiment_is_fast():
    scheduler = create_isolated_scheduler(1, 8, {CELL.experiment_key: 1e-5})
    assert [count_replicas(scheduler.take_task(4)) for _ in range(9)] == [1] * 8 + [0]
