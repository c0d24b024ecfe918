"""Keep the entries of the user's `functools` caches between replicas, where that is invisible.

An entry may stay if computing it drew no random number, and no replica has modified it. A function
that caches its data or its compiled model then pays for them once per process.
"""

import functools
import pickle
import random
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lrtrain.core.fingerprint import is_local_function
from sweeps.experiments.plugins.state import MONITORED_ATTRIBUTE, Snapshot

_MAX_ENTRIES = 32
"""For each cache. All entries are checked after every replica."""

_original_lru_cache = functools.lru_cache
_importing_monitor: "CacheMonitor | None" = None


class CacheMonitor:
    """The caches of one import, whose module-level random generators are `generators`."""

    def __init__(self, generators: Collection[Any]) -> None:
        self.snapshots: list[Snapshot] = []
        """One for each entry that a replica added."""
        self.dependent_name: str | None = None
        """The name of a cache that must not outlive the current replica."""
        self._generators = generators

    @contextmanager
    def monitor_new_caches(self) -> Iterator[None]:
        """Monitor the caches of local functions that the block, an import, creates."""
        global _importing_monitor
        _importing_monitor, functools.lru_cache = self, _create_lru_cache
        try:
            yield
        finally:
            _importing_monitor, functools.lru_cache = None, _original_lru_cache

    def create_cache(self, function: Any, maxsize: int | None, typed: bool) -> Any:
        """Return `functools.lru_cache(maxsize, typed)(function)`, with each miss monitored."""
        name, max_entries = function.__name__, min(maxsize or _MAX_ENTRIES, _MAX_ENTRIES)

        def compute_entry(*arguments: Any, **keywords: Any) -> Any:
            if self.dependent_name or _importing_monitor:
                return function(*arguments, **keywords)
            states = self._serialize_generators()
            value = function(*arguments, **keywords)
            self.snapshots.append(snapshot := Snapshot({}, {name: value}))
            is_random = snapshot.generators or self._serialize_generators() != states
            if is_random or cached.cache_info().misses > max_entries:
                self.dependent_name = name
            return value

        cached = _original_lru_cache(maxsize, typed)(compute_entry)
        setattr(cached, MONITORED_ATTRIBUTE, True)
        return functools.update_wrapper(cached, function)

    def _serialize_generators(self) -> bytes:
        torch: Any = sys.modules.get("torch")
        states = [
            # The pickle of a PyTorch generator contains an address.
            generator.get_state().numpy() if hasattr(generator, "manual_seed") else generator
            for generator in (*self._generators, torch and torch.default_generator)
            if not isinstance(generator, random.SystemRandom)
        ]
        return pickle.dumps((random.getstate(), np.random.get_state(), states))


def _create_lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    """Replace `functools.lru_cache`. A module may keep this function after its import."""
    if callable(maxsize):
        return _create_lru_cache(typed=typed)(maxsize)

    def decorate(function: Callable[..., Any]) -> Any:
        # Monitoring a recursive function would halve the depth that it can reach.
        is_eligible = is_local_function(function) and not _is_recursive(function)
        if _importing_monitor and is_eligible:
            return _importing_monitor.create_cache(function, maxsize, typed)
        return _original_lru_cache(maxsize, typed)(function)

    return decorate


def _is_recursive(function: Callable[..., Any]) -> bool:
    return function.__name__ in (*function.__code__.co_names, *function.__code__.co_freevars)
