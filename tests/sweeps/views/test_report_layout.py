"""The report in a browser: on a phone, on a laptop, and inside MLflow's artifact viewer."""

import pytest

from tests.sweeps.browser import open_browser_page
from tests.sweeps.helpers import run_test_study

RANGE_STUDY = {
    "problem": "parity",
    "trainers": ["rprop", "quickprop", "global-silva-almeida"],
    "init_range": [0.2, 0.4, 0.6, 0.8, 1, 1.5, 2, 3, 4, 6, 8],
    "replicas": 30,
}
FIND_CUT_ENTRIES = """[...document.querySelectorAll("td")]
    .filter(td => td.checkVisibility() && td.getBoundingClientRect().right > innerWidth - 15)
    .map(td => td.textContent)"""
FIND_SCROLLING_TABLES = """[...document.querySelectorAll(".scroll")]
    .filter(div => div.scrollHeight > div.clientHeight + 1).length"""


@pytest.fixture
def results():
    return run_test_study(RANGE_STUDY)


def test_report_of_range_study_is_legible_on_phone_laptop_and_in_sandboxed_frame(results):
    path = results.report(pivot="init_range")
    with open_browser_page(390) as (page, log):
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.evaluate(FIND_CUT_ENTRIES) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        summary = page.locator("details", has=page.locator("[data-group='gradient evals']"))
        row = results.summary().to_pylist()[-1]
        expected = [row["trainer"], "8", f"{100 * row['success_rate']:.1f}"]
        visible = summary.locator("tbody tr").last.locator("td:visible").all_inner_texts()
        assert [text.rstrip("*=") for text in visible] == [*expected, f"{row['expected_cost']:.0f}"]
        summary.get_by_label("All columns").check()
        assert summary.locator("tbody tr").last.locator("td:visible").count() > len(visible)

        page.set_viewport_size({"width": 1366, "height": 768})
        page.reload()
        assert page.evaluate(FIND_SCROLLING_TABLES) == 0
        answer = page.locator("#finding + details")
        assert "init_range" in answer.locator("summary").inner_text()
        assert sum(map(answer.bounding_box().get, ("y", "height"))) < 768

        page.goto("about:blank")
        page.set_content('<iframe sandbox="allow-scripts" width="900" height="500"></iframe>')
        page.evaluate(
            """html => document.querySelector("iframe").src =
                URL.createObjectURL(new Blob([html], {type: "text/html"}))""",
            path.read_text(),
        )
        frame = page.frame_locator("iframe")
        frame.get_by_role("link", name="Paired tests").click()
        assert abs(frame.locator("#tests").evaluate("h => h.getBoundingClientRect().top")) < 2
    assert log.errors == []


def test_sweep_figure_marks_each_best_value_and_tied_span(results):
    (figure,) = results.plot("sweep")
    strip = figure.axes[-1]
    names = [label.get_text() for label in strip.get_yticklabels()]
    spans = [segment[:, 0].tolist() for segment in strip.collections[0].get_segments()]
    drawn = {
        name: [*line.get_xdata(), *span]
        for name, line, span in zip(names, strip.lines, spans, strict=True)
    }
    rows = results.find_optimum("init_range").to_pylist()
    assert drawn == {r["trainer"]: [r["best"], r["tied_low"], r["tied_high"]] for r in rows}
