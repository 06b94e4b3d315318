"""Each wrong input gives exit status 2 and a message with its place and fix, before any model call."""

from pathlib import Path

import pytest
from support.files import COVERAGE, HEAD, write_rows, write_task
from support.writer import concepts_task, rows

from redraft import InputError, Task

OWN_METRIC = '[metric]\nuse = "rules.py:score"\n'


@pytest.mark.parametrize(
    ("tail", "code", "message"),
    [
        ("feedback = self\n", None, "task.toml:5: not valid TOML"),
        ('fedback = "self"\n', None, "task.toml:5: unknown key 'fedback'. Did you mean 'feedback'?"),
        ('feedback = "both"\n', None, "task.toml:5: feedback: Input should be 'checks' or 'self'"),
        ('label = "concepts"\n', None, "task.toml:5: label: 'concepts' is also an input"),
        ("format = 2\n", None, "Upgrade redraft"),
        ("", None, "nothing scores this task"),
        (COVERAGE + '[critique]\nrol = "x"\n', None, "task.toml:10: unknown key 'rol'"),
        (COVERAGE + '[[checks]]\nuse = "max_word"\n', None, "task.toml:10: unknown check 'max_word'. Did you mean"),
        ('[[checks]]\nuse = "max_words"\n', None, "task.toml:6: max_words: missing a required"),
        ('[[checks]]\nuse = "max_words"\nlimt = 3\n', None, "'limt'. It is called with (row, output)"),
        ('[[checks]]\nuse = "max_words"\nlimit = "few"\n', None, "limit = 'few': Input should be a valid integer"),
        ('feedback = "self"\nmetric = "concept_coverage"\n[[checks]]\nuse = "max_wrods"', None, "unknown check"),
        ('[[checks]]\nuse = "regex"\npattern = "("\n', None, "valid regular expression"),
        ('[[checks]]\nuse = "exact_match"\n', None, "reads the label, so it can't steer"),
        ('[metric]\nuse = "exact_match"\n', None, "exact_match needs a label"),
        ('label = "gold"\n' + COVERAGE, None, "rows.jsonl:1: no column 'gold'"),
        ('feedback = "checks"\n[metric]\nuse = "concept_coverage"\n', None, "task.toml:5: there are no [[checks]]"),
        (OWN_METRIC, None, "rules.py does not exist"),
        (OWN_METRIC, "def scores(row, output): ...", "unknown function 'score'. Did you mean 'scores'?"),
        (OWN_METRIC, "\ndef score(:", "rules.py:2: SyntaxError"),
        (OWN_METRIC, "import no_such_thing", "rules.py:1: ModuleNotFoundError"),
        (OWN_METRIC, "def score(output): ...", "It is called with (row, output)"),
        (OWN_METRIC, "def score(row, output):\n    return 1 / 0", "rules.py:2: score raised ZeroDivisionError"),
        (OWN_METRIC, "def score(row, output):\n    return float('nan')", "rules.py:1: score returned nan"),
        (OWN_METRIC, "def score(row, output):\n    return 7", "score returned 7"),
        (OWN_METRIC, "def score(row, output):\n    pass", "score returned None"),
        (
            OWN_METRIC,
            "import redraft\ndef score(row, output):\n    return redraft.Score(2)",
            "rules.py:3: score raised",
        ),
        (
            '[[checks]]\nuse = "rules.py:ok"',
            "def ok(inputs, output):\n    return inputs['tag']",
            "never sees the label",
        ),
    ],
)
def test_a_wrong_task_is_refused_before_any_call(cli, server, tail, code, message):
    result = cli("compile", write_task(tail, code=code), *server.flags)
    assert (result.status, server.requests) == (2, [])
    assert message in result.err
    assert not Path("variant.json").exists()


def test_a_missing_key_and_a_missing_split_are_named():
    Path("task.toml").write_text('name = "a"\ninputs = "q"\n[data]\ntrain = "a.csv"\ndev = "b.csv"\n')
    with pytest.raises(InputError) as raised:
        Task.load("task.toml")
    faults = str(raised.value).splitlines()
    assert [fault.split(". ")[0] for fault in faults] == [
        "task.toml: brief is missing",
        'task.toml:2: inputs: write a list, as in ["a", "b"].',
        "task.toml:3: data.test is missing",
    ]


def test_a_task_file_saved_on_windows_reads_the_same():
    path = write_task()
    clean = Task.load(path).definition
    path.write_bytes((HEAD + COVERAGE).replace("\n", "\r\n").encode("utf-8-sig"))
    assert Task.load(path).definition == clean


def test_an_input_in_two_splits_is_refused():
    task = concepts_task(data={"train": rows(4), "dev": rows(4, 4), "test": rows(4, 7)})
    with pytest.raises(InputError, match=r"row 1 of test.* is also in dev"):
        _ = task.splits


def test_a_steps_own_example_may_not_be_a_test_row():
    write_rows("examples.jsonl", [{**rows(40)[-1], "output": "A text."}])
    with pytest.raises(InputError, match="also in the steps' examples"):
        _ = concepts_task(draft={"examples": "examples.jsonl"}).splits


def test_the_built_in_task_has_disjoint_rows_and_self_feedback():
    task = Task.load("constrained")
    assert [len(part) for part in task.splits] == [40, 50, 100]
    assert (task.feedback, task.definition.inputs) == ("self", ("concepts",))
