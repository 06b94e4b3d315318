"""The routes, and the guards in front of them."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from redraft.server.chat_completions import ChatRequest
from redraft.server.protocol import HEARTBEAT, Answer, ApiError, ApiRequest, Reply
from redraft.server.responses import ResponsesRequest
from redraft.server.service import Service
from redraft.tracking.traces import new_trace_id

KEY_VARIABLE = "REDRAFT_SERVE_KEY"
HEARTBEAT_SECONDS = 5.0
# What nginx logs for a client that left. Nobody receives it.
CLIENT_LEFT = 499


def create_app(service: Service, *, key: str | None, max_bytes: int, max_requests: int) -> Starlette:
    api = _Api(service, key, max_bytes, max_requests)
    routes = [
        Route("/v1/chat/completions", partial(api.complete, ChatRequest), methods=["POST"]),
        Route("/v1/responses", partial(api.complete, ResponsesRequest), methods=["POST"]),
        Route("/v1/models", api.models),
        Route("/v1/models/{name:path}", api.model),
        Route("/health", api.health),
    ]
    handlers: dict[Any, Any] = {ApiError: _refuse, HTTPException: _no_route, ClientDisconnect: _client_left}
    return Starlette(routes=routes, exception_handlers=handlers)


class _Api:
    def __init__(self, service: Service, key: str | None, max_bytes: int, max_requests: int) -> None:
        self._service, self._key = service, key
        self._max_bytes, self._max_requests = max_bytes, max_requests
        self._running: set[asyncio.Task[Answer]] = set()
        self._model = {"id": service.name, "object": "model", "created": int(time.time()), "owned_by": "redraft"}

    async def health(self, request: Request) -> Response:
        return _json({"status": "ok"})

    async def models(self, request: Request) -> Response:
        self._admit(request)
        return _json({"object": "list", "data": [self._model]})

    async def model(self, request: Request) -> Response:
        self._admit(request)
        if request.path_params["name"] != self._service.name:
            raise ApiError(404, "model_not_found", f"This server has one model: {self._service.name}.", "model")
        return _json(self._model)

    async def complete(self, form: type[ApiRequest], request: Request) -> Response:
        self._admit(request)
        chat = form.read(await self._body(request))
        inputs = self._service.inputs_in(chat.turns())
        if len(self._running) >= self._max_requests:
            busy = f"The server is at its limit of {self._max_requests} requests at a time. Try again shortly."
            raise ApiError(429, "rate_limit_exceeded", busy)
        reply = chat.reply(new_trace_id(), self._service.name)
        headers = {"x-request-id": reply.id}

        run = asyncio.create_task(self._service.answer(inputs, reply.id))
        self._watch(run, request)
        # A stream opens late, so that an early failure still has its own status.
        await asyncio.wait([run], timeout=HEARTBEAT_SECONDS if chat.stream else None)
        if run.cancelled():
            raise ClientDisconnect
        if run.done() and isinstance(failure := run.exception(), ApiError):
            return _json(failure.body, failure.status, headers | failure.headers)
        if not chat.stream:
            return _json(reply.whole(run.result()), headers=headers)
        headers |= {"cache-control": "no-cache", "x-accel-buffering": "no"}
        return StreamingResponse(_events(reply, run), headers=headers, media_type="text/event-stream")

    def _watch(self, run: asyncio.Task[Answer], request: Request) -> None:
        """Counts the run while it lasts, and cancels it if its client leaves, so that no more calls are paid for."""
        self._running.add(run)
        run.add_done_callback(self._running.discard)
        # Once the body is read, the only message that can come is the disconnect.
        left = asyncio.ensure_future(request.receive())
        left.add_done_callback(lambda _: run.cancel())
        run.add_done_callback(lambda _: left.cancel())

    def _admit(self, request: Request) -> None:
        if self._key is None:
            # Any web page can post to loopback, and would spend the user's model. Browsers mark such posts.
            if "origin" in request.headers:
                raise ApiError(403, "browser_refused", f"A web page needs a key. Set {KEY_VARIABLE} on the server.")
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), self._key.encode()):
            raise ApiError(401, "invalid_api_key", "The key is missing or wrong. Send it as Authorization: Bearer KEY.")

    async def _body(self, request: Request) -> bytes:
        # Starlette's own limit answers in plain text, and not in OpenAI's form.
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._max_bytes:
                raise ApiError(413, "request_too_large", f"The request is over the limit of {self._max_bytes:,} bytes.")
        return bytes(body)


async def _events(reply: Reply, run: asyncio.Task[Answer]) -> AsyncIterator[str]:
    """The output comes in one piece, since any draft may yet be replaced until the loop ends."""
    yield reply.first_event()
    while not run.done():
        yield HEARTBEAT
        await asyncio.wait([run], timeout=HEARTBEAT_SECONDS)
    if run.cancelled():
        return
    try:
        yield "".join(reply.last_events(run.result()))
    except ApiError as failure:
        yield reply.error_event(failure)


def _json(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # In ASCII: an error may quote half of a character, which UTF-8 can't hold.
    return Response(json.dumps(body), status, headers, "application/json")


async def _refuse(request: Request, error: ApiError) -> Response:
    return _json(error.body, error.status)


async def _no_route(request: Request, error: HTTPException) -> Response:
    message = f"{request.method} {request.url.path} is not served here. Use POST /v1/chat/completions or /v1/responses."
    return _json(ApiError(error.status_code, "unknown_url", message).body, error.status_code, error.headers)


async def _client_left(request: Request, error: ClientDisconnect) -> Response:
    return Response(status_code=CLIENT_LEFT)
