"""Locks a job's output file, and keeps track of unfinished work."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from redraft.core.errors import InputError
from redraft.core.files import digest, home, remove_leftovers
from redraft.models.metered import MeteredLM

logger = logging.getLogger(__name__)


@contextmanager
def sole_writer(out: Path | None) -> Iterator[None]:
    """Refuse at once if another job is writing `out`. The lock ends with its process, however that ends."""
    if out is None:
        yield
        return
    try:
        lock = FileLock(home("locks") / digest(out.resolve())[:32]).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another run is writing {out}. Wait for it, or name another file.") from None
    with lock:
        remove_leftovers(out)
        remove_leftovers(partial(out))
        yield


def partial(out: Path) -> Path:
    """Return the path for unfinished work, beside `out`, which may hold finished work."""
    return out.with_name(f"{out.stem}.partial{out.suffix or '.json'}")


class Resumable:
    """Says so when a job takes up one that stopped. `identity` is what makes two jobs the same.

    The journal does the resuming. This only leaves a mark while the job is unfinished.
    """

    def __init__(self, models: Sequence[MeteredLM], *identity: object) -> None:
        self._mark: Path | None = None
        if any(model.cacheable for model in models):
            self._mark = home("unfinished") / digest([[model.name for model in models], *identity])[:32]

    def start(self) -> None:
        if self._mark and self._mark.exists():
            logger.info("Resuming an unfinished run of this command. Its finished calls are reused, not paid again.")
        elif self._mark:
            with suppress(OSError):
                self._mark.touch()

    def finish(self) -> None:
        if self._mark:
            self._mark.unlink(missing_ok=True)
