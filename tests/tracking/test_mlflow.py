"""Against a real SQLite store."""

import itertools
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import mlflow
import pytest
from support.engine import Scripted
from support.files import REDRAFT, write_task
from support.server import Fault
from support.writer import concepts_task, writer

import redraft
from redraft.tracking.store import tracking_uri


def runs_of(client):
    return client.search_runs([client.get_experiment_by_name("concepts").experiment_id])


def test_a_compile_is_one_run_with_a_table_of_candidates_and_its_variant_runs(cli, server, client, monkeypatch):
    result = cli("compile", write_task(), *server.flags, "--json").json
    run = client.get_run(result["run_id"])
    tuned = next(report for report in result["test"]["reports"] if report["name"] == "tuned")
    assert (run.info.status, run.data.params["variant"]) == ("FINISHED", result["variant"])
    assert run.data.metrics["tuned_score"] == run.data.metrics["tuned_part_coverage"] == tuned["score"]
    assert run.data.metrics["gain_low"] == tuned["over_draft"]["interval"][0]
    assert run.data.metrics["search_calls"] + run.data.metrics["report_calls"] == len(server.requests)
    assert run.data.metrics["search_tokens"] > 0
    assert len(runs_of(client)) == 1
    candidates = result["search"]["candidates"]
    table = json.loads(Path(client.download_artifacts(run.info.run_id, "candidates.json")).read_text())
    listed = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert [(row["name"], row["stage"]) for row in listed] == [(one["name"], one["stage"]) for one in candidates]
    chart = sorted(client.get_metric_history(run.info.run_id, "candidate_dev_score"), key=lambda point: point.step)
    assert [point.value for point in chart] == [one["score"] for one in candidates]
    rows = Path(client.download_artifacts(run.info.run_id, "test_rows/tuned.jsonl")).read_text().splitlines()
    assert [json.loads(row)["score"] for row in rows] == [1] * 12
    assert not Path("mlruns").exists()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("eval", run.info.run_id, *server.flags, "--json").json["score"] == tuned["score"]
    assert cli("show", "0" * 32).status == 2


def test_no_key_or_endpoint_is_stored_anywhere(cli, serve, client, monkeypatch, tmp_path):
    def leaky(messages):
        failing = ", ".join(refused["concepts"]) in messages[-1]["content"]
        return Fault(400, f"sk-made-up-123 may not ask {server.url}/chat") if failing else writer(messages)

    monkeypatch.setenv("REDRAFT_API_KEY", "sk-made-up-123")
    server, refused = serve(leaky), redraft.Task.load(write_task()).splits.test[0]
    assert cli("compile", write_task(), *server.flags, "--no-baselines", "--search-calls", 60).status == 0
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"may not ask" in stored
    assert b"sk-made-up" not in stored
    assert f"127.0.0.1:{server.server_port}".encode() not in stored


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "KILLED"), (redraft.InputError, "FAILED")])
def test_an_ended_compile_is_marked_and_is_a_child_of_the_callers_run_which_stays_open(
    client, monkeypatch, error, status
):
    def ends(progress):
        raise error

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    with mlflow.start_run() as theirs:
        with pytest.raises(error):
            redraft.compile(concepts_task(), Scripted().lm, on_progress=ends)
        assert mlflow.active_run().info.run_id == theirs.info.run_id
        assert client.get_run(theirs.info.run_id).info.status == "RUNNING"
    (ours,) = client.search_runs([theirs.info.experiment_id], f"tags.mlflow.parentRunId = '{theirs.info.run_id}'")
    assert ours.info.status == status


@pytest.mark.parametrize("store", ["http://127.0.0.1:{port}", "sqlite:///task/task.toml/x.db", "sqlite:///task"])
def test_a_store_that_fails_never_loses_the_variant(cli, server, monkeypatch, store):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", store.format(port=closed.getsockname()[1]))
        result = cli("compile", write_task(), *server.flags, "--no-baselines", "--json")
    assert (result.status, result.json["run_id"]) == (0, None)
    assert "MLflow tracking failed" in result.err
    assert redraft.Variant.load("variant.json").id == result.json["variant"]
    assert "redraft upload" in result.err


def test_runs_that_the_tracker_missed_are_uploaded_once_it_is_back(cli, server, client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///.")
    result = cli("compile", write_task(), *server.flags, "--max-calls", 90, "--json").json
    assert cli("upload").status == 1
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    (run_id,) = cli("upload", "--json").json["run_ids"]
    run = client.get_run(run_id)
    assert (run.info.status, run.data.metrics["tuned_score"]) == ("FINISHED", result["test"]["reports"][2]["score"])
    assert cli("show", run_id, "--json").json["variant"] == result["variant"]
    assert cli("upload", "--json").json == {"run_ids": [], "traces": 0}


def test_a_variant_is_a_logged_model_with_prompts_and_a_trace_for_each_test_row(client):
    first, again = (redraft.compile(concepts_task(test=3), Scripted().lm, baselines=False) for _ in range(2))
    run = client.get_run(again.run_id)
    model = client.get_logged_model(run.inputs.model_inputs[0].model_id)
    assert (model.name, model.source_run_id, model.params["test_hash"]) == (
        first.variant.name,
        again.run_id,
        run.data.params["test_hash"],
    )
    assert {m.key: m.value for m in model.metrics}["test_score_low"] == again.held_out.tuned.interval[0]
    (prompt,) = client.search_prompt_versions("concepts.critique")
    assert client.get_prompt("concepts.critique").tags["_mlflow_experiment_ids"] == f",{run.info.experiment_id},"
    assert prompt.variables == {"draft", "concepts"}
    assert len(prompt.template) == 2 + 2 * len(first.variant.steps["critique"].examples)
    assert "concepts.critique" in model.tags["mlflow.linkedPrompts"]
    traces = client.search_traces(locations=[run.info.experiment_id], run_id=again.run_id)
    assert len(traces) == 3
    for row in again.held_out.tuned.rows:
        (trace,) = [trace for trace in traces if trace.data.spans[0].inputs == row.inputs]
        steps = [span.name for span in trace.data.spans if span.parent_id == trace.data.spans[0].span_id]
        assert {step: steps.count(step) for step in steps} == {name: s.calls for name, s in row.usage.steps.items()}
        assert trace.info.token_usage["total_tokens"] == row.usage.tokens
        counts = filter(None, (span.get_attribute("mlflow.chat.tokenUsage") for span in trace.data.spans))
        assert sum(count["total_tokens"] for count in counts) == row.usage.tokens
        assert trace.data.spans[0].outputs == row.output
        assessed = {a.name: a.value for a in trace.info.assessments}
        assert (assessed["score"], assessed["full_score"]) == (row.score, row.score == 1)


@pytest.mark.services
def test_four_compiles_can_start_together_on_a_new_store(server):
    command = [*REDRAFT, "compile", write_task(), *server.flags, "--max-calls", "70", "--json"]
    processes = [subprocess.Popen([*command, "--out", f"{n}.json"], stdout=subprocess.PIPE) for n in range(4)]
    run_ids = {json.loads(process.communicate()[0])["run_id"] for process in processes}
    client = mlflow.MlflowClient(tracking_uri())
    assert [client.get_run(run_id).info.status for run_id in run_ids] == ["FINISHED"] * 4


@pytest.mark.services
def test_ui_serves_the_store_and_links_to_the_tasks_runs(client):
    run_id = redraft.compile(concepts_task(), Scripted().lm, search_calls=40, baselines=False).run_id
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*REDRAFT, "ui", "--port", str(port)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as ui:
        try:
            printed = "".join(itertools.takewhile(lambda line: "running on" not in line, ui.stdout))
            served = mlflow.MlflowClient(f"http://127.0.0.1:{port}").get_run(run_id)
        finally:
            os.killpg(ui.pid, signal.SIGKILL)
    assert f"concepts: http://127.0.0.1:{port}/#/experiments/{served.info.experiment_id}/runs" in printed
