"""A validated call of `train`, and the result arrays that the engine fills for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrtrain.core.concurrency import Cancellation
from lrtrain.core.errors import InputError
from lrtrain.core.parameters import Value
from lrtrain.core.problem import Floats, Problem
from lrtrain.core.runs import CURVE_POINTS, PATH_LEADING_COLUMNS, Runs, compute_curve_costs

MAX_PATH_BYTES = 4 * 2**30

_COUNTS = ("epochs", "grad_evals", "error_evals")

Columns = dict[str, NDArray[Any]]
"""Result arrays, keyed by the field names of the engine's `Batch`."""


@dataclass(frozen=True)
class Job:
    problem: Problem
    tracked: tuple[str, ...]
    """The names of the values that the trainer records besides the error."""
    values: dict[str, Value]
    replicas: int
    starts: Floats | None
    seed: int
    stream: int
    first: int
    curves: int
    keep_weights: bool
    cancellation: Cancellation
    keeps_path: bool
    path_rows: int = 0
    """The number of path rows to allocate for the engine."""

    @property
    def max_path_rows(self) -> int:
        return MAX_PATH_BYTES // (8 * self._path_width)

    def check_path_size(self, rows: int) -> None:
        """Raise InputError if a path of `rows` rows would exceed `MAX_PATH_BYTES`."""
        if rows > self.max_path_rows:
            raise InputError(
                f"this replica's path would take {8 * rows * self._path_width / 2**30:,.1f} GiB, "
                f"above the limit of {MAX_PATH_BYTES / 2**30:g} GiB; lower max_evals or max_epochs"
            )

    def fill_starts(self, out: Floats, rows: slice) -> None:
        """Fill `out` with the initial weights of the job's replicas `rows`."""
        from lrtrain.engine.network.starts import draw_starts

        if self.starts is None:
            draw_starts(out, self.problem, self.seed, self.stream, self.first + rows.start)
        else:
            out[:] = self.starts[rows]

    def allocate_columns(self) -> Columns:
        """Return uninitialised result arrays, with a row per replica that records the result."""
        count, tracked = self.replicas, len(self.tracked)
        return {
            **{name: np.empty(count, np.int64) for name in ("outcome", *_COUNTS)},
            **{name: np.empty(count) for name in ("error", "goal_metric", "seconds")},
            "tracked": np.empty((count, tracked)),
            "weights": np.empty((count * self.keep_weights, self.problem.weight_count)),
            "curves": np.empty((min(self.curves, count), 1 + tracked, CURVE_POINTS)),
            "path": np.full((1, self.path_rows, self._path_width), np.nan),
        }

    def build_runs(self, columns: Columns) -> Runs:
        """Return the `Runs` for the filled `columns`."""
        metrics = {f"final_{name}": columns["tracked"][:, i] for i, name in enumerate(self.tracked)}
        curves = columns["curves"].swapaxes(0, 1)
        if self.problem.goal_metric != "sse":
            metrics[self.problem.goal_metric] = columns["goal_metric"]
        return Runs(
            outcome_code=columns["outcome"].astype(np.int8),
            **{name: columns[name] for name in (*_COUNTS, "error", "seconds", "weights")},
            metrics=metrics,
            curves=dict(zip(("error", *self.tracked), curves, strict=True)),
            curve_costs=compute_curve_costs(self.problem),
            path=self.split_path_columns(columns["path"][0]) if self.path_rows else {},
        )

    def split_path_columns(self, rows: Floats) -> Columns:
        """Return the columns of the path `rows` by name, without the unused rows of NaN."""
        rows = rows[: np.count_nonzero(~np.isnan(rows[:, 0]))]
        names = (*PATH_LEADING_COLUMNS, *self.tracked)
        path: Columns = dict(zip(names, rows.T, strict=False))
        path |= {name: path[name].astype(np.int64) for name in ("epoch", "cost")}
        path["error"] = np.where(np.isnan(path["error"]), np.inf, path["error"])
        weights = rows[:, len(names) :]
        with np.errstate(all="ignore"):  # a diverged replica's last step is infinite
            lengths = np.linalg.norm(np.diff(weights, axis=0, prepend=weights[:1]), axis=1)
        return path | {"step_length": lengths, "weights": weights}

    @property
    def _path_width(self) -> int:
        return len(PATH_LEADING_COLUMNS) + len(self.tracked) + self.problem.weight_count
