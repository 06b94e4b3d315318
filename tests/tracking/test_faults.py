"""Killed compiles, refused records, deleted experiments, and users' text in MLflow's names and templates."""

import json
import os
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.entities.model_registry import PromptVersion
from support.engine import Scripted
from support.files import REDRAFT, ROOT, write_task
from support.writer import concepts_task, rows, writer

import redraft
from redraft.tracking.experiments import experiment_id
from redraft.tracking.prompts import MARK, as_template, register_prompts
from redraft.variants.state import capture

PENDING = ROOT / "tests/formats/v1/pending.json"
TEMPLATE_LIKE = [
    "{",
    "}",
    "{{",
    "}}",
    "{{name}}",
    "{% if vip %}",
    "{% endraw %}",
    "{#",
    "#}",
    "%",
    "a",
    " ",
    "\n",
    "\r",
]
template_like = st.lists(st.sampled_from(TEMPLATE_LIKE), max_size=6).map("".join)


@pytest.mark.services
def test_the_run_of_a_killed_compile_is_closed_on_resume(cli, serve, client):
    def kills(messages):
        if len(server.requests) == 5:
            os.kill(process.pid, signal.SIGKILL)
        return writer(messages)

    server = serve(kills)
    command = ["compile", write_task(), *server.flags, "--no-baselines", "--limit", "2", "--threads", "1", "--json"]
    process = subprocess.Popen([*REDRAFT, *command])
    assert process.wait() == -signal.SIGKILL
    (killed,) = client.search_runs([client.get_experiment_by_name("concepts").experiment_id])
    assert killed.info.status == "RUNNING"
    resumed = cli(*command)
    assert "Resuming" in resumed.err
    assert client.get_run(killed.info.run_id).info.status == "KILLED"
    assert client.get_run(resumed.json["run_id"]).data.tags["redraft.resumes"] == killed.info.run_id


def test_a_bad_record_or_a_long_prompt_holds_up_no_other_and_leaves_no_copies(cli, home, client):
    record = json.loads(PENDING.read_text())
    (home / "pending").mkdir()
    (home / "pending/1.json").write_text(json.dumps({**record, "params": {}}))
    record["variant"]["steps"]["draft"]["instructions"] = "é" * 20_000  # Six characters each, as MLflow escapes it.
    (home / "pending/2.json").write_text(json.dumps(record))
    first, again = cli("upload"), cli("upload")
    assert (first.status, again.status) == (1, 1)
    assert "refused the prompt" in first.err
    assert "Uploaded 1 other run" in first.err
    assert [path.name for path in (home / "pending").iterdir()] == ["1.json"]
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    assert sorted(run.info.status for run in client.search_runs(experiments)) == ["FAILED", "FINISHED"]
    assert len(client.search_logged_models(experiments)) == 2


def test_tasks_in_other_scripts_have_aliases_of_their_own_and_none_is_taken_over_unasked(client):
    def variant_of(name):
        task = redraft.Task(name, "Use every concept.", ["concepts"], checks=["concept_coverage"], data=rows(9))
        return redraft.compile(task, Scripted().lm, method="draft", baselines=False, track=False).variant

    names = ["摘要", "翻译", "a b"]
    assert [redraft.promote(variant_of(name)).reference for name in names] == [
        "摘要@production",
        "翻译@production",
        "a-b@production",
    ]
    assert redraft.compare("摘要@production")[0].task == "摘要"
    with pytest.raises(redraft.InputError, match="serves the task 'a b'"):
        redraft.promote(variant_of("a.b"))


@given(template_like, template_like, template_like)
def test_a_template_formats_to_the_text_that_it_was_made_from(system, before, after):
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": f"{before}{MARK}name{MARK}{after}"},
    ]
    formatted = PromptVersion("prompt", 1, as_template(messages)).format(name="Ada")
    assert [message["content"] for message in formatted] == [system, f"{before}Ada{after}"]


def test_a_registered_prompt_formats_to_what_is_sent(client):
    task = concepts_task(draft={"instructions": "Start with {{first_name}}, or {% if vip %}Hi{% endif %}."})
    model = Scripted()
    program = redraft.load(task, model.lm, method="draft")
    program(concepts=["moon"])
    run = client.create_run("0").info.run_id
    register_prompts(client, capture(task, program), "0", run, client.create_logged_model("0").model_id)
    assert client.get_prompt_version("concepts.draft", 1).format(concepts="moon") == model.requests[0]


def test_a_deleted_experiment_is_restored_with_a_warning(client, caplog):
    deleted = client.create_experiment("concepts")
    client.delete_experiment(deleted)
    assert experiment_id(client, "concepts") == deleted
    assert "'concepts' had been deleted" in caplog.text
