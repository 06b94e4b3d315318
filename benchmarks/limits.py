"""How soon, and in how much memory, `redraft` refuses input that is past a limit.

python benchmarks/limits.py
"""

import gzip
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TASK = 'name = "limits"\nbrief = "Answer."\ninputs = ["q"]\n[[checks]]\nuse = "max_words"\nlimit = 9\n'
FIELD = 190 * 2**20


def nested(depth):
    return "[" * depth + "]" * depth


def parquet(path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"q": ["x" * FIELD, *"x" * 999]}), path)


def workbook(path):
    """Excel cuts a cell far sooner, so the field is put into the saved file."""
    import io
    import zipfile

    import openpyxl

    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["q"])
    book.active.append(["FIELD"])
    book.save(saved)
    with zipfile.ZipFile(saved) as small, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as large:
        for name in small.namelist():
            large.writestr(name, small.read(name).replace(b"FIELD", b"x" * FIELD))


def text(make):
    return lambda path: path.write_text(make())


CASES = {
    "field.jsonl": ("a 190 MB field", text(lambda: json.dumps({"q": "x" * FIELD}))),
    "field.csv": ("a 190 MB field", text(lambda: 'q\n"' + ("x" * 79 + "\n") * (FIELD // 80) + '"\n')),
    "field.parquet": ("a 190 MB field", parquet),
    "field.xlsx": ("a 190 MB field", workbook),
    "lists.json": ("a 190 MB row of empty lists", text(lambda: '{"q": [' + "[]," * (FIELD // 3) + "[]]}")),
    "large.jsonl.gz": ("5 GB, unpacked", lambda path: path.write_bytes(gzip.compress(b'{"q": 1}\n' * 2**20) * 570)),
    "deep.jsonl": ("nested 100,000 deep", text(lambda: f'{{"q": {nested(100_000)}}}')),
    "number.jsonl": ("a 5,000-digit number", text(lambda: f'{{"q": {"9" * 5000}}}')),
    "deep.toml": ("nested 300 deep", text(lambda: f"{TASK}x = {nested(300)}")),
    "key.toml": ("a key with 100,000 dots", text(lambda: f"{TASK}{'a.' * 100_000}a = 1")),
    "deep.variant.json": ("nested 100,000 deep", text(lambda: f'{{"format": 1, "task": {nested(100_000)}}}')),
    "large.variant.json": ("a 190 MB field", text(lambda: json.dumps({"format": 1, "task": "x" * FIELD}))),
}


def measure(path):
    """A row of the table. The figures include the start of Python and its imports."""
    target = [path.name] if ".toml" in path.name or ".variant" in path.name else ["task.toml", "--data", path.name]
    start = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "redraft", "eval", *target],
        cwd=path.parent,
        env={**os.environ, "REDRAFT_HOME": str(path.parent / "home"), "HF_HUB_OFFLINE": "1"},
        stderr=subprocess.PIPE,
        text=True,
    )
    message = " ".join(process.stderr.read().split())
    _, status, used = os.wait4(process.pid, 0)
    refused = os.waitstatus_to_exitcode(status) == 2 and "limit" in message
    seconds = f"{time.monotonic() - start:.1f} | {used.ru_utime + used.ru_stime:.1f}"
    return f"{seconds} | {used.ru_maxrss // 1024} | {'yes' if refused else message[-200:]}"


def main():
    print("| File | Holds | Seconds | CPU seconds | Peak MB | Refused |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.toml").write_text(TASK)
        for name in sys.argv[1:] or CASES:
            (holds, write), path = CASES[name], Path(folder, name)
            # In another process, since a child's peak memory starts at its parent's.
            writer = multiprocessing.get_context("fork").Process(target=write, args=[path])
            writer.start()
            writer.join()
            print(f"| {name} | {holds} | {measure(path)} |", flush=True)
            path.unlink()


if __name__ == "__main__":
    main()
