"""Each task runs its own code, and a metric whose code was edited is another metric."""

import functools
import linecache
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import dspy
import pytest
from support.engine import Scripted
from support.files import write_task

import redraft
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
    "relative": ("from kit.near import VALUE\nscore = lambda row, output: VALUE", "kit/values.py"),
}
OTHERS = {
    "kit/near.py": "from .values import VALUE",
    "first.py": "from helpers import VALUE",
    "kit/__init__.py": "",
    "kit/front.py": "from kit.values import *",
}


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
    names, file = {"__name__": __name__}, f"<cell {hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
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


def test_its_place_in_the_file_and_its_use_leave_it_the_same_metric():
    score = defined(SOURCE)
    before = identity(score)
    score({}, "text")
    assert identity(score) == before == identity(defined("# Note\n" + SOURCE))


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


def test_the_source_counts_and_not_the_bytecode_which_differs_between_pythons():
    score = defined("def score(row, output):\n    return len(output) < 9")
    before = identity(score)
    score.__code__ = score.__code__.replace(co_consts=(*score.__code__.co_consts, "as another compiler might"))
    assert identity(score) == before


def test_lambdas_on_one_line_are_told_apart():
    less, more, same = (lambda row, output: output < "m"), (lambda row, output: output > "m"), lambda row, output: output < "m"  # noqa: E501 # fmt: skip
    assert identity(less) == identity(same) != identity(more)


def test_a_function_that_has_no_source_is_still_told_from_another():
    less, more, same = (eval(f"lambda row, output: output {sign} 'm'") for sign in "<><")
    assert identity(less) == identity(same) != identity(more)


READS = {
    "on import": "MARK = float(FILE.read_text())\nscore = lambda row, output: MARK",
    "on each call": "score = lambda row, output: float(FILE.read_text())",
}


@pytest.mark.parametrize("when", READS)
def test_results_are_not_paired_across_an_edit_to_a_file_in_needs(when):
    code = f"from pathlib import Path\nFILE = Path(__file__).with_name('mark.txt')\n{READS[when]}"
    path = write_task('needs = ["mark.txt"]\n[metric]\nuse = "rules.py:score"', code=code)
    Path("task/mark.txt").write_text("0.25")
    loaded_before, model = Task.load(path), Scripted().lm
    redraft.compile(loaded_before, model, out="variant.json", track=False, baselines=False, search_calls=40)
    Path("task/mark.txt").write_text("0.75")
    assert redraft.evaluate(Task.load(path), model, rounds=1).score == 0.75
    assert redraft.evaluate("variant.json", model).score == 0.75
    redraft.evaluate(loaded_before, model, rounds=2)
    scores = [{entry.report.score for entry in ranking.entries} for ranking in redraft.compare()]
    assert scores[:2] == [{0.25}, {0.75}]
    assert len(scores) == 3


def test_a_file_in_needs_is_no_part_of_a_built_in_metric_that_reads_no_file():
    Path("words.txt").write_text("moon")
    assert Task("t", "Write.", ["x"], label="y", metric="exact_match", needs=["words.txt"]).scoring_code == []


def test_a_file_metric_keeps_the_identity_that_stored_results_have():
    task = write(
        "a", {"rules.py": LAYOUTS["by way of another"][0], "first.py": OTHERS["first.py"], "helpers.py": "VALUE = 1"}
    )
    assert task.scoring_code == ["fdddec32e199cb3bbb4b76b4d5a8865aa5f3e34831d353d87343f526c8ce1b71"]


def test_the_files_of_one_task_share_their_classes():
    files = {
        "task.toml": TASK.replace("[metric]", 'output = "order.v2.py:Order"\n[metric]'),
        "order.v2.py": "from shapes import Order",
        "shapes.py": "import pydantic\nclass Order(pydantic.BaseModel):\n    item: str",
        "rules.py": "import shapes\nscore = lambda row, output: isinstance(output, shapes.Order)",
    }
    assert write("a", files).metric({"x": 1}, '{"item": "pen"}').passed


def test_a_global_that_only_shares_its_name_with_a_local_or_an_attribute_does_not_count():
    source = "{0}\ndef score(row, output):\n    return any(word in output for word in row.words)"
    assert identity(defined(source.format("output = words = 1"))) == identity(defined(source.format("")))


def test_an_attribute_of_the_users_module_counts():
    score = defined("def score(row, output):\n    return len(output) < settings.limits.MOST")
    settings = score.__globals__["settings"] = ModuleType("settings")
    settings.limits, seen = ModuleType("settings.limits"), []
    for settings.limits.MOST, settings.limits.OTHER in ((1, 1), (1, 2), (2, 2)):
        seen.append(identity(score))
    assert seen[0] == seen[1] != seen[2]


def test_a_task_never_gets_another_tasks_helper_and_pickle_finds_its_own():
    rules = "import pickle\nscore = lambda row, output: pickle.loads(b'cpickled_helper\\nVALUE\\n.')"
    first = write("a", {"rules.py": rules, "pickled_helper.py": "VALUE = 0.5", "helpers.py": "VALUE = 1"})
    assert first.metric({"x": 1}, "").value == 0.5
    with pytest.raises(InputError, match="No module named 'helpers'"):
        write("b", {"rules.py": LAYOUTS["plain"][0]}).metric({"x": 1}, "")
