"""SciPy's BLAS and LAPACK for compiled code.

Matrices are row-major, and a symmetric one stores its lower triangle. Fortran sees the transpose,
so every call passes "upper".
"""

import math
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from lrtrain.engine.compiler.compilation import kernel
from lrtrain.engine.compiler.memory import Doubles

_LEFT, _RIGHT, _UPPER, _NORMAL, _TRANSPOSED = b"LRUNT"
_BLAS, _LAPACK = ("dgemm", "dsymm", "dsyrk", "dtrsm"), ("dpotrf", "dpotri", "dpotrs", "dtrtri")

for _library, _names in (("blas", _BLAS), ("lapack", _LAPACK)):
    for _name in _names:
        _address = get_cython_function_address(f"scipy.linalg.cython_{_library}", _name)
        binding.add_symbol(f"lrtrain_{_name}", _address)


@intrinsic(prefer_literal=True)
def _call_fortran(_: Any, name: Any, arguments: Any) -> Any:
    """Call a routine with every argument by reference, and return LAPACK's `info`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        info = cgutils.alloca_once_value(builder, ir.IntType(32)(0))
        references = []
        for value in cgutils.unpack_tuple(builder, args[1]):
            if isinstance(value.type, ir.IntType):  # also a character: little-endian layout
                value = builder.trunc(value, ir.IntType(32))
            is_address = isinstance(value.type, ir.PointerType)
            references.append(value if is_address else cgutils.alloca_once_value(builder, value))
        if name.literal_value in _LAPACK:
            references.append(info)
        prototype = ir.FunctionType(ir.VoidType(), [reference.type for reference in references])
        symbol = f"lrtrain_{name.literal_value}"
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), references)
        return builder.load(info)

    return types.int32(name, arguments), emit_code


@kernel
def add_row_products(
    out: Doubles,
    out_scale: float,
    scale: float,
    rows: Doubles,
    count: int,
    length: int,
    stride: int,
) -> None:
    """Set `out = out_scale * out + scale * rows @ rows.T`; `rows` is `count` x `length`.

    Consecutive rows are `stride` apart.
    """
    _call_fortran(
        "dsyrk", (_UPPER, _TRANSPOSED, count, length, scale, rows, stride, out_scale, out, count)
    )


@kernel
def multiply_columns(out: Doubles, rows: Doubles, count: int, length: int) -> None:
    """Set `out = rows.T @ rows`, where `rows` is `count` x `length`."""
    _call_fortran("dsyrk", (_UPPER, _NORMAL, length, count, 1.0, rows, length, 0.0, out, length))


@kernel
def multiply_matrices(
    out: Doubles, left: Doubles, right: Doubles, shape: tuple[int, int, int], transposed: bool
) -> None:
    """Set `out = left @ right`, or `right.T` if `transposed`. `shape` is (rows, depth, columns)."""
    rows, depth, columns = shape
    mode, stride = (_TRANSPOSED, depth) if transposed else (_NORMAL, columns)
    _call_fortran(
        "dgemm",
        (mode, _NORMAL, columns, rows, depth, 1.0, right, stride, left, depth, 0.0, out, columns),
    )


@kernel
def multiply_symmetric(out: Doubles, left: Doubles, right: Doubles, size: int, width: int) -> None:
    """Set `out = left @ right`, where `left` is symmetric and `right` is `size` x `width`."""
    _call_fortran(
        "dsymm", (_RIGHT, _UPPER, width, size, 1.0, left, size, right, width, 0.0, out, width)
    )


@kernel
def copy_triangle(out: Doubles, matrix: Doubles, size: int, stride: int) -> None:
    """Copy the lower triangle of `matrix`, with `size` rows `stride` apart, to the dense `out`."""
    for i in range(size):
        target, source = out + i * size, matrix + i * stride
        for j in range(i + 1):
            target[j] = source[j]


@kernel
def factorise_shifted(matrix: Doubles, size: int, shift: float) -> bool:
    """Cholesky-factorise `matrix + shift * I`, of `size`, in place. Return False on failure."""
    for i in range(size):
        matrix[i * size + i] += shift
    return _call_fortran("dpotrf", (_UPPER, size, matrix, size)) == 0


@kernel
def factorise_copy(out: Doubles, matrix: Doubles, size: int, stride: int, shift: float) -> bool:
    """Copy `matrix`, of `size` and `stride`, to `out`, and factorise it there with `shift`."""
    copy_triangle(out, matrix, size, stride)
    return factorise_shifted(out, size, shift)


@kernel
def solve_factorised(factor: Doubles, size: int, rows: Doubles, count: int) -> None:
    """Multiply each of `count` `rows` by the inverse of the matrix with the `factor` of `size`."""
    _call_fortran("dpotrs", (_UPPER, size, count, factor, size, rows, size))


@kernel
def solve_triangular(factor: Doubles, size: int, rows: Doubles, count: int) -> None:
    """Multiply each of `count` `rows` by the inverse of the Cholesky `factor` of `size`."""
    _call_fortran(
        "dtrsm", (_LEFT, _UPPER, _TRANSPOSED, _NORMAL, size, count, 1.0, factor, size, rows, size)
    )


@kernel
def invert_factorised(factor: Doubles, size: int) -> None:
    """Replace the Cholesky `factor`, of `size`, by the inverse of its matrix."""
    _call_fortran("dpotri", (_UPPER, size, factor, size))


@kernel
def compute_inverse_trace(factor: Doubles, size: int) -> float:
    """Return the trace of the inverse of the matrix with the `factor` of `size`, destroying it."""
    _call_fortran("dtrtri", (_UPPER, _NORMAL, size, factor, size))
    total = 0.0
    for i in range(size):
        for j in range(i * size, i * size + i + 1):
            total += factor[j] * factor[j]
    return total


@kernel
def compute_log_determinant(factor: Doubles, size: int) -> float:
    """Return the log determinant of the matrix with the Cholesky `factor` of `size`."""
    total = 0.0
    for i in range(size):
        total += 2 * math.log(factor[i * size + i])
    return total
