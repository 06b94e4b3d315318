"""`serve`."""

import os
from contextlib import nullcontext
from functools import partial
from typing import Annotated

from typer import Option

from redraft.cli import options
from redraft.cli.terminal import say


def serve(
    target: options.Target,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8321,
    host: Annotated[str, Option(help="Any address but loopback needs a key in REDRAFT_SERVE_KEY.")] = "127.0.0.1",
    workers: Annotated[int, Option(min=1, help="Server processes. Each uses one core.")] = 1,
    max_bytes: Annotated[int, Option(min=1, help="The largest request.")] = 1_000_000,
    max_requests: Annotated[int, Option(min=1, help="Requests at a time in each worker. More get a 429.")] = 256,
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
    from redraft.server.app import KEY_VARIABLE, create_app
    from redraft.server.listen import listen, run_until_stopped, url_of
    from redraft.server.service import load_service
    from redraft.server.workers import other_workers

    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    # No journal: a service would fill the disk with it.
    models = options.model_options(model, api_base, True, price)
    settings = {"method": method, "reply_tokens": reply_tokens, **options.settings(method, given, rounds, feedback)}
    load = partial(load_service, target, models, settings, trust_code=trust_code, track=track)
    app_for = partial(create_app, key=key, max_bytes=max_bytes, max_requests=max_requests)
    with listen(host, port, has_key=key is not None) as listener:
        service = load()
        with service.traces or nullcontext(), other_workers(workers - 1, load, app_for, service, listener) as peers:
            say(f"Serving {service.name} at {url_of(listener)}")
            form = "Its input is the conversation" if len(service.inputs) == 1 else "Its inputs are a JSON object"
            say(f"{form}: {', '.join(service.inputs)}. Stop with Ctrl-C.", "dim")
            run_until_stopped(app_for(service), listener, peers)
