"""Removing a reasoning model's thinking from its reply."""

import re

from redraft.core.errors import BadReplyError

_THINKING = re.compile(
    r"(?P<open><(?:seed:)?(?:think|thinking|thought)>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>|<\|channel>thought)"
    r"|(?:</(?:seed:)?(?:think|thinking|thought)>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>"
    r"|<\|channel\|>final<\|message\|>|<channel\|>)\s*",
    re.I,
)
# A task may ask for <reasoning> as one element of several, so it is thinking only before plain text.
_REASONING = re.compile(r"\A<reasoning>(?>.*?</reasoning>)\s*+(?=[^<])", re.S)
_ANSWER_MARKERS = re.compile(r"<\|(?:(?:begin|end)_of_solution|(?:START|END)_RESPONSE|return)\|>")


def without_thinking(reply: str) -> str:
    """The reply after a reasoning model's thinking, which some servers leave in the text.

    Thinking comes first, may nest, and may lack its opening tag, which the chat template wrote. Tags inside the
    answer are part of it. Raises `BadReplyError` if the thinking never ends.
    """
    reply = _REASONING.sub("", reply.strip())
    answer = depth = last_closed = 0
    for tag in _THINKING.finditer(reply):
        if reply[tag.start() - 1 : tag.start()] == "`" == reply[tag.end() : tag.end() + 1]:
            continue
        if answer and not depth and not (tag["open"] and tag.start() == answer):
            break
        depth += 1 if tag["open"] else -1
        if not tag["open"]:
            last_closed = tag.end()
            if depth < 0 or (not depth and _opens_thinking(reply, answer)):
                answer, depth = tag.end(), 0
    if _opens_thinking(reply, answer):
        if last_closed <= answer:
            raise BadReplyError("cut-off reply (the model was still thinking; raise --reply-tokens)")
        answer = last_closed
    return _ANSWER_MARKERS.sub("", reply[answer:]).strip() if answer else reply


def _opens_thinking(reply: str, position: int) -> bool:
    tag = _THINKING.match(reply, position)
    return bool(tag and tag["open"])
