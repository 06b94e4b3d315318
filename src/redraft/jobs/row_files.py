"""Results for each row, as JSON Lines or CSV."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from redraft.core.errors import InputError
from redraft.core.files import digest, home, remove_leftovers, replacing
from redraft.core.text import as_text
from redraft.evaluation.report import RowResult

CSV_COLUMNS = ("output", "score", "status", "stop_reason", "error")


def require_row_file(out: Path) -> None:
    if out.suffix.lower() not in (".jsonl", ".csv"):
        raise InputError(f"--out {out}: name a .jsonl or .csv file.")


@contextmanager
def writing_rows(out: Path, inputs: Sequence[str]) -> Iterator[Callable[[RowResult], object]]:
    """`out` is replaced only once every row is written."""
    is_csv = out.suffix.lower() == ".csv"
    # Excel needs the byte-order mark to read UTF-8.
    with (
        _alone_at(out),
        replacing(out) as scratch,
        scratch.open("w", encoding="utf-8-sig" if is_csv else "utf-8", newline="") as stream,
    ):
        if not is_csv:
            yield lambda result: stream.write(result.model_dump_json() + "\n")
            return
        writer = csv.writer(stream)
        writer.writerow(map(_cell, [*(f"input_{n}" if n in CSV_COLUMNS else n for n in inputs), *CSV_COLUMNS]))
        yield lambda result: writer.writerow(map(_cell, _values(result)))


@contextmanager
def _alone_at(out: Path) -> Iterator[None]:
    try:
        lock = FileLock(home("locks") / digest(out.resolve())[:32]).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another run is writing {out}. Wait for it, or name another file.") from None
    with lock:
        remove_leftovers(out)
        yield


def _values(result: RowResult) -> list[object]:
    stop_reason = result.trajectory.stop_reason if result.trajectory else None
    return [*result.inputs.values(), result.output, result.score, result.status, stop_reason, result.error]


def _cell(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if isinstance(value, str | list) and text.lstrip().startswith(("=", "+", "-", "@")) else text
