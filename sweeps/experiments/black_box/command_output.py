"""Reading metrics from a program's output while it runs."""

import json
import math
import os
import re
import selectors
import subprocess
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress

from lrtrain.core.errors import InputError
from sweeps.core.arguments import iterate_dotted_items
from sweeps.experiments.black_box.run_recorder import RunRecorder

MAX_LINE_BYTES = 2**20
"""A longer line is kept in the log, but only its end is searched for metrics."""
_POLL_SECONDS = 0.1
_STDOUT, _STDERR = 1, 2
_LINE_END = re.compile(rb"[\r\n]+")  # a progress bar ends its lines with a carriage return
_COLOR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def compile_patterns(patterns: dict[str, str]) -> dict[str, re.Pattern[str]]:
    """Return the `patterns` of the study's `metrics`, compiled, or raise InputError."""
    compiled = {}
    for name, pattern in patterns.items():
        try:
            compiled[name] = re.compile(pattern)
        except re.error as error:
            raise InputError(f"the pattern of {name} is invalid: {error}", "metrics") from None
        if compiled[name].groups != 1:
            raise InputError(
                f"the pattern of {name} needs one group around the number, as in "
                rf"'accuracy: (\S+)'; it has {compiled[name].groups}. Write any other as (?:...)",
                "metrics",
            )
    return compiled


class OutputParser:
    """Reports each line that is a JSON object, or that matches `patterns`, to `recorder`."""

    def __init__(self, patterns: dict[str, re.Pattern[str]], recorder: RunRecorder) -> None:
        self._patterns, self._recorder = patterns, recorder
        self._next_steps = Counter[str]()
        self._last_stdout_line = ""
        self.last_lines = deque[str](maxlen=5)

    @property
    def final_value(self) -> float | None:
        """The number that the last line of stdout, or else of all output, consists of."""
        for line in (self._last_stdout_line, *list(self.last_lines)[-1:]):
            with suppress(ValueError):
                return float(line)
        return None

    def read_process(self, process: subprocess.Popen[bytes]) -> None:
        """Parse the output of `process` until it exits, and copy it to our stdout and stderr."""
        for descriptor, content in _read_lines(process):
            if line := _COLOR_CODE.sub("", content.decode(errors="replace")).strip():
                self._parse_line(line)
                self.last_lines.append(line)
                self._last_stdout_line = line if descriptor == _STDOUT else self._last_stdout_line

    def _parse_line(self, line: str) -> None:
        values: dict[str, float] = {}
        if line.startswith("{"):
            with suppress(ValueError, RecursionError):
                for name, value in iterate_dotted_items(json.loads(line)):
                    if isinstance(value, int | float):
                        values[name] = value
                    elif name in self._next_steps:  # JSON encoders write NaN as null or as text
                        values[name] = math.nan
        for name, pattern in self._patterns.items():
            if matches := pattern.findall(line):
                values[name] = _parse_number(matches[-1])
        step = values.pop("step", math.nan)
        metrics_by_step: dict[int, dict[str, float]] = defaultdict(dict)
        for name, value in values.items():
            # Metrics are often printed on separate lines, so each counts its own steps.
            metric_step = int(step) if math.isfinite(step) else self._next_steps[name]
            self._next_steps[name] = metric_step + 1
            metrics_by_step[metric_step][name] = value
        for metric_step, metrics in metrics_by_step.items():
            self._recorder.report(metric_step, metrics)


def _parse_number(text: str) -> float:
    """A match that is no number gives NaN, so that an earlier value cannot pass for the last."""
    try:
        return float(text.rstrip(".,;:%)]"))
    except ValueError:
        return math.nan


def _read_lines(process: subprocess.Popen[bytes]) -> Iterator[tuple[int, bytes]]:
    assert process.stdout
    assert process.stderr
    partial_lines = {_STDOUT: b"", _STDERR: b""}
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, _STDOUT)
        selector.register(process.stderr, selectors.EVENT_READ, _STDERR)
        has_exited = False
        while selector.get_map() and not has_exited:  # its own children may keep the pipes open
            has_exited = process.poll() is not None
            for key, _ in selector.select(0 if has_exited else _POLL_SECONDS):
                if not (content := os.read(key.fd, MAX_LINE_BYTES)):  # more than a pipe holds
                    selector.unregister(key.fileobj)
                with open(key.data, "wb", closefd=False) as stream:
                    stream.write(content)
                *lines, rest = _LINE_END.split(partial_lines[key.data] + content)
                partial_lines[key.data] = rest[-MAX_LINE_BYTES:]
                yield from ((key.data, line) for line in lines)
    yield from partial_lines.items()
