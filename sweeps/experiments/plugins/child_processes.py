"""Prepare the child processes of a Python trainer, such as the workers of a process pool.

Under `forkserver` and `spawn`, and in joblib, a child imports each function by name, and the
frozen modules are not on its `sys.path`. All of these pickle `sys.argv` for the child and load it
before anything else, so an `argv` with its own reduction runs a setup function there.
"""

import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from types import ModuleType
from typing import Any

type PrepareChild = Callable[[str], None]
"""A picklable function of a child's label, which is unique among the children of a replica."""


class _ChildArgv(list[str]):
    def __init__(self, arguments: list[str], prepare_child: PrepareChild, label: str = "") -> None:
        super().__init__(arguments)
        self._prepare_child = prepare_child
        self._child_labels = map(f"{label}.{{}}".format, itertools.count())

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None:  # the trainer copies or saves its arguments
            return list, (list(self),)
        label = next(self._child_labels)
        return _start_child, (list(self), sys.path, Path.cwd(), self._prepare_child, label)


def _start_child(
    arguments: list[str], path: list[str], directory: Path, prepare_child: PrepareChild, label: str
) -> _ChildArgv:
    sys.argv, sys.path = arguments, path
    os.chdir(directory)
    prepare_child(label)
    return _ChildArgv(arguments, prepare_child, label)


@contextmanager
def run_as_main(main: ModuleType, name: str, prepare_child: PrepareChild) -> Iterator[None]:
    """Make `main` the main module and `[name]` the command line. New children call `prepare_child`.

    `main` has no file, so a child does not run the script of the Ray worker or of the user.
    """
    _stop_reusable_pools()
    original = sys.modules["__main__"], sys.argv
    sys.modules["__main__"], sys.argv = main, _ChildArgv([name], prepare_child)
    try:
        yield
    finally:
        sys.modules["__main__"], sys.argv = original
        _stop_reusable_pools()


def _stop_reusable_pools() -> None:
    """Stop joblib's processes, which keep the modules and state of the code that started them."""
    if multiprocessing.active_children():
        for loky in filter(None, map(sys.modules.get, ("joblib.externals.loky", "loky"))):
            loky.get_reusable_executor(reuse=True).shutdown(kill_workers=True)
