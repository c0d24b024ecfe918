import hashlib
import math
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import lrtrain
from lrtrain import InputError
from lrtrain.engine.network import specialization
from lrtrain.engine.network.memory_plan import Architecture
from tests.lrtrain import reference

RESULTS = ("outcome_code", "epochs", "grad_evals", "error_evals", "error", "weights")


def draw_starts(problem="font", trainer="rprop", **options):
    return lrtrain.train(problem, trainer, goal=1e300, **options).weights


@given(st.sampled_from(list(lrtrain.TRAINERS)), st.integers(0, 39), st.integers(1, 4))
def test_replica_depends_only_on_its_index(trainer, first, threads):
    full_run = lrtrain.train("parity", trainer, replicas=40, max_evals=80)
    partial_run = lrtrain.train(
        "parity", trainer, first=first, replicas=40 - first, max_evals=80, threads=threads
    )
    for name in RESULTS:
        np.testing.assert_array_equal(getattr(partial_run, name), getattr(full_run, name)[first:])


def test_starts_are_paired_across_trainers_and_scaled_by_the_range():
    np.testing.assert_array_equal(
        draw_starts(trainer="global-secant", init_range=2.2), 2.2 * draw_starts()
    )


@pytest.mark.parametrize("change", [{"seed": 1}, {"stream": 1}, {"hidden": 7}, {"first": 100}])
def test_different_start_settings_give_disjoint_values(change):
    assert not np.intersect1d(draw_starts(), draw_starts(**change)).size


def test_starts_are_independent_and_uniform():
    drawn = draw_starts(replicas=2000)
    assert stats.kstest(drawn.ravel(), stats.uniform(-1, 2).cdf).pvalue > 0.01
    for left, right in ((drawn[1:], drawn[:-1]), (drawn[:, 1:], drawn[:, :-1])):
        assert stats.pearsonr(left.ravel(), right.ravel()).pvalue > 0.01


def test_normal_starts_have_the_range_as_their_deviation():
    drawn = draw_starts(init="normal", init_range=0.3)
    assert stats.kstest(drawn.ravel(), stats.norm(0, 0.3).cdf).pvalue > 0.01


def test_glorot_starts_scale_each_layer_by_its_fans():
    limits = np.repeat([np.sqrt(6 / 70), 0, np.sqrt(6 / 16), 0], [384, 6, 60, 10])
    np.testing.assert_allclose(draw_starts(init="glorot", init_range=2), 2 * limits * draw_starts())


def test_nguyen_widrow_starts_give_every_hidden_unit_one_length():
    drawn, length = draw_starts(init="nguyen-widrow"), 0.7 * 6 ** (1 / 64)
    np.testing.assert_allclose(np.linalg.norm(drawn[:, :384].reshape(-1, 64), axis=1), length)
    np.testing.assert_allclose(
        drawn[:, 384:], draw_starts()[:, 384:] * np.repeat([length, 0.5], [6, 70])
    )
    np.testing.assert_array_equal(
        draw_starts(init="nguyen-widrow", first=99, replicas=1), drawn[99:]
    )


def test_starts_are_split_mix_64():
    def split_mix(seed, index):
        z = (seed + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    assert split_mix(0, 0) == 0xE220A8397B1DCDAF  # the generator's published first value
    key = int.from_bytes(hashlib.sha256(b"7 0 1 3 6 1").digest()[:8], "little")
    bits = np.array([split_mix(split_mix(key, 5), j) for j in range(31)], np.uint64)
    expected = (bits.view(np.int64) >> 11 | 1) / 2**52
    np.testing.assert_array_equal(draw_starts("parity", seed=7, first=5, replicas=1)[0], expected)


def test_either_budget_replaces_the_default_budget():
    assert set(lrtrain.train("node", "rprop", goal=0, max_epochs=700).epochs) == {700}
    both = lrtrain.train("node", "rprop", goal=0, max_epochs=700, max_evals=30)
    assert set(both.error_evals) == {30}


def test_misclassified_fraction_is_reported():
    runs = lrtrain.train("texture", "rprop", replicas=20)
    assert set(runs.metrics["misclassified"]) <= {0, 1 / 40}


def test_any_input_layout_gives_the_same_result_and_is_not_modified():
    problem = lrtrain.get_problem("parity")
    start = np.asfortranarray(draw_starts(problem, replicas=4))
    start.flags.writeable = False
    x, y = np.asfortranarray(problem.x, dtype=np.int8), problem.y.astype(bool).tolist()
    runs = lrtrain.train(lrtrain.Problem(x, y, goal=1e-10), "Global_Rprop", start=start)
    expected = lrtrain.train(problem, "global-rprop", replicas=4)
    np.testing.assert_array_equal(runs.weights, expected.weights)


def test_cancelling_stops_an_endless_replica():
    cancellation = lrtrain.Cancellation()
    threading.Timer(0.2, cancellation.cancel).start()
    with pytest.raises(CancelledError):
        lrtrain.train("sincos", "rprop", goal=0, max_evals=10**9, cancellation=cancellation)


@pytest.mark.parametrize(
    ("trainer", "options", "message"),
    [
        ("quikprop", {}, "did you mean 'quickprop'"),
        ("quickprop", {"grwth": 2}, "did you mean 'growth'"),
        ("quickprop", {"safeguard": "paper"}, "unknown setting 'safeguard'"),
        ("global-silva-almeida", {"reject_uphill": True}, "unknown setting"),
        ("rprop", {"rate": float("nan")}, "rate must be a number > 0; found nan"),
        ("rprop", {"replicas": 0}, "replicas must be a whole number from 1"),
        ("rprop", {"threads": 1.5}, "threads must be"),
        ("rprop", {"keep_weights": 2}, "keep_weights must be"),
        ("rprop", {"path": None}, "path must be"),
        ("rprop", {"cancellation": True}, "must be a lrtrain.Cancellation"),
        ("rprop", {"start": np.ma.masked_equal(np.arange(460), 7)}, "start has masked values"),
        ("rprop", {"seed": -1}, "seed must be"),
        ("rprop", {"start": np.zeros((2, 3))}, r"\(2, 460\); found \(2, 3\)"),
        ("rprop", {"start": np.zeros((2, 460)), "replicas": 3}, r"\(3, 460\)"),
        ("rprop", {"start": np.full(460, np.inf)}, "must be finite"),
    ],
)
def test_invalid_argument_error_names_the_argument(trainer, options, message):
    with pytest.raises(InputError, match=message):
        lrtrain.train("font", trainer, **options)


@pytest.mark.parametrize("trainer", ["global-quickprop", "silva-almeida", "lm-bayes"])
def test_a_path_holds_every_step_of_the_same_replica(trainer):
    problem = lrtrain.get_problem("sincos", max_evals=80, goal=0.01)
    plain = lrtrain.train(problem, trainer, replicas=4, curves=4)
    path = lrtrain.train(problem, trainer, first=3, path=True).path
    np.testing.assert_array_equal(path["weights"][-1], plain.weights[3])
    np.testing.assert_allclose(
        path["error"], [reference.compute_error(problem, w) for w in path["weights"]]
    )
    assert (path["epoch"][0], path["cost"][0], path["step_length"][0]) == (0, 0, 0)
    assert (np.diff(path["epoch"]) == 1).all()
    assert path["step_length"][1] == pytest.approx(math.dist(*path["weights"][:2]))
    indices = np.searchsorted(path["cost"], plain.curve_costs, side="right") - 1
    for name, curves in plain.curves.items():
        np.testing.assert_array_equal(path[name][indices], curves[3])


def test_path_requires_one_replica():
    with pytest.raises(lrtrain.InputError, match="requires replicas=1; found 2"):
        lrtrain.train("font", "rprop", replicas=2, path=True)


@pytest.mark.parametrize(
    ("trainer", "output"),
    [("global-rprop", "logistic"), ("scg", "linear"), ("lm", "logistic"), ("lm-bayes", "linear")],
)
def test_results_are_independent_of_the_team_size(trainer, output):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(5001, 9)), rng.random((5001, 3))
    problem = lrtrain.Problem(x, y, hidden=11, output=output, max_epochs=25)
    single = lrtrain.train(problem, trainer, replicas=2)
    for replicas, threads in ((1, 2), (1, 5), (2, 6)):
        parallel = lrtrain.train(problem, trainer, replicas=replicas, threads=threads)
        np.testing.assert_array_equal(parallel.weights, single.weights[:replicas])
        np.testing.assert_array_equal(parallel.error, single.error[:replicas])


@pytest.mark.parametrize(
    ("problem", "settings"),
    [
        ("parity", {}),
        ("node", {}),
        ("font", {"hidden": "5x3", "activation": "relu"}),
        ("sincos", {}),
    ],
)
def test_specialized_routines_are_bit_identical(problem, settings, monkeypatch):
    problem = lrtrain.get_problem(problem, max_evals=50, **settings)
    monkeypatch.setattr(specialization, "LOAD_BREAK_EVEN", math.inf)
    generic = lrtrain.train(problem, "global-quickprop")
    monkeypatch.setattr(specialization, "LOAD_BREAK_EVEN", 0)
    monkeypatch.setattr(specialization, "COMPILE_BREAK_EVEN", 0)
    np.testing.assert_array_equal(
        lrtrain.train(problem, "global-quickprop").weights, generic.weights
    )
    assert all(
        routine.is_cached
        for routine in specialization.specialize_routines(Architecture.from_problem(problem))
    )


@pytest.mark.parametrize("trainer", ["quickprop", "global-rprop", "traingdx"])
def test_interleaved_replicas_match_single_replicas(trainer):
    paired = lrtrain.train("parity", trainer, replicas=41, curves=41, max_evals=300)
    for replica in range(41):
        single = lrtrain.train(
            "parity", trainer, first=replica, replicas=1, curves=1, max_evals=300
        )
        np.testing.assert_array_equal(single.weights[0], paired.weights[replica])
        np.testing.assert_array_equal(single.curves["error"][0], paired.curves["error"][replica])
        assert (single.cost[0], single.outcome[0]) == (
            paired.cost[replica],
            paired.outcome[replica],
        )
    assert (paired.seconds > 0).all()
