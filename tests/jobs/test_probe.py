"""A compile tries its metric on outputs that do none of the task."""

from pathlib import Path

import pytest
from support.files import write_rows

from redraft import Task
from redraft.jobs.preflight import SAMPLE_OUTPUT, probe_metric

ROWS = [{"question": f"Is it item {n}?", "answer": f"item {n}"} for n in range(30)]
EMPTY, CONSTANT, COPY = "an empty output", f"the constant {SAMPLE_OUTPUT!r}", "a copy of the input 'question'"


@pytest.mark.parametrize(
    ("metric", "found"),
    [
        ("exact_match", []),
        ("token_f1", []),
        ("numeric_match", [COPY]),
        (lambda row, output: output in row["answer"], [EMPTY]),
        (lambda row, output: row["answer"] in output, [COPY]),
        (lambda row, output: 0.5, [EMPTY, CONSTANT, COPY]),
        (lambda row, output: 1 / len(output.split()) if output != row["answer"] else 1, []),
        ("pairwise_judge", []),
    ],
)
def test_a_metric_that_takes_no_work_is_found_out(metric, found, caplog):
    assert probe_metric(Task("t", "Answer.", ["question"], label="answer", metric=metric), ROWS) == found
    assert ("as well as the label" in caplog.text) == bool(found)


def test_one_label_on_nearly_every_row_is_a_constant_that_scores():
    task = Task("t", "Answer.", ["question"], label="answer", metric="exact_match")
    rows = [{**row, "answer": "ham"} for row in ROWS]
    assert probe_metric(task, rows) == ["the constant 'ham'"]
    assert probe_metric(task, rows + [{**row, "answer": "spam"} for row in ROWS]) == []


@pytest.mark.parametrize("name", ["constrained", "acronym", "sentiment", "math", "readability"])
def test_a_built_in_task_takes_work(name):
    task = Task.load(name)
    assert probe_metric(task, task.splits.train) == []


def test_a_compile_says_so_before_it_spends(cli, server):
    write_rows("rows.jsonl", ROWS)
    task = 'name = "t"\nbrief = "Answer."\ninputs = ["question"]\ndata = "rows.jsonl"\n'
    Path("task.toml").write_text(task + '[[checks]]\nuse = "max_words"\nlimit = 9')
    result = cli("compile", "task.toml", "--dry-run", *server.flags)
    assert (result.status, server.requests) == (0, [])
    assert "an empty output" in " ".join(result.err.split())
