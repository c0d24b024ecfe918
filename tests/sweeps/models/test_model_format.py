import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweeps

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
FIT_OPTIONS = {"track": False, "quiet": True}


@pytest.mark.parametrize("name", ["model-1-classes", "model-1-regression"])
def test_a_model_of_format_1_is_saved_as_format_3_and_predicts_the_same(name):
    old, rows = (
        sweeps.load_model(RELEASED_DIRECTORY / f"{name}.npz"),
        RELEASED_DIRECTORY / f"{name}.csv",
    )
    old.save("new.npz")
    with np.load("new.npz") as arrays:
        assert json.loads(arrays["header.json"])["format_version"] == 3
    assert sweeps.load_model("new.npz").predict(rows) == old.predict(rows)


def test_several_targets_use_one_small_posterior():
    model = sweeps.load_model(RELEASED_DIRECTORY / "model-2-regression.npz").model
    assert all(p.output_layer and p.basis.shape == (9, 9) for p in model.posteriors)
    assert model.posteriors


def test_saved_model_keeps_probabilities_of_a_rare_class():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(2000, 4)), columns=[*"abcd"])
    frame["ill"] = np.where(frame["a"] + rng.logistic(size=2000) > 4, "yes", "no")
    sweeps.fit(frame, "ill", "m", overrides={"hidden": 8}, **FIT_OPTIONS)
    new = pd.DataFrame({"a": [-2, 0, 2], "b": 0, "c": 0, "d": 0})
    probabilities = sweeps.load_model("m").predict(new)["probability_yes"].to_numpy()
    assert probabilities == pytest.approx(1 / (1 + np.exp(4 - new["a"])), rel=0.3, abs=0.004)


def test_duplicate_rows_do_not_make_a_model_overconfident():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 8)), columns=[*"abcdefgh"])
    frame["coin"] = rng.choice(["heads", "tails"], 60)
    duplicated = pd.concat([frame] * 4, ignore_index=True)
    model = sweeps.fit(duplicated, "coin", overrides={"hidden": 16, "decay": 0.1}, **FIT_OPTIONS)
    assert model.predict(frame)["probability_heads"].to_numpy().max() < 0.8
