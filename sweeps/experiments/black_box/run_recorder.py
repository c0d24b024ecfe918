"""Collecting the metrics that one run reports and returns."""

import dataclasses
import math
import reprlib
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from sweeps.core.arguments import iterate_dotted_items
from sweeps.core.experiment import COMPLETED, PRUNED, ReplicaBatch, ReportedCurve
from sweeps.core.faults import Fault
from sweeps.core.messages import escape_unprintable, print_message
from sweeps.core.objective import get_metric_column
from sweeps.core.pruning_rules import Pruned, PruningRule

MAX_METRICS = 200
"""The number of names that a run may report, and the number that it may return."""
MAX_CURVE_POINTS = 1000
MAX_METRIC_NAME_LENGTH = 250
_MAX_STEP = 2**53
_MAX_WARNINGS = 10


class _Curve:
    """Every `stride`-th point of one metric, and its last. The stride doubles when it is full."""

    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []
        self._stride, self._last_index = 1, -1

    def add_point(self, step: int, value: float) -> None:
        is_repeated = bool(self.points) and self.points[-1][0] == step
        if is_repeated or self._last_index % self._stride:
            self.points.pop()
        self._last_index += not is_repeated
        if len(self.points) == MAX_CURVE_POINTS:
            self.points, self._stride = self.points[::2], 2 * self._stride
        self.points.append((step, value))


class RunRecorder:
    """The metrics of replica `index`, which a `rule` prunes only if that is 0.

    Its clock starts when it is created. An invalid entry never fails the run: it is omitted, with
    a warning in the run's output.
    """

    def __init__(self, index: int, rule: PruningRule | None = None) -> None:
        self._index, self._start_time = index, time.perf_counter()
        self._curves: dict[str, _Curve] = defaultdict(_Curve)
        self._next_step = 0
        self._warned_subjects: set[str] = set()
        self._rule, self._checkpoint_count = None if index else rule, 0
        self._pruning_reason: str | None = None

    @property
    def is_pruned(self) -> bool:
        return self._pruning_reason is not None

    def report(self, step: Any = None, /, *mappings: Mapping[str, Any], **metrics: Any) -> None:
        """Record `metrics` at `step`, which defaults to the one after the previous report's.

        The metrics may also be positional `mappings`, with or without a `step` before them.
        Raise Pruned if the rule ends the run. After that, each call raises it and records nothing.
        """
        if self._pruning_reason:
            raise Pruned(self._pruning_reason)
        if isinstance(step, Mapping):
            step, mappings = None, (step, *mappings)
        for mapping in mappings:
            metrics = {**mapping, **metrics}
        step = self._parse_step(metrics.pop("step", step))
        self._next_step = step + 1
        for name, value in (values := self._parse_metrics(metrics)).items():
            if name in self._curves or len(self._curves) < MAX_METRICS:
                self._curves[name].add_point(step, value)
            else:
                self._warn_once(f"each reported metric after the first {MAX_METRICS}")
        if self._rule and self._rule.metric in values.keys() & self._curves.keys():
            self._apply_rule(self._rule, step)

    def call_code(self, code: Callable[[], object]) -> object:
        """Return what `code` returns. Once it is pruned, ignore its result and any exception."""
        try:
            returned = code()
        except BaseException as error:
            if isinstance(error, Pruned) and not self._pruning_reason:
                raise Fault(
                    "It raised sweeps.Pruned, which only report may raise; to end a run early, "
                    "return its metrics"
                ) from None
            if not self._pruning_reason:
                raise
        return None if self._pruning_reason else returned

    def create_batch(self, returned: object, **fields: Any) -> ReplicaBatch:
        """Return the run that `returned` a dict, a number or None, with further batch `fields`.

        A metric that was only reported has its last reported value.
        """
        seconds = time.perf_counter() - self._start_time
        values = {name: curve.points[-1][1] for name, curve in self._curves.items()}
        returned_values = self._parse_metrics(_convert_to_mapping(returned))
        if len(returned_values) > MAX_METRICS:
            self._warn_once(f"each returned metric after the first {MAX_METRICS}")
        values.update(islice(returned_values.items(), MAX_METRICS))
        if not math.isfinite(values.get("seconds", math.nan)):
            values["seconds"] = seconds
        columns = {get_metric_column(name): np.array([value]) for name, value in values.items()}
        curves = []
        for name, curve in self._curves.items():
            steps, points = zip(*sorted(dict(curve.points).items()), strict=True)
            curves.append(ReportedCurve(self._index, name, np.array(steps), np.array(points)))
        outcomes = np.array([PRUNED if self._pruning_reason else COMPLETED], np.int8)
        return ReplicaBatch(outcomes, columns, seconds, reported_curves=curves, **fields)

    def _apply_rule(self, rule: PruningRule, step: int) -> None:
        if (count := rule.count_checkpoints(step)) > self._checkpoint_count:
            self._checkpoint_count = count
            if reason := rule.describe_pruning(self._curves[rule.metric].points):
                self._pruning_reason = reason
                print_message(reason)
                raise Pruned(reason)

    def _parse_step(self, step: object) -> int:
        if step is not None:
            number = _convert_to_float(step)
            if number is not None and number.is_integer() and abs(number) <= _MAX_STEP:
                return int(number)
            self._warn_once("each step that is not an integer", "; reports are counted instead")
        return self._next_step

    def _parse_metrics(self, metrics: Mapping[Any, Any]) -> dict[str, float]:
        numbers = {}
        for name, value in iterate_dotted_items(metrics):
            if not (0 < len(name) <= MAX_METRIC_NAME_LENGTH and name.isprintable()):
                reason = f": a name has 1 to {MAX_METRIC_NAME_LENGTH} printable characters"
                self._warn_once(f"the metric {reprlib.repr(name)}", reason)
            elif (number := math.nan if value is None else _convert_to_float(value)) is not None:
                numbers[name] = number
            elif not isinstance(value, Mapping):
                reason = f": a metric is one number; found a value of type {type(value).__name__}"
                self._warn_once(f"the metric {name}", reason)
        return numbers

    def _warn_once(self, subject: str, reason: str = "") -> None:
        if subject not in self._warned_subjects and len(self._warned_subjects) < _MAX_WARNINGS:
            self._warned_subjects.add(subject)
            print_message(escape_unprintable(f"Warning: {subject} is ignored{reason}."))


def _convert_to_float(value: Any) -> float | None:
    """Return `value` as a float if it is a number, a boolean or a one-element tensor, else None."""
    with suppress(Exception):  # each array library raises its own types
        scalar = value.item() if hasattr(value, "item") else value
        if hasattr(scalar, "__float__"):
            return float(scalar)
    return None


def _convert_to_mapping(returned: Any) -> Mapping[Any, Any]:
    """Also accept a named tuple, a dataclass and a pandas Series."""
    if isinstance(returned, Mapping | None):
        return returned or {}
    if isinstance(returned, tuple) and hasattr(returned, "_fields"):
        return dict(zip(returned._fields, returned, strict=True))
    if dataclasses.is_dataclass(returned) and not isinstance(returned, type):
        return {f.name: getattr(returned, f.name, None) for f in dataclasses.fields(returned)}
    is_series = hasattr(returned, "items") and getattr(returned, "ndim", None) == 1
    return dict(returned.items()) if is_series else {"value": returned}
