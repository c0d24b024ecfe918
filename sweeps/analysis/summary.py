"""The statistics of a study's summary table: one row per cell."""

import math

import pyarrow as pa

from sweeps.analysis import scoring
from sweeps.analysis.design import Design
from sweeps.analysis.metric_summaries import STATISTICS, get_required_metrics, summarise_metrics
from sweeps.analysis.metrics import EXPECTED_TRIES, has_goal
from sweeps.analysis.pareto import find_nondominated
from sweeps.analysis.result_tables import UNFINISHED_COLUMN, tabulate_rows
from sweeps.analysis.selection import is_search_result
from sweeps.analysis.statistics import (
    SUMMARY_FIELDS,
    SummaryAccumulator,
    SummaryRow,
    has_always_diverged,
)
from sweeps.core.cells import Study, deduplicate_cells, group_by_task
from sweeps.core.experiment import ExperimentLookup
from sweeps.core.metric import Columns, Metric
from sweeps.core.number_formats import INFINITE
from sweeps.core.objective import StudyObjective
from sweeps.store.reader import Store


def build_statistics(
    store: Store,
    study: Study,
    design: Design,
    get_experiment: ExperimentLookup,
    runs: dict[str, Columns],
    metrics: list[Metric],
) -> pa.Table:
    """Return a row for each cell of `study`, ranked within the comparison groups of `design`.

    A training is read from `store`, and described by `get_experiment`. The cells that have `runs`
    get the statistics of `metrics`.
    """
    by_key, required = (
        _summarise_trainings(store, study, get_experiment),
        get_required_metrics(study),
    )
    for cell in (cell for cell in deduplicate_cells(study.cells) if cell.key in runs):
        row = summarise_metrics(cell, metrics if cell.is_black_box else required, runs[cell.key])
        by_key[cell.key] = by_key.get(cell.key, {}) | row
    empty_row = {"replicas": 0} | ({"failed": 0} if metrics else {})
    rows = {cell.identity: dict(by_key.get(cell.key, empty_row)) for cell in study.cells}
    if study.objective:
        for group in design.build_comparison_groups(study.cells):
            _rank_by_objective([rows[cell.identity] for cell in group.cells], study.objective)
    else:
        for cells in group_by_task(study.cells):
            _rank_by_validation([rows[cell.identity] for cell in cells if not has_goal(cell)])
    gains = {key: gain for search in study.searches for key, gain in search.gains.items()}
    baselines = {cell.key: rows[cell.identity] for cell in study.cells if not cell.tuned}
    for cell in (cell for cell in study.cells if cell.tuned):
        if (baseline := baselines.get(cell.key)) and baseline.get("pareto"):
            baseline["pareto"] = False  # one configuration is one point of the front
        gain = gains[cell.key]
        rows[cell.identity] |= {"gain": gain.value, "gain_low": gain.low, "gain_high": gain.high}
        rows[cell.identity]["gain_significant"] = gain.is_significant
    for search in (search for search in study.searches if search.is_unfinished):
        for cell in (
            cell for cell in study.cells if is_search_result(search, cell, get_experiment)
        ):
            rows[cell.identity] |= {UNFINISHED_COLUMN: True, "trials_so_far": len(search.trials)}
    return tabulate_rows([rows[cell.identity] for cell in study.cells], _get_types(study, metrics))


def can_win(row: SummaryRow) -> bool:
    """Return whether the cell of `row` has no failed run, and violates no constraint."""
    return not row.get("failed") and row.get("feasible") is not False


def has_valid_score(row: SummaryRow) -> bool:
    """Return whether `row` has a validation score that divergence has not invalidated."""
    return row["cv_error"] < INFINITE and not has_always_diverged(row)


def get_validation_key(row: SummaryRow) -> tuple[float, float]:
    """Return the sort key of `row` for the summary's ranks."""
    return row["cv_error"], row["cv_loss"]


def _get_types(study: Study, metrics: list[Metric]) -> dict[str, pa.DataType]:
    """Return the columns that the summary has even where no cell has a value."""
    types = {"replicas": pa.int64()}
    if metrics or all(cell.is_black_box for cell in study.cells):
        types["failed"] = pa.int64()
    if objective := study.objective:
        types |= {"rank": pa.int64()} if len(objective.metrics) == 1 else {"pareto": pa.bool_()}
        types |= {"feasible": pa.bool_()} if objective.constraints else {}
    types |= {f"{metric.name}_{name}": pa.float64() for metric in metrics for name in STATISTICS}
    if not all(cell.is_black_box for cell in study.cells):
        types |= {name: kind for name, kind in SUMMARY_FIELDS.items() if name not in types}
    return types


def _rank_by_objective(rows: list[SummaryRow], objective: StudyObjective) -> None:
    """Add `feasible` to the `rows` of one comparison group, and `rank` or `pareto`."""

    def get_value(row: SummaryRow, metric: Metric) -> float:
        return math.nan if (value := row.get(f"{metric.name}_mean")) is None else float(value)

    for row in rows:
        if objective.constraints and row["failed"] < row["replicas"]:
            row["feasible"] = all(
                c.is_met_by(get_value(row, c.metric)) for c in objective.constraints
            )
        if len(objective.metrics) > 1:
            row["pareto"] = False
    entries = [([m.sign * get_value(row, m) for m in objective.metrics], row) for row in rows]
    entries = [
        (losses, row)
        for losses, row in entries
        if can_win(row) and all(loss < math.inf for loss in losses)
    ]
    if len(objective.metrics) == 1:
        for rank, (_, row) in enumerate(sorted(entries, key=lambda entry: entry[0]), start=1):
            row["rank"] = rank
    else:
        mask = find_nondominated([losses for losses, _ in entries]).tolist()
        for is_nondominated, (_, row) in zip(mask, entries, strict=True):
            row["pareto"] = is_nondominated


def _rank_by_validation(rows: list[SummaryRow]) -> None:
    validated = [row for row in rows if "cv_error" in row and can_win(row)]
    if any(map(has_valid_score, validated)):
        for rank, row in enumerate(sorted(validated, key=get_validation_key), start=1):
            row["rank"] = rank


def _summarise_trainings(
    store: Store, study: Study, get_experiment: ExperimentLookup
) -> dict[str, SummaryRow]:
    """Return rows by cell key. Each accumulator is released as soon as its cell is complete."""
    rows, accumulators = {}, dict[str, SummaryAccumulator]()
    cells = deduplicate_cells([cell for cell in study.cells if not cell.is_black_box])
    for cell, replicas, piece in store.read_pieces(cells, list(SummaryAccumulator.INPUT_COLUMNS)):
        if cell.key not in accumulators:
            accumulators[cell.key] = SummaryAccumulator(store.count_replicas(cell))
        accumulators[cell.key].add_rows(replicas, piece)
        if not accumulators[cell.key].missing_count:
            accumulator, targets = accumulators.pop(cell.key), study.targets.get(cell.data)
            metrics = get_experiment(cell).get_metrics(cell, targets)
            rows[cell.key] = accumulator.build_row(are_counts_optional=EXPECTED_TRIES in metrics)
            if targets:
                scores = dict(sorted(accumulator.metrics.items()))
                rows[cell.key] |= scoring.summarise_scores(cell, targets, scores)
    return rows
