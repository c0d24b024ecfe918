"""The objectives `cost`, `success` and `error` of a search without a `StudyObjective`."""

from dataclasses import dataclass, replace

import numpy as np

from lrtrain.core.problem import Floats
from lrtrain.core.runs import Integers
from sweeps.analysis.metrics import (
    CV_LOSS,
    EXPECTED_COST,
    FINAL_ERROR,
    SUCCESS_RATE,
    get_objective_metric,
)
from sweeps.analysis.paired_tests import compute_failure_margin, compute_interval
from sweeps.core.metric import Metric
from sweeps.core.search_records import Gain
from sweeps.search.evaluation import NO_GAIN, Evaluation, ModelData, create_gain, draw_comparison
from sweeps.search.trial_samples import (
    CellReplicas,
    TrialSamples,
    average_problems,
    count_failures,
    count_replicas,
    has_common_seeds,
)

INFEASIBLE, UNSOLVED = 1000.0, 2000.0
"""The lowest scores of trials that miss `min_success`, and of trials with no finite value."""
_MIN_IMPROVEMENT = 0.01
_TIE_BREAK_WEIGHT = 1e-6
_MAX_LOSS = 100


@dataclass(frozen=True)
class TrainingObjective:
    """A `SearchObjective` whose one loss is the score that `_encode_scores` defines."""

    metric: Metric
    min_success: float
    recorded_metrics: list[Metric]
    tie_break: Metric | None = None
    fallback: Metric | None = None
    """It orders the unsolved trials, and so guides the sampler towards solved ones."""
    is_cross_validated: bool = False
    """If so, a gain is measured on held-out rows."""

    def compute_score(self, trial: TrialSamples, replica_count: int | None = None) -> float:
        """Return the finite score of `trial`, or of its first `replica_count`. Lower is better."""
        draws = np.arange(replica_count or count_replicas(trial))[None]
        return float(self._compute_scores(trial, draws)[0])

    def evaluate_trial(self, trial: TrialSamples) -> Evaluation:
        failure_count = count_failures(trial)
        score = np.inf if failure_count else self.compute_score(trial)
        return Evaluation((score,), failure_count=failure_count)

    def evaluate_eliminated(self, trial: TrialSamples, incumbent: TrialSamples) -> Evaluation:
        score, best_full = self.compute_score(trial), self.compute_score(incumbent)
        if has_common_seeds(trial, incumbent):
            best_partial = self.compute_score(incumbent, count_replicas(trial))
            if max(score, best_partial, best_full) < INFEASIBLE:
                score += best_full - best_partial
        return Evaluation((max(score, best_full + 1e-9),))

    @np.errstate(all="ignore")
    def create_model_data(self, trial: TrialSamples, evaluation: Evaluation) -> ModelData:
        shape = len(trial), count_replicas(trial)
        if evaluation.failure_count:
            return ModelData(np.full(shape, np.nan))
        if self.metric.is_per_success:
            columns = (r.resolve_metric(self.metric).select_columns(r.columns) for r in trial)
            costs, successes = map(np.array, zip(*columns, strict=True))
            return ModelData(costs * [[r.get_size(self.metric)] for r in trial], successes)
        draws = np.arange(shape[1])[None]
        losses, _, failures = np.array([self._score_problem(r, draws) for r in trial]).swapaxes(
            0, 1
        )
        rates = (r.compute_values(SUCCESS_RATE, draws)[0] for r in trial)
        excesses = (float(self.min_success - min(rates)),) if self.min_success else ()
        return ModelData(np.broadcast_to(losses, shape), failures == 0, excesses)

    def has_noise(self, trial: TrialSamples) -> bool:
        return True

    def is_tie(self, first: TrialSamples, second: TrialSamples) -> bool:
        count = min(count_replicas(first), count_replicas(second))
        if self.tie_break is None:
            return self.compute_score(first, count) == self.compute_score(second, count)
        draws = np.arange(count)
        return all(
            a.compute_values(a.resolve_metric(self.metric), draws)
            == b.compute_values(b.resolve_metric(self.metric), draws)
            for a, b in zip(first, second, strict=True)
        )

    def may_beat(self, challenger: TrialSamples, best: TrialSamples, probability: float) -> bool:
        own, other = draw_comparison(challenger, best)
        # A rate is discrete, so its margin must be small enough for the tie-break to count.
        margin = _MIN_IMPROVEMENT * (1 if self.metric.comparison == "ratio" else _TIE_BREAK_WEIGHT)
        wins = self._compute_scores(challenger, own) < self._compute_scores(best, other) - margin
        return bool(wins.mean() >= probability)

    def compute_recorded_values(self, trial: TrialSamples) -> dict[str, float]:
        if count_failures(trial):
            return {}
        draws = np.arange(count_replicas(trial))
        values = {
            metric.name: average_problems(
                metric, [r.compute_values(r.resolve_metric(metric), draws) for r in trial]
            )
            for metric in self.recorded_metrics
        }
        return {name: float(value) for name, value in values.items() if np.isfinite(value)}

    def describe_rejection(self, evaluation: Evaluation) -> str | None:
        if evaluation.losses[0] >= UNSOLVED:
            target = "a finite error" if self.is_cross_validated else "the goal"
            return f"No finalist reached {target}; try a larger budget or other ranges."
        if evaluation.losses[0] >= INFEASIBLE:
            return f"No finalist reached min_success {self.min_success:g}."
        return None

    def measure_gains(
        self, baseline: TrialSamples, tuned: TrialSamples
    ) -> tuple[Gain, list[Gain], list[str]]:
        pairs = [([before], [after]) for before, after in zip(baseline, tuned, strict=True)]
        pairs += [(baseline, tuned)] * (len(pairs) > 1)
        gains, warnings = [self.compute_gain(*pair) for pair in pairs], []
        is_unproven = [self._is_provisional(g, *pair) for g, pair in zip(gains, pairs, strict=True)]
        if is_unproven[-1]:
            warnings.append(
                f"{count_replicas(tuned):,} starts cannot rule out rare failures that would erase "
                "the gain; more replicas could settle it."
            )
        if self.is_cross_validated and any(r.cell.settings["test"] == 0 for r in tuned):
            warnings.append("With no test rows, the gain is on the rows that chose the winner.")
            is_unproven = [True] * len(gains)
        gains = [
            replace(gain, is_significant=gain.is_significant and not flag)
            for gain, flag in zip(gains, is_unproven, strict=True)
        ]
        return gains[-1], gains[: len(tuned)], warnings

    def describe_violations(self, tuned: TrialSamples) -> list[str]:
        rates = (replicas.build_sample(SUCCESS_RATE).value for replicas in tuned)
        if self.min_success and (rate := min(rates)) < self.min_success:
            return [f"On the fresh starts it succeeds in {rate:.1%}, below min_success."]
        return []

    def compute_gain(self, default: TrialSamples, tuned: TrialSamples) -> Gain:
        """Return the gain of `tuned` over `default`, with a 95% paired bootstrap interval."""
        is_unsolved = all(self.compute_score([r]) >= UNSOLVED for r in default + tuned)
        if is_unsolved and self.metric.comparison == "ratio":
            return NO_GAIN
        pairs = enumerate(zip(default, tuned, strict=True))
        by_problem = [self._bootstrap_gain(*pair, seed=2 * index) for index, pair in pairs]
        gains = average_problems(self.metric, by_problem)
        gains[np.isnan(gains)] = self.metric.neutral
        low, high = compute_interval(gains[1:])
        if max(r.cell.replicas for r in default) == 1:  # one replica has no variance to resample
            low, high = -np.inf, np.inf
        return create_gain(self.metric, gains[0], low, high)

    def _is_provisional(self, gain: Gain, default: TrialSamples, tuned: TrialSamples) -> bool:
        """Return whether unseen failures could cancel the `gain` of `tuned` over `default`."""
        if not (self.metric.is_per_success and gain.is_significant):
            return False
        factor = (gain.value or np.inf) ** len(tuned)  # one problem may cancel a geometric mean
        samples = ([r.build_sample(self.metric) for r in trial] for trial in (tuned, default))
        pairs = zip(*samples, strict=True)
        return any(compute_failure_margin(better, worse, factor) < 1 for better, worse in pairs)

    @np.errstate(all="ignore")
    def _compute_scores(self, trial: TrialSamples, draws: Integers) -> Floats:
        components = zip(*(self._score_problem(replicas, draws) for replicas in trial), strict=True)
        return _encode_scores(*(np.mean(by_problem, axis=0) for by_problem in components))

    def _score_problem(self, replicas: CellReplicas, draws: Integers) -> tuple[Floats, ...]:
        """Return the arguments of `_encode_scores` on one problem."""
        losses = replicas.compute_losses(self.metric, draws)
        is_solved, losses = losses < np.inf, _clip_losses(losses)
        if self.tie_break:
            tie_breaks = _clip_losses(replicas.compute_losses(self.tie_break, draws))
            losses += _TIE_BREAK_WEIGHT * tie_breaks
            # A diverged classifier has a finite error rate, but no replica with a finite loss.
            numerators, denominators = self.tie_break.select_columns(replicas.columns)
            is_solved &= (np.isfinite(numerators) & denominators)[draws].any(axis=-1)
        failures = np.ones(len(draws))
        if self.fallback:
            numerators, _ = self.fallback.select_columns(replicas.columns)
            terms = _clip_losses(self.fallback.transform_numerators(numerators))
            failures += (terms[draws].mean(axis=-1) + _MAX_LOSS) / (2 * _MAX_LOSS)
        violations = np.zeros(len(draws))
        if self.min_success:
            rates = replicas.compute_values(SUCCESS_RATE, draws)
            violations = np.maximum(self.min_success - rates, 0)
        return losses, violations, np.where(is_solved, 0.0, failures)

    def _bootstrap_gain(self, default: CellReplicas, tuned: CellReplicas, seed: int) -> Floats:
        """Return the gain on one problem, followed by its resamples."""
        metric = self.metric
        if self.is_cross_validated:
            before, after = (r.bootstrap_held_out_loss(metric, seed) for r in (default, tuned))
        else:
            samples = default.build_sample(metric), tuned.build_sample(metric)
            before, after = (
                np.r_[sample.value, sample.resample_values(seed)] for sample in samples
            )
        before = before * default.get_size(metric) / tuned.get_size(metric)
        if metric.direction == "maximize":
            return metric.compare_values(after, before)
        return metric.compare_values(before, after)


def build_objective(name: str, min_success: float) -> TrainingObjective:
    """Return the objective for a search's options: its `name` and `min_success`."""
    metric = get_objective_metric(name)
    if metric in (goal_metrics := [SUCCESS_RATE, EXPECTED_COST]):
        return TrainingObjective(
            metric,
            min_success,
            goal_metrics,
            None if metric == EXPECTED_COST else EXPECTED_COST,
            FINAL_ERROR,
        )
    return TrainingObjective(metric, min_success, [metric], CV_LOSS, is_cross_validated=True)


def _encode_scores(losses: Floats, violations: Floats, failures: Floats) -> Floats:
    """Return the numbers that the sampler minimises, and that trials store.

    Feasible trials come first, by `losses`; then those with constraint `violations`, by those; then
    the unsolved ones, by their positive `failures`.
    """
    scores = np.where(
        violations > 1e-12, INFEASIBLE + 100 + 500 * violations + losses / 100, losses
    )
    return np.where(failures > 0, UNSOLVED + 100 * failures, scores)


def _clip_losses(losses: Floats) -> Floats:
    return np.fmax(np.fmin(losses, _MAX_LOSS), -_MAX_LOSS)  # NaN becomes the worst loss
