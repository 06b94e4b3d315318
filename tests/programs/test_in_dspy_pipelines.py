"""SelfRefine among DSPy's own calls."""

import asyncio
import json
import pickle
import threading
from typing import Literal

import dspy
import pydantic
import pytest
from dspy.utils.callback import BaseCallback
from support.engine import Scripted

import redraft
from redraft import InputError, SelfRefine
from redraft.models import context

PIXEL = "data:image/png;base64,"
PIXEL += "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
REVISE, APPROVE = '{"verdict": "revise", "feedback": "Count again."}', '{"verdict": "approve", "feedback": ""}'


class Look(dspy.Signature):
    """Count the animals."""

    photo: dspy.Image = dspy.InputField()
    note: str = dspy.InputField(default="none given")
    count: int = dspy.OutputField(desc="how many there are")
    kind: Literal["cat", "dog"] = dspy.OutputField()


def looker(messages):
    step, last = context.current().step, str(messages[-1]["content"])
    if step == "draft":
        return "<plan>I see one.</plan><count>1</count><kind>cat</kind>"
    if step == "critique":
        return APPROVE if '"count": 2' in last else REVISE
    return '{"count": 2, "kind": "cat"}'


def answerer(messages):
    step, last = context.current().step, messages[-1]["content"]
    return {"draft": "Lyon", "refine": "Paris"}.get(step) or (APPROVE if "Draft: Paris" in last else REVISE)


def test_a_chain_of_thought_with_an_image_and_two_typed_outputs_is_evaluated_streamed_saved_and_loaded():
    model, program = Scripted(looker), SelfRefine(dspy.ChainOfThought(Look))
    example = dspy.Example(photo=dspy.Image(PIXEL), count=2).with_inputs("photo")

    async def streamed():
        return [item async for item in dspy.streamify(program)(photo=example.photo)]

    with dspy.context(lm=model.lm):
        assert dspy.Evaluate(devset=[example], metric=lambda e, p: e.count == p.count)(program).score == 100
        *messages, prediction = asyncio.run(streamed())
    assert isinstance(prediction, dspy.Prediction)
    assert (prediction.count, prediction.kind, prediction.reasoning) == (2, "cat", "I see one.")
    assert [m.message.split()[0] for m in messages if hasattr(m, "message")] == ["Attempt", "Critique"] * 2
    for request in model.requests:
        parts = request[-1]["content"]
        assert [part["image_url"]["url"] for part in parts if part["type"] == "image_url"] == [PIXEL]
        assert "none given" in str(parts)
        assert not any("base64" in part.get("text", "") for part in parts)
    tuned = program.with_settings(rounds=1, repair="hint")
    tuned.critic.predict.demos = [tuned.critic.example(example.inputs(), "{}", redraft.Critique(verdict="approve"))]
    tuned.save("look.json")
    program.load("look.json")
    assert program.settings == tuned.settings
    asked = [loop.critic.messages(example.inputs(), draft="x") for loop in (program, tuned)]
    assert asked[0] == asked[1]
    assert PIXEL in [part.get("image_url", {}).get("url") for part in asked[0][1]["content"]]


def test_a_string_signature_gives_its_own_field_to_dspys_metrics_and_batch():
    program = SelfRefine("question -> answer", Scripted(answerer).lm)
    examples = [dspy.Example(question=f"Capital {n}?", answer="Paris").with_inputs("question") for n in range(3)]
    predictions = program.batch(examples, disable_progress_bar=True)
    assert all(map(dspy.evaluate.answer_exact_match, examples, predictions))
    assert (predictions[0].toDict(), predictions[0]["answer"]) == ({"answer": "Paris"}, "Paris")
    assert [attempt.text for attempt in predictions[0].attempts] == ["Lyon", "Paris"]


def test_passages_are_numbered_an_empty_list_is_taken_and_history_is_turns():
    model = Scripted(answerer)
    program = SelfRefine("history: dspy.History, passages: list[str], question -> answer", model.lm)
    history = dspy.History(messages=[{"question": "Where am I?", "answer": "In France."}])
    program(history=history, passages=["It has a tower, of iron.", "It is large."], question="Capital?")
    assert [m["content"] for m in model.requests[0][1:]] == [
        "Question: Where am I?",
        "In France.",
        "Passages:\n[1] It has a tower, of iron.\n[2] It is large.\nQuestion: Capital?",
    ]
    assert "In France." in model.requests[1][-1]["content"]
    assert program(history=dspy.History(messages=[]), passages=[], question="Capital?").answer == "Paris"


def test_an_output_with_a_default_may_be_left_out():
    class Sort(dspy.Signature):
        text: str = dspy.InputField()
        queue: Literal["billing", "repair"] = dspy.OutputField()
        urgent: bool = dspy.OutputField(default=False)

    prediction = SelfRefine(Sort, Scripted(['{"queue": "repair"}', APPROVE]).lm)(text="It broke.")
    assert prediction.toDict() == {"queue": "repair", "urgent": False}


def test_the_configured_adapter_is_used():
    replies = ['{"answer": "Paris"}', APPROVE]
    model = Scripted(replies)
    with dspy.context(lm=model.lm, adapter=dspy.JSONAdapter()):
        prediction = SelfRefine("question -> answer")(question="Capital?")
    assert (prediction.answer, prediction.stop_reason) == ("Paris", "approved")
    assert all("[[ ## question ## ]]" in request[-1]["content"] for request in model.requests)


def test_set_lm_on_a_copy_moves_every_step_and_leaves_the_original():
    first, second = Scripted(answerer), Scripted(answerer, name="second")
    program = SelfRefine("question -> answer", first.lm)
    moved = program.deepcopy()
    moved.set_lm(second.lm)
    assert moved(question="a").answer == program(question="b").answer
    assert len(first.requests) == len(second.requests) == 4


def test_callbacks_and_usage_tracking_see_every_call():
    class Count(BaseCallback):
        calls = 0

        def on_lm_start(self, **_):
            self.calls += 1

    counter = Count()
    with dspy.context(lm=Scripted(answerer).lm, callbacks=[counter], track_usage=True):
        prediction = SelfRefine("question -> answer")(question="Capital?")
    assert counter.calls == prediction.usage.calls == 4
    assert sum(usage["total_tokens"] for usage in prediction.get_lm_usage().values()) == prediction.usage.tokens


def test_a_cancelled_call_makes_no_further_request():
    reached, released = threading.Event(), threading.Event()

    def stalls(messages):
        reached.set()
        released.wait(20)
        return answerer(messages)

    async def cancel():
        call = asyncio.create_task(SelfRefine("question -> answer", model.lm).acall(question="Capital?"))
        await asyncio.to_thread(reached.wait, 20)
        call.cancel()
        released.set()
        with pytest.raises(asyncio.CancelledError):
            await call

    model = Scripted(stalls)
    asyncio.run(cancel())
    assert len(model.requests) == 1


def test_switching_to_the_checks_runs_them():
    task = redraft.Task.from_signature(
        "question -> answer", checks=[lambda inputs, text: text == "Paris"], feedback="self"
    )
    program = SelfRefine(task, Scripted(answerer).lm).with_settings(feedback="checks")
    assert program(question="Capital?").stop_reason == "checks_passed"


def test_a_task_from_a_chain_of_thought_has_its_signatures_name():
    assert redraft.Task.from_signature(dspy.ChainOfThought(Look)).name == "Look"


@pytest.mark.parametrize(
    ("repair", "step", "sees_draft", "sees_feedback"),
    [("rewrite", "refine", True, True), ("hint", "draft", False, True), ("resample", "draft", False, False)],
)
def test_what_each_repair_is_shown(repair, step, sees_draft, sees_feedback):
    model, check = Scripted(["Lyon", "Paris"]), lambda inputs, text: redraft.Score(text == "Paris", "Further north.")
    prediction = SelfRefine("question -> answer", model.lm, checks=[check], repair=repair, ask_critic=False)(
        question="?"
    )
    last = model.requests[1][-1]["content"]
    assert (prediction.answer, "Lyon" in last, "Further north." in last) == ("Paris", sees_draft, sees_feedback)
    assert step in prediction.usage.steps


def test_a_long_text_is_refined_to_the_end_by_edits_and_by_rewrites():
    text = " ".join(
        f"Sentence {n} of the report is {'teh' if n in (5, 150, 290) else 'the'} same length as all."
        for n in range(300)
    )

    def mends_one(messages):
        draft = messages[-1]["content"].rpartition("Draft: ")[2].partition("\n")[0]
        edit = json.dumps({"edits": [{"old": "teh", "new": "the"}]})
        verdict = REVISE if "teh" in draft else APPROVE
        return {"critique": verdict, "edit": edit}.get(context.current().step) or draft.replace("teh", "the", 1)

    task = redraft.Task.from_signature("topic -> report", reply_tokens=500)
    for repair in ("edits", "rewrite"):
        model = Scripted(mends_one)
        prediction = SelfRefine(task, model.lm, repair=repair, rounds=4).run({"topic": "x"}, draft=text)
        assert (prediction.report, prediction.stop_reason) == (text.replace("teh", "the"), "approved")
    assert model.configs[1].max_tokens > 3000


def test_a_repair_a_stop_rule_and_a_selector_of_your_own():
    parts = {
        "repair": lambda loop, tree: f"{tree[-1].text}!",
        "stop_when": lambda attempts: len(attempts) == 3,
        "select": lambda attempts: 1,
    }
    prediction = SelfRefine("question -> answer", Scripted(answerer).lm, rounds=9, **parts)(question="Capital?")
    assert (prediction.answer, prediction.stop_reason) == ("Lyon!", "own_rule")


def test_a_wrong_source_or_repair_is_named():
    with pytest.raises(InputError, match="no DSPy signature"):
        SelfRefine("Answer the question")
    with pytest.raises(InputError, match="Did you mean 'hint'"):
        SelfRefine("question -> answer", repair="hnt")


@pytest.mark.parametrize("by_name", [True, False])
def test_a_whole_program_is_saved_with_its_model_and_without_its_key(serve, monkeypatch, tmp_path, by_name):
    server = serve(lambda messages: "Paris")
    monkeypatch.setenv("REDRAFT_API_KEY", "sk-private")
    own = dspy.LM("hosted_vllm/small", api_base=server.url, api_key="sk-private", max_tokens=77)
    model = redraft.connect("small", api_base=server.url) if by_name else own
    program = SelfRefine("question -> answer", model, rounds=0)
    program.save(tmp_path / "whole", save_program=True)
    assert b"sk-private" not in (tmp_path / "whole/program.pkl").read_bytes()
    loaded = dspy.load(tmp_path / "whole", allow_pickle=True)
    assert (loaded(question="Capital?").answer, loaded.lm.kwargs) == ("Paris", program.lm.kwargs)
    assert program.lm.copy(temperature=1).inner.kwargs["api_key"] == "sk-private"


def test_an_object_under_its_fields_name_and_a_field_named_keys_are_read():
    class Order(pydantic.BaseModel):
        count: int = 1

    signature = dspy.Signature("email -> order").with_updated_fields("order", type_=Order)
    assert SelfRefine(signature, Scripted(['{"order": {"count": 2}}']).lm, rounds=0)(email="Two.").order.count == 2
    assert SelfRefine("song -> keys: int", Scripted(['{"keys": 2}']).lm, rounds=0)(song="Two.")["keys"] == 2


class Planned(dspy.Module):
    def __init__(self, returns):
        self.plan, self.write = dspy.Predict("question -> plan"), dspy.Predict("question, plan -> answer")
        self.returns = returns

    def forward(self, question):
        answer = self.write(question=question, plan=self.plan(question=question).plan).answer
        return dspy.Prediction(dict.fromkeys(self.returns, answer))


def planner(messages):
    if context.current().step != "draft":
        return answerer(messages)
    if "<answer>" not in messages[-1]["content"]:
        return "<plan>Think.</plan>"
    return f"<answer>{'Paris' if 'Count again.' in str(messages) else 'Lyon'}</answer>"


def test_a_module_of_several_predictors_is_given_the_hint_and_its_critic_is_not_told_of_their_inner_fields():
    model = Scripted(planner)
    assert SelfRefine(Planned(["answer"]), model.lm, repair="hint", rounds=1)(question="Capital?").answer == "Paris"
    assert ["Count again." in str(request) for request in model.requests] == [False, False, False, True]
    assert "plan" not in str(model.requests[2])


def test_an_output_that_a_module_renames_is_never_the_stale_draft():
    model = Scripted(planner)
    assert SelfRefine(Planned(["city"]), model.lm)(question="Capital?").city == "Paris"
    with pytest.raises(InputError, match="returns city, sources, and not 'answer'"):
        SelfRefine(Planned(["city", "sources"]), model.lm)(question="Capital?")
    assert SelfRefine("question -> city", model.lm, drafter=Planned(["city", "sources"]))(question="?").city == "Paris"


def test_a_prediction_of_typed_outputs_is_pickled_as_dspys_own_is():
    prediction = SelfRefine(dspy.ChainOfThought(Look), Scripted(looker).lm)(photo=dspy.Image(PIXEL))
    again = pickle.loads(pickle.dumps(prediction))
    assert (again.toDict(), again.attempts) == (prediction.toDict(), prediction.attempts)
    assert (again.value.count, again.value.model_dump()) == (2, {"count": 2, "kind": "cat"})
