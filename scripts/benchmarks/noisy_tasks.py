"""The noisy minimisation tasks of the `tuners` benchmark, and their true values.

Change a sampler only on the evidence of DEVELOPMENT_TASKS, and quote only REPORTED_TASKS. A real
task is tabulated once on a grid of settings and seeds: a run reads the nearest setting at one of
the seeds, and the true value is over all of them. Run this file to compute the tables.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import product
from os import environ
from pathlib import Path
from typing import NamedTuple

import numpy as np
from optuna.distributions import CategoricalDistribution as Choices
from optuna.distributions import FloatDistribution as Floats
from optuna.distributions import IntDistribution as Integers

CACHE_DIRECTORY = Path(environ.get("TUNERS_CACHE") or Path.home() / ".cache/lrtrain-tuners")


class Run(NamedTuple):
    """The result of one replica. `value` is NaN after a crash."""

    value: float
    success: bool = True


@dataclass(kw_only=True)
class Task:
    name: str
    space: dict
    conditions: dict = field(default_factory=dict)
    """For each conditional parameter, its parent and the parent's required value."""
    is_cost_per_success: bool = False
    """If so, a run's value is its cost, and the true value is the log of the expected cost."""

    def is_active(self, name, values):
        parent, required = self.conditions.get(name, (None, None))
        return values.get(parent) == required

    def compute_regret(self, values):
        """Return the true value of `values`: 0 at the optimum, 1 at the median random setting."""
        optimum, median = self.reference_values
        return (self.compute_true_value(values) - optimum) / (median - optimum)


@dataclass(kw_only=True)
class SyntheticTask(Task):
    """A function with Gaussian noise, of which a quarter of the variance is common to a seed."""

    function: Callable
    optimum: float
    noise: float
    """The standard deviation, as a fraction of the median's distance from the optimum."""
    is_heteroscedastic: bool = False
    crash_probability: Callable = lambda values: 0.0

    @cached_property
    def _random_values(self):
        rng = np.random.default_rng(0)
        settings = [{k: _draw_value(d, rng) for k, d in self.space.items()} for _ in range(2000)]
        return settings, np.array([self.function(values) for values in settings])

    @cached_property
    def failure_value(self):
        """The true value of a crash, and the penalty that the peers observe for one."""
        return self._random_values[1].max()

    @cached_property
    def reference_values(self):
        return self.optimum, np.median(list(map(self.compute_true_value, self._random_values[0])))

    def compute_true_value(self, values):
        probability = self.crash_probability(values)
        return (1 - probability) * self.function(values) + probability * self.failure_value

    def run_replica(self, values, seed):
        setting_bytes = repr(sorted(values.items())).encode()
        rng = np.random.default_rng([seed, int.from_bytes(setting_bytes)])
        if rng.random() < self.crash_probability(values):
            return Run(np.nan, False)
        mean, scale = self.function(values), self.reference_values[1] - self.optimum
        if self.is_heteroscedastic:
            scale = (scale + mean - self.optimum) / 2
        error = 0.5 * np.random.default_rng(seed).normal() + 0.75**0.5 * rng.normal()
        return Run(mean + self.noise * scale * error)


@dataclass(kw_only=True)
class TabulatedTask(Task):
    run_replicas: Callable
    """It takes a setting and a seed count, and returns the values and the successes."""
    level_counts: tuple
    seed_count: int

    @cached_property
    def _axes(self):
        return list(map(_create_axis, self.space.values(), self.level_counts))

    @cached_property
    def table(self):
        """The values and successes, each with an axis per parameter and one for the seed."""
        path = CACHE_DIRECTORY / "tables" / f"{self.name}.npy"
        if not path.exists():
            settings = (dict(zip(self.space, row, strict=True)) for row in product(*self._axes))
            rows = np.array([self.run_replicas(values, self.seed_count) for values in settings])
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, rows.swapaxes(0, 1).reshape(2, *map(len, self._axes), -1))
        return np.load(path)

    @cached_property
    def _true_values(self):
        values, successes = self.table
        if self.is_cost_per_success:
            return np.where(
                successes.any(axis=-1),
                np.log(values.sum(axis=-1) / np.maximum(successes.sum(axis=-1), 1)),
                np.log(2 * self.seed_count * values.max()),
            )
        return values.mean(axis=-1)

    @cached_property
    def failure_value(self):
        """The penalty that the peers observe without a success: ten times the budget (PAR10)."""
        return np.log(10 * self.table[0].max())

    @cached_property
    def reference_values(self):
        return self._true_values.min(), np.median(self._true_values)

    def compute_true_value(self, values):
        return self._true_values[self._find_index(values)]

    def run_replica(self, values, seed):
        value, success = self.table[:, *self._find_index(values), seed % self.seed_count]
        return Run(float(value), bool(success))

    def _find_index(self, values):
        indices = []
        for (name, distribution), axis in zip(self.space.items(), self._axes, strict=True):
            if isinstance(distribution, Choices):
                indices.append(axis.index(values[name]))
            else:
                scale = np.log if distribution.log else np.asarray
                indices.append(np.abs(scale(axis) - scale(values[name])).argmin())
        return tuple(indices)


@cache
def _create_axis(distribution, level_count):
    if isinstance(distribution, Choices):
        return list(distribution.choices)
    create_levels = np.geomspace if distribution.log else np.linspace
    levels = create_levels(distribution.low, distribution.high, level_count)
    if isinstance(distribution, Integers):
        steps = np.unique(np.round((levels - distribution.low) / distribution.step)).astype(int)
        levels = distribution.low + distribution.step * steps
    return levels.tolist()


def _draw_value(distribution, rng):
    levels = _create_axis(distribution, 1000)
    return levels[rng.integers(len(levels))]


def _train_network(problem, trainer, values, seed_count):
    import lrtrain

    runs = lrtrain.train(problem, trainer, replicas=seed_count, keep_weights=False, **values)
    return runs.cost, runs.success


@cache
def _split_dataset(name, seed):
    """Return 150 training and 200 test rows, standardised, as `X, X_test, y, y_test`."""
    from sklearn import datasets, model_selection, preprocessing

    inputs, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    return model_selection.train_test_split(
        preprocessing.scale(inputs), targets, train_size=150, test_size=200, random_state=seed
    )


def _fit_estimator(dataset, estimator_name, values, seed_count):
    """Return the test error on each seed's split: the error rate, or a regressor's RMSE."""
    import sklearn
    from sklearn import linear_model, neighbors, svm, tree

    create_estimator = {
        "svc": lambda seed: svm.SVC(**values),
        "svr": lambda seed: svm.SVR(**values),
        "knn": lambda seed: neighbors.KNeighborsRegressor(algorithm="kd_tree", **values),
        "tree": lambda seed: tree.DecisionTreeRegressor(random_state=seed, **values),
        "sgd": lambda seed: linear_model.SGDClassifier(
            learning_rate="constant", max_iter=5, tol=None, random_state=seed, **values
        ),
    }[estimator_name]
    errors = []
    with (
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        warnings.catch_warnings(action="ignore"),
    ):
        for seed in range(seed_count):
            inputs, test_inputs, targets, test_targets = _split_dataset(dataset, seed)
            estimator = create_estimator(seed).fit(inputs, targets)
            residuals = estimator.predict(test_inputs) - test_targets
            is_classifier = sklearn.base.is_classifier(estimator)
            errors.append(
                np.mean(residuals != 0) if is_classifier else np.mean(residuals**2) ** 0.5
            )
    return errors, np.ones(seed_count)


def _create_network_task(problem, trainer, level_counts, **space):
    return TabulatedTask(
        name=f"{problem}-{trainer}",
        space=space,
        is_cost_per_success=True,
        run_replicas=partial(_train_network, problem, trainer),
        level_counts=level_counts,
        seed_count=100,
    )


def _create_estimator_task(dataset, estimator_name, level_counts, **space):
    return TabulatedTask(
        name=f"{dataset}-{estimator_name}",
        space=space,
        run_replicas=partial(_fit_estimator, dataset, estimator_name),
        level_counts=level_counts,
        seed_count=32,
    )


def _create_cube_task(name, dimension, function, optimum, noise, **options):
    """Return the task of `function`, which takes a point in the unit cube."""
    space = {f"x{index}": Floats(0, 1) for index in range(dimension)}
    return SyntheticTask(
        name=name,
        space=space,
        function=lambda values: float(function(np.array([values[key] for key in space]))),
        optimum=optimum,
        noise=noise,
        **options,
    )


def _compute_branin(point):
    x, y = 15 * point - [5, 0]
    square = (y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6) ** 2
    return square + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def _compute_hartmann(scales, centers, point):
    exponents = (np.array(scales) * (point - 1e-4 * np.array(centers)) ** 2).sum(axis=1)
    return -np.exp(-exponents) @ [1, 1.2, 3, 3.2]


_compute_hartmann3 = partial(
    _compute_hartmann,
    [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
    [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
)
_compute_hartmann6 = partial(
    _compute_hartmann,
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ],
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ],
)


def _compute_rosenbrock(point):
    x = 4 * point - 2
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def _compute_ackley(point):
    x = 15 * point - 5
    radius, ripple = np.mean(x**2) ** 0.5, np.mean(np.cos(2 * np.pi * x))
    return 20 + np.e - 20 * np.exp(-0.2 * radius) - np.exp(ripple)


def _compute_optimizer_loss(values):
    is_sgd = values["optimizer"] == "sgd"
    best_rate, floor = {"adam": (-3, 0.3), "sgd": (-1, 0), "rmsprop": (-3.5, 0.5)}[
        values["optimizer"]
    ]
    loss = floor + np.log1p((np.log10(values["rate"]) - best_rate) ** 2)
    loss += 0.1 * np.log2(values["width"] / 384) ** 2
    return loss + (1.5 * (values["momentum"] - 0.9) ** 2 if is_sgd else 0)


def _compute_kernel_loss(values):
    loss = 0.15 * (np.log10(values["penalty"]) - 1) ** 2 + 0.2 * (values["scaling"] != "robust")
    if values["kernel"] == "poly":
        return loss + 0.25 + 0.1 * (values["degree"] - 3) ** 2
    if values["kernel"] == "rbf":
        return loss + 1 - np.exp(-((np.log10(values["gamma"]) + 2.5) ** 2) / 2)
    return loss + 0.45


def _create_log_range(low, high):
    return Floats(low, high, log=True)


DEVELOPMENT_TASKS = [
    _create_network_task(
        "sincos",
        "rprop",
        (9, 8, 8),
        init_range=_create_log_range(0.1, 10),
        u=Floats(1.02, 2.5),
        d=Floats(0.1, 0.9),
    ),
    _create_network_task(
        "parity",
        "quickprop",
        (9, 7, 8),
        rate=_create_log_range(1e-3, 10),
        growth=Floats(1, 4),
        init_range=_create_log_range(0.2, 8),
    ),
    _create_network_task(
        "xor",
        "momentum",
        (9, 7, 8),
        rate=_create_log_range(0.1, 30),
        momentum=Floats(0, 0.98),
        init_range=_create_log_range(0.1, 5),
    ),
    _create_estimator_task(
        "diabetes", "svr", (16, 16), C=_create_log_range(0.1, 1e4), gamma=_create_log_range(1e-4, 3)
    ),
    _create_estimator_task(
        "diabetes",
        "knn",
        (20, 2, 2),
        n_neighbors=Integers(1, 100, log=True),
        weights=Choices(["uniform", "distance"]),
        p=Choices([1, 2]),
    ),
    _create_cube_task("branin", 2, _compute_branin, 0.397887, 0.2, is_heteroscedastic=True),
    _create_cube_task("hartmann3", 3, _compute_hartmann3, -3.86278, 0.15),
    _create_cube_task(
        "ellipsoid8", 8, lambda x: 0.6 ** np.arange(8) @ (x - np.linspace(0.2, 0.8, 8)) ** 2, 0, 0.2
    ),
    _create_cube_task(
        "edge4", 4, lambda x: x[0] + (1 - x[1]) ** 2 + sum((x[2:] - 0.3) ** 2), 0, 0.2
    ),
    _create_cube_task(
        "crash3",
        3,
        lambda x: sum((x - [0.55, 0.3, 0.6]) ** 2),
        0,
        0.2,
        crash_probability=lambda values: np.clip(4 * (values["x0"] - 0.55), 0, 1),
    ),
    SyntheticTask(
        name="conditional-kernel",
        space={
            "kernel": Choices(["linear", "poly", "rbf"]),
            "scaling": Choices(["none", "standard", "robust"]),
            "penalty": _create_log_range(1e-2, 1e3),
            "degree": Integers(2, 6),
            "gamma": _create_log_range(1e-5, 10),
        },
        conditions={"degree": ("kernel", "poly"), "gamma": ("kernel", "rbf")},
        function=_compute_kernel_loss,
        optimum=0,
        noise=0.2,
    ),
]

REPORTED_TASKS = [
    _create_network_task(
        "encoder",
        "adam",
        (9, 7, 8),
        rate=_create_log_range(0.02, 5),
        beta1=Floats(0, 0.98),
        init_range=_create_log_range(0.05, 8),
    ),
    _create_network_task(
        "font",
        "silva-almeida",
        (9, 8, 7),
        rate=_create_log_range(1e-3, 2),
        u=Floats(1.01, 2),
        d=Floats(0.1, 0.9),
    ),
    _create_network_task(
        "parity",
        "irprop-plus",
        (10, 7, 7),
        init_range=_create_log_range(0.1, 10),
        u=Floats(1.05, 2.5),
        max_size=_create_log_range(0.1, 50),
    ),
    _create_estimator_task(
        "digits", "svc", (14, 14), C=_create_log_range(0.1, 1e3), gamma=_create_log_range(1e-5, 0.3)
    ),
    _create_estimator_task(
        "diabetes",
        "tree",
        (8, 10, 5),
        max_depth=Integers(1, 8),
        min_samples_leaf=Integers(1, 60, log=True),
        max_features=Floats(0.2, 1),
    ),
    _create_estimator_task(
        "breast_cancer",
        "sgd",
        (12, 10, 3),
        eta0=_create_log_range(1e-5, 3),
        alpha=_create_log_range(1e-6, 3),
        loss=Choices(["hinge", "log_loss", "modified_huber"]),
    ),
    _create_cube_task("hartmann6", 6, _compute_hartmann6, -3.32237, 0.1),
    _create_cube_task("rosenbrock4", 4, _compute_rosenbrock, 0, 0.2, is_heteroscedastic=True),
    _create_cube_task("ackley5", 5, _compute_ackley, 0, 0.1),
    _create_cube_task(
        "edge6", 6, lambda x: sum(np.expm1(x[:3])) + 1 - x[3] + sum(abs(x[4:] - 0.7)), 0, 0.2
    ),
    _create_cube_task(
        "crash4",
        4,
        lambda x: np.log1p(8 * sum((x - [0.6, 0.6, 0.25, 0.8]) ** 2)),
        0,
        0.2,
        crash_probability=lambda values: np.clip(3 * (values["x0"] + values["x1"] - 1.2), 0, 1),
    ),
    SyntheticTask(
        name="conditional-optimizer",
        space={
            "optimizer": Choices(["adam", "sgd", "rmsprop"]),
            "rate": _create_log_range(1e-5, 1),
            "width": Integers(32, 512, step=32),
            "momentum": Floats(0, 0.99),
        },
        conditions={"momentum": ("optimizer", "sgd")},
        function=_compute_optimizer_loss,
        optimum=0,
        noise=0.2,
    ),
]

if __name__ == "__main__":
    for task in DEVELOPMENT_TASKS + REPORTED_TASKS:
        if isinstance(task, TabulatedTask):
            print(task.name, task.table.shape, flush=True)
