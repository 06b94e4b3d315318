"""Every finished call on disk. It is both the cache and what a killed job resumes from."""

import functools
import json
import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from redraft.core.errors import InputError, RedraftError
from redraft.core.files import home

FORMAT = 1
_SIDE_TABLES = ("logprobs", "messages", "details")


class Reply(NamedTuple):
    text: str
    cut_off: bool
    input_tokens: int
    output_tokens: int
    # Where they were asked for: each token, with the log-probabilities of its likeliest alternatives.
    logprobs: Sequence[tuple[str, dict[str, float]]] = ()
    # The whole message, where it is more than text: tool calls, thinking, citations.
    parts: Sequence[dict[str, Any]] = ()
    # In dollars at the model's list price, if that is known.
    cost: float | None = None
    # How many of the input tokens were read from the provider's prompt cache, and how many were written to it.
    cache_reads: int = 0
    cache_writes: int = 0
    # How long the model took to answer. Replies that an earlier release journaled have no such time.
    seconds: float | None = None
    # Whether the model was seen to think, and the error of a reply that was paid for but can't be used. Not stored.
    thought: bool = False
    error: RedraftError | None = None
    # When the reply was journaled, if it was read from there. It is 0 if the journal has no date for it.
    journaled_at: float | None = None

    @property
    def is_empty(self) -> bool:
        return not self.text.strip() and all(part["type"] in ("text", "thinking") for part in self.parts)


class Journal:
    """Keys are hashes, so the file holds replies but no prompt, key or endpoint."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._unsettled: set[str] = set()
        self._unreadable: set[str] = set()
        self._running: set[str] = set()
        try:
            with FileLock(f"{path}.lock"):
                self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
                if self._db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                    raise InputError(f"{path} was written by a newer redraft. Upgrade, or pass --no-cache.")
                self._db.executescript(f"""
                    PRAGMA journal_mode = WAL;
                    PRAGMA synchronous = NORMAL;
                    CREATE TABLE IF NOT EXISTS calls (
                        key TEXT PRIMARY KEY, lost INTEGER NOT NULL DEFAULT 0,
                        text TEXT, cut_off INTEGER, input_tokens INTEGER, output_tokens INTEGER
                    ) WITHOUT ROWID;
                    CREATE TABLE IF NOT EXISTS logprobs (key TEXT PRIMARY KEY, tokens TEXT) WITHOUT ROWID;
                    CREATE TABLE IF NOT EXISTS messages (key TEXT PRIMARY KEY, parts TEXT) WITHOUT ROWID;
                    CREATE TABLE IF NOT EXISTS details (
                        key TEXT PRIMARY KEY, time REAL, cost REAL,
                        cache_reads INTEGER, cache_writes INTEGER, seconds REAL
                    ) WITHOUT ROWID;
                    PRAGMA user_version = {FORMAT};
                """)
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"{path}: {error}. Move the file away, or pass --no-cache.") from error

    def look_up(self, key: str) -> tuple[Reply | None, int]:
        """The reply, if there is one, and how many tries at it died with their process."""
        columns = """lost, text, cut_off, input_tokens, output_tokens, tokens, parts, coalesce(time, 0),
            cost, coalesce(cache_reads, 0), coalesce(cache_writes, 0), seconds"""
        tables = " ".join(["calls", *(f"LEFT JOIN {table} USING (key)" for table in _SIDE_TABLES)])
        rows = self._run(f"SELECT {columns} FROM {tables} WHERE key = ?", key)
        if not rows or key in self._running:
            return None, 0
        lost, text, cut_off, tokens_in, tokens_out, logprobs, parts, date, *details = rows[0]
        logprobs, parts = (json.loads(extra) if extra else () for extra in (logprobs, parts))
        stored = Reply(text, bool(cut_off), tokens_in, tokens_out, logprobs, parts, *details)
        reply = None if text is None else stored._replace(journaled_at=date)
        self._note(key, reply, lost)
        return reply, lost

    def start(self, key: str) -> None:
        """Count the call as lost until it ends, so that a cap holds across kill -9."""
        self._running.add(key)
        self._run("INSERT INTO calls (key, lost) VALUES (?, 1) ON CONFLICT DO UPDATE SET lost = lost + 1", key)

    def end(self, key: str, reply: Reply | None, lost: int) -> None:
        self._note(key, reply, lost)
        if reply and reply.parts:
            self._run("REPLACE INTO messages VALUES (?, ?)", key, json.dumps(reply.parts))
        if reply and reply.logprobs:
            self._run("REPLACE INTO logprobs VALUES (?, ?)", key, json.dumps(reply.logprobs))
        if reply:
            details = time.time(), reply.cost, reply.cache_reads, reply.cache_writes, reply.seconds
            self._run("REPLACE INTO details VALUES (?, ?, ?, ?, ?, ?)", key, *details)
        self._run("REPLACE INTO calls VALUES (?, ?, ?, ?, ?, ?)", key, lost, *(reply[:4] if reply else [None] * 4))
        self._running.discard(key)

    def forget_after_job(self, key: str) -> None:
        """Keep an unreadable reply only until the job ends, so that a resume still makes the same choices."""
        self._unreadable.add(key)

    def job_done(self) -> None:
        """Forget what only a resume needs: lost tries, and empty or unreadable replies, which deserve another try."""
        while self._unreadable:
            self.forget(self._unreadable.pop())
        for key in list(self._unsettled):
            reply, _ = self.look_up(key)
            if reply is None or reply.is_empty:
                self.forget(key)
            self._run("UPDATE calls SET lost = 0 WHERE key = ?", key)
        self._unsettled.clear()

    def forget(self, key: str) -> None:
        for table in ("calls", *_SIDE_TABLES):
            self._run(f"DELETE FROM {table} WHERE key = ?", key)

    def _note(self, key: str, reply: Reply | None, lost: int) -> None:
        if lost or reply is None or reply.is_empty:
            self._unsettled.add(key)

    def _run(self, statement: str, *values: Any) -> list[Any]:
        with self._lock:
            try:
                return self._db.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                # Calls that went on unrecorded would all be paid for again.
                raise RedraftError(
                    f"{self._path}: {error}. Free some space and run the same command, or pass --no-cache."
                ) from error


def home_journal() -> Journal:
    """The journal in `REDRAFT_HOME`, which is opened once for each process."""
    return _open_in_home(os.environ.get("REDRAFT_HOME"))


@functools.cache
def _open_in_home(setting: str | None) -> Journal:
    return Journal(home() / "journal.db")
