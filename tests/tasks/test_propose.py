import gzip
import json
from pathlib import Path

import pandas as pd
import pytest
from support.files import write_rows

from redraft import Task

CITIES = ["Oslo", "Lima", "Rome", "Bern", "Kyiv", "Doha"] * 2


@pytest.fixture
def proposed(cli):
    def init(rows):
        write_rows("rows.jsonl", rows)
        assert cli("init", "--from", "rows.jsonl").status == 0
        return Task.load("task.toml")

    return init


def conversation(n, system):
    turns = [("system", system), ("user", f"Where is stop {n}?"), ("assistant", f"It is in {CITIES[n]}, {n} km on.")]
    return {"messages": [{"role": role, "content": content} for role, content in turns if content]}


def test_a_chats_last_assistant_turn_is_the_label_and_its_system_message_the_brief(proposed):
    task = proposed([conversation(n, "Guide the driver.") for n in range(12)])
    assert (task.definition.brief, task.definition.inputs) == ("Guide the driver.", ("prompt",))
    row = task.read("rows.jsonl")[0]
    assert (row["prompt"], row[task.definition.label]) == ("Where is stop 0?", "It is in Oslo, 0 km on.")


def test_system_messages_that_differ_are_part_of_the_input(proposed):
    task = proposed([conversation(n, "Be curt." * (n % 2)) for n in range(12)])
    assert [row["prompt"] for row in task.read("rows.jsonl")[:2]] == ["Where is stop 0?", "Be curt. Where is stop 1?"]


@pytest.mark.parametrize(
    ("extra", "answer", "note"),
    [
        (lambda n: f"{n}+1000={n + 1000:,}", lambda n: f"{n + 1000} (apples)", "holds the label"),
        (lambda n: f"( {n}.0 + 1000.0 )", lambda n: n + 1000.0, "is a formula for the label"),
        (lambda n: f"Add them up to get {n + 1000}.", lambda n: n + 1000.0, "holds the label"),
        (lambda n: f"The map shows {CITIES[n].upper()}, by the sea.", CITIES.__getitem__, "holds the label"),
        (lambda n: f"首都是北京{'甲乙丙'[n % 3]}。", lambda n: f"北京{'甲乙丙'[n % 3]}", "holds the label"),
        (lambda n: ["bad", "good"][n % 2], lambda n: n % 2, "is the label under other names"),
    ],
)
def test_a_column_that_gives_the_label_away_is_left_out_with_a_note(proposed, extra, answer, note):
    task = proposed([{"story": f"Tale {'x' * n}", "extra": extra(n), "answer": answer(n)} for n in range(12)])
    assert task.definition.inputs == ("story",)
    assert f'# "extra" {note}, so it is no input.' in Path("task.toml").read_text()


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"question": f"Where is {n}?", "context": f"It is in {CITIES[n]}.", "answer": CITIES[n]},
        lambda n: {"ask": f"Which is {n}?", "menu": "A or B", "answer": "AB"[n % 2]},
        lambda n: {"letter": f"Send it to {CITIES[n]}.", "answer": CITIES[n]},
        lambda n: {"letter": f"Send it to {CITIES[n]}.", "channel": ["post", "fax"][n % 2], "answer": CITIES[n]},
    ],
)
def test_the_text_that_the_answer_is_to_be_found_in_stays(proposed, row):
    assert proposed([row(n) for n in range(12)]).definition.inputs == tuple(row(0))[:-1]


def test_rows_shaped_like_humaneval_are_scored_by_their_tests(proposed):
    row = {
        "prompt": 'def double(x):\n    """Twice x."""\n',
        "canonical_solution": "    return 2 * x\n",
        "test": "def check(candidate):\n    assert candidate(2) == 4\n",
        "entry_point": "double",
    }
    definition = proposed([{"task_id": f"Set/{n}", **row} for n in range(6)]).definition
    assert (definition.inputs, definition.metric.use, definition.metric.column) == (("prompt",), "python_tests", "test")


def test_rows_shaped_like_mbpp_keep_their_solution_from_the_model(proposed):
    row = {"text": "Make it twice as much.", "code": "def dbl(x): return 2 * x", "test_list": ["assert dbl(2) == 4"]}
    definition = proposed([row] * 6).definition
    assert (definition.inputs, definition.label, definition.metric.column) == (("text",), "test_list", "test_list")
    assert "No input names the function" in Path("task.toml").read_text()


def test_a_label_is_known_by_its_name_or_asked_for(proposed):
    assert proposed([{"ask": "Where?", "Ground Truth": city} for city in CITIES]).definition.label == "Ground Truth"
    Path("task.toml").unlink()
    assert proposed([{"spoken": "Er, where?", "meant": "Where?"}]).definition.label is None
    assert "name it with --label" in Path("task.toml").read_text()


def test_a_column_of_bytes_is_no_input(cli):
    pd.DataFrame([{"ask": "What?", "photo": {"bytes": b"\xff"}, "answer": "A cat"}]).to_parquet("rows.parquet")
    assert cli("init", "--from", "rows.parquet").status == 0
    assert Task.load("task.toml").definition.inputs == ("ask",)


def test_a_packed_file_gives_the_task_its_name(cli):
    Path("sums.jsonl.gz").write_bytes(gzip.compress(json.dumps({"question": "1+1", "answer": 2}).encode()))
    assert cli("init", "--from", "sums.jsonl.gz").status == 0
    assert Task.load("task.toml").name == "sums"
