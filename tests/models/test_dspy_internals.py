"""Each of DSPy's private parts that redraft uses, by what it does. A failure here means that DSPy changed."""

import asyncio

import dspy
import pydantic
import pytest
from dspy import lm15
from dspy.adapters import Prompt
from dspy.streaming import StatusMessage
from support.provider import Refusal

import redraft
from redraft.models import dspy_internals as internals


def test_a_route_and_its_model_data():
    route = internals.route(dspy.LM("anthropic/claude-opus-4-7"))
    assert (route.provider, route.model, route.adapter) == ("anthropic", "claude-opus-4-7", "AnthropicLM")
    assert internals.route(dspy.LM("Qwen/Qwen3-8B")) is None
    data = internals.model_info(route.provider, route.model)
    assert data["supports_sampling_params"] is False
    assert {"supports_reasoning", "max_output_tokens", "input_cost_per_token", "output_cost_per_token"} <= data.keys()
    assert internals.model_info("anthropic", "claude-fable-5")["thinking_always_on"]
    assert {"api_key", "api_base", "timeout"} <= internals.CLIENT_KEYS


def test_the_thinking_budget_that_dspy_adds_to_the_limit(provider):
    server = provider("claude-thinking")
    lm = server.lm(thinking=None, reasoning_effort="low", max_tokens=100)
    request = internals.build_request(lm, "Hello")
    assert internals.complete(lm, request).text
    assert server.calls[0].limit == 100 + internals.added_thinking_tokens(request) > 100


def test_a_stored_part_keeps_its_spelling():
    stored = {"type": "tool_call", "id": "1", "name": "add", "input": {"a": 1}}
    assert internals.part_from_dict(stored) == lm15.ToolCallPart(id="1", name="add", input={"a": 1})
    assert internals.part_to_dict(internals.part_from_dict(stored)) == stored


def test_a_wrapper_builds_requests_and_reports_capabilities_as_its_model_does():
    thinking = {"type": "enabled", "budget_tokens": 1024}
    lm = redraft.connect(dspy.LM("anthropic/claude-sonnet-4-5", thinking=thinking)).copy(max_tokens=2000)
    call = internals.prepare(lm, "Hello", {"n": 2}, rollout_id=3)
    assert (call.n, call.rollout_id, call.request.config.max_tokens) == (2, 3, 2000)
    assert call.request.config.extensions == {"thinking": thinking}
    assert lm.supports_function_calling


def test_the_body_of_an_error_can_be_reached(provider):
    lm = provider("gemini", lambda messages: Refusal(429, "Slow down.", retry_delay="7s")).lm(num_retries=0)
    with pytest.raises(dspy.LMError) as raised:
        lm("Hello", cache=False)
    assert '"retryDelay": "7s"' in internals.error_body(raised.value)


def test_a_prompt_becomes_a_request_or_chat_messages():
    class Answer(pydantic.BaseModel):
        text: str

    prompt = Prompt(system="Be brief.", messages=[lm15.Message.user("Hello")])
    options = {"max_tokens": 9, "rollout_id": 1, "response_format": Answer}
    request = internals.build_request(dspy.LM("deepseek/deepseek-chat"), prompt, options)
    assert (request.system, request.config.max_tokens) == ("Be brief.", 9)
    assert request.config.response_format["schema"]["required"] == ["text"]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    assert (
        internals.prompt_to_openai_messages(prompt) == internals.request_kwargs(request, "chat")["messages"] == messages
    )


def test_an_image_in_a_text_becomes_a_part_of_its_own():
    image = dspy.Image("data:image/png;base64,AAAA")
    message = internals.user_message(f"Photo: {image.model_dump()} What is it?")
    assert [part.type for part in message.parts] == ["text", "image", "text"]


def test_a_module_saves_any_parameter():
    class Counter(internals.Parameter):
        def dump_state(self, json_mode=True):
            return {"count": 3}

    module = dspy.Module()
    module.counter = Counter()
    assert module.dump_state() == {"counter": {"count": 3}}


def test_a_message_from_a_programs_thread_reaches_its_stream():
    class Talks(dspy.Module):
        def forward(self):
            internals.sync_send_to_stream(dspy.settings.send_stream, StatusMessage("Half way"))
            return dspy.Prediction()

    async def main():
        return [item async for item in dspy.streamify(Talks())()]

    assert asyncio.run(main())[0].message == "Half way"
