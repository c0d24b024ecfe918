import math

import numpy as np
import pytest
from scipy import stats

from sweeps.analysis.comparisons import compare_with_best
from sweeps.analysis.metrics import EXPECTED_COST
from sweeps.analysis.rankings import Candidate, Ranking
from sweeps.analysis.repeats import RepeatedSample, combine_gains, compare_winners
from sweeps.analysis.samples import Sample
from sweeps.core.objective import create_mean_metric
from sweeps.core.search_records import Gain

LOSS = create_mean_metric("loss", "minimize")
STUDY_COUNT = 600


def build_sample(metric, values, successes=None):
    values = np.asarray(values, float)
    return Sample(metric, values, np.ones(len(values), bool) if successes is None else successes)


def build_repeated(winners):
    return RepeatedSample.from_winners(
        sorted(winners, key=lambda w: w.value)[len(winners) // 2], winners
    )


def simulate_algorithm(rng, metric, seed_effects, tuning_scale, repeat_count, offset):
    """Return the sample of winners whose regrets are the least of 30 random 3-D configurations."""
    regrets = np.square(rng.uniform(-1, 1, (repeat_count, 30, 3))).sum(axis=2).min(axis=1)
    count = len(seed_effects)
    shared = offset + seed_effects + rng.normal(0, 0.2, count)  # of all of its configurations
    losses = tuning_scale * regrets[:, None] + shared + rng.normal(0, 0.1, (repeat_count, count))
    if metric.is_mean:
        winners = [build_sample(metric, row) for row in losses]
    else:
        winners = [build_sample(metric, np.exp(row), rng.random(count) < 0.9) for row in losses]
    return build_repeated(winners) if repeat_count > 1 else winners[0]


def measure_verdict_rate(metric, replica_count, tuning_scale, repeat_count=5, offset=0):
    """Return the fraction of simulated studies in which `compare` gives any verdict."""
    rng, count = np.random.default_rng(0), 0
    for _ in range(STUDY_COUNT):
        options = metric, rng.normal(0, 0.3, replica_count), tuning_scale, repeat_count
        samples = [simulate_algorithm(rng, *options, own) for own in (0, offset)]
        candidates = [Candidate(None, "", s) for s in sorted(samples, key=lambda s: s.value)]
        count += bool(compare_with_best([Ranking("", metric, candidates)])[0].verdict)
    return count / STUDY_COUNT


@pytest.mark.parametrize(
    ("metric", "replica_count", "tuning_scale"),
    [(LOSS, 10, 0.5), (LOSS, 10, 10), (LOSS, 40, 3), (EXPECTED_COST, 40, 3)],
)
def test_equally_tunable_algorithms_rarely_differ(metric, replica_count, tuning_scale):
    assert measure_verdict_rate(metric, replica_count, tuning_scale) <= 0.05


def test_single_searches_of_equal_algorithms_often_differ():
    assert measure_verdict_rate(LOSS, 40, 3, repeat_count=1) > 0.5


def test_real_difference_is_found():
    assert measure_verdict_rate(LOSS, 10, 1, offset=0.5) > 0.9


def test_noiseless_winners_get_welchs_test():
    values = [1.0, 1.5, 1.2, 2.0, 1.1], [2.0, 2.1, 3.5]
    first, second = (build_repeated([build_sample(LOSS, [x] * 4) for x in v]) for v in values)
    expected = stats.ttest_ind(*values, equal_var=False)
    assert compare_winners(first, second)[1:] == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_identical_winners_get_about_the_paired_test():
    first, second = np.random.default_rng(1).normal(size=(2, 12))
    effect = compare_winners(
        build_repeated([build_sample(LOSS, first)] * 5), build_sample(LOSS, second)
    )
    assert effect[1:3] == pytest.approx(
        stats.ttest_rel(first, second).confidence_interval(), abs=0.05
    )


def test_every_winner_must_beat_a_cell_that_never_succeeds():
    solved, unsolved = (
        build_sample(EXPECTED_COST, [9] * 30, np.full(30, s)) for s in (True, False)
    )
    effect = compare_winners(unsolved, build_repeated([solved] * 3))
    assert (effect.value, effect.p < 0.001) == (math.inf, True)
    assert compare_winners(unsolved, build_repeated([solved, solved, unsolved])).p == 1


def test_gain_interval_includes_the_spread_of_the_winners():
    gains = [Gain(value, value / 1.01, value * 1.01, value > 1) for value in (1, 1.1, 4)]
    gain = combine_gains(EXPECTED_COST, gains[1], gains, 1000)
    assert gain.value == pytest.approx(4.4 ** (1 / 3))
    assert gain.low < 1 < 4 < gain.high
    assert not gain.is_significant
    unbounded = Gain(None, 3.0, None, is_significant=True)
    assert combine_gains(EXPECTED_COST, gains[2], [gains[2], unbounded], 9) == Gain(
        4, 3, None, True
    )
