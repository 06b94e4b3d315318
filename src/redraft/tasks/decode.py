"""Reads a user's file as text. chardet names its encoding, and a `.gz` file is decompressed on the way."""

import functools
import gzip
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from redraft.core.errors import InputError
from redraft.tasks.limits import MAX_FILE_BYTES, MAX_ROW_CHARACTERS, file_too_large, row_too_long

SAMPLE_BYTES = 16 * 2**20
CODE_PAGES = ("cp874", "cp932", "cp949", "gb18030", "big5hkscs", *(f"cp{number}" for number in range(1250, 1257)))
ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", *CODE_PAGES)
# A few letters fit several code pages: "naïve" in Windows-1252 is "naďve" in Windows-1250. The common one is favoured.
WEIGHTS = {"Windows-1252": 4}
# A null, or a byte that the encoding has no character for.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
logger = logging.getLogger(__name__)


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def kind_of(path: Path) -> str:
    """Return the suffix that says what the file holds: `.jsonl` for `rows.JSONL.gz`."""
    return (path.with_suffix("") if is_packed(path) else path).suffix.lower()


def require_small(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    """Refuse a file that is over the limit. A compressed file is measured decompressed."""
    with opened(path, "rb") as stream:
        stream.seek(limit)
        if stream.read(1):
            raise file_too_large(f"{path}, unpacked," if is_packed(path) else path, limit)


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    require_small(path, limit)
    return "".join(read_lines(path, limit))


def read_lines(path: Path, longest: int = MAX_ROW_CHARACTERS) -> Iterator[str]:
    """Yield the lines, with every line ending as a newline. A line that is not valid text is refused."""
    encoding, number = _encoding(path), 1
    try:
        with opened(path, "rt", encoding=encoding, errors="surrogateescape") as stream:
            while line := stream.readline(longest + 1):
                if len(line) > longest:
                    raise row_too_long(f"{path}:{number}")
                if _NOT_TEXT.search(line):
                    raise UnicodeError
                yield line
                number += 1
    except UnicodeError:
        fault = f"this line is not {encoding.removesuffix('-sig')} text, or holds a null character"
        raise InputError(f"{path}:{number}: {fault}. Save the file as UTF-8.") from None


def _encoding(path: Path) -> str:
    """Return the file's encoding. In doubt it is UTF-8, so that any line that is not UTF-8 is refused."""
    with opened(path, "rb") as stream:
        sample = stream.read(SAMPLE_BYTES)
    if b"\0" in sample[:1000]:  # UTF-16 and UTF-32 have nulls.
        return _likeliest(sample)
    text = sample.decode(errors="replace")
    # chardet rules out UTF-8 for one stray byte, and a code page would then garble every other accent.
    if 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8-sig"
    # A lot of English outweighs a few foreign words, so those alone must not point to another code page.
    words = b" ".join(word for word in sample.split() if len(word) - len(word.decode("ascii", "ignore")) > 1)
    if (encoding := _likeliest(sample)) == "utf-8" or _likeliest(words) not in (encoding, "utf-8"):
        return "utf-8"
    _warn_once(path, encoding)
    return encoding


@functools.lru_cache(maxsize=64)
def _warn_once(path: Path, encoding: str) -> None:
    logger.warning("%s is not UTF-8, and is read as %s. If its letters look wrong, save it as UTF-8.", path, encoding)


def _likeliest(sample: bytes) -> str:
    found = chardet.detect_all(sample, ignore_threshold=True, include_encodings=ENCODINGS, no_match_encoding="utf-8")
    return max(found, key=lambda one: one["confidence"] * WEIGHTS.get(str(one["encoding"]), 1))["encoding"] or "utf-8"


@contextmanager
def opened(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    if "\0" in str(path):
        raise InputError(f"{str(path)!r} is not a file name. Check the path.")
    opener: Any = gzip.open if is_packed(path) else open
    try:
        with opener(path, mode, **options) as stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is damaged, cut short, or not a gzip file. Compress it again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the path.") from None
