"""Starting the confined process, and putting what became of it into words that a refiner can act on."""

import functools
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from redraft.sandbox.suite import Suite

SECONDS = 5
MEMORY_BYTES = 2**30
OUTPUT_BYTES = 2**20
# The limit is on CPU time, so that a busy machine fails nothing. This stops a program that only waits.
WALL_SECONDS_PER_SECOND = 4
GUEST = Path(__file__).with_name("guest.py")
# Numerical libraries reserve memory for a thread on each core.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
logger = logging.getLogger(__name__)


class Run(NamedTuple):
    """`fault` is why the program did not reach its end. `failures` has a message for each test that failed.

    `passed` counts the tests that reached an assert and did not fail.
    """

    stdout: str
    fault: str | None = None
    failures: tuple[str, ...] = ()
    cpu_seconds: float = 0.0
    passed: int = 0


def run_python(
    code: str, *, stdin: str = "", asserts: Sequence[str] = (), seconds: int = SECONDS, entry_point: str = ""
) -> Run:
    """Runs `code` as a script or, with `asserts`, as a module that they are then tried on.

    `entry_point` names the function for a test such as `check(candidate)`.
    """
    with tempfile.TemporaryDirectory(prefix="redraft-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        scratch, job, report = folder / "scratch", folder / "job.json", folder / "report.json"
        scratch.mkdir()
        limits = {"seconds": seconds, "wall": WALL_SECONDS_PER_SECOND * seconds}
        sizes = {"memory": MEMORY_BYTES, "output": OUTPUT_BYTES}
        tests = {"plan": Suite(asserts).plan() if asserts else None, "entry_point": entry_point}
        job.write_text(json.dumps({"code": code, **tests, **limits, **sizes}), "utf-8")
        (folder / "stdin").write_bytes(stdin.encode(errors="replace"))
        # Python can't start on Windows without this one variable.
        environment = {**ENVIRONMENT, **{key: os.environ[key] for key in ("SYSTEMROOT",) if key in os.environ}}
        with (
            (folder / "stdin").open("rb") as given,
            (folder / "stdout").open("wb+") as printed,
            (folder / "stderr").open("wb") as complaints,
        ):
            try:
                status: int | None = subprocess.run(
                    [sys.executable, "-s", "-P", "-B", GUEST, job, report],
                    stdin=given,
                    stdout=printed,
                    stderr=complaints,
                    cwd=scratch,
                    env=environment,
                    timeout=limits["wall"],
                    start_new_session=True,
                ).returncode
            except subprocess.TimeoutExpired:
                status = None
            printed.seek(0)
            text = printed.read(OUTPUT_BYTES).decode(errors="replace")
            if any(os.fstat(stream.fileno()).st_size >= OUTPUT_BYTES for stream in (printed, complaints)):
                most = OUTPUT_BYTES // 2**20
                return Run(text, f"The program printed more than {most} MB. Print only what is asked for.")
        return _outcome(text, _read(report), status, seconds)


def _read(report: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(report.read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def _outcome(text: str, report: dict[str, Any], status: int | None, seconds: int) -> Run:
    if not report:
        if status is None or -status in _time_signals():
            return Run(text, f"The program did not finish within {seconds} seconds. Look for an endless loop.")
        how = f"crashed (signal {-status})" if status < 0 else f"exited early (status {status})"
        return Run(text, f"The program {how}. Let it run to its end.")
    if unenforced := report["unenforced"]:
        _warn(" or ".join(unenforced))
    return Run(text, report["fault"], tuple(report["failures"]), report["cpu_seconds"], report["passed"])


def _time_signals() -> set[int]:
    return {getattr(signal, name) for name in ("SIGXCPU", "SIGKILL", "SIGALRM") if hasattr(signal, name)}


@functools.cache
def _warn(unenforced: str) -> None:
    logger.warning(
        "On this system, only Python's own checks keep model-written code from %s. A container is safer.", unenforced
    )
