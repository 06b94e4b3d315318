"""A scripted model for the concepts task. It tests mechanics, and is no evidence of quality.

Its drafts leave concepts out. Its refiner adds what feedback calls missing and deletes what it says to remove.
Its critic approves everything until it has been shown an example that starts "Missing".
"""

import re
import zlib

from redraft import Task

WORDS = re.findall(
    r"\w+",
    "anchor barrel candle dragon engine falcon garden hammer island jacket kettle lantern magnet "
    "needle oyster pencil quilt rocket saddle tunnel urchin violin walnut yacht zipper",
)


def rows(count, start=0):
    return [
        {"concepts": [WORDS[(n + step * (1 + n // 25 % 4)) % 25] for step in range(4)], "tag": f"r{n}"}
        for n in range(start, start + count)
    ]


def concepts_task(train=12, dev=16, test=12, **overrides):
    options = {
        "checks": [{"use": "concept_coverage"}],
        "feedback": "self",
        "data": {"train": rows(train), "dev": rows(dev, train), "test": rows(test, train + dev)},
    }
    return Task("concepts", "Use every concept.", ["concepts"], **(options | overrides))


def sentence(concepts):
    return "We saw " + " beside one ".join(concepts or ["nothing"]) + " today."


def step_of(messages):
    system, last = messages[0]["content"], messages[-1]["content"]
    if "You coach a reviewer" in system:
        return "reflect"
    if last.startswith("Draft:"):
        return "critique"
    if "\nDraft: " in last:
        return "refine"
    return "draft" if last.startswith("Concepts:") else "other"


def writer(messages):
    step, last = step_of(messages), messages[-1]["content"]
    if step == "reflect":
        return "Check each concept in turn."
    if step == "other":
        return "Look for concepts that are left out."
    concepts = re.search("Concepts: (.*)", last)[1].split(", ")
    if step == "draft":
        return sentence(concepts[: 4 - zlib.crc32(last.encode()) % 3])
    if step == "critique":
        missing = [concept for concept in concepts if concept not in last.split("\n")[0]]
        taught = any(m["role"] == "assistant" and m["content"].startswith("Missing") for m in messages)
        return f"Missing: {missing[0]}." if missing and (taught or "Known fault" in last) else "No changes needed"
    draft, _, feedback = last.rpartition("\nDraft: ")[2].partition("\nFeedback: ")
    used = [concept for concept in concepts if concept in draft]
    named = [concept for concept in concepts if concept in feedback]
    if "Remove" in feedback:
        return sentence([concept for concept in used if concept not in named])
    return sentence(used + [concept for concept in named if concept not in used])
