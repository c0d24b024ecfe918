"""The figures and the report of studies in the user's own metrics."""

import html
import re
from pathlib import Path

import numpy as np
import pytest

import sweeps
from tests.sweeps.browser import open_browser_page
from tests.sweeps.helpers import run_test_study
from tests.sweeps.legibility import find_layout_errors
from tests.sweeps.views.test_report import get_kinds, get_texts

MODEL = """
import math, random

def fit(lr=0.1, width=64, optimizer="adam", momentum=0.5, seed=0, problem=None, report=None):
    if lr > 0.4:
        raise FloatingPointError("<b>diverged</b>")
    rng = random.Random(seed + width)
    miss = (math.log10(lr) + 2.3) ** 2 / 30 + 3 / width
    for epoch in range(rng.randint(3, 6)):
        report(epoch, loss=miss + 0.1**epoch)
    return {"reward": 0.2 - miss + rng.gauss(0, 0.01), "loss": miss**4, "latency": width / 40}

def fit_without_defaults(lr, width, seed):
    return fit(lr, width, seed=seed, report=lambda *_, **__: None)

def echo(config):
    return {"$x_^$" + "m" * 240: len(str(config))}
"""
RANGES = {"lr": {"low": 1e-5, "high": 1, "log": True}, "width": {"low": 32, "high": 512}}
NETWORK_WORDS = r"standalone|\bstarts?\b|network|solved"


@pytest.fixture(autouse=True)
def write_model():
    Path("model.py").write_text(MODEL)


def run_model(function="fit", **keys):
    """Return the results of a study of `function`, even if some of its runs fail."""
    try:
        return run_test_study({"function": f"model.py:{function}", "replicas": 3} | keys)
    except sweeps.Fault:
        return sweeps.load("out")


def draw_checked_figures(results):
    """Return the figures of `results` by kind. They must be legible, and mention no network."""
    figures = results.plot()
    assert [error for figure in figures for error in find_layout_errors(figure)] == []
    texts = {text for figure in figures for text in [figure.caption, *get_texts(figure)]}
    assert [text for text in texts if re.search(NETWORK_WORDS, text)] == []
    return {kind: [f for f in figures if f.name.startswith(kind)] for kind in get_kinds(figures)}


def test_grid_figures_show_objective_bounds_and_cells_that_cannot_win():
    parameters = {"lr": [1e-4, 1e-2, 0.5], "width": [32, 128, 512]}
    results = run_model(parameters=parameters, maximize="reward", constraints=["latency <= 5"])
    figures = draw_checked_figures(results)
    assert figures.keys() == {"ranking", "sweep", "heatmap", "learning"}
    (ranking,) = figures["ranking"]
    assert {"has failed runs", "violates a constraint", "latency\n(<= 5)"} <= get_texts(ranking)
    axes, best = ranking.axes[0], results.where(lr=0.01, width=128).summary().to_pylist()[0]
    assert (axes.get_xlabel(), axes.get_xscale()) == ("reward\n(higher is better)", "linear")
    assert axes.lines[0].get_xdata() == [best["reward_mean"]]
    interval = axes.collections[0].get_segments()[0][:, 0]
    assert interval.tolist() == [best["reward_low"], best["reward_high"]]


def test_grid_without_objective_has_a_figure_for_each_metric_and_problem():
    results = run_model(parameters={"lr": [1e-5, 1e-2], "width": 512}, problem=["a", "b"])
    figures = results.plot("ranking")
    scales = {
        (f.name.split("-")[1], f.axes[0].get_xlabel()): f.axes[0].get_xscale() for f in figures
    }
    assert len(scales) == 8
    assert (scales["a", "loss"], scales["b", "reward"]) == ("log", "linear")
    assert "Best" not in figures[0].caption


def test_search_figures_and_report_show_winner_and_failed_trials():
    conditional = {
        "optimizer": {"choices": ["adam", "sgd"]},
        "momentum": {"low": 0.0, "high": 1.0, "when": {"optimizer": "sgd"}},
    }
    results = run_model(
        parameters=RANGES | conditional,
        maximize="reward",
        constraints=["latency <= 8"],
        search={"trials": 16, "initial_trials": [{"lr": 0.9}, {"lr": 0.01, "width": 500}]},
    )
    figures = draw_checked_figures(results)
    assert figures.keys() == {"ranking", "learning", "tuning", "budget", "search"}
    (search,), (record,) = figures["search"], results.study.searches
    assert {"failed", "infeasible", "defaults", "winner"} <= get_texts(search)
    active_count = sum("momentum" in trial.values for trial in record.trials)
    assert f"momentum\n(active in {active_count} of 16 trials)" in get_texts(search)
    assert (np.diff(search.axes[0].lines[0].get_ydata()) >= 0).all()
    assert f"winner (trial {record.winner})" in get_texts(figures["learning"][-1])
    with open_browser_page(390) as (page, log):
        page.goto(results.report().as_uri())
        parameters = page.locator("details", has_text="Best parameters").inner_text()
        assert all(f"{name}\t{value}" in parameters for name, value in results.best_params.items())
        failure = page.locator("#failed-runs + details tbody tr").first.locator("td")
        *_, reason, location = failure.all_inner_texts()
        assert reason == "FloatingPointError: <b>diverged</b>"
        assert reason in Path("out", location).read_text()
        assert not re.search(NETWORK_WORDS, page.locator("body").inner_text())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert log.errors == []


def test_pareto_figure_shows_confirmed_front_without_baseline():
    results = run_model(
        "fit_without_defaults",
        parameters=RANGES,
        maximize="reward",
        minimize="latency",
        search={"trials": 12},
    )
    figures = draw_checked_figures(results)
    assert "tuning" not in figures
    assert all("defaults" not in get_texts(figure) for figure in figures["search"])
    (figure,) = figures["pareto"]
    assert {"trial", "confirmed front"} <= get_texts(figure)
    front = results.get_pareto_front().to_pydict()
    expected = sorted(zip(front["reward_mean"], front["latency_mean"], strict=True))
    assert expected in [sorted(map(tuple, line.get_xydata())) for line in figure.axes[0].lines]


def test_three_objectives_have_a_panel_for_each_pair():
    parameters = {"width": [32, 64], "lr": [0.01, 0.1]}
    results = run_model(parameters=parameters, maximize="reward", minimize=["latency", "loss"])
    (figure,) = results.plot("pareto")
    assert (len(figure.axes), find_layout_errors(figure)) == (3, [])


def test_report_of_search_without_any_cell_shows_its_failures():
    search = {"trials": 6, "max_failures": 3}
    parameters = {"lr": {"low": 0.5, "high": 1.0}, "width": 8}
    results = run_model(
        "fit_without_defaults", parameters=parameters, minimize="loss", search=search
    )
    assert not results.study.cells
    assert draw_checked_figures(results).keys() == {"search"}
    assert "FloatingPointError: <b>diverged</b>" in html.unescape(results.report().read_text())


def test_long_names_with_mathtext_stay_legible_text():
    parameters = {"a_" + "p" * 300: [0, 1e-4, 1e-2, 1], "b": ["$\\x$", "y" * 300]}
    results = run_model("echo", parameters=parameters, minimize="$x_^$" + "m" * 240)
    assert draw_checked_figures(results).keys() == {"ranking", "sweep", "heatmap"}


def test_network_under_objective_is_drawn_in_that_metric():
    study = {"problem": "node", "trainers": ["rprop", "secant"], "replicas": 20}
    figures = run_test_study(study | {"minimize": "epochs"}).plot()
    assert get_kinds(figures) == {"ranking", "learning"}
    assert figures[0].axes[0].get_xlabel() == "epochs\n(lower is better)"
