"""Hash a function as it is in memory, with all the local code and values that it references.

"Local" code is the user's, as opposed to an installed library's. File names and line numbers are
excluded, so a notebook cell has the same digest in every session. Our own objects are identified
by top-level package and name only, so moving one of our modules changes no cache key.
"""

import hashlib
import io
import pickle
import random
import sys
import sysconfig
import types
from contextlib import suppress
from dataclasses import Field, is_dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, ForwardRef, NewType, ParamSpec, TypeAliasType, TypeVar, TypeVarTuple

import numpy as np

from lrtrain.core.annotations import ANNOTATION_ATTRIBUTES, evaluate_attribute, get_annotations
from lrtrain.core.bytecode import find_imports, get_used_variables, normalize_code

RANDOM_GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator)
FIRST_PARTY_PACKAGES = ("lrtrain", "sweeps")
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_PLAIN_TYPES = frozenset({NoneType, bool, int, float, str, bytes, tuple, list, dict})
_INTERPRETER_ATTRIBUTES = ANNOTATION_ATTRIBUTES | {
    *("__module__", "__doc__", "__firstlineno__", "__slotnames__", "__orig_bases__"),
    *("__dataclass_fields__", "__dataclass_params__", "_abc_impl", "_value2member_map_"),
}

trainer_packages: set[str] = set()
"""The packages that have declared a rule or a trainer. They are local even if installed."""


def is_local_source(module: str, file: str | None) -> bool:
    """Return whether the module named `module`, loaded from `file`, is local code."""
    package = module.partition(".")[0]
    if package in FIRST_PARTY_PACKAGES:
        return False
    return package in trainer_packages or not is_installed_path(file or "")


@lru_cache(maxsize=4096)
def is_installed_path(file: str) -> bool:
    """Return whether `file` belongs to the standard library or to an installed library."""
    path = Path(file)
    in_site_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_site_packages or path.is_relative_to(_STANDARD_LIBRARY)


def is_local_function(value: Any) -> bool:
    """Return whether `value` is a function defined in local code."""
    return isinstance(value, FunctionType) and is_local_source(
        value.__globals__.get("__name__", ""), value.__globals__.get("__file__")
    )


def is_local_module(value: Any) -> bool:
    """Return whether `value` is a local module or namespace package."""
    if not isinstance(value, ModuleType):
        return False
    location = vars(value).get("__file__") or next(iter(vars(value).get("__path__", ())), None)
    return location is not None and is_local_source(value.__name__, location)


def is_local_class(value: type | TypeAliasType) -> bool:
    """Return whether the class or type alias `value` is defined in local code."""
    module = sys.modules.get(str(value.__module__))
    return value.__module__ == "__main__" or module is None or is_local_module(module)


def unwrap_function(value: Any) -> Any:
    """Return the local function in `value`, a cache, JIT wrapper or declared rule; else `value`."""
    is_wrapper = is_stateless_wrapper(value) and is_local_function(value.__wrapped__)
    return value.__wrapped__ if is_wrapper else value


def is_stateless_wrapper(value: Any) -> bool:
    """Return whether `value` is a library's object that computes the same as its `__wrapped__`."""
    if not callable(value) or isinstance(value, FunctionType | MethodType | partial | type):
        return False
    return not is_local_class(type(value)) and hasattr(value, "__wrapped__")


def get_members(value: Any) -> list[Any] | None:
    """Return the contents of `value` if it has no pickle, or none that is reproducible."""
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):  # it pickles an address
        return _get_tensor_members(value)
    if isinstance(value, types.MappingProxyType):
        return list(value.items())
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    return [value.func] if isinstance(value, cached_property) else None


def _get_tensor_members(tensor: Any) -> list[Any]:
    flat = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg().contiguous().reshape(-1)
    # A tensor with at most one element is contiguous with any stride, and `view` needs 1.
    content = flat.as_strided(flat.shape, (1,)).view(sys.modules["torch"].uint8).numpy()
    gradient = tensor.grad if tensor.is_leaf else None
    return [str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad, content, gradient]


def get_class_attributes(value: type) -> dict[str, Any]:
    """Return the attributes of the class `value`, without those that the interpreter maintains."""
    return {
        name: attribute
        for name, attribute in vars(value).items()
        if name not in _INTERPRETER_ATTRIBUTES
        and not isinstance(attribute, types.GetSetDescriptorType | types.MemberDescriptorType)
    }


def get_closure_variables(function: FunctionType) -> dict[str, Any]:
    """Return the free variables of `function` by name, without those that are not yet assigned."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            variables[name] = cell.cell_contents
    return variables


def normalize_docstring(docstring: object) -> str:
    """Return `docstring` with its whitespace collapsed, because formatters change it."""
    return " ".join(str(docstring).split())


class Fingerprint:
    """The `digest` of `value`, and its dependencies. Errors from `pickle` propagate.

    With `includes_code=False`, the digest covers only the values that the functions read.
    """

    def __init__(self, value: Any, includes_code: bool = True) -> None:
        self.modules: dict[str, ModuleType] = {}
        """The local modules that `value` references."""
        self.imports: set[str] = set()
        """The names that its functions import when they run."""
        self.libraries: set[str] = set()
        """The names of the other modules that it references, or whose definitions it does."""
        self._includes_code = includes_code
        self._visited: list[Any] = []
        self._uses_memo = False
        try:
            content = self._serialize_value(value)
        except (ValueError, RecursionError):  # only the memo can represent a reference cycle
            self._visited, self._uses_memo = [], True
            content = self._serialize_value(value)
        self.digest = hashlib.sha256(content).hexdigest()[:16]

    def _serialize_value(self, value: Any) -> bytes:
        """Return a pickle of `value` that is only hashed, never loaded."""
        buffer = io.BytesIO()
        pickler: Any = pickle.Pickler(buffer, protocol=4)
        pickler.fast = not self._uses_memo  # the memo distinguishes equal values by identity
        pickler.persistent_id = self._describe_value
        pickler.dump(value)
        return buffer.getvalue()

    def _describe_value(self, value: Any) -> Any:
        """Return the object to pickle instead of `value`, or None to pickle `value` itself."""
        if type(value) in _PLAIN_TYPES:
            return None
        value = unwrap_function(value)
        if isinstance(value, set | frozenset):
            return sorted(map(self._serialize_value, value))
        if isinstance(value, CodeType):
            return self._includes_code and _digest_code(value)
        if isinstance(value, ModuleType):
            if not is_local_module(value):
                self.libraries.add(value.__name__)
            elif value.__name__ != "__main__":
                self.modules[value.__name__] = value
            package, *path = value.__name__.split(".")
            return (
                ".".join([package, *path[-1:]])
                if package in FIRST_PARTY_PACKAGES
                else value.__name__
            )
        if isinstance(value, RANDOM_GENERATORS):  # a study seeds it for each replica
            return [type(value)]
        if isinstance(value, ForwardRef):
            return value.__forward_arg__
        if isinstance(value, TypeVar | ParamSpec | TypeVarTuple | NewType):
            return value.__name__
        if isinstance(value, Field):
            return value.name, value.default, value.default_factory, value.metadata
        if isinstance(value, FunctionType | type | TypeAliasType):
            return self._describe_definition(value)
        if callable(value):  # such as a NumPy ufunc, which is pickled by name
            self.libraries.add(str(getattr(value, "__module__", "")))
        return get_members(value)

    def _describe_definition(self, value: FunctionType | type | TypeAliasType) -> Any:
        if isinstance(value, FunctionType):
            is_hashed_by_name = not (is_local_function(value) or "<locals>" in value.__qualname__)
        else:
            is_hashed_by_name = not is_local_class(value)
        if is_hashed_by_name:
            self.libraries.add(str(value.__module__))
            inner = getattr(value, "__dict__", {}).get("__wrapped__")
            name = getattr(value, "__qualname__", value.__name__)
            package = str(value.__module__).partition(".")[0]
            module = package if package in FIRST_PARTY_PACKAGES else value.__module__
            return module, name, is_local_function(inner) and inner
        self._describe_value(sys.modules.get(str(value.__module__)))  # records the module
        for index, visited in enumerate(self._visited):
            if visited is value:
                return index
        self._visited.append(value)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, TypeAliasType):
            return [evaluate_attribute(value, "value")]
        # A dataclass's generated docstring holds reprs, which may contain memory addresses.
        docstring = "" if is_dataclass(value) else normalize_docstring(value.__doc__)
        annotations = get_annotations(value), vars(value).get("__dataclass_fields__")
        return value.__name__, value.__bases__, docstring, annotations, get_class_attributes(value)

    def _describe_function(self, function: FunctionType) -> Any:
        namespace = function.__globals__ if is_local_function(function) else {}
        variables = get_used_variables(function, namespace) | get_closure_variables(function)
        module_attributes, pending = {}, list(filter(is_local_module, variables.values()))
        while pending:
            if (module := pending.pop()).__name__ not in module_attributes:
                module_attributes[module.__name__] = get_used_variables(function, vars(module))
                pending += filter(is_local_module, module_attributes[module.__name__].values())
        self.imports.update(find_imports(function))
        defaults = function.__defaults__, function.__kwdefaults__
        docstring = normalize_docstring(function.__doc__)
        return function.__code__, docstring, defaults, vars(function), variables, module_attributes


@lru_cache(maxsize=1024)
def _digest_code(code: CodeType) -> str:
    return Fingerprint(normalize_code(code)).digest
