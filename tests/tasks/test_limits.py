import gzip
import json
import re
import tracemalloc
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from support.files import HEAD, ROOT

from redraft import InputError, Task
from redraft.tasks import limits
from redraft.tasks.rows import Shape, read_rows

SHAPE = Shape(["q"])


def nested(depth):
    return "[" * depth + "1" + "]" * depth


@pytest.mark.parametrize(
    ("value", "message"),
    [(nested(64), "nested too deeply"), (nested(50_000), "nested too deeply"), ("9" * 5000, "4,300 digits")],
    ids=["deep", "deeper", "long"],
)
def test_rows_and_task_files_past_a_limit_are_refused(value, message):
    Path("a.jsonl").write_text(f'{{"q": 1}}\n{{"q": 1, "other": {value}}}')
    with pytest.raises(InputError, match=f"a.jsonl:2: .*{message}"):
        read_rows(Path("a.jsonl"), SHAPE)
    Path("task.toml").write_text(f"{HEAD}[output]\nx = {value}")
    with pytest.raises(InputError, match=f"task.toml: .*{message}"):
        Task.load("task.toml")


@pytest.mark.parametrize(
    ("value", "message"),
    [(nested(50_000), "nested too deeply"), ("9" * 5000, "4,300 digits"), ('"\\ud800"', "half of a Unicode")],
    ids=["deep", "long", "half"],
)
def test_json_that_is_read_whole_has_the_same_limits(value, message):
    with pytest.raises(InputError, match=f"variant.json.*{message}"):
        limits.parse_json(f'{{"task": {value}}}', "variant.json")


def test_a_row_at_the_limit_of_depth_is_read():
    Path("a.json").write_text(f'[{{"q": {nested(63)}}}]')
    assert read_rows(Path("a.json"), SHAPE) == [{"q": json.loads(nested(63))}]


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("a." * 100_000 + "a = 1", "task.toml:5: this is nested too deeply"),
        ("x = {" + '"a".' * 100_000 + "a = 1}", "task.toml:5: this is nested too deeply"),
        ("split_seed = 0x" + "f" * 5000, "4,300 digits"),
        ("#" * 2**20, "over the limit of 1 MB"),
    ],
    ids=["dotted", "inline", "hexadecimal", "large"],
)
def test_what_would_stall_the_toml_parser_is_refused(tail, message):
    Path("task.toml").write_text(HEAD + tail)
    with pytest.raises(InputError, match=message):
        Task.load("task.toml")


def test_a_list_in_a_cell_and_a_row_in_python_have_the_same_limits():
    loop = []
    loop.append(loop)
    for value in (nested(100), loop):
        with pytest.raises(InputError, match="nested too deeply"):
            read_rows([{"q": value}], Shape(["q"], ["q"]))


@pytest.mark.parametrize(
    ("name", "start", "piece", "line"),
    [
        ("a.jsonl", '{"q": 1}\n{"q": "', "x", 2),
        ("a.csv", "q\n1\n", "x", 3),
        ("a.csv", 'q\n1\n"', "x" * 999 + "\n", 3),
    ],
    ids=["jsonl", "csv", "quoted"],
)
def test_a_huge_field_is_refused_without_being_read_whole(name, start, piece, line):
    size = 80_000_000
    Path(name).write_text(start + piece * (size // len(piece)))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{name}:{line}: this row is over the limit of 10,000,000"):
            read_rows(Path(name), SHAPE)
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()
        Path(name).unlink()


def test_a_small_file_that_unpacks_to_too_much_is_refused():
    Path("a.jsonl.gz").write_bytes(gzip.compress(b" " * 2**20) * 201)
    with pytest.raises(InputError, match="unpacked, is over the limit of 200 MB"):
        read_rows(Path("a.jsonl.gz"), SHAPE)
    pd.DataFrame({"q": ["x"], "other": ["x" * 11_000_000]}).to_parquet("a.parquet")
    with pytest.raises(InputError, match=r"a.parquet: one of rows 1 to 1: this row is over the limit"):
        read_rows(Path("a.parquet"), SHAPE)


def test_a_workbook_that_unpacks_to_too_much_is_refused_before_it_is_parsed():
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(21):
            archive.writestr(f"xl/worksheets/sheet{number}.xml", "x" * 10 * 2**20)
    with pytest.raises(InputError, match=r"a.xlsx, unpacked, is over the limit"):
        read_rows(Path("a.xlsx"), SHAPE)


def test_the_docs_state_the_limits():
    stated = (ROOT / "docs" / "tasks.md").read_text().partition("### Limits")[2]
    sizes = [limits.MAX_FILE_BYTES, limits.MAX_TASK_BYTES, limits.MAX_VARIANT_BYTES]
    counts = [limits.MAX_ROW_CHARACTERS, limits.MAX_FIELD_CHARACTERS, limits.MAX_DEPTH, limits.MAX_DIGITS]
    figures = [*(str(size // 2**20) for size in sizes), *(f"{count:,}" for count in counts)]
    assert re.findall(r"\| ([\d,]+) ", stated) == figures
