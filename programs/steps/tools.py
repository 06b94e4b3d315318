"""The built-in tools of the `critic` method. Each returns text or raises an error. The model reads their docstrings."""

import ast
import math
import operator
import re
import textwrap
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

from redraft.core.code_blocks import python_in
from redraft.core.errors import InputError
from redraft.programs.steps.retrieval import Index
from redraft.sandbox.run import run_python
from redraft.tasks.decode import read_text

PASSAGE_CHARACTERS = 400
EXACT_POWER_BITS = 1000
_OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def python(code: str) -> str:
    """Runs a Python program, and gives what it prints."""
    run = run_python(python_in(code))
    if run.fault:
        raise ValueError(run.fault)
    return run.stdout.strip() or "It ran to its end and printed nothing."


def calculator(expression: str) -> str:
    """Works out arithmetic, such as (12 + 3) * 4."""
    plain = re.sub(r"\$|(?<=\d),(?=\d{3})", "", expression.partition("=")[0]).replace("^", "**")
    plain = plain.replace("\N{MULTIPLICATION SIGN}", "*").replace("\N{DIVISION SIGN}", "/")
    try:
        value = _value(ast.parse(plain.strip(), mode="eval").body)
    except ZeroDivisionError:
        raise ValueError("it divides by zero") from None
    return str(value if value.denominator == 1 else float(value))


def _value(node: ast.expr) -> Fraction:
    """Evaluate an expression exactly, because a rounded result could contradict a correct draft."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return Fraction(str(number))
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            return _power(_value(left), _value(right))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATIONS:
            return Fraction(_OPERATIONS[type(op)](_value(left), _value(right)))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATIONS:
            return Fraction(_OPERATIONS[type(op)](_value(operand)))
    raise ValueError("only numbers, brackets and + - * / ** % can be worked out")


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    """Return a power. A large one is computed in floats, so that it overflows and does not exhaust the memory."""
    bits = max(base.numerator.bit_length(), base.denominator.bit_length()) * abs(exponent)
    if exponent.denominator == 1 and bits <= EXACT_POWER_BITS:
        return base**exponent.numerator
    return Fraction(str(math.pow(base, exponent)))


class Documents:
    """The .txt and .md files under a folder, as passages."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"the document folder {folder} does not exist. Name a folder of .txt or .md files.")
        files = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".txt", ".md") and path.is_file())
        self._passages = [passage for file in files for passage in _passages(read_text(file))]
        if not self._passages:
            raise InputError(f"the document folder {folder} holds no .txt or .md file with text in it.")
        self._index = Index(self._passages)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def search(self, query: str, seen: str = "") -> str:
        """Return the best passage that is not in `seen`, so that a repeated query finds something new."""
        found = (self._passages[index] for index in self._index.search(query))
        return next((passage for passage in found if passage not in seen), "Nothing was found.")


def _passages(text: str) -> list[str]:
    """Split a text into passages of whole sentences. A passage keeps to the size limit and to one paragraph."""
    passages: list[str] = []
    for paragraph in re.split(r"\n\s*\n", text):
        start = len(passages)
        for sentence in re.split(r"(?<=[.!?])\s+", " ".join(paragraph.split())):
            for piece in textwrap.wrap(sentence, PASSAGE_CHARACTERS):
                if len(passages) > start and len(passages[-1]) + len(piece) < PASSAGE_CHARACTERS:
                    passages[-1] += f" {piece}"
                else:
                    passages.append(piece)
    return passages
