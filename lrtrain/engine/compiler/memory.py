"""Raw pointers and C structures, with the same layout in Python and in compiled code.

Kernels hold no Numba arrays, so an epoch allocates nothing and counts no references, and a compiled
routine can call another through its address.
"""

import ctypes
import inspect
import operator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import imputils
from numba.core.typing import templates
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

ALIGNMENT = 64


class Pointer[T: (int, float)]:
    """Annotates a pointer to numbers: `pointer[i]` is an element, and `pointer + i` its address."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...
        def __add__(self, index: int) -> Self: ...


Doubles = Pointer[float]
Indices = Pointer[int]


def allocate_doubles(count: int) -> NDArray[np.float64]:
    """Return `count` zeros, aligned to a cache line."""
    storage = np.zeros(count + ALIGNMENT // 8)
    offset = -storage.ctypes.data % ALIGNMENT // 8
    return storage[offset : offset + count]


class Struct:
    """A C structure declared by annotations. Compiled code accesses it through its address.

    A field is an int, a float, a `Pointer` (initialised from an array) or the address of another
    `Struct` (initialised from one, or from a list, which compiled code indexes). The default is
    zero.
    """

    fields: ClassVar[dict[str, Any]] = {}
    c_structure: ClassVar[type[ctypes.Structure]]

    def __init_subclass__(cls) -> None:
        cls.fields = cls.fields | inspect.get_annotations(cls)
        c_fields = [(name, get_c_type(annotation)) for name, annotation in cls.fields.items()]
        cls.c_structure = type(cls.__name__, (ctypes.Structure,), {"_fields_": c_fields})

    def __init__(self, **values: Any) -> None:
        self.field_values = {name: pack_structs(value) for name, value in values.items()}
        """The Python values of the fields. This keeps alive the memory that they point to."""
        # Separate cache lines prevent false sharing between the counters of two threads.
        line_count = -(-ctypes.sizeof(self.c_structure) // ALIGNMENT)
        storage = allocate_doubles(line_count * ALIGNMENT // 8)
        self.c_value = self.c_structure.from_buffer(storage.data)
        for name, value in self.field_values.items():
            assert name in self.fields, name
            setattr(self.c_value, name, convert_to_c(value))

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> Self: ...


def pack_structs(value: Any) -> Any:
    """Return `value`, copied into one C array if it is a list of structures."""
    if isinstance(value, list):
        array = (value[0].c_structure * len(value))(*(item.c_value for item in value))
        array.items = value
        return array
    return value


def convert_to_c(value: Any) -> Any:
    """Return `value` as a ctypes field or argument: an array or a structure becomes its address."""
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        assert value.itemsize == 8
        return value.ctypes.data
    if isinstance(value, Struct):
        value = value.c_value
    return ctypes.addressof(value) if isinstance(value, ctypes.Structure | ctypes.Array) else value


def get_c_type(annotation: Any) -> Any:
    """Return the ctypes type for the `annotation` of a field or an argument."""
    scalars = {None: None, int: ctypes.c_int64, float: ctypes.c_double}
    return scalars.get(annotation, ctypes.c_void_p)


def get_numba_type(annotation: Any) -> Any:
    """Return the Numba type for the `annotation` of a field or an argument."""
    if annotation in (Doubles, Indices):
        return PointerType(get_numba_type(annotation.__args__[0]))
    scalars = {None: types.void, int: types.int64, float: types.float64}
    return scalars.get(annotation) or StructType(annotation)


class PointerType(types.CPointer):
    """A subclass, so that the overload of `+` does not affect other users of `CPointer`."""


register_model(PointerType)(models.PointerModel)


class StructType(types.Type):
    def __init__(self, struct: type[Struct]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__qualname__}*")


register_model(StructType)(models.OpaqueModel)


@intrinsic
def _offset_pointer(_: Any, pointer: Any, count: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, offset = args
        if isinstance(pointer, StructType):
            offset = builder.mul(offset, offset.type(ctypes.sizeof(pointer.struct.c_structure)))
        return builder.gep(address, [offset], inbounds=True)

    return pointer(pointer, types.int64), emit_code


@overload(operator.add, jit_options={"forceinline": True})
def overload_pointer_add(pointer: Any, count: Any) -> Any:
    """Return the implementation of `pointer + count`, or None for other operand types."""
    return _call_offset_pointer if isinstance(pointer, PointerType) else None


@overload(operator.getitem, jit_options={"forceinline": True})
def _overload_struct_index(pointer: Any, count: Any) -> Any:
    return _call_offset_pointer if isinstance(pointer, StructType) else None


def _call_offset_pointer(pointer: Any, count: Any) -> Any:
    return _offset_pointer(pointer, count)


@templates.infer_getattr
class _FieldTypes(templates.AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:
        fields = owner.struct.fields
        return get_numba_type(fields[name]) if name in fields else None


def emit_field_address(
    context: Any, builder: Any, owner: StructType, address: Any, name: str
) -> Any:
    """Return, using `context` and `builder`, the address of `name` in the `owner` at `address`."""
    offset = ir.IntType(64)(getattr(owner.struct.c_structure, name).offset)
    field = context.get_value_type(get_numba_type(owner.struct.fields[name]))
    return builder.bitcast(builder.gep(address, [offset], inbounds=True), field.as_pointer())


@imputils.lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, owner: StructType, address: Any, name: str) -> Any:
    return builder.load(emit_field_address(context, builder, owner, address, name))


@imputils.lower_setattr_generic(StructType)
def _write_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    owner, value_type = signature.args
    value = context.cast(builder, args[1], value_type, get_numba_type(owner.struct.fields[name]))
    builder.store(value, emit_field_address(context, builder, owner, args[0], name))
