"""A critic's judgement of one text, and how it is read from a model's reply."""

import math
import re
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer

from redraft.core.errors import BadReplyError
from redraft.core.replies import chatter, json_in, prose
from redraft.core.replies.marks import TOP_MARK as TOP_MARK
from redraft.core.replies.marks import by_plain_key, marks_in, plain_key, share
from redraft.core.score import Unit
from redraft.core.text import as_text
from redraft.core.value import Value

APPROVAL = "No changes needed"

Verdict = Literal["approve", "revise"]
_VERDICT_WORDS: dict[Verdict, tuple[str, ...]] = {
    "approve": ("approve", "approved", "accept", "accepted", "pass", "nochangesneeded"),
    "revise": ("revise", "reject", "rejected", "fail", "needsrevision", "revisionneeded", "changesneeded"),
}
_TYPED_FORM = {"type": "object", "properties": {"feedback": {}, "verdict": {}}}
_VERDICT_LINE = re.compile(
    r"(?:^[^\w\n]*+|(?<=[.!] )\**+)(?:final |overall )?verdict[*_\"]*+ ?[:=\n]\W{0,8}+"
    r"(?P<word>\w++(?: \w++){0,2})[*_\"'`]*+(?:[^\w\n?]*+$|[.,;:] | [-\u2013\u2014] )",
    re.I | re.M,
)
_FEEDBACK_LABEL = re.compile(r"\A\W*+feedback\**+:\**+\s*", re.I)
_VERDICT_KEY = re.compile(r"verdict\W{0,3}[:=]\W{0,8}(?=\w)", re.I)


class Critique(Value):
    """A verdict, feedback, and a score in 0..1 for each criterion of the rubric that the critic marked.

    `evidence` is what it rests on, such as a tool's output. The critic itself never writes that.
    `p_approve` is the probability that the model gave to approving, where it reports one.
    """

    verdict: Literal["approve", "revise"]
    feedback: str = ""
    scores: dict[str, Unit] = {}
    evidence: str = ""
    p_approve: Unit | None = None

    @property
    def approves(self) -> bool:
        return self.verdict == "approve"

    @property
    def rating(self) -> float | None:
        """The mean of the scores, added up here because models get their own totals wrong."""
        if self.scores:
            return fmean(self.scores.values())
        return 1.0 if self.approves else None

    def __str__(self) -> str:
        marks = [f"{criterion}: {score * TOP_MARK:g}/{TOP_MARK}" for criterion, score in self.scores.items()]
        return "\n".join([APPROVAL if self.approves else self.feedback, *marks])

    # With a return type, pydantic would take that for the schema of a dump.
    @model_serializer(mode="wrap")
    def _without_unknown_probability(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        return {name: value for name, value in dump(self).items() if name != "p_approve" or value is not None}

    @classmethod
    def read(cls, reply: str, angles: Collection[str] = ()) -> Self:
        """The critique in a reply. `angles` are the rubric's criteria, whose marks become `scores`.

        A stated verdict decides, whether in a JSON object or on a "Verdict:" line. Without one, the prose does.
        Raises `BadReplyError` if the reply neither approves nor gives anything to act on.
        """
        verdict, text, typed_scores = _typed(reply, angles) or (*_verdict_line(reply), {})
        scores, feedback = marks_in(text, angles)
        scores |= typed_scores
        feedback = feedback.strip()
        weak = [criterion for criterion, score in scores.items() if score < 1]
        if verdict == "approve":
            return cls(verdict="approve", feedback=feedback, scores=scores)
        if not re.search(r"\w", feedback):
            if weak:
                return cls(verdict="revise", feedback=f"Improve: {', '.join(weak)}.", scores=scores)
            if scores and not verdict:
                return cls(verdict="approve", scores=scores)
            raise BadReplyError("unreadable reply")
        if not (verdict or scores) and chatter.is_refusal(feedback):
            raise BadReplyError(f"the model refused: {feedback}")
        if verdict:
            # A small model may say "revise" and then that no changes are needed, which leaves nothing to do.
            approved = plain_key(feedback) == plain_key(APPROVAL)
        else:
            marked = {plain_key(criterion) for criterion in scores}
            only_reasons = all(plain_key(line.partition(":")[0]) in marked for line in feedback.splitlines() if line)
            full_marks = only_reasons and not weak and len(scores) == len(angles)
            approved = prose.approves(feedback, outright=bool(weak)) or (full_marks and not prose.objects(feedback))
        return (
            cls(verdict="approve", scores=scores)
            if approved
            else cls(verdict="revise", feedback=feedback, scores=scores)
        )


def approval_probability(tokens: Sequence[Any] | None) -> float | None:
    """The probability of "approve" against "revise" at the token where a reply's verdict starts.

    `tokens` are the reply's logprobs: each has a `token`, a `logprob`, and its likeliest alternatives in `top`.
    None if there are none, or the reply states no verdict.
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
    approve, revise = (
        sum(chance for text, chance in chances.items() if _starts(verdict, text)) for verdict in _VERDICT_WORDS
    )
    if not (approve or revise) or not any(_starts(verdict, token.token) for verdict in _VERDICT_WORDS):
        return None
    # A verdict that is not listed has at most what is left over, and at most that of the least listed alternative.
    unlisted = max(0.0, min([1 - sum(chances.values()), *(chances.get(one.token, 1.0) for one in token.top)]))
    approve, revise = approve or unlisted, revise or unlisted
    return approve / (approve + revise)


def _starts(verdict: str, token: str) -> bool:
    word = plain_key(token)
    return bool(word) and (verdict.startswith(word) or word.startswith(verdict))


def _verdict(word: Any) -> Verdict | None:
    key = plain_key(word) if isinstance(word, str) else None
    return next((verdict for verdict, words in _VERDICT_WORDS.items() if key in words), None)


def _typed(reply: str, criteria: Collection[str]) -> tuple[Verdict | None, str, dict[str, float]] | None:
    """The verdict, feedback and scores of a JSON critique, or None if the reply has no such object."""
    try:
        fields = by_plain_key(json_in(reply, _TYPED_FORM, repair=True))
    except BadReplyError:
        return None
    if len(fields) == 1 and "verdict" in (inner := by_plain_key(*fields.values())):
        fields = inner
    marks = fields | by_plain_key(fields.get("scores"))
    scores = {name: mark for name in criteria if (mark := share(marks.get(plain_key(name)))) is not None}
    verdict = _verdict(fields.get("verdict"))
    around = f"{reply.partition('{')[0]}\n{reply.rpartition('}')[2] if '}' in reply else ''}".replace("```json", "")
    if not (scores or fields.keys() & {"verdict", "feedback"}):
        return None
    # Prose about a task's own JSON may quote an object that has one of these keys.
    if not (verdict == "revise" or (verdict and "feedback" in fields)) and prose.objects(around):
        return None
    said = fields.get("feedback") or fields.get("critique") or fields.get("reason")
    if not said and "feedback" not in fields:
        said = around.replace("```", "")
    feedback = "\n".join(map(as_text, said)) if isinstance(said, list) else as_text(said or "")
    # JSON can spell half a character, which no file can hold.
    return verdict, feedback.encode(errors="replace").decode(), scores


def _verdict_line(reply: str) -> tuple[Verdict | None, str]:
    """The verdict on the last "Verdict:" line, if any, and the rest of the reply."""
    for line in reversed(list(_VERDICT_LINE.finditer(reply))):
        if verdict := _verdict(line["word"]):
            same_line = reply[line.end() :].partition("\n")[0]
            if verdict == "approve" and prose.objects(same_line):
                break
            return verdict, _FEEDBACK_LABEL.sub("", reply[: line.start()] + reply[line.end() :])
    return None, reply
