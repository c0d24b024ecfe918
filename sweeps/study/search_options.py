"""The options of a study's `search` block."""

from dataclasses import dataclass

from lrtrain.core.parameters import Boolean, Choice, Count, Number, Parameter, index_by_name
from sweeps.core.search_records import GP_SAMPLER, MAX_TRIALS
from sweeps.study.durations import Duration

INITIAL_TRIALS, TEST_PROBLEMS = "initial_trials", "test_problems"


class _Configurations:
    """The domain of `initial_trials`, whose elements a grid validates against its ranges."""

    def parse_value(self, value: object) -> None:
        if not isinstance(value, list | tuple):
            raise ValueError

    def __str__(self) -> str:
        return "a list of mappings, as in [{lr: 0.01}]"


@dataclass(frozen=True)
class _Deferred:
    """The domain of an option that planning validates against the study's grids."""

    description: str

    def parse_value(self, value: object) -> None:
        return None

    def __str__(self) -> str:
        return self.description


SEARCH_OPTIONS = index_by_name(
    Parameter(
        "trials",
        100,
        Count(1, MAX_TRIALS),
        "Settings to try, the baseline included; with max_runs or timeout, no limit by default",
    ),
    Parameter(
        "max_runs", None, Count(1, 10**12), "Replicas in all, with finalists but not confirmation"
    ),
    Parameter("timeout", None, Duration(), "The time after which no further trial starts"),
    Parameter(
        "sampler",
        "auto",
        Choice(("auto", GP_SAMPLER, "tpe", "cmaes", "random", "quasi-random")),
        "How trials are proposed; auto is gp (a Gaussian process), but tpe for several "
        "objectives, and random for a space that the budget covers",
    ),
    Parameter(INITIAL_TRIALS, None, _Configurations(), "Settings to try first"),
    Parameter(
        "concurrency",
        None,
        Count(1, 10_000),
        "The most trials in progress: 8, growing to 32, or if asynchronous 1.5 for each worker",
    ),
    Parameter(
        "asynchronous",
        False,
        Boolean(),
        "Start a trial as soon as any other ends; the trials then depend on timing",
    ),
    Parameter("max_failures", 20, Count(1, MAX_TRIALS), "Consecutive failed trials that end it"),
    Parameter(
        "objective",
        None,
        Choice(("cost", "success", "error")),
        "Expected cost, success rate or cross-validated error; by default cost if there is a goal",
    ),
    Parameter("min_success", 0.0, Number(0, 1), "The success rate that a winner must reach"),
    Parameter(
        "across",
        "none",
        _Deferred("none, problem, a swept setting, or a list of those"),
        "Tune one configuration for all problems, or for all values of a setting",
    ),
    Parameter(
        TEST_PROBLEMS,
        None,
        _Deferred("problems, written as for problem"),
        "Problems on which only the winner and the baseline run; implies across: problem",
    ),
    Parameter(
        "repeats",
        None,
        Count(1, 100),
        "Independent searches behind a verdict: 5 if several compiled trainers are tuned, else 1",
    ),
    Parameter(
        "replicas",
        None,
        Count(1, 10**6),
        "The most that a trial gets: 100, 20 on data, or for your own metric 1 (gp) or 4",
    ),
    Parameter("race", True, Boolean(), "Stop a trial early once it is unlikely to win"),
    Parameter(
        "prune", False, Boolean(), "End a trial's first run when its reports trail the best trials'"
    ),
    Parameter(
        "grace_steps",
        None,
        Count(0, 10**15),
        "With prune, the first step at which a run may end; by default a tenth of the way",
    ),
)
