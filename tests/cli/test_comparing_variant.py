"""A variant whose critic compares two close answers, in the reports and in each command."""

import json

import pytest
from support.engine import Scripted
from support.files import write_task

import redraft
from redraft import Finding, SelfRefine, Task
from redraft.core.finding import COMPARISON
from redraft.evaluation.credit import credit_reviewers
from redraft.evaluation.report import Report, RowResult
from redraft.optimizers.baselines import only_samples
from redraft.variants.prompts import describe
from redraft.variants.state import capture

SETTINGS = {"repair": "resample", "rounds": 1, "ask_critic": False, "weights": {"agreement": 4.0, COMPARISON: 1.0}}
INPUT = ("--input", "concepts=moon, tide, sand, crab")


def saved(model=None, **settings):
    task = Task.load(write_task())
    variant = capture(task, SelfRefine(task, model or Scripted().lm, feedback="self", **SETTINGS | settings))
    variant.save("variant.json")
    return variant


def suggests_two(inputs, output):
    return Finding(value=0.5, fix="two" if output == "one" else None)


@pytest.mark.parametrize(
    ("replies", "reviewers", "output", "credit"),
    [
        # Of equal attempts the latest leads, but a fix does not.
        (["one", "two", "A", "B"], [], "two", (0, 0, 0)),
        (["one", "two", "B", "A"], [], "one", (1, 0, 1)),
        (["two", "one", "B", "A"], [], "two", (1, 1, 0)),
        (["one", "B", "A"], [suggests_two], "two", (1, 1, 0)),
        (["one", "A", "B"], [suggests_two], "one", (0, 0, 0)),
    ],
)
def test_the_comparison_is_credited_only_if_its_verdict_changed_the_answer(replies, reviewers, output, credit):
    settings = SETTINGS | ({"repair": "rewrite", "weights": {COMPARISON: 1.0}} if reviewers else {})
    result = SelfRefine("question -> answer", Scripted(replies).lm, reviewers=reviewers, **settings)(question="Which?")
    scores = [float(attempt.text == "two") for attempt in result.attempts]
    row = RowResult(key="k", inputs={}, trajectory=result, score=scores[result.pick], attempt_scores=scores)
    (own,) = [one for one in credit_reviewers(Report(name="", rows=[row])) if one.reviewer == COMPARISON]
    assert (result.output, (own.changed, own.better, own.worse)) == (output, credit)


def test_a_loop_that_compares_does_not_only_sample():
    loop = SelfRefine("question -> answer", Scripted().lm, **SETTINGS)
    assert (only_samples(loop), only_samples(loop.with_settings(weights={"agreement": 4.0}))) == (False, True)


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        ({}, {"critique", "refine"}),
        ({"repair": "rewrite"}, {"critique"}),
        ({"repair": "hint", "ask_critic": True}, {"refine"}),
        ({"repair": "improve,draft-2", "review_passing": True}, {"draft-2"}),
        ({"repair": "rewrite", "ask_critic": True, "rounds": 0}, {"critique", "refine"}),
    ],
)
def test_steps_that_the_settings_never_use_are_marked(settings, unused):
    assert {name for name, step in describe(saved(**settings))["steps"].items() if step.get("unused")} == unused


def test_run_show_export_and_a_dry_run_know_the_step(cli, serve):
    replies = iter(["one", "two", "B", "A"])
    server = serve(lambda messages: next(replies))
    saved(redraft.connect("scripted", api_base=server.url))
    said = cli("run", "variant.json", *INPUT, *server.flags).out
    assert "Draft (continued)\n  Critic, comparing two close answers: 0.90 for this one" in said
    assert "its verdict changed the output.\nOutput (the draft)\none" in said
    shown = cli("show", "variant.json").out
    assert ("B: {second_best}" in shown, "You review" in shown, shown.count("never use this step")) == (True, False, 2)
    messages = json.loads(cli("export", "variant.json").out)["steps"]["compare"]["messages"]
    values = {"concepts": "moon, tide, sand, crab", "best": "two", "second_best": "one"}
    assert [message | {"content": message["content"].format(**values)} for message in messages] == server.requests[2]
    assert cli("compile", "variant.json", "--dry-run", *server.flags).status == 0


def test_the_step_keeps_a_model_of_its_own_and_otherwise_follows_the_critics(server):
    small, large = (redraft.connect(name, api_base=server.url) for name in ("small", "large"))

    def model_of_step(model):
        return redraft.load("variant.json", model).steps["compare"].lm.name

    saved(small)
    given = ({"draft": small}, {"draft": small, "critique": large}, {"draft": small, "compare": large})
    assert list(map(model_of_step, given)) == ["small", "large", "large"]
    saved({"draft": small, "critique": small, "refine": small, "compare": large})
    assert model_of_step(small) == "large"
