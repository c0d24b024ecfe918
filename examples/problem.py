"""A plug-in problem. Run `sweeps run examples/problem.yaml`."""

import numpy as np

from lrtrain import plugin


@plugin.problem(hidden=6, activation="tanh", goal=0, goal_metric="misclassified", max_evals=2000)
def rings(points=60, noise=plugin.parameter(0.1, "The standard deviation of the radius", low=0)):
    """Classify points as belonging to an inner or an outer ring."""
    rng = np.random.default_rng(0)
    is_outer = np.arange(points) % 2
    angle, radius = rng.uniform(0, 2 * np.pi, points), rng.normal(1 + is_outer, noise)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), is_outer
