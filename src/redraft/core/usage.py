"""Calls, tokens and money."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from pydantic import Field, NonNegativeFloat

from redraft.core.errors import InputError
from redraft.core.text import counted
from redraft.core.value import Value

# Dollars per million input tokens, and per million output tokens.
Price: TypeAlias = tuple[NonNegativeFloat, NonNegativeFloat]


class Amount(NamedTuple):
    """The running count behind `Spend`: a tuple, because it is added up on every call."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @staticmethod
    def of_call(input_tokens: int, output_tokens: int, price: Price | None) -> "Amount":
        """One call of this size, at this price."""
        per_input, per_output = price or (0.0, 0.0)
        return Amount(1, input_tokens, output_tokens, (input_tokens * per_input + output_tokens * per_output) / 1e6)

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(
            self.calls + times * other.calls,
            self.input_tokens + times * other.input_tokens,
            self.output_tokens + times * other.output_tokens,
            self.cost + times * other.cost,
        )


class Spend(Value):
    """`cost` is in US dollars, and 0 where the model's price is unknown."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @staticmethod
    def total(spends: Iterable["Spend"]) -> "Spend":
        amount = Amount()
        for spend in spends:
            amount = amount.plus(Amount(spend.calls, spend.input_tokens, spend.output_tokens, spend.cost))
        return Spend(**amount._asdict())


class Usage(Spend):
    """What the work needs with an empty cache, in all and by step, and what this run `paid`."""

    paid: Spend = Spend()
    steps: dict[str, Spend] = Field(default_factory=dict)

    def beyond(self, part: "Usage") -> "Usage":
        """What is left without `part`."""

        def less(whole: Spend, some: Spend) -> Spend:
            return Spend(**{name: getattr(whole, name) - getattr(some, name) for name in Spend.model_fields})

        steps = {name: less(spend, part.steps.get(name, Spend())) for name, spend in self.steps.items()}
        steps = {name: spend for name, spend in steps.items() if spend.calls}
        paid = less(self.paid, part.paid) if self.paid.calls > part.paid.calls else Spend()
        return Usage(**vars(Spend.total(steps.values())), paid=paid, steps=steps)

    @staticmethod
    def sum(usages: Iterable["Usage"]) -> "Usage":
        every = list(usages)
        names = dict.fromkeys(name for usage in every for name in usage.steps)
        return Usage(
            **vars(Spend.total(every)),
            paid=Spend.total(usage.paid for usage in every),
            steps={n: Spend.total(u.steps[n] for u in every if n in u.steps) for n in names},
        )


class Budget(Value):
    """Hard caps. `None` is no cap."""

    max_calls: int | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, ge=0)
    max_cost: float | None = Field(default=None, ge=0)

    @property
    def capped(self) -> bool:
        return (self.max_calls, self.max_tokens, self.max_cost) != (None, None, None)

    def require_price(self, model: str, price: Price | None) -> None:
        """Refuse a model with no price under a cap on cost, because its calls would count as free."""
        if price is None and self.max_cost is not None:
            raise InputError(
                f"a cap on cost needs the price of {model}. Pass --price {model}=IN,OUT, in dollars per million "
                f"tokens. In Python, pass price={{{model!r}: (IN, OUT)}} to redraft.connect."
            )

    def passed_by(self, amount: Amount) -> str | None:
        """The cap that `amount` is over, in words."""
        if self.max_calls is not None and amount.calls > self.max_calls:
            return counted(self.max_calls, "call")
        if self.max_tokens is not None and amount.tokens > self.max_tokens:
            return f"{self.max_tokens} tokens"
        if self.max_cost is not None and amount.cost > self.max_cost:
            return f"${self.max_cost:g}"
        return None

    def share(self, fraction: float) -> "Budget":
        return Budget(
            max_calls=None if self.max_calls is None else round(self.max_calls * fraction),
            max_tokens=None if self.max_tokens is None else round(self.max_tokens * fraction),
            max_cost=None if self.max_cost is None else self.max_cost * fraction,
        )

    def calls_left(self, spent: Amount, typical: Amount) -> float:
        """How many more calls of the `typical` size fit. With a judge, a typical one brings the judge's along."""
        room = [float("inf")]
        if self.max_calls is not None:
            room.append((self.max_calls - spent.calls) // max(1, typical.calls))
        if self.max_tokens is not None and typical.tokens:
            room.append((self.max_tokens - spent.tokens) // typical.tokens)
        if self.max_cost is not None and typical.cost:
            room.append((self.max_cost - spent.cost) // typical.cost)
        return min(room)


def checked_price(given: Iterable[float | str]) -> Price:
    """Convert two numbers, or their texts, to a price. Raises `InputError` for anything else."""
    try:
        per_input, per_output = map(float, given)
    except (TypeError, ValueError):
        per_input = per_output = -1.0
    if not (0 <= per_input < 1e6 and 0 <= per_output < 1e6):
        raise InputError(f"a price is two numbers, dollars per million tokens in and out, as 0.15,0.60. Got {given}.")
    return per_input, per_output
