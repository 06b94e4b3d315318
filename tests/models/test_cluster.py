"""On a real local Ray cluster."""

import os
import re
import signal
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest
from support.engine import Scripted
from support.server import Fault
from support.writer import concepts_task, writer

import redraft
from redraft import Budget, InputError
from redraft.models.cluster import Cluster
from redraft.models.context import using
from redraft.models.journal import Reply


@pytest.fixture(scope="module")
def ray():
    """Started once, as a user's own cluster would be."""
    with redraft.cluster("local", 1):
        yield


def test_a_missing_extra_says_how_to_install_it(cli, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    result = cli("eval", "constrained", "--ray", "local", *server.flags)
    assert (result.status, 'pip install ".[ray]"' in result.err, server.requests) == (2, True, [])


@pytest.mark.services
def test_a_compile_equals_that_of_one_process_though_a_worker_is_killed(ray, serve):
    def compile(server):
        model = redraft.connect("scripted", api_base=server.url)
        return redraft.compile(concepts_task(), model, budget=Budget(max_calls=300), track=False)

    def untimed(result):
        return re.sub(r'"seconds":[^,}]+', "", result.held_out.model_dump_json())

    once = threading.Lock()

    def kills(messages):
        if len(server.requests) > 30 and once.acquire(blocking=False):
            os.kill(cluster.process_ids[0], signal.SIGKILL)
        return writer(messages)

    server = serve(kills)
    alone = compile(serve())
    with redraft.cluster("local", 2) as cluster:
        spread = compile(server)
    assert once.locked()
    assert (spread.variant, untimed(spread), spread.search) == (alone.variant, untimed(alone), alone.search)
    assert compile(server).usage.paid.calls == 0


@pytest.mark.services
def test_a_lone_worker_is_waited_for_and_a_workers_errors_arrive_whole(ray, serve):
    with redraft.cluster("local", 1) as cluster:
        os.kill(cluster.process_ids[0], signal.SIGKILL)
        assert redraft.evaluate(concepts_task(), redraft.connect("scripted", api_base=serve().url)).errors == 0
        with pytest.raises(InputError, match="can't be used"):
            redraft.evaluate(concepts_task(), redraft.connect("scripted", api_base=serve(lambda m: Fault(401)).url))
        with pytest.raises(InputError, match="by its name"):
            redraft.evaluate(concepts_task(), Scripted().lm)


@pytest.mark.services
def test_rays_api_server_which_asks_cloud_metadata_addresses_is_not_started(ray):
    from ray._private.worker import global_worker

    assert {"raylet", "dashboard"} & global_worker.node.all_processes.keys() == {"raylet"}
    assert global_worker.node.node_ip_address == "127.0.0.1"


@pytest.mark.real_model
def test_each_worker_runs_its_own_embedded_model(cli, real_model):
    Path("task.toml").write_text('name = "t"\nbrief = "Answer in one short sentence."\ninputs = ["question"]')
    command = ["run", "task.toml", "--input", "question=What is the capital of France?", "--rounds", 0, "--json"]
    command += ["--model", real_model, "--no-cache"]
    assert cli(*command, "--ray", "local").json["output"] == cli(*command).json["output"]


@pytest.mark.parametrize("kind", ["OutOfMemoryError", "NodeDiedError", "WorkerCrashedError", "RayActorError"])
def test_a_call_whose_worker_is_lost_in_any_way_goes_to_another_worker(kind):
    exceptions = pytest.importorskip("ray.exceptions")
    error = getattr(exceptions, kind)(*(["killed"] if kind in ("OutOfMemoryError", "NodeDiedError") else []))
    ray = mock.Mock(exceptions=exceptions, nodes=lambda: [{"Alive": True}])
    ray.get.side_effect = [[1, 2], error, Reply("Hello.", False, 1, 1)]
    with using(cluster=Cluster(ray, 2)):
        assert redraft.connect("scripted", api_base="http://127.0.0.1:1/v1")("Hi") == ["Hello."]
