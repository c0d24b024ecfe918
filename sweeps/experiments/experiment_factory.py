"""Creating the experiment of a study's trainer, or of a stored cell."""

from lrtrain.core.errors import InputError
from sweeps.core.cells import Cell
from sweeps.core.experiment import Experiment
from sweeps.experiments.black_box.black_box_experiment import BlackBoxExperiment
from sweeps.experiments.network.network_experiment import NetworkExperiment
from sweeps.experiments.plugins.lookup import TrainerReference
from sweeps.experiments.python_trainer_experiment import PythonTrainerExperiment


def create_experiment(reference: TrainerReference) -> NetworkExperiment | PythonTrainerExperiment:
    """Return the experiment that runs the trainer of `reference`."""
    if not (reference.origin and reference.origin.is_python):
        return NetworkExperiment(reference)
    source = reference.frozen_source  # a stored cell has none
    time_limit = source.exports[reference.name].time_limit if source else None
    return PythonTrainerExperiment(reference, time_limit)


def restore_experiment(cell: Cell) -> Experiment:
    """Return the experiment of the stored `cell`. This loads no user code."""
    if cell.plugin and cell.is_black_box:
        return BlackBoxExperiment(cell.trainer, cell.plugin)
    return restore_trainer_experiment(cell)


def restore_trainer_experiment(cell: Cell) -> NetworkExperiment | PythonTrainerExperiment:
    """Return the experiment of `cell`. Raise InputError if it runs a function or a command."""
    if cell.is_black_box:
        raise InputError(
            f"{cell.trainer} is a function or a command, which only a study can run; its files "
            "and curves are in the results"
        )
    return create_experiment(TrainerReference(cell.trainer, cell.plugin))
