"""Arithmetic on padded rows of weights."""

from lrtrain.engine.compiler.compilation import kernel
from lrtrain.engine.compiler.memory import Doubles
from lrtrain.engine.compiler.vector import LANES, fma, load, store


@kernel
def set_multiple(out: Doubles, factor: float, row: Doubles, count: int) -> None:
    """Set `out = factor * row`, over `count` values."""
    for j in range(0, count, LANES):
        store(out + j, load(row + j) * factor)


@kernel
def add_multiple(out: Doubles, factor: float, row: Doubles, count: int) -> None:
    """Add `factor * row` to `out`, over `count` values."""
    for j in range(0, count, LANES):
        store(out + j, fma(load(row + j), factor, load(out + j)))


@kernel
def fill_row(out: Doubles, value: float, count: int) -> None:
    """Set `count` values of `out` to `value`."""
    for j in range(0, count, LANES):
        store(out + j, value)
