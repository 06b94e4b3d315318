"""A user who is no admin, on a real MLflow server with basic auth, behind a proxy that fails at times."""

import time

import mlflow
import openai
import pytest
import requests
from support.engine import Scripted
from support.files import write_task
from support.served import serve_process
from support.tracker import ADMIN, mlflow_server, proxy_for
from support.writer import concepts_task

import redraft

pytestmark = pytest.mark.services
ADA = {"username": "ada", "password": "another-made-up-password"}


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("tracker"), basic_auth=True) as url:
        requests.post(f"{url}/api/2.0/mlflow/users/create", json=ADA, auth=ADMIN).raise_for_status()
        yield url


@pytest.fixture
def proxy(tracker, monkeypatch):
    with proxy_for(tracker) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        for name, value in ADA.items():
            monkeypatch.setenv(f"MLFLOW_TRACKING_{name.upper()}", value)
        yield proxy


def compiled(**options):
    return redraft.compile(concepts_task(test=2), Scripted().lm, method="draft", baselines=False, **options)


def busy(route, seconds):
    """A fault that answers 429 on a route, for some seconds from the first request to it."""
    asked = []

    def fault(path):
        if route in path:
            asked.append(time.monotonic())
        return 429 if route in path and asked[-1] - asked[0] < seconds else None

    return fault


def assert_is_logged_whole(run_id):
    client = mlflow.MlflowClient()
    run = client.get_run(run_id).info
    traces = client.search_traces(locations=[run.experiment_id], run_id=run_id)
    assert (run.status, [len(trace.data.spans) for trace in traces]) == ("FINISHED", [3, 3])
    assert all("score" in {one.name for one in trace.info.assessments} for trace in traces)


def test_a_first_promotion_needs_no_admin_and_the_alias_outlives_its_logged_model(cli, proxy, caplog, monkeypatch):
    first = compiled()
    assert not caplog.text
    assert "no variant at concepts@production" in cli("show", "concepts@production").err
    assert redraft.promote(first.variant).promoted
    assert redraft.promote(first.variant, "concepts@staging").promoted
    client = mlflow.MlflowClient()
    client.delete_logged_model(client.get_run(first.run_id).data.tags["redraft.model"])
    monkeypatch.setenv("REDRAFT_HOME", "clean")
    assert cli("show", "concepts@production", "--json").json.get("variant") == first.variant.id


def test_a_second_of_429s_and_a_slow_reply_do_not_end_a_compiles_tracking(proxy):
    throttle, delays = busy("log-batch", 1), [6]
    proxy.fault = lambda path: time.sleep(delays.pop()) if "runs/create" in path and delays else throttle(path)
    assert_is_logged_whole(compiled().run_id)
    client = mlflow.MlflowClient()
    assert not client.search_runs([client.get_experiment_by_name("concepts").experiment_id], "status = 'RUNNING'")


def test_a_compile_is_logged_if_the_tracker_is_back_when_it_ends(proxy, monkeypatch, home):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    statuses = [503]
    proxy.fault = lambda path: statuses.pop() if statuses else None
    assert_is_logged_whole(compiled().run_id)
    assert not list(home.glob("pending/*.json"))


def test_a_compile_whose_traces_were_throttled_is_kept_for_upload(cli, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    proxy.fault = busy("traces", float("inf"))
    assert compiled().run_id is None
    proxy.fault = busy("v1/traces", float("inf"))  # Spans can still be stored as artifacts.
    assert_is_logged_whole(*cli("upload", "--json").json["run_ids"])


def test_a_trace_that_is_too_large_for_a_proxy_costs_no_other(proxy, caplog):
    statuses = [413]
    proxy.fault = lambda path: statuses.pop() if path.endswith("mlflow/traces") and statuses else None
    client, run_id = mlflow.MlflowClient(), compiled().run_id
    assert len(client.search_traces(locations=[client.get_run(run_id).info.experiment_id], run_id=run_id)) == 1
    assert caplog.text.count("refused a test row's trace") == 1


def test_served_traces_are_delivered_through_three_seconds_of_429s(proxy, server):
    proxy.fault = busy("traces", 3)
    with serve_process(write_task(), *server.flags) as served, openai.OpenAI(base_url=served.url, api_key="x") as app:
        replies = [app.responses.create(model="any", input=word) for word in ("anchor", "barrel")]
    assert "Kept" not in served.log
    for reply in replies:
        assert mlflow.MlflowClient().get_trace(reply.trace_id).data.spans[0].outputs == reply.output_text
