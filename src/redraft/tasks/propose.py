"""A first task file for a user's rows, guessed from the columns' names and values."""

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
from redraft.metrics.form import json_in
from redraft.tasks.chat import chat_columns, chat_key
from redraft.tasks.columns import plain
from redraft.tasks.leaks import LABEL_NAMES, is_named, leak_by_name, leak_by_value
from redraft.tasks.limits import MAX_FIELD_CHARACTERS
from redraft.tasks.records import read_records
from redraft.tasks.rows import holds_bytes, refuse_nested

ROWS_READ = 500
FILLED = 0.5
MOST_CLASSES = 12
FEWEST_GROUPS = 10
# As often an input, such as a response to grade. One is the label only if nothing else is named like one.
REPLY_NAMES = ("completion", "response", "answers")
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
        return [name for name in self.names if len(self.values(name)) >= FILLED * len(self.rows)]


def propose(data: Path, *, name: str, data_path: str, brief: str | None, label: str | None) -> str:
    """The text of the task file. `data_path` is how it should name `data`."""
    sample = _sample(data)
    tests = next((column for column in sample.filled if _holds_tests(sample, column)), None)
    label, group = _label(sample, label) or tests, _group(sample)
    inputs = ["prompt"] if sample.is_chat else _inputs(sample, label, tests, group)
    if not inputs:
        raise InputError(f"{data} has no column for the model to read.")
    system, joins_system = _system(sample)
    metric, ending = _metric(sample, label, tests)
    sentence = brief or system or _brief(sample, inputs, label, tests)
    sentence = sentence.rstrip() + "." * bool(ending and sentence.rstrip()[-1:].isalnum())
    lists = [column for column in inputs if all(isinstance(value, list) for value in sample.values(column))]
    used = [*inputs, label, tests, group, *["system"] * sample.is_chat]
    left_out = [column for column in sample.names if column not in used]
    gappy = [column for column in (*inputs, label) if column and len(sample.values(column)) < len(sample.rows)]
    lines = [
        f"name = {_toml(name)}",
        f"brief = {_toml(sentence + ending)}" + ("" if brief else "  # say here all that makes an output good"),
        f"inputs = {_toml(inputs)}  # the columns that the model sees",
        lists and f"lists = {_toml(lists)}",
        label and f"label = {_toml(label)}  # only the metric sees it",
        group and f"group = {_toml(group)}  # rows of one group stay in one split",
        f"data = {_toml(data_path)}",
        left_out and f"# Left out: {_toml(left_out)}",
        *(f"# {note}" for note in sample.notes),
        gappy and f"# Fill in or remove the rows with an empty cell in: {_toml(gappy)}",
    ]
    joined = '[columns]\nprompt = "system+prompt"  # the system message differs by row\n' if joins_system else ""
    return "\n".join(filter(None, ["".join(f"{line}\n" for line in lines if line), joined, metric, _CHECK]))


def _sample(data: Path) -> _Sample:
    rows, is_chat = [], True
    for place, record in itertools.islice(read_records(data, ()), ROWS_READ):
        if not isinstance(record, dict):
            raise InputError(f"{place}: a row must be an object with named columns.")
        if key := chat_key(record):
            record |= chat_columns(place, record.pop(key), labelled=True)
        is_chat = is_chat and key is not None
        rows.append(record)
    if len(rows) == 1:
        refuse_nested(str(data), rows[0])
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name.strip()]
    rows = [{name: v for name, v in row.items() if v is not None and v == v and _text(v)} for row in rows]
    if not any(rows):
        raise InputError(f"{data} has no rows with named columns. Add a header, and rows under it.")
    return _Sample([row for row in rows if row], names, is_chat)


def _label(sample: _Sample, given: str | None) -> str | None:
    columns = sample.filled
    if given:
        if alike := [column for column in columns if plain(column) == plain(given)]:
            return given if given in alike else alike[0]
        raise InputError(f"--label: {unknown_name('column, or a nearly empty one,', given, columns)}")
    words = ["reply"] if sample.is_chat else [*LABEL_NAMES, *REPLY_NAMES] if len(columns) > 1 else []
    return next((column for word in words for column in columns if is_named(column, word)), None)


def _group(sample: _Sample) -> str | None:
    named = (column for column in sample.filled if plain(column) in ("group", "groupid"))
    return next((column for column in named if len(set(sample.texts(column))) >= FEWEST_GROUPS), None)


def _inputs(sample: _Sample, label: str | None, tests: str | None, group: str | None) -> list[str]:
    """Every other column, but for those that would give the label away."""
    others = [c for c in sample.filled if c not in (label, tests, group) and not _BOOKKEEPING.fullmatch(c)]
    others = [column for column in others if not any(map(holds_bytes, sample.values(column)))]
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
    if tests and inputs and not _names_the_function(sample, inputs, tests):
        sample.notes.append("No input names the function that the tests call. Add a column with one test, as an input.")
    return inputs


def _holds_tests(sample: _Sample, column: str) -> bool:
    def is_tests(value: Any) -> bool:
        text = _text(value)
        return bool(re.search(r"\bassert\b", text)) or ('"stdin"' in text and '"stdout"' in text)

    values = sample.values(column)
    return bool(re.search("test|assert", column, re.I)) and sum(map(is_tests, values)) > FILLED * len(values)


def _names_the_function(sample: _Sample, inputs: Sequence[str], tests: str) -> bool:
    """Whether the model is told what the tests will call."""

    def does(row: Row) -> bool:
        called = set(re.findall(r"\b(\w+)\(", _text(row.get(tests, ""))))
        shown = set(re.findall(r"\w+", " ".join(_text(row.get(name, "")) for name in inputs)))
        return "entry_point" in row or not called or bool(called & shown)

    return sum(map(does, sample.rows)) > FILLED * len(sample.rows)


def _system(sample: _Sample) -> tuple[str, bool]:
    """The system message, if all conversations have the same, and else whether some have one."""
    found = {row.get("system", "") for row in sample.rows} if sample.is_chat else {""}
    return (found.pop(), False) if len(found) == 1 else ("", True)


def _brief(sample: _Sample, inputs: Sequence[str], label: str | None, tests: str | None) -> str:
    if sample.is_chat:
        return "Write the assistant's next reply."
    return f"Write the {'Python code' if tests else label or 'best response'} for the {' and '.join(inputs)}."


def _metric(sample: _Sample, label: str | None, tests: str | None) -> tuple[str, str]:
    """The table that scores the task, and what the brief must say for that to be fair."""
    if tests:
        return f'[metric]\nuse = "python_tests"\ncolumn = {_toml(tests)}\n', " Reply with the whole code alone."
    if label is None:
        return _RUBRIC, ""
    use, ending = _metric_for(sample.texts(label))
    return f"[metric]\nuse = {_toml(use)}\n", ending


def _metric_for(labels: Sequence[str]) -> tuple[str, str]:
    if all(re.fullmatch(r"[-$]*\d[\d,]*(\.\d+)?( \(\w+\))?", text.rpartition("####")[2].strip()) for text in labels):
        return "numeric_match", " End with the answer as a number."
    if all(text.startswith("{") for text in labels) and (keys := _keys(labels[0])):
        return "field_match", f" Reply with a JSON object that has the keys {', '.join(keys)}."
    classes = sorted(set(labels))
    if len(classes) <= min(MOST_CLASSES, len(labels) / 2):
        return "exact_match", f" Reply with only one of: {', '.join(classes)}."
    return "token_f1", " Reply with the answer alone." if max(len(text.split()) for text in labels) <= 5 else ""


def _keys(text: str) -> list[str]:
    try:
        return list(map(str, json_in(text)))
    except ValueError:
        return []


def _text(value: Any) -> str:
    return as_text(value)[:MAX_FIELD_CHARACTERS].strip()


def _toml(value: str | list[str]) -> str:
    """JSON's strings and arrays are TOML's too, but for one control code and halves of characters."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f").encode(errors="replace").decode()
