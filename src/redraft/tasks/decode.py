"""A user's file as text, however it was saved: UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ending."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from redraft.core.errors import InputError

MAX_FILE_BYTES = 200 * 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")


def require_small(path: Path) -> None:
    with _reading(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MB. Split it.")


def read_bytes(path: Path) -> bytes:
    require_small(path)
    with _reading(path):
        return path.read_bytes()


def read_text(path: Path) -> str:
    require_small(path)
    return "".join(read_lines(path))


def read_lines(path: Path) -> Iterator[str]:
    """Each ends in a newline, as the file has one or not."""
    with _reading(path):
        encoding, number = _encoding(path), 0
        try:
            with path.open(encoding=encoding, errors="surrogateescape") as stream:
                for line in stream:
                    if "\0" in line:
                        raise InputError(f"{path} is not a text file. Save it as UTF-8 text.")
                    if _UNDECODED.search(line):
                        raise UnicodeError
                    number += 1
                    yield line
        except UnicodeError:
            raise InputError(
                f"{path}:{number + 1}: this is not {encoding} like the rest. Save the file as UTF-8."
            ) from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def _encoding(path: Path) -> str:
    with path.open("rb") as stream:
        start = stream.read(200)
        for mark, encoding in _MARKS:
            if start.startswith(mark):
                return encoding
        if start.count(0) > len(start) / 3:
            return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
        stream.seek(0)
        # One valid multi-byte character means UTF-8, perhaps damaged, which Windows-1252 would silently garble.
        other_bytes = False
        for line in stream:
            if not line.isascii():
                if not line.decode(errors="ignore").isascii():
                    return "utf-8"
                other_bytes = True
    return "cp1252" if other_bytes else "utf-8"
