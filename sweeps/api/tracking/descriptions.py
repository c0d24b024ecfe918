"""The Markdown that MLflow shows above an experiment's runs, and links to its pages."""

import re

from sweeps.api.tracking.saved_views import SavedView

_QUERY = "workflowType=machine_learning"  # without it, MLflow opens its pages for language models
EXPERIMENTS_PAGE = f"#/experiments?{_QUERY}"


def format_runs_page(experiment_id: str, view_key: str | None = None) -> str:
    """Return the URL fragment of the runs of `experiment_id`, in the saved view `view_key`."""
    page = f"#/experiments/{experiment_id}/runs?{_QUERY}"
    return f"{page}&viewStateShareKey={view_key}" if view_key else page


def escape_description(text: str) -> str:
    """Return `text` as literal Markdown. MLflow would show the backslash of an escaped `<`."""
    return re.sub(r"[\\`*\[\]<>|&$~#@]|(?<!\w)_|_(?!\w)", lambda m: f"&#{ord(m[0])};", text)


def format_description(
    experiment_id: str, run_id: str, artifacts: dict[str, str], views: list[SavedView], summary: str
) -> str:
    """Return links for `experiment_id`, followed by the Markdown `summary`.

    They lead to the `artifacts` of `run_id`, which are file names by title, and to its `views`.
    """
    run_page = f"#/experiments/{experiment_id}/runs/{run_id}"
    links = {title: f"{run_page}/artifacts/{name}?{_QUERY}" for title, name in artifacts.items()}
    links |= {f"View: {view.title}": format_runs_page(experiment_id, view.key) for view in views}
    line = " · ".join(f"[{escape_description(title)}]({url})" for title, url in links.items())
    return f"{line} — {summary}"  # only the first line shows until it is expanded
