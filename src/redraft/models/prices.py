"""What a call costs at a model's list price. DSPy's estimate covers prompt caching, service tiers and long prompts."""

import functools
from typing import Any

from dspy import lm15

from redraft.core.usage import Price
from redraft.models.dspy_internals import estimate_cost, model_info

_EMPTY_MESSAGE = lm15.Message.assistant([lm15.TextPart("")])
_CACHE_WRITE = "cache_creation_input_token_cost"
# Anthropic's usual terms, for a Claude model that DSPy has no rates for.
_CLAUDE_MULTIPLES = {"cache_read_input_token_cost": 0.1, _CACHE_WRITE: 1.25, f"{_CACHE_WRITE}_above_1hr": 2.0}


class PriceList:
    """DSPy's `data` on one model, which is empty if the model is unknown, and the costs that follow from it."""

    def __init__(self, provider: str, model: str) -> None:
        self._provider, self._model = provider, model
        self.data: dict[str, Any] = model_info(provider, model) if model else {}
        rates = [self.data.get(f"{side}_cost_per_token") for side in ("input", "output")]
        per_input, per_output = (1e6 * (rate or 0) for rate in rates)
        self.price: Price | None = None if None in rates else (per_input, per_output)

    def cost_at(self, price: Price | None, usage: lm15.Usage, cache: lm15.CacheConfig | None = None) -> float:
        """The cost of these tokens at `price`, with the list's discount for cache reads and surcharge for writes."""
        lifetime = "_above_1hr" if cache and cache.retention == "long" else ""
        read, write = self._multiple("cache_read_input_token_cost"), self._multiple(_CACHE_WRITE + lifetime)
        extra = (usage.cache_read_tokens or 0) * (read - 1) + (usage.cache_write_tokens or 0) * (write - 1)
        per_input, per_output = price or (0.0, 0.0)
        return float((usage.input_tokens + extra) * per_input + usage.output_tokens * per_output) / 1e6

    def _multiple(self, rate: str) -> float:
        """A rate as a multiple of the plain input rate."""
        if self.data.get(rate) and self.data.get("input_cost_per_token"):
            return float(self.data[rate] / self.data["input_cost_per_token"])
        return _CLAUDE_MULTIPLES[rate] if "claude" in self._model else 1.0

    def cost(self, request: lm15.Request | None, response: lm15.Response) -> float | None:
        """The cost of a finished call in dollars, or None if DSPy can't estimate it."""
        cost: float | None
        cost, _ = estimate_cost(response, provider=self._provider, requested_model=self._model, request=request)
        return cost

    def cost_of_usage(self, usage: lm15.Usage, request: lm15.Request | None = None, tier: str | None = None) -> float:
        """The cost of these tokens. It is at the plain rates where DSPy has no better estimate."""
        cost = None
        if self.price:
            served = {"service_tier": tier}
            cost = self.cost(
                request, lm15.Response(None, self._model, _EMPTY_MESSAGE, "stop", usage, provider_data=served)
            )
        return self.cost_at(self.price, usage) if cost is None else cost

    def highest_cost(self, request: lm15.Request, input_tokens: int, output_tokens: int) -> float:
        """The most that a call of this size can cost: with a cache write, and in the most expensive service tier.

        An account's settings can select the priority tier, so only a request that names a tier rules that out.
        """
        plain = lm15.Usage(input_tokens, output_tokens)
        surcharged = lm15.Usage(
            input_tokens, output_tokens, cache_write_tokens=input_tokens, reasoning_tokens=output_tokens
        )
        tiers = ["priority" if request.config.service_tier in (None, "auto") else None, "default"]
        return max(self.cost_of_usage(usage, request, tier) for usage in (plain, surcharged) for tier in tiers)


price_list = functools.cache(PriceList)
