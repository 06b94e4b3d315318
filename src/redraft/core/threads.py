"""An ordered parallel map that carries DSPy's settings, and so the meter, into its threads."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
DEFAULT_THREADS = 8
# Room to keep every thread busy behind one slow item, without holding a whole file in memory.
QUEUED_PER_THREAD = 16


def in_order(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """The first exception ends the map: items not yet begun are dropped."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    failures: list[BaseException] = []

    def guarded(item: Item) -> Result:
        if failures:
            raise CancelledError
        try:
            return work(item)
        except BaseException as error:
            failures.append(error)
            raise

    wait = True
    try:
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, guarded, item))
            if len(pending) >= threads * QUEUED_PER_THREAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except CancelledError:
        raise failures[0] from failures[0].__cause__
    except KeyboardInterrupt:
        wait = False
        raise
    finally:
        pool.shutdown(wait=wait, cancel_futures=True)
