"""Describing what a study would take, without storing anything."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from pathlib import Path
from statistics import mean

from lrtrain.core.concurrency import count_available_cpus
from sweeps.core.cells import Cell, deduplicate_cells
from sweeps.core.chunks import Chunk, FinishedChunk, count_replicas, find_missing_chunks
from sweeps.core.messages import format_count
from sweeps.core.number_formats import format_duration
from sweeps.core.search_records import MAX_TRIALS, SEARCH_STREAM
from sweeps.execution.cost_estimate import estimate_bytes, estimate_seconds, run_sample
from sweeps.execution.executor_factory import ExecutorFactory
from sweeps.execution.process_executor import list_local_gpus
from sweeps.experiments.plugins.history import InputHistory
from sweeps.search.run_bounds import Bounds, compute_run_bounds
from sweeps.search.search_spec import describe_searches
from sweeps.store.parts import index_spans, is_intact, list_parts, read_part
from sweeps.study.loading import Plan, apply_history
from sweeps.study.search_planning import PlannedSearch

_MAX_SAMPLED_PARTS = 20
_RACED_FRACTION = 0.2
"""The mean fraction of its maximum replicas that a raced trial runs."""


def describe_cost(plan: Plan, directory: Path, workers: int | None) -> str:
    """Return the replicas of `plan` that `directory` lacks, their time on `workers` and their size.

    A function or a command is never run, as one run may take hours and have side effects. Other
    cells run for a few seconds; raise Fault if that sample meets one.
    """
    plan = apply_history(plan, InputHistory(directory))
    stored = {key: [s.replicas for s in spans] for key, spans in index_spans(directory).items()}

    def find_chunks(cells: list[Cell], counts: dict[str, int]) -> list[Chunk]:
        sized = (replace(cell, replicas=counts.get(cell.key, cell.replicas)) for cell in cells)
        return [c for cell in sized for c in find_missing_chunks(cell, stored.get(cell.key, []))]

    if any(cell.is_black_box for cell in _list_sample_cells(plan)):
        missing_count = count_replicas(find_chunks(plan.study.cells, {}))
        return _describe_black_boxes(plan, missing_count, directory, workers)
    cells = [*plan.study.cells, *chain.from_iterable(map(_list_typical_cells, plan.searches))]
    cells = deduplicate_cells(cells)
    max_counts = {key: precision.max_replicas for key, precision in plan.precisions.items()}
    executors = ExecutorFactory(plan.inputs, plan.study.cells)
    sample = run_sample(find_chunks(cells, max_counts), plan.inputs, executors)
    counts = _estimate_replica_counts(plan, sample)
    chunks = find_chunks(cells, counts)
    total = format_count(sum(counts.get(cell.key, cell.replicas) for cell in cells), "replica")
    summary = (
        f"{plan.study.name}: {format_count(len(plan.study.cells), 'cell')} and "
        f"{'about ' * bool(plan.precisions)}{total}, of which {directory} lacks "
        f"{count_replicas(chunks):,}."
    )
    if plan.searches:
        summary = f"{plan.study.name}: {_describe_search_runs(plan, directory)}"
    if not chunks:
        return summary
    cpu_count = workers or count_available_cpus()
    duration = timedelta(seconds=round(estimate_seconds(chunks, plan.inputs, sample) / cpu_count))
    return (
        f"{summary}\nTime: about {duration} on {format_count(cpu_count, 'CPU')} "
        f"like this machine's.\nDisk: about {estimate_bytes(chunks, sample) / 1e6:,.1f} MB."
    )


def _list_sample_cells(plan: Plan) -> list[Cell]:
    return [*plan.study.cells, *(cell for search in plan.searches for cell in search.sample_cells)]


def count_study_runs(plan: Plan) -> dict[str, Bounds]:
    """Return the bounds of the runs of `plan` by phase, with their `total`.

    They count stored runs too, and assume that none fails.
    """
    bounds = list(map(compute_run_bounds, plan.searches))
    baselines = deduplicate_cells([c for search in plan.searches for c in search.baseline_cells])
    baseline_count = sum(cell.replicas for cell in baselines)
    confirmation, grid_count = [(baseline_count,) * 2], plan.study.replica_count - baseline_count
    for search, (low, high) in zip(plan.searches, (b.winner_count for b in bounds), strict=True):
        count = sum(cell.replicas for cell in search.sample_cells)
        confirmation.append((0 if search.repeat else low * count, high * count))  # winners recur
    return {
        "total": _add_bounds([*(b.selection for b in bounds), *confirmation, (grid_count,) * 2]),
        "trials": _add_bounds([b.trials for b in bounds]),
        "finalists": _add_bounds([b.finalists for b in bounds]),
        "confirmation": _add_bounds(confirmation),
        "other cells": Bounds(grid_count, grid_count),
    }


def _add_bounds(terms: Sequence[tuple[int, ...]]) -> Bounds:
    return Bounds(sum(term[0] for term in terms), sum(term[1] for term in terms))


def _is_only_timed(plan: Plan) -> bool:
    return any(s.timeout and not s.max_runs and s.trials == MAX_TRIALS for s in plan.searches)


def _describe_search_runs(plan: Plan, directory: Path) -> str:
    counts, opening = count_study_runs(plan), describe_searches(plan.searches)
    total = f"{counts.pop('total')} runs"
    if _is_only_timed(plan):
        total, counts["trials"] = "as many runs as fit in that time", Bounds(0, 0)
    phases = ", ".join(f"{phase} {count}" for phase, count in counts.items() if count.high)
    reuse = f" Those that {directory} already has are reused." * bool(index_spans(directory))
    return f"{opening}: {total} ({phases}).{reuse}"


def _list_typical_cells(search: PlannedSearch) -> list[Cell]:
    """Return cells that take as long as `search` would if every trial were like its defaults."""
    bounds = compute_run_bounds(search)
    fraction = _RACED_FRACTION if search.race else 1
    run_count = min(fraction * bounds.trials.high + mean(bounds.finalists), bounds.selection.high)
    winner_runs = sum(cell.replicas for cell in search.sample_cells)
    count = round((max(run_count, bounds.selection.low) + winner_runs) / search.problem_count)
    return [replace(cell, replicas=count) for cell in search.create_cells({}, SEARCH_STREAM)]


def _describe_black_boxes(
    plan: Plan, missing_count: int, directory: Path, workers: int | None
) -> str:
    study, run_count = plan.study, missing_count
    lines = [
        f"{format_count(len(study.cells), 'cell')} and "
        f"{format_count(study.replica_count, 'replica')}, of which {directory} lacks "
        f"{missing_count:,}."
    ]
    if plan.searches:
        lines = [_describe_search_runs(plan, directory)]
        run_count = 0 if _is_only_timed(plan) else count_study_runs(plan)["total"].high
    if run_count:
        lines.append(_describe_run_time(plan, run_count, directory, workers))
    return f"{study.name}: " + "\n".join([*lines, "The study is valid. Nothing was run."])


def _describe_run_time(plan: Plan, run_count: int, directory: Path, workers: int | None) -> str:
    """Return the time of `run_count` runs, judged by the latest that `directory` has."""
    paths = list_parts(directory, "replicas")[-_MAX_SAMPLED_PARTS:]
    durations = [
        seconds
        for path in filter(is_intact, paths)
        for seconds in read_part(path, ["seconds"])["seconds"].drop_null().to_pylist()
    ]
    if not durations:
        return "Time: unknown until a run is stored; to measure one, run a smaller study."
    resources = plan.inputs.get_resources(_list_sample_cells(plan)[0])
    slot_count = max(int((workers or count_available_cpus()) / resources.cpus), 1)
    if resources.gpus:
        slot_count = min(slot_count, max(int(len(list_local_gpus()) / resources.gpus), 1))
    total = timedelta(seconds=round(mean(durations) * math.ceil(run_count / slot_count)))
    return (
        f"Time: {'up to ' * bool(plan.searches)}about {total} at {format_count(slot_count, 'run')} "
        f"at a time, judged by {format_count(len(durations), 'stored run')} of "
        f"{format_duration(mean(durations))} on average."
    )


def _estimate_replica_counts(plan: Plan, sample: list[FinishedChunk]) -> dict[str, int]:
    """For the cells that request a precision. One that was not sampled gets the others' mean."""
    successes, attempts = Counter[str](), Counter[str]()
    for result in sample:
        if (key := result.chunk.cell.key) in plan.precisions:
            successes[key] += int(result.batch.columns["success"].sum())
            attempts[key] += len(result.batch)
    counts = {
        k: plan.precisions[k].estimate_replicas(successes[k] / n) for k, n in attempts.items()
    }
    typical = round(mean(counts.values())) if counts else 0
    return {
        key: min(typical or p.max_replicas, p.max_replicas) for key, p in plan.precisions.items()
    } | counts
