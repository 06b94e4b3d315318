"""Promoting, loading and serving, against a real store."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import mlflow
import pytest
from support.files import write_rows, write_task
from support.writer import rows, writer

import redraft
from redraft.tracking.store import tracking_uri

CODE = "from shipped_helper import covers"
CONCEPTS = ["moon", "tide", "sand", "crab"]


@pytest.fixture
def variants(cli, server, client):
    """A good variant and a worse one, of a task with code of its own."""
    task = write_task('needs = ["shipped_helper.py"]\n[[checks]]\nuse = "rules.py:covers"', code=CODE)
    Path("task/shipped_helper.py").write_text("from redraft.metrics import concept_coverage as covers")
    quick = [*server.flags, "--no-baselines", "--no-track"]
    cli("compile", task, "--out", "good.json", *quick)
    cli("compile", task, "--out", "worse.json", "--method", "draft", *quick)


def alias_is(client, file):
    return (
        client.get_model_version_by_alias("concepts", "production").tags["redraft.variant"]
        == redraft.Variant.load(file).id
    )


def test_the_alias_moves_only_to_a_variant_that_is_not_worse_and_can_move_back(cli, client, variants):
    assert [cli("promote", file).status for file in ("worse.json", "good.json", "good.json")] == [0, 0, 0]
    refused = cli("promote", "worse.json", "--json")
    assert (refused.status, refused.json["promoted"], refused.json["version"]) == (1, False, 1)
    assert refused.json["difference"]["mean"] < 0
    assert alias_is(client, "good.json")
    assert cli("promote", "concepts@production", "--rollback").status == 0
    assert alias_is(client, "worse.json")
    assert "no earlier version" in cli("promote", "concepts@production", "--rollback").err
    assert cli("promote", "good.json", "--require-proof").status == 0
    barely = ["promote", "worse.json", "--margin", 1 - 100 * refused.json["difference"]["mean"]]
    unproven, passed = cli(*barely, "--require-proof"), cli(*barely)
    assert (unproven.status, passed.status) == (1, 0)
    assert "can't rule out" in passed.out
    assert alias_is(client, "worse.json")


def test_an_alias_outlives_its_logged_model_and_earlier_versions(cli, client, variants, home, monkeypatch):
    def delete_the_logged_model():
        version = client.get_model_version_by_alias("concepts", "production")
        client.delete_logged_model(version.tags["redraft.model"])
        shutil.rmtree(home / "fetched", ignore_errors=True)
        return Path(version.source.removeprefix("file://"))

    cli("promote", "worse.json")
    files = delete_the_logged_model()
    assert cli("show", "concepts@production", "--json").json["variant"] == redraft.Variant.load("worse.json").id
    shutil.rmtree(files)  # As `mlflow gc` does.
    assert cli("promote", "good.json", "--json").json["difference"]["mean"] > 0
    delete_the_logged_model()
    assert cli("promote", "worse.json", "--json").json["promoted"] is False
    assert cli("promote", "worse.json", "--margin", 100, "--json").json["version"] == 3
    assert cli("show", "concepts@production").status == 0
    client.delete_model_version("concepts", "2")
    assert cli("promote", "concepts@production", "--rollback", "--json").json["version"] == 1


def test_a_version_is_a_variant_by_its_files_whoever_registered_it(cli, client, variants, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    cli("promote", "good.json")
    model_id = client.get_model_version("concepts", "1").tags["redraft.model"]
    mlflow.register_model(f"models:/{model_id}", "theirs")
    mlflow.register_model("models:/concepts/1", "copy")
    for name in ("theirs", "copy"):
        client.set_registered_model_alias(name, "live", "1")
        assert cli("show", f"{name}@live", "--json").json["variant"] == redraft.Variant.load("good.json").id
        assert "was already" in cli("promote", "good.json", "--to", f"{name}@live").out
        assert len(client.search_model_versions(f"name = '{name}'")) == 1
        assert cli("promote", "worse.json", "--to", f"{name}@live", "--json").json["promoted"] is False
    mlflow.register_model(f"models:/{client.create_logged_model('0').model_id}", "foreign")
    client.set_registered_model_alias("foreign", "live", "1")
    assert "holds no variant" in cli("promote", "good.json", "--to", "foreign@live").err


def test_the_gate_refuses_results_from_other_or_fewer_rows(cli, server, client, variants, home):
    cli("promote", "worse.json")
    for result in (home / "results").glob(f"{redraft.Variant.load('good.json').id}-*"):
        result.unlink()
    assert "no stored result" in cli("promote", "good.json").err
    for other in (["--limit", 3], ["--data", write_rows("other.jsonl", rows(12, 60))]):
        cli("eval", "good.json", *other, *server.flags)
        refused = cli("promote", "good.json")
        assert (refused.status, "not scored on all the rows" in refused.err) == (2, True)
    assert cli("promote", "good.json", "--to", "x@latest").status == cli("show", "concepts@none").status == 2


def test_a_changed_metric_pairs_only_with_itself_and_a_bad_day_lowers_no_bar(cli, server, client, variants):
    cli("promote", "good.json")
    server.script = lambda messages: "" if len(server.requests) % 16 < 8 else writer(messages)
    assert cli("eval", "concepts@production", "--no-cache", "--threads", 1, *server.flags, "--json").json["errors"]
    server.script = writer
    assert cli("promote", "worse.json").status == 1
    Path("task/rules.py").write_text("def covers(inputs, output): return 1")
    assert cli("eval", "worse.json", "--trust-code", *server.flags, "--json").json["score"] == 1
    assert cli("promote", "worse.json").status == 1
    cli("eval", "concepts@production", "--task", "task/task.toml", *server.flags)
    assert cli("promote", "worse.json").status == 0


def test_a_changed_neighbour_needs_consent_too(cli, server, variants):
    Path("task/shipped_helper.py").write_text("covers = print")
    assert "--trust-code" in cli("eval", "good.json", *server.flags).err


def test_an_alias_loads_in_a_clean_home_and_its_code_only_with_consent(cli, server, client, variants, monkeypatch):
    cli("promote", "good.json")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    monkeypatch.setenv("REDRAFT_HOME", "clean")
    shutil.rmtree("task")
    command = ["run", "concepts@production", "--input", f"concepts={', '.join(CONCEPTS)}", *server.flags, "--json"]
    assert "--trust-code" in cli(*command).json["error"]
    assert cli(*command, "--trust-code").json["stop_reason"] == "checks_passed"
    assert cli("compare", "concepts@production", "--json").json["rankings"][0]["entries"][0]["score"] == 1
    assert sorted(path.name for path in Path("clean/fetched").rglob("*.*")) == [
        "result.json",
        "result.scores",
        "rules.py",
        "shipped_helper.py",
        "variant.json",
    ]
    monkeypatch.setenv("REDRAFT_API_BASE", server.url)
    with pytest.raises(redraft.InputError, match="REDRAFT_TRUST_CODE"):
        mlflow.pyfunc.load_model("models:/concepts@production")


@pytest.mark.services
def test_mlflow_serves_a_promoted_variant(cli, server, client, variants):
    cli("promote", "good.json")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_TRACKING_URI": tracking_uri(),
        "REDRAFT_HOME": "clean",
        "REDRAFT_API_BASE": server.url,
        "REDRAFT_TRUST_CODE": "1",
    }

    def ask(body):
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))["predictions"]

    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        "models:/concepts@production",
        "--env-manager",
        "local",
        "-p",
        str(port),
    ]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen(command, env=environment, **options) as served:
        try:
            assert any("running on" in line for line in served.stdout)
            for body in (
                {"inputs": [{"concepts": CONCEPTS}]},
                {"dataframe_records": [{"concepts": ", ".join(CONCEPTS)}]},
            ):
                (answer,) = ask(body)
                assert all(concept in answer["output"] for concept in CONCEPTS)
            with pytest.raises(urllib.error.HTTPError, match="400"):
                ask({"inputs": [{"words": "moon"}]})
        finally:
            os.killpg(served.pid, signal.SIGKILL)
