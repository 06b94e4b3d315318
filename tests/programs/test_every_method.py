"""One contract for all methods."""

import asyncio
import re
import threading

import dspy
import pytest
from support.engine import Scripted
from support.files import write_task
from support.writer import concepts_task, rows, step_of, writer

import redraft
import redraft.testing
from redraft import Budget, InputError
from redraft.programs.registry import METHODS
from redraft.tasks.task import built_in_tasks

CASES = [
    *((name, {}) for name in METHODS),
    *((name, {"feedback": "self"}) for name in ("best-of-n", "adaptive", "reflexion", "critic")),
    *((name, {"feedback": "checks"}) for name in ("mctsr", "magicore")),
    *(("cove", {"form": form}) for form in ("joint", "two-step", "factor-revise")),
    ("critic", {"self_refine_rounds": 1, "tools": "calculator"}),
]
every_method = pytest.mark.parametrize(("method", "settings"), CASES, ids=str)
# The scripted drafter leaves some of these out.
CONCEPTS = next(
    row["concepts"]
    for row in rows(9)
    if row["concepts"][2] not in writer([{"content": ""}, {"content": f"Concepts: {', '.join(row['concepts'])}"}])
)


def build(method, settings, model, task=None):
    return redraft.load(task or concepts_task(), model.lm, method=method, **settings)


for number, (method, settings) in enumerate(CASES):
    name = f"TestContract_{number}_{method}"
    globals()[name] = type(name, (redraft.testing.Contract,), {"method": method, "settings": settings})


@every_method
def test_it_reads_a_models_usual_replies_within_sixteen_calls(method, settings):
    report = redraft.evaluate(concepts_task(), Scripted().lm, method=method, limit=4, **settings)
    program = build(method, settings, Scripted())
    assert report.errors == report.bad_replies == 0
    assert 0 < max(row.usage.calls for row in report.rows) <= program.most_calls <= 16
    assert len(program.predictors()) == len(program.steps)


@pytest.mark.parametrize("method", METHODS)
def test_it_runs_on_every_built_in_task(method):
    def anything(messages):
        return (
            writer([messages[0], {"content": f"Concepts: a\n{messages[-1]['content']}"}])
            if "JSON" in messages[0]["content"]
            else "7?"
        )

    for name in built_in_tasks():
        task = redraft.Task.load(name)
        program = redraft.load(
            task, Scripted(anything).lm, method=method, **({} if method == "draft" else {"rounds": 1})
        )
        assert program.run(program.spec.inputs_of(task.splits.dev[0])).output


@pytest.mark.parametrize("method", ["adaptive", "reflexion", "critic", "mctsr", "magicore"])
def test_a_method_takes_the_critic_that_was_tuned_in_plain_self_refine(method):
    model, task = Scripted(), concepts_task()
    student = redraft.load(task, model.lm, method=method, feedback="self", rounds=1)
    optimizer = redraft.CritiqueOptimizer(task.metric, budget=Budget(max_calls=400))
    tuned = optimizer.compile(student, trainset=task.splits.train, valset=task.splits.dev[:8])
    model.requests.clear()
    assert type(tuned) is type(student)
    assert not student.critic.predict.demos
    assert any(CONCEPTS[2] in attempt.text for attempt in tuned(concepts=CONCEPTS).attempts)
    taught = {any('"Missing' in m["content"] for m in asked[2::2]) for asked in model.asked("critique")}
    assert taught == {True}
    assert any(c.examples for c in optimizer.search.candidates if c.stage == "critique" and c.outcome == "chosen")


def test_the_optimizer_gives_coves_planner_the_plans_that_helped():
    def needs_teaching(messages):
        untaught = step_of(messages) == "plan" and len(messages) == 2 and "Known fault" not in messages[-1]["content"]
        return (
            "Where is the cat?"
            if untaught
            else "Yes."
            if "the cat" in messages[-1]["content"][-9:]
            else writer(messages)
        )

    result = redraft.compile(concepts_task(), Scripted(needs_teaching).lm, method="cove", track=False, baselines=False)
    plans = [example.fields["to_answer"] for example in result.variant.steps["critique"].examples]
    assert plans
    assert all(re.fullmatch(r"Where is the (?!cat)\w+\?", plan) for plan in plans)
    assert result.held_out.gain.mean > 0


@pytest.mark.parametrize("method", ["self-consistency", "debate", "magicore"])
def test_independent_calls_run_together_and_within_the_jobs_threads(method):
    together = threading.Barrier(3, timeout=20)

    def waits(messages):
        if step_of(messages) == "draft":
            together.wait()
        return writer(messages)

    size = {"agents" if method == "debate" else "samples": 3}
    assert redraft.evaluate(concepts_task(), Scripted(waits).lm, method=method, limit=1, **size).errors == 0
    alone = threading.Lock()

    def refuses_company(messages):
        assert alone.acquire(blocking=False)
        threading.Event().wait(0.005)
        alone.release()
        return writer(messages)

    assert (
        redraft.evaluate(concepts_task(), Scripted(refuses_company).lm, method=method, limit=1, threads=1).errors == 0
    )


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("debate", {"agents": 0}, "agents"),
        ("debate", {"models": "a/b,c/d,e/f", "agents": 2}, "need as many agents"),
        ("critic", {"documents": "nowhere"}, "folder nowhere does not exist"),
        ("critic", {"tools": "search"}, "Add documents"),
        ("critic", {"tools": [], "feedback": "self"}, "something to check with"),
        ("reflexion", {"memory": "none.jsonl"}, "does not exist"),
        ("reflexion", {"learn": True}, "needs a memory file"),
        ("adaptive", {"signal": "checks", "feedback": "self"}, "needs .*checks"),
        ("best-of-n", {"sample": 3}, "Did you mean 'samples'"),
        ("mcts", {}, "Did you mean 'mctsr'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_any_call(method, settings, message):
    with pytest.raises(InputError, match=message):
        build(method, settings, Scripted([]))


def test_auto_races_every_method_under_one_cap_and_one_cost_per_input():
    model = Scripted()
    options = {"calls_per_input": 9, "budget": Budget(max_calls=900), "track": False, "baselines": False}
    result = redraft.compile(concepts_task(dev=8), model.lm, method="auto", **options)
    raced = {c.name: c for c in result.search.candidates if c.stage == "method"}
    assert raced.keys() == METHODS.keys() - {"magicore", "draft"}  # Its least is two chains of five calls.
    assert any(note.endswith("were skipped: magicore.") for note in result.search.notes)
    assert max(c.score for c in result.search.candidates if c.stage == "final" and c.outcome == "chosen") == 1
    assert result.program.most_calls <= 9 >= max(c.calls_per_row for c in raced.values())
    assert result.held_out.gain.mean > 0
    assert len(model.requests) <= 900


def test_run_draws_a_tree_as_a_tree_and_a_variant_takes_another_method(cli, server):
    out = cli("run", write_task(), "--input", f"concepts={','.join(CONCEPTS)}", "--method", "mctsr", *server.flags).out
    assert re.search(r"(?s)── #1.*\n│ +[├└]── #3.*\n└── #2, dummy root", out)
    cli("compile", write_task(), *server.flags, "--no-track", "--no-baselines")
    server.bodies.clear()
    assert cli("eval", "variant.json", "--method", "magicore", "--set", "samples=2", *server.flags).status == 0
    assert {len(messages) > 2 for messages in server.requests if step_of(messages) == "critique"} == {True}


def test_a_program_inside_a_users_module_is_saved_with_its_tuned_prompts_and_depth():
    class Pipeline(dspy.Module):
        def __init__(self, loop):
            self.loop = loop

        async def aforward(self, concepts):
            return dspy.Prediction(text=(await self.loop.acall(concepts=concepts)).output)

    task = concepts_task()
    tuned = redraft.compile(task, Scripted().lm, rounds=2, track=False, baselines=False).program
    Pipeline(tuned).save("pipeline.json")
    fresh = Pipeline(redraft.SelfRefine(task, Scripted().lm))
    fresh.load("pipeline.json")
    assert fresh.loop.settings == tuned.settings != redraft.SelfRefine(task).settings
    assert all(concept in asyncio.run(fresh.acall(concepts=CONCEPTS)).text for concept in CONCEPTS)
