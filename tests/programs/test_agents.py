"""A user's agent as the drafter: its tools run, are shared and are shown to the critic, however it is called."""

import asyncio
import re
import threading
from collections import Counter

import dspy
import pytest
from dspy.streaming import StreamListener, StreamResponse
from support.agents import APPROVE, REVISE, tagged, tool_call
from support.engine import Scripted

import redraft
from redraft import SelfRefine
from redraft.models import context


def clerk(messages):
    """Looks up the stock, and submits what the tool said. Its critic and refiner believe only a tool's result."""
    step, said = context.current().step, str(messages[1:])
    if step == "critique":
        return APPROVE if "returned" in messages[-1]["content"] else REVISE
    if step == "refine":
        return (re.findall(r"returned: (\d+)", said) or ["unknown"])[-1]
    if "Turn 1 " in messages[-1]["content"]:
        return tool_call("stock", item=re.findall(r"item-\w+", said)[-1])
    return tool_call("submit", answer=(re.findall(r"(\d+) left", said) or ["unknown"])[-1])


class Shop:
    def __init__(self):
        self.left, self.asked, self.lock = 12, Counter(), threading.Lock()

    def stock(self, item: str) -> str:
        self.asked[item] += 1
        return f"{self.left} left"


class AsyncShop(Shop):
    async def stock(self, item: str) -> str:
        await asyncio.sleep(0)
        return super().stock(item)


class UnlockedShop(Shop):
    def __init__(self):
        super().__init__()
        del self.lock


def agent(shop):
    return dspy.ReAct("question -> answer", tools=[shop.stock], max_iters=3)


class OnlyAsync(dspy.Module):
    def __init__(self, inner):
        self.inner = inner

    async def aforward(self, question):
        first, _ = await asyncio.gather(self.inner.acall(question=question), asyncio.sleep(0))
        return first


class OnlySync(dspy.Module):
    def __init__(self, inner):
        self.inner = inner

    def forward(self, question):
        return self.inner(question=question)


class Either(OnlySync, OnlyAsync):
    pass


async def blocking_call(program, **inputs):
    """A plain call while an event loop runs, as in a notebook."""
    return program(**inputs)


CALLS = {
    "call": lambda program, **inputs: program(**inputs),
    "acall": lambda program, **inputs: asyncio.run(program.acall(**inputs)),
    "notebook": lambda program, **inputs: asyncio.run(blocking_call(program, **inputs)),
}


@pytest.mark.parametrize("how", CALLS)
@pytest.mark.parametrize("wrap", [lambda module: module, OnlyAsync, OnlySync])
@pytest.mark.parametrize("shop", [Shop, AsyncShop])
def test_an_agents_tools_run_whether_or_not_it_is_awaited(shop, wrap, how):
    program = SelfRefine(wrap(agent(shop())), Scripted(clerk).lm, rounds=0)
    assert CALLS[how](program, question="How many of item-a?").answer == "12"


def test_an_async_tool_runs_on_the_callers_event_loop():
    async def ask():
        ready = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().call_later(0.05, ready.set_result, "7 left")

        async def stock(item: str) -> str:
            return await ready

        program = SelfRefine(dspy.ReAct("question -> answer", tools=[stock]), Scripted(clerk).lm, rounds=0)
        return await program.acall(question="item-a?")

    assert asyncio.run(ask()).answer == "7"


def test_a_module_with_only_aforward_runs_again_and_again_on_a_hosted_model(serve):
    model = dspy.LM("hosted_vllm/small", api_base=serve(lambda messages: tagged(answer="Paris")).url)
    program = SelfRefine(OnlyAsync(dspy.Predict("question -> answer")), model, rounds=0)
    assert [CALLS[how](program, question=how).answer for how in (*CALLS, "call")] == ["Paris"] * 4


def test_an_inherited_aforward_never_replaces_a_subclasss_forward():
    class Loud(dspy.Predict):
        def forward(self, **inputs):
            return dspy.Prediction(answer=super().forward(**inputs).answer.upper())

    program = SelfRefine(Loud("question -> answer"), Scripted([tagged(answer="Paris")]).lm, rounds=0)
    assert asyncio.run(program.acall(question="Capital?")).answer == "PARIS"


class Direct(dspy.Module):
    """Holds its data and its tool itself, with no `dspy.Tool`."""

    def __init__(self, shop, notes):
        self.shop, self.notes, self.say = shop, notes, dspy.Predict("question -> answer")

    def forward(self, question):
        self.notes.append(question)
        return dspy.Prediction(answer=self.shop.stock(question).split()[0])


@pytest.mark.parametrize("shop", [Shop, UnlockedShop, AsyncShop])
def test_a_tools_object_is_shared_by_every_copy_of_a_program(shop):
    shop = shop()
    program = SelfRefine(agent(shop), Scripted(clerk).lm, rounds=0).with_settings().deepcopy()
    shop.left = 5
    assert program(question="item-a?").answer == "5"
    assert shop.asked == {"item-a": 1}


def test_what_a_module_holds_is_shared_and_its_prompts_are_not():
    shop, notes = UnlockedShop(), []
    module = Direct(shop, notes)
    program = SelfRefine(module, Scripted().lm, rounds=0).deepcopy()
    shop.left, program.drafter.module.say.demos = 3, [{"question": "a", "answer": "b"}]
    assert (program(question="pens").answer, notes, module.say.demos) == ("3", ["pens"], [])


def test_the_critic_and_the_refiner_see_the_tools_results():
    model = Scripted(clerk)
    prediction = SelfRefine(agent(Shop()), model.lm)(question="item-a?")
    assert (prediction.answer, prediction.stop_reason) == ("12", "approved")
    assert 'stock(item="item-a") returned: 12 left' in model.requests[-1][-1]["content"]
    assert "submit" not in str(model.requests[-1])


@pytest.mark.parametrize("settings", [{"ask_critic": False}, {}, {"method": "reflexion"}, {"repair": "improve"}])
def test_every_rewrite_and_every_later_critique_sees_the_tools_results(settings):
    model, never = Scripted(clerk), lambda inputs, text: redraft.Score(0, "Try again.")
    prediction = redraft.load(agent(Shop()), model.lm, checks=[never], **settings)(question="item-a?")
    assert {attempt.text for attempt in prediction.attempts} == {"12"}
    assert len(prediction.attempts) > 1


def test_an_agent_that_never_submits_loses_its_row_and_not_the_job():
    model = Scripted(lambda messages: tool_call("stock", item="a") if "item-b" in str(messages) else clerk(messages))
    rows = [{"question": f"item-{name}?", "answer": "12"} for name in "ab"]
    report = redraft.evaluate(agent(Shop()), model.lm, data=rows, metric="exact_match")
    assert [row.score for row in report.rows] == [1, 0]


ROWS = [{"question": f"How many of item-{n}?", "answer": "12" if n % 2 else "13"} for n in range(30)]


@pytest.mark.parametrize("shop", [Shop, AsyncShop])
def test_a_compile_runs_each_distinct_tool_call_once_and_says_so_first(shop, caplog):
    shop, said_by_first_call = shop(), []

    def watched(messages):
        said_by_first_call.append(caplog.text)
        return clerk(messages)

    result = redraft.compile(agent(shop), Scripted(watched).lm, data=ROWS, metric="exact_match", track=False)
    assert set(shop.asked.values()) == {1}
    assert "will run your tools (stock)" in said_by_first_call[0]
    assert caplog.text.count("will run your tools") == 1
    shop.left = 4
    assert result.program(question=ROWS[0]["question"]).attempts[0].text == "4"


@pytest.mark.parametrize("wrap", [OnlySync, OnlyAsync])
def test_an_agent_inside_a_pipeline_is_compiled_with_each_tool_call_run_once_and_is_awaited(wrap):
    shop, model = AsyncShop(), Scripted(clerk)
    options = {"data": ROWS, "metric": "exact_match", "track": False, "search_calls": 90, "baselines": False}
    result = redraft.compile(wrap(SelfRefine(agent(shop))), model.lm, **options)
    assert set(shop.asked.values()) == {1}
    loaded = redraft.load(result.variant, model.lm, task=wrap(SelfRefine(agent(shop))))
    shop.left = 2
    assert CALLS["acall" if wrap is OnlyAsync else "call"](loaded, question="item-a?").answer == "2"


def test_modules_that_block_do_not_hold_up_each_other_under_acall():
    both = threading.Barrier(2, timeout=20)

    class Retrieves(OnlySync):
        def forward(self, question):
            both.wait()
            return self.inner(question=question)

    async def ask_twice():
        return await asyncio.gather(*(program.acall(question=question) for question in "ab"))

    program = SelfRefine(Retrieves(dspy.Predict("question -> answer")), Scripted(corrects).lm)
    assert [prediction.answer for prediction in asyncio.run(ask_twice())] == ["Paris", "Paris"]


def test_an_agent_is_saved_whole_with_its_tools(tmp_path):
    def stock(item: str) -> str:
        return "9 left"

    SelfRefine(dspy.ReAct("question -> answer", tools=[stock])).save(tmp_path / "whole", save_program=True)
    with dspy.context(lm=Scripted(clerk).lm):
        assert dspy.load(tmp_path / "whole", allow_pickle=True)(question="item-a?").answer == "9"


def test_a_run_that_repeats_a_tool_call_sees_its_own_writes_during_a_compile():
    stock, seen = Counter(), set()

    def count(item: str) -> int:
        return stock[item]

    class Restock(dspy.Module):
        def __init__(self):
            self.count, self.say = dspy.Tool(count), dspy.Predict("question -> answer")

        def forward(self, question):
            before = self.count(item=question)
            stock[question] += 1
            seen.add((before, self.count(item=question)))
            return self.say(question=question)

    model = Scripted(lambda messages: tagged(answer="12") if context.current().step == "draft" else APPROVE)
    redraft.compile(Restock(), model.lm, data=ROWS, metric="exact_match", track=False, search_calls=40, threads=1)
    assert seen == {(0, 1)}


def test_an_agents_bootstrapped_examples_are_loaded_as_they_were_tested():
    model, rows = Scripted(clerk), [dspy.Example(row).with_inputs("question") for row in ROWS]
    with dspy.context(lm=model.lm):
        tuned = dspy.BootstrapFewShot(max_labeled_demos=0).compile(agent(UnlockedShop()), trainset=rows[:4])
    result = redraft.compile(tuned, model.lm, data=ROWS[4:], metric="exact_match", track=False, search_calls=60)
    sent = []
    for program in (result.program, redraft.load(result.variant, model.lm, task=agent(Shop()))):
        model.requests.clear()
        program(question="item-a?")
        sent.append(model.requests[:])
    assert len(sent[0][0]) > 2
    assert sent[0] == sent[1]


def corrects(messages):
    step, last = context.current().step, messages[-1]["content"]
    if step == "critique":
        return APPROVE if "Draft: Paris" in last else REVISE
    asked = {name: text for name, text in {"plan": "Hm.", "answer": "Lyon"}.items() if f"<{name}>" in last}
    return "Paris" if step == "refine" else tagged(**asked) or "Lyon"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        lambda: SelfRefine(dspy.Predict("question -> answer")),
        lambda: SelfRefine(dspy.ChainOfThought("question -> answer")),
        lambda: SelfRefine("question -> answer"),
        lambda: Either(SelfRefine(dspy.Predict("question -> answer"))),
    ],
)
def test_a_stream_listener_gets_the_refined_field_and_never_a_draft(build, is_async):
    async def stream():
        streamed = dspy.streamify(build(), stream_listeners=[StreamListener("answer")], is_async_program=is_async)
        return [item async for item in streamed(question="Capital?")]

    with dspy.context(lm=Scripted(corrects).lm):
        *items, prediction = asyncio.run(stream())
    chunks = [item for item in items if isinstance(item, StreamResponse)]
    assert [(one.signature_field_name, one.chunk, one.is_last_chunk) for one in chunks] == [("answer", "Paris", True)]
    assert prediction.answer == "Paris"
