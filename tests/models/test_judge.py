import pytest
from support.engine import Scripted

from redraft.metrics import judged
from redraft.models.connect import connect
from redraft.models.judge import NoVerdictError, judging, rate, wins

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


@pytest.mark.parametrize(
    ("mark", "reasons", "ending"), [(2, '"Dull."', "apt. Dull."), (2, "3", "apt."), (5, '"Fine."', "")]
)
def test_the_judges_reasons_follow_the_weak_marks_as_feedback(mark, reasons, ending):
    model = Scripted([f'{{"judges_reasons": {reasons}, "clear": 5, "word_choice": {mark}}}'])
    with judging(lambda: connect(model.lm)):
        score = judged.judge({"x": "y"}, "one", subject=judged.Subject("Write.", ("x",), RUBRIC))
    assert score.feedback.rpartition("words are ")[2] == ending
    assert "keys:\n- judges_reasons" in model.requests[0][0]["content"]


@pytest.mark.parametrize(("picks", "value", "ending"), [("AB", 1, ""), ("AA", 0.5, "Fault 2."), ("BA", 0, "Fault 1.")])
def test_the_pairwise_judges_reasons_come_from_an_order_that_the_output_lost(picks, value, ending):
    model = judge(*(f'{{"judges_reasons": "Fault {n}.", "better": "{pick}"}}' for n, pick in enumerate(picks, 1)))
    with judging(lambda: model):
        score = judged.pairwise_judge(
            {"x": "y", "z": "two"}, "one", label="z", subject=judged.Subject("W.", ("x",), {})
        )
    assert (score.value, score.feedback.rpartition("text. ")[2]) == (value, ending)
