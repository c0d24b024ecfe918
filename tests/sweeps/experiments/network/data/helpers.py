"""Shared sample files and shorthands for the data tests."""

from pathlib import Path

import numpy as np
import pandas as pd

from sweeps.experiments.network.data.new_rows import read_new_rows
from sweeps.experiments.network.data.reading import read_dataset

CASES = Path(__file__).with_name("cases")


def load_clean_frame():
    return pd.read_csv(CASES / "clean.csv")


def write_csv(frame, name="runs.csv"):
    frame.to_csv(name, index=False)
    return Path(name)


def read_data(source, target="yield", **settings):
    """Read `source`: a frame, a path, or the name of a file in `CASES`."""
    source = CASES / source if isinstance(source, str) else source
    return read_dataset(source, target=[target], **settings)


def read_new_inputs(source, dataset):
    return read_new_rows(source, dataset.description, dataset.notation).x


def get_input_names(dataset):
    return [column.name for column in dataset.description.inputs]


def assert_same_values(actual, expected):
    np.testing.assert_allclose(np.c_[actual.x, actual.y], np.c_[expected.x, expected.y], rtol=1e-12)
