"""Each task runs its own code, and a metric whose code was edited is another metric."""

import functools
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dspy
import pytest

from redraft import InputError, Task

TASK = 'name = "t"\nbrief = "Write."\ninputs = ["x"]\n[metric]\nuse = "rules.py:score"\n'


def write(folder, files):
    for name, text in {"task.toml": TASK, **files}.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    return Task.load(folder)


LAYOUTS = {
    "plain": ("import helpers\nscore = lambda row, output: helpers.VALUE", "helpers.py"),
    "lazy": ("def score(row, output):\n    from helpers import VALUE\n    return VALUE", "helpers.py"),
    "package": ("import kit.inner.values\nscore = lambda row, output: kit.inner.values.VALUE", "kit/inner/values.py"),
    "by way of another": ("from first import VALUE\nscore = lambda row, output: VALUE", "helpers.py"),
    "within a package": ("from kit import front\nscore = lambda row, output: front.VALUE", "kit/values.py"),
    "by name": ("import importlib\nscore = lambda row, output: importlib.import_module('helpers').VALUE", "helpers.py"),
}
OTHERS = {"first.py": "from helpers import VALUE", "kit/__init__.py": "", "kit/front.py": "from kit.values import *"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_task_has_its_own_helpers_and_an_edit_is_noticed(layout):
    rules, helper = LAYOUTS[layout]
    seen = []
    for folder, value in (("a", 0.1), ("b", 0.2), ("a", 0.3)):
        task = write(folder, {"rules.py": rules, **OTHERS, helper: f"VALUE = {value}"})
        seen.append((task.metric({"x": 1}, "text").value, *task.scoring_code))
    assert [value for value, _ in seen] == [0.1, 0.2, 0.3]
    assert len({code for _, code in seen}) == 3


def test_a_score_is_filed_under_the_code_that_gave_it_and_not_a_later_edit():
    task = write("a", {"rules.py": LAYOUTS["plain"][0], "helpers.py": "VALUE = 0.1"})
    before = task.metric({"x": 1}, "text"), task.scoring_code
    Path("a/helpers.py").write_text("VALUE = 0.2")
    assert (task.metric({"x": 1}, "text"), task.scoring_code) == before


def test_a_helper_takes_the_place_of_no_library():
    rules = "import json, pydantic\nscore = lambda row, output: json.loads('1') * bool(pydantic.VERSION)"
    assert write("a", {"rules.py": rules, "json.py": "1 / 0", "pydantic.py": "1 / 0"}).metric({"x": 1}, "").passed


def test_a_broken_helper_is_named():
    with pytest.raises(InputError, match=r"helpers.py:2: SyntaxError"):
        write("a", {"rules.py": LAYOUTS["plain"][0], "helpers.py": "\nVALUE ="}).metric({"x": 1}, "")


def test_the_users_code_outside_the_tasks_folder_counts_too(monkeypatch):
    monkeypatch.syspath_prepend(Path("project").resolve())
    codes = []
    for value in ("0.1", "0.25"):
        write("project", {"shared_rules.py": f"def grade(text):\n    return {value}"})
        monkeypatch.delitem(sys.modules, "shared_rules", raising=False)
        rules = "import shared_rules\nscore = lambda row, output: shared_rules.grade(output)"
        codes.append(write(f"task-{value}", {"rules.py": rules}).scoring_code)
    assert codes[0] != codes[1]


SOURCE = '''
import dataclasses, dspy, functools, re, threading
LIMIT, WORDS, PATTERN, calls, cache, lock = 10, {"alpha", "beta"}, re.compile("x+"), [], {}, threading.Lock()

@functools.cache
def helper(text):
    return len(text) < LIMIT

@dataclasses.dataclass
class Grader:
    weight: float
    count: int = 0

    def __call__(self, row, output):
        self.count += 1
        return self.weight * self.rule(output)

    def rule(self, output):
        return output != "no"

grader = Grader(0.5)

def score(row, output, bonus=0.25):
    """A docstring."""
    with lock:
        calls.append(output)
        cache[output] = any(word in output for word in WORDS)
    return grader(row, output) * helper(output) + bonus * bool(PATTERN.search(output))
'''


def defined(source):
    """As in a notebook's cell."""
    names = {"__name__": __name__}
    exec(compile(source, "<cell>", "exec"), names)
    return names["score"]


def identity(metric):
    return Task("t", "Write.", ["x"], metric=metric).scoring_code


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ bonus", "- bonus"),
        ("bonus=0.25", "bonus=0.5"),
        ("< LIMIT", "> LIMIT"),
        ("= 10,", "= 11,"),
        ('"beta"', '"gamma"'),
        ('"x+"', '"y+"'),
        ("word in output", "word not in output"),
        ("Grader(0.5)", "Grader(0.4)"),
        ('!= "no"', '!= "yes"'),
    ],
)
def test_any_edit_to_a_python_metric_makes_another_metric(old, new):
    assert identity(defined(SOURCE)) != identity(defined(SOURCE.replace(old, new)))


def test_comments_and_use_leave_it_the_same_metric():
    score = defined(SOURCE)
    before = identity(score)
    score({}, "text")
    assert identity(score) == before == identity(defined("# Note\n" + SOURCE.replace("A docstring", "Another")))


@pytest.mark.parametrize(
    "table",
    ["defaultdict(int, a={})", "defaultdict(lambda: 9, a={})", "MappingProxyType(dict(a={}))", "dict(a=deque([{}]))"],
)
def test_a_table_that_it_reads_counts_and_reading_it_does_not(table):
    source = "from collections import *\nfrom types import *\nTABLE = {}\ndef score(row, output): return TABLE[output]"
    score, edited = (defined(source.format(table.format(weight))) for weight in (1, 2))
    before = identity(score)
    with suppress(KeyError):
        score({}, "other")
    assert identity(score) == before != identity(edited)


def test_a_module_that_it_imports_as_it_runs_counts(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    score, seen = defined("def score(row, output):\n    import late_rules\n    return late_rules.MARK"), []
    for mark in (0, 0, 1):
        Path("late_rules.py").write_text(f"MARK = {mark}")
        seen.append(identity(score))
    assert seen[0] == seen[1] != seen[2]


def test_it_is_the_same_in_another_process():
    ending = "import redraft\nprint(redraft.Task('t', 'W.', ['x'], metric=score).scoring_code[0])"
    Path("script.py").write_text(SOURCE.replace(" dspy,", "") + ending)
    printed = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True).stdout
    assert [printed.strip()] == identity(defined(SOURCE))


@pytest.mark.parametrize(
    "make",
    [
        lambda limit: lambda row, output: len(output) < limit,
        lambda limit: functools.partial(lambda row, output, most: len(output) < most, most=limit),
        lambda limit: {"use": lambda row, output, most: len(output) < most, "most": limit},
        lambda limit: [lambda row, output: re.match(f".{limit}", output) is None],
        lambda limit: dspy.evaluate.SemanticF1(threshold=limit / 10),
    ],
)
def test_its_settings_count(make):
    assert identity(make(1)) == identity(make(1)) != identity(make(2))
