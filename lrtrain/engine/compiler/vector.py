"""A vector of eight doubles for compiled code.

LLVM maps it onto one AVX-512 register, two of AVX2 or four of NEON. Every operation is exactly
rounded and every sum has a fixed order, so all of them give the same bits.
"""

import operator
from collections.abc import Callable
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, Any, Self

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from lrtrain.engine.compiler.compilation import HAS_WIDE_REGISTERS, kernel, make_codegen

LANES = 8
WIDE_LANES = 32 if HAS_WIDE_REGISTERS else 16
"""The number of lanes in four registers. A long formula runs faster on four registers at once."""
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


class Vector:
    """Annotates a vector. A float is broadcast wherever a vector is expected."""

    if TYPE_CHECKING:

        def __add__(self, other: Self | float) -> Self: ...
        def __sub__(self, other: Self | float) -> Self: ...
        def __mul__(self, other: Self | float) -> Self: ...
        def __truediv__(self, other: Self | float) -> Self: ...


def pad_to_lanes(count: int) -> int:
    """Return `count` rounded up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


class _VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        self.doubles = ir.VectorType(ir.DoubleType(), lanes)
        super().__init__(f"Vector{lanes}")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if other == types.float64 else None


VECTOR = _VectorType(LANES)


def _find_vector_type(*argument_types: Any) -> Any:
    return next((type_ for type_ in argument_types if isinstance(type_, _VectorType)), VECTOR)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, vector_type.doubles)


def emit_load(builder: Any, address: Any, doubles: Any = DOUBLES) -> Any:
    """Return the vector of type `doubles` that `builder` loads from `address`."""
    return builder.load(builder.bitcast(address, doubles.as_pointer()), align=8)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    """Make `builder` store the vector `value` at `address`."""
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=8)


def emit_broadcast(builder: Any, scalar: Any, doubles: Any = DOUBLES) -> Any:
    """Return the vector of type `doubles` that `builder` fills with `scalar`."""
    first = builder.insert_element(doubles(None), scalar, ir.IntType(32)(0))
    return _emit_shuffle(builder, first, first, [0] * doubles.count)


def emit_fma(builder: Any, *operands: Any) -> Any:
    """Return the fused multiply-add of three vector `operands`, emitted by `builder`."""
    return _emit_math("fma", builder, *operands)


def _emit_math(name: str, builder: Any, *operands: Any) -> Any:
    type_ = operands[0].type
    signature = ir.FunctionType(type_, [type_] * len(operands))
    name = f"llvm.{name}.v{type_.count}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _emit_shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


@lower_cast(types.float64, _VectorType)
def _cast_to_vector(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return emit_broadcast(builder, value, target.doubles)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    # Not an overload: each overload is compiled separately, which adds up to seconds.
    @templates.infer_global(function)
    class OperatorTemplate(templates.AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            type_ = args[0]
            return type_(type_, type_) if isinstance(type_, _VectorType) else None

    lower_builtin(function, _VectorType, _VectorType)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def broadcast(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return VECTOR(types.float64), make_codegen(emit_broadcast)


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    """Return the vector at `pointer`."""
    return VECTOR(pointer), make_codegen(emit_load)


@intrinsic
def load_wide(_: Any, pointer: Any) -> Any:
    """Return the vector of `WIDE_LANES` doubles at `pointer`."""
    wide = _VectorType(WIDE_LANES)
    return wide(pointer), make_codegen(partial(emit_load, doubles=wide.doubles))


@intrinsic
def store(_: Any, pointer: Any, value: Any) -> Any:
    """Write the vector `value` at `pointer`."""
    return types.void(pointer, _find_vector_type(value)), make_codegen(emit_store)


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, rounded once."""
    vector_type = _find_vector_type(left, right, addend)
    return vector_type(vector_type, vector_type, vector_type), make_codegen(emit_fma)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Return the square root of each lane of `value`."""
    return VECTOR(VECTOR), make_codegen(partial(_emit_math, "sqrt"))


@intrinsic
def select_if_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Return, per lane, `then` if `left > right`, and `otherwise` if not or if either is NaN."""

    def emit_code(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)

    type_ = _find_vector_type(left, right, then, otherwise)
    return type_(type_, type_, type_, type_), make_codegen(emit_code)


@kernel
def clip(value: Vector, limit: float) -> Vector:
    """Return `value` clipped to [-`limit`, `limit`]. NaN propagates."""
    capped = select_if_greater(value, limit, limit, value)
    return select_if_greater(-limit, capped, -limit, capped)


@intrinsic
def shift_to_exponent(_: Any, value: Any) -> Any:
    """Return the doubles whose sign and exponent fields are the low 12 bits of `value`."""

    def emit_code(builder: Any, value: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), value.type.count)
        shifted = builder.shl(builder.bitcast(value, integers), integers([52] * integers.count))
        return builder.bitcast(shifted, value.type)

    return value(value), make_codegen(emit_code)


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Return the sum of the lanes of `value`, by repeatedly adding the upper half to the lower."""

    def emit_code(builder: Any, value: Any) -> Any:
        for half in (4, 2, 1):
            lower = _emit_shuffle(builder, value, value, list(range(half)))
            upper = _emit_shuffle(builder, value, value, list(range(half, 2 * half)))
            value = builder.fadd(lower, upper)
        return builder.extract_element(value, ir.IntType(32)(0))

    return types.float64(VECTOR), make_codegen(emit_code)


def emit_lane_sums(builder: Any, vectors: list[Any]) -> Any:
    """Return one vector with the lane sums of eight `vectors`, emitted by `builder`."""
    neighbours = [0, 8, 2, 10, 4, 12, 6, 14]
    pairs = [0, 1, 4, 5, 8, 9, 12, 13]
    shuffle = partial(_emit_shuffle, builder)
    for lanes, distance in ((neighbours, 1), (pairs, 2), (pairs, 2)):
        partners = [lane + distance for lane in lanes]
        vectors = [
            builder.fadd(shuffle(a, b, lanes), shuffle(a, b, partners))
            for a, b in batched(vectors, 2)
        ]
    return vectors[0]
