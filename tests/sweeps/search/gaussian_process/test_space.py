"""The encoding of parameter values, and the inference of their conditions."""

from collections import Counter

import numpy as np
import pytest

from lrtrain import InputError
from sweeps.core.search_records import Range
from sweeps.search.gaussian_process.conditions import infer_conditions
from sweeps.search.gaussian_process.space import PointSpace

RANGES = {
    "optimizer": Range(choices=["adam", "sgd", None]),
    "momentum": Range(0, 0.99),
    "rate": Range(1e-5, 1, log=True),
    "width": Range(32, 128, is_whole=True, step=32),
    "depth": Range(1, 1000, log=True, is_whole=True),
    "dropout": Range(0.1, 0.7, step=0.2),
    "fixed": Range(3, 3),
}


def test_points_decode_to_allowed_values_and_encode_back():
    space = PointSpace(
        RANGES,
        lambda name, values: name != "momentum" or values["optimizer"] == "sgd",
        lambda values: values["optimizer"] is None and values["width"] == 128,
    )
    rng = np.random.default_rng(0)
    uniform = space.draw_points(200, rng)
    points = np.vstack([uniform, space.perturb_points(uniform, 400, rng)])
    for point, values in zip(points, space.decode_points(points), strict=True):
        assert all(value in RANGES[name] for name, value in values.items())
        assert ("momentum" in values) == (values["optimizer"] == "sgd")
        assert (values["optimizer"], values["width"]) != (None, 128)
        assert values["width"] in (32, 64, 96, 128)
        assert type(values["depth"]) is int
        assert round(values["dropout"], 9) in (0.1, 0.3, 0.5, 0.7)
        assert space.encode_values(values)[:-1] == pytest.approx(point[:-1], nan_ok=True)


def test_integers_at_the_bounds_are_as_likely_as_the_others():
    space = PointSpace({"width": RANGES["width"]})
    points = space.draw_points(4000, np.random.default_rng(0))
    counts = Counter(values["width"] for values in space.decode_points(points))
    assert list(counts.values()) == pytest.approx([1000] * 4, rel=0.1)


def test_entirely_forbidden_space_raises_input_error():
    space = PointSpace({"x": Range(0, 1)}, is_forbidden=lambda values: True)
    with pytest.raises(InputError, match="values of x are forbidden"):
        space.draw_points(10, np.random.default_rng(0))


def test_conditions_are_inferred_from_choices_thresholds_and_nested_parents():
    expected = {
        "momentum": lambda values: values["optimizer"] == "sgd",
        "depth": lambda values: values["width"] >= 96,
        "fixed": lambda values: "momentum" in values,
    }
    space = PointSpace(RANGES, lambda name, values: name not in expected or expected[name](values))
    trials = space.decode_points(space.draw_points(60, np.random.default_rng(0)))
    conditions = infer_conditions(RANGES, trials)
    assert set(conditions) == set(expected)
    assert all(c.is_met(v) == (name in v) for name, c in conditions.items() for v in trials)
