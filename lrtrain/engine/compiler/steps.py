"""Step tables, which Python plans once and compiled code executes.

A table is its step count, followed by the steps. Each step is a `Struct` of integers.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lrtrain.core.runs import Integers
from lrtrain.engine.compiler.compilation import kernel, make_codegen
from lrtrain.engine.compiler.ir_builder import emit_constant_array, emit_offset
from lrtrain.engine.compiler.memory import Doubles, Struct, emit_field_address, get_numba_type
from lrtrain.engine.compiler.vector import LANES


class PlanStep(Struct):
    """A step of an evaluation, which also prefetches a range of the next block's buffer."""

    prefetch_start: int
    prefetch_end: int


StepColumns = Mapping[str, Any]
"""The fields and the `work` of consecutive steps, each an array or a scalar that all steps have."""


def build_step_tables(
    definitions: Mapping[str, tuple[type[PlanStep], Iterable[StepColumns]]], prefetched: range
) -> dict[str, Any]:
    """Return a table for each step class and columns in `definitions`, which form one pass.

    The offsets in `prefetched` are divided among the steps in proportion to their work.
    """
    arrays = {name: _stack_columns(*definition) for name, definition in definitions.items()}
    total, done = sum(rows[:, 0].sum() for rows in arrays.values()), 0
    for name, rows in arrays.items():
        cumulative = done + np.append(0, rows[:, 0].cumsum())
        ends = prefetched.start + cumulative * (len(prefetched) // LANES) // total * LANES
        steps = np.column_stack([ends[:-1], ends[1:], rows[:, 1:]])
        arrays[name], done = np.append(len(steps), steps), cumulative[-1]
    return arrays


def _stack_columns(step_class: type[PlanStep], parts: Iterable[StepColumns]) -> Integers:
    """Return one row for each step: its work, and then the fields that `step_class` adds."""
    names = ["work", *(name for name in step_class.fields if name not in PlanStep.fields)]
    rows = (np.column_stack(np.broadcast_arrays(*(part[n] for n in names))) for part in parts)
    return np.concatenate([np.empty((0, len(names)), np.int64), *rows])


@kernel
def prefetch_next_block(step: PlanStep, next_buffer: Doubles, skipped_lines: int = 0) -> None:
    """Prefetch the range of `next_buffer` that `step` covers, after its first `skipped_lines`."""
    i = step.prefetch_start + skipped_lines * LANES
    while i < step.prefetch_end:
        _prefetch_line(next_buffer + i)
        i += LANES


def emit_prefetch(builder: Any, address: Any) -> None:
    """Make `builder` emit a prefetch of the cache line at `address`."""
    values = [address, *map(ir.IntType(32), (0, 2, 1))]  # for reading, into L2, as data
    function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, values)


@intrinsic
def _prefetch_line(_: Any, pointer: Any) -> Any:
    return types.void(pointer), make_codegen(emit_prefetch)


def make_step_runner(constant_tables: Mapping[str, Integers] | None = None) -> Callable[..., None]:
    """Return `run_steps(plan, name, action, arguments)`, which runs the plan's table `name`.

    It calls `action(step, *arguments)` for each step. With `constant_tables` the loop is unrolled
    and the steps are constants, so only their arithmetic remains after optimisation.
    """

    @intrinsic(prefer_literal=True)
    def run_steps(typing: Any, plan: Any, name: Any, action: Any, arguments: Any) -> Any:
        step_class = next(iter(inspect.get_annotations(action.dispatcher.py_func).values()))
        step_type = get_numba_type(step_class)
        action_type = typing.resolve_function_type(action, (step_type, *arguments), {})

        def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
            extra_arguments = cgutils.unpack_tuple(builder, args[3])

            def emit_step(words: Any, index: Any) -> None:
                first_step = emit_offset(builder, words, 1)
                address = emit_offset(builder, first_step, index, len(step_class.fields))
                values = [builder.bitcast(address, cgutils.voidptr_t), *extra_arguments]
                context.get_function(action, action_type)(builder, values)

            if constant_tables is None:
                field = emit_field_address(context, builder, plan, args[0], name.literal_value)
                words = builder.load(field)
                with cgutils.for_range(builder, builder.load(words), intp=ir.IntType(64)) as loop:
                    emit_step(words, loop.index)
            else:
                words = emit_constant_array(builder, constant_tables[name.literal_value])
                for index in range(constant_tables[name.literal_value][0]):
                    emit_step(words, index)

        return types.void(plan, name, action, arguments), emit_code

    return run_steps


run_steps = make_step_runner()
