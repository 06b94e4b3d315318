"""Records a program's run as a tree of timed spans, by DSPy's callbacks. MLflow is not involved."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import dspy
import pydantic_core
from dspy.utils.callback import BaseCallback

from redraft.core.errors import RedraftError
from redraft.core.files import digest
from redraft.core.spans import OPEN_SPAN, Span

# What `dspy.Predict` takes beside its fields. A model holds a key.
_NOT_FIELDS = ("lm", "config", "signature", "demos")


@contextmanager
def recording(name: str) -> Iterator[Span]:
    """Yields the root span of whatever runs inside the block."""
    root = Span(name=name)
    token = OPEN_SPAN.set(root)
    try:
        with _listening(_Recorder()):
            yield root
    finally:
        root.end = time.time_ns()
        OPEN_SPAN.reset(token)


@contextmanager
def recording_calls_of(program: dspy.Module) -> Iterator[dict[str, Span]]:
    """Yields a root span for each call of `program` inside the block, by the `key_of_inputs` of that call."""
    recorder = _Recorder(program)
    with _listening(recorder):
        yield recorder.roots


def key_of_inputs(inputs: Mapping[str, Any]) -> str:
    return digest(plain(inputs))[:16]


def plain(value: Any) -> Any:
    """The value as JSON's types. Any other object is given by its type alone, since its repr may hold a key."""
    return pydantic_core.to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=_plain_object)


def _plain_object(value: Any) -> Any:
    return dict(value.items()) if isinstance(value, dspy.Example | Mapping) else f"<{type(value).__name__}>"


def _listening(recorder: BaseCallback) -> AbstractContextManager[None]:
    block: AbstractContextManager[None] = dspy.context(callbacks=[*dspy.settings.callbacks, recorder])
    return block


class _Recorder(BaseCallback):
    """Opens a span for each predictor, and for each module of the user's. Ours would only wrap their predictors."""

    def __init__(self, program: dspy.Module | None = None) -> None:
        self.roots: dict[str, Span] = {}
        self._program = program
        self._open: dict[str, tuple[Span, Span | None, ExitStack]] = {}

    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        parent, is_root = OPEN_SPAN.get(), instance is self._program
        is_step = isinstance(instance, dspy.Predict)
        is_ours = type(instance).__module__.startswith("redraft.")
        if not is_root and (parent is None or (is_ours and not is_step)):
            return
        fields = inputs.get("kwargs") or {}
        if is_step:
            fields = {name: value for name, value in fields.items() if name not in _NOT_FIELDS}
        span = Span(name=type(instance).__name__, kind="step" if is_step else "module", inputs=plain(fields))
        if is_root:
            self.roots.setdefault(key_of_inputs(fields), span)
        elif parent:
            parent.children.append(span)
        muted = ExitStack()
        if is_step and is_ours:
            # No module runs inside it, and DSPy's other callbacks would take a tenth of a served request's CPU.
            muted.enter_context(dspy.context(callbacks=[one for one in dspy.settings.callbacks if one is not self]))
        self._open[call_id] = span, parent, muted
        OPEN_SPAN.set(span)

    def on_module_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if call_id not in self._open:
            return
        span, parent, muted = self._open.pop(call_id)
        muted.close()
        span.end = time.time_ns()
        OPEN_SPAN.set(parent)
        if exception is not None:
            # Only our own errors are known to be free of keys and addresses.
            span.error = str(exception) if isinstance(exception, RedraftError) else type(exception).__name__
        elif parent:
            span.outputs = plain(outputs)
