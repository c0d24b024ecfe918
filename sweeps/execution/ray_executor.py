"""Running tasks on a connected Ray."""

import gc
import socket
import time
import uuid
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import ray
from ray import exceptions

from sweeps.core.cells import ExperimentKey
from sweeps.core.chunks import (
    Chunk,
    ChunkResult,
    FaultedChunk,
    FinishedChunk,
    TaskResult,
    count_replicas,
)
from sweeps.core.experiment import (
    Experiment,
    ExperimentInputs,
    InputData,
    Resources,
    RunContext,
    create_failed_batch,
)
from sweeps.core.faults import Fault
from sweeps.core.messages import print_message
from sweeps.core.versions import get_numerical_versions
from sweeps.execution.isolation.node_supervisor import NodeSupervisor
from sweeps.execution.isolation.supervisor import list_input_keys, pickle_input
from sweeps.execution.isolation.worker import InputKey
from sweeps.execution.ray_connection import RuntimeEnvironment
from sweeps.execution.tasks import MAX_ISOLATED_SECONDS, NEW_PROCESS_TASK_SECONDS, Task, run_task
from sweeps.store.run_outputs import get_kept_streams

_RECOUNT_SECONDS = 2.0
_MIN_TASKS_TO_DRAIN = 9
_MIN_CANCEL_AGE_SECONDS = 0.2
_MAX_ATTEMPTS, _MAX_OUT_OF_MEMORY_ATTEMPTS = 4, 2

_worker_experiments: dict[ExperimentKey, Experiment] = {}
"""The experiments that this worker has received, with the code that they have loaded."""
_node_supervisor = NodeSupervisor()


def _find_version_fault(driver_versions: dict[str, str]) -> Fault | None:
    for name, version in get_numerical_versions().items():
        if version != driver_versions[name]:
            return Fault(
                f"the Ray node {socket.gethostname()} has {name} {version}, but the driver has "
                f"{driver_versions[name]}. It computed nothing; install the same versions on "
                "every node"
            )
    return None


def _supervise_remotely(
    task: Task,
    driver_versions: dict[str, str],
    pickle_references: dict[InputKey, Any],
    executor_id: str,
    resources: Resources,
    kept_streams: range,
) -> list[TaskResult] | Fault:
    if fault := _find_version_fault(driver_versions):
        return fault
    seconds = NEW_PROCESS_TASK_SECONDS if resources.gpus else MAX_ISOLATED_SECONDS
    with _node_supervisor.acquire_supervisor(executor_id, resources, kept_streams) as supervisor:
        return supervisor.run_task(task, lambda key: ray.get(pickle_references[key]), seconds)


def _run_remotely(
    task: Task,
    driver_versions: dict[str, str],
    experiment_references: dict[ExperimentKey, Any],
    *data: InputData,
) -> list[ChunkResult] | Fault:
    if fault := _find_version_fault(driver_versions):
        return fault
    for key in experiment_references.keys() - _worker_experiments.keys():
        _worker_experiments[key] = ray.get(experiment_references[key])
    data_by_digest = {arrays.data_digest: arrays for arrays in data}
    return run_task(task, _worker_experiments, data_by_digest, RunContext(None))


def _get_task_options(resources: Resources, environment: RuntimeEnvironment) -> dict[str, Any]:
    # The executor retries instead: with any other value, Ray retries out-of-memory kills forever.
    options = {"num_cpus": resources.cpus, "num_gpus": resources.gpus, "max_retries": 0}
    return {**options, "runtime_env": environment or None}


def _describe_shortage(request: dict[str, float], nodes: list[dict[str, float]]) -> str:
    for kind, count in request.items():
        largest = max((node.get(kind, 0) for node in nodes), default=0)
        if not largest:
            return f"The Ray cluster has no {kind}s"
        if largest < count:
            return f"A task needs {count:g} {kind}s, and no Ray node has over {largest:g}"
    return f"No Ray node has both the {request['CPU']:g} CPUs and {request['GPU']:g} GPUs of a task"


class _Attempt(NamedTuple):
    task: Task
    number: int


class RayExecutor:
    """An `Executor` whose tasks each hold `resources`, on at most `max_workers` CPUs."""

    def __init__(
        self,
        inputs: ExperimentInputs,
        max_workers: int | None,
        resources: Resources,
        environment: RuntimeEnvironment,
    ) -> None:
        self._inputs, self._max_workers, self._resources = inputs, max_workers, resources
        self._put_data = cache(lambda digest: ray.put(inputs.data[digest]))
        self._put_experiment = cache(lambda key: ray.put(inputs.experiments[key]))
        self._put_pickle = cache(lambda key: ray.put(pickle_input(inputs, key)))
        self._id = uuid.uuid4().hex
        self.starts_process_per_task = resources.is_isolated and bool(resources.gpus)
        function: Any = _supervise_remotely if resources.is_isolated else _run_remotely
        self._remote = ray.remote(**_get_task_options(resources, environment))(function)
        self._pending: dict[Any, _Attempt] = {}
        self._slot_count, self._count_time, self._submit_time = -1, -_RECOUNT_SECONDS, 0.0

    @property
    def worker_count(self) -> int:
        if time.monotonic() - self._count_time >= _RECOUNT_SECONDS:  # nodes join and leave
            self._slot_count, self._count_time = self._count_slots(), time.monotonic()
        limit = self._max_workers / self._resources.cpus if self._max_workers else self._slot_count
        return max(1, min(self._slot_count, int(limit)))

    @property
    def pending_count(self) -> int:
        return len(self._pending)

    @property
    def has_capacity(self) -> bool:
        """A second task a worker hides the round trip, and shows demand to an autoscaler."""
        is_capped = self.worker_count < self._slot_count  # then Ray would run the second tasks too
        return self.pending_count < self.worker_count * (1 if is_capped else 2)

    def submit(self, task: Task, thread_count: int) -> None:
        """Start `task`. `thread_count` is ignored, since the idle CPUs may be on other nodes."""
        self._submit_attempt(_Attempt(task, 1))

    def collect_results(self, timeout: float) -> list[TaskResult]:
        results: list[TaskResult] = []
        for reply in self._receive_replies(timeout):  # so that a traceback holds no reference
            if isinstance(reply, Fault):
                raise reply
            results += reply
        return results

    def release_gpus(self) -> None:
        """Do nothing: a task frees its own GPU memory."""

    def close(self) -> None:
        while self._pending:
            self._cancel_task(self._pending.popitem()[0], force=self._resources.is_isolated)
        self._put_data.cache_clear()
        self._put_experiment.cache_clear()
        self._put_pickle.cache_clear()
        # The next Ray of this process reuses object ids, so a reference that is destroyed later
        # would free one of its objects. Those in the tracebacks of Ray's errors are in cycles.
        gc.collect()

    def _count_slots(self) -> int:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus, gpus, *_ = self._resources
        request = {"CPU": cpus} | ({"GPU": gpus} if gpus else {})
        count = sum(min(int(node.get(k, 0) / n) for k, n in request.items()) for node in nodes)
        if count == 0 and self._slot_count != 0:
            print_message(f"{_describe_shortage(request, nodes)}; waiting for a node to join.")
        return count

    def _submit_attempt(self, attempt: _Attempt) -> None:
        arguments = self._get_arguments(attempt.task)
        reference = self._remote.remote(attempt.task, get_numerical_versions(), *arguments)
        self._pending[reference], self._submit_time = attempt, time.monotonic()

    def _get_arguments(self, task: Task) -> tuple[Any, ...]:
        if self._resources.is_isolated:
            pickles = {key: self._put_pickle(key) for key in list_input_keys(task)}
            return pickles, self._id, self._resources, get_kept_streams(self._inputs.keep_outputs)
        cells = [chunk.cell for chunk in task]
        data = map(self._put_data, {c.data for c in cells if c.data in self._inputs.data})
        return {key: self._put_experiment(key) for key in {c.experiment_key for c in cells}}, *data

    def _receive_replies(self, timeout: float) -> list[Sequence[TaskResult] | Fault]:
        replies: list[Sequence[TaskResult] | Fault] = []
        ready, waiting = ray.wait(list(self._pending), timeout=timeout)
        if ready and len(waiting) >= _MIN_TASKS_TO_DRAIN:  # a call costs in proportion to its list
            ready += ray.wait(waiting, num_returns=len(waiting), timeout=0)[0]
        for reference in ready:
            attempt = self._pending.pop(reference)
            try:
                replies.append(ray.get(reference))
            except exceptions.RayError as error:
                replies.append(self._handle_error(attempt, error))
        return replies

    def _handle_error(self, attempt: _Attempt, error: exceptions.RayError) -> list[ChunkResult]:
        """Submit `attempt` again after a transient `error`, or return its results."""
        (task, number), reason = attempt, str(error)
        if isinstance(error, exceptions.OutOfMemoryError):
            reason = (
                f"{error}\nIts node ran out of memory in {number} attempts. Run fewer tasks at "
                "once with --workers, or use a larger node.\n"
            )
            if self._resources.is_isolated:
                if number >= _MAX_OUT_OF_MEMORY_ATTEMPTS and count_replicas(task) == 1:
                    return [FinishedChunk(task[0], create_failed_batch(0.0), reason)]
                for chunk in task:  # one run a task, so that only the cause fails
                    for index in chunk.indices:
                        run = Chunk(chunk.cell, range(index, index + 1))
                        self._submit_attempt(_Attempt([run], number + 1))
                return []
        permanent_errors = exceptions.RayTaskError, exceptions.RuntimeEnvSetupError
        if number >= _MAX_ATTEMPTS or isinstance(error, permanent_errors):
            return [FaultedChunk(chunk, reason) for chunk in task]
        self._submit_attempt(_Attempt(task, number + 1))
        return []

    def _cancel_task(self, reference: Any, force: bool) -> None:
        """Ray can abort the driver if a task is cancelled while its submission is still queued."""
        time.sleep(max(0, self._submit_time + _MIN_CANCEL_AGE_SECONDS - time.monotonic()))
        ray.cancel(reference, force=force)
