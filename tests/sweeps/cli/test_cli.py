import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import lrtrain
import sweeps
from sweeps.study.loading import find_bundled_studies
from tests.sweeps.helpers import (
    COMMAND,
    read_result_tables,
    read_stored_pairs,
    run_cli,
    run_test_study,
    start_process,
    wait_until,
)

LONG_STUDY = {"problem": "sincos", "trainers": ["rprop", "secant"], "goal": 0.1, "replicas": 1500}
ENDLESS_STUDY = "problem: sincos\ntrainers: rprop\ngoal: 0\nmax_evals: 1e9\n"


def test_run_and_table_print_the_same_table():
    process = run_cli(
        "run", "node", "--no-track", "--set", "replicas=20", "--set", "goal=[0.3, 0.5]"
    )
    assert process.returncode == 0
    assert "22 cells" in process.stderr
    assert process.stdout.startswith("node, goal 0.3")
    assert run_cli("table", "results/node").stdout == process.stdout
    records = json.loads(run_cli("table", "results/node", "--format", "json").stdout)
    assert records == sweeps.load("results/node").summary().to_pylist()
    assert os.listdir("results") == ["node"]  # noqa: PTH208


def test_dry_run_prints_counts_and_estimates_and_writes_nothing():
    output = run_cli("run", "node", "--dry-run").stdout
    assert "11 cells and 11,000 replicas, of which results/node lacks 11,000" in output
    assert "Time: about 0:" in output
    assert not list(Path().iterdir())
    run_test_study("node", out=None)
    size = sum(path.stat().st_size for path in Path("results").rglob("*.parquet"))
    assert float(output.split()[-2]) * 1e6 == pytest.approx(size, rel=0.5)
    assert "lacks 0" in run_cli("run", "node", "--dry-run").stdout


def test_list_includes_all_trainers_parameters_problems_and_studies():
    text = run_cli("list").stdout
    parameters = [name for trainer in lrtrain.TRAINERS.values() for name in trainer.parameters]
    for name in [*lrtrain.TRAINERS, *parameters, *lrtrain.PROBLEMS, *find_bundled_studies()]:
        assert f"  {name}" in text
    assert text.startswith("Your own code\n  function:")


@pytest.mark.parametrize(
    ("code", "excluded_modules"),
    [
        ("import sweeps.cli.main; sweeps.cli.main.build_parser()", {"numpy", "pyarrow", "rich"}),
        (
            "import sweeps; sweeps.run('node', track=False)",
            {"ray", "mlflow", "optuna", "matplotlib", "jinja2"},
        ),
        ("import lrtrain", {"numba", "sweeps", "sklearn"}),
    ],
)
def test_heavy_libraries_are_imported_lazily(code, excluded_modules):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not excluded_modules & set(loaded_modules)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "absent.yaml"],
        ["run", "font", "--set", "growth=-1"],
        ["run", "font", "--workers", "0"],
        ["run", "--ray", "font"],
        ["run", "font", "--set", "goal=1", "--set", "goal=2"],
        ["fit", "absent.csv", "--target", "y", "--model", "m"],
        ["predict", "absent", "absent.csv"],
        ["export", "absent"],
        ["table", "absent"],
        ["compare", "absent"],
        ["report", "absent"],
        ["plot", "absent"],
        ["replay", "absent"],
        ["sync", "absent"],
        ["ui"],
    ],
)
def test_bad_input_exits_2_with_one_line_before_any_work(arguments):
    process = run_cli(*arguments)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert not list(Path().iterdir())


def start_long_study(*options):
    Path("long.yaml").write_text(json.dumps(LONG_STUDY))
    return start_process(*COMMAND, "run", "long.yaml", "--out", "out", "--no-track", *options)


@pytest.fixture(scope="module")
def expected_rows(tmp_path_factory):
    return read_result_tables(
        run_test_study(LONG_STUDY, out=tmp_path_factory.mktemp("uninterrupted"))
    )


@pytest.mark.parametrize("options", [[], ["--ray"]], ids=["threads", "ray"])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])
def test_interrupted_run_prints_instructions_and_resumes(signal_number, options, expected_rows):
    with start_long_study("--set", "replicas=1e6", *options) as process:
        wait_until(lambda: any(Path("out/replicas").glob("part-*")))
        process.send_signal(signal_number)
        assert process.wait() == 130
        stderr = process.stderr.read()
    assert "run the same command" in stderr
    assert "Traceback" not in stderr
    assert read_result_tables(run_test_study(LONG_STUDY)) == expected_rows


def test_second_writer_is_rejected_and_endless_replica_is_interruptible():
    Path("endless.yaml").write_text(ENDLESS_STUDY)
    with start_process(*COMMAND, "run", "endless.yaml", "--out", "out") as process:
        process.stderr.readline()
        second = run_cli("run", "node", "--out", "out")
        assert second.returncode == 2
        assert "another process is running a study in out" in second.stderr
        assert "Unfinished" in run_cli("table", "out").stdout
        process.terminate()
        assert process.wait() == 130


def test_killed_run_resumes_from_its_stored_rows(expected_rows):
    with start_long_study("--workers", "1") as process:
        wait_until(lambda: any(Path("out/replicas").glob("part-*")))
        process.kill()
    stored_parts = {path: path.read_bytes() for path in Path("out/replicas").glob("part-*")}
    assert read_result_tables(run_test_study(LONG_STUDY)) == expected_rows
    assert len(read_stored_pairs("out")) == 3000
    assert all(path.read_bytes() == content for path, content in stored_parts.items())


@pytest.mark.slow
def test_repeatedly_killed_run_stores_each_row_once(expected_rows):
    rng = random.Random(0)
    for _ in range(20):
        with start_long_study("--workers", "1") as process:
            time.sleep(rng.uniform(0.2, 3))
            process.kill()
    assert read_result_tables(run_test_study(LONG_STUDY)) == expected_rows
    assert len(read_stored_pairs("out")) == 3000


def test_terminal_shows_progress_bar_with_remaining_time():
    Path("long.yaml").write_text(json.dumps(LONG_STUDY | {"replicas": 1e6}))
    controller_fd, terminal_fd = os.openpty()
    output, environment = bytearray(), os.environ | {"TERM": "xterm"}
    with start_process(*COMMAND, "run", "long.yaml", stderr=terminal_fd, env=environment):
        wait_until(lambda: output.extend(os.read(controller_fd, 4096)) or b" left" in output)
    assert b"of 2,000,000 replicas" in output


def test_optimum_intervals_and_marks_are_printed():
    run_test_study({"problem": "node", "trainers": "secant", "growth": [1.5, 2, 4]})
    optimum = run_cli("compare", "out", "--optimum", "growth", "--format", "json")
    assert json.loads(optimum.stdout)[0].keys() >= {"best", "tied_low", "tied_high"}
    assert run_cli("compare", "out", "--optimum", "growth", "--pivot", "growth").returncode == 2
    pivot = sweeps.load("out").pivot("growth").table(intervals=True, mark_best=True)
    marked = run_cli("table", "out", "--pivot", "growth", "--intervals", "--mark-best")
    assert marked.stdout == f"{pivot}\n"


def test_force_and_reuse_stale_decide_whether_a_function_runs_again():
    Path("study.yaml").write_text("{function: 'objective.py:fit', replicas: 1}")

    def run_function(value, *options):
        Path("objective.py").write_text(f"def fit():\n    return {value}\n")
        return run_cli("run", "study.yaml", "--no-track", *options).stderr

    assert "1 to compute" in run_function(1)
    assert "1 to compute" in run_function(1, "--force")
    assert "0 to compute" in run_function(22, "--reuse-stale")
