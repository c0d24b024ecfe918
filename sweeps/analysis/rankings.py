"""Rankings of cells, on one task and over several."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from lrtrain.core.problem import Floats
from sweeps.analysis.design import Design, group_by
from sweeps.analysis.metric_summaries import build_sample, load_runs
from sweeps.analysis.metrics import FINAL_ERROR, SUCCESS_RATE
from sweeps.analysis.repeats import RepeatedSample, list_winners
from sweeps.analysis.samples import Sample, load_samples
from sweeps.analysis.statistics import SummaryRow, has_always_diverged
from sweeps.analysis.summary import can_win
from sweeps.core.cells import Cell, Study
from sweeps.core.metric import Columns, Metric
from sweeps.store.reader import Store


@dataclass(frozen=True, eq=False)
class Candidate:
    """A cell's entry in one ranking. It is hashable, and equal only to itself."""

    cell: Cell
    name: str
    sample: Sample
    errors: Sample | None = None
    """The final errors, if the cell has a goal and no success."""
    is_eligible: bool = True
    """Whether it may win: none of its runs failed, and it meets all constraints."""

    @property
    def value(self) -> float:
        """The value of the ranking's metric."""
        return self.sample.value

    @property
    def success_sample(self) -> Sample:
        """The sample of the success rate, if the ranking's metric is per success."""
        median, *winners = (
            Sample.from_columns(SUCCESS_RATE, {"success": sample.denominators})
            for sample in (self.sample, *list_winners(self.sample))
        )
        return RepeatedSample.from_winners(median, winners) if self.is_repeated else median

    @property
    def is_repeated(self) -> bool:
        """Whether `sample` is over the winners of repeated searches."""
        return isinstance(self.sample, RepeatedSample)

    @property
    def error(self) -> float | None:
        """The geometric mean of `errors`."""
        return None if self.errors is None else self.errors.value

    @property
    def is_ranked(self) -> bool:
        """Whether it is eligible, and `has_value` or else has a finite `error`."""
        has_error = self.error is not None and math.isfinite(self.error)
        return self.is_eligible and (self.has_value or has_error)

    @property
    def has_value(self) -> bool:
        """Whether `value` is better than the worst infinity."""
        return self.sample.metric.sign * self.value < math.inf


@dataclass(frozen=True, eq=False)
class Ranking:
    """A comparison group's cells that have replicas, best first. It is equal only to itself."""

    title: str
    metric: Metric
    candidates: list[Candidate]
    distance_from_center: float = 0

    @property
    def has_leader(self) -> bool:
        """Whether the first candidate is eligible and has a value, which may need a success."""
        return self.candidates[0].is_eligible and self.candidates[0].has_value

    def find_candidate(self, name: str) -> Candidate | None:
        """Return the candidate with this `name`, or None."""
        return next((candidate for candidate in self.candidates if candidate.name == name), None)

    def list_rivals(self) -> list[Candidate]:
        """Return the candidates behind the first, except its own baseline or tuned counterpart.

        The record of their search states that comparison.
        """
        best = self.candidates[0].cell
        return [
            c
            for c in self.candidates
            if c.cell.key != best.key
            and (c.cell.trainer_title != best.trainer_title or c.cell.tuned == best.tuned)
        ]

    def rank_by_success(self) -> "Ranking":
        """Return the ranking by success rate, if the metric is per success."""
        candidates = [replace(c, sample=c.success_sample) for c in self.candidates]
        candidates.sort(key=lambda candidate: (not candidate.is_eligible, -candidate.value))
        return replace(self, metric=SUCCESS_RATE, candidates=candidates)


class Ranker:
    """The rankings of all comparison groups of a study."""

    def __init__(
        self,
        store: Store,
        design: Design,
        study: Study,
        runs: dict[str, Columns],
        get_row: Callable[[Cell], SummaryRow],
        get_metric: Callable[[Cell], Metric],
    ) -> None:
        """Rank the cells of `study` by `get_metric`, from their `runs` or else from `store`."""
        self._get_row, self._get_metric, self._objective = get_row, get_metric, study.objective
        self._design = design
        stored_cells = list(filter(store.count_replicas, study.cells))
        self._winners = study.find_repeat_winners()
        if winners := [*chain.from_iterable(self._winners.values())]:
            runs = load_runs(store, replace(study, cells=winners)) | runs
        self._samples: dict[Metric, dict[str, Sample]] = {}
        for metric, cells in group_by(stored_cells, get_metric).items():
            cells += [winner for cell in cells for winner in self._winners.get(cell.key, ())]
            samples = {c.key: build_sample(c, metric, runs[c.key]) for c in cells if c.key in runs}
            unloaded_cells = [cell for cell in cells if cell.key not in samples]
            self._samples[metric] = samples | load_samples(store, metric, unloaded_cells)
        self._repeated_samples: dict[str, RepeatedSample] = {}
        unsolved_cells = []
        for cell in (cell for cell in stored_cells if cell.key not in runs):
            if get_metric(cell).is_per_success:
                unsolved_cells += [] if get_row(cell)["successes"] else [cell]
            elif has_always_diverged(get_row(cell)):  # an error rate would still be finite
                self._samples[get_metric(cell)][cell.key] = self.get_sample(cell).mark_diverged()
        self._errors = load_samples(store, FINAL_ERROR, unsolved_cells)

        self.rankings = []
        comparable_cells = [c for c in study.cells if study.objective or not c.is_black_box]
        for group in design.build_comparison_groups(comparable_cells):
            if cells := list(filter(store.count_replicas, group.cells)):
                ranking = self.rank_cells(group.title, cells, group.fixed_settings)
                distance = group.distance_from_center
                self.rankings.append(replace(ranking, distance_from_center=distance))

    def rank_cells(self, title: str, cells: list[Cell], omit: Collection[str] = ()) -> Ranking:
        """Return the ranking `title` of stored `cells` of one task, whose names `omit` settings."""
        candidates = [
            Candidate(
                cell,
                self._design.format_name(cell, omit),
                self.get_verdict_sample(cell),
                self.get_errors(cell),
                can_win(self._get_row(cell)),
            )
            for cell in sorted(cells, key=self.get_sort_key)
        ]
        return Ranking(title, self.get_metric(cells[0]), candidates)

    def get_metric(self, cell: Cell) -> Metric:
        """Return the metric by which `cell` is ranked."""
        return self._get_metric(cell)

    def get_sample(self, cell: Cell) -> Sample:
        """Return the replicas of `cell` in its ranking's metric, or raise KeyError if none."""
        return self._samples[self.get_metric(cell)][cell.key]

    def get_verdict_sample(self, cell: Cell) -> Sample:
        """Return the sample that ranks `cell`: its own, or that of all its repeats' winners."""
        sample, samples = self.get_sample(cell), self._samples[self.get_metric(cell)]
        if not (cell.tuned and cell.key in self._winners):
            return sample
        if cell.key not in self._repeated_samples:
            winners = (samples.get(winner.key) for winner in self._winners[cell.key])
            complete = [winner for winner in winners if winner and len(winner) == len(sample)]
            self._repeated_samples[cell.key] = RepeatedSample.from_winners(sample, complete)
        return self._repeated_samples[cell.key]

    def get_errors(self, cell: Cell) -> Sample | None:
        """Return the final errors of `cell`, if it has a goal and no success."""
        return self._errors.get(cell.key)

    def get_sort_key(self, cell: Cell) -> tuple[float, ...]:
        """Return the sort key of `cell`: its eligibility, summary rank, metric and errors."""
        row, errors = self._get_row(cell), self.get_errors(cell)
        sample = self.get_verdict_sample(cell)
        # The summary ranks the median winners, whose order may differ from that of all winners.
        has_rank = sample.metric.sign * sample.value < math.inf and not self._winners
        rank = row.get("rank") if has_rank else None
        median_error = row.get("error_median") if math.isinf(sample.value) else 0
        return (
            bool(row.get("failed")),
            not can_win(row),
            rank or math.inf,
            sample.metric.sign * sample.value,
            math.inf if errors is None else errors.value,
            math.inf if median_error is None else median_error,
        )

    def compute_profile(self) -> dict[str, Floats]:
        """Return each candidate's value over the best one's, task by task (Dolan and Moré, 2002).

        A ratio is infinite where the candidate never succeeded or did not run. The first candidate
        beats the most others on a majority of their common tasks; the geometric mean breaks ties.
        """
        ratios: dict[str, Floats] = {}
        for task_index, ranking in enumerate(self.rankings):
            for candidate in ranking.candidates:
                ratio = ranking.metric.compare_values(candidate.value, ranking.candidates[0].value)
                by_task = ratios.setdefault(candidate.name, np.full(len(self.rankings), np.nan))
                by_task[task_index] = (
                    ratio if candidate.is_eligible and candidate.has_value else np.inf
                )
        matrix = np.array(list(ratios.values()))

        def get_overall_key(name: str) -> tuple[int, float]:
            net_losses = (matrix < ratios[name]).sum(axis=1) - (matrix > ratios[name]).sum(axis=1)
            return np.sign(net_losses).sum(), float(np.nanmean(np.log(ratios[name])))

        return {name: np.fmin(ratios[name], np.inf) for name in sorted(ratios, key=get_overall_key)}

    def compute_mean_ranks(self) -> dict[str, float]:
        """Return each candidate's mean rank over the tasks, best first (Demšar, 2006).

        Ranks need no common scale. Equal values share theirs, and a candidate that did not run or
        cannot win on a task is last there.
        """
        names = list(dict.fromkeys(c.name for ranking in self.rankings for c in ranking.candidates))
        rank_sums = np.zeros(len(names))
        for ranking in self.rankings:
            by_name = {
                c.name: ranking.metric.sign * c.value for c in ranking.candidates if c.is_ranked
            }
            losses = [by_name.get(name, math.inf) for name in names]
            first, last = (
                np.searchsorted(sorted(losses), losses, side) for side in ("left", "right")
            )
            rank_sums += (first + 1 + last) / 2
        mean_ranks = zip(names, (rank_sums / (len(self.rankings) or 1)).tolist(), strict=True)
        return dict(sorted(mean_ranks, key=lambda item: item[1]))

    @property
    def has_profile(self) -> bool:
        """Whether several problems each have several candidates, which costs or errors rank."""
        compared = (ranking for ranking in self.rankings if len(ranking.candidates) > 1)
        problems = {ranking.candidates[0].cell.problem_title for ranking in compared}
        return len(problems) > 1 and not self._objective
