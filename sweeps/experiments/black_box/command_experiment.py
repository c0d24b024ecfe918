"""The `Experiment` of any program."""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import Any

from lrtrain.core.errors import InputError
from lrtrain.plugin.python_trainer import derive_replica_seed
from sweeps.core.arguments import nest_arguments
from sweeps.core.cells import Cell, Origin
from sweeps.core.experiment import ReplicaBatch, Resources, RunContext
from sweeps.core.faults import Fault
from sweeps.core.pruning_rules import Pruned
from sweeps.experiments.black_box.black_box_experiment import BlackBoxExperiment
from sweeps.experiments.black_box.command_inputs import CommandInputs, find_program
from sweeps.experiments.black_box.command_output import OutputParser, compile_patterns
from sweeps.experiments.black_box.command_template import CommandTemplate
from sweeps.experiments.black_box.run_recorder import RunRecorder
from sweeps.experiments.plugins.dependencies import digest_dependencies
from sweeps.experiments.plugins.inputs import compute_digest

_SCRIPT_SUFFIXES = (".py", ".sh", ".R", ".r", ".jl", ".js", ".m", ".pl", ".rb", ".jar")
_INTERPRETER = re.compile(r"python[\d.]*|(ba|z)?sh|Rscript|julia|node|perl|ruby|java")
_INTERPRETER_OPTION = re.compile(r"-(?![cm]$)[^{]*")


@dataclass(frozen=True, kw_only=True)
class CommandExperiment(BlackBoxExperiment):
    template: CommandTemplate
    patterns: dict[str, re.Pattern[str]]

    def check_parameters(self, names: list[str], conditional_names: list[str]) -> None:
        self.template.check_parameters(names, conditional_names)

    def check_problem(self, problem: Any) -> None:
        placeholders = {n for n in self.template.placeholders if n.partition(".")[0] == "problem"}
        if problem is not None and not placeholders:
            raise InputError("the command does not use the problem; add {problem} to it", "command")
        for name in placeholders - _get_problem_values(problem).keys():
            lack = "the study names no problem" if problem is None else f"{problem} lacks that key"
            raise InputError(f"the command holds {{{name}}}, but {lack}", "command")

    def run_replicas(self, cell: Cell, indices: range, context: RunContext) -> ReplicaBatch:
        (index,), directory = indices, Path(self.origin.working_directory or "")
        seed: Any = cell.settings["seed"]
        arguments, placeholders = self.get_arguments(cell), self.template.placeholders
        values = _get_problem_values(getattr(context.data, "value", None))
        values["seed"] = derive_replica_seed(seed, cell.stream, index)
        # The words that hold the paths of this run are dropped here, as those are no inputs.
        words, env = self.template.substitute_values(arguments, values)
        inputs = CommandInputs(words, directory, env)
        with ExitStack() as stack:
            if "output_directory" in placeholders and context.get_output_directory:
                values["output_directory"] = str(context.get_output_directory())
            if "config" in placeholders:
                file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".json"))
                print(json.dumps(nest_arguments(arguments)), file=file, flush=True)
                values["config"] = file.name
            words, env = self.template.substitute_values(arguments, values)
            parser = OutputParser(self.patterns, recorder := RunRecorder(index, cell.pruning_rule))
            try:
                with context.limit_time():
                    returned = recorder.call_code(
                        lambda: _run_program(words, directory, env, parser)
                    )
            except Fault as fault:  # a stored failure must not outlast a correction of the script
                vars(fault)["recorded_accesses"] = inputs.collect_accesses(has_completed=False)
                raise
        accesses = inputs.collect_accesses(has_completed=not recorder.is_pruned)
        return recorder.create_batch(returned, accesses=accesses)


def load_command(
    command: str | list[str],
    directory: Path,
    resources: Resources,
    dependencies: list[str],
    *,
    patterns: dict[str, str],
    env: dict[str, str],
    cwd: str | None,
) -> CommandExperiment:
    """Return the experiment of `command`, in the study's `directory`, or raise InputError.

    Each run holds `resources`, and depends on the files that match the absolute `dependencies`.
    `patterns`, `env` and `cwd` are the study's keys `metrics`, `env` and `cwd`.
    """
    template = CommandTemplate.from_command(command, env)
    directory = Path(os.path.abspath(directory / os.path.expanduser(cwd or "")))  # noqa: PTH100, PTH111
    if not directory.is_dir():
        raise InputError(f"cwd={cwd} is not a directory; it is relative to the study file", "cwd")
    program = template.words[0]
    if "{" not in program and not find_program(program, directory, env):
        hint = f"write it as ./{program}, and " * (os.sep not in program) + "make it executable"
        hint = hint if (directory / program).is_file() else "correct its name, or give its path"
        raise InputError(f"cannot find the program {program} from {directory}; {hint}", "command")
    script = _find_script(template.words)
    if script and not (directory / script).exists():
        raise InputError(f"there is no {script} in {directory}; correct it, or set cwd", "command")
    origin = Origin(
        file=None,
        digest=compute_digest((template.words, sorted(env.items()), sorted(patterns.items()))),
        is_python=True,
        inputs=digest_dependencies(dependencies),
        working_directory=str(directory),
        kind="command",
    )
    return CommandExperiment(
        _derive_name(template.words),
        origin,
        resources,
        dependencies=tuple(dependencies),
        template=template,
        patterns=compile_patterns(patterns),
    )


def _find_script(words: list[str]) -> str | None:
    """Return the file that an interpreter is given to run, as in `python -u train.py`."""
    program, *arguments = words
    if _INTERPRETER.fullmatch(Path(program).name):
        arguments = list(dropwhile(_INTERPRETER_OPTION.fullmatch, arguments))
    return next(filter(_is_script, arguments[:1]), None)


def _is_script(word: str) -> bool:
    return word.endswith(_SCRIPT_SUFFIXES) and not re.search(r"^-|[{=\s]", word)


def _derive_name(words: list[str]) -> str:
    """Return the name of the first script or `-m` module, or else of the program."""
    for previous, word in pairwise(["", *words]):
        if _is_script(word):
            return Path(word).stem
        if previous == "-m" and Path(words[0]).name.startswith("python") and "{" not in word:
            return word
    return Path(words[0]).stem


def _get_problem_values(problem: Any) -> dict[str, Any]:
    keys = problem if isinstance(problem, dict) else {"name": problem}
    values = {"problem": problem} | {f"problem.{key}": value for key, value in keys.items()}
    return {} if problem is None else values


def _run_program(
    words: list[str], directory: Path, env: dict[str, str], parser: OutputParser
) -> float | None:
    """Return the `final_value` of its output. Raise Fault unless it exits with status 0."""
    env = {"PYTHONUNBUFFERED": "1", **os.environ, **env}  # so that a killed run keeps its output
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:
        process = subprocess.Popen(words, cwd=directory, env=env, stdin=subprocess.DEVNULL, **pipes)
    except (OSError, ValueError) as error:
        raise Fault(f"cannot start {shlex.join(words)}: {error}") from None
    with process:
        try:
            parser.read_process(process)
        except Pruned:
            process.kill()  # the worker then kills the descendants that this orphans
            raise
    if status := process.returncode:
        cause = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else ""
        summary = f"{shlex.join(words)} {cause or f'exited with status {status}'}"
        raise Fault("\n  ".join([summary, *(line[:500] for line in parser.last_lines)]))
    return parser.final_value
