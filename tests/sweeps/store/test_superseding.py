"""Extending a store: later rows supersede earlier ones, and format 1 is extended in place."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeps
from sweeps.core.chunks import Chunk, FinishedChunk
from sweeps.core.experiment import COMPLETED, ReplicaBatch
from sweeps.store.reader import Store
from sweeps.store.writer import open_writer
from sweeps.study.loading import plan_study
from tests.sweeps.helpers import run_test_study

STUDY = plan_study({"problem": "node", "trainers": "rprop", "replicas": 12}, {}).study


@settings(max_examples=20)
@given(st.lists(st.sets(st.integers(0, 11)), max_size=4))
def test_each_replica_is_read_from_its_latest_part(repeats):
    (cell,), expected = STUDY.cells, np.zeros(12)
    with tempfile.TemporaryDirectory() as name, open_writer(Path(name), STUDY) as writer:
        for number, indices in enumerate([range(12), *repeats]):
            for index in indices:
                expected[index] = 100 * number + index
                batch = ReplicaBatch(np.array([COMPLETED]), {"final_x": expected[[index]]}, 0)
                writer.add_result(FinishedChunk(Chunk(cell, range(index, index + 1)), batch))
            writer.flush()
        actual = []
        for _, indices, columns in Store(Path(name), [replace(cell, replicas=11)]).read_columns(
            [cell]
        ):
            actual += zip(indices, columns["final_x"], strict=True)
    assert sorted(actual) == list(enumerate(expected[:11]))


def test_format_1_is_extended_in_place():
    shutil.copytree(Path(__file__).parents[1] / "released/store-1", "out")
    old = sweeps.load("out").analysis.store
    counts = list(map(old.count_replicas, old.manifest.study.cells))
    new = run_test_study({"problem": "node", "trainers": "rprop", "replicas": 2}).analysis.store
    assert json.loads(Path("out/study.json").read_text())["format_version"] == 2
    assert new.manifest.id == old.manifest.id
    store = Store(Path("out"), old.manifest.study.cells)
    assert list(map(store.count_replicas, old.manifest.study.cells)) == counts
