"""Missing-value codes and typing errors are rejected. Heavy tails are not."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from lrtrain import InputError
from lrtrain.fitting.extreme_values import find_gross_errors, find_missing_code
from sweeps.study.loading import plan_study
from tests.sweeps.experiments.network.data.helpers import (
    CASES,
    load_clean_frame,
    read_data,
    read_new_inputs,
    write_csv,
)


def test_missing_code_is_rejected_until_declared():
    with pytest.raises(InputError, match=r"row 7, column 'bar'.* missing_values: \[-999\]"):
        read_data("missing-code.csv", "y")
    expected = read_data(pd.read_csv(CASES / "missing-code.csv", na_values=-999), "y")
    for setting in (["-999"], {"BAR": ["-999.0"]}):
        data = read_data("missing-code.csv", "y", missing_values=setting)
        assert data.data_digest == expected.data_digest
        np.testing.assert_array_equal(read_new_inputs(CASES / "missing-code.csv", data), data.x)
    assert read_data("missing-code.csv", "y", keep_extremes=["bar"]).x.min() == -999


@pytest.mark.parametrize("setting", [-999, [-999, "none"], {"bar": -999}])
def test_study_accepts_each_form_of_missing_values(setting):
    problem = {"data": CASES / "missing-code.csv", "target": "y", "missing_values": setting}
    (data,) = plan_study({"problem": problem, "trainers": "lm"}, {}).inputs.data.values()
    assert np.isnan(data.x).sum() == 4


@pytest.mark.parametrize(
    "code", [-99, 999, 9999, -9999, -999.9, -1, -32768, 1e30, -500, -88, -9.99]
)
@pytest.mark.parametrize("column", ["temp", "yield"])
def test_common_missing_codes_are_rejected(code, column):
    frame = load_clean_frame()
    frame.loc[[3, 9, 50], column] = code
    with pytest.raises(InputError, match=f"row 5, column '{column}'.*missing_values"):
        read_data(write_csv(frame))
    data = read_data(frame, missing_values=[str(code)])
    assert np.isnan(data.x).sum() + len(frame) - len(data.y) == 3


@pytest.mark.parametrize(
    "values", [[1, 2, 3, 4, 5] * 9 + [99], [0, 1] * 20 + [998, 999], [*range(0, 5000, 50), -999]]
)
def test_single_missing_code_is_detected(values):
    assert find_missing_code(np.array(values, float)) == values[-1]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([*range(1, 8)] * 8, -9),
        ([*range(1, 6)] * 8, -1),
        ([0, 1] * 20, 9),
        ([*range(185, 545, 7)], 999),
        ([*range(20, 55)], -7),
    ],
)
def test_repeated_missing_code_is_detected(values, code):
    assert find_missing_code(np.array(values + [code] * 4, float)) == code


def test_words_can_be_declared_missing():
    frame = load_clean_frame().astype({"bar": object})
    frame.loc[4, "bar"] = "n.d."
    assert np.isnan(read_data(frame, missing_values=["n.d."]).x[4, 1])


def test_mistyped_target_is_rejected_unless_in_keep_extremes():
    with pytest.raises(InputError, match=r"row 19, column 'yield'.*keep_extremes: \[yield\]"):
        read_data("mistyped-target.csv")
    assert read_data("mistyped-target.csv", keep_extremes=["yield"]).y.max() == 2833


@pytest.mark.parametrize(
    ("column", "factor", "rows"),
    [("yield", 10, [1]), ("yield", -100, [1]), ("yield", 1000, [1, 7]), ("temp", 100, [1])],
)
def test_other_typing_errors_are_rejected(column, factor, rows):
    frame = load_clean_frame()
    frame.loc[rows, column] *= factor
    with pytest.raises(InputError, match=f"row 2, column '{column}'.* far outside"):
        read_data(frame)


SAMPLERS = {
    "log-normal": lambda rng, n: rng.lognormal(5, 2, n).round(),
    "Pareto": lambda rng, n: rng.pareto(1, n) + 1,
    "Student": lambda rng, n: rng.standard_t(2, n),
    "zero-inflated": lambda rng, n: (rng.random(n) < 0.15) * rng.lognormal(6, 1.5, n).round(),
    "few zeros": lambda rng, n: (rng.random(n) < 0.97) * rng.normal(500, 10, n),
    "counts": lambda rng, n: rng.negative_binomial(0.3, 0.03, n),
    "doses": lambda rng, n: rng.choice([0, 0.1, 1, 10, 100, 1000], n),
    "prices": lambda rng, n: rng.choice([49, 99, 199, 999], n),
    "signs": lambda rng, n: rng.choice([-1, 0, 1], n),
}


@pytest.mark.parametrize("sample", SAMPLERS.values(), ids=SAMPLERS)
def test_heavy_tailed_and_discrete_values_are_measurements(sample):
    rng = np.random.default_rng(0)
    for count in (50, 140, 1000) * 15:
        values = sample(rng, count).astype(float)
        assert find_missing_code(values) is None
        assert not len(find_gross_errors(values, is_target=True))


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
def test_scikit_learn_data_is_read_unchanged(name):
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    data = read_data(bunch.frame, "target")
    np.testing.assert_array_equal(data.x, bunch.data)
    assert data.groups is None
