"""Recompile the network's routines for one small architecture that is evaluated very often.

With a few dozen weights, reading the plan takes most of an evaluation. With the plan as constants,
the same source does the same arithmetic without those reads, so the results are bit-identical.
"""

import hashlib
from collections import Counter
from functools import cache
from types import FunctionType
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lrtrain.engine.compiler.compilation import Routine
from lrtrain.engine.compiler.ir_builder import emit_constant_array
from lrtrain.engine.compiler.memory import Struct, get_numba_type
from lrtrain.engine.compiler.steps import make_step_runner
from lrtrain.engine.network.evaluator import Evaluator
from lrtrain.engine.network.memory_plan import Architecture, EvaluationPlan, Layer, get_plan
from lrtrain.engine.network.network_kernels import compute_error, compute_gradient

MAX_PRODUCTS = 8000
"""The limit on weights times patterns. Above it, specialization gains less than 10%."""
# The evaluation counts at which the time lost equals that of compiling, or of reading the cache.
COMPILE_BREAK_EVEN = 30_000_000
LOAD_BREAK_EVEN = 1_000_000

_evaluation_counts = Counter[Architecture]()


def count_evaluations(architecture: Architecture, count: int) -> None:
    """Add `count` to this process's evaluations of `architecture`."""
    _evaluation_counts[architecture] += count


def specialize_if_due(run: Evaluator, architecture: Architecture) -> None:
    """Give `run` the specialized routines of `architecture`, if it has reached the break-even."""
    evaluation_count = _evaluation_counts[architecture]
    is_small = architecture.weights * max(architecture.patterns, 8) <= MAX_PRODUCTS
    is_serial = "team" not in run.field_values["network"].field_values
    if evaluation_count >= LOAD_BREAK_EVEN and is_small and is_serial:
        error, gradient = specialize_routines(architecture)
        if evaluation_count >= COMPILE_BREAK_EVEN or gradient.is_cached:
            run.c_value.error_routine = error.address
            run.c_value.gradient_routine = gradient.address


@cache
def specialize_routines(architecture: Architecture) -> tuple[Routine, Routine]:
    """Return the error and gradient routines with the plan of `architecture` as constants."""
    plan = get_plan(architecture)

    @intrinsic
    def unpack_plan(_: Any, network: Any) -> Any:
        result = types.Tuple([get_numba_type(EvaluationPlan), get_numba_type(Layer)])

        def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            fields = map(_get_integer_fields, (plan, plan.field_values["last"]))
            parts = (emit_constant_array(builder, words) for words in fields)
            addresses = [builder.bitcast(part, cgutils.voidptr_t) for part in parts]
            return context.make_tuple(builder, result, addresses)

        return result(network), emit_code

    digest = hashlib.sha256(repr(architecture).encode()).hexdigest()[:16]
    constants = {"unpack_plan": unpack_plan, "run_steps": make_step_runner(plan.field_values)}

    def specialize_routine(routine: Routine) -> Routine:
        source = routine.function
        function = FunctionType(source.__code__, source.__globals__ | constants)
        function.__annotations__ = source.__annotations__
        function.__qualname__ = name = f"{routine.name}-{digest}"
        return Routine(function, name)

    return specialize_routine(compute_error), specialize_routine(compute_gradient)


def _get_integer_fields(struct: Struct) -> list[int]:
    """Return the fields of `struct`, with zeros for addresses."""
    values = struct.field_values
    return [values[name] if annotation is int else 0 for name, annotation in struct.fields.items()]
