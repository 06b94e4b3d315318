"""Writing to the terminal. Users' and models' text stays text: no markup, and no control codes."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from redraft.cli.options import THREADS
from redraft.core.progress import OnProgress, Progress
from redraft.core.text import visible

SECONDS_BETWEEN_LINES = 30
PIPE_WIDTH = 160


def plain(text: object, style: str = "") -> Text:
    encoding = sys.stdout.encoding or "utf-8"
    return Text(visible(str(text)).encode(encoding, "backslashreplace").decode(encoding), style=style)


def say(text: object = "", style: str = "") -> None:
    Console().print(plain(text, style), soft_wrap=True)


def complain(text: object) -> None:
    Console(stderr=True).print(plain(text), soft_wrap=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with ">" is set flush right."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in columns:
        grid.add_column(
            plain(column.lstrip(">")), justify="right" if column.startswith(">") else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*map(plain, row))
    Console(width=None if sys.stdout.isatty() else PIPE_WIDTH).print(grid)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def json_output(wanted: bool) -> Iterator[Callable[[Any], None]]:
    """Yields what prints the result. Under --json, all else goes to standard error, a metric's prints included."""
    real = sys.stdout
    with redirect_stdout(sys.stderr) if wanted else nullcontext():
        yield lambda result: print(json.dumps(result, default=str), file=real)


@contextmanager
def progress(unit: str) -> Iterator[OnProgress]:
    """A bar with the time left; where there is no terminal, a line now and then."""
    console = Console(file=sys.stderr)
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn()
    bar = Bar(*columns, TextColumn(unit + "{task.fields[left]}"), console=console, transient=True)
    task = bar.add_task("", left="")
    clock, printed_at, printed_stage = _Clock(), 0.0, ""

    def show(state: Progress) -> None:
        nonlocal printed_at, printed_stage
        left = clock.time_left(state)
        if console.is_terminal:
            # Not before now: a download draws a bar of its own.
            bar.start()
            bar.update(task, description=state.stage, completed=state.done, total=state.total, left=left)
        elif state.stage != printed_stage or time.monotonic() - printed_at > SECONDS_BETWEEN_LINES:
            printed_at, printed_stage = time.monotonic(), state.stage
            console.print(plain(f"{state.stage} ({state.done}/{state.total} {unit}{left})"), soft_wrap=True)

    try:
        yield show
    finally:
        if console.is_terminal:
            bar.stop()


class _Clock:
    """Times the latest steps only, since a resumed job flies through its journal first."""

    WINDOW = 96

    def __init__(self) -> None:
        self._times: dict[int, float] = {}

    def time_left(self, state: Progress) -> str:
        if state.done < next(reversed(self._times), 0):
            self._times.clear()  # A stage that counts from the start again.
        now = self._times.setdefault(state.done, time.monotonic())
        if len(self._times) > self.WINDOW:
            del self._times[next(iter(self._times))]
        done, then = next(iter(self._times.items()))
        if state.done - done < THREADS or now - then < 2:
            return ""
        return f", about {duration((state.total - state.done) * (now - then) / (state.done - done))} left"


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())
