"""Removes a reasoning model's thinking from its reply."""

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
    """Return the reply without the thinking that some servers leave at its start.

    The thinking may lack its opening tag, which the chat template wrote. Tags inside the answer are part of it.
    Raises `BadReplyError` if the thinking never ends.
    """
    reply, answer, is_thinking = _REASONING.sub("", reply.strip()), 0, False
    for tag in _THINKING.finditer(reply):
        if reply[tag.start() - 1 : tag.start()] == "`" == reply[tag.end() : tag.end() + 1]:
            continue
        if tag["open"] and not is_thinking and tag.start() > answer:
            break
        is_thinking = bool(tag["open"])
        answer = answer if is_thinking else tag.end()
    if is_thinking:
        raise BadReplyError("cut-off reply (the model was still thinking; raise --reply-tokens)")
    return _ANSWER_MARKERS.sub("", reply[answer:]).strip() if answer else reply
