"""What a run reports and returns becomes its columns and curves."""

import math
from contextlib import suppress
from dataclasses import make_dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeps.core.arguments import iterate_dotted_items, nest_arguments
from sweeps.core.experiment import PRUNED
from sweeps.core.faults import Fault
from sweeps.core.pruning_rules import Pruned, PruningRule
from sweeps.experiments.black_box.run_recorder import MAX_CURVE_POINTS, MAX_METRICS, RunRecorder


class Scores(NamedTuple):
    acc: float


def get_metrics(batch):
    columns = {n.removeprefix("final_"): column.item() for n, column in batch.columns.items()}
    assert columns.pop("seconds") >= 0
    return columns


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (None, {}),
        (2, {"value": 2}),
        (np.float32(0.5), {"value": 0.5}),
        ({"a": True, "b": np.array(3), "c": np.array([4.0])}, {"a": 1, "b": 3, "c": 4}),
        ({"val/acc": Decimal("0.5"), 7: -math.inf}, {"val/acc": 0.5, "7": -math.inf}),
        ({"val": {"acc": 1}}, {"val.acc": 1}),
        (Scores(1), {"acc": 1}),
        (make_dataclass("Result", ["acc"])(1), {"acc": 1}),
        (pd.Series({"acc": 1}), {"acc": 1}),
    ],
)
def test_numbers_of_any_type_are_metrics(returned, expected, capsys):
    assert get_metrics(RunRecorder(0).create_batch(returned)) == expected
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("value", ["0.5", np.array("1"), object(), [1, 2], np.ones(2), 1j, float])
def test_other_values_are_omitted_with_one_warning(value, capsys):
    recorder = RunRecorder(0)
    recorder.report(model=value)
    assert get_metrics(recorder.create_batch({"model": value, "acc": 1})) == {"acc": 1}
    assert capsys.readouterr().err.count("the metric model is ignored") == 1


def test_invalid_names_and_steps_do_not_fail_the_run(capsys):
    recorder = RunRecorder(0)
    recorder.report("first", {"": 1, "a\x1b": 1, "x" * 251: 1, "acc": 1})
    recorder.report(math.nan, acc=None)
    batch = recorder.create_batch(None)
    assert list(get_metrics(batch)) == ["acc"]
    assert batch.reported_curves[0].steps.tolist() == [0, 1]
    assert "\x1b" not in capsys.readouterr().err


def test_returned_values_override_the_last_report_of_each_metric():
    recorder = RunRecorder(3)
    recorder.report(loss=9, acc=0)
    recorder.report(step=5, loss=8)
    recorder.report({"loss": 7})
    recorder.report(6, loss=6)
    batch = recorder.create_batch({"acc": 1})
    assert get_metrics(batch) == {"loss": 6, "acc": 1}
    replica, name, steps, values = batch.reported_curves[0]
    assert (replica, name, steps.tolist(), values.tolist()) == (3, "loss", [0, 5, 6], [9, 8, 6])


@given(st.sampled_from([1, 999, 1000, 1001, 1002, 2000, 2001]) | st.integers(1, 4100))
def test_a_long_curve_is_thinned_evenly_and_keeps_its_ends(point_count):
    recorder = RunRecorder(0)
    for step in range(point_count):
        recorder.report(loss=step)
    (curve,) = recorder.create_batch(None).reported_curves
    assert min(point_count, MAX_CURVE_POINTS // 2) <= len(curve.steps) <= MAX_CURVE_POINTS
    assert (curve.steps[0], curve.steps[-1]) == (0, point_count - 1)
    assert len(set(np.diff(curve.steps[:-1]))) <= 1
    assert curve.values.tolist() == curve.steps.tolist()


def test_metric_count_is_limited_without_losing_a_returned_metric():
    recorder, many = RunRecorder(0), dict.fromkeys(map(str, range(1000)), 1)
    recorder.report(many)
    metrics = get_metrics(recorder.create_batch({"details": many, "acc": 1}))
    assert (len(metrics), metrics["acc"]) == (2 * MAX_METRICS, 1)


def test_dotted_names_nest_without_modifying_a_value():
    model = {"depth": 1, "width": 2}
    nested = nest_arguments({"model.width": 3, "model": model, "a.b.c": 4})
    assert nested == {"model": {"depth": 1, "width": 3}, "a": {"b": {"c": 4}}}
    assert model["width"] == 2
    assert dict(iterate_dotted_items(nested))["a.b.c"] == 4


RULE = PruningRule("acc", -1, [2, 4], [-0.5, -0.8], start_step=-1, final_step=9, final_loss=-0.9)


@pytest.mark.parametrize(
    ("index", "values", "pruned_step"),
    [
        (0, [0.3, 0.3, 0.4, 1, 1], 2),
        (0, [0, 0.2, 0.45, 1, 1], None),
        (0, [0, 0.6, 0.1, 0.1, 0.7, 1], 4),
        (0, [math.nan] * 6, 2),
        (0, [0, 0, 0.5, math.nan, 0.8, 0], None),
        (1, [0] * 6, None),
    ],
)
def test_rule_prunes_replica_0_if_it_trails_and_improves_slowly(index, values, pruned_step):
    recorder = RunRecorder(index, RULE)
    batch = recorder.create_batch(
        recorder.call_code(lambda: [recorder.report(acc=value) for value in values].clear())
    )
    assert (batch.outcomes[0] == PRUNED) == (pruned_step is not None)
    assert batch.reported_curves[0].steps[-1] == (pruned_step or len(values) - 1)


@pytest.mark.parametrize("finish", [lambda: {"acc": 1.0}, lambda: 1 / 0])
def test_code_that_catches_pruned_cannot_complete_or_fail_the_run(finish):
    recorder = RunRecorder(0, RULE)

    def train():
        for step, value in (2, 0.1), (3, 1.0):
            with pytest.raises(Pruned), suppress(Exception):
                recorder.report(step, acc=value)
        return finish()

    batch = recorder.create_batch(recorder.call_code(train))
    assert (batch.outcomes[0], get_metrics(batch)) == (PRUNED, {"acc": 0.1})


def test_code_that_raises_pruned_itself_fails():
    def train():
        raise Pruned

    with pytest.raises(Fault, match="only report may raise"):
        RunRecorder(0).call_code(train)
