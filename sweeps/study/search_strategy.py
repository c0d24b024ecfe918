"""Choosing the sampler of a search, and how many replicas its trials and finalists get.

The cost of a run follows from the kind of experiment and the budget, never from a clock, so the
choice is reproducible.
"""

import math
from typing import Any

from sweeps.core.cells import Cell
from sweeps.core.objective import StudyObjective
from sweeps.core.search_records import GP_SAMPLER, STUDY_OBJECTIVE
from sweeps.search.search_space import SearchSpace

_INITIAL_REPLICAS = 4
_USER_CODE_REPLICAS = 4
"""The default maximum for a raced trial of user code under a `StudyObjective`."""
_MIN_FULL_TRIALS = 10
"""A default for `replicas` is lowered until `max_runs` covers this many complete trials."""
_MAX_EXHAUSTIVE_TRIALS = 100
_MIN_RACING_RUNS = 2000
"""For each problem. A lower `max_runs` is better spent on the model than on racing."""
_MAX_MODEL_TRIALS = 200
"""Below `_MIN_RACING_RUNS`, a network's trials get enough replicas to number about this many."""


def choose_strategy(
    cells: list[Cell],
    space: SearchSpace,
    options: dict[str, Any],
    objective: StudyObjective | None,
    is_user_code: bool,
) -> dict[str, Any]:
    """Return the sampler and the replica counts of a `Search` of `space`, by field name.

    `cells` are those of one configuration, and `options` are the search's. `is_user_code` is
    whether `objective` is a metric of the user's own code, whose runs count as expensive.
    """
    fold_count = 0 if cells[0].is_black_box else int(cells[0].settings.get("folds") or 0)
    max_runs = options["max_runs"] // len(cells) if options["max_runs"] else math.inf
    racing = _plan_racing(cells[0], options, is_user_code, fold_count, max_runs)
    sampler, is_automatic = options["sampler"], options["sampler"] == "auto"
    if is_automatic:
        budget = min(options["trials"], max_runs / racing["replicas"], _MAX_EXHAUSTIVE_TRIALS)
        if space.count_configurations() <= budget:
            sampler = "random"  # it repeats no configuration, and so tries each
        else:
            sampler = "tpe" if objective and len(objective.metrics) > 1 else GP_SAMPLER
    strategy = {"sampler": sampler, "is_sampler_automatic": is_automatic}
    is_expensive = is_user_code or max_runs < _MIN_RACING_RUNS
    # Only the finalists have enough replicas to show that `min_success` is met.
    if sampler != GP_SAMPLER or not is_expensive or options["min_success"]:
        return strategy | racing
    initial = max(1, fold_count, 0 if is_user_code else int(max_runs // _MAX_MODEL_TRIALS))
    count = options["replicas"] or initial
    return strategy | {
        "replicas": count,
        "initial_replicas": min(initial, count),
        "final_replicas": (),
    }


def _plan_racing(
    cell: Cell, options: dict[str, Any], is_user_code: bool, fold_count: int, max_runs: float
) -> dict[str, Any]:
    """Return the replica counts of a search that races, within `max_runs` on each problem."""
    if is_user_code:
        initial = max(1, fold_count)
        default = max(min(_USER_CODE_REPLICAS, cell.replicas), fold_count)
    else:
        objective = options["objective"]
        is_on_data = objective == "error" or (objective == STUDY_OBJECTIVE and fold_count)
        initial, default = max(_INITIAL_REPLICAS, fold_count), 20 if is_on_data else 100
    count = options["replicas"] or int(min(default, max(max_runs / _MIN_FULL_TRIALS, initial)))
    rounds = (
        (max(count // 2, initial), count, 2 * count)
        if is_user_code
        else (count, 2 * count, 4 * count)
    )
    # A few replicas cannot show that `min_success` is met, so then all finalists run in full.
    is_racing = options["race"] and not options["min_success"]
    return {
        "replicas": count,
        "initial_replicas": min(initial, count),
        "final_replicas": tuple(sorted(set(rounds))) if is_racing else rounds[-1:],
    }
