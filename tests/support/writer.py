"""A scripted model for the concepts task. It tests mechanics, and is no evidence of quality.

Its drafts leave concepts out. Its refiner adds what feedback calls missing and deletes what it says to remove.
Its critic replies in JSON, and approves everything until it has been shown an example that starts "Missing".
"""

import json
import re
import zlib

from redraft import Task

WORDS = re.findall(
    r"\w+",
    "anchor barrel candle dragon engine falcon garden hammer island jacket kettle lantern magnet "
    "needle oyster pencil quilt rocket saddle tunnel urchin violin walnut yacht zipper",
)
OTHER_STEPS = {
    "reflect": "You coach a",
    "judge": "You judge a text",
    "prefer": "Two texts were written",
    "score": "You check a solution",
    "grade": "You grade a draft",
    "debate": "Others answered too",
    "choose-tool": "Choose a tool",
    "plan": "Write short questions",
    "answer": "Answer each question",
    "cross-check": "with the checked fact",
}

APPROVE = json.dumps({"verdict": "approve", "feedback": ""})


def revise(feedback, **scores):
    """Return a critic's reply that asks for a change, with its marks out of 5 for a rubric's criteria."""
    return json.dumps({"verdict": "revise", "feedback": feedback} | ({"scores": scores} if scores else {}))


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
    for step, words in OTHER_STEPS.items():
        if words in system:
            return step
    if last.startswith("Draft:"):
        return "critique"
    if "\nDraft: " in last:
        return "refine"
    return "draft" if last.startswith("Concepts:") else "other"


def writer(messages):
    step, last = step_of(messages), messages[-1]["content"]
    if step == "reflect":
        return "{}" if "\nCurrent rules:" in last else "Check each concept in turn."
    if step == "other":
        return "Look for concepts that are left out."
    if step == "cross-check":
        return last.rpartition("Answer: ")[2]
    concepts = re.search("Concepts: (.*)", last)[1].split(", ")
    if step in OTHER_STEPS:
        return other_step(step, messages, concepts)
    if step == "draft":
        return sentence(concepts[: 4 - zlib.crc32(last.partition("\nAn earlier answer")[0].encode()) % 3])
    if step == "critique":
        missing = [concept for concept in concepts if concept not in last.split("\n")[0]]
        taught = any(
            m["role"] == "assistant" and re.search(r'(^|"feedback": ")Missing', m["content"]) for m in messages
        )
        return revise(f"Missing: {missing[0]}.") if missing and (taught or "Known fault" in last) else APPROVE
    draft, _, feedback = last.rpartition("\nDraft: ")[2].partition("\nFeedback: ")
    used = [concept for concept in concepts if concept in draft]
    named = [concept for concept in concepts if concept in feedback]
    if "Remove" in feedback:
        return sentence([concept for concept in used if concept not in named])
    return sentence(used + [concept for concept in named if concept not in used])


def other_step(step, messages, concepts):
    """Judges count the concepts. A planner asks after one that is missing, and debaters pool theirs."""
    system, last = messages[0]["content"], messages[-1]["content"]
    text = re.sub("(Concepts|Known fault|Check results): .*", "", last)
    used = [concept for concept in concepts if concept in text]
    missing = [concept for concept in concepts if concept not in used]
    if step == "judge":
        return json.dumps(dict.fromkeys(re.findall(r"^- (\w+):", system, re.M), max(1, 5 - len(missing))))
    if step == "prefer":
        first, second = (sum(concept in part for concept in concepts) for part in text.split("Text b:"))
        return json.dumps({"better": "A" if first >= second else "B"})
    if step == "score":
        return json.dumps(dict.fromkeys([*re.findall(r"Step \d+", text), "answer"], "no" if missing else "yes"))
    return {
        "grade": json.dumps({"grade": 90 - 40 * len(missing)}),
        "debate": sentence(used),
        "choose-tool": json.dumps({"tool": "none" if "Evidence" in text else "calculator", "input": "2 + 2"}),
        "plan": f"Where is the {(missing or concepts)[0]}?",
        "answer": f"It needs the {(used or concepts)[0]}.",
    }[step]
