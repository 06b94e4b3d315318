"""Reflexion's stored lessons: a JSON Lines file, in which each line states its format's version."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock
from pydantic import ValidationError

from redraft.core.errors import InputError
from redraft.core.files import require_writable, write_text
from redraft.core.value import Value
from redraft.programs.steps.retrieval import Index
from redraft.tasks.decode import read_lines

MOST_LESSONS = 1000
RECALLED = 2


class Lesson(Value):
    format: Literal[1] = 1
    task_input: str
    lesson: str


class Memory:
    """The lessons in a file. The file is read once, so that a job's results don't depend on the order of its rows."""

    def __init__(self, path: Path, *, learning: bool) -> None:
        if learning:
            require_writable(path)
        elif not path.is_file():
            raise InputError(f"the memory {path} does not exist. To start one, add --set learn=true to `redraft run`.")
        self._path = path
        self._lessons = self._read()
        self._index = Index([lesson.task_input for lesson in self._lessons])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def recall(self, task_input: str) -> list[str]:
        """Return the lessons of the most similar inputs. This input's own is left out, as it would inflate scores."""
        found = (self._lessons[index] for index in self._index.search(task_input))
        return list(dict.fromkeys(lesson.lesson for lesson in found if lesson.task_input != task_input))[:RECALLED]

    def keep(self, task_input: str, lesson: str) -> None:
        with FileLock(f"{self._path}.lock"):
            others = [known for known in self._read() if known.task_input != task_input]
            lessons = [*others, Lesson(task_input=task_input, lesson=lesson)][-MOST_LESSONS:]
            write_text(self._path, "".join(f"{known.model_dump_json()}\n" for known in lessons))

    def _read(self) -> list[Lesson]:
        lessons = []
        for number, line in enumerate(read_lines(self._path) if self._path.exists() else (), 1):
            try:
                lessons += [Lesson.model_validate(json.loads(line))] if line.strip() else []
            except (ValueError, ValidationError):
                raise InputError(
                    f"{self._path}:{number}: this is not a lesson, or a newer redraft wrote it. Fix it, or upgrade."
                ) from None
        return lessons
