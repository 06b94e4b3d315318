"""The built-in checks and metrics. Each is a plain function of (row, output, **options).

One that has a parameter `label` reads the label, so it can be a task's metric and never one of its checks.
One that has a parameter `subject` is told what the task asks for.
"""

import inspect
from collections.abc import Callable

from redraft.core.finding import Finding
from redraft.core.score import Score
from redraft.metrics.acronym import acronym
from redraft.metrics.aligned import aligned_judge
from redraft.metrics.answers import exact_match, numeric_match, program_answer, token_f1
from redraft.metrics.code import code_speed, python_runs, python_tests
from redraft.metrics.coverage import concept_coverage
from redraft.metrics.fields import field_match
from redraft.metrics.form import forbidden_words, json_schema, max_words, min_words, regex, required_words
from redraft.metrics.judged import judge, pairwise_judge
from redraft.metrics.readability import readability
from redraft.metrics.sentiment import sentiment
from redraft.metrics.slots import known_keys, slot_f1, values_in_text
from redraft.metrics.speech import no_corrections, no_new_words, same_words
from redraft.metrics.sql import query_result, sql_match, sql_runs

_FORM = (max_words, min_words, required_words, forbidden_words, regex, json_schema)
_ANSWERS = (exact_match, numeric_match, token_f1, field_match, program_answer)
_CODE = (python_runs, python_tests, code_speed, readability)
_OTHERS = (judge, pairwise_judge, aligned_judge, concept_coverage, acronym, sentiment)
_SLOTS = (slot_f1, known_keys, values_in_text)
_SPEECH = (same_words, no_new_words, no_corrections)
_SQL = (sql_match, sql_runs)
BUILT_IN: dict[str, Callable[..., Score | Finding]] = {
    function.__name__: function for function in (*_FORM, *_ANSWERS, *_CODE, *_SLOTS, *_SPEECH, *_SQL, *_OTHERS)
}
# The option of each that names a database, which is looked for beside the task's rows and beside its file.
DATABASE_OPTIONS = {function.__name__: "databases" for function in _SQL}
MODEL_CALLS = {"judge": 1, "pairwise_judge": 2, "aligned_judge": 1}
PROPOSE_FIXES = frozenset({sql_runs.__name__})
# For a check that runs the output: a function with the check's arguments, which gives the result in a comparable form.
RESULT_OF = {sql_runs.__name__: query_result}
READ_LABEL = frozenset(name for name, function in BUILT_IN.items() if "label" in inspect.signature(function).parameters)
RUN_CODE = frozenset(function.__name__ for function in (*_CODE, program_answer))
