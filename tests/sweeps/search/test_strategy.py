import random
import statistics
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import sweeps
from sweeps.core.objective import FAILED_COLUMN, get_metric_column
from sweeps.core.search_records import FINAL_STREAM
from sweeps.search.search_execution import SearchExecution
from sweeps.store.reader import COST_COLUMN
from sweeps.store.replica_cache import ReplicaCache
from sweeps.study.loading import plan_study
from tests.sweeps.helpers import read_stored_pairs, run_test_study

UNIT = {"low": 0.0, "high": 1.0}
NETWORK = {"problem": "node", "trainers": {"name": "rprop", "u": {"low": 1.1, "high": 2}}}


def accept_parameters(config):
    raise AssertionError(config)


FUNCTION = {"function": accept_parameters, "parameters": {"x": UNIT}, "minimize": "loss"}


class FunctionCache(ReplicaCache):
    """Computes replicas in this process by `function(x, rng)`, which returns metrics."""

    def __init__(self, function):
        super().__init__({})
        self._function = function

    def get_columns(self, cell):
        rngs = (random.Random(f"{cell.key} {index}") for index in range(cell.replicas))
        rows = [self._function(cell.settings["x"], rng) for rng in rngs]
        columns = {get_metric_column(n): np.array([row[n] for row in rows]) for n in rows[0]}
        return columns | {FAILED_COLUMN: np.zeros(cell.replicas, bool)}


def simulate_search(function, **keys):
    (search,) = plan_study(FUNCTION | {"search": {"max_runs": 40}} | keys, {}).searches
    execution = SearchExecution(search, search.create_record(), FunctionCache(function))
    list(execution.request_cells())
    return execution.get_record()


def get_winning_value(record):
    return record.trials[record.winner].values["x"]


@pytest.mark.parametrize(
    ("study", "options", "expected"),
    [
        (FUNCTION, {}, ("gp", 1, False)),
        (FUNCTION, {"timeout": 60}, ("gp", 1, False)),
        (FUNCTION, {"sampler": "tpe"}, ("tpe", 4, True)),
        (FUNCTION | {"maximize": "size"}, {}, ("tpe", 4, True)),
        (FUNCTION | {"parameters": {"x": {"low": 1, "high": 9}}}, {}, ("random", 4, True)),
        (FUNCTION | {"parameters": {"x": {"low": 1, "high": 9}}}, {"trials": 8}, ("gp", 1, False)),
        (NETWORK, {}, ("gp", 100, True)),
        (NETWORK, {"max_runs": 100}, ("gp", 1, False)),
        (NETWORK, {"max_runs": 1000}, ("gp", 5, False)),
        (NETWORK, {"max_runs": 100, "min_success": 0.5}, ("gp", 10, True)),
    ],
)
def test_auto_chooses_by_budget_space_and_experiment(study, options, expected):
    (search,) = plan_study(study | {"search": options}, {}).searches
    assert (search.sampler, search.replicas, bool(search.final_replicas)) == expected


def test_gp_rejects_several_objectives():
    with pytest.raises(sweeps.InputError, match="gp optimises one metric"):
        plan_study(FUNCTION | {"maximize": "size", "search": {"sampler": "gp"}}, {})


@pytest.mark.parametrize("sampler", ["gp", "tpe", "cmaes", "random", "quasi-random"])
def test_at_most_four_trials_share_a_seed_stream(sampler):
    options = {"trials": 13, "sampler": sampler}
    record = simulate_search(lambda x, rng: {"loss": rng.gauss(x)}, search=options)
    assert max(Counter(trial.stream for trial in record.trials).values()) == 4
    assert record.sampler == sampler


def test_model_selects_a_better_winner_than_the_best_observed_trial():
    def compute_loss(x, rng):
        return {"loss": rng.gauss((x - 0.3) ** 2, 0.05)}

    records = [simulate_search(compute_loss, seed=seed) for seed in range(5)]
    best_observed = (min(r.trials, key=lambda trial: trial.score).values["x"] for r in records)
    winner_error, observed_error = (
        statistics.mean(abs(x - 0.3) for x in values)
        for values in (map(get_winning_value, records), best_observed)
    )
    assert winner_error < observed_error
    assert all(record.trials[-1].stream == FINAL_STREAM for record in records)


@pytest.mark.parametrize("seed", range(4))
def test_winner_keeps_a_margin_from_a_noisy_constraint(seed):
    def compute_metrics(x, rng):
        return {"loss": rng.gauss(-x, 0.05), "size": rng.gauss(x, 0.1)}

    record = simulate_search(compute_metrics, seed=seed, constraints=["size <= 0.6"])
    assert 0.35 < get_winning_value(record) < 0.58


def test_constraint_that_only_lucky_runs_meet_gives_no_winner():
    record = simulate_search(
        lambda x, rng: {"loss": x, "size": rng.gauss(1, 1)}, constraints=["size <= 0"]
    )
    assert any(trial.is_feasible for trial in record.trials)
    assert record.winner is None


def test_binary_metric_is_not_taken_for_deterministic():
    def draw_error(x, rng):
        return {"loss": float(rng.random() < abs(x - 0.8))}

    values = [get_winning_value(simulate_search(draw_error, seed=seed)) for seed in range(4)]
    assert statistics.mean(abs(x - 0.8) for x in values) < 0.2


def test_auto_continues_a_search_of_version_0_3_with_its_sampler():
    study = NETWORK | {"replicas": 10, "search": {"trials": 14, "replicas": 8}}
    (original,) = run_test_study(study, overrides={"search.sampler": "tpe"}).study.searches
    (search,), released = plan_study(study, {}).searches, replace(original, sampler=None)
    assert SearchExecution(search, released, ReplicaCache({})).search.sampler == "tpe"
    stored = read_stored_pairs("out")
    for _ in range(2):
        assert run_test_study(study).study.searches == [original]
    assert read_stored_pairs("out") == stored

    options = {"overrides": {"search.sampler": "gp"}}
    results = run_test_study(study, **options)
    assert results.study.searches == run_test_study(study, "fresh").study.searches
    assert "Sampler: gp." in " ".join(results.table().split())


class NarrowGoalCache(ReplicaCache):
    """Runs succeed on 2% of the range of `u`, and their error points to that part."""

    def get_columns(self, cell):
        error = abs(cell.settings["u"] - 1.83) + 1e-3
        columns = {"error": error, "success": error < 0.01, COST_COLUMN: 5, FAILED_COLUMN: False}
        return {name: np.full(cell.replicas, value) for name, value in columns.items()}


def test_errors_guide_a_network_search_until_it_has_successes():
    (search,) = plan_study(NETWORK | {"search": {"trials": 50, "replicas": 4}}, {}).searches
    execution = SearchExecution(search, search.create_record(), NarrowGoalCache({}))
    list(execution.request_cells())
    assert sum(trial.measures["success_rate"] for trial in execution.trials) >= 3
    assert execution.get_record().winner is not None
