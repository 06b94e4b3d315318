"""The concepts task as files, and redraft as a process."""

import json
import subprocess
import sys
from pathlib import Path

from support.writer import rows

ROOT = Path(__file__).parents[2]
REDRAFT = [sys.executable, "-m", "redraft"]
HEAD = 'name = "concepts"\nbrief = "Use every concept."\ninputs = ["concepts"]\ndata = "rows.jsonl"\n'
COVERAGE = 'feedback = "self"\n\n[[checks]]\nuse = "concept_coverage"\n'


def write_task(tail=COVERAGE, *, folder="task", count=36, code=None):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    write_rows(folder / "rows.jsonl", rows(count))
    (folder / "task.toml").write_text(HEAD + tail)
    if code:
        (folder / "rules.py").write_text(code)
    return folder / "task.toml"


def write_rows(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def redraft_process(*arguments):
    return subprocess.run([*REDRAFT, *map(str, arguments)], capture_output=True, text=True, timeout=170)
