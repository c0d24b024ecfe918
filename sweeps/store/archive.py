"""Store frozen dataclasses of arrays and plain values as `.npz` files, without pickle."""

import io
import json
import lzma
import zipfile
import zlib
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.errors import InputError
from sweeps.core.files import write_atomically

_HEADER = "header.json"
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,  # zipfile raises it for an unsupported version, method or flag
    ValueError,
    KeyError,
    TypeError,
)
_get_field_types = cache(get_type_hints)


@dataclass(frozen=True)
class Archive[T]:
    """A file format. Its header is the value as JSON, with each array as the name of its entry."""

    name: str
    version: int
    value_type: type[T]

    def write(self, path: Path, value: T) -> None:
        """Write `value` to `path` atomically."""
        arrays: dict[str, Any] = {}
        header = {"format": self.name, "format_version": self.version}
        header["content"] = _serialize_value(value, "", arrays)
        content = io.BytesIO()
        np.savez_compressed(content, allow_pickle=False, **arrays)
        with zipfile.ZipFile(content, "a") as file:
            file.writestr(_HEADER, json.dumps(header, indent=1), zipfile.ZIP_DEFLATED)
        write_atomically(path, content.getvalue())

    def read(self, path: Path) -> T:
        """Return the value in `path`. Raise InputError if it is unreadable, damaged or newer."""
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                if zipfile.ZipFile(file).testzip():  # NumPy parses an entry before its CRC check
                    raise ValueError
                header = json.loads(bytes(arrays[_HEADER]))
                if header["format"] != self.name:
                    raise ValueError
                if (version := header["format_version"]) in range(1, self.version + 1):
                    value: T = deserialize_value(self.value_type, header["content"], arrays)
                    return value
        except _DAMAGE_ERRORS:
            raise InputError(
                f"{path} is cut short or damaged, or not a {self.name} file; copy or make it again"
            ) from None
        except OSError as error:
            raise InputError(f"{path}: cannot read the file: {error.strerror}") from None
        raise InputError(
            f"{path} is in {self.name} format {version}, and this lrtrain reads format "
            f"{self.version}; upgrade lrtrain"
        )


def _serialize_value(value: Any, path: str, arrays: dict[str, Any]) -> Any:
    """Return `value` as JSON data. Move each array to `arrays`, under its dotted `path`."""
    if isinstance(value, np.ndarray):
        arrays[path[1:]] = value
        return path[1:]
    if is_dataclass(value):
        items = ((field.name, getattr(value, field.name)) for field in fields(value))
        return {name: _serialize_value(item, f"{path}.{name}", arrays) for name, item in items}
    if isinstance(value, list):
        return [_serialize_value(item, f"{path}.{i}", arrays) for i, item in enumerate(value)]
    return value


def deserialize_value(value_type: Any, value: Any, arrays: Any = None) -> Any:
    """Return the JSON data `value` as `value_type`, taking each named array from `arrays`."""
    origin, arguments = get_origin(value_type), get_args(value_type)
    if value is None:
        return None
    if origin is UnionType and arguments[1:] == (NoneType,):
        return deserialize_value(arguments[0], value, arrays)
    if value_type is float and isinstance(value, str):  # "Infinity", "-Infinity" or "NaN"
        return float(value)
    if origin is NDArray:
        return arrays[value]
    if origin is list and is_dataclass(arguments[0]):
        return [deserialize_value(arguments[0], item, arrays) for item in value]
    if origin is dict and is_dataclass(arguments[1]):
        return {key: deserialize_value(arguments[1], item, arrays) for key, item in value.items()}
    if isinstance(value_type, type) and is_dataclass(value_type):
        field_types = _get_field_types(value_type)
        return value_type(
            **{n: deserialize_value(field_types[n], item, arrays) for n, item in value.items()}
        )
    return value
