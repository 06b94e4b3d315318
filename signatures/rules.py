"""Learned rules as a list at the end of a step's instructions, which is also how they are saved and shown."""

import re
from collections.abc import Sequence

HEADING = "The task's output must also follow these rules:"
_LIST = re.compile(rf"\n?{re.escape(HEADING)}((?:\n- .+)+)\Z")


def rules_in(instructions: str) -> tuple[str, ...]:
    found = _LIST.search(instructions)
    return tuple(found[1].split("\n- ")[1:]) if found else ()


def with_rules(instructions: str, rules: Sequence[str]) -> str:
    """Return the instructions with these rules in place of any that they have. Each rule must be one line."""
    listed = "\n- ".join([f"\n{HEADING}", *rules]) if rules else ""
    return _LIST.sub("", instructions) + listed
