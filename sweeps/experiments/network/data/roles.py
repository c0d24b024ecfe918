"""Infer the role of each column of a table, and read the inputs' values."""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.fitting.scaling import remove_rounding_noise
from sweeps.experiments.network.data import dates, identifiers, labels, time_order
from sweeps.experiments.network.data.column_settings import ColumnSettings
from sweeps.experiments.network.data.quantities import get_column_kind, read_quantities, trim_cells
from sweeps.experiments.network.data.table import Table


class Role(Enum):
    NUMBER = "Numbers"
    CATEGORY = "Categories"
    DAYS = "Dates, as days"
    ID = "Left out as ids (name them in use to keep them)"
    DATE = "Left out as dates (name them in use to keep them)"
    EMPTY = "Left out as empty"
    IGNORED = "Ignored"


@dataclass(frozen=True)
class ParsedColumn:
    name: str
    role: Role
    values: Floats | None = None
    """As in `Dataset.x`. None unless the column is an input."""
    levels: list[str] | None = None
    unit: str = ""
    identifies_subjects: bool = False
    """Whether rows that share its value belong together."""


def read_columns(
    table: Table, settings: ColumnSettings, y: Floats, has_classes: bool
) -> list[ParsedColumn]:
    """Read the columns of `table` other than the targets and the group of `settings`.

    `y` holds the targets, or with `has_classes` one column of class indices. Raise InputError if
    a column has invalid cells or an ambiguous role.
    """
    names = [name for name in table.columns if name not in (*settings.target, *settings.group)]
    columns = {name: _read_column(table, name, settings) for name in names}
    inputs = {name: column.values for name, column in columns.items() if column.values is not None}
    varying = {name: values for name, values in inputs.items() if _is_varying(values)}
    declared = {*settings.use, *settings.categories}
    classes = y[:, 0] if has_classes else None
    kinds = {
        name: identifiers.classify_sequence(name, values, columns[name].unit, classes)
        for name, values in varying.items()
        if name not in declared and columns[name].levels is None
    }
    counters = [name for name, kind in kinds.items() if kind != "measurement"]
    if len(counters) < len(varying):  # Otherwise the counters are the only inputs.
        for name in counters:
            if kinds[name] == "ambiguous":
                table.raise_error(
                    f"the column {name!r} holds integers that rise or fall with the row number, "
                    "so it may be a measurement or a row counter; name it in use if it is a "
                    "measurement, or else in ignore"
                )
            columns[name] = ParsedColumn(name, Role.ID)
    varying = {name: values for name, values in varying.items() if name not in counters}
    if not settings.group and len(varying) > 1:
        numeric = {name: values for name, values in varying.items() if columns[name].levels is None}
        for name in varying.keys() - declared:
            covariates = [values for other_name, values in numeric.items() if other_name != name]
            columns[name] = _mark_subject_id(columns[name], covariates, y, has_classes)
    return list(columns.values())


def _mark_subject_id(
    column: ParsedColumn, covariates: list[Floats], y: Floats, has_classes: bool
) -> ParsedColumn:
    """Return the input `column` in its new role if its values identify subjects, else as it is."""
    values, levels = column.values, column.levels
    assert values is not None
    if column.unit or not identifiers.is_subject_id(values, levels, y, has_classes, covariates):
        return column
    if levels is None and identifiers.is_subject_measurement(column.name, values, y):
        return replace(column, identifies_subjects=True)
    return ParsedColumn(column.name, Role.ID, identifies_subjects=True)


def _is_varying(values: Floats) -> bool:
    rounded = remove_rounding_noise(values[:, None])[:, 0]
    return bool(np.fmax.reduce(rounded) > np.fmin.reduce(rounded))


def _read_column(table: Table, name: str, settings: ColumnSettings) -> ParsedColumn:
    if name in settings.ignore:
        return ParsedColumn(name, Role.IGNORED)
    cells, kind = table.columns[name], get_column_kind(table, name)
    if kind == "empty":
        return ParsedColumn(name, Role.EMPTY)
    is_named_date = time_order.is_named_date(table, name, kind)
    if name not in settings.use and name not in settings.categories:
        if kind == "date":
            time_order.check_date_column(table, name)
        if kind == "date" or is_named_date:
            return ParsedColumn(name, Role.DATE)
        if kind != "duration" and identifiers.is_named_id(table, name):
            is_subject = not identifiers.is_row_label_name(name)
            return ParsedColumn(name, Role.ID, identifies_subjects=is_subject)
        if time_order.has_compact_dates(cells, kind):
            return ParsedColumn(name, Role.DATE)
        if kind == "text" and identifiers.is_unique_text(cells):
            return ParsedColumn(name, Role.ID, identifies_subjects=identifiers.has_digits(cells))
    if kind == "text" or name in settings.categories:
        levels = _read_levels(table, name)
        return ParsedColumn(name, Role.CATEGORY, labels.encode_labels(cells, levels), levels)
    hint = "; or name the column in categories or ignore"
    values, unit = read_quantities(table, name, kind, hint)
    if kind == "date":
        return ParsedColumn(name, Role.DAYS, values, unit=dates.get_date_unit(trim_cells(cells)))
    if is_named_date and not unit:  # Serial dates.
        unit = dates.DATE_UNIT
    return ParsedColumn(name, Role.NUMBER, values, unit=unit)


def _read_levels(table: Table, name: str) -> list[str]:
    distinct_count, _ = labels.count_distinct(table.columns[name])
    if distinct_count > labels.MAX_LEVELS:
        table.raise_error(
            f"the column {name!r} has {distinct_count:,} categories and the limit is "
            f"{labels.MAX_LEVELS:,}; name it in ignore or group, or merge rare categories"
        )
    return labels.read_levels(table, name)
