"""Counting the calls that a user's metric or check makes to a plain DSPy LM, which bypass `MeteredLM`."""

from typing import Any

from dspy import lm15
from dspy.utils.usage_tracker import UsageTracker

from redraft.core.usage import Amount
from redraft.models import context
from redraft.models.dspy_internals import MeteredUsage
from redraft.models.prices import price_list


class OutsideCalls(UsageTracker):
    """DSPy tells a usage tracker of every call that any LM pays for. This one passes each on to the user's own.

    It also keeps DSPy from opening a tracker for each step, and warning that a step returns no `Prediction`.
    """

    def __init__(self, users_own: UsageTracker | None) -> None:
        super().__init__()
        self._users_own = users_own
        if users_own is not None:
            self.usage_data = users_own.usage_data

    def __deepcopy__(self, memo: dict[int, Any]) -> "OutsideCalls":
        # DSPy's thread pools give each thread a copy, and never add them up.
        return self

    def add_usage(self, lm: str, usage_entry: dict[str, Any]) -> None:
        if self._users_own is not None:
            self._users_own.add_usage(lm, usage_entry)
        run = context.current()
        if run.meter is None or isinstance(usage_entry, MeteredUsage):
            return
        details = usage_entry.get("prompt_tokens_details") or {}
        read, written = details.get("cached_tokens") or 0, details.get("cache_creation_tokens") or 0
        tokens = usage_entry.get("prompt_tokens") or read + written, usage_entry.get("completion_tokens") or 0
        usage = lm15.Usage(*tokens, cache_read_tokens=read, cache_write_tokens=written)
        given, listed = run.prices.get(lm), price_list(*lm.partition("/")[::2])
        cost = listed.cost_at(given, usage) if given else listed.cost_of_usage(usage)
        run.meter.add_call(cost if given or listed.price else None)
        run.meter.charge(run.step, Amount(1, *tokens, cost))
        run.meter.require_price(lm, given or listed.price)
