"""The specification of one search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from sweeps.core.cells import Cell
from sweeps.core.messages import format_count
from sweeps.core.metric import Metric
from sweeps.core.objective import StudyObjective
from sweeps.core.search_records import GP_SAMPLER, MAX_TRIALS, Range, SearchRecord
from sweeps.search.search_space import Configuration, SearchSpace


@dataclass(frozen=True)
class Search:
    """One trainer at one point of its grids, on one problem or across several.

    A field with the name of a search option holds that option, completed with its default.
    """

    title: str
    space: SearchSpace
    defaults: list[Cell]
    """The baseline's cell on each problem, on the study's seed stream. Empty if there is none."""
    seed: int
    problem_count: int
    study_objective: StudyObjective | None
    objective: str
    min_success: float
    sampler: str
    """Never "auto"."""
    is_sampler_automatic: bool
    initial_trials: list[Configuration]
    trials: int
    max_runs: int | None
    timeout: float | None
    max_failures: int
    concurrency: int | None
    asynchronous: bool
    race: bool
    prune: bool
    grace_steps: int | None
    replicas: int
    initial_replicas: int
    """Those of a trial's first round."""
    final_replicas: tuple[int, ...]
    """Those of each round of the finalists. Without any, the model selects the winner."""
    confirmation_replicas: int
    create_cells: Callable[[Configuration, int], list[Cell]]
    """Return one cell per problem, for searched values (none: the baseline) and a seed stream."""
    get_metrics: Callable[[Cell], list[Metric]]
    create_test_cells: Callable[[Configuration], list[Cell]]
    """Return one cell per test problem, for searched values, on the study's seed stream."""
    test_defaults: list[Cell]
    """The baseline's cell on each test problem. Empty if there is no baseline."""
    repeat: int
    """Its index among the `repeats`, whose `seed` and whose streams in `create_cells` differ."""

    @property
    def ranges(self) -> dict[str, Range]:
        return self.space.ranges

    @property
    def baseline_cells(self) -> list[Cell]:
        """The baseline's cells in the confirmation: on the problems, then on the test problems."""
        return self.defaults + self.test_defaults

    @property
    def has_model(self) -> bool:
        """Whether the sampler models the objective, and so recommends the last trial."""
        return self.sampler == GP_SAMPLER

    @property
    def is_legacy(self) -> bool:
        """Whether its trials are those of version 0.3.0: in batches, and all on the same seeds."""
        return not self.study_objective and self.sampler in ("tpe", "quasi-random")

    @property
    def metric_count(self) -> int:
        return len(self.study_objective.metrics) if self.study_objective else 1

    def get_values(self, cells: list[Cell]) -> Configuration:
        """Return the active searched settings of a trial, each from the first of its `cells`."""
        settings = {n: value for cell in reversed(cells) for n, value in cell.settings.items()}
        return {name: settings[name] for name in self.ranges if name in settings}

    def create_record(self) -> SearchRecord:
        """Return the record of the search before its first trial."""
        definition = self.title, self.objective, self.ranges
        state = self.trials, bool(self.defaults)
        record = SearchRecord(*definition, [], None, None, {}, {}, [], *state)
        return replace(record, sampler=self.sampler, repeat=self.repeat)

    def describe_budget(self) -> str:
        """Return the limits that end the search, as in "50 trials or 2:00:00"."""
        is_implied = self.trials == min(self.max_runs or MAX_TRIALS, MAX_TRIALS)
        limits = [
            format_count(self.max_runs, "run") if self.max_runs else "",
            str(timedelta(seconds=round(self.timeout))) if self.timeout else "",
        ]
        trials = [] if is_implied and any(limits) else [format_count(self.trials, "trial")]
        return " or ".join([*trials, *filter(None, limits)])


def describe_searches(searches: Sequence[Search]) -> str:
    """Return the number of `searches`, their repeats and their budget."""
    repeat_count = 1 + max(search.repeat for search in searches)
    count = len(searches) // repeat_count
    repeats = f" of {repeat_count:,} repeats" * (repeat_count > 1)
    budget = searches[0].describe_budget() + " each" * (len(searches) > 1)
    return f"{count:,} search{'es' * (count > 1)}{repeats}, {budget}"
