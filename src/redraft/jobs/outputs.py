"""A job's output file: one job at a time writes it, and only a job that finished replaces it."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from redraft.core.errors import InputError
from redraft.core.files import digest, file_digest, home, remove_leftovers, replacing
from redraft.models.metered import MeteredLM
from redraft.variants.variant import Variant

logger = logging.getLogger(__name__)


@contextmanager
def sole_writer(out: Path | None) -> Iterator[None]:
    """Refuses at once if another job is writing `out`. The lock ends with its process, however that ends."""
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
    """Where unfinished work goes: beside `out`, which may hold finished work."""
    return out.with_name(f"{out.stem}.partial{out.suffix or '.json'}")


def save_variant(variant: Variant, out: Path) -> Path | None:
    """Writes `out`. If that held something else, it is first copied to the path that is returned."""
    earlier, kept = _name_of(out) if out.exists() and out.stat().st_size else variant.id, None
    if earlier != variant.id:
        kept = out.with_name(f"{out.stem}.{earlier}{out.suffix}")
        with replacing(kept) as scratch:
            shutil.copyfile(out, scratch)
    variant.save(out)
    return kept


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


def _name_of(path: Path) -> str:
    try:
        return Variant.load(path).id
    except InputError:
        return file_digest(path)[:12]
