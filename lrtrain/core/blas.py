"""Limit BLAS to one thread, so that results are reproducible and cores are not oversubscribed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_reference_count = 0
_limiter: Any = None


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit BLAS to one thread in the whole process, until the last concurrent block exits."""
    global _reference_count, _limiter
    with _lock:
        if _reference_count == 0:
            with _acquire_control():
                _limiter = _get_controller().limit(limits=1)
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if _reference_count == 0:
                with _acquire_control():
                    _limiter.restore_original_limits()


@contextmanager
def _acquire_control() -> Iterator[None]:
    """Let this thread set limits: threadpoolctl silently ignores all but the first that did."""
    from threadpoolctl import OpenBLASController

    OpenBLASController.clear_controlling_thread(force=True)
    try:
        yield
    finally:
        OpenBLASController.clear_controlling_thread()


@cache
def describe_build() -> str:
    """Return the BLAS libraries' names, versions and CPU kernels, on which rounding depends."""
    keys, libraries = ("internal_api", "version", "architecture"), _get_controller().info()
    return ", ".join(sorted(" ".join(str(info.get(key)) for key in keys) for info in libraries))


@cache
def _get_controller() -> Any:
    import scipy.linalg  # noqa: F401 (a controller detects only libraries that are already loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
