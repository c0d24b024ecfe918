"""Infer the task, and read the columns to predict."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats
from sweeps.experiments.network.data import labels
from sweeps.experiments.network.data.dates import TWO_FIELD_UNIT
from sweeps.experiments.network.data.quantities import get_column_kind, read_quantities
from sweeps.experiments.network.data.table import Table, format_names

_MAX_NUMBERED_CLASSES = 10
_MIN_ROWS_PER_CLASS = 5


@dataclass(frozen=True)
class ParsedTargets:
    y: Floats
    """As in `Dataset.y`, but with NaN for a missing cell."""
    classes: list[str]
    note: str


def read_targets(table: Table, names: list[str], task: str, positive: str | None) -> ParsedTargets:
    """Read the columns `names` of `table` for `task`, with `positive` as the second class.

    Raise InputError if the columns do not suit `task`.
    """
    kinds = {name: get_column_kind(table, name) for name in names}
    for name, kind in kinds.items():
        if kind == "empty":
            table.raise_error(f"the target {name!r} has no values; choose another", "target")
        if len(names) > 1 and (kind == "text" or task == "classification"):
            reason = f"several targets must all be quantities, and {name!r} holds classes"
            table.raise_error(f"{reason}; fit it on its own", "target")
    name = names[0]
    if task == "classification" or (task == "auto" and kinds[name] == "text"):
        return _read_classes(table, name, positive)
    hint = "; if these are classes, set task: classification" if len(names) == 1 else ""
    columns = {name: read_quantities(table, name, kinds[name], hint) for name in names}
    for target, (values, unit) in columns.items():
        if unit == TWO_FIELD_UNIT:
            table.check_cells(target, ~np.isnan(values), f"may be {unit}; write it as h:mm:ss")
    y = np.column_stack([column.values for column in columns.values()])
    titles = (f"{n} (in {c.unit})" if c.unit else n for n, c in columns.items())
    note = f"Task: regression of {format_names(titles)}"
    if task == "auto" and len(names) == 1:
        filled = y[~np.isnan(y)]
        if evidence := _find_class_evidence(filled):
            if not columns[name].unit:  # A unit would stay in the class names.
                table = replace(table, columns={name: pa.array(y[:, 0], from_pandas=True)})
            reason = f", as {evidence} (or set task: regression)"
            return _read_classes(table, name, positive, reason)
        if (filled == filled.round()).all():
            note += " (for classes, set task: classification)"
    if positive is not None:
        reason = f"positive={positive!r} names a class, but the task is regression"
        table.raise_error(f"{reason}; remove it", "positive")
    return ParsedTargets(y, [], note)


def _find_class_evidence(values: Floats) -> str | None:
    distinct = np.unique(values)
    if len(distinct) == 2 and len(values) > 2:
        return "it has two values"
    max_count = min(_MAX_NUMBERED_CLASSES, len(values) / _MIN_ROWS_PER_CLASS)
    if 2 < len(distinct) <= max_count and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all():
        return f"it has only the whole numbers {distinct[0]:.0f} to {distinct[-1]:.0f}"
    return None


def _read_classes(table: Table, name: str, positive: str | None, reason: str = "") -> ParsedTargets:
    cells = table.columns[name]
    distinct_count, row_count = labels.count_distinct(cells)
    if distinct_count > labels.MAX_LEVELS or distinct_count == row_count > 1:
        table.raise_error(
            f"the target {name!r} has {distinct_count:,} different values in {row_count:,} rows, "
            "too many for classes; choose a column of repeated labels, or of plain numbers",
            "target",
        )
    classes = labels.read_levels(table, name)
    if len(classes) < 2:
        message = f"the target {name!r} has only the class {format_names(classes)}"
        table.raise_error(f"{message}; add rows of another", "target")
    classes = order_classes(classes, positive)
    note = f"Task: classification of {format_names([name])} into {describe_classes(classes)}"
    return ParsedTargets(labels.encode_labels(cells, classes)[:, None], classes, note + reason)


def order_classes(classes: list[str], positive: str | None) -> list[str]:
    """Return `classes` with `positive` second, or raise InputError unless it is one of two."""
    if positive is None:
        return classes
    index = labels.encode_labels(pa.array([str(positive)]), classes)[0]
    if len(classes) != 2 or index not in (0, 1):
        reason = f"positive must be one of exactly two classes; found {positive!r}"
        raise InputError(f"{reason}, and the classes are {format_names(classes)}", "positive")
    return classes if index == 1 else classes[::-1]


def describe_classes(classes: list[str]) -> str:
    """Return the count and the names of `classes`, and which of two is positive."""
    positive = f"; {format_names(classes[1:])} is positive" if len(classes) == 2 else ""
    return f"{len(classes):,} classes ({format_names(classes, 12)}{positive})"
