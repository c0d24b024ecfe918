"""Check the examples, commands and links of the README and the manual."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import sweeps
from sweeps.cli.main import build_parser
from sweeps.study.loading import plan_study
from tests.plugins import isolate_registries  # noqa: F401
from tests.sweeps.helpers import run_cli

ROOT = Path(__file__).parents[1]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def get_code_blocks(page, language):
    """Return the contents of the fenced blocks of `language` in `page`."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def collect_examples(language):
    """Return one pytest parameter for each block of `language` in any page."""
    return [
        pytest.param(code, id=page.stem)
        for page in PAGES
        for code in get_code_blocks(page, language)
    ]


def parse_commands(page):
    """Return the arguments of each `sweeps` command in the shell blocks of `page`."""
    script = "".join(get_code_blocks(page, "sh")).replace("\\\n", "")
    lines = re.findall(r"^sweeps (.*?)(?: > .*)?$", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def run_commands(page, pattern, *settings):
    """Run the commands of `page` whose path matches `pattern`, with `settings` as overrides."""
    commands = [c for c in parse_commands(page) if re.search(pattern, " ".join(c[1:2]))]
    assert commands
    for command in commands:
        if command[0] in ("run", "fit"):
            command += ["--no-track", *(f"--set={setting}" for setting in settings)]
        process = run_cli(*command)
        assert process.returncode == 0, process.stderr


def get_anchors(page):
    """Return the URL fragment of each heading in `page`."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_reference_matches_declarations():
    script = runpy.run_path(str(ROOT / "scripts/reference.py"))
    expected = script["render_reference"]()
    assert script["REFERENCE_PATH"].read_text() == expected, "run scripts/reference.py"


@pytest.mark.parametrize("code", collect_examples("python"))
def test_python_examples_run_and_print(code, capsys):
    if source_header := re.match(r"# (examples/.*)\n", code):
        assert code[source_header.end() :] in (ROOT / source_header[1]).read_text()
        return
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("text", collect_examples("yaml"))
def test_example_studies_are_valid(text):
    shutil.copytree(ROOT / "examples", "examples")
    study = Path("study.yaml")
    if source_header := re.match(r"# (examples/.*)\n", text):
        study = Path(source_header[1])
        assert text[source_header.end() :] == study.read_text()
    study.write_text(text)
    plan = plan_study(study, {})
    assert plan.study.cells or plan.searches


@pytest.mark.parametrize("page", list(filter(parse_commands, PAGES)), ids=lambda page: page.stem)
def test_commands_use_only_existing_options(page):
    for command in parse_commands(page):
        assert build_parser().parse_known_args(command)[1] == []


@pytest.mark.parametrize("page", [README, TUTORIAL], ids=lambda page: page.stem)
def test_knapsack_commands_run(page):
    shutil.copytree(ROOT / "examples", "examples")
    run_commands(page, "knapsack", "search.trials=4")
    assert Path("results/knapsack/report.html").exists()


def test_readme_model_commands_run():
    Path("runs.csv").write_text("heat,yield\n" + "".join(f"{n},{n**0.5}\n" for n in range(30)))
    Path("new.csv").write_text("heat\n16\n")
    run_commands(README, "runs|yield", "replicas=5")
    predicted = sweeps.load_model("yield.npz").predict("new.csv")["yield"]
    assert predicted.to_pylist() == pytest.approx([4], abs=0.2)


def test_tutorial_rule_commands_run():
    shutil.copytree(ROOT / "examples", "examples")
    study = Path("examples/comparison.yaml")
    text = study.read_text().replace("trials: 30", "trials: 2, replicas: 4")
    study.write_text(text.replace("repeats: 5", "repeats: 2"))
    run_commands(TUTORIAL, "rule|comparison", "replicas=5", "problem=parity")
    assert list(Path("results/comparison/figures").glob("*.pdf"))


@pytest.mark.slow
def test_tutorial_results_match_its_text():
    shutil.copytree(ROOT / "examples", "examples")
    run_commands(TUTORIAL, "rule|comparison")
    page = TUTORIAL.read_text()
    summary = sweeps.load("results/rule").summary().to_pandas()
    for problem, costs in summary.groupby("problem").expected_cost:
        assert f"| `{problem}` | {' | '.join(f'{cost:.0f}' for cost in costs)} |" in page
    comparison = sweeps.load("results/comparison").where(tuned=True).compare(baseline="steady")
    rows = comparison.rows().to_pandas().query("name == 'auto tuned'").set_index("problem")
    is_better = rows.verdict.fillna("").str.startswith("better")
    assert set(rows.index[is_better]) == {"parity", "texture", "encoder"}
    assert 5 < 1 / rows.ratio["parity"] < 20


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / target if target else page
        assert target_path.exists()
        if anchor:
            assert get_anchors(target_path).count(anchor) == 1, f"{target}#{anchor}"


def test_readme_links_to_every_page():
    for page in ROOT.glob("docs/*.md"):
        assert f"](docs/{page.name})" in README.read_text()
