"""Checks and metrics that run the output as Python."""

import ast
import functools
import importlib.util
import json
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from pydantic import PositiveInt

from redraft.core.code_blocks import continuing, python_in
from redraft.core.score import Score
from redraft.core.value import Row
from redraft.sandbox.run import SECONDS, run_python
from redraft.sandbox.suite import Suite

FAILURES_SHOWN = 2
MOST_CASE_FILES = 10
# Five timings that all beat five others do so by chance once in 252 tries.
TIMINGS = 5
LEAST_SPEED_UP, FULL_SPEED_UP = 1.1, 2.0
SHORTEST_TIMED = 0.01
# Coarse steps, so that the same program gets the same score twice.
NO_FASTER, FASTER = 0.25, 0.6


class Case(NamedTuple):
    stdin: str
    stdout: str


def python_runs(row: Row, output: str, *, seconds: PositiveInt = SECONDS) -> Score:
    """It runs to its end and prints something, which is not yet being right."""
    run = run_python(python_in(output), seconds=seconds)
    if run.fault or not run.stdout.strip():
        return Score(0, run.fault or "The program printed nothing. End it by printing the answer.")
    return Score(1)


def python_tests(row: Row, output: str, *, column: str = "tests", seconds: PositiveInt = SECONDS) -> Score:
    """1 if all pass, and else half the share that do. HumanEval's `entry_point` and `prompt` are read if there."""
    code, entry_point = python_in(output), str(row.get("entry_point") or "")
    if entry_point and isinstance(row.get("prompt"), str):
        code = continuing(row["prompt"], code, entry_point)
    return _try(code, read_tests(row[column]), seconds, entry_point)


def code_speed(row: Row, output: str, *, label: str, column: str = "code", folder: str = "public_test_cases") -> Score:
    """The tests in the label pass, and it is clearly faster than the `column` on a large input.

    That input is what the program in the row's `timing_input` prints, or else the longest test's.
    """
    code, slow = python_in(output), str(row[column])
    tests = read_tests(row[label], Path(folder))
    if not (correct := _try(code, tests, SECONDS)).passed:
        return Score(0, correct.feedback, {"correct": 0, "faster": 0})
    inputs = [test.stdin for test in tests if isinstance(test, Case)]
    stdin = _printed(row["timing_input"]) if row.get("timing_input") else max(inputs, key=len, default="")
    old: list[float] = []
    new: list[float] = []
    for _ in range(TIMINGS):
        before, after = (run_python(program, stdin=stdin) for program in (slow, code))
        if before.fault:
            return Score(NO_FASTER, "The slow program fails on the large input, so nothing can be timed.")
        if after.fault or after.stdout.split() != before.stdout.split():
            fault = after.fault or "It prints something else than the slow program."
            return Score(0, f"On a large input: {fault}", {"correct": 0, "faster": 0})
        old.append(before.cpu_seconds)
        new.append(after.cpu_seconds)
        if min(old) < SHORTEST_TIMED or min(old) < LEAST_SPEED_UP * max(new):
            feedback = "It is right, but no faster. Use a better algorithm or data structure."
            return Score(NO_FASTER, feedback, {"correct": 1, "faster": 0})
    if median(old) < FULL_SPEED_UP * median(new):
        return Score(FASTER, "It is only a little faster. Use a better algorithm.", {"correct": 1, "faster": 1})
    return Score(1, parts={"correct": 1, "faster": 1})


def read_tests(value: Any, folder: Path | None = None) -> list[str | Case]:
    """Asserts, or objects with `stdin` and `stdout`. In `folder`, a name stands for input.N.txt and output.N.txt."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _list_in(value)
    if isinstance(value, str) and folder and value.replace("-", "_").isidentifier():
        files = sorted((folder / value).glob("input*.txt"))[:MOST_CASE_FILES]
        if not files:
            raise ValueError(f"there are no input*.txt files in {folder / value}")
        answers = [file.with_name(file.name.replace("input", "output")) for file in files]
        return [Case(a.read_text("utf-8"), b.read_text("utf-8")) for a, b in zip(files, answers, strict=True)]
    given = value if isinstance(value, list) else [value]
    tests = [Case(test["stdin"], test["stdout"]) if isinstance(test, dict) else str(test) for test in given]
    suite = Suite([test for test in tests if isinstance(test, str)])
    if not suite.can_fail and not any(isinstance(test, Case) for test in tests):
        raise ValueError("the row's tests hold no assert that would run, so any program would pass them")
    if suite.needs_pytest and not importlib.util.find_spec("pytest"):
        raise ValueError("the row's tests are written for pytest, which is not installed")
    return tests


def _list_in(cell: str) -> Any:
    """JSON, or Python's spelling of a list, which is what pandas writes to a CSV."""
    try:
        return json.loads(cell)
    except ValueError:
        pass
    try:
        return ast.literal_eval(cell.strip())
    except (SyntaxError, ValueError):
        raise ValueError(f"the row's tests {cell[:60]!r} start like a list, and are none") from None


def _try(code: str, tests: list[str | Case], seconds: int, entry_point: str = "") -> Score:
    asserts, cases = [test for test in tests if isinstance(test, str)], [t for t in tests if isinstance(t, Case)]
    failures: list[str] = []
    passed = 0
    if asserts:
        run = run_python(code, asserts=asserts, seconds=seconds, entry_point=entry_point)
        if run.fault:
            return Score(0, run.fault)
        failures, passed = list(run.failures), run.passed
    for case in cases:
        run = run_python(code, stdin=case.stdin, seconds=seconds)
        if run.fault:
            return Score(0, f"On the input {case.stdin[:100]!r}: {run.fault}")
        if run.stdout.split() != case.stdout.split():
            failures.append(
                f"On the input {case.stdin[:100]!r} it prints {run.stdout[:100]!r}, not {case.stdout[:100]!r}."
            )
        else:
            passed += 1
    if failures:
        return Score(0.5 * passed / (passed + len(failures)), "\n".join(failures[:FAILURES_SHOWN]))
    return Score(1) if passed else Score(0, "No assert of the tests was reached, so nothing has passed.")


@functools.lru_cache(maxsize=64)
def _printed(program: str) -> str:
    run = run_python(program)
    if run.fault:
        raise ValueError(f"the row's timing_input failed: {run.fault}")
    return run.stdout
