"""Estimating the time and disk space of missing replicas from a short sample run."""

import random
import time

import pyarrow as pa

from sweeps.core.chunks import Chunk, FaultedChunk, FinishedChunk, count_replicas
from sweeps.core.experiment import ExperimentInputs, Resources
from sweeps.core.faults import Fault
from sweeps.execution.executor_factory import ExecutorFactory
from sweeps.execution.scheduler import Scheduler, create_schedulers
from sweeps.store import parts
from sweeps.store.rows import encode_curves, encode_replicas
from sweeps.store.schemas import CURVE_REPLICAS

_SAMPLE_SECONDS = 3.0


def run_sample(
    chunks: list[Chunk], inputs: ExperimentInputs, executors: ExecutorFactory
) -> list[FinishedChunk]:
    """Run `chunks` of `inputs` on `executors` for a few seconds. Raise Fault on a fault."""
    sample: list[FinishedChunk] = []
    chunks = random.Random(0).sample(chunks, len(chunks))  # the sample may not reach every cell
    for scheduler in create_schedulers(chunks, inputs):
        start_time = None
        with executors.open_dispatcher() as dispatcher:
            for results, _ in dispatcher.run_tasks(scheduler):
                for result in results:
                    if isinstance(result, FaultedChunk):
                        raise Fault(f"the sample run met a fault:\n{result.traceback}")
                    if result.fault:
                        raise Fault(f"the sample run met a fault:\n{result.fault}")
                    start_time = start_time or time.monotonic()  # excludes compilation
                    sample.append(result)
                if start_time and time.monotonic() - start_time > _SAMPLE_SECONDS:
                    break
    if sample and all(result.failure for result in sample):
        raise Fault(f"every sample run failed, the first as follows:\n{sample[0].failure}")
    return sample


def estimate_seconds(
    chunks: list[Chunk], inputs: ExperimentInputs, sample: list[FinishedChunk]
) -> float:
    """Return the time of `chunks` of `inputs` on one worker, judged by `sample`."""
    scheduler = Scheduler(chunks, Resources(), inputs.estimated_seconds)
    keys = {chunk.cell.key for chunk in chunks}
    relevant = [result for result in sample if result.chunk.cell.key in keys]
    for result in relevant:
        scheduler.record_result(result)
    return scheduler.estimate_remaining_seconds() + sum(r.batch.seconds for r in relevant)


def estimate_bytes(chunks: list[Chunk], sample: list[FinishedChunk]) -> float:
    """Return the disk space of `chunks`, judged by `sample`."""
    curve_count = sum(
        len(range(chunk.indices.start, min(chunk.indices.stop, CURVE_REPLICAS)))
        for chunk in chunks
        if chunk.cell.stream == 0
    )
    replica_bytes = count_replicas(chunks) * _measure_row_bytes(encode_replicas(sample))
    return replica_bytes + curve_count * _measure_row_bytes(encode_curves(sample))


def _measure_row_bytes(rows: pa.Table) -> float:
    return len(parts.encode_part(rows, {})) / max(len(rows), 1)
