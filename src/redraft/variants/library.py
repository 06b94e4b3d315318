"""The variants that were scored under this `REDRAFT_HOME`, by id, and the names that compiles gave them."""

import logging
import re
import time
from typing import Literal

from pydantic import ValidationError

from redraft.core.errors import InputError
from redraft.core.files import digest, home, write_text
from redraft.core.value import Value
from redraft.tasks.task import built_in_tasks
from redraft.variants.variant import Variant

NAME = r"\w[\w.-]{0,59}"
logger = logging.getLogger(__name__)


class Name(Value):
    """`TASK/NAME`, and the variant that it was given to at `time`. Of equal names, the latest counts."""

    format: Literal[1] = 1
    task: str
    name: str
    variant: str
    time: float


def require_usable(task: str, name: str) -> None:
    if not re.fullmatch(NAME, name) or name.lower().endswith((".json", ".toml")):
        raise InputError(
            f"--name {name!r}: write up to 60 letters, digits, dots and hyphens, such as short-v2, and no file's name."
        )
    if f"{task}/{name}" in built_in_tasks():
        raise InputError(f"--name {name}: {task}/{name} is a built-in task. Choose another name.")


def keep(variant: Variant, name: str | None = None) -> None:
    try:
        write_text(home("variants") / f"{variant.id}.json", variant.to_text(home("variants")))
        if name:
            given = Name(task=variant.task.name, name=name, variant=variant.id, time=time.time())
            write_text(home("names") / f"{digest([given.task, name])[:16]}.json", given.model_dump_json())
    except (OSError, InputError) as error:
        logger.warning("The variant could not be kept under its id: %s", error)


def ids() -> list[str]:
    return [path.stem for path in home("variants").glob("*.json")]


def load(variant_id: str) -> Variant:
    return Variant.load(home("variants") / f"{variant_id}.json")


def names(task: str) -> list[Name]:
    found = []
    for path in home("names").glob("*.json"):
        try:
            found.append(Name.model_validate_json(path.read_bytes()))
        except ValidationError:
            logger.warning("%s is damaged or from a newer redraft, and is left out.", path)
    return [name for name in found if name.task == task]
