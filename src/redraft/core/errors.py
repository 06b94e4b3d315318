"""Errors, written for the person at the terminal."""

import difflib
from collections.abc import Iterable


class RedraftError(Exception):
    """The root of every error that redraft raises."""


class InputError(RedraftError):
    """Something that the user gave is wrong: a file, a name, a setting, a key, their code."""


class UnreachedError(InputError):
    """The pipeline does not call a refiner on the rows that would tune it."""


class ModelError(RedraftError):
    """A model call failed for good. Its row is an error row, never a wrong answer."""


class UnreachableError(RedraftError):
    """The model's server has not answered once, so there is no point in trying the other rows."""


class OutageError(UnreachableError):
    """Call after call has failed for good, so the job stops. Run again, it resumes from the journal."""


class UnavailableError(ModelError):
    """The provider is down, overloaded or out of quota, which says nothing of this request."""


class RejectedError(ModelError):
    """The provider is up, and won't take this request."""


class ContextOverflowError(ModelError):
    """A request does not fit the model's context window."""


class BadReplyError(RedraftError):
    """The model answered, but the reply is empty, cut off or unreadable."""

    cut_off_text = ""
    unread_text = ""


class BudgetSpentError(RedraftError):
    """One more call would pass a cap."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that isn't one of `known`, with the nearest as a hint."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}."
