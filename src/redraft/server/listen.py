"""The server's socket, and running an app on it until it is told to stop."""

import asyncio
import gc
import ipaddress
import signal
import socket
from contextlib import suppress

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


def server_for(app: Starlette) -> uvicorn.Server:
    options = uvicorn.Config(
        app, http=_Connection, ws="none", lifespan="off", log_level="warning", timeout_keep_alive=KEEP_ALIVE_SECONDS
    )
    return uvicorn.Server(options)


def run_until_stopped(app: Starlette, listener: socket.socket) -> None:
    """Returns after Ctrl-C or SIGTERM, once the requests in progress are answered."""
    # A full collection would stall every request while it walked all that has been imported.
    gc.freeze()
    # uvicorn raises the signal again when it has stopped, and SIGTERM would then end the process at once.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        server_for(app).run([listener])
    signal.signal(signal.SIGTERM, handler)
