"""What a verdict on tuned cells is about: the algorithms, or only two configurations."""

from sweeps.analysis.rankings import Candidate
from sweeps.analysis.repeats import list_winners
from sweeps.analysis.study_analysis import StudyAnalysis


def name_rivals(analysis: StudyAnalysis, first: Candidate, second: Candidate) -> list[str]:
    """Return the names of `first` and `second` of `analysis`, for a verdict between them.

    Against another trainer, the winner of a single search is named by its searched values.
    """
    if first.cell.trainer_title == second.cell.trainer_title:
        return [first.name, second.name]
    return [_name_configuration(analysis, candidate) for candidate in (first, second)]


def describe_verdict_scope(analysis: StudyAnalysis) -> list[str]:
    """Say what the verdicts of `analysis` between a tuned trainer and another one are about."""
    tuned = [
        candidate
        for ranking in analysis.ranker.rankings
        if len({candidate.cell.trainer_title for candidate in ranking.candidates}) > 1
        for candidate in ranking.candidates
        if candidate.cell.tuned
    ]
    if not tuned:
        return []
    if all(candidate.is_repeated for candidate in tuned):
        counts = sorted({len(list_winners(candidate.sample)) for candidate in tuned})
        count = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
        return [
            f"Tuned results are means over the winners of {count} independent searches, so the "
            "verdict includes the luck of tuning."
        ]
    has_fronts = any(search.front for search in analysis.study.searches)
    has_repeats = any(search.repeat for search in analysis.study.searches)
    advice = " To compare those, set search: {repeats: 5}." * (not (has_fronts or has_repeats))
    return [
        "This compares particular configurations, each from a single search, and makes no claim "
        f"about the algorithms.{advice}"
    ]


def _name_configuration(analysis: StudyAnalysis, candidate: Candidate) -> str:
    cell, design = candidate.cell, analysis.design
    if not cell.tuned or candidate.is_repeated:
        return candidate.name
    search = next(search for search in analysis.study.searches if cell.key in search.gains)
    names = (name for name in search.ranges if name in cell.settings)
    values = (f"{name} = {design.format_setting(name, cell.settings[name])}" for name in names)
    return f"{candidate.name} ({', '.join(values)})"
