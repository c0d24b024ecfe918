"""Rows of inputs and targets as they were read, before any split, encoding or scaling."""

import hashlib
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.core.cells import Targets, encode_canonical_json

UNSEEN = -1.0
"""The code of a category that is not among its input's levels."""


@dataclass(frozen=True)
class Input:
    name: str
    levels: list[str] | None = None
    """The categories, sorted. None for a number."""


@dataclass(frozen=True)
class ImageFormat:
    """The conversion of an image to a row."""

    features: str
    """`pixels` or `texture`."""
    width: int
    height: int


@dataclass(frozen=True)
class Description:
    """The meaning of the columns, which suffices to read new rows in the same way."""

    inputs: list[Input]
    targets: list[str]
    classes: list[str]
    """Empty for regression. Of two classes, the second is the positive one."""
    images: ImageFormat | None = None


@dataclass(frozen=True)
class Notation:
    """How the inputs were written, by name. Rows to predict are read in the same way."""

    units: dict[str, str] = field(default_factory=dict)
    """An input of plain numbers has no entry."""
    missing_values: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class TimeColumn:
    name: str
    times: Floats
    """One value per row, in any unit, or NaN where it is unknown."""


@dataclass(frozen=True, eq=False)
class Dataset:
    description: Description
    x: Floats
    """One column per input. A category is its index in `levels`, and a missing cell is NaN."""
    y: Floats
    """One column per target, with nothing missing. A class is its index in `classes`."""
    groups: Integers | None = None
    """Each row's group id. No split separates a group."""
    notes: list[str] = field(default_factory=list)
    """Lines for the user: the task, each column's role, and what was left out and why."""
    omissions: list[str] = field(default_factory=list)
    """The `notes` on what was left out without the user's request."""
    notation: Notation = field(default_factory=Notation)
    time_columns: list[TimeColumn] = field(default_factory=list)

    @cached_property
    def data_digest(self) -> str:
        """A digest of all that a replica depends on: not `notation` or `time_columns`."""
        digest = hashlib.sha256(encode_canonical_json(asdict(self.description)).encode())
        for array in (self.x, self.y, self.groups):
            if array is not None:
                digest.update(array.tobytes())
        return digest.hexdigest()

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + self.y.nbytes

    @property
    def targets(self) -> Targets:
        return Targets(self.description.targets, self.description.classes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dataset) and self._identity == other._identity

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        times = [(c.name, hashlib.sha256(c.times.tobytes()).digest()) for c in self.time_columns]
        return self.data_digest, self.notation, times

    def __hash__(self) -> int:
        return hash(self.data_digest)


@dataclass(frozen=True)
class NewRows:
    """Rows to predict."""

    x: Floats
    """As in `Dataset`, with `UNSEEN` for a new category."""
    passthrough_columns: dict[str, Any]
    """Arrow arrays of the columns that are neither inputs nor targets, such as ids."""
    is_empty: NDArray[np.bool_]
    """The mask of the rows without any value."""
