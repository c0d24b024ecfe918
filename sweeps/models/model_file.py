"""`TableModel` and its file format, which docs/models.md documents."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats
from lrtrain.fitting.model import Model
from sweeps.core.messages import escape_unprintable
from sweeps.experiments.network.data.dataset import Description, Notation
from sweeps.experiments.network.data.dates import DATE_UNIT
from sweeps.experiments.network.data.encoding import Encoding
from sweeps.experiments.network.data.new_rows import read_new_rows
from sweeps.experiments.network.data.table import as_text
from sweeps.store.archive import Archive

_MAX_FLAGGED_NAMES = 5
_MIN_RMSE_FRACTION = 0.75
"""A network that interpolates few rows is overconfident, so deviations stay near the RMSE."""
_MAX_OUTSIDE_PIXEL_FRACTION = 0.1
_SERIAL_DATE_RANGE = (10_000, 80_000)
"""The years 1927 to 2119, as days."""
_FOREIGN_SUFFIXES = {
    *(".onnx", ".pt", ".pth", ".safetensors", ".h5", ".hdf5", ".keras", ".pb", ".tflite"),
    *(".pkl", ".pickle", ".joblib", ".pmml", ".mlmodel", ".mat", ".rds", ".json"),
}


@dataclass(frozen=True)
class Estimate:
    """The expected `accuracy` or `rmse` on new rows, per target. Empty without held-out rows."""

    metric: str
    values: list[float]
    method: str


@dataclass(frozen=True)
class TableModel:
    """A fitted network, with the preprocessing that lets it predict from a raw table."""

    description: Description
    encoding: Encoding
    low: Floats
    """The minimum of each input in training. `high` is the maximum."""
    high: Floats
    model: Model
    estimate: Estimate
    trainer: str
    settings: dict[str, Any]
    rows: int
    notation: Notation | None = None
    """None in formats 1 and 2."""

    def predict(
        self,
        data: object,
        *,
        sheet: str | None = None,
        encoding: str | None = None,
        keep_types: bool = False,
    ) -> pa.Table:
        """Predict the targets of new rows.

        Args:
            data: A data file, a directory of images, or a data frame. Columns are matched by name.
            sheet: The sheet to read from a workbook.
            encoding: The encoding of a text file.
            keep_types: Whether columns that are not inputs keep their types, or become text.

        Returns:
            One row for each row of `data`, in order: the columns that are not inputs, the targets,
            `NAME_std` or `probability_CLASS`, and `outside_training_range`.

        Raises:
            InputError: `data` cannot be read, or lacks an input of the model.
        """
        source = Path(data) if isinstance(data, str | os.PathLike) else data
        notation = self.notation or self._infer_notation()
        rows = read_new_rows(source, self.description, notation, sheet=sheet, encoding=encoding)
        is_outside = self.encoding.find_unseen_cells(rows.x, self.low, self.high)
        # No deviation can account for a missing value or a level that training did not have.
        is_level = np.array([column.levels is not None for column in self.description.inputs])
        is_unseen = (is_outside & (np.isnan(rows.x) | is_level)).any(axis=1)
        columns = self._predict_columns(self.encoding.encode_rows(rows.x), is_unseen)
        if (is_null := rows.is_empty & is_unseen).any():
            columns = {name: pc.if_else(is_null, None, v) for name, v in columns.items()}
        columns["outside_training_range"] = self._format_flags(is_outside)
        passthrough = {}
        for name, column in rows.passthrough_columns.items():
            output_name = f"{name} (input)" if name in columns else name
            passthrough[output_name] = column if keep_types else as_text(column).fill_null("")
        return pa.table(passthrough | columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`. Raise InputError if that would replace a non-model file."""
        check_model_path(path)
        _FORMAT.write(Path(path), self)

    def __repr__(self) -> str:
        estimate, names = self.estimate, self.description.targets
        metric, spec = ("accuracy", ".1%") if estimate.metric == "accuracy" else ("RMSE", ".4g")
        pairs = zip(estimate.values, names, strict=False)
        values = ", ".join(f"{value:{spec}} for {name}" for value, name in pairs)
        scale = " on a log scale" * (self.model.coding.target_scale == "log")
        return escape_unprintable(
            f"{self.trainer} with hidden {self.settings['hidden']}{scale}, refitted on all "
            f"{self.rows:,} rows. Expected {metric} on new rows: {values or 'unknown'} "
            f"({estimate.method})."
        )

    def _infer_notation(self) -> Notation:
        """Infer the date inputs from their ranges, since formats 1 and 2 do not record them."""
        earliest, latest = _SERIAL_DATE_RANGE
        inputs = zip(self.description.inputs, self.high, strict=True)
        return Notation({c.name: DATE_UNIT for c, high in inputs if earliest <= high <= latest})

    def _predict_columns(self, x: Floats, is_unseen: NDArray[np.bool_]) -> dict[str, Any]:
        names, classes = self.description.targets, self.description.classes
        if classes:
            probabilities = self.model.predict_probabilities(x)
            labels = pa.array(classes).take(probabilities.argmax(axis=1))
            pairs = zip(classes, probabilities.T, strict=True)
            return {names[0]: labels} | {f"probability_{name}": column for name, column in pairs}
        values = self.model.predict(x)
        deviations = np.full(values.shape, self.estimate.values or np.nan)
        if self.model.posteriors:
            # On a log scale the error grows with the value, so the RMSE is no lower bound.
            floor = _MIN_RMSE_FRACTION * (self.model.coding.target_scale == "linear")
            deviations = np.fmax(self.model.predict_std(x), floor * deviations)
        deviations[is_unseen] = np.nan
        columns: dict[str, Any] = {}
        for name, value, deviation in zip(names, values.T, deviations.T, strict=True):
            columns |= {name: value, f"{name}_std": pa.array(deviation, from_pandas=True)}
        return columns

    def _format_flags(self, is_outside: NDArray[np.bool_]) -> list[str]:
        names = np.array([column.name for column in self.description.inputs])
        if self.description.images:  # a few pixels of any image are outside the range
            is_outside &= (is_outside.mean(axis=1) > _MAX_OUTSIDE_PIXEL_FRACTION)[:, None]
        flags = [""] * len(is_outside)
        for row in np.flatnonzero(is_outside.any(axis=1)):
            flagged = names[is_outside[row]]
            suffix = "; ..." if len(flagged) > _MAX_FLAGGED_NAMES else ""
            flags[row] = "; ".join(flagged[:_MAX_FLAGGED_NAMES]) + suffix
        return flags


_FORMAT = Archive("lrtrain-model", 3, TableModel)


def load_model(path: str | os.PathLike[str]) -> TableModel:
    """Read a model file that any release wrote.

    Args:
        path: The file that `fit`, `export` or `TableModel.save` wrote.

    Returns:
        The model.

    Raises:
        InputError: The file is missing, damaged, not a model, or in a newer format.
    """
    return _FORMAT.read(Path(path))


def is_model(path: Path) -> bool:
    """Return whether `path` is a readable model file."""
    with suppress(InputError):
        return path.is_file() and bool(load_model(path))  # a pipe could be read only once
    return False


def check_model_path(path: str | os.PathLike[str] | None) -> None:
    """Raise InputError unless `path` is None, or a valid model name that no other file has."""
    if path is None:
        return
    path = Path(path)
    if (suffix := path.suffix.lower()) in _FOREIGN_SUFFIXES:
        raise InputError(
            f"cannot write the model to {path}: the {suffix[1:].upper()} format is not supported, "
            f"and a model is a NumPy archive; name it {path.with_suffix('.npz').name}"
        )
    if not path.absolute().parent.is_dir():
        raise InputError(f"cannot write the model to {path}: its directory does not exist")
    if path.exists() and (path.is_dir() or path.stat().st_size) and not is_model(path):
        raise InputError(f"{path} exists and is not a model; choose another name")
