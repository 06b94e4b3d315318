"""Nothing that a program holds leads to a row of its task, or to the name of a file of them."""

import gc
import json
from pathlib import Path
from types import FunctionType, ModuleType

import pytest
from support.engine import Scripted

import redraft
from redraft import InputError, SelfRefine, Task

ROWS = [{"concepts": ["moon", f"tide{n}"], "answer": f"label number {n}"} for n in range(30)]


def reachable(start):
    """Every object that `start` holds, directly or not. Classes, modules and their globals are left out."""
    seen, waiting = {}, [start]
    while waiting:
        value = waiting.pop()
        if id(value) not in seen and not isinstance(value, type | ModuleType):
            seen[id(value)] = value
            waiting += (value.__closure__ or ()) if isinstance(value, FunctionType) else gc.get_referents(value)
    return list(seen.values())


def task_with(data):
    options = {"label": "answer", "checks": ["concept_coverage"], "metric": "exact_match"}
    return Task("concepts", "Use every concept.", ["concepts"], data=data, **options)


@pytest.mark.parametrize("given", ["rows", "file", "later rows", "later file"])
def test_a_program_holds_no_task_row_or_data_file(given):
    Path("labelled.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    data = ROWS if "rows" in given else "labelled.jsonl"
    task = task_with(None).with_data(data) if "later" in given else task_with(data)
    assert task.splits.test
    assert any("label number" in value for value in reachable(task) if isinstance(value, str))
    held = reachable(SelfRefine(task, Scripted().lm))
    assert not [value for value in held if isinstance(value, Task)]
    assert not [v for v in held if isinstance(v, str | Path) and ("label number" in str(v) or "labelled." in str(v))]


def test_a_program_is_scored_by_its_tasks_metric_on_rows_that_are_passed_again():
    program = SelfRefine(task_with(ROWS), Scripted(lambda _: "label number 1").lm, rounds=0)
    assert redraft.evaluate(program, data=ROWS[:4]).score == 0.25
    with pytest.raises(InputError, match="Pass data=rows"):
        redraft.compile(program)
