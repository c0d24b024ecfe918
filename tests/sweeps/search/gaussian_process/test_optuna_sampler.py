"""Whole searches through Optuna's interface."""

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial
from scipy.special import expit

from sweeps.search.gaussian_process.optuna_sampler import (
    RUNS_ATTRIBUTE,
    GaussianProcessSampler,
    describe_runs,
    record_runs,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
LINE = {"x": FloatDistribution(0, 1)}
SQUARE = LINE | {"y": FloatDistribution(0, 1)}


def run_search(run_trial, space=SQUARE, batch_count=15, seed=0, direction="minimize", **options):
    """Return a study of batches of four. `run_trial(trial, rng)` returns values and successes."""
    sampler, rng = GaussianProcessSampler(seed, space, **options), np.random.default_rng(seed)
    study = optuna.create_study(sampler=sampler, direction=direction)
    for seed_group in range(batch_count):
        for trial in [study.ask(space) for _ in range(4)]:
            record_runs(trial, seed_group, *run_trial(trial, rng))
            study.tell(trial, 0.0)
    return study


def get_recommendation(study):
    return study.sampler.recommend_values(study)


def run_bowl(trial, rng):
    x, y = trial.params.values()
    return (x - 0.3) ** 2 + (y - 0.7) ** 2 + 0.03 * rng.normal(), True


@pytest.mark.parametrize(
    ("direction", "scale"), [("minimize", 1), ("maximize", -1e-12), ("minimize", 1e100)]
)
def test_recommendation_is_near_the_optimum_at_any_scale(direction, scale):
    study = run_search(lambda *args: (scale * run_bowl(*args)[0], True), direction=direction)
    assert get_recommendation(study) == pytest.approx({"x": 0.3, "y": 0.7}, abs=0.07)


def test_recommendation_reaches_a_corner():
    study = run_search(lambda t, rng: (t.params["x"] - t.params["y"] + 0.05 * rng.normal(), True))
    assert get_recommendation(study) == pytest.approx({"x": 0, "y": 1}, abs=0.02)


def test_search_replays_exactly_whether_or_not_it_is_asked_to_recommend():
    def run_and_recommend(trial, rng):
        get_recommendation(trial.study)
        return run_bowl(trial, rng)

    first, second, other = (
        [trial.params for trial in run_search(run_trial, batch_count=6, seed=seed).trials]
        for run_trial, seed in [(run_bowl, 0), (run_and_recommend, 0), (run_bowl, 1)]
    )
    assert first == second != other


def test_pending_trials_get_distinct_values():
    study = run_search(run_bowl, batch_count=4)
    proposals = {tuple(study.ask(SQUARE).params.values()) for _ in range(24)}
    assert len(proposals) > 16


@pytest.mark.parametrize("seed", range(3))
def test_recommendation_avoids_crashes_beside_the_best_values(seed):
    def run_trial(trial, rng):
        x = trial.params["x"]
        return np.nan if rng.random() < 3 * (x - 0.6) else 0.05 * rng.normal() - x, True

    assert 0.3 < get_recommendation(run_search(run_trial, LINE, 25, seed))["x"] < 0.65


def test_crashes_that_are_independent_of_the_values_do_not_mislead():
    study = run_search(lambda t, rng: (run_bowl(t, rng)[0], rng.random() > 0.1), batch_count=25)
    assert get_recommendation(study) == pytest.approx({"x": 0.3, "y": 0.7}, abs=0.15)


def test_cost_per_success_counts_the_failures_of_every_problem():
    def run_trial(trial, rng):
        x = trial.params["x"]
        successes = rng.random((2, 3)) < [[1], [expit(15 * (0.75 - x))]]
        costs = [[10], [1000]] * np.exp(0.1 * rng.normal(size=(2, 3)) - 2 * x)
        return np.where(successes, costs, 5000), successes

    study = run_search(run_trial, LINE, is_cost_per_success=True)
    assert 0.3 < get_recommendation(study)["x"] < 0.6  # the optimum is 0.46


def test_min_success_excludes_cheap_but_unreliable_values():
    def run_trial(trial, rng):
        x = trial.params["x"]
        return np.full(4, np.exp(-5 * x)), rng.random(4) < expit(10 * (0.8 - x))

    free, bounded = (
        get_recommendation(run_search(run_trial, LINE, is_cost_per_success=True, min_success=rate))
        for rate in (0, 0.95)
    )
    assert 0.2 < bounded["x"] < 0.51 < free["x"]


def test_constraint_bounds_a_noisy_mean():
    def run_trial(trial, rng):
        trial.set_constraint("latency", 0.5 - trial.params["x"] + 0.05 * rng.normal())
        return run_bowl(trial, rng)

    values = get_recommendation(run_search(run_trial))
    assert 0.49 < values["x"] < 0.6
    assert values["y"] == pytest.approx(0.7, abs=0.15)


@pytest.mark.parametrize(
    "outcomes", [[1.0], [0.0, 1.0], [np.inf], [np.nan, np.inf, -np.inf, 1e308, -1e308, 0.0]]
)
@pytest.mark.parametrize("is_cost_per_success", [False, True])
def test_degenerate_values_give_a_recommendation(outcomes, is_cost_per_success):
    def run_trial(trial, rng):
        trial.set_constraint("bound", np.nan_to_num(rng.choice(outcomes), posinf=np.inf))
        return rng.choice(outcomes), True

    study = run_search(run_trial, batch_count=6, is_cost_per_success=is_cost_per_success)
    assert all(0 <= value <= 1 for value in get_recommendation(study).values())


def test_search_without_a_success_explores_and_recommends_nothing():
    study = run_search(lambda trial, rng: (np.nan, True), batch_count=6)
    assert len({trial.params["x"] for trial in study.trials}) == 24
    assert get_recommendation(study) is None


def test_forbidden_values_are_never_proposed():
    space = {"kind": CategoricalDistribution(["a", "b"]), "count": IntDistribution(1, 3)}
    study = run_search(
        lambda trial, rng: (-trial.params["count"] - (trial.params["kind"] == "b") / 2, True),
        space,
        is_forbidden=lambda values: values == {"kind": "b", "count": 3},
    )
    assert {"kind": "b", "count": 3} not in [trial.params for trial in study.trials]
    assert get_recommendation(study) == {"kind": "a", "count": 3}


def test_define_by_run_with_conditions_failures_and_pruning():
    rng = np.random.default_rng(0)

    def compute_loss(trial):
        loss = np.log10(trial.suggest_float("rate", 1e-4, 10, log=True)) ** 2 / 4
        if trial.number == 5:
            raise ArithmeticError
        if trial.number == 6:
            raise optuna.TrialPruned
        if trial.suggest_categorical("optimizer", ["adam", "sgd"]) == "adam":
            return loss + 0.5 + trial.suggest_int("width", 32, 256, step=32) / 1000
        return loss + (trial.suggest_float("momentum", 0, 1) - 0.8) ** 2 + 0.02 * rng.normal()

    study = optuna.create_study(sampler=GaussianProcessSampler(0))
    study.optimize(compute_loss, n_trials=60, catch=ArithmeticError)
    assert get_recommendation(study) == {
        "rate": pytest.approx(1, abs=0.5),
        "optimizer": "sgd",
        "momentum": pytest.approx(0.8, abs=0.15),
    }


def test_search_continues_from_a_thousand_added_trials():
    rng = np.random.default_rng(0)
    study = optuna.create_study(sampler=GaussianProcessSampler(0, SQUARE))
    for number, (x, y) in enumerate(rng.random((1000, 2))):
        runs = describe_runs(number // 4, (x - 0.3) ** 2 + (y - 0.7) ** 2 + 0.1 * rng.normal())
        attributes = {RUNS_ATTRIBUTE: runs}
        study.add_trial(
            create_trial(
                params={"x": x, "y": y}, distributions=SQUARE, value=0, user_attrs=attributes
            )
        )
    for _ in range(30):
        study.tell(study.ask(SQUARE), state=TrialState.PRUNED)
    assert get_recommendation(study) == pytest.approx({"x": 0.3, "y": 0.7}, abs=0.1)


def test_invalid_arguments_raise_value_error():
    with pytest.raises(ValueError, match="explicit space"):
        GaussianProcessSampler(0, is_forbidden=bool)
    with pytest.raises(ValueError, match="min_success"):
        GaussianProcessSampler(0, min_success=90)
    with pytest.raises(ValueError, match="problems, replicas"):
        describe_runs(0, [])
    study = optuna.create_study(
        sampler=GaussianProcessSampler(0, LINE), directions=["minimize"] * 2
    )
    with pytest.raises(ValueError, match="multi-objective"):
        study.ask(LINE)
