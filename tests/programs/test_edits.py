"""Feedback that is written as edits, and known values: what they change, and that neither takes a model call."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redraft.programs.steps.known_values import objection
from support.engine import Scripted

import redraft
from redraft import SelfRefine, Task
from redraft.core.edits import edited, edits_between
from redraft.models import context

WORDS = st.lists(st.sampled_from(["a", "b", "c", "the", 'x"y']), min_size=1, max_size=8)
VALUES = st.sampled_from([1.5, None, "a", 'Remove b. c should be "d"', ["é"]])
OBJECTS = st.dictionaries(st.sampled_from(["a", "b", "c d"]), VALUES | st.dictionaries(st.sampled_from("ab"), VALUES))
KNOWN = {"bar": "kind", "oyster bar": "kind", "cheap": "price", "OR": "state", "York": "city", "two": "party"}


@given(OBJECTS, OBJECTS)
def test_the_edits_between_two_objects_turn_one_into_the_other(old, new):
    feedback = " ".join(edits_between(json.dumps(old), json.dumps(new)))
    assert json.loads(edited(json.dumps(old), feedback) or json.dumps(old)) == new


@given(WORDS, WORDS, WORDS, st.booleans(), st.booleans())
def test_one_change_is_made_in_its_place_though_its_words_come_earlier_too(start, was, wanted, adds, removes):
    old = " ".join(["So", *start, *([] if adds else was), "it", "ends", "here"])
    new = " ".join(["So", *start, *([] if removes else wanted), "it", "ends", "here"])
    if len(edits := edits_between(old, new)) == 1:
        assert edited(old, edits[0]) == new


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
        ("a cheap bar", {"kind": "cheap bar"}, 'kind should be "bar", not "cheap bar". Add price: "cheap".'),
        ("an oyster bar", {}, 'Add kind: "oyster bar".'),
        ("somewhere in OR", {"city": "OR"}, 'Remove city. Add state: "OR".'),
        ("in New York", {"city": "New York"}, None),
        ("for twenty two", {"party": "twenty two"}, None),
        ("for Forty-two", {"party": "Forty-two"}, None),
        ("for two hundred", {"party": "two hundred"}, None),
        ("for two people", {"party": "two people"}, 'party should be "two", not "two people".'),
        ("a barn or a shed", {}, None),
        ("at Joe's bar and grill", {"name": "Joe's bar and grill"}, None),
        ("a pub near the bar", {"kind": "pub"}, None),
        ("a bar", {"kind": ["bar"]}, None),
    ],
)
def test_known_values_object_only_where_the_draft_has_no_other_use_for_the_words(text, draft, said):
    critique = objection(KNOWN, Task("t", "Fill.", ["text"]).spec(with_checks=False), {"text": text}, json.dumps(draft))
    assert (critique and critique.feedback) == said


@pytest.mark.parametrize("method", ["self-refine", "adaptive"])
def test_a_value_leaves_a_required_field_blank_and_no_method_stops_before_that(method):
    model, options = Scripted(lambda messages: '{"city": "OR", "state": ""}'), {"checks": [lambda row, output: True]}
    loop = redraft.load("text -> city, state", model.lm, method=method, known_values={"OR": "state"}, **options)
    result = loop(text="somewhere in OR")
    assert (result.city, result.state, len(model.requests)) == ("", "OR", 1)
    with pytest.raises(redraft.RedraftError, match=r"known_values: .*stat"):
        SelfRefine("text -> city, state", model.lm, known_values={"OR": "stat"})


def stubborn(feedback):
    def reply(messages):
        critique = {"verdict": "revise", "feedback": feedback}
        return json.dumps(critique) if context.current().step == "critique" else "Go um left."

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
    assert ([attempt.text for attempt in result.attempts], result.pick) == (["Go um left.", "Go um."], 0)


@pytest.mark.parametrize("checks", [[], [{"use": "values_in_text", "column": "text"}]])
def test_a_compile_learns_known_values_from_train_alone_and_they_cost_no_call(checks):
    def row(n):
        kind = ["bar", "pub"][n % 2]
        return {"text": f"a {kind} in town{n}", "slots": {"kind": kind, "city": f"town{n}"}}

    def forgetful(messages):
        last, is_critic = messages[-1]["content"], context.current().step == "critique"
        return "No changes needed" if is_critic else json.dumps({"city": "town" + last.split("town")[-1].split('"')[0]})

    model, rows = Scripted(forgetful), [row(n) for n in range(45)]
    task = Task("slots", "Fill.", ["text"], label="slots", metric="slot_f1", checks=checks, data=rows)
    result = redraft.compile(task, model.lm, search_calls=150, track=False, baselines=False)
    train = {value: name for row in task.splits.train for name, value in row["slots"].items()}
    assert result.variant.settings.known_values == train
    assert (result.held_out.tuned.score, result.held_out.tuned.calls_per_row) == (1, 1)
    assert result.held_out.drafts.score < 0.7
    assert result.held_out.diagnosis.critiques == 0
    loaded = redraft.load(result.variant.id, model.lm, task=task)
    assert json.loads(loaded(text="a pub in town99").output) == {"city": "town99", "kind": "pub"}
