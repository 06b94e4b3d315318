"""Times `compare TASK_NAME` from an empty home, through a real MLflow server, against downloading the same results.

The results are a scripted model's, with scores drawn at random. Usage: compare_tracker.py [VARIANTS [ROWS]]
"""

import gc
import io
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

import psutil

import redraft
from redraft.tracking.logged_model import log_model
from redraft.tracking.store import reaching
from redraft.variants.results import result_of
from redraft.variants.state import capture

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.engine import Scripted
from support.tracker import mlflow_server
from support.writer import concepts_task

REPEATS, THREADS = 5, 8


def fill(variants: int, rows: int) -> None:
    task, model, rng = concepts_task(test=50, feedback="checks"), Scripted().lm, random.Random(0)
    report, base = redraft.evaluate(task, model, track=False), capture(task, redraft.load(task, model))

    def row(number: int, skill: float) -> object:
        like = report.rows[number % report.n]
        inputs = {"concepts": [*like.inputs["concepts"], f"word{number}"]}
        return like.but(key=f"{number:016x}", inputs=inputs, score=float(rng.random() < skill))

    with reaching() as mlflow:
        for n in range(variants):
            variant = base.but(settings=base.settings.but(history_tokens=600 + n))
            scored = report.but(rows=[row(number, 0.5 + n / variants / 4) for number in range(rows)])
            log_model(mlflow, variant, result_of(variant, task, task.splits.test, scored))


def fetch(read: Callable[[bytes], object], name: str = "result.json") -> list[object]:
    """With MLflow's client alone, and as many threads as `compare` uses."""
    from mlflow import MlflowClient
    from mlflow.artifacts import download_artifacts

    client = MlflowClient()
    models = client.search_logged_models([client.get_experiment_by_name("concepts").experiment_id], max_results=1000)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(THREADS) as pool:

        def one(location: str) -> object:
            path = download_artifacts(f"{location}/{name}", dst_path=tempfile.mkdtemp(dir=folder))
            return read(Path(path).read_bytes())

        return list(pool.map(one, [model.artifact_location for model in models]))


def compare() -> Sized:
    """All that the command prints is worked out."""
    from redraft.cli.render import rankings

    with tempfile.TemporaryDirectory() as os.environ["REDRAFT_HOME"], redirect_stdout(io.StringIO()):
        rankings(found := redraft.compare("concepts"))
    return found[0].entries


def server_seconds() -> float:
    """The CPU time of this process's children, which are the MLflow server's processes."""
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def clocks() -> tuple[float, float, float]:
    return time.perf_counter(), time.process_time(), server_seconds()


def main(variants: int = 50, rows: int = 1000) -> None:
    jobs: dict[str, Callable[[], Sized]] = {
        "download the results": lambda: fetch(len),
        "download only their scores": lambda: fetch(len, "result.scores"),
        "compare": compare,
    }
    os.environ |= {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false", "MLFLOW_HTTP_REQUEST_TIMEOUT": "120"}
    seconds: dict[str, list[list[float]]] = {name: [] for name in jobs}
    with tempfile.TemporaryDirectory() as folder, mlflow_server(Path(folder)) as uri:
        os.environ |= {"MLFLOW_TRACKING_URI": uri, "REDRAFT_HOME": f"{folder}/home"}
        fill(variants, rows)
        print(f"{variants} variants of {rows} rows, {sum(fetch(len)) / 1e6:.0f} MB")
        for _ in range(REPEATS):
            for name, job in jobs.items():
                gc.collect()
                before = clocks()
                found = job()
                seconds[name].append([now - then for now, then in zip(clocks(), before, strict=True)])
                assert len(found) == variants
                del found
    for name, times in seconds.items():
        wall, own, server = zip(*times, strict=True)
        print(
            f"{name}: {median(own):.2f} s of CPU ({min(own):.2f} to {max(own):.2f}), "
            f"{median(server):.2f} s of the server's, {median(wall):.2f} s by the clock"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
