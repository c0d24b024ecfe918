"""MLflow's real UI in a browser, and its server as a tracking server. They share one server."""

import html
import socket
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest

import sweeps
from tests.sweeps.api.tracking.helpers import (
    STUDY,
    create_client,
    fetch_runs,
    fetch_statuses,
    serve_ui,
    write_function_study,
)
from tests.sweeps.api.tracking.slow_proxy import start_slow_proxy
from tests.sweeps.browser import open_browser_page
from tests.sweeps.helpers import COMMAND, run_test_study, start_process, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Yield the directory and the opening page of a UI, for results that were tracked and moved."""
    directory = tmp_path_factory.mktemp("odd name %41?#")
    (directory / "original").mkdir()
    with chdir(directory / "original"):
        run_test_study({"name": "older", "problem": "node", "trainers": "quickprop"}, out=None)
        sweeps.sync(run_test_study(STUDY, out=None).folder)
    (directory / "original/results").rename(directory / "results")
    with chdir(directory), serve_ui() as address:
        yield directory, address

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", get_port(address))) != 0

    wait_until(is_closed)  # the server's worker exits shortly after the command


@pytest.fixture(scope="module")
def page():
    with open_browser_page(1800) as (page, log):
        yield page
    assert [url for url in log.requests if not url.startswith("http://127.0.0.1:")] == []


@pytest.fixture
def address(server, monkeypatch):
    monkeypatch.chdir(server[0])
    return server[1]


def get_origin(address):
    return address.split("/#")[0]


def get_port(address):
    return int(get_origin(address).rpartition(":")[2])


def open_study(page, address, name):
    """Open the study `name` from the list of experiments, as a user would."""
    page.goto(f"{get_origin(address)}/#/experiments")
    page.reload()
    page.get_by_role("link", name=name, exact=True).click()


@contextmanager
def open_link(page, name):
    """Yield the new tab in which MLflow opens the link `name` of the description on `page`."""
    with page.expect_popup() as popup:
        page.get_by_role("link", name=name, exact=True).click()
    with popup.value as tab:
        tab.set_default_timeout(60_000)
        yield tab


def read_rows(page, column):
    """Return each row's text by column id, from the top, once `column` and the rows are shown."""
    page.get_by_role("columnheader").get_by_text(column, exact=True).wait_for()
    page.locator(".ag-row a").first.wait_for()
    script = """cells => cells.map(cell => [
        +cell.closest('.ag-row').getAttribute('row-index'),
        cell.getAttribute('col-id'),
        cell.innerText,
    ])"""
    rows = {}
    for index, key, text in page.locator(".ag-row .ag-cell").evaluate_all(script):
        visible_text = text.strip().rpartition("\n")[2]  # a hidden label names a run's color
        rows.setdefault(index, {})[key.split(".", 1)[-1].strip("`")] = visible_text
    return [rows[index] for index in sorted(rows)]


def test_opening_view_survives_reload_and_navigation(page, address):
    results = sweeps.load("results/toy")
    expected = ["toy", *(row["name"] for row in results.compare().get_records())]
    page.goto(address)
    assert [row["Run Name"] for row in read_rows(page, "success_rate")] == expected
    page.reload()
    read_rows(page, "success_rate")
    page.get_by_role("link", name="rprop", exact=True).click()
    page.get_by_text("Run ID").first.wait_for()
    page.go_back()
    assert [row["Run Name"] for row in read_rows(page, "expected_cost")] == expected

    page.goto(address.replace("?", "?compareRunsMode=CHART&"))
    page.reload()
    page.locator(".scatterlayer .js-line").nth(2).wait_for()
    page.locator(".parcoords .dimension").get_by_text("success_rate").wait_for()


def test_report_is_one_click_away_and_its_links_work(page, address):
    finding = sweeps.load("results/toy").finding()
    open_study(page, address, "toy")
    page.get_by_text(finding).wait_for()
    with open_link(page, "Report") as tab:
        report = tab.frame_locator("iframe")
        assert report.locator("#finding").inner_text() == finding
        report.get_by_role("navigation").get_by_text("To repeat it").click()
        wait_until(lambda: report.locator("html").evaluate("element => element.scrollTop") > 0)
    assert html.unescape(fetch_runs()["toy"].data.tags["mlflow.note.content"]) == finding


def test_running_search_shows_its_trials_and_then_its_winner(page, address):
    search = {"trials": 5, "concurrency": 1, "initial_trials": [{"x": 2.5}, {"x": 100.0}]}
    study = write_function_study({"low": 0.0, "high": 100.0}, "live", search=search)
    with start_process(*COMMAND, "run", study) as process:
        wait_until(lambda: sum(name.startswith("trial") for name in fetch_runs(name="live")) == 2)
        open_study(page, address, "live")
        page.get_by_text("Running: 2 of 5 trials").wait_for()
        assert "9.75" in [row["trial/accuracy"] for row in read_rows(page, "trial/accuracy")]
        Path("resume").touch()
        assert process.wait() == 0
    page.reload()
    best_x = str(sweeps.load("results/live").best_params["x"])
    tuned = read_rows(page, "gain")[1]
    assert (tuned["Run Name"], tuned["x"]) == ("fit tuned", best_x)
    assert float(tuned["gain"]) > 0

    with open_link(page, "View: trials") as tab:
        for _ in range(2):
            wait_until(lambda: len(read_rows(tab, "trial/accuracy")) == 5)
            winner = read_rows(tab, "trial/accuracy")[0]
            assert ("(winner)" in winner["Run Name"], winner["x"]) == (True, best_x)
            tab.reload()


def test_server_receives_the_runs_and_the_report(server, monkeypatch):
    uri = get_origin(server[1])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    run_test_study(STUDY | {"name": "remote"}, track=True)
    assert not Path("results").exists()
    assert list(fetch_statuses(uri, "remote").values()) == ["FINISHED"] * 4
    run_id = fetch_runs(uri, "remote")["remote"].info.run_id
    wait_until(lambda: "report.html" in [f.path for f in create_client(uri).list_artifacts(run_id)])


@pytest.mark.slow
def test_timed_out_sync_is_completed_without_duplicates(server, monkeypatch, capsys):
    uri, temporary_directory = get_origin(server[1]), Path("tmp").absolute()
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    with start_slow_proxy(get_port(uri), 0.2) as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        run_test_study(STUDY | {"name": "slow", "growth": list(range(1, 51))}, track=True)
    warning = capsys.readouterr().err
    assert warning.count("of 52 runs: the sync timed out. To finish: sweeps sync") == 1
    assert len(fetch_runs(uri, "slow")) < 52
    assert not any(path.is_dir() for path in temporary_directory.iterdir())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    sweeps.sync("out")
    assert list(fetch_statuses(uri, "slow").values()) == ["FINISHED"] * 52
