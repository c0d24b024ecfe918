import json

import pytest

import lrtrain
import sweeps
from tests.sweeps.helpers import run_cli, run_test_study

STUDY = {
    "problem": [{"name": "node", "goal": [0.25, 0.5]}, {"name": "parity", "label": "odd"}],
    "trainers": [
        "rprop",
        {"name": "global-rprop", "label": "safe, sure"},
        {"name": "secant", "growth": [1.5, 2]},
    ],
    "init_range": [0.5, 1, 2],
    "max_evals": 100,
    "replicas": 10,
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_test_study(STUDY, out=tmp_path_factory.mktemp("grid"))


@pytest.mark.parametrize(
    ("condition", "predicate"),
    [
        ("goal=0.25", lambda row: row["goal"] == 0.25),
        ("goal == 1e-10", lambda row: row["problem"] == "parity"),
        ("problem=ODD", lambda row: row["problem"] == "parity"),
        ("problem=parity", lambda row: row["problem"] == "parity"),
        ("trainer=rprop,secant", lambda row: row["trainer"] != "global-rprop"),
        ("trainer=safe, sure", lambda row: row["trainer"] == "global-rprop"),
        ("trainer=*rprop", lambda row: row["trainer"] != "secant"),
        ("init-range<=1", lambda row: row["init_range"] <= 1),
        ("init_range=[1, 2.0]", lambda row: row["init_range"] >= 1),
        ("growth=2", lambda row: row["growth"] == 2),
        ("growth!=2", lambda row: row["growth"] != 2),
        ("bias=no", lambda row: not row["bias"]),
    ],
)
def test_where_selects_the_matching_rows(results, condition, predicate):
    expected = [row["cell"] for row in results.summary().to_pylist() if predicate(row)]
    selection = results.where(condition)
    assert selection.summary()["cell"].to_pylist() == expected
    assert set(selection.replicas()["cell"].to_pylist()) == set(expected)
    assert {row["cell"] for row in selection.compare().get_records()} == set(expected)


def test_conditions_combine_and_the_table_states_them(results):
    text = results.where("goal=0.5", trainer=["rprop", "global-rprop"]).where(init_range=2).table()
    assert text.startswith("node, goal 0.5 (sse), init_range 2")
    assert "where goal=0.5 and trainer=rprop,global-rprop and init_range=2." in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--where", "goal"], "write it as KEY=VALUE"),
        (["--where", "gaol=1"], "did you mean 'goal'"),
        (["--where", "goal=3"], "leaves no cell; goal is 0.25, 0.5, 1e-10"),
        (["--where", "goal<low"], "needs a number"),
        (["--pivot", "trainers"], "did you mean 'trainer'"),
        (["--pivot", "goal", "--value", "sucess_rate"], "did you mean 'success_rate'"),
        (["--value", "replicas"], "--pivot"),
    ],
)
def test_invalid_selection_error_states_the_fix(results, options, message):
    process = run_cli("table", results.folder, *options)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert message in process.stderr


@pytest.mark.parametrize("by", ["problem", "trainer", "goal", "init_range", "growth", "tuned"])
def test_a_pivot_shows_each_cell_once_and_pools_none(results, by):
    entries = [v for row in results.pivot(by, "error_median").get_records() for v in row.values()]
    numbers = [value for value in entries if isinstance(value, float)]
    assert sorted(numbers) == sorted(results.summary()["error_median"].to_pylist())


def test_trainers_by_problems_is_one_command(results):
    options = "--where", "init_range=1", "--pivot", "problem", "--value", "successes"
    rows = json.loads(run_cli("table", results.folder, *options, "--format", "json").stdout)
    expected = results.where(trainer="rprop", init_range=1).summary()["successes"].to_pylist()
    tasks = "node, goal 0.25", "node, goal 0.5", "odd"
    assert len(rows) == 4
    assert [rows[0][f"{task} successes"] for task in tasks] == expected


def test_tuned_and_default_cells_are_distinct_when_no_gain_is_found():
    trainer = {"name": "secant", "growth": {"low": 1.1, "high": 4}}
    results = run_test_study({"problem": "node", "trainers": trainer, "search": {"trials": 1}})
    assert [row["trainer"] for row in results.pivot("problem").get_records()] == [
        "secant default",
        "secant tuned",
    ]
    assert "no gain found over secant default" in results.finding()
    assert results.where(tuned=False).study.searches == []
    assert sweeps.load("out").where("tuned=yes").summary()["tuned"].to_pylist() == [True]


def test_two_searches_of_one_trainer_have_distinct_names():
    trainers = [{"name": "secant", "growth": {"low": low, "high": low + 1}} for low in (2, 4)]
    results = run_test_study({"problem": "node", "trainers": trainers, "search": {"trials": 3}})
    assert len({row["trainer"] for row in results.pivot("problem").get_records()}) == 3


def test_search_with_no_winner_is_selected_with_its_default_cell(monkeypatch):
    trainer = {"name": "quickprop", "growth": [1.5, 2], "rate": {"low": 0.01, "high": 1}}
    unsolvable = {"goal": 0, "max_epochs": 2, "replicas": 2, "search": {"trials": 2, "replicas": 2}}
    results = run_test_study({"problem": ["xor", "parity"], "trainers": trainer} | unsolvable)

    def get_titles(**conditions):
        return [search.title for search in results.where(**conditions).study.searches]

    assert [search.winner for search in results.study.searches] == [None] * 4
    assert get_titles(problem="xor", growth=2) == ["quickprop on xor, growth=2"]
    assert "xor" not in results.where(problem="parity").table()
    monkeypatch.setattr("sweeps.core.cells.NUMERICS_VERSION", lrtrain.NUMERICS_VERSION + 1)
    assert len(get_titles()) == 4
    assert get_titles(problem="xor") == [
        "quickprop on xor, growth=1.5",
        "quickprop on xor, growth=2",
    ]


def test_default_pivot_values_depend_on_the_task_type():
    problems = ["xor", "wine", {"name": "friedman", "test": 0, "folds": 0}]
    results = run_test_study(
        {"problem": problems, "trainers": "rprop", "replicas": 2, "max_epochs": 9}
    )
    xor, wine, friedman = results.summary().to_pylist()
    (record,), (section,) = (pivot := results.pivot("problem")).get_records(), pivot.get_sections()
    assert record["xor success_rate"] == xor["success_rate"]
    assert record["wine test_score"] == wine["test_score"]
    assert record["friedman error_median"] == friedman["error_median"]
    assert [(column.group, column.title) for column in section.columns[1:]] == [
        ("xor", "%"),
        ("xor", "cost"),
        ("wine", "cv_score"),
        ("wine", "test_score"),
        ("friedman", "error_median"),
    ]
