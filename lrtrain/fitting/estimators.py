"""The scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from lrtrain.core.concurrency import count_available_cpus
from lrtrain.core.errors import InputError
from lrtrain.core.parameters import Choice, Count, Parameter, validate_names
from lrtrain.core.problem import Floats
from lrtrain.fitting import defaults
from lrtrain.fitting.duplicate_rows import merge_duplicates
from lrtrain.fitting.model import build_model, compute_selection_losses, select_replicas
from lrtrain.fitting.orientation import TRANSPOSE_ADVICE, is_transposed
from lrtrain.fitting.scaling import TARGET_SCALES, Scaler, remove_rounding_noise
from lrtrain.fitting.target_scale import choose_target_scale
from lrtrain.fitting.temporal import convert_temporal
from lrtrain.fitting.validation import select_decay
from lrtrain.trainers.trainer import Trainer
from lrtrain.trainers.trainer_registry import get_trainer
from lrtrain.training.replica_training import train

_STARTS = Parameter("starts", defaults.START_COUNT, Count(1, 10_000), "")
_TARGET_SCALE = Parameter("target_scale", "auto", Choice(("auto", *TARGET_SCALES)), "")
_SETTINGS = ("hidden", "activation", "output", "decay", "init_range", "max_epochs")


@dataclass(eq=False, repr=False)
class _MLP(BaseEstimator):  # type: ignore[misc]
    hidden: int | str | tuple[int, ...] | None = None
    _: KW_ONLY
    trainer: Trainer | str | None = None
    trainer_params: dict[str, Any] | None = None
    activation: str | None = None
    output: str | None = None
    decay: float | None = None
    init_range: float | None = None
    max_epochs: int | None = None
    starts: int = defaults.START_COUNT
    committee: bool | None = None
    target_scale: str = "auto"
    n_jobs: int | None = -1
    random_state: int | np.random.RandomState | None = 0

    def _fit_model(self, x: Floats, y: Floats, counts: Floats, class_count: int) -> Self:
        if not isinstance(self.committee, bool | np.bool_ | None):
            raise InputError(f"committee must be True, False or None; found {self.committee!r}")
        threads = _resolve_thread_count(self.n_jobs)
        x, y, counts = merge_duplicates(remove_rounding_noise(x), y, counts)
        overrides = {name: vars(self)[name] for name in _SETTINGS if vars(self)[name] is not None}
        trainer = self.trainer or defaults.choose_trainer(x, y, class_count, overrides)
        validate_names(self.trainer_params or {}, get_trainer(trainer).parameters, "trainer_params")
        settings = defaults.get_default_network(trainer, class_count) | overrides
        settings.setdefault("init_range", defaults.compute_init_range(x.shape[1]))
        if class_count and trainer == defaults.FIRST_ORDER_TRAINER and self.max_epochs is None:
            settings["max_evals"] = defaults.CLASSIFIER_MAX_EVALS
        scale = str(_TARGET_SCALE.validate_value(self.target_scale))
        if scale == "auto":
            scale = "linear" if class_count else choose_target_scale(x, y, counts, threads)
        scaler = Scaler.fit(
            x,
            y,
            classes=class_count,
            output=settings["output"],
            counts=counts,
            scaling=defaults.choose_scaling(x),
            target_scale=scale,
        )
        problem = scaler.build_problem(x, y, counts, **settings)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        options = {
            "seed": seed,
            "replicas": _STARTS.validate_value(self.starts),
            "threads": threads,
        }
        options |= defaults.get_default_parameters(trainer) | (self.trainer_params or {})
        out_of_fold = None
        if defaults.is_first_order(trainer) and (class_count or self.decay is None):
            decays = defaults.get_decay_grid(class_count) if self.decay is None else [problem.decay]
            factors = defaults.compute_class_weights(y, counts) if class_count else np.ones(len(x))
            decay, out_of_fold = select_decay(scaler, problem, trainer, options, decays, factors)
            problem = scaler.build_problem(x, y, counts * factors, **settings | {"decay": decay})
        candidates = [problem]
        if self.hidden is None and not class_count and defaults.is_bayesian(trainer):
            candidates = [problem.replace(hidden=width) for width in defaults.BAYESIAN_WIDTHS]
        fits = [(candidate, train(candidate, trainer, **options)) for candidate in candidates]
        problem, runs = min(fits, key=lambda fit: compute_selection_losses(*fit).min())
        committee = self.committee
        if committee is None:
            committee = defaults.uses_committee(trainer, class_count)
        replicas = select_replicas(problem, runs, committee)
        self.model_ = build_model(scaler, problem, runs, replicas, trainer, options, out_of_fold)
        self.hidden_, self.decay_, self.target_scale_ = problem.hidden, problem.decay, scale
        self.trainer_, self.runs_, self.n_iter_ = trainer, runs, int(runs.epochs[replicas[0]])
        self._set_metric_attributes(runs.metrics, replicas[0])
        return self

    def _set_metric_attributes(self, metrics: dict[str, Floats], replica: int) -> None:
        for name in vars(self).get("_metric_attributes", ()):  # a previous trainer's may differ
            delattr(self, name)
        self._metric_attributes = [f"{name.removeprefix('final_')}_" for name in metrics]
        for name, values in zip(self._metric_attributes, metrics.values(), strict=True):
            setattr(self, name, float(values[replica]))

    def _validate_inputs(self, x: ArrayLike) -> Floats:
        check_is_fitted(self, "model_")
        return np.asarray(validate_data(self, convert_temporal(x), reset=False, dtype=np.float64))


class MLPRegressor(RegressorMixin, _MLP):  # type: ignore[misc]
    """A multilayer perceptron for one or several numeric targets, fitted to unscaled data.

    By default it averages the best of five Bayesian Levenberg-Marquardt fits. A parameter that is
    None gets a default that depends on the data and the trainer.

    Args:
        hidden: The width of the hidden layer, or several widths as a tuple or as "8x4".
        trainer: A trainer's name, or a plug-in.
        trainer_params: The trainer's parameters.
        activation: The activation of the hidden units.
        output: The activation of the output units.
        decay: The weight decay. For first-order trainers, None selects it by cross-validation.
        init_range: The scale of the initial weights.
        max_epochs: The maximum number of epochs of each start.
        starts: The number of random starts.
        committee: Whether to average the starts whose loss is near the best, or keep only that.
        target_scale: `linear`, `log`, or `auto` to select one by cross-validation.
        n_jobs: The number of threads, or -1 for all CPUs. It does not affect the result.
        random_state: The seed or generator of the starts and folds.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model and return the estimator.

        Args:
            X: The inputs, with one row per sample.
            y: The targets: a vector, or one column per target.
            sample_weight: One weight >= 0 per sample. A weight of 3 is equivalent to 3 equal rows.

        Raises:
            ValueError: The data or a parameter is invalid, or every start diverged.
        """
        X, y = convert_temporal(X), convert_temporal(y)
        x, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        if targets.ndim == 2 and is_transposed([x.shape, targets.shape]):
            raise InputError(f"X and y have the shape {x.shape}, so {TRANSPOSE_ADVICE}")
        self._target_shape = targets.shape[1:]
        counts = _validate_sample_weight(sample_weight, len(x))
        return self._fit_model(x, targets.reshape(len(x), -1).astype(float), counts, class_count=0)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return the predicted targets, in the units and layout of `y`.

        Args:
            X: The inputs, with one row per sample.
            return_std: Also return the standard deviation of a new observation, noise included.

        Raises:
            ValueError: `X` is invalid, or `return_std` is set and the model has no posterior.
        """
        x = self._validate_inputs(X)
        values = self.model_.predict(x).reshape(-1, *self._target_shape)
        return (values, self.model_.predict_std(x).reshape(values.shape)) if return_std else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class MLPClassifier(ClassifierMixin, _MLP):  # type: ignore[misc]
    """A multilayer perceptron for two or more classes, with the parameters of `MLPRegressor`.

    By default it is a committee of five networks with a cross-validated weight decay.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to `X`, the labels `y` and `sample_weight`. See `MLPRegressor.fit`."""
        x, labels = validate_data(self, convert_temporal(X), y, dtype=np.float64)
        check_classification_targets(labels)
        counts = _validate_sample_weight(sample_weight, len(x))
        self.classes_ = np.unique(labels[counts > 0])
        if len(self.classes_) < 2:
            raise InputError("y has only one class; a classifier needs at least two")
        indices = np.searchsorted(self.classes_, labels).astype(float)
        return self._fit_model(x, indices[:, None], counts, len(self.classes_))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most probable label of each row of `X`, or raise `ValueError` if invalid."""
        x = self._validate_inputs(X)
        return np.asarray(self.classes_[self.model_.predict(x)[:, 0].astype(int)])

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return calibrated probabilities for the rows of `X`, in the order of `classes_`."""
        x = self._validate_inputs(X)
        return self.model_.predict_probabilities(x)


def _validate_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> Floats:
    if sample_weight is None:
        return np.ones(row_count)
    weights: Floats = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (row_count,) or weights.min() < 0 or weights.max() == 0:
        raise InputError(f"sample_weight must hold {row_count} weights >= 0, not all zero")
    return weights


def _resolve_thread_count(n_jobs: int | None) -> int:
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a thread count, or -1 for all CPUs; found {n_jobs!r}")
    return n_jobs if n_jobs > 0 else max(1, count_available_cpus() + 1 + n_jobs)
