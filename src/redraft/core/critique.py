"""A critic's judgement of one text, and its plain-text form."""

import json
import re
from collections.abc import Collection
from statistics import fmean
from typing import Literal, Self

from redraft.core.errors import BadReplyError
from redraft.core.score import Unit
from redraft.core.value import Value

APPROVAL = "No changes needed"
TOP_MARK = 5

_APPROVAL = re.compile(r"\W*(?:(?:verdict|feedback|critique)\W+)?no changes? (?:is |are )?needed[^\w?]*", re.I)
_MARK = re.compile(r"\W*(?P<angle>\w[\w -]*?)\W*:\W*(?P<mark>\d+(?:\.\d+)?) ?/ ?(?P<top>[1-9]\d*)\W*")
_FENCE = re.compile(r"```\w*\s*(.*?)\s*```", re.S)


class Critique(Value):
    """A verdict, feedback, and a score in 0..1 for each rubric angle that the critic marked.

    `evidence` is what it rests on, such as a tool's output. The critic itself never writes that.
    """

    verdict: Literal["approve", "revise"]
    feedback: str = ""
    scores: dict[str, Unit] = {}
    evidence: str = ""

    @property
    def approves(self) -> bool:
        return self.verdict == "approve"

    @property
    def rating(self) -> float | None:
        """The mean of the angles, added up here because models get their own totals wrong."""
        if self.scores:
            return fmean(self.scores.values())
        return 1.0 if self.approves else None

    def __str__(self) -> str:
        marks = [f"{angle}: {score * TOP_MARK:g}/{TOP_MARK}" for angle, score in self.scores.items()]
        return "\n".join([APPROVAL if self.approves else self.feedback, *marks])

    @classmethod
    def read(cls, reply: str, angles: Collection[str] = ()) -> Self:
        """Only a reply that is nothing but the approval approves; other prose is feedback."""
        reply = reply.strip()
        fenced = _FENCE.fullmatch(reply)
        if (structured := cls._read_json(fenced[1] if fenced else reply, angles)) is not None:
            return structured
        names = {angle.casefold(): angle for angle in angles}
        scores, prose = {}, []
        for line in reply.splitlines():
            mark = _MARK.fullmatch(line) if len(line) < 200 else None
            if mark and mark["angle"].casefold() in names and float(mark["mark"]) <= int(mark["top"]):
                scores[names[mark["angle"].casefold()]] = float(mark["mark"]) / int(mark["top"])
            else:
                prose.append(line)
        feedback = "\n".join(prose).strip()
        if _APPROVAL.fullmatch(feedback):
            return cls(verdict="approve", scores=scores)
        if not re.search(r"\w", feedback):
            if not scores:
                raise BadReplyError("unreadable reply")
            weak = [angle for angle, score in scores.items() if score < 1]
            if not weak:
                return cls(verdict="approve", scores=scores)
            feedback = f"Improve: {', '.join(weak)}."
        return cls(verdict="revise", feedback=feedback, scores=scores)

    @classmethod
    def _read_json(cls, reply: str, angles: Collection[str]) -> Self | None:
        """Some models answer in JSON unasked."""
        try:
            fields = json.loads(reply)
        except ValueError:
            return None
        if not isinstance(fields, dict) or not fields.keys() & {"verdict", "feedback"}:
            return None
        if str(fields.get("verdict")).lower() in ("approve", "approved", APPROVAL.lower()):
            return cls(verdict="approve")
        return cls.read(str(fields.get("feedback") or ""), angles)
