import csv
import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sweeps
from sweeps import InputError
from tests.sweeps.experiments.network.data.test_studies import build_reactor_frame, build_study
from tests.sweeps.helpers import run_cli, run_test_study

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
FIT_OPTIONS = {"track": False, "quiet": True}


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    sweeps.fit(
        build_reactor_frame().dropna(),
        "yield",
        directory / "m",
        out=directory / "out",
        overrides={"hidden": 5},
        **FIT_OPTIONS,
    )
    return directory / "m"


def test_fit_then_predict_from_the_command_line():
    frame = build_reactor_frame(700).dropna()
    frame.insert(0, "id", [f"{n:04}" for n in range(len(frame))])
    frame[:200].to_csv("runs.csv", index=False, sep=";", decimal=",")
    new = frame[200:].assign(note="@SUM(A1) é")
    new.iloc[:, ::-1].to_excel("new.xlsx", index=False)

    process = run_cli("fit", "runs.csv", "--target", "Yield", "--model", "m.npz", "--no-track")
    assert process.returncode == 0, process.stderr
    assert "Expected RMSE on new rows: 1." in process.stdout
    predicted = list(csv.DictReader(io.StringIO(run_cli("predict", "m.npz", "new.xlsx").stdout)))
    assert [row["id"] for row in predicted] == list(new["id"])
    assert predicted[0]["note"] == "'@SUM(A1) é"
    values, deviations = (
        np.array([float(r[n]) for r in predicted]) for n in ("yield", "yield_std")
    )
    assert np.sqrt(np.mean((values - new["yield"]) ** 2)) < 1.3
    assert 0.9 < np.mean(abs(values - new["yield"]) < 1.96 * deviations) < 0.99


def test_inputs_outside_training_range_are_flagged(model_path):
    new = pd.DataFrame(
        {
            "heat": [200, 900, 200, 200],
            "time": [0.5, 0.5, np.nan, 0.5],
            "catalyst": [*["Pt"] * 3, "Au"],
        }
    )
    predictions = sweeps.load_model(model_path).predict(new).to_pydict()
    assert predictions["outside_training_range"] == ["", "heat", "time", "catalyst"]
    assert predictions["yield_std"][2:] == [None, None]
    assert predictions["yield_std"][1] > 2 * predictions["yield_std"][0]


def test_error_names_the_missing_column(model_path):
    with pytest.raises(InputError, match="heat"):
        sweeps.load_model(model_path).predict(build_reactor_frame().drop(columns="heat"))


def test_model_file_can_be_evaluated_with_only_numpy(model_path):
    arrays = np.load(model_path, allow_pickle=False)
    header = json.loads(arrays["header.json"])
    assert (header["format"], header["format_version"]) == ("lrtrain-model", 3)
    assert header["content"]["estimate"]["metric"] == "rmse"
    x = (np.array([200, 0.5, 0, 0, 1]) - arrays["model.coding.x_shift"]) / arrays[
        "model.coding.x_scale"
    ]
    outputs = [
        w[30:35] @ np.tanh(w[:25].reshape(5, 5) @ x + w[25:30]) + w[35]
        for w in arrays["model.members"]
    ]
    expected = np.mean(outputs) * arrays["model.coding.y_scale"] + arrays["model.coding.y_shift"]
    new = pd.DataFrame({"heat": [200], "time": [0.5], "catalyst": ["Pt"]})
    assert sweeps.load_model(model_path).predict(new)["yield"].to_pylist() == pytest.approx(
        expected
    )


def test_damaged_or_newer_model_is_rejected(model_path):
    content = model_path.read_bytes()
    for damaged in (b"", content[:30], content[:-30], content[:-1500] + b"flip" + content[-1496:]):
        Path("m").write_bytes(damaged)
        with pytest.raises(InputError, match="cut short or damaged"):
            sweeps.load_model("m")
    with zipfile.ZipFile("m", "w") as file:
        file.writestr("header.json", '{"format": "lrtrain-model", "format_version": 99}')
    with pytest.raises(InputError, match="upgrade"):
        sweeps.load_model("m")


def test_a_model_never_overwrites_another_kind_of_file():
    build_reactor_frame().to_csv("runs.csv")
    with pytest.raises(InputError, match="not a model"):
        sweeps.fit("runs.csv", "yield", "runs.csv")
    assert len(pd.read_csv("runs.csv")) == 200


def test_export_needs_only_the_results_directory():
    build_reactor_frame().to_csv("runs.csv", index=False)
    summary = (
        run_test_study(build_study("runs.csv", trainers="lm", hidden=[1, 4])).summary().to_pylist()
    )
    Path("runs.csv").unlink()
    Path("out").rename("moved")
    assert run_cli("export", "moved").returncode == 0
    exported = sweeps.load_model("moved/model.npz")
    assert (exported.settings["hidden"], exported.rows) == (4, 200)
    assert exported.estimate.values == [summary[1]["test_score"]]
    assert set(exported.predict(build_reactor_frame(5))["yield_std"].to_pylist()) == {
        summary[1]["test_score"]
    }
    assert sweeps.export("moved", cell=summary[0]["cell"]).settings["hidden"] == 1


def test_export_rejects_several_splits_and_studies_without_data():
    run_test_study(
        build_study(build_reactor_frame(), split_seed=[0, 1], hidden=[1, 2], max_epochs=2)
    )
    with pytest.raises(InputError, match="--cell"):
        sweeps.export("out")
    run_test_study({"problem": "node", "trainers": "rprop"})
    with pytest.raises(InputError, match="no cell on data"):
        sweeps.export("out")


TUNED_TRAINER = {"name": "rprop", "rate": {"low": 0.01, "high": 0.5}}
SMALL_SEARCH = {"replicas": 5, "search": {"trials": 2, "replicas": 5}}


@pytest.mark.parametrize(
    ("other_trainer", "winner"),
    [("lm-bayes", "lm-bayes"), ({"name": "quickprop", "max_epochs": 1}, "rprop")],
)
def test_search_winner_is_exported_only_if_it_validates_best(other_trainer, winner):
    results = run_test_study(
        build_study(build_reactor_frame(), trainers=[other_trainer, TUNED_TRAINER], **SMALL_SEARCH)
    )
    (row,) = results.where(trainer=winner, tuned=winner == "rprop").summary().to_pylist()
    exported = sweeps.export("out")
    assert (exported.trainer, exported.settings.get("rate")) == (winner, row.get("rate"))
    assert exported.estimate.values == [row["test_score"]]


def test_export_rejects_several_splits_despite_a_search():
    run_test_study(
        build_study(build_reactor_frame(60), trainers=["lm-bayes", TUNED_TRAINER], **SMALL_SEARCH)
    )
    with pytest.raises(InputError, match="differ in test") as error:
        sweeps.export("out")
    assert [line.split(": ")[1] for line in str(error.value).splitlines()[1:]] == [
        "rprop tuned on data, test 0.3",
        "lm-bayes on data, test folds",
    ]


def test_cells_with_outliers_are_never_exported():
    noisy, clean = (
        run_test_study(build_study(build_reactor_frame(), outliers=[0.3, 0], replicas=2))
        .summary()
        .to_pylist()
    )
    assert sweeps.export("out").estimate.values == [clean["test_score"]]
    with pytest.raises(InputError, match="outliers=0"):
        sweeps.export("out", cell=noisy["cell"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"outliers": 0.3, "hidden": 4}, "outliers=0"),
        ({"folds": 0}, "without a validation score"),
        ({"split_seed": [0, 1]}, "differ in split_seed"),
        ({"goal": [1, 2]}, "differ in goal"),
        ({"problem": "xor"}, "folds is a setting of none"),
    ],
)
def test_fit_rejects_unexportable_settings_before_training(overrides, message):
    with pytest.raises(InputError, match=message):
        sweeps.fit(build_reactor_frame(), "yield", overrides=overrides, **FIT_OPTIONS)
    assert not Path("results").exists()


def test_fit_with_a_goal_still_selects_by_validation():
    overrides = {"goal": 1, "hidden": [1, 4], "replicas": 5}
    fitted = sweeps.fit(
        build_reactor_frame(), "yield", overrides=overrides, out="out", **FIT_OPTIONS
    )
    best = sweeps.load("out").summary().sort_by("cv_error").to_pylist()[0]
    assert (fitted.settings["hidden"], fitted.estimate.values) == (4, [best["test_score"]])


def test_probabilities_are_calibrated_on_held_out_groups():
    rng = np.random.default_rng(0)
    patient = np.arange(60).repeat(5)
    frame = pd.DataFrame(rng.normal(size=(60, 6))[patient] + rng.normal(0, 0.01, (300, 6)))
    frame = frame.add_prefix("x").assign(patient=patient, ill=np.tile(["no", "yes"], 30)[patient])
    problem = {"data": frame, "target": "ill", "group": "patient"}
    run_test_study(
        {"problem": problem, "trainers": "global-rprop", "max_epochs": 200, "replicas": 1}
    )
    unseen_rows = pd.DataFrame(rng.normal(size=(200, 6))).add_prefix("x")
    probabilities = sweeps.export("out", quiet=True).predict(unseen_rows)["probability_yes"]
    assert np.abs(np.array(probabilities) - 0.5).mean() < 0.1


def test_estimate_on_pure_noise_is_at_chance_level():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 30))).add_prefix("x").assign(y=["a", "b"] * 30)
    estimate = sweeps.fit(frame, "y", **FIT_OPTIONS).estimate
    assert "nested" in estimate.method
    assert estimate.values[0] < 0.65


@pytest.mark.parametrize("rows", [6, 150])
def test_predict_handles_duplicate_columns_exact_fits_and_exhausted_budget(rows):
    x = np.linspace(0, 1, rows)
    frame = pd.DataFrame({"a": x, "b": x, "flat": 1.0, "y": 3.5 * x + 0.1})
    exact = sweeps.fit(frame, "y", **FIT_OPTIONS).predict(frame)
    assert exact["y"].to_pylist() == pytest.approx(frame.y, abs=0.02)
    truncated = sweeps.fit(frame, "y", overrides={"max_epochs": 1}, **FIT_OPTIONS).predict(frame)
    assert np.isfinite([truncated["y"], truncated["y_std"]]).all()


@pytest.mark.parametrize("settings", [{"pca": 4}, {"features": "texture"}])
def test_image_directory_is_fitted_as_a_classifier(settings):
    rng = np.random.default_rng(0)
    stripes = np.tile([40, 40, 200, 200], (16, 4))
    for name, pattern in (("upright", stripes), ("lying", stripes.T)):
        Path("images", name).mkdir(parents=True)
        for number in range(12):
            pixels = pattern + rng.integers(0, 50, pattern.shape)
            Image.fromarray(pixels.astype(np.uint8)).save(f"images/{name}/{number}.png")
    sweeps.fit("images", model="m", overrides=settings, **FIT_OPTIONS)
    predictions = sweeps.load_model("m").predict("images").to_pydict()
    assert predictions["class"] == [file.split("/")[0] for file in predictions["file"]]
    assert np.add(
        predictions["probability_lying"], predictions["probability_upright"]
    ) == pytest.approx(1)


@pytest.mark.parametrize(
    "path", sorted(RELEASED_DIRECTORY.glob("model-*.npz")), ids=lambda path: path.name
)
def test_models_of_every_released_format_keep_their_predictions(path):
    shutil.copy(path, "m")
    expected = json.loads(path.with_suffix(".json").read_text())
    predictions = sweeps.load_model("m").predict(path.with_suffix(".csv")).to_pydict()
    assert predictions == {name: pytest.approx(values) for name, values in expected.items()}
