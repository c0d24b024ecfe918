"""The definition of a quantity by which cells are summarised, compared and searched."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lrtrain.core.problem import Floats
from sweeps.core.number_formats import format_duration, format_number, format_significant

type Columns = dict[str, NDArray[Any]]
"""Arrays by name, each with one value per replica."""

_TRANSFORMS: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]] = {
    "identity": (np.positive, np.positive),
    "complement": (np.positive, lambda mean: 1 - mean),
    "root": (np.square, np.sqrt),
    "log": (np.log, np.exp),
}
"""The function applied to each replica's numerator, and the one applied to the quotient."""


@dataclass(frozen=True)
class Metric:
    """The sum of one replica column over the sum of another, under a transform."""

    name: str
    title: str
    numerator: str | None
    denominator: str | None = None
    """A boolean column. For either column, None counts each replica as 1."""
    transform: Literal["identity", "complement", "root", "log"] = "identity"
    direction: Literal["minimize", "maximize"] = "minimize"
    comparison: Literal["ratio", "difference"] = "ratio"
    unit: str = ""
    basis: str = ""
    """What one `unit` counts, where that varies. Values on different bases are not comparable."""

    @property
    def is_per_success(self) -> bool:
        """Whether the metric is an amount per successful replica."""
        return self.denominator == "success"

    @property
    def is_mean(self) -> bool:
        """Whether the metric is a plain mean over replicas, to which t statistics apply."""
        is_plain = self.denominator is None and self.transform == "identity"
        return is_plain and self.comparison == "difference"

    @property
    def sign(self) -> int:
        """The factor under which lower values are better."""
        return 1 if self.direction == "minimize" else -1

    @property
    def neutral(self) -> float:
        """The result of comparing two equal values."""
        return 1.0 if self.comparison == "ratio" else 0.0

    def select_columns(self, columns: Columns) -> tuple[Floats, NDArray[np.bool_]]:
        """Return each replica's untransformed numerator and its denominator, from `columns`."""
        ones = np.ones(len(next(iter(columns.values()))), bool)
        numerators = columns[self.numerator] if self.numerator else ones
        denominators = columns[self.denominator] if self.denominator else ones
        return np.asarray(numerators, float), np.asarray(denominators, bool)

    @np.errstate(all="ignore")
    def transform_numerators(self, numerators: Floats) -> Floats:
        """Return the terms that the replicas with these `numerators` add to the sum."""
        return _TRANSFORMS[self.transform][0](numerators)

    @np.errstate(all="ignore")
    def compute_value(self, numerator_sum: Floats, denominator_sum: ArrayLike) -> Floats:
        """Return the metric for a transformed `numerator_sum` and a `denominator_sum`."""
        return _TRANSFORMS[self.transform][1](np.divide(numerator_sum, denominator_sum))

    @np.errstate(all="ignore")
    def compare_values(self, value: Floats | float, baseline: Floats | float) -> Floats:
        """Return `value` over or minus `baseline`. Equal values tie, even if zero or infinite."""
        operation = np.divide if self.comparison == "ratio" else np.subtract
        return np.where(np.equal(value, baseline), self.neutral, operation(value, baseline))

    def format_value(self, value: float) -> str:
        """Return `value` as text for a table or a finding."""
        if self.is_mean:
            return format_significant(value)
        return format_duration(value) if self.unit == "seconds" else format_number(value)
