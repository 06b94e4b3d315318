"""Whatever a model writes, a reader gives a result or `BadReplyError`, and adds nothing of its own."""

import json
import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from redraft import Critique
from redraft.core.errors import BadReplyError
from redraft.core.replies import json_in, without_thinking
from redraft.core.replies.judgements import choice_in, ratings_in
from redraft.core.replies.output_field import output_in

RUBRIC = ["clarity", "word choice", "c++ (style)"]
PIECES = [
    *"{}[]\"'`\\:,.|*#-> \n\r\t\x00(/_İß修★\u0663",
    *["\n\n", "```", "```json\n", "\n```\n", "---\n", "<think>", "</think>", "[THINK]", "<reasoning>", "[1]", "null"],
    *['"verdict": ', '"feedback": ', '"scores": {', '"approve"', '"revise"', '"better": ', '"\\ud800"', "1e999", "NaN"],
    *["Verdict: ", "Feedback: ", "Draft: ", "Revised: ", "Instruction:", "No changes needed", "Sure! ", "A", "2", "/5"],
    *["<final>", "</final>", "<unchanged/>", "I added ", "but ", "Looks good", "9" * 5000, *RUBRIC],
]
quick = settings(derandomize=True, deadline=None, max_examples=60)


def read_every_way(reply):
    with suppress(BadReplyError):
        assert without_thinking(reply) in reply
    with suppress(ValueError):
        json.dumps(json_in(reply, repair=True), allow_nan=False)
    with suppress(BadReplyError):
        critique = Critique.read(reply, RUBRIC)
        assert critique.approves or critique.feedback
        assert set(critique.scores) <= set(RUBRIC)
        assert Critique.model_validate_json(critique.model_dump_json()) == critique
    with suppress(BadReplyError):
        assert choice_in(reply) in ("A", "B")
    with suppress(BadReplyError):
        assert 1 <= ratings_in(reply, {"clarity": "clarity"})["clarity"] <= 5
    assert (text := output_in(reply, "a draft")) == "a draft" or text in reply


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_markup_is_read_or_refused(seed):
    rng = random.Random(seed)
    for _ in range(200):
        read_every_way("".join(rng.choices(PIECES, k=rng.randrange(16))))


# A reader that took quadratic time would spend minutes on each of these.
@pytest.mark.parametrize("unit", [" ", "[", '{"a":', '"', "`", "*", "1", "<think>", "<final>", ". ", "clarity "])
def test_a_long_run_of_one_thing_ends(unit):
    read_every_way("x" + unit * (100_000 // len(unit)) + "x")


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)


@quick
@given(VALUES)
def test_json_reads_back_alone_and_among_chatter(value):
    assert json_in(json.dumps(value)) == value
    record = json.dumps({"value": value}, indent=1)
    assert json_in(f"By [1] and [2, 3], it is:\n```json\n{record}\n```\nSee [4].") == {"value": value}


@quick
@given(st.text(), st.integers(1, 5))
def test_a_typed_verdict_is_never_changed_by_its_feedback(words, mark):
    for verdict in ("approve", "revise"):
        reply = json.dumps({"feedback": f"On this: {words}", "verdict": verdict, "scores": {"clarity": mark}})
        critique = Critique.read(reply, RUBRIC)
        assert (critique.verdict, critique.scores) == (verdict, {"clarity": mark / 5})
