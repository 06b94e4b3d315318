"""Showing a job's progress on standard error, or under a notebook's cell."""

import html
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
from rich.progress import Progress as Bar
from rich.text import Text

from redraft.core.progress import OnProgress, Progress
from redraft.core.text import visible
from redraft.core.time_left import TimeLeft, duration

SECONDS_BETWEEN_LINES = 30
SECONDS_BETWEEN_REDRAWS = 0.25


def progress(unit: str) -> AbstractContextManager[OnProgress]:
    """A bar with the time left; where there is neither a terminal nor a notebook, a line now and then."""
    console = Console(file=sys.stderr)
    return _in_notebook(unit) if console.is_jupyter else _on_console(console, unit)


@contextmanager
def _on_console(console: Console, unit: str) -> Iterator[OnProgress]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn()
    bar = Bar(*columns, TextColumn(unit + "{task.fields[left]}"), console=console, transient=True)
    task = bar.add_task("", left="")
    time_left, printed_at, printed_stage = TimeLeft(), 0.0, ""

    def show(state: Progress) -> None:
        nonlocal printed_at, printed_stage
        now, stage = time.monotonic(), visible(state.stage)
        left = _in_words(time_left.seconds(state, now))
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


@contextmanager
def _in_notebook(unit: str) -> Iterator[OnProgress]:
    """One output that is redrawn. Rich's own bar would need ipywidgets."""
    from IPython.display import display

    def view(markup: str, text: str) -> dict[str, str]:
        return {"text/html": markup + html.escape(text), "text/plain": text}

    output = display(view("", ""), raw=True, display_id=True)
    time_left, drawn_at, drawn_stage = TimeLeft(), 0.0, ""

    def show(state: Progress) -> None:
        nonlocal drawn_at, drawn_stage
        now = time.monotonic()
        left = _in_words(time_left.seconds(state, now))
        if state.stage != drawn_stage or now - drawn_at > SECONDS_BETWEEN_REDRAWS:
            drawn_at, drawn_stage = now, state.stage
            bar = f'<progress value="{state.done}" max="{state.total}"></progress> '
            output.update(view(bar, f"{visible(state.stage)} ({state.done}/{state.total} {unit}{left})"), raw=True)

    try:
        yield show
    finally:
        output.update(view("", ""), raw=True)


def _in_words(seconds_left: float | None) -> str:
    return "" if seconds_left is None else f", about {duration(seconds_left)} left"
