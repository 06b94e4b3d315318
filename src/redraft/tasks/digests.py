"""Whether a task's file is still the same. Git and editors change line ends, and that is no change."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from redraft.core.errors import InputError
from redraft.core.files import file_digest
from redraft.tasks.decode import kind_of, read_text

_TEXT = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")


def content_digest(path: Path) -> str:
    """The SHA-256 of rows as UTF-8 with newlines, however they were saved. Of any other file, that of its bytes."""
    return next(_as_saved(path), None) or file_digest(path)


def has_digest(path: Path, sha256: str) -> bool:
    """`sha256` is a `content_digest`, or as older variants have it, the hash of the bytes as they were saved then."""
    return file_digest(path) == sha256 or sha256 in _as_saved(path)


def _as_saved(path: Path) -> Iterator[str]:
    """The text's hash in each usual way to save it, the plainest first."""
    if kind_of(path) not in _TEXT:
        return
    with suppress(InputError):
        text = read_text(path).rstrip("\n")
        for encoding in ("utf-8", "utf-8-sig"):
            for newline in ("\n", "\r\n"):
                for ending in ("\n", ""):
                    yield hashlib.sha256((text + ending).replace("\n", newline).encode(encoding)).hexdigest()
