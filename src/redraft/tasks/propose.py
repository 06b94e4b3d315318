"""Proposes a first task file for a user's rows, from the columns' names and values."""

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError, unknown_name
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.tasks.chat import chat_key
from redraft.tasks.columns import plain
from redraft.tasks.label_types import MOST_CLASSES, as_tag_lists, label_value, schema_of
from redraft.tasks.leaks import LABEL_NAMES, SOURCE_NAMES, is_named, leak_by_name, leak_by_value
from redraft.tasks.limits import MAX_FIELD_CHARACTERS
from redraft.tasks.records import read_records
from redraft.tasks.rows import conversation_columns, holds_bytes, is_selected

ROWS_READ = 5000
FILLED = 0.5
FEWEST_GROUPS = 10
# As often an input, such as a response to grade. One is the label only if nothing else is named like one.
REPLY_NAMES = ("completion", "response", "answers", "references", "tags", "labels")
# A list in such a column holds alternative answers. Any other list is one answer, such as a set of tags.
ALTERNATIVES_NAMES = ("answers", "references", "alternatives", "aliases")
# These are inputs even if few rows fill them, as Alpaca's `input` is.
OPTIONAL_NAMES = (*SOURCE_NAMES, "system", "history", "tools")
# A true or false in such a column says whether the row's reply is a good one, as in data for KTO.
APPROVAL_NAMES = ("label", "kto_tag")
_BOOKKEEPING = re.compile(r"(?:.*[\s_-])?(?:id|uuid|index)|#|no\.?|row|split|self|unnamed.*|__.*|entry_point", re.I)
_RUBRIC = """\
# With no label, a model judges outputs by these criteria. Make them your own.
[rubric]
complete = "It does all that the task asks."
faithful = "It agrees with the input and invents nothing."
clear = "It is easy to read, with no filler."
"""
_CHECK = """\
# A check that fails tells the refiner why:
# [[checks]]
# use = "max_words"
# limit = 50
"""


@dataclass
class _Sample:
    """The file's first rows, without their empty cells, and the `notes` made on them for the user."""

    rows: list[Row]
    names: list[str]
    is_chat: bool
    where: dict[str, bool] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def values(self, column: str) -> list[Any]:
        return [row[column] for row in self.rows if column in row]

    def texts(self, column: str) -> list[str]:
        return [_text(value) for value in self.values(column)]

    def pairs(self, one: str, other: str) -> list[tuple[str, str]]:
        return [(_text(row[one]), _text(row[other])) for row in self.rows if one in row and other in row]

    def distinct(self, columns: Sequence[str]) -> int:
        return len({tuple(_text(row.get(column, "")) for column in columns) for row in self.rows})

    @property
    def filled(self) -> list[str]:
        """The columns that most rows fill, and the optional inputs that any row does."""
        counts = {name: len(self.values(name)) for name in self.names if name not in self.where}
        optional = [name for name in counts if plain(name) in OPTIONAL_NAMES and any(self.texts(name))]
        return [name for name, count in counts.items() if count >= FILLED * len(self.rows) or name in optional]


def propose(data: Path, *, name: str, data_path: str, brief: str | None, label: str | None) -> str:
    """Return the text of the task file. `data_path` is how it should name `data`."""
    sample = _sample(data, label)
    tests = next((column for column in sample.filled if _holds_tests(sample, column)), None)
    label, group = _label(sample, label) or tests, _group(sample)
    inputs = _chat_inputs(sample) if sample.is_chat else _inputs(sample, label, tests, group)
    if not inputs:
        raise InputError(f"{data} has no column for the model to read.")
    if label and not tests and (tag_lists := as_tag_lists(sample.values(label))):
        for row, tags in zip((row for row in sample.rows if label in row), tag_lists, strict=True):
            row[label] = json.dumps(tags)
    systems = {row.get("system", "") for row in sample.rows} if sample.is_chat else {""}
    metric, ending = _metric(sample, inputs, label, tests)
    sentence = brief or (len(systems) == 1 and min(systems)) or _brief(sample, inputs, label, tests)
    sentence = sentence.rstrip() + "." * bool(ending and sentence.rstrip()[-1:].isalnum())
    lists = [column for column in inputs if all(isinstance(value, list) for value in sample.values(column))]
    if label and all(isinstance(v, str) and isinstance(label_value(v), list) for v in sample.values(label)):
        lists.append(label)
    used = [*inputs, label, tests, group, *sample.where, *["system"] * sample.is_chat]
    left_out = [column for column in sample.names if column not in used]
    gappy = [column for column in (*inputs, label) if column and len(sample.values(column)) < len(sample.rows)]
    # The first input is the request itself, unless another is filled in every row.
    required = [label, *([] if set(inputs) - set(gappy) else inputs[:1])]
    defaults: Row = {column: [] if column in lists else "" for column in gappy if column not in required}
    lines = [
        f"name = {_toml(name)}",
        f"brief = {_toml(sentence + ending)}" + ("" if brief else "  # say here all that makes an output good"),
        f"inputs = {_toml(inputs)}  # the columns that the model sees",
        defaults and f"defaults = {_toml(defaults)}  # for the rows that leave these empty",
        lists and f"lists = {_toml(lists)}",
        label and f"label = {_toml(label)}  # only the metric sees it",
        group and f"group = {_toml(group)}  # rows of one group stay in one split",
        f"data = {_toml(data_path)}",
        sample.where and f"where = {_toml(sample.where)}  # the other rows' replies are marked as bad ones",
        left_out and f"# Left out: {_toml(left_out)}",
        *(f"# {note}" for note in sample.notes),
        (empty := [c for c in gappy if c in required])
        and f"# Fill in or remove the rows with an empty cell in: {_toml(empty)}",
    ]
    joined = '[columns]\nprompt = "system+prompt"  # the system message differs by row\n' * (len(systems) > 1)
    return "\n".join(filter(None, ["".join(f"{line}\n" for line in lines if line), joined, metric, _CHECK]))


def _sample(data: Path, label: str | None) -> _Sample:
    rows, is_chat = [], True
    for place, record in itertools.islice(read_records(data, ()), ROWS_READ):
        if not isinstance(record, dict):
            raise InputError(f"{place}: a row must be an object with named columns.")
        if key := chat_key(record):
            record = conversation_columns(place, record, key, labelled=True) | record
            del record[key]
        is_chat = is_chat and key is not None
        rows.append(record)
    if len(rows) == 1 and any(isinstance(v, list) and v and isinstance(v[0], dict) for v in rows[0].values()):
        raise InputError(f"{data} has only one row. If the rows are a list inside it, save that list alone.")
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name.strip()]
    where = _approval(rows, names, label, is_chat=is_chat)
    rows = [row for row in rows if is_selected(row, where)]
    # An empty list is a value: a row may have no tags.
    rows = [{name: v for name, v in row.items() if v is not None and v == v and (_text(v) or v == [])} for row in rows]
    if not any(rows):
        raise InputError(f"{data} has no rows with named columns. Add a header, and rows under it.")
    return _Sample([row for row in rows if row], names, is_chat, where)


def _approval(rows: Sequence[Row], names: Sequence[str], label: str | None, *, is_chat: bool) -> dict[str, bool]:
    """Return the `where` that keeps only the good replies, if a column other than the given label marks them."""
    has_reply = is_chat or "completion" in names or {"instruction", "output"} <= set(names)
    for column in APPROVAL_NAMES if has_reply else ():
        marks = {as_text(row.get(column)).strip().casefold() for row in rows}
        if plain(column) != plain(label) and "true" in marks and marks <= {"true", "false"}:
            return {column: True}
    return {}


def _label(sample: _Sample, given: str | None) -> str | None:
    columns = sample.filled
    if given:
        if alike := [column for column in columns if plain(column) == plain(given)]:
            return given if given in alike else alike[0]
        raise InputError(f"--label: {unknown_name('column, or a nearly empty one,', given, columns)}")
    words = ["reply"] if sample.is_chat else [*LABEL_NAMES, "chosen", *REPLY_NAMES] if len(columns) > 1 else []
    return next((column for word in words for column in columns if is_named(column, word)), None)


def _group(sample: _Sample) -> str | None:
    named = (column for column in sample.filled if plain(column) in ("group", "groupid"))
    return next((column for column in named if len(set(sample.texts(column))) >= FEWEST_GROUPS), None)


def _chat_inputs(sample: _Sample) -> list[str]:
    return ["prompt", *(["tools"] if "tools" in sample.filled else [])]


def _inputs(sample: _Sample, label: str | None, tests: str | None, group: str | None) -> list[str]:
    """Every other column, but for those that would give the label away."""
    others = [c for c in sample.filled if c not in (label, tests, group) and not _BOOKKEEPING.fullmatch(c)]
    others = [column for column in others if not any(map(holds_bytes, sample.values(column)))]
    others = [column for column in others if any(sample.texts(column)) and (column, label) != ("rejected", "chosen")]
    if label is None:
        if len(others) > 1:
            sample.notes.append("No column is named like a label. If an input is the answer, name it with --label.")
        return others
    leaks = {column: leak_by_name(column) for column in others}
    if tests and "code" in others and len(others) > 1:
        leaks["code"] = "may be a solution"
    by_value = {column: leak_by_value(column, sample.pairs(column, label)) for column in others if not leaks[column]}
    rest = [column for column, why in by_value.items() if not why]
    # If too little is left to tell the rows apart, the task is to find the label in those columns.
    if rest and sample.distinct(rest) > sample.distinct(list(by_value)) / 2:
        leaks |= by_value
    sample.notes += [f"{_toml(column)} {why}, so it is no input." for column, why in leaks.items() if why]
    inputs = [column for column in others if not leaks[column]]
    if tests and "entry_point" not in sample.names:
        sample.notes.append("If no input names the function that the tests call, add one test as an input column.")
    return inputs


def _holds_tests(sample: _Sample, column: str) -> bool:
    def is_tests(value: Any) -> bool:
        text = _text(value)
        return bool(re.search(r"\bassert\b", text)) or ('"stdin"' in text and '"stdout"' in text)

    values = sample.values(column)
    return bool(re.search("test|assert", column, re.I)) and sum(map(is_tests, values)) > FILLED * len(values)


def _brief(sample: _Sample, inputs: Sequence[str], label: str | None, tests: str | None) -> str:
    if sample.is_chat:
        return "Write the assistant's next reply."
    return f"Write the {'Python code' if tests else label or 'best response'} for the {' and '.join(inputs)}."


def _metric(sample: _Sample, inputs: Sequence[str], label: str | None, tests: str | None) -> tuple[str, str]:
    """Return the tables that score the task, and what the brief must say for that scoring to be fair."""
    if tests:
        return f'[metric]\nuse = "python_tests"\ncolumn = {_toml(tests)}\n', " Reply with the whole code alone."
    if label is None:
        return _RUBRIC, ""
    rows = [row for row in sample.rows if label in row]
    examples = [(label_value(row[label]), " ".join(_text(row.get(name, "")) for name in inputs)) for row in rows]
    kinds = {type(value) for value, _ in examples}
    if list in kinds and any(is_named(label, word) for word in ALTERNATIVES_NAMES):
        note = 'any answer in the list is right; if all are needed, use "field_match"'
        return f'[metric]\nuse = "token_f1"  # {note}\n', " Reply with the answer alone."
    if kinds in ({list}, {dict}):
        return _typed_tables(schema_of(examples)), ""
    use, ending = _text_metric(sample.texts(label))
    return f"[metric]\nuse = {_toml(use)}\n", ending


def _typed_tables(schema: Row) -> str:
    fields = schema.pop("properties", {})
    lines = ["# The type that the labels show. Add any value that an `enum` lacks.", "[output]", *_pairs(schema)]
    lines += ["", "[output.properties]", *_pairs(fields)] if fields else []
    lines += ["", "[metric]", 'use = "field_match"']
    if schema["type"] == "array":
        lines += ['# If any one item of a label is a right answer, delete [output] and use "exact_match".']
    if _has_optional_keys(schema | {"properties": fields}):
        lines += ["penalize_extra = true  # a key that a label leaves out must be left out"]
    return "".join(f"{line}\n" for line in lines)


def _has_optional_keys(schema: Row) -> bool:
    fields = schema.get("properties", {})
    inner = [*fields.values(), *filter(None, [schema.get("items")])]
    return len(fields) > len(schema.get("required", ())) or any(map(_has_optional_keys, inner))


def _text_metric(labels: Sequence[str]) -> tuple[str, str]:
    if all(re.fullmatch(r"[-$]*\d[\d,]*(\.\d+)?( \(\w+\))?", text.rpartition("####")[2].strip()) for text in labels):
        return "numeric_match", " End with the answer as a number."
    classes = sorted(set(labels))
    if len(classes) <= min(MOST_CLASSES, len(labels) / 2):
        return "exact_match", f" Reply with only one of: {', '.join(classes)}."
    return "token_f1", " Reply with the answer alone." if max(len(text.split()) for text in labels) <= 5 else ""


def _text(value: Any) -> str:
    return as_text(value)[:MAX_FIELD_CHARACTERS].strip()


def _pairs(table: Row) -> list[str]:
    return [f"{key if re.fullmatch('[A-Za-z_]+', key) else _toml(key)} = {_toml(part)}" for key, part in table.items()]


def _toml(value: Any) -> str:
    """Write a value as TOML. JSON's strings and arrays are TOML's too, but for one control code and lone surrogates."""
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f").encode(errors="replace").decode()
