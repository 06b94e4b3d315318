"""A user's file as text. chardet names its encoding, and a `.gz` file is unpacked on the way."""

import functools
import gzip
import logging
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from redraft.core.errors import InputError
from redraft.tasks.limits import MAX_FILE_BYTES, MAX_ROW_CHARACTERS, file_too_large, row_too_long

SAMPLE_BYTES = 16 * 2**20
PIECE = 2**16
# A null, or a byte that the encoding has no character for.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
logger = logging.getLogger(__name__)


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def kind_of(path: Path) -> str:
    """The suffix that says what the file holds: `.jsonl` for `rows.JSONL.gz`."""
    return (path.with_suffix("") if is_packed(path) else path).suffix.lower()


def require_small(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    """A packed file is measured unpacked."""
    with _opened(path, "rb") as stream:
        stream.seek(limit)
        if stream.read(1):
            raise file_too_large(f"{path}, unpacked," if is_packed(path) else path, limit)


def read_bytes(path: Path) -> bytes:
    require_small(path)
    with _opened(path, "rb") as stream:
        return bytes(stream.read())


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    require_small(path, limit)
    return "".join(read_pieces(path))


def read_pieces(path: Path) -> Iterator[str]:
    """The text in pieces of a fixed size, with every line ending as a newline."""
    return _read(path, lambda stream: stream.read(PIECE))


def read_lines(path: Path) -> Iterator[str]:
    """The lines, each with its newline."""
    for number, line in enumerate(_read(path, lambda stream: stream.readline(MAX_ROW_CHARACTERS + 1)), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise row_too_long(f"{path}:{number}")
        yield line


def _read(path: Path, take: Callable[[IO[str]], str]) -> Iterator[str]:
    encoding, line = _encoding(path), 1
    try:
        with _opened(path, "rt", encoding=encoding, errors="surrogateescape") as stream:
            while text := take(stream):
                if fault := _NOT_TEXT.search(text):
                    line += text.count("\n", 0, fault.start())
                    if fault[0] == "\0":
                        raise InputError(f"{path}:{line}: this holds a null character. Save the file as UTF-8 text.")
                    raise UnicodeError
                line += text.count("\n")
                yield text
    except UnicodeError:
        raise InputError(f"{path}:{line}: this is not {encoding} text. Save the file as UTF-8.") from None


def _encoding(path: Path) -> str:
    with _opened(path, "rb") as stream:
        sample = stream.read(SAMPLE_BYTES)
    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=SAMPLE_BYTES)["encoding"]
    # ASCII may go on as UTF-8 after the sample, and chardet has no name for text that is rich in control codes.
    encoding = "utf-8" if found in ("ascii", None) else str(found).lower()
    if not encoding.startswith("utf"):
        example = re.search(r".{0,20}[^\0-\x7f].{0,20}", sample[:PIECE].decode(encoding, errors="replace"))
        _warn_once(path, encoding + (f" ({example[0].strip()!r})" if example else ""))
    return encoding


@functools.lru_cache(maxsize=64)
def _warn_once(path: Path, reading: str) -> None:
    logger.warning("%s is not UTF-8, and is read as %s. If its letters look wrong, save it as UTF-8.", path, reading)


@contextmanager
def _opened(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    if "\0" in str(path):
        raise InputError(f"{str(path)!r} is no file's name. Check the path.")
    opener: Any = gzip.open if is_packed(path) else open
    try:
        with opener(path, mode, **options) as stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is damaged, cut short, or no gzip file. Pack it again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the path.") from None
