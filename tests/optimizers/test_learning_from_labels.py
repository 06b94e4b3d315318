"""Whole compiles that learn from labels with no critic: trained reviewers, other sets of examples, and `p_correct`."""

import random
import re

import pytest
from support.engine import Scripted
from support.writer import APPROVE

import redraft
from redraft import CritiqueOptimizer, SelfRefine, Task
from redraft.models import context

QUICK = {"track": False, "baselines": False, "out": "variant.json"}
TOPICS = {"billing": "invoice refund charge", "login": "password account locked", "shipping": "parcel courier late"}


def number(messages):
    return int(re.search(r"\d+", messages[-1]["content"])[0])


def drafting(draft):
    """Return a model that drafts with this function, whose critic approves and whose other replies are useless."""

    def script(messages):
        step = context.current().step
        return draft(messages) if step.startswith("draft") else APPROVE if step == "critique" else "Take care."

    return Scripted(script)


def topics_task():
    rng, topics = random.Random(0), list(TOPICS) * 70
    rows = [
        {"ticket": f"ticket {n}: {' '.join(rng.sample(TOPICS[topic].split(), 2))}", "topic": topic}
        for n, topic in enumerate(topics)
    ]
    data = {"train": rows[:150], "dev": rows[150:190], "test": rows[190:]}
    return Task("topics", "Name the topic.", ["ticket"], label="topic", metric="exact_match", data=data)


def often_wrong(messages):
    return list(TOPICS)[(number(messages) + (number(messages) % 5 < 2)) % 3]


def test_trained_reviewers_and_p_correct_are_stored_and_give_the_same_outputs_when_loaded():
    task, model = topics_task(), drafting(often_wrong)
    result = redraft.compile(task, model.lm, **QUICK)
    settings, loaded = result.variant.settings, redraft.load("variant.json", model.lm, task=task)
    assert (bool(settings.trained), bool(settings.weights), settings.ask_critic) == (True, True, False)
    assert (result.held_out.draft.score, result.held_out.tuned.score) == (0.6, 1)
    for row in task.splits.test:
        own, theirs = (program(ticket=row["ticket"]) for program in (result.program, loaded))
        assert (own.output, own.p_correct) == (theirs.output, theirs.p_correct)
        assert (own.output, 0.5 < own.p_correct < 1) == (row["topic"], True)


def test_a_second_search_fits_its_own_policy_and_does_not_inherit_the_first_ones():
    task = topics_task()
    rows, optimizer = {"trainset": task.splits.train, "valset": task.splits.dev}, CritiqueOptimizer(task.metric)
    stale = {"weights": {"bias": -9.0, "fix": -9.0}, "stop_probability": 0.9, "repair": "resample"}
    tuned = optimizer.compile(SelfRefine(task, drafting(often_wrong).lm, **stale), **rows)
    assert tuned.settings.weights["bias"] > -5
    assert all(tuned(ticket=row["ticket"]).output == row["topic"] for row in task.splits.test)


def codes_task(train):
    rows = [{"item": f"item {n}", "code": f"c{n * 7919}"} for n in range(train + 80)]
    data = {"train": rows[:train], "dev": rows[train:-20], "test": rows[-20:]}
    return Task("codes", "Give the code.", ["item"], label="code", metric="exact_match", data=data)


def test_other_sets_of_examples_are_stored_and_outvote_a_wrong_draft():
    def errs_by_its_examples(messages):
        rng = random.Random(str(messages))
        return f"c{number(messages) * 7919 + (rng.randint(1, 999) if len(messages) == 2 or rng.random() < 0.3 else 0)}"

    task, model = codes_task(30), drafting(errs_by_its_examples)
    steps = redraft.compile(task, model.lm, demos=8, **QUICK).variant.steps
    sets = [{example.fields["item"] for example in steps[name].examples} for name in ("draft", "draft-2", "draft-3")]
    assert len(set(map(frozenset, filter(None, sets)))) == 3
    model.requests.clear()
    report = redraft.evaluate("variant.json", model.lm, task=task, data=task.splits.dev)
    shown = {frozenset(re.findall(r"item \d+", str(messages[1:-1]))) for messages in model.requests}
    assert shown == set(map(frozenset, sets))
    assert report.against_own_drafts().mean > 0


def test_no_row_is_drafted_by_a_prompt_that_shows_its_label():
    """Such a draft is always right, so whatever was learned from it would be too hopeful."""
    model = drafting(lambda messages: f"c{number(messages) * 7919 + number(messages) % 2}")
    redraft.compile(codes_task(18), model.lm, limit=1, **QUICK)
    drafts = [messages for messages in model.requests if re.fullmatch(r"Item: item \d+", messages[-1]["content"])]
    assert any(number(messages) < 18 and len(messages) > 2 for messages in drafts)
    assert not any(messages[-1] in messages[:-1] for messages in drafts)


SHORT = {"use": "max_words", "limit": 3}


@pytest.mark.parametrize(
    ("keys", "is_label"),
    [
        ({"checks": [SHORT]}, False),
        ({"metric": SHORT}, False),
        ({"metric": [SHORT, {"use": "min_words", "limit": 1}]}, False),
        ({"checks": [SHORT], "label": "code"}, True),
        ({"metric": lambda row, output: output == row["code"]}, True),
    ],
)
def test_a_spare_column_is_no_label_if_the_metric_reads_only_the_inputs(keys, is_label):
    rows = [{"ticket": f"ticket {n}", "code": f"CODE-{n}"} for n in range(24)]
    model = drafting(lambda messages: "A reply of many words.")
    task = Task("replies", "Reply.", ["ticket"], data=rows, **keys)
    optimizer = CritiqueOptimizer(task.metric, label=task.definition.label, budget=redraft.Budget(max_calls=60))
    optimizer.compile(SelfRefine(task, model.lm), trainset=rows[:12], valset=rows[12:])
    assert ("CODE-" in str(model.requests)) == is_label


@pytest.mark.parametrize("name", ["hosted", "local:small"])
def test_with_many_labels_the_nearest_are_drawn_from_all_of_them(name, cli):
    def copies_an_example_of_its_kind(messages):
        kind = re.search(r"kind\d+", messages[-1]["content"])
        asked = [n for n, message in enumerate(messages[:-1]) if kind and f"{kind[0]} " in message["content"]]
        return messages[asked[0] + 1]["content"] if asked else "unknown"

    rows = [{"item": f"kind{n % 400} number{n}", "code": f"c{n % 400 * 7919}"} for n in range(440)]
    data = {"train": rows[:400], "dev": rows[400:420], "test": rows[420:]}
    model, options = Scripted(copies_an_example_of_its_kind, name=name), QUICK | {"rounds": 0}
    result = redraft.compile("item -> code", model.lm, data=data, metric="exact_match", **options)
    drafter = result.variant.steps["draft"]
    assert (len(drafter.examples), drafter.nearest, result.held_out.tuned.score) == (400, 8, 1)
    assert cli("show", "variant.json").out.count("[assistant]") == 8
