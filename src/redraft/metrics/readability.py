"""How readable a program is, once its tests show that it still does the same."""

import ast
import io
import re
import tokenize
from collections import Counter
from statistics import fmean

from redraft.core.code_blocks import python_in
from redraft.core.score import Score
from redraft.core.value import Row
from redraft.metrics.code import python_tests
from redraft.metrics.lexicon import is_word, lemmas

LONGEST_LINE, DEEPEST, LONGEST_FUNCTION = 100, 3, 30
COMMENT_WORDS = 3
_EMPTY_WORDS = frozenset(
    ["arg", "bar", "data", "foo", "obj", "param", "stuff", "temp", "thing", "tmp", "val", "var", "variable", "my"]
)
_SHORT_FORMS = frozenset(["avg", "char", "chars", "dict", "idx", "len", "max", "min", "num", "nums", "prev", "url"])
_BLOCKS = (ast.If, ast.For, ast.While, ast.Try, ast.With)
Function = ast.FunctionDef | ast.AsyncFunctionDef


def readability(row: Row, output: str, *, label: str) -> Score:
    """The mean of names, comments and structure; 0 if a test in the label fails."""
    tested = python_tests(row, output, column=label)
    if not tested.passed:
        return Score(0, f"The behaviour changed. {tested.feedback}", {"behaviour": 0})
    code = python_in(output)
    tree = ast.parse(code)
    scores = {"names": _names(tree), "comments": _comments(code, tree), "structure": _structure(code, tree)}
    parts = {name: score.value for name, score in scores.items()}
    feedback = " ".join(score.feedback for score in scores.values() if not score.passed)
    return Score(fmean(parts.values()), feedback, {"behaviour": 1, **parts})


def _names(tree: ast.Module) -> Score:
    """Only names that are read count, so well-named dead variables add nothing."""
    nodes = list(ast.walk(tree))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    read = Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    names = [name for name in read if name in bound - {"self", "cls"}]
    unclear = [name for name in names if not _meaningful(name)]
    share = sum(read[name] for name in unclear) / max(1, sum(read[name] for name in names))
    return Score(1 - share, f"Give these names that say what they hold: {', '.join(unclear)}.")


def _meaningful(name: str) -> bool:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return any(len(w) > 2 and w not in _EMPTY_WORDS and (w in _SHORT_FORMS or is_word(w)) for w in words)


def _comments(code: str, tree: ast.Module) -> Score:
    """Each function needs some prose that shares a word with the code. More than that earns nothing."""
    tokens = list(tokenize.generate_tokens(io.StringIO(code).readline))
    comments = [(token.start[0], token.string) for token in tokens if token.type == tokenize.COMMENT]
    names = " ".join(token.string for token in tokens if token.type == tokenize.NAME)
    vocabulary = set().union(*map(lemmas, _words(names)))

    def explained(unit: Function | ast.Module) -> bool:
        first, last = getattr(unit, "lineno", 0) - 2, getattr(unit, "end_lineno", len(code))
        words = _words(" ".join([ast.get_docstring(unit) or "", *(c for n, c in comments if first <= n <= last)]))
        return sum(map(is_word, words)) >= COMMENT_WORDS and any(lemmas(word) & vocabulary for word in words)

    units: list[Function | ast.Module] = [node for node in tree.body if isinstance(node, Function)]
    return Score(fmean(map(explained, units or [tree])), "Add a docstring that says what the code does.")


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z]{3,}", text.lower()))


def _structure(code: str, tree: ast.Module) -> Score:
    starts = Counter(node.lineno for node in ast.walk(tree) if isinstance(node, ast.stmt))
    sizes = [sum(isinstance(n, ast.stmt) for n in ast.walk(f)) for f in ast.walk(tree) if isinstance(f, Function)]
    rules = {
        "Put each statement on its own line.": max(starts.values(), default=1) == 1,
        f"Keep lines within {LONGEST_LINE} characters.": max(map(len, code.splitlines()), default=0) <= LONGEST_LINE,
        f"Nest at most {DEEPEST} blocks deep.": _depth(tree) <= DEEPEST,
        "Split long code into functions.": max(sizes, default=starts.total()) <= LONGEST_FUNCTION,
    }
    broken = [rule for rule, kept in rules.items() if not kept]
    return Score(max(0.0, 1 - len(broken) / 2), " ".join(broken))


def _depth(node: ast.AST) -> int:
    """An `elif` is a child in the tree, and no deeper on the page."""
    depths = [
        _depth(child) + (isinstance(child, _BLOCKS) and child.col_offset != getattr(node, "col_offset", -1))
        for child in ast.iter_child_nodes(node)
    ]
    return max(depths, default=0)
