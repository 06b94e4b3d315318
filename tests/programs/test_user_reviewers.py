"""A user adds a reviewer as they add a check: in Python, in a task file, or by entry point."""

from pathlib import Path

import pytest
from support.engine import Scripted
from support.files import COVERAGE, write_task
from support.writer import APPROVE

import redraft
from redraft import Finding, InputError, Score, SelfRefine

IN_TASK_FILE = COVERAGE + '\n[[reviewers]]\nuse = "rules.py:tense"\nverb = "see"\n'
TENSE = """
from redraft import Finding

def tense(inputs, output, verb="watch"):
    return Finding(value=" saw " not in output, message="Use the present.", fix=output.replace(" saw ", f" {verb} "))
"""


def run(replies, *reviewers, **options):
    model = Scripted(replies)
    return SelfRefine("topic -> line", model.lm, reviewers=reviewers, **options)(topic="rain"), model


@pytest.mark.parametrize(
    ("result", "feedback"),
    [
        (False, "The reviewer 'too long' found a fault."),
        (Score(0, "Cut it."), "Cut it."),
        (Finding(value=0.9, message="Cut it."), "Cut it."),
        ([Finding(value=0, message="Cut it."), Finding(value=0.5, message="Rhyme.")], "Cut it.\nRhyme."),
    ],
)
@pytest.mark.parametrize("when_content", [None, True, []])
def test_a_reviewers_objection_is_repaired_and_the_repair_is_picked(result, feedback, when_content):
    def too_long(inputs, output):
        return result if output == "long" else when_content

    prediction, model = run(["long", "short"], too_long, ask_critic=False)
    assert (prediction.line, prediction.stop_reason) == ("short", "checks_passed")
    assert model.requests[1][-1]["content"].endswith(f"Feedback: {feedback}")


def test_a_value_with_no_message_asks_for_no_repair():
    prediction, _ = run(["a", APPROVE], lambda inputs, output: 0.1)
    assert (prediction.line, prediction.stop_reason) == ("a", "approved")


def test_a_reviewer_ranks_the_attempts_that_check_equally_well():
    def brevity(inputs, output):
        return 1 / len(output)

    options = {"checks": [lambda inputs, output: False], "reviewers": [brevity]}
    for method, size in {"self-refine": {"rounds": 2, "ask_critic": False}, "best-of-n": {"samples": 3}}.items():
        program = redraft.load("topic -> line", Scripted(["aaa", "b", "cc"]).lm, method=method, **options, **size)
        assert program(topic="rain").line == "b"


def test_a_reviewer_is_given_the_inputs_and_only_an_output_of_the_right_type():
    seen = []
    model = Scripted(["seven", '{"total": 7}'])
    reviewers = [lambda inputs, output: seen.append((inputs, output))]
    assert SelfRefine("terms -> total: int", model.lm, reviewers=reviewers, ask_critic=False)(terms="3 + 4").total == 7
    assert [inputs for inputs, _ in seen] == [{"terms": "3 + 4"}]


def test_each_reviewer_has_a_source_of_its_own():
    def critic(inputs, output):
        return Finding(source="type", value=1, weight=5, evidence="Line 1.")

    prediction, _ = run(["a", APPROVE], critic, critic)
    assert [(finding.source, finding.weight, finding.evidence) for finding in prediction.attempts[0].findings] == [
        ("critic_1", 0, "Line 1."),
        ("critic_2", 0, "Line 1."),
        ("critic", 0, ""),
    ]


def test_a_reviewer_in_a_task_file_is_compiled_saved_and_loaded():
    path = write_task(IN_TASK_FILE, code=TENSE)
    result = redraft.compile(path, Scripted().lm, search_calls=80, limit=2, track=False, baselines=False)
    result.variant.save("variant.json")
    prediction = redraft.load("variant.json", Scripted().lm, rounds=1)(concepts=["moon", "tide"])
    assert any(attempt.fixed_by == "tense" and attempt.text.startswith("We see") for attempt in prediction.attempts)
    assert redraft.Variant.load("variant.json").id == result.variant.id


def test_a_package_adds_a_reviewer_by_entry_point(monkeypatch):
    (info := Path("tenses-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: tenses\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[redraft.reviewers]\npresent = tenses_plugin:tense\n")
    Path("tenses_plugin.py").write_text(TENSE)
    monkeypatch.syspath_prepend(Path.cwd())
    assert run(["We saw rain."], "present", ask_critic=False)[0].line == "We watch rain."
    task = write_task(COVERAGE + '\n[[reviewers]]\nuse = "present"\nverb = "see"\n')
    assert redraft.load(task, Scripted(["We saw it."]).lm, ask_critic=False)(concepts=["it"]).output == "We see it."
    with pytest.raises(InputError, match="Did you mean 'present'"):
        run([], "presnt")


@pytest.mark.parametrize("job", [redraft.evaluate, redraft.compile])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"rules.py:2: tense raised ZeroDivisionError"),
        ("return inputs['label']", r"rules.py:2: tense raised KeyError.*It is given the fields concepts"),
        ("return 'bad'", r"rules.py:1: tense returned 'bad'"),
    ],
)
def test_a_faulty_reviewer_is_named_before_the_first_model_call(job, body, message):
    model, path = Scripted(), write_task(IN_TASK_FILE, code=f"def tense(inputs, output, verb):\n    {body}\n")
    with pytest.raises(InputError, match=message):
        job(path, model.lm, **({"track": False} if job is redraft.compile else {}))
    assert model.requests == []


def test_a_reviewer_with_no_opinion_does_not_stop_a_job():
    path = write_task(IN_TASK_FILE, code="def tense(inputs, output, verb):\n    return None\n")
    assert redraft.evaluate(path, Scripted().lm, limit=2).errors == 0


@pytest.mark.parametrize("fix", ["", " \n"])
def test_a_blank_fix_is_not_tried(fix):
    def calm(inputs, output):
        return Finding(value="!" not in output, message="Do not shout.", fix=fix)

    prediction, _ = run(["Rain!", "Rain."], calm, ask_critic=False)
    assert [attempt.text for attempt in prediction.attempts] == ["Rain!", "Rain."]


@pytest.mark.parametrize(("keys", "field"), [({"message": "Cut it."}, "value"), ({"value": 0, "fix": {"a": 1}}, "fix")])
def test_an_invalid_finding_is_reported_with_its_field(keys, field):
    with pytest.raises(InputError, match=rf"invalid Finding \({field}: .*write a typed output as JSON"):
        run(["a"], lambda inputs, output: Finding(**keys))
