"""Ends `compile` and `run` at random moments, runs the same command again, and counts what was lost.

Each trial has a folder, a home and a scripted model server of its own, all on this machine. It needs Linux.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import cycle, islice, product
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from redraft.cli.main import main as redraft_main
from redraft.models import metered

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.files import write_rows, write_task
from support.server import ModelServer
from support.writer import rows, writer

KILL, SERVER, DISK, TRACKER = "`kill -9`", "A dead server", "A full disk", "A dead tracker"
# `run` logs nothing, so a dead tracker can't touch it.
KINDS = [(TRACKER, "compile"), *product((KILL, SERVER, DISK), ("compile", "run"))]
# With one call at a time, every call but the last is known to have finished.
COMMANDS = {
    "compile": ["compile", "task", "--out", "out.json", "--search-calls", "60", "--no-baselines", "--threads", "1"],
    "run": ["run", "task", "--data", "in.jsonl", "--out", "out.csv", "--threads", "1"],
}
OUTPUTS = {"compile": "out.json", "run": "out.csv"}
EARLIER = b"An earlier job's good work."
# Each job is a process of its own, forked from one that has done the slow imports.
FORKS = multiprocessing.get_context("forkserver")
IMPORTS = ["redraft.cli.main", "redraft.cli.render", "redraft.jobs.refine"]


class Outcome(NamedTuple):
    """`stopped`: the fault ended the job. `in_flight` calls had not finished, and were sent again."""

    stopped: bool
    file_lost: bool
    paid_twice: int
    in_flight: int
    finished_alike: bool


class Unbroken(NamedTuple):
    """What a job writes and sends with no fault."""

    output: bytes
    requests: list[str]


class Link:
    """A TCP relay to a server on loopback. While it is cut, connections drop and new ones are refused."""

    def __init__(self, target: int) -> None:
        self.port, self._target, self._sockets = 0, target, []
        self.restore()

    def restore(self) -> None:
        if not self._sockets:
            listener = socket.create_server(("127.0.0.1", self.port))
            self.port, self._sockets = listener.getsockname()[1], [listener]
            threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def cut(self) -> None:
        while self._sockets:
            with self._sockets.pop(0) as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                ends = [listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))]
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=pair, daemon=True).start()

    @staticmethod
    def _relay(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def run_command(arguments: Sequence[str], folder: Path, environment: dict[str, str]) -> None:
    os.chdir(folder)
    os.environ.update(environment)
    for stream in (1,) if arguments[0] == "upload" else (1, 2):  # It writes there only to say why it failed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    metered.FIRST_WAIT = 0.001  # The retries are all made, without the waits between them.
    sys.argv = ["redraft", *arguments]
    redraft_main()


def exit_status(process: BaseProcess) -> int:
    process.join()
    return process.exitcode


class Trial:
    """One job in a new folder, whose output file already holds something."""

    def __init__(self, job: str, folder: Path, tracker: Link | None = None) -> None:
        self.folder, self.out, self.tracker = folder, folder / OUTPUTS[job], tracker
        self.server, self.due, self._due_at = ModelServer(self._answer), threading.Event(), 0
        self.link = Link(self.server.server_port)
        write_task(folder=folder / "task")
        write_rows(folder / "in.jsonl", rows(20))
        self.out.write_bytes(EARLIER)
        self.command = [*COMMANDS[job], "--model", "scripted", "--api-base", f"http://127.0.0.1:{self.link.port}/v1"]
        self.environment = {"REDRAFT_HOME": str(folder / "home")}
        if tracker:
            self.environment["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{tracker.port}"
            self.environment["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "60"  # A busy machine is not the fault being tried.
        elif job == "compile":
            self.command.append("--no-track")

    def start(self, *arguments: str) -> BaseProcess:
        process = FORKS.Process(target=run_command, args=(arguments or self.command, self.folder, self.environment))
        process.start()
        return process

    def strike(self, fault: str, call: int, delay: float) -> int:
        """Starts the job, brings the fault `delay` seconds after its `call`th request, and returns its exit status."""
        self._due_at, process = call, self.start()
        if not self.due.wait(300):
            process.kill()
            raise RuntimeError(f"the job never made call {call}")
        time.sleep(delay)
        if fault == KILL:
            process.kill()
        elif fault == DISK:  # From here on, every write of that process to a file fails.
            with suppress(ProcessLookupError):
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))
        else:
            (self.tracker if fault == TRACKER else self.link).cut()
        return exit_status(process)

    @property
    def requests(self) -> list[str]:
        return [json.dumps(body, sort_keys=True) for body in self.server.bodies]

    def close(self) -> None:
        self.link.cut()
        self.server.stop()

    def _answer(self, messages: list[dict[str, str]]) -> str:
        if len(self.server.bodies) == self._due_at:
            self.due.set()
        return writer(messages)


@contextmanager
def new_trial(job: str, tracker: Link | None = None) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(job, Path(folder), tracker)
        try:
            yield trial
        finally:
            trial.close()


def unbroken(job: str) -> Unbroken:
    with new_trial(job) as trial:
        if exit_status(trial.start()):
            raise RuntimeError(f"`{job}` failed with no fault")
        return Unbroken(trial.out.read_bytes(), trial.requests)


def crash(fault: str, job: str, whole: Unbroken, rng: random.Random, tracker: Link | None = None) -> Outcome:
    expected, calls = whole.output, len(whole.requests)
    # One fault in four comes after the last call, while the results are being written.
    call, delay = (
        (calls, rng.uniform(0, 0.3)) if rng.random() < 0.25 else (rng.randint(1, calls), rng.uniform(0, 0.005))
    )
    with new_trial(job, tracker) as trial:
        status = trial.strike(fault, call, delay)
        received = len(trial.requests)
        file_lost = not trial.out.exists() or trial.out.read_bytes() not in (EARLIER, expected)
        trial.link.restore()
        if tracker:
            tracker.restore()
        again = trial.start("upload") if tracker else trial.start()
        finished = exit_status(again) == 0 and trial.out.read_bytes() == expected
        if job == "compile":
            file_lost |= EARLIER not in (path.read_bytes() for path in trial.folder.glob("out*.json"))
        if tracker:
            finished &= not list(trial.folder.glob("home/pending/*.json"))
        extra = Counter(trial.requests) - Counter(whole.requests)
        # In flight was the last request that the server had received, or the next, which was on its way.
        in_flight = any(request in extra for request in whole.requests[received - 1 : received + 1])
        return Outcome(status != 0, file_lost, extra.total() - in_flight, in_flight, finished)


@contextmanager
def mlflow_server() -> Iterator[Link]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    options["env"] = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}  # Nine processes fewer.
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, cwd=folder, **options) as server:
        try:
            if not any("startup complete" in line for line in server.stdout):
                raise RuntimeError("MLflow's server did not start")
            threading.Thread(target=server.stdout.read, daemon=True).start()
            yield Link(port)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def table(trials: int, seed: int) -> Iterator[str]:
    rng, whole = random.Random(seed), {job: unbroken(job) for job in COMMANDS}
    yield (
        "| Fault | Job | Trials | Stopped | Good files lost | Finished calls paid twice | Calls in flight, sent again "
        "| Then ended as if unbroken |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    for (fault, job), count in Counter(islice(cycle(KINDS), trials)).items():
        with mlflow_server() if fault == TRACKER else nullcontext() as tracker:
            outcomes = [crash(fault, job, whole[job], rng, tracker) for _ in range(count)]
        totals = " | ".join(str(sum(column)) for column in zip(*outcomes, strict=True))
        yield f"| {fault} | `{job}` | {count} | {totals} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50, help="in all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    FORKS.set_forkserver_preload([*IMPORTS, "redraft.jobs.compile", "scipy.stats", "mlflow"])
    for line in table(options.trials, options.seed):
        print(line, flush=True)


if __name__ == "__main__":
    main()
