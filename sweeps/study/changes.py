"""Explain why cells of the previous run are no longer part of a study."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sweeps.core.cells import NO_PROBLEM, Cell, format_value
from sweeps.study.parameter_space import get_setting_name
from sweeps.study.parameter_values import format_json, get_object_label

_MAX_LISTED = 6


def describe_changes(hidden: list[Cell], current: list[Cell], searched: Iterable[Cell] = ()) -> str:
    """Return the differences between the `hidden` cells and their counterparts in `current`.

    `searched` has a sample cell of each search, which may have no cell in `current`.
    """
    current_groups, searched_groups = _group_cells(current), _group_cells(list(searched))
    trainers, problems = ({pair[i] for pair in current_groups | searched_groups} for i in (0, 1))
    changes: list[str] = []
    for (trainer, problem), cells in _group_cells(hidden).items():
        if counterparts := current_groups.get((trainer, problem)):
            cause = "an object in them changed" if cells[0].is_black_box else "lrtrain was upgraded"
            changes += list(_compare_cells(cells, counterparts)) or [
                f"that combination of settings of {trainer} was removed, or {cause}"
            ]
        elif (trainer, problem) in searched_groups:
            changes.append(f"the search of {trainer} has no baseline")
        elif trainer in trainers and problem == NO_PROBLEM:
            changes.append(f"{trainer} now has a problem")
        else:
            kind = (cells[0].plugin and cells[0].plugin.kind) or "trainer"
            removed = [f"{kind} {trainer}"] * (trainer not in trainers)
            removed += [f"problem {problem}"] * (problem not in {*problems, NO_PROBLEM})
            changes += (f"{name} was removed" for name in removed or [f"{trainer} on {problem}"])
    return _join_items(changes, "; ")


def _group_cells(cells: list[Cell]) -> dict[tuple[str, str], list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.trainer, cell.problem].append(cell)
    return groups


def _compare_cells(hidden: list[Cell], current: list[Cell]) -> Iterator[str]:
    """All of these cells have the same trainer and problem."""
    stated = dict.fromkeys(name for cell in (*hidden, *current) for name in cell.given)
    if hidden[0].is_black_box:  # it has no defaults, and its problem's keys are stated too
        stated |= dict.fromkeys(name for cell in (*hidden, *current) for name in cell.settings)
    defaults = [name for name in hidden[0].settings if name not in stated]
    # A default may follow from a stated setting, so it is named only if nothing else is.
    settings = list(_compare_settings(stated, hidden, current))
    sources = list(_compare_sources(hidden, current, has_changed_setting=bool(settings)))
    yield from settings + sources or _compare_settings(defaults, hidden, current)


def _compare_settings(
    names: Iterable[str], hidden: list[Cell], current: list[Cell]
) -> Iterator[str]:
    for name in names:
        old, new = (_collect_values(name, cells) for cells in (hidden, current))
        if removed := [value for value in old if value not in new]:
            before, after = _join_items(removed, ", "), _join_items(new, ", ")
            yield f"{name} changed from {before} to {after or 'nothing'}"
        elif hidden[0].is_black_box and not old and all(name in c.settings for c in current):
            yield f"{name} was added"


def _compare_sources(
    hidden: list[Cell], current: list[Cell], has_changed_setting: bool
) -> Iterator[str]:
    if not has_changed_setting and {c.data for c in hidden} - {c.data for c in current}:
        yield f"the data of {hidden[0].problem} changed"
    if _lacks_inputs(hidden[0]) and current[0].plugin and not _lacks_inputs(current[0]):
        yield f"an earlier release did not record the inputs of {hidden[0].trainer}"
        return
    for attribute, noun in (("digest", "code"), ("inputs", "inputs")):
        old, new = (
            {getattr(c.plugin, attribute, None) for c in cells} for cells in (hidden, current)
        )
        if old - new:
            may_be_forced = hidden[0].is_black_box and attribute == "inputs"
            alternative = ", or --force was given" * may_be_forced
            yield f"the {noun} of {hidden[0].trainer} changed{alternative}"
            return


def _lacks_inputs(cell: Cell) -> bool:
    origin = cell.plugin
    return bool(origin and not (origin.kind or origin.inputs or origin.working_directory))


def _collect_values(name: str, cells: list[Cell]) -> dict[str, None]:
    return dict.fromkeys(_format_setting(name, cell) for cell in cells if name in cell.settings)


def _format_setting(name: str, cell: Cell) -> str:
    """Format a parameter from its argument, because 1, 1.0 and true are different values."""
    for parameter, argument in (cell.arguments or {}).items():
        if get_setting_name(parameter) == name and not isinstance(argument, str):
            return get_object_label(argument) or format_json(argument)
    return format_value(cell.settings[name])


def _join_items(items: Iterable[str], separator: str) -> str:
    unique = list(dict.fromkeys(items))
    return separator.join(unique[:_MAX_LISTED] + ["..."] * (len(unique) > _MAX_LISTED))
