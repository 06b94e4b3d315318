"""Checks whether a task's file is unchanged, apart from line endings, which Git and editors convert."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from redraft.core.errors import InputError
from redraft.core.files import file_digest
from redraft.tasks.decode import read_text
from redraft.tasks.records import DELIMITED, JSON


def has_digest(path: Path, sha256: str) -> bool:
    """Whether the file has this hash, or had it before its line ends or its byte-order mark were changed."""
    return file_digest(path) == sha256 or (path.suffix.lower() in (*DELIMITED, *JSON) and sha256 in _as_saved(path))


def _as_saved(path: Path) -> Iterator[str]:
    """Yield the text's hash for each kind of line ending, with and without a byte-order mark."""
    with suppress(InputError):
        text = read_text(path).rstrip("\n")
        for newline, encoding, ending in itertools.product(("\n", "\r\n"), ("utf-8", "utf-8-sig"), ("\n", "")):
            yield hashlib.sha256((text + ending).replace("\n", newline).encode(encoding)).hexdigest()
