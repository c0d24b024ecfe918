"""The objective of a search for a `StudyObjective`, in the units of its metrics."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.analysis.means import compare_means, compute_mean
from sweeps.analysis.paired_tests import compute_interval
from sweeps.analysis.samples import Sample
from sweeps.core.metric import Metric
from sweeps.core.objective import REPORTED_PREFIX, Constraint, StudyObjective, find_failed_runs
from sweeps.core.search_records import Gain
from sweeps.search.evaluation import Evaluation, ModelData, create_gain, draw_comparison
from sweeps.search.trial_samples import (
    CellReplicas,
    TrialSamples,
    average_problems,
    count_failures,
    count_replicas,
    has_common_seeds,
)


@dataclass(frozen=True)
class MetricObjective:
    """A `SearchObjective`. Metrics are averaged over problems, and constraints hold on each."""

    objective: StudyObjective

    def evaluate_trial(self, trial: TrialSamples) -> Evaluation:
        if failure_count := count_failures(trial):
            return Evaluation((math.inf,) * len(self.objective.metrics), (), failure_count)
        if (curve := trial[0].pruned_curve) and (rule := trial[0].cell.pruning_rule):
            loss = rule.impute_final_loss(list(zip(curve.steps, curve.values, strict=True)))
            return Evaluation((loss,), (0.0,) * len(self.objective.constraints), is_pruned=True)
        losses, violations = self._compute_losses(trial), self._compute_violations(trial)
        return Evaluation(tuple(losses[:, 0].tolist()), tuple(violations[:, 0].tolist()))

    @np.errstate(invalid="ignore")
    def evaluate_eliminated(self, trial: TrialSamples, incumbent: TrialSamples) -> Evaluation:
        evaluation, draws = self.evaluate_trial(trial), _get_common_draws(trial, incumbent)
        full = partial = self._compute_losses(incumbent)
        if has_common_seeds(trial, incumbent):
            partial = self._compute_losses(incumbent, draws)
        losses = evaluation.losses + np.nan_to_num(full - partial, posinf=0, neginf=0)[:, 0]
        if evaluation.is_feasible:
            losses = np.maximum(losses, full[:, 0])
        return replace(evaluation, losses=tuple(losses.tolist()))

    @np.errstate(all="ignore")
    def create_model_data(self, trial: TrialSamples, evaluation: Evaluation) -> ModelData:
        metric, replica_count = self.objective.metrics[0], count_replicas(trial)
        if evaluation.failure_count:
            row_count = len(trial) if metric.is_per_success else 1
            return ModelData(np.full((row_count, replica_count), np.nan))
        excesses = tuple(
            max(_compute_excess(constraint, replicas) for replicas in trial)
            for constraint in self.objective.constraints
            if not evaluation.is_pruned
        )
        if metric.is_per_success:
            columns = (metric.select_columns(replicas.columns) for replicas in trial)
            costs, successes = map(np.array, zip(*columns, strict=True))
            return ModelData(costs, successes, excesses)
        loss = evaluation.losses[0]
        loss = metric.sign * np.log(metric.sign * loss) if metric.comparison == "ratio" else loss
        return ModelData(np.full((1, replica_count), loss), excesses=excesses)

    def may_beat(self, challenger: TrialSamples, best: TrialSamples, probability: float) -> bool:
        """A tie counts as a win, as a few replicas of a discrete metric often tie."""
        draws = [d[:1] if d.shape[1] == 1 else d for d in draw_comparison(challenger, best)]
        own, other = map(self._compute_losses, (challenger, best), draws)
        wins = (own < other).any(axis=0) | (own == other).all(axis=0)
        if self.objective.constraints:
            own, other = (
                v.sum(0) for v in map(self._compute_violations, (challenger, best), draws)
            )
            wins = np.where(own == other, wins, own < other)
        return bool(wins.mean() >= probability)

    def is_tie(self, first: TrialSamples, second: TrialSamples) -> bool:
        draws = _get_common_draws(first, second)
        return all(
            np.array_equal(_compute_values(a, metric, draws), _compute_values(b, metric, draws))
            for a, b in zip(first, second, strict=True)
            for metric in self.objective.required_metrics
        )

    def has_noise(self, trial: TrialSamples) -> bool:
        return any(
            (column != column[0]).any()
            for replicas in trial
            for metric in self.objective.required_metrics
            for column in metric.select_columns(replicas.columns)
        )

    @np.errstate(all="ignore")
    def compute_recorded_values(self, trial: TrialSamples) -> dict[str, float]:
        """These omit `seconds` unless the objective has it, so that a record is reproducible."""
        by_problem = list(map(self._compute_means, trial))
        metrics = {metric.name: metric for metric in self.objective.required_metrics}
        values = {}
        for name in by_problem[0]:
            means = [means.get(name, math.nan) for means in by_problem]
            is_ratio = name in metrics and metrics[name].comparison == "ratio" and len(trial) > 1
            values[name] = (
                float(np.exp(np.log(means).mean())) if is_ratio else sum(means) / len(means)
            )
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def describe_rejection(self, evaluation: Evaluation) -> str | None:
        if evaluation.failure_count:
            return "Every finalist had a failed run."
        pairs = zip(self.objective.constraints, evaluation.violations, strict=True)
        if violated := [str(constraint) for constraint, violation in pairs if violation]:
            return (
                f"No finalist met the constraints; the closest violates {' and '.join(violated)}."
            )
        if evaluation.losses[0] == math.inf:
            return f"No finalist has a finite {self.objective.metrics[0].name}."
        return None

    def measure_gains(
        self, baseline: TrialSamples, tuned: TrialSamples
    ) -> tuple[Gain, list[Gain], list[str]]:
        pairs = zip(baseline, tuned, strict=True)
        gains = [self._compute_gain([before], [after]) for before, after in pairs]
        overall = self._compute_gain(baseline, tuned) if len(gains) > 1 else gains[0]
        is_same = [r.cell.key for r in baseline] == [r.cell.key for r in tuned]
        return overall, gains, [] if is_same else self._describe_violations(baseline, "baseline")

    def describe_violations(self, tuned: TrialSamples) -> list[str]:
        return self._describe_violations(tuned, "winner")

    def _describe_violations(self, trial: TrialSamples, subject: str) -> list[str]:
        pairs = zip(self.objective.constraints, self.evaluate_trial(trial).violations, strict=True)
        return [f"On fresh seeds the {subject} violates {c}." for c, excess in pairs if excess]

    def _compute_losses(self, trial: TrialSamples, draws: Integers | None = None) -> Floats:
        """Return the loss of each metric (rows) in each of `draws`, or over all replicas."""
        losses = [
            metric.sign
            * average_problems(metric, [_compute_values(r, metric, draws) for r in trial])
            for metric in self.objective.metrics
        ]
        return np.where(np.isnan(losses), np.inf, losses)

    def _compute_violations(self, trial: TrialSamples, draws: Integers | None = None) -> Floats:
        """Return the violation of each constraint (rows) in each of `draws`, over all problems."""
        violations = [
            sum(_compute_violation(c, _compute_values(r, c.metric, draws)) for r in trial)
            for c in self.objective.constraints
        ]
        return np.array(violations) if violations else np.empty((0, 1))

    def _compute_means(self, replicas: CellReplicas) -> dict[str, float]:
        """Return each metric by the user's name, over the `replicas` that did not fail."""
        draws = np.arange(replicas.cell.replicas)
        if replicas.failure_count:
            draws = draws[~find_failed_runs(replicas.columns, self.objective)]
        if not len(draws):
            return {}
        means = {
            metric.name: float(_compute_values(replicas, metric, draws[None])[0])
            for metric in self.objective.required_metrics
            if not replicas.pruned_curve  # it may have reported only some of them
        }
        for column in sorted(replicas.columns):
            name = column.removeprefix(REPORTED_PREFIX)
            if name not in means and (name != column or name == "error"):
                means[name] = compute_mean(replicas.columns[column][draws])
        return means

    def _compute_gain(self, baseline: TrialSamples, tuned: TrialSamples) -> Gain:
        """Return the gain in the first metric, with the interval that `compare` gives."""
        metric = self.objective.metrics[0]
        # In this order, a difference is positive, and a ratio above 1, if `tuned` is better.
        trials = (tuned, baseline) if metric.direction == "maximize" else (baseline, tuned)
        count = min(replicas.cell.replicas for replicas in tuned)
        if metric.is_mean:
            columns = ([metric.select_columns(r.columns)[0][:count] for r in t] for t in trials)
            result = compare_means(*(average_problems(metric, values) for values in columns))
            return create_gain(metric, result.difference, result.low, result.high)
        by_problem = []
        for index, pair in enumerate(zip(*trials, strict=True)):
            samples = (Sample.from_columns(metric, replicas.columns) for replicas in pair)
            values = (np.r_[sample.value, sample.resample_values(2 * index)] for sample in samples)
            by_problem.append(metric.compare_values(*values))
        gains = average_problems(metric, by_problem)
        gains[np.isnan(gains)] = metric.neutral
        low, high = compute_interval(gains[1:]) if count > 1 else (-math.inf, math.inf)
        return create_gain(metric, gains[0], low, high)


def _get_common_draws(first: TrialSamples, second: TrialSamples) -> Integers:
    return np.arange(min(count_replicas(first), count_replicas(second)))[None]


def _compute_values(replicas: CellReplicas, metric: Metric, draws: Integers | None) -> Floats:
    """Return `metric` for each row of `draws`, or else for one row of all `replicas`."""
    if draws is None:
        draws = np.arange(replicas.cell.replicas)[None]
    if metric.is_mean and len(draws) == 1:  # exactly as in a summary, for a constraint's bound
        return np.array([compute_mean(metric.select_columns(replicas.columns)[0][draws[0]])])
    with np.errstate(all="ignore"):
        return replicas.compute_values(metric, draws)


def _compute_excess(constraint: Constraint, replicas: CellReplicas) -> float:
    """Return how far `replicas` exceed the bound of `constraint`; negative within it."""
    value = float(_compute_values(replicas, constraint.metric, None)[0])
    return math.inf if math.isnan(value) else constraint.metric.sign * (value - constraint.bound)


@np.errstate(all="ignore")
def _compute_violation(constraint: Constraint, values: Floats) -> Floats:
    """Return how far `values` miss `constraint`, relative to its bound; 0 where they meet it."""
    excess = abs(values - constraint.bound) / (abs(constraint.bound) or 1)
    excess = np.where(np.isnan(excess), np.inf, np.maximum(excess, np.finfo(float).tiny))
    return np.where(list(map(constraint.is_met_by, values.tolist())), 0.0, excess)
