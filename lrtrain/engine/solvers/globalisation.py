"""The descent safeguard and the line search that make a rule globally convergent."""

import math
from typing import Any

import numpy as np

from lrtrain.core.runs import MAX_LINE_SEARCH_TRIALS
from lrtrain.engine.compiler.compilation import kernel
from lrtrain.engine.compiler.memory import Doubles, Struct
from lrtrain.engine.compiler.vector import (
    LANES,
    broadcast,
    clip,
    load,
    select_if_greater,
    store,
    sum_lanes,
)
from lrtrain.engine.network.evaluator import (
    BUDGET,
    RUNNING,
    STALLED,
    Evaluator,
    get_objective,
    get_trial_objective,
    is_budget_spent,
    try_step,
)
from lrtrain.engine.network.matrix_products import dot
from lrtrain.engine.network.starts import split_mix

_CYCLIC, _LARGEST, _RANDOM = range(3)
_MIN_COSINE = 1e-6
_MIN_RELATIVE_LENGTH = 1e-6
_MAX_LENGTHENING_TRIALS = 20


class Globalisation(Struct):
    """A global trainer's parameters, and the step length that its last line search chose."""

    rate: float
    corrects_sum: int
    delta: float
    coordinate: int
    max_step: float
    q: float
    armijo: float
    goldstein: int
    too_short: float
    length: float


def create_globalisation(values: dict[str, Any]) -> Globalisation:
    """Return the structure for `values`, the parameters of a globally convergent trainer."""
    names = ("rate", "delta", "max_step", "q", "armijo", "goldstein", "too_short")
    coordinates = {"cyclic": _CYCLIC, "largest": _LARGEST, "random": _RANDOM}
    return Globalisation(
        corrects_sum=values["safeguard"] == "paper",
        coordinate=coordinates[values["coordinate"]],
        **{name: values[name] for name in names},
    )


@kernel
def safeguard_direction(run: Evaluator, search: Globalisation, direction: Doubles) -> float:
    """Make `direction` a sufficient descent direction for `run` and `search`. Return its slope."""
    gradient, count, limit = run.gradient, run.padded_weights, search.max_step
    for j in range(0, count, LANES):
        step = load(direction + j)
        step = select_if_greater(step * load(gradient + j), 0.0, step * -1.0, step)
        store(direction + j, clip(step, limit))
    if search.corrects_sum:
        _correct_sum(run, search, direction)
    slope = dot(gradient, direction, count)
    direction_norm = math.sqrt(dot(direction, direction, count))
    gradient_norm = math.sqrt(run.gradient_square)
    if (
        slope < 0
        and -slope >= _MIN_COSINE * gradient_norm * direction_norm
        and direction_norm >= _MIN_RELATIVE_LENGTH * gradient_norm
    ):
        return slope
    for j in range(0, count, LANES):
        store(direction + j, clip(load(gradient + j) * -search.rate, limit))
    return dot(gradient, direction, count)


@kernel
def _correct_sum(run: Evaluator, search: Globalisation, direction: Doubles) -> None:
    """Apply the paper's relation (9), if it descends: set one component so the sum is `delta`."""
    gradient, count = run.gradient, run.padded_weights
    index = _choose_coordinate(run, search.coordinate)
    proposed, direction[index] = direction[index], 0.0
    partial_sum = broadcast(0.0)
    for j in range(0, count, LANES):
        partial_sum = partial_sum + load(direction + j)
    direction[index] = search.delta - sum_lanes(partial_sum)
    if not dot(gradient, direction, count) < 0:
        direction[index] = proposed


@kernel
def _choose_coordinate(run: Evaluator, coordinate: int) -> int:
    """Return the index of a weight whose gradient is not zero."""
    gradient, count = run.gradient, run.weight_count
    index = (run.epochs - 1) % count
    if coordinate == _LARGEST:
        index = 0
        for j in range(count):
            if abs(gradient[j]) > abs(gradient[index]):
                index = j
    elif coordinate == _RANDOM:
        index = int(np.int64(split_mix(np.uint64(run.seed), run.epochs) % np.uint64(count)))
    while gradient[index] == 0:
        index = index + 1 if index + 1 < count else 0
    return index


@kernel
def run_line_search(run: Evaluator, search: Globalisation, direction: Doubles, slope: float) -> int:
    """Find an acceptable trial point for `run` along `direction`, whose derivative is `slope`.

    Return RUNNING, with the step length in `search.length`, or else the replica's outcome.
    """
    length, lower, upper = 1.0, 0.0, math.inf
    for trial in range(1, MAX_LINE_SEARCH_TRIALS + 1):
        try_step(run, direction, length)
        if not get_trial_objective(run) <= get_objective(run) + search.armijo * length * slope:
            if is_budget_spent(run):
                return BUDGET
            upper = length
        elif (
            search.goldstein
            and get_trial_objective(run) - get_objective(run) < search.too_short * length * slope
            and run.trial_metric > run.goal
            and trial < _MAX_LENGTHENING_TRIALS
            and not is_budget_spent(run)
        ):
            lower = length
        else:
            search.length = length
            return RUNNING
        if lower == 0:
            length /= search.q
        else:
            length = 2 * length if upper == math.inf else (lower + upper) / 2
    return STALLED
