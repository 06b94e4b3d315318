"""One row's result, and which rows count as one observation."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from pydantic import Field
from pydantic_core import to_json

from redraft.core.files import digest
from redraft.core.text import as_text
from redraft.core.trajectory import Trajectory
from redraft.core.usage import Usage
from redraft.core.value import Row, Value
from redraft.tasks.splits import folded, linked


class RowResult(Value):
    """One row's output and score.

    An `error` of the program's own scores 0 and stays in the mean. A row that is `lost`, or `skipped` because the
    budget ran out, has no score and is left out. `key` is a hash of the whole row, label included.
    `attempt_scores` has the metric for each attempt, or is empty if any attempt could not be scored.
    `checks` says whether the output passes each check that the program ran, and `failed_required` names the required
    ones that it fails. `label` is the expected output as text, and `bad_replies` counts the unusable replies.
    `warm_cost` is the row's dollars once the provider's prompt cache is warm, and `seconds` is its latency, with each
    replayed call at its first latency. Each is None if it is unknown.
    """

    key: str
    inputs: Row
    group: str | None = None
    status: Literal["ok", "error", "skipped"] = "ok"
    output: str | None = None
    score: float | None = None
    feedback: str = ""
    parts: dict[str, float] = Field(default_factory=dict)
    error: str | None = None
    error_kind: Literal["outage", "rejected", "unjudged", "context", "bad_reply", "invalid"] | None = None
    attempt_scores: tuple[float, ...] = ()
    trajectory: Trajectory | None = None
    usage: Usage = Usage()
    label: str | None = None
    checks: dict[str, bool] = Field(default_factory=dict)
    failed_required: tuple[str, ...] = ()
    bad_replies: int = 0
    # The default is for the results of earlier releases, which hold only the cost that was billed.
    warm_cost: float | None = Field(default_factory=lambda fields: fields.get("usage", Usage()).cost or None)
    seconds: float | None = None

    @staticmethod
    def of(row: Row, inputs: Sequence[str]) -> "RowResult":
        return RowResult(key=digest(row)[:16], inputs={name: row[name] for name in inputs})

    @property
    def lost(self) -> bool:
        """The provider failed or refused, or the judge gave no verdict. That says nothing about the program."""
        return self.error_kind in ("outage", "rejected", "unjudged")

    @property
    def worth_retrying(self) -> bool:
        """Any other failure would only happen again."""
        return self.error_kind == "outage"

    @property
    def p_correct(self) -> float | None:
        return self.trajectory.p_correct if self.trajectory else None

    @property
    def changes(self) -> list[str]:
        """How the row's output compares with its own first draft."""
        if not self.attempt_scores:
            return ["failed"]
        before, after = self.attempt_scores[0], self.score or 0.0
        found = {
            "fixed": before < after == 1,
            "broken": after < before == 1,
            "better": after > before,
            "worse": after < before,
        }
        return [kind for kind, holds in found.items() if holds]

    @property
    def change(self) -> str:
        """One word for how the output compares with its draft, or for why the row has no score."""
        if self.status != "ok":
            return "failed" if self.status == "error" else "skipped"
        return next(iter(self.changes), "") if self.attempt_scores else ""

    def to_record(self) -> Row:
        trajectory = self.trajectory
        own = {
            "draft": trajectory.attempts[0].text if trajectory else None,
            "output": self.output,
            "draft_score": self.attempt_scores[0] if self.attempt_scores else None,
            "score": self.score,
            **{f"part_{name}": value for name, value in self.parts.items()},
            "feedback": self.feedback,
            "status": self.status,
            "error": self.error,
            "stop_reason": trajectory.stop_reason if trajectory else None,
            **({"failed_required": ", ".join(self.failed_required)} if self.failed_required else {}),
            "calls": self.usage.calls,
            "tokens": self.usage.tokens,
            "cost": self.usage.cost,
            "seconds": self.seconds,
        }
        return {f"input_{name}" if name in own else name: value for name, value in self.inputs.items()} | own


def units(rows: Sequence[RowResult]) -> list[str]:
    """Each row's unit: rows with equal inputs, or in one group, count as one observation."""
    # Rows that are stored as scores only have no inputs.
    texts = (to_json(row.inputs, bytes_mode="base64", fallback=as_text) if row.inputs else b"" for row in rows)
    keys = [(_folded_inputs(text) if text else "") or row.key for text, row in zip(texts, rows, strict=True)]
    return linked(keys, [row.group for row in rows])


@lru_cache(maxsize=2048)
def _folded_inputs(inputs: bytes) -> str:
    """Cached, as every report of a comparison has the same inputs."""
    return "\n".join(folded(value) for _, value in sorted(json.loads(inputs).items()))
