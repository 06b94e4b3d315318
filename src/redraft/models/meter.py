"""Counting calls, and refusing those that would pass a cap.

Meters nest: a call counts on the current meter and on every meter around it. Under one outermost
meter, a request is sent once however often it is asked. Caps apply to those distinct requests, whether
the model or the journal answers them, so a resumed job takes the same decisions as an unbroken one.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import dspy

from redraft.core.errors import BudgetSpentError
from redraft.core.usage import Amount, Budget, Spend, Usage


class Meter:
    """`threads` limits the calls in flight under it, however a method fans out."""

    def __init__(self, budget: Budget | None = None, parent: "Meter | None" = None, threads: int | None = None) -> None:
        inherited = parent.gate if parent else nullcontext()
        self.gate: AbstractContextManager[Any] = threading.Semaphore(threads) if threads else inherited
        self.budget = budget or Budget()
        self.chain: list[Meter] = [self, *(parent.chain if parent else [])]
        self.replies: dict[str, Future[Any]] = parent.replies if parent else {}
        self.changed: threading.Condition = parent.changed if parent else threading.Condition()
        self.needed: dict[str, Amount] = defaultdict(Amount)
        self.spent = Amount()
        self.paid = Amount()
        self.on_spend: Callable[[Amount], None] | None = None
        self.closed = False
        # The most replies that are kept in memory. The journal has the others.
        self.remembered: int | None = None
        self._in_flight = Amount()
        self._lost = Amount()

    @property
    def usage(self) -> Usage:
        steps = {step: Spend(**amount._asdict()) for step, amount in self.needed.items()}
        return Usage(**vars(Spend.total(steps.values())), paid=Spend(**self.paid._asdict()), steps=steps)

    @property
    def capped(self) -> bool:
        return any(meter.budget.capped for meter in self.chain)

    def calls_left(self, typical: Amount) -> float:
        return min(meter.budget.calls_left(meter.spent, typical) for meter in self.chain)

    def reserve(self, most: Amount, lost: int = 0) -> None:
        """Hold room for a call of at `most` this size, of which `lost` earlier tries died with a process."""
        with self.changed:
            # Perhaps paid for, so the whole job's cap bears them; its stages plan as if they never were.
            self.chain[-1]._lost = self.chain[-1]._lost.plus(most, lost)
            # Calls in flight hold their worst case. Wait for their true size before refusing.
            while any(meter._cap_passed(most.plus(meter._in_flight)) for meter in self.chain):
                for meter in self.chain:
                    if cap := meter._cap_passed(most):
                        raise BudgetSpentError(f"the cap of {cap} is reached")
                self.changed.wait()
            for meter in self.chain:
                meter._in_flight = meter._in_flight.plus(most)

    def settle(self, reserved: Amount, actual: Amount, *, paid: bool) -> None:
        with self.changed:
            for meter in self.chain:
                rest = meter._in_flight.plus(reserved, -1)
                meter._in_flight = rest if rest.calls else Amount()
                meter.spent = meter.spent.plus(actual)
                if paid:
                    meter.paid = meter.paid.plus(actual)
                if meter.on_spend:
                    meter.on_spend(meter.spent)
            self.changed.notify_all()

    def need(self, step: str, amount: Amount) -> None:
        with self.changed:
            for meter in self.chain:
                meter.needed[step] = meter.needed[step].plus(amount)

    def trim(self) -> None:
        most = self.chain[-1].remembered
        if most is not None and len(self.replies) > 2 * most:
            with self.changed:
                for key, reply in list(self.replies.items())[:-most]:
                    if reply.done():
                        self.replies.pop(key, None)

    def _cap_passed(self, extra: Amount) -> str | None:
        if self.closed:
            return "a finished job"
        if not self.budget.capped:
            return None
        return self.budget.passed_by(self.spent.plus(self._lost).plus(extra))


def current_meter() -> Meter | None:
    # Kept in DSPy's settings, which DSPy's own thread pools carry along.
    meter: Meter | None = dspy.settings.get("redraft_meter")
    return meter


@contextmanager
def metering(budget: Budget | None = None, threads: int | None = None) -> Iterator[Meter]:
    """Count, and cap, the calls made inside the block."""
    meter = Meter(budget, current_meter(), threads)
    try:
        with dspy.context(redraft_meter=meter):
            yield meter
    finally:
        # After Ctrl-C, threads still at work must not start further calls.
        meter.closed = True
