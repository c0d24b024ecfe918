import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import sweeps
from sweeps.search.trial_samples import SampleLoader
from sweeps.study.loading import plan_study
from tests.sweeps.helpers import run_test_study
from tests.sweeps.store.test_store_damage import DATA_STUDY, write_data_file

SEARCH = {"problem": "node", "trainers": "secant", "growth": {"low": 1.1, "high": 4}}
SEARCH |= {"replicas": 8, "search": {"trials": 4, "replicas": 4}}
DATA_SEARCH = DATA_STUDY | {"folds": 2, "hidden": {"low": 1, "high": 3}}
DATA_SEARCH |= {"search": {"trials": 2, "replicas": 2}}
EASY_TASK = {"problem": "font", "trainers": "global-rprop", "goal": 3, "replicas": 4}
PLUGIN = """
from lrtrain import plugin

@plugin.trainer
def optional(seed, mode=plugin.parameter("slow", choices=("slow", None))):
    return {"success": True, "error_evals": 100 if mode else 1}
"""


def run_until_interrupted(monkeypatch, study, round_count, **options):
    """Run `study`, and raise KeyboardInterrupt after `round_count` rounds of its search."""
    request, rounds = SampleLoader.request_samples, iter(range(round_count))

    def request_or_interrupt(*arguments, **keywords):
        if next(rounds, None) is None:
            raise KeyboardInterrupt
        return request(*arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(SampleLoader, "request_samples", request_or_interrupt)
        run_test_study(study, **options)
    return sweeps.load("out")


def get_text(tabular, format="text"):
    return " ".join(tabular.table(format).split())


def get_cell_keys(study):
    return [cell.key for cell in plan_study(study, {}).study.cells]


@pytest.mark.parametrize(("round_count", "trial_count"), [(0, 3), (1, 3), (12, 7)])
def test_interrupted_search_shows_its_trials_as_unfinished(monkeypatch, round_count, trial_count):
    finished = run_test_study(SEARCH).study.searches[0]
    options = {"overrides": {"search.trials": 20}}
    results = run_until_interrupted(monkeypatch, SEARCH, round_count, **options)
    (search,) = results.study.searches
    assert (search.trials[:3], len(search.trials)) == (finished.trials[:3], trial_count)
    progress = f"unfinished, with {trial_count} of 20 trials and no winner yet"
    assert progress in results.finding()
    for tabular in results, results.compare(), results.pivot("problem"):
        assert all(progress in get_text(tabular, f) for f in ("text", "markdown", "latex", "html"))
    assert len(results.get_sections()[-1].columns[0].entries) == trial_count
    assert json.loads(results.table("json"))[0]["search_unfinished"] is True
    assert results.trials()["search_unfinished"].to_pylist() == [True] * trial_count
    assert not Path("out/best.yaml").exists()
    assert (
        run_test_study(SEARCH, **options).study.searches
        == run_test_study(SEARCH, out="uninterrupted", **options).study.searches
    )


@pytest.mark.parametrize("round_count", [0, 2])
def test_interrupted_first_search_has_a_report(monkeypatch, round_count):
    page = run_until_interrupted(monkeypatch, SEARCH, round_count).report().read_text()
    assert f"unfinished, with {round_count} of 4 trials" in page
    assert ('id="search"' in page) == (round_count > 0)


def test_interrupted_replay_leaves_a_finished_search_finished(monkeypatch):
    expected = run_test_study(SEARCH).table()
    assert run_until_interrupted(monkeypatch, SEARCH, 1).table() == expected


def test_an_unfinished_search_exports_no_model(monkeypatch):
    write_data_file()
    run_test_study(DATA_SEARCH)
    run_until_interrupted(monkeypatch, DATA_SEARCH, 1, overrides={"search.trials": 9})
    with pytest.raises(sweeps.InputError, match="unfinished"):
        sweeps.export("out")


@pytest.mark.parametrize("directory", [".", "project", "project/studies", "elsewhere"])
def test_best_yaml_runs_after_the_project_is_renamed(directory, tmp_path, monkeypatch):
    for name in "project/studies", "elsewhere":
        Path(name).mkdir(parents=True)
    write_data_file()
    Path("d.csv").rename("project/d.csv")
    study = DATA_SEARCH | {"problem": {"data": "../d.csv", "target": "y"}}
    Path("project/studies/s.yaml").write_text(json.dumps(study))
    monkeypatch.chdir(directory)
    project = (tmp_path / "project").relative_to(Path.cwd(), walk_up=True)
    tuned = run_test_study(project / "studies/s.yaml", out=project / "results/s").study.cells[-1]
    monkeypatch.chdir(tmp_path)
    Path("project").rename("renamed")
    assert get_cell_keys("renamed/results/s/best.yaml") == [tuned.key]


def test_best_yaml_keeps_an_absolute_path_from_outside_the_project(tmp_path, monkeypatch):
    write_data_file()
    Path("project").mkdir()
    monkeypatch.chdir("project")
    study = DATA_SEARCH | {"problem": {"data": str(tmp_path / "d.csv"), "target": "y"}}
    tuned = run_test_study(study).study.cells[-1]
    Path("out/best.yaml").rename(tmp_path / "best.yaml")
    assert get_cell_keys(tmp_path / "best.yaml") == [tuned.key]


def test_best_yaml_finds_the_stored_copy_of_a_frame_after_a_move():
    import pandas as pd

    write_data_file()
    study = DATA_SEARCH | {"problem": {"data": pd.read_csv("d.csv"), "target": "y"}}
    tuned = run_test_study(study).study.cells[-1]
    Path("out").rename("moved")
    assert get_cell_keys("moved/best.yaml") == [tuned.key]


@pytest.mark.slow
def test_best_yaml_keeps_a_winning_none():
    Path("idea.py").write_text(PLUGIN)
    study = {"trainers": "idea.py:optional", "mode": {"choices": ["slow", None]}, "replicas": 2}
    tuned = run_test_study(study | {"search": {"trials": 6, "replicas": 2}}, workers=1).study.cells[
        -1
    ]
    assert tuned.settings["mode"] is None
    assert get_cell_keys("out/best.yaml") == [tuned.key]


def test_best_yaml_keeps_a_none_that_replaces_a_default():
    study = {"problem": "parity", "trainers": "rprop", "max_evals": [None], "max_epochs": 300}
    tuned = run_test_study(
        study | {"tune": True, "replicas": 2, "search": SEARCH["search"]}
    ).study.cells[-1]
    assert get_cell_keys("out/best.yaml") == [tuned.key]
    assert YAML().load(Path("out/best.yaml"))["trainers"][0]["max_evals"] == [None]


@pytest.mark.parametrize(
    ("ranges", "objective", "conclusion"),
    [
        ({"max_step": {"low": 1, "high": 1000}}, "cost", "so no gain found"),
        ({"max_step": {"low": 500, "high": 1000}}, "cost", "so a tie-break chose max_step"),
        ({"u": {"low": 1.3, "high": 1.6}}, "success", "so a tie-break chose u"),
    ],
    ids=["defaults inside", "defaults outside", "always succeeds"],
)
def test_search_reports_a_constant_objective(ranges, objective, conclusion):
    search = {"trials": 8, "replicas": 8, "objective": objective}
    results = run_test_study(EASY_TASK | ranges | {"search": search})
    assert f"the objective never varied, {conclusion}" in get_text(results)
    assert "the objective never varied" in results.finding()
    assert "edge" not in get_text(results)


def test_defaults_that_beat_the_other_trials_still_win():
    results = run_test_study(EASY_TASK | {"u": {"choices": [1.3, 1.0001]}, "search": {"trials": 4}})
    assert "no gain found over the defaults" in get_text(results)
