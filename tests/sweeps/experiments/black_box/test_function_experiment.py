"""Plain functions: loading, calling, state isolation and cache keys."""

import json
import math
import pickle
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import sweeps
from sweeps.core.experiment import RunContext
from sweeps.study.loading import plan_study
from tests.plugins import run_notebook_cell
from tests.sweeps.helpers import run_test_study

STUDY = {"function": "train.py:f", "replicas": 2}


def write_code(code, name="train.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(code))


def declare_function(code, declared_in="notebook"):
    """Return the `function` of a study for the `f` of `code`."""
    if declared_in == "notebook":
        return run_notebook_cell("\n" + dedent(code))["f"]
    write_code(code)
    return "train.py:f"


def compute_values(function, parameters=None, replicas=1, **keys):
    """Return the metric `value` of each run, computed in this process as a worker computes it."""
    plan = plan_study({"function": function, "parameters": parameters or {}, **keys}, {})
    (experiment,) = pickle.loads(pickle.dumps(list(plan.inputs.experiments.values())))
    batches = [
        experiment.run_replicas(cell, range(i, i + 1), RunContext(plan.inputs.data[cell.data]))
        for cell in plan.study.cells
        for i in range(replicas)
    ]
    return [batch.columns["final_value"].item() for batch in batches]


def get_key(function, **parameters):
    return plan_study({"function": function, "parameters": parameters}, {}).study.cells[0].key


@pytest.fixture
def run_study(capsys):
    """Return a function that runs a study in workers, and returns its values and stderr."""

    def run_and_capture(study=STUDY, **options):
        capsys.readouterr()
        results = run_test_study(study, quiet=False, workers=1, **options)
        return results.summary()["value_mean"].to_pylist(), capsys.readouterr().err

    return run_and_capture


CALLABLES = {
    "lambda": "K = {k}\nf = lambda x: K * x",
    "closure": "def make(k):\n return lambda x: k * x\nf = make({k})",
    "partial": "def g(k, x): return k * x\nf = partial(g, {k})",
    "named partial": "def g(x, k): return k * x\nf = update_wrapper(partial(g, k={k}), g)",
    "object": "class A:\n def __call__(s, x): return s.k * x\nf = A()\nf.k = {k}",
    "cyclic object": "class A:\n def __call__(s, x): return s.s.k * x\nf = A()\nf.k, f.s = {k}, f",
    "method": "class A:\n def g(s, x): return s.k * x\na = A()\na.k = {k}\nf = a.g",
    "decorator": "def g(x): return x\n@wraps(g)\ndef f(*a, **k): return {k} * g(*a, **k)",
    "injecting decorator": "def g(k, x): return k * x\n@wraps(g)\ndef f(**v): return g({k}, **v)",
    "positional-only": "def f(k={k}, x=0, /): return k * x",
    "coroutine": "async def f(x): return {k} * x",
}


@pytest.mark.parametrize("declared_in", ["file", "notebook"])
@pytest.mark.parametrize("code", CALLABLES.values(), ids=CALLABLES)
def test_any_callable_runs_and_its_key_covers_its_state(code, declared_in):
    def declare(k):
        return declare_function(f"from functools import *\n{code.format(k=k)}", declared_in)

    assert compute_values(declare(2), {"x": 3}) == [6]
    assert get_key(declare(2), x=3) == get_key(declare(2), x=3) != get_key(declare(5), x=3)


def test_function_of_an_installed_or_a_local_module():
    assert compute_values("statistics:fmean", {"data": {"value": [1, 3]}}) == [2]
    write_code("", "lab/__init__.py")
    write_code("K = 4", "lab/constants.py")
    write_code("from .constants import K\nclass A:\n f = staticmethod(lambda: K)", "lab/train.py")
    assert compute_values("lab.train:A.f") == compute_values("lab/train.py:A.f") == [4]


def test_a_script_runs_as_when_it_is_imported(monkeypatch):
    write_code("""
        import argparse, pickle
        parser = argparse.ArgumentParser()
        parser.add_argument("--size", type=int, default=3)
        args = parser.parse_args()
        class Model: pass
        def f(): return args.size * (b"train" in pickle.dumps(Model()))
        if __name__ == "__main__":
            raise SystemExit
    """)
    monkeypatch.setattr(sys, "argv", ["sweeps", "run", "study.yaml"])
    assert compute_values("train.py:f") == [3]


def test_a_file_does_not_shadow_the_library_of_the_same_name():
    write_code("import random\ndef f(): return random.randint(7, 7)", "lab/random.py")
    assert compute_values("lab/random.py:f") == [7]


@pytest.mark.parametrize(
    ("function", "code", "message"),
    [
        ("missing.py:f", "", r"cannot read the function's file .*missing\.py"),
        ("train.py", "", r"must be FILE\.py:NAME"),
        (3, "", r"must be FILE\.py:NAME"),
        ("no_such_module:f", "", "there is no module no_such_module; install it"),
        ("train.py:fti", "def fit(): pass", r"train\.py: unknown function 'fti'.*fit"),
        ("train.py:f", "f = 3", "f must be callable"),
        ("train.py:f", "\nimport no_such_module", r"train\.py, line 2: ModuleNotFoundError"),
        ("train.py:f", "def f(:", r"train\.py, line 1: SyntaxError"),
        ("train.py:f", "def f(): yield 1", "f is a generator"),
        ("train.py:f", "def f(trial): pass", "replace the argument trial"),
        ("train.py:f", "def f(lr): pass", r"train\.py, line 1\): lr is required"),
        ("train.py:f", "def f(problem): pass", "problem is required"),
        (
            "train.py:f",
            "import sweeps\nsweeps.run({'function': 'train.py:f'})",
            r"train\.py, line 2: importing this file starts a study",
        ),
        (
            "train.py:f",
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('x')\np.parse_args()",
            r"train\.py, line 4: .*__main__",
        ),
    ],
)
def test_a_function_that_cannot_be_called_is_refused(function, code, message):
    write_code(code)
    with pytest.raises(sweeps.InputError, match=message):
        plan_study({"function": function}, {})


def test_parameters_that_do_not_match_the_signature_are_refused():
    function = declare_function("def f(optimizer, momentum, seed): pass")
    with pytest.raises(sweeps.InputError, match="did you mean 'momentum'"):
        get_key(function, optimizer="sgd", momentun=1)
    momentum = {"value": 1, "when": {"optimizer": "sgd"}}
    with pytest.raises(sweeps.InputError, match="give momentum a default"):
        get_key(function, optimizer=["sgd", "adam"], momentum=momentum)


def test_a_value_that_cannot_be_pickled_is_refused():
    function = declare_function("import threading\nLOCK = threading.Lock()\ndef f(): return LOCK")
    with pytest.raises(sweeps.InputError, match="cannot be copied to a worker"):
        get_key(function)


@pytest.mark.parametrize(
    "code",
    [
        "def f(lr, model): return (lr, model) == (1, {'depth': 2})",
        "def f(**values): return values == {'lr': 1, 'model': {'depth': 2}}",
        "def f(config, seed): return config == {'lr': 1, 'model': {'depth': 2}} and seed > 0",
        "def f(config={'model': {'a': 0}}): return config['model'] == {'a': 0, 'depth': 2}",
        "def f(lr, model, config='base.yaml', problem='own'): return config + problem > 'base'",
    ],
)
def test_parameters_arrive_as_keywords_or_as_config(code):
    assert compute_values(declare_function(code), {"lr": 1, "model.depth": 2}) == [1]


def test_seed_problem_and_report_arrive_where_they_are_named():
    function = declare_function("""
        import random, numpy
        def f(seed, problem, report):
            assert random.random() == random.Random(seed).random()
            assert numpy.random.rand() == numpy.random.RandomState(seed).rand()
            report(value=problem.pop("dim"))
    """)
    assert compute_values(function, replicas=2, problem={"name": "a", "dim": 5}) == [5, 5]


def test_defaults_include_those_of_a_partial_and_of_nested_mappings():
    code = "import functools\ndef g(a, b={'c': 2}): pass\nf = functools.partial(g, a=1)"
    (grid,) = plan_study({"function": declare_function(code)}, {}).grids
    assert grid.experiment.defaults == {"a": 1, "b": {"c": 2}, "b.c": 2}


def test_objects_are_fresh_in_each_run_and_share_the_classes_of_the_function():
    names = run_notebook_cell("""
        import enum
        Mode = enum.Enum("Mode", "FAST SLOW")
        class Counter:
            count = 0
        def f(counter, mode, sizes, scale):
            counter.count += 1
            sizes.append(0)
            assert isinstance(counter, Counter) and mode is Mode.FAST
            return scale(counter.count + len(sizes))
        values = {"counter": Counter(), "mode": Mode.FAST, "sizes": [0], "scale": lambda x: -x}
    """)
    parameters = {name: {"value": value} for name, value in names["values"].items()}
    assert compute_values(names["f"], parameters, replicas=2) == [-3, -3]
    key = get_key(names["f"], **parameters)
    names["values"]["counter"].count = 1
    assert get_key(names["f"], **parameters) != key


def test_a_parameter_named_device_is_in_the_key():
    function = declare_function("def f(device='cuda'): pass")
    assert get_key(function) != get_key(function, device="cpu")


CACHED_CODE = """
    import functools, random, numpy
    RNG = numpy.random.default_rng(0)
    @functools.lru_cache
    def load():
        print("loading")
        return [{content}]
    def f(seed):
        {statement}
        return sum(load()) + random.random()
"""


@pytest.mark.parametrize("declared_in", ["file", "notebook"])
@pytest.mark.parametrize(
    ("content", "statement", "load_count"),
    [
        ("1", "pass", 1),
        ("1", "load().append(1)", 3),
        ("random.random()", "pass", 3),
        ("numpy.random.rand()", "pass", 3),
        ("RNG.random()", "pass", 3),
    ],
)
def test_a_cache_entry_is_kept_only_if_no_run_can_tell(
    content, statement, load_count, declared_in, capsys
):
    code = CACHED_CODE.format(content=content, statement=statement)
    values = compute_values(declare_function(code, declared_in), replicas=3)
    assert capsys.readouterr().err.count("loading") == load_count
    reimported = code.replace("def f(seed):", "def f(seed, seen=[]):\n        seen.append(0)")
    assert compute_values(declare_function(reimported, declared_in), replicas=3) == values


@pytest.mark.parametrize(("estimator", "import_count"), [("clone(MODEL)", 2), ("MODEL", 4)])
def test_data_and_a_pipeline_are_imported_again_only_after_a_change(
    estimator, import_count, capsys
):
    write_code(f"""
        import logging, pandas
        from sklearn.base import clone
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline
        print("importing")
        LOG = logging.getLogger(__name__)
        LOG.addHandler(logging.NullHandler())
        DATA = pandas.DataFrame({{"x": [1, 2], "t": pandas.date_range("2020", periods=2)}})
        MODEL = make_pipeline(Ridge())
        def f():
            DATA.loc[0]
            {estimator}.fit(DATA[["x"]], DATA.x)
            return len(LOG.handlers)
    """)
    assert len(set(compute_values("train.py:f", replicas=3))) == 1
    assert capsys.readouterr().err.count("importing") == import_count


@pytest.mark.slow
def test_a_jitted_jax_function_runs_in_workers():
    function = declare_function("""
        import jax, jax.numpy as jnp
        X = jnp.arange(3.0)
        @jax.jit
        def compute_loss(w):
            return (w * X).sum()
        def f(w): return compute_loss(w)
    """)
    results = run_test_study({"function": function, "parameters": {"w": [1.0, 2.0]}}, workers=1)
    assert results.summary()["value_mean"].to_pylist() == [3, 6]


def test_only_code_that_can_run_is_in_the_key_of_a_file():
    def get_file_key(code):
        return get_key(declare_function(code, "file"))

    key = get_file_key("def f(): return 1\ndef g(): return 1")
    assert key == get_file_key(
        "def f():\n  return 1  # one\ndef g(): return 1\nif __name__ == '__main__': f()"
    )
    assert key != get_key("train.py:g")
    assert key != get_file_key("def f(): return 2\ndef g(): return 1")


@pytest.mark.parametrize("command", [["train.py"], ["-c", "import train; train.main()"]])
def test_editing_the_call_in_the_defining_script_keeps_the_runs(command):
    for values, expected in (([1], "0 reused"), ([1, 2], "1 reused")):
        write_code(f"""
            import sweeps
            def f(x): return x
            def main():
                sweeps.tune(f, {{"x": {values}}}, replicas=1, track=False, workers=1)
            if __name__ == "__main__":
                main()
        """)
        process = subprocess.run([sys.executable, "-B", *command], capture_output=True, text=True)
        assert (process.returncode, expected in process.stderr) == (0, True), process.stderr


def test_input_files_are_tracked_but_not_the_output_directory(run_study):
    write_code("""
        import os
        def f(output_directory):
            os.system(f"cat x.txt > {output_directory}/copy.txt")
            (output_directory / "copy.txt").read_text()
            return float(open("x.txt").read())
    """)
    write_code("1", "x.txt")
    assert run_study()[0] == [1]
    assert "copy.txt" not in Path("out/dependencies.json").read_text()
    assert "2 reused" in run_study()[1]
    write_code("2", "x.txt")
    values, messages = run_study()
    assert (values, "f is computed again: x.txt changed." in messages) == ([2], True)


def test_the_inputs_of_a_failed_run_are_recorded():
    write_code("def f(): return float(open('x.txt').read())")
    with pytest.raises(sweeps.Fault):
        run_test_study(STUDY, workers=1)
    assert "x.txt" in Path("out/dependencies.json").read_text()


def test_comments_in_a_python_dependency_do_not_count(run_study):
    write_code("def f(): return 1")
    for code, expected in (("a = 1", "0 reused"), ("a = 1  # a", "2 reused"), ("", "b.py changed")):
        write_code(code, "b.py")
        assert expected in run_study(STUDY | {"dependencies": ["b.py"]})[1]


def test_force_replaces_the_stored_runs(run_study):
    write_code("import time\ndef f(): return time.time()")
    first, (forced, messages) = run_study()[0], run_study(force=True)
    assert forced > first
    assert "f is computed again: force is set." in messages
    assert run_study()[0] == forced
    with pytest.raises(sweeps.InputError, match="use only one"):
        run_study(force=True, reuse_stale=True)


def test_reuse_stale_holds_for_one_run_and_never_hides_a_mixture(run_study):
    write_code("def f(): return 1")
    run_study()
    write_code("def f(): return 4")
    values, messages = run_study(reuse_stale=True)
    assert values == [1]
    assert "f reuses stale runs, although the code in train.py changed." in messages
    assert run_study(STUDY | {"replicas": 3}, reuse_stale=True)[0] == [2]
    write_code("def f(): return 1")
    values, messages = run_study(STUDY | {"replicas": 3})
    assert (values, "0 reused" in messages) == ([1], True)


def test_reuse_stale_keeps_functions_of_the_same_name_apart(run_study):
    def create_study(*values):
        functions = [declare_function(f"def f(): return {value}") for value in values]
        entries = [{"function": f, "label": f"entry{i}"} for i, f in enumerate(functions)]
        return {"trainers": entries, "replicas": 1}

    assert run_study(create_study(1, 2))[0] == [1, 2]
    assert run_study(create_study(3, 4), reuse_stale=True)[0] == [1, 2]


def test_a_changed_module_level_variable_is_reported_once_by_the_driver(run_study):
    write_code("CACHE = {}\ndef f(): return CACHE.setdefault('data', 3)")
    values, messages = run_study()
    assert values == [3]
    assert messages.count("f may have changed the module-level variable CACHE") == 1


def test_a_traceback_shows_the_file_and_the_line_of_a_copied_function(capsys):
    def divide(divisor=0):
        return 1 / divisor

    with pytest.raises(sweeps.Fault):
        run_test_study({"function": divide, "replicas": 1})
    line_number = divide.__code__.co_firstlineno + 1
    expected = f'"{__file__}", line {line_number}, in divide\n    return 1 / divisor'
    assert expected in capsys.readouterr().err


def test_failed_trials_are_stored_as_strict_json():
    write_code("def f(x): return 1 / x")
    parameters = {"x": {"choices": [0, 1]}}
    run_test_study(STUDY | {"parameters": parameters, "minimize": "value"})
    json.loads(Path("out/study.json").read_text(), parse_constant=pytest.fail)
    (search,) = sweeps.load("out").study.searches
    assert {trial.values["x"]: trial.score for trial in search.trials} == {0: math.inf, 1: 1}


@pytest.mark.parametrize("declared_in", ["notebook", "file"])
def test_a_module_level_pytorch_generator_is_seeded_for_each_run(declared_in):
    pytest.importorskip("torch")
    code = """
        import torch
        generator = torch.Generator().manual_seed(3)
        def f(): return torch.rand(1, generator=generator)
    """
    values = compute_values(declare_function(code, declared_in), replicas=3)
    assert len(set(values)) == 3
    assert compute_values(declare_function(code, declared_in), replicas=2) == values[:2]


def test_pytorch_is_seeded_when_a_run_imports_it_indirectly(run_study):
    pytest.importorskip("torch")
    write_code("def f(seed): return __import__('torch').initial_seed() == seed")
    assert run_study()[0] == [1]


@pytest.mark.parametrize("view", ["x[:1, 1]", "x[:, 1]", "x.T", "x[0, 1]", "x[0].bfloat16()"])
def test_a_key_covers_the_elements_of_any_tensor(view):
    pytest.importorskip("torch")

    def compute_key(element):
        code = f"import torch; x = torch.tensor([[0., {element}], [2, 3]]); y = {view}"
        return get_key(declare_function(f"{code}\ndef f(): return y.sum()"))

    assert compute_key(1) == compute_key(1) != compute_key(5)
