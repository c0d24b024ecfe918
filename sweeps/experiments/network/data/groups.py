"""Group the rows that no split may separate: a subject's rows, and copies of a row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from lrtrain.fitting.duplicate_rows import find_copies
from sweeps.core.messages import format_count
from sweeps.experiments.network.data import labels
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.experiments.network.data.table import Table, format_names

_MIN_GROUPS = 5


def read_groups(table: Table, name: str) -> Integers:
    """Return each row's group from column `name` of `table`. Raise InputError if one is missing."""
    if name in table.categorical:
        groups = labels.encode_labels(table.columns[name], labels.read_levels(table, name))
    else:
        groups = labels.enumerate_labels(table.columns[name])
    table.check_cells(name, np.isnan(groups), "names no group; give every row a group")
    return groups.astype(np.int64)


def find_repeating_ids(table: Table, names: Sequence[str]) -> list[str]:
    """Return those of the id columns `names` of `table` that repeat but are not constant."""
    counts = {name: labels.count_distinct(table.columns[name]) for name in names}
    return [name for name, (distinct, filled) in counts.items() if 1 < distinct < filled]


def infer_groups(table: Table, names: Sequence[str], x: Floats, y: Floats) -> Integers | None:
    """Return groups that join rows equal in any column `names` of `table`, or in `x` and `y`.

    Return None if the ids join only copies. Raise InputError if there are too few groups.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    keys = [labels.enumerate_labels(table.columns[name]) for name in names]
    if (copies := find_copies(x, y, np.ones(len(x)))) is not None:
        keys.append(copies.astype(float))
    links = []
    for key in keys:  # Each row links to the first with its key, or to itself if it has none.
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True, equal_nan=False)
        links.append(first[inverse])
    edges = np.tile(np.arange(len(x)), len(keys)), np.concatenate(links)
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(len(x), len(x)))
    group_count, groups = connected_components(graph, directed=False)
    if copies is not None and group_count == len(np.unique(copies)):
        return None
    if group_count < _MIN_GROUPS:
        count = format_count(group_count, "group")
        table.raise_error(
            f"the ids in {format_names(names)} repeat and form only {count}; "
            f"estimating the error on new groups needs {_MIN_GROUPS}. Add groups or set group to "
            "one column; if new rows will have the same ids, name them in categories or ignore"
        )
    return np.asarray(groups, np.int64)


def group_duplicate_rows(dataset: Dataset) -> Dataset:
    """Return `dataset` with the copies of each row as a group, unless it already has groups."""
    if dataset.groups is not None:
        return dataset
    # Equal rows of measurements are copies. Equal rows of a few levels are only coincidences.
    if (groups := find_copies(dataset.x, dataset.y, np.ones(len(dataset.x)))) is None:
        return dataset
    copies = format_count(len(groups) - len(np.unique(groups)), "row")
    note = f"Exact copies of other rows, kept on their side of every split: {copies}."
    return replace(dataset, groups=groups, notes=[*dataset.notes, note])
