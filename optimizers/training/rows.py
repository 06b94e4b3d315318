"""Training rows: their stored format, and their export to TRL's and OpenAI's formats."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from redraft.core.errors import InputError
from redraft.core.value import Row, Value, explain
from redraft.tasks.decode import read_text

SUFFIX = ".rows.json"
ROLES = ("system", "user", "assistant")


class TrainingRow(Value):
    """A prompt and the reply to learn, with the metric's score. With `rejected`, it is a preference pair."""

    prompt: list[dict[str, str]]
    chosen: str
    rejected: str | None = None
    origin: str
    score: float | None = None
    rejected_score: float | None = None

    def fault(self, first: "TrainingRow") -> str | None:
        """Return what is wrong with a row that a user has edited. A trainer would accept these faults silently."""
        if any(message.keys() != {"role", "content"} or message["role"] not in ROLES for message in self.prompt):
            return f"each message needs a `role` ({', '.join(ROLES)}) and a `content`"
        if not self.prompt or self.prompt[-1]["role"] != "user":
            return "`prompt` must end in a user's message"
        if (self.rejected is None) != (first.rejected is None):
            return "either every row has a `rejected` or none has, and this one differs from row 1"
        if not self.chosen.strip() or (self.rejected is not None and not self.rejected.strip()):
            return "an answer is empty"
        return "`chosen` and `rejected` are the same" if self.chosen == self.rejected else None

    def for_trl(self) -> Row:
        if self.rejected is None:
            return {"prompt": self.prompt, "completion": _reply(self.chosen)}
        return {"prompt": self.prompt, "chosen": _reply(self.chosen), "rejected": _reply(self.rejected)}

    def for_openai(self) -> Row:
        if self.rejected is None:
            return {"messages": [*self.prompt, *_reply(self.chosen)]}
        outputs = {"preferred_output": _reply(self.chosen), "non_preferred_output": _reply(self.rejected)}
        return {"input": {"messages": self.prompt}, **outputs}


FORMATS: dict[str, Callable[[TrainingRow], Row]] = {"trl": TrainingRow.for_trl, "openai": TrainingRow.for_openai}


class Collected(Value):
    """The training rows of one stage.

    `recipe` is a hash of everything that determined them. Of the `tried` train rows, `unfinished` hit a cap or an
    outage.
    """

    format: Literal[1] = 1
    stage: str
    recipe: str
    tried: int
    unfinished: int
    rows: tuple[TrainingRow, ...] = Field(repr=False)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a rows file, or the only rows file in a folder."""
        if path.is_dir():
            files = sorted(path.glob(f"*{SUFFIX}"))
            if len(files) != 1:
                advice = f"Name one: {', '.join(map(str, files))}" if files else "`redraft train` collects them."
                raise InputError(f"{path} holds {len(files) or 'no'} files of training rows. {advice}")
            path = files[0]
        try:
            collected = cls.model_validate_json(read_text(path))
        except ValidationError as error:
            fault = explain(error).partition("\n")[0]
            raise InputError(f"{path} is not training rows that this redraft can read ({fault}).") from None
        if not collected.rows:
            raise InputError(f"{path} has no rows left. Remove the file to collect them again.")
        for number, row in enumerate(collected.rows, 1):
            if broken := row.fault(collected.rows[0]):
                raise InputError(f"{path}, row {number}: {broken}. Fix the row, or remove it.")
        return collected

    def as_jsonl(self, format: str) -> str:
        return "".join(json.dumps(FORMATS[format](row)) + "\n" for row in self.rows)


def _reply(text: str) -> list[dict[str, str]]:
    return [{"role": "assistant", "content": text}]
