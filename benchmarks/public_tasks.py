"""The benchmark tasks, on public rows read from a folder. No such row is kept in this repository."""

import json
from pathlib import Path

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


TASKS = {"hard8": hard8, "svamp": svamp}
