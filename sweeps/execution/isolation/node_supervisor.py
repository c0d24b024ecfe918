"""The supervisor in a Ray worker, which keeps its process from one task to the next."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sweeps.core.experiment import Resources
from sweeps.execution.isolation.supervisor import Supervisor

_IDLE_SECONDS = 10.0
"""A Ray worker can outlive the study, so a process that gets no task for this long is ended."""


class NodeSupervisor:
    """Holds one `Supervisor`, for the executor that sent the latest task."""

    def __init__(self) -> None:
        self._supervisors: dict[str, Supervisor] = {}
        self._timer: threading.Timer | None = None

    @contextmanager
    def acquire_supervisor(
        self, executor_id: str, resources: Resources, kept_streams: range
    ) -> Iterator[Supervisor]:
        """Yield the supervisor of `executor_id`, or a new one of `resources` and `kept_streams`."""
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if executor_id not in self._supervisors:
            self._stop_workers()
            self._supervisors[executor_id] = Supervisor(resources, kept_streams)
        try:
            yield self._supervisors[executor_id]
        except BaseException:
            self._supervisors[executor_id].cancel_task()
            self._stop_workers()
            raise
        if resources.gpus:  # Ray now gives the GPU to another worker
            self._stop_workers()
        self._timer = threading.Timer(_IDLE_SECONDS, self._stop_workers)
        self._timer.daemon = True
        self._timer.start()

    def _stop_workers(self) -> None:
        while self._supervisors:
            self._supervisors.popitem()[1].stop_worker()
