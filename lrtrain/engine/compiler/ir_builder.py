"""Emit loops, branches and addresses, for the kernels that are written in LLVM IR."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from lrtrain.engine.compiler.vector import emit_fma


@contextmanager
def emit_loop(builder: Any, count: Any) -> Iterator[Any]:
    """Make `builder` emit a loop of `count` >= 1 iterations, never unrolled. Yield its index."""
    entry, body = builder.block, builder.append_basic_block("loop")
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(count.type)
    yield index
    next_index = builder.add(index, count.type(1))
    index.add_incoming(count.type(0), entry)
    index.add_incoming(next_index, builder.block)
    exit_block = builder.append_basic_block("loop.done")
    has_next = builder.icmp_signed("<", next_index, count)
    _disable_unrolling(builder.cbranch(has_next, body, exit_block))
    builder.position_at_end(exit_block)


def _disable_unrolling(branch: Any) -> None:
    module = branch.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.values.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, hint)
    branch.set_metadata("llvm.loop", loop)


def emit_switch(builder: Any, value: Any, cases: Iterable[int]) -> Iterator[int]:
    """Make `builder` emit a switch on `value`. Yield each of `cases`, for the caller to emit."""
    exit_block = builder.append_basic_block("case.done")
    switch = builder.switch(value, exit_block)
    for case in cases:
        switch.add_case(case, body := builder.append_basic_block(f"case.{case}"))
        builder.position_at_end(body)
        yield case
        builder.branch(exit_block)
    builder.position_at_end(exit_block)


def emit_offset(builder: Any, pointer: Any, index: Any, stride: Any = 1) -> Any:
    """Return the address `pointer + index * stride`, emitted by `builder`."""
    index, stride = (ir.IntType(64)(n) if isinstance(n, int) else n for n in (index, stride))
    return builder.gep(pointer, [builder.mul(index, stride)], inbounds=True)


def emit_accumulate(builder: Any, total: Any, left: Any, right: Any) -> None:
    """Make `builder` emit `*total += left * right` as a fused multiply-add."""
    builder.store(emit_fma(builder, left, right, builder.load(total)), total)


def emit_constant_array(builder: Any, words: Iterable[int]) -> Any:
    """Return the address of `words` in the module of `builder`. LLVM folds loads from it."""
    values = list(map(int, words))
    array = ir.ArrayType(ir.IntType(64), len(values))(values)
    constant = cgutils.global_constant(builder, builder.module.get_unique_name("words"), array)
    return builder.bitcast(constant, ir.IntType(64).as_pointer())
