"""The ranges and results of a search. These field names are serialized in the manifest."""

import math
from dataclasses import dataclass, field

from lrtrain.core.parameters import Value
from sweeps.core.pruning_rules import PruningRule

SEARCH_STREAM, FINAL_STREAM = 1, 2
"""The seed streams of the first trials and of the finalists, in a search's first repeat."""
STREAMS_PER_REPEAT = 1_000_000
"""What each further repeat adds to the seed streams that it selects on."""
CONSTANT_OBJECTIVE = "The objective never varied."
"""The warning that marks a search whose trials all tie."""
STUDY_OBJECTIVE = "metrics"
"""The `SearchRecord.objective` of a search for its study's `StudyObjective`."""
GP_SAMPLER = "gp"
"""The name of the Gaussian process sampler."""
MAX_TRIALS = 100_000
_EDGE_FRACTION = 0.02
_STEP_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Range:
    """The searched values of a setting: from `low` to `high`, or among `choices`."""

    low: float = 0.0
    high: float = 0.0
    log: bool = False
    is_whole: bool = False
    choices: list[Value] | None = None
    step: float | None = None

    def __contains__(self, value: Value) -> bool:
        if self.choices is not None:
            return value in self.choices
        if not (isinstance(value, int | float) and self.low <= value <= self.high):
            return False
        step = self.step or self.is_whole
        return not step or abs(math.remainder(value - self.low, step)) < _STEP_TOLERANCE * step

    def find_edge(self, value: Value) -> float | None:
        """Return the bound of the range that `value` is at or close to, or None."""
        if self.choices is not None or not isinstance(value, int | float):
            return None
        scale = math.log if self.log else float
        position = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        if position <= _EDGE_FRACTION:
            return self.low
        return self.high if position >= 1 - _EDGE_FRACTION else None


@dataclass(frozen=True)
class Trial:
    number: int
    values: dict[str, Value]
    cells: list[str]
    """The key of its cell on each problem."""
    replicas: int
    """The number that it ran before it was eliminated or completed."""
    score: float
    """The value reported to the sampler. Lower is better, and a failed trial's is infinite.

    Under a `StudyObjective` it is the first metric, negated if that is maximised.
    """
    measures: dict[str, float]
    """Its success rate and expected cost, or its error, where they are finite.

    Under a `StudyObjective`, the mean of each metric over its completed runs, by name.
    """
    failure_count: int = 0
    is_feasible: bool = True
    """Whether it met the constraints of a `StudyObjective`."""
    stream: int = SEARCH_STREAM
    """Its seed stream, as in the first repeat. FINAL_STREAM marks a model's recommendation."""
    pruning_rule: PruningRule | None = None
    pruned_step: int | None = None
    """If it was pruned, at which step. Then `score` is imputed, and `measures` are last reports."""

    @property
    def is_pruned(self) -> bool:
        return self.pruned_step is not None

    @property
    def sort_key(self) -> tuple[bool, bool, bool, float]:
        """Feasible trials come first, then infeasible, pruned and failed ones."""
        return bool(self.failure_count), self.is_pruned, not self.is_feasible, self.score


@dataclass(frozen=True)
class Gain:
    """The defaults' cost or error over the winner's, or the rise in the success rate.

    Each number is None where it is infinite or undefined.
    """

    value: float | None
    low: float | None
    high: float | None
    is_significant: bool


@dataclass(frozen=True)
class SearchRecord:
    title: str
    objective: str
    ranges: dict[str, Range]
    trials: list[Trial]
    winner: int | None
    gain: Gain | None
    """The gain over all problems."""
    gains: dict[str, Gain]
    """The gain of each tuned cell, by key."""
    importances: dict[str, float]
    warnings: list[str]
    planned_trials: int | None = None
    """While the search is unfinished, the number of trials requested."""
    has_baseline: bool = True
    """If so, it is trial 0. If not, there is no gain, and each of `gains` has no values."""
    front: list[int] = field(default_factory=list)
    """With several objectives, the trials that were confirmed as a Pareto front."""
    inherited_count: int = 0
    """The number of leading trials that were kept when the ranges or options last changed."""
    elapsed_seconds: float | None = None
    """With a `timeout`, the time that the trials have taken in all runs."""
    is_aborted: bool = False
    """Whether failed trials ended it unfinished. The next run tries their runs again."""
    sampler: str | None = None
    """The sampler that ran, never "auto". None in a record of version 0.3.0."""
    repeat: int = 0
    """Its index among the independent searches that `repeats` requests."""
    is_reported: bool = True
    """False for a finished repeat other than the median one. It has no `gains` and no cell."""
    winner_keys: dict[str, list[str]] = field(default_factory=dict)
    """By the key of each tuned cell, those of all repeats' winners. The gains are over these."""
    winner_measures: dict[str, float] = field(default_factory=dict)
    """The winner's `Trial.measures` in the confirmation."""
    test_keys: list[str] = field(default_factory=list)
    """The keys of the tuned cells on the `test_problems`."""
    test_gain: Gain | None = None
    """The gain over all `test_problems`."""
    events: list[int] = field(default_factory=list)
    """If it is asynchronous, the trial number of each event, in order.

    A number first appears when its trial is proposed, and again when a round of its runs is read.
    """

    @property
    def is_unfinished(self) -> bool:
        return self.planned_trials is not None

    @property
    def shared_title(self) -> str:
        """The title without the suffix that distinguishes the repeats of a search."""
        return self.title.removesuffix(format_repeat_suffix(self.repeat))

    @property
    def is_baseline_best(self) -> bool:
        """Whether it found no gain, and so kept its baseline."""
        return self.has_baseline and self.winner == 0 and len(self.front) < 2

    @property
    def is_objective_constant(self) -> bool:
        return CONSTANT_OBJECTIVE in self.warnings


def format_repeat_suffix(repeat: int) -> str:
    """Return the end of the title of a search's `repeat`. The first repeat has none."""
    return f", repeat {repeat}" if repeat else ""
