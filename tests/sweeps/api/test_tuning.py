import functools
from pathlib import Path

import numpy as np
import pytest

import sweeps
from lrtrain import InputError
from sweeps.api.dry_run import describe_cost
from sweeps.study.loading import plan_study

OPTIONS = {"track": False, "quiet": True, "workers": 1}
CODE = """
from pathlib import Path

def fit(x, problem, shape=(1, 2), layers=None, scale=abs):
    Path("called").touch()
    return {"loss": scale(x - 3) + len(shape) + problem["dim"]}
"""
STUDY = """
name: s
function: code/train.py:fit
parameters:
  x: {low: 1, high: 4}
  layers: {value: [64, 64]}
problem: {name: a, dim: [1, 2], box: {value: [0, 1]}}
minimize: loss
constraints: [loss < 100]
replicas: 2
time_limit: 1h
search: {trials: 4}
"""


def write_study(text=STUDY):
    Path("code").mkdir()
    Path("code/train.py").write_text(CODE)
    Path("s.yaml").write_text(text)


def get_tuned_keys(results):
    return [cell.key for cell in results.study.cells if cell.tuned]


def test_tune_accepts_python_values_and_its_best_study_takes_the_function():
    def measure(shape=(1, 1), kind=list, scale=abs, count=None):
        return scale(-sum(shape)) + (kind is tuple) * 10 + count

    parameters = {
        "shape": {"choices": [(1, 2), (3, 4)]},
        "kind": {"choices": (list, tuple)},
        "count": np.int64(1),
        "scale": {"choices": [abs, np.negative], "when": {"shape": (1, 2)}},
    }
    results = sweeps.tune(measure, parameters, maximize="value", trials=12, replicas=2, **OPTIONS)
    assert results.folder.name == "measure"
    assert results.best_params == {"shape": (3, 4), "kind": tuple, "count": 1}
    assert {cell.replicas for cell in results.study.cells} == {2}

    best = results.folder / "best.yaml"
    assert best.read_text().startswith("# The function was defined in a notebook")
    with pytest.raises(InputError, match="cannot hold the object tuple; pass it from Python"):
        plan_study(best, {"function": measure})
    plan = plan_study(best, {"function": measure, "kind": tuple})
    assert [cell.key for cell in plan.study.cells] == get_tuned_keys(results)


def test_default_object_outside_the_choices_is_left_to_the_function():
    write_study()
    parameters = {"x": 3, "scale": {"choices": [np.square, np.negative]}}
    study = {"function": "code/train.py:fit", "parameters": parameters, "minimize": "loss"}
    (baseline,) = plan_study(study | {"problem": "a"}, {}).study.cells
    assert (baseline.arguments, baseline.settings["scale"]) == ({"x": 3}, "abs (default)")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_trials": 5}, "unknown option 'n_trials'; write trials=N"),
        ({"direction": "maximize"}, 'write maximize="METRIC"'),
        ({"trails": 5}, "did you mean 'trials'"),
        ({}, "a search needs a direction"),
    ],
)
def test_bad_options_are_rejected_before_any_work(options, message):
    function = functools.partial(lambda x, y: x + y, y=1)
    with pytest.raises(InputError, match=message):
        sweeps.tune(function, {"x": {"low": 1, "high": 2}}, **options)
    assert not Path("results").exists()


def test_dry_run_calls_nothing_and_best_study_has_the_winners_keys():
    write_study()
    description = describe_cost(plan_study("s.yaml", {}), Path("results/s"), 1)
    assert "2 searches, 4 trials each" in description
    assert "Time: unknown" in description
    assert not Path("called").exists()

    results = sweeps.run("s.yaml", **OPTIONS)
    assert "stored runs of" in describe_cost(plan_study("s.yaml", {}), results.folder, 1)
    best = results.folder / "best.yaml"
    assert "function: ../../code/train.py:fit" in best.read_text()
    planned = plan_study(best, {}).study
    assert [cell.key for cell in planned.cells] == get_tuned_keys(results)
    assert planned.objective == results.study.objective


def test_best_study_of_a_command_runs_in_the_same_directory():
    Path("project").mkdir()
    Path("project/run.sh").write_text('echo "loss: $(($1 * $SIGN))"')
    Path("project/s.yaml").write_text(
        "command: sh run.sh {x}\nmetrics: {loss: 'loss: (\\S+)'}\nenv: {SIGN: -1}\n"
        "parameters: {x: {low: 1, high: 2}}\nminimize: loss\nreplicas: 2\nsearch: {trials: 4}"
    )
    results = sweeps.run("project/s.yaml", **OPTIONS)
    repeated = sweeps.run(results.folder / "best.yaml", **OPTIONS)
    assert repeated.summary()["loss_mean"].to_pylist() == [-2]
