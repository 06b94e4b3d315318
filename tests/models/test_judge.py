import pytest
from support.engine import Scripted

from redraft.models.connect import connect
from redraft.models.judge import NoVerdictError, rate, wins

RUBRIC = {"clear": "It is clear.", "word choice": "Its words are apt."}


def judge(*replies):
    return connect(Scripted(replies).lm)


@pytest.mark.parametrize(
    "layout",
    [
        '{{"better": "{small}"}}',
        '{{"Better": "Text {letter}"}}',
        '{{"better": "text_{small}", "reason": "A is better than nothing, and so is B."}}',
        'By rule [1]:\n```json\n{{"better": "{letter}",}}\n```',
        "<think>A is better? B is better?</think>{letter}",
        "**{letter}**",
        "Better: {small}",
    ],
)
def test_a_choice_is_read_in_any_form(layout):
    a, b = (layout.format(letter=letter, small=letter.lower()) for letter in "AB")
    assert [wins(judge(*replies), "Write.", "x", "one", "two") for replies in ((a, b), (a, a), (b, a))] == [2, 1, 0]


@pytest.mark.parametrize(
    "reply",
    [
        '{"better": "tie"}',
        '{"better": "A or B"}',
        "Neither A nor B is better.",
        "A is better. B is better.",
        "A fine pair.",
        "I doubt that Text A is better.",
    ],
)
def test_no_choice_is_no_verdict(reply):
    with pytest.raises(NoVerdictError):
        wins(judge(reply), "Write.", "x", "one", "two")


@pytest.mark.parametrize(
    "reply",
    [
        '{"clear": 4, "word_choice": 2}',
        '{"Clear": 4.0, "Word Choice": "2/5"}',
        'Marks [1]: {"scores": {"CLEAR": "4 out of 5", "wordChoice": {"score": 2, "reason": "Dull."}}}',
        "- **Clear**: 4/5, easy to follow\n- **Word choice**: 2",
    ],
)
def test_marks_are_read_in_any_form(reply):
    score = rate(judge(reply), "Write.", RUBRIC, "x", "one")
    assert score.parts == {"clear": 0.75, "word choice": 0.25}
    assert score.feedback.startswith("Improve word choice (2 of 5): Its words are apt.")


@pytest.mark.parametrize("mark", ["0", "6", "-3", "true", "null", '"high"', "[4]", '"3 or 4"', "1e-5"])
def test_a_mark_off_the_scale_is_no_verdict(mark):
    with pytest.raises(NoVerdictError):
        rate(judge(f'{{"clear": 4, "word_choice": {mark}}}'), "Write.", RUBRIC, "x", "one")


def test_criteria_that_differ_only_in_case_keep_their_own_marks():
    assert rate(judge('{"tone": 5, "Tone": 1}'), "Write.", {"Tone": "a", "tone": "b"}, "x", "one").parts == {
        "Tone": 0,
        "tone": 1,
    }
