"""A prompt format with no markup, which small models can follow.

The instructions are the system message, examples are earlier turns, and inputs are labelled lines. One text
output is answered in plain text. Other outputs are a JSON object, enforced where the model can do that.
"""

import json
import re
from typing import Any

import dspy
import json_repair
import pydantic
from dspy import lm15
from dspy.adapters import Prompt
from dspy.clients.call_result import response_text
from dspy.utils.exceptions import AdapterParseError

from redraft.core.critique import Critique
from redraft.core.errors import BadReplyError
from redraft.core.text import as_text, label

Signature = type[dspy.Signature]
# These fields arrive with their own labels.
UNLABELLED = ("task_input", "history")


class LeanParseError(BadReplyError, AdapterParseError):
    """A bad reply that DSPy's optimizers also know as one."""

    def __init__(self, fault: str, signature: Signature, reply: str) -> None:
        AdapterParseError.__init__(self, "LeanAdapter", signature, reply, fault)
        self.fault = fault

    def __str__(self) -> str:
        return self.fault


class LeanAdapter(dspy.Adapter):
    """One call, never a hidden second one. An empty, cut-off or unreadable reply raises `BadReplyError`."""

    def __call__(
        self, lm: Any, lm_kwargs: dict[str, Any], signature: Signature, demos: list[Any], inputs: dict[str, Any]
    ) -> list[dict[str, Any]]:
        options = dict(lm_kwargs)
        if _plain_output(signature) is None and lm.supports_response_schema:
            options["response_format"] = _output_model(signature)
        shares_prefixes = getattr(getattr(lm, "inner", lm).engine, "shares_prefixes", False)
        if shares_prefixes and (turns := len(_demo_turns(signature, demos))):
            options["prompt_cache"] = lm15.CacheConfig(prefix_until_index=turns - 1)
        completions: list[dict[str, Any]] = super().__call__(lm, options, signature, demos, inputs)
        return completions

    def _call_preprocess(self, lm: Any, lm_kwargs: Any, signature: Signature, inputs: Any) -> Signature:
        return signature

    def _call_postprocess(self, signature: Signature, _: Signature, responses: list[Any]) -> list[dict[str, Any]]:
        for response in responses:
            if response.finish_reason == "length":
                error = LeanParseError("cut-off reply (raise reply_tokens)", signature, response_text(response) or "")
                error.cut_off_text = error.lm_response
                raise error
        return [
            self.parse(signature, response_text(response) or "")
            | ({"logprobs": response.logprobs} if response.logprobs else {})
            for response in responses
        ]

    def format(self, signature: Signature, demos: list[Any], inputs: dict[str, Any]) -> Prompt:
        turns = [*_demo_turns(signature, demos), _question(signature, inputs)]
        roles = (lm15.Message.user, lm15.Message.assistant)
        return Prompt(system=_system(signature), messages=[roles[n % 2](turn) for n, turn in enumerate(turns)])

    def parse(self, signature: Signature, completion: str) -> dict[str, Any]:
        name = _plain_output(signature)
        try:
            text = without_thinking(completion)
            if not text:
                raise BadReplyError("empty reply")
            if name is None:
                return _read_outputs(signature, text)
            field = signature.output_fields[name]
            if field.annotation is Critique:
                return {name: Critique.read(text, field.json_schema_extra.get("angles", ()))}
            return {name: text}
        except (BadReplyError, pydantic.ValidationError) as error:
            fault = str(error) if isinstance(error, BadReplyError) else "unreadable reply"
            raise LeanParseError(fault, signature, completion) from None


ADAPTER = LeanAdapter()


def without_thinking(reply: str) -> str:
    """Some servers leave a reasoning model's thinking in the text, at times without its opening tag."""
    reply = reply.strip()
    thinking, closed, answer = reply.partition("</think>")
    if closed and (thinking.startswith("<think>") or "<think>" not in thinking):
        return answer.strip()
    if reply.startswith("<think>"):
        raise BadReplyError("cut-off reply (the model was still thinking; raise reply_tokens)")
    return reply


def _plain_output(signature: Signature) -> str | None:
    (name, field), *others = signature.output_fields.items()
    return name if not others and field.annotation in (str, Critique) else None


def _output_model(signature: Signature) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {
        name: (str if field.annotation is dspy.Reasoning else field.rebuild_annotation(), ...)
        for name, field in signature.output_fields.items()
    }
    return pydantic.create_model("Outputs", **fields)


def _read_outputs(signature: Signature, text: str) -> dict[str, Any]:
    """The schema asks for every key, as strict servers need, but a reply may leave out one that has a default."""
    found = json_repair.loads(text)
    fields = signature.output_fields.items()
    defaults = {name: field.get_default(call_default_factory=True) for name, field in fields if not field.is_required()}
    return dict(_output_model(signature).model_validate(defaults | found if isinstance(found, dict) else found))


def _system(signature: Signature) -> str:
    notes = {name: field.json_schema_extra.get("desc", "") for name, field in signature.output_fields.items()}
    notes = {name: "" if re.fullmatch(r"\$\{.*\}", note) else note for name, note in notes.items()}
    if _plain_output(signature):
        return "\n".join(filter(None, [signature.instructions, *notes.values()]))
    keys = [f"- {name}: {note}" if note else f"- {name}" for name, note in notes.items()]
    return "\n".join([signature.instructions, "Reply with a JSON object that has these keys:", *keys])


def _demo_turns(signature: Signature, demos: list[Any]) -> list[str]:
    required = [name for name, field in signature.fields.items() if field.is_required()]
    # DSPy's optimizers also hand over raw training rows, which are no example of any one step.
    whole = [demo for demo in map(dict, demos) if all(demo.get(name) is not None for name in required)]
    return [turn for demo in whole for turn in (_question(signature, demo), _answer(signature, demo))]


def _question(signature: Signature, values: dict[str, Any]) -> str:
    given = {name: as_text(values[name]) for name in signature.input_fields if values.get(name) not in (None, "")}
    return "\n".join(text if name in UNLABELLED else f"{label(name)}: {text}" for name, text in given.items())


def _answer(signature: Signature, demo: dict[str, Any]) -> str:
    name = _plain_output(signature)
    if name is None:
        return json.dumps({key: demo[key] for key in signature.output_fields}, default=str)
    if signature.output_fields[name].annotation is Critique and isinstance(demo[name], dict):
        return str(Critique(**demo[name]))
    return str(demo[name])
