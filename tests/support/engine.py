"""A DSPy engine that answers from a function, so that DSPy's real formatting and parsing run."""

import math
import re

import dspy
from dspy import lm15

from redraft.models.dspy_internals import request_kwargs
from support.writer import step_of, writer


class CutOff(str):
    """A reply that ended at the token limit."""


class Unsure(str):
    """A reply whose every "yes" or "no" has the next of these probabilities of being a yes."""

    def __new__(cls, text, *odds):
        reply = super().__new__(cls, text)
        tokens = zip(re.findall("yes|no", text), odds, strict=True)
        shares = [(token, {"yes": math.log(p), "no": math.log(1 - p)}) for token, p in tokens]
        reply.logprobs = [
            lm15.TokenLogprob(token, top[token], top=[lm15.TopLogprob(*pair) for pair in top.items()])
            for token, top in shares
        ]
        return reply


class Scripted:
    """`script` is a function of the messages, or a list of replies. A reply that is an exception is raised."""

    def __init__(self, script=writer, name="scripted", **options):
        replies = None if callable(script) else iter(script)
        self.script = script if replies is None else lambda messages: next(replies)
        self.requests = []
        self.configs = []
        self.lm = dspy.LM(name, engine=self, cache=False, **options)

    def complete(self, request):
        messages = request_kwargs(request, "chat")["messages"]
        self.requests.append(messages)
        self.configs.append(request.config)
        reply = self.script(messages)
        if isinstance(reply, BaseException):
            raise reply
        prompt_tokens = sum(len(str(message["content"]).split()) for message in messages)
        return lm15.Response(
            id=None,
            model=request.model,
            message=lm15.Message.assistant([lm15.TextPart(str(reply))]),
            logprobs=getattr(reply, "logprobs", None),
            finish_reason="length" if isinstance(reply, CutOff) else "stop",
            usage=lm15.Usage(input_tokens=prompt_tokens, output_tokens=len(reply.split())),
        )

    def asked(self, step):
        return [messages for messages in self.requests if step_of(messages) == step]
