"""Python trainers and plug-in rules on a Ray cluster whose nodes cannot read the test's files."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import pytest

import lrtrain
import sweeps
from sweeps.api.dry_run import describe_cost
from sweeps.api.runner import run_plan
from sweeps.study.loading import plan_study
from tests.plugins import EXAMPLES, isolate_registries, run_notebook_cell, write_module  # noqa: F401
from tests.sweeps.cluster import start_cluster
from tests.sweeps.helpers import read_result_tables, run_cli, run_test_study

run_on_ray = partial(run_test_study, ray=True)

FAULTY_TRAINER = """
    import ctypes, os, sys, time
    @plugin.trainer(time_limit=1)
    def faulty(seed, mode="succeeds"):
        print("trainer output")
        if mode == "raises":
            raise KeyError("no such thing")
        if mode == "exits":
            sys.exit(0)
        if mode == "crashes":
            os._exit(3)
        if mode == "freezes":
            ctypes.PyDLL(None).system(b"sleep 8")
        while mode == "hangs":
            try:
                time.sleep(0.1)
            except Exception:
                pass
        return {"success": True}
"""


def test_faults_are_isolated_without_ray():
    write_module("faulty.py", FAULTY_TRAINER)
    modes = ["raises", "crashes", "hangs", "exits", "succeeds"]
    trainers = [{"name": "faulty.py:faulty", "mode": modes}, "rprop"]
    Path("s.yaml").write_text(json.dumps({"problem": "xor", "trainers": trainers, "replicas": 9}))
    process = run_cli("run", "s.yaml", "--no-track", "--workers", "2")
    assert (process.returncode, process.stdout) == (1, "")
    assert "4 cells met a fault" in process.stderr
    log = Path("results/s/faults.log").read_text()
    for expected in (
        "faulty on xor, mode=raises:\nTraceback (most recent call last):\n"
        f'  File "{Path("faulty.py").absolute()}", line 7, in faulty\n',
        "KeyError: 'no such thing'\nThis was replica",
        "mode=crashes:\nIts process died",
        "more than its time_limit of 1 s",
        "SystemExit: 0",
    ):
        assert expected in log
    assert sweeps.load("results/s").summary()["replicas"].to_pylist() == [0, 0, 0, 0, 9, 9]


class TestOnCluster:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _connect_to_cluster(cls):
        import ray

        with start_cluster(2) as nodes, ray.init(nodes.address):
            yield

    def test_example_trainer_counts_match_scipy(self):
        from scipy.optimize import minimize

        results = run_on_ray(EXAMPLES / "trainer.yaml", overrides={"replicas": 4})
        replica = results.replicas().to_pylist()[0]
        assert (replica["method"], replica["success"]) == ("CG", True)
        problem = lrtrain.get_problem("font", goal=None)
        start = lrtrain.train(problem, "rprop", replicas=1, path=True).path["weights"][0]
        network, errors = lrtrain.plugin.Network(problem, start), []

        def record_error(weights):
            errors.append(network.error(weights))
            return errors[-1]

        minimize(record_error, start, jac=network.gradient, method="CG", options={"maxiter": 200})
        assert replica["error"] == errors[replica["error_evals"]] <= 0.1
        assert min(errors[: replica["error_evals"]]) > 0.1

    def test_standalone_example_matches_a_local_run(self):
        results = run_on_ray(
            EXAMPLES / "annealing.yaml", overrides={"replicas": 20, "temperature": 0.3}
        )
        queens = run_notebook_cell("\n" + (EXAMPLES / "annealing.py").read_text())["queens"]
        local_runs, remote_replicas = lrtrain.train("xor", queens, replicas=20), results.replicas()
        assert remote_replicas["error_evals"].to_pylist() == local_runs.error_evals.tolist()
        assert (
            remote_replicas["final_moves"].to_pylist() == local_runs.metrics["final_moves"].tolist()
        )
        assert (
            json.loads(results.table("json"))[0]["success_rate"] == local_runs.success.mean() > 0.8
        )
        assert results.curves()["error_median"][-1].as_py() == 0

    def test_workers_run_the_files_as_of_planning(self):
        write_module("lib/late.py", "\nVALUE = 7")
        write_module("lib/early.py", "\ndef twice(x): return 2 * x")
        code = """
            import os
            from lib import early
            @plugin.rule
            def descent(weight, state, rate=0.25):
                return early.twice(-rate * weight.gradient), state
            @plugin.trainer
            def probe(seed):
                from lib.late import VALUE
                return {"success": True, "value": VALUE, "process": os.getpid()}
        """
        write_module("idea.py", code)
        trainers = ["idea.py:probe", "idea.py:descent", {"name": "momentum", "momentum": 0}]
        study = {"problem": "xor", "trainers": trainers, "replicas": 3}
        plan = plan_study(study | {"trainers": [*trainers[:2], trainers[2] | {"rate": 0.5}]}, {})
        for name in ("idea.py", "lib/late.py", "lib/early.py"):
            Path(name).unlink()
        replicas = read_result_tables(run_plan(plan, out="out", ray=True, quiet=True))[0]
        assert replicas["final_value"][:3] == [7] * 3
        assert os.getpid() not in replicas["final_process"]
        assert replicas["error"][3:6] == replicas["error"][6:]

        write_module("lib/late.py", "\nVALUE = 8")  # the same workers must not cache the old module
        write_module("lib/early.py", "\ndef twice(x): return 2 * x")
        write_module("idea.py", code)
        assert read_result_tables(run_on_ray(study))[0]["final_value"][:3] == [8] * 3

    def test_notebook_trainer_is_sent_with_its_variables_and_modules(self, monkeypatch):
        write_module("nearby.py", "\nimport functools\nA = 1\n@functools.cache\ndef b(): return 20")
        write_module("later.py", "\nC = 300")
        monkeypatch.syspath_prepend(Path.cwd())
        notebook = run_notebook_cell("""
            import nearby
            D = 4000
            @plugin.trainer
            def summation(seed, hidden=5):
                import later
                return {"success": True, "sum": nearby.A + nearby.b() + later.C + D, "h": hidden}
        """)

        def run_and_get_sum():
            summary = run_on_ray({"trainers": "summation", "replicas": 2}).summary().to_pylist()[0]
            assert summary["final_h"] == 5
            return summary["final_sum"]

        try:
            assert run_and_get_sum() == 4321
            notebook["D"], notebook["nearby"].A = 5000, 2
            assert run_and_get_sum() == 5322
            write_module("later.py", "\nC = 400")
            assert run_and_get_sum() == 5422
        finally:
            del sys.modules["nearby"]

    def test_max_failures_stops_only_the_affected_search(self):
        run_notebook_cell("""
            @plugin.trainer
            def quadratic(seed, x=plugin.parameter(0.9, search=(-1, 1)), raises=False):
                assert not raises or x == 0.9
                return {"success": True, "error_evals": 1 + round(1000 * x * x)}
        """)
        trainers = {"name": "quadratic", "tune": True, "raises": [True, False]}
        search = {"trials": 12, "replicas": 4, "max_failures": 1}
        with pytest.raises(sweeps.Fault, match="fail"):
            run_on_ray({"trainers": trainers, "replicas": 4, "search": search})
        *defaults, tuned = sweeps.load("out").summary().to_pylist()
        assert [row["expected_cost"] for row in defaults if not row["raises"]] == [811]
        assert (tuned["tuned"], tuned["raises"], abs(tuned["x"]) < 0.4) == (True, False, True)
        assert plan_study("out/best.yaml", {}).study.cells[0].key == tuned["cell"]

    def test_search_counts_attempts_if_a_trainer_reports_no_counts(self):
        run_notebook_cell("""
            import random
            @plugin.trainer
            def bernoulli(seed, probability=plugin.parameter(0.2, search=(0.1, 1)), hidden=3):
                success = random.random() < probability
                return {"success": success, "curve": [(1, 2), (5, 0)] if success else None}
        """)
        search = {"trials": 6, "replicas": 10}
        results = run_on_ray(
            {"trainers": "bernoulli", "tune": True, "replicas": 20, "search": search}
        )
        default, tuned = results.summary().to_pylist()
        assert tuned["gain"] == pytest.approx(tuned["successes"] / default["successes"])
        assert tuned["gain"] > 1
        assert "goal" not in results.finding()
        with pytest.raises(sweeps.InputError, match="no learning figure"):  # too few have curves
            results.where(tuned=False).plot("learning")

    def test_replay_supports_python_and_compiled_trainers(self, capsys):
        run_notebook_cell("""
            import random
            @plugin.trainer
            def idle(seed):
                print("trainer output")
                return {"success": False}
            @plugin.trainer
            def with_curve(seed):
                return {"success": False, "curve": [(0, 2), (3, random.random())]}
            @plugin.trainer
            def descent(network):
                point = network.start
                while True:
                    point = point - 0.1 * network.gradient(point)
        """)
        trainers = ["idle", "with-curve", "descent", "rprop"]
        results = run_on_ray(
            {"problem": "node", "trainers": trainers, "replicas": 2, "max_evals": 4}
        )
        replays = results.replay(1)
        assert "trainer output" not in capsys.readouterr().out
        assert [(r.name, r.is_exact) for r in replays] == [(n, True) for n in trainers]
        assert (replays[2].path["weights"][0] == replays[3].path["weights"][0]).all()
        assert replays.get_records()[0]["error"] is None
        curves, contours = replays.plot()
        assert curves.axes[-1].get_xlabel().startswith("cost")
        assert [len(figure.legends[0].texts) for figure in (curves, contours)] == [3, 2]
        assert results.where(trainer="idle").replay(1).plot() == []

    def test_finding_skips_a_trainer_that_reports_no_error(self):
        run_notebook_cell("""
            @plugin.trainer
            def idle(seed):
                return {"success": False}
        """)
        study = {"problem": "xor", "trainers": ["idle", "rprop"], "replicas": 2, "max_evals": 2}
        assert "rprop ends nearest" in run_on_ray(study).finding()

    def test_replay_warns_if_a_trainer_ignores_its_seed(self):
        run_notebook_cell("""
            import os
            @plugin.trainer
            def unseeded(seed):
                return {"success": True, "error": os.getpid()}
        """)
        assert (
            "from its seed"
            in run_on_ray({"trainers": "unseeded", "replicas": 1}).replay(0).get_notes()[0]
        )

    def test_trainer_is_scored_on_data_by_its_weights(self):
        run_notebook_cell("""
            import numpy as np
            @plugin.trainer
            def least_squares(network, returns_weights=True):
                x, y = network.problem.x, network.problem.y
                fit = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y)[0]
                return {"weights": fit.ravel()} if returns_weights else {}
        """)
        study = {"problem": "friedman", "trainers": "least-squares", "hidden": 0, "replicas": 2}
        (row,) = run_on_ray(study).summary().to_pylist()
        assert row["test_score"] == pytest.approx(row["linear_test_score"], rel=0.01)
        with pytest.raises(sweeps.InputError, match="is a Python trainer"):
            sweeps.export("out")
        with pytest.raises(sweeps.Fault):
            run_on_ray(study | {"returns_weights": False})
        assert "must return its 'weights'" in Path("out/faults.log").read_text()

    def test_trainer_is_assigned_its_declared_cpus(self):
        run_notebook_cell("""
            @plugin.trainer(cpus=2)
            def two_cpus(seed):
                import threadpoolctl
                threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
                return {"success": True, "threads": threads}
        """)
        (row,) = run_on_ray({"trainers": "two-cpus", "replicas": 2}).summary().to_pylist()
        assert row["final_threads"] == min(2, os.cpu_count())

    def test_dry_run_stores_nothing(self):
        plan = plan_study(EXAMPLES / "annealing.yaml", {"replicas": 5})
        assert "3 cells and 15 replicas" in describe_cost(plan, Path("out"), None)
        assert not Path("out").exists()

    @pytest.mark.slow
    def test_hang_in_compiled_code_is_terminated(self):
        run_notebook_cell(FAULTY_TRAINER)
        with pytest.raises(sweeps.Fault, match="1 cell met a fault"):
            run_on_ray({"trainers": "faulty", "mode": ["freezes", "succeeds"], "replicas": 2})
        assert "more than its time_limit" in Path("out/faults.log").read_text()
        assert sweeps.load("out").summary()["replicas"].to_pylist() == [0, 2]
