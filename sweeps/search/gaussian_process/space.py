"""The coordinates of parameter values, and the inputs that a Gaussian process sees for them.

A point has a coordinate per parameter: a number's position in [0, 1], a choice's index, or NaN
where the parameter is inactive. Arrays of points have a row for each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.errors import InputError
from lrtrain.core.problem import Floats
from sweeps.core.search_records import Range

type Values = dict[str, Any]

_TREND_VARIANCE = 0.3
"""The prior variance of a bowl around the center, and that of a plane."""
_CLIP_PROBABILITY = 0.5
_MIN_STEP, _MAX_STEP = 0.02, 0.3
_RESAMPLE_PROBABILITY = 0.2
_MAX_DRAW_ROUNDS = 100


@dataclass(frozen=True)
class Inputs:
    """Points as the covariance function reads them."""

    features: Floats
    """The numbers' positions, and one-hot columns that put two choices at distance 1."""
    trends: Floats
    """The basis functions of the prior mean, whose coefficients are standard normal."""

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(self.features[rows], self.trends[rows])

    def __len__(self) -> int:
        return len(self.features)


class PointSpace:
    """The points of `ranges` that `is_active` and `is_forbidden` allow."""

    def __init__(
        self,
        ranges: dict[str, Range],
        is_active: Callable[[str, Values], bool] | None = None,
        is_forbidden: Callable[[Values], bool] | None = None,
    ) -> None:
        self.ranges, self._is_active, self._is_forbidden = ranges, is_active, is_forbidden
        self._choice_counts = np.array([len(r.choices or ()) for r in ranges.values()])
        self.is_categorical = self._choice_counts > 0
        widths = np.maximum(self._choice_counts, 1)
        self.parameter_indices = np.repeat(np.arange(len(ranges)), widths)
        """The parameter to which each feature belongs."""
        self._choice_indices = np.concatenate([np.arange(width) for width in widths])

    def encode_values(self, values: Values) -> Floats:
        """Return the point of `values`, in which a missing parameter is inactive."""
        return np.array(
            [
                _encode_value(bounds, values[name]) if name in values else np.nan
                for name, bounds in self.ranges.items()
            ]
        )

    def decode_points(self, points: Floats) -> list[Values]:
        """Return the values of the active parameters at each of `points`."""
        columns = map(_decode_column, self.ranges.values(), np.nan_to_num(points).T)
        return [
            {name: v for name, v, is_set in zip(self.ranges, row, mask, strict=True) if is_set}
            for row, mask in zip(zip(*columns, strict=True), np.isfinite(points), strict=True)
        ]

    def compute_inputs(self, points: Floats) -> Inputs:
        """Return the inputs of the covariance function at `points`."""
        columns = points[:, self.parameter_indices]
        features = np.where(
            self.is_categorical[self.parameter_indices],
            (columns == self._choice_indices) * 0.5**0.5,
            np.where(np.isnan(columns), 0.5, columns),
        )
        offsets = points[:, ~self.is_categorical] - 0.5
        linear, quadratic = np.nan_to_num([12**0.5 * offsets, 12 * offsets**2 - 1])
        trends = np.column_stack([quadratic.sum(axis=1), linear])
        trends *= (_TREND_VARIANCE / len(self.ranges)) ** 0.5
        return Inputs(features, np.column_stack([np.ones(len(points)), trends]))

    def convert_samples(self, samples: Floats) -> Floats:
        """Return the allowed points among `samples` from the unit cube."""
        return self._repair_points(self._scale_samples(samples))

    def draw_points(self, count: int, rng: np.random.Generator) -> Floats:
        """Return from 1 to `count` uniform points. Raise InputError if all seem forbidden."""
        for _ in range(_MAX_DRAW_ROUNDS):
            if len(points := self.convert_samples(rng.random((count, len(self.ranges))))):
                return points
        raise InputError(
            f"all of {count * _MAX_DRAW_ROUNDS:,} random values of {', '.join(self.ranges)} are "
            "forbidden; forbid fewer combinations, or narrow the ranges"
        )

    def perturb_points(
        self, centers: Floats, count: int, rng: np.random.Generator, scale: float = 1.0
    ) -> Floats:
        """Return up to `count` allowed points near `centers`, with steps multiplied by `scale`."""
        shape = count, len(self.ranges)
        starts = centers[rng.integers(len(centers), size=count)]
        steps = scale * _MIN_STEP * (_MAX_STEP / _MIN_STEP) ** rng.random((count, 1))
        moved = starts + steps * rng.standard_normal(shape)
        # Reflection alone would never reach an optimum at a bound.
        is_clipped = rng.random((count, 1)) < _CLIP_PROBABILITY
        moved = np.where(is_clipped, moved, 1 - np.abs(1 - np.abs(moved))).clip(0, 1)
        is_resampled = self.is_categorical & (rng.random(shape) < _RESAMPLE_PROBABILITY)
        points = np.where(
            is_resampled | np.isnan(starts),
            self._scale_samples(rng.random(shape)),
            np.where(self.is_categorical, starts, moved),
        )
        return self._repair_points(points)

    def _scale_samples(self, samples: Floats) -> Floats:
        return np.where(self.is_categorical, np.floor(samples * self._choice_counts), samples)

    def _repair_points(self, points: Floats) -> Floats:
        """Round `points` to their steps, mask inactive parameters, and drop forbidden points."""
        for index, bounds in enumerate(self.ranges.values()):
            if _get_step(bounds):
                numbers = _compute_numbers(bounds, points[:, index])
                points[:, index] = _compute_positions(bounds, numbers)
        if not (self._is_active or self._is_forbidden):
            return points
        is_allowed = np.ones(len(points), bool)
        for row, all_values in enumerate(self.decode_points(points)):
            values: Values = {}
            for index, (name, value) in enumerate(all_values.items()):
                if self._is_active is None or self._is_active(name, values):
                    values[name] = value
                else:
                    points[row, index] = np.nan
            is_allowed[row] = not (self._is_forbidden and self._is_forbidden(values))
        return points[is_allowed]


def _get_step(bounds: Range) -> float:
    return bounds.step or float(bounds.is_whole)


def _get_limits(bounds: Range) -> tuple[float, float]:
    """Return the scaled numbers at positions 0 and 1, so that each step has a whole interval."""
    low, high = bounds.low - _get_step(bounds) / 2, bounds.high + _get_step(bounds) / 2
    return (np.log(low), np.log(high)) if bounds.log else (low, high)


def _compute_positions(bounds: Range, numbers: Floats) -> Floats:
    low, high = _get_limits(bounds)
    return ((np.log(numbers) if bounds.log else numbers) - low) / ((high - low) or 1)


def _compute_numbers(bounds: Range, positions: Floats) -> Floats:
    low, high = _get_limits(bounds)
    numbers = low + positions * (high - low)
    numbers = np.exp(numbers) if bounds.log else numbers
    if step := _get_step(bounds):
        numbers = bounds.low + step * np.round((numbers - bounds.low) / step)
    return numbers.clip(bounds.low, bounds.high)


def _encode_value(bounds: Range, value: Any) -> float:
    return (
        bounds.choices.index(value) if bounds.choices else float(_compute_positions(bounds, value))
    )


def _decode_column(bounds: Range, coordinates: Floats) -> list[Any]:
    if bounds.choices:
        return [bounds.choices[int(index)] for index in coordinates.tolist()]
    numbers: list[float] = _compute_numbers(bounds, coordinates).tolist()
    if bounds.is_whole:  # a large bound may have been rounded to a float
        return [int(min(max(round(number), bounds.low), bounds.high)) for number in numbers]
    return numbers
