"""Convert between the units of the data and those of the network."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lrtrain.core import blas
from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats, Problem

SCALINGS = ("standard", "shared", "between", "none")
TARGET_SCALES = ("linear", "log")

_OUTPUT_RANGES = {"logistic": (0.0, 1.0), "tanh": (-1.0, 1.0), "relu": (0.0, 1.0)}
_MARGIN = 0.1
"""A bounded unit never reaches its limits, so targets stay this fraction of its range from each."""
_ROUNDING_TOLERANCE = 16 * np.finfo(float).eps
_MAX_LOG = 700.0
"""`exp(_MAX_LOG)` is finite, and `exp(-_MAX_LOG)` is positive."""
_MIN_CONSTANT_FRACTION = 0.9
"""It is below 1 because a split may hold out the remaining rows of a column."""


@dataclass(frozen=True)
class Scaler:
    """Affine maps of inputs and targets. Targets `y` are 2-D: numbers, or one column of labels."""

    x_shift: Floats
    x_scale: Floats
    projection: Floats | None
    y_shift: Floats
    y_scale: Floats
    classes: int
    """The number of classes, or zero for regression."""
    target_scale: str = "linear"
    """With `log`, `y_shift` and `y_scale` apply to the natural logarithm of the targets."""

    @classmethod
    def fit(
        cls,
        x: Floats,
        y: Floats,
        *,
        classes: int,
        output: str,
        counts: Floats | None = None,
        scaling: str = "standard",
        pca: int | None = None,
        target_scale: str = "linear",
    ) -> Self:
        """Return the scaler for `x` and `y`, with the row weights `counts` and `classes` classes.

        Inputs get one of the `SCALINGS` by `scaling`, and are reduced to `pca` components. Targets
        are mapped, on `target_scale`, to the range of the activation `output`. Raises `InputError`
        if the data do not permit `pca` or `target_scale`.
        """
        shift, scale = _compute_moments(x, counts)
        if scaling == "standard":
            # Dividing a sparse indicator by its standard deviation would make it very large.
            low, high = x.min(axis=0), x.max(axis=0)
            scale = np.where(((x == low) | (x == high)).all(axis=0), (high - low) / 2, scale)
        elif scaling == "shared":
            scale = np.full_like(scale, np.sqrt(np.mean(scale**2)))
        elif scaling == "between":
            scale = np.sqrt(scale * np.sqrt(np.mean(scale**2)))
        else:
            shift, scale = np.zeros_like(shift), np.ones_like(scale)
        scale = np.where(scale > 0, scale, 1.0)
        projection = _compute_principal_axes((x - shift) / scale, pca) if pca else None
        if target_scale == "log":
            validate_log_targets(y, classes)
            y = np.log(y)
        y_shift, y_scale = _fit_target_map(y, counts, classes, output)
        return cls(shift, scale, projection, y_shift, y_scale, classes, target_scale)

    def scale_inputs(self, x: Floats) -> Floats:
        """Return the network inputs for the rows `x`."""
        scaled = (x - self.x_shift) / self.x_scale
        if self.projection is None:
            return scaled
        with blas.limit_to_one_thread():
            return scaled @ self.projection

    def build_problem(
        self, x: Floats, y: Floats, counts: Floats | None = None, **settings: Any
    ) -> Problem:
        """Return the problem of the scaled `x` and `y`, with weights `counts` and `settings`."""
        if self.classes:  # targets of 1 and -1 per class; two classes need only one output
            y = np.where(y == np.arange(self.classes == 2, self.classes), 1.0, -1.0)
        if self.target_scale == "log":
            y = np.log(y)
        targets = (y - self.y_shift) / self.y_scale
        return Problem(self.scale_inputs(x), targets, pattern_weights=counts, **settings)

    def unscale_outputs(self, outputs: Floats) -> Floats:
        """Return `outputs` in the targets' units, or as one score per class from about -1 to 1."""
        values = outputs * self.y_scale + self.y_shift
        if self.target_scale == "log":
            return np.exp(values.clip(-_MAX_LOG, _MAX_LOG))
        return np.concatenate([-values, values], axis=-1) if self.classes == 2 else values

    def decode_outputs(self, outputs: Floats) -> Floats:
        """Return `outputs` in the form of `y`: numbers, or one column of class indices."""
        values = self.unscale_outputs(outputs)
        return values.argmax(axis=-1)[..., None].astype(float) if self.classes else values


def validate_log_targets(y: Floats, class_count: int) -> None:
    """Raise `InputError` unless the targets `y` are positive and `class_count` is zero."""
    if class_count or y.min() <= 0:
        actual = "classes" if class_count else f"the value {y.min():g}"
        message = f"target_scale=log needs positive numeric targets; found {actual}"
        raise InputError(message, "target_scale")


def remove_rounding_noise(x: Floats) -> Floats:
    """Return `x` with columns that vary only by rounding (0.3, 0.1 + 0.2) made constant.

    Scaling would amplify that noise. Integers of any size stay distinct, and NaN stays NaN.
    """
    value_counts = np.count_nonzero(~np.isnan(x), axis=0)
    median = np.sort(x, axis=0)[value_counts // 2, np.arange(x.shape[1])]
    is_near = abs(x - median) < np.minimum(_ROUNDING_TOLERANCE * abs(median), 1.0)
    is_constant = is_near.sum(axis=0) >= _MIN_CONSTANT_FRACTION * value_counts
    return np.where(is_near & is_constant, median, x)


def _compute_moments(values: Floats, counts: Floats | None) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation, exact if constant and without overflow."""
    low, span = values.min(axis=0), np.ptp(values, axis=0)
    normalized = (values - low) / np.where(span > 0, span, 1.0)
    mean = np.average(normalized, axis=0, weights=counts)
    normalized -= mean
    variance = np.average(np.square(normalized, out=normalized), axis=0, weights=counts)
    return low + span * mean, span * np.sqrt(variance)


def _fit_target_map(
    y: Floats, counts: Floats | None, classes: int, output: str
) -> tuple[Floats, Floats]:
    low, high = _OUTPUT_RANGES.get(output, (-1.0, 1.0))
    if classes:
        y_low, y_high = np.array([-1.0]), np.array([1.0])
    elif output == "linear":
        mean, deviation = _compute_moments(y, counts)
        y_low, y_high = mean - deviation, mean + deviation
    else:
        y_low, y_high = y.min(axis=0), y.max(axis=0)
        low, high = low + _MARGIN * (high - low), high - _MARGIN * (high - low)
    scale = np.where(y_high > y_low, (y_high - y_low) / (high - low), 1.0)
    return (y_low + y_high) / 2 - scale * (low + high) / 2, scale


def _compute_principal_axes(x: Floats, count: int) -> Floats:
    """Return the leading axes, with a common scale that gives the scores a mean variance of one."""
    if count > min(x.shape):
        raise InputError(
            f"pca is {count}, but {len(x)} training rows of {x.shape[1]} inputs have at most "
            f"{min(x.shape)} components",
            "pca",
        )
    with blas.limit_to_one_thread():
        _, singular_values, axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    deviation = np.sqrt(np.mean(singular_values[:count] ** 2) / len(x))
    return np.array(axes[:count].T / (deviation or 1.0))
