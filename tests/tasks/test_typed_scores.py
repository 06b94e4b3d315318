"""A typed output is read kindly, and scored by its parsed value."""

import enum
from datetime import UTC, datetime
from typing import Annotated, Literal

import dspy
import pydantic
import pytest
from support.engine import Scripted

import redraft
from redraft import Task
from redraft.tasks.labels import free_score, label_texts


def sole(annotation, metric="exact_match"):
    signature = dspy.Signature({"text": (str, dspy.InputField()), "queue": (annotation, dspy.OutputField())})
    return Task.from_signature(signature, name="route", label="gold", metric=metric)


def scored(task, label, reply):
    (row,) = redraft.evaluate(task, Scripted(lambda _: reply).lm, data=[{"text": "?", "gold": label}], rounds=0).rows
    return row.score if row.status == "ok" else row.status


Queue = Literal["billing", "repair"]
METRICS = [
    "exact_match",
    "token_f1",
    "field_match",
    lambda row, queue: queue == row["gold"],
    lambda row, output: output.queue == row["gold"],
    lambda example, pred, trace=None: pred.queue == example.gold,
]


@pytest.mark.parametrize("metric", METRICS)
def test_a_metric_is_given_the_value_of_a_sole_output(metric):
    task = sole(Queue, metric)
    replies = ['{"queue": "billing"}', "billing", '"billing"', "Queue: Billing.", "repair", "sales"]
    assert [scored(task, "billing", reply) for reply in replies] == [1, 1, 1, 1, 0, "error"]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@pytest.mark.parametrize(
    ("annotation", "label", "reply", "score"),
    [
        (Literal[1, 2, 3], 3, '{"queue": "3"}', 1),
        (Literal[1, 2, 3], "3", "3", 1),
        (Literal[1, 2, 3], 3, '{"queue": "4"}', "error"),
        (Literal["1", "2"], "2", "2", 1),
        (Queue, '{"queue": "billing"}', "billing", 1),
        (Queue, ["repair", "billing"], "billing", 1),
        (Colour, "red", "red", 1),
        (bool, "yes", "True", 1),
        (float, "2.50", '{"queue": 2.5}', 1),
        (int, 1, "Going by source [1], I can't say.", "error"),
        (list[str], ["a", "b"], '["a", "b"]', 1),
        (list[str], ["a", "b"], '["a"]', 0),
        (dict[str, int], {"a": 1, "b": 2}, '{"b": 2, "a": 1}', 1),
        (Annotated[str, pydantic.Field(max_length=20)], 'Use {"a": 1} here', 'Use {"a": 1} here', 1),
        (str | None, "no. 5 [sic]", "no. 5 [sic]", 1),
    ],
)
def test_a_sole_output_of_any_type_is_read(annotation, label, reply, score):
    assert scored(sole(annotation), label, reply) == score


def test_the_output_is_stored_as_json_and_its_value_keeps_its_field():
    trajectory = redraft.SelfRefine(sole(Queue), Scripted(["Billing"]).lm, rounds=0)(text="?")
    assert (trajectory.output, trajectory.value.queue) == ('{"queue": "billing"}', "billing")


class Line(pydantic.BaseModel):
    priority: Literal[1, 2, 3]
    note: str | None


class Ticket(pydantic.BaseModel):
    due: datetime = pydantic.Field(alias="dueAt")
    seats: int = 1
    lines: list[Line] = []


def ticket_task(metric="field_match"):
    return Task("t", "Extract.", ["text"], label="gold", output=Ticket, metric=metric)


NOON = "2026-01-05T12:00:00"
TICKET = Ticket(dueAt=datetime(2026, 1, 5, 12, tzinfo=UTC), lines=[Line(priority=3, note=None)])
REPLY = f'Going by source [1], here it is: {{"dueAt": "{NOON}+00:00", "lines": [{{"priority": "3"}}]}}'


@pytest.mark.parametrize("metric", ["field_match", "exact_match", "slot_f1"])
@pytest.mark.parametrize("label", [TICKET, TICKET.model_dump(), TICKET.model_dump_json(by_alias=True)])
def test_parsed_values_are_compared(metric, label):
    task = ticket_task(metric)
    assert task.metric({"text": "?", "gold": label}, REPLY).value == 1
    assert task.metric({"text": "?", "gold": label}, REPLY.replace("+00", "+01")).value < 1


def test_a_label_may_hold_only_some_fields():
    score = ticket_task().metric({"text": "?", "gold": {"dueAt": "2026-01-05T13:00:00+01:00", "seats": 2}}, REPLY)
    assert score.parts == {"dueAt": 1, "seats": 0, "all fields right": 0}


def test_some_other_object_is_not_one_whose_fields_are_all_left_out():
    class Contact(pydantic.BaseModel):
        phone: str | None

    task = Task("t", "Extract.", ["text"], output=Contact, metric=lambda row, contact: contact.phone is None)
    assert [task.metric({"text": "?"}, reply).value for reply in ("{}", '{"tel": "555"}')] == [1, 0]


def label_as_output(task, row):
    texts = label_texts(task.spec(with_checks=False), {"gold": row["gold"]} if task.definition.label else {}, row)
    return next((text for text in texts if (score := free_score(task, row, text)) and score.passed), None)


@pytest.mark.parametrize(
    ("task", "label", "output"),
    [
        (Task("t", "Say.", ["text"], label="gold", metric="exact_match"), ["Paris", "City of Light"], "Paris"),
        (Task("t", "Say.", ["text"], label="gold", metric="numeric_match"), 7, "7"),
        (Task("t", "Say.", ["text"], label="gold", metric={"use": "max_words", "limit": 1}), "a b", None),
        (Task("t", "Say.", ["text"], label="gold", metric="pairwise_judge"), "Paris", None),
        (Task("t", "Say.", ["text"], label="gold", metric=lambda row, output: 1 / 0), "Paris", None),
        (Task("t", "Say.", ["text"], metric=lambda row, output: True), "Paris", None),
        (sole(Queue), "billing", '{"queue": "billing"}'),
        (sole(Queue), "sales", None),
        (sole(list[str]), ["a", "b"], '{"queue": ["a", "b"]}'),
        (ticket_task(), {"due": f"{NOON}Z"}, f'{{"dueAt": "{NOON}Z"}}'),
    ],
)
def test_a_label_is_an_output_where_the_metric_gives_it_full_marks(task, label, output):
    assert label_as_output(task, {"text": "?", "gold": label}) == output


def test_the_labels_of_a_signatures_outputs_are_in_their_own_columns():
    def metric(example, pred, trace=None):
        return (pred.city, pred.size) == (example.city, example.size)

    task = Task.from_signature("text -> city, size: int", name="t", metric=metric)
    assert label_as_output(task, {"text": "?", "city": "Oslo", "size": 7}) == '{"city": "Oslo", "size": 7}'


def test_a_metric_that_wants_a_model_gets_none():
    model = Scripted(lambda messages: "yes")
    task = Task("t", "Say.", ["text"], label="gold", metric=lambda row, output: bool(model.lm("Is it good?")))
    assert (label_as_output(task, {"text": "?", "gold": "Paris"}), model.requests) == (None, [])


@pytest.mark.parametrize("tags", [["a", "b"], '["a", "b"]', "['a', 'b']", "a, b"])
@pytest.mark.parametrize("note", [None, "", float("nan")])
def test_each_output_is_compared_with_its_own_column_however_a_file_holds_it(tags, note):
    task = Task.from_signature("text -> size: int, tags: list[str], note: str | None", metric="field_match")
    row = {"text": "?", "size": "7", "tags": tags, "note": note}
    assert task.metric(row, '{"size": 7, "tags": ["b", "a"]}').value == 1
    assert task.metric(row, '{"size": 8, "tags": ["b", "a"]}').value == 2 / 3


class Slug(dspy.Signature):
    title: str = dspy.InputField()
    slug: str = dspy.OutputField(max_length=8, pattern="^[a-z0-9-]+$")


@pytest.mark.parametrize(
    ("draft", "fault"),
    [("a-very-long-slug", "at most 8"), ('{"slug": "Hi"}', "match pattern"), ("Hi.", "match pattern")],
)
def test_constraints_on_a_sole_text_output_are_enforced(draft, fault):
    result = redraft.SelfRefine(Slug, Scripted([draft, "42", "42"]).lm, rounds=1)(title="?")
    assert result.slug == "42"
    assert fault in result.attempts[0].score.feedback
