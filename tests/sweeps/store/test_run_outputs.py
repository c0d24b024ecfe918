"""The output and the files of runs, and `keep_outputs`."""

from pathlib import Path

import pytest

from sweeps.execution.isolation import output_files
from tests.sweeps.execution.functions import count_calls, define_study, read_log, run_failing_study
from tests.sweeps.helpers import run_test_study

ARGUMENTS = "output_directory, x=0"
SAVES_MODEL = """
    print("training", x)
    (output_directory / "model").write_text(str(x))
    assert x >= 0
    return x
"""


def read_outputs(name):
    return sorted(path.read_text() for path in Path("out/outputs").rglob(name))


@pytest.mark.parametrize("ray", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_output_and_files_are_returned_without_links_that_escape(ray):
    body = """
        print("python"); os.system("echo shell > /dev/stderr"); ctypes.CDLL(None).puts(b"c")
        os.chdir(output_directory)
        os.mkdir("models"); Path("models/1").write_text("weights"); os.mkfifo("pipe")
        os.symlink(output_directory / "models/1", "latest")
        os.symlink(x, "outside"); os.symlink("../..", "models/up")
        return 1
    """
    Path("private").write_text("private")
    parameters = {"x": str(Path("private").absolute())}
    study = define_study(body, ARGUMENTS, parameters=parameters, maximize="value")
    directory = run_test_study(study, ray=ray).best_directory
    names = {str(path.relative_to(directory)) for path in directory.rglob("*")}
    assert names == {"models", "models/1", "latest", "output.log"}
    assert (directory / "latest").read_text() == "weights"
    log = (directory / "output.log").read_text()
    assert log.startswith("python\nshell\nc\n3 files in output_directory not kept")
    assert Path("private").exists()
    assert not Path("out/.staging").exists()


def test_run_without_output_leaves_no_file():
    run_test_study(define_study("return 1", ARGUMENTS, keep_outputs="all"))
    assert not list(Path("out").glob("*outputs*"))


@pytest.mark.parametrize(
    ("keep_outputs", "models", "log_count"),
    [("all", ["-1", "1", "2"], 3), ("best", ["2"], 2), ("none", [], 1)],
)
def test_keep_outputs_selects_files_and_keeps_the_log_of_a_failure(keep_outputs, models, log_count):
    keys = {"parameters": {"x": [-1, 1, 2]}, "maximize": "value", "keep_outputs": keep_outputs}
    results = run_failing_study(define_study(SAVES_MODEL, ARGUMENTS, **keys))
    assert (read_outputs("model"), len(read_outputs("output.log"))) == (models, log_count)
    assert read_log(results, -1).startswith("training -1\nTraceback")


def test_new_winner_is_run_once_more_and_the_files_of_the_user_stay():
    study = define_study(SAVES_MODEL, ARGUMENTS, parameters={"x": [1, 2]}, replicas=3)
    first_directory = run_test_study(study | {"maximize": "value"}).best_directory
    (first_directory / "notes").write_text("mine")
    (first_directory / "model").write_text("edited")
    for _ in range(2):
        directory = run_test_study(study | {"minimize": "value"}).best_directory
        assert ((directory / "model").read_text(), count_calls()) == ("1", 7)
    assert (read_outputs("model"), read_outputs("notes")) == (["1", "edited"], ["mine"])
    assert (
        run_test_study(study | {"maximize": "value"}).best_directory / "model"
    ).read_text() == "2"
    assert (read_outputs("model"), read_outputs("notes")) == (["2", "edited"], ["mine"])


def test_search_keeps_only_the_files_of_its_winner():
    keys = {"parameters": {"x": {"low": 0.0, "high": 1.0}}, "search": {"trials": 5, "replicas": 2}}
    results = run_test_study(
        define_study(SAVES_MODEL, ARGUMENTS, maximize="value", replicas=2, **keys)
    )
    assert read_outputs("model") == [str(results.best_params["x"])] * 2


def test_log_does_not_replace_a_file_of_the_run():
    body = "print('captured'); (output_directory / 'output.log').write_text('own'); return 1"
    results = run_test_study(define_study(body, ARGUMENTS, parameters={"x": 0}))
    assert (read_outputs("output.log"), read_log(results, 0)) == (["own"], "captured\n")


@pytest.mark.parametrize(("max_bytes", "max_count"), [(35, 9), (99, 2)])
def test_largest_files_are_dropped_at_a_limit(max_bytes, max_count, monkeypatch):
    monkeypatch.setattr(output_files, "MAX_FILE_COUNT", max_count)
    for size in (30, 10, 20):
        Path(str(size)).write_bytes(bytes(size))
    assert "1 file in output_directory not kept" in output_files.filter_files(Path(), max_bytes)
    assert sorted(map(str, Path().iterdir())) == ["10", "20"]
