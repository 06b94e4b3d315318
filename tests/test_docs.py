"""The docs' examples run, on a scripted model."""

import re
import shlex
from pathlib import Path

import dspy
import pytest
from support.engine import Scripted
from support.files import ROOT
from support.writer import writer

import redraft
from redraft.metrics import BUILT_IN
from redraft.programs.registry import METHODS, SETTINGS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def echo(messages):
    return messages[-1]["content"].splitlines()[0].rpartition(": ")[2]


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


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python(page, capsys, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///.")
    model = Scripted(echo)
    with dspy.context(lm=model.lm):
        exec("\n".join(blocks(page, "python")), {})
    assert model.requests
    assert capsys.readouterr().out


def test_the_task_file(cli):
    cli("init", ".")
    Path("task.toml").write_text(blocks("docs/tasks.md", "toml")[0])
    task = redraft.Task.load("task.toml")
    assert task.assignment(with_checks=True).check({"change": "x", "ticket": "A-1"}, "Fixed.").value == pytest.approx(
        1 / 3
    )


def test_every_built_in_check_and_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in (*BUILT_IN, *METHODS, *SETTINGS, *redraft.__all__) if name not in text] == []


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
