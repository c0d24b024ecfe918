"""Serialize a plug-in from a script or notebook, for transfer to workers and never for storage."""

import functools
import io
import linecache
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any, ForwardRef, NewType, ParamSpec, TypeAliasType, TypeVar, TypeVarTuple

import cloudpickle  # type: ignore[import-untyped]

from lrtrain.core.annotations import ANNOTATION_ATTRIBUTES, evaluate_attribute, get_annotations
from lrtrain.core.fingerprint import is_local_class, is_local_function
from sweeps.core.tracebacks import is_user_file

_CACHE_WRAPPER = type(functools.cache(len))


def serialize_plugin(
    plugin: object,
    modules: Mapping[str, ModuleType],
    get_persistent_id: Callable[[Any], Any] | None = None,
) -> tuple[bytes, dict[str, dict[str, Any]]]:
    """Return two consecutive pickles that share a memo, of `plugin` and of its definitions, and
    those definitions.

    They are the top-level functions and classes that were copied by value, as
    `{module name: {name: object}}`. Those of `__main__` and of `modules` are copied by value,
    unless `get_persistent_id` returns a reference for them.
    """
    content = io.BytesIO()
    pickler = _PluginPickler(content, ["__main__", *modules])
    if get_persistent_id:
        pickler.persistent_id = get_persistent_id
    with ExitStack() as stack:
        for name, module in modules.items():
            if sys.modules.get(name) is module:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler.dump(plugin)
        pickler.dump(pickler.definitions)
    return content.getvalue(), pickler.definitions


class _PluginPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle that also supports lazy annotations, typing constructs and cached functions."""

    def __init__(self, file: io.BytesIO, module_names: list[str]) -> None:
        super().__init__(file)
        self.definitions: dict[str, dict[str, Any]] = {name: {} for name in module_names}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file name that tracebacks show
            file = value.co_filename
            lines = linecache.getlines(file) if is_user_file(file) else []
            return _create_code, (*self.dispatch_table[CodeType](value), file, lines)
        if isinstance(value, ForwardRef):
            return ForwardRef, (value.__forward_arg__,)
        if isinstance(value, TypeVar | ParamSpec | TypeVarTuple):
            return type(value), (value.__name__,)
        if isinstance(value, NewType):
            return NewType, (value.__name__, value.__supertype__)
        if isinstance(value, TypeAliasType) and is_local_class(value):
            return _reduce_alias(value)
        if isinstance(value, FunctionType):
            reduction = self._reduce_function(value)
        elif isinstance(value, type):
            reduction = self._reduce_class(value)
        elif isinstance(value, _CACHE_WRAPPER) and is_local_function(value.__wrapped__):
            reduction = _cache_function, (value.__wrapped__, value.cache_parameters())
        else:
            return NotImplemented
        if reduction is not NotImplemented:
            self._add_definition(value)
        return reduction

    def _add_definition(self, value: Any) -> None:
        """Keep the first object of each name: a wrapper is visited before the wrapped function."""
        if value.__qualname__.isidentifier() and value.__module__ in self.definitions:
            self.definitions[value.__module__].setdefault(value.__qualname__, value)

    def _reduce_function(self, function: FunctionType) -> Any:
        try:
            return super().reducer_override(function)
        except (NameError, AttributeError):  # cloudpickle evaluated the annotations
            code, closure = function.__code__, function.__closure__
            copy = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
            for name in ("__module__", "__name__", "__qualname__", "__doc__", "__kwdefaults__"):
                setattr(copy, name, getattr(function, name))
            vars(copy).update(vars(function))
            copy.__annotations__ = get_annotations(function)
            return super().reducer_override(copy)

    def _reduce_class(self, value: type) -> Any:
        reduction = super().reducer_override(value)
        if reduction is NotImplemented or len(reduction) == 2:  # by reference, or a built-in type
            return reduction
        create, (*arguments, _tracking_id, extra), (attributes, slots), *_, set_state = reduction
        attributes = {k: v for k, v in attributes.items() if k not in ANNOTATION_ATTRIBUTES}
        attributes["__annotations__"] = get_annotations(value)
        attributes["__qualname__"] = value.__qualname__
        members = value.__members__ if issubclass(value, Enum) else {}
        state = set_state, (attributes, slots), {k: vars(member) for k, member in members.items()}
        # With its tracking id, loading would overwrite the methods of the user's original class.
        return create, (*arguments, None, extra), state, None, None, _set_class_state


def _create_code(create: Any, arguments: Any, file: str, lines: list[str]) -> Any:
    """Also register the `lines` of `file`, as a notebook's cell is not on disk."""
    if lines:
        linecache.cache[file] = sum(map(len, lines)), None, lines, file
    return create(*arguments).replace(co_filename=file)


def _reduce_alias(alias: TypeAliasType) -> Any:
    """Reduce `alias` with its value as state, because the value may refer to `alias` itself."""
    namespace = {"__name__": alias.__module__}
    arguments = alias.__name__, [p.__name__ for p in alias.__type_params__], namespace
    state = namespace, evaluate_attribute(alias, "value")
    return _create_alias, arguments, state, None, None, _set_alias_value


def _create_alias(name: str, parameters: list[str], namespace: dict[str, Any]) -> Any:
    """Run a `type` statement, the only way to create an alias with a lazily evaluated value."""
    brackets = f"[{', '.join(parameters)}]" if parameters else ""
    exec(f"type {name}{brackets} = __value__", namespace)
    return namespace[name]


def _set_alias_value(_: TypeAliasType, state: tuple[dict[str, Any], Any]) -> None:
    namespace, value = state
    namespace["__value__"] = value


def _set_class_state(cls: Any, state: tuple[Any, Any, dict[str, dict[str, Any]]]) -> None:
    """Restore the state of `cls`, and the attributes that an enum's `__init__` set on members."""
    set_state, class_state, members = state
    set_state(cls, class_state)
    for name, attributes in members.items():
        vars(cls[name]).update(attributes)


def _cache_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
