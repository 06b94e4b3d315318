"""The built-in tasks' metrics, and the cheap ways to fool them."""

import json
from pathlib import Path

import pytest
from support.engine import Scripted
from support.files import ROOT, write_rows

import redraft
from redraft import Task
from redraft.metrics import (
    acronym,
    code_speed,
    field_match,
    json_schema,
    python_tests,
    readability,
    sentiment,
    token_f1,
)
from redraft.tasks.task import built_in_tasks


def test_the_built_in_tasks_have_sixty_rows_or_more():
    sizes = {name: sum(map(len, Task.load(name).splits)) for name in built_in_tasks()}
    seven = {"constrained", "acronym", "sentiment", "dialogue", "math", "code-speed", "readability"}
    assert sizes.keys() == seven | {"math/program", "sql", "slots", "speech"}
    assert min(sizes.values()) >= 60


@pytest.mark.parametrize(
    ("output", "value"),
    [("RADAR", 1), ("**R.A.D.A.R.**", 1), ("RDR", 0.5), ("LOVE", 0), ("RAD", 0.75), ("Radio", 0), ("It is RADAR", 0)],
)
def test_acronym(output, value):
    score = acronym({"title": "Radio Detection and Ranging"}, output)
    assert score.value == pytest.approx(value, abs=0.4 if output == "Radio" else 0)
    assert bool(score.feedback) != score.passed


REVIEW = "The soup was awful and the waiter was rude. Our table by the window was dirty."
REVERSED = "The soup was wonderful and the waiter was kind. Our table by the window was lovely."


@pytest.mark.parametrize(
    "output", [REVIEW, "Great! I love it, best ever!", REVIEW + " Great! Love it!" * 3, "", REVERSED * 5]
)
def test_sentiment_wants_the_target_and_the_subject(output):
    row = {"review": REVIEW, "target_sentiment": "Very positive"}
    assert sentiment(row, REVERSED).passed
    assert sentiment(row, output).value < 0.4
    assert sentiment(row, output).feedback


def test_no_built_in_review_scores_well_as_it_is():
    rows = [row for part in Task.load("sentiment").splits for row in part]
    assert sum(sentiment(row, row["review"]).value for row in rows) / len(rows) < 0.1


def test_code_speed_wants_the_same_output_and_a_real_speed_up():
    row = Task.load("code-speed").splits.train[0]
    answers = {test["stdin"]: test["stdout"] for test in row["tests"]}
    memorised = f"import sys; print({answers}.get(sys.stdin.read(), 0))"
    outputs = [f"Here:\n```python\n{row['target']}\n```", f"# faster\n{row['code']}", "print(0)", memorised]
    assert [code_speed(row, output, label="tests").value for output in outputs] == [1, 0.25, 0, 0]


CLEAR = 'def total(prices):\n    """Return the total of the prices."""\n    return sum(prices)'


@pytest.mark.parametrize(
    ("output", "parts"),
    [
        (CLEAR, {"behaviour": 1, "names": 1, "comments": 1, "structure": 1}),
        ("def total(a): return sum(a)", {"behaviour": 1, "names": 0, "comments": 0, "structure": 0.5}),
        (
            "def total(temp_var):\n    # good nice fine\n    price = cost = 0\n    return sum(temp_var)",
            {"behaviour": 1, "names": 0, "comments": 0, "structure": 1},
        ),
        (CLEAR.replace("sum(", "max("), {"behaviour": 0}),
    ],
)
def test_readability(output, parts):
    assert readability({"tests": ["assert total([1, 2]) == 3"]}, output, label="tests").parts == parts


def test_small_metrics_explain_their_failures():
    assert token_f1({"a": ["The Eiffel tower", "x"]}, "eiffel bridge", label="a").value == 0.5
    assert field_match({"a": '{"n": 2, "who": "Al"}'}, '{"n": 2.0, "who": "Bo"}', label="a").value == 0.5
    schema = {"properties": {"n": {"type": "integer"}}, "required": ["n"]}
    assert json_schema({}, '```json\n{"n": 1}\n```', schema=schema).passed
    assert json_schema({}, '{"n": "1"}', schema=schema).feedback == "n: '1' is not of type 'integer'."
    assert python_tests({"tests": '["assert n == 1", "assert n == 2"]'}, "n = 1").value == 0.25
    with pytest.raises(ValueError, match="any program would pass"):
        python_tests({"tests": "n == 1"}, "n = 2")


def test_a_schema_is_never_fetched(server):
    def task(schema):
        return Task("t", "b", ["x"], checks=[{"use": "json_schema", "schema": schema}])

    remote = {"$ref": f"{server.url}/schema"}
    with pytest.raises(redraft.InputError, match="nothing is fetched"):
        task(remote).metric({"x": 1}, "{}")
    with pytest.raises(redraft.InputError, match="Unresolvable"):
        task({"properties": {"a": remote}}).metric({"x": 1}, '{"a": 1}')


PIE = {"problem_id": "p01", "input": "print(int(input()) + 1)", "target": "..."}
SHAPES = [
    ("acronym", "rows.tsv", "Acronym\tTitle\nRADAR\tRadio Detection and Ranging\n", [], "RADAR"),
    ("math", "rows.jsonl", {"question": "3 + 4?", "answer": "3 + 1,200 = <<7>>\n#### 1,203"}, [], "1203"),
    (
        "math",
        "rows.json",
        [{"Body": "Al has 3.", "Question": "How many?", "Answer": 3.0}],
        ["question=Body+Question"],
        "3",
    ),
    ("math/program", "rows.jsonl", {"input": "3 + 4?", "target": 7}, ["question=input", "answer=target"], "print(3+4)"),
    (
        "sentiment",
        "rows.jsonl",
        {"review": REVIEW, "sentiment": "x", "target_sentiment": "Very positive"},
        [],
        REVERSED,
    ),
    ("dialogue", "rows.json", [{"context": "User: Hi\nSystem: Hi\nUser: Well?", "annotations": {}}], [], "Yes."),
    ("code-speed", "rows.jsonl", PIE, ["code=input", "tests=problem_id"], PIE["input"]),
    ("readability", "rows.json", [{"code": CLEAR, "test_list": ["assert total([1]) == 1"]}], ["tests=test_list"], ""),
]


def marking(reply):
    """Gives full marks when it is asked to judge."""

    def script(messages):
        keys = [line[2:].partition(":")[0] for line in messages[0]["content"].rpartition("these keys:")[2].splitlines()]
        return json.dumps(dict.fromkeys(filter(None, keys), "5/5")) if "You judge" in messages[0]["content"] else reply

    return script


@pytest.mark.parametrize(("task", "file", "content", "maps", "reply"), SHAPES, ids=[shape[0] for shape in SHAPES])
def test_each_task_reads_rows_shaped_like_its_public_data(cli, serve, task, file, content, maps, reply):
    Path(file).write_text(content if isinstance(content, str) else json.dumps(content))
    Path("public_test_cases/p01").mkdir(parents=True)
    Path("public_test_cases/p01/input.0.txt").write_text("1\n")
    Path("public_test_cases/p01/output.0.txt").write_text("2\n")
    flags = [flag for pair in maps for flag in ("--map", pair)]
    result = cli("eval", task, "--data", file, *flags, "--rounds", 0, *serve(marking(reply)).flags, "--json").json
    assert (result["n"], result["score"]) == (1, 0.25 if task == "code-speed" else 1)


def test_mapped_columns_stay_with_a_variant_and_a_wrong_one_is_named(cli, serve):
    write_rows("rows.jsonl", [{"Body": f"Al has {n}.", "Question": "How many?", "Answer": 3} for n in range(12)])
    flags = serve(lambda messages: "3").flags
    compile = ["compile", "math", "--data", "rows.jsonl", "--no-track", *flags, "--map"]
    assert "no column 'Bdy'" in cli(*compile, "question=Bdy").err
    assert "Did you mean 'question'" in cli(*compile, "qestion=Body").err
    assert cli(*compile, "question=Body+Question").status == 0
    write_rows("plain.jsonl", [{"question": "How many?", "answer": 3}])
    for data, start in (([], "Al has"), (["--data", "rows.jsonl"], "Al has"), (["--data", "plain.jsonl"], "How")):
        assert (
            cli("eval", "variant.json", *data, *flags, "--json").json["rows"][0]["inputs"]["question"].startswith(start)
        )


def example_model(name):
    """Wrong at first, and right once it has feedback."""
    task = Task.load(ROOT / "examples" / name)
    rows = [row for part in task.splits for row in part]

    def script(messages):
        last = messages[-1]["content"]
        row = next((row for row in rows if row[task.definition.inputs[0]] in last), rows[0])
        right = row.get("fixed") or json.dumps(row.get("order", "A plain blurb."))
        return marking(right if "\nFeedback:" in last else row.get("code", "It is amazing."))(messages)

    return task, Scripted(script).lm


@pytest.mark.parametrize("name", ["product-blurb", "order-extraction", "code-repair"])
def test_the_examples_compile(name):
    task, model = example_model(name)
    options = {"search_calls": 80 if name == "product-blurb" else 40, "limit": 3, "baselines": False, "track": False}
    held_out = redraft.compile(task, model, out="variant.json", rounds=1, **options).held_out
    assert held_out.tuned.score == 1 > held_out.draft.score
    assert redraft.evaluate("variant.json", model, limit=1).score == 1
