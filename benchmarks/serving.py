"""Throughput and memory of `redraft serve`, on a scripted model. This is no evidence of quality.

python benchmarks/serving.py [--requests 10000] [--workers 1] [--clients 64] [--tracker live|dead|off]

A request is a draft and a critique, so the ideal is that each client gets a reply every two model latencies.
The server's CPU time is compared with that of the same two calls, made by `dspy.Predict` with no server around them.
"""

import argparse
import asyncio
import multiprocessing
import os
import re
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp
import dspy
import psutil
from aiohttp import web

LATENCY, CALLS_PER_REQUEST = 0.2, 2
# DSPy prices every call, which takes it far longer for a model that it does not know, such as the one that is served.
BARE_MODELS = {"an unknown model, as served": "hosted_vllm/bare", "a model that DSPy knows": "deepseek/deepseek-chat"}
APPROVAL = '{"verdict": "approve", "feedback": ""}'
BARE_APPROVAL = "<verdict>approve</verdict><feedback>None.</feedback>"
TASK = 'name = "echo"\nbrief = "Repeat the question."\ninputs = ["question"]\n'


async def scripted_model(request: web.Request) -> web.Response:
    """Its draft names the question's number, and its critic approves."""
    body = await request.json()
    prompt = body["messages"][-1]["content"]
    await asyncio.sleep(LATENCY)
    if "Answer to" in prompt:
        reply = BARE_APPROVAL if body["model"] != "scripted" else APPROVAL
    else:
        reply = f"Answer to {re.search(r'Q[0-9]+', prompt)[0]}."
        reply = f"<output>{reply}</output>" if body["model"] != "scripted" else reply
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
    usage = {"prompt_tokens": 40, "completion_tokens": 4}
    return web.json_response({"id": "1", "model": body["model"], "choices": [choice], "usage": usage})


def bare_cpu(model: str, model_port: int, requests: int, clients: int) -> float:
    """Return the CPU seconds that plain DSPy takes for one request's two calls, with its cache and history off."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # DSPy would otherwise download its prices.
    lm = dspy.LM(model, api_key="none", api_base=f"http://127.0.0.1:{model_port}/v1", cache=False)
    dspy.configure(lm=lm, disable_history=True)
    draft, critique = dspy.Predict("question -> output"), dspy.Predict("question, draft -> verdict, feedback")

    async def client(numbers: Iterator[int]) -> None:
        for number in numbers:
            drafted = await draft.acall(question=f"Q{number}")
            await critique.acall(question=f"Q{number}", draft=drafted.output)

    async def run() -> float:
        for numbers in (iter(range(clients)), iter(range(requests))):  # The first pass is the warm-up.
            started = time.process_time()
            await asyncio.gather(*(client(numbers) for _ in range(clients)))
        return (time.process_time() - started) / requests

    return asyncio.run(run())


def workers_of(server: psutil.Process) -> list[psutil.Process]:
    """The processes that listen, which leaves out the trace sender."""
    family = [server, *server.children()]
    return [one for one in family if any(held.status == psutil.CONN_LISTEN for held in one.net_connections())]


@contextmanager
def serving(home: Path, model_port: int, tracker: str, workers: int) -> Iterator[tuple[psutil.Process, str]]:
    (home / "task.toml").write_text(TASK)
    model = ["--model", "scripted", "--api-base", f"http://127.0.0.1:{model_port}/v1"]
    command = [sys.executable, "-m", "redraft", "serve", str(home / "task.toml"), "--port", "0", *model]
    command += ["--workers", str(workers)]
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{dead.getsockname()[1]}" if tracker == "dead" else f"sqlite:///{home}/mlflow.db"
        environment = {**os.environ, "REDRAFT_HOME": str(home), "MLFLOW_TRACKING_URI": uri, "REDRAFT_SERVE_KEY": ""}
        command += ["--no-track"] if tracker == "off" else []
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield psutil.Process(server.pid), re.search(r"http://\S+", server.stdout.readline())[0]
            finally:
                server.terminate()


class Load:
    """Clients that each send their next request as soon as the last is answered."""

    def __init__(self, server: psutil.Process, url: str, requests: int) -> None:
        self.server, self.url, self.requests = server, url, requests
        self.numbers = iter(range(requests))
        self.latencies: list[float] = []
        self.memory: list[str] = []
        self.counts: Counter[str] = Counter()

    async def run(self, clients: int) -> float:
        started = time.perf_counter()
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(self.client(session) for _ in range(clients)))
        return time.perf_counter() - started

    async def client(self, session: aiohttp.ClientSession) -> None:
        for number in self.numbers:
            started = time.perf_counter()
            body = {"model": "echo", "messages": [{"role": "user", "content": f"Q{number}"}]}
            async with session.post(f"{self.url}/chat/completions", json=body) as response:
                reply = await response.json()
            self.latencies.append(time.perf_counter() - started)
            right = response.ok and reply["choices"][0]["message"]["content"] == f"Answer to Q{number}."
            self.counts["errors"] += not (right and reply["redraft"]["calls"] == CALLS_PER_REQUEST)
            self.counts["traced"] += bool(reply.get("trace_id"))
            if len(self.latencies) % max(1, self.requests // 5) == 0:
                helpers = sum(child.memory_info().rss for child in self.server.children())
                self.memory.append(f"{self.server.memory_info().rss / 2**20:.0f} + {helpers / 2**20:.0f}")


async def main(home: Path, requests: int, tracker: str, workers: int, clients: int) -> None:
    model = web.Application()
    model.router.add_post("/v1/chat/completions", scripted_model)
    runner = web.AppRunner(model)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with serving(home, runner.addresses[0][1], tracker, workers) as (server, url):
        warm_up, load = Load(server, url, clients), Load(server, url, requests)
        await warm_up.run(clients)
        before = {worker: sum(worker.cpu_times()[:2]) for worker in workers_of(server)}
        seconds = await load.run(clients)
        cpus = [sum(worker.cpu_times()[:2]) - earlier for worker, earlier in before.items()]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        options = runner.addresses[0][1], min(requests, 1000), clients
        bare = {
            kind: await asyncio.wrap_future(pool.submit(bare_cpu, lm, *options)) for kind, lm in BARE_MODELS.items()
        }
    await runner.cleanup()

    ideal, cuts = clients / (CALLS_PER_REQUEST * LATENCY), statistics.quantiles(load.latencies, n=100)
    print(f"{requests:,} requests from {clients} clients, tracker {tracker}: {load.counts['errors']} errors")
    print(f"{requests / seconds:.1f} requests a second, {requests / seconds / ideal:.1%} of the ideal {ideal:.0f}")
    print(f"Latency, ms: median {1000 * cuts[49]:.0f}, 99th percentile {1000 * cuts[98]:.0f}")
    cpu, shares = sum(cpus) / requests, ", ".join(f"{own / sum(cpus):.0%}" for own in cpus)
    print(f"The server's CPU: {1000 * cpu:.2f} ms a request. Each worker's share: {shares}")
    for kind, own in bare.items():
        print(f"Bare DSPy calls to {kind}: {1000 * own:.2f} ms a request. The server takes {cpu / own:.2f} times that")
    print(f"The machine: {os.cpu_count()} cores, load average {psutil.getloadavg()[0]:.1f}")
    print(f"Memory after each fifth, first worker + other processes, MB: {', '.join(load.memory)}")
    if tracker == "live":
        with closing(sqlite3.connect(home / "mlflow.db")) as store:
            (stored,) = store.execute("SELECT count(*) FROM trace_info").fetchone()
        promised = warm_up.counts["traced"] + load.counts["traced"]
        kept = len(list(home.glob("pending/traces/*/*.json")))
        print(f"Traces, warm-up included: {promised:,} replies had an id, {stored:,} are stored, {kept:,} are on disk")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--tracker", choices=["live", "dead", "off"], default="live")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--clients", type=int, default=64)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder), **vars(arguments)))
