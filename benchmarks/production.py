"""Faults, large files and tracking, on a scripted model. This is no evidence of quality.

python benchmarks/production.py [faults] [tracking] [batch]
"""

import json
import multiprocessing
import os
import random
import resource
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import overhead

import redraft
from redraft.jobs.refine import refine_file
from redraft.models import connect

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.server import Fault, ModelServer
from support.writer import concepts_task, rows, writer

FAULT_SHARE = 0.15
FAULTS = {
    "none": None,
    "429 with Retry-After": Fault(429, retry_after="1"),
    "500": Fault(500),
    "dropped connection": Fault(0),
    "time-out": "hang",
}


def faults() -> None:
    connect.TIMEOUT_SECONDS = 1
    task, sound = concepts_task(feedback="checks", data=None), None
    print(
        f"| Fault on {FAULT_SHARE:.0%} of requests | Requests | Error rows | Other rows whose score changed | Seconds |"
    )
    for name, fault in FAULTS.items():
        server, started = ModelServer(flaky(fault)), time.perf_counter()
        report = redraft.evaluate(
            task, redraft.connect("scripted", api_base=server.url, cache=False), data=rows(100), threads=32, track=False
        )
        sound = sound or report
        changed = sum(a.status == "ok" and a.score != b.score for a, b in zip(report.rows, sound.rows, strict=True))
        print(
            f"| {name} | {len(server.requests)} | {report.errors} | {changed} | {time.perf_counter() - started:.1f} |"
        )
        server.stop()


def flaky(fault: Any) -> Callable[[Any], Any]:
    chance = random.Random(0)

    def script(messages: Any) -> Any:
        if fault is None or chance.random() >= FAULT_SHARE:
            return writer(messages)
        if fault == "hang":
            threading.Event().wait(3)
            return "Too late."
        return fault

    return script


def tracking() -> None:
    """Each compile is in a new process, so that importing MLflow counts."""
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        stores = {
            "a new store": (30, ""),
            "the same store": (30, ""),
            "the same store, more rows": (300, ""),
            "a server that refuses connections": (30, f"http://127.0.0.1:{closed.getsockname()[1]}"),
            "a server that never answers": (30, f"http://127.0.0.1:{silent.getsockname()[1]}"),
        }
        print("| Tracker | Test rows | Seconds added |")
        for name, (count, uri) in stores.items():
            print(f"| {name} | {count} | {apart(seconds_added, count, uri):.1f} |")


def seconds_added(rows: int, uri: str) -> float:
    os.environ["MLFLOW_TRACKING_URI"] = uri
    seconds = []
    for track in (False, False, True):  # The first warms up all but MLflow.
        started = time.perf_counter()
        redraft.compile(overhead.task(3 * rows), overhead.model(), track=track, baselines=False, search_calls=400)
        seconds.append(time.perf_counter() - started)
    return seconds[2] - seconds[1]


def batch() -> None:
    print("| Rows | Rows a second | Peak memory, MB |")
    for count in (10_000, 100_000):
        print("| {:,} | {:.0f} | {:.0f} |".format(count, *apart(refine_rows, count)))


def refine_rows(rows: int) -> tuple[float, float]:
    data, out = (Path(os.environ["REDRAFT_HOME"]) / name for name in ("in.jsonl", "out.jsonl"))
    with data.open("w") as stream:
        stream.writelines(json.dumps({"question": f"Q{n}"}) + "\n" for n in range(rows))
    task = overhead.task(3)
    program, started = redraft.load(task, overhead.model()), time.perf_counter()
    refine_file(program, task, data, out, limit=None, budget=redraft.Budget(), threads=8, on_progress=None)
    seconds = time.perf_counter() - started
    with out.open() as written:
        assert all(f'"Q{n}"' in line for n, line in zip(range(rows), written, strict=True))
    return rows / seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (faults, tracking, batch)}
    with tempfile.TemporaryDirectory() as home:
        os.environ["REDRAFT_HOME"] = home
        for chosen in sys.argv[1:] or parts:
            parts[chosen]()
