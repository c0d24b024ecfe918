import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import lrtrain
import sweeps
from sweeps import Fault, InputError
from sweeps.experiments.network import network_training
from sweeps.store.schemas import SCHEMAS
from tests.sweeps.helpers import STUDY, read_result_tables, read_stored_pairs, run_test_study

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"


def read_part_files():
    return {path: path.read_bytes() for path in Path("out").rglob("*.parquet")}


def test_rows_are_independent_of_chunk_size_and_workers(monkeypatch):
    expected = read_result_tables(run_test_study(workers=1))
    monkeypatch.setattr("sweeps.execution.scheduler._MAX_CHUNK_REPLICAS", 7)
    monkeypatch.setattr("sweeps.store.writer._MAX_PART_ROWS", 100)
    assert read_result_tables(run_test_study(out="other", workers=3)) == expected


def test_a_second_run_computes_nothing(capsys):
    run_test_study()
    before = read_part_files()
    run_test_study(quiet=False)
    assert read_part_files() == before
    assert "1,200 reused, 0 to compute" in capsys.readouterr().err


def test_extending_and_reducing_a_study_reuses_replicas(capsys):
    small = STUDY | {"replicas": 100, "trainers": "quickprop"}
    expected_small = read_result_tables(run_test_study(small))
    assert read_result_tables(run_test_study(quiet=False)) == read_result_tables(
        run_test_study(out="fresh")
    )
    assert "200 reused, 1,000 to compute" in capsys.readouterr().err
    assert read_result_tables(run_test_study(small)) == expected_small
    assert sorted(read_stored_pairs("out")) == sorted(read_stored_pairs("fresh"))


def test_pyarrow_reads_the_three_tables():
    run_test_study()
    for name, schema in SCHEMAS.items():
        assert pq.read_table(f"out/{name}").schema.names == schema.names
    cell = pq.read_table("out/cells").to_pylist()[0]
    assert json.loads(cell["settings"])["growth"] == 1.75
    manifest = json.loads(Path("out/study.json").read_text())
    assert manifest["format_version"] == 2
    assert {"python", "lrtrain", "numba", "numpy", "pyarrow"} <= manifest["versions"].keys()


@pytest.mark.parametrize("table", SCHEMAS)
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(path.read_bytes()[:99] + b"flip" + path.read_bytes()[103:]),
    ],
    ids=["truncated", "overwritten"],
)
def test_damaged_part_is_reported_moved_and_recomputed(table, damage, capsys):
    expected = read_result_tables(run_test_study())
    part = next(Path("out", table).iterdir())
    damage(part)
    assert read_result_tables(run_test_study()) == expected
    assert f"{part} is damaged" in capsys.readouterr().err
    assert Path("out/damaged", f"{table}-{part.name}").exists()
    assert len(read_stored_pairs("out")) == 1200
    assert len(pq.read_table("out/cells")) == 4


def test_load_reports_the_path_of_a_damaged_part():
    run_test_study()
    part = next(Path("out/replicas").iterdir())
    part.write_bytes(b"not Parquet")
    with pytest.raises(Fault, match=f"{part.name}.*Run the study again"):
        sweeps.load("out")


def test_unfinished_cell_is_read_up_to_its_first_missing_replica():
    for replicas in (10, 20, 30):
        expected = read_result_tables(run_test_study(STUDY | {"replicas": replicas}))
    sorted(Path("out/replicas").iterdir())[1].unlink()
    unfinished = sweeps.load("out")
    assert unfinished.summary()["replicas"].to_pylist() == [10] * 4
    assert "Unfinished: these are 40 of 120 replicas" in unfinished.table()
    assert read_result_tables(run_test_study(STUDY | {"replicas": 30})) == expected
    assert len(pq.read_table("out/curves")) == 120


def test_fault_is_not_stored_as_an_outcome_and_is_retried(monkeypatch, capsys):
    train = lrtrain.train

    def train_or_raise(problem, trainer, **options):
        return 1 / 0 if trainer.name == "quickprop" else train(problem, trainer, **options)

    with monkeypatch.context() as patch:
        patch.setattr(network_training, "train", train_or_raise)
        with pytest.raises(Fault, match="2 cells met a fault"):
            run_test_study()
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert "ZeroDivisionError" in Path("out/faults.log").read_text()
    partial = sweeps.load("out")
    assert partial.summary()["replicas"].to_pylist() == [0, 300, 0, 300]
    assert (len(partial.replicas()), len(partial.curves())) == (600, 128)
    assert "Unfinished" in partial.table("latex")
    assert read_result_tables(run_test_study()) == read_result_tables(run_test_study(out="fresh"))


@pytest.mark.parametrize("name", ["notes.txt", "study.json", "replicas/mine.parquet"])
def test_directory_with_foreign_files_is_not_modified(name):
    foreign_path = Path("out", name)
    foreign_path.parent.mkdir(parents=True)
    foreign_path.write_text("{}")
    before = sorted(Path("out").rglob("*"))
    with pytest.raises(InputError, match="out"):
        run_test_study()
    assert sorted(Path("out").rglob("*")) == before
    assert foreign_path.read_text() == "{}"


def test_file_is_rejected_as_output_directory():
    Path("out").touch()
    with pytest.raises(InputError, match="cannot keep results in out"):
        run_test_study()


def test_newer_format_is_rejected():
    run_test_study()
    manifest = Path("out/study.json")
    manifest.write_text(manifest.read_text().replace('"format_version": 2', '"format_version": 9'))
    for open_store in (run_test_study, lambda: sweeps.load("out")):
        with pytest.raises(InputError, match=r"format 9.*upgrade"):
            open_store()


@pytest.mark.parametrize(
    "directory", sorted(RELEASED_DIRECTORY.glob("store-*")), ids=lambda path: path.name
)
def test_stores_of_every_released_format_load_completely(directory):
    shutil.copytree(directory, "old")
    results = sweeps.load("old")
    for name, expected in json.loads(Path("old/expected.json").read_text()).items():
        actual = getattr(results, name)().select(list(expected)).to_pydict()
        assert actual == {column: pytest.approx(values) for column, values in expected.items()}
    if results.study.targets:
        assert sweeps.export("old", cell=results.study.cells[-1].key).rows == 40


def test_single_replica_uses_all_workers_and_gives_the_same_row(monkeypatch):
    study = {"problem": {"name": "parity", "bits": 11}, "trainers": "rprop", "max_evals": 9}
    thread_counts, train = [], lrtrain.train
    monkeypatch.setattr(
        network_training,
        "train",
        lambda *a, **k: thread_counts.append(k["threads"]) or train(*a, **k),
    )
    one, three = (run_test_study(study | {"replicas": 1}, out=str(n), workers=n) for n in (1, 3))
    assert thread_counts == [1, 3]
    assert read_result_tables(one) == read_result_tables(three)
