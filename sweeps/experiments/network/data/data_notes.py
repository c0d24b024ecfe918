"""Print the notes on how data was read."""

from collections.abc import Iterable

from sweeps.core.messages import print_message
from sweeps.experiments.network.data.dataset import Dataset


def print_notes(data: Iterable[object], *, omissions_only: bool) -> None:
    """Print each note of the data sets in `data` once; with `omissions_only`, just omissions."""
    datasets = (dataset for dataset in data if isinstance(dataset, Dataset))
    notes = (note for d in datasets for note in (d.omissions if omissions_only else d.notes))
    for note in dict.fromkeys(notes):
        print_message(note)
