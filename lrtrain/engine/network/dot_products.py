"""The dot products of deltas and inputs that form a gradient, eight at a time.

Each is summed per lane and then across the lanes, so the result is independent of their grouping.
"""

import math
from collections.abc import Sequence
from itertools import batched, product
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from lrtrain.core.runs import Integers
from lrtrain.engine.compiler.compilation import HAS_WIDE_REGISTERS, kernel
from lrtrain.engine.compiler.ir_builder import emit_accumulate, emit_loop, emit_offset, emit_switch
from lrtrain.engine.compiler.memory import Doubles, emit_field_address
from lrtrain.engine.compiler.steps import PlanStep, prefetch_next_block
from lrtrain.engine.compiler.vector import (
    DOUBLES,
    LANES,
    VECTOR,
    emit_lane_sums,
    emit_load,
    emit_store,
    pad_to_lanes,
    store,
)

TILE_HEIGHT = 3 if HAS_WIDE_REGISTERS else 1
_ROW_FIELDS = [f"row_{index}" for index in range(2 * LANES)]


class DotTile(PlanStep):
    """The products of `height` rows from `left` with eight from `right`: deltas with inputs.

    If the tile is transposed, `left` has the inputs and `right` the deltas.
    """

    is_transposed: int
    height: int
    left: int
    right: int
    gradient_offset: int
    inputs: int
    """The layer's input count."""


class DotGroup(PlanStep):
    """Eight consecutive gradient components, each with the offsets of its delta and input rows."""

    if TYPE_CHECKING:
        gradient_offset: int
    fields = PlanStep.fields | dict.fromkeys(("gradient_offset", *_ROW_FIELDS), int)


def estimate_tile_cost(rows: int, columns: int) -> float:
    """Return the cost of tiling `rows` x `columns` products, where one in a group costs 2."""
    if columns < LANES:
        return math.inf
    return (rows - (-rows // TILE_HEIGHT)) / 2 * pad_to_lanes(columns)


def plan_dot_tiles(
    indices: Integers, offsets: Integers, is_transposed: bool, width: int
) -> dict[str, Any]:
    """Return the `DotTile` columns for the matrix of weight `indices`, in blocks of `width`.

    `offsets` is from `compute_weight_offsets`, and `is_transposed` applies to every tile. The last
    two tiles of a row may overlap.
    """
    inputs, indices = indices.shape[1], indices.T if is_transposed else indices
    rows = np.arange(0, len(indices), TILE_HEIGHT)
    columns = np.minimum(np.arange(0, indices.shape[1], LANES), indices.shape[1] - LANES)
    corners = indices[rows[:, None], columns].ravel()
    heights = np.minimum(len(indices) - rows, TILE_HEIGHT).repeat(len(columns))
    return {
        "work": heights * (width + 3 * LANES),
        "is_transposed": is_transposed,
        "height": heights,
        "left": offsets[corners, int(is_transposed)],
        "right": offsets[corners, int(not is_transposed)],
        "gradient_offset": corners,
        "inputs": inputs,
    }


def plan_dot_groups(mask: NDArray[np.bool_], offsets: Integers, width: int) -> dict[str, Any]:
    """Return the `DotGroup` columns for the weights in `mask`, given `offsets` and `width`."""
    selected = np.flatnonzero(mask.reshape(-1, LANES).any(axis=1))
    rows = dict(zip(_ROW_FIELDS, offsets.reshape(-1, 2 * LANES)[selected].T, strict=True))
    return {"work": 2 * width + 3 * LANES, "gradient_offset": selected * LANES} | rows


@kernel
def run_dot_tile(
    tile: DotTile,
    gradient: Doubles,
    deltas: Doubles,
    buffer: Doubles,
    width: int,
    next_buffer: Doubles,
) -> None:
    """Compute `tile` of `gradient` from `deltas` and `buffer` of `width`; fetch `next_buffer`."""
    prefetch_next_block(tile, next_buffer)
    height, out = tile.height, gradient + tile.gradient_offset
    if tile.is_transposed:
        _compute_tile(height, buffer + tile.left, deltas + tile.right, width, (out, 1, tile.inputs))
    else:
        _compute_tile(height, deltas + tile.left, buffer + tile.right, width, (out, tile.inputs, 1))


@kernel
def run_dot_group(
    group: DotGroup,
    gradient: Doubles,
    deltas: Doubles,
    buffer: Doubles,
    width: int,
    next_buffer: Doubles,
) -> None:
    """Compute `group` of `gradient` from `deltas` and `buffer` of `width`; fetch `next_buffer`."""
    prefetch_next_block(group, next_buffer)
    store(gradient + group.gradient_offset, _compute_group(group, deltas, buffer, width))


@intrinsic
def _compute_tile(_: Any, height: Any, left: Any, right: Any, width: Any, out: Any) -> Any:
    """`out` is a pointer, its stride for a row of `left`, and its stride for a row of `right`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        height, left, right, width, out = args
        origin, row_stride, lane_stride = cgutils.unpack_tuple(builder, out)
        is_dense = builder.icmp_signed("==", lane_stride, lane_stride.type(1))
        for count in emit_switch(builder, height, range(1, TILE_HEIGHT + 1)):
            lefts = [emit_offset(builder, left, row, width) for row in range(count)]
            rights = [emit_offset(builder, right, lane, width) for lane in range(LANES)]
            pairs = list(product(lefts, rights))
            for row, sums in enumerate(_emit_dots(builder, pairs, width)):
                target = emit_offset(builder, origin, row, row_stride)
                with builder.if_else(is_dense) as (dense, strided):
                    with dense:
                        emit_store(builder, target, sums)
                    with strided:
                        for lane in range(LANES):
                            value = builder.extract_element(sums, width.type(lane))
                            builder.store(value, emit_offset(builder, target, lane, lane_stride))

    out_type = types.Tuple([left, types.int64, types.int64])
    return types.void(types.int64, left, right, types.int64, out_type), emit_code


@intrinsic
def _compute_group(_: Any, group: Any, deltas: Any, buffer: Any, width: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, *bases, width = args
        fields = [emit_field_address(context, builder, group, address, f) for f in _ROW_FIELDS]
        offsets = map(builder.load, fields)
        rows = [emit_offset(builder, bases[i % 2], offset) for i, offset in enumerate(offsets)]
        return _emit_dots(builder, list(batched(rows, 2)), width)[0]

    return VECTOR(group, deltas, buffer, types.int64), emit_code


def _emit_dots(builder: Any, pairs: Sequence[tuple[Any, ...]], width: Any) -> list[Any]:
    """Return one vector of dot products for every eight `pairs` of rows."""
    sums = [cgutils.alloca_once_value(builder, DOUBLES(None)) for _ in pairs]
    with emit_loop(builder, builder.udiv(width, width.type(LANES))) as vector:
        for total, pair in zip(sums, pairs, strict=True):
            factors = (emit_load(builder, emit_offset(builder, row, vector, LANES)) for row in pair)
            emit_accumulate(builder, total, *factors)
    totals = [builder.load(total) for total in sums]
    return [emit_lane_sums(builder, totals[i : i + LANES]) for i in range(0, len(totals), LANES)]
