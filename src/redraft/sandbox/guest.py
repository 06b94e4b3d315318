"""The confined process: `guest.py JOB REPORT`. It imports nothing of redraft, so that it starts at once.

The report is written last, so code that ends the process early leaves none and can't pass.
"""

import ast
import json
import runpy
import sys
from pathlib import Path
from time import process_time
from typing import Any

PROGRAM = "<program>"
LONGEST_MESSAGE = 300


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    with Path(sys.argv[2]).open("w", encoding="utf-8") as report:
        unenforced = runpy.run_path(str(Path(__file__).with_name("confine.py")))["confine"](job)
        sys.argv = ["program.py"]
        names: dict[str, Any] = {"__name__": "program" if job["asserts"] else "__main__"}
        if job["asserts"]:
            sys.modules["program"] = type(sys)("program")  # Dataclasses look their module up.
        started = process_time()
        fault = run(job["code"], names, may_exit=not job["asserts"])
        seconds = process_time() - started
        failures = [] if fault else list(filter(None, (try_assert(test, names) for test in job["asserts"])))
        json.dump({"fault": fault, "failures": failures, "cpu_seconds": seconds, "unenforced": unenforced}, report)


def run(code: str, names: dict[str, Any], *, may_exit: bool) -> str | None:
    try:
        exec(compile(code, PROGRAM, "exec"), names)
    except BaseException as error:
        if not (may_exit and isinstance(error, SystemExit) and not error.code):
            names.clear()  # After a MemoryError, the message needs room.
            return describe(error, code)
    return None


def try_assert(test: str, names: dict[str, Any]) -> str | None:
    """A failed `assert call == value` also says what the call gave."""
    shown = test.strip()[:LONGEST_MESSAGE]
    try:
        match ast.parse(test.strip()).body:
            case [ast.Assert(test=ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]))]:
                got, wanted = (eval(compile(ast.Expression(side), "<test>", "eval"), names) for side in (left, right))
                equals_anything = (got == object()) is True
                if equals_anything or not got == wanted:  # noqa: SIM201 (the test says ==, and != may differ)
                    return f"Failed: {shown} (got {repr(got)[:LONGEST_MESSAGE]})"
            case _:
                exec(compile(test.strip(), "<test>", "exec"), names)
    except AssertionError:
        return f"Failed: {shown}"
    except BaseException as error:
        return f"Failed: {shown} ({describe(error, '')})"
    return None


def describe(error: BaseException, code: str) -> str:
    if isinstance(error, MemoryError):
        return "The program ran out of memory. Keep less in memory at once."
    if isinstance(error, SystemExit):
        return "The program called exit(). Let it run to its end."
    line, trace = error.lineno if isinstance(error, SyntaxError) else None, error.__traceback__
    while trace:
        line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == PROGRAM else line
        trace = trace.tb_next
    message = str(error.msg if isinstance(error, SyntaxError) else error)[:LONGEST_MESSAGE]
    source = "".join(code.splitlines()[line - 1 : line]).strip()[:LONGEST_MESSAGE] if line else ""
    return f"{type(error).__name__}: {message}" + (f", in line {line}" if line else "") + (source and f": {source}")


if __name__ == "__main__":
    main()
