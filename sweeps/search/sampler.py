"""The interface to Optuna, which proposes values and ranks their importance."""

import json
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, CmaEsSampler, QMCSampler, RandomSampler, TPESampler
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from sweeps.core.search_records import SEARCH_STREAM, Range, SearchRecord, Trial
from sweeps.search.evaluation import Evaluation, ModelData
from sweeps.search.gaussian_process.optimizer import INITIAL_TRIALS
from sweeps.search.gaussian_process.optuna_sampler import (
    RUNS_ATTRIBUTE,
    GaussianProcessSampler,
    describe_runs,
)
from sweeps.search.scalable_tpe import ScalableTPESampler
from sweeps.search.search_space import Configuration, round_value
from sweeps.search.search_spec import Search

_MIN_TRIALS_FOR_IMPORTANCE = 20
_MIN_WARM_START_TRIALS = 10
"""CMA-ES starts from the best tenth of the known trials."""


@dataclass(frozen=True)
class Proposal:
    values: Configuration
    """Empty for the baseline, which each problem completes with its own defaults."""
    stream: int = SEARCH_STREAM
    optuna_trial: optuna.Trial | None = None
    """None unless the sampler proposed it."""


class Sampler:
    """Equal sequences of asks and tells give equal proposals, so a search resumes by replay."""

    def __init__(self, search: Search, seed: int) -> None:
        self._search, self._seed = search, seed % 2**32
        self._ask_count = 0
        self._distributions = _create_distributions(search.ranges)
        self._model = self._create_model() if search.has_model else None
        with silence_optuna():
            self._study = optuna.create_study(directions=["minimize"] * search.metric_count)

    def ask(self) -> Proposal:
        """Return the next proposal, which `tell` or `discard` must end."""
        with silence_optuna():
            self._study.sampler = self._select_sampler()
            self._ask_count += 1
            trial = self._study.ask()
            values = self._search.space.build_configuration(
                lambda name, bounds: round_value(_suggest_value(trial, name, bounds), bounds)
            )
        return Proposal(values, optuna_trial=trial)

    def discard(self, proposal: Proposal) -> None:
        """End a `proposal` that will not run."""
        assert proposal.optuna_trial
        state = TrialState.PRUNED if self._model else TrialState.FAIL  # to a model, a crash
        with silence_optuna():
            self._study.tell(proposal.optuna_trial, state=state)

    def tell(self, proposal: Proposal, evaluation: Evaluation, data: ModelData | None) -> None:
        """Record the `evaluation` of `proposal`, whether or not the sampler proposed it.

        A search with a model must supply the `data` for it.
        """
        losses, attributes = evaluation.losses, {}
        if self._search.sampler == "cmaes" and not evaluation.is_feasible:  # it has no constraints
            losses = (math.inf,)
        excesses = data.excesses if data else evaluation.violations
        constraints = {str(index): value for index, value in enumerate(excesses)}
        if data:
            attributes[RUNS_ATTRIBUTE] = describe_runs(proposal.stream, data.values, data.successes)
        elif evaluation.failure_count:  # samplers ignore trials in the state FAIL
            constraints["failed"] = math.inf
        with silence_optuna():
            if trial := proposal.optuna_trial:
                for name, value in constraints.items():
                    trial.set_constraint(name, value)
                for name, runs in attributes.items():
                    trial.set_user_attr(name, runs)
                self._study.tell(trial, losses)
            else:
                options = {"values": losses, "constraints": constraints, "user_attrs": attributes}
                self._study.add_trial(_create_trial(proposal.values, self._distributions, options))

    def recommend_values(self) -> Configuration | None:
        """Return the model's best configuration, or None if no run has succeeded."""
        assert self._model
        if (best := self._model.recommend_values(self._study)) is None:
            return None
        values = {name: round_value(best[name], self._search.ranges[name]) for name in best}
        return values if values in self._search.space else None

    def select_configuration(self, configurations: list[Configuration]) -> int | None:
        """Return the index of the model's best of `configurations`; None if all seem infeasible."""
        assert self._model
        return self._model.select_values(self._study, configurations)

    def compute_importances(self) -> dict[str, float]:
        """Return each setting's importance for the first loss; none with too little data."""
        trials = self._get_finite_trials()
        is_flat = len({trial.values[0] for trial in trials}) < 3
        if len(self._distributions) < 2 or len(trials) < _MIN_TRIALS_FOR_IMPORTANCE or is_flat:
            return {}
        target = (lambda trial: trial.values[0]) if self._search.metric_count > 1 else None
        with silence_optuna():
            importances = optuna.importance.get_param_importances(self._study, target=target)
        return {name: float(importance) for name, importance in importances.items()}

    def _get_finite_trials(self) -> list[FrozenTrial]:
        trials = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return [trial for trial in trials if math.isfinite(trial.values[0])]

    def _create_model(self) -> GaussianProcessSampler:
        search, space = self._search, self._search.space
        objective = search.study_objective
        is_cost = objective.metrics[0].is_per_success if objective else search.objective == "cost"
        return GaussianProcessSampler(
            self._seed,
            self._distributions,
            is_active=space.is_active if space.has_rules else None,
            is_forbidden=space.is_forbidden if space.has_rules else None,
            is_cost_per_success=is_cost,
            min_success=search.min_success if is_cost else 0.0,  # otherwise it is a constraint
            confirmation_replicas=search.confirmation_replicas,
        )

    def _select_sampler(self) -> BaseSampler:
        """With a raced training objective, TPE makes every second of a model's later proposals.

        It follows the errors while no run succeeds, and refines the best trials for the finalists,
        whose differences are too small for the model to resolve.
        """
        is_shared = self._search.final_replicas and not self._search.study_objective
        is_tpe_turn = is_shared and self._ask_count >= INITIAL_TRIALS and self._ask_count % 2
        return self._model if self._model and not is_tpe_turn else self._builtin_sampler

    @cached_property
    def _builtin_sampler(self) -> BaseSampler:
        """One of Optuna's, created on first use so that CMA-ES starts from the known trials."""
        search, seed = self._search, self._seed
        match search.sampler:
            case "random":
                return RandomSampler(seed)
            case "quasi-random":
                return QMCSampler(scramble=True, seed=seed)
            case "cmaes":
                return CmaEsSampler(seed=seed, source_trials=self._list_warm_start_trials())
        if search.study_objective:
            return ScalableTPESampler(seed)
        return TPESampler(seed=seed, multivariate=True, constant_liar=True)

    def _list_warm_start_trials(self) -> list[FrozenTrial] | None:
        """Return the known trials, reduced to the numeric settings that all of them have."""
        trials = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        numeric = {
            name: distribution
            for name, distribution in optuna.search_space.intersection_search_space(trials).items()
            if not (isinstance(distribution, CategoricalDistribution) or distribution.single())
        }
        if len(trials) < _MIN_WARM_START_TRIALS:
            return None
        return [_create_trial(t.params, numeric, {"value": t.value}) for t in trials]


def serialize_journal(searches: list[SearchRecord]) -> bytes:
    """Return the trials of `searches` as a journal file, which optuna-dashboard opens."""
    backend = _MemoryJournalBackend()
    storage = JournalStorage(backend)
    with silence_optuna():
        for search in searches:
            study = optuna.create_study(storage=storage, study_name=search.title)
            distributions = _create_distributions(search.ranges)
            study.add_trials(_export_trial(t, search.ranges, distributions) for t in search.trials)
    return "".join(f"{json.dumps(log)}\n" for log in backend.logs).encode()


class _MemoryJournalBackend(BaseJournalBackend):
    """Optuna's file backend syncs the disk for every line, and a partial line corrupts its file."""

    def __init__(self) -> None:
        self.logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += logs


def _create_distributions(ranges: dict[str, Range]) -> dict[str, BaseDistribution]:
    return {name: _create_distribution(bounds) for name, bounds in ranges.items()}


def _create_distribution(bounds: Range) -> BaseDistribution:
    if bounds.choices is not None:
        return CategoricalDistribution(bounds.choices)
    if bounds.is_whole:
        return IntDistribution(int(bounds.low), int(bounds.high), bounds.log, int(bounds.step or 1))
    return FloatDistribution(bounds.low, bounds.high, bounds.log, bounds.step)


def _suggest_value(trial: optuna.Trial, name: str, bounds: Range) -> Any:
    if bounds.choices is not None:
        return trial.suggest_categorical(name, bounds.choices)
    if bounds.is_whole:
        low, high, step = int(bounds.low), int(bounds.high), int(bounds.step or 1)
        return trial.suggest_int(name, low, high, step=step, log=bounds.log)
    return trial.suggest_float(name, bounds.low, bounds.high, step=bounds.step, log=bounds.log)


def _create_trial(
    values: Configuration, distributions: dict[str, BaseDistribution], options: dict[str, Any]
) -> FrozenTrial:
    """Return a trial of those `values` that have `distributions`, with `create_trial`'s options."""
    params = {name: value for name, value in values.items() if name in distributions}
    return create_trial(
        params=params, distributions={name: distributions[name] for name in params}, **options
    )


def _export_trial(
    trial: Trial, ranges: dict[str, Range], distributions: dict[str, BaseDistribution]
) -> FrozenTrial:
    """Convert `trial`. A default outside its range becomes an attribute, as Optuna rejects it."""
    inside = {name: value for name, value in trial.values.items() if value in ranges[name]}
    outside = {name: value for name, value in trial.values.items() if name not in inside}
    options: dict[str, Any] = {
        "user_attrs": {"replicas": trial.replicas} | trial.measures | outside,
        "constraints": None if trial.is_feasible else {"constraints": 1.0},
    }
    options |= {"state": TrialState.FAIL} if trial.failure_count else {"value": trial.score}
    if trial.pruned_step is not None:
        options["state"] = TrialState.PRUNED
        options["user_attrs"] |= {"pruned_step": trial.pruned_step}
    return _create_trial(inside, distributions, options)


@contextmanager
def silence_optuna() -> Iterator[None]:
    """Suppress Optuna's log messages and warnings in the block."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # some features are marked experimental
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
