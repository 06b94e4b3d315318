"""Further server processes, which take connections from the same socket as the first."""

import multiprocessing
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from starlette.applications import Starlette

from redraft.core.errors import RedraftError
from redraft.server.listen import run_until_stopped
from redraft.server.service import Service

Loader = Callable[[], Service]
AppFactory = Callable[[Service], Starlette]


@contextmanager
def other_workers(
    count: int, load: Loader, app_for: AppFactory, service: Service, listener: socket.socket
) -> Iterator[list[Connection]]:
    """Start `count` processes that each `load` the same service, and yield a pipe to each once all are ready.

    A process stops when the other end of a pipe closes, so all stop if one does, even if it is killed.
    """
    context = multiprocessing.get_context("spawn")
    pipes, workers = [], []
    try:
        for _ in range(count):
            ours, theirs = context.Pipe()
            worker = context.Process(target=_serve, args=(load, app_for, listener, theirs))
            with theirs:
                worker.start()
            pipes.append(ours)
            workers.append(worker)
        try:
            names = {pipe.recv() for pipe in pipes}
        except EOFError:
            raise RedraftError("a worker failed to start. Its error is above.") from None
        if names - {service.name}:
            raise RedraftError("the target changed while the workers were starting. Run the command again.")
        yield pipes
    finally:
        for pipe in pipes:
            pipe.close()
        for worker in workers:
            worker.join()
    if status := next((worker.exitcode for worker in workers if worker.exitcode not in (0, -signal.SIGTERM)), None):
        raise RedraftError(f"a worker ended with status {status}, so the server has stopped.")


def _serve(load: Loader, app_for: AppFactory, listener: socket.socket, pipe: Connection) -> None:
    with suppress(KeyboardInterrupt, BrokenPipeError):  # The server was stopped while this worker was starting.
        service = load()
        pipe.send(service.name)
        run_until_stopped(app_for(service), listener, [pipe])
