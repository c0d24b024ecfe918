"""The HTML report and the figures."""

import html
import json
import shlex
import shutil
from pathlib import Path

import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

import lrtrain
import sweeps
from sweeps.study.loading import find_bundled_studies
from sweeps.views.figures.plot_kinds import KINDS
from sweeps.views.figures.styles import COLORS
from tests.sweeps.browser import open_browser_page
from tests.sweeps.helpers import read_result_tables, run_cli, run_test_study
from tests.sweeps.legibility import find_layout_errors

LABELS = ["<script>alert(1)</script>", "=SUM(A1)", "_%& $x^$ \\$"]
NODE_STUDY = {"problem": "node", "trainers": ["rprop", "secant"], "replicas": 30}
SEARCHED_TRAINER = {
    "name": "secant",
    "growth": {"low": 1.1, "high": 4},
    "init": {"choices": ["uniform", "normal"]},
}


def get_kinds(figures):
    return {figure.name.split("-")[0] for figure in figures}


def get_texts(figure):
    return {text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))}


def test_report_is_offline_fits_narrow_viewport_and_escapes_names():
    trainers = [{"name": "secant", "label": x, "growth": n + 1.5} for n, x in enumerate(LABELS)]
    study = NODE_STUDY | {
        "name": "<i>",
        "description": "</pre><script>x</script>",
        "trainers": trainers,
    }
    Path("odd.yaml").write_text(json.dumps(study))
    results = run_test_study("odd.yaml")
    process = run_cli("report", "out")
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith(results.finding())
    with open_browser_page(360) as (page, log):
        page.goto(uri := Path("out/report.html").absolute().as_uri())
        assert page.locator("h1").inner_text() == "<i>"
        assert page.locator("h1 + p").inner_text() == results.finding()
        assert page.locator("script, i").count() == 0
        assert set(LABELS) <= set(page.locator("td").all_inner_texts())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        sizes = page.evaluate("[...document.images].map(i => [i.naturalWidth, i.width])")
        assert len(sizes) == 4
        assert all(natural > 1000 and 300 < rendered <= 360 for natural, rendered in sizes)
    assert (log.errors, log.requests) == ([], [uri])
    for suffix, magic in (".png", b"\x89PNG"), (".pdf", b"%PDF"):
        files = list(Path("out/figures").glob(f"*{suffix}"))
        assert [file.read_bytes()[:4] for file in files] == [magic] * 4
    assert {"=SUM(A1)", "_%& \\$x^\\$ \\\\$"} <= get_texts(results.plot("solved")[0])


def test_report_command_reproduces_study():
    results = run_test_study("node", overrides={"replicas": 5, "init_range": [1, 2]})
    page = results.where(trainer="rprop", init_range=1).report("elsewhere").read_text()
    command = html.unescape(page.split('<pre id="command">')[1].split("</pre>")[0])
    assert run_cli(*shlex.split(command)[1:], "--no-track").returncode == 0
    assert read_result_tables(sweeps.load("results/node")) == read_result_tables(results)
    assert f"numba {results.analysis.store.manifest.versions['numba']}" in page


@pytest.mark.parametrize(
    ("study", "kinds"),
    [
        (
            NODE_STUDY | {"problem": ["node", "parity"], "max_evals": 200},
            {"profile", "ranking", "solved", "learning", "failures"},
        ),
        (
            {
                "problem": "node",
                "trainers": "secant",
                "init_range": {"from": 0.1, "to": 5, "count": 25},
                "growth": {"from": 1.1, "to": 3, "count": 20},
                "replicas": 5,
            },
            {"ranking", "sweep", "heatmap", "solved", "learning", "failures"},
        ),
        (
            NODE_STUDY | {"trainers": SEARCHED_TRAINER, "search": {"trials": 12}},
            {"ranking", "solved", "learning", "failures", "tuning", "budget", "search"},
        ),
        (
            {
                "problem": ["wine", "friedman"],
                "trainers": "lm-bayes",
                "hidden": 2,
                "max_epochs": 25,
            },
            {"ranking", "learning", "confusion", "predicted", "evidence"},
        ),
    ],
    ids=["problems", "500 cells", "search", "data"],
)
def test_plot_returns_applicable_kinds_without_layout_errors(study, kinds):
    figures = run_test_study(study).plot()
    assert get_kinds(figures) == kinds
    assert all(isinstance(figure, Figure) for figure in figures)
    assert [error for figure in figures for error in find_layout_errors(figure)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", find_bundled_studies())
def test_bundled_study_figures_have_no_layout_errors(name):
    uses_data = name.startswith(("bayes", "classify"))
    overrides = {"replicas": 2, "max_epochs": 22} if uses_data else {"replicas": 10}
    search = {"search.trials": 12, "search.replicas": 10}
    has_search = "search:" in find_bundled_studies()[name].read_text()
    figures = run_test_study(name, overrides=overrides | (search if has_search else {})).plot()
    assert [error for figure in figures for error in find_layout_errors(figure)] == []


def test_sweep_plot_matches_summary_rates_and_intervals():
    results = run_test_study(NODE_STUDY | {"init_range": [2, 0.5, 1]})
    (figure,) = results.plot("sweep")
    axes, expected = figure.axes[0], results.where(trainer="secant").summary().sort_by("init_range")
    assert (axes.get_ylabel(), figure.axes[-1].get_xlabel()) == ("success (%)", "init_range")
    assert list(axes.lines[1].get_xdata()) == [0.5, 1, 2]
    assert list(axes.lines[1].get_ydata()) == expected["success_rate"].to_pylist()
    band = set(axes.collections[1].get_paths()[0].vertices[:, 1])
    assert band == {*expected["success_low"].to_pylist(), *expected["success_high"].to_pylist()}
    (by_trainer,) = results.plot(pivot="trainer")
    assert {"rprop", "secant", "node, init_range 0.5"} <= get_texts(by_trainer)
    assert '<img width="550"' in results.plot("sweep")._repr_html_()


def test_single_point_series_is_visible_even_if_unlabeled():
    results = run_test_study(
        NODE_STUDY | {"trainers": "rprop", "init_range": [n / 4 for n in range(1, 9)]}
    )
    (figure,) = results.plot("sweep", "problem")
    axes, summary = figure.axes[0], results.summary().to_pydict()
    marked = [y for line in axes.lines if line.get_marker() != "None" for y in line.get_ydata()]
    assert "2 more" in get_texts(figure)
    assert sorted(marked) == sorted(summary["success_rate"])
    bars = [s for artist in axes.collections for s in getattr(artist, "get_segments", list)()]
    assert len([bar for bar in bars if len(bar) == 2]) == 6


def test_trainer_colors_are_unique_and_stable_across_figures_and_selections():
    trainers = [name for name in lrtrain.TRAINERS if name.endswith(("prop", "secant"))]
    results = run_test_study(NODE_STUDY | {"trainers": trainers})
    assert len(set(COLORS)) >= len(lrtrain.TRAINERS)
    for selection in results, results.where(trainer=trainers[-2:]):
        (solved,), (ranking,) = selection.plot("solved"), selection.plot("ranking")
        legend, axes = solved.legends[0], ranking.axes[0]
        artists = [*legend.legend_handles, *axes.lines]
        for text, artist in zip([*legend.texts, *axes.get_yticklabels()], artists, strict=True):
            assert artist.get_color() == COLORS[trainers.index(text.get_text())]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"trainers": "rprop"}, "rprop has no rival to compare with"),
        ({"replicas": 1}, "only one replica"),
        ({"goal": 0}, "no replica reached the goal"),
        ({"goal": [0, 0.01], "init_range": [1, 2]}, "No replica reached the goal on any of the 4"),
        ({"goal": 100}, "not significant"),
        ({"problem": "sincos", "trainers": "silva-almeida", "rate": 1e100}, "no replica reached"),
    ],
    ids=[
        "one cell",
        "one replica",
        "no success",
        "no success on any task",
        "initial success",
        "all diverge",
    ],
)
@pytest.mark.filterwarnings("error")
def test_report_explains_degenerate_study(changes, expected):
    results = run_test_study(NODE_STUDY | changes)
    assert expected in results.finding()
    assert results.finding() in html.unescape(results.report().read_text())
    assert json.loads(results.compare().table("json"))


def test_report_states_that_study_is_unfinished():
    run_test_study(NODE_STUDY)
    initial_parts = set(Path("out/replicas").iterdir())
    run_test_study(NODE_STUDY | {"trainers": ["rprop", "secant", "quickprop"], "replicas": 50})
    for part in set(Path("out/replicas").iterdir()) - initial_parts:
        part.unlink()
    assert "unfinished, with 60 of 150 replicas" in sweeps.load("out").report().read_text()
    Path("out/figures/mine.png").touch()
    for part in initial_parts:
        part.unlink()
    empty = sweeps.load("out")
    assert "no replica is stored yet" in empty.report().read_text()
    assert "no replica is stored yet" in empty.compare("rprop").table(width=80)
    assert [path.name for path in Path("out/figures").glob("*.p*")] == ["mine.png"]


def test_report_of_success_only_plugin_does_not_import_it():
    Path("mine.py").write_text(
        "import pathlib\nfrom lrtrain import plugin\n"
        f"pathlib.Path({str(Path('ran').absolute())!r}).touch()\n"
        "@plugin.trainer\ndef coin(seed, sides=2):\n"
        "    return {'success': seed % sides == 0, 'luck': -1.5}\n"
    )
    run_test_study({"trainers": "mine.py:coin", "sides": [2, 3, 9], "replicas": 30})
    Path("ran").unlink()
    process = run_cli("report", "out")
    assert "expected time" in process.stdout
    assert ">luck</th>" in Path("out/report.html").read_text()
    assert not Path("ran").exists()
    assert set(sweeps.load("out").summary()["expected_cost"].to_pylist()) == {None}


def test_report_renders_released_store():
    shutil.copytree(Path(__file__).parents[1] / "released/store-1", "old")
    assert "<img" in sweeps.load("old").report().read_text()


def test_plot_command_writes_one_kind_or_lists_available_kinds():
    run_test_study(NODE_STUDY)
    assert run_cli("plot", "out", "solved", "--out", "mine").returncode == 0
    assert sorted(path.name for path in Path("mine").iterdir()) == [
        "solved-node-goal-0.25.pdf",
        "solved-node-goal-0.25.png",
    ]
    assert (
        "they have ranking, solved, learning, failures" in run_cli("plot", "out", "search").stderr
    )
    assert all(kind in run_cli("plot", "--help").stdout for kind in KINDS)


@pytest.mark.skipif(
    "Droid Sans Fallback" not in font_manager.get_font_names(), reason="needs a Chinese font"
)
def test_cjk_labels_use_fallback_font():
    trainers = ["rprop", {"name": "quickprop", "label": "収率データ"}]
    (figure,) = run_test_study({"problem": "node", "trainers": trainers, "replicas": 5}).plot(
        "ranking"
    )
    figure.save(Path())
    content = Path(f"{figure.name}.pdf").read_bytes()
    assert b"DroidSansFallback" in content
    assert b"LastResort" not in content
