from importlib.metadata import version

from tests.sweeps.helpers import run_cli


def test_version_option_prints_installed_version():
    assert run_cli("--version").stdout == f"lrtrain {version('lrtrain')}\n"


def test_setting_passed_as_option_suggests_set():
    process = run_cli("run", "font", "--replicas", "10")
    assert process.returncode == 2
    assert process.stderr.startswith("usage: sweeps run")
    assert process.stderr.endswith("--replicas 10; a setting is given as in --set replicas=1000\n")


def test_unknown_option_shows_subcommand_usage():
    process = run_cli("predict", "model.npz", "new.csv", "--to", "predictions.csv")
    assert process.returncode == 2
    assert process.stderr.startswith("usage: sweeps predict")
    assert "--set" not in process.stderr
