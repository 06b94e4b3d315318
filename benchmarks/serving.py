"""Throughput and memory of `redraft serve`, on a scripted model. This is no evidence of quality.

python benchmarks/serving.py [--requests 10000] [--tracker live|dead|off]

A request is a draft and a critique, so the ideal is that each client gets a reply every two model latencies.
"""

import argparse
import asyncio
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
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

CLIENTS, LATENCY, CALLS_PER_REQUEST = 64, 0.2, 2
TASK = 'name = "echo"\nbrief = "Repeat the question."\ninputs = ["question"]\n'


async def scripted_model(request: web.Request) -> web.Response:
    """Its draft names the question's number, and its critic approves."""
    prompt = (await request.json())["messages"][-1]["content"]
    await asyncio.sleep(LATENCY)
    reply = "No changes needed" if "Answer to" in prompt else f"Answer to {re.search(r'Q[0-9]+', prompt)[0]}."
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
    usage = {"prompt_tokens": 40, "completion_tokens": 4}
    return web.json_response({"id": "1", "model": "scripted", "choices": [choice], "usage": usage})


@contextmanager
def serving(home: Path, model_port: int, tracker: str) -> Iterator[tuple[psutil.Process, str]]:
    (home / "task.toml").write_text(TASK)
    model = ["--model", "scripted", "--api-base", f"http://127.0.0.1:{model_port}/v1"]
    command = [sys.executable, "-m", "redraft", "serve", str(home / "task.toml"), "--port", "0", *model]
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

    async def run(self) -> float:
        started = time.perf_counter()
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(self.client(session) for _ in range(CLIENTS)))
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


async def main(home: Path, requests: int, tracker: str) -> None:
    model = web.Application()
    model.router.add_post("/v1/chat/completions", scripted_model)
    runner = web.AppRunner(model)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with serving(home, runner.addresses[0][1], tracker) as (server, url):
        warm_up, load = Load(server, url, CLIENTS), Load(server, url, requests)
        await warm_up.run()
        cpu = sum(server.cpu_times()[:2])
        seconds = await load.run()
        cpu = sum(server.cpu_times()[:2]) - cpu
    await runner.cleanup()

    ideal, cuts = CLIENTS / (CALLS_PER_REQUEST * LATENCY), statistics.quantiles(load.latencies, n=100)
    print(f"{requests:,} requests from {CLIENTS} clients, tracker {tracker}: {load.counts['errors']} errors")
    print(f"{requests / seconds:.1f} requests a second, {requests / seconds / ideal:.1%} of the ideal {ideal:.0f}")
    print(f"Latency, ms: median {1000 * cuts[49]:.0f}, 99th percentile {1000 * cuts[98]:.0f}")
    print(f"The server's CPU: {1000 * cpu / requests:.1f} ms a request")
    print(f"The machine: {os.cpu_count()} cores, load average {psutil.getloadavg()[0]:.1f}")
    print(f"Memory after each fifth, server + trace sender, MB: {', '.join(load.memory)}")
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
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder), arguments.requests, arguments.tracker))
