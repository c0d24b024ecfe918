"""Tests of plug-ins in studies that do not need Ray."""

import json
import shutil
import sys
from dataclasses import replace
from importlib.util import spec_from_file_location
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import lrtrain
import sweeps
from lrtrain import InputError
from sweeps.core.cells import Origin
from sweeps.core.experiment import RunContext
from sweeps.experiments.experiment_factory import restore_experiment
from sweeps.experiments.network.network_training import train_cell
from sweeps.experiments.plugins.lookup import load_problem
from sweeps.study.loading import plan_study
from tests.plugins import EXAMPLES, isolate_registries, run_notebook_cell, write_module  # noqa: F401
from tests.sweeps.helpers import read_result_tables, run_cli, run_test_study

RULE = """
    from helpers import scaled
    @plugin.rule
    def descent(weight, state, rate=plugin.parameter(0.25, low=0, search=(0.1, 4))):
        return scaled(-rate * weight.gradient), state
    @plugin.problem(hidden=0, goal=0.1, max_evals=200)
    def step(points=4):
        return [[i - 1.5] for i in range(points)], [i > 1 for i in range(points)]
"""
STUDY = {"problem": "idea.py:step", "trainers": "idea.py:descent", "replicas": 5}


@pytest.fixture(autouse=True)
def _write_plugin_files():
    write_module("idea.py", RULE)
    write_module("helpers.py", "\ndef scaled(x): return 1.0 * x")


def plan_cell_keys(study):
    return [cell.key for cell in plan_study(study, {}).study.cells]


def replace_text(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def test_example_rule_matches_its_python_execution():
    results = run_test_study(EXAMPLES / "rule.yaml", overrides={"replicas": 20, "problem": "font"})
    summary = results.summary().to_pydict()
    assert summary["trainer"] == ["steady", "global-steady", "rprop", "global-rprop"]
    assert min(summary["success_rate"]) > 0.9

    steady = run_notebook_cell("\n" + (EXAMPLES / "rule.py").read_text())["steady"]

    @lrtrain.plugin.trainer
    def reference_trainer(network):
        weights, states = network.start, [(0.1, 0.0)] * len(network.start)
        while True:
            for j, gradient in enumerate(network.gradient(weights).tolist()):
                step, states[j] = steady(lrtrain.plugin.Weight(0, gradient, *[0] * 5), states[j])
                weights[j] += step

    expected = lrtrain.train("font", reference_trainer, replicas=3)
    assert results.replicas()["error"][:3].to_pylist() == pytest.approx(expected.error)


def test_example_problem_cost_increases_with_noise():
    summary = run_test_study(EXAMPLES / "problem.yaml").summary().to_pydict()
    assert summary["noise"] == [0.1, 0.3] * 2
    assert summary["expected_cost"][0] < summary["expected_cost"][1]


def test_builtin_cells_keep_their_keys_and_manifest_fields():
    assert plan_cell_keys({"problem": "font", "trainers": "rprop"}) == ["476bf3243db586d0"]
    run_test_study({"problem": "node", "trainers": "rprop"})
    stored_cell = json.loads(Path("out/study.json").read_text())["study"]["cells"][0]
    assert not stored_cell.keys() & {"plugin", "problem_file"}


def test_editing_a_helper_recomputes_only_dependent_cells(capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "helpers", stale_module := __import__("helpers"))
    study = STUDY | {"trainers": ["idea.py:descent", {"name": "momentum", "momentum": 0}]}
    for factor, reused_count in ((1, 0), (1, 10), (2, 5)):
        write_module("helpers.py", f"\ndef scaled(x): return {factor}.0 * x")
        errors = run_test_study(study, quiet=False).replicas()["error"][:5].to_pylist()
        assert f" {reused_count} reused" in capsys.readouterr().err
        problem = load_problem(sweeps.load("out").study.cells[0])
        expected_runs = lrtrain.train(problem, "momentum", momentum=0, rate=factor / 4, replicas=5)
        assert errors == expected_runs.error.tolist()
    assert sys.modules.pop("helpers") is stale_module
    assert "descent" not in lrtrain.TRAINERS


@pytest.mark.parametrize(
    ("preamble", "body", "edited_file"),
    [
        ("import lib.deep", "pass", "lib/__init__.py"),
        ("from lib import deep", "pass", "lib/deeper.py"),
        ("", "from lib.deep import x", "lib/deeper.py"),
        ("", "import loose.end", "loose/end.py"),
        ("import sys; sys.path.append('loose')", "import end", "loose/end.py"),
        ("__import__('lib.deep')", "pass", "lib/deeper.py"),
        ("", "pass", "trainer.py"),
    ],
)
def test_key_covers_every_import_form(preamble, body, edited_file, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in ("lib/__init__.py", "lib/deeper.py", "lib/unused.py", "loose/end.py"):
        write_module(name, "\nx = 1")
    write_module("lib/deep.py", "\nfrom .deeper import x")
    write_module("trainer.py", f"\n{preamble}\nx = 1\n@plugin.trainer\ndef f(seed):\n    {body}")
    original_keys = plan_cell_keys({"trainers": "trainer.py:f"})
    replace_text("lib/unused.py", "x = 1", "x = 2")
    assert plan_cell_keys({"trainers": "trainer.py:f"}) == original_keys
    replace_text(edited_file, "x = 1", "x = 2")
    assert plan_cell_keys({"trainers": "trainer.py:f"}) != original_keys


def test_key_ignores_comments_and_formatting():
    write_module("helpers.py", '\ndef scaled(x):\n  """Scale\n  it. """\n  return 1.0 * x')
    original_keys = plan_cell_keys(STUDY)
    write_module(
        "helpers.py", "\n# Note\n\ndef scaled(\n    x,\n):\n    'Scale it.'\n    return (1.*x)"
    )
    replace_text("idea.py", "@plugin.rule", "\n# Descent.\n@plugin.rule  # compiled")
    assert plan_cell_keys(STUDY) == original_keys


def test_rule_key_covers_values_loaded_at_import():
    write_module("helpers.py", "\nX = float(open('x.txt').read())\ndef scaled(x): return X * x")
    Path("x.txt").write_text("1")
    original_keys = run_test_study(STUDY).study.cells[0].key
    Path("x.txt").write_text("1.0")
    assert plan_cell_keys(STUDY) == [original_keys]
    Path("x.txt").write_text("2")
    assert plan_cell_keys(STUDY) != [original_keys]
    assert (
        "a value that descent reads has changed"
        in run_cli("replay", "out", "--replica", "0").stderr
    )


def train_stored_cell(cell, problem, indices):
    return train_cell(restore_experiment(cell).reference.trainer, cell, problem, indices)


def run_in_process(trainer, replica_count):
    plan = plan_study({"trainers": trainer}, {})
    (cell,), (experiment,) = plan.study.cells, plan.inputs.experiments.values()
    return experiment.run_replicas(cell, range(replica_count), RunContext(None))


def test_cell_with_release_0_3_digest_can_be_replayed():
    results = run_test_study(STUDY)
    (stored_cell,) = results.study.cells
    released_cell = replace(stored_cell, plugin=Origin(stored_cell.plugin.file, "1da54ecff61589db"))
    errors = train_stored_cell(released_cell, load_problem(stored_cell), range(5)).error
    assert errors.tolist() == results.replicas()["error"].to_pylist()


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"rate": 0.5}, "1 earlier cell (rate changed from 0.25 to 0.5)."),
        (
            {"points": [5, 6], "seed": 3},
            "(points changed from 4 to 5, 6; seed changed from 0 to 3)",
        ),
        ({"trainers": "rprop"}, "(trainer descent was removed)"),
        ({"problem": "node"}, "(problem step was removed)"),
        (("helpers.py", "1.0", "2.0"), "(the code of descent changed)"),
        (("idea.py", "i > 1", "i > 2"), "(the data of step changed; the code of descent changed)"),
    ],
)
def test_run_reports_what_changed_in_hidden_cells(edit, expected, capsys):
    run_test_study(STUDY)
    if isinstance(edit, tuple):
        replace_text(*edit)
    run_test_study(STUDY | (edit if isinstance(edit, dict) else {}), quiet=False)
    assert expected in capsys.readouterr().err


def test_problem_can_use_a_process_pool():
    code = """
        from concurrent.futures import ProcessPoolExecutor
        from helpers import scaled
        def is_large(x): return x > 1
        @plugin.problem
        def f():
            with ProcessPoolExecutor(1) as pool:
                return list(pool.map(scaled, range(3))), list(pool.map(is_large, range(3)))
    """
    write_module("pooled.py", code)
    (problem,) = plan_study(
        {"problem": "pooled.py:f", "trainers": "rprop"}, {}
    ).inputs.data.values()
    assert (problem.x.ravel().tolist(), problem.y.ravel().tolist()) == ([0, 1, 2], [0, 0, 1])


def test_modified_global_variable_is_recorded():
    write_module(
        "t.py", "\nA, B = [], []\n@plugin.trainer\ndef f(seed): return {'success': not B.append(1)}"
    )
    assert run_in_process("t.py:f", 3).accesses.changed_variable == "B"


def test_submodule_import_in_a_replica_is_not_a_state_change():
    write_module("lab/late.py", "")
    write_module(
        "t.py",
        "\nimport lab\n@plugin.trainer\ndef f(seed):\n import lab.late\n return {'success': 1}",
    )
    batch = run_in_process("t.py:f", 2)
    assert batch.columns["success"].all()
    assert batch.accesses.changed_variable is None


def test_plugin_in_a_package_supports_relative_imports():
    write_module("lab/__init__.py", "")
    write_module("lab/shared.py", "\nRATE = 0.7")
    write_module(
        "lab/mine.py", "\nfrom .shared import RATE\nf = plugin.trainer(lambda a=RATE: 0, name='g')"
    )
    assert plan_study({"trainers": "lab/mine.py:f"}, {}).study.cells[0].settings["a"] == 0.7


def test_paths_are_relative_to_the_study_file_and_not_in_keys():
    original_keys = plan_cell_keys(STUDY)
    Path("moved").mkdir()
    for name in ("idea.py", "helpers.py"):
        shutil.move(name, "moved")
    Path("moved/study.yaml").write_text(json.dumps(STUDY))
    assert plan_cell_keys("moved/study.yaml") == original_keys


def test_problem_key_covers_its_arrays():
    study = STUDY | {"trainers": "rprop"}
    original_keys = plan_cell_keys(study)
    replace_text("idea.py", "i > 1", "i > 2")
    assert plan_cell_keys(study) != original_keys


def test_notebook_plugin_keys_cover_variables_by_name_or_object():
    code = RULE.replace("from helpers import scaled", "scaled = lambda x: SCALE * x; SCALE = 1.0")
    notebook = run_notebook_cell(code)
    named = {"problem": "step", "trainers": ["descent", "global-descent"], "replicas": 5}
    descent = notebook["descent"]
    objects = named | {"problem": notebook["step"], "trainers": [descent, descent.global_form]}
    original_keys = plan_cell_keys(named)
    assert plan_cell_keys(objects) == original_keys
    in_file = STUDY | {"trainers": ["idea.py:descent", "idea.py:global-descent"]}
    assert (
        read_result_tables(run_test_study(named))[0]["error"]
        == read_result_tables(run_test_study(in_file))[0]["error"]
    )
    run_notebook_cell(code, notebook, name="<run again>")
    assert plan_cell_keys(named) == original_keys
    notebook["SCALE"] = 2.0
    assert not set(plan_cell_keys(named)) & set(original_keys)


def test_best_study_resolves_plugins_from_another_directory():
    study = STUDY | {"trainers": "global-idea.py:descent", "rate": {"low": 0.1, "high": 9}}
    tuned_cell = run_test_study(study | {"search": {"trials": 6, "replicas": 8}}).study.cells[-1]
    assert (tuned_cell.trainer, tuned_cell.tuned) == ("global-descent", True)
    assert plan_cell_keys("out/best.yaml") == [tuned_cell.key]


def test_declared_search_range_can_span_zero():
    run_notebook_cell("\n@plugin.trainer\ndef f(a=plugin.parameter(0., search=(-1, 1))): pass")
    from sweeps.search.sampler import Sampler

    (search,) = plan_study({"trainers": "f", "tune": True}, {}).searches
    sampler = Sampler(search, 0)
    values = [sampler.ask().values["a"] for _ in range(20)]
    assert len({value for value in values if -1 < value < 0}) > 3


def test_loading_results_runs_no_plugin_and_replay_requires_it_unchanged():
    replace_text("idea.py", "from helpers", "open('ran', 'w').close()\nfrom helpers")
    Path("study.yaml").write_text(json.dumps(STUDY))
    stdout = run_cli("run", "study.yaml", "--out", "out", "--no-track").stdout
    Path("ran").unlink()
    assert run_cli("table", "out").stdout == stdout != ""
    assert run_cli("report", "out").returncode == 0
    results = sweeps.load("out")
    errors = read_result_tables(results)[0]["error"]
    assert not Path("ran").exists()

    assert "exactly as it is stored" in run_cli("replay", "out", "--replica", "3").stdout
    (stored_cell,) = results.study.cells
    problem = load_problem(stored_cell)
    assert train_stored_cell(stored_cell, problem, range(3, 5)).error.tolist() == errors[3:]
    replace_text("idea.py", "i > 1", "i > 2")
    with pytest.raises(InputError, match=r"idea\.py:step has changed"):
        load_problem(stored_cell)
    Path("idea.py").unlink()
    with pytest.raises(InputError, match="cannot read the plug-in's file"):
        train_stored_cell(stored_cell, problem, range(1))


def test_exported_model_predicts_without_the_rule_file():
    from sklearn.datasets import load_wine

    run_test_study(
        {"problem": "wine", "trainers": "idea.py:global-descent", "max_epochs": 50, "replicas": 5}
    )
    sweeps.export("out", "model.npz", quiet=True)
    Path("idea.py").unlink()
    wine = load_wine(as_frame=True)
    predicted = sweeps.load_model("model.npz").predict(wine.data)["cultivar"].to_numpy()
    assert np.mean(predicted == wine.target_names[wine.target]) > 0.95


@pytest.mark.parametrize(
    ("code", "study", "message"),
    [
        ("", {"trainers": "absent.py:f"}, "cannot read the plug-in's file"),
        ("", {"trainers": "idea.py"}, "as in idea.py:NAME"),
        ("", {"trainers": "idea.py:decent"}, "did you mean 'descent'"),
        ("", {"trainers": "idea.py:step"}, "step is not a trainer"),
        ("", {"problem": "idea.py:descent"}, "descent is not a problem"),
        ("", {"trainers": len}, "put @lrtrain.plugin.rule"),
        ("", {"rte": 1}, "did you mean 'rate'"),
        ("", {"dependencies": ["*.csv"]}, "dependencies applies only to Python trainers"),
        ("@plugin.trainer\ndef f(seed): 0", {"dependencies": [3]}, "must be a list of paths"),
        ("@plugin.trainer(dependencies=3)\ndef f(seed): 0", {}, "line 2: dependencies must be"),
        ("", {"rate": -1}, "rate must be a number >= 0"),
        ("", {"points": {"low": 3, "high": 9}}, "points defines the task"),
        ("def f(seed): pass", {}, "declares no plug-in"),
        ("def f(:", {}, r"bad.py, line 2: SyntaxError"),
        ("import absent", {}, r"bad.py, line 2: ModuleNotFoundError"),
        ("import sys; sys.exit(0)", {}, r"bad.py, line 2: SystemExit"),
        ("@plugin.rule\ndef f(w, s, rate=1):\n return w.no, s", {}, "bad.py, line 4: the rule"),
        ("@plugin.trainer\ndef f(seed, epochs=3): 0", {}, "epochs already means"),
        ("@plugin.trainer\ndef f(seed, points=3): 0", {}, "points already means"),
        ("@plugin.trainer\ndef f(seed): 0", {"problem": "wine"}, "cannot see wine"),
        ("@plugin.trainer\ndef f(network): 0", {"problem": "standalone"}, "needs a problem"),
        ("@plugin.problem\ndef f():\n 1 / 0", {"problem": "bad.py:f"}, "line 4: ZeroDivision"),
        ("@plugin.problem\ndef f(): return 1", {"problem": "bad.py:f"}, "a problem returns x, y"),
        (
            "@plugin.trainer\ndef descent(seed): 0",
            {"trainers": ["idea.py:descent", "bad.py:descent"]},
            "two different entries are called descent",
        ),
    ],
)
def test_invalid_plugin_input_raises_a_specific_error(code, study, message):
    write_module("bad.py", f"\n{code}")
    trainer = {"trainers": "bad.py:f"} if code and "plugin.problem" not in code else {}
    with pytest.raises(InputError, match=message):
        plan_study(STUDY | trainer | study, {})


def test_unpicklable_global_raises_input_error():
    run_notebook_cell(
        "\nimport threading; L = threading.Lock()\n@plugin.trainer\ndef f(seed): L.acquire()"
    )
    with pytest.raises(InputError, match="f uses a value that cannot be copied"):
        plan_study({"trainers": "f"}, {})


@pytest.mark.parametrize(("resources", "expected"), [("cpus=3", "3 CPUs"), ("gpus=64", "64 GPUs")])
def test_resource_request_above_capacity_raises_input_error(resources, expected):
    run_notebook_cell(f"\n@plugin.trainer({resources})\ndef f(seed): pass")
    with pytest.raises(InputError, match=f"f asks for {expected}, and this run has"):
        run_test_study({"trainers": "f"}, workers=2)


def test_report_does_not_call_a_problem_declared_in_python():
    calls = []

    @lrtrain.plugin.problem(hidden=2, output="linear", goal=None)
    def wave():
        calls.append(1)
        return [0, 1, 2, 3], [0, 1, 0, 1]

    results = run_test_study(
        {"problem": wave, "trainers": "lm-bayes", "replicas": 2, "max_epochs": 5}
    )
    calls.clear()
    assert results.plot()
    assert not calls


def test_editable_package_is_a_local_module(monkeypatch):
    """An editable package is not on `sys.path`: pip installs a finder for it."""
    Path("elsewhere").mkdir()
    Path("helpers.py").rename(file := Path("elsewhere", "code.py").absolute())

    def find_spec(name, *_):
        return spec_from_file_location(name, file) if name == "helpers" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, SimpleNamespace(find_spec=find_spec)])
    original_keys = plan_cell_keys(STUDY)
    replace_text(file, "1.0", "2.00")
    try:
        assert plan_cell_keys(STUDY) != original_keys
    finally:
        sys.modules.pop("helpers", None)


def test_source_accepts_bom_and_crlf_but_rejects_utf_16():
    text = Path("idea.py").read_text()
    errors = run_test_study(STUDY).replicas()["error"]
    Path("idea.py").write_text(text, "utf-8-sig", newline="\r\n")
    assert run_test_study(STUDY).replicas()["error"] == errors
    Path("idea.py").write_text(text, "utf-16")
    with pytest.raises(InputError, match=r"idea\.py contains null bytes; save it as UTF-8"):
        run_test_study(STUDY)


def test_project_can_be_moved_with_its_results():
    for name in "idea.py", "helpers.py":
        write_module(
            f"project/{name}", Path(name).read_text().removeprefix("from lrtrain import plugin")
        )
    study = STUDY | {"problem": "project/idea.py:step", "trainers": "project/idea.py:descent"}
    search = {"tune": True, "search": {"trials": 3, "replicas": 4}}
    tuned_cell = run_test_study(study | search, out="project/results/s").study.cells[-1]
    Path("project").rename("moved")
    assert plan_cell_keys("moved/results/s/best.yaml") == [tuned_cell.key]
    assert all(replay.is_exact for replay in sweeps.load("moved/results/s").replay(0))


@pytest.mark.parametrize("trainer", ["plain", "global-plain"])
def test_tuning_a_plugin_without_search_ranges_raises_input_error(trainer):
    run_notebook_cell(
        "\n@plugin.rule\ndef plain(weight, state, rate=0.1): return -rate * weight.gradient, state"
    )
    study = {"problem": "xor", "trainers": [trainer, "rprop"], "tune": True}
    with pytest.raises(InputError, match=f"no parameter of {trainer} has a range to tune in"):
        plan_study(study, {})
    keys = {"rate": {"low": 0.1, "high": 1}, "search": {"repeats": 1}}
    assert len(plan_study(study | keys, {}).searches) == 2
    study["trainers"][0] = {"name": trainer, "tune": False}
    assert len(plan_study(study, {}).searches) == 1
