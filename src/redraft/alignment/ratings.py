"""People's ratings, read from a file or from rows: thumbs, marks or pairs, with or without comments."""

import logging
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from redraft.alignment.scale import scaled
from redraft.core.errors import InputError, unknown_name
from redraft.core.files import digest
from redraft.core.text import as_text, counted
from redraft.core.value import Row
from redraft.metrics.aligned import Rating
from redraft.tasks.chat import chat_columns, chat_key, turns_in
from redraft.tasks.columns import is_results, plain
from redraft.tasks.delimited import FORMULA_GUARD
from redraft.tasks.records import read_records, records_of
from redraft.tasks.rows import Shape, checked_rows, has_columns
from redraft.tasks.schema import SPLITS, TaskFile
from redraft.tasks.splits import order_key, require_disjoint, split
from redraft.tasks.task import split_files

Kind = Literal["thumbs", "marks", "pairs"]
# One person's verdict: a rated output, or a better output and a worse one.
Verdict = tuple[Rating, ...]

# The columns of a rating, and the other names that public data sets and spreadsheets give them.
COLUMNS = {
    "output": ("completion", "response", "reply"),
    "rating": ("ratings", "label", "kto_tag"),
    "better": ("chosen",),
    "worse": ("rejected",),
    "comment": ("comments", "note", "notes"),
}

logger = logging.getLogger(__name__)


class Ratings(NamedTuple):
    """Verdicts of one kind, in three splits that share no input. Each split is in an arbitrary but fixed order."""

    kind: Kind
    train: list[Verdict]
    dev: list[Verdict]
    test: list[Verdict]

    @property
    def verdicts(self) -> list[Verdict]:
        return [*self.train, *self.dev, *self.test]

    def checked(self) -> "Ratings":
        for name in SPLITS:
            verdicts = getattr(self, name)
            if len({rating.value for verdict in verdicts for rating in verdict}) < 2:
                raise InputError(
                    f"the {name} split has {counted(len(verdicts), 'rating')}, and nothing there tells a good output "
                    "from a bad one. Add ratings of both, for different inputs; about 90 in all is a fair start."
                )
        return self


def read_ratings(task: TaskFile, source: Any, columns: Mapping[str, str] | None = None) -> Ratings:
    """Read a file or rows, and split them in thirds by their inputs; or read a folder or mapping of the three."""
    if isinstance(source, str | PathLike) and Path(source).is_dir():
        source = split_files(Path(source))
    in_parts = isinstance(source, Mapping)
    if in_parts and set(source) != set(SPLITS):
        raise InputError(f"ratings in parts need the keys {', '.join(SPLITS)}.")
    sources = source if in_parts else {"all": source}
    parts = {name: list(_read(task, part, columns or {})) for name, part in sources.items()}
    rows = [row for part in parts.values() for row in part]
    kind = _set_values(rows)
    inputs = [f"input_{name}" for name in task.inputs]
    if in_parts:
        require_disjoint(parts, inputs)
    else:
        parts = split(rows, inputs, task.split_seed)._asdict()
    # Ordered by a hash, as a file may be sorted by its ratings.
    ordered = (sorted(parts[name], key=lambda row: digest([order_key(row, inputs)])) for name in SPLITS)
    return Ratings(kind, *([_verdict(row, task) for row in part] for part in ordered)).checked()


def _read(task: TaskFile, source: Any, columns: Mapping[str, str]) -> Iterator[Row]:
    """Yield the rated rows. Each has its `place`, its own `COLUMNS`, and each input as `input_NAME`."""
    is_file = isinstance(source, str | PathLike)
    source = source if is_file else records_of(source)
    shape = _input_shape(task, source, columns)
    numbered = ((f"row {number}", record) for number, record in enumerate(() if is_file else source, 1))
    is_csv, rated, unrated = is_file and Path(source).suffix.lower() == ".csv", 0, 0
    for place, record in read_records(Path(source), shape.wanted) if is_file else numbered:
        if not hasattr(record, "keys"):
            raise InputError(f"{place}: a rating must be an object with the task's inputs, `output` and `rating`.")
        if is_csv and not is_results(record):
            # `feedback` puts an apostrophe before text such as "- First", and nobody rated the text with it.
            record = {name: FORMULA_GUARD.sub("", cell) for name, cell in record.items()}
        record = _with_chats_as_text(place, _with_our_names(dict(record), task, shape), shape)
        is_pair = any(name in record or name in columns for name in ("better", "worse"))
        own = ["better", "worse", "comment"] if is_pair else ["output", "rating", "comment"]
        defaults = {**shape.defaults, "rating": "", "comment": ""}
        (row,) = checked_rows([(place, record)], shape._replace(fields=[*shape.fields, *own], defaults=defaults))
        if not is_pair and row["rating"] == "":
            unrated += 1
            continue
        inputs = {f"input_{name}": row[field] for name, field in zip(task.inputs, shape.fields, strict=True)}
        rated += 1
        yield {"place": place, **inputs, **{name: row[name] for name in own}}
    if not rated:
        raise InputError(
            "no row has a rating. Give the columns `output` and `rating`, or `better` and `worse`, "
            "or name yours with --map rating=COLUMN."
        )
    if unrated:
        logger.warning("Left out: %s with no rating.", counted(unrated, "row"))


def _input_shape(task: TaskFile, source: Any, columns: Mapping[str, str]) -> Shape:
    """Return the inputs' shape. One whose name the ratings use too is `input_NAME`, as `feedback` writes it."""
    field_of = {}
    for name in task.inputs:
        # The column is mapped, or else a conversation would be taken for it.
        prefixed = Shape([name], columns={name: f"input_{name}"})
        field_of[name] = f"input_{name}" if plain(name) in COLUMNS or has_columns(source, prefixed) else name
    fields = list(field_of.values())
    if strange := [name for name in columns if name not in (*fields, *COLUMNS)]:
        raise InputError(f"--map: {unknown_name('field', strange[0], [*fields, *COLUMNS])}")
    defaults = {field: task.defaults[name] for name, field in field_of.items() if name in task.defaults}
    shape = Shape(fields, [field_of[name] for name in task.lists if name in field_of], columns, defaults=defaults)
    # The ratings may have the same columns as the task's own data.
    as_in_the_data = shape._replace(columns={n: c for n, c in task.columns.items() if n in fields} | dict(columns))
    return as_in_the_data if task.columns and has_columns(source, as_in_the_data) else shape


def _with_our_names(record: Row, task: TaskFile, shape: Shape) -> Row:
    """Return the record with each of `COLUMNS` under that name. An input, or the task's label, is none of them."""
    named = {plain(name): name for name in record}
    taken = {plain(column) for field in (*shape.fields, *shape.columns) for column in shape.sources(field)}
    for field, synonyms in COLUMNS.items():
        free = [name for name in synonyms if plain(name) not in taken and (field, name) != ("rating", task.label)]
        column = next((named[plain(name)] for name in (field, *free) if plain(name) in named), None)
        if column and field not in shape.columns:
            record[field] = record[column]
    return record


def _with_chats_as_text(place: str, record: Row, shape: Shape) -> Row:
    """Return the record with each rated message as its text, and with the columns of the conversation before it."""
    chat: Row = {}
    for column in (shape.sources(field)[0] for field in ("output", "better", "worse")):
        if turns := turns_in(record.get(column)):
            chat = chat_columns(place, turns, labelled=True)
            record[column] = chat.pop("reply", "")
    key = chat_key(record) or "prompt"
    if turns := turns_in(record.get(key)):
        chat = chat_columns(place, turns, labelled=False)
        if key == "prompt":
            del record[key]
    sole_input = shape.fields[0] if len(shape.fields) == 1 else "prompt"
    for field, column in ((sole_input, "prompt"), ("output", "reply")):
        if column in chat:
            chat[field] = chat[column]
    named = set(map(plain, record))
    return {name: text for name, text in chat.items() if plain(name) not in named} | record


def _set_values(rows: list[Row]) -> Kind:
    """Give each row that has a rating its `value` from 0 to 1, and return the kind of the ratings."""
    for row in rows:
        if ("rating" in row) != ("rating" in rows[0]):
            raise InputError(f"{row['place']}: the ratings mix pairs with single outputs. Keep one kind.")
    if "rating" not in rows[0]:
        return "pairs"
    values = scaled([(row["place"], row["rating"]) for row in rows])
    for row, value in zip(rows, values, strict=True):
        row["value"] = value
    return "thumbs" if len(set(values)) == 2 else "marks"


def _verdict(row: Row, task: TaskFile) -> Verdict:
    inputs, comment = {name: row[f"input_{name}"] for name in task.inputs}, as_text(row["comment"]).strip()
    if "rating" in row:
        return (Rating(inputs=inputs, output=as_text(row["output"]), value=row["value"], comment=comment),)
    better = Rating(inputs=inputs, output=as_text(row["better"]), value=1)
    return better, Rating(inputs=inputs, output=as_text(row["worse"]), value=0, comment=comment)
