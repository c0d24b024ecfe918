"""The examples that tune unmodified code."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import sweeps
from tests.plugins import EXAMPLES
from tests.sweeps.helpers import run_test_study


@pytest.fixture(autouse=True)
def _copy_examples():
    shutil.copytree(EXAMPLES, "examples")


def test_pipeline_gives_parameters_that_its_function_accepts():
    script = runpy.run_path("examples/pipeline.py")
    options = {"maximize": "accuracy", "max_runs": 30, "track": False}
    results = sweeps.tune(script["evaluate"], script["parameters"], **options)
    assert script["evaluate"](0, **results.best_params)["accuracy"] > 0.9


def test_jax_loop_gives_curves_and_the_best_model():
    overrides = {"search.max_runs": 6, "replicas": 2}
    results = run_test_study("examples/jax_loop.yaml", overrides=overrides)
    assert results.curves()["step"].to_pylist()[:30] == list(range(30))
    with np.load(results.best_directory / "model.npz") as model:
        assert model["arr_0"].shape == (64, 32)


def test_unmodified_script_gains_from_tuning():
    results = run_test_study("examples/knapsack.yaml", overrides={"search.max_runs": 25})
    (search,) = results.study.searches
    assert search.gain.low > 0
    assert "best profit" in Path(results.best_directory, "output.log").read_text()
