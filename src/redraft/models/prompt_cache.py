"""Prompt caching: marking the part of a prompt that is the same for every row, for providers that need a mark."""

from dataclasses import replace

import dspy
from dspy import lm15

from redraft.models import context


def with_prefix_marked(request: lm15.Request) -> lm15.Request:
    """Mark the end of the instructions and the fixed examples, unless the user has configured the cache.

    A provider ignores the mark, at no charge, if the prefix is shorter than the model's minimum.
    """
    fixed = _fixed_messages(request)
    if request.config.cache or not (fixed or request.system):
        return request
    mark = lm15.CacheConfig(prefix_until_index=fixed - 1) if fixed else lm15.CacheConfig(prefix="stable")
    return replace(request, config=replace(request.config, cache=mark))


def _fixed_messages(request: lm15.Request) -> int:
    """Count the leading messages that other rows share. Caching any others would add the surcharge for a write."""
    if context.current().examples_vary:
        return 0
    earlier_turns, caller = len(request.messages) - 1, (dspy.settings.caller_modules or [None])[-1]
    # Each example is a question and an answer. Any turns after them are this row's own conversation.
    return min(earlier_turns, 2 * len(caller.demos)) if isinstance(caller, dspy.Predict) else earlier_turns
