"""Results for each row, as JSON Lines or CSV."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from redraft.core.errors import InputError
from redraft.core.files import digest, home, remove_leftovers, replacing
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.evaluation.report import RowResult

CSV_COLUMNS = ("output", "score", "status", "stop_reason", "error")


def require_row_file(out: Path) -> None:
    if out.suffix.lower() not in (".jsonl", ".csv"):
        raise InputError(f"--out {out}: name a .jsonl or .csv file.")


@contextmanager
def writing_rows(out: Path, columns: Sequence[str], *, scored: bool) -> Iterator[Callable[..., object]]:
    """Yields `write(result, other_columns)`. `out` is replaced only once every row is written."""
    is_csv, added = out.suffix.lower() == ".csv", [name for name in CSV_COLUMNS if scored or name != "score"]
    # Excel needs the byte-order mark to read UTF-8.
    with (
        _alone_at(out),
        replacing(out) as scratch,
        scratch.open("w", encoding="utf-8-sig" if is_csv else "utf-8", errors="replace", newline="") as stream,
    ):
        writer = csv.writer(stream)

        def write(result: RowResult, others: Row | None = None) -> None:
            if is_csv:
                given, stop_reason = (
                    {**(others or {}), **result.inputs},
                    result.trajectory and result.trajectory.stop_reason,
                )
                found = {**vars(result), "stop_reason": stop_reason}
                writer.writerow(map(_cell, [*map(given.get, columns), *map(found.get, added)]))
            else:
                kept = {"other_columns": others} if others else {}
                stream.write(json.dumps(result.model_dump(mode="json") | kept, ensure_ascii=False) + "\n")

        if is_csv:
            writer.writerow(map(_cell, [*(f"input_{name}" if name in added else name for name in columns), *added]))
        yield write


@contextmanager
def _alone_at(out: Path) -> Iterator[None]:
    try:
        lock = FileLock(home("locks") / digest(out.resolve())[:32]).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another run is writing {out}. Wait for it, or name another file.") from None
    with lock:
        remove_leftovers(out)
        yield


def _cell(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if isinstance(value, str | list) and text.lstrip().startswith(("=", "+", "-", "@")) else text
