"""The confined process: `guest.py JOB REPORT`. It imports nothing of redraft, so that it starts at once.

The report is written last, so code that ends the process early leaves none and can't pass.
"""

import atexit
import json
import os
import runpy
import sys
import threading
from contextlib import suppress
from pathlib import Path
from time import process_time
from types import ModuleType
from typing import Any

PROGRAM = "<program>"
LONGEST_MESSAGE = 300


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    code, tests, here = job["code"], job["plan"], Path(__file__).parent
    report = Path(sys.argv[2]).open("w", encoding="utf-8")  # noqa: SIM115 (it is written as Python exits)
    checker = runpy.run_path(str(here / "checker.py"))["Checker"] if tests else None
    outcome: dict[str, Any] = {"fault": None, "failures": [], "passed": 0}
    outcome["unenforced"] = runpy.run_path(str(here / "confine.py"))["confine"](job)

    def note_thread(raised: Any) -> None:
        if not is_clean_exit(raised.exc_value):
            outcome["fault"] = outcome["fault"] or describe(raised.exc_value, code)

    def finish() -> None:
        for stream in (sys.stdout, sys.__stdout__):
            with suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        json.dump({**outcome, "cpu_seconds": process_time() - started}, report)
        report.close()

    # Python first waits for the program's threads and runs its exit handlers, where it can still fail or hang.
    atexit.register(finish)
    threading.excepthook = note_thread
    program = ModuleType("program" if tests else "__main__")
    for name in ("program", "solution") if tests else ("__main__",):
        sys.modules[name] = program
    sys.argv = ["program.py"]
    started = process_time()
    if fault := run(code, vars(program), may_exit=not tests):
        outcome["fault"] = outcome["fault"] or fault
        finish()
        os._exit(0)  # The outcome is known, so no thread is waited for.
    if checker:
        checking = checker(vars(program), job["entry_point"], lambda error: describe(error, ""))
        outcome["failures"], outcome["passed"] = checking.run(tests)


def run(code: str, names: dict[str, Any], *, may_exit: bool) -> str | None:
    try:
        exec(compile(code, PROGRAM, "exec"), names)
    except BaseException as error:
        if not (may_exit and is_clean_exit(error)):
            if isinstance(error, MemoryError):
                names.clear()  # The message needs room.
            return describe(error, code)
    return None


def is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and not error.code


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
