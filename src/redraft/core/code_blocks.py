"""Chooses the Python program among a reply's code blocks."""

import ast
import builtins
import re
import symtable
import textwrap
import warnings
from typing import NamedTuple

from redraft.core.diff import similarity
from redraft.core.fences import code_blocks

_LANGUAGES = ("python", "python3", "py")
_OLD = re.compile(r"\b(?:bug|buggy|original|before|old|previous|wrong|incorrect|broken|instead of|your code)\b", re.I)
_NEW = re.compile(r"\b(?:fix|fixed|corrected|correct|revised|improved|updated|new|after|final|faster|better)\b", re.I)
_DEFINITION = re.compile(r"^(?:async def|def|class) (\w+)", re.M)
_FUTURE = re.compile(r"^from __future__ import .*\n", re.M)
_SETUP = ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign
# Two scripts with this share of their text in common are versions of one program.
ALIKE = 0.6
# Reading a model's code must not print Python's warnings about it.
warnings.filterwarnings("ignore", module="<program>|<test>")


class _Block(NamedTuple):
    """`lead_in` is the line before the fence."""

    code: str
    lead_in: str

    @property
    def defines(self) -> set[str]:
        return set(_DEFINITION.findall(self.code))

    @property
    def is_new(self) -> bool:
        return bool(_NEW.search(self.lead_in))

    @property
    def is_old(self) -> bool:
        return bool(_OLD.search(self.lead_in)) and not self.is_new


def python_in(reply: str) -> str:
    """Return the latest version of the reply's program, with the imports and constants that it needs from other blocks.

    The program is the first block that defines something, or else the first that does something.
    A reply that has no block, or that is Python as it stands, is returned whole.
    """
    blocks = [_Block(block.code, block.lead_in[-200:]) for block in code_blocks(reply, _LANGUAGES)]
    if not blocks or _compiles(reply):
        return reply
    chosen = min(blocks, key=lambda block: (not block.defines, _is_setup(block.code)))
    for block in blocks[blocks.index(chosen) + 1 :]:
        if _replaces(block, chosen):
            chosen = block
        elif _completes(block, chosen):
            chosen = chosen._replace(code=f"{chosen.code}\n{block.code}")
    code = chosen.code
    for statement in reversed([statement for block in blocks for statement in _statements(block.code)]):
        if isinstance(statement, _SETUP) and _supplies(statement, code):
            start = max((line.end() for line in _FUTURE.finditer(code)), default=0)
            code = f"{code[:start]}{ast.unparse(statement)}\n{code[start:]}"
    return code


def continuing(prompt: str, code: str, function: str) -> str:
    """The program for a `prompt` that is itself the start of one: `code` is the function's body, or all of it again."""
    if function not in _DEFINITION.findall(prompt) or not _compiles(prompt) or "__future__" in code:
        return code
    if _compiles(code) and code.strip():
        # Without the prompt's own stub, so that a program that lacks the function is told so.
        return f"{prompt}\ndel {function}\n{code}"
    # A reply loses the indent of its first line, and a code block that of all its lines.
    bodies = (code, f"    {code}", textwrap.indent(code, "    "))
    return next((whole for body in bodies if _compiles(whole := f"{prompt.rstrip()}\n{body}")), code)


def _replaces(later: _Block, earlier: _Block) -> bool:
    if (later.is_old and not earlier.is_old) or not _is_program(later.code):
        return False
    if earlier.defines:
        is_rewrite = earlier.is_old and later.is_new and not later.defines & earlier.defines
        return later.defines >= earlier.defines or (is_rewrite and not _uses(later, earlier))
    is_alike = similarity(earlier.code, later.code) >= ALIKE
    return is_alike or later.is_new or earlier.is_old or not _is_program(earlier.code)


def _completes(later: _Block, earlier: _Block) -> bool:
    """Whether both only define things, and one needs or mends a function of the other."""
    if later.is_old or not later.defines or not _is_program(later.code):
        return False
    if any(isinstance(node, ast.Expr | ast.Assert) for block in (earlier, later) for node in _statements(block.code)):
        return False
    return bool(later.defines & earlier.defines) or _uses(later, earlier) or _uses(earlier, later)


def _uses(block: _Block, other: _Block) -> bool:
    return bool((other.defines - block.defines) & set(re.findall(r"\w+", block.code)))


def _is_setup(code: str) -> bool:
    statements = _statements(code)
    return bool(statements) and all(isinstance(statement, _SETUP) for statement in statements)


def _supplies(statement: ast.stmt, code: str) -> bool:
    """Whether an import or an assignment gives `code` a global name that it reads and does not define."""
    if not _compiles(code):
        return False
    setup = ast.unparse(statement)
    tables = [top := symtable.symtable(code, "<program>", "exec")]
    for table in tables:
        tables += table.get_children()
    read = {symbol.get_name() for table in tables for symbol in table.get_symbols() if symbol.is_global()}
    missing = read - _bound(top) - set(dir(builtins))
    if setup.endswith("import *"):
        return setup not in code and bool(missing)
    # An example such as `total = add(1, 2)` uses the program, so it can't run before it.
    own = symtable.symtable(setup, "<program>", "exec")
    return bool(missing & _bound(own)) and not (set(own.get_identifiers()) - _bound(own)) & set(
        _DEFINITION.findall(code)
    )


def _bound(table: symtable.SymbolTable) -> set[str]:
    return {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned() or symbol.is_imported()}


def _is_program(code: str) -> bool:
    """Not what a program printed, and not an excerpt with `...` for the rest."""
    statements = _statements(code)
    expressions = [node.value for part in statements for node in ast.walk(part) if isinstance(node, ast.Expr)]
    if any(isinstance(value, ast.Constant) and value.value is ... for value in expressions):
        return False
    return any(not isinstance(node, ast.Expr) or isinstance(node.value, ast.Call) for node in statements)


def _statements(code: str) -> list[ast.stmt]:
    return ast.parse(code, "<program>").body if _compiles(code) else []


def _compiles(code: str) -> bool:
    try:
        compile(code, "<program>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
