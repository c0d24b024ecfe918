from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrtrain import InputError
from sweeps.study.loading import find_bundled_studies, parse_assignments, plan_study

BASE = "problem: font\ntrainers: [quickprop]\n"


def plan_cells(text, *assignments):
    Path("s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return plan_study("s.yaml", parse_assignments(assignments)).study.cells


def get_values(name, text, *assignments):
    return [cell.settings.get(name) for cell in plan_cells(text, *assignments)]


def get_keys(text):
    return [cell.key for cell in plan_cells(text)]


@pytest.mark.parametrize(
    ("name", "grid", "expected"),
    [
        ("init_range", "{from: 0.2, to: 2.2, step: 0.4}", [0.2, 0.6, 1.0, 1.4, 1.8, 2.2]),
        ("init_range", "{from: 0.1, to: 0.5, count: 5}", [0.1, 0.2, 0.3, 0.4, 0.5]),
        ("init_range", "{from: 3, to: 0.5, step: -1}", [3, 2, 1]),
        ("rate", "{from: 1e-3, to: 1, count: 4, log: true}", [0.001, 0.01, 0.1, 1]),
        ("rate", "[1e-3, 0.001, '0.001']", [0.001]),
        ("hidden", "{from: 6, to: 10, step: 2}", [6, 8, 10]),
        ("hidden", "{from: 2, to: 64, count: 4, log: true}", [2, 6, 20, 64]),
        ("hidden", "auto", [25]),
        ("hidden", "[0, 6, 8x4, [3, 2]]", [0, 6, "8x4", "3x2"]),
        ("seed", "[0, 9007199254740993]", [0, 2**53 + 1]),
        ("bias", "[yes, False]", [True, False]),
    ],
)
def test_grids(name, grid, expected):
    assert get_values(name, f"{BASE}{name}: {grid}") == expected


def test_precedence_is_override_then_entry_then_top_level_then_default():
    study = """
    problem: [font, {name: sincos, growth: 2}]
    growth: 3
    trainers: [secant, {name: quickprop, growth: 4}, rprop]
    """
    assert get_values("growth", study) == [3, 4, None, 2, 4, None]
    assert get_values("growth", study, "growth=5") == [5, 5, None] * 2
    assert get_values("hidden", study) == [6] * 3 + [15] * 3
    assert get_values("hidden", study, "problem=node", "trainers=[secant]") == [0]


def test_a_grid_multiplies_only_the_cells_that_have_its_setting():
    cells = plan_cells(
        "problem: [parity, node]\nbits: [2, 4]\nu: [1.1, 1.2]\ntrainers: [rprop, secant]"
    )
    assert len(cells) == (2 + 1) * (2 + 1)


def test_the_default_rate_follows_the_patterns():
    assert get_values("rate", "problem: parity\nbits: [3, 9]\ntrainers: secant") == [
        0.01,
        0.4 / 512,
    ]


@pytest.mark.parametrize(
    "same",
    [
        BASE + "rate: 1e-2\ngoal: 1.0E-1\nhidden: 6.0\nmax_evals: 5e3",
        BASE + "replicas: 7\nname: other\ndescription: words",
        "Problem: FONT\nTrainers:\n  - {Name: Quickprop, label: mine, Init-Range: 1}",
        "problem: {name: font, <<: &shared {seed: 0}}\ntrainers: {name: quickprop, <<: *shared}",
        '{"problem": "font", "trainers": ["quickprop"]}',
        BASE.replace("\n", "\r\n").encode("utf-8-sig"),
        BASE.encode("utf-16"),
    ],
)
def test_other_spellings_are_the_same_cell(same):
    assert get_keys(same) == get_keys(BASE)


@pytest.mark.parametrize("change", ["seed: 1", "growth: 2", "goal: 0.2", "max_epochs: 9"])
def test_any_setting_makes_another_cell(change):
    assert get_keys(BASE + change) != get_keys(BASE)


def test_new_numerics_make_other_cells(monkeypatch):
    before = get_keys(BASE)
    monkeypatch.setattr("sweeps.core.cells.NUMERICS_VERSION", 0)
    assert get_keys(BASE) != before


def test_a_mapping_takes_pythons_own_sequences():
    study = {"problem": "font", "trainers": ("rprop",), "hidden": range(2, 4)}
    plan = plan_study(study, {"rate": np.array([0.1, 0.2])})
    assert len(plan.study.cells) == 4


def test_repeated_cells_run_once_with_the_most_replicas():
    (cell,) = plan_cells(
        "problem: font\ntrainers: [rprop, {name: rprop, rate: 0.1, replicas: 500}]"
    )
    assert cell.replicas == 500


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1},' * 9}]\n" for i in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "replcas: 5", "s.yaml, line 3, replcas: unknown key 'replcas'; did you mean 'repl"),
        ("problem: font\ntrainers:\n- rprop\n- quikprop", r"line 4, trainers\[1\].*'quickprop'"),
        ("problem: fnot\ntrainers: rprop", "line 1, problem: unknown problem.*'font'"),
        ("problem: font\ntrainers: {name: rprop, growth: 2}", "growth is a setting of none of"),
        ("problem: font\ntrainers:\n- rprop: {u: 2}", "with name:"),
        (BASE + "u: 2", "line 3, u: u is a setting of none of font, quickprop"),
        (
            BASE + "growth:\n- 2\n- -1",
            r"line 5, growth\[1\]: growth must be a number > 0; found -1",
        ),
        (BASE + "goal: .nan", "goal must be a number >= 0"),
        (BASE + "goal: true", "goal must be"),
        (BASE + "goal:", "goal: no value"),
        (BASE + "goal: 0,1", "Write decimals as 0.5"),
        (BASE + "replicas: 2.5", "replicas must be a whole number"),
        (BASE + "replicas: 1e12", "replicas must be a whole number"),
        (BASE + "replicas: [1, 2]", "give one number"),
        (BASE + "hidden: 9999999", "line 3, hidden: on font.*above the limit"),
        (BASE + "goal: 1\ngoal: 2", "line 4, 'goal': this key is given twice"),
        (BASE + "goal: 1\nGoal: 2", "line 4, goal: this key is given twice"),
        (BASE + "<<: {seed: 1}\ngoal: 1\ngoal: 2", "given twice"),
        (BASE + "goal: []", "line 3, goal: the grid is empty"),
        (BASE + "goal: {from: 2, to: 1, step: 1}", "the grid is empty"),
        (BASE + "goal: {from: 1, to: 2, step: 0}", "the grid is empty"),
        (BASE + "goal: {from: 1, to: 2}", "a grid is"),
        (BASE + "goal: {from: 1, to: 2, stpe: 1}", "did you mean 'step'"),
        (BASE + "goal: {from: 0, to: 2, count: 3, log: true}", "above 0"),
        (BASE + "goal: {from: 0, to: 1e300, step: 1e-300}", "more than 100,000 values"),
        (BASE + "goal: &g {from: 1, to: 2, count: 1000}\nrate: *g", "more than 100,000 cells"),
        ("problem: font\nrate: -5\ntrainers: {name: rprop, rate: 1}", "line 2, rate: rate must"),
        ("problem: font\ntrainers: {name: [rprop, secant], label: a}", "share the label"),
        ("problem: runs.csv\ntrainers: lm", "data: FILE"),
        (BASE + "replicas: {precision: 2}", "replicas.precision: precision must be"),
        (BASE + "replicas: {precision: 0.1, most: 9}", "write this as"),
        (BASE + "replicas: {precision: 0.1}\ntune: true", "needs a goal and no search"),
        (BASE + "target: y", "no problem has data"),
        (BASE + "learning_rate: 1", "did you mean 'rate'"),
        ("%YAML 1.3\n---\n" + BASE, "not valid YAML"),
        (BASE + "growth: {low: 3, high: 2}", "line 3, growth: low must be below high"),
        (BASE + "decay: {low: 0, high: 2, log: true}", "decay: a log range must lie above 0"),
        (BASE + "growth: {low: -1, high: 2}", "growth.low: growth must be a number > 0"),
        (BASE + "growth: {low: 1}", "a range is"),
        (BASE + "growth: {choices: [2]}", "at least two"),
        (BASE + "activation: {low: relu, high: tanh}", "choices"),
        (BASE + "hidden: {low: 1, high: 9999999}", "hidden: on font.*above the limit"),
        (BASE + "goal: {low: 1, high: 2}", "goal defines the task"),
        (BASE + "max_evals: {choices: [1, 2]}", "max_evals defines the task"),
        (BASE + "seed: {low: 1, high: 2}", "seed defines the task"),
        (BASE + "search: {trials: 5}", "search: there is nothing to search"),
        (BASE + "tune: true\nsearch: {trails: 5}", "did you mean 'trials'"),
        (BASE + "tune: true\nsearch: {objective: error}", "search.objective.*needs data"),
        ("problem: wine\ntrainers: lm\ntune: true\nsearch: {objective: cost}", "needs a goal"),
        (BASE + "name: ../up", "cannot hold a slash"),
        ('problem: font\ntrainers: {name: rprop, label: "\\e[2J"}', "printable"),
        ("problem: font", "no trainer is named"),
        ("problem: font\ntrainers: []", "no trainer is named"),
        ("", "expected keys with values"),
        ("problem: [font", "not valid YAML"),
        ("problem: font\ntrainers:\n\t- rprop", "line 3.*not tabs"),
        (BASE + "goal: !!python/object/apply:os.getpid []", "not valid YAML"),
        (BASE + "description: 2020-13-45", "not valid YAML"),
        (BASE + "? [1]\n: 2", "plain word"),
        ((BASE + "# café").encode("cp1252"), "line 3: this is not UTF-8"),
        (BASE + "goal: &a [*a]", "alias contains itself"),
        pytest.param(BASE + "goal: " + "[" * 5000, "nested more than 16", id="deep"),
        pytest.param(BOMB, "aliases written out", id="aliases"),
        pytest.param(BASE + "#" * 300_000, "at most 256 KiB", id="large"),
    ],
)
def test_bad_studies_are_rejected_with_their_location(text, message):
    with pytest.raises(InputError, match=message) as error:
        plan_cells(text)
    assert str(error.value).startswith("s.yaml")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [("goal", "KEY=VALUE"), ("gaol=1", "--set, gaol.*'goal'"), ("goal=[1", "not valid YAML")],
)
def test_bad_assignments_are_refused(assignment, message):
    with pytest.raises(InputError, match=message):
        plan_cells(BASE, assignment)


WORDS = st.sampled_from(["name", "label", "from", "to", "step", "count", "font", "rprop", "goal"])
ARBITRARY_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 9) | st.floats() | st.text(max_size=4) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.sampled_from(["problem", "trainers", "goal", "hidden", "bias", "name", "seed"]),
    ARBITRARY_VALUES,
)
def test_any_value_gives_cells_or_an_input_error(key, value):
    try:
        plan = plan_study({"problem": "font", "trainers": "rprop", key: value}, {})
    except InputError:
        return
    assert plan.study.cells


@pytest.mark.parametrize("name", ["font", "sincos", "parity", "node", "weight-range"])
def test_the_papers_studies_show_its_own_forms_labelled(name):
    assert name in find_bundled_studies()
    cells = plan_study(name, {}).study.cells
    forms = {(cell.trainer, cell.settings.get("safeguard")): cell.label for cell in cells}
    assert "Qprop" in forms["secant", None]
    assert "G-Qprop" in forms["global-secant", "paper"]
    assert ("global-quickprop", "descent") in forms


def test_a_trainer_may_have_problems_of_its_own():
    cells = plan_cells("problem: font\ntrainers: [rprop, {name: secant, problem: [node, parity]}]")
    assert [(cell.trainer, cell.problem) for cell in cells] == [
        ("rprop", "font"),
        ("secant", "node"),
        ("secant", "parity"),
    ]


def test_a_missing_study_suggests_a_bundled_one():
    with pytest.raises(InputError, match=r"no such study file.*did you mean 'weight-range'"):
        plan_study("weightrange", {})


@pytest.mark.parametrize(
    ("trainers", "hint"),
    [
        ("rprop, adam", r"'\? Write a list"),
        ("lion", "Name your own as FILE.py:NAME"),
        ({"idea.py": "lion"}, "no space after the colon"),
        ({"name": "adam", "lr": 1}, "choose from rate, beta1"),
        ({"name": "adam", "rate": {"min": 1, "max": 2}}, "A range to search is {low, high}"),
    ],
)
def test_misnamed_trainer_gets_a_hint(trainers, hint):
    with pytest.raises(InputError, match=hint):
        plan_study({"problem": "xor", "trainers": trainers}, {})
