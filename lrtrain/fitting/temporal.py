"""Convert durations and dates to numbers that do not depend on their storage unit."""

from typing import Any

import numpy as np

DAY_ZERO = np.datetime64("1899-12-30")
"""The epoch of spreadsheets, so a date that was saved as its serial number keeps its value."""


def convert_temporal(data: Any) -> Any:
    """Return `data`, an array, series or frame, with durations as seconds and dates as days."""
    if hasattr(data, "iloc") and data.ndim == 2:
        indices = [index for index, dtype in enumerate(data.dtypes) if _is_temporal(dtype)]
        data = data.copy(deep=False) if indices else data
        for index in indices:
            data.isetitem(index, convert_temporal(data.iloc[:, index]))
        return data
    if not _is_temporal(getattr(data, "dtype", None)):
        return data
    if data.dtype.kind == "m":
        return np.asarray(data) / np.timedelta64(1, "s")
    return (np.asarray(data, dtype="datetime64[us]") - DAY_ZERO) / np.timedelta64(1, "D")


def _is_temporal(dtype: object) -> bool:
    return getattr(dtype, "kind", None) in ("m", "M")
