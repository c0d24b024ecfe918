"""The `maximize`, `minimize` and `constraints` keys of a study."""

import math
import re
from collections.abc import Callable
from typing import Any, Literal

from lrtrain.core.parameters import Number, Parameter
from sweeps.core.metric import Metric
from sweeps.core.objective import Constraint, StudyObjective
from sweeps.study.document import Item

type Direction = Literal["minimize", "maximize"]
type MetricFactory = Callable[[str, Direction], Metric]
"""Returns the metric with this name and direction, or raises InputError."""

_DIRECTIONS: tuple[Direction, ...] = ("maximize", "minimize")
OBJECTIVE_KEYS = (*_DIRECTIONS, "constraints")

_CONSTRAINT = re.compile(r"([^<>=]+?) ?([<>])(=?) ?([^<>= ]+)")
_BOUND = Parameter("the bound", 0, Number(-math.inf), "")
_MAX_NAME_LENGTH = 500


def parse_objective(items: dict[str, Item], create_metric: MetricFactory) -> StudyObjective | None:
    """Return the objective in the study's `items`, if they have one, or raise InputError.

    `create_metric` resolves each name. Metrics are in the order in which they are written.
    """
    stated = {
        k: item for k, item in items.items() if k in OBJECTIVE_KEYS and item.value is not None
    }
    metrics: dict[str, Metric] = {}
    for direction in sorted(stated.keys() & set(_DIRECTIONS), key=list(stated).index):
        for element in stated[direction].iterate_elements():
            if not isinstance(element.value, str):
                element.raise_error(
                    f"expected the name of a metric, as in '{direction}: accuracy'; found {element}"
                )
            if (name := element.parse_line(_MAX_NAME_LENGTH)) in metrics:
                element.raise_error(f"{name} is already an objective; name it once")
            with element.locate_errors():
                metrics[name] = create_metric(name, direction)  # type: ignore[arg-type]
    elements = stated["constraints"].iterate_elements() if "constraints" in stated else ()
    constraints = [_parse_constraint(element, create_metric) for element in elements]
    if constraints and not metrics:
        stated["constraints"].raise_error("constraints need an objective; add maximize or minimize")
    return StudyObjective(list(metrics.values()), constraints) if metrics else None


def format_objective(objective: StudyObjective) -> dict[str, Any]:
    """Return the keys of a study that `parse_objective` reads as `objective`."""
    keys: dict[str, Any] = {}
    for metric in objective.metrics:
        keys.setdefault(metric.direction, []).append(metric.name)
    keys = {key: names if len(names) > 1 else names[0] for key, names in keys.items()}
    for constraint in objective.constraints:
        relation = "<" if constraint.metric.direction == "minimize" else ">"
        text = f"{constraint.metric.name} {relation}{'=' * (not constraint.is_strict)}"
        keys.setdefault("constraints", []).append(f"{text} {constraint.bound}")
    return keys


def _parse_constraint(item: Item, create_metric: MetricFactory) -> Constraint:
    is_text = isinstance(item.value, str)
    if not (match := is_text and _CONSTRAINT.fullmatch(item.parse_line(_MAX_NAME_LENGTH))):
        item.raise_error(
            f"a constraint is a metric, one of <=, <, >= and >, and a number, as in "
            f"'latency_ms <= 5'; found {item}"
        )
    name, relation, equals, text = match.groups()
    with item.locate_errors():
        bound: Any = _BOUND.validate_value(text)
        metric = create_metric(name, "minimize" if relation == "<" else "maximize")
    return Constraint(metric, bound, is_strict=not equals)
