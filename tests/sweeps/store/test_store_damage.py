import json
import os
import shutil
from pathlib import Path

import pytest

import sweeps
from sweeps import Fault, InputError
from sweeps.experiments.network.stored_datasets import read_stored_dataset
from sweeps.store.manifest import Manifest
from sweeps.store.parts import index_spans, read_curves
from tests.sweeps.helpers import read_result_tables, run_test_study

STUDY = {"problem": "node", "trainers": ["rprop", "secant"], "replicas": 3, "max_evals": 5}
DATA_STUDY = {"problem": {"data": "d.csv", "target": "y"}, "trainers": "rprop", "max_epochs": 3}
DATA_STUDY |= {"replicas": 1, "folds": 0, "test": 0.3}
RELEASED_STORE = Path(__file__).parents[1] / "released" / "store-1"


def write_data_file(offset=0):
    lines = (f"{row * 7 % 12 + 0.5},{row * 0.3 + offset}" for row in range(12))
    Path("d.csv").write_text("\n".join(["x,y", *lines]))


def flip_bytes(path, step=1):
    """Yield once for each `step`-th byte of `path`, with one of its bits flipped."""
    content = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for index in range(0, len(content), step):
            os.pwrite(file.fileno(), bytes([content[index] ^ 1 << index % 8]), index)
            yield index
            os.pwrite(file.fileno(), content[index : index + 1], index)


def test_every_flipped_byte_of_a_part_is_a_fault_that_names_it():
    run_test_study(STUDY)
    (replicas,), (curves,) = Path("out/replicas").iterdir(), Path("out/curves").iterdir()
    for _ in flip_bytes(replicas):
        with pytest.raises(Fault, match=f"replicas/{replicas.name}"):
            index_spans(Path("out"))
    for _ in flip_bytes(curves, step=11):
        with pytest.raises(Fault, match=f"curves/{curves.name}"):
            read_curves(replicas)


def test_every_flipped_byte_of_the_manifest_is_harmless_or_reported():
    expected = run_test_study(STUDY).analysis.store.manifest
    undetected = []
    for _ in flip_bytes(Path("out/study.json")):
        try:
            undetected.append(Manifest.read(Path("out")))
        except (Fault, InputError) as error:
            assert "study.json" in str(error)  # noqa: PT017
    assert len(undetected) <= len("manifest")  # the checksum's own key
    assert all((m.id, m.study) == (expected.id, expected.study) for m in undetected)


@pytest.mark.parametrize(
    ("damage", "keeps_id"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:100]), True),
        (lambda path: path.write_text(path.read_text().replace('s": 3', 's": 2')), True),
        (lambda path: path.write_bytes(b""), False),
        (Path.unlink, False),
    ],
    ids=["truncated", "changed", "empty", "deleted"],
)
def test_a_run_rebuilds_the_manifest_and_reuses_the_rows(damage, keeps_id, capsys):
    before = run_test_study(STUDY)
    expected = read_result_tables(before)
    damage(Path("out/study.json"))
    with pytest.raises(Fault, match=r"study\.json is damaged or missing\. Run the study again"):
        sweeps.load("out")
    after = run_test_study(STUDY, quiet=False)
    assert "6 reused, 0 to compute" in capsys.readouterr().err
    assert read_result_tables(after) == expected
    assert (after.analysis.store.manifest.id == before.analysis.store.manifest.id) == keeps_id


def test_directory_with_foreign_parts_and_truncated_manifest_is_rejected():
    Path("out/replicas").mkdir(parents=True)
    Path("out/replicas/part-000000-0123456789abcdef.parquet").write_text("foreign")
    Path("out/study.json").write_text('{"format": "foreign", "id"')
    before = sorted(Path("out").rglob("*"))
    with pytest.raises(InputError, match="not a manifest that `sweeps run` wrote"):
        run_test_study(STUDY)
    assert sorted(Path("out").rglob("*")) == before


def test_the_manifest_keeps_the_top_level_keys_of_format_1():
    run_test_study(STUDY)
    released, written = (
        json.loads((directory / "study.json").read_text())
        for directory in (RELEASED_STORE, Path("out"))
    )
    assert written.keys() == released.keys()


def test_a_flipped_byte_of_a_data_set_is_harmless_or_repaired():
    write_data_file()
    results = run_test_study(DATA_STUDY)
    (cell,), (path,) = results.study.cells, Path("out/data").iterdir()
    expected, damaged = read_stored_dataset(results.folder, cell.data), {}
    for index in flip_bytes(path):
        try:
            assert read_stored_dataset(results.folder, cell.data) == expected
        except Fault:
            damaged[index] = path.read_bytes()
    path.write_bytes(damaged[sorted(damaged)[len(damaged) // 2]])
    with pytest.raises(Fault, match=f"{path.name} is damaged"):
        sweeps.export("out", quiet=True)
    run_test_study(DATA_STUDY)
    assert sweeps.export("out", quiet=True).rows == 12


def test_data_sets_of_earlier_studies_are_deleted(capsys):
    for offset in range(3):
        write_data_file(offset)
        (cell,) = run_test_study(DATA_STUDY).study.cells
        shutil.copy(next(Path("out/data").glob(f"{cell.data[:16]}*")), "out/data/mine.dataset")
        assert {path.stem for path in Path("out/data").iterdir()} == {cell.data[:16], "mine"}
    write_data_file(0)
    run_test_study(DATA_STUDY, quiet=False)
    assert "1 reused, 0 to compute" in capsys.readouterr().err
    assert sweeps.export("out", quiet=True).rows == 12
