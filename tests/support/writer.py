"""A scripted model for the concepts task. It tests mechanics, and is no evidence of quality.

Its drafts leave concepts out. Its refiner adds what feedback calls missing and deletes what it says to remove.
Its critic approves everything until it has been shown an example that starts "Missing".
"""

import re
import zlib

from redraft import Task

WORDS = """anchor barrel candle dragon engine falcon garden hammer island jacket kettle lantern magnet needle oyster
pencil quilt rocket saddle tunnel urchin violin walnut yacht zipper""".split()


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
    if last.startswith(("Feedback:", "Rewrite your answer")):
        return "refine"
    return "draft" if last.startswith("Concepts:") else "other"


def writer(messages):
    step, last = step_of(messages), messages[-1]["content"]
    if step == "reflect":
        return "Check each concept in turn."
    if step == "other":
        return "Look for concepts that are left out."
    asked = next(m["content"] for m in reversed(messages) if m["role"] == "user" and "Concepts: " in m["content"])
    concepts = re.search("Concepts: (.*)", asked)[1].split(", ")
    if step == "draft":
        return sentence(concepts[: 4 - zlib.crc32(asked.encode()) % 3])
    if step == "critique":
        missing = [concept for concept in concepts if concept not in last.split("\n")[0]]
        taught = any(m["role"] == "assistant" and m["content"].startswith("Missing") for m in messages)
        return f"Missing: {missing[0]}." if missing and (taught or "Known fault" in last) else "No changes needed"
    used = [concept for concept in concepts if concept in messages[-2]["content"]]
    named = [concept for concept in concepts if concept in last]
    if "Remove" in last:
        return sentence([concept for concept in used if concept not in named])
    return sentence(used + [concept for concept in named if concept not in used])
