"""The package as a user installs it: in a new environment, with no constraints."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SMOKE_TEST_SCRIPT = """
sweeps run font >font.txt
sweeps run node --ray --no-track
sweeps fit runs.csv --target yield --model yield.npz --out fitted --no-track
sweeps predict yield.npz new.csv >predicted.csv
sweeps report results/font
sweeps report fitted
python -c 'import sweeps; print(sweeps.__file__)' >module.txt
"""


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def build_wheel():
    run_uv("build", "--wheel", "--python", sys.executable, "--out-dir", "dist", ROOT)
    return next(Path("dist").glob("*.whl"))


@pytest.mark.parametrize(
    "get_source",
    [build_wheel, pytest.param(lambda: f"git+{ROOT.as_uri()}", marks=pytest.mark.slow)],
    ids=["wheel", "git"],
)
def test_installed_package_runs_outside_the_checkout_and_never_writes_to_itself(get_source):
    venv = Path("venv").absolute()
    run_uv("venv", "--python", sys.executable, venv)
    run_uv("pip", "install", "--python", venv, "--compile-bytecode", get_source())
    installed_paths = sorted(venv.rglob("*"))
    Path("runs.csv").write_text("heat,yield\n" + "".join(f"{n},{n**0.5}\n" for n in range(30)))
    Path("new.csv").write_text("heat\n16\n")
    environment = os.environ | {"PATH": f"{venv}/bin:{os.environ['PATH']}", "PYTHONPATH": ""}
    command, script = ["bash", "-ec"], SMOKE_TEST_SCRIPT
    if os.geteuid() == 0 and shutil.which("unshare"):  # permissions would not stop root
        command = ["unshare", "--mount", *command]
        script = f"mount --bind -o ro {venv} {venv}{script}"
    process = subprocess.run([*command, script], env=environment, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    assert Path("font.txt").read_text().startswith("font, goal 0.1")
    assert Path("module.txt").read_text().startswith(str(venv))
    header, row = (line.split(",") for line in Path("predicted.csv").read_text().splitlines())
    assert float(row[header.index("yield")]) == pytest.approx(4, abs=0.2)
    assert Path("results/font/report.html").exists()
    assert Path("fitted/report.html").exists()
    assert sorted(venv.rglob("*")) == installed_paths


def run_environment_script(project, **environment):
    """Source the script in a copy of the project's files, and prepare the environment."""
    (project / "scripts").mkdir(parents=True, exist_ok=True)
    for name in ("scripts/environment.sh", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, project / name)
    script = 'source "$0/scripts/environment.sh"; run_uv() { :; }; prepare_environment'
    command = [shutil.which("bash"), "-euc", script, project]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_missing_python_is_reported_with_the_fix():
    (bin_directory := Path("bin").absolute()).mkdir()
    for name in ("dirname", "cat"):
        (bin_directory / name).symlink_to(shutil.which(name))
    process = run_environment_script(Path("project"), PATH=str(bin_directory), PYTHON="")
    assert process.returncode == 1
    assert "uv python install 3.14" in process.stderr
    assert not Path("project/.venv").exists()


def test_venv_of_another_python_is_rebuilt():
    project = Path("my project").absolute()
    (stale_python := project / ".venv/bin/python").parent.mkdir(parents=True)
    stale_python.symlink_to(shutil.which("false"))
    (project / ".venv/project-root").write_text(f"{project}\n")
    # Without uv on the PATH, Python's own venv module creates it, offline.
    options = {"PYTHON": sys.executable, "PATH": os.defpath}
    assert "Creating" in run_environment_script(project, **options).stderr
    assert subprocess.check_output([stale_python, "-V"], text=True).startswith("Python 3.14.")
    assert run_environment_script(project, **options).stderr == ""
