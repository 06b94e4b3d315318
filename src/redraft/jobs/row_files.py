"""Writes the result of each row to a JSON Lines or CSV file."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from redraft.core.errors import InputError, ModelError
from redraft.core.files import publish, scratch_for
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.evaluation.row_result import RowResult
from redraft.jobs.outputs import partial
from redraft.tasks.columns import RESULT_COLUMNS

# A run may fail on, or leave unfinished, this much more of its rows than the file that it replaces.
MORE_FAILURES = 0.1
# Text that already starts with an apostrophe gets another, so that reading the file again can remove exactly one.
_FORMULA = re.compile(r"'*\s*[=+@-]")
_NUMBER = re.compile(r"\s*[+-][$€£]?[.,]?[0-9]+([.,][0-9]+)*([eE][+-]?[0-9]+)?%?\s*")


@dataclass
class Batch:
    """The counts of the rows that were written to `out`.

    `lost` counts the `errors` that an outage caused. An `unfinished` row has an output, but an unusable reply ended
    its refining. `failed_required` counts the outputs that fail a required check. A run that `failed` has replaced
    no file, and is worth repeating.
    """

    out: Path
    n: int = 0
    errors: int = 0
    skipped: int = 0
    lost: int = 0
    failed: bool = False
    first_error: str | None = None
    unfinished: int = 0
    first_bad_reply: str | None = None
    failed_required: int = 0


class RowFile(Batch):
    """Writes results and counts them."""

    def __init__(self, out: Path, stream: TextIO, columns: Sequence[str], added: Sequence[str]) -> None:
        super().__init__(out)
        self.outputs = 0
        self._stream, self._columns, self._added = stream, columns, added
        self._csv = csv.writer(stream) if _is_csv(out) else None
        if self._csv:
            self._csv.writerow(map(csv_cell, [*map(self._heading, columns), *self._added]))

    def write(self, result: RowResult, others: Row | None = None) -> None:
        """`others` are the row's columns beside its inputs."""
        if self._csv:
            given = {**(others or {}), **result.inputs}
            found = {**vars(result), "stop_reason": result.trajectory and result.trajectory.stop_reason}
            self._csv.writerow(map(csv_cell, [*map(given.get, self._columns), *map(found.get, self._added)]))
        else:
            record = result.model_dump(mode="json") | ({"other_columns": others} if others else {})
            self._stream.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")
        self.n += 1
        self.errors += result.status == "error"
        self.lost += result.worth_retrying
        self.skipped += result.status == "skipped"
        self.failed_required += bool(result.failed_required)
        self.outputs += result.output is not None
        if result.status == "error":
            self.first_error = self.first_error or result.error
        elif result.trajectory and result.trajectory.stop_reason == "bad_reply":
            self.unfinished += 1
            self.first_bad_reply = self.first_bad_reply or result.trajectory.bad_replies[-1]

    def _heading(self, column: str) -> str:
        name = column
        while name in self._added or (name != column and name in self._columns):
            name = f"input_{name}"
        return name


def require_row_file(out: Path) -> None:
    if out.suffix.lower() not in (".jsonl", ".csv"):
        raise InputError(f"--out {out}: name a .jsonl or .csv file.")


@contextmanager
def writing_rows(out: Path, columns: Sequence[str], *, scored: bool, required: bool = False) -> Iterator[RowFile]:
    """The file appears once every row is written. If the run failed or met a cap, it goes beside an existing `out`.

    A CSV file has the column `score` if the rows are `scored`, and `failed_required` if a check is `required`.
    """
    added = [name for name in RESULT_COLUMNS if {"score": scored, "failed_required": required}.get(name, True)]
    # Excel needs the byte-order mark to read UTF-8.
    encoding = "utf-8-sig" if _is_csv(out) else "utf-8"
    with scratch_for(out) as scratch:
        with scratch.open("w", encoding=encoding, errors="replace", newline="") as stream:
            file = RowFile(out, stream, columns, added)
            yield file
        if not file.outputs:
            raise ModelError(f"no row produced an output: {file.first_error or 'the budget ran out'}")
        share = (file.errors + file.unfinished) / file.n
        worse = share > MORE_FAILURES and out.exists() and share > _failed_share(out) + MORE_FAILURES
        file.failed = bool(file.lost) or worse
        if (file.failed or file.skipped) and out.exists():
            file.out = partial(out)
        publish(scratch, file.out)


def _failed_share(path: Path) -> float:
    """Return the share of failed rows in an earlier run's file, or 0 for any other file."""
    rows = failed = 0
    with suppress(ValueError, csv.Error, AttributeError), path.open(encoding="utf-8-sig", newline="") as stream:
        for row in csv.DictReader(stream) if _is_csv(path) else map(json.loads, stream):
            rows += 1
            run: Any = row if _is_csv(path) else row.get("trajectory") or {}
            failed += row.get("status") in ("error", "skipped") or run.get("stop_reason") == "bad_reply"
    return failed / max(1, rows)


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def csv_cell(value: object) -> str:
    """Return a value as a cell's text, with an apostrophe first if a spreadsheet would run it as a formula."""
    text = "" if value is None else as_text(value).replace("\0", "\ufffd")  # A null would make the file binary.
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
