import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import lrtrain
from sweeps.analysis import comparisons, paired_tests
from sweeps.analysis.means import compute_sign_test_p
from sweeps.analysis.metrics import EXPECTED_COST
from sweeps.analysis.rankings import Candidate, Ranker, Ranking
from sweeps.analysis.samples import Sample
from sweeps.core.cells import Cell
from tests.sweeps.helpers import run_cli, run_test_study

NODE = {"problem": "node", "trainers": ["quickprop", "secant", "global-secant"], "replicas": 600}


def create_sample(costs, successes):
    return Sample(EXPECTED_COST, np.array(costs, float), np.array(successes, bool))


def create_cells(names):
    return [Cell(name, "", "", name, {}, 0, 1, 1, None, None, []) for name in names]


def create_ranking(costs):
    candidates = [
        Candidate(None, name, create_sample([cost], [True])) for name, cost in costs.items()
    ]
    return Ranking("", EXPECTED_COST, sorted(candidates, key=lambda candidate: candidate.value), 0)


def compute_cost_ratio(costs, successes, other_costs, other_successes, axis=-1):
    expected_cost = costs.sum(axis) / successes.sum(axis)
    return expected_cost / (other_costs.sum(axis) / other_successes.sum(axis))


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_mcnemar_is_the_exact_binomial_test(won, lost):
    expected = stats.binomtest(won, won + lost).pvalue if won + lost else 1
    assert compute_sign_test_p(won, lost) == pytest.approx(expected, rel=1e-8, abs=1e-200)


@given(st.lists(st.floats(0, 1), max_size=12), st.integers(0, 5))
def test_holm_treats_untested_hypotheses_as_p_1(p_values, untested):
    ordered = sorted(p_values + [1.0] * untested)
    expected = [
        min(1, max((len(ordered) - i) * q for i, q in enumerate(ordered) if q <= p))
        for p in p_values
    ]
    assert paired_tests.adjust_holm(p_values, len(ordered)) == pytest.approx(expected)


def test_compare_command_agrees_with_scipy():
    results = run_test_study(NODE)
    process = run_cli("compare", "out", "--baseline", "global-secant", "--format", "json")
    rows = {row["name"]: row for row in json.loads(process.stdout)}
    frame = results.replicas().to_pandas().eval("cost = 3 * grad_evals + error_evals")
    baseline = frame[frame.trainer == "global-secant"]
    for name in "quickprop", "secant":
        candidate, row = frame[frame.trainer == name], rows[name]
        columns = [f[c].to_numpy(float) for f in (candidate, baseline) for c in ("cost", "success")]
        won, lost = (columns[1] > columns[3]).sum(), (columns[1] < columns[3]).sum()
        assert (row["pairs"], row["won"], row["lost"]) == (600, won, lost)
        assert row["success_p"] == pytest.approx(stats.binomtest(won, won + lost).pvalue)
        assert row["ratio"] == pytest.approx(compute_cost_ratio(*columns))
        bootstrap = stats.bootstrap(
            columns, compute_cost_ratio, paired=True, method="percentile", rng=0
        )
        interval = row["ratio_low"], row["ratio_high"]
        assert interval == pytest.approx(bootstrap.confidence_interval, rel=0.02)
    raw, adjusted = (
        [
            rows[name][f"{test}_{kind}"]
            for name in ("quickprop", "secant")
            for test in ("success", "ratio")
        ]
        for kind in ("p", "p_holm")
    )
    assert adjusted == paired_tests.adjust_holm(raw, 4)
    assert rows["secant"]["verdict"] == "worse, solves fewer"
    assert rows["global-secant"]["ratio"] is None


@pytest.mark.parametrize("seed", range(4))
def test_the_score_test_agrees_with_a_permutation_test(seed):
    rng = np.random.default_rng(seed)
    costs, successes = rng.lognormal(5, 1, 400), rng.random(400) < 0.6
    costs[200:] *= 1.2

    def compute_log_ratio(i, j, axis):
        return np.log(compute_cost_ratio(costs[i], successes[i], costs[j], successes[j], axis))

    halves = np.arange(400).reshape(2, -1)
    exact = stats.permutation_test(
        halves, compute_log_ratio, permutation_type="samples", rng=0
    ).pvalue
    p_value = paired_tests.compute_score_test_p(
        *(create_sample(costs[half], successes[half]) for half in halves)
    )
    assert p_value == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("problem", ["node", "parity"])
@pytest.mark.parametrize(("trainers", "replicas"), [(2, 5), (2, 30), (2, 200), (6, 100)])
def test_false_positive_rate_of_equal_trainers_is_at_most_5_percent(problem, trainers, replicas):
    runs = lrtrain.train(problem, "rprop", replicas=2000, max_evals=500)
    rng, study_count = np.random.default_rng(0), 1500
    cells = create_cells(map(str, range(trainers)))
    false_positives = np.zeros(2)
    for _ in range(study_count):
        starts = rng.integers(len(runs), size=(trainers, replicas))
        candidates = [
            Candidate(
                cell, cell.trainer_title, create_sample(runs.cost[indices], runs.success[indices])
            )
            for cell, indices in zip(cells, starts, strict=True)
        ]
        rankings = [
            Ranking("", EXPECTED_COST, sorted(candidates, key=lambda candidate: candidate.value), 0)
        ]
        families = (
            comparisons.compare_with_best(rankings),
            comparisons.compare_with_baseline(rankings, "0", cells),
        )
        false_positives += [any(comparison.verdict for comparison in family) for family in families]
    assert (false_positives / study_count <= 0.05).all()


def test_finding_states_winner_margin_and_significance():
    results = run_test_study(NODE)
    best, second, _ = results.compare().get_records()
    assert (best["name"], second["name"]) == ("global-secant", "quickprop")
    finding = results.finding()
    assert finding.startswith("On node, goal 0.25, global-secant wins: it solves")
    assert f"quickprop, has {second['ratio']:#.3g} times its expected cost" in finding
    assert "p < 0.001" in finding
    same_trainer = run_test_study(
        NODE | {"trainers": "global-secant", "seed": [1, 2]}, out="same_trainer"
    )
    assert "the lead is not significant" in same_trainer.finding()


def test_lead_is_provisional_while_rare_failures_are_unobserved():
    """On font, quickprop is cheaper on most replicas, and exhausts its budget on 0.4% of them."""
    study = {"problem": "font", "goal": 0.1, "trainers": ["quickprop", "global-quickprop"]}
    few = run_test_study(study | {"replicas": 100})
    assert few.summary()["success_rate"].to_pylist() == [1, 1]
    assert [row["verdict"] for row in few.compare().get_records()] == [None, "worse so far"]
    assert "quickprop leads" in few.finding()
    assert "would erase that lead" in few.finding()
    assert "?" in few.compare().pivot("problem").get_sections()[0].columns[-1].entries[-1]
    many = run_test_study(study | {"replicas": 4000})
    assert many.compare().get_records()[0]["name"] == "global-quickprop"


@pytest.mark.parametrize("replicas", [30, 100, 300, 600])
def test_rare_failures_do_not_inflate_the_false_positive_rate(replicas):
    rng, budget, study_count, false_positives = np.random.default_rng(0), 20_000, 2000, 0
    cells = create_cells("ab")
    for _ in range(study_count):
        solved = rng.random(replicas) > 0.01
        risky = create_sample(np.where(solved, rng.exponential(100, replicas), budget), solved)
        steady = create_sample(rng.exponential(100 + budget / 99, replicas), np.ones(replicas))
        candidates = [
            Candidate(cell, cell.trainer_title, replace(costs, failure_cost=budget))
            for cell, costs in zip(cells, (risky, steady), strict=True)
        ]
        (comparison,) = comparisons.compare_with_baseline(
            [Ranking("", EXPECTED_COST, candidates, 0)], "a", cells
        )
        false_positives += comparison.is_settled
    assert false_positives / study_count <= 0.05


@given(st.integers(1, 40), st.integers(1, 500))
def test_count_failures_to_reach_inverts_the_expected_cost(failures, cost):
    before = replace(create_sample([cost] * 50, [True] * 50), failure_cost=1000)
    after = (50 * cost + 1000 * failures) / (50 - failures)
    assert before.count_failures_to_reach(after) == pytest.approx(failures)


def test_finding_is_significant_against_a_candidate_with_no_success():
    study = {"problem": "xor", "trainers": ["rprop", {"name": "quickprop", "max_epochs": 20}]}
    assert "only rprop ever succeeds (p < 0.001" in run_test_study(study | {"goal": 0.04}).finding()
    finding = run_test_study(study | {"goal": [0.04, 0.01]}).finding()
    assert "never succeeds, and solves significantly fewer starts on 2 and more on none" in finding


def test_profile_order_ignores_tasks_that_a_candidate_did_not_run():
    study = {"problem": ["node", "parity"], "trainers": ["auto", "rprop"], "replicas": 5}
    study_rankings = run_test_study(study).analysis.ranker
    for task, values in enumerate([{"a": 1, "b": 3, "x": 2, "y": 2}, {"a": 9, "b": 1}]):
        study_rankings.rankings[task] = create_ranking(values)
    profile = study_rankings.compute_profile()
    assert list(profile) == ["a", "x", "y", "b"]
    assert list(profile["x"]) == [2, np.inf]


def test_ratio_states_its_pair_count_when_replica_counts_differ():
    results = run_test_study(NODE | {"trainers": ["secant", {"name": "quickprop", "replicas": 50}]})
    assert "on the 50 starts that both ran" in results.finding()
    assert "on starts" in results.compare().table()


def test_comparison_group_has_one_goal_and_one_value_of_a_shared_sweep():
    results = run_test_study(NODE | {"goal": [0.25, 0.5], "init_range": [1, 2], "replicas": 20})
    tasks = [row["task"] for row in results.compare("secant").get_records()]
    assert tasks[::3] == [f"node, goal {g}, init_range {r}" for g in (0.25, 0.5) for r in (1, 2)]


def test_settings_of_one_trainer_are_compared_unless_they_change_the_data():
    study = {"problem": "parity", "bits": [2, 3], "hidden": [3, 4], "trainers": "rprop"}
    rows = run_test_study(study | {"replicas": 5, "max_evals": 200}).compare().get_records()
    assert [row["task"][-6:] for row in rows] == ["bits 2"] * 2 + ["bits 3"] * 2
    assert {row["name"] for row in rows} == {"rprop hidden=3", "rprop hidden=4"}


def test_several_problems_have_a_performance_profile():
    results = run_test_study(
        NODE | {"problem": ["node", "parity", "font"], "replicas": 20, "max_evals": 200}
    )
    costs = results.summary()["expected_cost"].fill_null(np.inf).to_numpy().reshape(3, 3)
    expected = dict(zip(NODE["trainers"], (costs / costs.min(1, keepdims=True)).T, strict=True))
    profile = results.analysis.ranker.compute_profile()
    assert {name: list(ratios) for name, ratios in profile.items()} == {
        name: pytest.approx(ratios) for name, ratios in expected.items()
    }
    assert list(profile)[-1] == "secant"
    assert "Performance profile: of 3 tasks" in results.compare().table()
    assert len(results.compare().pivot("problem").get_records()) == 3


def test_levenberg_marquardt_is_compared_with_gradient_trainers_by_seconds():
    results = run_test_study({"problem": "sincos", "trainers": ["lm", "rprop"], "replicas": 10})
    totals = results.replicas().to_pandas().groupby("trainer")[["seconds", "success"]].sum()
    for row in results.compare().get_records():
        assert row["measure"] == "expected_seconds"
        assert row["value"] == pytest.approx(np.divide(*totals.loc[row["name"]]))
    for tabular in results, results.compare(), results.pivot("problem"):
        assert "ranked by expected seconds" in " ".join(tabular.table().split())
    assert results.where(trainer="lm").compare().get_records()[0]["measure"] == "expected_cost"


def test_figures_of_levenberg_marquardt_alone_show_its_cost():
    results = run_test_study({"problem": "sincos", "trainers": "lm", "replicas": 10})
    label = results.plot("ranking")[0].axes[1].get_xlabel()
    assert label.split() == ["expected", "cost", "(evaluations)"]
    (solved,) = results.plot("solved")
    assert solved.axes[0].get_xlabel() != "seconds"
    assert "time" not in solved.caption


@pytest.mark.parametrize("problem", ["wine", "friedman"])
def test_data_is_ranked_by_validation_as_in_the_summary(problem):
    results = run_test_study(
        {"problem": problem, "trainers": ["rprop", "secant"], "max_epochs": 20}
    )
    summary = sorted(results.summary().to_pylist(), key=lambda row: row["rank"])
    values = [row["value"] for row in results.compare().get_records()]
    assert values == pytest.approx([row["cv_error"] for row in summary])


def test_unknown_baseline_raises_input_error():
    with pytest.raises(lrtrain.InputError, match="did you mean 'secant'"):
        run_test_study(NODE).compare("secent")


def test_trainers_are_not_compared_across_different_data():
    trainers = [{"name": "rprop", "bits": 2}, {"name": "quickprop", "bits": [2, 3]}]
    results = run_test_study(
        {"problem": "parity", "trainers": trainers, "replicas": 5, "max_evals": 200}
    )
    pairings = {(row["task"][-6:], row["name"]) for row in results.compare().get_records()}
    assert pairings == {("bits 2", "rprop"), ("bits 2", "quickprop"), ("bits 3", "quickprop")}
    assert results.pivot("problem").get_records()[0]["trainer"] == "rprop bits=2"


def test_finding_and_table_report_the_same_p_value():
    results = run_test_study(NODE | {"replicas": 40})
    _, second, _ = results.compare().get_records()
    assert 0.001 < second["ratio_p_holm"] < 6 * second["ratio_p"]
    assert f"p = {second['ratio_p_holm']:.2g} after" in results.finding()


def test_overall_order_is_independent_of_other_candidates():
    """By mean rank, the other trainers on the last task would put `steady` first."""
    costs = {"mostly": [1, 1, 9], "steady": [2, 2, 1]} | {
        f"other {n}": [5, 5, n] for n in (2, 3, 4)
    }
    study_rankings = object.__new__(Ranker)
    study_rankings.rankings = [
        create_ranking({name: values[task] for name, values in costs.items()}) for task in range(3)
    ]
    assert list(study_rankings.compute_profile())[:2] == ["mostly", "steady"]


def test_no_trainer_is_best_overall_without_running_on_every_task():
    separate_entry = {"name": ["rprop", "global-rprop"], "problem": "xor"}
    finding = run_test_study(
        NODE | {"trainers": [*NODE["trainers"], separate_entry], "replicas": 20}
    ).finding()
    assert finding.startswith("Not every trainer ran on every task, so none is best overall.")
    assert "On node" in finding
    assert "On xor" in finding


def test_finding_selects_no_best_seed_or_data_setting():
    study = {
        "problem": "parity",
        "trainers": ["rprop", "quickprop"],
        "replicas": 5,
        "max_evals": 300,
    }
    assert "best cell" not in run_test_study(study | {"seed": [1, 2], "bits": [2, 3]}).finding()
    finding = run_test_study(study | {"hidden": [3, 4], "bits": [2, 3]}).finding()
    assert "On parity, goal 1e-10, bits 3, the best cell is" in finding
