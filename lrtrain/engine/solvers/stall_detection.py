"""Detect that a monotone solver has stopped lowering its objective."""

import math

from lrtrain.engine.compiler.compilation import kernel
from lrtrain.engine.compiler.memory import Struct
from lrtrain.engine.network.evaluator import (
    CONVERGED,
    RUNNING,
    STALLED,
    Evaluator,
    check_termination,
    get_objective,
)

_MAX_STALL_EPOCHS = 10


class StallDetector(Struct):
    ftol: float
    """The minimum relative decrease of the objective that counts as progress."""
    last_objective: float
    """The objective after the last progress, which was made in `last_epoch`."""
    last_epoch: int


@kernel
def record_progress(run: Evaluator, detector: StallDetector) -> None:
    """Record the current objective and epoch of `run` in `detector`."""
    detector.last_objective, detector.last_epoch = get_objective(run), run.epochs


@kernel
def check_progress(run: Evaluator, detector: StallDetector) -> int:
    """Return `check_termination(run)`, or STALLED if `detector` has seen no recent progress."""
    if get_objective(run) < (1 - detector.ftol) * detector.last_objective:
        record_progress(run, detector)
    outcome = check_termination(run)
    if outcome == RUNNING and run.epochs - detector.last_epoch >= _MAX_STALL_EPOCHS:
        return STALLED
    return outcome


@kernel
def resolve_stall(run: Evaluator, outcome: int) -> int:
    """Return `outcome`, with CONVERGED instead of STALLED if `run` has no goal."""
    return CONVERGED if outcome == STALLED and run.goal == -math.inf else outcome
