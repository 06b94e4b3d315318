"""The contract that every method keeps, as tests that a plugin's author can run too. No real model is called.

class TestMine(redraft.testing.Contract):
    method, settings = "self-refine", {"repair": "mine"}
"""

import asyncio
import json
import os
import re
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import TestCase, mock

import dspy
from dspy import lm15

from redraft.core.errors import BadReplyError
from redraft.core.usage import Budget
from redraft.core.value import Row
from redraft.jobs.compile import compile
from redraft.jobs.evaluate import evaluate
from redraft.jobs.targets import load
from redraft.models import context
from redraft.models.dspy_internals import request_kwargs
from redraft.tasks.task import Task
from redraft.variants.prompts import describe
from redraft.variants.state import capture

Messages = list[dict[str, Any]]
INPUTS = {"topic": "harbours"}


class Contract(TestCase):
    """Set `method` and `settings`. Override `reply` if a step of yours needs a reply of a special form."""

    method = "self-refine"
    settings: Row = {}

    def reply(self, step: str, messages: Messages, schema: Row | None) -> str:
        """Return the smallest value that fits the schema or, with no schema, a text that depends on the request."""
        if schema:
            return json.dumps(_instance(schema, schema))
        return f"Is it line {zlib.crc32(str(messages).encode())}?"

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(mock.patch.dict(os.environ, REDRAFT_HOME=str(self.folder)))

    def test_no_request_depends_on_a_label(self) -> None:
        models = {label: _Model(self.reply) for label in ("one", "other")}
        for label, model in models.items():
            evaluate(_task(label), model.lm, method=self.method, limit=3, track=False, **self.settings)
        self.assertTrue(models["one"].sent)
        self.assertCountEqual(models["one"].sent, models["other"].sent)

    def test_a_compile_shows_no_dev_or_test_label(self) -> None:
        model = _Model(self.reply)
        options: Row = {"search_calls": 60, "limit": 1, "baselines": False, "track": False, **self.settings}
        compile(_task("label"), model.lm, method=self.method, **options)
        self.assertEqual(set(re.findall(r"label-of-(train|dev|test)", str(model.sent))), {"train"})

    def test_it_keeps_to_its_bound_and_changes_no_state(self) -> None:
        program = self._program(_Model(self.reply))
        before, prediction = program.dump_state(), program(**INPUTS)
        self.assertTrue(0 < prediction.usage.calls <= program.most_calls)
        self.assertEqual(asyncio.run(program.acall(**INPUTS)).attempts, prediction.attempts)
        self.assertEqual(program.dump_state(), before)

    def test_a_cap_holds_and_keeps_what_was_paid_for(self) -> None:
        model = _Model(self.reply)
        report = evaluate(
            _task(), model.lm, method=self.method, limit=1, budget=Budget(max_calls=2), track=False, **self.settings
        )
        self.assertLessEqual(len(model.sent), 2)
        self.assertTrue(report.rows[0].output)

    def test_unusable_replies_lose_no_draft(self) -> None:
        only_drafts = _Model(lambda step, *request: self.reply(step, *request) if step == "draft" else "")
        self.assertTrue(self._program(only_drafts)(**INPUTS).output)
        with self.assertRaises(BadReplyError):
            self._program(_Model(lambda *_: ""))(**INPUTS)

    def test_it_takes_a_signature_and_gives_its_typed_fields(self) -> None:
        task = Task.from_signature("topic -> count: int, name: str", checks=[_is_never_done])
        prediction = load(task, _Model(self.reply).lm, method=self.method, **self.settings)(**INPUTS)
        self.assertEqual((type(prediction.count), type(prediction.name)), (int, str))

    def test_saved_either_way_it_sends_the_same_requests_and_they_are_those_shown(self) -> None:
        models = first, from_variant, from_dspy = [_Model(self.reply) for _ in range(3)]
        program, fresh = self._program(first), self._program(from_dspy)
        for step in program.prompts.values():
            step.predict.signature = step.predict.signature.with_instructions(f"{step.predict.signature.instructions}!")
        program.drafter.predict.demos = [program.drafter.example({"topic": "tides"}, "An example.")]
        program.save(self.folder / "state.json")
        fresh.load(self.folder / "state.json")
        variant = capture(_task(), program)
        variant.save(self.folder / "variant.json")
        for each in (program, fresh, load(self.folder / "variant.json", from_variant.lm, task=_task())):
            each(**INPUTS)
        for model in models:
            self.assertCountEqual(model.sent, first.sent)
        shown = [step["messages"] for step in describe(variant, "\0%s\0")["steps"].values()]
        for request in first.sent:
            self.assertTrue(any(_fills_in(template, request) for template in shown), request)

    def _program(self, model: "_Model") -> Any:
        return load(_task(), model.lm, method=self.method, **self.settings)


class _Model:
    supports_response_schema = True

    def __init__(self, reply: Callable[[str, Messages, Row | None], str]) -> None:
        self.reply, self.sent = reply, list[Messages]()
        self.lm = dspy.LM("scripted", engine=self, cache=False)

    def complete(self, request: Any) -> Any:
        messages, form = request_kwargs(request, "chat")["messages"], request.config.response_format
        self.sent.append(messages)
        message = lm15.Message.assistant(
            [lm15.TextPart(self.reply(context.current().step, messages, form and form.get("schema")))]
        )
        usage = lm15.Usage(input_tokens=len(str(messages)) // 4, output_tokens=5)
        return lm15.Response(id=None, model=request.model, message=message, finish_reason="stop", usage=usage)


def _task(label: str = "label") -> Task:
    splits = {
        split: [{"topic": f"{split} topic {n}", "line": f"The {label}-of-{split} number {n}."} for n in range(6)]
        for split in ("train", "dev", "test")
    }
    return Task(
        "contract", "Write a line.", ["topic"], label="line", metric="token_f1", checks=[_is_never_done], data=splits
    )


def _is_never_done(inputs: Row, output: Any) -> bool:
    """Pass only a label, so that every attempt fails and a method uses all its rounds."""
    return "-of-" in str(output)


def _instance(schema: Row, root: Row) -> Any:
    if "$ref" in schema:
        return _instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if choices := schema.get("enum") or [_instance(part, root) for part in schema.get("anyOf", ())[:1]]:
        return choices[-1]
    if schema.get("type") == "object":
        return {name: _instance(part, root) for name, part in schema.get("properties", {}).items()}
    return {"array": [], "boolean": False, "integer": 1, "number": 1}.get(schema.get("type", ""), "Say more.")


def _fills_in(template: Messages, request: Messages) -> bool:
    """Whether a request is the template with its blanks filled in. The line of an empty field may be left out."""
    lines = [re.sub(r"\\?\x00\w+\\?\x00", ".*", re.escape(line)) for line in template[-1]["content"].splitlines()]
    wanted = [line for line in lines if not re.match(r"(Feedback|Check|Evidence)", line)]
    return template[:-1] == request[:-1] and bool(re.search(".*".join(wanted), request[-1]["content"], re.S))
