"""Counting calls, and refusing those that would pass a cap.

Meters nest: a call counts on the current meter and on every meter around it. Under one outermost
meter, a request is sent once however often it is asked. Caps apply to those distinct requests, whether
the model or the journal answers them, so a resumed job takes the same decisions as an unbroken one.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import dspy

from redraft.core.errors import BudgetSpentError, ContextOverflowError, ModelError, RejectedError, UnavailableError
from redraft.core.threads import Gate, wait
from redraft.core.usage import Amount, Budget, Price, Spend, Usage
from redraft.models import context
from redraft.models.outside_calls import OutsideCalls

# Different requests that must fail in a row to end a job. It is more where that many can be in flight at once.
OUTAGE_REQUESTS = 12


class Breaker:
    """Tells an outage from a few requests that always fail."""

    def __init__(self) -> None:
        self.has_answered = False
        self._failed: set[str] = set()
        self._in_a_row = 0
        self._unavailable = 0

    def answered(self) -> None:
        self.has_answered, self._in_a_row, self._unavailable = True, 0, 0

    def replayed(self) -> None:
        """A journaled reply shows that some requests can be answered, but not that the provider is up now."""
        self.has_answered, self._in_a_row = True, self._unavailable

    def trips_on(self, key: str, error: ModelError, threads: int) -> bool:
        """Count a request that failed for good. One that failed before is no news."""
        # A server that turns down one request, or finds it too long, is not down.
        if isinstance(error, ContextOverflowError) or (isinstance(error, RejectedError) and self.has_answered):
            return False
        if key not in self._failed:
            self._failed.add(key)
            self._in_a_row += 1
            self._unavailable += isinstance(error, UnavailableError)
        return self._in_a_row >= max(OUTAGE_REQUESTS, 2 * threads)


class Meter:
    """`threads` limits the calls in flight under it, however a method fans out."""

    def __init__(self, budget: Budget | None = None, parent: "Meter | None" = None, threads: int | None = None) -> None:
        inherited = parent.gate if parent else nullcontext()
        self.gate: AbstractContextManager[Any] = Gate(threads) if threads else inherited
        self.threads: int = threads or (parent.threads if parent else 0)
        self.budget = budget or Budget()
        self.chain: list[Meter] = [self, *(parent.chain if parent else [])]
        self.replies: dict[str, Future[Any]] = parent.replies if parent else {}
        # One for each model, by its name.
        self.breakers: dict[str, Breaker] = parent.breakers if parent else defaultdict(Breaker)
        self._lock: threading.RLock = parent._lock if parent else threading.RLock()
        self._awaiting_room: list[Future[None]] = parent._awaiting_room if parent else []
        self.needed: dict[str, Amount] = defaultdict(Amount)
        self.spent = Amount()
        self.paid = Amount()
        # When the oldest reply that was used came from its model. Only a replay makes that earlier than the start.
        self.oldest_reply = time.time()
        self.on_spend: Callable[[Amount], None] | None = None
        self.closed = False
        # Why no call could be made at all, if that is so.
        self.too_small = ""
        # The most replies that are kept in memory. The journal has the others.
        self.remembered: int | None = None
        # The dollars that the work costs once the provider's prompt cache is warm, or None if a model has no price.
        self.warm_cost: float | None = 0.0
        # The start on the monotonic clock, moved back by what replays saved and forward by time spent in queues.
        self._started: float | None = time.monotonic()
        self._longest_call = 0.0
        self._in_flight = Amount()
        self._lost = Amount()

    @property
    def seconds(self) -> float | None:
        """How long the work has taken, with each call at its first latency. None if one of those is unknown."""
        return None if self._started is None else max(time.monotonic() - self._started, self._longest_call)

    @property
    def usage(self) -> Usage:
        steps = {step: Spend(**amount._asdict()) for step, amount in self.needed.items()}
        return Usage(**vars(Spend.total(steps.values())), paid=Spend(**self.paid._asdict()), steps=steps)

    @property
    def replayed(self) -> int:
        """The calls that the journal answered."""
        return self.spent.calls - self.paid.calls

    @property
    def capped(self) -> bool:
        return any(meter.budget.capped for meter in self.chain)

    @property
    def caps_tokens(self) -> bool:
        """Whether a call's length counts against a cap."""
        return any((meter.budget.max_tokens, meter.budget.max_cost) != (None, None) for meter in self.chain)

    @property
    def caps_cost(self) -> bool:
        return any(meter.budget.max_cost is not None for meter in self.chain)

    def require_price(self, model: str, price: Price | None) -> None:
        for meter in self.chain:
            meter.budget.require_price(model, price)

    @property
    def stopped(self) -> bool:
        return any(meter.closed for meter in self.chain)

    def calls_left(self, typical: Amount) -> float:
        return min(meter.budget.calls_left(meter.spent, typical) for meter in self.chain)

    def reserve(self, most: Amount, lost: int = 0) -> None:
        """Hold room for a call of at `most` this size, of which `lost` earlier tries died with a process."""
        if lost:
            with self._lock:
                # Lost calls count against the job's cap only, so that a resumed search makes the same choices.
                self.chain[-1]._lost = self.chain[-1]._lost.plus(most, lost)
        while settled := self._try_to_reserve(most):
            wait(settled)

    def count_timed_out(self, most: Amount) -> None:
        """Count a try that timed out, and that the provider may still bill, against the job's cap.

        Raises `BudgetSpentError` if the cap has no room for another try.
        """
        with self._lock:
            job = self.chain[-1]
            job._lost = job._lost.plus(most._replace(calls=0))
            if cap := job._cap_passed(job._in_flight):
                raise BudgetSpentError(f"the cap of {cap} is reached, counting the calls that timed out")

    def _try_to_reserve(self, most: Amount) -> Future[None] | None:
        """Reserve, refuse, or return what to wait for: calls in flight hold their worst case, and may need less."""
        with self._lock:
            if not any(meter._cap_passed(most.plus(meter._in_flight)) for meter in self.chain):
                for meter in self.chain:
                    meter._in_flight = meter._in_flight.plus(most)
                return None
            for meter in self.chain:
                if cap := meter._cap_passed(most):
                    raise BudgetSpentError(meter._refusal(cap, most))
            self._awaiting_room.append(Future())
            return self._awaiting_room[-1]

    def settle(self, reserved: Amount, actual: Amount, *, paid: bool, journaled_at: float | None = None) -> None:
        with self._lock:
            for meter in self.chain:
                rest = meter._in_flight.plus(reserved, -1)
                meter._in_flight = rest if rest.calls else Amount()
                meter.spent = meter.spent.plus(actual)
                if paid:
                    meter.paid = meter.paid.plus(actual)
                if journaled_at is not None:
                    meter.oldest_reply = min(meter.oldest_reply, journaled_at)
                if meter.on_spend:
                    meter.on_spend(meter.spent)
            for settled in self._awaiting_room:
                if settled.set_running_or_notify_cancel():
                    settled.set_result(None)
            self._awaiting_room.clear()

    def need(self, step: str, amount: Amount) -> None:
        with self._lock:
            for meter in self.chain:
                meter.needed[step] = meter.needed[step].plus(amount)

    def add_call(self, warm_cost: float | None, latency: float | None = 0.0, waited: float = 0.0) -> None:
        """Add a call to `warm_cost`, and count its `latency` in `seconds` instead of the time that was `waited`."""
        with self._lock:
            for meter in self.chain:
                cost, started = meter.warm_cost, meter._started
                meter.warm_cost = None if cost is None or warm_cost is None else cost + warm_cost
                meter._started = None if started is None or latency is None else started + waited - latency
                meter._longest_call = max(meter._longest_call, latency or 0.0)

    def charge(self, step: str, amount: Amount) -> None:
        """Count a call that was made with no reservation, and raise if it has passed a cap."""
        with self._lock:
            self.settle(Amount(), amount, paid=True)
            self.need(step, amount)
            for meter in self.chain:
                if cap := meter._cap_passed(Amount()):
                    raise BudgetSpentError(f"the cap of {cap} is reached")

    def trim(self) -> None:
        most = self.chain[-1].remembered
        if most is not None and len(self.replies) > 2 * most:
            with self._lock:
                for key, reply in list(self.replies.items())[:-most]:
                    if reply.done():
                        self.replies.pop(key, None)

    def _refusal(self, cap: str, most: Amount) -> str:
        if self.closed or self.spent.calls or not self.budget.passed_by(most._replace(calls=0)):
            return f"the cap of {cap} is reached"
        cost = f", or ${most.cost:.2g}" if most.cost else ""
        self.too_small = (
            f"the cap of {cap} is less than one call may take: {most.input_tokens:,} tokens in and "
            f"{most.output_tokens:,} out, thinking included{cost}. Raise the cap, or lower --reply-tokens"
        )
        return self.too_small

    def _cap_passed(self, extra: Amount) -> str | None:
        if self.closed:
            return "a finished job"
        if not self.budget.capped:
            return None
        return self.budget.passed_by(self.spent.plus(self._lost).plus(extra))


def current_meter() -> Meter | None:
    meter: Meter | None = context.current().meter
    return meter


@contextmanager
def metering(budget: Budget | None = None, threads: int | None = None) -> Iterator[Meter]:
    """Count, and cap, the calls made inside the block."""
    meter = Meter(budget, current_meter(), threads)
    tracker = dspy.settings.usage_tracker
    tracking = nullcontext() if isinstance(tracker, OutsideCalls) else dspy.context(usage_tracker=OutsideCalls(tracker))
    try:
        with context.using(meter=meter), tracking:
            yield meter
    finally:
        # After Ctrl-C, threads still at work must not start further calls.
        meter.closed = True
