"""The default prompt format. It has no markup, so small models can follow it.

The instructions are the system message, examples are earlier turns, and inputs are labelled lines. One text
output is answered in plain text, between tags if no example shows its form.
Other outputs are a JSON object, enforced where the model can do that.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

import dspy
import pydantic
from dspy import lm15
from dspy.adapters import Prompt
from dspy.utils.exceptions import AdapterParseError
from pydantic_core import to_jsonable_python

from redraft.core.critique import TOP_MARK, Critique
from redraft.core.errors import BadReplyError
from redraft.core.replies import json_in, output_field, without_thinking
from redraft.core.text import as_text, label
from redraft.core.value import Row
from redraft.models.dspy_internals import build_request, close_object_schemas, response_text, user_message

Signature = type[dspy.Signature]
# These fields arrive with their own labels.
UNLABELLED = ("task_input", "earlier_drafts", "hint", "cue")


class LeanParseError(BadReplyError, AdapterParseError):
    """A bad reply that DSPy's optimizers also know as one."""

    def __init__(self, fault: str, signature: Signature, reply: str) -> None:
        AdapterParseError.__init__(self, "LeanAdapter", signature, reply, fault)
        self.fault = fault

    def __str__(self) -> str:
        return self.fault


class LeanAdapter(dspy.Adapter):
    """One call, never a hidden second one. An empty, cut-off or unreadable reply raises `BadReplyError`."""

    def __call__(self, lm: Any, lm_kwargs: Row, signature: Signature, demos: list[Any], inputs: Row) -> list[Row]:
        options = dict(lm_kwargs)
        if not _plain_output(signature) and not _has_keys(signature) and lm.supports_response_schema:
            options.setdefault("response_format", _response_format(cast(Any, signature)))
        request = build_request(lm, self.format(signature, demos, inputs), options)
        response = lm(request, rollout_id=options.get("rollout_id"))
        reply = response_text(response) or ""
        name = _output_in_field(signature, demos, inputs)
        # If the field is complete, then only a remark after it was cut off.
        is_complete = _is_one_word(signature) or (name and output_field.has_field(reply))
        if response.finish_reason == "length" and not is_complete:
            error = LeanParseError("cut-off reply (raise --reply-tokens)", signature, reply)
            error.cut_off_text = reply
            raise error
        outputs = self.parse(signature, reply)
        if name:
            outputs[name] = output_field.output_in(outputs[name], inputs.get("draft"))
            if not outputs[name]:
                raise LeanParseError("empty reply", signature, reply)
        return [outputs | ({"logprobs": response.logprobs} if response.logprobs else {})]

    def format(self, signature: Signature, demos: list[Any], inputs: Row) -> Prompt:
        talk = {name: value for name, value in inputs.items() if isinstance(value, dspy.History)}
        earlier = [turn for history in talk.values() for turn in history.messages]
        messages = []
        for turn in (*usable_demos(signature, demos), *earlier):
            # A stored example holds its images as DSPy's markers.
            messages += [user_message(text)] if (text := _question(signature, turn)) else []
            messages += [lm15.Message.assistant(text)] if (text := reply_text(signature, turn)) else []
        question = _question(signature, {name: value for name, value in inputs.items() if name not in talk})
        last = user_message(question) if _has_media(inputs) else lm15.Message.user(question or "Go on.")
        system = [_system(signature)]
        # Examples and earlier turns show the form of a reply by themselves, and at no cost in tokens.
        if not messages and _output_in_field(signature, demos, inputs):
            system += [output_field.REQUEST, *([output_field.OFFER_TO_DECLINE] if "draft" in inputs else [])]
        return Prompt(system="\n".join(system), messages=[*messages, last])

    def parse(self, signature: Signature, completion: str) -> Row:
        try:
            text = without_thinking(completion)
        except BadReplyError as error:
            raise LeanParseError(str(error), signature, completion) from None
        if not text:
            raise LeanParseError("empty reply", signature, completion)
        try:
            first = next(iter(signature.output_fields.values()))
            if "rubric" in first.json_schema_extra:
                return critique_fields(signature, Critique.read(text, first.json_schema_extra["rubric"]))
            return {name: text} if (name := _plain_output(signature)) else _read_outputs(signature, text)
        except (BadReplyError, ValueError):
            raise LeanParseError("unreadable reply", signature, completion) from None


ADAPTER = LeanAdapter()


def critique_fields(signature: Signature, critique: Critique) -> Row:
    """A critique as the outputs of a critic's signature."""
    marks = {name: round(TOP_MARK * score, 2) for name, score in critique.scores.items()}
    marks = {name: int(mark) if mark == int(mark) else mark for name, mark in marks.items()}
    fields = {"verdict": critique.verdict, "feedback": critique.feedback, "scores": marks}
    return {name: fields[name] for name in signature.output_fields}


def usable_demos(signature: Signature, demos: list[Any]) -> list[Row]:
    """DSPy's optimizers also hand over raw training rows, which may be no example of this step."""
    required = [name for name, field in signature.fields.items() if field.is_required()]
    return [demo for demo in map(dict, demos) if all(name in demo for name in required)]


def _plain_output(signature: Signature) -> str | None:
    (name, field), *others = signature.output_fields.items()
    return name if not others and field.annotation is str and not _has_keys(signature) else None


def _is_one_word(signature: Signature) -> bool:
    return "first_word" in next(iter(signature.output_fields.values())).json_schema_extra


def _output_in_field(signature: Signature, demos: list[Any], inputs: Row) -> str | None:
    """Return the name of a text output that is asked for between tags, unless the task's own text uses those tags."""
    name = _plain_output(signature)
    if not (name and signature.output_fields[name].json_schema_extra.get("tagged")):
        return None
    values = [signature.instructions, inputs, [demo.get(name) for demo in demos]]
    texts = [value for value in _leaves(values) if isinstance(value, str)]
    return None if any(output_field.OPENING in text or output_field.CLOSING in text for text in texts) else name


def _has_keys(signature: Signature) -> bool:
    """Whether the outputs are the task's own type, whose schema is in the instructions."""
    return "json_key" in next(iter(signature.output_fields.values())).json_schema_extra


def _keys(signature: Signature) -> dict[str, str]:
    """Each output's key in the JSON reply. With an empty key, the output is the whole reply."""
    return {name: field.json_schema_extra.get("json_key", name) for name, field in signature.output_fields.items()}


@functools.lru_cache(256)
def _output_model(signature: Any) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {
        name: (str if field.annotation is dspy.Reasoning else field.rebuild_annotation(), ...)
        for name, field in signature.output_fields.items()
    }
    return pydantic.create_model("Outputs", **fields)


@functools.lru_cache(256)
def _response_format(signature: Any) -> Row:
    """Given the model itself, DSPy would work out this schema again for every call."""
    schema = close_object_schemas(_output_model(signature).model_json_schema())
    return {"type": "json_schema", "json_schema": {"name": "Outputs", "schema": schema, "strict": True}}


def _read_outputs(signature: Signature, text: str) -> Row:
    """The schema asks for every key, as strict servers need, but a reply may leave out one that has a default."""
    keys, model = _keys(signature), _output_model(cast(Any, signature))
    found = json_in(
        text, {"type": "object", "properties": {key: {} for key in keys.values()}}, repair=not _has_keys(signature)
    )
    values = {
        name: field.get_default(call_default_factory=True)
        for name, field in signature.output_fields.items()
        if not field.is_required()
    }
    values |= {
        name: found[key] if key else _unwrapped(found, name, signature.output_fields[name].annotation)
        for name, key in keys.items()
        if not key or (isinstance(found, dict) and key in found)
    }
    return dict(vars(model.model_validate(values)))


def _unwrapped(found: Any, name: str, model: Any) -> Any:
    """The instructions name the output field, so a reply may put the whole object under that name."""
    is_wrapped = isinstance(found, dict) and list(found) == [name] and isinstance(found[name], dict)
    own_keys = [key for own, field in getattr(model, "model_fields", {}).items() for key in (own, field.alias)]
    return found[name] if is_wrapped and own_keys and name not in own_keys and "root" not in own_keys else found


def _system(signature: Signature) -> str:
    if _has_keys(signature):
        return str(signature.instructions)
    notes = {name: field.json_schema_extra.get("desc", "") for name, field in signature.output_fields.items()}
    notes = {name: "" if re.fullmatch(r"\$\{.*\}", note) else note for name, note in notes.items()}
    if _plain_output(signature):
        return "\n".join([signature.instructions, *(n for n in notes.values() if n not in signature.instructions)])
    keys = [f"- {name}: {note}" if note else f"- {name}" for name, note in notes.items()]
    return "\n".join([signature.instructions, "Reply with a JSON object that has these keys:", *keys])


def _question(signature: Signature, values: Mapping[str, Any]) -> str:
    lines = []
    for name, field in signature.input_fields.items():
        if values.get(name) is not None and (text := _shown(values[name])):
            title = field.json_schema_extra.get("label", "" if name in UNLABELLED else label(name))
            lines.append(f"{title}:{'' if text.startswith(chr(10) + '[1] ') else ' '}{text}" if title else text)
    return "\n".join(lines)


def _shown(value: Any) -> str:
    """Passages are numbered, so that each can be told from the next and cited. Single words share a line."""
    if isinstance(value, dspy.Type):
        return str(value.model_dump())
    if isinstance(value, dspy.History):
        value = value.messages
    if isinstance(value, Mapping) and _has_media(value):
        return "\n".join(f"{label(str(name))}: {_shown(part)}" for name, part in value.items())
    if isinstance(value, list | tuple):
        items = [_shown(item) for item in value]
        if any(re.search(r"[\s,]", item) for item in items) or _has_media(value):
            return "".join(f"\n[{number}] {item}" for number, item in enumerate(items, 1))
        return ", ".join(items) or "(none)"
    return as_text(value)


def _has_media(value: Any) -> bool:
    return any(isinstance(leaf, dspy.Type) for leaf in _leaves(value))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(part)
    else:
        yield value


def reply_text(signature: Signature, demo: Mapping[str, Any]) -> str:
    given = {key: demo[name] for name, key in _keys(signature).items() if name in demo}
    if not given:
        return ""
    if not (name := _plain_output(signature)):
        return json.dumps(to_jsonable_python(given.get("", given), fallback=str), ensure_ascii=False)
    return as_text(demo[name])
