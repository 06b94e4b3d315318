import gzip
import json
from pathlib import Path

import pandas as pd
import pytest
from support.engine import Scripted
from support.files import write_rows

import redraft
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
    assert "If no input names the function" in Path("task.toml").read_text()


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


TAGS = [["billing", "login"], ["billing", "refund"], ["login", "billing"], []] * 3


@pytest.mark.parametrize("written", [list, json.dumps, repr])
def test_a_list_of_tags_is_one_answer_and_one_tag_of_it_is_not_enough(proposed, written):
    task = proposed([{"ticket": f"Ticket {n}", "label": written(tags)} for n, tags in enumerate(TAGS)])
    assert task.definition.output == {
        "type": "array",
        "items": {"type": "string", "enum": ["billing", "login", "refund"]},
    }
    rows = task.read("rows.jsonl")
    replies = ["billing", '["billing"]', '["login", "billing"]', "Billing, login", "[]"]
    assert [task.metric(rows[0], reply).value for reply in replies] == [2 / 3, 2 / 3, 1, 1, 0]
    assert task.metric(rows[3], "[]").value == 1


def test_a_column_named_answers_holds_alternatives(proposed):
    task = proposed(
        [{"question": f"Where is {n}?", "answers": [city, f"{city} City"]} for n, city in enumerate(CITIES)]
    )
    assert task.metric(task.read("rows.jsonl")[0], "Oslo").value == 1


def order(n):
    label = {
        "city": CITIES[n // 4],
        "speed": ["slow", "fast"][n % 2],
        "total": n / 2 if n % 2 else n,
        "gift note": None if n % 3 else f"For {n}",
        "items": [{"sku": f"A{n}", "count": 2}],
    }
    return {"text": f"Order {n} to {label['city']}", "label": label | ({"coupon": f"C{n}"} if n % 2 else {})}


def test_the_output_type_is_the_one_that_the_labels_show(proposed):
    task = proposed([order(n) for n in range(12)])
    item = {"sku": {"type": "string"}, "count": {"type": "integer"}}
    assert task.definition.output == {
        "type": "object",
        "required": ["city", "speed", "total", "gift note", "items"],
        "properties": {
            "city": {"type": "string"},
            "speed": {"type": "string", "enum": ["fast", "slow"]},
            "total": {"type": "number"},
            "gift note": {"type": ["string", "null"]},
            "items": {"type": "array", "items": {"type": "object", "required": list(item), "properties": item}},
            "coupon": {"type": "string"},
        },
    }
    assert all(task.metric(row, json.dumps(row["label"])).passed for row in task.read("rows.jsonl"))
    assert task.metric(order(0), json.dumps(order(0)["label"] | {"coupon": "invented"})).value == 5 / 6


def test_a_field_is_reported_over_the_rows_that_have_it(proposed):
    rows = [order(n) for n in range(12)]

    def extract(messages):
        label = next(row["label"] for row in rows if row["text"] in str(messages))
        return json.dumps(label | {"speed": "fast"})

    parts = redraft.evaluate(proposed(rows), Scripted(extract).lm, data=rows, rounds=0).parts
    assert (parts["coupon"], parts["items.sku"], parts["speed"], parts["all fields right"]) == (1, 1, 0.5, 0.5)


def sharegpt(*turns):
    return [{"from": role, "value": text} for role, text in turns]


def alpaca(n):
    return {
        "instruction": f"Name stop {n}.",
        "input": "Line 4" * (n == 5),
        "output": f"It is in {CITIES[n]}, {n} km on.",
    }


# The layouts of LLaMA-Factory's demo files, with model-written rows.
LAYOUTS = {
    "kto": lambda n: conversation(n, "") | {"label": n % 3 > 0},
    "kto in alpaca": lambda n: alpaca(n) | {"kto_tag": str(n % 3 > 0)},
    "unpaired": lambda n: {"prompt": f"Stop {n}?", "completion": alpaca(n)["output"], "label": n % 3 > 0},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_reply_that_is_marked_as_bad_is_no_label(proposed, layout):
    task = proposed([LAYOUTS[layout](n) for n in range(12)])
    labels = {row[task.definition.label] for rows in task.splits for row in rows}
    assert labels == {alpaca(n)["output"] for n in range(12) if n % 3}
    assert len(task.read("rows.jsonl", labelled=False)) == 12


def test_the_marks_are_the_labels_if_that_is_asked_for(cli):
    write_rows("rows.jsonl", [LAYOUTS["unpaired"](n) for n in range(12)])
    assert cli("init", "--from", "rows.jsonl", "--label", "label").status == 0
    task = Task.load("task.toml")
    assert (task.definition.inputs, len(task.read("rows.jsonl"))) == (("prompt", "completion"), 12)


@pytest.mark.parametrize("filled", [1, 5, 9])
def test_an_optional_input_is_kept_however_few_rows_fill_it(proposed, filled):
    extras = {"input": "Line 4", "system": "Be curt.", "history": [["Hello", "Hi"]]}
    task = proposed([alpaca(n) | (extras if n < filled else {"input": ""}) for n in range(12)])
    assert task.definition.inputs == ("instruction", "input", "system", "history")
    assert [row["input"] for row in task.read("rows.jsonl")] == ["Line 4"] * filled + [""] * (12 - filled)


def test_the_chosen_reply_of_a_pair_is_the_label(proposed):
    chosen, rejected = sharegpt(("gpt", "In Oslo."), ("gpt", "No idea."))
    turns = [("human", "Hello"), ("gpt", "Hi"), ("human", "Where?")]
    task = proposed([{"conversations": sharegpt(*turns[n:]), "chosen": chosen, "rejected": rejected} for n in (0, 2)])
    assert [(row["prompt"], row["reply"]) for row in task.read("rows.jsonl")] == [
        ("User: Hello\nAssistant: Hi\nUser: Where?", "In Oslo."),
        ("Where?", "In Oslo."),
    ]
    Path("task.toml").unlink()
    definition = proposed([{"instruction": "Where?", "chosen": "In Oslo.", "rejected": "No idea."}]).definition
    assert (definition.inputs, definition.label) == (("instruction",), "chosen")


def test_a_conversations_own_system_and_tools_columns_reach_the_model(proposed):
    turns = sharegpt(("human", "Rain?"), ("function_call", "{}"), ("observation", "dry"), ("gpt", "No."))
    task = proposed([{"conversations": turns, "system": "Be curt.", "tools": tools} for tools in ("[1]", "")])
    assert task.definition.brief.startswith("Be curt.")
    assert [row["tools"] for row in task.read("rows.jsonl")] == ["[1]", ""]


@pytest.mark.parametrize("separator", ["; ", ","])
def test_tags_between_commas_or_semicolons_are_a_set(proposed, separator):
    labels = [["billing", "login"], ["login"], ["bug", "billing"], ["login", "billing"], ["bug"]] * 4
    task = proposed([{"ticket": f"Ticket {n}", "label": separator.join(tags)} for n, tags in enumerate(labels)])
    row = task.read("rows.jsonl")[0]
    assert [task.metric(row, reply).value for reply in ('["login", "billing"]', '["login"]')] == [1, 2 / 3]


@pytest.mark.parametrize("labels", [["Paris, France", "Lyon, France"], ["1,000", "1", "2,000", "2", "1,000,000"]])
def test_a_comma_inside_a_label_makes_no_tags(proposed, labels):
    assert proposed([{"q": f"Case {n}", "label": text} for n, text in enumerate(labels * 8)]).definition.output is None
