"""The protocol of a study's grids: one trainer, function or command on one problem."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, Self

from lrtrain.core.parameters import Value
from sweeps.core.cells import Cell
from sweeps.core.experiment import Experiment, ExperimentInputs
from sweeps.core.search_records import Range
from sweeps.experiments.plugins.history import InputHistory
from sweeps.study.document import Item


class GridEntry(Protocol):
    """An entry of `trainers`. The grids of one entry share it, and it is hashed by identity."""

    @property
    def item(self) -> Item: ...

    def apply_history(self, history: InputHistory) -> Self:
        """Return it with the keys under which `history` has its current inputs."""


class Grid(Protocol):
    """Points are the combinations of fixed values. Each is a cell, or a search if it has ranges."""

    @property
    def trainer(self) -> GridEntry: ...

    @property
    def experiment(self) -> Experiment: ...

    @property
    def ranges(self) -> dict[str, Range]:
        """The searched settings. Each follows those that its condition names."""

    @property
    def items(self) -> dict[str, Item]:
        """Where each setting is stated."""

    def iterate_points(self) -> Iterator[dict[str, Value]]:
        """Yield each allowed combination of the values that are not searched."""

    def get_baseline(self, point: dict[str, Value]) -> dict[str, Value] | None:
        """Return the searched values that give the defaults at `point`, or None if none do.

        They may lie outside the ranges. A searched setting that `point` has is left out.
        """

    @property
    def has_rules(self) -> bool:
        """Whether any setting has a condition, or any combination is forbidden."""

    def is_active(self, name: str, values: dict[str, Value]) -> bool:
        """Return whether `values`, a point and searched values, meet the condition of `name`."""

    def is_forbidden(self, values: dict[str, Value]) -> bool:
        """Return whether `values`, a point and searched values, hold a forbidden combination."""

    def is_problem_setting(self, name: str) -> bool:
        """Return whether a search across problems spans the values of the setting `name`."""

    def parse_trial(self, item: Item) -> dict[str, Value]:
        """Return the searched values that `item` gives, or raise InputError if out of range."""

    def replace_problems(self, item: Item) -> Sequence["Grid"]:
        """Return this grid on each problem that `item` names, or raise InputError."""

    def create_cell(self, point: dict[str, Any], inputs: ExperimentInputs, stream: int = 0) -> Cell:
        """Return the cell of the active settings of `point` on `stream`, and add it to `inputs`.

        Raise InputError if they are invalid.
        """
