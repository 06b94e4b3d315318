import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft import InputError, Task
from redraft.core.text import as_text
from redraft.metrics.slots import known_keys, slot_f1, values_in_text
from redraft.metrics.speech import no_corrections, no_new_words, same_words

TRIP = {"text": "From New York to York on Friday, 2 adults", "slots": {"origin": "New York", "destination": "York"}}


@pytest.mark.parametrize("name", ["slots", "speech", "sql"])
def test_every_label_scores_in_full_and_passes_the_checks(name):
    task = Task.load(name)
    assert [len(rows) for rows in task.splits] == [152 if name == "slots" else 40, 30, 60]
    for row in (row for rows in task.splits for row in rows):
        label = as_text(row[task.definition.label])
        assert task.metric(row, label).passed, row
        inputs = {name: row[name] for name in task.definition.inputs}
        assert [score.feedback for check in task.checks if not (score := check(inputs, label)).passed] == [], row


@pytest.mark.parametrize(
    ("output", "value", "feedback"),
    [
        ('{"destination": "york", "origin": "New  York", "via": null, "date": ""}', 1, ""),
        ('{"origin": "New York"}', 2 / 3, "Missing: destination."),
        ('{"origin": "New York", "destination": "York", "date": "Friday"}', 0.8, "Should not be there: date."),
        ('{"origin": "York", "destination": "York"}', 0.5, "Wrong value: origin."),
        ('{"origin": ["New York", "New York", "York"]}', 0.4, "Missing: destination. Should not be there: origin."),
        ("{}", 0, "Missing: origin, destination."),
        ("New York, York", 0, "Reply with one JSON object, with a key for each slot."),
    ],
)
def test_slot_f1_charges_for_missed_and_invented_slots(output, value, feedback):
    score = slot_f1(TRIP, output, label="slots")
    assert (score.value, score.feedback) == (pytest.approx(value), feedback)


SLOTS = st.dictionaries(st.sampled_from("abcd"), st.sampled_from(["x", "y", "z"]))


@given(SLOTS, SLOTS)
def test_an_invented_slot_never_raises_the_f1(label, output):
    before, after = (slot_f1({"l": label}, json.dumps(o), label="l") for o in (output, output | {"e": "x"}))
    assert before.passed == (label == output)
    assert after.value < before.value or before.value == after.value == 0


def test_a_label_of_slots_may_be_json_text_and_nothing_else():
    assert slot_f1({"l": '{"n": "2"}'}, '{"n": 2}', label="l").passed
    with pytest.raises(InputError, match="no JSON object"):
        slot_f1({"l": "two"}, "{}", label="l")


def test_known_keys_lists_the_slots():
    score = known_keys(TRIP, '{"origin": "York", "day": "Friday"}', keys=["origin", "date"])
    assert (score.value, score.feedback) == (0.25, "Not a slot: day. The slots are: origin, date.")


@pytest.mark.parametrize(
    ("slots", "feedback"),
    [
        ({"a": "York", "b": "new york", "c": 2}, ""),
        ({"a": "Friday", "b": "on Friday"}, '"Friday" is used twice, in b and in a.'),
        ({"a": "Fri"}, 'a: "Fri" is not in the text. Copy'),
        ({"a": "2 adult"}, 'The text says "2 adults".'),
        ({}, "No slot is filled."),
    ],
)
def test_values_in_text(slots, feedback):
    score = values_in_text(TRIP, json.dumps(slots))
    assert score.passed == (not feedback)
    assert feedback in score.feedback


def test_values_are_found_in_text_without_spaces():
    assert values_in_text({"text": "明天去北京的G7次"}, '{"to": "北京", "train": "G7"}').passed


@pytest.mark.parametrize(
    ("output", "feedback"),
    [
        ('"it\u2019s at 9:30 - room B"', ""),
        ("It's at 9 30, room B.", "It has words that should go. It lacks words that should stay."),
        ("It's at 9:30.", "It lacks words that should stay."),
        ("Room B, it's at 9:30.", "The words are right, but in the wrong order."),
    ],
)
def test_same_words(output, feedback):
    score = same_words({"meant": "It's at 9:30, room B."}, output, label="meant")
    assert (score.value, score.feedback) == (float(not feedback), feedback)


def test_no_new_words_lets_words_move_and_names_the_new_ones():
    row = {"spoken": "Call Ann today, no, Bo."}
    assert no_new_words(row, "call Bo today", column="spoken").passed
    assert "Not in the original: please." in no_new_words(row, "Please call Bo", column="spoken").feedback
    assert no_new_words(row, "...", column="spoken").value == 0


@pytest.mark.parametrize("text", ["at two no three", "Um, yes", "red, I mean blue", "Bo, sorry, Ann", "one wait two"])
def test_corrections_are_found(text):
    assert no_corrections({}, text).value < 0.5


@pytest.mark.parametrize(
    "text",
    ["There's no milk", "No one came", "I'm sorry", "Wait for me", "I'd rather walk", "Go to the ER", "Umbrella"],
)
def test_the_same_words_in_their_plain_sense_are_no_corrections(text):
    assert no_corrections({}, text).passed


def test_handing_back_the_transcript_scores_nothing():
    task = Task.load("speech")
    assert not any(task.metric(row, row["spoken"]).value for rows in task.splits for row in rows)
