"""Choosing and opening the executor for each kind of resources."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, redirect_stdout
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lrtrain.core.concurrency import count_available_cpus
from lrtrain.core.errors import InputError
from sweeps.core.cells import Cell
from sweeps.core.experiment import ExperimentInputs, Resources
from sweeps.execution.dispatcher import Dispatcher
from sweeps.execution.process_executor import ProcessExecutor, assign_slots, list_local_gpus
from sweeps.execution.tasks import Executor
from sweeps.execution.thread_executor import ThreadExecutor


class ExecutorFactory:
    """`ray` is False for this machine, True for a private Ray, or the address of a cluster.

    On this machine, user code runs in worker processes, and the engine on threads. The constructor
    raises InputError if `cells`, or any experiment of `inputs`, need more than this machine has.
    """

    def __init__(
        self,
        inputs: ExperimentInputs,
        cells: list[Cell],
        max_workers: int | None = None,
        ray: bool | str = False,
    ) -> None:
        self._inputs, self._max_workers, self._ray = inputs, max_workers, ray
        self._is_connected = False
        self._runtime_environment: dict[str, Any] = {}
        self._staging_directory: Path | None = None
        requests = {inputs.get_resources(cell): cell.trainer for cell in cells}
        for (name, _), experiment in inputs.experiments.items():  # a search may have no cell yet
            if resources := getattr(experiment, "resources", None):
                requests[resources] = name
        is_local = not ray or self._is_ray_private()
        isolated = {r: name for r, name in requests.items() if r.is_isolated and is_local}
        self._gpu_ids = list_local_gpus() if any(resources.gpus for resources in isolated) else []
        for resources, name in isolated.items():
            self._check_local_resources(resources, name)

    @contextmanager
    def open_dispatcher(self, staging_directory: Path | None = None) -> Iterator[Dispatcher]:
        """Yield a dispatcher on these executors. Meanwhile, what Ray prints goes to stderr.

        Local runs write their files under `staging_directory`, by default a temporary one.
        """
        self._staging_directory = staging_directory
        redirection = redirect_stdout(sys.stderr) if self._ray else nullcontext()
        with redirection, Dispatcher(self._open_executor) as dispatcher:
            yield dispatcher

    @cached_property
    def _cpu_count(self) -> int:
        return self._max_workers or count_available_cpus()

    @contextmanager
    def _open_executor(self, resources: Resources) -> Iterator[Executor]:
        with ExitStack() as stack:
            executor: Executor
            if self._ray:
                executor = self._open_ray_executor(stack, resources)
            elif resources.is_isolated:
                directory = self._staging_directory or stack.enter_context(TemporaryDirectory())
                slots = assign_slots(resources, self._cpu_count, self._gpu_ids)
                executor = ProcessExecutor(self._inputs, resources, slots, Path(directory))
            else:
                executor = ThreadExecutor(self._inputs, self._cpu_count)
            yield stack.enter_context(closing(executor))

    def _open_ray_executor(self, stack: ExitStack, resources: Resources) -> Executor:
        """Executors must be closed in reverse order: the first `stack` holds the connection."""
        from sweeps.execution.ray_connection import open_connection
        from sweeps.execution.ray_executor import RayExecutor

        inputs, max_workers = self._inputs, self._max_workers
        if not self._is_connected:
            address = self._ray if isinstance(self._ray, str) else None
            data_bytes = sum(data.nbytes for data in inputs.data.values())
            connection = open_connection(address, data_bytes, max_workers, len(self._gpu_ids))
            self._runtime_environment = stack.enter_context(connection)
            self._is_connected = True
            stack.callback(setattr, self, "_is_connected", False)
        return RayExecutor(inputs, max_workers, resources, self._runtime_environment)

    def _check_local_resources(self, resources: Resources, name: str) -> None:
        """No node ever joins this machine, so a task that is too large would wait for ever."""
        cpus, gpus = (resources.cpus, self._cpu_count), (resources.gpus, len(self._gpu_ids))
        for kind, (count, limit) in ("CPU", cpus), ("GPU", gpus):
            if count > limit:
                raise InputError(
                    f"{name} asks for {count:g} {kind}{'s' * (count != 1)}, and this "
                    f"run has {limit}; ask for fewer, or name a cluster with --ray ADDRESS"
                )

    def _is_ray_private(self) -> bool:
        from sweeps.execution import ray_connection

        has_address = self._ray and self._ray is not True
        return not (has_address or ray_connection.has_caller_connection())
