"""Small matrix products that accumulate in registers.

Each sum runs over its terms in order, so the tile size changes the speed but not the result.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lrtrain.core.runs import Integers
from lrtrain.engine.compiler.compilation import HAS_WIDE_REGISTERS, kernel
from lrtrain.engine.compiler.ir_builder import emit_accumulate, emit_loop, emit_offset, emit_switch
from lrtrain.engine.compiler.memory import Doubles
from lrtrain.engine.compiler.steps import PlanStep, emit_prefetch, prefetch_next_block
from lrtrain.engine.compiler.vector import (
    LANES,
    broadcast,
    emit_broadcast,
    emit_load,
    emit_store,
    fma,
    load,
    sum_lanes,
)

# A tile's sums and one row of its right factor fill the registers: 32 vectors with AVX-512, and
# 8 with AVX2 or NEON.
TILE_ROWS = 6
TILE_VECTORS = 4 if HAS_WIDE_REGISTERS else 1
_INTERLEAVES_PREFETCH = not HAS_WIDE_REGISTERS
"""Whether a tile prefetches one line per term. On Zen 3, a burst of prefetches gains little."""


class ProductTile(PlanStep):
    """A tile of `out[r, c] = addends[r] + sum over k of left[r, k] * right[k, c]`.

    A field named after an array is the tile's offset in it. Offsets and strides are in doubles.
    """

    rows: int
    vectors: int
    """The number of columns, divided by `LANES`."""
    depth: int
    out: int
    out_row_stride: int
    addends: int
    left: int
    left_row_stride: int
    left_depth_stride: int
    right: int
    right_depth_stride: int


def plan_product_tiles(
    size: tuple[int, int, int],
    out: tuple[int, int],
    addends: int,
    left: tuple[int, int, int],
    right: tuple[int, int],
) -> dict[str, Any]:
    """Return the `ProductTile` columns for a product of `size` (rows, depth, columns).

    `addends` is an offset. `out`, `left` and `right` are each an offset followed by strides.
    Columns go from last to first and rows from first to last. So if the rows of `out` are not
    multiples of `LANES`, each row's overflow is overwritten by the next row, except the last's.
    """
    heights = _split_evenly(size[0], TILE_ROWS)
    widths = _split_evenly(size[2] // LANES, TILE_VECTORS)
    row = np.tile(heights.cumsum() - heights, len(widths))
    column = (size[2] - LANES * widths.cumsum()).repeat(len(heights))
    rows, vectors = np.tile(heights, len(widths)), widths.repeat(len(heights))
    return {
        "work": rows * vectors * (size[1] + 2),
        "rows": rows,
        "vectors": vectors,
        "depth": size[1],
        "out": out[0] + row * out[1] + column,
        "out_row_stride": out[1],
        "addends": addends + row,
        "left": left[0] + row * left[1],
        "left_row_stride": left[1],
        "left_depth_stride": left[2],
        "right": right[0] + column,
        "right_depth_stride": right[1],
    }


def _split_evenly(total: int, max_size: int) -> Integers:
    """Return nearly equal sizes: the few sums of a small remainder would be latency-bound."""
    count = -(-total // max_size)
    return (total + np.arange(count)) // max(count, 1)


@kernel
def dot(left: Doubles, right: Doubles, count: int) -> float:
    """Return the dot product of `left` and `right` over `count` values, a multiple of `LANES`."""
    total = broadcast(0.0)
    for i in range(0, count, LANES):
        total = fma(load(left + i), load(right + i), total)
    return sum_lanes(total)


@kernel
def multiply_tile(
    tile: ProductTile,
    depth: int,
    out: Doubles,
    addends: Doubles,
    left: Doubles,
    right: Doubles,
    next_buffer: Doubles,
) -> None:
    """Compute `tile` of `out = addends + left @ right` over `depth`, prefetching `next_buffer`."""
    prefetch_next_block(tile, next_buffer, depth * _INTERLEAVES_PREFETCH)
    prefetch_stride = LANES if tile.prefetch_end > tile.prefetch_start else 0
    _dispatch_tile(
        (tile.rows, tile.vectors, depth),
        (out + tile.out, tile.out_row_stride),
        addends + tile.addends,
        (left + tile.left, tile.left_row_stride, tile.left_depth_stride),
        (right + tile.right, tile.right_depth_stride),
        (next_buffer + tile.prefetch_start, prefetch_stride),
    )


@intrinsic
def _dispatch_tile(
    _: Any, size: Any, out: Any, addends: Any, left: Any, right: Any, prefetch: Any
) -> Any:
    """Branch to a loop unrolled for exactly this many rows and vectors."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, vectors, depth = cgutils.unpack_tuple(builder, args[0])
        case_index = builder.add(builder.mul(vectors, rows.type(TILE_ROWS)), rows)
        cases = range(TILE_ROWS + 1, (TILE_VECTORS + 1) * TILE_ROWS + 1)
        for case in emit_switch(builder, case_index, cases):
            width, height = divmod(case - 1, TILE_ROWS)
            _emit_tile(builder, height + 1, width, depth, *args[1:])

    return types.void(size, out, addends, left, right, prefetch), emit_code


def _emit_tile(builder: Any, rows: int, vectors: int, depth: Any, *operands: Any) -> None:
    """`operands` are the arguments of `_dispatch_tile` after `size`."""
    out, addends, left, right, prefetch = operands
    out, out_row_stride = cgutils.unpack_tuple(builder, out)
    left, left_row_stride, left_stride = cgutils.unpack_tuple(builder, left)
    right, right_stride = cgutils.unpack_tuple(builder, right)
    prefetch_address, prefetch_stride = cgutils.unpack_tuple(builder, prefetch)
    sums = {}
    for row in range(rows):
        initial = emit_broadcast(builder, builder.load(emit_offset(builder, addends, row)))
        for vector in range(vectors):
            sums[row, vector] = cgutils.alloca_once_value(builder, initial)
    with emit_loop(builder, depth) as k:
        if _INTERLEAVES_PREFETCH:
            emit_prefetch(builder, emit_offset(builder, prefetch_address, k, prefetch_stride))
        terms = emit_offset(builder, right, k, right_stride)
        addresses = (emit_offset(builder, terms, vector * LANES) for vector in range(vectors))
        columns = [emit_load(builder, address) for address in addresses]
        factors = emit_offset(builder, left, k, left_stride)
        for row in range(rows):
            scalar = builder.load(emit_offset(builder, factors, row, left_row_stride))
            factor = emit_broadcast(builder, scalar)
            for vector, column in enumerate(columns):
                emit_accumulate(builder, sums[row, vector], factor, column)
    for (row, vector), total in sums.items():
        out_row = emit_offset(builder, out, row, out_row_stride)
        emit_store(builder, emit_offset(builder, out_row, vector * LANES), builder.load(total))
