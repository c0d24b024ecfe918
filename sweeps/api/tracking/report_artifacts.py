"""The files attached to a study's run: its report, its table, and figures that MLflow lacks."""

from sweeps.api.results import Results
from sweeps.store.schemas import REPORT
from sweeps.views.figures.canvas import draw_plots
from sweeps.views.figures.plot_kinds import KINDS, list_plots, select_for_report
from sweeps.views.report import render_page

_LINKED_KINDS = ("pareto", "search", "sweep")


def render_artifacts(results: Results) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return the files of `results` by name, and the names of those to link to, by title."""
    analysis = results.analysis
    texts = {"table.txt": results.table(), "table.csv": results.table("csv")}
    texts[REPORT] = render_page(analysis)
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    links = {"Report": REPORT}
    for kind in _LINKED_KINDS:
        for figure in draw_plots(select_for_report(kind, list_plots(analysis, kind))[:1]):
            files[f"{kind}.png"] = figure.render_png()
            links[f"Figure: {KINDS[kind].heading}"] = f"{kind}.png"
    return files, links
