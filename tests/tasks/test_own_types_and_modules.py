import json
from pathlib import Path

import dspy
import pydantic
import pytest
from support.engine import Scripted
from support.files import write_task
from support.writer import concepts_task, rows, sentence, step_of, writer

import redraft
from redraft import Budget, InputError, Task


class Order(pydantic.BaseModel):
    item: str
    quantity: int = pydantic.Field(ge=1)


GOOD, BAD = '{"item": "pen", "quantity": 2}', '{"item": "pen", "quantity": 0}'
RUBRIC = {"complete": "It uses every concept.", "fields": "A name that pydantic keeps.", "is it kind?": "Spaces."}


def test_validation_errors_are_feedback_that_overrules_an_approval_and_checks_get_the_model():
    model = Scripted([f"Sure:\n```json\n{BAD}\n```", "No changes needed", GOOD])
    task = Task("order", "Extract.", ["email"], output=Order, checks=[lambda inputs, order: order.quantity == 2])
    trajectory = redraft.SelfRefine(task, model.lm)(email="Two pens")
    assert (trajectory.value, trajectory.attempts[0].text) == (Order(item="pen", quantity=2), BAD)
    assert model.requests[2][-1]["content"].endswith("Feedback: quantity: Input should be greater than or equal to 1")
    assert all('"minimum": 1' in messages[0]["content"] for messages in model.requests)


def test_an_invalid_rewrite_is_never_picked_and_a_model_that_can_is_held_to_the_schema():
    model = Scripted([GOOD, "Recount.", "pens"])
    model.supports_response_schema = True
    trajectory = redraft.SelfRefine(Task("order", "Extract.", ["email"], output=Order), model.lm, rounds=1)(email="x")
    assert trajectory.output == GOOD
    schemas = [config.response_format and config.response_format["schema"] for config in model.configs]
    assert schemas[::2] == [Order.model_json_schema()] * 2
    assert schemas[1]["properties"]["verdict"]["enum"] == ["approve", "revise"]


def test_a_row_with_no_valid_attempt_is_an_error_row():
    task = Task("order", "Extract.", ["email"], output=Order, checks=[lambda inputs, order: True])
    (row,) = redraft.evaluate(task, Scripted([BAD]).lm, data=[{"email": "x"}], rounds=0).rows
    assert (row.status, row.score, row.output, "quantity" in row.error) == ("error", 0, BAD, True)


def test_a_signature_with_several_outputs_is_a_typed_task():
    class Extract(dspy.Signature):
        """Extract the order."""

        email: str = dspy.InputField()
        item: str = dspy.OutputField(desc="singular")
        quantity: int = dspy.OutputField(ge=1)

    model = Scripted([BAD, "Hm.", GOOD, "No changes needed"])
    value = redraft.SelfRefine(Task.from_signature(Extract), model.lm)(email="Two pens").value
    assert (value.item, value.quantity) == ("pen", 2)
    assert model.requests[0][0]["content"].startswith("Extract the order.\nItem: singular")


def with_xml(messages):
    if "<text>" not in messages[0]["content"]:
        return writer(messages)
    return f"<plan>\nHm.\n</plan>\n<text>\n{sentence(json.loads(messages[-1]['content'].splitlines()[1])[:2])}\n</text>"


def test_a_users_module_drafts_with_its_own_prompts_under_our_meter_and_is_left_as_it_was():
    module, model = dspy.ChainOfThought("concepts: list[str] -> text"), Scripted(with_xml)
    data = {"train": rows(12), "dev": rows(12, 12), "test": rows(6, 24)}
    task = Task.from_signature(module, checks=["concept_coverage"], feedback="self", data=data)
    result = redraft.compile(task, model.lm, out="variant.json", track=False, budget=Budget(max_calls=400))
    assert (result.held_out.draft.score, result.held_out.tuned.score) == (0.5, 1)
    assert result.usage.paid.calls == len(model.requests)
    assert module.predictors()[0].lm is None
    assert redraft.evaluate("variant.json", model.lm, task=task).score == 1
    with pytest.raises(InputError, match="Pass the task again"):
        redraft.load("variant.json", model.lm)


def test_a_task_file_names_a_module_and_a_type_whose_code_needs_trust_elsewhere(cli, serve, monkeypatch):
    code = "import dspy\ndrafter = dspy.ChainOfThought('concepts: list[str] -> text')"
    task = write_task(
        'feedback = "self"\n[draft]\nmodule = "rules.py:drafter"\n[[checks]]\nuse = "concept_coverage"', code=code
    )
    flags = serve(with_xml).flags
    assert cli("compile", task, *flags, "--no-track", "--no-baselines").status == 0
    monkeypatch.setenv("REDRAFT_HOME", "elsewhere")
    assert "--trust-code" in cli("eval", "variant.json", *flags).err
    assert "== critique" in cli("show", "variant.json").out


def test_a_variant_that_runs_the_models_code_needs_trust_elsewhere(cli, serve, monkeypatch):
    flags = serve(lambda messages: "print(3)").flags
    assert cli("compile", "math/program", *flags, "--no-track", "--max-calls", 70, "--rounds", 1).status == 0
    command = ["eval", "variant.json", "--limit", 1, *flags]
    assert cli(*command).status == 0
    monkeypatch.setenv("REDRAFT_HOME", "elsewhere")
    assert "runs the code that the model writes" in cli(*command).err
    assert cli(*command, "--trust-code").status == 0


def test_a_task_with_only_a_rubric_compiles_and_its_judge_counts_against_the_cap():
    model, task = Scripted(), concepts_task(checks=[], feedback=None, rubric=RUBRIC)
    result = redraft.compile(task, model.lm, track=False, budget=Budget(max_calls=400))
    assert result.held_out.gain.mean > 0
    assert result.search.stop_reason == "finished"
    assert result.usage.paid.calls == len(model.requests) <= 400
    assert result.held_out.draft.calls_per_row == 1
    assert result.held_out.tuned.parts.keys() == RUBRIC.keys()
    assert "judged its own work" in result.held_out.notes[0]


def test_a_judge_with_its_own_model_gets_no_warning(cli, serve):
    task = write_task('[rubric]\ncomplete = "All are used."\n[metric]\nuse = "judge"\nmodel = "big"')
    result = cli("compile", task, *serve(writer).flags, "--json", "--no-track", "--no-baselines", "--limit", "2").json
    assert "judged its own work" not in str(result["test"]["notes"])


def test_a_judge_has_its_own_model_and_its_failure_is_an_error_row(cli, serve):
    server = serve(lambda m: "Nice!" if step_of(m) == "judge" and "anchor" in m[-1]["content"] else writer(m))
    task = write_task('[rubric]\ncomplete = "All are used."\n[metric]\nuse = "judge"\nmodel = "big"')
    result = cli("eval", task, *server.flags, "--json").json
    assert {body["model"] for body in server.bodies if step_of(body["messages"]) == "judge"} == {"big"}
    assert result["errors"] == sum("anchor" in row["inputs"]["concepts"] for row in result["rows"]) > 0
    assert result["usage"]["paid"]["calls"] == len(server.requests)


@pytest.mark.parametrize(("verdicts", "kept"), [("AB", "new"), ("AA", "old"), ("BB", "old"), ("BA", "old")])
def test_a_pairwise_judge_must_prefer_the_text_in_both_orders(verdicts, kept):
    said = [json.dumps({"better": verdict}) for verdict in verdicts]
    model = Scripted(["old", "Redo.", "new", *said])
    assert redraft.SelfRefine(Task("t", "Write.", ["x"], pick="pairwise"), model.lm, rounds=1)(x="?").output == kept
    assert [messages[-1]["content"][-3:] for messages in model.requests[3:]] == ["old", "new"]
    task = Task("t", "Write.", ["x"], label="y", metric="pairwise_judge")
    report = redraft.evaluate(task, Scripted(["new", *said]).lm, data=[{"x": "?", "y": "old"}], rounds=0)
    assert report.score == {"AB": 1, "BA": 0}.get(verdicts, 0.5)


def test_an_unreadable_preference_keeps_the_text_before():
    model = Scripted(["old", "Redo.", "new", *["Hmm."] * 4])
    result = redraft.SelfRefine(Task("t", "Write.", ["x"], pick="pairwise"), model.lm, rounds=1)(x="?")
    assert (result.output, result.stop_reason) == ("old", "bad_reply")


def test_a_drafter_that_would_miss_its_input_is_refused():
    with pytest.raises(InputError, match="takes 'question', and the task's inputs are topic"):
        redraft.SelfRefine(Task("t", "Write.", ["topic"], drafter=dspy.Predict("question -> text")), Scripted().lm)


@pytest.mark.parametrize(
    ("table", "inputs", "metric"),
    [
        (
            "Our sums\n\nID;Problem text;Expected answer\n" + "".join(f"{n};Add {n}, 1;{n + 1}\n" for n in range(9)),
            ("Problem text",),
            "numeric_match",
        ),
        (
            "text,label\n" + "".join(f"Mail {n},{'spam' if n % 2 else 'ham'}\n" for n in range(9)),
            ("text",),
            "exact_match",
        ),
        (
            "question,solution,answer\nWhy?,So.,\n" + "".join(f"Add {n},It is {n},{n}\n" for n in range(9)),
            ("question",),
            "numeric_match",
        ),
        ("sum,equation,answer\n" + "".join(f"Add {n},{n}+1,{n + 1}\n" for n in range(9)), ("sum",), "numeric_match"),
        ("page,summary\n" + "".join(f"Page {n},It is about {n} things\n" for n in range(9)), ("page",), "token_f1"),
        (
            "review,target_sentiment,notes\n" + "".join(f'"Bad, {n}",good,\n' for n in range(9)),
            ("review", "target_sentiment"),
            "judge",
        ),
    ],
)
def test_init_proposes_a_task_that_is_ready_to_compile(cli, server, table, inputs, metric):
    Path("my rows.csv").write_text(table)
    assert cli("init", "mine", "--from", "my rows.csv", "--brief", 'Say "it".').status == 0
    definition = Task.load("mine").definition
    assert (definition.inputs, definition.metrics[0].use) == (inputs, metric)
    planned = cli("compile", "mine", "--dry-run", *server.flags)
    assert "csv:2: 'answer' is empty" in planned.err if "Why?" in table else planned.status == 0
    assert cli("init", "mine", "--from", "my rows.csv").status == 2


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ('output = "rules.py:Nope"\n[[checks]]\nuse = "concept_coverage"', r"task.toml:5: .*unknown model 'Nope'"),
        ('[metric]\nuse = "judge"', r"task.toml:6: judge needs a \[rubric\]"),
        ('[[metric]]\nuse = "max_words"\nlimit = 1\n[[metric]]\nweight = 2', r"task.toml:8: metric.1.use is missing"),
        ("[metric]\nweight = 2", r"task.toml:5: metric.use is missing"),
        ('[rubric]\nclear = "Clear."\npick = "pairwise"', "move it above the first"),
        ('[rubric]\nclear = "Clear."\nreply_tokens = 99', "task.toml:7: `reply_tokens` .* move it above the first"),
        ('[[checks]]\nuse = "concept_coverage"\npick = "best"', "move it above the first"),
        ('[critique]\nlabel = "answer"', "move it above the first"),
        ('[[checks]]\nuse = "json_schema"\nschema = {type = "objekt"}', "task.toml:6: .*no JSON schema"),
        ('[draft]\nmodule = "rules.py:x"\nexamples = "a.csv"', "keeps its own prompts"),
        ('[draft]\nstart = "code"', "not one of the inputs"),
        ('[output]\ntype = "thing"\n[[checks]]\nuse = "concept_coverage"', "no valid JSON schema"),
    ],
)
def test_a_wrong_key_is_named_with_its_line(tail, message):
    with pytest.raises(InputError, match=message) as raised:
        Task.load(write_task(tail, code="x = 1")).metric  # noqa: B018
    assert "\n" not in str(raised.value)
