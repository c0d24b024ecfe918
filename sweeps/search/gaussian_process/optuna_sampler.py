"""The Gaussian process as an Optuna sampler."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from optuna import Study, Trial
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from sweeps.core.search_records import Range
from sweeps.search.gaussian_process.conditions import infer_conditions
from sweeps.search.gaussian_process.observations import Observation
from sweeps.search.gaussian_process.optimizer import Optimizer
from sweeps.search.gaussian_process.space import PointSpace, Values
from sweeps.search.gaussian_process.surrogate import SuccessOptions

RUNS_ATTRIBUTE = "runs"


def describe_runs(
    seed_group: int, values: ArrayLike, successes: ArrayLike = True
) -> dict[str, Any]:
    """Return the user attribute RUNS_ATTRIBUTE of a trial; see `record_runs` for the arguments."""
    values = np.atleast_2d(np.asarray(values, float))
    if values.ndim > 2 or not values.size:
        raise ValueError(f"values must have the shape (problems, replicas), not {values.shape}")
    successes = np.broadcast_to(np.asarray(successes, bool), values.shape)
    return {"seed_group": seed_group, "values": values.tolist(), "successes": successes.tolist()}


def record_runs(
    trial: Trial, seed_group: int, values: ArrayLike, successes: ArrayLike = True
) -> None:
    """Record the runs of `trial` before it is told, so that they replace its value in the model.

    Args:
        trial: A running trial.
        seed_group: A non-negative number that is equal for trials that ran on the same seeds.
        values: The objective or cost, with a row per problem and a column per replica. NaN marks
            a crash. Every trial of a study must have the same problems.
        successes: Whether each run reached its goal.

    Raises:
        ValueError: `values` is empty, or its shape does not match `successes`.
    """
    trial.set_user_attr(RUNS_ATTRIBUTE, describe_runs(seed_group, values, successes))


class GaussianProcessSampler(BaseSampler):
    """A sampler for one noisy objective. Equal asks and tells give equal proposals.

    Run one replica per trial, give each batch of about four trials a new seed, and take the result
    from `recommend_values`, not from the best trial. `Trial.set_constraint` bounds a mean.

    Args:
        seed: The seed of the proposals.
        space: The distributions, each after those on which it is conditional. By default they and
            their conditions are inferred from the trials.
        is_active: Whether a parameter applies, given the values of the earlier active ones.
        is_forbidden: Whether the values of all active parameters must not be proposed.
        is_cost_per_success: Whether to minimise the recorded values' sum per success, as a
            geometric mean over problems. Otherwise an unsuccessful run is worse than any value.
        min_success: The lowest acceptable success rate on each problem.
        confirmation_replicas: The number of fresh runs over which a recommendation should meet
            the constraints. It changes no proposal.
    """

    def __init__(
        self,
        seed: int,
        space: dict[str, BaseDistribution] | None = None,
        *,
        is_active: Callable[[str, Values], bool] | None = None,
        is_forbidden: Callable[[Values], bool] | None = None,
        is_cost_per_success: bool = False,
        min_success: float = 0.0,
        confirmation_replicas: int | None = None,
    ) -> None:
        if space is None and (is_active or is_forbidden):
            raise ValueError("is_active and is_forbidden require an explicit space")
        if not 0 <= min_success <= 1:
            raise ValueError(f"min_success must be from 0 to 1, not {min_success}")
        self._seed = seed % 2**32
        self._options = SuccessOptions(is_cost_per_success, min_success)
        self._confirmation_replicas = confirmation_replicas
        self._random_sampler = RandomSampler(self._seed)
        self._space, self._is_active, self._is_forbidden = space, is_active, is_forbidden
        self._optimizer: Optimizer | None = None
        self._structure: object = None
        """The distributions and conditions for which `_optimizer` was created."""
        self._observed_numbers: set[int] = set()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Return the explicit space, or every distribution of the finished trials of `study`."""
        if self._space is not None:
            return self._space
        trials = _get_finished_trials(study)
        return {name: d for finished in trials for name, d in finished.distributions.items()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Values:
        """Return the values of the parameters of `search_space` that are active in `trial`."""
        if not search_space:
            return {}
        space, structure = self._create_space(study, search_space)
        if self._optimizer is None or structure != self._structure:
            self._optimizer = Optimizer(space, self._options, self._seed)
            self._structure, self._observed_numbers = structure, set()
        pending = []
        for other in study.get_trials(deepcopy=False):
            if other.number in self._observed_numbers or not other.params:
                continue
            if observation := _create_observation(study, other):
                self._optimizer.add_observation(other.params, observation)
                self._observed_numbers.add(other.number)
            elif other.state.is_finished():
                self._observed_numbers.add(other.number)
            else:
                pending.append(other.params)
        return self._optimizer.propose_values(trial.number, pending)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Return a random value of a parameter that the model did not expect in `trial`."""
        return self._random_sampler.sample_independent(study, trial, param_name, param_distribution)

    def recommend_values(self, study: Study) -> Values | None:
        """Return the best values by the posterior, or None if no run of `study` has succeeded.

        They need not have been run. If no values are probably feasible, they are the most probably
        feasible ones. A call changes no later proposal.
        """
        if (optimizer := self._create_optimizer(study)) is None:
            return None
        return optimizer.recommend_values(self._confirmation_replicas)

    def select_values(self, study: Study, candidates: list[Values]) -> int | None:
        """Return the index of the best of `candidates` by the posterior of `study`.

        Return None if no run has succeeded, or if each candidate is more probably infeasible.
        """
        if (optimizer := self._create_optimizer(study)) is None:
            return None
        return optimizer.select_values(candidates, self._confirmation_replicas)

    def _create_optimizer(self, study: Study) -> Optimizer | None:
        """Return a new optimizer with the observations of `study`, or None without any."""
        if not (trials := _get_finished_trials(study)):
            return None
        space, _ = self._create_space(study, self.infer_relative_search_space(study, trials[-1]))
        optimizer = Optimizer(space, self._options, self._seed)
        for trial in trials:
            if observation := _create_observation(study, trial):
                optimizer.add_observation(trial.params, observation)
        return optimizer

    def _create_space(
        self, study: Study, distributions: dict[str, BaseDistribution]
    ) -> tuple[PointSpace, object]:
        """Return the space of `distributions`, and a value that changes whenever the space does."""
        self._raise_error_if_multi_objective(study)
        ranges = {name: _convert_distribution(d) for name, d in distributions.items()}
        if self._space is not None:
            return PointSpace(ranges, self._is_active, self._is_forbidden), None
        trials = _get_finished_trials(study)
        # A trial that failed or was pruned may have ended before it requested every parameter.
        conditions = infer_conditions(
            ranges, [trial.params for trial in trials if trial.state == TrialState.COMPLETE]
        )

        def is_active(name: str, values: Values) -> bool:
            return name not in conditions or conditions[name].is_met(values)

        return PointSpace(ranges, is_active if conditions else None), (ranges, conditions)


def _get_finished_trials(study: Study) -> list[FrozenTrial]:
    trials = study.get_trials(deepcopy=False)
    return [trial for trial in trials if trial.state.is_finished() and trial.params]


def _convert_distribution(distribution: BaseDistribution) -> Range:
    if isinstance(distribution, CategoricalDistribution):
        choices: list[Any] = list(distribution.choices)
        return Range(choices=choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    is_whole = isinstance(distribution, IntDistribution)
    return Range(
        distribution.low, distribution.high, distribution.log, is_whole, step=distribution.step
    )


def _create_observation(study: Study, trial: FrozenTrial) -> Observation | None:
    """Return None if `trial` is running, or was pruned without a value."""
    if not trial.state.is_finished():
        return None
    runs = trial.user_attrs.get(RUNS_ATTRIBUTE)
    if runs is None:
        if trial.state == TrialState.PRUNED and trial.value is None:
            return None
        runs = describe_runs(-1 - trial.number, np.nan if trial.value is None else trial.value)
    values = (-1 if study.direction == StudyDirection.MAXIMIZE else 1) * np.array(runs["values"])
    return Observation.from_runs(runs["seed_group"], values, runs["successes"], trial.constraints)
