"""Accumulate the Gram matrix of the Jacobian's columns, a few hundred patterns at a time.

The blocks are grouped into parts, which a team's threads take round-robin. The parts depend only on
the problem and are added in order, so the result is independent of the team size.
"""

import numpy as np

from lrtrain.core.runs import Integers
from lrtrain.engine.compiler.compilation import Routine, call_routine, kernel
from lrtrain.engine.compiler.memory import Doubles, Indices, Struct, allocate_doubles
from lrtrain.engine.compiler.thread_team import (
    ThreadTeam,
    create_team,
    run_parallel,
    store_release,
    wait_for_counter,
)
from lrtrain.engine.compiler.vector import LANES, load, store
from lrtrain.engine.network.evaluator import Evaluator
from lrtrain.engine.network.memory_layout import NetworkMemory
from lrtrain.engine.solvers.lm.lapack import add_row_products

_PART_BLOCKS = 12
"""The number of blocks in a part. It determines the order of sums, and so their rounding."""
_CAPACITY = 392
"""The row length: enough for BLAS to reach full speed, and an odd number of cache lines."""


class PartialSum(Struct):
    """One thread's sum over its current part."""

    rows: Doubles
    filled: int
    out_scale: float
    matrix: Doubles


class Gram(Struct):
    size: int
    offsets: Indices
    """For each Jacobian column, the offsets of its delta row and its input row."""
    matrix: Doubles
    deltas_routine: int
    """It takes a network, weights, a block and an index below `passes`, and sets the deltas."""
    passes: int
    team: ThreadTeam
    partials: PartialSum
    parts_routine: int
    parts_added: Indices


def create_gram(offsets: Integers, network: NetworkMemory, deltas: Routine, passes: int) -> Gram:
    """Return the accumulator of the Jacobian columns at `offsets` in `network`.

    The routine `deltas` is called `passes` times for each block.
    """
    size, team = len(offsets), network.field_values.get("team") or create_team([network])
    matrix_size = size * size if network.field_values["blocks"] > _PART_BLOCKS else 0
    return Gram(
        size=size,
        offsets=offsets,
        matrix=allocate_doubles(size * size),
        deltas_routine=deltas.address,
        passes=passes,
        team=team,
        partials=[
            PartialSum(
                rows=allocate_doubles(size * _CAPACITY), matrix=allocate_doubles(matrix_size)
            )
            for _ in range(team.field_values["size"])
        ],
        parts_routine=_add_parts.address,
        parts_added=allocate_doubles(LANES).view(np.int64),
    )


@kernel
def compute_gram(gram: Gram, run: Evaluator) -> None:
    """Fill the lower triangle of `gram.matrix` at the current weights of `run`."""
    gram.parts_added[0] = 0
    run_parallel(gram.team, gram.parts_routine, gram, run.weights)


@Routine
def _add_parts(network: NetworkMemory, gram: Gram, weights: Doubles) -> float:
    partial, size = gram.partials[network.thread_index], gram.size
    for part in range(network.thread_index, -(-network.blocks // _PART_BLOCKS), gram.team.size):
        matrix, partial.out_scale = partial.matrix if part else gram.matrix, 0.0
        for block in range(part * _PART_BLOCKS, min((part + 1) * _PART_BLOCKS, network.blocks)):
            for index in range(gram.passes):
                if partial.filled + network.block_width > _CAPACITY:
                    _flush_rows(partial, matrix, size)
                call_routine(gram.deltas_routine, network, weights, block, index)
                _append_block(gram, partial, network, block)
        _flush_rows(partial, matrix, size)
        wait_for_counter(gram.parts_added, part)
        for i in range(size if part else 0):
            total, addend = gram.matrix + i * size, matrix + i * size
            for j in range(i + 1):
                total[j] += addend[j]
        store_release(gram.parts_added, part + 1)
    return 0.0


@kernel
def _append_block(gram: Gram, partial: PartialSum, network: NetworkMemory, block: int) -> None:
    buffer, width = network.buffers + block * network.buffer_size, network.block_width
    for i in range(gram.size):
        deltas, inputs = network.deltas + gram.offsets[2 * i], buffer + gram.offsets[2 * i + 1]
        row = partial.rows + (i * _CAPACITY + partial.filled)
        for p in range(0, width, LANES):
            store(row + p, load(deltas + p) * load(inputs + p))
    partial.filled += width


@kernel
def _flush_rows(partial: PartialSum, matrix: Doubles, size: int) -> None:
    add_row_products(matrix, partial.out_scale, 1.0, partial.rows, size, partial.filled, _CAPACITY)
    partial.filled, partial.out_scale = 0, 1.0
