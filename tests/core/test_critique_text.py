import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft import Critique
from redraft.core.errors import BadReplyError


@pytest.mark.parametrize(
    "reply",
    [
        "No changes needed",
        "no changes needed.",
        '**"No changes needed"**\n',
        '```json\n{"verdict": "approve"}\n```',
    ],
)
def test_a_reply_that_is_only_the_approval_approves(reply):
    assert Critique.read(reply).approves


@pytest.mark.parametrize(
    "reply",
    [
        "I doubt it is correct",
        "No changes needed to the title, but the ticket is missing.",
        "It is not true that no changes needed",
    ],
)
def test_prose_that_doubts_or_objects_is_feedback(reply):
    assert Critique.read(reply) == Critique(verdict="revise", feedback=reply)


def test_fenced_json_gives_its_feedback():
    assert Critique.read('```json\n{"verdict": "revise", "feedback": "Add a hat."}\n```').feedback == "Add a hat."


@pytest.mark.parametrize("reply", ["...", '{"verdict": "revise"}', '{"feedback": ""}'])
def test_a_reply_without_words_is_unreadable_and_no_approval(reply):
    with pytest.raises(BadReplyError):
        Critique.read(reply)


def test_marks_are_read_by_angle_and_added_up_in_code():
    critique = Critique.read("Too vague.\n- **Clarity**: 2/5\ntone: 8 / 10\nTotal: 5/5", ["clarity", "tone"])
    assert critique.scores == {"clarity": 0.4, "tone": 0.8}
    assert critique.rating == pytest.approx(0.6)
    assert not critique.approves


def test_marks_alone_name_the_weak_angles():
    assert Critique.read("clarity: 5/5\ntone: 3/5", ["clarity", "tone"]).feedback == "Improve: tone."


@given(st.from_regex(r"[A-M][a-z ]{0,30}[a-z]", fullmatch=True), st.integers(0, 5), st.booleans())
def test_an_example_reads_back_as_itself(feedback, mark, approves):
    fields = {"verdict": "approve"} if approves else {"verdict": "revise", "feedback": feedback}
    critique = Critique(**fields, scores={"clarity": mark / 5})
    assert Critique.read(str(critique), ["clarity"]) == critique
