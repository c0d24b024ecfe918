"""Progress display: a bar on a terminal, and a periodic line elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from sweeps.core.messages import print_message

_LINE_INTERVAL_SECONDS = 10.0

ProgressCallback = Callable[[int, int, str, float | None], None]
"""Receives the completed count, the total, their unit, and the remaining seconds if known."""


@contextmanager
def show_progress(quiet: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that displays progress on stderr, or does nothing if `quiet`."""
    console = Console(stderr=True)
    supports_bar = find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
    bar = Progress(BarColumn(), TextColumn("{task.description}"), console=console, transient=True)
    task = bar.add_task("starting", total=None)
    last_line_time = time.monotonic()

    def report_progress(completed: int, total: int, unit: str, seconds_left: float | None) -> None:
        nonlocal last_line_time
        text = f"{completed:,} of {total:,} {unit}"
        if seconds_left is not None:
            text += f", {timedelta(seconds=round(seconds_left))} left"
        if supports_bar:
            bar.update(task, completed=completed, total=total, description=text)
        elif time.monotonic() - last_line_time >= _LINE_INTERVAL_SECONDS:
            last_line_time = time.monotonic()
            print_message(text)

    with bar if supports_bar and not quiet else nullcontext():
        yield (lambda *_: None) if quiet else report_progress
