from pathlib import Path

import pytest

from sweeps.api.dry_run import count_study_runs, describe_cost
from sweeps.study.loading import plan_study
from tests.sweeps.helpers import read_stored_pairs, run_test_study

FUNCTIONS = """
import random

def noisy(seed, problem=None, x=0.9):
    return {"loss": (x - 0.3) ** 2 + random.Random(f"{seed} {x}").gauss(0, 0.01), "size": 1 - x}

def exact(x):
    return {"loss": (x - 0.3) ** 2, "size": 1 - x}
"""
FUNCTION = {"function": "model.py:noisy", "parameters": {"x": {"low": 0.0, "high": 1.0}}}
FUNCTION |= {"minimize": "loss", "replicas": 3}
EXACT = FUNCTION | {"function": "model.py:exact"}
NETWORK = {"problem": "encoder", "trainers": "rprop", "tune": True, "replicas": 20}


@pytest.fixture(autouse=True)
def write_functions():
    Path("model.py").write_text(FUNCTIONS)


def count_stored_runs(study):
    results = run_test_study(study)
    keys = [key for key, _ in read_stored_pairs(results.folder)]
    reported = {cell.key for cell in results.study.cells}
    reported |= {k for s in results.study.searches for ks in s.winner_keys.values() for k in ks}
    return {"total": len(keys), "confirmation": sum(key in reported for key in keys)}


@pytest.mark.parametrize(
    "study",
    [
        FUNCTION | {"search": {"trials": 9}},
        FUNCTION | {"search": {"trials": 9, "sampler": "tpe"}},
        FUNCTION | {"search": {"max_runs": 30, "repeats": 2}},
        FUNCTION | {"problem": ["a", "b"], "search": {"trials": 3, "test_problems": "c"}},
        EXACT | {"parameters": {"x": {"choices": [0.1, 0.2, 0.5]}}},
        EXACT | {"minimize": ["loss", "size"], "search": {"trials": 6}},
        NETWORK | {"trainers": ["rprop", "quickprop"], "search": {"trials": 6, "replicas": 8}},
        NETWORK | {"search": {"max_runs": 300}},
        NETWORK | {"search": {"max_runs": 300, "sampler": "tpe"}},
    ],
)
def test_bounds_contain_the_runs_of_a_real_study(study):
    bounds = count_study_runs(plan_study(study, {}))
    for phase, count in count_stored_runs(study).items():
        assert bounds[phase].low <= count <= bounds[phase].high, phase


def test_count_is_exact_where_no_result_can_change_it():
    study = EXACT | {"search": {"trials": 1, "race": False, "replicas": 2}}
    study |= {"minimize": ["loss", "size"]}
    assert count_stored_runs(study)["total"] == 5
    description = describe_cost(plan_study(study, {}), Path("out"), 1)
    assert "1 search, 1 trial: 5 runs (trials 2, confirmation 3)." in description


def test_description_has_the_repeats_and_each_phase():
    search = {"trials": 10, "replicas": 8, "race": False, "sampler": "random"}
    study = NETWORK | {"trainers": ["rprop", "quickprop"], "search": search}
    assert describe_cost(plan_study(study, {}), Path("out"), 1).startswith(
        "unnamed: 2 searches of 5 repeats, 10 trials each: 2,440 to 2,640 runs "
        "(trials 800, finalists 1,600, confirmation 40 to 240).\nTime: about"
    )


def test_search_that_only_a_timeout_ends_has_no_total():
    study = FUNCTION | {"search": {"timeout": "1h"}}
    assert "as many runs as fit" in describe_cost(plan_study(study, {}), Path("out"), 1)
