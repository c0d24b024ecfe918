import json
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sweeps
from sweeps.experiments.black_box.command_template import CommandTemplate
from sweeps.store.run_outputs import get_run_directory
from sweeps.study.loading import plan_study
from tests.sweeps.helpers import run_cli, run_test_study

PYTHON = [sys.executable, "-S"]


def substitute_words(command, arguments, **run_values):
    return CommandTemplate.from_command(command, {}).substitute_values(arguments, run_values)[0]


def write_script(text, name="run.sh"):
    Path(name).write_text(text)


def run_script(**keys):
    return run_test_study({"command": "sh run.sh {flags}", "replicas": 1} | keys, quiet=False)


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_any_value_stays_one_argument(value):
    words = substitute_words("tool --a {a} --b={b} {overrides}", dict.fromkeys("abc", value))
    assert words == ["tool", "--a", value, f"--b={value}", f"c={value}"]


def test_placeholders():
    arguments = {"lr": 1e-5, "on": True, "off": False, "unset": None, "model.layers": [64, 64]}
    assert substitute_words(
        "t '{{x}} y' {seed} --rate={lr} --m={m} {flags}", arguments, seed=7
    ) == [*("t", "{x} y", "7", "--rate=1e-05", "--on", "--model.layers=[64,64]")]
    assert substitute_words("t {overrides}", arguments)[2:5] == [
        "on=true",
        "off=false",
        "unset=null",
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": "sh run.sh {lrr}"}, "unknown placeholder 'lrr'; did you mean 'lr'"),
        ({"command": "sh run.sh {lr"}, "unmatched brace"),
        ({"command": "sh run.sh"}, "does not use lr"),
        ({"command": "sh run.sh x{flags}"}, "a word of the command by itself"),
        ({"command": "sh run.sh {lr} > log"}, "meets no shell"),
        ({"command": "A=1 sh run.sh {lr}"}, "env: {A: 1}"),
        ({"command": "sh 'run.sh {lr}"}, "cannot be split"),
        ({"command": "no-such-program {lr}"}, "cannot find the program no-such-program"),
        ({"command": "run.sh {lr}"}, "write it as ./run.sh"),
        ({"command": "sh other.sh {lr}"}, "there is no other.sh"),
        ({"command": "sh -e other.sh {lr}"}, "there is no other.sh"),
        ({"command": "sh run.sh {lr} {problem}"}, "names no problem"),
        ({"problem": ["a", "b"]}, "does not use the problem"),
        ({"cwd": "absent"}, "cwd=absent is not a directory"),
        ({"metrics": {"acc": "acc ("}}, "pattern of acc is invalid"),
        ({"metrics": {"acc": r"acc \S+"}}, "needs one group"),
        (
            {
                "command": "sh run.sh {lr} --m {m}",
                "parameters": {"lr": [1, 2], "m": {"value": 3, "when": {"lr": 1}}},
            },
            "one word: --m={m}",
        ),
    ],
)
def test_bad_command_is_rejected_with_its_line_before_any_work(keys, message):
    write_script("")
    study = {"command": "sh run.sh {lr}", "parameters": {"lr": [1, 2]}} | keys
    Path("s.yaml").write_text(json.dumps(study, indent=1))
    with pytest.raises(sweeps.InputError, match=rf"^s\.yaml, line \d+.*{re.escape(message)}"):
        run_test_study("s.yaml")
    assert not Path("out").exists()


def test_metrics_come_from_json_patterns_and_a_last_number():
    write_script(r"""
        echo '{"step": 5, "loss": 2, "note": "text"}'
        printf 'accuracy: 0.5\r\033[1maccuracy: 0.75\033[0m, done\n' >&2
        echo '{"step": 9, "loss": 1}'
        echo -3.5
        echo 'a late warning' >&2
    """)
    results = run_script(metrics={"val/acc": r"accuracy: (\S+)"}, minimize="value")
    (row,) = results.summary().to_pylist()
    assert (row["loss_mean"], row["val/acc_mean"], row["value_mean"]) == (1, 0.75, -3.5)
    assert "a late warning" in (results.best_directory / "output.log").read_text()


def test_program_gets_its_values_and_its_files_come_back():
    Path("project").mkdir()
    write_script(
        "import json, os, shutil, sys\n"
        "_, text, config, directory, problem, size = sys.argv\n"
        "shutil.copy(config, directory + '/config.json')\n"
        "json.dump([text, problem, size, os.environ['WIDTH']], open(directory + '/argv', 'w'))\n"
        "print(1)",
        "project/old.py",
    )
    words = ["old.py", "{text}", "{config}", "{output_directory}", "{problem.name}", "{problem.n}"]
    results = run_script(
        command=[*PYTHON, *words],
        cwd="project",
        env={"WIDTH": "{model.width}"},
        parameters={"text": "x; touch y", "model.width": 8},
        problem=[{"name": "sphere", "n": 3}],
        maximize="value",
    )
    directory = results.best_directory
    assert json.loads((directory / "argv").read_text()) == ["x; touch y", "sphere", "3", "8"]
    config = json.loads((directory / "config.json").read_text())
    assert config == {"text": "x; touch y", "model": {"width": 8}}
    assert not list(Path().rglob("y"))


def test_exit_status_fails_the_run_and_keeps_its_output():
    write_script('[ "$1" = --x=1 ] && echo 0.5 && exit; echo no convergence >&2; exit 3')
    Path("s.yaml").write_text(
        "{command: 'sh run.sh {flags}', parameters: {x: [1, 2]}, replicas: 1}"
    )
    process = run_cli("run", "s.yaml", "--out", "out", "--no-track")
    assert process.returncode == 1
    assert "sh run.sh --x=2 exited with status 3\n  no convergence" in process.stderr
    results = sweeps.load("out")
    assert results.summary()["failed"].to_pylist() == [0, 1]
    directory = get_run_directory(results.folder, results.study.cells[1].key, 0)
    assert "no convergence" in (directory / "output.log").read_text()


def test_background_child_does_not_delay_the_run():
    write_script("sleep 600 & echo 4")
    assert run_script(time_limit=60).summary()["value_mean"].to_pylist() == [4]


def test_only_a_change_of_code_or_of_a_named_input_computes_again(capsys):
    write_script(
        "import sys, helper\n"
        "open(sys.argv[2], 'a').write('x')\n"
        "print(helper.K * float(open(sys.argv[1].partition('=')[2]).read()))",
        "old.py",
    )

    def run_command(helper, data):
        write_script(helper, "helper.py")
        write_script(data, "data.txt")
        results = run_script(command=[*PYTHON, "-B", "old.py", "--data=data.txt", "calls.txt"])
        return results.summary()["value_mean"][0].as_py(), len(Path("calls.txt").read_text())

    assert run_command("K = 2", "3") == (6, 1)
    assert run_command("K = 2  # a comment", "3") == (6, 1)
    assert run_command("K = 5", "3") == (15, 2)
    assert "helper.py changed" in capsys.readouterr().err
    assert run_command("K = 5", "4") == (20, 3)
    assert "data.txt changed" in capsys.readouterr().err


def test_a_named_directory_and_a_file_in_env_are_inputs_unless_the_run_writes_them(capsys):
    Path("data/part").mkdir(parents=True)
    Path("logs").mkdir()
    write_script('echo run >> "$2/calls"; cat "$1"/part/* "$EXTRA" | wc -c')

    def run_command(name, text):
        write_script(text, name)
        results = run_script(command="sh run.sh data logs", env={"EXTRA": "extra.txt"})
        return results.summary()["value_mean"][0].as_py(), Path("logs/calls").read_text().count("n")

    write_script("", "extra.txt")
    assert run_command("data/part/a", "1") == (1, 1)
    assert run_command("data/part/a", "1") == (1, 1)
    assert run_command("logs/other", "1") == (1, 1)
    assert run_command("data/part/a", "12") == (2, 2)
    assert run_command("data/part/b", "3") == (3, 3)
    assert "data changed" in capsys.readouterr().err
    assert run_command("extra.txt", "4") == (4, 4)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python -u -W ignore train.py", "train"),
        ("env python train.py", "train"),
        ("python -m lab.train --out absent.py", "lab.train"),
        ("sh -c 'echo 1'", "sh"),
    ],
)
def test_a_command_is_named_after_its_script(command, expected):
    write_script("", "train.py")
    study = {"command": command, "env": {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}}
    assert plan_study(study, {}).study.cells[0].trainer == expected


def test_json_metrics_may_be_nested_and_null_replaces_an_earlier_value():
    write_script("""
        echo '{"val": {"acc": 0.5}, "loss": 1, "note": null}'
        echo '{"val": {"acc": 0.75}, "loss": null}'
    """)
    (row,) = run_script().summary().to_pylist()
    assert row["val.acc_mean"] == 0.75
    assert row.get("loss_mean") != 1
    assert "note_mean" not in row


def test_a_missing_objective_suggests_a_pattern():
    write_script("echo accuracy: 0.5")
    expected = r"run does not print the metric 'acc'.*metrics: \{acc: 'accuracy: \(\\S\+\)'\}"
    with pytest.raises(sweeps.InputError, match=expected):
        run_script(maximize="acc")
