"""Resolve the settings that name columns against a table."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lrtrain.fitting.orientation import TRANSPOSE_ADVICE
from sweeps.core.messages import join_sentences
from sweeps.experiments.network.data.quantities import read_numbers_leniently, trim_cells
from sweeps.experiments.network.data.table import Table, as_mask, format_names

_MIN_UNNAMED_ROWS = 8
_MAX_UNNAMED_COLUMNS = 20

type MissingValues = Sequence[str] | Mapping[str, Sequence[str]]
"""The codes of every column, or the codes by column name."""


@dataclass(frozen=True)
class ColumnSettings:
    """The column names that each setting lists."""

    target: Sequence[str]
    ignore: Sequence[str]
    use: Sequence[str]
    categories: Sequence[str]
    group: Sequence[str]
    keep_extremes: Sequence[str]


def resolve_column_settings(table: Table, settings: ColumnSettings) -> ColumnSettings:
    """Return `settings` with each name once, as `table` spells it.

    Raise InputError if a name is unknown or has two roles, or if `table` has an unusable shape.
    """
    columns = format_names(table.columns)
    if len(table.columns) == 1:
        hint = "; separate columns with commas, semicolons, tabs or spaces" * bool(table.separator)
        table.raise_error(join_sentences(f"it has only the column {columns}{hint}", *table.notes))
    if len(table) < _MIN_UNNAMED_ROWS and f"column{_MAX_UNNAMED_COLUMNS}" in table.columns:
        table.raise_error(f"it is {len(table)} x {len(table.columns):,}, so {TRANSPOSE_ADVICE}")
    resolved = {
        setting: list(dict.fromkeys(table.resolve_column(name, setting) for name in names))
        for setting, names in vars(settings).items()
    }
    resolved["target"] = resolved["target"] or list(table.default_targets)
    if not resolved["target"]:
        table.raise_error(f"set target to the column to predict: {columns}", "target")
    exclusive = [*combinations(("target", "group", "ignore", "use"), 2), ("ignore", "categories")]
    for first, second in exclusive:
        if conflicts := [name for name in resolved[first] if name in resolved[second]]:
            table.raise_error(f"{conflicts[0]!r} is in both {first} and {second}; keep one", second)
    return ColumnSettings(**resolved)


def resolve_missing_values(table: Table, setting: MissingValues) -> dict[str, list[str]]:
    """Return the codes in `setting` by the name of each column of `table` that has any."""
    if not isinstance(setting, Mapping):
        return {name: list(setting) for name in table.columns if setting}
    return {table.resolve_column(name, "missing_values"): list(setting[name]) for name in setting}


def clear_missing_values(table: Table, codes_by_column: Mapping[str, Sequence[str]]) -> Table:
    """Return `table` with null in each cell that equals one of its `codes_by_column`."""
    for name, codes in codes_by_column.items():
        cells, values = table.columns[name], read_numbers_leniently(table, name)
        is_code = as_mask(pc.is_in(trim_cells(cells, []), pa.array(codes, pa.string())))
        if values is not None:
            for code in codes:  # It may be a word, or may have been stored as a float32.
                with suppress(ValueError), np.errstate(over="ignore"):
                    is_code |= np.isin(values, [float(code), float(np.float32(float(code)))])
        if is_code.any():
            cleared = pc.if_else(is_code, pa.scalar(None, cells.type), cells)
            table = replace(table, columns=table.columns | {name: cleared})
    return table
