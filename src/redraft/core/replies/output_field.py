"""The field that a model is asked to put a text output in, so that its remarks have somewhere else to go."""

import re

OPENING, CLOSING, UNCHANGED = "<final>", "</final>", "<unchanged/>"
REQUEST = f"Put your final text between {OPENING} and {CLOSING}."
OFFER_TO_DECLINE = f"If the draft should stay as it is, reply {UNCHANGED} instead."
_FIELD = re.compile(r"<final>((?:(?!<final>).)*?)</final>", re.I | re.S)
_UNCHANGED = re.compile(r"<unchanged ?/?>", re.I)


def has_field(reply: str) -> bool:
    """Whether the reply holds a field that is opened and closed."""
    return _FIELD.search(reply) is not None


def output_in(reply: str, draft: str | None = None) -> str:
    """Return the text in the reply's last field, the `draft` if the reply keeps it, or else the whole reply.

    A reply is never cut or dropped for its wording: a refusal or a question may be the right output.
    """
    fields = _FIELD.findall(reply)
    # A model may forget either of the two tags.
    text: str = fields[-1] if fields else reply.rpartition(OPENING)[2].partition(CLOSING)[0]
    if draft is not None and _UNCHANGED.search(text if text.strip() else reply):
        return draft
    # The first line of code keeps its indent.
    return (text.lstrip("\r\n") if text.startswith(("\n", "\r")) else text.lstrip()).rstrip()
