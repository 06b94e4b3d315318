"""The field that a model is asked to put a text output in, so that its remarks have somewhere else to go."""

import re

OPENING, CLOSING, UNCHANGED = "<final>", "</final>", "<unchanged/>"
REQUEST = f"Put your final text between {OPENING} and {CLOSING}."
OFFER_TO_DECLINE = f"If the draft should stay as it is, reply {UNCHANGED} instead."
_UNCHANGED = re.compile(r"<unchanged ?/?>")


def output_in(reply: str, draft: str | None = None) -> str:
    """Return the text in the reply's last field, the `draft` if the reply keeps it, or else the whole reply.

    A reply is never cut or dropped for its wording: a refusal or a question may be the right output.
    """
    _, opened, rest = reply.rpartition(OPENING)
    text = (rest if opened else reply).partition(CLOSING)[0]
    if draft is not None and _UNCHANGED.search(text if opened and text.strip() else reply):
        return draft
    # The first line of code keeps its indent.
    return (text.lstrip("\r\n") if text.startswith(("\n", "\r")) else text.lstrip()).rstrip()
