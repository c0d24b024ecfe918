"""Tune and compare any function, program or training algorithm, over many random seeds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lrtrain.core.errors import InputError as InputError
    from sweeps.api.entry_points import run as run
    from sweeps.api.results import Results as Results
    from sweeps.api.results import load as load
    from sweeps.api.tracking.syncing import sync as sync
    from sweeps.api.tracking.viewer import ui as ui
    from sweeps.api.tuning import tune as tune
    from sweeps.cli.listing import catalogue as catalogue
    from sweeps.core.faults import Fault as Fault
    from sweeps.core.pruning_rules import Pruned as Pruned
    from sweeps.models.exporting import export as export
    from sweeps.models.model_file import TableModel as TableModel
    from sweeps.models.model_file import load_model as load_model
    from sweeps.models.table_fitting import fit as fit

# Imported on first use, so that `sweeps --help` does not import even NumPy.
_MODULE_BY_NAME = {
    "Fault": "sweeps.core.faults",
    "InputError": "lrtrain.core.errors",
    "Pruned": "sweeps.core.pruning_rules",
    "Results": "sweeps.api.results",
    "TableModel": "sweeps.models.model_file",
    "catalogue": "sweeps.cli.listing",
    "export": "sweeps.models.exporting",
    "fit": "sweeps.models.table_fitting",
    "load": "sweeps.api.results",
    "load_model": "sweeps.models.model_file",
    "run": "sweeps.api.entry_points",
    "sync": "sweeps.api.tracking.syncing",
    "tune": "sweeps.api.tuning",
    "ui": "sweeps.api.tracking.viewer",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'sweeps' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
