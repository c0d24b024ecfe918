"""Paired comparisons of candidates with a baseline, on the replicas that both have."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from lrtrain.core.errors import InputError, format_unknown_name
from lrtrain.core.problem import Floats
from sweeps.analysis import paired_tests
from sweeps.analysis.means import ALPHA, MeanDifference, compare_means, compute_sign_test_p
from sweeps.analysis.rankings import Candidate, Ranking
from sweeps.analysis.repeats import RepeatedSample, compare_winners
from sweeps.analysis.samples import Sample
from sweeps.core.cells import Cell

Pair = tuple[Ranking, Candidate, Candidate]
"""A ranking, one of its candidates, and that candidate's baseline."""


@dataclass(frozen=True)
class Significance:
    p: float
    p_holm: float = math.nan


@dataclass(frozen=True)
class PairedComparison:
    """One candidate compared with its baseline."""

    ranking: Ranking
    candidate: Candidate
    baseline: Candidate
    ratio: float | None
    """The candidate's metric over the baseline's. None for a mean, or if neither is finite."""
    win_count: int
    loss_count: int
    """The numbers of pairs in which only that side succeeded."""
    tests: dict[str, Significance]
    """For `success` where there is a goal, and for the ratio or difference that is defined."""
    error_ratio: float | None = None
    """The candidate's geometric mean error over the baseline's, where neither has a success."""
    difference: MeanDifference | None = None
    """The candidate's mean minus the baseline's, over the pairs in which neither run failed."""
    winners_interval: tuple[float, float] | None = None
    """Where either side is over repeated searches, the interval that includes their luck."""

    @property
    def test_name(self) -> str:
        """The key in `tests` for the ranking's metric."""
        return "difference" if self.ranking.metric.is_mean else "ratio"

    @property
    def effect(self) -> float | None:
        """The difference or the ratio in the ranking's metric, or None if it is undefined."""
        return self.difference.difference if self.difference else self.ratio

    @property
    def is_worse(self) -> bool:
        """Whether `effect` favours the baseline, significantly or not."""
        metric = self.ranking.metric
        return self.effect is not None and not metric.sign * (self.effect - metric.neutral) <= 0

    @property
    def pair_count(self) -> int:
        """The number of paired replicas."""
        first, second = self.candidate.sample, self.baseline.sample
        if self.ranking.metric.is_mean:
            return len(_pair_values(first, second)[0])
        return min(len(first), len(second))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `difference` or `ratio`, or else of `error_ratio`."""
        if self.winners_interval:
            return self.winners_interval
        if self.difference:
            return self.difference.low, self.difference.high
        first, second = self.candidate.sample, self.baseline.sample
        if self.pair_count == 1:  # one replica has no variance to resample
            return 0.0, math.inf
        if self.ratio is None and self.candidate.errors and self.baseline.errors:
            first, second = self.candidate.errors, self.baseline.errors
        resamples = (sample.resample_values() for sample in _pair_samples(first, second))
        return paired_tests.compute_interval(first.metric.compare_values(*resamples))

    @cached_property
    def failure_margin(self) -> float:
        """Below 1, unobserved failures of the better side could cancel its advantage."""
        samples = _pair_samples(self.candidate.sample, self.baseline.sample)
        better, worse = sorted(samples, key=lambda sample: sample.value)
        factor = float(better.metric.compare_values(worse.value, better.value))
        better, worse = (s.median if isinstance(s, RepeatedSample) else s for s in (better, worse))
        return paired_tests.compute_failure_margin(better, worse, factor)

    def is_significant(self, test_name: str) -> bool:
        """Return whether the test `test_name` ran, and is significant after Holm's correction."""
        return test_name in self.tests and self.tests[test_name].p_holm <= ALPHA

    @property
    def is_settled(self) -> bool:
        """Whether `effect` is significant, and robust to unobserved failures."""
        return self.is_significant(self.test_name) and not self.is_provisional

    @property
    def is_provisional(self) -> bool:
        """Whether `ratio` is significant, but unobserved failures could reverse it."""
        return self.is_significant("ratio") and self.failure_margin < 1

    @property
    def differs_in_success(self) -> bool:
        """Whether the success rates differ significantly."""
        return self.is_significant("success")

    @property
    def has_unpaired(self) -> bool:
        """Whether one side has more replicas than the other."""
        return len(self.candidate.sample) != len(self.baseline.sample)

    @property
    def verdict(self) -> str:
        """The candidate's significant differences from the baseline, or an empty string."""
        phrases = []
        if self.error_ratio is not None and self.is_significant("error_ratio"):
            phrases.append("lower error" if self.error_ratio < 1 else "higher error")
        if self.is_significant(self.test_name):
            phrases.append(
                ("worse" if self.is_worse else "better") + " so far" * self.is_provisional
            )
        if self.differs_in_success:
            solves_more = self.win_count > self.loss_count
            phrases.append("solves more" if solves_more else "solves fewer")
        return ", ".join(phrases)


def compare_with_best(rankings: list[Ranking]) -> list[PairedComparison]:
    """Return a comparison of each candidate in `rankings` with the best of its ranking."""
    return compare_selected_pairs(_pair_with_best(rankings), rankings)


def compare_selected_pairs(pairs: list[Pair], rankings: list[Ranking]) -> list[PairedComparison]:
    """Return the comparisons of `pairs`, which were selected from `rankings` by their results.

    Any pair might have been selected, so the correction counts them all. It also steps down
    through the comparisons with the best, so that it agrees with their table.
    """
    selected = set(map(frozenset, pairs))
    remaining = [pair for pair in _pair_with_best(rankings) if frozenset(pair) not in selected]
    family_size = sum(
        math.comb(len(ranking.candidates), 2) * (1 + ranking.metric.is_per_success)
        for ranking in rankings
    )
    comparisons = [_compare_pair(*pair) for pair in pairs + remaining]
    return _adjust_p_values(comparisons, family_size)[: len(pairs)]


def compare_with_baseline(
    rankings: list[Ranking], baseline: str, cells: list[Cell]
) -> list[PairedComparison]:
    """Return a comparison of each candidate in `rankings` with the one named `baseline`.

    Of several with that name, it is the first in `cells`. Raise InputError if there is none.
    """
    indices = {cell.identity: index for index, cell in enumerate(cells)}
    pairs, is_known = [], False
    for ranking in rankings:
        candidates = sorted(
            ranking.candidates, key=lambda candidate: indices[candidate.cell.identity]
        )
        if matches := find_candidates(candidates, baseline):
            is_known = True
            pairs += [(ranking, c, matches[0]) for c in ranking.candidates if c is not matches[0]]
    if rankings and not is_known:
        names = (candidate.name for ranking in rankings for candidate in ranking.candidates)
        raise InputError(f"--baseline: {format_unknown_name('trainer', baseline, names)}")
    comparisons = [_compare_pair(*pair) for pair in pairs]
    return _adjust_p_values(comparisons, sum(len(comparison.tests) for comparison in comparisons))


def find_plausible_best(ranking: Ranking) -> list[Candidate]:
    """Return the candidates of `ranking` that include the truly best one with 95% confidence.

    That one is excluded only if one of its k - 1 rivals beats it, so Bonferroni's correction counts
    those tests, and not all pairs (Hsu, 1984).
    """
    if not ranking.has_leader:
        return []
    best, *rivals = (candidate for candidate in ranking.candidates if candidate.is_eligible)
    comparisons = (
        replace(c, tests={n: Significance(t.p, t.p * len(rivals)) for n, t in c.tests.items()})
        for c in (_compare_pair(ranking, rival, best) for rival in rivals)
    )
    return [best, *(c.candidate for c in comparisons if not (c.is_settled and c.is_worse))]


def find_candidates(candidates: list[Candidate], name: str) -> list[Candidate]:
    """Return the `candidates` that match `name`, ignoring case.

    Full names take precedence over labels, and labels over trainer names.
    """
    aliases = [(c.name, c.cell.trainer_title, c.cell.trainer) for c in candidates]
    for names in zip(*aliases, strict=True):
        named = zip(candidates, names, strict=True)
        if matches := [candidate for candidate, alias in named if alias.lower() == name.lower()]:
            return matches
    return []


def _pair_with_best(rankings: list[Ranking]) -> list[Pair]:
    return [
        (r, c, r.candidates[0])
        for r in rankings
        if r.candidates[0].is_ranked
        for c in r.candidates[1:]
    ]


def _pair_samples(first: Sample, second: Sample) -> tuple[Sample, Sample]:
    return first.take_first(len(second)), second.take_first(len(first))


def _pair_values(first: Sample, second: Sample) -> tuple[Floats, Floats]:
    count = min(len(first), len(second))
    mask = first.denominators[:count] & second.denominators[:count]
    return first.numerators[:count][mask], second.numerators[:count][mask]


def _compare_mean_pair(
    ranking: Ranking, candidate: Candidate, baseline: Candidate
) -> PairedComparison:
    first, second = _pair_values(candidate.sample, baseline.sample)
    if not len(first):
        return PairedComparison(ranking, candidate, baseline, None, 0, 0, {})
    difference = compare_means(first, second)
    wins, losses = int((first > second).sum()), int((first < second).sum())
    p = compute_sign_test_p(wins, losses) if ranking.metric.numerator == "success" else difference.p
    tests = {"difference": Significance(p)}
    return PairedComparison(
        ranking, candidate, baseline, None, wins, losses, tests, None, difference
    )


def _compare_pair(ranking: Ranking, candidate: Candidate, baseline: Candidate) -> PairedComparison:
    comparison = _compare_cells(ranking, candidate, baseline)
    is_repeated = candidate.is_repeated or baseline.is_repeated
    return _include_tuning_luck(comparison) if is_repeated else comparison


def _include_tuning_luck(comparison: PairedComparison) -> PairedComparison:
    """Replace the tests of `comparison`, which are of median winners, by tests over all winners."""
    sides, tests = (comparison.candidate, comparison.baseline), dict(comparison.tests)
    if "success" in tests:  # the counts of won and lost starts must show it too
        success = compare_winners(*_pair_samples(*(side.success_sample for side in sides)))
        is_consistent = success.value * (comparison.win_count - comparison.loss_count) > 0
        tests["success"] = Significance(max(success.p, tests["success"].p) if is_consistent else 1)
    if comparison.test_name not in tests:
        return replace(comparison, tests=tests)
    effect = compare_winners(*_pair_samples(*(side.sample for side in sides)))
    return replace(
        comparison,
        tests=tests | {comparison.test_name: Significance(effect.p)},
        difference=MeanDifference(*effect) if comparison.difference else None,
        winners_interval=(effect.low, effect.high),
    )


def _compare_cells(ranking: Ranking, candidate: Candidate, baseline: Candidate) -> PairedComparison:
    if ranking.metric.is_mean:
        return _compare_mean_pair(ranking, candidate, baseline)
    tests = {}

    def compare_samples(test_name: str, first: Sample, second: Sample) -> float | None:
        if math.isinf(first.value) and math.isinf(second.value):
            return None
        tests[test_name] = Significance(paired_tests.compute_score_test_p(first, second))
        return float(first.metric.compare_values(first.value, second.value))

    first, second = _pair_samples(candidate.sample, baseline.sample)
    ratio, error_ratio = compare_samples("ratio", first, second), None
    if ratio is None and candidate.errors and baseline.errors:
        errors = _pair_samples(candidate.errors, baseline.errors)
        error_ratio = compare_samples("error_ratio", *errors)
    wins = int((first.denominators > second.denominators).sum())
    losses = int((first.denominators < second.denominators).sum())
    if ranking.metric.is_per_success:
        tests["success"] = Significance(compute_sign_test_p(wins, losses))
    return PairedComparison(ranking, candidate, baseline, ratio, wins, losses, tests, error_ratio)


def _adjust_p_values(
    comparisons: list[PairedComparison], family_size: int
) -> list[PairedComparison]:
    p_values = [test.p for comparison in comparisons for test in comparison.tests.values()]
    adjusted = iter(paired_tests.adjust_holm(p_values, family_size))
    return [
        replace(c, tests={name: Significance(t.p, next(adjusted)) for name, t in c.tests.items()})
        for c in comparisons
    ]
