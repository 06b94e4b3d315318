"""Reports each round as a status message when a program runs under `dspy.streamify`."""

import dspy
import greenback
from dspy.streaming import StatusMessage

from redraft.core.attempt import Attempt
from redraft.models.dspy_internals import sync_send_to_stream
from redraft.programs.tree import Watch


def streaming(watch: Watch | None) -> Watch | None:
    """Return `watch`, extended to send a message for each attempt and critique if the call is being streamed."""
    if (stream := dspy.settings.send_stream) is None:
        return watch
    sent: set[str] = set()

    def report(index: int, attempt: Attempt) -> None:
        said = [f"Attempt {index + 1}: {attempt.text}"]
        said += [f"Checks on attempt {index + 1}: {attempt.score.feedback}"] if attempt.score and attempt.failed else []
        said += [f"Critique of attempt {index + 1}: {attempt.critique}"] if attempt.critique else []
        for message in [message for message in said if message not in sent]:
            sent.add(message)
            if greenback.has_portal():
                greenback.await_(stream.send(StatusMessage(message)))
            else:
                sync_send_to_stream(stream, StatusMessage(message))
        if watch:
            watch(index, attempt)

    return report
