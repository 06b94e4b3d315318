"""Feedback that is written as edits, and known values: what they change, and that neither takes a model call."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.engine import Scripted
from support.writer import APPROVE, revise

import redraft
from redraft import SelfRefine, Task
from redraft.core.edits import apply_edits, edits_between, in_words, read_edits
from redraft.models import context
from redraft.programs.reviewers.known_values import KnownValues

WORDS = st.lists(st.sampled_from(["a", "b", "c", "the", 'x"y']), min_size=1, max_size=8)
VALUES = st.sampled_from([1.5, None, "a", 'Remove b. c should be "d"', ["é"]])
OBJECTS = st.dictionaries(st.sampled_from(["a", "b", "c d"]), VALUES | st.dictionaries(st.sampled_from("ab"), VALUES))
KNOWN = {"bar": "kind", "oyster bar": "kind", "cheap": "price", "OR": "state", "York": "city", "two": "party"}
KNOWN |= {"cream": "food", "dog": "kind"}


def edited(text, feedback):
    """Return the text as the feedback edits it, or `None` if the feedback is not a list of edits."""
    return apply_edits(text, edits) if (edits := read_edits(feedback, text)) else None


@given(OBJECTS, OBJECTS)
def test_the_edits_between_two_objects_turn_one_into_the_other(old, new):
    feedback = in_words(edits_between(json.dumps(old), json.dumps(new)))
    assert json.loads(edited(json.dumps(old), feedback) or json.dumps(old)) == new


@given(WORDS, WORDS, WORDS, st.booleans(), st.booleans())
def test_one_change_is_made_in_its_place_though_its_words_come_earlier_too(start, was, wanted, adds, removes):
    old = " ".join(["So", *start, *([] if adds else was), "it", "ends", "here"])
    new = " ".join(["So", *start, *([] if removes else wanted), "it", "ends", "here"])
    if len(edits := edits_between(old, new)) == 1:
        assert edited(old, in_words(edits)) == new


@pytest.mark.parametrize(
    ("text", "feedback", "result"),
    [
        ("Which bus is it?", 'Replace "which" with "what".', "What bus is it?"),
        ("Um, go to\n  the pub.", 'Remove "Um,". Replace "pub" with "bar".', "Go to\n  the bar."),
        (
            "a cat in a catch",
            'Remove "in a cat". Add "sat" after "cat". Start with "so".',
            "so a cat sat in a catch",
        ),
        ("one two three", 'Remove "one two". Replace "two three" with "2".', "one 2"),
        ("It is fine.", 'Remove "um".', "It is fine."),
        ("It is fine.", "Say more.", None),
        ("Sydney is very big.", 'Name the capital. Remove "very".', None),
        ("x = 1\n  await go()", 'Remove "await".', "x = 1\n  go()"),
        ("3.5 or 5, I don't, Don", 'Replace "5" with "6". Remove "Don".', "3.5 or 6, I don't,"),
        ("The well-known well", 'Remove "well".', "The well-known"),
        ("From -5 to 5", 'Replace "5" with "6".', "From -5 to 6"),
        ("It costs $5, or 5%, at 5:30", 'Replace "5" with "6".', "It costs $5, or 5%, at 5:30"),
        ("Use C++ or C#, not C", 'Replace "C" with "Go".', "Use C++ or C#, not Go"),
        ("Mail jo@mail.com and/or call", 'Remove "jo". Remove "or".', "Mail jo@mail.com and/or call"),
        ("1,000 or 1", 'Replace "1" with "2".', "1,000 or 2"),
        ("Print(1)", 'Replace "Print" with "print".', "print(1)"),
        ("我想去北京", 'Add "明天" after "我".', "我明天想去北京"),
        ('```python\nreturn {"a": 1}\n```', "a should be 2.", None),
        ('{"a":1}', "Remove duplicates.", None),
        ('{"a":1}', "a should be 1,200.", None),
        ('{"a":1}', "a should be 2024-05-01.", None),
        ('{"a":1}', "a.b should be 2.", None),
        ('{"a":1}', "a should be larger.", None),
        ('```json\n{"a": 1}\n```', 'Remove "a". Add b: [1].', '{"b": [1]}'),
    ],
)
def test_edits_are_made_where_they_fit(text, feedback, result):
    assert edited(text, feedback) == result


@pytest.mark.parametrize(
    ("text", "draft", "said"),
    [
        ("a bar in Bend", {"city": "Bend"}, 'Add kind: "bar".'),
        ("a cheap bar", {"kind": "cheap bar"}, None),
        ("some ice cream", {"food": "ice cream"}, None),
        ("some ice cream", {"food": "Ice Cream"}, None),
        ("a hot dog", {"kind": "hot dog"}, None),
        ("two of us", {"party": 0}, None),
        ("an oyster bar", {}, 'Add kind: "oyster bar".'),
        ("somewhere in OR", {"city": "OR"}, 'Remove city. Add state: "OR".'),
        ("in New York", {"city": "New York"}, None),
        ("for twenty two", {"party": "twenty two"}, None),
        ("for Forty-two", {"party": "Forty-two"}, None),
        ("for two hundred", {"party": "two hundred"}, None),
        ("for two people", {"party": "two people"}, None),
        ("a barn or a shed", {}, None),
        ("at Joe's bar and grill", {"name": "Joe's bar and grill"}, None),
        ("a pub near the bar", {"kind": "pub"}, None),
        ("a bar", {"kind": ["bar"]}, None),
    ],
)
def test_known_values_move_or_add_a_phrase_and_never_cut_a_value(text, draft, said):
    reviewer = KnownValues(KNOWN, Task("t", "Fill.", ["text"]).spec(with_checks=False))
    assert (reviewer.review({"text": text}, json.dumps(draft)).message or None) == said


@pytest.mark.parametrize("method", ["self-refine", "adaptive"])
def test_a_value_leaves_a_required_field_blank_and_no_method_stops_before_that(method):
    model, options = Scripted(lambda messages: '{"city": "OR", "state": ""}'), {"checks": [lambda row, output: True]}
    loop = redraft.load("text -> city, state", model.lm, method=method, known_values={"OR": "state"}, **options)
    result = loop(text="somewhere in OR")
    assert (result.city, result.state, len(model.requests)) == ("", "OR", 1)
    with pytest.raises(redraft.RedraftError, match=r"known_values: .*stat"):
        SelfRefine("text -> city, state", model.lm, known_values={"OR": "stat"})


def stubborn(feedback):
    """Return a model that always writes the same text, and whose critic objects to that text alone."""

    def reply(messages):
        if context.current().step != "critique":
            return "Go um left."
        return revise(feedback) if "Go um left." in messages[-1]["content"] else APPROVE

    return Scripted(reply)


@pytest.mark.parametrize(
    ("feedback", "output", "steps"),
    [
        ('Remove "um".', "Go left.", {"draft": 1, "critique": 2}),
        ('Remove "er".', "Go um left.", {"draft": 1, "critique": 1}),
        ("Drop the filler.", "Go um left.", {"draft": 1, "critique": 1, "refine": 1}),
    ],
)
def test_only_feedback_that_is_no_edit_goes_to_the_refiner(feedback, output, steps):
    result = SelfRefine("spoken -> meant", stubborn(feedback).lm, apply_edits=True)(spoken="go um left")
    assert (result.output, {step: spend.calls for step, spend in result.usage.steps.items()}) == (output, steps)


def test_an_edit_that_checks_worse_is_not_kept():
    options = {"checks": [lambda row, output: "left" in output], "review_passing": True, "rounds": 1}
    loop = SelfRefine("spoken -> meant", stubborn('Remove "left".').lm, apply_edits=True, **options)
    result = loop(spoken="go um left")
    assert (result.attempts[1].text, result.output) == ("Go um.", "Go um left.")


@pytest.mark.parametrize("pick", ["last", "best", "likeliest", "pairwise"])
@pytest.mark.parametrize("checks", [[], [lambda row, output: True]])
@pytest.mark.parametrize(
    ("edit", "verdict", "output"),
    [
        ('Remove "love".', revise("It has no verb."), "I love my new job."),
        ('Remove "love".', revise('Remove "love".'), "I love my new job."),
        ('Remove "love".', "", "I love my new job."),
        ('Remove "new".', APPROVE, "I love my job."),
    ],
)
def test_an_edited_text_replaces_its_draft_only_if_it_is_ranked_above_it(pick, checks, edit, verdict, output):
    model = Scripted(["I love my new job.", revise(edit), verdict, "<unchanged/>"])
    settings = {"apply_edits": True, "review_passing": True, "rounds": 1, "pick": pick}
    result = SelfRefine("topic -> line", model.lm, checks=checks, **settings)(topic="work")
    assert (result.output, result.attempts[1].fixed_by) == (output, "critic")
