"""MLflow's `judge.align` on a redraft model, as a peer for `align`.

It runs with MLflow's GEPA optimizer. The default one, MemAlign, needs litellm and an embedding model, and under
DSPy 3.5 its call for guidelines fails. MLflow's judges only speak HTTP, so the model is served on loopback. Its calls
go through the journal like ours.
"""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tempfile import TemporaryDirectory
from typing import Any

import dspy
import mlflow
from dspy import lm15
from dspy.adapters import Prompt
from mlflow.entities import AssessmentSource
from mlflow.exceptions import MlflowException
from mlflow.genai.judges import make_judge
from mlflow.genai.judges.optimizers import GEPAAlignmentOptimizer

from redraft import Task
from redraft.alignment.ratings import Ratings
from redraft.core.errors import BadReplyError, ContextOverflowError, RedraftError
from redraft.core.threads import in_order
from redraft.metrics.aligned import DEFAULT_RUBRIC, Rating
from redraft.models.context import using
from redraft.models.dspy_internals import build_request
from redraft.models.meter import Meter
from redraft.models.metered import MeteredLM

NAME = "quality"
REPLY_TOKENS = 400


class Handler(BaseHTTPRequestHandler):
    server: "Bridge"

    def do_POST(self) -> None:
        text = self.server.reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        answer = {"id": "1", "object": "chat.completion", "created": 0, "model": NAME, "choices": [choice]}
        content = json.dumps(answer | {"usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args: Any) -> None:
        pass


class Bridge(ThreadingHTTPServer):
    """Chat completions from a model. MLflow would score a failed call as a wrong verdict, so `failure` keeps it."""

    def __init__(self, model: MeteredLM, meter: Meter) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.model, self.meter = model, meter
        self.failure: RedraftError | None = None
        self.url = f"http://127.0.0.1:{self.server_port}/v1/chat/completions"

    def reply(self, body: dict[str, Any]) -> str:
        system, user = (message["content"] for message in body["messages"])
        options = self.model.options(0, REPLY_TOKENS, body["response_format"]["json_schema"]["schema"])
        request = build_request(self.model, Prompt(system=system, messages=[lm15.Message.user(user)]), options)
        try:
            with using(meter=self.meter):
                return "" if self.failure else self.model(request).text or ""
        except (BadReplyError, ContextOverflowError):
            return ""
        except RedraftError as error:
            self.failure = error
            return ""


@contextmanager
def serving(model: MeteredLM, meter: Meter) -> Iterator[str]:
    with Bridge(model, meter) as bridge:
        threading.Thread(target=bridge.serve_forever, daemon=True).start()
        try:
            yield bridge.url
        finally:
            bridge.shutdown()
            if bridge.failure:
                raise bridge.failure


def aligned_verdicts(
    task: Task, ratings: Ratings, model: MeteredLM, meter: Meter, search_calls: int | None
) -> list[list[float | None]]:
    """The aligned judge's verdict on each test text. With no `search_calls`, the search has MLflow's own budget."""

    class Optimizer(GEPAAlignmentOptimizer):
        def _dspy_optimize(self, *args: Any) -> Any:
            # MLflow takes the reflection model by a provider's name alone.
            with dspy.context(lm=model):
                return super()._dspy_optimize(*args)

    def verdict(rating: Rating) -> float | None:
        try:
            value = judge(inputs=rating.inputs, outputs=rating.output).value
        except MlflowException:
            return None
        return float(value) if isinstance(value, bool) else None

    os.environ["OPENAI_API_KEY"] = os.environ.get("OPENAI_API_KEY") or "none"  # MLflow insists on one.
    instructions = (
        f"The task: {task.definition.brief} A good text meets this: {DEFAULT_RUBRIC[NAME]} "
        "Is the text in {{ outputs }} good, for the request in {{ inputs }}?"
    )
    with serving(model, meter) as url, TemporaryDirectory() as folder:
        mlflow.set_tracking_uri(f"sqlite:///{folder}/traces.db")
        traces = [_trace(rating) for pair in (*ratings.train, *ratings.dev) for rating in pair]
        untuned = make_judge(NAME, instructions, f"openai:/{NAME}", feedback_value_type=bool, base_url=url)
        judge = untuned.align(traces, Optimizer(f"openai:/{NAME}", search_calls, {"num_threads": meter.threads}))
        return list(in_order(lambda pair: [verdict(rating) for rating in pair], ratings.test, meter.threads))


def _trace(rating: Rating) -> Any:
    with mlflow.start_span(NAME) as span:
        span.set_inputs(rating.inputs)
        span.set_outputs(rating.output)
    mlflow.flush_trace_async_logging()
    mlflow.log_feedback(trace_id=span.trace_id, name=NAME, value=bool(rating.value), source=AssessmentSource("HUMAN"))
    return mlflow.get_trace(span.trace_id)
