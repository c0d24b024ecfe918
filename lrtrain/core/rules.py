"""The built-in local-rate rules, and their parameters.

A rule is a scalar function `rule(weight, state, *parameters) -> (step, new_state)`. It is called
once per epoch for each `weight`, with the `state` that it last returned for that weight. `RULES`
declares each rule's initial state and documents its parameters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from lrtrain.core.parameters import (
    FRACTION,
    POSITIVE,
    Boolean,
    Number,
    Parameter,
    PatternCountDefault,
)

State = tuple[float, ...]
Update = tuple[float, State]
"""The step to add to the weight, and the weight's new state."""


class Weight(NamedTuple):
    """A rule's view of one weight. Fields that refer to the previous epoch are 0 in epoch 0."""

    value: float
    gradient: float
    previous_gradient: float
    previous_step: float
    """The step actually taken, after any safeguard and line search."""
    epoch: int
    error_rose: bool
    """Whether the previous step increased the network's error."""
    taken_back: bool
    """Whether that step was therefore reverted: see `REJECT_UPHILL` and `MAX_RISE`."""


@dataclass(frozen=True)
class Rule:
    name: str
    help: str
    propose: Callable[..., Update]
    parameters: tuple[Parameter, ...]
    """One must be `rate`, which the global form also uses when it falls back on the gradient."""
    state: tuple[str | float, ...] = ()
    """The initial value of each state variable: a number, or the name of a parameter."""


def silva_almeida(
    weight: Weight, state: State, rate: float, u: float, d: float, reject_uphill: float
) -> Update:
    """Scale the local rate by `u` while the gradient keeps its sign, and by `d` when it changes."""
    (local_rate,) = state
    sign_product = weight.gradient * weight.previous_gradient
    if reject_uphill and weight.error_rose:
        local_rate *= 0.5
    elif sign_product > 0:
        local_rate *= u
    elif sign_product < 0:
        local_rate *= d
    return -local_rate * weight.gradient, (local_rate,)


def secant(weight: Weight, state: State, rate: float, growth: float) -> Update:
    """Take the secant step, up to `growth` times the last; if undefined, descend at `rate`."""
    if weight.previous_step == 0 or weight.previous_gradient == weight.gradient:
        return -rate * weight.gradient, state
    ratio = weight.gradient / (weight.previous_gradient - weight.gradient)
    return min(max(ratio, -growth), growth) * weight.previous_step, state


def quickprop(weight: Weight, state: State, rate: float, growth: float) -> Update:
    """As `secant`, but while still descending, never reverse, and add a gradient step at `rate`."""
    is_descending = weight.gradient * weight.previous_step < 0
    if not is_descending or weight.previous_gradient == weight.gradient:
        return secant(weight, state, rate, growth)
    ratio = weight.gradient / (weight.previous_gradient - weight.gradient)
    if ratio < 0 or ratio > growth:
        ratio = growth
    return ratio * weight.previous_step - rate * weight.gradient, state


def rprop(
    weight: Weight, state: State, rate: float, u: float, d: float, min_size: float, max_size: float
) -> Update:
    """Step against the gradient's sign, scaling the size by `u` or `d` within its two bounds."""
    size, stored_gradient = state
    sign_product = weight.gradient * stored_gradient
    if sign_product < 0:
        return 0.0, (max(d * size, min_size), 0.0)
    if sign_product > 0:
        size = min(u * size, max_size)
    sign = (weight.gradient > 0) - (weight.gradient < 0)
    return -size * sign, (size, weight.gradient)


def irprop_plus(
    weight: Weight, state: State, rate: float, u: float, d: float, min_size: float, max_size: float
) -> Update:
    """As `rprop`, but revert the previous step if the gradient changed sign and the error rose."""
    step, new_state = rprop(weight, state, rate, u, d, min_size, max_size)
    if weight.error_rose and weight.gradient * state[1] < 0:
        step = -weight.previous_step
    return step, new_state


def heavy_ball(weight: Weight, state: State, rate: float, momentum: float) -> Update:
    """Add `momentum` times the previous step to a gradient step at `rate`."""
    return momentum * weight.previous_step - rate * weight.gradient, state


def traingdx(
    weight: Weight, state: State, rate: float, momentum: float, u: float, d: float, max_rise: float
) -> Update:
    """Use `momentum`, scaling the rate by `u` as the error falls and `d` after a reverted step."""
    (current_rate,) = state
    if weight.taken_back:
        current_rate *= d
    if weight.taken_back or weight.epoch == 0:
        return -current_rate * weight.gradient, (current_rate,)
    if not weight.error_rose:
        current_rate *= u
    step = momentum * weight.previous_step - (1 - momentum) * current_rate * weight.gradient
    return step, (current_rate,)


def delta_bar_delta(
    weight: Weight, state: State, rate: float, kappa: float, phi: float, theta: float
) -> Update:
    """Add `kappa` to the local rate if the gradient has its mean's sign; else cut it by `phi`."""
    local_rate, mean_gradient = state
    sign_product = weight.gradient * mean_gradient
    if sign_product > 0:
        local_rate += kappa
    elif sign_product < 0:
        local_rate *= 1 - phi
    mean_gradient = theta * mean_gradient + (1 - theta) * weight.gradient
    return -local_rate * weight.gradient, (local_rate, mean_gradient)


def adam(
    weight: Weight, state: State, rate: float, beta1: float, beta2: float, epsilon: float
) -> Update:
    """Step by `rate` times the gradient's moving mean over its moving root mean square."""
    mean, square, mean_correction, square_correction = state
    mean = beta1 * mean + (1 - beta1) * weight.gradient
    square = beta2 * square + (1 - beta2) * weight.gradient * weight.gradient
    # The same averages of a constant 1 are the bias corrections 1 - beta^t, without a power.
    mean_correction = beta1 * mean_correction + (1 - beta1)
    square_correction = beta2 * square_correction + (1 - beta2)
    step = -rate * mean / (mean_correction * (math.sqrt(square / square_correction) + epsilon))
    return step, (mean, square, mean_correction, square_correction)


def _make_default_rate(total: float) -> PatternCountDefault:
    """The error is a sum, so its gradient grows with the pattern count."""
    return PatternCountDefault(
        f"min(0.01, {total}/patterns)", lambda patterns: min(0.01, total / patterns)
    )


_DECAY = Number(0, 1, open_high=True)
_REDUCTION = Number(0, 1, open_low=True)
_RATE = Parameter("rate", _make_default_rate(0.4), POSITIVE, "Learning rate", search=(1e-4, 2.0))
_LOW_RATE = replace(_RATE, default=_make_default_rate(0.1))
_LOCAL_RATE = replace(_RATE, help="Initial learning rate of each weight")
_UP = Parameter("u", 1.02, Number(1), "Factor while a gradient keeps its sign", search=(1.0, 3.0))
_DOWN = Parameter("d", 0.5, _REDUCTION, "Factor when a gradient changes sign", search=(0.1, 0.95))
_GROWTH = Parameter("growth", 1.75, POSITIVE, "Maximum ratio to the last step", search=(1.1, 4.0))
_MOMENTUM = Parameter("momentum", 0.9, _DECAY, "Coefficient of the last step", search=(0.3, 0.99))
# The training loop reads these two as well, and reverts the steps of a rule that declares one.
REJECT_UPHILL = Parameter(
    "reject_uphill",
    False,
    Boolean(),
    "Revert a step that increases the error, and halve every rate",
    search=(False, True),
)
MAX_RISE = Parameter(
    "max_rise", 1.04, Number(1), "Error ratio above which a step is reverted", search=(1.0, 2.0)
)


def _make_rprop_parameters(u: float, d: float, max_size: float) -> tuple[Parameter, ...]:
    return (
        replace(_RATE, default=0.1, help="Initial step size of each weight", search=(1e-3, 1.0)),
        replace(_UP, default=u),
        replace(_DOWN, default=d),
        Parameter("min_size", 1e-6, POSITIVE, "Minimum step size"),
        Parameter("max_size", max_size, POSITIVE, "Maximum step size", search=(0.05, 50.0)),
    )


RPROP = Rule(
    "rprop",
    "Resilient backpropagation: per-weight step sizes, using only the gradient's sign",
    rprop,
    _make_rprop_parameters(u=1.3, d=0.6, max_size=0.5),
    state=("rate", 0.0),
)
_IRPROP_MINUS = replace(
    RPROP,
    name="irprop-minus",
    help="Igel and Huesken's iRprop-: rprop with the published constants",
    parameters=_make_rprop_parameters(u=1.2, d=0.5, max_size=50.0),
)
RULES = (
    Rule(
        "silva-almeida",
        "Per-weight learning rates, adapted by the signs of successive gradients",
        silva_almeida,
        (_LOCAL_RATE, _UP, _DOWN, REJECT_UPHILL),
        state=("rate",),
    ),
    Rule("quickprop", "Fahlman's per-weight parabolic step", quickprop, (_RATE, _GROWTH)),
    Rule("secant", "The secant step without Fahlman's safeguards", secant, (_RATE, _GROWTH)),
    RPROP,
    _IRPROP_MINUS,
    replace(
        _IRPROP_MINUS,
        name="irprop-plus",
        help="iRprop+, which also reverts a step if the gradient changed sign and the error rose",
        propose=irprop_plus,
    ),
    Rule("momentum", "Gradient descent with momentum", heavy_ball, (_LOW_RATE, _MOMENTUM)),
    Rule(
        "traingdx",
        "MATLAB's momentum with one learning rate, which increases while the error decreases",
        traingdx,
        (
            replace(_RATE, help="Initial learning rate"),
            _MOMENTUM,
            replace(_UP, default=1.05, help="Factor after the error decreases", search=(1.0, 2.0)),
            replace(_DOWN, default=0.7, help="Factor after a step is reverted"),
            MAX_RISE,
        ),
        state=("rate",),
    ),
    Rule(
        "delta-bar-delta",
        "Jacobs's per-weight learning rates, with additive increase and multiplicative decrease",
        delta_bar_delta,
        (
            replace(_LOCAL_RATE, default=_LOW_RATE.default),
            replace(_LOW_RATE, name="kappa", help="Additive rate increase", search=(1e-5, 1.0)),
            Parameter("phi", 0.5, FRACTION, "Fractional rate decrease", search=(0.1, 0.9)),
            Parameter("theta", 0.7, _DECAY, "Decay of the mean gradient", search=(0.1, 0.9)),
        ),
        state=("rate", 0.0),
    ),
    Rule(
        "adam",
        "Kingma and Ba's mean gradient divided by its root mean square",
        adam,
        (
            replace(_RATE, default=0.01),
            Parameter("beta1", 0.9, _DECAY, "Decay of the mean gradient", search=(0.3, 0.99)),
            Parameter("beta2", 0.999, _DECAY, "Decay of the mean square", search=(0.5, 0.9999)),
            Parameter("epsilon", 1e-8, POSITIVE, "Constant added to the root mean square"),
        ),
        state=(0.0, 0.0, 0.0, 0.0),
    ),
)
