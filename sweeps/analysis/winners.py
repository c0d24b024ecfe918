"""The cells that win a study's searches and tasks."""

from collections.abc import Callable

from sweeps.analysis.design import group_by
from sweeps.analysis.rankings import Candidate, Ranking
from sweeps.analysis.statistics import SummaryRow
from sweeps.core.cells import Cell


def find_winners(
    rankings: list[Ranking],
    get_row: Callable[[Cell], SummaryRow],
    get_task: Callable[[Cell], str],
    get_sort_key: Callable[[Cell], tuple[float, ...]],
) -> list[Cell]:
    """Return the winners of the searches and tasks in `rankings`, or their Pareto fronts.

    A search's winner stands whatever its confirmation shows, since that selects nothing. Its
    baseline does not win. `get_row`, `get_task` and `get_sort_key` describe a cell.
    """
    winners: list[Cell] = []
    all_candidates = (candidate for ranking in rankings for candidate in ranking.candidates)
    for candidates in group_by(all_candidates, lambda c: get_task(c.cell)).values():
        candidates.sort(key=lambda candidate: get_sort_key(candidate.cell))
        tuned = [candidate.cell for candidate in candidates if candidate.cell.tuned]
        searched = {cell.trainer_title for cell in tuned}
        leaders = _find_leaders(candidates, get_row)
        winners += tuned + [cell for cell in leaders if cell.trainer_title not in searched]
    return winners


def _find_leaders(candidates: list[Candidate], get_row: Callable[[Cell], SummaryRow]) -> list[Cell]:
    if "pareto" in get_row(candidates[0].cell):
        return [candidate.cell for candidate in candidates if get_row(candidate.cell)["pareto"]]
    return [candidates[0].cell] if candidates[0].is_ranked else []
