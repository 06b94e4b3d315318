"""Logs recorded runs as MLflow traces: a compile's test rows with their scores, and served requests.

Traces are written straight to the store, and not through MLflow's tracer. The tracer is shared by the whole process,
hides failures, and sends traces elsewhere when OpenTelemetry's variables are set.
"""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, Literal, Self

from redraft.core.spans import Span
from redraft.core.threads import in_order
from redraft.core.trajectory import Trajectory
from redraft.core.usage import Spend
from redraft.core.value import Row, Value
from redraft.evaluation.report import Report, RowResult
from redraft.tracking.experiments import TASK_TAG, is_databricks
from redraft.tracking.metrics import key_of
from redraft.tracking.recorder import key_of_inputs, plain
from redraft.tracking.store import threads_for, unless_refused
from redraft.variants.variant import Variant

MOST_TRACES = 500
SPAN_TYPES = {"module": "CHAIN", "step": "TASK", "model": "CHAT_MODEL"}


def new_trace_id() -> str:
    return f"tr-{secrets.token_hex(16)}"


class TraceRecord(Value):
    """One call of a variant, as plain data. `attributes` are the root span's, and `assessments` the metric's."""

    format: Literal[1] = 1
    id: str
    root: Span
    tags: dict[str, str]
    attributes: Row = {}
    metadata: dict[str, str] = {}
    assessments: tuple[Row, ...] = ()

    @classmethod
    def of(
        cls,
        variant: Variant,
        root: Span,
        inputs: Mapping[str, Any],
        trajectory: Trajectory | None,
        error: str | None = None,
        trace_id: str | None = None,
    ) -> Self:
        """`root` comes from `recorder.recording`. A call that failed has an `error` and no trajectory."""
        tags, attributes, output = {TASK_TAG: variant.task.name, "variant": variant.id}, {}, None
        if trajectory:
            tags["stop_reason"], output = trajectory.stop_reason, trajectory.output
            attempts = [attempt.model_dump(mode="json", exclude_defaults=True) for attempt in trajectory.attempts]
            attributes = {"attempts": attempts, "picked": trajectory.pick}
            # MLflow adds up the spans' tokens, so the root has a count only if the spans are incomplete.
            if _tokens_in(root) != trajectory.usage.tokens:
                attributes |= _usage(trajectory.usage)
        root = root.model_copy(
            update={"name": variant.method, "inputs": plain(inputs), "outputs": output, "error": error}
        )
        return cls(id=trace_id or new_trace_id(), root=root, tags=tags, attributes=attributes)


def log_traces(mlflow: Any, experiment: str, records: Sequence[TraceRecord]) -> None:
    """Return once the store has every trace, or raise. Sending a trace again makes no second copy."""
    from mlflow.exceptions import MlflowException
    from mlflow.tracing.client import TracingClient

    client = TracingClient(mlflow.tracking_uri)
    traces = [_as_mlflow_trace(experiment, record) for record in records]
    # As in MLflow's own exporter, spans that the database does not take are uploaded as an artifact below.
    if not is_databricks(mlflow.tracking_uri):
        with suppress(MlflowException, NotImplementedError):
            client.log_spans(experiment, [span for trace in traces for span in trace.data.spans])
    for trace in traces:
        stored = client.start_trace(trace.info)
        if stored.tags.get("mlflow.trace.spansLocation") != "TRACKING_STORE":
            client._upload_trace_data(stored, trace.data)


def log_test_rows(
    mlflow: Any,
    run_id: str,
    model_id: str,
    variant: Variant,
    report: Report,
    spans: Mapping[str, Span],
    draft: Report | None = None,
) -> None:
    """Log a trace for each test row. A row's gain is measured against `draft`, or else against its first attempt."""
    run = mlflow.get_run(run_id).info
    draft_scores = {row.key: row.attempt_scores[0] for row in report.scored if row.attempt_scores}
    if draft is not None:
        draft_scores = {row.key: row.score or 0.0 for row in draft.scored}
    metadata = {"mlflow.sourceRun": run_id, "mlflow.modelId": model_id}

    def log(row: RowResult) -> None:
        root = spans.get(key_of_inputs(row.inputs)) or _untimed(row, run.start_time * 10**6)
        record = TraceRecord.of(variant, root, row.inputs, row.trajectory, row.error)
        record = record.but(metadata=metadata, assessments=_assessments(row, draft_scores.get(row.key)))
        with unless_refused("a test row's trace"):
            log_traces(mlflow, run.experiment_id, [record])

    list(in_order(log, report.scored[:MOST_TRACES], threads_for(mlflow)))


def _assessments(row: RowResult, draft_score: float | None) -> list[Row]:
    score = row.score or 0.0
    values = {f"part_{key_of(name)}": value for name, value in row.parts.items()}
    if draft_score is not None:
        values["gain_over_draft"] = score - draft_score
    return [
        {"name": "score", "value": round(score, 4), "rationale": row.feedback or row.error},
        *({"name": name, "value": round(value, 4)} for name, value in values.items()),
        # MLflow's comparison of runs only says which is better for a pass or a fail.
        {"name": "full_score", "value": score == 1},
    ]


def _untimed(row: RowResult, now: int) -> Span:
    """Rebuild the spans of a row that was not recorded from its trajectory."""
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


def _as_mlflow_trace(experiment: str, record: TraceRecord) -> Any:
    from mlflow.entities import AssessmentSource, Feedback, Trace, TraceData, TraceInfo, TraceLocation, TraceState
    from mlflow.tracing.utils import add_size_stats_to_trace_metadata, aggregate_usage_from_spans
    from mlflow.tracing.utils.truncation import set_request_response_preview

    root, metric = record.root, AssessmentSource("CODE", "metric")
    data = TraceData(list(_as_mlflow_spans(record.id, root, record.attributes, None, count(1))))
    metadata = {"mlflow.trace_schema.version": "3", **record.metadata}
    if usage := aggregate_usage_from_spans(data.spans):  # type: ignore[arg-type]
        metadata["mlflow.trace.tokenUsage"] = json.dumps(usage)
    info = TraceInfo(
        trace_id=record.id,
        trace_location=TraceLocation.from_experiment_id(experiment),
        request_time=root.start // 10**6,
        execution_duration=((root.end or root.start) - root.start) // 10**6,
        state=TraceState.ERROR if root.error else TraceState.OK,
        trace_metadata=metadata,
        tags={"mlflow.traceName": root.name, **record.tags},
        assessments=[Feedback(**fields, source=metric, trace_id=record.id) for fields in record.assessments],
    )
    set_request_response_preview(info, data)
    add_size_stats_to_trace_metadata(trace := Trace(info, data))
    return trace


def _as_mlflow_spans(trace_id: str, span: Span, extra: Row, parent_id: str | None, ids: Iterator[int]) -> Iterator[Any]:
    """Yield the span and its descendants. They are numbered in order, so a second try gives them the same ids."""
    from mlflow import entities

    span_id = f"{trace_id[-8:]}{next(ids):08x}"
    attributes = {"mlflow.traceRequestId": trace_id, "mlflow.spanType": SPAN_TYPES[span.kind], **extra}
    attributes |= {"mlflow.spanInputs": span.inputs, "mlflow.spanOutputs": span.outputs}
    if span.spend:
        attributes |= {"mlflow.llm.model": span.name, "reused": span.reused, **_usage(span.spend)}
    encoded = {key: json.dumps(value, ensure_ascii=False) for key, value in attributes.items() if value is not None}
    yield entities.Span.from_dict(
        {
            "trace_id": trace_id,
            "span_id": span_id,
            "parent_span_id": parent_id,
            "name": span.name,
            "start_time_unix_nano": span.start,
            "end_time_unix_nano": span.end or span.start,
            "status": {"code": "ERROR", "message": span.error} if span.error else {"code": "OK"},
            "attributes": encoded,
        }
    )
    for child in span.children:
        yield from _as_mlflow_spans(trace_id, child, {}, span_id, ids)


def _tokens_in(span: Span) -> int:
    return (span.spend.tokens if span.spend else 0) + sum(map(_tokens_in, span.children))


def _usage(spend: Spend) -> Row:
    tokens = {"input_tokens": spend.input_tokens, "output_tokens": spend.output_tokens, "total_tokens": spend.tokens}
    return {"mlflow.chat.tokenUsage": tokens, **({"mlflow.llm.cost": {"total_cost": spend.cost}} if spend.cost else {})}
