import json
import shutil
from pathlib import Path

import pytest
from support.engine import Scripted
from support.files import COVERAGE, redraft_process, write_task
from support.writer import concepts_task, step_of

import redraft
from redraft import InputError, Variant

INPUT = ["--input", "concepts=moon, tide, sand, crab"]
RULES = """
from pathlib import Path
from redraft.metrics.coverage import concept_coverage

Path("ran").touch()

def covers(inputs, output):
    return concept_coverage(inputs, output)
"""


@pytest.fixture
def compile_task(cli, server):
    def compile_task(*tail, **options):
        assert cli("compile", write_task(*tail, **options), *server.flags, "--no-track", "--no-baselines").status == 0
        server.bodies.clear()

    return compile_task


def test_a_variant_in_a_new_process_sends_the_same_requests_without_its_training_data(server):
    model = redraft.connect("scripted", api_base=server.url, cache=False)
    task = write_task("reply_tokens = 77\n" + COVERAGE)
    program = redraft.compile(task, model, out="variant.json", track=False, baselines=False).program
    server.bodies.clear()
    output = program(concepts="moon, tide, sand, crab").output
    before, server.bodies = server.bodies, []
    shutil.rmtree("task")
    result = redraft_process("run", "variant.json", *INPUT, "--api-base", server.url, "--json")
    assert json.loads(result.stdout)["output"] == output
    assert server.bodies == before
    assert [step_of(body["messages"]) for body in before[:3]] == ["draft", "critique", "refine"]


def test_the_filled_in_export_is_the_request_that_is_sent(cli, server, compile_task):
    compile_task()
    draft = cli("run", "variant.json", *INPUT, *server.flags, "--json").json["attempts"][0]
    feedback = next(finding["message"] for finding in draft["findings"] if finding["source"] == "critic")
    values = {"concepts": "moon, tide, sand, crab", "draft": draft["text"], "feedback": feedback}
    steps = json.loads(cli("export", "variant.json").out)["steps"].values()
    filled = [[{**m, "content": m["content"].format(**values)} for m in step["messages"]] for step in steps]
    assert filled == server.requests[:3]


def test_each_role_keeps_its_own_model_after_a_reload(cli, server, compile_task):
    compile_task(COVERAGE + '[critique]\nmodel = "judge"\n')
    cli("run", "variant.json", *INPUT, "--api-base", server.url)
    used = {(step_of(body["messages"]), body["model"]) for body in server.bodies}
    assert used == {("draft", "scripted"), ("critique", "judge"), ("refine", "scripted")}
    assert "Pass --api-base" in cli("run", "variant.json", *INPUT).err


def test_the_id_follows_the_content_and_not_the_place(compile_task):
    compile_task()
    variant = Variant.load("variant.json")
    Path("elsewhere").mkdir()
    variant.save("elsewhere/copy.json")
    assert Variant.load("elsewhere/copy.json") == variant
    assert json.loads(Path("elsewhere/copy.json").read_text())["files"]["rows.jsonl"]["path"] == "../task/rows.jsonl"
    assert variant.but(settings=variant.settings.but(rounds=9)).id != variant.id


def test_code_runs_unasked_only_where_it_was_compiled(cli, server, compile_task, monkeypatch):
    compile_task('[[checks]]\nuse = "rules.py:covers"\n', code=RULES)
    run = ["run", "variant.json", *INPUT, *server.flags]
    assert redraft_process(*run).returncode == 0
    Path("ran").unlink()
    monkeypatch.setenv("REDRAFT_HOME", "another-home")
    refused = redraft_process(*run)
    assert (refused.returncode, "--trust-code" in refused.stderr) == (2, True)
    assert cli("show", "variant.json").status == 0
    assert not Path("ran").exists()
    assert cli(*run, "--trust-code").status == 0


def test_changed_code_or_data_is_noticed(cli, server, compile_task):
    compile_task('[[checks]]\nuse = "rules.py:covers"\n', code=RULES)
    with Path("task/rows.jsonl").open("a") as data:
        data.write('{"concepts": "a b c"}\n')
    assert "rows.jsonl has changed" in cli("eval", "variant.json", *server.flags).err
    Path("task/rules.py").write_text(RULES + "\n# edited")
    assert "rules.py has changed" in cli("run", "variant.json", *INPUT, *server.flags).err


def test_checks_written_in_python_are_passed_again():
    task, model = concepts_task(checks=[lambda inputs, output: "moon" in output], feedback="checks"), Scripted()
    redraft.compile(task, model.lm, out="variant.json", track=False, baselines=False)
    with pytest.raises(InputError, match="task=task"):
        redraft.load("variant.json", model.lm)
    assert (
        redraft.load("variant.json", model.lm, task=task)(concepts=["moon", "a", "b", "c"]).stop_reason
        == "checks_passed"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "is not a variant"),
        ('{"format": 3}', "newer redraft"),
        ('{"format": 1}', "task: "),
    ],
)
def test_a_wrong_variant_file(cli, text, message):
    Path("variant.json").write_text(text)
    result = cli("show", "variant.json")
    assert (result.status, message in result.err) == (2, True)
