from pathlib import Path

import pytest

from lrtrain import InputError
from sweeps.study.loading import plan_study

PLUGIN = """
from lrtrain import plugin

@plugin.trainer
def climb(seed, function="sphere", maximize=False):
    return {"success": True}

@plugin.trainer
def descend(seed):
    return {"test_loss": 1.0}
"""


def get_metric(problem, trainers, **keys):
    Path("p.py").write_text(PLUGIN)
    study = {"trainers": trainers} | ({"problem": problem} if problem else {})
    (metric,) = plan_study(study | keys, {}).study.objective.metrics
    return metric.numerator, metric.denominator, metric.transform


@pytest.mark.parametrize(
    ("problem", "trainer", "keys", "expected"),
    [
        ("xor", "rprop", {"maximize": "success_rate"}, ("success", None, "identity")),
        ("xor", "rprop", {"minimize": "expected_cost"}, ("weighted_evals", "success", "identity")),
        ("xor", "rprop", {"minimize": "epochs"}, ("epochs", None, "identity")),
        ("xor", "rprop", {"minimize": "error"}, ("error", None, "log")),
        ("xor", "lm-bayes", {"minimize": "final_gamma"}, ("final_gamma", None, "identity")),
        ("wine", "lm", {"minimize": "cv_error"}, ("cv_score", None, "complement")),
        ("wine", "lm", {"maximize": "cv_score"}, ("cv_score", None, "identity")),
        (None, "p.py:descend", {"minimize": "error"}, ("error", None, "identity")),
        (None, "p.py:descend", {"minimize": "test_loss"}, ("final_test_loss", None, "identity")),
    ],
)
def test_names_map_to_metrics(problem, trainer, keys, expected):
    assert get_metric(problem, trainer, **keys) == expected


@pytest.mark.parametrize(
    ("problem", "trainers", "name", "message"),
    [
        ("xor", "rprop", "epoch", "minimize: for rprop, unknown metric 'epoch'.*'epochs'"),
        ("xor", ["lm-bayes", "lm"], "final_gamma", "for lm, unknown metric"),
        ("xor", "rprop", "cv_error", "needs data with folds"),
        ("xor", "rprop", "misclassified", "needs goal_metric: misclassified"),
        ("xor", ["rprop", "lm"], "expected_cost", "different units.*expected_seconds"),
        ("wine", "lm", "expected_cost", "needs a goal"),
        ("wine", "lm", "test_score", "measured on the test rows"),
        ("wine", "lm", "cv_score", "is an accuracy"),
    ],
)
def test_unavailable_metrics_are_rejected(problem, trainers, name, message):
    with pytest.raises(InputError, match=message):
        get_metric(problem, trainers, minimize=name)


def test_plugin_keeps_parameters_that_are_named_like_newer_keys():
    Path("p.py").write_text(PLUGIN)
    study = {"trainers": "p.py:climb", "function": ["sphere", "ackley"], "maximize": True}
    planned = plan_study(study, {}).study
    assert planned.objective is None
    assert [cell.settings["maximize"] for cell in planned.cells] == [True, True]
