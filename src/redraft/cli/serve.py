"""`serve`."""

import os
from contextlib import nullcontext
from typing import Annotated

from typer import Option

from redraft.cli import options
from redraft.cli.terminal import say


def serve(
    target: options.Target,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8321,
    host: Annotated[str, Option(help="Any address but loopback needs a key in REDRAFT_SERVE_KEY.")] = "127.0.0.1",
    max_bytes: Annotated[int, Option(min=1, help="The largest request.")] = 1_000_000,
    max_requests: Annotated[int, Option(min=1, help="Requests at a time. More are answered with 429.")] = 256,
    track: Annotated[bool, Option(help="Log each request's trace to MLflow.")] = True,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    method: options.Method = None,
    given: options.Set = None,
    rounds: options.Rounds = None,
    feedback: options.Feedback = None,
    reply_tokens: options.ReplyTokens = None,
    price: options.Price = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Answer OpenAI's clients on /v1/chat/completions and /v1/responses, and trace each request to MLflow."""
    from redraft.jobs.targets import fetch_weights, open_target
    from redraft.server.app import KEY_VARIABLE, create_app
    from redraft.server.listen import listen, run_until_stopped, url_of
    from redraft.server.service import Service
    from redraft.server.trace_queue import TraceQueue

    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    with listen(host, port, has_key=key is not None) as listener:
        opened = open_target(target, trust_code=trust_code)
        # No journal: a service would fill the disk with it.
        model_options = options.model_options(model, api_base, True, price)
        settings = options.settings(method, given, rounds, feedback)
        program = opened.program(model_options, method, reply_tokens=reply_tokens, **settings)
        fetch_weights(program)
        variant = opened.as_run(program)
        with TraceQueue(variant) if track else nullcontext() as traces:
            service = Service(f"{variant.task.name}/{variant.id}", opened.task, program, traces)
            say(f"Serving {service.name} at {url_of(listener)}")
            form = "Its input is the conversation" if len(service.inputs) == 1 else "Its inputs are a JSON object"
            say(f"{form}: {', '.join(service.inputs)}. Stop with Ctrl-C.", "dim")
            run_until_stopped(create_app(service, key=key, max_bytes=max_bytes, max_requests=max_requests), listener)
