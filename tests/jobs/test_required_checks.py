"""A check with `required = true` outranks the others, and a row that still fails it is marked in every output."""

import csv
import json
from pathlib import Path

import pytest
from support.engine import Scripted
from support.files import write_task
from support.writer import concepts_task, rows

import redraft
from redraft.core.files import digest
from redraft.programs.registry import METHODS
from redraft.tracking.serving import Served
from redraft.variants.state import capture

NO_ANCHOR = {"use": "forbidden_words", "words": ["anchor"], "required": True}
CHECKS = """
[[checks]]
use = "concept_coverage"

[[checks]]
use = "forbidden_words"
words = ["anchor"]
required = true
"""


def having(word, **keys):
    def check(inputs, output):
        return word in output.split()

    check.__name__ = word
    return {"use": check, **keys}


def best_of(texts, checks, **settings):
    task = concepts_task(checks=checks, feedback="checks")
    options = {"rounds": len(texts) - 1, "ask_critic": False, **settings}
    return redraft.load(task, Scripted(texts).lm, **options)(concepts=["moon"])


@pytest.mark.parametrize("texts", [["big other", "rule"], ["rule", "big other"]])
def test_keeping_a_required_check_outranks_any_weight(texts):
    others = [having("big", weight=100), having("other")]
    assert best_of(texts, [having("rule"), *others]).output == "big other"
    kept = best_of(texts, [having("rule", required=True), *others])
    assert (kept.output, kept.failed_required) == ("rule", ())


def test_of_attempts_that_all_fail_the_one_that_fails_fewest_required_checks_wins():
    checks = [having("one", required=True), having("two", required=True), having("big", weight=100)]
    result = best_of(["big", "two", "none"], checks)
    assert (result.output, result.failed_required) == ("two", ("one",))
    assert "fails the required one" in repr(result)


def test_a_high_enough_score_does_not_stop_the_loop_while_a_required_check_fails():
    checks = [having("rule", required=True), having("big", weight=100)]
    assert best_of(["big", "big rule"], checks, stop_score=0.5).output == "big rule"


@pytest.mark.parametrize("feedback", ["checks", "self"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_marks_its_result_whatever_the_feedback(method, feedback):
    task = concepts_task(checks=[{**NO_ANCHOR, "words": ["today"]}])
    result = redraft.load(task, Scripted().lm, method=method, feedback=feedback)(concepts=rows(1)[0]["concepts"])
    assert result.failed_required == ("forbidden_words",)


@pytest.mark.parametrize("method", METHODS)
def test_passing_a_required_check_is_no_approval_under_self_feedback(method):
    def requests(required):
        model = Scripted()
        task = concepts_task(checks=[{**NO_ANCHOR, "words": ["never"], "required": required}])
        redraft.load(task, model.lm, method=method, feedback="self")(concepts=rows(2)[1]["concepts"])
        return sorted(map(str, model.requests))

    assert requests(True) == requests(False)


def test_an_output_of_the_wrong_type_fails_the_required_checks():
    checks = [{"use": lambda inputs, output: True, "required": True}]
    program = redraft.SelfRefine("question -> answer: int", Scripted(lambda _: "many").lm, checks=checks, rounds=0)
    assert program(question="How many?").failed_required == ("<lambda>",)


def test_a_report_has_a_failure_rate_for_each_check():
    checks = [NO_ANCHOR, {"use": "forbidden_words", "words": ["today"]}, {"use": "max_words", "limit": 99}]
    report = redraft.evaluate(concepts_task(checks=checks, feedback="checks"), Scripted().lm, data=rows(4), rounds=0)
    assert report.check_failures == {"forbidden_words": 0.25, "forbidden_words_2": 1, "max_words": 0}
    assert [row.failed_required for row in report.rows] == [("forbidden_words",), (), (), ()]


def test_every_output_of_run_and_eval_is_marked(cli, server):
    task, flags = write_task(CHECKS, count=4), ["--rounds", 0, *server.flags]
    for command in ("run", "eval"):
        for name in (f"{command}.csv", f"{command}.jsonl"):
            said = cli(command, task, "--data", "task/rows.jsonl", "--out", name, *flags).out
            assert "1 row failed a required check" in said
        table = csv.DictReader(Path(f"{command}.csv").read_text("utf-8-sig").splitlines())
        assert [row["failed_required"] for row in table] == ["forbidden_words", "", "", ""]
        lines = map(json.loads, Path(f"{command}.jsonl").read_text().splitlines())
        assert [row["failed_required"] for row in lines] == [["forbidden_words"], [], [], []]
    assert "forbidden_words 25.0%" in " ".join(said.split())
    one = ["run", task, "--input", "concepts=anchor, moon", *flags]
    assert "fails a required check: forbidden_words" in cli(*one).out
    assert cli(*one, "--json").json["failed_required"] == ["forbidden_words"]


PIPELINE = """
import dspy, redraft

class Two(dspy.Module):
    def __init__(self):
        check = {"use": "forbidden_words", "words": ["anchor"], "required": True}
        self.write = redraft.SelfRefine("concepts -> sentence", checks=[check], rounds=0)

    def forward(self, concepts):
        return dspy.Prediction(sentence=self.write(concepts=concepts).sentence.lower())

def build():
    return Two()
"""


def test_a_pipeline_is_marked_when_a_refiner_inside_it_fails_a_required_check(cli, server):
    server.script = lambda messages: "anchor" if "anchor" in messages[-1]["content"] else "fine"
    task = write_task('program = "rules.py:build"\nmetric = "concept_coverage"', count=4, code=PIPELINE)
    for command in ("run", "eval"):
        cli(command, task, "--data", "task/rows.jsonl", "--out", f"{command}.csv", *server.flags)
        table = csv.DictReader(Path(f"{command}.csv").read_text("utf-8-sig").splitlines())
        assert [row["failed_required"] for row in table] == ["forbidden_words", "", "", ""]
    assert redraft.history()[0].report.check_failures == {"forbidden_words": 0.25}
    said = cli("run", task, "--input", "concepts=anchor, moon", *server.flags).out
    assert ("fails a required check: forbidden_words" in said, "round limit" in said) == (True, False)


def test_results_from_before_a_check_was_required_still_pair(cli, server):
    for tail in (CHECKS.replace("required = true", ""), CHECKS):
        cli("eval", write_task(tail), *server.flags)
    assert [len(ranking.entries) for ranking in redraft.compare()] == [2]


@pytest.mark.parametrize("tail", [CHECKS.replace("true", '"yes"'), CHECKS.replace("[[checks]]", "[[metric]]")])
def test_only_a_check_is_required_and_only_by_true_or_false(cli, server, tail):
    refused = cli("eval", write_task(tail), *server.flags)
    assert (refused.status, "true or false, and only a check" in refused.err, server.requests) == (2, True, [])


@pytest.mark.parametrize("option", [["moon"], True, False])
def test_a_function_keeps_its_own_option_called_required(option):
    def check(inputs, output, required=None):
        return required == option

    assert not best_of(["moon"], [{"use": check, "required": option}]).attempts[0].failed


@pytest.mark.parametrize("option", [True, False])
@pytest.mark.parametrize(
    ("parameter", "read"), [("required", "required"), ("*, required", "required"), ("**options", "options['required']")]
)
def test_a_variant_whose_check_needs_an_option_called_required_opens_and_is_scored_by_it(option, parameter, read):
    code = f"def check(inputs, output, {parameter}):\n    return not {read}\n"
    task = redraft.Task.load(
        write_task(f'[[checks]]\nuse = "rules.py:check"\nrequired = {json.dumps(option)}', code=code)
    )
    capture(task, redraft.load(task, Scripted().lm, rounds=0)).save("variant.json")
    report = redraft.evaluate("variant.json", Scripted().lm, data=rows(1), trust_code=True, track=False)
    assert report.score == (not option)
    assert report.failed_required == (option and parameter == "**options")
    # The hash is the one that the release stored, so its results still pair, and those of the other value don't.
    (result,) = redraft.history()
    uses = [{"use": "rules.py:check", "weight": 1.0, "required": option}]
    assert result.exam == digest([sorted(map(digest, task.read(rows(1)))), uses, task.scoring_code])[:12]


def test_a_model_loaded_from_mlflow_marks_its_predictions(server, monkeypatch):
    task = redraft.Task.load(write_task(CHECKS))
    capture(task, redraft.load(task, redraft.connect("scripted", api_base=server.url), rounds=0)).save("variant.json")
    monkeypatch.setenv("REDRAFT_API_BASE", server.url)
    predictions = Served("variant.json").predict(rows(2))
    assert [prediction["failed_required"] for prediction in predictions] == [["forbidden_words"], []]
