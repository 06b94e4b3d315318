"""A model's decoding settings: those options of a `dspy.LM` that shape its replies, and hold no key or address."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from redraft.core.value import Row
from redraft.models.metered import MeteredLM

DECODING = (
    *("temperature", "top_p", "top_k", "seed", "stop", "frequency_penalty", "presence_penalty"),
    *("max_tokens", "max_completion_tokens", "reasoning_effort", "reasoning", "thinking", "verbosity"),
)


def decoding_in(options: Mapping[str, Any]) -> Row:
    found: Row = to_jsonable_python({key: options[key] for key in DECODING if options.get(key) is not None})
    return found


def decoding_of(lm: MeteredLM) -> Row | None:
    """Return a model's decoding settings, or `None` if its name alone gives them."""
    decoding = decoding_in(lm.kwargs)
    if lm.by_name:
        return None if decoding == decoding_in(lm.inner.kwargs) else decoding
    return decoding if decoding or lm.provider.is_hosted else None


def with_decoding(lm: MeteredLM, decoding: Mapping[str, Any]) -> MeteredLM:
    """Return the model with these decoding settings, and no others."""
    if not lm.by_name and decoding_in(lm.kwargs) == decoding_in(decoding):
        return lm
    inner = lm.inner.copy(callbacks=lm.callbacks)
    inner.history = lm.history
    inner.kwargs = {key: value for key, value in (inner.kwargs | lm.kwargs).items() if key not in DECODING}
    inner.kwargs |= decoding_in(decoding)
    kept: Row = {"journal": lm.own_journal, "cacheable": lm.cacheable, "prices": lm.prices}
    return MeteredLM(inner, name=lm.name, source=lm.source, price=None if lm.provider.price else lm.price, **kept)
