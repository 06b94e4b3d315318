"""Which compiles are under way in this `REDRAFT_HOME`, so that the run of one that was killed can be closed.

Each holds a lock on its note. The system frees the lock however the process ends, so a free note is a dead compile's.
"""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import ValidationError

from redraft.core.files import digest, home, write_text
from redraft.core.value import Value
from redraft.tracking.store import tracking_uri


class Note(Value):
    """`job` is a hash of what is compiled and how, and `store` one of the tracker's address."""

    format: Literal[1] = 1
    job: str
    store: str
    run_id: str


class Running:
    """This process's note, from when it is made until `end`."""

    def __init__(self, job: str, run_id: str) -> None:
        self._path = home("running") / f"{secrets.token_hex(8)}.json"
        self._lock = FileLock(self._path.with_suffix(".lock"), thread_local=False)
        self._lock.acquire()
        write_text(self._path, Note(job=job, store=digest(tracking_uri()), run_id=run_id).model_dump_json())

    def end(self, *, closed: bool) -> None:
        """Unless the run was `closed`, the note stays for the next compile to find."""
        if closed:
            self._path.unlink(missing_ok=True)
        self._lock.release()
        self._path.with_suffix(".lock").unlink(missing_ok=True)


def killed() -> Iterator[Note]:
    """The notes of dead compiles that logged to the current tracker. Each is removed once the caller has seen to it."""
    for path in sorted(home("running").glob("*.json")):
        lock = path.with_suffix(".lock")
        with suppress(Timeout, FileNotFoundError, ValidationError):
            with FileLock(lock, timeout=0):
                note = Note.model_validate_json(path.read_bytes())
                if note.store != digest(tracking_uri()):
                    continue
                yield note
                path.unlink()
            lock.unlink(missing_ok=True)
