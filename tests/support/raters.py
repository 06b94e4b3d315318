"""A support task whose raters want an apology, and a scripted model that learns so only when it is told."""

import json
import re
from pathlib import Path

from support.files import write_rows

TASK = 'name = "support"\nbrief = "Answer the customer."\ninputs = ["message"]\ndata = "messages.jsonl"\n'
GOOD, BAD, COMMENT = "Sorry for the wait. It ships today.", "It ships today.", "Apologise first."


def message(number):
    return {"message": f"Where is order {number}?"}


def thumbs(count=60, start=0):
    good, bad = {"output": GOOD, "rating": "up"}, {"output": BAD, "rating": "down", "comment": COMMENT}
    return [message(n) | (good if n % 2 else bad) for n in range(start, start + count)]


def write_support_task(tail="", count=24):
    write_rows("messages.jsonl", [message(n) for n in range(count)])
    Path("support.toml").write_text(TASK + tail)
    return "support.toml"


def model(messages):
    """Judges by the apology once a guideline names it, and apologises once anything in its prompt asks it to."""
    system, last = messages[0]["content"], messages[-1]["content"]
    if last.endswith("Write the rules."):
        return "Reward an apology." if COMMENT in last else "Reward quality."
    if "The text to judge:" in last:
        liked = "Sorry" in last or "apology" not in system
        if "digit" in last:
            return "5" if liked else "1"
        return "Fine. " * ("Verdict" in last) + "Verdict: " * ("Verdict" in last) + ("Yes" if liked else "No")
    if system.startswith("You judge a text"):
        return json.dumps(dict.fromkeys(re.findall(r"^- (\w+)", system, re.M), 4))
    if "verdict" in system:
        taught = any(COMMENT in turn["content"] for turn in messages[:-1]) and "Sorry" not in last
        return json.dumps({"verdict": "revise" if taught else "approve", "feedback": COMMENT * taught})
    return GOOD if COMMENT in last else BAD
