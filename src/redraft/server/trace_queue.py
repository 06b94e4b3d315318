"""Sends served calls to MLflow from a process of its own.

MLflow spends more CPU on a trace than the server does on its request, so a thread would slow every reply.
"""

import logging
import multiprocessing
import os
import queue
import signal
import time
from collections.abc import Callable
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
        """Never waits. Returns whether the call was queued."""
        try:
            sendable = Call(call.root, plain(call.inputs), call.trajectory, call.error, call.trace_id)
            self._calls.put_nowait(_AS_JSON.dump_json(sendable))
        except ValueError as error:
            logger.warning("The trace %s is left out: %s", call.trace_id, error)
            return False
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

    def wait_to_retry() -> None:
        if is_last_chance():
            raise SystemExit(1)
        closing.wait(RETRY_SECONDS)

    # Opening the store takes seconds, which the first trace need not wait for.
    if fault := _fault_in_sending(variant, []):
        logger.warning("Warning: %s", fault)
    while True:
        ending = is_last_chance()
        if batch := _next_batch(calls):
            _deliver(variant, batch, wait_to_retry)
        elif ending:
            return


def _next_batch(calls: "Queue[bytes | None]") -> list[Call]:
    """What is waiting, after a second at most. `None` in the queue only ends that wait."""
    batch: list[Call] = []
    with suppress(queue.Empty):
        while len(batch) < BATCH and (sent := calls.get(timeout=0.05 if batch else 1)):
            try:
                batch.append(_AS_JSON.validate_json(sent))
            except ValueError:
                logger.warning("Warning: a trace is left out, as its inputs are nested too deeply.")
    return batch


def _deliver(variant: Variant, batch: list[Call], wait_to_retry: Callable[[], None]) -> None:
    """Waits out an outage. A trace that MLflow refuses while it is up is left out, so that it holds up no other."""
    is_news = True
    while (fault := _fault_in_sending(variant, batch)) and _fault_in_sending(variant, []):
        if is_news:
            logger.warning("Warning: traces are waiting. %s", fault)
        is_news = False
        wait_to_retry()
    for call in batch if fault else ():
        if refusal := _fault_in_sending(variant, [call]):
            logger.warning("Warning: the trace %s is left out. %s", call.trace_id, refusal)


def _fault_in_sending(variant: Variant, batch: list[Call]) -> str | None:
    try:
        log_calls(variant, batch)
    except RedraftError as error:
        return str(error)
    return None
