"""Showing a job's progress on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
from rich.progress import Progress as Bar
from rich.text import Text

from redraft.core.progress import OnProgress, Progress
from redraft.core.text import visible
from redraft.core.time_left import TimeLeft, duration

SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress(unit: str) -> Iterator[OnProgress]:
    """A bar with the time left; where there is no terminal, a line now and then."""
    console = Console(file=sys.stderr)
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn()
    bar = Bar(*columns, TextColumn(unit + "{task.fields[left]}"), console=console, transient=True)
    task = bar.add_task("", left="")
    time_left, printed_at, printed_stage = TimeLeft(), 0.0, ""

    def show(state: Progress) -> None:
        nonlocal printed_at, printed_stage
        now, stage = time.monotonic(), visible(state.stage)
        seconds = time_left.seconds(state, now)
        left = "" if seconds is None else f", about {duration(seconds)} left"
        if console.is_terminal:
            # Not before now: a download draws a bar of its own.
            bar.start()
            bar.update(task, description=stage, completed=state.done, total=state.total, left=left)
        elif stage != printed_stage or now - printed_at > SECONDS_BETWEEN_LINES:
            printed_at, printed_stage = now, stage
            console.print(Text(f"{stage} ({state.done}/{state.total} {unit}{left})"), soft_wrap=True)

    try:
        yield show
    finally:
        if console.is_terminal:
            bar.stop()
