import functools
import itertools
import random
from pathlib import Path

import numpy as np
import pytest

from lrtrain import InputError
from sweeps.core.search_records import Range
from sweeps.study.changes import describe_changes
from sweeps.study.durations import Duration
from sweeps.study.loading import parse_assignments, plan_study

CODE = """
def fit(lr=0.1, optimizer="adam", momentum=0.9, shape=(8, 8), problem=None, **others):
    return 1.0

def strict(lr):
    return lr
"""
FUNCTION = "function: train.py:fit\n"
SEARCH = FUNCTION + "maximize: value\n"
CONDITIONAL = """
parameters:
  nesterov: {grid: [true, false], when: {momentum: 0.9}}
  momentum: {grid: [0, 0.9], when: {optimizer: [sgd]}}
  optimizer: [adam, sgd]
"""


def plan_text(text, *assignments):
    Path("train.py").write_text(CODE)
    Path("s.yaml").write_text(text)
    return plan_study("s.yaml", parse_assignments(assignments))


def get_arguments(text, *assignments):
    return [cell.arguments for cell in plan_text(text, *assignments).study.cells]


def accept_any(**parameters):
    return 0.0


def plan_parameters(parameters, **keys):
    return plan_study({"function": accept_any, "parameters": parameters} | keys, {})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("30", [30]),
        ("null", [None]),
        ("[1e-5, '1e-5', 2020-01-01]", [1e-5, "1e-5", "2020-01-01"]),
        ("[1, 1.0, true, '1', m, M, 1]", [1, 1.0, True, "1", "m", "M"]),
        ("{value: [64, 64]}", [[64, 64]]),
        ("[[1], {a: 1}]", [[1], {"a": 1}]),
        ("{choices: [only]}", ["only"]),
        ("{from: 2, to: 6, step: 2}", [2, 4, 6]),
        ("{from: 0, to: 0.3, step: 0.1}", [0.0, 0.1, 0.2, 0.3]),
        ("{from: 0, to: 1, count: 3}", [0.0, 0.5, 1.0]),
        ("{from: 2, to: 64, count: 4, log: true}", [2, 6, 20, 64]),
    ],
)
def test_values_arrive_as_written(text, expected):
    cells = plan_text(f"{FUNCTION}parameters:\n  Max-X: {text}").study.cells
    assert repr([cell.arguments["Max-X"] for cell in cells]) == repr(expected)
    assert len({cell.settings["Max-X"] for cell in cells}) == len(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{low: 1e-5, high: 1, log: true}", Range(1e-5, 1.0, log=True)),
        ("{low: '1e-5', high: 1}", Range(1e-5, 1.0)),
        ("{low: 32, high: 500, step: 32}", Range(32, 480, is_whole=True, step=32)),
        ("{low: 0, high: 1, step: 0.3}", Range(0.0, 0.9, step=0.3)),
        ("{choices: [1, 1.0, [2], null]}", Range(choices=[1, "1.0", "[2]", None])),
    ],
)
def test_ranges(text, expected):
    (grid,) = plan_text(f"{SEARCH}parameters:\n  x: {text}").grids
    assert repr(grid.ranges) == repr({"x": expected})


def test_key_is_independent_of_sibling_values_and_of_inactive_parameters():
    alone, among = (plan_parameters({"x": x}).study.cells[-1] for x in ([1.0], [1, 1.0]))
    extended = plan_parameters({"x": [2.0, 1.0], "y": {"value": 3, "when": {"x": 2}}})
    assert alone.key == among.key == extended.study.cells[-1].key


def test_chained_conditions_and_forbidden_combinations():
    assert get_arguments(FUNCTION + CONDITIONAL + "forbidden: {nesterov: false}") == [
        {"optimizer": "adam"},
        {"optimizer": "sgd", "momentum": 0},
        {"optimizer": "sgd", "momentum": 0.9, "nesterov": True},
    ]


def test_random_conditional_grids_match_a_filtered_product():
    generator = random.Random(0)
    for _ in range(30):
        parents = {name: generator.choice([None, *"abcd"[:i]]) for i, name in enumerate("abcd")}
        parameters = {
            name: {"grid": [0, 1, 2]} | ({"when": {parents[name]: [0, 1]}} if parents[name] else {})
            for name in generator.sample("abcd", 4)
        }
        forbidden = dict.fromkeys(generator.sample("abcd", 2), 1)
        expected = set()
        for values in itertools.product(range(3), repeat=4):
            active = {}
            for name, value in zip("abcd", values, strict=True):
                if not parents[name] or active.get(parents[name]) in (0, 1):
                    active[name] = value
            if not forbidden.items() <= active.items():
                expected.add(frozenset(active.items()))
        plan = plan_parameters(parameters, forbidden=[forbidden])
        assert {frozenset(cell.arguments.items()) for cell in plan.study.cells} == expected
        assert plan.duplicate_count == 0


def test_point_without_an_active_range_is_an_ordinary_cell():
    plan = plan_text(
        SEARCH + "parameters:\n  optimizer: [adam, sgd]\n"
        "  momentum: {low: 0.0, high: 0.5, when: {optimizer: sgd}}"
    )
    assert len(plan.searches) == 1
    assert [cell.arguments for cell in plan.study.cells] == [
        {"optimizer": "sgd", "momentum": 0.9},  # the baseline, outside the range
        {"optimizer": "adam"},
    ]


def test_baseline_has_the_active_defaults_or_does_not_exist():
    study = SEARCH + (
        "parameters:\n  x: {low: 1, high: 9, when: {optimizer: sgd}}\n"
        "  optimizer: {choices: [sgd, adam]}\n  shape: {choices: [[4], [8, 8]]}\n"
    )
    (grid,) = plan_text(study).grids
    assert list(grid.ranges) == ["optimizer", "x", "shape"]
    assert grid.get_baseline({}) == {"optimizer": "adam", "shape": "(8, 8)"}
    assert grid.get_baseline({"optimizer": "sgd"}) is None
    assert plan_text(study + "forbidden: {optimizer: adam}").study.cells == []


def test_column_names_are_prefixed_and_other_names_are_the_users():
    parameters = {"score": 1, "epochs": 2, "device": ["cpu", "tpu"], "C": 3, "c": 4}
    cell, _ = plan_parameters(parameters, seed=7).study.cells
    assert cell.arguments == parameters | {"device": "cpu"}
    assert list(cell.settings) == ["seed", "parameters.score", "epochs", "device", "C", "c"]


def test_problem_instances_are_separate_tasks():
    plan = plan_text(
        FUNCTION + "parameters: {dim: 1}\n"
        "problem: [Sphere, {name: rastrigin, dim: [2, 10], Box: {value: [0, 1]}}]"
    )
    cells = plan.study.cells
    assert [cell.problem_title for cell in cells] == [
        "Sphere",
        "rastrigin dim=2",
        "rastrigin dim=10",
    ]
    assert plan.inputs.data[cells[2].data].value == {"name": "rastrigin", "dim": 10, "Box": [0, 1]}
    assert (cells[2].settings["dim"], cells[2].settings["problem.dim"]) == (1, 10)


def test_entries_inherit_the_top_level():
    plan = plan_text(
        FUNCTION + "parameters: {lr: [1, 2]}\nreplicas: 3\ntime_limit: 1h30m\n"
        "forbidden: {optimizer: sgd, lr: 2}\nkeep_outputs: all\ntrainers:\n"
        "- {label: SGD, parameters: {optimizer: sgd}}\n"
        "- {function: train.py:strict, replicas: 5, retries: 2}"
    )
    assert [(c.trainer_title, c.arguments["lr"], c.replicas) for c in plan.study.cells] == [
        ("SGD", 1, 3),
        ("strict", 1, 5),
        ("strict", 2, 5),
    ]
    resources = plan.inputs.get_resources(plan.study.cells[-1])
    assert (resources.time_limit, resources.retries, plan.inputs.keep_outputs) == (5400, 2, "all")


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["optimizer=adam"], [{"optimizer": "adam", "C": 1}]),
        (["C=2", "parameters.c=3", "optimizer=adam"], [{"optimizer": "adam", "C": 2, "c": 3}]),
        (
            ["momentum=0.5"],
            [{"optimizer": "adam", "C": 1}, {"optimizer": "sgd", "momentum": 0.5, "C": 1}],
        ),
    ],
)
def test_assignments_reach_parameters_and_keep_conditions(assignments, expected):
    study = (
        "parameters: {optimizer: [adam, sgd], momentum: {value: 1, when: {optimizer: sgd}}, C: 1}"
    )
    assert get_arguments(FUNCTION + study, *assignments) == expected


def test_assignment_changes_one_bound_or_suggests_a_name():
    study = SEARCH + "parameters: {lr: {low: 0.1, high: 1, log: true}}"
    assert plan_text(study, "lr.high=5").grids[0].ranges == {"lr": Range(0.1, 5.0, log=True)}
    with pytest.raises(InputError, match=r"--set, lrr: .*'lr'.*parameters\.lrr"):
        plan_text(study, "lrr=5")


def test_python_values():
    values = [np.float32(0.5), (1, np.int64(2)), {0: 1}, None, float("inf"), dict, np.mean]
    plan = plan_parameters({"x": values, "n": range(1), "a": np.array([3]), "t": ("a",)})
    experiment = plan.grids[0].experiment
    received = [experiment.get_arguments(cell) for cell in plan.study.cells]
    assert repr(received[1]) == "{'x': (1, 2), 'n': 0, 'a': 3, 't': 'a'}"
    assert [arguments["x"] for arguments in received] == values
    labels = [cell.settings["x"] for cell in plan.study.cells]
    assert labels == [0.5, "(1, 2)", "{0: 1}", None, "inf", "dict", "mean"]


def test_objects_are_keyed_by_content():
    def get_keys(*values):
        return [cell.key for cell in plan_parameters({"x": values}).study.cells]

    first, second = lambda: 1, lambda: 2
    assert get_keys(first, second) == get_keys(second, first)[::-1]
    assert get_keys(first) != get_keys(second)
    assert get_keys(functools.partial(max, 1)) == get_keys(functools.partial(max, 1))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.eye(2), "to pass it whole"),
        ({"choices": [(x for x in ()), 1]}, "cannot be copied to a worker"),
        ({"choices": {1, 2}}, "expected a list"),
    ],
)
def test_bad_python_values(value, message):
    with pytest.raises(InputError, match=message):
        plan_parameters({"x": value}, maximize="value")


def test_objective():
    objective = plan_text(
        FUNCTION + "minimize: [Size, val/loss]\nmaximize: acc\nconstraints: [ms<=5, f1 > 1e-1]"
    ).study.objective
    assert [(m.name, m.sign) for m in objective.metrics] == [
        ("Size", 1),
        ("val/loss", 1),
        ("acc", -1),
    ]
    assert [
        (c.metric.name, c.metric.sign, c.bound, c.is_strict) for c in objective.constraints
    ] == [
        ("ms", 1, 5, False),
        ("f1", -1, 0.1, True),
    ]


@pytest.mark.parametrize(("text", "seconds"), [(90, 90), ("1.5", 1.5), ("2h", 7200), ("1m 5s", 65)])
def test_durations(text, seconds):
    assert Duration().parse_value(text) == seconds


PARAMETERS = SEARCH + "parameters:\n  "


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nfunction: missing.py:fit", "line 2, function: .*missing.py"),
        ("function: train.py:strict\nparameters:\n  lr: 1\n  rl: 2", "line 4, parameters.rl: "),
        ("command: no-such-program {flags}", "line 1, command: .*no-such-program"),
        ("parameters: {x: 1}\ncommand: echo {x} {y}", "line 2, command: .*y"),
        ("parameters: {x: 1}", "no function or command is named"),
        (FUNCTION + "command: echo", "line 2, command: give function or command, not both"),
        (FUNCTION + "lr: 0.1", "line 2, lr: .*move it under parameters"),
        (FUNCTION + "trials: 5", "belongs in the search block"),
        (FUNCTION + "env: {A: 1}", "line 2, env: env applies only to a command"),
        (FUNCTION + "trainers: [rprop]", "line 2, trainers.0.: built-in trainers"),
        (FUNCTION + "trainers: [{maximize: a}]", "move it to the top level"),
        (FUNCTION + "trainers: [{retries: 1}, {retries: 2}]", "must have the same"),
        (FUNCTION + "time_limit: 2 weeks", "line 2, time_limit: .*such as 45s"),
        (FUNCTION + "cpus: 1.5", "whole number"),
        (FUNCTION + "replicas: {precision: 0.1}", "give one number"),
        (FUNCTION + "keep_outputs: some", "best, all or none"),
        (FUNCTION + "problem: {dim: 2}", "name this problem"),
        (FUNCTION + "problem: {name: a, dim: {low: 1, high: 2}}", "dim defines the problem"),
        (FUNCTION + "constraints: [a < 1]", "constraints need an objective"),
        (FUNCTION + "maximize: true", "expected the name of a metric"),
        (FUNCTION + "parameters:\n  lr: {low: 1, high: 2}", "line 3.*a search needs a direction"),
        (SEARCH + "minimize: value", "line 3, minimize: value is already an objective"),
        (SEARCH + "constraints: [a == 1]", r"line 3, constraints\[0\]: a constraint is"),
        (SEARCH + "constraints: a < b", "the bound must be a number"),
        (PARAMETERS + "a:", "line 4, parameters.a: no value"),
        (PARAMETERS + "a: []", "the grid is empty"),
        (PARAMETERS + "a: {layers: 2}", "nested parameter as a.NAME"),
        (PARAMETERS + "a: {low: 2, high: 1}", "low must be below high"),
        (PARAMETERS + "a: {low: 0, high: 1, log: true}", "above 0"),
        (PARAMETERS + "a: {low: 1, high: 9, log: true, step: 2}", "takes no step"),
        (PARAMETERS + "a: {low: 1, high: 2, step: 3}", "a.step: step must be"),
        (PARAMETERS + "a: {value: 1, choices: [1]}", "give one of"),
        (PARAMETERS + "model: 1\n  model.layers: 2", "line 5.*a part of model"),
        (PARAMETERS + "a: {value: 1, when: {b: 1}}", "line 4, parameters.a.when.b: unknown param"),
        (PARAMETERS + "a: {value: 1, when: {b: M}}\n  b: [m, n]", "b is never 'M'.* m, n"),
        (PARAMETERS + "a: {value: 1, when: {b: 1}}\n  b: {low: 0.0, high: 2}", "continuous"),
        (
            PARAMETERS + "a: {value: 1, when: {b: 1}}\n  b: {value: 1, when: {a: 1}}",
            r"line 4.*cyclic \(a -> b -> a\)",
        ),
        (PARAMETERS + "a: [1]\nforbidden: [{A: 1}]", r"line 5, forbidden\[0\].A: .*mean 'a'"),
        (PARAMETERS + "a: {low: 2, high: 8, step: 2}\nforbidden: {a: 3}", "a is never 3"),
        (PARAMETERS + "a: [1]\nforbidden: {a: 1}", "every cell is forbidden"),
        (PARAMETERS + "a: &a {from: 1, to: 400, step: 1}\n  b: *a", "more than 100,000 cells"),
        (PARAMETERS + "a: {low: 1, high: 5}\nsearch: {initial_trials: [{a: 6}]}", "a cannot be 6"),
        (PARAMETERS + "a: {min: 1, max: 2}", "line 4, parameters.a.min: .*write low"),
        (PARAMETERS + "a: {values: [1, 2]}", "write {choices"),
        (PARAMETERS + "a: {distribution: log_uniform_values}", "log: true"),
        (FUNCTION + "direction: maximize", "write maximize: METRIC"),
        ("program: t.py\nmethod: bayes\nparameters: {a: 1}", "line 1, program: .*write command"),
        ("problem: xor\ntrainers: rprop\nn_trials: 5", "search: {trials: N}"),
        ("problem: xor\ntrainers: rprop\nrate: {values: [1]}", "write {choices"),
        ("problem: xor\ntrainers: rprop\nrate: {low: 1, high: 2, distribution: a}", "log: true"),
        ("problem: xor\ntrainers: rprop\nparameters: {rate: 1}", "at the top level"),
    ],
)
def test_bad_studies_are_rejected_with_their_location(text, message):
    with pytest.raises(InputError, match=message) as error:
        plan_text(text)
    assert str(error.value).count("s.yaml") == 1


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("parameters: {x: 1}", "parameters: {x: 1.0}", "x changed from 1 to 1.0"),
        ("parameters: {x: 1}", "parameters: {x: 1, y: a}", "y was added"),
        ("problem: {name: a, dim: 2}", "problem: {name: a, dim: 3}", "dim changed from 2 to 3"),
        ("", "problem: a", "fit now has a problem"),
    ],
)
def test_changes_are_named(before, after, expected):
    hidden, current = (plan_text(FUNCTION + text).study.cells for text in (before, after))
    assert describe_changes(hidden, current) == expected
