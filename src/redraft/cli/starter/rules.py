"""The task's own checks and metric. Each returns a bool, a number from 0 to 1, or a Score with a reason."""

import re

from redraft import Score


def names_ticket(inputs: dict, output: str) -> Score:
    if re.search(rf"\b{re.escape(str(inputs['ticket']))}\b", output):
        return Score(1)
    return Score(0, f"Name the ticket {inputs['ticket']}.")


def score(row: dict, output: str) -> Score:
    """The rules count only for a note that is about the change: the ticket alone would keep them both."""
    shared = _stems(row["change"]) & _stems(output)
    on_topic = min(1, len(shared) / min(3, len(_stems(row["change"])) or 1))
    ticket, short = names_ticket(row, output), len(output.split()) <= 25
    faults = [ticket.feedback, "" if short else "Cut it to 25 words.", "" if on_topic == 1 else "Say what changed."]
    return Score(on_topic * (ticket.value + short) / 2, " ".join(filter(None, faults)))


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[a-z]{4,}", text.lower())}
