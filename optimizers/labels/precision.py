"""The confidence from which a reviewer's predictions can be trusted."""

from collections.abc import Iterable

# A message costs a model call, so it needs predictions that are right at least this often.
PRECISION = 0.97


def sure_from(predictions: Iterable[tuple[float, bool]]) -> float | None:
    """Return the lowest confidence above which held-out predictions reach `PRECISION`, or None if they never do.

    Precision is estimated by the rule of succession, so a few lucky predictions are not enough.
    """
    right, lowest = 0, None
    for count, (confidence, is_right) in enumerate(sorted(predictions, key=lambda pair: (-pair[0], pair[1])), 1):
        right += is_right
        if is_right and confidence > 0.5 and (right + 1) / (count + 2) >= PRECISION:
            lowest = round(confidence, 4)
    return lowest
