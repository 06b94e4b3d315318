"""What people said of a task's traces in MLflow."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from redraft.core.text import as_text
from redraft.core.threads import in_order
from redraft.core.value import Row, Value
from redraft.tasks.from_mlflow import VERDICTS
from redraft.tracking.experiments import TASK_TAG, experiment_name, experiments_to_search
from redraft.tracking.store import every_page, threads_for

TRACES_PER_PAGE = 500
_THUMBS = {**VERDICTS, "up": True, "down": False, "good": True, "bad": False, "👍": True, "👎": False}


class Rating(Value):
    """One person's answer to one `question`, the assessment's name. A comment alone has neither that nor a `value`."""

    trace_id: str
    variant: str
    inputs: Row
    output: str
    rater: str
    question: str | None
    value: bool | int | float | None
    comment: str
    of_test_row: bool


def ratings_of(mlflow: Any, task: str) -> list[Rating]:
    """Oldest trace first."""
    rated = [info for info in _traces_of(mlflow, task) if any(map(_is_a_persons, info.assessments))]
    rated.sort(key=lambda info: (info.request_time, info.trace_id))
    traces = in_order(lambda info: mlflow.get_trace(info.trace_id, display=False), rated, threads_for(mlflow))
    return [rating for trace in traces for rating in _ratings_in(trace)]


def _traces_of(mlflow: Any, task: str) -> Iterator[Any]:
    """Early releases did not tag a trace with its task, and logged it in the experiment of the task's name."""
    own = experiment_name(mlflow.tracking_uri, task)
    for experiment, name in experiments_to_search(mlflow).items():
        # A task's name holds no quote.
        wanted = None if name in (own, task) else f"tags.`{TASK_TAG}` = '{task}'"
        search = partial(mlflow.search_traces, None, wanted, TRACES_PER_PAGE, include_spans=False)
        for trace in every_page(partial(search, locations=[experiment])):
            if "variant" in trace.info.tags and trace.info.tags.get(TASK_TAG, name) == task:
                yield trace.info


def _is_a_persons(assessment: Any) -> bool:
    """`mlflow.log_feedback` without a source, as an app would pass on its user's thumb, says CODE and "default"."""
    source = assessment.source
    passed_on = (source.source_type, source.source_id) == ("CODE", "default") and not assessment.run_id
    stands = assessment.valid is not False and assessment.feedback and assessment.feedback.value is not None
    return bool(stands and (source.source_type == "HUMAN" or passed_on))


def _ratings_in(trace: Any) -> Iterator[Rating]:
    root = next((span for span in trace.data.spans if span.parent_id is None), None)
    if root is None or (output := _output_of(root)) is None:
        return
    by_rater = defaultdict(list)
    for assessment in sorted(filter(_is_a_persons, trace.info.assessments), key=lambda one: one.create_time_ms):
        # Feedback on a child span is about a draft or a critique, and not about the output.
        if not assessment.span_id or assessment.span_id == root.span_id:
            by_rater[assessment.source.source_id].append(assessment)
    of_trace = {
        "trace_id": trace.info.trace_id,
        "variant": trace.info.tags["variant"],
        "inputs": root.inputs,
        "output": as_text(output),
        "of_test_row": "mlflow.sourceRun" in trace.info.trace_metadata,
    }
    for rater, assessments in by_rater.items():
        # A person's last word on each question counts. Free text is a comment on all their answers.
        answers = {one.name: one for one in assessments if _mark(one.feedback.value) is not None}
        remarks = [as_text(one.feedback.value) for one in assessments if _mark(one.feedback.value) is None]
        for question, answer in answers.items():
            comment = "\n".join(filter(None, [answer.rationale, *remarks]))
            value = _mark(answer.feedback.value)
            yield Rating(**of_trace, rater=rater, question=question, value=value, comment=comment)
        if not answers:
            yield Rating(**of_trace, rater=rater, question=None, value=None, comment="\n".join(remarks))


def _output_of(root: Any) -> Any:
    """The picked attempt's text. MLflow gives back a span's output parsed, if that text is JSON."""
    if isinstance(picked := root.get_attribute("picked"), int):
        return root.get_attribute("attempts")[picked]["text"]
    return root.outputs.get("output") if isinstance(root.outputs, dict) else root.outputs  # From early releases.


def _mark(value: Any) -> bool | int | float | None:
    if isinstance(value, str):
        text = value.strip().lower()
        return int(text) if text.isdecimal() and len(text) <= 3 else _THUMBS.get(text)
    if isinstance(value, float) and value.is_integer():
        return int(value)  # MLflow's server gives every number back as a float.
    return value if isinstance(value, bool | int | float) and value == value else None
