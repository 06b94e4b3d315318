"""Keeps secrets out of a task's definition, which is stored in every variant and sent to MLflow.

An option written as `{ env = "NAME" }` is read from the environment on each call, so only the name is stored.
"""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pydantic

from redraft.core.errors import InputError
from redraft.metrics import BUILT_IN
from redraft.tasks.schema import Key, TaskFile

_SECRET_NAME = re.compile(
    r"(^|_)((api|access|secret|private|license|subscription|account)_?keys?|pass(word|wd|phrase)s?|pwd|secrets?"
    r"|credentials?|auth|authorization|bearer|cookies?|(?<!stop_)(?<![eb]os_)(?<!pad_)(?<!end_)(?<!sep_)token)$"
)
# These often name something else, such as a key of a dict, so their value must also look like a secret.
_POSSIBLE_NAME = re.compile(r"(^|_)(keys?|pass|pat|sig|signature)$")
_RANDOM_TEXT = re.compile(r"(?=.*[\d-]|.*[a-z][A-Z].*[a-z][A-Z])[\w+/=.~%-]{12,}")
# Secrets that are known by their form: a password in a URL, an Authorization header, and common providers' keys.
_SECRET_TEXT = re.compile(
    r"://[^/\s:@]*:[^/\s@{$%][^/\s@]*@|://[\w-]{20,}@|\b(Bearer|Basic) (?=\S*[\d=])[\w+/=.-]{8,}|PRIVATE KEY-----\s+\w"
    r"|\b(sk-|gsk_|hf_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AKIA|AIza|eyJ)(?=[\w-]*[\dA-Z])[\w-]{16,}"
    r"|hooks\.slack\.com/services/\w"
)
# A URL's parameter, a part of a connection string, or a header.
_SETTING = re.compile(r"(?:^|[?&;\s])([\w-]++)=([^&;\s]+)|^([\w-]++): *+(?!//)(\S+)$")
# A name and its value in code, JSON, YAML or a .env file. After a name in capitals, a comma starts `getenv`'s default.
_ASSIGNMENT = re.compile(
    r"""(?P<in_url>[?&])?(?<![\w-])(?P<name>[\w-]++)(?=(?:["']?\]? *(?::[\w |]+=(?= *["'])|[:=])|(?<=[A-Z])["'],)"""
    r"""\s*(?P<quote>["'])?(?P<value>[\w+/=.~%-]+))"""
)


def require_no_secret(task: TaskFile, place: Callable[[Key], str] = lambda key: "") -> None:
    """Refuse a task that holds a secret. The message names the key and never the value."""
    known = _in_environment().values()
    texts = list(_texts(task))
    # Prompts and the options of built-ins may be about secrets, so only the environment's are looked for in them.
    own = [key[:-1] for key, text in texts if _names_a_scorer(key) and text not in BUILT_IN]
    for key, text in texts:
        is_own = any(key[: len(start)] == start for start in (("defaults",), *own)) and not _names_a_scorer(key)
        if any(secret in text for secret in known) or (is_own and _is_secret(_name_of(key), text)):
            raise InputError(
                f"{place(key)}{'.'.join(map(str, key))} looks like a secret, and would be stored in the variant and in "
                "MLflow. Put the value in an environment variable. An option of your own check or metric can name "
                'it, as { env = "MY_KEY" }, or {"env": "MY_KEY"} in Python.'
            )


def require_no_secret_in(file: Path) -> None:
    """Refuse a text file that is about to be sent to MLflow and that has a secret written in it."""
    text = file.read_text("utf-8", errors="replace") if file.is_file() else ""
    if "\0" in text:  # A database, or another binary file.
        return
    starts = [text.index(secret) for secret in _in_environment().values() if secret in text]
    starts += [found.start() for found in _SECRET_TEXT.finditer(text)]
    for found in _ASSIGNMENT.finditer(text):
        # In Python, a value without quotes is a variable's name, unless it is a parameter of a URL.
        is_literal = file.suffix != ".py" or found["quote"] or found["in_url"]
        if is_literal and _SECRET_NAME.search(_snake_case(found["name"])) and _RANDOM_TEXT.fullmatch(found["value"]):
            starts.append(found.start())
    if starts:
        line = text.count("\n", 0, min(starts)) + 1
        raise InputError(
            f"{file}:{line}: this looks like a secret, and the file would be sent to MLflow. "
            "Read the value from os.environ, or from a file that `needs` does not list."
        )


def variables_in(options: Any) -> list[str]:
    """Return the names of the environment variables that these options refer to."""
    if name := _variable(options):
        return [name]
    parts = options.values() if isinstance(options, dict) else options if isinstance(options, list | tuple) else ()
    return [name for part in parts for name in variables_in(part)]


def with_variables(options: Any) -> Any:
    """Return the options with each `{ env = "NAME" }` replaced by the variable's value."""
    if name := _variable(options):
        if not os.environ.get(name):
            raise InputError(f"the task reads the environment variable {name}, which is not set. Set it.")
        return os.environ[name]
    if not variables_in(options):
        return options
    if isinstance(options, dict):
        return {key: with_variables(part) for key, part in options.items()}
    return type(options)(map(with_variables, options))


def masked(text: str, options: Any) -> str:
    """Replace each secret from the environment by its variable's name. Services echo keys in their replies."""
    secrets = _in_environment() | {name: os.environ.get(name, "") for name in variables_in(options)}
    for name, value in sorted(secrets.items(), key=lambda item: -len(item[1])):
        text = text.replace(value, f"${name}") if len(value) >= 6 else text
    return text


def _variable(value: Any) -> str | None:
    name = value.get("env") if isinstance(value, dict) and len(value) == 1 else None
    return name if isinstance(name, str) and re.fullmatch("[A-Z_][A-Z0-9_]*", name) else None


def _in_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if _RANDOM_TEXT.fullmatch(value) and not value.startswith("/") and _is_secret(name, value)
    }


def _texts(value: Any, key: Key = ()) -> Iterator[tuple[Key, str]]:
    """Yield each text or whole number that a variant would store of this value, with its key."""
    if isinstance(value, pydantic.BaseModel):
        value = dict(iter(value))  # An option may be named `keys`, which `dict` would call.
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict | list | tuple | set | frozenset) and not _variable(value):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(part, (*key, name))
    elif isinstance(value, str | bytes | int | pydantic.AnyUrl) and not isinstance(value, bool):
        yield key, str(value)


def _names_a_scorer(key: Key) -> bool:
    return [part for part in key if isinstance(part, str)] in (
        ["checks", "use"],
        ["reviewers", "use"],
        ["metric", "use"],
    )


def _name_of(key: Key) -> str:
    """Return the name that a value goes by: its own, or that of a table of secrets around it, such as `api_keys`."""
    names = [part for part in key if isinstance(part, str)]
    return next((name for name in names if name.endswith("s") and _SECRET_NAME.search(_snake_case(name))), names[-1])


def _is_secret(name: str, text: str) -> bool:
    settings = [(name, text), *((match[1] or match[3], match[2] or match[4]) for match in _SETTING.finditer(text))]
    return bool(_SECRET_TEXT.search(text)) or any(
        (_SECRET_NAME.search(_snake_case(name)) and len(value) > 3 and not value.startswith("{"))
        or (_POSSIBLE_NAME.search(_snake_case(name)) and _RANDOM_TEXT.fullmatch(value))
        for name, value in settings
    )


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
