import json
import random
import time
from pathlib import Path

import numpy as np
import optuna
import pyarrow.parquet as pq
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import lrtrain
import sweeps
from sweeps.analysis.metrics import EXPECTED_COST, FINAL_ERROR, SUCCESS_RATE
from sweeps.core.cells import Cell
from sweeps.search.training_objective import INFEASIBLE, UNSOLVED, build_objective
from sweeps.search.trial_samples import CellReplicas
from sweeps.store.reader import COST_COLUMN
from tests.sweeps.experiments.network.data.test_studies import build_reactor_frame
from tests.sweeps.experiments.network.data.test_studies import build_study as data_study
from tests.sweeps.helpers import (
    COMMAND,
    read_result_tables,
    read_stored_pairs,
    run_test_study,
    start_process,
    wait_until,
)

TRAINER = {
    "name": "global-silva-almeida",
    "u": {"low": 1, "high": 3},
    "d": {"low": 0.1, "high": 0.9},
}
STUDY = {"problem": "font", "trainers": TRAINER, "replicas": 200, "search": {"trials": 30}}


def get_search_state(results):
    return results.study.searches, read_result_tables(results)


def create_trial_samples(success, cost, error=1.0, size=1):
    success, cost, error = np.broadcast_arrays(
        *(np.array(x, float) for x in (success, cost, error))
    )
    cell = Cell("", "", "", "", {}, 0, size, len(success), None, None, [])
    columns = {"success": success, COST_COLUMN: cost, "error": error}
    return [CellReplicas(cell, [EXPECTED_COST, SUCCESS_RATE, FINAL_ERROR], columns)]


@pytest.fixture(scope="module")
def search_results(tmp_path_factory):
    return run_test_study(STUDY, out=tmp_path_factory.mktemp("search_results"))


def test_summary_has_only_confirmation_replicas_of_defaults_and_winner(search_results):
    (search,) = search_results.study.searches
    default, tuned = search_results.summary().to_pylist()
    winner = search.trials[search.winner].values
    assert (default["tuned"], tuned["tuned"]) == (False, True)
    assert search.trials[0].values == {"u": 1.02, "d": 0.5}
    assert [trial.number for trial in search.trials] == list(range(30))
    fresh = lrtrain.train("font", "global-silva-almeida", replicas=200, **winner)
    assert tuned["expected_cost"] == fresh.cost.sum() / fresh.success.sum()
    assert tuned["gain"] == pytest.approx(default["expected_cost"] / tuned["expected_cost"])
    assert 3 < tuned["gain_low"] < tuned["gain"] < tuned["gain_high"]
    assert not {default["cell"], tuned["cell"]} & {trial.cells[0] for trial in search.trials}
    assert sum(search.importances.values()) == pytest.approx(1)


def test_gain_and_compare_report_the_same_interval(search_results):
    tuned, default = (
        search_results.summary().to_pylist()[1],
        search_results.compare().get_records()[1],
    )
    expected = [default[f"ratio{suffix}"] for suffix in ("", "_low", "_high")]
    assert [tuned[f"gain{suffix}"] for suffix in ("", "_low", "_high")] == pytest.approx(expected)


def test_a_gain_that_rare_failures_would_erase_is_not_significant():
    trainer = {"name": "global-silva-almeida", "u": {"choices": [1.02, 1.025]}}
    study = {"problem": "font", "trainers": trainer, "search": {"trials": 4}}
    few, many = (run_test_study(study | {"replicas": replicas}) for replicas in (30, 600))
    assert few.summary()["gain_low"][1].as_py() > 1
    assert [r.summary()["gain_significant"][1].as_py() for r in (few, many)] == [False, True]
    assert [len(r.study.searches[0].warnings) for r in (few, many)] == [1, 0]


def test_weak_trials_stop_early_and_each_replica_is_stored_once(search_results):
    assert {4, 100} <= set(search_results.trials()["replicas"].to_pylist())
    pairs = read_stored_pairs(search_results.folder)
    assert len(pairs) == len(set(pairs))
    cells = pq.read_table(search_results.folder / "cells").to_pydict()
    assert set(cells["cell"]) == {cell for cell, _ in pairs}
    assert set(cells["stream"]) >= set(range(10))


def test_best_yaml_runs_unmodified(search_results):
    (best,) = run_test_study(search_results.folder / "best.yaml").summary().to_pylist()
    tuned = search_results.summary().to_pylist()[1]
    assert (best["cell"], best["expected_cost"]) == (tuned["cell"], tuned["expected_cost"])


def test_optuna_loads_the_journal(search_results):
    storage = JournalStorage(JournalFileBackend(str(search_results.folder / "optuna.log")))
    history = optuna.load_study(study_name="global-silva-almeida on font", storage=storage)
    trials = search_results.study.searches[0].trials
    assert [(t.params, t.value) for t in history.trials] == [(t.values, t.score) for t in trials]


@pytest.mark.parametrize("options", [{"workers": 1}, {"ray": True}])
def test_workers_change_no_trial(search_results, options):
    assert get_search_state(run_test_study(STUDY, **options)) == get_search_state(search_results)


def test_search_extends_stored_trials_and_a_rerun_computes_nothing(search_results):
    fewer = run_test_study(STUDY, overrides={"search.trials": 13}).study.searches[0].trials
    assert fewer[:12] == search_results.study.searches[0].trials[:12]  # then its recommendation
    assert get_search_state(run_test_study(STUDY)) == get_search_state(search_results)
    stored = read_stored_pairs("out")
    assert get_search_state(run_test_study(STUDY)) == get_search_state(search_results)
    assert read_stored_pairs("out") == stored


@pytest.mark.parametrize("kills", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_resumed_search_equals_an_uninterrupted_one(kills):
    study = STUDY | {"search": {"trials": 200, "replicas": 200}}
    Path("s.yaml").write_text(json.dumps(study))
    for kill in range(kills):
        with start_process(
            *COMMAND, "run", "s.yaml", "--out", "out", "--no-track", "--workers", "1"
        ) as process:
            wait_until(lambda: any(Path("out/replicas").glob("part-*")))
            time.sleep(random.Random(kill).uniform(0, 3) if kill else 0)
            process.kill()
    assert get_search_state(run_test_study(study)) == get_search_state(
        run_test_study(study, out="uninterrupted")
    )


def test_each_trainer_and_grid_point_gets_the_same_budget():
    trainers = ["rprop", {"name": "global-secant", "q": 3}]
    study = {"problem": "parity", "trainers": trainers, "hidden": [4, 6], "tune": True}
    results = run_test_study(
        study | {"search": {"trials": 5, "sampler": "quasi-random", "replicas": 8, "repeats": 1}}
    )
    searches = results.study.searches
    assert [len(search.trials) for search in searches] == [5] * 4
    assert searches[1].title == "rprop on parity, hidden=6"
    assert searches[2].ranges.keys() == {"rate", "growth", "max_step", "goldstein"}
    assert results.summary()["tuned"].to_pylist() == [False, True] * 4
    best = run_test_study(results.folder / "best.yaml", out="best").summary()
    assert best["cell"].to_pylist() == results.summary()["cell"].to_pylist()[1::2]


def test_one_setting_is_tuned_across_problems():
    study = STUDY | {"problem": ["font", "parity"], "search": {"trials": 12, "across": "problem"}}
    results = run_test_study(study)
    (search,) = results.study.searches
    tuned = [row for row in results.summary().to_pylist() if row["tuned"]]
    assert [row["problem"] for row in tuned] == ["font", "parity"]
    assert tuned[0]["u"] == tuned[1]["u"]
    assert search.gain.value == pytest.approx(np.sqrt(tuned[0]["gain"] * tuned[1]["gain"]))
    assert run_test_study(results.folder / "best.yaml", out="best").summary()[
        "cell"
    ].to_pylist() == [row["cell"] for row in tuned]


def test_search_finds_successes_where_the_defaults_have_none():
    results = run_test_study(STUDY | {"max_evals": 60})
    default, tuned = results.summary().to_pylist()
    assert default["successes"] == 0 < tuned["successes"]
    assert "unbounded" in results.table()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"max_evals": 2}, "No finalist reached the goal"),
        ({"problem": "node", "search": {"trials": 9, "min_success": 0.99}}, "min_success 0.99"),
        (
            {"problem": "sincos", "trainers": "silva-almeida", "rate": {"low": 1e9, "high": 1e99}},
            "goal",
        ),
    ],
)
def test_search_has_no_winner_if_all_trials_are_unsolved_or_infeasible(changes, reason):
    results = run_test_study(STUDY | changes)
    assert results.summary()["tuned"].to_pylist() == [False]
    text = " ".join(results.table().split())
    assert "there is no winner" in text
    assert reason in text
    assert not Path("out/best.yaml").exists()


def test_setting_with_no_effect_has_no_gain():
    trainer = {"name": "global-rprop", "delta": {"low": 1e-9, "high": 1e-3, "log": True}}
    results = run_test_study(STUDY | {"trainers": trainer})
    assert results.summary()["gain_significant"].to_pylist() == [None, False]
    assert "no gain" in " ".join(results.table().split())
    assert len(results.replicas()) == 400
    assert len(results.curves()) == 128


def test_a_winner_at_the_edge_is_flagged_and_a_default_outside_cannot_win():
    trainer = {"name": "global-rprop", "hidden": {"low": 2, "high": 3}, "max_evals": 300}
    results = run_test_study(STUDY | {"trainers": trainer, "search": {"trials": 9}})
    assert results.summary()["hidden"].to_pylist() == [6, 3]
    text = " ".join(results.table().split())
    assert "hidden = 3 is at the edge" in text
    assert "keep the defaults" in text


def test_a_search_on_data_scores_test_rows_only_at_the_end():
    mapping = data_study(
        build_reactor_frame(), hidden={"low": 1, "high": 6}, search={"trials": 6, "replicas": 5}
    )
    results = run_test_study(mapping)
    reported = set(results.summary()["cell"].to_pylist())
    for row in pq.read_table("out/replicas").to_pylist():
        assert any("test" in name for name, _ in row["metrics"]) == (row["cell"] in reported)
    assert get_search_state(run_test_study(mapping)) == get_search_state(results)
    tuned = results.summary().to_pylist()[1]
    assert run_test_study("out/best.yaml", out="best").summary()["cell"].to_pylist() == [
        tuned["cell"]
    ]
    assert sweeps.export("out").settings["hidden"] == tuned["hidden"]


def test_scores_order_feasible_infeasible_and_unsolved_trials():
    compute_score = build_objective("cost", 0.75).compute_score
    ordered = [
        create_trial_samples([1, 1, 1, 1], 10),
        create_trial_samples([1, 1, 1, 0], 10),
        create_trial_samples([1, 1, 1, 1], 10, size=2),
        create_trial_samples([1, 1, 0, 0], 1),
        create_trial_samples([1, 0, 0, 0], 1),
        create_trial_samples([0, 0, 0, 0], 9, error=0.5),
        create_trial_samples([0, 0, 0, 0], 1, error=5),
        create_trial_samples([0, 0, 0, 0], 1, error=[5, 5, 5, np.inf]),
        create_trial_samples([0, 0, 0, 0], 1, error=np.nan),
    ]
    scores = list(map(compute_score, ordered))
    assert (np.diff(scores) > 0).all()
    assert scores[2] < INFEASIBLE < scores[3] < scores[4] < UNSOLVED < scores[5]
    by_success = build_objective("success", 0).compute_score
    assert by_success(ordered[0]) < by_success(ordered[2]) < by_success(ordered[1])


def test_gain_interval_covers_the_true_gain():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        default, tuned = (
            create_trial_samples(rng.random(200) < 0.9, rng.gamma(4, s, 200)) for s in (20, 10)
        )
        gain = build_objective("cost", 0).compute_gain(default, tuned)
        covered.append(gain.low < 2 < gain.high)
    assert 0.89 <= np.mean(covered) < 1
