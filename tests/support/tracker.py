"""A real `mlflow server` on a free loopback port, and a proxy that makes it misbehave."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADMIN = ("admin", "a-made-up-password")
BASIC_AUTH = """[mlflow]
default_permission = READ
database_uri = sqlite:///{folder}/auth.db
admin_username = {admin[0]}
admin_password = {admin[1]}
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
auth_cache_ttl_seconds = 600
"""


@contextmanager
def mlflow_server(folder, *, basic_auth=False):
    """Yields its address. Its store is `folder/mlflow.db`, and it serves the artifacts, so clients share no folder."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += [
        "--backend-store-uri",
        f"sqlite:///{folder}/mlflow.db",
        "--artifacts-destination",
        f"{folder}/artifacts",
    ]
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    if basic_auth:
        (folder / "auth.ini").write_text(BASIC_AUTH.format(folder=folder, admin=ADMIN))
        environment |= {"MLFLOW_AUTH_CONFIG_PATH": f"{folder}/auth.ini", "MLFLOW_FLASK_SERVER_SECRET_KEY": "made-up"}
        command += ["--app-name", "basic-auth"]
    log = folder / "server.log"
    with log.open("w") as stream:
        process = subprocess.Popen(command, stdout=stream, stderr=stream, env=environment, start_new_session=True)
    try:
        while "running on" not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class _Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, kind = self.server.fault(self.path), b"", "text/plain"
        if not status:
            with closing(HTTPConnection(self.server.tracker.removeprefix("http://"))) as tracker:
                tracker.request(self.command, self.path, body, dict(self.headers))
                reply = tracker.getresponse()
                status, content, kind = reply.status, reply.read(), reply.getheader("Content-Type", kind)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward  # noqa: N815

    def log_message(self, *args):
        pass


@contextmanager
def proxy_for(tracker):
    """Yields a server with a `url`. Its `fault(path)` may wait, or return a status to answer with instead."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forwarder) as proxy:
        proxy.tracker, proxy.url, proxy.fault = tracker, f"http://127.0.0.1:{proxy.server_port}", lambda path: None
        threading.Thread(target=proxy.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
