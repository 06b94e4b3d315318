"""A first task file for a user's rows, guessed from the columns' names and values."""

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError, unknown_name
from redraft.core.text import as_text
from redraft.metrics.form import json_in
from redraft.tasks.records import plain, read_records
from redraft.tasks.rows import refuse_nested

ROWS_READ = 500
LABEL_NAMES = ("label", "answer", "target", "expected", "reference", "gold", "output", "solution", "summary", "reply")
WORKING_NAMES = ("equation", "rationale", "reasoning", "explanation")
FILLED = 0.5
MOST_CLASSES = 12
_BOOKKEEPING = re.compile(r"(?:.*[\s_-])?(?:id|uuid|index)|#|no\.?|row|split|self|unnamed.*", re.I)


def propose(data: Path, *, name: str, data_path: str, brief: str | None, label: str | None) -> str:
    """The text of the task file. `data_path` is how it should name `data`."""
    every = _columns(data)
    rows = max(map(len, every.values()))
    columns = {column: values for column, values in every.items() if len(values) >= FILLED * rows > 0}
    if label and plain(label) not in map(plain, columns):
        raise InputError(f"--label: {unknown_name('column, or a nearly empty one,', label, columns)}")
    wanted = [plain(label)] if label else LABEL_NAMES if len(columns) > 1 else []
    label = next((column for word in wanted for column in columns if _is_named(column, word)), None)
    # A second column that is named like an answer, or like its working, would give the first away.
    telling = (*LABEL_NAMES, *WORKING_NAMES) if label else ()
    answers = [column for column in columns if any(_is_named(column, word) for word in telling)]
    inputs = [column for column in columns if column not in (label, *answers) and not _BOOKKEEPING.fullmatch(column)]
    left_out = [column for column in every if column not in (label, *inputs)]
    gappy = [column for column in (*inputs, label) if column and len(every[column]) < rows]
    if not inputs:
        raise InputError(f"{data} has no column for the model to read.")
    metric, ending = _metric(columns[label]) if label else (None, "")
    sentence = brief or f"Write the {label or 'best response'} for the {' and '.join(inputs)}."
    sentence = sentence.rstrip() + "." * bool(ending and sentence.rstrip()[-1:].isalnum())
    lists = [column for column in inputs if all(isinstance(value, list) for value in columns[column])]
    lines = [
        f"name = {_toml(name)}",
        f"brief = {_toml(sentence + ending)}" + ("" if brief else "  # say here all that makes an output good"),
        f"inputs = {_toml(inputs)}  # the columns that the model sees",
        *([f"lists = {_toml(lists)}"] if lists else []),
        *([f"label = {_toml(label)}  # only the metric sees it"] if label else []),
        f"data = {_toml(data_path)}",
        *([f"# Left out: {_toml(left_out)}"] if left_out else []),
        *([f"# Fill in or remove the rows with an empty cell in: {_toml(gappy)}"] if gappy else []),
        "",
    ]
    if metric:
        lines += ["[metric]", f"use = {_toml(metric)}"]
    else:
        lines += [
            "# With no label, a model judges outputs from these angles. Make them your own.",
            "[rubric]",
            'complete = "It does all that the task asks."',
            'faithful = "It agrees with the input and invents nothing."',
            'clear = "It is easy to read, with no filler."',
        ]
    return "\n".join(
        [
            *lines,
            "",
            "# A check that fails tells the refiner why:",
            "# [[checks]]",
            '# use = "max_words"',
            "# limit = 50",
            "",
        ]
    )


def _columns(data: Path) -> dict[str, list[Any]]:
    """Each one's values, less the empty ones."""
    records = [record for _, record in itertools.islice(read_records(data, ()), ROWS_READ)]
    if not any(records) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{data} has no rows with named columns. Add a header, and rows under it.")
    if len(records) == 1:
        refuse_nested(str(data), records[0])
    return {
        name: [value for record in records if (value := record.get(name)) is not None and as_text(value).strip()]
        for name in next(filter(None, records))
    }


def _is_named(column: str, word: str) -> bool:
    """So "Expected answer" is a label, and "target_sentiment" is an input."""
    return plain(column) == word or re.split(r"[\s_-]+", column.casefold())[-1] == word


def _metric(labels: Sequence[Any]) -> tuple[str, str]:
    """Also what the brief must say for the metric to be fair."""
    texts = [as_text(label).strip() for label in labels]
    if all(re.fullmatch(r"(?s:.*####)?\s*[-$]*\d[\d,]*(\.\d+)?", text) for text in texts):
        return "numeric_match", " End with the answer as a number."
    if all(text.startswith("{") for text in texts) and (keys := _keys(texts[0])):
        return "field_match", f" Reply with a JSON object that has the keys {', '.join(keys)}."
    classes = sorted(set(texts))
    if len(classes) <= min(MOST_CLASSES, len(texts) / 2):
        return "exact_match", f" Reply with only one of: {', '.join(classes)}."
    return "token_f1", " Reply with the answer alone." if max(len(text.split()) for text in texts) <= 5 else ""


def _keys(text: str) -> list[str]:
    try:
        return list(json_in(text))
    except ValueError:
        return []


def _toml(value: str | list[str]) -> str:
    """JSON's strings and arrays are TOML's too, but for this one control code."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
