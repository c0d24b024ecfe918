"""The registry of trainers by name."""

from lrtrain.core.errors import look_up_name
from lrtrain.core.rules import RULES
from lrtrain.trainers.curvature import Auto, Lbfgs, ScaledConjugateGradient
from lrtrain.trainers.levenberg_marquardt import LevenbergMarquardt
from lrtrain.trainers.local_rate import LocalRate
from lrtrain.trainers.trainer import Trainer

_BUILT_IN_TRAINERS: list[Trainer] = [
    *(LocalRate(rule, is_global) for rule in RULES for is_global in (False, True)),
    ScaledConjugateGradient(),
    Lbfgs(),
    Auto(),
    LevenbergMarquardt(is_bayesian=False),
    LevenbergMarquardt(is_bayesian=True),
]
TRAINERS = {trainer.name: trainer for trainer in _BUILT_IN_TRAINERS}


def get_trainer(trainer: Trainer | str) -> Trainer:
    """Return `trainer`, looked up if it is a name. Raise InputError if the name is unknown."""
    return trainer if isinstance(trainer, Trainer) else look_up_name("trainer", trainer, TRAINERS)
