"""Selection of a study's cells by conditions, as `--where` does."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lrtrain.core.errors import InputError, format_unknown_name
from lrtrain.core.parameters import Value
from sweeps.analysis.design import has_problem
from sweeps.core.cells import Cell, Study, format_value
from sweeps.core.experiment import ExperimentLookup
from sweeps.core.messages import escape_unprintable
from sweeps.core.number_formats import format_settings
from sweeps.core.search_records import SEARCH_STREAM, STREAMS_PER_REPEAT, SearchRecord

_CONDITION_PATTERN = re.compile(r"\s*([\w.-]+)\s*(==?|!=|<=?|>=?)\s*(\S.*?)\s*")
_INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MAX_LISTED_VALUES = 30


@dataclass(frozen=True)
class Condition:
    key: str
    relation: str
    operand: str

    def __str__(self) -> str:
        return escape_unprintable(f"{self.key}{self.relation}{self.operand}")

    def is_met_by(self, values: list[Value], labels: dict[float, str]) -> bool:
        """Return whether any of `values` meets the condition; for `!=`, whether all do.

        A float also equals its rounded text in `labels`, which the tables show.
        """
        if compare := _INEQUALITIES.get(self.relation):
            bound = float(self.operand)
            return any(isinstance(value, int | float) and compare(value, bound) for value in values)
        values = values + [labels[v] for v in values if isinstance(v, float) and v in labels]
        options = (self.operand, *self.operand.strip("[]").split(","))
        is_equal = any(_is_match(value, option.strip()) for value in values for option in options)
        return is_equal != (self.relation == "!=")


def parse_conditions(texts: Iterable[str], equalities: Mapping[str, Any]) -> list[Condition]:
    """Return the conditions in `texts` and `equalities`. Raise InputError if one is malformed."""
    conditions = [Condition(key, "=", _format_operand(value)) for key, value in equalities.items()]
    return [*map(_parse_condition, texts), *conditions]


def select_cells(
    study: Study, conditions: list[Condition], get_experiment: ExperimentLookup
) -> Study:
    """Return `study` with the cells that meet all `conditions`. Raise InputError if none does.

    Only those cells' searches remain, which `get_experiment` identifies.
    """
    if not conditions:
        return study
    cells = study.cells
    for condition in conditions:
        key = resolve_setting_name(study, condition.key, "--where")
        labels = format_settings(cell.settings.get(key) for cell in study.cells)
        if not (matches := [c for c in cells if condition.is_met_by(_get_values(c, key), labels)]):
            values = list(
                dict.fromkeys(format_value(v) for c in cells for v in _get_values(c, key))
            )
            listed = ", ".join(values[:_MAX_LISTED_VALUES])
            listed += ", ..." * (len(values) > _MAX_LISTED_VALUES)
            raise InputError(
                f"--where {condition} leaves no cell; "
                f"{key} is {escape_unprintable(listed) or 'in none'}"
            )
        cells = matches
    titles = {
        search.shared_title
        for search in study.searches
        if any(is_search_result(search, cell, get_experiment) for cell in cells)
    }
    searches = [search for search in study.searches if search.shared_title in titles]
    return replace(study, cells=cells, searches=searches)


def is_search_result(search: SearchRecord, cell: Cell, get_experiment: ExperimentLookup) -> bool:
    """Return whether `cell` is the winner of `search`, or its defaults if there is no winner.

    `get_experiment` supplies the cell's key on the search's seed stream.
    """
    if search.winner is not None:
        return cell.tuned and cell.key in search.gains
    if cell.tuned or not search.has_baseline:
        return False
    compute_key = partial(get_experiment(cell).compute_cache_key, cell.data, cell.settings)
    if search.trials and compute_key(cell.stream) == cell.key:
        stream = SEARCH_STREAM + search.repeat * STREAMS_PER_REPEAT
        return compute_key(stream) in search.trials[0].cells  # trial 0 has the defaults
    # The search has no trial yet, or a later revision of the trainer has changed its keys.
    if not has_problem(cell):
        return re.split("[ ,]", search.title.removeprefix(cell.trainer_title))[0] == ""
    prefix, _, problems = search.title.partition(f"{cell.trainer_title} on ")
    return not prefix and cell.problem_title in problems


def resolve_setting_name(study: Study, text: str, option: str) -> str:
    """Return the setting of `study` named by `text`. Raise InputError for `option` if none is."""
    keys = dict.fromkeys(["problem", "trainer", "tuned", "label", "cell"])
    keys |= dict.fromkeys("weights" for cell in study.cells if not cell.is_black_box)
    keys |= dict.fromkeys(name for cell in study.cells for name in cell.settings)
    spellings = text, f"parameters.{text}", text.strip().lower().replace("-", "_")
    if (key := next(filter(keys.__contains__, spellings), None)) is None:
        raise InputError(f"{option}: {format_unknown_name('setting', text, keys)}")
    return key


def _parse_condition(text: str) -> Condition:
    if not (match := _CONDITION_PATTERN.fullmatch(text)):
        raise InputError(
            f"--where {escape_unprintable(text)}: write it as KEY=VALUE, as in goal=0.1, "
            "trainer=rprop,quickprop or 'init_range<2'"
        )
    condition = Condition(*match.groups())
    if condition.relation in _INEQUALITIES and _parse_number(condition.operand) is None:
        raise InputError(f"--where {condition}: {condition.relation} needs a number")
    return condition


def _format_operand(value: Any) -> str:
    return ",".join(map(_format_operand, value)) if isinstance(value, list | tuple) else str(value)


def _get_values(cell: Cell, key: str) -> list[Value]:
    attributes: dict[str, list[Value]] = {
        "problem": [cell.problem, cell.problem_title],
        "trainer": [cell.trainer, cell.trainer_title],
        "tuned": [cell.tuned],
        "label": [cell.label],
        "cell": [cell.key],
        "weights": [] if cell.is_black_box else [cell.weights],
    }
    return [cell.settings[key]] if key in cell.settings else attributes.get(key, [])


def _is_match(value: Value, option: str) -> bool:
    if isinstance(value, bool):
        return option.lower() in (("true", "yes") if value else ("false", "no"))
    if value is None:
        return option.lower() in ("null", "none")
    if isinstance(value, int | float):  # a float cannot represent every integer
        return option == str(value) or _parse_number(option) == value
    pattern = ".*".join(map(re.escape, option.split("*")))
    return bool(re.fullmatch(pattern, value, re.IGNORECASE))


def _parse_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
