import random
import re
import subprocess
import sys
from concurrent.futures import CancelledError

import numpy as np
import pytest

import lrtrain
from lrtrain import InputError, plugin
from lrtrain.core import rules
from lrtrain.engine.solvers.rule_pass import get_rule_routine
from tests.plugins import isolate_registries, run_notebook_cell, write_module  # noqa: F401

COUNT_FIELDS = ("outcome_code", "epochs", "grad_evals", "error_evals")
SCALED_RULE_SOURCE = """
    SCALE = 1.0
    def scaled(x):
        return SCALE * x
    @plugin.rule
    def descent(weight, state, rate=0.25):
        return scaled(-rate * weight.gradient), state
"""


def assert_runs_equal(actual, expected, names=(*COUNT_FIELDS, "error", "weights")):
    for name in names:
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)


def test_declared_rule_is_bitwise_equal_to_builtin_in_both_forms():
    @plugin.rule(state=("rate", 0.0))
    def my_rprop(weight, state, rate=0.1, u=1.3, d=0.6, min_size=1e-6, max_size=0.5):
        return rules.rprop(weight, state, rate, u, d, min_size, max_size)

    for declared, builtin in (
        (my_rprop, "rprop"),
        (my_rprop.global_form, "global-rprop"),
        ("global-my-rprop", "global-rprop"),
    ):
        assert_runs_equal(
            lrtrain.train("font", declared, u=1.2), lrtrain.train("font", builtin, u=1.2)
        )


def test_rule_is_recompiled_when_referenced_value_changes():
    notebook = run_notebook_cell(SCALED_RULE_SOURCE)
    descent, name = notebook["descent"], get_rule_routine(notebook["descent"].rule).name
    settings = {"replicas": 3, "max_epochs": 20, "momentum": 0}
    for scale in (1.0, 2.0):
        notebook["SCALE"] = scale
        actual = lrtrain.train("xor", descent, replicas=3, max_epochs=20)
        assert_runs_equal(actual, lrtrain.train("xor", "momentum", rate=0.25 * scale, **settings))
    assert get_rule_routine(descent.rule).name != name


def test_compile_cache_is_shared_across_processes_and_source_locations():
    from lrtrain.engine.compiler.compile_cache import get_cache_directory

    descent = run_notebook_cell(SCALED_RULE_SOURCE)["descent"]
    error = lrtrain.train("xor", descent, replicas=1).error[0]
    cache_directory = get_cache_directory() / get_rule_routine(descent.rule).name
    modification_times = {path: path.stat().st_mtime_ns for path in cache_directory.rglob("*.nb?")}
    print_statement = (
        "    import lrtrain; print(lrtrain.train('xor', descent, replicas=1).error[0])"
    )
    write_module("other.py", f"\n\n{SCALED_RULE_SOURCE}{print_statement}")
    assert float(subprocess.check_output([sys.executable, "other.py"])) == error
    assert {
        path: path.stat().st_mtime_ns for path in cache_directory.rglob("*.nb?")
    } == modification_times


def test_installed_rule_is_recompiled_after_upgrade():
    weights = []
    for scale in ("1.0", "2.0"):
        module = {"__name__": "installed_rules", "__file__": "/site-packages/installed_rules.py"}
        descent = run_notebook_cell(SCALED_RULE_SOURCE.replace("1.0", scale), module)["descent"]
        weights.append(lrtrain.train("node", descent, start=[0, 0], max_epochs=1).weights)
    np.testing.assert_array_equal(weights[1], 2 * weights[0])


@pytest.mark.parametrize(
    ("body", "line", "reason"),
    [
        ("step = weight.gradiant", 7, "a weight has no gradiant, but value, gradient,"),
        ("step = nowhere * rate", 7, "name 'nowhere' is not defined"),
        ("step = broken(rate)", 3, "there is no add"),
        ("step = sum([rate, rate])", 7, "tuples"),
        ("step = rate; assert rate > 0", 7, "it cannot raise"),
        ("step, state = rate, (1.0, 2.0)", 8, "a tuple of 1 like its declared state"),
        ("step, state = rate, ()", 8, "a tuple of 1 like its declared state"),
    ],
)
def test_compile_error_reports_source_line(body, line, reason):
    code = f"""
        def broken(x):
            return x + "text"
        @plugin.rule(state=(0.0,))
        def faulty(weight, state, rate=0.1):
            rate = 2 * rate
            {body}
            return step, state
    """
    with pytest.raises(InputError, match=f"^idea.py, line {line}: .*{re.escape(reason)}"):
        lrtrain.train("xor", run_notebook_cell(code, name="idea.py")["faulty"])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("replicas", [1, 40])
def test_exception_in_rule_raises_runtime_error(replicas):
    @plugin.rule
    def staged(weight, state, rate=0.01):
        return -rate * weight.gradient * (1.0, 2.0)[weight.epoch // 3], state

    assert set(lrtrain.train("xor", staged, replicas=replicas, max_epochs=6).epochs) == {6}
    with pytest.raises(RuntimeError, match=r"staged raised an exception at weight\.epoch 6"):
        lrtrain.train("xor", staged, replicas=replicas, max_epochs=7)


def test_python_trainer_is_cancelled_at_next_evaluation():
    cancellation, calls = lrtrain.Cancellation(), []

    @plugin.trainer
    def loop_forever(network):
        while True:
            calls.append(network.error(network.start))
            cancellation.cancel()

    with pytest.raises(CancelledError):
        lrtrain.train("xor", loop_forever, replicas=1, cancellation=cancellation)
    assert len(calls) == 1


def test_compile_error_does_not_affect_state_of_later_rule():
    def train_with_state(state_expression):
        code = f"""
            UNCACHED = {random.SystemRandom().random()}
            @plugin.rule(state=("rate",))
            def halving(weight, state, rate=1.0):
                return state[0] + 0 * UNCACHED, {state_expression}
        """
        rule = run_notebook_cell(code)["halving"]
        return lrtrain.train("node", rule, start=[0, 0], max_epochs=3, goal=None).weights[0, 0]

    assert train_with_state("(state[0] / 2,)") == 1.75
    with pytest.raises(InputError, match="like its declared state"):
        train_with_state("()")
    assert train_with_state("(state[0] / 2,)") == 1.75


@pytest.mark.parametrize(
    ("decorator", "signature", "reason"),
    [
        ("rule", "f(weight, rate=0.1)", "takes weight and state"),
        ("rule", "f(weight, state, speed=0.1)", "needs the parameter rate"),
        ("rule", "f(weight, state, rate=0.1, decay=0.9)", "decay is already a setting"),
        ("rule", "f(weight, state, rate=0.1, delta=0.9)", "delta is already a setting"),
        ("rule", "f(weight, state, rate=0.1, how='fast')", "numbers or booleans"),
        ("rule(state=('size',))", "f(weight, state, rate=0.1)", "state must be a tuple"),
        ("rule(state='rate')", "f(weight, state, rate=0.1)", "state must be a tuple"),
        ("rule", "rprop(weight, state, rate=0.1)", "name of a built-in"),
        ("rule", "global_f(weight, state, rate=0.1)", "does not begin with global-"),
        ("trainer", "f(seed, data)", "takes seed, network or both"),
        ("trainer", "f(seed, **options)", "takes seed, network or both"),
        ("trainer", "f(network, hidden=3)", "hidden is already a setting"),
        ("trainer", "f(seed, c=1, C=2)", "c is already a setting"),
        ("trainer", "f(seed, sizes=(1, 2))", "must be a number, a string"),
        ("trainer", "f(seed, a=plugin.parameter(1, low=2))", "a must be a whole number from 2"),
        ("trainer", "f(seed, a=plugin.parameter(1., search=(2, 1)))", r"as \(low, high\)"),
        ("trainer", "f(seed, a=plugin.parameter(1., high=1, search=(0, 2)))", "a number <= 1"),
        ("trainer(cpus=0)", "f(seed)", "cpus must be a number > 0"),
        ("trainer(gpus=1.5)", "f(seed)", "whole numbers"),
        ("problem", "f(points)", "needs a name and a default"),
        ("problem", "font()", "name of a built-in"),
    ],
)
def test_invalid_declaration_reports_source_line(decorator, signature, reason):
    with pytest.raises(InputError, match=f"^<cell>, line 2: .*{reason}"):
        run_notebook_cell(f"\n@plugin.{decorator}\ndef {signature}: pass")


def test_parameters_are_validated_in_declared_case_and_function_stays_callable():
    choice = plugin.parameter("CG", choices=("CG", "L-BFGS-B"))

    @plugin.trainer
    def record_call(seed, C=1.0, *, method=choice, times=2):  # noqa: N803
        calls.append((C, method, times))
        return {"success": True}

    calls = []
    lrtrain.train("xor", record_call, replicas=1, c=3, method="l-bfgs-b", times=1e2)
    record_call(0)
    assert calls == [(3.0, "L-BFGS-B", 100), (1.0, "CG", 2)]
    with pytest.raises(InputError, match="method must be CG or L-BFGS-B; found 'x'"):
        lrtrain.train("xor", record_call, method="x")


def test_declared_problem_is_rebuilt_on_every_call():
    notebook = run_notebook_cell("""
        TOP = 1
        @plugin.problem(hidden=2, goal=0.5)
        def line(points=4):
            return list(range(points)), [TOP] * points
    """)
    problem = notebook["line"](points=3, hidden=5)
    assert (problem.shape, problem.goal, problem.x.tolist()) == ((1, 5, 1), 0.5, [[0], [1], [2]])
    assert_runs_equal(
        lrtrain.train("line", "rprop", points=3, hidden=5), lrtrain.train(problem, "rprop")
    )
    notebook["TOP"] = 0
    assert not notebook["line"](points=3).y.any()


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_evals": 7}, {"max_epochs": 7}, {"decay": 1e-3, "goal": 1}, {"goal": 100}],
    ids=str,
)
@pytest.mark.parametrize("evaluates_error", [False, True])
def test_python_trainer_evaluation_counts_match_engine(settings, evaluates_error):
    @plugin.trainer
    def descent(network):
        weights = network.start
        while True:
            if evaluates_error:
                network.error(weights)
            weights -= 0.1 * network.gradient(weights)

    options = {"replicas": 3, "first": 5, "seed": 2, "curves": 2} | settings
    actual = lrtrain.train("font", descent, **options)
    expected = lrtrain.train("font", "momentum", rate=0.1, momentum=0, **options)
    assert_runs_equal(actual, expected, COUNT_FIELDS)
    np.testing.assert_allclose(actual.weights, expected.weights, atol=1e-9)
    np.testing.assert_allclose(actual.curves["error"], expected.curves["error"], rtol=1e-9)


def test_network_error_and_gradient_match_closed_form():
    problem = lrtrain.get_problem("node", decay=0.1, goal=None)
    network, weights = plugin.Network(problem, np.zeros(2)), np.array([0.3, -0.2])
    output = 1 / (1 + np.exp(-problem.x @ weights))
    residuals = output - problem.y[:, 0]
    error, gradient = network.error_and_gradient(weights)
    assert error == pytest.approx(residuals @ residuals + 0.1 * weights @ weights)
    assert gradient == pytest.approx(
        2 * problem.x.T @ (residuals * output * (1 - output)) + 0.2 * weights
    )
    with pytest.raises(ValueError, match="must be flat"):
        network.error(np.zeros(3))


def train_with_body(body, **settings):
    function = run_notebook_cell(
        f"\n@plugin.trainer\ndef f(network):\n    w = network.start; {body}"
    )["f"]
    return lrtrain.train("node", function, replicas=1, curves=1, **settings)


@pytest.mark.parametrize(
    ("body", "outcome", "error_evals"),
    [
        ("[network.error(w) for _ in range(999)]", "budget", 500),
        ("network.error(w + 1e-9); return {'success': True, 'error_evals': 0}", "stalled", 1),
        ("network.error(w * float('nan'))", "diverged", 1),
        ("network.error(w * float('nan')); return {'weights': w}", "stalled", 1),
        ("network.error(w + 1e-9); return {'weights': w * float('nan')}", "diverged", 1),
        ("return {'weights': w, 'error': 0, 'error_evals': 9}", "stalled", 9),
        ("return {'weights': [-1.2, 0.2]}", "success", 0),
        ("return {'success': True, 'error_evals': 500}", "success", 500),
        ("return {'success': True, 'error_evals': 501}", "budget", 501),
        ("return {'success': False, 'error_evals': 500}", "budget", 500),
        ("return {'error': 0.01}", "success", 0),
        ("return {'success': False, 'error': float('inf')}", "diverged", 0),
    ],
)
def test_python_trainer_outcome(body, outcome, error_evals):
    runs = train_with_body(body)
    assert (runs.outcome[0], runs.error_evals[0]) == (outcome, error_evals)


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        ("None", "did not say how it did"),
        ("True", "must return a dict"),
        ("{'success': 0.5}", "success must be True or False"),
        ("{'success': w > 0}", "success must be True or False"),
        ("{'success': True, 'grad_evals': -1}", "grad_evals must be a whole number"),
        ("{'success': True, 'loss': w}", "loss must be one number"),
        ("{'success': True, 'a b': 1}", "name a metric with letters"),
        ("{'success': True, 'curve': [3, 2, 1]}", "pairs in order of cost"),
        ("{'success': True, 'curve': [(2, 1), (1, 1)]}", "pairs in order of cost"),
    ],
)
def test_invalid_report_raises_input_error(report, reason):
    with pytest.raises(InputError, match=reason):
        train_with_body(f"return {report}")


def test_reported_curve_is_resampled_at_curve_costs():
    runs = train_with_body(
        "return {'success': False, 'curve': [(2, 9.0), (4, 5.0)], 'size': w[:1] * 0}"
    )
    np.testing.assert_array_equal(runs.curves["error"][0, :5], [np.nan, 9, 9, 5, 5])
    assert (runs.error[0], runs.metrics["final_size"][0]) == (5, 0)


def test_python_trainer_path_matches_engine():
    @plugin.trainer
    def descent(network):
        point = network.start
        while True:
            point = point - 0.05 * network.gradient(point)

    settings = {"path": True, "first": 3, "max_epochs": 12}
    actual = lrtrain.train("xor", descent, **settings).path
    expected = lrtrain.train("xor", "momentum", rate=0.05, momentum=0, **settings).path
    assert list(actual) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("evaluation", ["", "network.error(0 * network.start); "])
def test_path_ends_at_returned_weights(evaluation):
    body = f"{evaluation}return {{'weights': 2 * network.start}}"
    source = f"\n@plugin.trainer\ndef double_weights(network): {body}"
    runs = lrtrain.train("xor", run_notebook_cell(source)["double_weights"], path=True)
    np.testing.assert_array_equal(runs.path["weights"][[0, -1]], runs.weights * [[0.5], [1]])
    assert (runs.path["cost"][-1], runs.path["error"][-1]) == (runs.cost[0], runs.error[0])


def test_path_without_network_is_reported_curve():
    @plugin.trainer
    def report_curve(seed):
        return {"success": True, "curve": [(0, 2), (2.5, 1)]}

    path = lrtrain.train("xor", report_curve, path=True).path
    assert {name: list(values) for name, values in path.items()} == {
        "cost": [0, 3],
        "error": [2, 1],
    }


def test_python_trainer_path_respects_size_limit(monkeypatch):
    @plugin.trainer
    def descent(network):
        point = network.start
        while True:
            point = point - 0.05 * network.gradient(point)

    monkeypatch.setattr("lrtrain.trainers.jobs.MAX_PATH_BYTES", 1000)
    with pytest.raises(InputError, match="above the limit"):
        lrtrain.train("xor", descent, path=True, max_epochs=50)


def test_global_generators_are_seeded_per_replica_and_restored():
    @plugin.trainer
    def ignore_seed(seed):
        return {"success": True, "seed": seed, "draw": random.random() + np.random.random()}

    before = random.getstate()
    full = lrtrain.train("xor", ignore_seed, replicas=6).metrics
    assert random.getstate() == before
    subset = lrtrain.train("xor", ignore_seed, replicas=2, first=4).metrics
    other_stream = lrtrain.train("xor", ignore_seed, replicas=6, stream=1).metrics
    assert subset["final_draw"].tolist() == full["final_draw"][4:].tolist()
    assert len({*full["final_seed"], *other_stream["final_seed"]}) == 12


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs lazy annotations")
def test_plugins_may_annotate_with_names_imported_under_type_checking():
    notebook = run_notebook_cell("""
        import dataclasses, enum
        from typing import TYPE_CHECKING, NamedTuple
        if TYPE_CHECKING:
            from lrtrain.plugin import Network, Weight
            from absent import Real
        class Scale(NamedTuple):
            factor: Real
        class Sign(enum.IntEnum):
            DOWN = -1
            def describe(self) -> Real: ...
        @dataclasses.dataclass(frozen=True)
        class Config:
            scale: Scale
            sign: Sign
        CONFIG = Config(Scale(2.0), Sign.DOWN)
        @plugin.rule
        def descent(weight: Weight, state: tuple[Real, ...], rate: Real = 0.25) -> Real:
            def scale(x: Real) -> Real:
                return CONFIG.scale.factor * Scale(x).factor * (CONFIG.sign == Sign.DOWN)
            return scale(Sign.DOWN.value * rate * weight.gradient), state
        @plugin.problem(hidden=0)
        def line(points: Real = 4) -> Real:
            return list(range(points)), [0, 0, 1, 1]
        @plugin.trainer
        def idle(network: Network, size: Real = plugin.parameter(3)) -> Real:
            return {"success": True, "size": size}
    """)
    settings = {"replicas": 2, "max_epochs": 5}
    expected = lrtrain.train("line", "momentum", rate=0.5, momentum=0, **settings)
    assert_runs_equal(lrtrain.train("line", notebook["descent"], **settings), expected)
    assert lrtrain.train("line", "idle", **settings).metrics["final_size"].tolist() == [3, 3]


def test_undeclared_rule_state_raises_input_error():
    code = (
        "\n@plugin.rule\ndef f(weight, state, rate=0.1):\n  (step,) = state\n  return step, state"
    )
    with pytest.raises(InputError, match=r"line 4: .*unpacks 1 of state, and .* declares 0"):
        run_notebook_cell(code)["f"].compile()
