"""Vectorised activation functions and their derivatives."""

from lrtrain.core.problem import ACTIVATIONS
from lrtrain.engine.compiler.compilation import kernel
from lrtrain.engine.compiler.memory import Doubles
from lrtrain.engine.compiler.vector import (
    LANES,
    WIDE_LANES,
    Vector,
    broadcast,
    clip,
    fma,
    load,
    load_wide,
    select_if_greater,
    shift_to_exponent,
    store,
)

LOGISTIC, TANH, RELU = map(ACTIVATIONS.index, ("logistic", "tanh", "relu"))

_LOG2_E = 1.4426950408889634
_LN2 = 0.6931471805599453
_LN2_REMAINDER = 2.3190468138462996e-17
_ROUNDING_BIAS = 1.5 * 2.0**52 + 1023
"""Adding this rounds to an integer k, and leaves the exponent field of 2^k in the low bits."""
_MAX_EXP_ARGUMENT = 708.0
"""Up to this argument, 2^k is a normal number."""


@kernel
def _decompose_exp(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Return `scale`, `even` and `odd` such that e^x = scale * (even + odd) / (even - odd).

    This is the (6, 6) Pade approximant on |r| <= ln(2)/2, accurate to 2e-19. The logistic function
    and tanh need a division anyway, so the approximant's is free. NaN propagates.
    """
    x = clip(x, _MAX_EXP_ARGUMENT)
    rounded = fma(x, _LOG2_E, _ROUNDING_BIAS)
    k = rounded - _ROUNDING_BIAS
    r = fma(k, -_LN2_REMAINDER, fma(k, -_LN2, x))
    square = r * r
    even = fma(fma(fma(square, 1 / 665280, 1 / 792), square, 5 / 44), square, 1.0)
    odd = fma(fma(square, 1 / 15840, 1 / 66), square, 0.5) * r
    return shift_to_exponent(rounded), even, odd


@kernel
def apply_activation(activation: int, net: Vector) -> Vector:
    """Return the output of units with the net input `net`. `activation` indexes `ACTIVATIONS`."""
    if activation == LOGISTIC:
        scale, even, odd = _decompose_exp(net)
        numerator = scale * (even + odd)
        return numerator / (numerator + (even - odd))
    if activation == TANH:
        scale, even, odd = _decompose_exp(net * 2.0)
        # Grouped so that nothing cancels near zero, where scale is 1.
        minus_one, plus_one = scale - 1.0, scale + 1.0
        return fma(minus_one, even, plus_one * odd) / fma(plus_one, even, minus_one * odd)
    return select_if_greater(0.0, net, 0.0, net) if activation == RELU else net


@kernel
def activate_units(activation: int, values: Doubles, count: int) -> None:
    """Apply `activation` in place to `count` net inputs in `values`, a multiple of `LANES`."""
    if activation == LOGISTIC:  # a constant argument removes the branch from each loop
        _activate_range(LOGISTIC, values, count)
    elif activation == TANH:
        _activate_range(TANH, values, count)
    elif activation == RELU:
        _activate_range(RELU, values, count)


@kernel
def _activate_range(activation: int, values: Doubles, count: int) -> None:
    i = 0
    while i + WIDE_LANES <= count:
        store(values + i, apply_activation(activation, load_wide(values + i)))
        i += WIDE_LANES
    while i < count:
        store(values + i, apply_activation(activation, load(values + i)))
        i += LANES


@kernel
def apply_derivative(activation: int, delta: Vector, output: Vector) -> Vector:
    """Return `delta` times the derivative of `activation` at the point where it gave `output`."""
    if activation == LOGISTIC:
        return delta * (output * (broadcast(1.0) - output))
    if activation == TANH:
        return delta * (broadcast(1.0) - output * output)
    if activation == RELU:
        return select_if_greater(output, 0.0, delta, 0.0)
    return delta
