"""Replies in the form that DSPy's own modules read, and a two-stage pipeline in a task file."""

import json
import re
from pathlib import Path

REVISE, APPROVE = '{"verdict": "revise", "feedback": "Check it."}', '{"verdict": "approve", "feedback": ""}'


def tagged(**fields):
    return "\n".join(f"<{name}>\n{value}\n</{name}>" for name, value in fields.items())


def tool_call(name, **args):
    return tagged(next_thought="Next.", tool_calls=json.dumps({"tool_calls": [{"name": name, "args": args}]}))


def guide(messages):
    """Answers the docs' two stages. It names the room only under the tuned instruction, and cites only when told to."""
    system, last = messages[0]["content"], messages[-1]["content"]
    if "<keywords>" in last:
        return tagged(keywords=re.findall(r"room (\d+)", last)[-1] if "room's number" in system else "lobby")
    if "You review" in system:
        return APPROVE if "[1]." in last else REVISE
    floor = re.search(r"on floor (\d)", last)[1]
    if "<answer>" in last:
        plan = {"plan": "It says so."} if "<plan>" in last else {}
        return tagged(**plan, answer=f"On floor {floor}{' [1]' * ('Cite a' in last)}.")
    return f"On floor {floor} [1]."


def write_rooms(path="rooms.csv"):
    lines = [f"Where is room {n}?,On floor {n // 10} [1]." for n in range(10, 70, 2)]
    Path(path).write_text("\n".join(["question,answer", *lines]))
