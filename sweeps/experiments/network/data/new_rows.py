"""Read rows to predict in the way that the training rows were read."""

import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats
from lrtrain.fitting.orientation import TRANSPOSE_ADVICE
from sweeps.core.messages import join_sentences
from sweeps.experiments.network.data import dates, labels, quantities
from sweeps.experiments.network.data.column_names import get_name_suffix
from sweeps.experiments.network.data.column_settings import clear_missing_values
from sweeps.experiments.network.data.dataset import Description, Input, NewRows, Notation
from sweeps.experiments.network.data.number_syntax import NUMBER
from sweeps.experiments.network.data.readers.formats import read_table
from sweeps.experiments.network.data.reading import check_settings_unset
from sweeps.experiments.network.data.summary_rows import check_no_summary_rows
from sweeps.experiments.network.data.table import Table, format_names, match_cells

_UNIT_DESCRIPTIONS = {"": "plain numbers", dates.DATE_UNIT: "dates"}


def read_new_rows(
    source: object,
    description: Description,
    notation: Notation | None = None,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> NewRows:
    """Read the inputs of `description`, written in `notation`, from every row of `source`.

    `sheet` and `encoding` describe a file. Raise InputError for an absent input or an invalid cell.
    """
    if description.images:
        from sweeps.experiments.network.data.readers.images import read_images

        check_settings_unset({"sheet": sheet, "encoding": encoding}, "images")
        if not isinstance(source, Path):
            raise InputError("this model reads images; give the path of an image or a directory")
        x, file_names = read_images(source, description.images, len(description.inputs))
        return NewRows(x, {"file": pa.array(file_names)}, np.zeros(len(x), dtype=bool))
    notation = notation or Notation()
    table = read_table(source, sheet, encoding, [column.name for column in description.inputs])
    names = _match_columns(table, description)
    check_no_summary_rows(table)
    used_names = {*names.values(), *map(table.find_column, description.targets)}
    passthrough = {name: cells for name, cells in table.columns.items() if name not in used_names}
    is_empty = table.find_empty_rows()
    table = clear_missing_values(table, {names[n]: c for n, c in notation.missing_values.items()})
    columns = [
        _read_input(table, names[column.name], column, notation.units.get(column.name, ""))
        for column in description.inputs
    ]
    return NewRows(np.column_stack(columns), passthrough, is_empty)


def _match_columns(table: Table, description: Description) -> dict[str, str]:
    """Return the name in `table` of each input."""
    matches = {column.name: table.find_column(column.name) for column in description.inputs}
    # A column supplies one input only, even if two inputs differ just in letter case.
    names = {name: m for name, m in matches.items() if m and (m == name or m not in matches)}
    is_unnamed = all(name.startswith("column") for name in (*matches, *table.columns))
    is_wide = len(table.columns) > 2 * (len(matches) + len(description.targets))
    if is_unnamed and is_wide and len(table) == len(matches):
        shape = f"{len(table):,} x {len(table.columns):,}"
        table.raise_error(f"it is {shape} for {len(matches):,} inputs, so {TRANSPOSE_ADVICE}")
    if missing := [name for name in matches if name not in names]:
        expected, actual = format_names(missing, 100), format_names(table.columns)
        reason = f"the model needs the columns {expected}; it has {actual}"
        table.raise_error(join_sentences(reason, *table.notes))
    return names


def _read_input(table: Table, name: str, column: Input, expected_unit: str) -> Floats:
    """Read column `name`. Plain numbers are in `expected_unit`, that of the training column."""
    cells = table.columns[name]
    if column.levels is not None:
        return labels.encode_labels(cells, column.levels)
    kind = quantities.infer_kind(cells)
    if expected_unit in dates.DATE_UNITS:
        if kind == "date":
            return dates.read_dates(table, name, quantities.trim_quantities(cells), expected_unit)
        expected_unit = dates.DATE_UNIT
    if expected_unit in (dates.SECONDS_UNIT, dates.TWO_FIELD_UNIT) and kind in ("text", "number"):
        is_plain = match_cells(quantities.trim_quantities(cells), NUMBER).any()
        kind = kind if is_plain else "duration"
    values, unit = quantities.read_quantities(table, name, kind)
    if unit and unit != expected_unit and (expected_unit or not _has_header_unit(name, unit)):
        actual = f"in {unit!r}" if kind == "number" else f"a {kind}"
        expected = _UNIT_DESCRIPTIONS.get(expected_unit, f"values in {expected_unit!r}")
        reason = f"is {actual}, but the model was fitted on {expected}"
        table.check_cells(name, ~np.isnan(values), f"{reason}; write it as in the training data")
    return values


def _has_header_unit(name: str, unit: str) -> bool:
    """Return whether the column `name` ends with `unit`, as `mass (g)` and `temp_C` do."""
    suffix = unicodedata.normalize("NFKC", get_name_suffix(name))
    is_plural = len(unit) > 1 and suffix == f"{unit}s"
    return unit != dates.DATE_UNIT and (is_plural or suffix in (unit, unit.removeprefix("°")))
