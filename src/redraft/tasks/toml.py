"""Reading a task file, with the line of each fault."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from redraft.core.errors import InputError, unknown_name
from redraft.tasks.credentials import require_no_secret
from redraft.tasks.decode import read_text
from redraft.tasks.limits import MAX_DEPTH, MAX_TASK_BYTES, parser_limits, require_within_limits, too_deep
from redraft.tasks.schema import DataFiles, DraftPrompt, Key, StepPrompt, TaskFile, misplaced

MOST_FAULTS_SHOWN = 20
_NAME = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
# tomllib takes quadratic time and memory over `a.a.a...`, so such a key is refused before it is parsed.
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])[ \t]*+(?:{_NAME}[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}", re.M)


def read_task_file(path: Path) -> TaskFile:
    text = read_text(path, MAX_TASK_BYTES)
    if deep := _DEEP_KEY.search(text):
        line_number = text.count("\n", 0, deep.end()) + 1
        raise too_deep(f"{path}:{line_number}")
    try:
        with parser_limits(str(path)):
            keys = tomllib.loads(text)
        require_within_limits(str(path), keys)
        task = TaskFile.model_validate(keys)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        place = f"{path}:{line[1]}" if line else str(path)
        hint = 'Text goes in straight double quotes ("), with / and not \\ in paths.'
        raise InputError(f"{place}: not valid TOML: {error}. {hint}") from None
    except ValidationError as error:
        errors = error.errors()[:MOST_FAULTS_SHOWN]
        faults = [_explain(path, fault["loc"], fault["type"], fault["msg"], fault["input"]) for fault in errors]
        raise InputError("\n".join(dict.fromkeys(filter(None, faults)))) from None
    require_no_secret(task, lambda key: f"{place_of(path, key)}: ")
    return task


def place_of(path: Path, key: Key) -> str:
    """`file:line` of a key such as ("checks", 1, "use"), or of the nearest table around it."""
    table: Key = ()
    here: Key
    repeats: dict[str, int] = {}
    best = (0, 0)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if header := re.match(r"\s*(\[\[?)\s*([\w-]+)\s*\]", line):
            repeats[header[2]] = repeats.get(header[2], -1) + 1
            here = table = (header[2], repeats[header[2]]) if header[1] == "[[" else (header[2],)
        elif name := re.match(r"\s*\"?([\w-]+)\"?\s*=", line):
            here = (*table, name[1])
        else:
            continue
        if here == key[: len(here)] and len(here) > best[0]:
            best = (len(here), number)
    return f"{path}:{best[1]}" if best[1] else str(path)


def _explain(path: Path, key: Key, kind: str, message: str, given: object) -> str | None:
    if not key:
        return f"{path}: {message.removeprefix('Value error, ')}."
    if key[0] == "data" and len(key) > 1:
        # Pydantic reports both forms of `data`; only the one that the user wrote matters.
        if (key[1] == "DataFiles") != (isinstance(given, dict) or len(key) > 2):
            return None
        key = (key[0], *key[2:])
    if key[0] in ("metric", "output") and len(key) > 1:
        # Likewise: one metric or several, and a type's name or a schema.
        if kind in ("tuple_type", "dict_type") or (kind == "model_type" and isinstance(given, list)):
            return None
        key = (key[0], *key[2:])
    place, name = place_of(path, key), ".".join(map(str, key))
    if len(key) == 2 and key[1] in TaskFile.model_fields and kind in ("extra_forbidden", "string_type"):
        return f"{place}: {misplaced(str(key[1]))}."
    if kind == "extra_forbidden":
        table: Any = (
            TaskFile if len(key) == 1 else {"data": DataFiles, "draft": DraftPrompt}.get(str(key[0]), StepPrompt)
        )
        return f"{place}: {unknown_name('key', str(key[-1]), table.model_fields)}"
    if kind == "missing":
        return f"{place}: {name} is missing. Add it (top-level keys go above the first [table])."
    if key == ("format",):
        return f"{place}: this file is in format {given}, and this redraft reads format 1. Upgrade redraft."
    if kind == "tuple_type":
        message = "write a list, as in [[checks]]" if key == ("checks",) else 'write a list, as in ["a", "b"]'
    if kind == "string_pattern_mismatch":
        message = "use letters, digits, spaces, dots and hyphens"
    return f"{place}: {name}: {message.removeprefix('Value error, ')}."
