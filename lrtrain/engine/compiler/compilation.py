"""Compile kernels, which are inlined, and routines, which have a C interface."""

import ctypes
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba import types
from numba.core.caching import UserProvidedCacheLocator
from numba.extending import intrinsic

from lrtrain.engine.compiler.compile_cache import CPU_FEATURES, is_cached, open_cache_entry
from lrtrain.engine.compiler.memory import convert_to_c, get_c_type, get_numba_type

# No fastmath: it would hide NaN, and let the compiler reorder sums differently on each CPU.
JIT_OPTIONS = {"error_model": "numpy", "_nrt": False}
HAS_WIDE_REGISTERS = "+avx512f" in CPU_FEATURES

_compilation_lock = threading.Lock()


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Return `function` as a kernel, which is inlined into the compiled code that calls it."""
    compiled = numba.njit(
        function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **JIT_OPTIONS
    )
    return cast(F, compiled)


def make_codegen(emit_code: Callable[..., Any]) -> Callable[..., Any]:
    """Return an intrinsic's code generator that calls `emit_code(builder, *arguments)`."""
    return lambda context, builder, signature, args: emit_code(builder, *args)


class Routine:
    """A function with a C interface, compiled on first use into its own disk cache entry.

    Python calls it without the GIL. Compiled code calls it by `call_routine(routine.address, ...)`,
    so a change to either side does not recompile the other.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        on_error: Callable[[Exception], None] | None = None,
    ) -> None:
        """`name` identifies the cache entry. `on_error` may raise a clearer error than Numba's."""
        self.function, self._on_error = function, on_error
        self.name = name or f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        *self._argument_types, self._result_type = inspect.get_annotations(function).values()
        self._compiled: Any = None

    @property
    def address(self) -> int:
        with _compilation_lock:
            if self._compiled is None:
                self._compiled = self._load_or_compile()
        return int(self._compiled.address)

    @property
    def is_cached(self) -> bool:
        return is_cached(self.name)

    def __call__(self, *arguments: Any) -> Any:
        return self.bind_arguments(*arguments)()

    def bind_arguments(self, *arguments: Any) -> Callable[[], Any]:
        """Return a callable that calls the routine with `arguments`, which it keeps alive."""
        prototype = ctypes.CFUNCTYPE(*map(get_c_type, (self._result_type, *self._argument_types)))
        bound_call = partial(prototype(self.address), *map(convert_to_c, arguments))
        vars(bound_call)["referenced_arguments"] = arguments
        return bound_call

    def _load_or_compile(self) -> Any:
        signature = get_numba_type(self._result_type)(*map(get_numba_type, self._argument_types))
        with open_cache_entry(self.name) as directory, _use_numba_cache(directory):
            try:
                return numba.cfunc(signature, cache=True, **JIT_OPTIONS)(self.function)
            except Exception as error:
                if self._on_error:
                    self._on_error(error)
                raise


class _CacheLocator(UserProvidedCacheLocator):
    """Omits the source path from the cache path, which would change in each Ray session."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return ""


@intrinsic
def call_routine(_: Any, address: Any, *arguments: Any) -> Any:
    """Call the `Routine` at `address` with `arguments`, and return its float result."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = numba.core.cgutils.unpack_tuple(builder, args[1])
        function = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], function.as_pointer()), values)

    return types.float64(types.int64, types.StarArgTuple.from_types(arguments)), emit_code


@contextmanager
def _use_numba_cache(directory: Path) -> Iterator[None]:
    config = numba.config
    previous = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = str(directory), f"{__name__}._CacheLocator"
    try:
        yield
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = previous
