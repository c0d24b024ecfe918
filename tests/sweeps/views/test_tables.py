"""The tables in every output format."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import pytest

import sweeps
from sweeps.study.loading import find_bundled_studies
from tests.sweeps.experiments.network.data.test_studies import build_reactor_frame
from tests.sweeps.helpers import run_test_study

LABELS = ["=SUM(A1)", "<script>a|b</script>", "[x] _%&$#{}~^\\"]


@pytest.fixture
def labeled_results():
    trainers = [{"name": "secant", "label": x, "growth": n + 1} for n, x in enumerate(LABELS)]
    return run_test_study({"problem": "node", "trainers": trainers, "description": "100% <b>"})


def test_text_has_columns_only_for_varying_settings():
    study = {"problem": "node", "trainers": ["rprop", "secant"], "growth": [2, 3], "seed": 4}
    heading, _, header, _, *lines = run_test_study(study).table().splitlines()
    assert heading == "node, goal 0.25 (sse), replicas 100"
    assert header.split()[:3] == ["trainer", "growth", "%"]
    assert [line.split()[0] for line in lines[:3]] == ["rprop", "secant", "secant"]


def test_each_problem_and_goal_has_separate_section():
    problems = [{"name": "node", "goal": [1, 2]}, {"name": "parity", "label": "odd", "hidden": 4}]
    text = run_test_study({"problem": problems, "trainers": "rprop", "replicas": 2}).table()
    assert [line for line in text.splitlines() if ", goal" in line] == [
        "node, goal 1 (sse), hidden 0, replicas 2",
        "node, goal 2 (sse), hidden 0, replicas 2",
        "odd, goal 1e-10 (sse), hidden 4, replicas 2",
    ]


@pytest.mark.parametrize("name", find_bundled_studies())
def test_bundled_studies_run_and_fit_a_narrow_terminal(name):
    has_search = "search:" in find_bundled_studies()[name].read_text()
    overrides = {"replicas": 2, "max_epochs": 3}
    overrides |= {"search.trials": 3, "search.repeats": 1} if has_search else {}
    overrides |= {"init_range": [0.2, 1]} if "large" in name else {}
    text = run_test_study(
        name, overrides=overrides | ({"hidden": 6} if "bayes-" in name else {})
    ).table(width=80)
    assert max(map(len, text.splitlines())) <= 80
    assert "Set for this run: replicas=2" in text


def test_json_is_strict_even_when_replicas_diverge():
    results = run_test_study(
        {"problem": "sincos", "trainers": "silva-almeida", "rate": [0.01, 1e100]}
    )
    finite, divergent = json.loads(results.table("json"), parse_constant=pytest.fail)
    assert finite == results.summary().to_pylist()[0]
    assert divergent["error_median"] is None


def test_csv_keeps_full_precision_and_escapes_formulas(labeled_results):
    rows = list(csv.DictReader(labeled_results.table("csv").splitlines()))
    assert [row["label"] for row in rows] == ["'=SUM(A1)", *LABELS[1:]]
    assert [float(row["success_low"]) for row in rows] == labeled_results.summary()[
        "success_low"
    ].to_pylist()


def test_markdown_escapes_labels(labeled_results):
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark").enable("table").render(labeled_results.table("markdown"))
    assert "<td>&lt;script&gt;a|b&lt;/script&gt;</td>" in html
    assert "<td>[x] _%&amp;$#{}~^\\</td>" in html
    assert "<b>" not in html


def compile_latex(latex):
    """Compile `latex` with pdflatex and return the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    Path("t.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{latex}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "t.tex"]
    process = subprocess.run(command, capture_output=True, check=True)
    return process.stdout.decode(errors="replace")


def test_latex_escapes_labels(labeled_results):
    latex = labeled_results.table("latex")
    assert r"{[}x] \_\%\&\$\#\{\}\textasciitilde{}\textasciicircum{}\textbackslash{}" in latex
    tabulars = (
        labeled_results.compare(),
        labeled_results.pivot("trainer"),
        labeled_results.compare().pivot("trainer"),
    )
    log = compile_latex("\n\n".join([latex, *(tabular.table("latex") for tabular in tabulars)]))
    assert "Output written on t.pdf" in log


def test_latex_uses_paper_layout():
    results = run_test_study({"problem": "node", "trainers": "rprop"})
    (row,) = results.summary().to_pylist()
    lines = results.table("latex").splitlines()
    header = lines.index(
        r"trainer & $\mu$ & $\sigma$ & min/max & $\mu$ & $\sigma$ & min/max & \% & cost \\"
    )
    gradients = "{grad_evals_mean:.1f} & {grad_evals_std:.1f} & {grad_evals_min}/{grad_evals_max}"
    assert lines[header + 2].startswith(f"rprop & {gradients.format(**row)} & ")
    assert f" & {100 * row['success_rate']:.1f} & " in lines[header + 2]


def test_latex_compiles_with_any_character_and_row_count():
    characters = "".join(
        filter(str.isprintable, map(chr, [*range(33, 0x250), *range(0x391, 0x3CA)]))
    )
    labels = [characters[i : i + 7] + "\u4e2d" for i in range(0, len(characters), 7)]
    trainers = [{"name": "secant", "label": x, "growth": n + 1} for n, x in enumerate(labels)]
    latex = run_test_study({"problem": "node", "trainers": trainers, "replicas": 1}).table("latex")
    assert latex.count("(continued)") == 1
    assert "Overfull \\vbox" not in compile_latex(latex)


def test_notebook_html_escapes_labels(labeled_results):
    for tabular in labeled_results, labeled_results.compare(), labeled_results.pivot("trainer"):
        assert "&lt;script&gt;a|b&lt;/script&gt;</t" in tabular._repr_html_()
        assert "<script" not in tabular._repr_html_()


def test_comparison_pivot_and_replay_tables_escape_labels(labeled_results):
    for tabular in (
        labeled_results.compare(),
        labeled_results.pivot("trainer"),
        labeled_results.replay(0),
    ):
        entries = [entry for row in csv.reader(tabular.table("csv").splitlines()) for entry in row]
        assert any(entry.startswith("'=SUM(A1)") for entry in entries)
        assert not any(entry.startswith("=") for entry in entries)
        assert LABELS[1] not in tabular.table("markdown")
        assert LABELS[1] in tabular.table()


def test_latex_comments_out_hints():
    results = run_test_study(
        {"problem": "xor", "trainers": ["lm", "rprop"]}, overrides={"replicas": 2}
    )
    uncommented = [line for line in results.table("latex").splitlines() if not line.startswith("%")]
    assert "ranked by expected seconds" in " ".join(uncommented)
    for hint in "where", "Set for this run":
        assert hint in results.table("latex")
        assert hint not in " ".join(uncommented)


@pytest.mark.parametrize("table_format", ["text", "latex", "html"])
def test_tables_combine_timed_tasks_and_tasks_without_goal(table_format):
    problems = ["node", {"name": "wine", "hidden": 3, "max_epochs": 5}]
    results = run_test_study({"problem": problems, "trainers": ["rprop", "lm"], "replicas": 5})
    assert "time" in results.table(table_format)
    assert "node" in results.compare().table(table_format)
    assert "wine" in results.pivot("problem").table(table_format)
    assert results.finding()


CSV_PROBLEM = {"data": "a/runs.csv", "target": "yield"}
SMALL_BUDGET = {"replicas": 2, "folds": 2, "max_epochs": 2}


@pytest.fixture
def csv_files():
    for directory, row_count in (("a", 120), ("b", 130)):
        Path(directory).mkdir()
        build_reactor_frame(row_count).to_csv(f"{directory}/runs.csv", index=False)


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({"target": "heat"}, ["runs.csv target=yield", "runs.csv target=heat"]),
        ({"ignore": ["time", "catalyst"]}, ["runs.csv", "runs.csv ignore=time+catalyst"]),
        ({"data": "b/runs.csv"}, ["a/runs.csv", "b/runs.csv"]),
    ],
)
def test_colliding_problem_names_are_qualified_by_differing_settings(csv_files, changes, names):
    results = run_test_study(
        {"problem": [CSV_PROBLEM, CSV_PROBLEM | changes], "trainers": "rprop"} | SMALL_BUDGET
    )
    assert [section.heading.split(", ")[0] for section in results.get_sections()] == names
    assert list(results.pivot("problem", "cv_score").get_records()[0])[1:] == [
        f"{name} cv_score" for name in names
    ]
    assert results.where(problem=names[1]).study.cells == results.study.cells[1:]
    with pytest.raises(sweeps.InputError) as raised:
        sweeps.export("out")
    assert [line.split(" on ")[1] for line in str(raised.value).splitlines()[1:]] == names


def test_equivalent_data_settings_form_one_problem(csv_files):
    trainer = {"name": "quickprop", "problem": CSV_PROBLEM | {"target": "Yield"}}
    summary = (
        run_test_study({"problem": CSV_PROBLEM, "trainers": ["rprop", trainer]} | SMALL_BUDGET)
        .summary()
        .to_pydict()
    )
    assert (summary["problem_label"], sorted(summary["rank"])) == ([None, None], [1, 2])


def test_different_data_frames_have_different_headings():
    problems = [
        {"data": build_reactor_frame(row_count), "target": "yield"} for row_count in (120, 130)
    ]
    first, second = run_test_study(
        {"problem": problems, "trainers": "rprop"} | SMALL_BUDGET
    ).get_sections()
    assert first.heading != second.heading
