"""Waiting and fanning out, in code that is written once and runs both in threads and on an event loop.

An asynchronous call runs ordinary code inside a greenback portal, where a plain function may await. Each function
here blocks its thread outside a portal, and yields to the loop inside one.
"""

import asyncio
import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import greenback

Item = TypeVar("Item")
Result = TypeVar("Result")
DEFAULT_THREADS = 8
# Room to keep every thread busy behind one slow item, without holding a whole file in memory.
QUEUED_PER_THREAD = 16

_BLOCKING_WORK = ThreadPoolExecutor(thread_name_prefix="redraft")


def in_portal() -> bool:
    """Whether this code runs on an event loop, and may await."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return greenback.has_portal()


def wait(future: Future[Result]) -> Result:
    """The future's result. Cancelling the waiter cancels the future too, unless that is already running."""
    if future.done() or not in_portal():
        return future.result()
    return greenback.await_(asyncio.wrap_future(future))


def sleep(seconds: float) -> None:
    if in_portal():
        greenback.await_(asyncio.sleep(seconds))
    else:
        time.sleep(seconds)


def off_loop(work: Callable[..., Result], *args: Any, pool: Executor = _BLOCKING_WORK) -> Result:
    """Run blocking work: in a thread of `pool` when on an event loop, and directly otherwise."""
    if not in_portal():
        return work(*args)
    return wait(pool.submit(contextvars.copy_context().run, work, *args))


class Gate:
    """A first-come, first-served semaphore that threads and asynchronous calls can share."""

    def __init__(self, places: int) -> None:
        self._free = places
        self._lock = threading.Lock()
        self._queue: deque[Future[None]] = deque()

    def __enter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn: Future[None] = Future()
            self._queue.append(turn)
        try:
            wait(turn)
        except BaseException:
            if not turn.cancel():
                self.__exit__()  # The place was handed over just now.
            raise

    def __exit__(self, *_: object) -> None:
        with self._lock:
            while self._queue:
                turn = self._queue.popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free += 1


def in_order(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """A parallel map that keeps the items' order, and carries DSPy's settings to each.

    The first exception ends the map: items not yet begun are dropped.
    """
    return _in_tasks(work, items, threads) if in_portal() else _in_threads(work, items, threads)


def _in_threads(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    pool = ThreadPoolExecutor(threads)
    failures: list[BaseException] = []
    guarded = _until_failure(work, failures)
    finish_running = True
    try:
        started = (pool.submit(contextvars.copy_context().run, guarded, item) for item in items)
        for future in _ahead(started, threads):
            yield future.result()
    except CancelledError:
        raise failures[0] from failures[0].__cause__
    except KeyboardInterrupt:
        finish_running = False
        raise
    finally:
        pool.shutdown(wait=finish_running, cancel_futures=True)


def _in_tasks(work: Callable[[Item], Result], items: Iterable[Item], at_once: int) -> Iterator[Result]:
    failures: list[BaseException] = []
    guarded = _until_failure(work, failures)
    places = asyncio.Semaphore(at_once)
    tasks: set[asyncio.Task[Result]] = set()

    async def run(item: Item) -> Result:
        async with places:
            return await greenback.with_portal_run_sync(guarded, item)

    def start(item: Item) -> asyncio.Task[Result]:
        task = asyncio.create_task(run(item))
        tasks.add(task)
        return task

    try:
        for task in _ahead(map(start, items), at_once):
            result = greenback.await_(task)
            tasks.remove(task)
            yield result
    except CancelledError:
        raise failures[0] from failures[0].__cause__
    finally:
        for task in tasks:
            task.cancel()
        if tasks and in_portal():
            greenback.await_(asyncio.gather(*tasks, return_exceptions=True))


def _until_failure(work: Callable[[Item], Result], failures: list[BaseException]) -> Callable[[Item], Result]:
    def guarded(item: Item) -> Result:
        if failures:
            raise CancelledError
        try:
            return work(item)
        except BaseException as error:
            failures.append(error)
            raise

    return guarded


def _ahead(started: Iterable[Item], threads: int) -> Iterator[Item]:
    """The same items, each given only once enough of those behind it have been started."""
    pending: deque[Item] = deque()
    for item in started:
        pending.append(item)
        if len(pending) >= threads * QUEUED_PER_THREAD:
            yield pending.popleft()
    while pending:
        yield pending.popleft()
