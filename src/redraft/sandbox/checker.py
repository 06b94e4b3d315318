"""Runs the plan of a `Suite` on a program, and counts the asserts that it reaches.

The guest loads this file by its path, so it imports nothing of redraft.
"""

import ast
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

TEST = "<test>"
LONGEST_MESSAGE = 300


class FailedAssertError(AssertionError):
    """Its message has the assert, and what the program gave."""


class Checker:
    """The tests share the program's `names`, and run in order. Each is one test, however many asserts it has."""

    def __init__(self, names: dict[str, Any], entry_point: str, describe: Callable[[BaseException], str]) -> None:
        self.names, self.describe = names, describe
        # Found first, as a test may define functions of its own.
        self.candidate = _named(names, entry_point) if entry_point else _outermost_function(names)
        self.entry_point = entry_point
        self.asserts_reached = 0

    def run(self, plan: dict[str, Any]) -> tuple[list[str], int]:
        """A message for each test that failed, and how many passed."""
        if plan["pytest"]:
            return _run_pytest("\n".join(test["source"] for test in plan["tests"]))
        self.names.update(__compare__=self._compare, __holds__=self._holds, __reached__=self._reached)
        self.names["__failed__"] = FailedAssertError
        failures, passed = [], 0
        for test in plan["tests"]:
            before = self.asserts_reached
            if failure := self._try(test["source"], test["calls"], test["alone"][:LONGEST_MESSAGE]):
                failures.append(f"Failed: {failure}")
            else:
                passed += self.asserts_reached > before
        return failures, passed

    def _try(self, source: str, calls: list[tuple[str, bool]], alone: str) -> str | None:
        try:
            exec(compile(_Instrument(alone).visit(ast.parse(source)), TEST, "exec"), self.names)
            for name, takes_candidate in calls:
                self._call(self.names[name], takes_candidate)
        except FailedAssertError as error:
            return str(error)
        except BaseException as error:
            return f"{alone or _failing_line(source, error)} ({self.describe(error)})"
        return None

    def _call(self, test: Any, takes_candidate: bool) -> None:
        if isinstance(test, type):
            _run_class(test)
        elif not takes_candidate:
            _awaited(test())
        elif self.candidate is None:
            raise FailedAssertError(f"the program must define {self.entry_point or 'a function'}.")
        else:
            _awaited(test(self.candidate))

    def _reached(self, function: Any) -> Any:
        self.asserts_reached += 1
        return function

    def _holds(self, value: Any, shown: str, is_alone: bool) -> None:
        self.asserts_reached += 1
        if not value:
            raise FailedAssertError(shown if is_alone else f"{shown} (got {_shown(value)})")

    def _compare(self, got: Any, wanted: Any, symbol: str, shown: str, is_alone: bool) -> None:
        self.asserts_reached += 1
        if eval(f"got {symbol} wanted") and not (symbol == "==" and _equals_anything(got)):
            return
        if is_alone:
            raise FailedAssertError(f"{shown} (got {_shown(got)})" if symbol == "==" else shown)
        relation = "" if symbol in ("==", "is") else f"{symbol} "
        raise FailedAssertError(f"{shown} (got {_shown(got)}, wanted {relation}{_shown(wanted)})")


class _Instrument(ast.NodeTransformer):
    """Turns each assert into a call that counts it, and that keeps the values for the message."""

    def __init__(self, alone: str) -> None:
        self.alone = alone

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        quoted = [ast.Constant(self.alone or ast.unparse(node)[:LONGEST_MESSAGE]), ast.Constant(bool(self.alone))]
        if isinstance(node.test, ast.Tuple) and node.test.elts:
            node.test = node.test.elts[0]  # `assert (claim, "message")` would hold of any program.
        name, values = "__holds__", [node.test]
        if isinstance(node.test, ast.Compare) and len(node.test.ops) == 1:
            symbol = ast.unparse(ast.Compare(ast.Name("_"), node.test.ops, [ast.Name("_")])).strip("_ ")
            name, values = "__compare__", [node.test.left, node.test.comparators[0], ast.Constant(symbol)]
        call = ast.Call(ast.Name(name, ast.Load()), [*values, *quoted], [])
        return ast.fix_missing_locations(ast.copy_location(ast.Expr(call), node))

    def visit_Try(self, node: ast.Try) -> ast.AST:
        """A handler that only prints or counts a failed assert must not hide it."""
        inside = [inner for handler in node.handlers for inner in ast.walk(handler)]
        if node.handlers and not any(is_assert(inner) or isinstance(inner, ast.Raise) for inner in inside):
            node.handlers.insert(0, ast.ExceptHandler(ast.Name("__failed__", ast.Load()), None, [ast.Raise()]))
        return ast.fix_missing_locations(self.generic_visit(node))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if is_assert(node):
            node.func = ast.copy_location(ast.Call(ast.Name("__reached__", ast.Load()), [node.func], []), node)
        return ast.fix_missing_locations(node)


def is_assert(node: ast.AST) -> bool:
    """An assert, or a call such as `self.assertEqual`, `assert_allclose` or `pytest.raises`."""
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        return name.startswith("assert") or name == "raises"
    return isinstance(node, ast.Assert)


def _run_class(kind: type) -> None:
    """Raises the first failure among its test methods."""
    import unittest

    if not issubclass(kind, unittest.TestCase):
        for name in [name for name in dir(kind) if name.startswith("test")]:
            instance = kind()
            if setup := getattr(instance, "setup_method", None):
                setup(*[getattr(instance, name)][: setup.__code__.co_argcount - 1])
            _awaited(getattr(instance, name)())
        return
    errors: list[BaseException] = []

    class Result(unittest.TestResult):
        def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:  # noqa: N802
            if err:
                errors.append(err[1])

        def addError(self, test: Any, err: Any) -> None:  # noqa: N802
            errors.append(err[1])

        addFailure = addError  # noqa: N815

    unittest.defaultTestLoader.loadTestsFromTestCase(kind).run(Result())
    if errors:
        raise errors[0]


def _run_pytest(source: str) -> tuple[list[str], int]:
    """Each of pytest's cases is one test."""
    import pytest

    failures: list[str] = []
    passes: list[str] = []

    class Listener:
        def pytest_runtest_logreport(self, report: Any) -> None:
            self.pytest_collectreport(report)
            if report.passed and report.when == "call":
                passes.append(report.nodeid)

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                reasons = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
                name = report.nodeid.rpartition("::")[2]
                failures.append(f"Failed: {name} ({' '.join(reasons)[:LONGEST_MESSAGE]})")

    # The program's own test functions are no part of the row's tests.
    for name, value in vars(sys.modules["program"]).items():
        if name.lower().startswith("test") and hasattr(value, "__dict__"):
            value.__test__ = False
    prelude = "from program import *"
    Path("test_row.py").write_text(f"{prelude}\n{source}", "utf-8")
    Path("pytest.ini").touch()
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-q", "--capture=sys", "--basetemp=temp", "-pno:cacheprovider", "-pno:faulthandler"]
    pytest.main([*options, "test_row.py"], plugins=[Listener()])
    return failures, len(passes)


def _named(names: dict[str, Any], entry_point: str) -> Any:
    """It may be an expression, as in `Solution().twoSum`."""
    try:
        return eval(entry_point, names)
    except Exception:
        return None


def _outermost_function(names: dict[str, Any]) -> Any:
    """The program's last function that none of its others calls."""
    codes = {
        name: getattr(getattr(value, "__wrapped__", value), "__code__", None)
        for name, value in names.items()
        if callable(value) and getattr(value, "__module__", None) == "program"
    }
    own = {name: code for name, code in codes.items() if code and name != "main" and not name.startswith("test_")}
    called = {other for name, code in own.items() for other in _names_in(code) if other != name}
    outermost = [name for name in own if name not in called] or list(own)
    return names[outermost[-1]] if outermost else None


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _equals_anything(value: Any) -> bool:
    return (value == object()) is True


def _awaited(result: Any) -> None:
    if hasattr(result, "__await__"):
        import asyncio

        asyncio.run(result)


def _failing_line(source: str, error: BaseException) -> str:
    line, trace = 1, error.__traceback__
    while trace:
        line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == TEST else line
        trace = trace.tb_next
    return "".join(source.splitlines()[line - 1 : line]).strip()[:LONGEST_MESSAGE]


def _shown(value: Any) -> str:
    return repr(value)[:LONGEST_MESSAGE]
