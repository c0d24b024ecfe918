"""Stratified splits that keep the rows of a group in the same partition."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.runs import Integers


def compute_stratified_order(
    strata: Integers, groups: Integers | None, seed: Sequence[int]
) -> Integers:
    """Return each row's rank when `groups` are sorted by `strata` and shuffled in them by `seed`.

    Any evenly spaced selection of ranks is a stratified split. A group's stratum is the most
    frequent one among its rows. If `groups` is None, each row is a group.
    """
    group_indices = np.arange(len(strata))
    if groups is not None:
        group_indices = np.unique(groups, return_inverse=True)[1]
        pairs, counts = np.unique(np.c_[group_indices, strata], axis=0, return_counts=True)
        by_frequency = pairs[np.lexsort((-counts, pairs[:, 0]))]
        strata = by_frequency[np.unique(by_frequency[:, 0], return_index=True)[1], 1]
    permutation = np.random.default_rng(seed).permutation(len(strata))
    return np.argsort(np.lexsort((permutation, strata)))[group_indices]


def select_fraction(order: Integers, fraction: float) -> NDArray[np.bool_]:
    """Return the mask of the rows in `fraction` of the groups, evenly spaced in `order`."""
    return np.asarray(np.floor((order + 1) * fraction + 0.5) > np.floor(order * fraction + 0.5))


def select_fold(order: Integers, fold_count: int, index: int) -> NDArray[np.bool_]:
    """Return the mask of fold `index` of `fold_count`, or of one fold per group in `order`."""
    fold_count = min(fold_count, int(order.max()) + 1)
    return np.asarray(order % fold_count == index % fold_count)
