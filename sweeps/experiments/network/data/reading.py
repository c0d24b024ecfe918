"""Read a table or images as a data set, with notes that state how each column and row was read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lrtrain.core.errors import InputError, look_up_name
from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from lrtrain.fitting.extreme_values import find_gross_errors, find_missing_code
from lrtrain.fitting.scaling import remove_rounding_noise
from sweeps.core.messages import format_count, join_sentences
from sweeps.experiments.network.data import column_settings, groups, time_order
from sweeps.experiments.network.data.column_names import is_period_name
from sweeps.experiments.network.data.column_settings import ColumnSettings, MissingValues
from sweeps.experiments.network.data.dataset import Dataset, Description, Input, Notation
from sweeps.experiments.network.data.dates import DATE_UNITS
from sweeps.experiments.network.data.readers.formats import read_table
from sweeps.experiments.network.data.roles import ParsedColumn, Role, read_columns
from sweeps.experiments.network.data.summary_rows import check_no_summary_rows
from sweeps.experiments.network.data.table import Table, format_names
from sweeps.experiments.network.data.targets import read_targets

_TASKS = ("auto", "regression", "classification")
_OMITTED_ROLES = (Role.ID, Role.DATE, Role.EMPTY)


def read_dataset(
    source: object,
    *,
    target: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    use: Sequence[str] = (),
    categories: Sequence[str] = (),
    keep_extremes: Sequence[str] = (),
    missing_values: MissingValues = (),
    group: str | None = None,
    task: str = "auto",
    positive: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    features: str = "pixels",
    size: str | None = None,
) -> Dataset:
    """Read `source`: a table file, a frame, an array, or a directory of images by class.

    The keywords are the manual's data settings. `target`, `ignore`, `use`, `categories`,
    `keep_extremes` and `group` name columns; `task` and `positive` define the prediction;
    `missing_values`, `sheet` and `encoding` describe a table, and `features` and `size` images.
    Raise InputError if the data is invalid or ambiguous, or if a setting does not apply to it.
    """
    task = look_up_name("task", task, {name: name for name in _TASKS})
    group_names = () if group is None else [group]
    settings = ColumnSettings(target or (), ignore, use, categories, group_names, keep_extremes)
    if isinstance(source, Path) and source.is_dir():
        from sweeps.experiments.network.data.readers.images import read_image_classes

        table_settings = vars(settings) | {
            "target": list(settings.target) not in ([], ["class"]),
            "task": task == "regression",
            "sheet": sheet,
            "encoding": encoding,
            "missing_values": missing_values,
        }
        check_settings_unset(table_settings, "images, whose subdirectories are the classes")
        return read_image_classes(source, features, size, positive)
    table = read_table(source, sheet, encoding)
    check_settings_unset({"features": features != "pixels", "size": size}, "a table")
    if not (is_empty := table.find_empty_rows()).all():
        table = table.filter_rows(~is_empty)
    check_no_summary_rows(table)
    return _build_dataset(table, settings, task, positive, missing_values)


def check_settings_unset(settings: Mapping[str, object], data_kind: str) -> None:
    """Raise InputError if any of `settings`, which do not apply to `data_kind`, has a value."""
    for name, value in settings.items():
        if value:
            raise InputError(f"{name} does not apply to {data_kind}; remove it", name)


def _build_dataset(
    table: Table, settings: ColumnSettings, task: str, positive: str | None, codes: MissingValues
) -> Dataset:
    settings = column_settings.resolve_column_settings(table, settings)
    codes_by_column = column_settings.resolve_missing_values(table, codes)
    table = replace(table, categorical=table.categorical | set(settings.categories))
    table = column_settings.clear_missing_values(table, codes_by_column)
    if task == "auto" and set(settings.target) & set(settings.categories):
        task = "classification"
    targets = read_targets(table, list(settings.target), task, positive)
    is_complete = ~np.isnan(targets.y).any(axis=1)
    if not is_complete.any():
        table.raise_error("no row has a value for every target; fit them one at a time", "target")
    table, y = table.filter_rows(is_complete), targets.y[is_complete]
    for name, values in zip(settings.target, y.T, strict=True):
        if not targets.classes and name not in settings.keep_extremes:
            _check_extremes(table, name, values, is_target=True)

    columns = read_columns(table, settings, y, bool(targets.classes))
    inputs = [(column, column.values) for column in columns if column.values is not None]
    role_notes = dict(_describe_roles(columns))
    if not inputs:
        table.raise_error(join_sentences("no column is left to be an input", *role_notes.values()))
    for column, values in inputs:
        if column.role is Role.NUMBER and column.name not in settings.keep_extremes:
            _check_extremes(table, column.name, values, is_target=False)
    x = remove_rounding_noise(np.column_stack([values for _, values in inputs]))

    rows_note = f"Rows: {len(y):,}"
    omissions = table.notes + [note for role, note in role_notes.items() if role in _OMITTED_ROLES]
    if omitted_count := len(targets.y) - len(y):
        rows_note += f", after leaving out {omitted_count:,} with a missing target"
        omissions.insert(0, rows_note)
    notes = [targets.note, rows_note, *table.notes, *role_notes.values()]
    id_names = [column.name for column in columns if column.identifies_subjects]
    group_ids: Integers | None = None
    if group_names := settings.group:
        group_ids = groups.read_groups(table, group_names[0])
    elif group_names := groups.find_repeating_ids(table, id_names):
        group_ids = groups.infer_groups(table, group_names, x, y)
    if group_ids is not None:
        notes.append(f"Groups: {group_ids.max() + 1:,}, by {format_names(group_names)}")
    if (nan_counts := np.isnan(x).sum(axis=0)).any():
        counts = (f"{c.name} ({n:,})" for (c, _), n in zip(inputs, nan_counts, strict=True) if n)
        notes.append(
            f"Missing: {format_count(nan_counts.sum(), 'cell')}, in {format_names(counts)}"
        )

    description = Description(
        [Input(c.name, c.levels) for c, _ in inputs], list(settings.target), targets.classes
    )
    notation = Notation(
        {c.name: c.unit for c, _ in inputs if c.unit},
        {c.name: codes_by_column[c.name] for c, _ in inputs if c.name in codes_by_column},
    )
    time_names = [column.name for column in columns if _is_time_column(table, column)]
    time_columns = time_order.read_time_columns(table, time_names)
    return Dataset(description, x, y, group_ids, notes, omissions, notation, time_columns)


def _is_time_column(table: Table, column: ParsedColumn) -> bool:
    if column.role is Role.DATE or column.unit in DATE_UNITS:
        return True
    if column.role is Role.NUMBER and column.values is not None:
        return time_order.is_time_input(column.name, column.values)
    if column.role is Role.ID and is_period_name(column.name):
        return True
    is_label = column.role in (Role.ID, Role.CATEGORY)
    return is_label and time_order.has_period_labels(table.columns[column.name])


def _describe_roles(columns: list[ParsedColumn]) -> Iterator[tuple[Role, str]]:
    for role in Role:
        if names := [_describe_column(column) for column in columns if column.role is role]:
            yield role, f"{role.value}: {format_names(names)}"


def _describe_column(column: ParsedColumn) -> str:
    if column.levels is not None:
        return f"{column.name} ({format_names(column.levels, 5)})"
    has_unit = column.unit not in ("", *DATE_UNITS)
    return f"{column.name} (in {column.unit})" if has_unit else column.name


def _check_extremes(table: Table, name: str, values: Floats, is_target: bool) -> None:
    """Raise InputError if `values` hold a missing-value code or a typing error."""
    hint = f"To keep it as a measurement, set keep_extremes: [{name}]"
    filled = values[~np.isnan(values)]
    if (code := find_missing_code(filled)) is not None:
        fix = f"if it is, set missing_values: [{repr(code).removesuffix('.0')}]. {hint}"
        table.check_cells(name, values == code, f"looks like a code for a missing value; {fix}")
    if len(outliers := find_gross_errors(filled, is_target)):
        inliers = filled[~np.isin(filled, outliers)]
        span = f"from {inliers.min():g} to {inliers.max():g}"
        reason = f"is far outside the other values, which lie {span}"
        fix = f"correct it or leave the cell empty. {hint}"
        table.check_cells(name, np.isin(values, outliers), f"{reason}; {fix}")
