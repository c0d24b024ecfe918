"""Deriving the rule that may prune a trial's first run from the curves of the best earlier trials.

Optuna's pruners query a shared study at every step, so their decisions depend on timing. Here the
pruner is queried when a trial is proposed, for the worst value that it would accept at each
checkpoint. Those thresholds travel with the run, and are part of its cell's key.
"""

import math
from bisect import bisect_left
from operator import attrgetter

import numpy as np
import optuna
from optuna.trial import TrialState, create_trial

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.core.cells import Cell, attach_pruning_rule, get_unpruned_key
from sweeps.core.experiment import ReportedCurve
from sweeps.core.pruning_rules import PruningRule
from sweeps.core.search_records import Trial
from sweeps.search.racing import RacedTrial
from sweeps.search.sampler import silence_optuna
from sweeps.search.search_spec import Search
from sweeps.store.replica_cache import ReplicaCache

_STARTUP_TRIALS = 4
"""The complete, feasible trials with a curve that must exist before any trial is pruned."""
_MAX_REFERENCE_TRIALS = 5
_REFERENCE_FRACTION = 0.25
"""Of the ended trials, until that gives `_MAX_REFERENCE_TRIALS`."""
_PERCENTILE = 75.0
"""Of the reference trials' runs. Those have different seeds, so it allows for their noise."""
_GRACE_FRACTION, _LAST_CHECKPOINT_FRACTION = 0.1, 0.8
"""Of the reports of a typical reference run."""
_MIN_GRACE_REPORTS = 2
"""A first report may precede all training."""
_CHECKPOINT_GROWTH = 1.5


class TrialPruner:
    """Gives rules to the trials of `search`, whose curves are in `cache`.

    A trial among the `stored` ones keeps the rule that it ran under, so that its runs are reused.
    """

    def __init__(self, search: Search, cache: ReplicaCache, stored: list[Trial]) -> None:
        self._search, self._cache = search, cache
        objective = search.study_objective
        self._metric = objective.metrics[0] if objective and search.prune else None
        self._stored_rules = {
            get_unpruned_key(trial.cells[0]): trial.pruning_rule
            for trial in filter(self._is_reusable, stored)
        }
        self._best_trials: list[RacedTrial] = []
        self._references: list[RacedTrial] = []
        self._rule: PruningRule | None = None
        self._candidate_count = self._ended_count = 0
        self._has_curves = False
        if self._metric:
            cache.curve_names.add(self._metric.name)

    def attach_rule(self, cells: list[Cell]) -> list[Cell]:
        """Return the `cells` of a new trial other than the baseline, with the current rule."""
        rule = self._stored_rules.get(cells[0].key, self._rule)
        return [attach_pruning_rule(cell, rule) for cell in cells] if rule else cells

    def add_trial(self, trial: RacedTrial) -> None:
        """Update the rule with `trial`, which has ended."""
        evaluation = trial.evaluation
        if not self._metric or evaluation.failure_count:
            return
        self._ended_count += 1
        if not self._get_curves(trial):
            return
        self._has_curves = True
        if (
            evaluation.is_feasible
            and not evaluation.is_pruned
            and math.isfinite(evaluation.losses[0])
        ):
            self._candidate_count += 1
            ranked = sorted([*self._best_trials, trial], key=attrgetter("evaluation.sort_key"))
            self._best_trials = ranked[:_MAX_REFERENCE_TRIALS]
        references = self._best_trials[: math.ceil(_REFERENCE_FRACTION * self._ended_count)]
        if self._candidate_count >= _STARTUP_TRIALS and references != self._references:
            self._references, self._rule = references, self._create_rule(references)

    def list_warnings(self) -> list[str]:
        """Return a warning if `prune` is set, and no trial could have been pruned."""
        if not self._metric or self._rule:
            return []
        if not self._has_curves:
            return [
                f"prune had no effect, as no run reported {self._metric.name} at several steps; "
                f"pass it to report, or print it, after each step."
            ]
        if self._references:
            return [
                "prune had no effect, as the runs end too soon after the grace period; report "
                "more steps, or lower grace_steps."
            ]
        return [
            f"prune had no effect, as it first needs {_STARTUP_TRIALS} complete, feasible trials."
        ]

    def _is_reusable(self, trial: Trial) -> bool:
        """Return whether `trial` is complete, or was pruned as the options still allow."""
        rule, metric = trial.pruning_rule, self._metric
        if rule is None or trial.pruned_step is None:
            return True
        has_same_metric = metric and (rule.metric, rule.sign) == (metric.name, metric.sign)
        return bool(has_same_metric) and trial.pruned_step >= (
            self._search.grace_steps or -math.inf
        )

    def _get_curves(self, trial: RacedTrial) -> list[ReportedCurve]:
        assert self._metric
        curves = self._cache.get_curves(trial.cells[0], self._metric.name)
        return [curve for curve in curves if len(curve.steps) > 1]

    def _create_rule(self, references: list[RacedTrial]) -> PruningRule | None:
        assert self._metric
        name, sign = self._metric.name, int(self._metric.sign)
        curves = [curve for trial in references for curve in self._get_curves(trial)]
        typical = sorted(curves, key=lambda curve: curve.steps[-1])[(len(curves) - 1) // 2].steps
        steps = _choose_checkpoints(typical, self._search.grace_steps)
        losses = np.array([_compute_lowest_losses(curve, sign, steps) for curve in curves])
        thresholds = _find_thresholds(steps, losses)
        if not thresholds:
            return None
        return PruningRule(
            metric=name,
            sign=sign,
            steps=list(thresholds),
            max_losses=list(thresholds.values()),
            start_step=int(2 * typical[0] - typical[1]),
            final_step=int(typical[-1]),
            final_loss=references[-1].evaluation.losses[0],
        )


def _choose_checkpoints(steps: Integers, grace_steps: int | None) -> list[int]:
    """Return geometrically spaced ones of the `steps` of a run, from the grace period's end on."""
    report_count = max(math.ceil(_GRACE_FRACTION * len(steps)), _MIN_GRACE_REPORTS)
    if grace_steps is not None:
        report_count = int(np.searchsorted(steps, grace_steps)) + 1
    checkpoints = []
    while report_count <= _LAST_CHECKPOINT_FRACTION * len(steps):
        checkpoints.append(int(steps[report_count - 1]))
        report_count = math.ceil(_CHECKPOINT_GROWTH * report_count)
    return checkpoints


def _compute_lowest_losses(curve: ReportedCurve, sign: int, steps: list[int]) -> Floats:
    """Return the lowest loss of `curve` up to its first report at or after each of `steps`."""
    indices = np.minimum(np.searchsorted(curve.steps, steps), len(curve.steps) - 1)
    return np.asarray(np.fmin.accumulate(sign * curve.values)[indices])


def _find_thresholds(steps: list[int], losses: Floats) -> dict[int, float]:
    """Return by step the highest of `losses` (a row for each run) that Optuna would not prune.

    A step is omitted unless every run has a finite loss there.
    """
    columns = {s: c.tolist() for s, c in zip(steps, losses.T, strict=True) if np.isfinite(c).all()}
    pruner = optuna.pruners.PercentilePruner(_PERCENTILE, n_startup_trials=1)
    with silence_optuna():
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(), pruner=pruner)
        for row in zip(*columns.values(), strict=True):
            study.add_trial(create_trial(value=row[-1], intermediate_values=dict(enumerate(row))))

    def find_threshold(index: int, candidates: list[float]) -> float:
        def is_pruned(loss: float) -> bool:
            probe = create_trial(state=TrialState.RUNNING, intermediate_values={index: loss})
            return bool(pruner.prune(study, probe))

        return candidates[bisect_left(candidates, True, key=is_pruned) - 1]

    return {step: find_threshold(i, sorted(c)) for i, (step, c) in enumerate(columns.items())}
