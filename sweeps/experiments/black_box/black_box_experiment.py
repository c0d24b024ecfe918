"""What the experiments of a function and of a command have in common."""

import copy
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import Value
from sweeps.core.cells import Cell, Origin, Targets, encode_canonical_json
from sweeps.core.experiment import ReplicaBatch, Resources, RunContext
from sweeps.core.metric import Metric
from sweeps.core.objective import create_mean_metric
from sweeps.experiments.plugins.modules import ModuleFile

DEFAULT_REPLICAS = 10
ESTIMATED_SECONDS = 5.0
"""The time of a run, until one has been measured."""
OBJECT_KEY = "$object"
"""The only key of the JSON object that stands for an entry of `BlackBoxExperiment.objects`."""


@dataclass(frozen=True)
class ProblemInstance:
    """The `InputData` of a run: the name or the mapping of its `problem` entry."""

    value: Any
    nbytes: int = 0

    @property
    def data_digest(self) -> str:
        return hashlib.sha256(encode_canonical_json(self.value).encode()).hexdigest()


@dataclass(frozen=True)
class BlackBoxExperiment:
    """On its own, it describes a stored cell. Its subclasses can also run one."""

    name: str
    origin: Origin
    resources: Resources = field(default_factory=lambda: Resources(is_isolated=True))
    objects: dict[str, Any] = field(default_factory=dict)
    """By label, the parameter values that JSON cannot hold."""
    dependencies: tuple[str, ...] = ()
    """The absolute paths and globs of the files that its results depend on."""

    @property
    def defaults(self) -> dict[str, Any]:
        """The value that the code uses for each parameter that is not passed, where known."""
        return {}

    @property
    def module_files(self) -> dict[str, ModuleFile]:
        """By module name, the Python files that `origin.digest` covers."""
        return {}

    def check_parameters(self, names: list[str], conditional_names: list[str]) -> None:
        """Raise InputError, with the `setting` at fault, unless the code takes just `names`.

        Of those, `conditional_names` are passed only to some runs.
        """

    def check_problem(self, problem: Any) -> None:
        """Raise InputError unless the code takes `problem`: a name, a mapping, or None for none."""

    def compute_cache_key(self, data_digest: str, settings: dict[str, Value], stream: int) -> str:
        """Unlike a network's key, it omits no setting and outlives a change of our numerics."""
        code = self.name, self.origin.kind, self.origin.digest, self.origin.inputs
        identity = encode_canonical_json([*code, data_digest, settings, stream])
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    def get_resources(self, cell: Cell) -> Resources:
        return self.resources

    def get_metrics(self, cell: Cell, targets: Targets | None) -> list[Metric]:
        return [create_mean_metric("seconds", "minimize")]

    def run_replicas(self, cell: Cell, indices: range, context: RunContext) -> ReplicaBatch:
        raise InputError(f"{self.name} can run only in a study; run the study again")

    def get_arguments(self, cell: Cell) -> dict[str, Any]:
        """Return the active parameters of `cell`, under their dotted names."""
        return dict(self.decode_value(cell.arguments, lambda key: copy.deepcopy(self.objects[key])))

    @classmethod
    def decode_value(cls, value: Any, load_object: Callable[[str], Any]) -> Any:
        """Return a copy of the JSON `value`, with `load_object(label)` for each object's label."""
        if isinstance(value, list):
            return [cls.decode_value(item, load_object) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() == {OBJECT_KEY}:
            return load_object(value[OBJECT_KEY])
        return {key: cls.decode_value(item, load_object) for key, item in value.items()}
