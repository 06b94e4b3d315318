"""Every output file follows one rule: whatever the path held before is kept beside it."""

import stat
from pathlib import Path

import pytest
from support.files import ROOT, write_rows, write_task
from support.writer import rows

from redraft import Variant
from redraft.core.files import write_output


def copies(name):
    return sorted(path.read_text() for path in Path().glob(f"{Path(name).stem}.*{Path(name).suffix}"))


@pytest.mark.parametrize(
    "command",
    [
        "run TASK --data in.jsonl --out mine.csv",
        "run TASK --data in.jsonl --out mine.jsonl",
        "eval TASK --limit 2 --out mine.csv",
        "compile TASK --no-track --search-calls 40 --limit 4 --out mine.json",
        "export TASK --out mine.json",
        "compare --html mine.html",
    ],
)
def test_an_unrelated_file_is_kept_beside_the_output(cli, server, command):
    task, words = write_task(), command.split()
    write_rows("in.jsonl", rows(2))
    if words[0] == "compare":
        cli("eval", task, "--limit", 2, *server.flags)
    out = Path(words[-1])
    out.write_text("My notes")
    flags = server.flags if words[0] in ("run", "eval", "compile") else []
    result = cli(*(task if word == "TASK" else word for word in words), *flags)
    assert (result.status, copies(out), "held before is now in mine." in result.err) == (0, ["My notes"], True)
    assert out.read_text("utf-8") != "My notes"


def test_a_short_run_keeps_the_rows_of_a_longer_one_and_of_an_unfinished_one(cli, server):
    command = ["run", write_task(), "--data", write_rows("in.jsonl", rows(18)), "--out", "out.jsonl", *server.flags]
    cli(*command)
    whole = Path("out.jsonl").read_text()
    Path("out.partial.jsonl").write_text("Edited by hand")
    cli(*command, "--max-calls", 3)
    unfinished = Path("out.partial.jsonl").read_text()
    cli(*command, "--limit", 2)
    assert Path("out.jsonl").read_text().count("\n") == 2
    assert copies("out.jsonl") == sorted([whole, unfinished, "Edited by hand"])


def test_each_earlier_content_is_kept_once_and_no_copy_is_overwritten():
    for text in ("", "one", "one", "two", "one", "two"):
        write_output(Path("a.txt"), text)
    assert copies("a.txt") == ["one", "two"]
    for text in ("one", "two", "three"):
        write_output(Path("b.txt"), text, "same-name")
    assert copies("b.txt") == ["one", "two"]


def test_a_private_file_and_its_copy_stay_private():
    write_output(Path("a.txt"), "one")
    Path("a.txt").chmod(0o600)
    write_output(Path("a.txt"), "two")
    assert [stat.S_IMODE(path.stat().st_mode) for path in Path().glob("a*.txt")] == [0o600, 0o600]


def test_a_saved_variant_keeps_the_one_before_under_its_id():
    first, second = (Variant.load(ROOT / "tests/formats/v1" / name) for name in ("variant.json", "reflexion.json"))
    for variant in (first, second, second):
        variant.save("mine.json")
    assert [path.name for path in Path().glob("mine.*.json")] == [f"mine.{first.id}.json"]
    assert [Variant.load(name).id for name in (f"mine.{first.id}.json", "mine.json")] == [first.id, second.id]
