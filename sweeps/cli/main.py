"""The `sweeps` command: its options and exit statuses. `--help` imports no heavy library."""

import io
import os
import signal
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from pathlib import Path

from sweeps.cli import commands
from sweeps.core.faults import Fault
from sweeps.core.messages import print_message

_EXIT_FAULT, _EXIT_BAD_INPUT, _EXIT_INTERRUPTED = 1, 2, 130
_DIRECTORY_HELP = "a directory that `sweeps run` wrote, such as results/font"
_EPILOG = """\
To tune your own code, write study.yaml and type: sweeps run study.yaml

  function: train.py:fit    # or command: python train.py --lr {lr} --seed {seed}
  parameters:
    lr: {low: 1e-5, high: 1, log: true}
  maximize: accuracy

To compare network trainers, start with: sweeps run font"""


def main() -> None:
    """Run the subcommand in `sys.argv`, and convert its errors to exit statuses."""
    options, unknown = build_parser().parse_known_args()
    if unknown:  # `parse_args` would show the usage of `sweeps`, not that of the subcommand
        hint = "; a setting is given as in --set replicas=1000" if "set" in options else ""
        options.parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        options.handler(options)
    except KeyboardInterrupt:
        print_message(f"\n{options.interrupt_message}")
        os._exit(_EXIT_INTERRUPTED)  # joins no thread, since one may be compiling
    except BrokenPipeError:  # a reader such as `head` has closed stdout
        os._exit(0)
    except Exception as error:
        from lrtrain.core.errors import InputError  # its package imports NumPy

        if not isinstance(error, InputError | Fault | OSError):
            raise
        print_message(f"sweeps: {error}")
        sys.exit(_EXIT_BAD_INPUT if isinstance(error, InputError) else _EXIT_FAULT)


def _print_version(_options: Namespace) -> None:
    from importlib.metadata import version

    print("lrtrain", version("lrtrain"))


def build_parser() -> ArgumentParser:
    """Return the parser of all subcommands. Each sets `handler` and `parser` in its options."""
    parser = ArgumentParser(
        prog="sweeps",
        description="Tune and compare any function, program or network trainer, over many seeds.",
        epilog=_EPILOG,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version",
        dest="handler",
        action="store_const",
        const=_print_version,
        help="show the version and exit",
    )
    parser.set_defaults(
        handler=lambda _: parser.print_help(), parser=parser, interrupt_message="Stopped."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def add_command(name: str, handler: Callable[[Namespace], None], text: str) -> ArgumentParser:
        subparser = subparsers.add_parser(name, help=text, description=text)
        subparser.set_defaults(handler=handler, parser=subparser)
        return subparser

    run = add_command("run", commands.run_study, "run a grid or a search, and print its table")
    run.add_argument(
        "study", metavar="STUDY", nargs="?", help="a YAML file, or a study from `sweeps list`"
    )
    _add_run_options(run, "results/NAME", "replicas=1000")
    reuse = run.add_mutually_exclusive_group()
    reuse.add_argument(
        "--force", action="store_true", help="run your code again, even where its runs are stored"
    )
    reuse.add_argument(
        "--reuse-stale",
        action="store_true",
        help="reuse stored runs although your code, its files or its libraries have changed",
    )
    _add_format(run)

    table = add_command("table", commands.print_summary, "print the summary of stored results")
    _add_selection(table)
    _add_repeatable(table, "--value", "COLUMN", "the summary column to show in a pivot")
    table.add_argument("--intervals", action="store_true", help="show 95%% intervals in a pivot")
    table.add_argument(
        "--mark-best", action="store_true", help="mark the best cell, and those that tie with it"
    )
    _add_format(table)

    compare = add_command("compare", commands.print_comparison, "run paired tests between trainers")
    _add_selection(compare)
    _add_baseline(compare)
    compare.add_argument(
        "--optimum",
        metavar="SETTING",
        help="find the best value of a swept setting, and the span of those that tie with it",
    )
    _add_format(compare)

    report = add_command("report", commands.write_report, "write an HTML page and its figures")
    _add_selection(report)
    _add_baseline(report)
    _add_output(report, "DIR")

    plot = add_command("plot", commands.write_plots, "write all figures of a kind, as PDF and PNG")
    _add_selection(plot)
    plot.add_argument(
        "kind",
        metavar="KIND",
        nargs="?",
        help="ranking, profile, sweep, heatmap, solved, learning, failures, tuning, budget, "
        "search, pareto, confusion, predicted or evidence (default: the report's figures)",
    )
    _add_output(plot, "DIR/plots")

    replay = add_command("replay", commands.write_replays, "retrain replicas, and plot each step")
    _add_selection(replay, with_pivot=False)
    replay.add_argument("--replica", metavar="N", type=int, help="replay every cell on this start")
    replay.add_argument("--fails", metavar="TRAINER", help="choose a start where TRAINER fails")
    replay.add_argument("--succeeds", metavar="TRAINER", help="choose one where TRAINER succeeds")
    _add_output(replay, "DIR/replays")
    _add_format(replay)

    add_command("list", commands.print_catalogue, "list study keys, trainers, problems and studies")

    fit = add_command("fit", commands.fit_model, "fit a model to a table or a directory of images")
    fit.add_argument("data", metavar="DATA", help="text, Excel, Parquet, NumPy, MAT or a directory")
    _add_repeatable(fit, "--target", "COLUMN", "the column to predict")
    fit.add_argument("--model", metavar="FILE", help="the model file to write (required)")
    _add_run_options(fit, "results/fit-NAME", "'ignore=[notes]'")
    fit.set_defaults(force=False, reuse_stale=False)

    export = add_command("export", commands.export_model, "refit a study's best cell on all rows")
    export.add_argument("directory", metavar="DIR", help=_DIRECTORY_HELP)
    export.add_argument("--model", metavar="FILE", help="the output file (default: DIR/model.npz)")
    export.add_argument("--cell", metavar="KEY", help="another cell, from `table --format csv`")
    _add_workers(export)

    predict = add_command("predict", commands.predict_rows, "print a model's predictions as CSV")
    predict.add_argument("model", metavar="MODEL", help="a file that `fit` or `export` wrote")
    predict.add_argument("data", metavar="DATA", type=Path, help="a table of the inputs, or images")
    predict.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    predict.add_argument("--encoding", metavar="NAME", help="the text encoding (default: utf-8)")
    predict.add_argument("--out", metavar="FILE", type=Path, help="write a .csv or .parquet file")

    sync = add_command("sync", commands.sync_mlflow, "bring MLflow up to date with stored results")
    sync.add_argument("directories", metavar="DIR", nargs="+", help=_DIRECTORY_HELP)

    ui = add_command("ui", commands.serve_ui, "sync, then serve MLflow's UI on this machine only")
    ui.add_argument(
        "directories", metavar="DIR", nargs="*", help="results, or their parent (default: results)"
    )
    ui.add_argument("--port", type=int, help="default: 5000, or any free port")
    ui.add_argument("--no-browser", dest="browser", action="store_false", help="open no browser")
    return parser


def _add_run_options(parser: ArgumentParser, directory: str, example: str) -> None:
    parser.set_defaults(
        interrupt_message="Stopped. Finished replicas are stored; run the same command to resume."
    )
    parser.add_argument("--out", metavar="DIR", help=f"results directory (default: {directory})")
    _add_repeatable(parser, "--set", "KEY=VALUE", f"override a setting everywhere, as in {example}")
    _add_workers(parser)
    parser.add_argument(
        "--ray",
        metavar="ADDRESS",
        nargs="?",
        const=True,
        default=False,
        help="run on the Ray cluster at ADDRESS, or without ADDRESS on a private local Ray",
    )
    parser.add_argument("--no-track", dest="track", action="store_false", help="do not use MLflow")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_argument("--dry-run", action="store_true", help="only estimate time and disk space")


def _add_selection(parser: ArgumentParser, with_pivot: bool = True) -> None:
    parser.add_argument("directory", metavar="DIR", help=_DIRECTORY_HELP)
    examples = "goal=0.1, trainer=rprop,global-* or 'hidden<9'"
    _add_repeatable(parser, "--where", "KEY=VALUE", f"select cells, as in {examples}")
    if with_pivot:
        parser.add_argument(
            "--pivot", metavar="KEY", help="pivot on problem, trainer, tuned or a setting"
        )


def _add_repeatable(parser: ArgumentParser, flag: str, metavar: str, text: str) -> None:
    text += "; may be repeated"
    parser.add_argument(flag, metavar=metavar, action="append", default=[], help=text)


def _add_baseline(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--baseline", metavar="TRAINER", help="test against TRAINER (default: each task's best)"
    )


def _add_output(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--out", metavar="DIRECTORY", help=f"output directory (default: {default})")


def _add_workers(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", metavar="N", type=int, help="CPUs to use (default: all)")


def _add_format(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("text", "json", "csv", "markdown", "latex", "html"),
        default="text",
        help="the table format (default: text)",
    )
