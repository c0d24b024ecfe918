"""The event loop on a simulated clock, and then with real workers."""

import json
import random
import time
from collections import Counter
from dataclasses import replace
from heapq import heappop, heappush
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sweeps
from sweeps.core.chunks import Chunk, FinishedChunk
from sweeps.core.experiment import ReplicaBatch
from sweeps.core.objective import get_metric_column
from sweeps.search import exploration
from sweeps.search.request_loop import serve_requests
from sweeps.search.search_execution import SearchExecution
from sweeps.store.replica_cache import ReplicaCache
from sweeps.study.loading import plan_study
from tests.sweeps.helpers import (
    COMMAND,
    read_stored_pairs,
    run_test_study,
    start_process,
    wait_until,
)

FUNCTIONS = """
import os, random, time

def evaluate(seed, x, offset=0, delay=0.0):
    time.sleep(delay * random.SystemRandom().choice([1, 1, 1, 10]))
    return (x - 0.3) ** 2 + offset + random.Random(f"{seed} {x}").gauss(0, 0.01)

def block_first_trial(x):
    with open("started", "a") as file:
        file.write(".")
    while x == 0.5 and os.path.getsize("started") < 20:
        time.sleep(0.01)
    return x
"""


@pytest.fixture(autouse=True)
def write_functions():
    Path("model.py").write_text(FUNCTIONS)


def build_study(function="evaluate", parameters=None, **search):
    return {
        "function": f"model.py:{function}",
        "parameters": {"x": {"low": 0.0, "high": 1.0}} | (parameters or {}),
        "minimize": "value",
        "replicas": 4,
        "search": search,
    }


class SimulatedRunner:
    """A `CellRunner` whose runs take about 1 second, or 10 for one cell in ten, as `seed` draws."""

    faulted_keys = frozenset()

    def __init__(self, worker_count, seed, stored=()):
        self.worker_count, self.seed = worker_count, seed
        self.cache, self.results = ReplicaCache({}), list(stored)
        self.now, self.free_times, self.running = 0.0, [0.0] * worker_count, []
        self.intervals = []
        self.submitted = {(r.chunk.cell.key, r.chunk.indices.start) for r in stored}
        for result in stored:
            self.cache.add_result(result)

    @property
    def is_busy(self):
        return bool(self.running)

    def submit_cells(self, cells, retry_failed):
        for cell in cells:
            for index in range(cell.replicas):
                if (cell.key, index) not in self.submitted:
                    self.submitted.add((cell.key, index))
                    rng = random.Random(f"{self.seed} {cell.settings['x']}")
                    start = max(self.now, heappop(self.free_times))
                    end = start + (10 if rng.random() < 0.1 else 1) * rng.uniform(0.9, 1.1)
                    heappush(self.free_times, end)
                    heappush(self.running, (end, cell.key, index, cell))
                    self.intervals.append((cell, start, end))

    def is_pending(self, cells):
        return not {cell.key for cell in cells}.isdisjoint(run[1] for run in self.running)

    def collect_results(self, cache):
        self.now, _, index, cell = heappop(self.running)
        x, indices = cell.settings["x"], range(index, index + 1)
        value = (x - 0.3) ** 2 + random.Random(f"{cell.key} {index}").gauss(0, 0.01)
        batch = ReplicaBatch(indices, {get_metric_column("value"): np.array([value])}, 1.0)
        self.results.append(FinishedChunk(Chunk(cell, indices), batch))
        cache.add_result(self.results[-1])

    def run_searches(self, study, records=None, on_result=lambda executions: None):
        """Return the records of `study`, resumed from `records`."""
        searches = plan_study(study, {}).searches
        pairs = zip(searches, records or [s.create_record() for s in searches], strict=True)
        executions = [SearchExecution(s, record, self.cache, self) for s, record in pairs]
        serve_requests(executions, self, self.cache, lambda: on_result(executions))
        return [execution.get_record() for execution in executions]

    def measure_utilization(self, records):
        """Return the busy fraction of the workers until the last trial of `records` starts."""
        keys = {trial.cells[0] for record in records for trial in record.trials}
        limit = max(
            start for cell, start, _ in self.intervals if cell.replicas == 1 and cell.key in keys
        )
        seconds = sum(max(min(end, limit) - start, 0) for _, start, end in self.intervals)
        return seconds / limit / self.worker_count


@pytest.mark.parametrize("options", [{}, {"sampler": "tpe"}, {"sampler": "cmaes"}])
def test_workers_and_run_times_change_no_trial_by_default(options):
    study = build_study(max_runs=60, **options)
    first, *others = (SimulatedRunner(count, count).run_searches(study) for count in (1, 3, 16))
    assert others == [first, first]
    assert first[0].events == []


@pytest.mark.parametrize("worker_count", [4, 32])
def test_asynchronous_search_keeps_every_worker_busy(worker_count):
    runner = SimulatedRunner(worker_count, 0)
    records = runner.run_searches(build_study(trials=200, sampler="random", asynchronous=True))
    assert runner.measure_utilization(records) > 0.95


def test_overlap_and_concurrency_raise_the_default_utilization():
    utilizations = []
    for options in {"sampler": "cmaes"}, {}, {"concurrency": 32}:  # cmaes has no overlap
        runner = SimulatedRunner(4, 0)
        records = runner.run_searches(build_study(**{"trials": 200, "sampler": "random"} | options))
        utilizations.append(runner.measure_utilization(records))
    assert utilizations == sorted(utilizations)
    assert utilizations[-1] > 0.9


@pytest.mark.parametrize("asynchronous", [False, True])
def test_concurrency_limits_the_running_trials(asynchronous):
    runner, counts = SimulatedRunner(16, 0), []

    def count_trials(executions):
        if len(executions[0].trials) < 30:
            counts.append(len({run[1] for run in runner.running}))

    study = build_study(trials=30, sampler="random", concurrency=3, asynchronous=asynchronous)
    runner.run_searches(study, on_result=count_trials)
    assert max(counts) in (2, 3)  # one run has just ended


@pytest.mark.parametrize("seed", range(6))
def test_resumed_asynchronous_searches_replay_their_events_and_keep_max_runs(seed):
    rng, snapshots = random.Random(seed), []
    options = {"max_runs": rng.randint(20, 50), "asynchronous": True}
    options["sampler"] = ["auto", "tpe"][seed % 2]
    study = build_study(parameters={"offset": [0, 1]}, **options)
    first = SimulatedRunner(rng.randint(2, 8), seed)
    first.run_searches(study, on_result=lambda es: snapshots.append([e.get_record() for e in es]))
    index = rng.randrange(len(snapshots))
    second = SimulatedRunner(rng.randint(1, 8), seed + 100, first.results[: index + 1])
    records = second.run_searches(study, snapshots[index])
    for record, stored in zip(records, snapshots[index], strict=True):
        assert record.events[: len(stored.events)] == stored.events
        assert record.trials[: len(stored.trials)] == stored.trials
        assert record.inherited_count == 0
    cells = [result.chunk.cell for result in second.results]
    counts = Counter(cell.settings["offset"] for cell in cells if cell.stream)
    assert max(counts.values()) <= options["max_runs"]
    third = SimulatedRunner(1, 0, second.results)
    assert (third.run_searches(study, records), third.intervals) == (records, [])


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("worker_count", [1, 8])
def test_trials_end_near_the_timeout_after_a_slow_start(monkeypatch, worker_count, asynchronous):
    runner = SimulatedRunner(worker_count, 0)
    runner.free_times = [200.0] * worker_count
    monkeypatch.setattr(exploration, "time", SimpleNamespace(monotonic=lambda: runner.now))
    study = build_study(timeout=300, sampler="random", asynchronous=asynchronous)
    (record,) = runner.run_searches(study)
    keys = {trial.cells[0] for trial in record.trials}
    assert 280 < max(end for cell, _, end in runner.intervals if cell.key in keys) < 330
    assert runner.run_searches(study, [record]) == [record]


def test_events_that_do_not_apply_leave_inherited_trials():
    study, runner = build_study(trials=24, sampler="tpe", asynchronous=True), SimulatedRunner(4, 0)
    (record,) = runner.run_searches(study)
    (resumed,) = runner.run_searches(study, [replace(record, events=[0, 5])])
    assert resumed.inherited_count == 24
    assert [t.values for t in resumed.trials] == [t.values for t in record.trials]


@pytest.mark.parametrize("ray", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_trials_continue_while_an_earlier_one_is_running(ray):
    """The first trial ends only once 20 runs have started."""
    options = {"trials": 24, "initial_trials": [{"x": 0.5}], "asynchronous": True}
    study = build_study("block_first_trial", **options) | {"time_limit": 120}
    (search,) = run_test_study(study, workers=2, ray=ray).study.searches
    assert not any(trial.failure_count for trial in search.trials)
    assert [trial.number for trial in search.trials] == list(range(24))
    stored = read_stored_pairs("out")
    assert run_test_study(study, workers=1).study.searches == [search]
    assert read_stored_pairs("out") == stored


def test_asynchronous_search_continues_after_a_timeout_and_keeps_its_trials_without_the_option():
    study = build_study(parameters={"delay": 0.005}, timeout=0.3, asynchronous=True)
    (search,) = run_test_study(study, workers=2).study.searches
    assert run_test_study(study, workers=1).study.searches == [search]
    study["search"] = {"trials": len(search.trials) + 4, "asynchronous": True}
    (longer,) = run_test_study(study, workers=2).study.searches
    assert longer.events[: len(search.events)] == search.events
    del study["search"]["asynchronous"]
    (synchronous,) = run_test_study(study, workers=2).study.searches
    assert [t.values for t in synchronous.trials] == [t.values for t in longer.trials]


@pytest.mark.slow
def test_killed_asynchronous_search_keeps_its_events_and_uses_every_stored_run():
    study = build_study(parameters={"delay": 0.05}, trials=250, asynchronous=True)
    Path("s.yaml").write_text(json.dumps(study))
    rng, snapshots = random.Random(0), []
    for worker_count in "3", "2", "4":
        part_count = len(list(Path("out/replicas").glob("*.parquet")))
        arguments = "run", "s.yaml", "--out", "out", "--no-track", "--workers", worker_count
        with start_process(*COMMAND, *arguments) as process:
            wait_until(lambda: len(list(Path("out/replicas").glob("*.parquet"))) > part_count)  # noqa: B023
            time.sleep(rng.uniform(0, 1))
            process.kill()
        snapshots.append((sweeps.load("out").study.searches[0], read_stored_pairs("out")))
    (search,) = run_test_study(study, workers=4).study.searches
    keys = {trial.cells[0] for trial in search.trials}
    for stored, pairs in snapshots:
        assert stored.is_unfinished
        assert search.events[: len(stored.events)] == stored.events
        assert search.trials[: len(stored.trials)] == stored.trials
        assert {key for key, _ in pairs} <= keys
    pairs = read_stored_pairs("out")
    assert (len(pairs), search.inherited_count) == (len(set(pairs)), 0)
