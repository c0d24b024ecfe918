"""The standard metrics. None of them reads a test row, so any may select a cell."""

from dataclasses import replace

from sweeps.core.cells import Cell
from sweeps.core.metric import Metric
from sweeps.store.reader import COST_COLUMN

EXPECTED_COST = Metric("expected_cost", "expected cost", COST_COLUMN, "success", unit="evaluations")
EXPECTED_TRIES = replace(EXPECTED_COST, numerator=None, unit="tries")
"""The expected cost in a search of a function that reports no evaluation counts."""
EXPECTED_SECONDS = Metric("expected_seconds", "expected time", "seconds", "success", unit="seconds")
SUCCESS_RATE = Metric(
    "success_rate", "success rate", "success", direction="maximize", comparison="difference"
)
CV_RMSE = Metric("cv_error", "cross-validated error", "cv_score", transform="root")
CV_ERROR_RATE = replace(CV_RMSE, transform="complement", unit="fraction")
CV_LOSS = Metric("cv_loss", "cross-validated loss", "cv_loss")
FINAL_ERROR = Metric("error", "geometric mean error", "error", transform="log")

_OBJECTIVE_METRICS = {
    "cost": EXPECTED_COST,
    "success": SUCCESS_RATE,
    "error": replace(CV_RMSE, title="held-out error"),
}


def get_objective_metric(objective: str) -> Metric:
    """Return the metric for a search's `objective`. Each cell supplies its own of that name."""
    return _OBJECTIVE_METRICS[objective]


def has_goal(cell: Cell) -> bool:
    """Return whether the replicas of `cell` can succeed or fail."""
    return not cell.is_black_box and cell.settings["goal"] is not None
