"""Data as a problem of a study: its settings, their defaults, and the built-in data sets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import Choice, Count, Domain, Number, Parameter, Value, index_by_name
from lrtrain.core.problem import SETTINGS, Problem
from lrtrain.fitting import defaults
from lrtrain.fitting.scaling import SCALINGS, TARGET_SCALES, validate_log_targets
from sweeps.experiments.network.data.dataset import Dataset, Description, Input
from sweeps.experiments.network.data.splits import TEST_FOLDS, Preparation, Split

_MIN_HOLDOUT_ROWS = 100
"""Below this many rows or groups, a test set of 30% is too small to estimate the error."""
DEFAULT_REPLICAS = 10


class _TestSize(Domain):
    _fraction = Number(0, 1, open_high=True)

    def parse_value(self, value: Any) -> float | str:
        is_folds = str(value).strip().lower() == "folds"
        return "folds" if is_folds else self._fraction.parse_value(value)

    def __str__(self) -> str:
        return f"{self._fraction}, or folds"


class _FoldCount(Count):
    def parse_value(self, value: Any) -> int:
        if (count := super().parse_value(value)) == 1:
            raise ValueError
        return count

    def __str__(self) -> str:
        return f"a whole number from 2 to {self.high}, or 0"


class _ImageSize(Domain):
    def parse_value(self, value: Any) -> str:
        sides = str(value).lower().split("x")
        return "x".join(str(Count(1, 4096).parse_value(side)) for side in sides)

    def __str__(self) -> str:
        return "WIDTHxHEIGHT, or one number"


DATA_SETTINGS = index_by_name(
    Parameter(
        "test", 0.3, _TestSize(), "The share of rows or groups set aside, or folds to test on each"
    ),
    Parameter("folds", 5, _FoldCount(0, 1000), "Validation folds inside the training rows"),
    Parameter("split_seed", 0, Count(0, 2**63 - 1), "Chooses the test rows and the folds"),
    Parameter(
        "scaling",
        "standard",
        Choice(SCALINGS),
        "Centre the inputs, and scale each by itself, all alike or in between; or do neither",
    ),
    Parameter("pca", None, Count(1, 100_000), "Keep this many principal components of the inputs"),
    Parameter("outliers", 0.0, Number(0, 1), "The share of training targets to spoil on purpose"),
    Parameter(
        "target_scale", "linear", Choice(TARGET_SCALES), "Fit the targets, or their logarithms"
    ),
)
IMAGE_SETTINGS = index_by_name(
    Parameter("features", "pixels", Choice(("pixels", "texture")), "What an image becomes"),
    Parameter("size", None, _ImageSize(), "What images are resized to"),
)


@dataclass(frozen=True, eq=False)
class DataProblem:
    name: str
    help: str
    load: Callable[..., Dataset]
    """Takes the `data_parameters` as keywords, and caches its result."""
    data_parameters: dict[str, Parameter] = field(default_factory=dict)
    has_pixels: bool = False

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self.data_parameters | DATA_SETTINGS | SETTINGS

    def load_dataset(self, settings: dict[str, Any]) -> Dataset:
        """Return the data set that the data parameters in `settings` select."""
        values = {name: settings.get(name, p.default) for name, p in self.data_parameters.items()}
        return self.load(**values)

    def resolve(self, overrides: dict[str, Any]) -> tuple[Problem, dict[str, Value]]:
        """Return the first replica's problem and all settings, with `overrides` applied.

        Raise InputError if the settings do not suit the data.
        """
        dataset = self.load_dataset(overrides)
        parameters = self.data_parameters | DATA_SETTINGS
        settings: dict[str, Any] = {name: p.default for name, p in parameters.items()}
        del settings["target_scale"]  # Unless it is set, it stays out of the cell key.
        if overrides.get("target_scale") == "log":
            validate_log_targets(dataset.y, len(dataset.description.classes))
            if overrides.get("outliers"):
                raise InputError("outliers requires target_scale=linear; remove one", "outliers")
        units = dataset.y if dataset.groups is None else np.unique(dataset.groups)
        if len(units) < _MIN_HOLDOUT_ROWS:
            settings["test"] = "folds"
        if self.has_pixels or (settings | overrides).get("features") == "pixels":
            settings["scaling"] = "shared"
        if overrides.get("goal") is not None:  # Success ranks the cells, not validation.
            settings["folds"] = 0
        settings |= defaults.SMOOTH_NETWORK | overrides
        problem = _build_first_problem(dataset, Preparation.from_settings(settings))
        settings.setdefault("init_range", defaults.compute_init_range(problem.shape[0]))
        problem = problem.replace(**{n: v for n, v in settings.items() if n in SETTINGS})
        return problem, settings | problem.settings


@lru_cache(maxsize=32)
def _build_first_problem(dataset: Dataset, preparation: Preparation) -> Problem:
    """Also build a validation split, so that too few rows raise InputError before training."""
    split = Split.for_test(dataset, preparation, 0)
    if preparation.folds:
        _ = split.for_validation(0, 0).preprocessor
    return split.preprocessor.build_problem(*split.fitted, hidden=0)


def count_covering_replicas(settings: dict[str, Any]) -> int:
    """Return the number of replicas that hold out every row once under `settings`."""
    return int(max(settings.get("folds", 0), TEST_FOLDS * (settings.get("test") == "folds")))


def describe_split(settings: dict[str, Any]) -> str:
    """Return a phrase that states how `settings` select the test rows."""
    test = settings["test"]
    if test == "folds":
        return f"tested by {TEST_FOLDS} repeated folds"
    return f"test share {test:g}" if test else "no test rows"


@cache
def _load_sklearn_dataset(name: str, target: str, swap_classes: bool = False) -> Dataset:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")()
    classes, y = list(map(str, bunch.target_names)), np.array(bunch.target[:, None], float)
    if swap_classes:
        classes, y = classes[::-1], 1 - y
    inputs = [Input(str(feature)) for feature in bunch.feature_names]
    return Dataset(Description(inputs, [target], classes), np.array(bunch.data, float), y)


@cache
def _generate_friedman() -> Dataset:
    from sklearn.datasets import make_friedman1

    x, y = make_friedman1(n_samples=430, n_features=5, noise=1.0, random_state=0)
    inputs = [Input(f"x{number}") for number in range(1, 6)]
    return Dataset(Description(inputs, ["y"], []), x, y[:, None])


_load_digits = partial(_load_sklearn_dataset, "digits", "digit")
_load_wine = partial(_load_sklearn_dataset, "wine", "cultivar")
# The swap makes "malignant" the second, positive class.
_load_tumours = partial(_load_sklearn_dataset, "breast_cancer", "diagnosis", swap_classes=True)

DATA_SETS = {
    problem.name: problem
    for problem in (
        DataProblem("digits", "1,797 handwritten 8x8 digits", _load_digits, has_pixels=True),
        DataProblem("breast-cancer", "569 Wisconsin tumours", _load_tumours),
        DataProblem("wine", "178 wines of three cultivars", _load_wine),
        DataProblem("friedman", "430 noisy values of Friedman's function", _generate_friedman),
    )
}
