"""The versions of the software that a study runs on."""

import platform
from functools import cache
from importlib.metadata import version

from lrtrain.core.runs import NUMERICS_VERSION


@cache
def get_numerical_versions() -> dict[str, str]:
    """Return the versions on which a replica's result may depend."""
    names = ("numba", "numpy", "scipy", "scikit-learn")
    return {"numerics": str(NUMERICS_VERSION)} | {name: version(name) for name in names}


@cache
def get_versions() -> dict[str, str]:
    """Return all the versions that a store records."""
    packages = {name: version(name) for name in ("lrtrain", "pyarrow", "ray", "optuna", "mlflow")}
    return {"python": platform.python_version()} | get_numerical_versions() | packages
