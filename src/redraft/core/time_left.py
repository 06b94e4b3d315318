"""How long a job has left, from the pace that it has kept so far."""

from collections import deque
from statistics import median

from redraft.core.progress import Progress

# Calls run several at a time and end in bursts, so fewer steps or seconds than these say little.
FEWEST_STEPS = 16
FEWEST_SECONDS = 2.0
# The start of a job is not timed: the model is loading, or a resumed job is flying through its journal.
UNTIMED_SHARE = 0.25
SECONDS_BETWEEN_MARKS = 0.25
STRETCHES = 9


class TimeLeft:
    """Give it each report of progress, with the time in seconds on any steady clock."""

    def __init__(self) -> None:
        self._started, self._done = 0.0, 0
        self._marks: deque[tuple[float, int]] = deque()

    def seconds(self, state: Progress, now: float) -> float | None:
        """`None` until enough has been timed, and where the total is not known."""
        marks, done = self._marks, state.done - state.replayed
        if not marks or done < self._done:  # A stage may count from the start again.
            marks.clear()
            self._started = now
        self._done = done
        if len(marks) > 1 and now - marks[-2][0] < SECONDS_BETWEEN_MARKS:
            marks.pop()
        marks.append((now, done))
        timed_from = self._started + UNTIMED_SHARE * (now - self._started)
        while len(marks) > 1 and marks[1][0] <= timed_from:
            marks.popleft()
        then, done_then = marks[0]
        if done - done_then < FEWEST_STEPS or now - then < FEWEST_SECONDS:
            return None
        # A job that has outrun its estimate keeps its total one step ahead, for however long.
        if state.total - state.done == 1:
            return None
        return max(0, state.total - state.done) * self._usual_pace()

    def _usual_pace(self) -> float:
        """The median over stretches of steps. A local model stalls on each new set of examples, but only once."""
        (then, done_then), paces = self._marks[0], []
        stretch = max(FEWEST_STEPS // 2, (self._done - done_then) // STRETCHES)
        for now, done in self._marks:
            if done - done_then >= stretch:
                paces.append((now - then) / (done - done_then))
                then, done_then = now, done
        return median(paces)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
