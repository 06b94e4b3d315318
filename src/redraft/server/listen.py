"""The server's socket, and running an app on it until it is told to stop."""

import asyncio
import gc
import ipaddress
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.h11_impl import H11Protocol

from redraft.core.errors import InputError
from redraft.server.app import KEY_VARIABLE

BACKLOG = 2048
# Longer than clients and load balancers keep an idle connection, so that none is closed just as it is reused.
KEEP_ALIVE_SECONDS = 75
STALL_SECONDS = 30.0


class _Connection(H11Protocol):
    """Drops a client that stalls while it sends a request or reads a reply. uvicorn would wait for it forever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check_progress(None)

    def shutdown(self) -> None:
        """A request that is still being uploaded has cost nothing yet, so a stop does not wait for it."""
        if self._is_uploading():
            self.transport.abort()
        else:
            super().shutdown()

    def _is_uploading(self) -> bool:
        return self.cycle is not None and self.cycle.more_body

    def _check_progress(self, waiting_before: object) -> None:
        """Drop the connection if two checks in a row find the same request waiting for the client."""
        awaits_headers = (self.cycle is None or self.cycle.response_complete) and not self.timeout_keep_alive_task
        is_waiting = awaits_headers or self._is_uploading() or self.transport.get_write_buffer_size() > 0
        waiting = (self.cycle,) if is_waiting else None
        if waiting and waiting == waiting_before:
            self.transport.abort()
        else:
            self._next_check = self.loop.call_later(STALL_SECONDS, self._check_progress, waiting)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)


def listen(host: str, port: int, *, has_key: bool) -> socket.socket:
    """A listening socket. Port 0 takes any that is free."""
    try:
        # IPv4 first, where a name such as localhost has both kinds of address.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if not has_key and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"--host {host} lets other machines in. Set {KEY_VARIABLE} to the key that they must send."
            )
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise InputError(f"can't listen on {host}, port {port}: {error}. Check --host and --port.") from None
    # asyncio does this only for sockets that it made. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"


class Server(uvicorn.Server):
    """Runs an app. `peers` are pipes to the other workers: when one is closed, this server stops too."""

    def __init__(self, app: Starlette, peers: Sequence[Connection] = ()) -> None:
        options = uvicorn.Config(app, http=_Connection, ws="none", lifespan="off", log_level="warning")
        # asyncio accepts up to `backlog` connections in one go, which would give a whole burst to one worker.
        options.backlog, options.timeout_keep_alive = 1 if peers else BACKLOG, KEEP_ALIVE_SECONDS
        super().__init__(options)
        self._peers = peers

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(BACKLOG)

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or any(peer.poll() for peer in self._peers)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for peer in self._peers:
            peer.close()
        await super().shutdown(sockets)


def run_until_stopped(app: Starlette, listener: socket.socket, peers: Sequence[Connection]) -> None:
    """Returns after Ctrl-C or SIGTERM, once the requests in progress are answered."""
    # A full collection would stall every request while it walked all that has been imported.
    gc.freeze()
    # Each request holds hundreds of objects while it waits, which the default of 700 would walk again and again.
    gc.set_threshold(20_000)
    # uvicorn raises the signal again when it has stopped, and SIGTERM would then end the process at once.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        Server(app, peers).run([listener])
    signal.signal(signal.SIGTERM, handler)
