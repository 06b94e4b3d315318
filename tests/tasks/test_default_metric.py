"""A typed output with labels needs no metric of the user's, and a metric that reads no label needs no label."""

import json
import re
from pathlib import Path

import dspy
import pytest
from support.engine import Scripted
from support.files import write_rows

import redraft
from redraft import Task
from redraft.cli import compile_report, render
from redraft.variants.state import capture

SIGNATURE = "text -> city, size: int"
ROWS = [{"text": f"Order {n}", "city": "Oslo", "size": n % 2} for n in range(24)]
REPLY = json.dumps({"city": "Oslo", "size": 1})
TASK = """
name = "orders"
brief = "Extract the order."
inputs = ["text"]
label = "order"
data = "rows.jsonl"
output = {type = "object"}
checks = [{use = "max_words", limit = 50}]
"""


@pytest.fixture
def task_file():
    write_rows("rows.jsonl", [{"text": row["text"], "order": {"city": "Oslo", "size": row["size"]}} for row in ROWS])
    Path("task.toml").write_text(TASK)


@pytest.mark.parametrize(
    "target",
    [
        lambda lm: Task.from_signature(SIGNATURE),
        lambda lm: redraft.SelfRefine(SIGNATURE, lm, checks=[lambda inputs, output: True]),
    ],
)
def test_a_signature_is_scored_by_the_columns_named_like_its_outputs(target, capsys):
    lm = Scripted(lambda _: REPLY).lm
    report = redraft.evaluate(target(lm), lm, data=ROWS, rounds=0)
    assert (report.score, report.parts) == (0.75, {"city": 1, "size": 0.5, "all fields right": 0.5})
    render.evaluation(report)
    assert "  city: 100.0\n  size: 50.0\n  all fields right: 50.0\n" in capsys.readouterr().out


def test_a_compile_reports_each_field(capsys):
    rows = [row | {"size": 0} for row in ROWS]
    result = redraft.compile(SIGNATURE, Scripted(lambda _: REPLY).lm, data=rows, rounds=0, search_calls=40, track=False)
    compile_report.compiled(result, Path("v.json"), capped=False)
    assert re.search(r"city +100.0 +100.0\s+size +0.0 +0.0\s+all fields right +0.0 +0.0", capsys.readouterr().out)


def test_checks_score_a_signature_whose_rows_have_no_labels():
    task = Task.from_signature(SIGNATURE, checks=[lambda inputs, output: True], data=[{"text": "?"}])
    assert task.metric({"text": "?"}, REPLY).value == 1


def test_text_with_a_constraint_is_not_held_to_its_label():
    signature = dspy.Signature({"text": (str, dspy.InputField()), "city": (str, dspy.OutputField(max_length=9))})
    task = Task.from_signature(signature, checks=[lambda inputs, output: True], data=ROWS)
    assert task.metric(ROWS[0], "Lima").value == 1


def test_a_task_file_is_scored_by_its_labels_and_not_by_its_checks(task_file):
    assert Task.load("task.toml").metric({"text": "?", "order": {"city": "Oslo", "size": 0}}, REPLY).value == 0.5


def test_a_stored_variant_that_names_no_metric_is_still_scored_by_its_checks(task_file):
    lm, task = Scripted(lambda _: REPLY).lm, Task.load("task.toml", aligned=False)
    variant = capture(task, redraft.SelfRefine(task, lm, rounds=0))
    assert variant.task.metric is None
    variant.save("variant.json")
    assert redraft.evaluate("variant.json", lm).score == 1


@pytest.mark.parametrize(
    "metric", [{"use": "judge"}, "judge", [{"use": "max_words", "limit": 5}], [lambda row, text: 1]]
)
def test_a_metric_that_reads_no_label_demands_none(metric):
    task = Task.from_signature("topic -> line", rubric={"clear": "It is clear."}).with_metric(metric)
    assert task.read([{"topic": "rain"}]) == [{"topic": "rain"}]
    assert task.metric.name in ("judge", "metrics")


@pytest.mark.parametrize("module", [dspy.Predict, dspy.ChainOfThought])
@pytest.mark.parametrize("draft", ['{"reasoning": "So.", "count": "many"}', "<count>many</count>", "Quite a lot."])
def test_a_wrapped_modules_draft_of_the_wrong_type_is_repaired(module, draft):
    model = Scripted(lambda messages: '{"count": 3}' if "Feedback" in str(messages) else draft)
    result = redraft.SelfRefine(module("text -> count: int"), model.lm, rounds=1)(text="a b c")
    assert result.count == 3
    assert "count: " in result.attempts[0].score.feedback


def test_several_metrics_keep_the_score_of_each_field():
    labels = [{"text": f"Order {n}", "order": {"city": "Oslo", "size": 0}} for n in range(2)]
    task = Task(
        "t", "Extract.", ["text"], label="order", metric=[{"use": "field_match"}, {"use": "max_words", "limit": 9}]
    )
    lm = Scripted(lambda messages: REPLY if "Order 0" in messages[-1]["content"] else "No idea.").lm
    assert redraft.evaluate(task, lm, data=labels, rounds=0).parts == {
        "field_match": 0.25,
        "field_match: city": 0.5,
        "field_match: size": 0,
        "field_match: all fields right": 0,
        "max_words": 1,
    }


def test_a_typed_task_with_no_checks_compiles_its_loop():
    result = redraft.compile(SIGNATURE, Scripted(lambda _: REPLY).lm, data=ROWS, search_calls=60, track=False)
    assert result.held_out.tuned.parts["city"] == 1


def test_with_no_critic_the_first_valid_attempt_ends_the_loop():
    replies = iter(["No idea.", REPLY])
    loop = redraft.SelfRefine(SIGNATURE, Scripted(lambda _: next(replies)).lm, repair="resample", ask_critic=False)
    result = loop(text="Order 1")
    assert (result.city, len(result.attempts), result.stop_reason) == ("Oslo", 2, "checks_passed")


def test_improve_rewrites_a_valid_attempt():
    model = Scripted(lambda _: REPLY)
    redraft.SelfRefine(SIGNATURE, model.lm, repair="improve", ask_critic=False, rounds=1)(text="Order 1")
    assert len(model.requests) == 2
