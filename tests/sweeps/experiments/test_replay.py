"""Replay of stored replicas."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import lrtrain
import sweeps
from sweeps.experiments.replay import compute_predictions
from tests.sweeps.helpers import run_cli, run_test_study
from tests.sweeps.legibility import find_layout_errors

NODE_STUDY = {"problem": "node", "trainers": ["quickprop", "secant", "global-quickprop"]}


@pytest.mark.parametrize(
    "study",
    [
        {"problem": {"name": "parity", "bits": 2, "hidden": 3}, "seed": 7, "init_range": [1, 2]},
        {"problem": "texture", "max_evals": 20},
        {"problem": "wine", "test": "folds", "max_epochs": 9},
        {"problem": "friedman", "trainers": "lm-bayes", "outliers": 0.1, "max_epochs": 25},
    ],
    ids=["parity", "texture", "wine", "friedman"],
)
def test_replay_matches_stored_row(study):
    results = run_test_study({"trainers": ["rprop", "global-secant"], "replicas": 8} | study)
    stored = [row for row in results.replicas().to_pylist() if row["replica"] == 7]
    for replay, row in zip(results.replay(7), stored, strict=True):
        path = replay.path
        assert replay.is_exact
        assert (replay.outcome, path["error"][-1]) == (row["outcome"], row["error"])
        steps = np.linalg.norm(np.diff(path["weights"], axis=0), axis=1)
        assert path["step_length"][1:] == pytest.approx(steps)
        assert ("gamma" in path) == (row["trainer"] == "lm-bayes")


def test_plotted_predictions_reproduce_stored_score():
    results = run_test_study(
        {"problem": "friedman", "trainers": "rprop", "max_epochs": 9, "replicas": 1}
    )
    (row,) = results.replicas().to_pylist()
    (cell,) = results.study.cells
    for split, (actual, predicted) in compute_predictions(results.analysis, cell, 0).items():
        assert np.sqrt(np.mean((actual - predicted) ** 2)) == pytest.approx(row[f"{split}_score"])


def test_replay_selects_and_plots_replica_with_different_outcomes():
    results = run_test_study(NODE_STUDY)
    solved = results.replicas()["success"].to_numpy().reshape(3, -1)
    loser, winner = replays = results.replay(fails="quickprop", succeeds="global-quickprop")
    assert loser.replica == winner.replica == np.flatnonzero(solved[2] > solved[0])[0]
    assert (loser.outcome, winner.outcome) == ("budget", "success")
    assert (loser.path["weights"][0] == winner.path["weights"][0]).all()
    curves, contours = replays.plot()
    assert (curves.axes[0].lines[1].get_ydata() == winner.path["error"]).all()
    assert (contours.axes[0].lines[1].get_xydata() == winner.path["weights"]).all()
    assert find_layout_errors(curves) + find_layout_errors(contours) == []
    assert [replay.name for replay in results.replay()] == ["secant", "global-quickprop"]


def test_replay_command_writes_figures_and_paths_and_prints_each_step():
    (replay,) = run_test_study(NODE_STUDY).where(trainer="secant").replay(5)
    process = run_cli(
        "replay", "out", "--where", "trainer=secant", "--replica", "5", "--format", "csv"
    )
    errors = [float(row["error"]) for row in csv.DictReader(process.stdout.splitlines())]
    assert errors == list(replay.path["error"])
    assert sorted(p.suffix for p in Path("out/replays").iterdir()) == [
        ".npz",
        *[".pdf"] * 2,
        *[".png"] * 2,
    ]
    saved = np.load(f"out/replays/{replay.cell.key}-5.npz")
    assert (saved["weights"] == replay.path["weights"]).all()


def test_replay_warns_if_result_differs_from_store():
    run_test_study(NODE_STUDY)
    manifest = json.loads(Path("out/study.json").read_text())
    manifest["study"]["cells"][0]["settings"]["seed"] = 1
    del manifest["versions"]["manifest"]  # the checksum
    Path("out/study.json").write_text(json.dumps(manifest))
    assert "Warning: quickprop did not end as stored" in sweeps.load("out").replay(0).table()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replica": 100}, "quickprop has replicas 0 to 99"),
        ({"replica": -1}, "replica"),
        ({"fails": "secent"}, "did you mean 'secant'"),
        ({"fails": "secant", "succeeds": "secant"}, "there is no start"),
        ({"fails": "secant", "replica": 1}, "leave out --replica"),
    ],
)
def test_invalid_replay_options_raise_input_error(options, message):
    with pytest.raises(lrtrain.InputError, match=message):
        run_test_study(NODE_STUDY).replay(**options)
