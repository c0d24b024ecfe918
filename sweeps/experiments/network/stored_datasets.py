"""The store's copies of the data sets that its latest study uses."""

import re
from collections.abc import Mapping
from pathlib import Path

from lrtrain.core.errors import InputError
from sweeps.core.experiment import InputData
from sweeps.core.faults import Fault
from sweeps.core.messages import print_message
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.store.archive import Archive

DATASET_ARCHIVE = Archive("lrtrain-dataset", 2, Dataset)
DATASET_SUFFIX = ".dataset"


def get_dataset_path(directory: Path, digest: str) -> Path:
    """Return the path of the data set with this `digest` in the results `directory`."""
    return directory / "data" / f"{digest[:16]}{DATASET_SUFFIX}"


def read_stored_dataset(directory: Path, digest: str) -> Dataset:
    """Return the data set with this `digest` in `directory`. Raise Fault unless it is intact."""
    path = get_dataset_path(directory, digest)
    try:
        dataset = DATASET_ARCHIVE.read(path)
    except InputError:
        dataset = None
    if dataset is None or dataset.data_digest != digest:
        raise Fault(f"{path} is damaged or missing. Run the study again: that restores it")
    return dataset


def update_stored_datasets(directory: Path, data: Mapping[str, InputData]) -> None:
    """Make `directory` hold an intact copy of each data set in `data`, and of no other."""
    required_paths = set()
    for digest, dataset in data.items():
        if not isinstance(dataset, Dataset):
            continue
        required_paths.add(path := get_dataset_path(directory, digest))
        try:
            if read_stored_dataset(directory, digest) == dataset:
                continue
        except Fault:
            if path.exists():
                print_message(f"{path} is damaged; it will be written again.")
        path.parent.mkdir(exist_ok=True)
        DATASET_ARCHIVE.write(path, dataset)
    for path in set(directory.glob(f"data/*{DATASET_SUFFIX}")) - required_paths:
        if re.fullmatch("[0-9a-f]{16}", path.stem):  # any other name is the user's
            path.unlink()
