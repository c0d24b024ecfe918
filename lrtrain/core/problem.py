"""The definition of a training problem, and the validation of its data and settings."""

import copy
import hashlib
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import (
    POSITIVE,
    Boolean,
    Choice,
    Count,
    Number,
    Parameter,
    Value,
    index_by_name,
    validate_names,
)

Floats = NDArray[np.float64]

ACTIVATIONS = ("logistic", "tanh", "relu", "linear")
INITIALISERS = ("uniform", "normal", "glorot", "nguyen-widrow")
MAX_HIDDEN_LAYERS = 100
MAX_WEIGHTS = 10_000_000
MAX_ACTIVATIONS = 500_000_000
"""The limit on patterns * (inputs + units), the number of values that each thread stores."""

_BUDGET = Count(1, 1_000_000_000)
_GOAL_METRICS = Choice(("sse", "misclassified"))


class HiddenLayers:
    """Layer widths: 0 (no layer), 6 (one), "8x4" (two), or "auto" for sqrt(inputs * outputs)."""

    def parse_value(self, value: Any) -> int | str:
        if isinstance(value, str):
            if value.strip().lower() == "auto":
                return "auto"
            value = value.lower().split("x")
        parts = value if isinstance(value, list | tuple) else [value]
        widths = [Count(int(len(parts) > 1), MAX_WEIGHTS).parse_value(part) for part in parts]
        if len(widths) > MAX_HIDDEN_LAYERS:
            raise ValueError
        return "x".join(map(str, widths)) if len(widths) > 1 else sum(widths)

    def __str__(self) -> str:
        return (
            f"a width such as 6 (at most {MAX_WEIGHTS:,}), up to {MAX_HIDDEN_LAYERS} widths such "
            "as 8x4, 0 or auto"
        )


SETTINGS = index_by_name(
    Parameter("hidden", 6, HiddenLayers(), "The number of units in each hidden layer"),
    Parameter("activation", "logistic", Choice(ACTIVATIONS), "The activation of the hidden units"),
    Parameter("output", "logistic", Choice(ACTIVATIONS), "The activation of the output units"),
    Parameter("bias", True, Boolean(), "Whether units have a bias"),
    Parameter("init", "uniform", Choice(INITIALISERS), "The weight initialiser"),
    Parameter("init_range", 1.0, POSITIVE, "The scale of the initial weights; bounds uniform ones"),
    Parameter("decay", 0.0, Number(0), "The coefficient of the summed squared weights in the loss"),
    Parameter("goal", None, Number(0), "The value of goal_metric at or below which a run succeeds"),
    Parameter("goal_metric", "sse", _GOAL_METRICS, "Summed squared error, or error rate"),
    Parameter("max_evals", None, _BUDGET, "The maximum number of error evaluations"),
    Parameter("max_epochs", None, _BUDGET, "The maximum number of epochs"),
)


def validate_matrix(name: str, values: ArrayLike, allow_1d: bool = False) -> Floats:
    """Return a read-only, finite 2-D copy of `values`, or raise an `InputError` about `name`.

    With `allow_1d`, a 1-D array is accepted as one row.
    """
    if getattr(values, "mask", None) is not None and np.ma.is_masked(values):
        raise InputError(f"{name} has masked values; fill them in, or remove their rows")
    try:
        array = np.atleast_2d(values) if allow_1d else np.asarray(values)
        is_mixed = array.dtype == object  # as from a data frame with columns of several types
        matrix = array.astype(np.float64, order="C", casting="unsafe" if is_mixed else "same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(
            f"{name} must be 2-D with one row per pattern; found shape {matrix.shape}. "
            f"For a single column pass {name}.reshape(-1, 1)"
        )
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"{name}[{row}, {column}] is {matrix[row, column]}; it must be finite")
    matrix.flags.writeable = False
    return matrix


@dataclass(frozen=True, eq=False)
class _ProblemData:
    """The attributes of a `Problem` that are read-only, so that `data_digest` stays valid."""

    x: Floats
    y: Floats
    pattern_weights: Floats
    total_weight: float
    data_digest: str

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + self.y.nbytes


class Problem(_ProblemData):
    """Training data, with a network architecture, an initialiser and stopping criteria.

    Args:
        x: The inputs, with one row per pattern. They are copied, and are not scaled.
        y: The targets, with one row per pattern and one column per output unit.
        pattern_weights: One weight >= 0 per pattern. A weight of 2 counts as two patterns.
        **settings: Any of `SETTINGS`, such as `hidden` and `goal`. Each becomes an attribute.

    Raises:
        InputError: An array or a setting is invalid, or the network exceeds a size limit.
    """

    hidden: int | str
    activation: str
    output: str
    bias: bool
    init: str
    init_range: float
    decay: float
    goal: float | None
    goal_metric: str
    max_evals: int | None
    max_epochs: int | None

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        pattern_weights: ArrayLike | None = None,
        **settings: Any,
    ) -> None:
        x, y = validate_matrix("x", x), validate_matrix("y", y)
        if len(x) != len(y):
            raise InputError(f"x has {len(x)} rows and y has {len(y)}; pass one row per pattern")
        digest = hashlib.sha256(repr((x.shape, y.shape)).encode())
        digest.update(x.data)
        digest.update(y.data)
        weights = np.ones(len(x))
        if pattern_weights is not None:
            weights = validate_matrix("pattern_weights", np.reshape(pattern_weights, (-1, 1)))[:, 0]
            if len(weights) != len(x) or weights.min() < 0 or weights.max() == 0:
                raise InputError(f"pattern_weights must hold {len(x)} values >= 0, not all zero")
            digest.update(weights.data)
        super().__init__(x, y, weights, float(weights.sum()), digest.hexdigest())
        vars(self).update({name: setting.default for name, setting in SETTINGS.items()})
        self._apply_settings(settings)

    def replace(self, **settings: Any) -> Self:
        """Return a copy that shares the data and has `settings` changed, or raise `InputError`.

        Passing either `max_evals` or `max_epochs` replaces both of the old limits.
        """
        problem = copy.copy(self)
        problem._apply_settings(settings)
        return problem

    @property
    def residual_count(self) -> float:
        return self.total_weight * self.shape[-1]

    @property
    def settings(self) -> dict[str, Value]:
        return {name: getattr(self, name) for name in SETTINGS}

    @property
    def pattern_count(self) -> int:
        return len(self.x)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of inputs, followed by the number of units in each layer."""
        hidden = map(int, str(self.hidden).split("x")) if self.hidden else ()
        return (self.x.shape[1], *hidden, self.y.shape[1])

    @property
    def weight_count(self) -> int:
        return sum((inputs + self.bias) * units for inputs, units in pairwise(self.shape))

    def __repr__(self) -> str:
        return f"<Problem: {self}>"

    def __str__(self) -> str:
        names = ("init_range", "goal", "max_evals", "max_epochs")
        limits = (f"{name} {value:g}" for name in names if (value := vars(self)[name]) is not None)
        return ", ".join([self._format_shape(), f"{self.pattern_count} patterns", *limits])

    def _format_shape(self) -> str:
        return f"{'-'.join(map(str, self.shape))} network"

    def _apply_settings(self, settings: dict[str, Any]) -> None:
        validate_names(settings, SETTINGS, "Problem")
        settings = {name: SETTINGS[name].validate_value(value) for name, value in settings.items()}
        changes_metric = settings.get("goal_metric", self.goal_metric) != self.goal_metric
        if changes_metric and self.goal is not None and "goal" not in settings:
            raise InputError(
                f"the problem's goal={self.goal:g} applies to goal_metric={self.goal_metric}; "
                f"give a goal for {settings['goal_metric']} too",
                "goal_metric",
            )
        if settings.keys() & {"max_evals", "max_epochs"}:
            self.max_evals = self.max_epochs = None
        vars(self).update(settings)
        if self.hidden == "auto":
            self.hidden = round(math.sqrt(self.x.shape[1] * self.y.shape[1]))
        self._validate_size()
        if self.goal_metric == "misclassified":
            self._validate_classification()

    def _validate_size(self) -> None:
        for size, limit, unit in (
            (self.weight_count, MAX_WEIGHTS, "weights"),
            (
                self.pattern_count * sum(self.shape),
                MAX_ACTIVATIONS,
                "activations over all patterns",
            ),
        ):
            if size > limit:
                cause = f"a {self._format_shape()} has {size:,} {unit}"
                raise InputError(f"{cause}, above the limit of {limit:,}; reduce hidden", "hidden")

    def _validate_classification(self) -> None:
        if self.goal is not None and self.goal > 1:
            message = f"goal must be a misclassified fraction from 0 to 1; found {self.goal:g}"
            raise InputError(message, "goal")
        if self.y.shape[1] == 1 and not np.isin(self.y, (self.y.min(), self.y.max())).all():
            raise InputError(
                "goal_metric misclassified needs classes, but the only column of y has more than "
                "two values; use sse, or pass one column per class",
                "goal_metric",
            )
