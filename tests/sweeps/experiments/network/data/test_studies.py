"""Studies on data: splits, scores and reuse."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression

import lrtrain
from lrtrain.core.problem import SETTINGS
from lrtrain.fitting.validation import compute_outputs
from sweeps import InputError
from sweeps.experiments.network.data.dataset import Input
from sweeps.experiments.network.data.encoding import Encoding
from sweeps.experiments.network.data.splits import Preparation, Split
from sweeps.study.loading import plan_study
from tests.sweeps.helpers import read_result_tables, run_test_study


def build_reactor_frame(row_count=200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"heat": rng.uniform(100, 300, row_count), "time": rng.uniform(0, 1, row_count)}
    )
    frame["catalyst"] = rng.choice(["Pt", "Pd", "Ni"], row_count)
    bonus = 20 * (frame.catalyst == "Pt")
    frame["yield"] = 50 * np.sin(frame.heat / 50) * frame.time + bonus + rng.normal(0, 1, row_count)
    frame.loc[::17, "time"] = np.nan
    return frame


def build_study(frame, target="yield", trainers="lm-bayes", **settings):
    problem = {"data": frame, "target": target}
    return {"problem": problem, "trainers": trainers, "max_epochs": 30, "hidden": 4} | settings


def build_first_split(mapping):
    plan = plan_study(mapping, {})
    cell = plan.study.cells[0]
    return cell, Split.for_test(
        plan.inputs.data[cell.data], Preparation.from_settings(cell.settings), 0
    )


def refit_weights(cell, split):
    problem = split.preprocessor.build_problem(
        *split.fitted, **{n: cell.settings[n] for n in SETTINGS}
    )
    return lrtrain.train(problem, cell.trainer, replicas=cell.replicas).weights


def predict_targets(cell, split, weights, x, y):
    problem = split.preprocessor.build_problem(x, y, **{n: cell.settings[n] for n in SETTINGS})
    return split.preprocessor.coding.decode_outputs(compute_outputs(problem, weights))


@pytest.mark.parametrize("settings", [{}, {"pca": 3}, {"outliers": 0.1}])
def test_changing_the_test_rows_changes_no_weight_and_no_choice(settings):
    frame = build_reactor_frame()
    cell, split = build_first_split(build_study(frame, **settings))
    changed = frame.copy()
    test_rows = split.held_out_group_ids
    changed.loc[test_rows, ["heat", "time", "catalyst", "yield"]] = [np.nan, 1e6, "Au", -9e9]
    changed.loc[test_rows, "time"] += test_rows
    np.testing.assert_array_equal(
        refit_weights(*build_first_split(build_study(changed, **settings))),
        refit_weights(cell, split),
    )
    before, after = (
        run_test_study(build_study(f, hidden=[2, 4], **settings)).summary()
        for f in (frame, changed)
    )
    unchanged = ["train_score", "cv_score", "rank", "linear_cv_score"]
    assert before.select(unchanged) == after.select(unchanged)
    assert before["test_score"] != after["test_score"]


def test_regression_scores_match_scikit_learn_in_each_targets_units():
    frame = build_reactor_frame().assign(purity=lambda f: f.heat**2)
    mapping = build_study(frame, ["yield", "purity"], replicas=3)
    cell, split = build_first_split(mapping)
    results = run_test_study(mapping)
    replicas = results.replicas().to_pydict()
    for subset, (x, y) in (("train", split.fitted), ("test", split.held_out)):
        for replica, predicted in enumerate(
            predict_targets(cell, split, refit_weights(cell, split), x, y)
        ):
            for metric, score in (
                ("rmse", metrics.root_mean_squared_error),
                ("r2", metrics.r2_score),
            ):
                actual = [
                    replicas[f"{subset}_{metric}:{name}"][replica] for name in ("yield", "purity")
                ]
                assert actual == pytest.approx(score(y, predicted, multioutput="raw_values"))
    assert len(split.held_out[1]) == 60
    assert results.summary()["test_score"][0].as_py() == np.median(replicas["test_score"])
    assert "purity" in results.table()


def test_class_scores_match_scikit_learn():
    mapping = {"problem": "breast-cancer", "trainers": "rprop", "max_epochs": 9, "replicas": 1}
    cell, split = build_first_split(mapping)
    x, y = split.held_out
    (predicted,) = predict_targets(cell, split, refit_weights(cell, split), x, y)
    results = run_test_study(mapping)
    (summary,) = results.summary().to_pylist()
    assert y.sum() == pytest.approx(0.3 * 212, abs=1)  # Stratified: 212 rows are malignant.
    assert summary["test_score"] == metrics.accuracy_score(y, predicted)
    assert summary["test_sensitivity"] == metrics.recall_score(y, predicted)
    assert summary["test_specificity"] == metrics.recall_score(y, predicted, pos_label=0)
    assert (results.confusion(cell.key) == metrics.confusion_matrix(y, predicted)).all()
    assert summary["success_rate"] is summary["expected_cost"] is None


def test_linear_model_is_scored_on_the_same_rows():
    mapping = build_study(build_reactor_frame().dropna().drop(columns="catalyst"), replicas=1)
    _, split = build_first_split(mapping)
    x, y = split.held_out
    expected = metrics.root_mean_squared_error(y, LinearRegression().fit(*split.fitted).predict(x))
    results = run_test_study(mapping)
    assert results.summary()["linear_test_score"][0].as_py() == pytest.approx(expected, rel=0.02)
    assert "linear model" in results.table()


def test_cells_are_ranked_by_validation_not_by_training_error():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)), columns=[*"abc", "yield"])
    summary = (
        run_test_study(build_study(noise, trainers="lm", hidden=[1, 20])).summary().to_pydict()
    )
    assert summary["train_score"][1] < summary["train_score"][0]
    assert summary["rank"] == [1, 2]


@pytest.mark.parametrize("test", [0.3, "folds"])
def test_no_split_separates_a_group(test):
    frame = build_reactor_frame().assign(specimen=np.arange(200) % 25)
    _, first = build_first_split(build_study(frame, group="specimen", test=test))
    groups = dict(zip(first.dataset.x[:, 0], first.dataset.groups, strict=True))
    for replica in range(7):
        outer = Split.for_test(first.dataset, first.preparation, replica)
        inner = outer.for_validation(0, replica)
        partitions = [
            {groups[h] for h in x[:, 0]} for x, _ in (outer.held_out, inner.held_out, inner.fitted)
        ]
        assert all(partitions)
        assert sum(map(len, partitions)) == len(set.union(*partitions)) == 25


def test_small_table_is_tested_on_every_row_by_folds():
    mapping = build_study(build_reactor_frame(40))
    cell, first = build_first_split(mapping)
    tested = [
        Split.for_test(first.dataset, first.preparation, r).held_out_group_ids for r in range(10)
    ]
    assert cell.settings["test"] == "folds"
    assert sorted(np.concatenate(tested)) == sorted(2 * list(range(40)))
    assert set(tested[0]) != set(tested[5])
    assert "repeated folds" in run_test_study(mapping).table()


@pytest.mark.parametrize("hidden", [2, {"low": 1, "high": 3}], ids=["folds", "search"])
def test_folds_may_differ_in_levels_and_missing_values(hidden):
    frame = build_reactor_frame(80).dropna().reset_index(drop=True)
    frame.loc[3, "heat"], frame.loc[7, "catalyst"] = np.nan, "Au"
    overrides = {"search.trials": 3} if isinstance(hidden, dict) else {}
    results = run_test_study(build_study(frame, hidden=hidden), overrides=overrides)
    assert np.isfinite(results.replicas()["test_score"]).all()
    assert results.summary()["test"][0].as_py() == (0.3 if overrides else "folds")


def test_duplicate_rows_stay_in_one_partition():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)), columns=[*"abc", "yield"])
    _, split = build_first_split(build_study(pd.concat([frame] * 3, ignore_index=True)))
    assert not set(split.fitted[1][:, 0]) & set(split.held_out[1][:, 0])
    levels = pd.DataFrame({"a": np.arange(300) % 5, "b": np.arange(300) % 7}).eval(
        "y = 1.5 * a * b"
    )
    assert build_first_split(build_study(levels, "y"))[1].dataset.groups is None


def test_equal_inputs_with_different_targets_are_not_duplicates():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": np.arange(3000) % 30, "died": rng.choice(["no", "yes"], 3000)})
    assert build_first_split(build_study(frame, "died"))[1].dataset.groups is None


def test_rounding_noise_is_not_an_input():
    frame = pd.DataFrame({"a": np.arange(120.0), "b": [0.3, 0.1 + 0.2] * 60}).eval("y = a / 7")
    _, split = build_first_split(build_study(frame, "y"))
    assert split.preprocessor.coding.x_scale[1] == 1


def test_missing_cells_and_new_categories_are_encoded_from_training_rows():
    inputs = [Input("size"), Input("kind", ["a", "b", "c"]), Input("whole")]
    encoding = Encoding.fit(np.array([[1, 0, 5], [np.nan, 1, 6], [9, 1, 9], [2, 0, 9]]), inputs)
    new = np.array([[np.nan, 2, np.nan], [4, np.nan, 1]])
    assert encoding.encode_rows(new).tolist() == [[2, 1, 0, 0, 7.5], [4, 0, 0, 0, 1]]


def test_data_with_a_goal_has_a_success_rate():
    (summary,) = (
        run_test_study(build_study(build_reactor_frame(), trainers="lm", goal=20))
        .summary()
        .to_pylist()
    )
    assert summary["success_rate"] > 0
    assert "cv_score" not in summary


def test_divergent_cell_ranks_last():
    trainers = [{"name": "silva-almeida", "rate": 1e200}, "lm"]
    results = run_test_study(build_study(build_reactor_frame(), trainers=trainers))
    assert results.summary()["rank"].to_pylist() == [2, 1]
    assert "NaN" not in results.table("json")


def test_data_path_is_relative_to_study_and_cached_by_content(capsys):
    Path("project").mkdir()
    build_reactor_frame().to_csv("project/runs.csv", index=False)
    Path("project/s.yaml").write_text(
        "problem: {data: runs.csv, target: yield}\ntrainers: lm\nmax_epochs: 3"
    )
    run_test_study("project/s.yaml", quiet=False)
    stderr = capsys.readouterr().err
    assert "regression" in stderr.lower()
    assert "catalyst" in stderr
    build_reactor_frame().to_csv("project/runs.csv", index=False, sep=";", decimal=",")
    run_test_study("project/s.yaml", quiet=False)
    assert "10 reused, 0 to compute" in capsys.readouterr().err
    build_reactor_frame(199).to_csv("project/runs.csv", index=False)
    run_test_study("project/s.yaml", quiet=False)
    assert "0 reused, 10 to compute" in capsys.readouterr().err


def test_chunks_threads_and_ray_give_the_same_rows(monkeypatch):
    mapping = build_study(
        build_reactor_frame(),
        test=[0.3, "folds"],
        replicas=20,
        problem=["wine", {"data": build_reactor_frame(), "target": "yield"}],
    )
    expected = read_result_tables(run_test_study(mapping, workers=1))
    monkeypatch.setattr("sweeps.execution.scheduler._MAX_CHUNK_REPLICAS", 3)
    assert read_result_tables(run_test_study(mapping, out="ray", ray=True)) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pca": 50}, "pca is 50, but"),
        ({"test": 0.001}, "too few rows"),
        ({"test": "folds", "tune": True}, "test: a search needs test rows"),
        ({"folds": 1}, "folds must be"),
        ({"hidden": "300x300", "problem": {"name": "parity", "bits": 16}}, "global-rprop"),
        ({"ignore": ["heta"]}, "ignore.*heat"),
    ],
)
def test_invalid_settings_are_rejected_before_training(settings, message):
    with pytest.raises(InputError, match=message):
        run_test_study(build_study(build_reactor_frame(), **settings))
    assert not Path("out").exists()
