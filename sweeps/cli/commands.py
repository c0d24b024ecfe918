"""The handlers of the subcommands. Imports are local, so that each loads only what it uses."""

import shutil
import sys
from argparse import Namespace
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sweeps.core.messages import format_count, print_message

if TYPE_CHECKING:
    from sweeps.api.results import Results
    from sweeps.study.loading import Plan
    from sweeps.views.tables.tabular import Tabular


def run_study(options: Namespace) -> None:
    """Run `options.study` and print its table."""
    from sweeps.study.loading import parse_assignments, plan_study

    if options.study is None:
        _raise_input_error("name a study, and put it before --ray, as in: sweeps run font --ray")
    plan = plan_study(options.study, parse_assignments(options.set))
    if options.dry_run:
        _print_cost_estimate(plan, options)
        return
    with _run_and_track(plan, options, options.out) as results:
        _print_table(results, options.format)


def print_summary(options: Namespace) -> None:
    """Print the summary of the cells that `options` select."""
    if options.value and not options.pivot:
        _raise_input_error("--value requires --pivot; add it, as in --pivot problem")
    results = _load_selection(options)
    table = results.pivot(options.pivot, *options.value) if options.pivot else results
    _print_table(table, options.format, intervals=options.intervals, mark_best=options.mark_best)


def print_comparison(options: Namespace) -> None:
    """Print the paired tests of the cells that `options` select, or the optimum of a setting."""
    if options.optimum:
        from sweeps.views.tables.optimum_table import OptimumTable

        if options.baseline or options.pivot:
            _raise_input_error("--optimum takes neither --baseline nor --pivot; omit them")
        optima = OptimumTable(_load_selection(options).analysis, options.optimum)
        _print_table(optima, options.format)
        return
    comparison = _load_selection(options).compare(options.baseline)
    _print_table(comparison.pivot(options.pivot) if options.pivot else comparison, options.format)


def write_report(options: Namespace) -> None:
    """Write the report of the cells that `options` select, and print its finding."""
    results = _load_selection(options)
    page = results.report(options.out, baseline=options.baseline, pivot=options.pivot)
    print(f"{results.finding()}\nWrote {page}, and its figures to {page.parent / 'figures'}")


def write_plots(options: Namespace) -> None:
    """Write the figures of `options.kind`."""
    directory = Path(options.out or Path(options.directory, "plots"))
    for figure in _load_selection(options).plot(options.kind, options.pivot):
        figure.save(directory)
        print(f"Wrote {directory / figure.name}.pdf and .png", flush=True)


def write_replays(options: Namespace) -> None:
    """Replay the replica that `options` select, and write its figures and paths."""
    directory = Path(options.out or Path(options.directory, "replays"))
    results = _load_selection(options)
    replays = results.replay(options.replica, fails=options.fails, succeeds=options.succeeds)
    replays.save(directory)
    _print_table(replays, options.format)
    print_message(f"Wrote the figures and the paths to {directory}")


def print_catalogue(_options: Namespace) -> None:
    """Print the trainers, problems and bundled studies."""
    from sweeps.cli.listing import catalogue

    print(catalogue(), flush=True)


def fit_model(options: Namespace) -> None:
    """Fit a model to `options.data`, print its study's table, and save it."""
    from sweeps.models.exporting import export_results
    from sweeps.models.model_file import check_model_path
    from sweeps.models.table_fitting import plan_fit, reserve_output_directory
    from sweeps.study.loading import parse_assignments

    if options.model is None and not options.dry_run:
        options.parser.error("the following arguments are required: --model")
    check_model_path(options.model)
    plan = plan_fit(options.data, options.target, parse_assignments(options.set))
    if options.dry_run:
        _print_cost_estimate(plan, options)
        return
    with (
        reserve_output_directory(plan, options.out) as directory,
        _run_and_track(plan, options, directory) as results,
    ):
        _print_table(results, "text")
        model = export_results(results, options.model, options.workers, options.quiet, plan=plan)
        print(f"Wrote {options.model}: {model}", flush=True)


def export_model(options: Namespace) -> None:
    """Refit a cell of `options.directory`, and save the model."""
    from sweeps.models.exporting import export

    path = options.model or Path(options.directory, "model.npz")
    model = export(options.directory, path, cell=options.cell, workers=options.workers)
    print(f"Wrote {path}: {model}", flush=True)


def predict_rows(options: Namespace) -> None:
    """Print or write the predictions of `options.model` for `options.data`."""
    from sweeps.models import prediction_files
    from sweeps.models.model_file import is_model, load_model

    if is_model(options.data):
        _raise_input_error(f"DATA {options.data} is a model; name the model first, then the data")
    if options.out:
        prediction_files.check_output_path(options.out, options.data)
    keep_types = bool(options.out) and prediction_files.is_parquet(options.out)
    table = load_model(options.model).predict(
        options.data, sheet=options.sheet, encoding=options.encoding, keep_types=keep_types
    )
    prediction_files.write_predictions(table, options.out)
    if flagged := sum(map(bool, table["outside_training_range"].to_pylist())):
        print_message(
            f"{format_count(flagged, 'row')} of {len(table):,} "
            "had inputs outside the training range."
        )


def sync_mlflow(options: Namespace) -> None:
    """Bring MLflow up to date with `options.directories`."""
    from sweeps.api.tracking.syncing import sync

    sync(*options.directories)
    print_message("MLflow is up to date.")


def serve_ui(options: Namespace) -> None:
    """Sync `options.directories`, and serve MLflow's UI."""
    from sweeps.api.tracking.viewer import ui

    ui(*options.directories, port=options.port, browser=options.browser)


def _run_and_track(
    plan: "Plan", options: Namespace, out: str | Path | None
) -> AbstractContextManager["Results"]:
    from sweeps.api.entry_points import run_and_track

    names = "track", "quiet", "workers", "ray", "force", "reuse_stale"
    return run_and_track(plan, out, **{name: getattr(options, name) for name in names})


def _print_cost_estimate(plan: "Plan", options: Namespace) -> None:
    from sweeps.api.dry_run import describe_cost
    from sweeps.api.runner import WORKERS, get_output_directory
    from sweeps.experiments.network.data.data_notes import print_notes

    WORKERS.validate_value(options.workers)
    print_notes(plan.inputs.data.values(), omissions_only=options.quiet)
    print(describe_cost(plan, get_output_directory(plan, options.out), options.workers), flush=True)


def _load_selection(options: Namespace) -> "Results":
    from sweeps.api.results import load

    return load(options.directory).where(*options.where)


def _print_table(table: "Tabular", table_format: str, **options: bool) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    print(table.table(table_format, width, **options), flush=True)


def _raise_input_error(message: str) -> NoReturn:
    from lrtrain.core.errors import InputError

    raise InputError(message)
