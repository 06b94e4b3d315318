"""When the loop stops, and which attempt it picks. Pure functions of the attempts so far."""

from collections.abc import Sequence

from redraft.core.trajectory import Attempt, StopReason
from redraft.programs.settings import LoopSettings
from redraft.programs.similarity import Similarity


def stop_after_writing(
    attempts: Sequence[Attempt], rounds_spent: int, settings: LoopSettings, similarity: Similarity
) -> StopReason | None:
    *earlier, latest = attempts
    if latest.score and latest.score.passed:
        return "checks_passed"
    if latest.score and settings.stop_score is not None and latest.score.value >= settings.stop_score:
        return "score_reached"
    if any(attempt.text == latest.text for attempt in earlier):
        return "repeated"
    # A one-word edit that the checks like better is progress, however alike the texts.
    if gained_nothing(attempts) and similarity(earlier[-1].text, latest.text) >= settings.stop_similarity:
        return "unchanged"
    return "round_limit" if rounds_spent >= settings.rounds else None


def gained_nothing(attempts: Sequence[Attempt]) -> bool:
    """Whether the latest attempt is a rewrite that checks no better than the text it came from."""
    parent = attempts[-1].parent
    return parent is not None and _checked(attempts[-1]) <= _checked(attempts[parent])


def stop_after_critique(attempt: Attempt, settings: LoopSettings) -> StopReason | None:
    if attempt.score or not attempt.critique:
        return None  # The checks have failed, whatever the critic thinks.
    if attempt.critique.approves:
        return "approved"
    rating = attempt.critique.rating
    if rating is not None and settings.stop_score is not None and rating >= settings.stop_score:
        return "score_reached"
    return None


def finalists(attempts: Sequence[Attempt], among: Sequence[int] = ()) -> list[int]:
    """No method picks an attempt that is invalid, or checks worse, where another is not."""
    among = among or range(len(attempts))
    top = max(_checked(attempts[index]) for index in among)
    return [index for index in among if _checked(attempts[index]) == top]


def pick(attempts: Sequence[Attempt], settings: LoopSettings, among: Sequence[int] = ()) -> int:
    """Of the finalists, the last, or the critic's best."""
    equals = finalists(attempts, among)
    if settings.pick != "best":
        return equals[-1]
    ratings = {i: c.rating for i in equals if (c := attempts[i].critique) and c.rating is not None}
    return max(ratings, key=lambda index: (ratings[index], index)) if ratings else equals[-1]


def _checked(attempt: Attempt) -> float:
    return -1.0 if attempt.invalid else attempt.score.value if attempt.score else 0.0
