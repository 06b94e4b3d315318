"""A real chat-completions server on loopback, which answers from a function."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from support.engine import CutOff
from support.writer import writer


class Fault(NamedTuple):
    """An HTTP error. Status 0 drops the connection."""

    status: int
    message: str = "something went wrong"
    retry_after: str | None = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.keys.add(self.headers.get("Authorization"))
        reply = self.server.script(body["messages"]) if self.path == "/v1/chat/completions" else Fault(404)
        if not isinstance(reply, Fault):
            answer = completion(body, reply)
            self.server.billed.append((body["model"], answer["usage"]))
            self.answer(200, answer)
        elif reply.status:
            self.answer(reply.status, {"error": {"message": reply.message}}, reply.retry_after)
        else:
            self.close_connection = True

    def answer(self, status, payload, retry_after=None):
        content = json.dumps(payload).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 128
    handler = Handler

    def __init__(self, script=writer):
        super().__init__(("127.0.0.1", 0), self.handler)
        self.script, self.bodies, self.keys = script, [], set()
        # The model and the usage of each call that was answered.
        self.billed = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--model", "scripted", "--api-base", self.url]
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    @property
    def requests(self):
        return [body["messages"] for body in self.bodies]

    def handle_error(self, request, client_address):
        """A killed client is part of some tests."""

    def stop(self):
        self.shutdown()
        self.server_close()


def completion(body, reply):
    finish = "length" if isinstance(reply, CutOff) else "stop"
    prompt_tokens = sum(len(message["content"].split()) for message in body["messages"])
    completion_tokens = len(reply.split())
    total = prompt_tokens + completion_tokens
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": body["model"],
        "choices": [{"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": reply}}],
        "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": total},
    }
