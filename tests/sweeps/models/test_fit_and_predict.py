"""Estimates, target scales, options and concurrency of `fit` and `predict`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import sweeps
from sweeps import InputError
from sweeps.cli.main import build_parser
from sweeps.models import table_fitting
from sweeps.models.estimates import _sum_other_folds
from sweeps.study.loading import plan_study
from tests.sweeps.experiments.network.data.helpers import CASES, load_clean_frame
from tests.sweeps.helpers import run_test_study

CLEAN_PATH = str(CASES / "clean.csv")
SMALL_STUDY = {"hidden": 4, "replicas": 5}
SMALL_OPTIONS = ["--set=hidden=4", "--set=replicas=5", "--no-track"]


def fit_small_model(data, target, **overrides):
    source = CASES / data if isinstance(data, str) else data
    return sweeps.fit(source, target, overrides=SMALL_STUDY | overrides, track=False, quiet=True)


def run_command(*arguments):
    options = build_parser().parse_args(arguments)
    options.handler(options)


def test_repeated_ids_and_row_counters_give_chance_level_estimate():
    assert 0.4 < fit_small_model("repeated-ids.csv", "ill", decay=1).estimate.values[0] < 0.65
    assert fit_small_model("row-counter.csv", "grade", decay=1).estimate.values[0] < 0.45


def test_dated_rows_are_estimated_on_the_latest_rows():
    estimate = fit_small_model("dated-past.csv", "y").estimate
    assert estimate.values[0] > 1.5
    assert estimate.method.startswith("on the latest rows by date")
    assert fit_small_model("dated-past.csv", "y", ignore="date").estimate.values[0] < 0.5


def test_a_class_that_appears_only_late_lowers_the_estimate():
    frame = load_clean_frame().set_axis(pd.date_range("2024-01-01", periods=80))
    frame["yield"] = ["early"] * 60 + ["late"] * 20
    assert fit_small_model(frame, "yield", decay=1).estimate.values[0] < 0.45


def test_dates_affect_the_export_but_not_the_cell_key():
    frame = pd.read_csv(CASES / "dated-past.csv")
    study = {"trainers": "lm-bayes", "max_epochs": 50, **SMALL_STUDY}
    keys = [
        run_test_study(study | {"problem": {"data": data, "target": "y"}}).study.cells[0].key
        for data in (frame.drop(columns="date"), frame)
    ]
    assert keys[0] == keys[1]
    assert "latest rows" in sweeps.export("out", quiet=True).estimate.method


def test_without_test_rows_each_fold_scores_selection_of_other_folds():
    losses = np.array([[1.0, 2, 4, 8, 16], [np.inf, 1, 1, 1, 1]])
    assert _sum_other_folds(losses, 3).tolist() == [[6, 5, 3, 16, 8], [2, np.inf, np.inf, 1, 1]]
    estimate = fit_small_model("clean.csv", "yield", test=0, hidden=[1, 4]).estimate
    assert "other folds" in estimate.method
    assert 0.4 < estimate.values[0] < 1.5


def test_a_heavy_tailed_positive_target_is_predicted_on_a_log_scale():
    model, new = fit_small_model("fatigue.csv", "cycles"), pd.read_csv(CASES / "fatigue-new.csv")
    predicted = model.predict(new).to_pandas()
    assert model.settings["target_scale"] == "log"
    assert (predicted.cycles / new.cycles).between(0.3, 3).all()
    assert 0.85 < (abs(predicted.cycles - new.cycles) < 1.96 * predicted.cycles_std).mean() < 1


def test_linear_scale_is_excluded_from_the_cell_key():
    study = {"problem": {"data": CLEAN_PATH, "target": "yield"}, "trainers": "lm"}
    keys = [
        plan_study(study, overrides).study.cells[0].key
        for overrides in ({}, {"target_scale": "linear"}, {"target_scale": "log"})
    ]
    assert keys[0] == keys[1] != keys[2]


def test_log_scale_rejects_non_positive_targets():
    with pytest.raises(InputError, match="target_scale=log needs positive"):
        fit_small_model("spectra.csv", "fat", target_scale="log")


def test_an_empty_row_gets_an_empty_prediction():
    predicted = fit_small_model("clean.csv", "yield").predict(CASES / "new-with-empty-row.csv")
    assert predicted["yield"].is_null().to_pylist() == [False, True, False]


def test_quiet_still_reports_omitted_columns(capsys):
    run_command("fit", CLEAN_PATH, "--target=yield", "--model=m.npz", "--quiet", *SMALL_OPTIONS)
    fit_small_model("clean.csv", "yield")
    assert (
        capsys.readouterr().err.count("Left out as ids (name them in use to keep them): run") == 2
    )


def test_dry_run_writes_nothing(capsys):
    run_command("fit", CLEAN_PATH, "--target=yield", "--dry-run", *SMALL_OPTIONS)
    assert "fit-clean: 1 cell and 5 replicas" in capsys.readouterr().out
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["m.onnx", "m.ONNX", "m.pkl"])
def test_model_path_with_foreign_suffix_is_rejected(name):
    with pytest.raises(InputError, match=r"format is not supported.* m\.npz"):
        sweeps.fit(CLEAN_PATH, "yield", name, track=False)
    assert not list(Path().iterdir())


def test_parquet_output_preserves_values_and_types(capsys):
    frame = load_clean_frame().assign(run=[f"-A{n}" for n in range(80)], uuid=range(80))
    frame["yield"] = np.where(frame["yield"] > 50, "+ve", "-ve")
    frame.to_parquet("new.parquet")
    fit_small_model(frame, "yield", decay=1).save("m.npz")
    run_command("predict", "m.npz", "new.parquet")
    assert capsys.readouterr().out.splitlines()[1].startswith("'-A0,0,'")
    run_command("predict", "m.npz", "new.parquet", "--out=out.parquet")
    written = pq.read_table("out.parquet").to_pydict()
    assert (written["run"], written["uuid"]) == (list(frame.run), list(frame.uuid))
    assert set(written["yield"]) == {"+ve", "-ve"}
    with pytest.raises(InputError, match="would replace the data"):
        run_command("predict", "m.npz", "new.parquet", "--out=new.parquet")


def test_fit_started_before_another_exports_uses_separate_directory(monkeypatch):
    export_results, models = table_fitting.export_results, []

    def fit_another_then_export(*arguments, **options):
        monkeypatch.setattr(table_fitting, "export_results", export_results)
        models.append(fit_small_model("clean.csv", "bar"))
        return export_results(*arguments, **options)

    monkeypatch.setattr(table_fitting, "export_results", fit_another_then_export)
    models.append(fit_small_model("clean.csv", "yield"))
    assert [model.description.targets for model in models] == [["bar"], ["yield"]]
    assert sweeps.export("results/fit-clean-2", quiet=True).description.targets == ["bar"]


def test_concurrent_fits_of_frames_return_separate_models():
    def fit_shifted(shift):
        frame = load_clean_frame()
        frame["yield"] += shift
        return np.mean(fit_small_model(frame, "yield").predict(frame)["yield"]) - shift

    with ThreadPoolExecutor(4) as pool:
        means = list(pool.map(fit_shifted, range(0, 4000, 1000)))
    assert means == pytest.approx([load_clean_frame()["yield"].mean()] * 4, abs=0.5)
