"""Damaged task files, variants and rows give a result or a clear error, and never a traceback."""

import copy
import gzip
import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from support.engine import Scripted
from support.files import ROOT

import redraft
from redraft import InputError, Task
from redraft.tasks.propose import propose
from redraft.tasks.rows import Shape, read_rows

PIECES = [*"\"'[]{},=.:#\\\n\t\r\0 -09é😀", '"""', "\\u0000", "\\ud800", "null", "nan", "1e999", "[[checks]]\n"]
VALUES = [
    *(True, 0, -1, 1.5, 10**30, float("nan"), float("inf")),
    *("", " ", "x", "\0.csv", "(", "{x}", "x" * 300, ".", "/", "a.py:b", "rules.py:", ":", "python:x", "a+", "judge"),
    *([], [[]], [1], ["x"], ["x", "x"], [{}], {}, {"x": 1}, {"use": 1}, {"type": "x"}, {"$ref": "#"}, {"$ref": "#/x"}),
]
TASK = {
    "name": "notes",
    "brief": "Write a note.",
    "inputs": ["change", "tags"],
    "lists": ["tags"],
    "label": "note",
    "data": "rows.jsonl",
    "columns": {"change": "change+ticket"},
    "needs": ["rows.jsonl"],
    "group": "ticket",
    "split_seed": 1,
    "reply_tokens": 64,
    "output": {"type": "object", "properties": {"note": {"type": "string"}}},
    "rubric": {"clear": "It is clear."},
    "checks": [
        {"use": "max_words", "limit": 9, "weight": 2},
        {"use": "regex", "pattern": "a+", "message": "Say a."},
        {"use": "forbidden_words", "words": ["very"]},
        {"use": "json_schema", "schema": {"type": "object"}},
    ],
    "metric": [{"use": "token_f1"}, {"use": "judge", "angles": ["clear"]}, {"use": "python_tests", "column": "note"}],
    "draft": {"role": "You write.", "examples": "rows.jsonl"},
    "critique": {"instructions": "Be strict."},
}
ROWS = [{"change": f"Fix, {n}", "ticket": n, "tags": ["a"], "note": "é", "output": "Done."} for n in range(6)]


def with_a_wrong_value(data, chance):
    """A copy in which one value, at any depth, is removed or replaced."""
    data = copy.deepcopy(data)
    parent = data
    while True:
        key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list)) or chance.random() < 0.15:
            break
        parent = parent[key]
    if chance.random() < 0.1:
        del parent[key]
    else:
        parent[key] = chance.choice(VALUES)
    return data


def mistyped(content, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(content) + 1)
        piece = chance.choice([chance.choice(PIECES).encode(), chance.randbytes(1), b""])
        content = content[:at] + piece + content[at + chance.choice([0, 1, 1, 8]) :]
    return content


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return str(value) if isinstance(value, float) else json.dumps(value)


def task_file(keys):
    return "".join(f"{key} = {toml(value)}\n" for key, value in keys.items()).encode()


def fuzz(path, damage, read, trials=100):
    """Some damage must be refused and some not, or the trials never got past the first check."""
    refused = 0
    for seed in range(trials):
        Path(path).write_bytes(damage(random.Random(seed)))
        try:
            read()
        except (InputError, OSError):  # The command prints either as one line.
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert 0 < refused < trials


@pytest.mark.parametrize(
    "damage",
    [lambda chance: task_file(with_a_wrong_value(TASK, chance)), lambda chance: mistyped(task_file(TASK), chance)],
    ids=["values", "bytes"],
)
def test_a_damaged_task_file(damage):
    def read():
        task = Task.load("task.toml")
        redraft.load(task, model=Scripted().lm)
        assert task.metric
        with suppress(InputError):  # The examples are also rows of dev and test.
            assert task.splits

    pd.DataFrame(ROWS).to_json("rows.jsonl", orient="records", lines=True)
    fuzz("task.toml", damage, read)


@pytest.mark.parametrize("name", ["variant.json", "reflexion.json"])
@pytest.mark.parametrize("by_value", [True, False], ids=["values", "bytes"])
def test_a_damaged_variant(name, by_value):
    shutil.copytree(ROOT / "tests/formats/v1", ".", dirs_exist_ok=True)
    content = Path(name).read_bytes()

    def damage(chance):
        if by_value:
            return json.dumps(with_a_wrong_value(json.loads(content), chance)).encode()
        return mistyped(content, chance)

    fuzz(name, damage, lambda: redraft.load(name, model=Scripted().lm, trust_code=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": {"$ref": "#"}}, "leads back to itself"),
        ({"draft": {"examples": "other.csv"}}, "entry for 'other.csv' is missing"),
    ],
)
def test_what_longer_fuzzing_found_in_a_variant(change, message):
    shutil.copytree(ROOT / "tests/formats/v1", ".", dirs_exist_ok=True)
    stored = json.loads(Path("variant.json").read_text())
    Path("variant.json").write_text(json.dumps({**stored, "task": stored["task"] | change}))
    with pytest.raises(InputError, match=message):
        redraft.load("variant.json", Scripted().lm, trust_code=True)


@pytest.mark.parametrize("kind", ["csv", "tsv", "json", "jsonl.gz", "parquet", "xlsx"])
def test_a_damaged_file_of_rows(kind):
    path, frame = Path(f"rows.{kind}"), pd.DataFrame(ROWS)
    if kind in ("csv", "tsv"):
        frame.to_csv(path, sep="," if kind == "csv" else "\t")
    elif "json" in kind:
        frame.to_json(path, orient="records", lines=kind != "json", compression=None)
    else:
        frame.to_parquet(path) if kind == "parquet" else frame.to_excel(path)
    content, pack = path.read_bytes(), gzip.compress if kind.endswith("gz") else bytes

    def read():
        read_rows(path, Shape(["change", "tags"], ["tags"]))
        propose(path, name="notes", data_path=path.name, brief=None, label=None)

    fuzz(path, lambda chance: pack(mistyped(content, chance)), read, trials=40)
