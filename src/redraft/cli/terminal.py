"""Writing to the terminal. Users' and models' text stays text: no markup, and no control codes."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from redraft.core.progress_bar import progress as progress
from redraft.core.text import visible
from redraft.core.time_left import duration as duration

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


@contextmanager
def json_output(wanted: bool) -> Iterator[Callable[[Any], None]]:
    """Yields what prints the result. Under --json, all else goes to standard error, a metric's prints included."""
    real = sys.stdout
    with redirect_stdout(sys.stderr) if wanted else nullcontext():
        yield lambda result: print(json.dumps(result, default=str), file=real)


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())
