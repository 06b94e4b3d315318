"""The docs' pipelines, agents and recipes give the right answers."""

import re
import shlex
import shutil
from pathlib import Path

import dspy
import pytest
from support.agents import APPROVE, guide, tagged, tool_call, write_rooms
from support.engine import Scripted
from support.files import ROOT
from support.served import serve_process
from support.tracker import mlflow_server

import redraft
from redraft.models import context


def recipe(title, model, monkeypatch):
    """Runs one recipe after the page's imports and facts, and returns its names."""
    page = (ROOT / "docs/recipes.md").read_text()
    head = re.search(r"```python\n(.*?)\nclass ", page, re.S)[1]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///.")  # Tracking has tests of its own.
    with dspy.context(lm=model.lm):
        exec(head + re.search(rf"## {title}\n.*?```python\n(.*?)```", page, re.S)[1], names := {})
    return names


def test_the_agents_wordy_answer_is_repaired_from_its_tools_live_result(monkeypatch, capsys):
    def wordy(messages):
        step, last = context.current().step, messages[-1]["content"]
        if step == "refine":
            return (re.findall(r"returned: (\d+)", last) or ["unknown"])[0]
        if step != "draft":
            return APPROVE
        if "Turn 1 " in last:
            return tool_call("stock", part=re.findall(r"part-\d+", last)[0])
        return tool_call("submit", answer="There are some left.")

    names = recipe("A ReAct agent", Scripted(wordy), monkeypatch)
    assert [attempt.text for attempt in names["prediction"].attempts] == ["There are some left.", "12"]
    assert '12 stock(part="part-7") returned: 12' in capsys.readouterr().out


def reflective(messages):
    """Finds a room only under the instruction that its own reflection or proposal gives."""
    last = messages[-1]["content"]
    if asked := [name for name in re.findall(r"<(\w+)>\n\{\1\}", last) if name not in ("keywords", "answer", "plan")]:
        return tagged(**{"plan": "Hm."} if "<plan>" in last else {}, **dict.fromkeys(asked, "Give the room's number."))
    if "new_instruction" in last:
        return '{"new_instruction": "Give the room\'s number."}'
    return guide([*messages[:-1], {"content": last.replace("On floor", "on floor")}])


def test_gepas_prompts_are_refined_stored_and_loaded_into_a_plain_module(monkeypatch):
    names = recipe("After GEPA or MIPROv2", model := Scripted(reflective), monkeypatch)
    assert names["result"].variant.steps["draft"].predictors["query"].instructions == "Give the room's number."
    with dspy.context(lm=model.lm):
        assert names["Locate"]()(question="Where is room 58?").answer == "On floor 1."
        assert names["locate"](question="Where is room 58?").answer.startswith("On floor 5")


def test_miprov2s_prompts_are_stored_and_loaded_into_a_plain_module():
    app = re.search(r"```python\n(.*?)```", (ROOT / "docs/pipelines.md").read_text(), re.S)[1]
    exec(app.replace("Give the room's number.", "Give a word."), names := {})
    rows = [dspy.Example(question=f"Where is room {n}?", answer=f"On floor {n // 10} [1].") for n in range(20, 70, 3)]
    rows, metric = [row.with_inputs("question") for row in rows], dspy.evaluate.answer_exact_match
    mipro = dspy.MIPROv2(
        metric, prompt_model=Scripted(reflective).lm, task_model=Scripted(guide).lm, auto=None, num_candidates=2
    )
    with dspy.context(lm=Scripted(guide).lm):
        tuned = mipro.compile(
            names["Guide"](),
            trainset=rows[:3],
            valset=rows[3:5],
            num_trials=6,
            minibatch=False,
            program_aware_proposer=False,
        )
        options = {"search_calls": 60, "baselines": False, "track": False}
        variant = redraft.compile(tuned, data=rows[5:], metric=metric, **options).variant
        assert names["Guide"]()(question="Where is room 57?").answer == "On floor 1 [1]."
        assert redraft.load(variant, task=names["Guide"]())(question="Where is room 57?").answer == "On floor 5 [1]."


@pytest.mark.services
def test_a_pipeline_goes_from_its_task_file_to_an_alias_that_answers_in_a_second_home(
    cli, serve, monkeypatch, capsys, tmp_path, tmp_path_factory
):
    page = (ROOT / "docs/pipelines.md").read_text()
    app, task, commands, serving, clients, loading = re.findall(r"```\w+\n(.*?)```", page, re.S)
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    Path("app.py").write_text(app)
    Path("task.toml").write_text(task)
    write_rooms()
    model = serve(guide)
    with mlflow_server(tmp_path_factory.mktemp("tracker")) as tracker:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracker)
        for _, *command in map(shlex.split, commands.splitlines()):
            result = cli(*command, *(model.flags if command[0] in ("run", "compile", "eval") else ()))
            assert result.status == 0, (command, result.err)

        monkeypatch.chdir(tmp_path)
        shutil.rmtree(project)
        monkeypatch.setenv("REDRAFT_HOME", str(tmp_path / "second-home"))
        _, _, alias, trust, _, port = shlex.split(serving)
        refused = cli("run", alias, "--input", "question=Where is room 57?", "--api-base", model.url)
        assert (refused.status, "--trust-code" in refused.err) == (2, True)
        with serve_process(alias, trust, "--api-base", model.url) as served:
            exec(clients.replace(f"http://127.0.0.1:{port}/v1", served.url), {})
        assert served.returncode == 0, served.log
        monkeypatch.setenv("REDRAFT_TRUST_CODE", "1")
        monkeypatch.setenv("REDRAFT_API_BASE", model.url)
        exec(loading, {})
        assert re.findall(r"On floor \d \[1\]", capsys.readouterr().out) == [f"On floor {n} [1]" for n in (5, 2, 4)]
        write_rooms()
        assert (
            cli("eval", alias, trust, "--api-base", model.url, "--data", "rooms.csv", "--fail-under", 100).status == 0
        )
