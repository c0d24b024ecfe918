"""Compile a scalar rule into a routine that applies it to every weight."""

from functools import cache, partial
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lrtrain.core.fingerprint import Fingerprint, is_local_function
from lrtrain.core.rules import Rule, Weight
from lrtrain.engine.compiler.compilation import HAS_WIDE_REGISTERS, Routine
from lrtrain.engine.compiler.compile_cache import CPU_FEATURES
from lrtrain.engine.compiler.memory import Doubles, Struct
from lrtrain.engine.compiler.rule_code import make_compilable, raise_rule_error
from lrtrain.engine.network.evaluator import Evaluator


class RuleMemory(Struct):
    """The values that a rule carries from one epoch to the next."""

    parameters: Doubles
    direction: Doubles
    """The proposed steps. The previous step was `length` times the previous direction."""
    length: float
    error_rose: int
    taken_back: int
    previous_gradient: Doubles
    state: Doubles
    """One padded row of weights for each item of state."""


def get_rule_routine(rule: Rule) -> Routine:
    """Return the routine for `rule`, named after its code and the values that the code reads."""
    if not is_local_function(rule.propose):
        return _create_routine(rule, rule.name)
    fingerprint = Fingerprint((rule.propose, len(rule.parameters), len(rule.state)))
    return _create_routine(rule, f"{rule.name}-{fingerprint.digest}")


@cache
def _create_routine(rule: Rule, name: str) -> Routine:
    # Numba keys its cache by what a closure holds: plain functions and numbers keep that stable.
    propose = make_compilable(rule, name)
    parameter_count, state_count = len(rule.parameters), len(rule.state)

    def propose_steps(run: Evaluator, memory: RuleMemory) -> float:
        parameters = _gather_tuple(memory.parameters, 1, parameter_count)
        values, gradient, previous = run.weights, run.gradient, memory.previous_gradient
        direction, length, states = memory.direction, memory.length, memory.state
        history = run.epochs - 1, memory.error_rose != 0, memory.taken_back != 0
        count, padded_count = run.weight_count, run.padded_weights
        for j in range(padded_count):
            previous_step = length * direction[j] if length else 0.0
            weight = Weight(values[j], gradient[j], previous[j], previous_step, *history)
            state = _gather_tuple(states + j, padded_count, state_count)
            step, state = propose(weight, state, *parameters)
            _scatter_tuple(states + j, padded_count, state_count, state)
            previous[j] = weight.gradient
            direction[j] = step if j < count else 0.0
        return 1.0  # a routine that raises prints the exception and returns zero

    # Rules that were compiled in different processes could otherwise share a symbol's name.
    propose_steps.__qualname__ = f"propose_steps.{name}"
    return Routine(propose_steps, name, on_error=partial(raise_rule_error, rule))


@intrinsic(prefer_literal=True)
def _gather_tuple(_: Any, pointer: Any, stride: Any, count: Any) -> Any:
    """Return the tuple of `count` values at `pointer`, `stride` apart."""
    result = types.Tuple([types.float64] * count.literal_value)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _emit_addresses(builder, args[0], args[1], len(result))
        values = [_emit_opaque_load(builder, address) for address in addresses]
        return context.make_tuple(builder, result, values)

    return result(pointer, types.int64, count), emit_code


@intrinsic(prefer_literal=True)
def _scatter_tuple(_: Any, pointer: Any, stride: Any, count: Any, values: Any) -> Any:
    """Store `values` at `pointer`, `stride` apart. Compilation fails unless there are `count`."""
    expected = types.Tuple([types.float64] * count.literal_value)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        items = cgutils.unpack_tuple(builder, args[3], len(expected))
        addresses = _emit_addresses(builder, args[0], args[1], len(items))
        for item, address in zip(items, addresses, strict=True):
            builder.store(item, address)

    return types.void(pointer, types.int64, count, expected), emit_code


def _emit_opaque_load(builder: Any, address: Any) -> Any:
    """Hide the value from LLVM, which would mask unchanged stores: that can be slow on AVX2."""
    value = builder.load(address)
    if HAS_WIDE_REGISTERS or "+avx2" not in CPU_FEATURES:
        return value
    identity = builder.module.declare_intrinsic("llvm.canonicalize", [value.type])
    return builder.call(identity, [value])


def _emit_addresses(builder: Any, pointer: Any, stride: Any, count: int) -> list[Any]:
    return [builder.gep(pointer, [builder.mul(stride, stride.type(i))]) for i in range(count)]
