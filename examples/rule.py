"""A local-rate rule. Run `sweeps run examples/rule.yaml`."""

import math

from lrtrain import plugin


@plugin.rule(state=("rate", 0.0))
def steady(
    weight,
    state,
    rate=plugin.parameter(0.1, "The initial step size", low=0, search=(0.01, 1)),
    memory=plugin.parameter(0.5, "The trend's decay factor", low=0, high=1, search=(0, 0.9)),
    pace=plugin.parameter(0.5, "The step size's adaptation rate", low=0, search=(0.1, 2)),
):
    """Grow each weight's step size with the consistency of its gradient's sign."""
    size, trend = state
    sign = (weight.gradient > 0) - (weight.gradient < 0)
    size = min(size * math.exp(pace * sign * trend), 1.0)
    return -size * sign, (size, memory * trend + (1 - memory) * sign)
