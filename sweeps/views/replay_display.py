"""Selection of the replicas to replay, and their tables, figures and files."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lrtrain.core.errors import InputError, format_unknown_name
from lrtrain.core.parameters import Count, Parameter
from lrtrain.training.replica_training import MAX_REPLICAS
from sweeps.analysis.comparisons import Pair, find_candidates
from sweeps.analysis.design import group_by
from sweeps.analysis.rankings import Ranking
from sweeps.analysis.study_analysis import StudyAnalysis
from sweeps.core.cells import Cell
from sweeps.core.number_formats import format_number
from sweeps.experiments.replay import Replay, replay_replica
from sweeps.store.derived_files import write_view
from sweeps.views.tables.table_model import PLAIN, Column, Row, Section, TableStyle
from sweeps.views.tables.tabular import Tabular

if TYPE_CHECKING:
    from sweeps.views.figures.canvas import FigureList

_REPLICA = Parameter("replica", None, Count(0, MAX_REPLICAS), "")
_MAX_CELLS = 50


class Replays(Tabular):
    """One replica of several cells, trained again. Index or iterate over it for each `Replay`."""

    def __init__(self, analysis: StudyAnalysis, cells: list[Cell], replica: int, note: str) -> None:
        self._analysis, self._note = analysis, note
        self._replays = [replay_replica(analysis, cell, replica) for cell in cells]

    def __len__(self) -> int:
        return len(self._replays)

    def __getitem__(self, index: int) -> Replay:
        return self._replays[index]

    def __iter__(self) -> Iterator[Replay]:
        return iter(self._replays)

    def plot(self) -> "FigureList":
        """Return the learning curves, and for two weights the paths over the error's contours."""
        from sweeps.views.figures.canvas import FigureList, draw_plots
        from sweeps.views.figures.path_plots import plot_paths

        return FigureList(draw_plots(plot_paths(self._analysis, self._replays)))

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write each figure as PDF and PNG, and each path as a NumPy archive, to `directory`."""
        for study_figure in self.plot():
            study_figure.save(Path(directory))
        for replay in self:
            np.savez(buffer := io.BytesIO(), **replay.path)
            write_view(Path(directory, _get_file_name(replay)), buffer.getvalue())

    def get_records(self) -> list[Row]:
        """Return one row for each step, without the weights."""
        names = dict.fromkeys(name for replay in self for name in replay.path if name != "weights")
        return [
            {"cell": replay.cell.key, "name": replay.name, "replica": replay.replica}
            | {name: replay.get_value(step, name) for name in names}
            for replay in self
            for step in range(len(replay.path["cost"]))
        ]

    def get_sections(self, style: TableStyle = PLAIN) -> list[Section]:
        sections = []
        for task, replays in group_by(
            self, lambda r: self._analysis.design.format_title(r.cell)
        ).items():
            columns = [
                Column("", "trainer", [replay.name for replay in replays], is_text=True),
                Column("", "outcome", [replay.outcome for replay in replays], is_text=True),
                *(
                    Column(
                        "last step",
                        name,
                        [format_number(replay.get_value(-1, name)) for replay in replays],
                    )
                    for name in ("epoch", "cost", "error")
                ),
                Column("", "path", list(map(_get_file_name, replays)), is_text=True, detail=1),
            ]
            sections.append(Section(f"{task}, start {replays[0].replica}", columns))
        return sections

    def get_notes(self) -> list[str]:
        status = "Each ended exactly as it is stored."
        if names := [replay.name for replay in self if not replay.is_exact]:
            status = (
                f"Warning: {' and '.join(names)} did not end as stored. A replica repeats only "
                "on the same numerics, and one that uses BLAS only on the same hardware. "
                "A Python trainer must also draw every random number from its seed."
            )
        return list(filter(None, [self._note, status]))


def select_replays(
    analysis: StudyAnalysis, replica: int | None, fails: str | None, succeeds: str | None
) -> Replays:
    """Replay one `replica` of all cells of `analysis`, or else of two cells that differ on one.

    `fails` and `succeeds` name those two. Raise InputError if the options select no replica.
    """
    if not analysis.study.cells or any(cell.is_black_box for cell in analysis.study.cells):
        raise InputError(
            "replay repeats a trainer step by step, and cannot repeat a function or a command. "
            "`sweeps plot` draws the values that its runs reported"
        )
    if analysis.study.objective and replica is None:
        raise InputError("a study with maximize or minimize needs --replica to select the replica")
    if replica is not None:
        if fails or succeeds:
            raise InputError(f"--fails and --succeeds pick a start; leave out --replica {replica}")
        if len(cells := analysis.study.cells) > _MAX_CELLS:
            raise InputError(
                f"--replica selects {len(cells):,} cells; keep at most {_MAX_CELLS} with --where"
            )
        return Replays(analysis, cells, int(str(_REPLICA.validate_value(replica))), "")
    if not (rankings := analysis.ranker.rankings):
        raise InputError(f"{analysis.directory} has no replica yet; run the study first")
    for ranking, loser, winner in _generate_pairs(rankings, fails, succeeds):
        count = min(len(loser.sample), len(winner.sample))
        indices = np.flatnonzero(
            winner.sample.denominators[:count] > loser.sample.denominators[:count]
        )
        if ranking.metric.is_per_success and len(indices):
            note = (
                f"{loser.name} fails where {winner.name} succeeds on {len(indices):,} of "
                f"{count:,} starts. This is the first of them."
            )
            return Replays(analysis, [loser.cell, winner.cell], int(indices[0]), note)
    if fails or succeeds:
        raise InputError(
            f"there is no start on which {fails or 'a trainer'} fails and "
            f"{succeeds or 'a trainer'} succeeds; change --fails or --succeeds, or use --replica"
        )
    best, *remaining = rankings[0].candidates
    cells = [candidate.cell for candidate in [best, *remaining[-1:]]]
    note = "No trainer fails where another succeeds, so these are the best and the worst."
    return Replays(analysis, cells, 0, note if remaining and best.is_ranked else "")


def _generate_pairs(
    rankings: list[Ranking], fails: str | None, succeeds: str | None
) -> Iterator[Pair]:
    """Yield each ranking with a loser and a winner, those farthest apart in rank first."""
    candidates = [candidate for ranking in rankings for candidate in ranking.candidates]
    for option, name in (("--fails", fails), ("--succeeds", succeeds)):
        if name and not find_candidates(candidates, name):
            raise InputError(
                f"{option}: {format_unknown_name('trainer', name, (c.name for c in candidates))}"
            )
    for ranking in rankings:
        losers = find_candidates(ranking.candidates, fails) if fails else ranking.candidates
        winners = find_candidates(ranking.candidates, succeeds) if succeeds else ranking.candidates
        yield from ((ranking, loser, winner) for winner in winners for loser in reversed(losers))


def _get_file_name(replay: Replay) -> str:
    return f"{replay.cell.key}-{replay.replica}.npz"
