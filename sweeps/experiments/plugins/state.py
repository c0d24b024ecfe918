"""Detect whether a replica changed the module-level state of a plug-in."""

import copyreg
import hashlib
import pickle
import random
import sys
import threading
import zlib
from io import IOBase
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import numpy as np

from lrtrain.core.fingerprint import (
    RANDOM_GENERATORS,
    get_class_attributes,
    get_closure_variables,
    get_members,
    is_local_class,
    is_local_function,
    is_local_module,
    is_stateless_wrapper,
)
from lrtrain.plugin.python_trainer import PythonTrainer

MONITORED_ATTRIBUTE = "_has_monitored_entries"
"""Marks a cache whose entries have their own snapshots."""
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_TYPE_MODULES = ("typing", "annotationlib")
"""Their objects hold no state that a replica could change from Python."""


class Snapshot:
    """Checksums of everything that is reachable from the variables in `namespace` and `extra`.

    Other imported modules are excluded, and so is the state of random generators, which are listed
    in `generators` for reseeding.
    """

    def __init__(self, namespace: dict[str, Any], extra: dict[str, Any]) -> None:
        self._namespace, self._extra = namespace, extra
        pickler = _StatePickler()
        self._checksums = pickler.compute_checksums(namespace, extra)
        self._visited = pickler.visited  # keeps their ids from being reused
        self.generators = [v for v in self._visited if _is_generator(v)]

    def find_change(self) -> str | None:
        """Return the name of a variable that has changed, or whose state cannot be inspected."""
        checksums = _StatePickler().compute_checksums(self._namespace, self._extra)
        for name in self._checksums | checksums:
            if checksums.get(name) is None or checksums[name] != self._checksums.get(name):
                return name
        return None


def derive_seed(seed: int, label: str) -> int:
    """Return a 128-bit seed that is distinct for each `seed` and `label`."""
    return int.from_bytes(hashlib.sha256(f"{seed} {label}".encode()).digest()[:16])


def seed_generator(generator: Any, seed: int, label: str) -> None:
    """Seed `generator`, one of `Snapshot.generators`, from `seed` and `label`."""
    entropy = derive_seed(seed, label)
    if isinstance(generator, random.Random):
        generator.seed(entropy)
    elif isinstance(generator, np.random.RandomState):
        generator.seed(entropy % 2**32)
    elif isinstance(generator, np.random.BitGenerator):
        cast(Any, generator).__init__(entropy)  # it has no other way to be seeded in place
    else:
        generator.manual_seed(entropy % 2**63)


def _is_generator(value: Any) -> bool:
    torch_generator = getattr(sys.modules.get("torch"), "Generator", ())
    return isinstance(value, (*RANDOM_GENERATORS, torch_generator))


class _Checksum:
    value = 0

    def write(self, content: Any) -> None:
        buffer = content.raw() if isinstance(content, pickle.PickleBuffer) else content
        self.value = zlib.crc32(buffer, self.value)


class _StatePickler(pickle.Pickler):
    """A pickler whose output is only hashed, so a reduction need only contain the state."""

    def __init__(self) -> None:
        self._checksum = _Checksum()
        super().__init__(self._checksum, protocol=5)
        self.visited: list[Any] = []
        self._namespaces: dict[int, dict[str, Any] | None] = {}
        self._is_complete = True

    def compute_checksums(
        self, namespace: dict[str, Any], extra: dict[str, Any]
    ) -> dict[str, int | None]:
        """Return each variable's checksum, or None if it holds an opaque object, like a socket."""
        self._namespaces[id(namespace)] = None
        checksums = {}
        for name, value in (_get_variables(namespace) | extra).items():
            self._checksum.value, self._is_complete = 0, True
            try:
                self.dump(value)
            except Exception:
                self._is_complete = False
            checksums[name] = self._checksum.value if self._is_complete else None
        return checksums

    def reducer_override(self, value: Any) -> Any:
        if value is int:
            return NotImplemented
        if (state := self._get_state(value)) is NotImplemented:
            try:
                reduce = copyreg.dispatch_table.get(type(value))
                reduction = reduce(value) if reduce else value.__reduce_ex__(5)
                if not isinstance(reduction, str):
                    is_pandas = type(value).__module__.startswith("pandas")
                    return _remove_pandas_cache(reduction) if is_pandas else reduction
            except Exception:  # continue, since later objects may hold random generators
                self._is_complete = False
            state = None
        self.visited.append(value)
        is_transient = isinstance(value, np.ndarray | BuiltinFunctionType)  # made by a reduction
        return int, (0 if is_transient else id(value),), state

    def _get_state(self, value: Any) -> Any:
        """Return None for a value without state, and NotImplemented to pickle it as usual."""
        if isinstance(value, FunctionType):
            return self._get_function_state(value)
        if isinstance(value, type):
            return (get_class_attributes(value), value.__bases__) if is_local_class(value) else None
        if isinstance(value, ModuleType):
            return self._get_namespace(vars(value)) if is_local_module(value) else None
        if isinstance(value, np.ndarray):
            is_mutable = value.flags.writeable or value.dtype.hasobject
            return NotImplemented if is_mutable else (value.ctypes.data, value.shape)
        if isinstance(value, BuiltinFunctionType):
            return value.__name__, value.__self__
        if isinstance(value, PythonTrainer):
            return [value.function]
        if _is_generator(value) or isinstance(value, _LOCKS):
            return None
        if isinstance(value, IOBase) and (value.closed or not value.readable()):
            return None
        if is_local_class(type(value)) or isinstance(value, MethodType):
            return NotImplemented
        if type(value).__module__ in _TYPE_MODULES:
            return None
        if isinstance(value, getattr(sys.modules.get("jax"), "Array", ())):  # it is immutable
            return [cast(Any, value).is_deleted()]
        if is_stateless_wrapper(value):
            # Compiled code has no effect on results, whereas a cached object may be mutable.
            is_opaque = hasattr(value, "cache_info") and not hasattr(value, MONITORED_ATTRIBUTE)
            return value.__wrapped__, is_opaque and value.cache_info().currsize
        return NotImplemented if (members := get_members(value)) is None else members

    def _get_function_state(self, function: FunctionType) -> Any:
        closure = list(get_closure_variables(function).values())
        if not is_local_function(function):  # it may be a library's wrapper of the user's function
            return [value for value in closure if callable(value)]
        defaults = function.__defaults__, function.__kwdefaults__
        return closure, defaults, vars(function), self._get_namespace(function.__globals__)

    def _get_namespace(self, namespace: dict[str, Any]) -> dict[str, Any] | None:
        """Return the variables of an unpickled module. An imported one has a separate snapshot."""
        module = sys.modules.get(namespace.get("__name__", ""))
        if getattr(module, "__dict__", None) is namespace:
            return None
        if id(namespace) not in self._namespaces:
            self._namespaces[id(namespace)] = _get_variables(namespace)
        return self._namespaces[id(namespace)]


def _remove_pandas_cache(state: Any) -> Any:
    """Return the reduction `state` without the properties that pandas caches when they are read."""
    if type(state) is tuple:
        return tuple(map(_remove_pandas_cache, state))
    return {k: v for k, v in state.items() if k != "_cache"} if type(state) is dict else state


def _get_variables(namespace: dict[str, Any]) -> dict[str, Any]:
    """Return `namespace` without what the interpreter sets: dunder names and submodules."""
    package = namespace.get("__name__")
    return {
        name: value
        for name, value in namespace.items()
        if not (name.startswith("__") and name.endswith("__"))
        and not (isinstance(value, ModuleType) and value.__name__ == f"{package}.{name}")
    }
