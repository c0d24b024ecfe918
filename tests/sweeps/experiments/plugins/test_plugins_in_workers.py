"""Python trainers in worker processes: their inputs, state, child processes and time limits."""

import json
import os
import shutil
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import sweeps
from sweeps.study.loading import plan_study
from tests.plugins import isolate_registries, run_notebook_cell, write_module  # noqa: F401
from tests.sweeps.helpers import run_test_study

STUDY = {"trainers": "idea.py:f", "replicas": 2}


def make_code(preamble, expression, options=""):
    """Return a trainer `f` that reports `expression` as `final_value`."""
    return (
        f"\nimport glob, os, random, time\nfrom pathlib import Path\n{dedent(preamble)}\n"
        f"@plugin.trainer({options})\ndef f(seed, rate=1.0):\n"
        f"    return {{'success': True, 'value': float({expression})}}\n"
    )


def write_trainer(preamble, expression, options="", name="idea.py"):
    write_module(name, make_code(preamble, expression, options))


def write_text(name, value):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(f"{value}\n")


def get_values(results):
    return results.replicas()["final_value"].to_pylist()


@pytest.fixture
def run_study(capsys):
    """Return a function that runs a study, and returns its values and stderr."""

    def run_and_capture(study=STUDY, out="out", **overrides):
        capsys.readouterr()
        values = get_values(run_test_study(study, out, overrides=overrides, quiet=False))
        return values, capsys.readouterr().err

    return run_and_capture


READERS = {
    "open": ("", "open('data/x.txt').read()"),
    "import time": ("X = Path('data/x.txt').read_text()", "X"),
    "relative to __file__": ("", "(Path(__file__).parent / 'data/x.txt').read_text()"),
    "cached": ("import functools\nread = functools.cache(Path('data/x.txt').read_text)", "read()"),
    "numpy": ("import numpy", "numpy.loadtxt('data/x.txt')"),
    "pandas": ("import pandas", "pandas.read_csv('data/x.txt', header=None)[0][0]"),
    "lazy import": ("def read():\n    import reader\n    return reader.X", "read()"),
    "after chdir": ("", "os.chdir('data') or open('x.txt').read()"),
    "thread": (
        "from concurrent.futures import ThreadPoolExecutor as Pool",
        "Pool(1).submit(Path('data/x.txt').read_text).result()",
    ),
    "child process": (
        "from concurrent.futures import ProcessPoolExecutor as Pool",
        "Pool(1).submit(Path('data/x.txt').read_text).result()",
    ),
}


@pytest.mark.parametrize(("preamble", "expression"), READERS.values(), ids=READERS)
def test_editing_an_input_file_recomputes(preamble, expression, run_study):
    write_module("reader.py", "\nX = open('data/x.txt').read()")
    write_trainer(preamble, expression)
    write_text("data/x.txt", 1)
    assert run_study()[0] == [1, 1]
    write_text("data/x.txt", 1)
    write_text("data/unrelated.txt", 1)
    assert "2 reused, 0 to compute" in run_study()[1]
    write_text("data/x.txt", 2)
    values, messages = run_study(replicas=3)
    assert values == [2, 2, 2]
    assert "f is computed again: data/x.txt changed." in messages
    write_text("data/x.txt", 1)
    values, messages = run_study()
    assert values == [1, 1]
    assert "2 reused" in messages


@pytest.mark.parametrize(
    ("preamble", "expression"),
    [
        ("", "Path('data/new.txt').exists()"),
        ("from os.path import isfile", "isfile('data/new.txt')"),
        ("def g():\n try: return open('data/new.txt').read()\n except OSError: return 0", "g()"),
        ("", "len(glob.glob('data/n*.txt'))"),
        ("", "len(list(Path('.').rglob('new.txt')))"),
        ("", "len(os.listdir('data'))"),
    ],
)
def test_creating_a_probed_file_recomputes(preamble, expression, run_study):
    Path("data").mkdir()
    write_trainer(preamble, expression)
    assert run_study()[0] == [0, 0]
    assert "2 reused" in run_study()[1]
    write_text("data/new.txt", 1)
    values, messages = run_study()
    assert values == [1, 1]
    assert "f is computed again" in messages


@pytest.mark.parametrize("path", ["data/x.parquet", "data"])
def test_pandas_reading_parquet_in_native_code_is_tracked(path, run_study):
    import pandas as pd

    Path("data").mkdir()
    write_trainer("import pandas", f"pandas.read_parquet({path!r}).x.sum()")
    for value, reused_count in ((1, 0), (1, 2), (2, 0)):
        pd.DataFrame({"x": [value]}).to_parquet("data/x.parquet")
        values, messages = run_study()
        assert values == [value] * 2
        assert f" {reused_count} reused" in messages


@pytest.mark.parametrize("path", ["data/x.parquet", "data"])
def test_pyarrow_reads_are_inputs_and_its_writes_are_not(run_study, path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    Path("data").mkdir()
    preamble = f"""
        from pyarrow import csv, parquet
        def copy_table():
            csv.write_csv(table := parquet.read_table({path!r}), "copy.csv")
            return table["x"][0].as_py()
    """
    write_trainer(preamble, "copy_table()")
    for value, reused_count in ((1, 0), (1, 2), (2, 0)):
        pq.write_table(pa.table({"x": [value]}), "data/x.parquet")
        values, messages = run_study()
        assert values == [value] * 2
        assert f" {reused_count} reused" in messages


def test_files_that_a_trainer_writes_are_not_inputs(run_study):
    preamble = """
        import subprocess, tempfile
        def work(seed):
            os.makedirs("logs", exist_ok=True)
            with open("logs/all.txt", "a") as log:
                print(seed, file=log)
            Path(f"logs/{seed}.txt").write_text(str(seed))
            Path(f"logs/{seed}.txt").read_text()
            os.listdir("logs")
            with tempfile.TemporaryDirectory() as directory:
                subprocess.run(f"echo {seed} > {directory}/result", shell=True)
                Path(directory, "result").read_text()
            subprocess.run(f"echo {seed} > scratch.txt", shell=True)
            Path("scratch.txt").read_text()
            if not Path("cache.txt").exists():
                Path(f"{seed}.tmp").write_text("7")
                os.replace(f"{seed}.tmp", "cache.txt")
            return Path("cache.txt").read_text()
    """
    write_trainer(preamble, "work(seed)")
    assert run_study(replicas=6)[0] == [7] * 6
    assert "6 reused" in run_study(replicas=6)[1]
    shutil.rmtree("logs")
    assert "6 reused" in run_study(replicas=6)[1]
    assert "result" not in Path("out/dependencies.json").read_text()
    write_text("cache.txt", 8)
    assert run_study()[0] == [8, 8]


def test_input_change_during_a_run_faults_the_cell(monkeypatch, run_study):
    from sweeps.store.writer import Writer

    write_trainer("", "time.sleep(0.1) or open('x.txt').read()")
    write_text("x.txt", 1)
    original_add = Writer.add_result
    with monkeypatch.context() as patch:
        patch.setattr(
            Writer, "add_result", lambda *args: (write_text("x.txt", 2), original_add(*args))
        )
        with pytest.raises(sweeps.Fault):
            run_test_study(STUDY | {"replicas": 12})
    assert "x.txt changed during the run" in Path("out/faults.log").read_text()
    assert set(get_values(sweeps.load("out"))) == {1}
    assert run_study()[0] == [2, 2]


def test_trainer_can_update_a_file_unless_an_earlier_replica_only_read_it(run_study):
    write_text("count.txt", 0)
    update = "Path('count.txt').write_text(str(int(open('count.txt').read()) + 1))"
    write_trainer("", f"{update} > 0", "cpus=2")
    assert run_study(replicas=3)[0] == [1] * 3
    assert "3 reused" in run_study(replicas=3)[1]

    write_trainer("", f"open('count.txt').read() if rate == 1 else {update}", "cpus=2")
    assert run_study()[0] == [3, 3]
    with pytest.raises(sweeps.Fault):
        run_test_study(STUDY | {"rate": 2, "replicas": 3})
    assert run_study()[0] != [3, 3]


def test_compile_cache_is_not_an_input():
    write_module("idea.py", "\n@plugin.trainer\ndef f(network): network.gradient(network.start)")
    run_test_study(STUDY | {"problem": "xor"})
    (generation,) = json.loads(Path("out/dependencies.json").read_text())["generations"]
    assert [entry for entry in generation["inputs"].values() if entry["kind"] == "file"] == []


def test_wildcard_excludes_the_results_directory(run_study):
    write_text("a.json", 1)
    write_trainer("", "len(glob.glob('**/*.py', recursive=True))", "dependencies='**/*.json'")
    assert run_study()[0] == [1, 1]
    assert "2 reused" in run_study()[1]


@pytest.mark.parametrize("declared_in", ["decorator", "study", "entry"])
def test_declared_dependencies_cover_files_read_outside_python(declared_in, run_study):
    globs = {"dependencies": ["data/*.txt"]}
    options = "dependencies=['data/*.txt']" * (declared_in == "decorator")
    write_trainer("", "os.popen('cat lab/data/*.txt | wc -l').read()", options, "lab/idea.py")
    study = STUDY | {"trainers": {"name": "idea.py:f"} | (globs if declared_in == "entry" else {})}
    write_text("lab/study.yaml", json.dumps(study | (globs if declared_in == "study" else {})))
    write_text("lab/data/a.txt", 1)
    assert run_study("lab/study.yaml")[0] == [1, 1]
    assert "2 reused" in run_study("lab/study.yaml")[1]
    write_text("lab/data/a.txt", "1\n1")
    values, messages = run_study("lab/study.yaml")
    assert values == [2, 2]
    assert "lab/data/a.txt changed" in messages
    write_text("lab/data/b.txt", 1)
    values, messages = run_study("lab/study.yaml")
    assert values == [3, 3]
    assert "b.txt is a new dependency" in messages


def test_upgrading_a_library_or_its_requirement_recomputes(monkeypatch, run_study):
    def install_distribution(name, version, requirements=""):
        metadata = f"Name: {name}\nVersion: {version}\n{requirements}"
        write_text(f"site-packages/{name}.dist-info/METADATA", metadata)
        write_text(f"site-packages/{name}.dist-info/top_level.txt", name)

    install_distribution("fake_outer", "1.0", "Requires-Dist: fake_inner>=1")
    install_distribution("fake_inner", "1.0")
    install_distribution("fake_unused", "1.0")
    write_text("site-packages/fake_outer.py", "X = 1")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write_trainer(
        "import sys\nsys.path.append(os.path.abspath('site-packages'))\nimport fake_outer", 1
    )
    run_study()
    install_distribution("fake_unused", "2.0")
    assert "2 reused" in run_study()[1]
    install_distribution("fake_inner", "2.0")
    messages = run_study()[1]
    assert "0 reused" in messages
    assert "fake-inner changed from version 1.0 to 2.0" in messages
    del sys.modules["fake_outer"]


def test_dynamically_imported_module_is_an_input(run_study):
    write_trainer("import importlib", "importlib.import_module('late').X")
    for code, expected, reused_count in (("X = 1", 1, 0), ("X = 1  # one", 1, 2), ("X = 2", 2, 0)):
        write_text("late.py", code)
        values, messages = run_study()
        assert values == [expected] * 2
        assert f" {reused_count} reused" in messages


def test_search_and_replay_detect_input_changes():
    write_trainer("", "open('x.txt').read()")
    write_text("declared.txt", 1)
    search = {"rate": {"low": 0.5, "high": 2}, "search": {"trials": 2, "replicas": 2}}
    study = STUDY | search | {"dependencies": "declared.txt"}
    for value in (1, 2):
        write_text("x.txt", value)
        results = run_test_study(study)
        assert set(get_values(results)) == {value}
    assert all(replay.is_exact for replay in results.replay(0))
    (best,) = plan_study("out/best.yaml", {}).grids
    assert [Path(path).resolve().name for path in best.trainer.plugin.dependencies] == [
        "declared.txt"
    ]
    write_text("x.txt", 3)
    with pytest.raises(sweeps.InputError, match=r"an input of f has changed .*x\.txt changed"):
        results.replay(0)


def test_copied_project_reuses_results_and_tracks_the_copied_files(monkeypatch, run_study):
    write_trainer("", "(Path(__file__).parent / 'x.txt').read_text()", name="first/idea.py")
    write_text("first/x.txt", 1)
    monkeypatch.chdir("first")
    run_study()
    shutil.copytree(".", "../second")
    monkeypatch.chdir("../second")
    assert "2 reused" in run_study()[1]
    write_text("x.txt", 2)
    assert run_study()[0] == [2, 2]


@pytest.mark.parametrize("corrupt_file", [os.remove, lambda path: os.truncate(path, 30)])
def test_results_with_unknown_inputs_are_not_reused(corrupt_file, run_study):
    write_trainer("", "open('x.txt').read()")
    write_text("x.txt", 1)
    run_study()
    corrupt_file("out/dependencies.json")
    write_text("x.txt", 2)
    assert run_study()[0] == [2, 2]
    assert "2 reused" in run_study()[1]


GENERATORS = {
    "numpy": ("import numpy\nRNG = numpy.random.default_rng(0)", "RNG.random()"),
    "unseeded": ("import numpy\nRNG = numpy.random.RandomState()", "RNG.normal()"),
    "bound method": ("from random import random as draw", "draw()"),
    "class attribute": ("class A:\n    rng = random.Random(0)", "A.rng.random()"),
    "lazy import": ("def draw():\n    import noise\n    return noise.RNG.random()", "draw()"),
}
MUTABLE_STATE = {
    "global": ("N = 0\ndef g():\n    global N\n    N += 1\n    return N", "g()"),
    "list": ("SEEN = []", "SEEN.append(seed) or len(SEEN)"),
    "array": ("import numpy\nW = numpy.zeros(3)", "W.__iadd__(1)[0]"),
    "default": ("def g(seen=[]):\n    seen.append(0)\n    return len(seen)", "g()"),
    "class": ("class A:\n    n = 0", "setattr(A, 'n', A.n + 1) or A.n"),
    "cache": (
        "import functools\n@functools.cache\ndef g(): return []",
        "g().append(0) or len(g())",
    ),
    "environment": (
        "",
        "len(os.environ.setdefault('N', str(seed))) * (os.getenv('N') == str(seed)) > 0",
    ),
}


def declare_trainer(declared_in, preamble, expression):
    """Return the name of a trainer that is declared in a file or in a notebook."""
    if declared_in == "notebook":
        return run_notebook_cell(make_code(preamble, expression))["f"]
    write_trainer(preamble, expression)
    return "idea.py:f"


@pytest.mark.parametrize("declared_in", ["file", "notebook"])
@pytest.mark.parametrize(("preamble", "expression"), GENERATORS.values(), ids=GENERATORS)
def test_module_level_generator_has_a_distinct_stream_per_replica(
    declared_in, preamble, expression
):
    write_module("noise.py", "\nimport random\nRNG = random.Random(0)")
    study = {"trainers": declare_trainer(declared_in, preamble, expression), "replicas": 4}
    run_test_study(study | {"replicas": 2})
    resumed = get_values(run_test_study(study))
    assert resumed == get_values(run_test_study(study, out="at-once"))
    assert len(set(resumed)) == 4


@pytest.mark.parametrize("declared_in", ["file", "notebook"])
@pytest.mark.parametrize(("preamble", "expression"), MUTABLE_STATE.values(), ids=MUTABLE_STATE)
def test_replicas_start_from_freshly_imported_state(declared_in, preamble, expression):
    assert (
        get_values(
            run_test_study(
                {"trainers": declare_trainer(declared_in, preamble, expression), "replicas": 6}
            )
        )
        == [1] * 6
    )


@pytest.mark.parametrize(("expression", "is_reimported"), [("1", False), ("next(ITEMS)", True)])
def test_plugin_is_reimported_only_if_its_state_may_have_changed(expression, is_reimported):
    preamble = """
        import dataclasses, functools, logging, threading, numpy
        from scipy.optimize import minimize
        @dataclasses.dataclass
        class Config:
            size: int = 3
        CONFIG, DATA, LOCK = Config(), numpy.ones((9, 9)).T, threading.Lock()
        LOG, HERE, RNG = logging.getLogger("f"), Path(__file__), numpy.random.default_rng()
        with open("imports.txt", "a") as imports:
            imports.write("x")
    """
    items = "ITEMS = (n for n in (1, 2))" * is_reimported
    write_trainer(dedent(preamble) + items, f"{expression} + 0 * RNG.random() * CONFIG.size")
    assert get_values(run_test_study(STUDY | {"replicas": 20})) == [1] * 20
    assert (len(Path("imports.txt").read_text()) > 20) == is_reimported


POOLS = """
    import dataclasses, multiprocessing, joblib
    from concurrent.futures import ProcessPoolExecutor
    from squares import square
    @dataclasses.dataclass
    class Point:
        x: int
    OFFSET = 0
    def set_offset(offset):
        global OFFSET
        OFFSET = offset
    def shift(point):
        return Point(point.x + OFFSET)
    def compute_total():
        with ProcessPoolExecutor(1, initializer=set_offset, initargs=(10,)) as pool:
            point = pool.submit(shift, Point(1)).result()
        assert point == Point(11)
        with multiprocessing.Pool(1) as pool:
            squares = pool.map(square, [2, 3])
        jobs = joblib.Parallel(2)([joblib.delayed(shift)(Point(100)), joblib.delayed(square)(5)])
        return point.x + sum(squares) + jobs[0].x + jobs[1]
"""


@pytest.mark.parametrize(("declared_in", "power"), [("file", 2), ("notebook", 3)])
def test_process_pools_run_the_functions_of_a_plugin_and_its_helpers(
    declared_in, power, monkeypatch
):
    write_module("squares.py", f"\ndef square(x): return x ** {power}")
    monkeypatch.syspath_prepend(Path.cwd())
    try:
        results = run_test_study(
            {"trainers": declare_trainer(declared_in, POOLS, "compute_total()"), "replicas": 1}
        )
    finally:
        sys.modules.pop("squares", None)
    assert get_values(results) == [111 + 2**power + 3**power + 5**power]


def test_child_processes_have_distinct_random_streams():
    preamble = """
        from concurrent.futures import ProcessPoolExecutor
        RNG = random.Random(0)
        def draw(): return RNG.random()
        def draw_in_child():
            with ProcessPoolExecutor(1) as pool:
                return pool.submit(draw).result()
    """
    write_trainer(preamble, "draw_in_child() - draw_in_child()")
    assert len({0, *get_values(run_test_study(STUDY))}) == 3


@pytest.mark.parametrize("loop_header", ["for _ in [0]", "while True"])
def test_catching_the_time_limit_error_is_still_a_fault(loop_header):
    preamble = f"def wait():\n {loop_header}:\n  try: time.sleep(60)\n  except: pass\n return 1"
    write_trainer(preamble, "wait()", "time_limit=0.2")
    with pytest.raises(sweeps.Fault, match="1 cell met a fault"):
        run_test_study(STUDY | {"replicas": 1})
    assert "time_limit" in Path("out/faults.log").read_text()
    assert sweeps.load("out").summary()["replicas"].to_pylist() == [0]


def test_comment_edit_reuses_results_and_code_edit_names_the_file(run_study):
    write_trainer("from helper import X", "X")
    write_text("helper.py", "X = 1")
    run_study()
    write_trainer("# Imports.\n\nfrom helper import (\n    X,\n)", "X")
    write_text("helper.py", "X=(1)  # one")
    assert "2 reused" in run_study()[1]
    write_text("helper.py", "X = 2")
    assert "f is computed again: the code in helper.py changed." in run_study()[1]
    assert plan_study(STUDY, {}).study.cells[0].key == sweeps.load("out").study.cells[0].key


def test_optional_parameters_have_their_annotated_types():
    code = """
        from typing import Optional
        @plugin.trainer
        def f(seed, depth: int | None = None, mode: "Optional[str]" = None, scale=None):
            assert (type(depth or 0), mode, type(scale)) == (int, "a", float)
            return {"success": True, "error_evals": depth or 9}
    """
    write_module("idea.py", code)
    study = STUDY | {"mode": "a", "scale": 2}
    assert run_test_study(study | {"depth": 3}).replicas()["error_evals"].to_pylist() == [3, 3]
    search = {"depth": {"low": 1, "high": 8}, "search": {"trials": 4, "replicas": 2}}
    depths = run_test_study(study | search).trials()["depth"].drop_null().to_pylist()
    assert depths
    assert all(depth == int(depth) for depth in depths)


def test_choices_that_differ_only_in_case_are_distinct():
    run_notebook_cell("""
        @plugin.trainer
        def f(seed, unit=plugin.parameter("m", choices=["m", "M"])):
            return {"success": True, "value": ord(unit)}
    """)
    results = run_test_study({"trainers": "f", "unit": ["m", "M"], "replicas": 1})
    assert get_values(results) == [ord("m"), ord("M")]


def test_module_level_argparse_does_not_see_our_command_line(monkeypatch):
    preamble = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--size", type=int, default=3)
        SIZE = parser.parse_args().size
    """
    write_trainer(preamble, "SIZE + parser.parse_args().size")
    monkeypatch.setattr(sys, "argv", ["sweeps", "run", "study.yaml"])
    assert get_values(run_test_study(STUDY)) == [6, 6]


def test_counts_may_be_zero_dimensional_arrays():
    trainer = run_notebook_cell("""
        import numpy
        @plugin.trainer
        def f(seed):
            return {"success": numpy.array(True), "error_evals": numpy.array(7)}
    """)["f"]
    replicas = run_test_study({"trainers": trainer, "replicas": 1}).replicas()
    assert replicas["error_evals"].to_pylist() == [7]


def test_each_replica_starts_in_the_working_directory_after_another_left_it():
    Path("inner").mkdir()
    write_trainer("", f"(os.getcwd() == {str(Path.cwd())!r}) + 0 * bool(os.chdir('inner'))")
    assert get_values(run_test_study(STUDY | {"rate": [1, 2]}, workers=1)) == [1] * 4


def test_success_is_optional_under_an_objective_and_keys_are_unchanged():
    write_module("idea.py", "\n@plugin.trainer\ndef f(seed, rate=1.0): return {'value': rate}")
    study = STUDY | {"rate": [1, 2]}
    results = run_test_study(study | {"maximize": "value"})
    assert results.replicas()["outcome"].to_pylist() == ["completed"] * 4
    assert results.study.cells == plan_study(study, {}).study.cells
    assert all(replay.is_exact for replay in results.replay(0))
    with pytest.raises(sweeps.Fault):
        run_test_study(study, out="other")


def test_force_and_reuse_stale_apply_to_a_trainer():
    write_trainer("", "time.time()")
    first = get_values(run_test_study(STUDY))
    forced = get_values(run_test_study(STUDY, force=True))
    assert min(forced) > max(first)
    write_trainer("", "0")
    assert get_values(run_test_study(STUDY, reuse_stale=True)) == forced
    assert get_values(run_test_study(STUDY)) == [0, 0]
