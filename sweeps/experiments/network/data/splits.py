"""Select the rows on which a replica is trained, validated and tested."""

from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats, Problem
from lrtrain.core.runs import Integers
from lrtrain.fitting.scaling import Scaler
from lrtrain.fitting.stratification import compute_stratified_order, select_fold, select_fraction
from sweeps.experiments.network.data.dataset import Dataset
from sweeps.experiments.network.data.encoding import Encoding

TEST_FOLDS = 5
_OUTLIER_DEVIATIONS = 3
_TEST_STREAM, _VALIDATION_STREAM, _OUTLIER_STREAM = range(3)


@dataclass(frozen=True)
class Preparation:
    """The settings of a cell that determine its rows and their scaling."""

    test: float | str
    folds: int
    split_seed: int
    outliers: float
    scaling: str
    pca: int | None
    output: str
    target_scale: str = "linear"

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Return the preparation that a cell's `settings` specify."""
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})


@dataclass(frozen=True)
class Preprocessor:
    """The fitted transformation of raw rows into a network's patterns."""

    encoding: Encoding
    coding: Scaler

    @classmethod
    def fit(cls, dataset: Dataset, x: Floats, y: Floats, preparation: Preparation) -> Self:
        """Fit the encoding, and the scaling of `preparation`, to rows `x` and `y` of `dataset`."""
        encoding = Encoding.fit(x, dataset.description.inputs)
        coding = Scaler.fit(
            encoding.encode_rows(x),
            y,
            classes=len(dataset.description.classes),
            output=preparation.output,
            scaling=preparation.scaling,
            pca=preparation.pca,
            target_scale=preparation.target_scale,
        )
        return cls(encoding, coding)

    def build_problem(self, x: Floats, y: Floats, **settings: Any) -> Problem:
        """Return the problem of the raw rows `x` and `y`, with the network `settings`."""
        return self.coding.build_problem(self.encoding.encode_rows(x), y, **settings)


@dataclass(frozen=True)
class Split:
    """The specification of rows to fit and rows to hold out. It computes the rows on demand."""

    dataset: Dataset
    preparation: Preparation
    test_fold: int
    validation: tuple[int, int] | None = None
    """A stream and a fold, for a split inside the training rows."""

    @classmethod
    def for_test(cls, dataset: Dataset, preparation: Preparation, replica: int) -> Self:
        """Return the training and test split of `dataset` for `replica`, under `preparation`."""
        return cls(dataset, preparation, replica if preparation.test == "folds" else 0)

    def for_validation(self, stream: int, replica: int) -> Self:
        """Return the validation split of the training rows for `replica` in seed `stream`."""
        return replace(self, validation=(stream, replica))

    @property
    def fitted(self) -> tuple[Floats, Floats]:
        return self._get_rows(~self._partition[1])

    @property
    def held_out(self) -> tuple[Floats, Floats]:
        return self._get_rows(self._partition[1])

    @property
    def fitted_group_ids(self) -> Integers:
        """The group of each fitted row, or else its index."""
        return self._get_group_ids(~self._partition[1])

    @property
    def held_out_group_ids(self) -> Integers:
        """The group of each held-out row, or else its index."""
        return self._get_group_ids(self._partition[1])

    @property
    def preprocessor(self) -> Preprocessor:
        return _fit_preprocessor(replace(self))  # The cache must not retain `_partition`.

    def _get_group_ids(self, mask: NDArray[np.bool_]) -> Integers:
        rows = self._partition[0][mask]
        return np.array(rows if self.dataset.groups is None else self.dataset.groups[rows])

    def _get_rows(self, mask: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        rows, _, y = self._partition
        return self.dataset.x[rows[mask]], y[mask]

    @cached_property
    def _partition(self) -> tuple[Integers, NDArray[np.bool_], Floats]:
        """The indices of the split's rows, the mask of the held-out ones, and their targets."""
        test, folds = self.preparation.test, self.preparation.folds
        rows, y = np.arange(len(self.dataset.y)), self.dataset.y
        order = self._compute_order(rows, _TEST_STREAM, self.test_fold // TEST_FOLDS)
        if test == "folds":
            is_held_out = select_fold(order, TEST_FOLDS, self.test_fold)
        else:
            is_held_out = select_fraction(order, float(test))
        self._check_nonempty(is_held_out, "test", test)
        if self.preparation.outliers:
            y = y.copy()
            y[~is_held_out] = self._add_label_noise(y[~is_held_out])
        if self.validation:
            stream, fold = self.validation
            rows, y = rows[~is_held_out], y[~is_held_out]
            seed_words = _VALIDATION_STREAM, self.test_fold, stream, fold // folds
            is_held_out = select_fold(self._compute_order(rows, *seed_words), folds, fold)
            self._check_nonempty(is_held_out, "folds", folds)
        return rows, is_held_out, y

    def _compute_order(self, rows: Integers, *seed_words: int) -> Integers:
        dataset = self.dataset
        # Numeric targets are not strata, so that they cannot determine which rows are tested.
        strata = dataset.y[rows, 0] if dataset.description.classes else np.zeros(len(rows))
        groups = None if dataset.groups is None else dataset.groups[rows]
        seed = [self.preparation.split_seed, *seed_words]
        return compute_stratified_order(strata.astype(np.int64), groups, seed)

    def _check_nonempty(self, is_held_out: NDArray[np.bool_], setting: str, value: object) -> None:
        if is_held_out.all() or (value and not is_held_out.any()):
            noun = "rows" if self.dataset.groups is None else "groups"
            reason = f"{setting}={value} leaves an empty training or held-out set: too few {noun}"
            raise InputError(f"{reason}; add data or set {setting}=0", setting)

    def _add_label_noise(self, y: Floats) -> Floats:
        rng = np.random.default_rng([self.preparation.split_seed, _OUTLIER_STREAM, self.test_fold])
        rows = rng.permutation(len(y))[: round(self.preparation.outliers * len(y))]
        if class_count := len(self.dataset.description.classes):
            y[rows] = (y[rows] + rng.integers(1, class_count, y[rows].shape)) % class_count
        else:
            y[rows] += _OUTLIER_DEVIATIONS * y.std(axis=0) * rng.choice([-1, 1], y[rows].shape)
        return y


@lru_cache(maxsize=128)
def _fit_preprocessor(split: Split) -> Preprocessor:
    """Fit once for all cells that differ only in their network or trainer."""
    return Preprocessor.fit(split.dataset, *replace(split).fitted, split.preparation)
