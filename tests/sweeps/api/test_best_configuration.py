import random
from fractions import Fraction

import pytest

import sweeps
from sweeps import InputError

OPTIONS = {"track": False, "quiet": True, "out": "out", "replicas": 5}


def fit_model(model, shape, kind, seed=0, output_directory=None):
    loss = (model["x"] - 1) ** 2 + random.Random(seed).random() / 100
    if output_directory:
        (output_directory / "loss.txt").write_text(repr(loss))
    return {"loss": loss, "size": float(kind(model["x"]) * shape[0])}


def compute_loss(x=3.0):
    if x < 0:
        raise ValueError("x must not be negative")
    return (x - 1) ** 2


def test_winner_of_a_search_without_a_baseline():
    fixed = {"shape": {"value": (2, 3)}, "kind": {"value": Fraction}, "model.depth": 2}
    parameters = fixed | {"model.x": {"low": 0.0, "high": 4.0}}
    results = sweeps.tune(fit_model, parameters, minimize="loss", trials=12, **OPTIONS)
    (row,) = results.summary().to_pylist()
    model = {"depth": 2, "x": row["model.x"]}
    assert results.best_params == {"shape": (2, 3), "kind": Fraction, "model": model}
    assert fit_model(**results.best_params)["loss"] < 0.5
    assert float((results.best_directory / "loss.txt").read_text()) == row["loss_median"]
    assert "the winner has model.x = " in results.finding()
    assert "gain" not in results.finding()
    assert {"loss", "size", "failed"} < set(results.trials().column_names)
    with pytest.warns(UserWarning, match="Fraction"):
        assert sweeps.load("out").best_params["shape"] == (2, 3)


def test_headline_has_the_gain_and_counts_failed_trials():
    parameters = {"x": {"low": -4.0, "high": 4.0}}
    results = sweeps.tune(compute_loss, parameters, minimize="value", trials=12, **OPTIONS)
    failed_count = sum(map(bool, results.trials()["failed"].to_pylist()))
    gain = compute_loss() - compute_loss(**results.best_params)
    assert f"12 trials ({failed_count} failed)" in results.finding()
    assert f"gain in value over the baseline is {gain:#.4g}." in results.finding()


def test_pareto_front_has_no_single_winner():
    parameters = {"shape": {"value": [2]}, "kind": {"value": float}, "model.x": [0, 1, 2, 3]}
    results = sweeps.tune(fit_model, parameters, minimize=["loss", "size"], **OPTIONS)
    front = results.get_pareto_front()
    assert front["model.x"].to_pylist() == [1, 0]
    assert "2 of 4 cells are on the Pareto front" in results.finding()
    with pytest.raises(InputError, match=r"where\(cell="):
        results.best_params  # noqa: B018
    assert results.where(cell=front["cell"][1].as_py()).best_params["model"] == {"x": 0}
