"""Recorded runs as MLflow traces: test rows with the metric's assessments, and served calls."""

import contextvars
import json
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from redraft.core.spans import Span
from redraft.core.threads import in_order
from redraft.core.trajectory import Trajectory
from redraft.core.usage import Spend
from redraft.evaluation.report import Report, RowResult
from redraft.tracking.experiments import TASK_TAG, experiment_id
from redraft.tracking.metrics import key_of
from redraft.tracking.recorder import key_of_inputs, plain
from redraft.tracking.store import reaching, threads_for, uses_own_store
from redraft.variants.variant import Variant

MOST_TRACES = 500
SPAN_TYPES = {"module": "CHAIN", "step": "TASK", "model": "CHAT_MODEL"}
_tracer_lock = threading.Lock()
_tracer_uri: str | None = None


def new_trace_id() -> str:
    return f"tr-{secrets.token_hex(16)}"


@dataclass(frozen=True)
class Call:
    """One call of a variant. `root` is from `recorder.recording`. One that failed has an `error`, and no trajectory."""

    root: Span
    inputs: Mapping[str, Any]
    trajectory: Trajectory | None
    error: str | None = None
    trace_id: str = field(default_factory=new_trace_id)


def log_calls(variant: Variant, calls: Sequence[Call]) -> None:
    """Logs served calls, each under its `trace_id`. It blocks, and raises `RedraftError` if MLflow can't be reached."""
    with reaching() as mlflow:
        _send(mlflow, experiment_id(mlflow, variant.task.name), variant, calls, {})


def log_test_rows(
    mlflow: Any,
    run_id: str,
    model_id: str,
    variant: Variant,
    report: Report,
    spans: Mapping[str, Span],
    draft: Report | None = None,
) -> None:
    """`spans` are from `recorder.recording_calls_of`. A row's gain is over `draft`, or else over its first attempt."""
    run = mlflow.get_run(run_id).info
    rows = report.scored[:MOST_TRACES]
    roots = [spans.get(key_of_inputs(row.inputs)) or _untimed(row, run.start_time * 10**6) for row in rows]
    calls = [Call(root, row.inputs, row.trajectory, row.error) for root, row in zip(roots, rows, strict=True)]
    sent = _send(mlflow, run.experiment_id, variant, calls, {"mlflow.sourceRun": run_id, "mlflow.modelId": model_id})
    before = {row.key: row.attempt_scores[0] for row in rows if row.attempt_scores}
    if draft is not None:
        before = {row.key: row.score or 0.0 for row in draft.scored}
    scored = [(call.trace_id, row) for call, row in zip(calls, rows, strict=True) if call.trace_id in sent]
    list(in_order(lambda pair: _assess(*pair, before.get(pair[1].key)), scored, threads_for(mlflow)))


def _assess(trace_id: str, row: RowResult, draft_score: float | None) -> None:
    from mlflow import log_feedback
    from mlflow.entities import AssessmentSource

    values = {"score": row.score or 0.0, **{f"part_{key_of(name)}": value for name, value in row.parts.items()}}
    if draft_score is not None:
        values["gain_over_draft"] = (row.score or 0.0) - draft_score
    source = AssessmentSource("CODE", "metric")
    for name, value in values.items():
        reason = (row.feedback or row.error) if name == "score" else None
        log_feedback(trace_id=trace_id, name=name, value=round(value, 4), source=source, rationale=reason)
    # MLflow's comparison says which run is better only of a pass or a fail.
    log_feedback(trace_id=trace_id, name="full_score", value=row.score == 1, source=source)


def _untimed(row: RowResult, now: int) -> Span:
    """The steps of a row that was not recorded, as its trajectory tells them."""
    root = Span(name="", start=now, end=now)

    def add(step: str, inputs: Any, outputs: Any) -> None:
        at = now + 1000 * len(root.children)  # The UI sorts spans by their start.
        root.children.append(Span(name=step, kind="step", start=at, end=at, inputs=inputs, outputs=outputs))
        root.end = at

    attempts = row.trajectory.attempts if row.trajectory else ()
    for attempt in attempts:
        if attempt.parent is None:
            add("draft", plain(row.inputs), attempt.text)
        else:
            parent = attempts[attempt.parent]
            add("refine", {"draft": parent.text, "feedback": parent.feedback}, attempt.text)
        if attempt.critique:
            add("critique", {"draft": attempt.text}, attempt.critique.model_dump(exclude_defaults=True))
    return root


def _send(mlflow: Any, experiment: str, variant: Variant, calls: Sequence[Call], metadata: dict[str, str]) -> set[str]:
    """Returns the ids of the traces sent. A caller who has turned tracing off, or samples it, gets fewer."""
    from mlflow.tracing import context

    def send(tracer: Any, call: Call) -> bool:
        tags = {TASK_TAG: variant.task.name, "variant": variant.id}
        tags |= {"stop_reason": call.trajectory.stop_reason} if call.trajectory else {}
        with context(metadata=metadata, tags=tags):
            return _send_trace(mlflow, tracer, experiment, variant.method, call)

    with _tracer(mlflow.tracking_uri) as tracer:
        # An empty context, so that a span of the caller's that is open does not adopt these.
        return {call.trace_id for call in calls if contextvars.Context().run(send, tracer, call)}


def _send_trace(mlflow: Any, tracer: Any, experiment: str, name: str, call: Call) -> bool:
    from mlflow.tracing.constant import SpanAttributeKey

    # MLflow's own functions choose the trace's id, so the root is an OpenTelemetry span.
    tracer.id_generator = _ChosenId(call.trace_id)
    where = {SpanAttributeKey.EXPERIMENT_ID: json.dumps(experiment)}
    root = tracer.start_span(name, attributes=where, start_time=call.root.start)
    if not root.is_recording():
        return False
    trace_id = json.loads(root.attributes[SpanAttributeKey.REQUEST_ID])
    for child in call.root.children:
        _send_span(mlflow, trace_id, f"{root.get_span_context().span_id:016x}", child)
    attributes = {SpanAttributeKey.SPAN_TYPE: SPAN_TYPES["module"], SpanAttributeKey.INPUTS: plain(call.inputs)}
    if call.trajectory:
        attempts = [attempt.model_dump(mode="json", exclude_defaults=True) for attempt in call.trajectory.attempts]
        attributes |= {"attempts": attempts, "picked": call.trajectory.pick}
        # Only where its spans lack the count: MLflow adds to the root's any span that it stores before its parent.
        if _tokens_in(call.root) != call.trajectory.usage.tokens:
            attributes |= _usage(call.trajectory.usage)
    output = call.trajectory.output if call.trajectory else None
    mlflow.end_trace(trace_id, output, attributes, _status(call.error), call.root.end)
    return bool(trace_id == call.trace_id)


def _send_span(mlflow: Any, trace_id: str, parent_id: str, span: Span) -> None:
    from mlflow.tracing.constant import SpanAttributeKey

    attributes = {SpanAttributeKey.MODEL: span.name, "reused": span.reused, **_usage(span.spend)} if span.spend else {}
    live = mlflow.start_span(span.name, trace_id, parent_id, SPAN_TYPES[span.kind], span.inputs, attributes, span.start)
    for child in span.children:
        _send_span(mlflow, trace_id, live.span_id, child)
    live.end(span.outputs, status=_status(span.error), end_time_ns=span.end or span.start)


def _tokens_in(span: Span) -> int:
    return (span.spend.tokens if span.spend else 0) + sum(map(_tokens_in, span.children))


def _usage(spend: Spend) -> dict[str, Any]:
    from mlflow.tracing.constant import SpanAttributeKey

    tokens = {"input_tokens": spend.input_tokens, "output_tokens": spend.output_tokens, "total_tokens": spend.tokens}
    cost = {SpanAttributeKey.LLM_COST: {"total_cost": spend.cost}} if spend.cost else {}
    return {SpanAttributeKey.CHAT_USAGE: tokens, **cost}


def _status(error: str | None) -> Any:
    from mlflow.entities import SpanStatus, SpanStatusCode

    return SpanStatus(SpanStatusCode.ERROR, error) if error else SpanStatus(SpanStatusCode.OK)


@contextmanager
def _tracer(uri: str) -> Iterator[Any]:
    """A tracer that writes to `uri`. All that it was given has been sent when the block ends.

    A process has one MLflow tracer, which stays with the store that was current at its first use. So it is reset
    when the store has changed, and on both sides of a use of redraft's own store, which the caller never chose.
    """
    from mlflow import flush_trace_async_logging, tracing

    global _tracer_uri
    with _tracer_lock:
        borrowed = uses_own_store()
        if borrowed or _tracer_uri not in (None, uri):
            tracing.reset()  # type: ignore[no-untyped-call]
        try:
            yield tracing.get_bridged_tracer_provider().get_tracer("redraft")
        finally:
            flush_trace_async_logging(terminate=borrowed)
            _tracer_uri = None if borrowed else uri
            if borrowed:
                tracing.reset()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _ChosenId:
    """An OpenTelemetry id generator for one trace."""

    trace_id: str

    def generate_trace_id(self) -> int:
        return int(self.trace_id.removeprefix("tr-"), 16)

    def generate_span_id(self) -> int:
        return secrets.randbits(64) or 1

    def is_trace_id_random(self) -> bool:
        return True
