"""Test suites in the forms that data sets publish them in, and replies with more than one code block."""

from textwrap import indent

import pytest

from redraft.core.code_blocks import python_in
from redraft.metrics import python_tests
from redraft.sandbox.run import run_python

RIGHT, WRONG = "def double(n):\n    return 2 * n", "def double(n):\n    return n + 2"
CHECK = "METADATA = {}\n\ndef check(candidate):\n    assert candidate(2) == 4\n    assert candidate(3) == 6\n"
UNITTEST = """import unittest
class Doubling(unittest.TestCase):
    def test_three(self):
        self.assertEqual(double(3), 6)
if __name__ == "__main__":
    unittest.main()"""
SUITES = {
    "humaneval": CHECK,
    "called": CHECK + "check(double)",
    "function": "def test_three():\n    assert double(3) == 6",
    "async": "async def test_three():\n    assert double(3) == 6",
    "class": "class TestDouble:\n    def test_three(self):\n        assert double(3) == 6",
    "main": "if __name__ == '__main__':\n    assert double(3) == 6",
    "imported": "from solution import double\nassert double(3) == 6",
    "uncalled main": "def test_it():\n    assert double(3) == 6\ndef main():\n    test_it()\nassert callable(double)",
    "caught": "try:\n    assert double(3) == 6\nexcept Exception:\n    print('failed')",
    "second try": "try:\n    assert double(3) == 7\nexcept AssertionError:\n    assert double(3) == 6",
    "tuple": "assert (double(3) == 6, 'twice')",
    "csv cell": "['assert double(3) == 6']",
    "unittest": UNITTEST,
    "pytest": "import pytest\n@pytest.mark.parametrize('n', [3])\ndef test_it(n):\n    assert double(n) == 6",
}


def score(tests, program, **row):
    return python_tests({"tests": tests, **row}, program)


@pytest.mark.parametrize("form", SUITES)
def test_every_form_of_suite_runs_and_says_what_came(form):
    assert score(SUITES[form], RIGHT).value == 1
    wrong = score(SUITES[form], WRONG)
    assert wrong.value == 0
    assert "5" in wrong.feedback
    assert "6" in wrong.feedback


@pytest.mark.parametrize("tests", [CHECK, UNITTEST, ["import math", "assert double(3) == 6"]])
def test_an_empty_program_passes_nothing(tests):
    assert score(tests, "pass").value == 0


def test_the_candidate_is_the_entry_point_or_else_the_outermost_function():
    with_helper = "def double(n):\n    return add(n, n)\ndef add(a, b):\n    return a + b"
    assert score(CHECK, with_helper).passed
    assert score(CHECK, f"{RIGHT}\ndef other(n): return 0", entry_point="double").passed
    assert score(CHECK, RIGHT, entry_point="twice").feedback == "Failed: the program must define twice."


@pytest.mark.parametrize(
    ("output", "value"),
    [
        ("    return mul(2, n)\n", 1),
        ("m = 2\n    return mul(m, n)", 1),
        ("def double(n): return mul(2, n)", 1),
        ("pass", 0),
    ],
)
def test_a_program_may_continue_the_rows_prompt(output, value):
    prompt = 'from operator import mul\n\ndef double(n):\n    """Twice n."""\n'
    assert score(CHECK, output, prompt=prompt, entry_point="double").value == value


@pytest.mark.parametrize(
    "tests", ["# assert double(2) == 4", "print('assert')", "def helper(a, b):\n    assert a == b", "assert double(2"]
)
def test_tests_that_cannot_run_are_refused(tests):
    with pytest.raises(ValueError, match=r"any program would pass|is no Python"):
        score(tests, RIGHT)


def test_asserts_that_the_program_keeps_from_running_pass_nothing():
    result = score("for n in evens():\n    assert n % 2 == 0", "def evens(): return []")
    assert (result.value, result.feedback) == (0, "No assert of the tests was reached, so nothing has passed.")


@pytest.mark.parametrize(
    ("last", "feedback"),
    [
        ("assert double(n) == 2 * n", "Failed: assert double(n) == 2 * n (got 9, wanted 14)"),
        ("assert double(n) > 10", "Failed: assert double(n) > 10 (got 9, wanted > 10)"),
        ("assert double(None)", "Failed: assert double(None) (TypeError: "),
    ],
)
def test_the_failing_assert_of_a_long_block_is_the_feedback(last, feedback):
    assert score("assert double(2) == 4\n" * 40 + f"n = 7\n{last}", WRONG).feedback.startswith(feedback)


def fence(code, language="python"):
    return f"\n```{language}\n{code}\n```\n"


@pytest.mark.parametrize(
    ("reply", "program"),
    [
        (f"The bug was here:{fence(WRONG)}Fixed:{fence(RIGHT)}", RIGHT),
        (f"Vorher:{fence(WRONG)}Nachher:{fence(RIGHT)}", RIGHT),
        (f"Fixed:{fence(RIGHT)}The original was:{fence(WRONG)}", RIGHT),
        (f"The bug was here:{fence('return n + 2')}Fixed:{fence(RIGHT)}", RIGHT),
        (f"{fence(RIGHT)}Use it so:{fence('print(double(2))')}", RIGHT),
        (f"{fence(RIGHT)}Its shape is:{fence('def double(n): ...')}", RIGHT),
        (f"The bug was here:{fence('print(1 - 2)')}Fixed:{fence('print(1 + 2)')}", "print(1 + 2)"),
        (f"{fence('print(1 + 2)')}The correct output:{fence('3', '')}", "print(1 + 2)"),
        (f"{fence(RIGHT)}Then:{fence('def four(): return double(2)')}", f"{RIGHT}\n\ndef four(): return double(2)"),
    ],
)
def test_the_program_is_the_latest_version_in_the_reply(reply, program):
    assert python_in(reply).strip() == program


@pytest.mark.parametrize(
    "code",
    [
        "def main():\n    print(7)\n    1 / 0\nthreading.Thread(target=main).start()",
        "def main():\n    time.sleep(0.05)\n    print(7)\n    1 / 0\nthreading.Thread(target=main).start()",
        "threading.Thread(target=print, args=[7]).start()\n1 / 0",
    ],
)
def test_a_program_that_raises_in_any_thread_has_failed(code):
    assert run_python(f"import threading, time\n{code}").fault.startswith("ZeroDivisionError")


@pytest.mark.parametrize(
    "code",
    [
        "print(open('/dev/stdin').read())",
        "open('/dev/stdout', 'w').write(open(0).read())",
        "import threading\nn = input()\nthreading.Timer(0.05, lambda: print(n)).start()",
        "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor()\npool.submit(print, input())",
        "import pickle\nclass N(int): pass\nprint(pickle.loads(pickle.dumps(N(input()))))",
    ],
)
def test_a_program_may_read_and_print_in_any_usual_way(code):
    run = run_python(code, stdin="7")
    assert (run.stdout.strip(), run.fault) == ("7", None)


DOCUMENTED = 'def double(n):\n    """\n    ```python\n    double(2)\n    ```\n    """\n    return 2 * n'


@pytest.mark.parametrize(
    "reply",
    [
        f"````python\n{RIGHT}\n````",
        f"~~~python\n{RIGHT}\n~~~",
        f"Here is the fix: ```python\n{RIGHT}\n```\nThat is all.",
        f"Fixed: ```\n{RIGHT}\n```\nThe original: ```\n{WRONG}\n```",
        f"```python\n{RIGHT}```\nThat is all.",
        f"```python\n{RIGHT}",
        f"Use ```python\n{RIGHT}\n``` and run it.",
        f"```python {RIGHT}\n```",
        f"```Python title='a.py'\r\n{RIGHT}\r\n```",
        f"<answer>{fence(RIGHT)}</answer>",
        f"1. Replace it:{indent(fence(RIGHT), '   ')}2. Run it.",
        f"1. Replace it:\n   ```python\n{RIGHT}\n   ```\n2. Run it.",
        f"Steps:\n- Replace it:{indent(fence(RIGHT), ' ' * 8)}- Run it.",
        f"Like so:{indent(fence(RIGHT), '> ')}",
        f"{fence('pip install nothing', 'bash')}{fence(RIGHT)}",
    ],
)
def test_code_is_found_in_any_fence(reply):
    assert python_in(reply).strip() == RIGHT


@pytest.mark.parametrize("reply", [DOCUMENTED, fence(DOCUMENTED), f"````\n{DOCUMENTED}\n````"])
def test_a_fence_in_a_docstring_is_part_of_the_code(reply):
    assert python_in(reply).strip() == DOCUMENTED


@pytest.mark.parametrize(
    "blocks",
    [
        ["import operator", "def double(n):\n    return operator.mul(2, n)"],
        ["from operator import *", "def double(n):\n    return mul(2, n)"],
        ["import math", "TWO = math.isqrt(4)", "def double(n):\n    return TWO * n"],
        ["def double(n):\n    return mul(2, n)", "from operator import mul"],
        ["from operator import mul\ndef double(n):\n    return mul(3, n)", "def double(n):\n    return mul(2, n)"],
        ["from __future__ import annotations\ndef double(n):\n    return mul(2, n)", "from operator import mul"],
        ["def double(n):\n    return sum([n, n])", "sum = 3"],
        ["import no_such_module", RIGHT, "n = double(input())"],
        ["import functools", "double = functools.partial(int.__mul__, 2)\nprint(double(1))"],
    ],
)
def test_a_program_gets_the_imports_and_constants_that_it_needs_from_other_blocks(blocks):
    assert score("assert double(3) == 6", "Then:".join(map(fence, blocks))).feedback == ""
