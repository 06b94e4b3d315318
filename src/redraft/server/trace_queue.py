"""Sends served calls to MLflow from a process of its own.

MLflow spends more CPU on a trace than the server does on its request, so a thread would slow every reply.
"""

import logging
import multiprocessing
import os
import queue
import signal
import time
from contextlib import suppress
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Event
from typing import Self

from pydantic import TypeAdapter

from redraft.core.errors import RedraftError
from redraft.tracking.recorder import plain
from redraft.tracking.traces import Call, log_calls
from redraft.variants.variant import Variant

MOST_WAITING = 1000
BATCH = 50
RETRY_SECONDS = 5.0
CLOSING_SECONDS = 60.0
SECONDS_BETWEEN_WARNINGS = 60.0
# As JSON, since a typed output may be of a class that the other process can't import.
_AS_JSON = TypeAdapter(Call)
logger = logging.getLogger(__name__)


class TraceQueue:
    """A bounded queue of calls to log. Leaving its `with` block waits for the rest, unless MLflow is down."""

    def __init__(self, variant: Variant) -> None:
        context = multiprocessing.get_context("spawn")
        self._calls: Queue[bytes | None] = context.Queue(MOST_WAITING)
        self._closing = context.Event()
        self._sender = context.Process(target=_send_all, args=(variant, self._calls, self._closing))
        self._dropped, self._next_warning = 0, 0.0

    def __enter__(self) -> Self:
        # The sender inherits this, so that Ctrl-C stops the server and leaves it to finish.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._sender.start()
        signal.signal(signal.SIGINT, handler)
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        try:
            with suppress(queue.Full):
                self._calls.put_nowait(None)
            self._sender.join(CLOSING_SECONDS)
        finally:
            if self._sender.exitcode != 0:
                logger.warning("Stopped before every trace had reached MLflow.")
            self._calls.cancel_join_thread()
            self._sender.kill()

    def put(self, call: Call) -> bool:
        """Never waits. Returns whether there was room."""
        try:
            sendable = Call(call.root, plain(call.inputs), call.trajectory, call.error, call.trace_id)
            self._calls.put_nowait(_AS_JSON.dump_json(sendable))
        except queue.Full:
            self._dropped += 1
            if time.monotonic() >= self._next_warning:
                self._next_warning = time.monotonic() + SECONDS_BETWEEN_WARNINGS
                logger.warning("MLflow is down or behind. Requests answered with no trace so far: %d.", self._dropped)
            return False
        return True


def _send_all(variant: Variant, calls: "Queue[bytes | None]", closing: Event) -> None:
    """The sender's main function. It ends when the server closes the queue, or has died."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)  # Where cores are few, replies come first.
    server = multiprocessing.parent_process()

    def is_last_chance() -> bool:
        return closing.is_set() or not (server and server.is_alive())

    while True:
        ending = is_last_chance()
        batch = _next_batch(calls)
        if ending and not batch:
            return
        is_news = True
        while batch and (fault := _fault_in_sending(variant, batch)):
            if is_news:
                logger.warning("Warning: traces are waiting. %s", fault)
            if is_last_chance():
                raise SystemExit(1)
            is_news = False
            closing.wait(RETRY_SECONDS)


def _next_batch(calls: "Queue[bytes | None]") -> list[Call]:
    """What is waiting, after a second at most. `None` in the queue only ends that wait."""
    batch: list[Call] = []
    with suppress(queue.Empty):
        while len(batch) < BATCH and (sent := calls.get(timeout=0.05 if batch else 1)):
            batch.append(_AS_JSON.validate_json(sent))
    return batch


def _fault_in_sending(variant: Variant, batch: list[Call]) -> str | None:
    try:
        log_calls(variant, batch)
    except RedraftError as error:
        return str(error)
    return None
