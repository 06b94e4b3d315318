"""How far a job has come."""

from collections.abc import Callable

from redraft.core.value import Value


class Progress(Value):
    """`done` of about `total`: model calls in a compile, rows in an evaluation."""

    stage: str
    done: int
    total: int
    # How many of those done were read from the journal, which takes no time.
    replayed: int = 0


OnProgress = Callable[[Progress], None]
