"""The conditions of a define-by-run space, inferred from the parameters that its trials have."""

from dataclasses import dataclass
from typing import Any

from sweeps.core.search_records import Range
from sweeps.search.gaussian_process.space import Values


@dataclass(frozen=True)
class ParentCondition:
    """A parameter is active if `parent` is active, with a value in `allowed`."""

    parent: str
    allowed: Range

    def is_met(self, values: Values) -> bool:
        """Return whether the condition holds at `values`."""
        return self.parent in values and values[self.parent] in self.allowed


def infer_conditions(ranges: dict[str, Range], trials: list[Values]) -> dict[str, ParentCondition]:
    """Return a condition on one earlier parameter for each of `ranges` that some `trials` lack.

    A parameter whose absence no single parent explains gets none, and so counts as active.
    """
    conditions, names = {}, list(ranges)
    for index, name in enumerate(names):
        inactive = [values for values in trials if name not in values]
        # A float is more likely than a choice to separate a few trials by chance.
        parents = sorted(
            names[:index], key=lambda p: (not ranges[p].choices, not ranges[p].is_whole)
        )
        for parent in parents if inactive else []:
            seen = [values[parent] for values in trials if name in values and parent in values]
            condition = ParentCondition(parent, _enclose_values(ranges[parent], seen))
            is_complete = len(seen) + len(inactive) == len(trials)
            if is_complete and not any(map(condition.is_met, inactive)):
                conditions[name] = condition
                break
    return conditions


def _enclose_values(bounds: Range, values: list[Any]) -> Range:
    if bounds.choices or not values:
        return Range(choices=[choice for choice in bounds.choices or () if choice in values])
    return Range(min(values), max(values))
