"""The connection to Ray: a private local instance, a cluster, or the caller's own connection."""

import logging
import os
import secrets
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._private.client_mode_hook import client_mode_should_convert
from ray._private.node import Node
from ray._private.runtime_env.packaging import pin_runtime_env_uri
from ray._private.runtime_env.py_modules import upload_py_modules_if_needed
from ray._raylet import AuthenticationTokenLoader, Config
from ray.exceptions import RayError

from lrtrain.core.concurrency import count_available_cpus
from lrtrain.core.errors import InputError
from sweeps.core.faults import Fault
from sweeps.execution.ray_directory import create_ray_directory

type RuntimeEnvironment = dict[str, Any]

_OBJECT_STORE_BYTES = 256 * 2**20
_CONNECT_TIMEOUT_SECONDS = 10.0
_SOURCE_EXPIRATION_SECONDS = 20 * 24 * 3600
"""Ray's default is ten minutes, after which a node that joins could not download the source."""

_connection_lock = threading.Lock()
"""Held from our `ray.init` until our `ray.shutdown` returns. A process has only one connection, and
an interrupted run returns before its connection has closed."""


def has_caller_connection() -> bool:
    """Return whether the user's own code has connected this process to Ray."""
    return bool(ray.is_initialized()) and not _connection_lock.locked()


@contextmanager
def open_connection(
    address: str | None, data_bytes: int, workers: int | None, gpu_count: int
) -> Iterator[RuntimeEnvironment]:
    """Connect to Ray, and yield what tasks must add to the job's runtime environment.

    With no `address`, use the caller's connection, or else start a private Ray that has `workers`
    CPUs, `gpu_count` GPUs and an object store for `data_bytes`. Wait until no run is connected.

    Raises:
        InputError: The caller is connected, and `address` is given too.
        Fault: The cluster at `address` cannot be joined.
    """
    with _connection_lock, ExitStack() as stack:
        if not ray.is_initialized():
            if address:
                _join_cluster(stack, address)
            else:
                _start_private_ray(stack, data_bytes, workers, gpu_count)
            yield {}
            return
    if address:
        raise InputError(
            f"this process is already connected to Ray, so it cannot join {address}; "
            "pass ray=True to use that connection"
        )
    yield _upload_source()


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Make a Ray head that starts in this context bind loopback only and call no other host.

    Even with its dashboard and usage statistics off, a head's API server queries cloud metadata
    addresses, and there is no public way to leave that server out. If Ray drops one of these
    private names, `patch` raises and nothing starts.
    """
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with ExitStack() as stack:
        stack.callback(_reload_authentication)
        stack.enter_context(_set_environment(environment))
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(patch.object(Node, "start_api_server", lambda *_, **__: None))
        _reload_authentication()
        yield


@contextmanager
def _set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Restore only `variables`. `patch.dict` would also undo what other threads set meanwhile."""
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if os.environ.get(name) != variables[name]:
                continue
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _reload_authentication() -> None:
    """Ray reads the mode and token from the environment once, and then caches them."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def _start_private_ray(stack: ExitStack, data_bytes: int, cpus: int | None, gpus: int) -> None:
    directory = stack.enter_context(create_ray_directory())
    stack.enter_context(restrict_to_loopback())
    _initialize_ray(
        stack,
        address="local",
        num_cpus=cpus or count_available_cpus(),
        num_gpus=gpus,
        include_dashboard=False,
        object_store_memory=_OBJECT_STORE_BYTES + data_bytes,
        _temp_dir=directory,
    )


def _join_cluster(stack: ExitStack, address: str) -> None:
    try:
        _check_connection(address)
        _initialize_ray(stack, address=address, runtime_env=_build_source_environment())
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise Fault(f"cannot join the Ray cluster at {address}: {error}") from None


def _check_connection(address: str) -> None:
    """Raise OSError at once if `address` has a closed port. `ray.init` retries for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.port:
        socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_SECONDS).close()


def _initialize_ray(stack: ExitStack, **options: Any) -> None:
    """Call `ray.init` with `options`. Ray shuts down when `stack` closes, even after a failure."""
    stack.callback(ray.shutdown)
    with (
        # Ray would leave its own debugger in this variable.
        _set_environment({"PYTHONBREAKPOINT": "ray.util.rpdb._driver_set_trace"}),
        # Under `uv run`, Ray would upload the whole current directory.
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray would handle SIGTERM by printing a stack trace of its C++ code.
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        ray.init(logging_level=logging.ERROR, **options)


def _build_source_environment() -> RuntimeEnvironment:
    """Return the runtime environment that ships both packages, as local paths."""
    return {"py_modules": [str(files(package)) for package in ("lrtrain", "sweeps")]}


def _upload_source() -> RuntimeEnvironment:
    """Upload both packages, and return `py_modules` with them before the job's own modules.

    The only public API that uploads is `ray.init`, which the caller has already called.
    """
    if client_mode_should_convert():  # a Ray Client that uploads after `ray.init` hangs
        return {}
    with tempfile.TemporaryDirectory() as directory:
        uris = upload_py_modules_if_needed(
            _build_source_environment(), include_gitignore=False, scratch_dir=directory
        )["py_modules"]
    for uri in uris:
        pin_runtime_env_uri(uri, expiration_s=_SOURCE_EXPIRATION_SECONDS)
    return {"py_modules": [*uris, *ray.get_runtime_context().runtime_env.get("py_modules", ())]}
