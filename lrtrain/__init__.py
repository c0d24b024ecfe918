"""Train small neural networks from many random starts, with reproducible results."""

from typing import TYPE_CHECKING, Any

from lrtrain import plugin
from lrtrain.core.concurrency import Cancellation
from lrtrain.core.errors import InputError
from lrtrain.core.problem import Problem
from lrtrain.core.runs import NUMERICS_VERSION, Runs
from lrtrain.problems.benchmark_problems import PROBLEMS, get_problem
from lrtrain.trainers.trainer_registry import TRAINERS
from lrtrain.training.replica_training import train

if TYPE_CHECKING:
    from lrtrain.fitting.estimators import MLPClassifier, MLPRegressor

__all__ = [
    "NUMERICS_VERSION",
    "PROBLEMS",
    "TRAINERS",
    "Cancellation",
    "InputError",
    "MLPClassifier",
    "MLPRegressor",
    "Problem",
    "Runs",
    "get_problem",
    "plugin",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("lrtrain")
    if name not in __all__:
        raise AttributeError(f"module 'lrtrain' has no attribute {name!r}")
    from lrtrain.fitting import estimators  # scikit-learn takes most of a second to import

    return getattr(estimators, name)
