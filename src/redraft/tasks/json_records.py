"""The records of a JSON or JSON Lines file, read a piece at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from redraft.core.errors import InputError
from redraft.tasks.columns import Placed
from redraft.tasks.decode import read_pieces
from redraft.tasks.limits import MAX_ROW_CHARACTERS, parser_limits, row_too_long

_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder()
# A fault this near the end of what has been read may only be a cut `-Infinity` or escape.
_LONGEST_TOKEN = 12
_LONG_ROW = 2**18


def json_records(path: Path) -> Iterator[Placed]:
    """The file's values, on one line each or on many. An array stands for its items."""
    text = _Text(path)
    while text.peek():
        if not text.take("["):
            yield text.place, text.value()
            continue
        number = 0
        while not text.take("]"):
            if number and not text.take(","):
                raise text.invalid("Expecting ',' or ']'")
            number += 1
            text.peek()
            yield f"{path}:{text.line}: item {number}", text.value()


class _Text:
    """A position in the file, with only the text ahead of it in memory."""

    def __init__(self, path: Path) -> None:
        self.line = 1
        self._path, self._pieces = path, read_pieces(path)
        self._text, self._at = "", 0

    @property
    def place(self) -> str:
        return f"{self._path}:{self.line}"

    def peek(self) -> str:
        """Move past white space, and return the next character, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                with parser_limits(self.place):
                    value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if cut and self._read_more():
                    continue
                self._move_to(error.pos)
                raise self.invalid(error.msg.removesuffix(" at")) from None
            self._move_to(end)
            return value

    def invalid(self, reason: str) -> InputError:
        return InputError(f"{self.place}: not valid JSON ({reason}). Mend that line.")

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Each time, the row is parsed from its start. So the text ahead doubles, and soon goes right to the limit."""
        ahead = self._text[self._at :]
        if len(ahead) > MAX_ROW_CHARACTERS:
            raise row_too_long(self.place, "If it holds the rows under a key, save that list alone as the file.")
        pieces, size = [ahead], len(ahead)
        enough = 2 * size if size < _LONG_ROW else MAX_ROW_CHARACTERS
        for piece in self._pieces:
            pieces.append(piece)
            size += len(piece)
            if size > enough:
                break
        self._text, self._at = "".join(pieces), 0
        return size > len(ahead)
