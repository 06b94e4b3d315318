"""What a train row's label teaches: an output for the drafter, and a critique of a draft that differs from it."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from redraft.core.errors import BadReplyError, InputError
from redraft.core.replies import json_in
from redraft.core.text import as_text
from redraft.core.value import Row
from redraft.optimizers.trials import Trials, or_none
from redraft.tasks.spec import TaskSpec

# With more changes than this, or less in common, the label is another text, and no correction of the draft.
MOST_CHANGES = 5
LEAST_IN_COMMON = 0.3


def label_output(trials: Trials, spec: TaskSpec, row: Row) -> str | None:
    """The label written as an output, if the metric gives that full marks and it passes the checks."""
    for text in dict.fromkeys(filter(None, _spellings(spec, trials.labels(row, spec.inputs), row))):
        try:
            score = or_none(lambda text=text: trials.grade(row, text))  # type: ignore[misc]
        except InputError:
            continue  # A column that is no output at all may break the user's metric.
        if score and score.passed and (not spec.checks or spec.check(row, text).passed):
            return text
    return None


def _spellings(spec: TaskSpec, labels: Row, row: Row) -> Iterator[str | None]:
    """Columns named like the outputs come first. A list may be the answer, or hold several right answers."""
    named = {name: row[name] for name in spec.outputs if name in row and name not in spec.inputs}
    values = [named if spec.has_output_fields else named[spec.outputs[0]]] if named else []
    for value in labels.values() if len(labels) == 1 else ():
        values += [*value[:1], value] if isinstance(value, list) else [value]
    values += [labels] if spec.output_type and len(labels) > 1 else []
    return (spec.output_type.written(value) if spec.output_type else as_text(value) for value in values)


def difference(draft: str, label: str) -> str:
    """What to change in the draft to get the label: by field for JSON objects, and else by word."""
    old, new = _object(draft), _object(label)
    changes = list(_by_word(draft, label) if old is None or new is None else _by_field(old, new))
    return " ".join(changes) if len(changes) <= MOST_CHANGES else ""


def _object(text: str) -> Row | None:
    try:
        value = json_in(text)
    except BadReplyError:
        return None
    return value if isinstance(value, dict) else None


def _by_field(old: Row, new: Row, path: str = "") -> Iterator[str]:
    for key in old | new:
        if key not in new:
            yield f"Remove {path}{key}."
        elif key not in old:
            yield f"Add {path}{key}: {_quoted(new[key])}."
        elif isinstance(old[key], dict) and isinstance(new[key], dict):
            yield from _by_field(old[key], new[key], f"{path}{key}.")
        elif old[key] != new[key]:
            yield f"{path}{key} should be {_quoted(new[key])}, not {_quoted(old[key])}."


def _by_word(draft: str, label: str) -> Iterator[str]:
    old, new = draft.split(), label.split()
    # Case and punctuation would bury the changes that matter.
    bare_old, bare_new = ([word.casefold().strip(".,;:!?\"'") for word in words] for words in (old, new))
    matcher = SequenceMatcher(None, bare_old, bare_new)
    for change, start, end, new_start, new_end in matcher.get_opcodes() if matcher.ratio() >= LEAST_IN_COMMON else ():
        was, wanted = _quoted(" ".join(old[start:end])), _quoted(" ".join(new[new_start:new_end]))
        if change == "insert":
            yield f"Add {wanted} after {_quoted(old[start - 1])}." if start else f"Start with {wanted}."
        elif change != "equal":
            yield f"Remove {was}." if change == "delete" else f"Replace {was} with {wanted}."


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
