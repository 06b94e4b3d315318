"""Spreading a job's model calls over a Ray cluster.

Only the calls travel. Programs, budget, journal and tracker stay in the one process that started the job, so the
results are those of a single process, and a lost worker costs only the calls that it had in hand.
"""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from dspy import lm15

from redraft.core.errors import InputError, ModelError, RedraftError, UnreachableError
from redraft.core.files import digest
from redraft.models import context
from redraft.models.connect import connect
from redraft.models.journal import Reply
from redraft.models.meter import Meter
from redraft.models.metered import MeteredLM

LOCAL_WORKERS = 2
CALLS_PER_WORKER = 256
TRIES = 4
START_SECONDS = 300


class Worker:
    """Holds its own copy of each model. It takes a key from its own environment, so none travels."""

    def __init__(self, neighbours: int) -> None:
        if neighbours > 1:
            os.environ.setdefault("REDRAFT_LOCAL_CORES", str(max(1, (os.cpu_count() or 1) // neighbours)))
        self._models: dict[tuple[str, str | None], MeteredLM] = {}
        self._lock = threading.Lock()

    def process_id(self) -> int:
        return os.getpid()

    def send(
        self, name: str, api_base: str | None, source: str, request: lm15.Request, limit: int | None
    ) -> Reply | RedraftError:
        try:
            with self._lock:
                if (name, api_base) not in self._models:
                    self._models[name, api_base] = connect(name, api_base=api_base, cache=False)
            lm = self._models[name, api_base]
            if lm.source() != source:
                raise InputError(f"a worker has other weights or another server for {name}. Give every node the same.")
            return lm.send(request, limit, Meter())
        except RedraftError as error:
            return error


class Cluster:
    def __init__(self, ray: Any, workers: int | None) -> None:
        nodes = sum(node["Alive"] for node in ray.nodes())
        workers = workers or nodes
        actor = ray.remote(Worker).options(
            num_cpus=0.01, max_restarts=-1, max_concurrency=CALLS_PER_WORKER, scheduling_strategy="SPREAD"
        )
        self.workers = [actor.remote(-(-workers // nodes)) for _ in range(workers)]
        self._ray, self._lock = ray, threading.Lock()
        self._load, self._prefix = [0] * workers, [""] * workers
        try:
            self.process_ids = ray.get([worker.process_id.remote() for worker in self.workers], timeout=START_SECONDS)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise UnreachableError(f"the workers did not start ({cause}). Install redraft on every node.") from None

    def send(self, lm: MeteredLM, request: lm15.Request, limit: int | None) -> Reply:
        if not lm.by_name:
            raise InputError(f"a worker can't be handed {lm.name} as a dspy.LM. Give the model by its name.")
        lost: set[int] = set()
        for _ in range(TRIES):
            with self._worker(digest([request.system, request.messages[:-1]]), lost) as index:
                try:
                    call = self.workers[index].send.remote(lm.name, lm.api_base, lm.source(), request, limit)
                    reply = self._ray.get(call)
                except self._ray.exceptions.RayTaskError:
                    raise  # The worker is alive, and its code raised.
                except self._ray.exceptions.RayError:  # The worker or its node died, or was killed for its memory.
                    lost.add(index)
                    self._await_restart(lost)
                    continue
            if isinstance(reply, RedraftError):
                raise reply
            return Reply(*reply)
        raise ModelError(f"{lm.name}: {TRIES} workers in a row died during this call")

    def _await_restart(self, lost: set[int]) -> None:
        """Only once there is no other worker to turn to."""
        if len(lost) == len(self.workers):
            pings = [worker.process_id.options(max_task_retries=-1).remote() for worker in self.workers]
            ready, _ = self._ray.wait(pings, timeout=START_SECONDS)
            lost -= {pings.index(ping) for ping in ready}

    @contextmanager
    def _worker(self, prefix: str, lost: set[int]) -> Iterator[int]:
        """The least busy; of equals, one that has just read this prefix."""
        with self._lock:
            index = min(range(len(self.workers)), key=lambda n: (n in lost, self._load[n], self._prefix[n] != prefix))
            self._load[index] += 1
            self._prefix[index] = prefix
        try:
            yield index
        finally:
            with self._lock:
                self._load[index] -= 1


@contextmanager
def cluster(address: str, workers: int | None = None) -> Iterator[Cluster]:
    """Inside the block, model calls run on the Ray cluster at `address`, or on a new one here if that is "local".

    By default there is a worker on each node, and two on a local cluster.
    """
    if workers is not None and workers < 1:
        raise InputError("workers must be 1 or more.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")  # A worker may use its node's GPU.
    try:
        import ray
    except ImportError:
        raise InputError('--ray needs the ray extra. In redraft\'s folder, run: pip install ".[ray]"') from None
    ours = not ray.is_initialized()
    if ours:
        _start(ray, address)
    try:
        started = Cluster(ray, workers or (LOCAL_WORKERS if address == "local" else None))
        with context.using(cluster=started):
            yield started
    finally:
        if ours:
            ray.shutdown()


def _start(ray: Any, address: str) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address != "local":
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError, RuntimeError, ImportError) as error:
            raise UnreachableError(f"no Ray cluster answered at that address: {error}") from None
        return
    # Even with its dashboard and its statistics off, Ray's API server asks cloud metadata addresses where it runs.
    # The other two settings keep a cluster that nobody else needs on loopback.
    with (
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
    ):
        ray.init("local", include_dashboard=False, object_store_memory=100 * 2**20, **quiet)
