from pathlib import Path
from statistics import mean

import pytest

import sweeps
from lrtrain.core.errors import InputError
from sweeps.study.loading import plan_study
from tests.sweeps.helpers import read_stored_pairs, run_test_study

FUNCTIONS = """
import random

def noisy(seed, problem="a", x=0.9, width=1):
    loss = (x - 0.3) ** 2 + random.Random(f"{seed} {x}").gauss(0, 0.001)
    return {"loss": width * loss + 10 * (problem == "unseen"), "size": x}
"""
UNIT = {"low": 0.0, "high": 1.0}
FUNCTION = {"function": "model.py:noisy", "parameters": {"x": UNIT}, "minimize": "loss"}
FUNCTION |= {"replicas": 3}
NETWORKS = {"problem": "encoder", "trainers": ["adam", "rprop"], "tune": True, "replicas": 50}
SMALL = {"trials": 5, "replicas": 4}


@pytest.fixture(autouse=True)
def write_functions():
    Path("model.py").write_text(FUNCTIONS)


def list_tuned_rows(results):
    return [row for row in results.summary().to_pylist() if row["tuned"]]


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        (NETWORKS, 5),
        (NETWORKS | {"search": {"repeats": 2}}, 2),
        (NETWORKS | {"trainers": "adam", "hidden": [4, 5]}, 1),
        (NETWORKS | {"trainers": ["adam", {"name": "rprop", "tune": False}]}, 1),
        (NETWORKS | {"minimize": ["error", "epochs"]}, 1),
        (FUNCTION | {"trainers": [{"label": "a"}, {"label": "b", "parameters": {"width": 2}}]}, 1),
    ],
)
def test_default_is_five_only_among_compiled_trainers(study, expected):
    assert {search.repeat for search in plan_study(study, {}).searches} == set(range(expected))


def test_raising_repeats_reuses_the_first_and_reports_the_median_winner():
    first = run_test_study(FUNCTION | {"search": SMALL})
    trials, stored = first.study.searches[0].trials, read_stored_pairs(first.folder)
    results = run_test_study(study := FUNCTION | {"search": SMALL | {"repeats": 3}})
    searches, pairs = results.study.searches, read_stored_pairs(results.folder)
    assert searches[0].trials == trials
    assert len(pairs) == len(set(pairs)) > len(stored)
    assert len({key for s in searches for trial in s.trials for key in trial.cells}) == 15
    assert set(results.trials()["repeat"].to_pylist()) == {0, 1, 2}

    losses = sorted(search.winner_measures["loss"] for search in searches)
    default, tuned = results.summary().to_pylist()
    assert tuned["loss_mean"] == pytest.approx(losses[1])
    assert results.best_params == {"x": tuned["x"]}
    assert tuned["gain"] == pytest.approx(default["loss_mean"] - mean(losses))
    best, worst = results.compare().rows().to_pylist()
    assert (best["value"], worst["difference"]) == pytest.approx((mean(losses), tuned["gain"]))
    assert results.finding().count("the median of 3 searches") == 1
    assert len(results.where(tuned=True).study.searches) == 3
    assert run_test_study(study).study == results.study
    assert read_stored_pairs(results.folder) == pairs


def test_verdict_is_about_algorithms_only_with_repeats():
    single = run_test_study(NETWORKS | {"search": SMALL | {"repeats": 1}}).finding()
    assert "adam tuned (rate = " in single
    assert "makes no claim about the algorithms" in single

    results = run_test_study(NETWORKS | {"search": SMALL})
    assert len(list_tuned_rows(results)) == 2
    assert "winners of 5 independent searches" in results.finding()
    assert "Welch" in str(results.compare())
    (figure,) = results.plot("budget")
    assert [text.get_text() for text in figure.legends[0].texts] == ["adam", "rprop"]
    assert [len(line.get_ydata()) for line in figure.axes[1].lines] == [5, 5]


def test_search_that_keeps_its_defaults_reports_no_gain():
    study = FUNCTION | {"parameters": {"x": {"low": 0.9, "high": 2.0}}}
    results = run_test_study(study | {"search": SMALL | {"repeats": 2}})
    assert "no gain found" in results.finding()
    assert "no gain found" in str(results)
    assert "no gain found" in results.plot("search")[0].get_suptitle()


def test_repeats_without_a_winner_are_reported_once():
    study = FUNCTION | {"constraints": ["size < 0"], "search": {"trials": 2, "repeats": 2}}
    assert run_test_study(study).finding().count("there is no winner") == 1


def test_test_problems_run_only_in_the_confirmation():
    study = FUNCTION | {"problem": ["a", "b"]}
    expected = run_test_study(study | {"search": SMALL | {"across": "problem"}}, "plain").trials()
    results = run_test_study(
        study | {"search": SMALL | {"test_problems": ["unseen"], "repeats": 2}}
    )
    assert results.trials().drop_columns("repeat")[:5] == expected
    rows = list_tuned_rows(results)
    assert [row["problem"] for row in rows] == ["a", "b", "unseen"]
    assert rows[2]["loss_mean"] == pytest.approx(rows[0]["loss_mean"] + 10)
    assert rows[2]["gain"] == pytest.approx(rows[0]["gain"])
    assert "On test problems, which no search saw, it has loss 10" in results.finding()
    assert results.best_params == {"x": rows[0]["x"]}
    best_keys = {cell.key for cell in plan_study(results.folder / "best.yaml", {}).study.cells}
    assert best_keys == {row["cell"] for row in rows}


def test_network_is_tested_on_another_size_of_its_problem():
    study = NETWORKS | {"trainers": "rprop", "problem": {"name": "parity", "bits": 2}}
    tests = [{"name": "parity", "bits": 3}, "encoder"]
    results = run_test_study(study | {"search": SMALL | {"test_problems": tests}})
    rows = list_tuned_rows(results)
    assert [(row["problem"], row["bits"]) for row in rows[:2]] == [("parity", 2), ("parity", 3)]
    assert len({row["rate"] for row in rows}) == 1
    assert all(len(trial.cells) == 1 for trial in results.study.searches[0].trials)
    assert "on encoder" in results.finding()


def test_search_across_a_setting_has_one_winner_for_all_its_values():
    parameters = {"x": UNIT, "width": [1, 2]}
    results = sweeps.tune(
        "model.py:noisy",
        parameters,
        minimize="loss",
        across="width",
        trials=4,
        replicas=2,
        track=False,
    )
    first, second = list_tuned_rows(results)
    assert (first["width"], second["width"], len(results.study.searches)) == (1, 2, 1)
    assert results.best_params == {"x": first["x"]} == {"x": second["x"]}


@pytest.mark.parametrize(
    ("across", "expected"), [("none", 4), ("hidden", 2), ("problem", 2), (["problem", "hidden"], 1)]
)
def test_across_joins_the_searches_of_its_settings(across, expected):
    study = NETWORKS | {"trainers": "rprop", "problem": ["xor", "encoder"], "hidden": [3, 4]}
    searches = plan_study(study | {"search": {"across": across}}, {}).searches
    assert [search.problem_count for search in searches] == [4 // expected] * expected


@pytest.mark.parametrize(
    ("keys", "search", "message"),
    [
        ({}, {"repeats": 0}, "repeats must be"),
        ({"minimize": ["error", "epochs"]}, {"repeats": 2}, "no median winner"),
        ({"hidden": [3, 4]}, {"across": "hiden"}, "did you mean 'hidden'"),
        ({"hidden": 3}, {"across": "hidden"}, "a setting that a searched trainer sweeps"),
        ({}, {"test_problems": "encoder"}, "tunes on encoder"),
        ({}, {"test_problems": "xorr"}, "did you mean 'xor'"),
        ({}, {"test_problems": "wine"}, "wine has no goal"),
        ({"problem": ["font", "xor"]}, {"test_problems": "parity", "across": "none"}, "several"),
    ],
)
def test_invalid_option_is_rejected(keys, search, message):
    with pytest.raises(InputError, match=message):
        plan_study(NETWORKS | keys | {"search": search}, {})
