import json
import math

import pytest
from dspy.lm15 import TokenLogprob, TopLogprob

from redraft import Critique
from redraft.core.critique import approval_probability
from redraft.core.errors import BadReplyError

RUBRIC = ["clarity", "word_choice"]


@pytest.mark.parametrize(
    "reply",
    [
        '{"feedback": "Name the ticket.", "verdict": "revise", "scores": {"clarity": 2}}',
        '[1]:\n```json\n{"Feedback": "Name the ticket.", "VERDICT": "Revise", "Scores": {"Clarity": "2/5"}}\n```',
        '{"critique": {"feedback": "Name the ticket.", "verdict": "revise", "scores": {"clarity": {"score": 2}}}}',
        '{"feedback": ["Name the ticket."], "verdict": "needs_revision", "clarity": 2, "tone": 1}',
        "{'feedback': 'Name the ticket.', 'verdict': 'revise', 'scores': {'clarity': 2, 'word_choice': 9},}",
        '{"feedback": "Name the ticket.\nClarity: 2/5"}',
        "Name the ticket.\nVerdict: revise\nClarity: 2/5",
        "**Verdict:** Revise\n\nName the ticket.\n\nClarity: 2",
    ],
)
def test_the_typed_form_is_read_however_it_is_dressed(reply):
    assert Critique.read(reply, RUBRIC) == Critique(
        verdict="revise", feedback="Name the ticket.", scores={"clarity": 0.4}
    )


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ('{"feedback": "It could be shorter, but it will do.", "verdict": "approve"}', "approve"),
        ('{"feedback": "Looks good!", "verdict": "revise"}', "revise"),
        ('{"feedback": "Hakuna tatizo.", "verdict": "approve"}', "approve"),
        ('{"feedback": "No changes needed.", "verdict": "revise"}', "approve"),
        ("It could be shorter, but it will do.\n\n**Verdict: APPROVE**", "approve"),
        ("## Verdict\nApproved", "approve"),
        ("Looks good.\nVerdict: revise", "revise"),
        ("Verdict: approve, but add the ticket.", "revise"),
        ("Verdict: approve with changes\nAdd the ticket.", "revise"),
        ('It reads well.\n```json\n{"verdict": "approve"}\n```', "approve"),
        ('My review: {"verdict": "approve", "feedback": ""}', "approve"),
        ("Verdict: not approved\nAdd the ticket.", "revise"),
        ('The claim is valid, so the output should be {"verdict": "approve"}.', "revise"),
    ],
)
def test_a_stated_verdict_decides(reply, verdict):
    assert Critique.read(reply).verdict == verdict


@pytest.mark.parametrize(
    "reply",
    [
        "Looks good! The meeting is on Monday.",
        "I'm sorry, but I can't help with that.",
        "No changes needed to the title, but add the ticket.",
        "No changes needed to the title.",
        "Add the ticket. No further changes needed.",
        "The date is wrong. Otherwise, no changes needed.",
        "Looks good, just drop the last line.",
        "Looks good overall. Consider naming the ticket.",
        "Looks good. The meeting is on Monday.",
        "Great start! The second sentence is too long.",
        "The code is clear. It covers the basics. There is no error handling.",
        "The draft is well written. There is no greeting.",
        "The title is good.",
        "The review is positive.",
        "The draft is almost perfect.",
        "The draft does not meet all the requirements.",
        "No changes were made to the second paragraph.",
        'Replace "No changes needed" with the finding.',
        "Missing: dog, frisbee.",
        "No changes needed in the first paragraph. The second repeats it.",
        "No changes needed. Actually, the total is 18.",
        "The title needs no changes. The body rambles.",
        "The draft makes no changes.",
        "The draft is good, the ending is weak.",
        "The draft is indeed rude.",
        "The code correctly parses the input and then crashes on an empty list.",
        "Right, the sum is 18.",
        "Keine Änderungen am Titel.",
        "Füge das Ticket hinzu. Keine weiteren Änderungen nötig.",
        "No se necesitan cambios en el título; añade el ticket.",
        "Keine Änderungen am Titel nötig, aber das Ticket fehlt.",
        "Aucune modification du titre, mais ajoutez le ticket.",
        "标题无需修改\uff0c但请加上工单号。",
        "タイトルは修正不要ですが、チケットを追加してください。",
    ],
)
def test_prose_with_no_verdict_is_feedback_whatever_its_tone(reply):
    assert Critique.read(reply) == Critique(verdict="revise", feedback=reply)


@pytest.mark.parametrize(
    "line",
    [
        "Clarity: 2/5 - the verb is vague",
        "**Clarity:** 2/5 \u2014 the verb is vague",
        "- **Clarity**: 2/5 (the verb is vague)",
        "1. Clarity (2/5): the verb is vague",
        "* Clarity: 2 out of 5. the verb is vague",
        "Clarity - 4/10, the verb is vague",
        "Clarity = 2.0 / 5: the verb is vague",
        "| Clarity | 2 | the verb is vague |",
    ],
)
def test_a_mark_is_read_after_its_criterion_and_a_line_with_a_reason_is_feedback(line):
    assert Critique.read(line, RUBRIC) == Critique(verdict="revise", feedback=line, scores={"clarity": 0.4})


def test_marks_may_share_a_line():
    critique = Critique.read("Shorten it.\nClarity: 2/5, Word choice: 4/5", RUBRIC)
    assert (critique.feedback, critique.scores) == ("Shorten it.", {"clarity": 0.4, "word_choice": 0.8})


@pytest.mark.parametrize(
    "line", ["Clarity: 3 words are vague.", "Clarity: 7/5", "Clarity suffers in 2/5 of the lines.", "Clarity: 3/4/2020"]
)
def test_a_number_that_is_no_mark_stays_in_the_feedback(line):
    assert Critique.read(line, RUBRIC) == Critique(verdict="revise", feedback=line)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Clarity: 5/5\nWord choice: 5/5", "approve"),
        ("Clarity: 5/5\nWord choice: 5/5\nAdd the ticket.", "revise"),
        ("No changes needed\nClarity: 4/5\nWord choice: 5/5", "approve"),
        ("Looks good.\nClarity: 2/5\nWord choice: 5/5", "revise"),
    ],
)
def test_marks_and_prose_are_weighed_together(reply, verdict):
    assert Critique.read(reply, RUBRIC).verdict == verdict


def test_a_typed_objection_with_nothing_to_act_on_is_a_bad_reply():
    with pytest.raises(BadReplyError):
        Critique.read('{"feedback": "", "verdict": "revise", "scores": {"clarity": 5}}', RUBRIC)


def test_a_probability_is_stored_only_where_there_is_one():
    critique = Critique(verdict="approve")
    assert critique.model_dump_json() == '{"verdict":"approve","feedback":"","scores":{},"evidence":""}'
    likely = critique.but(p_approve=0.75)
    assert Critique(**json.loads(likely.model_dump_json())).p_approve == 0.75
    assert str(likely) == str(critique) == "No changes needed"


def tokens(*parts):
    """Each part is a sure token, or its alternatives' probabilities with the chosen one first."""
    chances = [part if isinstance(part, dict) else {part: 1.0} for part in parts]
    tops = [[TopLogprob(text, math.log(chance)) for text, chance in part.items()] for part in chances]
    return [TokenLogprob(top[0].token, top[0].logprob, top=top) for top in tops]


@pytest.mark.parametrize(
    ("parts", "probability"),
    [
        (['{"', "ver", "dict", '":', ' "', {"approve": 0.6, "rev": 0.2, "ok": 0.2}, '"}'], 0.75),
        (['{"verdict', {'":"rev': 0.7, '":"app': 0.2, '":"App': 0.1}, 'ise"}'], 0.3),
        (['{"feedback": "My verdict: ', {"approve": 0.9}, '", "verdict": "', {"revise": 0.8, "approve": 0.2}], 0.2),
        (["**Verdict:**", {" Approve": 0.9, " Revise": 0.1}], 0.9),
        (['{"verdict": "', {"approve": 0.9}], 0.9),
        (['{"verdict": "', {"revise": 0.9, "x": 0.009}], 0.009 / 0.909),
        (["No", " changes", " needed"], None),
        (["Verdict:", " unsure"], None),
        ([], None),
    ],
)
def test_the_probability_of_approving_is_read_at_the_verdict(parts, probability):
    assert approval_probability(tokens(*parts)) == pytest.approx(probability)
