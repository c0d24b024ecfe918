"""A study, resolved into cells. The fields of these classes are the format of `study.json`."""

import hashlib
import json
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lrtrain.core.parameters import Value
from lrtrain.core.runs import NUMERICS_VERSION
from sweeps.core.objective import StudyObjective
from sweeps.core.pruning_rules import PruningRule
from sweeps.core.search_records import SearchRecord

COMPARISON_SETTINGS = ("goal", "goal_metric", "test", "folds", "split_seed", "outliers")
"""Cells that differ in one of these have different tasks, and are never ranked together."""
NO_PROBLEM = "standalone"
"""The `Cell.problem` of a function that takes no network."""

_IMPLICIT_SETTINGS = {"coordinate": "cyclic", "target_scale": "linear"}
"""The value of each setting before it existed. Keys omit it, so that stored keys stay valid."""


@dataclass(frozen=True)
class Origin:
    """Identifies the code of a plug-in trainer."""

    file: str | None
    """None if it was declared in Python."""
    digest: str
    is_python: bool = False
    """Whether it is a Python function, rather than a compiled rule."""
    cpus: float = 1
    gpus: float = 0
    inputs: str | None = None
    """Identifies a Python trainer's files and libraries, or the values that a rule reads."""
    working_directory: str | None = None
    """Where the replicas of a Python trainer start. It is not part of a key."""
    kind: Literal["function", "command"] | None = None
    """None for a decorated plug-in."""


type ExperimentKey = tuple[str, Origin | None]


@dataclass(frozen=True)
class Cell:
    """One trainer on one problem, with one value of every setting."""

    key: str
    problem: str
    data: str
    """The digest of the patterns and targets."""
    trainer: str
    settings: dict[str, Value]
    stream: int
    """The stream of seeds. Reported cells use stream 0, on which no search selects."""
    weights: int
    replicas: int
    label: str | None
    problem_label: str | None
    given: list[str]
    """The settings that the study states or searches, as opposed to defaults."""
    tuned: bool = False
    plugin: Origin | None = None
    problem_file: str | None = None
    """The file of a plug-in problem."""
    arguments: dict[str, Any] | None = None
    """For a function or a command, its active parameters as JSON, under the user's dotted names."""
    pruning_rule: PruningRule | None = None
    """For a trial, the rule that may end its replica 0."""

    @property
    def identity(self) -> Hashable:
        """What distinguishes the cell in its study, where several cells may have one `key`."""
        labels = self.problem_title, self.trainer_title
        return self.key, self.tuned, self.replicas, *labels, *self.given

    @property
    def experiment_key(self) -> ExperimentKey:
        return self.trainer, self.plugin

    @property
    def has_network(self) -> bool:
        """Whether it trains a network. A function that takes none defines its own success."""
        return self.problem != NO_PROBLEM and not self.is_black_box

    @property
    def is_black_box(self) -> bool:
        """Whether it runs a `function` or a `command`, whose settings have the user's meanings."""
        return self.arguments is not None

    @property
    def trainer_title(self) -> str:
        return self.label or self.trainer

    @property
    def problem_title(self) -> str:
        return self.problem_label or self.problem


@dataclass(frozen=True)
class Targets:
    """What a data set predicts."""

    names: list[str]
    classes: list[str]
    """Empty for regression."""


@dataclass(frozen=True)
class Study:
    name: str
    description: str | None
    cells: list[Cell]
    """The reported cells. Where a search found no gain, two have the same key."""
    targets: dict[str, Targets]
    """By data digest, for the cells on data sets."""
    source: str | None
    """The text of the study file, if there was one."""
    overrides: list[str]
    """Each as KEY=VALUE."""
    searches: list[SearchRecord] = field(default_factory=list)
    objective: StudyObjective | None = None

    @property
    def replica_count(self) -> int:
        return sum(cell.replicas for cell in self.cells)

    def find_repeat_winners(self) -> dict[str, list[Cell]]:
        """Return, by each tuned cell's key, copies of it with the keys of its repeats' winners."""
        keys = {k: v for search in self.searches for k, v in search.winner_keys.items()}
        return {
            cell.key: [replace(cell, key=key) for key in keys[cell.key]]
            for cell in self.cells
            if cell.tuned and cell.key in keys
        }


def compute_cell_key(
    data_digest: str, trainer: str, settings: dict[str, Value], stream: int, *revisions: object
) -> str:
    """Return a digest of all that a replica's result depends on, apart from its index.

    That is `data_digest`, `trainer`, `settings`, the seed `stream`, and the `revisions` of the code
    and its inputs. An empty revision is omitted.
    """
    explicit = {n: v for n, v in settings.items() if (n, v) not in _IMPLICIT_SETTINGS.items()}
    identity = [NUMERICS_VERSION, data_digest, trainer, explicit, stream, *filter(None, revisions)]
    return hashlib.sha256(encode_canonical_json(identity).encode()).hexdigest()[:16]


def attach_pruning_rule(cell: Cell, rule: PruningRule) -> Cell:
    """Return `cell` under `rule`. Its key covers the rule, so no other cell reuses a pruned run."""
    digest = hashlib.sha256(encode_canonical_json(vars(rule)).encode()).hexdigest()[:8]
    return replace(cell, key=f"{cell.key}-{digest}", pruning_rule=rule)


def get_unpruned_key(key: str) -> str:
    """Return the key that the cell with `key` has without a pruning rule."""
    return key.partition("-")[0]


def encode_canonical_json(value: Any) -> str:
    """Return `value` as compact JSON with sorted keys. Raise ValueError if it holds a NaN."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)


def deduplicate_cells(cells: list[Cell]) -> list[Cell]:
    """Return one of `cells` for each key: the first of those with the most replicas."""
    by_key: dict[str, Cell] = {}
    for cell in cells:
        if cell.key not in by_key or cell.replicas > by_key[cell.key].replicas:
            by_key[cell.key] = cell
    return list(by_key.values())


def group_by_task(cells: list[Cell]) -> list[list[Cell]]:
    """Return `cells` in groups that have the same problem and task."""
    groups: dict[tuple[Value, ...], list[Cell]] = {}
    for cell in cells:
        if cell.is_black_box:
            groups.setdefault((cell.problem_title, cell.data), []).append(cell)
            continue
        # Two tables are two tasks. A directory of images is one task, with a digest for each size.
        rows = cell.data if "test" in cell.settings and "features" not in cell.settings else None
        task = (cell.problem_title, rows, *map(cell.settings.get, COMPARISON_SETTINGS))
        groups.setdefault(task, []).append(cell)
    return list(groups.values())


def find_varying_settings(cells: list[Cell]) -> list[str]:
    """Return the settings that are stated for any of `cells` and have several values among them."""
    return [
        name
        for name in dict.fromkeys(name for cell in cells for name in cell.given)
        if len({cell.settings[name] for cell in cells if name in cell.settings}) > 1
    ]


def format_value(value: Value) -> str:
    """Return `value` as it is written in a study file."""
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
