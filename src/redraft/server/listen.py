"""The server's socket, and running an app on it until it is told to stop."""

import gc
import ipaddress
import signal
import socket
from contextlib import suppress

import uvicorn
from starlette.applications import Starlette

from redraft.core.errors import InputError
from redraft.server.app import KEY_VARIABLE

BACKLOG = 2048
# Longer than clients and load balancers keep an idle connection, so that none is closed just as it is reused.
KEEP_ALIVE_SECONDS = 75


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
    options = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_keep_alive=KEEP_ALIVE_SECONDS)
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
