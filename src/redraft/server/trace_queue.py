"""Saves each request's trace to disk, and sends the files to MLflow from a separate process.

MLflow spends more CPU on a trace than the server does on its request, so a thread would slow every reply.
"""

import logging
import multiprocessing
import os
import signal
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self

from filelock import FileLock

from redraft.core.errors import RedraftError
from redraft.core.files import write_text
from redraft.core.spans import Span
from redraft.core.text import counted
from redraft.core.trajectory import Trajectory
from redraft.core.value import Row
from redraft.tracking.experiments import experiment_id
from redraft.tracking.pending_traces import folder_for, send_traces
from redraft.tracking.store import reaching
from redraft.tracking.traces import TraceRecord
from redraft.variants.variant import Variant

POLL_SECONDS = 0.2
OUTAGE_RETRY_SECONDS = 5.0
REFUSAL_RETRY_SECONDS = 60.0
CLOSING_SECONDS = 60.0
logger = logging.getLogger(__name__)


class TraceQueue:
    """A queue of traces on disk. Leaving its `with` block sends the rest, and keeps what MLflow does not take."""

    def __init__(self, variant: Variant) -> None:
        self._variant, self._folder = variant, folder_for(variant.task.name)

    def __enter__(self) -> Self:
        context = multiprocessing.get_context("spawn")
        # Nothing is written to the pipe. The sender sees it close when the server stops, or is killed.
        stopped, self._running = context.Pipe(duplex=False)
        self._sender = context.Process(target=_keep_sending, args=(self._variant.task.name, self._folder, stopped))
        # The sender inherits this, so that Ctrl-C stops the server and lets the sender finish.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._sender.start()
        signal.signal(signal.SIGINT, handler)
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
        try:
            self._sender.join(CLOSING_SECONDS)
        finally:
            self._sender.kill()
            if waiting := len(list(self._folder.glob("*.json"))):
                logger.warning("Kept %s on disk. Send to MLflow with: redraft upload", counted(waiting, "trace"))

    def put(self, trace_id: str, root: Span, inputs: Row, trajectory: Trajectory | None, error: str | None) -> bool:
        """Save a request's trace, and return whether that worked."""
        try:
            record = TraceRecord.of(self._variant, root, inputs, trajectory, error, trace_id)
            write_text(self._folder / f"{root.start}-{trace_id}.json", record.model_dump_json())
        except (OSError, ValueError) as failure:
            logger.warning("Request %s is answered without a trace: %s", trace_id, failure)
            return False
        return True


def _keep_sending(task: str, folder: Path, stopped: Connection) -> None:
    """The sender's main function. After the server has stopped, it tries every remaining file once more."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)  # Where cores are few, replies come first.
    retry_at: dict[Path, float] = {}
    is_connected = is_down = is_last_round = False
    while not is_last_round:
        is_last_round = stopped.poll(OUTAGE_RETRY_SECONDS if is_down else POLL_SECONDS)
        try:
            if not is_connected:  # Opening the store takes seconds, so this does not wait for the first trace.
                with reaching() as mlflow:
                    experiment_id(mlflow, task)
            with FileLock(folder.with_suffix(".lock")):
                due = [f for f in folder.glob("*.json") if is_last_round or retry_at.get(f, 0) < time.monotonic()]
                for file, cause in send_traces(sorted(due)).items():
                    if file not in retry_at:
                        logger.warning("Warning: %s is kept, as MLflow did not take it: %s.", file, cause)
                    retry_at[file] = time.monotonic() + REFUSAL_RETRY_SECONDS
            is_connected, is_down = True, False
        except RedraftError as error:
            if not is_down:
                logger.warning("Warning: traces are waiting on disk. %s", error)
            is_down, is_last_round = True, stopped.poll()
