"""A critic's judgement of one text, and how it is read from a model's reply."""

import math
import re
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import Field

from redraft.core.errors import BadReplyError
from redraft.core.finding import CRITIC, Finding
from redraft.core.replies.json_values import fields_in
from redraft.core.replies.marks import TOP_MARK as TOP_MARK
from redraft.core.replies.marks import by_plain_key, marks_in, plain_key, share
from redraft.core.score import ROUNDING, Unit
from redraft.core.text import as_text
from redraft.core.value import Value

APPROVAL = "No changes needed"

Verdict = Literal["approve", "revise"]
_VERDICTS: tuple[Verdict, ...] = ("approve", "revise")
_VERDICT_LINE = re.compile(r"(?:^|(?<=[.!] ))[^\w\n]{0,8}+verdict\W{1,8}+(approve|revise)d?[^\w\n]*+$", re.I | re.M)
_VERDICT_KEY = re.compile(r"verdict\W{0,3}[:=]\W{0,8}(?=\w)", re.I)


class Critique(Value):
    """What a critic returns: a verdict, feedback, and a score from 0 to 1 for each criterion that it marked.

    Attributes:
        evidence: What the verdict is based on, such as a tool's output. The critic itself never writes this.
        p_approve: The probability that the model gave to approving, if it reported one.
    """

    verdict: Verdict
    feedback: str = ""
    scores: dict[str, Unit] = {}
    evidence: str = ""
    p_approve: Unit | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def approves(self) -> bool:
        return self.verdict == "approve"

    @property
    def rating(self) -> float | None:
        """The mean of the scores. It is computed here because models get their own totals wrong."""
        if self.scores:
            return fmean(self.scores.values())
        return 1.0 if self.approves else None

    @property
    def finding(self) -> Finding:
        """The critique as a finding, whose value is 1 for an approval and otherwise the probability of approving."""
        value = 1.0 if self.approves else min(self.p_approve or 0.0, 1 - 2 * ROUNDING)
        details: dict[str, Any] = {"parts": self.scores, "evidence": self.evidence, "p_approve": self.p_approve}
        return Finding(source=CRITIC, value=value, message=self.feedback, **details)

    @classmethod
    def from_finding(cls, finding: Finding) -> Self:
        return cls(
            verdict="approve" if finding.passed else "revise",
            feedback=finding.message,
            scores=finding.parts,
            evidence=finding.evidence,
            p_approve=finding.p_approve,
        )

    def __str__(self) -> str:
        marks = [f"{criterion}: {score * TOP_MARK:g}/{TOP_MARK}" for criterion, score in self.scores.items()]
        return "\n".join([APPROVAL if self.approves else self.feedback, *marks])

    @classmethod
    def read(cls, reply: str, criteria: Collection[str] = ()) -> Self:
        """Read the critique in a reply. Marks for the rubric's `criteria` become its `scores`.

        A critic is asked for JSON with a verdict. A reply in prose approves only if it has the line "Verdict: approve",
        is "No changes needed", or holds nothing but full marks. Any other prose is feedback, whatever its tone.

        Raises:
            BadReplyError: The reply neither approves nor gives anything to act on.
        """
        verdict, text, given_scores = _from_json(reply, criteria) or (*_from_prose(reply), {})
        scores, feedback = marks_in(text, criteria)
        scores, feedback = scores | given_scores, feedback.strip()
        weak = [criterion for criterion, score in scores.items() if score < 1]
        # A small model may say "revise" and then that no changes are needed, which leaves nothing to do.
        if plain_key(feedback) == plain_key(APPROVAL) and "?" not in feedback:
            return cls(verdict="approve", scores=scores)
        if verdict == "approve" or re.search(r"\w", feedback):
            return cls(verdict=verdict or "revise", feedback=feedback, scores=scores)
        if weak:
            return cls(verdict="revise", feedback=f"Improve: {', '.join(weak)}.", scores=scores)
        if scores and not verdict:
            return cls(verdict="approve", scores=scores)
        raise BadReplyError("unreadable reply")


def approval_probability(tokens: Sequence[Any] | None) -> float | None:
    """Return the probability of "approve" against "revise" at the token where a reply's verdict starts.

    `tokens` are the reply's logprobs: each has a `token`, a `logprob`, and its likeliest alternatives in `top`.
    The result is `None` if there are none, or the reply states no verdict.
    """
    tokens = tokens or ()
    *_, key = None, *_VERDICT_KEY.finditer("".join(token.token for token in tokens))
    if key is None:
        return None
    offset = key.end()
    for token in tokens:
        if (offset := offset - len(token.token)) < 0:
            return _approval_share(token)
    return None


def _approval_share(token: Any) -> float | None:
    chances = {one.token: math.exp(min(one.logprob, 0)) for one in (*token.top, token) if not math.isnan(one.logprob)}
    approve, revise = (sum(p for text, p in chances.items() if _verdict(text) == verdict) for verdict in _VERDICTS)
    if not (approve or revise) or not _verdict(token.token):
        return None
    # A verdict that is not listed has at most what is left over, and at most that of the least listed alternative.
    unlisted = max(0.0, min([1 - sum(chances.values()), *(chances.get(one.token, 1.0) for one in token.top)]))
    approve, revise = approve or unlisted, revise or unlisted
    return approve / (approve + revise)


def _verdict(word: Any) -> Verdict | None:
    """Return the verdict that a word, or a token that starts one, stands for."""
    key = plain_key(word) if isinstance(word, str) else ""
    return next(
        (verdict for verdict in _VERDICTS if key and (verdict.startswith(key) or key.startswith(verdict))), None
    )


def _from_json(reply: str, criteria: Collection[str]) -> tuple[Verdict | None, str, dict[str, float]] | None:
    """Return the verdict, feedback and scores of the reply's JSON critique, or `None` if it has none."""
    fields = by_plain_key(fields_in(reply, ("feedback", "verdict")))
    if len(fields) == 1 and "verdict" in (inner := by_plain_key(*fields.values())):
        fields = inner
    marks = fields | by_plain_key(fields.get("scores"))
    scores = {name: mark for name in criteria if (mark := share(marks.get(plain_key(name)))) is not None}
    verdict, said = _verdict(fields.get("verdict")), fields.get("feedback") or ""
    # A sentence about the task's own JSON may quote an object that has one of these keys, and that is no critique.
    keys_needed = 1 if re.search(r"^ *[{`]", reply, re.M) else 2
    if not scores and bool(verdict) + ("feedback" in fields) < keys_needed:
        return None
    feedback = "\n".join(map(as_text, said)) if isinstance(said, list) else as_text(said)
    # JSON can spell half a character, which no file can hold.
    return verdict, feedback.encode(errors="replace").decode(), scores


def _from_prose(reply: str) -> tuple[Verdict | None, str]:
    """Return the last verdict that is stated with no condition after it, if any, and the rest of the reply."""
    reply = reply.removeprefix("Feedback:")
    *_, line = None, *_VERDICT_LINE.finditer(reply)
    return (_verdict(line[1]), reply[: line.start()] + reply[line.end() :]) if line else (None, reply)
