"""Reads a row's tests: bare asserts, HumanEval's `check(candidate)`, test functions, unittest and pytest.

Many define their asserts and leave the calling to a runner. This finds what to call, and `checker.py` calls it.
"""

import ast
import textwrap
from collections.abc import Sequence
from typing import Any

from redraft.sandbox.checker import is_assert

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
_RUNNERS = ("unittest.main(", "pytest.main(")


class Suite:
    """Each of the `tests` is Python source. Raises `ValueError` for one that is not."""

    def __init__(self, tests: Sequence[str]) -> None:
        self._tests = [textwrap.dedent(test).strip() for test in tests]
        self._bodies = [_statements(test) for test in self._tests]
        self._statements = [statement for body in self._bodies for statement in body]
        used = {name for node in self._statements for name in _names(node) if name != getattr(node, "name", None)}
        self._unused = [node for node in self._statements if isinstance(node, Function) and node.name not in used]

    @property
    def can_fail(self) -> bool:
        """Whether running it would reach an assert."""
        if self.needs_pytest:
            return any(is_assert(inner) for node in self._statements for inner in ast.walk(node))
        return self._reaches_assert(
            [node for node in self._statements if not isinstance(node, Definition) or self._awaits_call(node)]
        )

    @property
    def needs_pytest(self) -> bool:
        """Whether it has test functions, and they use pytest's fixtures, marks or helpers."""
        if any(
            node.name.startswith("test") and _required(node) and not _takes_candidate(node) for node in self._unused
        ):
            return True
        nodes = [inner for node in self._statements for inner in ast.walk(node)]
        has_tests = any(isinstance(node, Function) and node.name.startswith("test") for node in nodes)
        return has_tests and any(map(_imports_pytest, nodes))

    def plan(self) -> dict[str, Any]:
        """What the checker needs, as JSON. A test that is one assert is `alone`, and is quoted as it was written."""
        tests = [
            {
                "source": "\n".join(map(ast.unparse, body)),
                "calls": [[node.name, _takes_candidate(node)] for node in body if self._awaits_call(node)],  # type: ignore[attr-defined]
                "alone": test if [type(node) for node in body] == [ast.Assert] else "",
            }
            for test, body in zip(self._tests, self._bodies, strict=True)
        ]
        return {"tests": tests, "pytest": self.needs_pytest}

    def _reaches_assert(self, start: list[ast.stmt]) -> bool:
        """Whether there is one in these statements, or in what they use of the suite's functions and classes."""
        defined = {node.name: node for node in self._statements if isinstance(node, Definition)}
        reached = list(start)
        for node in reached:
            reached += [defined.pop(name) for name in _names(node) if name in defined]
        return any(is_assert(inner) for node in reached for inner in ast.walk(node))

    def _awaits_call(self, node: ast.stmt) -> bool:
        """Whether it defines a test that nothing in the suite calls."""
        if isinstance(node, ast.ClassDef):
            return node.name.startswith("Test") or any(ast.unparse(base).endswith("TestCase") for base in node.bases)
        if not isinstance(node, Function) or node not in self._unused:
            return False
        is_test = node.name.startswith(("test", "check")) or self._reaches_assert([node])
        return is_test and not _starts_runner(node.body[-1]) and (not _required(node) or _takes_candidate(node))


def _statements(test: str) -> list[ast.stmt]:
    """With the block under `if __name__ == "__main__"` brought out, less the call that starts a test runner."""
    try:
        tree = ast.parse(test, "<test>")
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"the row's test {test[:60]!r} is no Python ({error})") from None
    statements = []
    for node in tree.body:
        statements += node.body if isinstance(node, ast.If) and "__name__" in _names(node.test) else [node]
    return [node for node in statements if not _starts_runner(node)]


def _starts_runner(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr | ast.Raise) and any(call in ast.unparse(node) for call in _RUNNERS)


def _takes_candidate(node: ast.stmt) -> bool:
    """Whether its one parameter is the function to test."""
    if not isinstance(node, Function) or node.decorator_list or len(required := _required(node)) != 1:
        return False
    called = [ast.unparse(inner.func) for inner in ast.walk(node) if isinstance(inner, ast.Call)]
    return node.name == "check" or required[0] in ("candidate", *called)


def _required(node: Function) -> list[str]:
    given = [*node.args.posonlyargs, *node.args.args]
    return [argument.arg for argument in given[: len(given) - len(node.args.defaults)]]


def _names(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _imports_pytest(node: ast.AST) -> bool:
    if isinstance(node, ast.Import):
        return any(alias.name == "pytest" for alias in node.names)
    return isinstance(node, ast.ImportFrom) and node.module == "pytest"
