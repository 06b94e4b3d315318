"""The benchmark tasks, on public rows read from a folder. No such row is kept in this repository."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from more_sets import banking77, nlupp_hotels, structured_regex

from redraft import Task


def hard8(folder: Path) -> Task:
    """CommonGen-Hard (Madaan et al. 2023), each row cut to its first eight concepts."""
    lines = (folder / "commongen_hard.jsonl").read_text("utf-8").splitlines()
    rows = [{"concepts": json.loads(line)["concepts"][:8]} for line in lines]
    return Task.load("constrained").with_data({"train": rows[:50], "dev": rows[50:100], "test": rows[100:200]})


def svamp(folder: Path) -> Task:
    """SVAMP (Patel et al. 2021), its first 160 problems."""
    problems = json.loads((folder / "svamp.json").read_text("utf-8"))
    rows = [{"problem": f"{p['Body'].rstrip('. ')}. {p['Question']}", "answer": p["Answer"]} for p in problems]
    return Task(
        "svamp",
        "Solve the problem in a few short steps. End with the answer as a number.",
        ["problem"],
        label="answer",
        metric="numeric_match",
        data={"train": rows[:50], "dev": rows[50:100], "test": rows[100:160]},
        reply_tokens=256,
    )


def acronyms(folder: Path) -> Task:
    """The Self-Refine paper's titles."""
    return Task.load("acronym").with_data(folder / "acronyms.tsv")


def gsm8k(folder: Path) -> Task:
    """GSM8K (Cobbe et al. 2021): the first rows of its train and test files."""
    task = Task.load("math")
    train, test = (task.read(folder / f"gsm8k_{split}.jsonl") for split in ("train", "test"))
    return task.with_data({"train": train[:50], "dev": train[50:100], "test": test[:100]})


def mbpp(folder: Path) -> Task:
    """Sanitized MBPP (Austin et al. 2021). The model is shown one assert, and all of them judge it."""
    rows = [
        {**row, "example": "\n".join([*row["test_imports"], row["test_list"][0]])}
        | {"test_list": ["\n".join([*row["test_imports"], test]) for test in row["test_list"]]}
        for row in json.loads((folder / "mbpp_sanitized.json").read_text("utf-8"))
    ]
    others = [row for row in rows if row["task_id"] > 510]
    return Task(
        "mbpp",
        "Write the Python function. It must pass the example. Reply with the code alone.",
        ["prompt", "example"],
        label="test_list",
        checks=[{"use": "python_tests", "column": "example"}],
        metric={"use": "python_tests", "column": "test_list"},
        data={"train": others[:50], "dev": others[50:100], "test": [r for r in rows if 11 <= r["task_id"] <= 510]},
        reply_tokens=256,
    )


def xquad_passages(folder: Path) -> list[dict[str, Any]]:
    articles = json.loads((folder / "xquad_en.json").read_text("utf-8"))["data"]
    return [{**passage, "title": article["title"]} for article in articles for passage in article["paragraphs"]]


def xquad(folder: Path) -> Task:
    """XQuAD (Artetxe et al. 2020): the first question of each passage, asked without the passage."""
    rows = [
        {
            "topic": passage["title"].replace("_", " "),
            "question": passage["qas"][0]["question"],
            "answers": [answer["text"] for answer in passage["qas"][0]["answers"]],
        }
        for passage in xquad_passages(folder)
    ]
    return Task(
        "xquad",
        "Answer the question in a few words. Reply with the answer alone.",
        ["topic", "question"],
        label="answers",
        metric="token_f1",
        data={"train": rows[0::8], "dev": rows[1::8], "test": rows[2::8]},
        reply_tokens=160,
    )


def spider(folder: Path) -> Task:
    """Spider (Yu et al. 2018): questions from its dev set, with their databases."""
    return Task.load("sql").with_data(folder / "spider")


def snips(folder: Path) -> Task:
    """SNIPS (Coucke et al. 2018): its BookRestaurant requests."""
    return Task.load(Path(__file__).with_name("snips.toml")).with_data(folder / "snips")


def disfl_qa(folder: Path) -> Task:
    """Disfl-QA (Gupta et al. 2021): the questions of its dev set whose label only deletes words."""
    return Task.load("speech").with_data(folder / "disfl_qa")


REAL_WORK: dict[str, Callable[[Path], Task]] = {task.__name__: task for task in (spider, snips, disfl_qa)}
SIX_SETS = REAL_WORK | {task.__name__: task for task in (banking77, nlupp_hotels, structured_regex)}
TASKS: dict[str, Callable[[Path], Task]] = {
    **{
        name: lambda folder, name=name: Task.load(name)
        for name in ("sentiment", "dialogue", "code-speed", "readability")
    },
    "constrained": hard8,
    "acronym": acronyms,
    "math": gsm8k,
    **{f"{task.__name__}{kind}": task for task in (hard8, svamp, mbpp, xquad) for kind in ("", "-methods")},
}
