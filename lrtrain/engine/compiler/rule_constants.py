"""Convert the user's named tuples, enums and dataclass instances into constants for Numba.

Numba does not compile dataclasses. It pickles the other classes for its cache, which evaluates
their annotations and may refer to a module that other processes cannot import.
"""

from collections import namedtuple
from dataclasses import fields, is_dataclass
from enum import Enum, IntEnum
from functools import cache
from typing import Any

from lrtrain.core.fingerprint import is_local_class


def convert_constant(value: Any) -> Any:
    """Return `value` with each such class replaced by a plain one that has the same fields."""
    if type(value) is tuple:
        return tuple(map(convert_constant, value))
    cls = value if isinstance(value, type) else type(value)
    if not is_local_class(cls):
        return value
    if issubclass(cls, Enum):
        copy = _copy_enum(cls)
        return copy if value is cls else copy.__members__.get(value.name, value)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        copy = _copy_record(cls, cls._fields)
        return copy if value is cls else copy(*map(convert_constant, value))
    if is_dataclass(cls) and value is not cls:
        names = tuple(field.name for field in fields(cls))
        return _copy_record(cls, names)(*(convert_constant(getattr(value, n)) for n in names))
    return value


@cache
def _copy_enum(cls: type[Enum]) -> Any:
    base: Any = IntEnum if issubclass(cls, int) else Enum
    members = {name: convert_constant(member.value) for name, member in cls.__members__.items()}
    return base(cls.__name__, members, module=__name__)


@cache
def _copy_record(cls: type, names: tuple[str, ...]) -> Any:
    defaults = getattr(cls, "_field_defaults", {}).values()
    return namedtuple(cls.__name__, names, rename=True, defaults=defaults)
