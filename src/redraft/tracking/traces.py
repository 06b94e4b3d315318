"""Test rows as MLflow traces: a span for each draft, critique and refine, and the metric's assessments.

They are built from the stored trajectories, apart from MLflow's global tracer, which may be the caller's. So the
spans' times show their order and not their length.
"""

import json
import secrets
import time
from collections.abc import Iterator
from typing import Any

from redraft.core.text import describe
from redraft.evaluation.report import Report, RowResult
from redraft.tracking.metrics import key_of
from redraft.variants.variant import Variant

MOST_TRACES = 500
PREVIEW_CHARACTERS = 1000
Step = tuple[str, dict[str, Any], dict[str, Any]]


def log_traces(mlflow: Any, experiment: str, run_id: str, model_id: str, variant: Variant, report: Report) -> None:
    from mlflow.entities import TraceData, TraceInfo, TraceLocation, TraceState
    from mlflow.tracing.client import TracingClient

    tracing = TracingClient(mlflow.tracking_uri)
    # The UI lists the latest first, and that should be the first row.
    for row in reversed(report.scored[:MOST_TRACES]):
        trace_id, now = f"tr-{secrets.token_hex(16)}", time.time_ns()
        tokens = {"input_tokens": row.usage.input_tokens, "output_tokens": row.usage.output_tokens}
        info = TraceInfo(
            trace_id=trace_id,
            trace_location=TraceLocation.from_experiment_id(experiment),
            request_time=now // 10**6,
            execution_duration=0,
            state=TraceState.ERROR if row.status == "error" else TraceState.OK,
            request_preview=describe(row.inputs, row.inputs)[:PREVIEW_CHARACTERS],
            response_preview=(row.output or row.error or "")[:PREVIEW_CHARACTERS],
            trace_metadata={
                "mlflow.sourceRun": run_id,
                "mlflow.modelId": model_id,
                "mlflow.trace_schema.version": "3",
                "mlflow.traceInputs": _json(row.inputs)[:PREVIEW_CHARACTERS],
                "mlflow.traceOutputs": _json(row.output)[:PREVIEW_CHARACTERS],
                "mlflow.trace.tokenUsage": _json({**tokens, "total_tokens": row.usage.tokens}),
            },
            tags={"mlflow.traceName": variant.method, "variant": variant.id},
            assessments=list(_assessments(trace_id, row)),
        )
        spans = _spans(trace_id, now, (variant.method, row.inputs, {"output": row.output}), list(_steps(row)))
        tracing._upload_trace_data(tracing.start_trace(info), TraceData(spans))


def _assessments(trace_id: str, row: RowResult) -> Iterator[Any]:
    from mlflow.entities import AssessmentSource, Feedback

    values = {"score": row.score or 0.0, **{f"part_{key_of(name)}": value for name, value in row.parts.items()}}
    if row.attempt_scores:
        values["gain_over_draft"] = (row.score or 0.0) - row.attempt_scores[0]
    for name, value in values.items():
        reason = (row.feedback or row.error) if name == "score" else None
        yield Feedback(
            name, round(value, 4), source=AssessmentSource("CODE", "metric"), trace_id=trace_id, rationale=reason
        )


def _steps(row: RowResult) -> Iterator[Step]:
    attempts = row.trajectory.attempts if row.trajectory else ()
    for attempt, score in zip(attempts, row.attempt_scores, strict=False):
        written = {"output": attempt.text, "score": score}
        if attempt.parent is None:
            yield "draft", row.inputs, written
        else:
            parent = attempts[attempt.parent]
            yield "refine", {"draft": parent.text, "feedback": parent.feedback}, written
        if attempt.critique:
            yield "critique", {"draft": attempt.text}, attempt.critique.model_dump(exclude_defaults=True)


def _spans(trace_id: str, start: int, root: Step, steps: list[Step]) -> list[Any]:
    from mlflow.entities import Span

    root_id = secrets.token_hex(8)
    return [
        Span.from_dict(
            {
                "trace_id": trace_id,
                "span_id": secrets.token_hex(8) if position else root_id,
                "parent_span_id": root_id if position else None,
                "name": name,
                "start_time_unix_nano": start + 1000 * position,
                "end_time_unix_nano": start + 1000 * (1 + (position or len(steps))),
                "status": {"code": "STATUS_CODE_OK"},
                "attributes": {
                    "mlflow.traceRequestId": _json(trace_id),
                    "mlflow.spanType": _json("LLM" if position else "CHAIN"),
                    "mlflow.spanInputs": _json(inputs),
                    "mlflow.spanOutputs": _json(outputs),
                },
            }
        )
        for position, (name, inputs, outputs) in enumerate([root, *steps])
    ]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
