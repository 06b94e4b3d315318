"""docs/team.md, run between two homes that share only a real MLflow server."""

import re
import shlex
from pathlib import Path

import dspy
import mlflow
import pytest
from support import raters
from support.engine import Scripted
from support.files import ROOT, write_rows
from support.served import serve_process
from support.tracker import mlflow_server

import redraft

PAGE = (ROOT / "docs/team.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def model(messages):
    """Of the app's messages, every other one gets an apology unasked, so that people have both kinds to rate."""
    return raters.GOOD if re.search(r"parcel \d*[13579]\?$", messages[-1]["content"]) else raters.model(messages)


@pytest.mark.services
def test_the_circle(cli, serve, client, home, tmp_path, monkeypatch, capsys):
    flags, printed = serve(model).flags, {}

    def act_as(person):
        (tmp_path / person).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / person)
        monkeypatch.setenv("REDRAFT_HOME", str(tmp_path / person / "home"))

    def run(block):
        """Returns the target that the block serves."""
        person, *commands = block.splitlines()
        act_as(person.removeprefix("# "))
        for _, *command in map(shlex.split, commands):
            if command[0] == "serve":
                return command[1]
            result = cli(*command, *(flags if command[0] in ("compile", "align", "eval", "run") else ()))
            assert result.status == 0, (command, result.err)
            printed[command[0]] = result.out
        return None

    compiling, serving, aligning, using = blocks("bash")
    app, *with_mlflows_parts = blocks("python")
    with mlflow_server(home) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")  # The server shares its cores with other tests.
        act_as("Ada")
        Path("support.toml").write_text(blocks("toml")[0])
        write_rows("messages.jsonl", [raters.message(n) for n in range(30)])
        run(compiling)
        target, names = run(serving), {}
        assert "first" in printed["compare"]
        with serve_process(target, *flags) as served:
            exec(app.replace("http://127.0.0.1:8321/v1", served.url), names)
            replies = [names["answer"](f"Where is parcel {n}?") for n in range(36)]
        for text, trace_id in replies:
            names["rate"](trace_id, text == raters.GOOD, None if text == raters.GOOD else raters.COMMENT)
        run(aligning)
        assert "36 ratings to ratings.jsonl, 18 with a comment" in printed["feedback"]
        (ranking,) = redraft.compare("support/first", "support/second")
        scores = {entry.label: entry.report.score for entry in ranking.entries}
        assert scores["support/first"] < 0.5  # Its own judge gave it 0.75, and it never apologises.
        assert scores["support/second"] > 0.5  # It has learned from the comments.
        run(using)
        assert "It ships today." in printed["run"]
        runs = mlflow.search_runs(experiment_names=["support"], output_format="list")
        assert [run.info.run_name for run in runs] == ["eval tuned", "second", "first"]
        with dspy.context(lm=Scripted(model).lm):
            exec("\n".join(with_mlflows_parts), names)
        assert names["task"].checks[0](raters.message(1), raters.BAD).feedback == raters.COMMENT
        assert "apologises/mean" in capsys.readouterr().out
