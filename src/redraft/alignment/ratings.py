"""People's ratings, read from a file: thumbs, marks or pairs, with or without comments."""

import logging
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from redraft.core.errors import InputError, unknown_name
from redraft.core.files import digest
from redraft.core.text import as_text, counted
from redraft.core.value import Row
from redraft.metrics.aligned import Rating
from redraft.tasks.columns import plain
from redraft.tasks.rows import Shape, has_columns, read_rows
from redraft.tasks.schema import SPLITS, TaskFile
from redraft.tasks.splits import input_key, require_disjoint, split
from redraft.tasks.task import split_files

Kind = Literal["thumbs", "marks", "pairs"]
# One person's verdict: a rated output, or a better output and a worse one.
Verdict = tuple[Rating, ...]

RATED, PAIRED = ("output", "rating"), ("better", "worse")
OWN_COLUMNS = (*RATED, *PAIRED, "comment")
THUMBS = dict.fromkeys(["true", "yes", "up", "thumbsup", "good", "pass", "\N{THUMBS UP SIGN}"], True)
THUMBS |= dict.fromkeys(["false", "no", "down", "thumbsdown", "bad", "fail", "\N{THUMBS DOWN SIGN}"], False)
# More would cost calls and change little.
MOST_VERDICTS = {"train": 100, "dev": 100, "test": 400}
_FORMULA_GUARD = re.compile(r"\A'(?=\s*[=+@-])")

logger = logging.getLogger(__name__)


class Ratings(NamedTuple):
    """Verdicts of one kind, in three splits that share no input."""

    kind: Kind
    train: list[Verdict]
    dev: list[Verdict]
    test: list[Verdict]


def read_ratings(task: TaskFile, source: Any, columns: Mapping[str, str] | None = None) -> Ratings:
    """Read a file or rows, and split them in thirds by their inputs; or read a folder or mapping of the three."""
    if isinstance(source, str | PathLike) and Path(source).is_dir():
        source = split_files(Path(source))
    in_parts = isinstance(source, Mapping)
    if in_parts and set(source) != set(SPLITS):
        raise InputError(f"ratings in parts need the keys {', '.join(SPLITS)}.")
    shape = _shape(task, source["train"] if in_parts else source, columns or {})
    inputs = shape.fields[: len(task.inputs)]
    if in_parts:
        parts = {name: _rated(_read(source[name], shape), shape) for name in SPLITS}
        require_disjoint(parts, inputs)
    else:
        parts = split(_rated(_read(source, shape), shape), inputs, task.split_seed)._asdict()
    scale = _scale([row for rows in parts.values() for row in rows]) if "rating" in shape.fields else None
    verdicts = {}
    for name, rows in parts.items():
        # By a hash, as a file may be sorted by its ratings.
        kept = sorted(rows, key=lambda row: digest([input_key(row, inputs)]))[: MOST_VERDICTS[name]]
        verdicts[name] = [_verdict(row, dict(zip(task.inputs, inputs, strict=True)), scale) for row in kept]
        if len({rating.value for verdict in verdicts[name] for rating in verdict}) < 2:
            raise InputError(
                f"the {name} split has {counted(len(kept), 'rating')}, and nothing there tells a good output from a "
                "bad one. Add ratings of both, for different inputs; about 90 in all is a fair start."
            )
    return Ratings("pairs" if scale is None else "thumbs" if len(set(scale.values())) == 2 else "marks", **verdicts)


def _shape(task: TaskFile, source: Any, columns: Mapping[str, str]) -> Shape:
    """The inputs come first. One whose name the ratings use too is `input_NAME`, as `feedback` writes it."""
    field_of = {
        name: f"input_{name}" if plain(name) in OWN_COLUMNS or has_columns(source, Shape([f"input_{name}"])) else name
        for name in task.inputs
    }
    if strange := [name for name in columns if name not in (*field_of.values(), *OWN_COLUMNS)]:
        raise InputError(f"--map: {unknown_name('field', strange[0], [*field_of.values(), *OWN_COLUMNS])}")
    own = PAIRED if "better" in columns or has_columns(source, Shape(["better"])) else RATED
    lists = [field_of[name] for name in task.lists if name in field_of]
    return Shape([*field_of.values(), *own, "comment"], lists, columns, defaults={"rating": "", "comment": ""})


def _read(source: Any, shape: Shape) -> list[Row]:
    """In CSV, `feedback` and `run` put an apostrophe before text such as "- First", which nobody rated with it."""
    rows = read_rows(source, shape)
    if not (isinstance(source, str | PathLike) and Path(source).suffix.lower() == ".csv"):
        return rows
    return [{name: _unguarded(value) for name, value in row.items()} for row in rows]


def _unguarded(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_unguarded, value[:1]), *value[1:]]
    return _FORMULA_GUARD.sub("", value) if isinstance(value, str) else value


def _rated(rows: list[Row], shape: Shape) -> list[Row]:
    """Without the rows that nobody got round to."""
    rated = [row for row in rows if "rating" not in shape.fields or row["rating"] != ""]
    if not rated:
        raise InputError(
            "no row has a rating. Give the columns `output` and `rating`, or `better` and `worse`, "
            "or name yours with --map rating=COLUMN."
        )
    if len(rated) < len(rows):
        logger.warning("Left out: %s with no rating.", counted(len(rows) - len(rated), "row"))
    return rated


def _scale(rows: list[Row]) -> dict[str, float]:
    """Each rating as it is written, and its place from 0 for the lowest given to 1 for the highest."""
    given = {str(row["rating"]): _mark(row) for row in rows}
    numbers = {mark for mark in given.values() if not isinstance(mark, bool)}
    if any(isinstance(mark, bool) for mark in given.values()) and not numbers <= {0, 1}:
        raise InputError("the ratings mix thumbs with marks. Keep the rows of one kind.")
    low, high = min(given.values()), max(given.values())
    return {text: (mark - low) / ((high - low) or 1) for text, mark in given.items()}


def _mark(row: Row) -> float:
    text = str(row["rating"]).strip()
    if (thumb := THUMBS.get(plain(text))) is not None:
        return thumb
    with suppress(ValueError):
        if math.isfinite(mark := float(text.partition("/")[0])):
            return mark
    raise InputError(
        f"the rating {text[:40]!r} of the output {as_text(row['output'])[:40]!r} is neither a number nor a thumb, "
        "such as up, down, true or false."
    )


def _verdict(row: Row, field_of: dict[str, str], scale: dict[str, float] | None) -> Verdict:
    inputs, comment = {name: row[field] for name, field in field_of.items()}, as_text(row["comment"]).strip()
    if scale is not None:
        return (Rating(inputs=inputs, output=as_text(row["output"]), value=scale[str(row["rating"])], comment=comment),)
    better = Rating(inputs=inputs, output=as_text(row["better"]), value=1)
    return better, Rating(inputs=inputs, output=as_text(row["worse"]), value=0, comment=comment)
