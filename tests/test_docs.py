"""The docs' examples run, on a scripted model."""

import configparser
import re
import shlex
import tomllib
import unittest
from pathlib import Path

import dspy
import pytest
from support.agents import tool_call
from support.engine import Scripted
from support.files import ROOT
from support.writer import writer

import redraft
from redraft.metrics import BUILT_IN
from redraft.programs.registry import METHODS, setting_names

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def echo(messages):
    return messages[-1]["content"].splitlines()[0].rpartition(": ")[2]


def in_any_form(messages):
    """DSPy's own modules want each output in tags."""
    tags = re.findall(r"<(\w+)>\n\{\1\}", messages[-1]["content"])
    if "<tool_calls>" in messages[-1]["content"]:
        return tool_call("submit", answer="4")
    return "".join(f"<{tag}>4</{tag}>" for tag in tags) or echo(messages)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/commands.md", "docs/methods.md", "docs/production.md", "docs/training.md"]
)
def test_the_commands(cli, serve, monkeypatch, request, page):
    if page == "docs/production.md":
        request.getfixturevalue("client")
    else:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///.")  # Tracking has tests of its own.
    server = serve(writer if page == "docs/training.md" else echo)
    commands = re.findall(r"(?:^|\.venv/bin/)redraft (.*)", "".join(blocks(page, "bash")), re.M)
    assert commands
    for command in map(shlex.split, commands):
        result = cli(*command, *(server.flags if command[0] in ("run", "compile", "eval", "train") else ()))
        assert result.status == 0, (command, result.err)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/recipes.md", "docs/extending.md"])
def test_the_python(page, capsys, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///.")
    model = Scripted(in_any_form)
    with dspy.context(lm=model.lm):
        exec("\n".join(blocks(page, "python")), {})
    assert model.requests
    assert capsys.readouterr().out


def test_the_plugin_keeps_the_contract_and_is_compiled_saved_shown_and_tracked(cli, serve, client, monkeypatch):
    groups = tomllib.loads(blocks("docs/extending.md", "toml")[0])["project"]["entry-points"]
    entries = configparser.ConfigParser()
    entries.read_dict(groups)
    (info := Path("brevity-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: brevity\nVersion: 1\n")
    with (info / "entry_points.txt").open("w") as file:
        entries.write(file)
    Path("brevity.py").write_text(blocks("docs/extending.md", "python")[-1])
    monkeypatch.syspath_prepend(Path.cwd())
    outcome = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromName("brevity").run(outcome)
    assert (outcome.errors, outcome.failures, outcome.testsRun) == ([], [], 14)
    server, said = serve(echo), ""
    for command in map(shlex.split, re.findall(r"^redraft (.*)", blocks("docs/extending.md", "bash")[0], re.M)):
        result = cli(*command, *(() if command[0] == "show" else server.flags))
        assert result.status == 0, result.err
        said += result.out
    assert "== cut" in said
    (run,) = client.search_runs([client.get_experiment_by_name("slots").experiment_id])
    assert (run.data.params["method"], run.data.params["cut_model"]) == ("shorten", "scripted")
    assert (
        redraft.Task("t", "Write.", ["x"], checks=["one_line"]).metric({"x": ""}, "a\nb").feedback == "Write one line."
    )


def test_the_task_file(cli):
    cli("init", ".")
    Path("task.toml").write_text(blocks("docs/tasks.md", "toml")[0])
    task = redraft.Task.load("task.toml")
    assert task.spec(with_checks=True).check({"change": "x", "ticket": "A-1"}, "Fixed.").value == pytest.approx(1 / 3)


def test_every_built_in_check_and_public_name_is_documented():
    spans = re.findall(r"```.*?```|`[^`]+`", "".join(page.read_text() for page in PAGES), re.S)
    code = {word for span in spans for word in (*re.findall(r"\w+", span), *re.findall(r"[\w-]+", span))}
    assert [name for name in (*BUILT_IN, *METHODS, *setting_names(), *redraft.__all__) if name not in code] == []


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]

    broken = []
    for page in PAGES:
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#\s]*)(?:#([^)]*))?\)", re.sub(r"(?s)```.*?```", "", page.read_text())
        ):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []
