"""What a program sends under `dspy.streamify`: a status message for each round, and its result to the listeners."""

from typing import Any

import dspy
import greenback
from dspy.streaming import StatusMessage, StreamResponse

from redraft.core.attempt import Attempt
from redraft.core.text import as_text
from redraft.core.trajectory import Trajectory
from redraft.models.dspy_internals import sync_send_to_stream
from redraft.programs.tree import Watch


def streaming(watch: Watch | None) -> Watch | None:
    """Return `watch`, extended to send a message for each attempt and critique if the call is being streamed."""
    if dspy.settings.send_stream is None:
        return watch
    sent: set[str] = set()

    def report(index: int, attempt: Attempt) -> None:
        said = [f"Attempt {index + 1}: {attempt.text}"]
        said += [f"Checks on attempt {index + 1}: {attempt.score.feedback}"] if attempt.score and attempt.failed else []
        said += [f"Critique of attempt {index + 1}: {attempt.critique}"] if attempt.critique else []
        for message in [message for message in said if message not in sent]:
            sent.add(message)
            _send(StatusMessage(message))
        if watch:
            watch(index, attempt)

    return report


def predictors_to_listen_to(program: Any, drafter: dspy.Module) -> list[tuple[str, Any]]:
    """Return the predictors that DSPy may match a `StreamListener` with. No two may have an output of the same name.

    Several steps write the task's outputs, and any attempt may be replaced. So a stand-in has those fields.
    """
    outputs, others = dict.fromkeys(program.spec.outputs), []
    for name, predictor in drafter.named_predictors():
        if outputs.keys() & predictor.signature.output_fields.keys():
            outputs |= dict.fromkeys(predictor.signature.output_fields)
        else:
            others.append((f"drafter.{name}", predictor))
    stand_in = dspy.Predict(dspy.make_signature({name: (str, dspy.OutputField()) for name in outputs}))
    stand_in.stands_for = program
    return [("result", stand_in), *others]


def streamed_result(program: Any, trajectory: Trajectory) -> Trajectory:
    """Send each field of the result, in one piece, to the listener that waits for it."""
    for listener in dspy.settings.stream_listeners if dspy.settings.send_stream is not None else ():
        name = listener.signature_field_name
        if getattr(listener.predict, "stands_for", None) is program and trajectory.outputs.get(name) is not None:
            _send(StreamResponse(listener.predict_name, name, as_text(trajectory.outputs[name]), is_last_chunk=True))
    return trajectory


def _send(item: object) -> None:
    if greenback.has_portal():
        greenback.await_(dspy.settings.send_stream.send(item))
    else:
        sync_send_to_stream(dspy.settings.send_stream, item)
