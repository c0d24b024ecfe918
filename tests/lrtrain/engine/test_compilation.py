import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lrtrain
from lrtrain.engine.compiler.compile_cache import get_cache_directory
from lrtrain.engine.solvers.rule_pass import get_rule_routine
from tests.lrtrain import fingerprint

FINGERPRINTS = {
    1: {"paper": "37bd7c6bb658542e", "rules": "86aa6fa6a22bf718", "curvature": "0a003f90658a5034"}
}
"""Never edit an entry: when results change, raise NUMERICS_VERSION and add one."""

TRAIN = "import lrtrain; print(lrtrain.train('node', 'rprop', replicas=1).error[0])"


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    )


def test_results_change_only_with_the_numerics_version():
    actual = {group: fingerprint.compute_fingerprint(group) for group in fingerprint.GROUPS}
    assert actual == FINGERPRINTS[lrtrain.NUMERICS_VERSION]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for an x86 CPU")
def test_avx2_results_are_bit_identical():
    stdout = run_python(
        fingerprint.__file__, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=""
    ).stdout
    assert stdout.split() == list(FINGERPRINTS[lrtrain.NUMERICS_VERSION].values())


def test_the_cache_is_reused_until_any_source_changes(tmp_path):
    shutil.copytree(Path(lrtrain.__file__).parent, "lrtrain")

    def train_with_cache():
        process = run_python("-c", TRAIN, LRTRAIN_CACHE_DIR="cache")
        files = {path: path.stat().st_mtime_ns for path in Path("cache").rglob("*.nb?")}
        return process.stdout, process.stderr, files

    first, announcement, files = train_with_cache()
    assert "Compiling" in announcement
    assert train_with_cache() == (first, "", files)

    shutil.copytree("lrtrain", "unpacked/lrtrain")
    relocated_script = f"import sys; sys.path.insert(0, 'unpacked'); {TRAIN}"
    assert run_python("-c", relocated_script, LRTRAIN_CACHE_DIR="cache").stderr == ""
    assert train_with_cache() == (first, "", files)

    callee_source = Path("lrtrain/engine/network/activations.py")
    callee_source.write_text(callee_source.read_text().replace("5 / 44", "6 / 44"))
    assert train_with_cache()[0] != first


@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_corrupt_cache_entry_is_recompiled(damage):
    expected = lrtrain.train("node", "rprop", replicas=1).error[0]
    directory, entry = get_cache_directory(), get_rule_routine(lrtrain.TRAINERS["rprop"].rule).name
    copy = Path("cache", directory.name)
    for marker in list(directory.glob("*/*.sha256")):  # other tests may be compiling the rest
        shutil.copytree(marker.parent, copy / marker.parent.name, dirs_exist_ok=True)
    (path,) = (copy / entry).glob("*.nbi" if damage == "truncate" else "*.nbc")
    content = bytearray(path.read_bytes())
    content[len(content) // 4] ^= 1
    path.write_bytes(content[:100] if damage == "truncate" else content)
    process = run_python("-c", TRAIN, LRTRAIN_CACHE_DIR="cache")
    assert "Compiling" in process.stderr
    assert float(process.stdout) == expected


def test_training_works_without_a_writable_cache_directory():
    Path("file").touch()
    process = run_python("-c", TRAIN, LRTRAIN_CACHE_DIR="file/cache")
    assert "set LRTRAIN_CACHE_DIR" in process.stderr
    assert float(process.stdout) == lrtrain.train("node", "rprop", replicas=1).error[0]
