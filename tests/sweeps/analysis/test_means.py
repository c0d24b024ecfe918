import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sweeps.analysis.comparisons import find_plausible_best
from sweeps.analysis.means import compare_means, compute_median, estimate_mean
from sweeps.analysis.metrics import EXPECTED_COST
from sweeps.analysis.pareto import find_nondominated
from sweeps.analysis.rankings import Candidate, Ranking
from sweeps.analysis.samples import Sample
from sweeps.core.number_formats import count_distinguishing_digits, format_settings
from sweeps.core.objective import create_mean_metric

SIMULATION_COUNT = 1500


@pytest.mark.parametrize("scale", [1, -1, 1e-300, 1e300])
@pytest.mark.parametrize("count", [2, 5, 10])
def test_t_statistics_agree_with_scipy_at_any_scale(count, scale):
    first, second = np.random.default_rng(count).normal(3, 1, (2, count))
    interval = stats.ttest_1samp(first, 0).confidence_interval()
    expected = [first.mean() * scale, first.std(ddof=1) * abs(scale)]
    expected += sorted(scale * bound for bound in interval)
    assert estimate_mean(first * scale) == pytest.approx(expected, rel=1e-9, abs=0)
    test = stats.ttest_rel(first, second)
    _, *bounds, p = compare_means(first * scale, second * scale)
    assert p == pytest.approx(test.pvalue)
    expected = sorted(scale * bound for bound in test.confidence_interval())
    assert bounds == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("count", [2, 3, 5, 10])
def test_interval_coverage_and_false_positive_rates(count):
    rng = np.random.default_rng(count)
    normal = rng.normal(size=(SIMULATION_COUNT, 2, count))
    accuracies = rng.binomial(30, 0.9, normal.shape) / 30
    coverage = np.mean([low <= 0 <= high for *_, low, high in map(estimate_mean, normal[:, 0])])
    assert 0.93 < coverage < 0.97
    for pairs in normal, accuracies, np.exp(normal):
        assert np.mean([compare_means(*pair).p <= 0.05 for pair in pairs]) < 0.07


def test_deterministic_values_have_point_intervals():
    assert estimate_mean([0.1] * 7) == (0.1, 0, 0.1, 0.1)
    assert compare_means([3, 3], [1, 1]) == (2, 2, 2, 0)
    assert compare_means([0.1 + 0.2] * 5, [0.3] * 5) == (0, 0, 0, 1)
    assert compare_means([3], [1]) == (2, -math.inf, math.inf, 1)


def test_infinite_values_are_not_clipped():
    assert estimate_mean([1, math.inf]).mean == math.inf
    assert compare_means([math.inf] * 3, [1, 2, 3]).p == 0
    assert compare_means([math.inf, 1, 1], [math.inf, 1, 1]).p == 1
    assert compare_means([math.inf, 1, 1], [1, 2, 2]) == (math.inf, -math.inf, math.inf, 1)
    assert compute_median(np.array([1.5e308, 1.7e308])) == pytest.approx(1.6e308)


@given(st.lists(st.tuples(*[st.floats(allow_nan=False)] * 2), min_size=1, max_size=6))
def test_any_values_give_a_p_value_without_warnings(pairs):
    first, second = np.array(pairs).T
    with warnings.catch_warnings(action="error"):
        estimate_mean(first)
        assert 0 <= compare_means(first, second).p == compare_means(second, first).p <= 1


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2, math.inf])] * 3), max_size=12))
def test_front_agrees_with_the_definition(points):
    expected = [not any(q != p and np.less_equal(q, p).all() for q in points) for p in points]
    assert find_nondominated(points).tolist() == expected


def simulate_ranking(rng, is_mean, slope, count):
    """Return the ranking of six values, of which the first is truly best by `slope` a step."""
    metric = create_mean_metric("loss", "minimize") if is_mean else EXPECTED_COST
    candidates = []
    for index in range(6):
        values = rng.normal(slope * index, 1, count)
        sample = Sample(metric, values, np.ones(count, bool))
        if not is_mean:
            successes = rng.random(count) < 0.8
            sample = Sample(metric, np.where(successes, 50 * np.exp(values), 1000), successes, 1000)
        candidates.append(Candidate(None, str(index), sample))
    return Ranking("", metric, sorted(candidates, key=lambda candidate: candidate.value))


@pytest.mark.parametrize(("is_mean", "count"), [(True, 3), (True, 10), (False, 100)])
@pytest.mark.parametrize("slope", [0, 0.1])
def test_tied_values_hold_the_true_optimum(is_mean, count, slope):
    rng = np.random.default_rng(0)
    rankings = (simulate_ranking(rng, is_mean, slope, count) for _ in range(300))
    assert np.mean(["0" in [c.name for c in find_plausible_best(r)] for r in rankings]) >= 0.93


def test_clearly_worse_values_do_not_tie():
    ranking = simulate_ranking(np.random.default_rng(0), True, 3, 10)
    assert [candidate.name for candidate in find_plausible_best(ranking)] == ["0"]


def test_rounding_keeps_values_distinct():
    assert format_settings([0.0958731515514, 0.125, 2.0, "a"]) == {0.0958731515514: "0.09587"}
    assert format_settings([0.10000004, 0.1]) == {0.10000004: "0.10000004"}
    assert count_distinguishing_digits([1000.0001, 1000.0002, None, math.inf]) == 8
