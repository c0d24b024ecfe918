import shutil
from pathlib import Path

import pytest

from sweeps.store.derived_files import write_view
from tests.sweeps.helpers import run_test_study

GRID = {"problem": "node", "trainers": "secant", "replicas": 4}
SEARCH = GRID | {"growth": {"low": 1.1, "high": 4}, "search": {"trials": 3, "replicas": 4}}
READER_VIEWS = ["report.html", "figures/solved-node.png", "plots/solved-node.pdf"]


def write_reader_views():
    for name in READER_VIEWS:
        Path("out", name).parent.mkdir(exist_ok=True)
        write_view(Path("out", name), b'<p id="finding">')


def list_files():
    """Return the files of `out` that are not part of the store."""
    store = ("study.json", "cells", "replicas", "curves", "data", "damaged", ".lock", ".views")
    paths = (path.relative_to("out") for path in Path("out").rglob("*") if path.is_file())
    return {str(path) for path in paths if path.parts[0] not in store}


def test_removing_the_search_removes_every_view_and_no_other_file():
    results = run_test_study(SEARCH)
    results.report()
    results.plot("search")[0].save(Path("out/plots"))
    results.replay(0).save("out/replays")
    user_files = {"notes.txt", "figures/solved-mine.png", "plots/mine.pdf", "saved/report.html"}
    Path("out/saved").mkdir()
    for name in user_files:
        Path("out", name).write_text("mine")
    assert {"best.yaml", "optuna.log", "report.html"} < list_files()
    run_test_study(GRID)
    assert list_files() == user_files | {"figures/.written"}


@pytest.mark.parametrize(
    "changes", [{"replicas": 5}, {"replicas": 3}, {"description": "new"}, {"trainers": "rprop"}]
)
def test_any_change_of_the_study_removes_the_views(changes):
    run_test_study(GRID)
    write_reader_views()
    run_test_study(GRID | changes)
    assert list_files() == set()


def test_completing_an_unfinished_study_removes_the_views():
    run_test_study(GRID)
    next(Path("out/replicas").iterdir()).unlink()
    write_reader_views()
    run_test_study(GRID)
    assert list_files() == set()


@pytest.mark.parametrize(
    "study",
    [GRID, SEARCH, SEARCH | {"seed": range(1)}, GRID | {"replicas": {"precision": 0.05}}],
    ids=["grid", "search", "search with no source", "precision"],
)
def test_a_run_that_changes_nothing_keeps_the_views(study):
    run_test_study(study)
    write_reader_views()
    before = list_files()
    run_test_study(study)
    assert list_files() == before


def test_an_edited_view_is_neither_deleted_nor_overwritten(capsys):
    run_test_study(SEARCH)
    edited = Path("out/best.yaml").read_text() + "# mine\n"
    Path("out/best.yaml").write_text(edited)
    run_test_study(GRID)
    assert Path("out/best.yaml").read_text() == edited
    assert "best.yaml describes earlier results" in capsys.readouterr().err
    run_test_study(SEARCH)
    assert [path.read_text() for path in Path("out").glob("best.yaml.*.stale")] == [edited]
    assert "# mine" not in Path("out/best.yaml").read_text()


def test_best_yaml_is_kept_when_run_into_the_same_directory():
    run_test_study(SEARCH)
    run_test_study("out/best.yaml")
    assert list_files() == {"best.yaml"}


@pytest.mark.parametrize("earlier_study", [SEARCH, GRID], ids=["changed", "unchanged"])
def test_the_unrecorded_views_of_an_earlier_release_are_renamed(earlier_study):
    run_test_study(earlier_study)
    write_reader_views()
    views = list_files()
    shutil.rmtree("out/.views")
    Path("out/plots/mine.png").write_text("mine")
    run_test_study(GRID)
    renamed = {name.rsplit(".", 2)[0] for name in list_files() if name.endswith(".stale")}
    assert renamed == views
    assert {name for name in list_files() if not name.endswith(".stale")} == {"plots/mine.png"}
