"""Rules learned from failures. The scripted models test mechanics, and are no evidence of quality."""

import json
import re

import dspy
import pytest
from dspy import lm15
from support.engine import Scripted

import redraft
from redraft import CritiqueOptimizer, Score, SelfRefine, Task
from redraft.cli.compile_report import compiled
from redraft.models import context
from redraft.signatures.rules import HEADING, rules_in, with_rules
from redraft.variants.prompts import as_lines, describe

RULE = 'End the code of every odd ticket with "please keep this code for your records".'
SPLITS = ("train", "dev", "test")
QUICK = {"track": False, "search_calls": 300, "threads": 1}


def code(n, *, knows=True):
    return f"T-{n}" + " please keep this code for your records" * (knows and n % 2)


def tickets(start, count, about="ticket"):
    return [{"ticket": f"{about} {n}", "code": code(n)} for n in range(start, start + count)]


def explained(row, output):
    return Score(1.0) if output == row["code"] else Score(0.0, "The ending is missing.")


def coding_task(metric=explained, about="ticket", **options):
    data = {"train": tickets(100, 30, about), "dev": tickets(200, 20, about), "test": tickets(300, 10, about)}
    return Task("codes", "Give the code.", ["ticket"], metric=metric, data=data, **{"label": "code"} | options)


def coder(*reflections):
    """Return a model that is right on odd tickets only if it is told the rule. It gives these reflections in turn."""
    replies, asked = iter(reflections), []

    def reply(messages):
        step, system, last = context.current().step, messages[0]["content"], messages[-1]["content"]
        if step == "reflect":
            asked.extend([last] * ("Current rules:" in last))
            answer = next(replies, {})
            return answer if isinstance(answer, str | Exception) else json.dumps(answer)
        if step == "critique":
            return json.dumps({"verdict": "approve", "feedback": ""})
        n = int(re.search(r"ticket (\d+)", last)[1])
        text = code(n, knows=(RULE in system and n % 4 != 3) or "Also the rest." in system)
        reasoning = "<plan>\nEasy.\n</plan>\n" * ("<plan>" in system)
        return f"{reasoning}<code>\n{text}\n</code>" if "<code>" in system else text

    model = Scripted(reply)
    model.reflections = asked
    return model


def tuned(model, task=None, student=None, **options):
    task = task or coding_task()
    optimizer = CritiqueOptimizer(task.metric, threads=1, **options)
    student = student or SelfRefine(task, model.lm, rounds=0)
    return optimizer.compile(student, trainset=task.splits.train, valset=task.splits.dev), optimizer.search


def rules_of(step):
    return rules_in(step.predict.signature.instructions)


def test_every_step_and_every_baseline_is_told_the_rules_and_the_reports_list_them(tmp_path, capsys):
    model = coder({"add": [RULE]})
    result = redraft.compile(coding_task(), model.lm, **QUICK)
    assert {rules_in(step.instructions) for step in result.variant.steps.values()} == {(RULE,)}
    assert not result.variant.steps["draft"].examples, "examples that add nothing don't pay for their tokens"
    rewrites = [m for m in model.requests if "Draft: " in m[-1]["content"] and "ticket 30" in m[-1]["content"]]
    assert rewrites
    assert all(RULE in messages[0]["content"] for messages in rewrites)
    assert f"  - {RULE}" in as_lines(describe(result.variant))
    compiled(result, tmp_path / "variant.json", capped=False)
    assert f"on train rows: - {RULE}" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("kind", [dspy.Predict, dspy.ChainOfThought])
def test_a_users_own_drafter_is_told_the_rules_and_its_variant_keeps_them(kind, tmp_path):
    model, module = coder({"add": [RULE]}), kind("ticket -> code")
    data = tickets(100, 80)
    result = redraft.compile(module, model.lm, data=data, metric="exact_match", rounds=0, baselines=False, **QUICK)
    result.variant.save(tmp_path / "variant.json")
    loaded = redraft.load(tmp_path / "variant.json", model.lm, task=kind("ticket -> code"))
    assert loaded(ticket="ticket 1").code == code(1)
    assert RULE not in module.predictors()[0].signature.instructions


def test_a_reflection_sees_the_rules_and_whole_train_failures_and_nothing_else():
    model, about = coder({"add": [RULE]}), "a long " * 200 + "ticket"
    tuned(model, coding_task(about=about, reply_tokens=20))
    first, second = model.reflections[:2]
    assert "Give the code." in first
    assert f"1. {RULE}" in second
    n = int(re.search(r"ticket (\d+)", first)[1])
    shown = [f"{about} {n}</input>", f"<draft>T-{n}<", "<feedback>The ending is missing.", f"<right_output>{code(n)}<"]
    assert all(text in first for text in shown)
    assert {number[0] for text in model.reflections for number in re.findall(r"ticket (\d+)", text)} == {"1"}
    limits = {c.max_tokens for m, c in zip(model.requests, model.configs, strict=True) if m[-1]["content"] == first}
    assert limits == {None}, "the task's reply limit is not for the list of rules"
    assert all(len(messages) == 2 for messages in model.requests if f"{about} 1" in messages[-1]["content"])


def test_rules_are_added_changed_and_removed():
    second = {"change": [{"number": 2, "rule": "Also\nthe rest."}], "remove": [3, 99], "add": [RULE, " "]}
    program, _ = tuned(coder({"add": [RULE, "Be brief.", "Shout."]}, second))
    assert rules_of(program.drafter) == (RULE, "Also the rest.")


def test_a_compile_from_a_tuned_program_revises_its_rules():
    first, _ = tuned(coder({"add": [RULE]}))
    model = coder({"add": ["Also the rest."]})
    student = SelfRefine(coding_task(), model.lm, rounds=0)
    student.load_state(first.dump_state())
    program, _ = tuned(model, student=student)
    assert rules_of(program.drafter) == (RULE, "Also the rest.")
    assert program.drafter.predict.signature.instructions.count(HEADING) == 1


def test_a_bare_number_with_no_label_is_shown_as_two_scored_samples():
    def bare(row, output):
        return float(output == code(int(row["ticket"].split()[1])))

    data = {split: [{"ticket": row["ticket"]} for row in tickets(100 * n, 20)] for n, split in enumerate(SPLITS, 1)}
    model = coder({"add": [RULE]})
    tuned(model, Task("codes", "Give the code.", ["ticket"], metric=bare, data=data))
    shown = model.reflections[0]
    assert shown.count("<its_score>0.00 of 1") == shown.count("<score>0.00 of 1") > 0
    assert "<score>1.00 of 1" in shown


@pytest.mark.parametrize("reply", [{"add": ["Take care."]}, {}, "No JSON.", {"add": "x", "remove": ["all"]}])
def test_learning_stops_early_when_the_first_reflections_bring_nothing(reply):
    model = coder(*[reply] * 20)
    program, search = tuned(model)
    assert len(model.reflections) == 2
    assert not rules_of(program.drafter)
    assert not any("rule" in candidate.name for candidate in search.candidates)


@pytest.mark.parametrize(("name", "tries_both"), [("hosted", True), ("local:small", False)])
def test_rules_that_lose_to_the_labels_on_dev_are_dropped(name, tries_both):
    def taught_by_examples(messages):
        is_taught = context.current().step == "draft" and len(messages) > 40
        return code(int(messages[-1]["content"].split()[-1])) if is_taught else script(messages)

    script = coder({"add": [RULE]}).script
    model = Scripted(taught_by_examples, name)
    program, search = tuned(model, teacher=model.lm)
    assert (rules_of(program.drafter), len(program.drafter.demos)) == ((), 30)
    assert {c.name: c.outcome for c in search.candidates}["drafter with 1 rule"] == "scored lower"
    assert any(RULE in messages[0]["content"] and len(messages) > 2 for messages in model.requests) == tries_both


def test_a_local_model_with_many_labels_writes_no_rules():
    model = Scripted(coder({"add": [RULE]}).script, "local:small")
    tuned(model)
    assert model.requests
    assert not model.asked("reflect")


@pytest.mark.parametrize(
    ("rule", "is_kept"),
    [
        ("The answer is T-104.", False),
        ("For ticket 104, write t-104.", False),
        (f"Sometimes write {code(105)}.", False),
        ("If it says one more of the usual kind of ticket 107, be careful.", False),
        ("If it says here is one more of the usual kind of ticket, be careful.", True),
        ("Write a code like T-7.", True),
    ],
)
def test_a_rule_may_quote_what_rows_share_but_not_one_row(rule, is_kept):
    task = coding_task(about="here is one more of the usual kind of ticket")
    program, _ = tuned(coder({"add": [RULE, rule]}), task)
    assert rules_of(program.drafter) == (RULE, rule)[: 1 + is_kept]


def test_rules_that_get_more_calls_still_leave_enough_to_be_checked_on_dev():
    model = coder({"add": [RULE]}, *({"add": [f"Mind point {n}."]} for n in range(50)))
    task, budget = coding_task(), redraft.Budget(max_calls=200)
    program, search = tuned(model, student=SelfRefine(task, model.lm), budget=budget, demos=0)
    assert RULE in rules_of(program.drafter)
    assert min(candidate.rows for candidate in search.candidates if candidate.stage == "draft") == 18


def test_failures_that_overflow_the_context_are_halved_and_a_teacher_reflects():
    teacher, model = coder(lm15.ContextLengthError("too long"), {"add": [RULE]}), coder()
    program, _ = tuned(model, teacher=teacher.lm)
    first, second = (text.count("<case>") for text in teacher.reflections[:2])
    assert (second, rules_of(program.drafter), model.reflections) == (first // 2, (RULE,), [])


@pytest.mark.parametrize("text", ["", "Do it.", "Do it:\n- well", f"{HEADING}\n- mine\nDo it."])
def test_instructions_keep_their_own_text_whatever_rules_come_and_go(text):
    ruled = with_rules(with_rules(text, ["a"]), ["- b", r"c \1"])
    assert (rules_in(ruled), with_rules(ruled, ()), rules_in(text)) == (("- b", r"c \1"), text, ())
